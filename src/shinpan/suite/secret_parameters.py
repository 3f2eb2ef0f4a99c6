"""Finding keys among a judge's `parameters`, which are stored with each request."""

import re
from collections.abc import Iterator, Mapping

from shinpan.suite.key_errors import Place

# Matched against a name's letters alone. `max_tokens`, `eos_token` and `prompt_cache_key` are no secrets.
_SECRET_NAME = re.compile(
    r"(api|access|secret|private|subscription|auth|master|virtual|license)keys?(id)?$"
    r"|(api|access|auth|bearer|session|security|refresh|secret|private|azuread|hf|hub|github)token$"
    r"|(secrets?|password|passwd|passphrase|authorization|credentials?)$|^(token|auth|bearer|cookie|jwt)$"
)
_SECRET_HEADER = re.compile(r"(?<!idempotency)(key|token|auth)$")
_SECRET_VALUE = re.compile(
    r"\bsk-[\w-]{16,}|\bAIza[\w-]{30,}|\bBearer [\w.~+/=-]{16,}|://[^/\s:@]+:[^/\s@]+@"
)
_KEYED_BY_ANY_WORD = ("properties", "logit_bias")  # a schema's fields, and a vocabulary


def names_a_secret(name: object) -> bool:
    return _SECRET_NAME.search(_letters(name)) is not None


def secret_places(value: object, place: Place) -> Iterator[Place]:
    """Where `value` holds a secret, by its name or by its shape, at any depth."""
    if isinstance(value, str) and _SECRET_VALUE.search(value):
        yield place
    elif isinstance(value, list | tuple):
        for index, each in enumerate(value):
            yield from secret_places(each, (*place, index))
    elif isinstance(value, Mapping):
        for name, each in value.items():
            if each and each is not True and _is_secret_under(place[-1], name):
                yield (*place, str(name))
            else:
                yield from secret_places(each, (*place, str(name)))


def _is_secret_under(parent: str | int, name: object) -> bool:
    if parent in _KEYED_BY_ANY_WORD:
        return False
    if _letters(parent).endswith(("headers", "query")) and _SECRET_HEADER.search(_letters(name)):
        return True
    return names_a_secret(name) or (parent == "parameters" and _letters(name) == "key")


def _letters(name: object) -> str:
    return re.sub("[^a-z]", "", str(name).lower())

"""Settings as they enter a signature, which adding a suite key must not change."""

from collections.abc import Iterator
from typing import Any, ClassVar

from pydantic import BaseModel

from shinpan.suite.base import Settings


class SignedSettings(Settings):
    """Settings that signatures are made of, and that a user's prompt can print."""

    first_keys: ClassVar[tuple[str, ...]] = ()
    """The keys of the first release, which count even at their defaults. Never add to them."""
    unsigned_keys: ClassVar[tuple[str, ...]] = ()
    """Keys that bear only on the analysis, and on no judgment."""

    def __repr_args__(self) -> Iterator[tuple[str, Any]]:
        # `{{ criterion.rubric }}` in a prompt puts this text in the request, and so in its key.
        later = set(self.unsigned_keys) - set(self.first_keys)
        return ((key, value) for key, value in _keys_that_count(self) if key not in later)


def signed(value: Any) -> Any:
    """Plain data to hash. At any depth, a key that came after the first release is there only when set."""
    match value:
        case BaseModel():
            unsigned = value.unsigned_keys if isinstance(value, SignedSettings) else ()
            return {key: signed(part) for key, part in _keys_that_count(value) if key not in unsigned}
        case dict():
            return {key: signed(part) for key, part in value.items()}
        case list() | tuple():
            return type(value)(map(signed, value))
    return getattr(value, "__qualname__", type(value).__qualname__) if callable(value) else value


def _keys_that_count(settings: BaseModel) -> Iterator[tuple[str, Any]]:
    first = settings.first_keys if isinstance(settings, SignedSettings) else ()
    for key, field in type(settings).model_fields.items():
        value = getattr(settings, key)
        if key in first or signed(value) != signed(field.get_default(call_default_factory=True)):
            yield key, value

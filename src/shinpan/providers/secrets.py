"""Keeping keys out of replies and messages. Servers and libraries echo what they were sent."""

import base64
import functools
import html
import os
import re
from collections.abc import Collection, Iterable
from typing import Any, TypeVar, cast

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace
from yarl import URL

from shinpan.calls import Choice, Failure, Outcome, Reply

_MESSAGE_LIMIT = 400
MASK = "[redacted]"
_SHORTEST_KEY = 8

T = TypeVar("T")

SECRET_NAME = re.compile(r"key|token(?!s)|secret|password|signature|credential", re.IGNORECASE)
_KEY_SHAPED = re.compile(r"\bsk-[\w*.-]{8,}|(?<=://)[^/\s@]+(?=@)")
_URL_SECRETS = re.compile(
    rf"(?<=://)[^/?#]*@|(?<=[?&])[\w-]*({SECRET_NAME.pattern})[\w-]*=[^&]*", re.IGNORECASE
)
_ESCAPED_LETTER = re.compile(r"(?:\\u00|%)(?:3[0-9]|[46][1-9a-f]|[57][0-9a])", re.IGNORECASE)
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")
_PLACEHOLDER = re.compile(
    r"[A-Za-z][a-z]{,11}|[A-Z]{,12}|\d{,12}|(?i:not[ _-](needed|required|used)|lm-studio)"
)
_SECRET_VARIABLE = re.compile(
    r"(^|_)(PAT|DSN|JWT|PASS|PASSWD|PASSPHRASE|AUTH|COOKIE|WEBHOOK(_UR[LI])?|CONN(ECTION)?_?STR(ING)?)$",
    re.IGNORECASE,
)
# In an address, or in a connection string.
_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@|(?i:(?:^|;) ?(?:password|pwd|\w*key))=([^;]+)")
# Such as TIKTOKEN_CACHE_DIR and SSH_KEY_PATH.
_SETTING_NAME = re.compile(r"_(DIR|PATH|FILE|NAME|BACKEND|TYPE|MODEL)$|TOKENIZER|KEYBOARD|KEYWORD")


def secrets_in_environment() -> list[str]:
    return secrets_among(os.environ.items())


def secrets_among(variables: Iterable[tuple[str, str]]) -> list[str]:
    """Return the values of the variables that are named as secrets, and the passwords in any other."""
    secrets = []
    for name, value in variables:
        if _is_secret_variable(name) and len(value) >= _SHORTEST_KEY:
            secrets.append(value.strip())
        passwords = (found[1] or found[2] for found in _PASSWORD.finditer(value))
        secrets += [each for each in passwords if not is_placeholder(each)]
    return secrets


@functools.lru_cache(maxsize=1024)
def _is_secret_variable(name: str) -> bool:
    says_so = SECRET_NAME.search(name.upper().removesuffix("S")) or _SECRET_VARIABLE.search(name)
    return bool(says_so) and not _SETTING_NAME.search(name)


def url_credentials(url: URL) -> tuple[dict[str, str], list[str]]:
    """Return the header for an address's user and password, and every secret that the address holds."""
    secrets = [value for name, value in url.query.items() if SECRET_NAME.search(name)]
    if not (url.user or url.password):
        return {}, secrets
    basic = base64.b64encode(f"{url.user or ''}:{url.password or ''}".encode()).decode()
    return {"Authorization": f"Basic {basic}"}, [*secrets, basic, url.password or url.user or ""]


@functools.lru_cache(maxsize=64)
def public_url(url: str) -> str:
    return _URL_SECRETS.sub("", url)


def is_placeholder(key: str) -> bool:
    """Recognise a stand-in for a key, such as "x" or "EMPTY", which a reply may hold by chance."""
    return len(key) < _SHORTEST_KEY or _PLACEHOLDER.fullmatch(key) is not None


def safe_message(text: str, secrets: Iterable[str]) -> str:
    """Return one short line with no secret in it. It is cut last, so half a key cannot slip through."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 4:  # a placeholder such as "x" would blank out ordinary words
            text = _spellings(secret).sub(MASK, text)
    text = _KEY_SHAPED.sub(MASK, text[: 10 * _MESSAGE_LIMIT])
    return _UNPRINTABLE.sub(" ", text).strip()[:_MESSAGE_LIMIT]


def masked_document(text: str, secrets: Collection[str]) -> str:
    """Mask the secrets, and also what only looks like a key or a password, since a runbook may hold any."""
    return _KEY_SHAPED.sub(MASK, masked_text(text, secrets))


def masked_text(text: str, secrets: Collection[str]) -> str:
    keys = _keys(frozenset(secrets))
    may_be_escaped = keys and _ESCAPED_LETTER.search(text)
    for key in keys:
        if may_be_escaped or _longest_word(key) in text:  # far quicker than the pattern
            text = _spellings(key).sub(MASK, text)
    return text


def masked_value(value: T, secrets: Collection[str]) -> T:
    """Return plain data or a struct with every text in it masked."""

    def masked(part: Any) -> Any:
        match part:
            case str():
                return masked_text(part, secrets)
            case list() | tuple():
                return type(part)(map(masked, part))
            case dict():
                return {masked(key): masked(held) for key, held in part.items()}
            case Struct():
                return replace(part, **{name: masked(held) for name, held in asdict(part).items()})
        return part

    whole = msgspec.json.encode(value, enc_hook=str).decode() if _keys(frozenset(secrets)) else ""
    return value if masked_text(whole, secrets) == whole else cast(T, masked(value))


def masked_outcome(outcome: Outcome, secrets: Collection[str]) -> Outcome:
    if isinstance(outcome, Failure):
        message = safe_message(outcome.message, secrets)
        return replace(outcome, message=message, text=masked_text(outcome.text, secrets))
    return masked_reply(outcome, secrets)


def masked_reply(reply: Reply, secrets: Collection[str]) -> Reply:
    keys = _keys(frozenset(secrets))
    if not keys:
        return reply
    for key in keys:
        reply = _without_tokens_of(key, reply)
    return replace(
        reply,
        text=masked_text(reply.text, keys),
        served_by=reply.served_by and masked_text(reply.served_by, keys),
        choices=tuple(_masked_choice(choice, keys) for choice in reply.choices),
    )


def _without_tokens_of(key: str, reply: Reply) -> Reply:
    """Drop the key's own tokens, and move later ones with the text, so that a score keeps its weights."""
    spelled, choices, mask = reply.spelled or b"", reply.choices, MASK.encode()
    spans = [found.span() for found in _spellings_in_bytes(key).finditer(spelled)]
    for start, end in reversed(spans):
        spelled = spelled[:start] + mask + spelled[end:]
        choices = tuple(
            replace(choice, start=choice.start + len(mask) - (end - start)) if choice.start >= end else choice
            for choice in choices
            if choice.start >= end or choice.start + len(choice.token.encode()) <= start
        )
    return replace(reply, spelled=spelled, choices=choices) if spans else reply


def _masked_choice(choice: Choice, keys: Collection[str]) -> Choice:
    if all(len(token) < _SHORTEST_KEY for token, _ in choice.alternatives):
        return choice
    weighed = tuple((masked_text(token, keys), logprob) for token, logprob in choice.alternatives)
    return replace(choice, alternatives=weighed)


@functools.lru_cache(maxsize=64)
def _keys(secrets: frozenset[str]) -> tuple[str, ...]:
    """Return the real keys with the longest first, since one may hold another."""
    return tuple(sorted((each for each in secrets if not is_placeholder(each)), key=len, reverse=True))


@functools.lru_cache(maxsize=256)
def _longest_word(secret: str) -> str:
    return max(re.split(r"[^A-Za-z0-9]+", secret), key=len)


@functools.lru_cache(maxsize=256)
def _spellings(secret: str) -> re.Pattern[str]:
    """Match the secret with any character escaped: as in a URL, in HTML, in JSON, or in JSON inside JSON."""

    def forms(character: str) -> str:
        code = ord(character)
        in_url = "".join(f"%(?i:{byte:02x})" for byte in character.encode(errors="surrogatepass"))
        escapes = [rf"\\{{1,16}}u(?i:{code:04x})", in_url]
        if not character.isalnum():
            escapes += [html.escape(character) if character in '&<>"' else f"&#(?i:x{code:x}|0?{code});"]
            escapes += [r"\+"] if character == " " else [" "] if character == "+" else []
        if character in '"/\\':
            escapes.append(rf"\\{{1,16}}{re.escape(character)}")
        return f"(?:{'|'.join([*escapes, re.escape(character)])})"

    return re.compile("".join(map(forms, secret)))


@functools.lru_cache(maxsize=256)
def _spellings_in_bytes(secret: str) -> re.Pattern[bytes]:
    return re.compile(_spellings(secret).pattern.encode(errors="surrogatepass"))

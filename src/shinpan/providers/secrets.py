"""Keeping keys out of messages. Servers and libraries echo what they were sent."""

import functools
import os
import re
from collections.abc import Iterable

MESSAGE_LIMIT = 400

SECRET_NAME = re.compile(r"key|token|secret|password|signature|credential", re.IGNORECASE)
_KEY_SHAPED = re.compile(r"\bsk-[\w*.-]{8,}|(?<=://)[^/\s@]+(?=@)")
_URL_SECRETS = re.compile(
    rf"(?<=://)[^/?#]*@|(?<=[?&])[\w-]*({SECRET_NAME.pattern})[\w-]*=[^&]*", re.IGNORECASE
)
_UNPRINTABLE = re.compile(r"[\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+")


def secrets_in_environment() -> list[str]:
    return [value for name, value in os.environ.items() if SECRET_NAME.search(name) and len(value) >= 8]


@functools.lru_cache(maxsize=64)
def public_url(url: str) -> str:
    return _URL_SECRETS.sub("", url)


def safe_message(text: str, secrets: Iterable[str]) -> str:
    """One short line with no secret in it. It is cut last, so that half a key cannot slip through."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 4:  # a placeholder such as "x" would blank out ordinary words
            text = text.replace(secret, "[redacted]")
    text = _KEY_SHAPED.sub("[redacted]", text[: 10 * MESSAGE_LIMIT])
    return _UNPRINTABLE.sub(" ", text).strip()[:MESSAGE_LIMIT]

"""Text files, in whatever encoding they were saved."""

from pathlib import Path

import chardet

from shinpan.errors import InputError, choices_hint


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except FileNotFoundError:
        beside = sorted(other.name for other in path.parent.glob("[!.]*"))
        raise InputError(f"{path}: no such file. {choices_hint(path.name, beside, shown=8)}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Name a readable file.") from None
    if len(content) > limit:
        raise InputError(f"{path}: larger than the limit of {limit // 2**20} MB. Split it into smaller files.")
    return content


def decode(content: bytes, name: str, encoding: str | None = None) -> str:
    encoding = encoding or chardet.detect(content, max_bytes=len(content) or 1)["encoding"] or "utf-8"
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name}: cannot be read as {encoding} ({error}). Save it as UTF-8.") from None

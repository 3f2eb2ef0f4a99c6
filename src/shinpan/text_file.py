"""Reading a user's file as bytes and as text."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Protocol

import chardet

from shinpan.errors import InputError, choices_hint

# Text files, in whatever encoding they were saved.

# Left to choose among all that it knows, chardet takes short files for UTF-7, EBCDIC or old Mac encodings.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949", "cp1251", "cp1252"),
)


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        size = path.stat().st_size
        with path.open("rb") as file:
            # Reading reserves all that it asks for, so only a pipe, which has no size, asks for the limit.
            content = b"" if size > limit else file.read(size if path.is_file() else limit + 1)
    except FileNotFoundError:
        beside = sorted(other.name for other in path.parent.glob("[!.]*"))
        raise InputError(f"{path}: no such file. {choices_hint(path.name, beside, shown=8)}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Name a readable file.") from None
    if max(size, len(content)) > limit:
        raise InputError(
            f"{path}: larger than the limit of {limit // 2**20} MB. Split it into smaller files."
        )
    return content


def decode(content: bytes, name: str, encoding: str | None = None) -> str:
    encoding = encoding or encoding_of(content)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name}: cannot be read as {encoding} ({error}). Save it as UTF-8.") from None


def encoding_of(content: bytes) -> str:
    return (
        chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_ENCODINGS)["encoding"]
        or "utf-8"
    )


# What a function that reads rows accepts. Nothing heavy is imported for it.


class DataFrameLike(Protocol):
    """A data frame of Polars or pandas."""

    @property
    def columns(self) -> object: ...

    def head(self) -> object: ...


FilePath = str | PathLike[str]
TableSource = FilePath | Iterable[Mapping[str, object]] | DataFrameLike  # one table
Rows = TableSource | Sequence[FilePath] | Mapping[str, TableSource]  # or several files, or a table by system

"""A user's file as bytes and as text, and the types that name a file or a table."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, Protocol

from shinpan.errors import InputError, choices_hint

# Left to choose among all that it knows, chardet takes short files for UTF-7, EBCDIC or old Mac encodings.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp932", "euc_jis_2004", "gb18030", "big5hkscs", "cp949", "cp1251", "cp1252"),
)


class DataFrameLike(Protocol):
    """A data frame of Polars or pandas."""

    @property
    def columns(self) -> object: ...

    def head(self) -> object: ...


FilePath = str | PathLike[str]
TableSource = FilePath | Iterable[Mapping[str, object]] | DataFrameLike  # one table
Rows = TableSource | Sequence[FilePath] | Mapping[str, TableSource]  # or several files, or a table by system


@contextmanager
def open_file(path: Path, limit: int) -> Iterator["io.BufferedReader[Any]"]:
    """Open a file of at most `limit` bytes. A pipe is read into memory, since it has no size until then."""
    try:
        with path.open("rb") as opened:
            file = opened if path.is_file() else io.BufferedReader(io.BytesIO(opened.read(limit + 1)))
            if file.seek(0, io.SEEK_END) > limit:
                raise InputError(
                    f"{path}: larger than the limit of {limit // 2**20} MB. Split it into smaller files."
                )
            file.seek(0)
            yield file
    except FileNotFoundError:
        beside = sorted(other.name for other in path.parent.glob("[!.]*"))
        raise InputError(f"{path}: no such file. {choices_hint(path.name, beside, shown=8)}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Name a readable file.") from None


def read_bytes(path: Path, limit: int) -> bytes:
    with open_file(path, limit) as file:
        return file.read()


def decode(content: bytes, name: str, encoding: str | None = None) -> str:
    encoding = encoding or encoding_of(content)
    try:
        return content.decode(encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name}: cannot be read as {encoding} ({error}). Save it as UTF-8.") from None


def encoding_of(content: bytes) -> str:
    import chardet

    found = chardet.detect(content, max_bytes=len(content) or 1, include_encodings=_ENCODINGS)
    return found["encoding"] or "utf-8"

"""What a function that reads rows accepts. Nothing heavy is imported for it."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Protocol


class DataFrameLike(Protocol):
    """A data frame of Polars or pandas."""

    @property
    def columns(self) -> object: ...

    def head(self) -> object: ...


FilePath = str | PathLike[str]
TableSource = FilePath | Iterable[Mapping[str, object]] | DataFrameLike  # one table
Rows = TableSource | Sequence[FilePath] | Mapping[str, TableSource]  # or several files, or a table by system

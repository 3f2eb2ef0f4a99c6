"""Errors in a table. The code that finds one knows the row, and its caller knows the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import TypeGuard

import polars as pl

from shinpan.data.text_table import FILE, ROW, TextTable
from shinpan.errors import InputError
from shinpan.sources import FilePath, Rows
from shinpan.text import short


class TableError(InputError):
    def __init__(self, problem: str, row: int | None = None, file: str | None = None) -> None:
        super().__init__(problem)
        self.row, self.file = row, file


def source_name(source: Rows | None) -> str:
    if is_file_list(source):
        return ", ".join(map(str, source))
    return str(source) if isinstance(source, str | PathLike) else "The table"


def is_file_list(source: Rows | None) -> TypeGuard[Sequence[FilePath]]:
    items = source if isinstance(source, list | tuple) else ()
    return bool(items) and all(isinstance(each, str | PathLike) for each in items)


@contextmanager
def errors_located_in(source: Rows | None) -> Iterator[None]:
    """Put the name of `source` before any TableError."""
    try:
        yield
    except TableError as error:
        place = "" if error.row is None else f", row {error.row}"
        raise InputError(f"{error.file or source_name(source)}{place}: {error}") from None


def refuse(table: TextTable, wrong: pl.Expr, problem: str) -> None:
    """Raise at the first wrong row. `problem` may quote that row's cells, as in {id}."""
    for row in table.lazy().filter(wrong).head(1).collect().iter_rows(named=True):
        cells = {name: short(cell) for name, cell in row.items()}
        raise TableError(problem.format_map(cells), row[ROW], row.get(FILE))


def refuse_repeated(table: TextTable, key: Sequence[str], problem: str) -> None:
    """Raise at the first row with an earlier one's `key`. `problem` may name that earlier row, as {first}."""
    refuse(table.with_columns(first=pl.col(ROW).first().over(key)), pl.col(ROW) != pl.col("first"), problem)

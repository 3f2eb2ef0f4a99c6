"""Errors in a table. The code that finds one knows the row, and its caller knows the file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import TypeGuard

import polars as pl

from shinpan.errors import InputError

ROW = "#row"  # the column of each row's number, as a spreadsheet or an editor shows it
FILE = "#file"  # where a table joins several files, the column of each row's file
WRITTEN = "#written"  # a score or winner as it stood in the file, where it is no plain number
WORKING_COLUMNS = (ROW, FILE, WRITTEN)


class TableError(InputError):
    def __init__(self, problem: str, row: int | None = None, file: str | None = None) -> None:
        super().__init__(problem)
        self.row, self.file = row, file


def source_name(source: object) -> str:
    if is_file_list(source):
        return ", ".join(map(str, source))
    return str(source) if isinstance(source, str | PathLike) else "The table"


def is_file_list(source: object) -> TypeGuard[Sequence[str | PathLike[str]]]:
    return (
        isinstance(source, list | tuple)
        and bool(source)
        and all(isinstance(each, str | PathLike) for each in source)
    )


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put the name of `source` before any TableError."""
    try:
        yield
    except TableError as error:
        place = "" if error.row is None else f", row {error.row}"
        raise InputError(f"{error.file or source_name(source)}{place}: {error}") from None


def refuse(table: pl.DataFrame, wrong: pl.Expr, problem: str) -> None:
    """Raise at the first wrong row. `problem` may quote that row's cells, as in {id}."""
    for row in table.lazy().filter(wrong).head(1).collect().iter_rows(named=True):
        raise TableError(
            problem.format_map({name: short(cell) for name, cell in row.items()}), row[ROW], row.get(FILE)
        )


def short(cell: object) -> str:
    text = str(cell)
    return text if len(text) <= 80 else text[:79] + "…"

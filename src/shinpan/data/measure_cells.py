"""Columns that hold a measure, such as a latency or a cost, as people and spreadsheets write its numbers."""

from collections.abc import Sequence

import polars as pl

from shinpan.data.column_names import find_column
from shinpan.data.empty_cells import EMPTY_WORDS
from shinpan.data.table_errors import refuse
from shinpan.data.text_table import FILE, ROW, TextTable
from shinpan.judgments import MEASURE

_THOUSANDS = r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_POINTS_AS_THOUSANDS = r"^[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"
_SPACES_AS_THOUSANDS = r"^[1-9]\d{0,2}( \d{3})+([.,]\d+)?$"
_CELL = pl.col("cell")
_HAS_COMMA = _CELL.str.contains(",", literal=True)


def measure_column(columns: Sequence[str], measure: str, system: str, *, shared: bool) -> str | None:
    """Find `NAME_SYSTEM`, or else `NAME` unless the row is `shared`. Either may start with `measure_`."""
    names = [f"{measure}_{system}", f"{system}_{measure}", *([] if shared else [measure])]
    names = [*(MEASURE + name for name in names), *names]
    return next(filter(None, (find_column(columns, name) for name in names)), None)


def measure_numbers(table: TextTable, column: str) -> pl.Series:
    text = pl.col(column).cast(pl.String).str.normalize("NFKC").str.strip_chars().str.strip_chars_start("$ ")
    cells = table.select(
        pl.selectors.by_name(ROW, FILE, require_all=False),
        cell=pl.when(~text.str.to_lowercase().is_in(EMPTY_WORDS)).then(text),
        column=pl.lit(column),
    )
    number = _in_plain_notation(cells).cast(pl.Float64, strict=False)
    refuse(
        cells,
        _CELL.is_not_null() & ~(number.is_finite() & (number >= 0)).fill_null(False),
        "the {column} is '{cell}'. Write a measure as a number from 0 up, with no unit.",
    )
    return cells.select(number).to_series()


def _in_plain_notation(cells: TextTable) -> pl.Expr:
    plain = _without(" ", _SPACES_AS_THOUSANDS, _CELL)
    if not _has_decimal_commas(cells):
        _refuse_ambiguous_commas(cells)
        return plain.str.replace_all(",", "", literal=True)
    decimal_point = _CELL.str.contains(".", literal=True) & ~_CELL.str.contains(_POINTS_AS_THOUSANDS)
    if not cells.select(decimal_point.any()).item():
        plain = _without(".", _POINTS_AS_THOUSANDS, plain)
    return plain.str.replace_all(",", ".", literal=True)


def _without(separator: str, pattern: str, text: pl.Expr) -> pl.Expr:
    stripped = text.str.replace_all(separator, "", literal=True)
    return pl.when(text.str.contains(pattern)).then(stripped).otherwise(text)


def _has_decimal_commas(cells: TextTable) -> bool:
    """One cell such as 1,5 settles it for the whole column."""
    return bool(cells.select((_HAS_COMMA & ~_CELL.str.contains(_THOUSANDS)).any()).item())


def _refuse_ambiguous_commas(cells: TextTable) -> None:
    if not cells.select(_CELL.str.contains(r"\.|,.*,|^\d{3}$").any()).item():
        problem = "the {column} is '{cell}', whose comma may mark thousands or decimals. Write it with none."
        refuse(cells, _HAS_COMMA, problem)

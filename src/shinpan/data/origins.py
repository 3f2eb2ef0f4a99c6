"""The column that says where a case came from, in a file that `shinpan cases` has added to."""

import re
from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from shinpan.data.spreadsheets import unescape_formulas
from shinpan.data.table import ROW, TextTable, find_column, headers
from shinpan.origins import CASE_ORIGIN, MODEL_ORIGINS, ORIGIN

_OURS = rf"(?i)^\s*(?:{'|'.join(MODEL_ORIGINS)}|user|run:\d+)\s*$"


def origin_column(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Return the column's name. It is `case_origin` where `origin` is the user's own, such as a flight's."""
    if own := find_column(columns, CASE_ORIGIN):
        return own
    column = find_column(columns, ORIGIN) or ORIGIN
    cells = {str(cell).strip() for row in rows if (cell := row.get(column))} - {""}
    return column if not cells or any(re.match(_OURS, cell) for cell in cells) else CASE_ORIGIN


def with_formulas_restored(table: TextTable) -> TextTable:
    """In the rows that shinpan added to a CSV file, undo what kept their text from being a formula."""
    names = headers(table)
    column = next(
        (name for wanted in (CASE_ORIGIN, ORIGIN) for name in names if find_column([name], wanted)), None
    )
    if column is None:
        return table
    cells = pl.exclude(ROW)
    is_added = pl.lit(table[column].str.contains(_OURS))
    return table.with_columns(pl.when(is_added).then(unescape_formulas(cells)).otherwise(cells).name.keep())

"""The `must_pass` column, as people tick it."""

import polars as pl

from shinpan.data.empty_cells import EMPTY_WORDS
from shinpan.data.table_errors import refuse
from shinpan.data.text_table import FILE, ROW, TextTable
from shinpan.text import fold

_YES = {"true", "yes", "y", "1", "1.0", "✓", "✔", "○", "〇", "◯", "はい", "必須"}
_NO = {*EMPTY_WORDS, "false", "no", "n", "0", "0.0", "×", "いいえ", "任意"}


def must_pass_marks(table: TextTable, column: str) -> pl.Series:
    """1 or null. An x is a tick, unless it stands beside ticks of another kind, where it may mean no."""
    cells = table.select(
        pl.selectors.by_name(ROW, FILE, require_all=False), cell=pl.selectors.by_name(column)
    )
    words = {cell: fold(cell) for cell in cells["cell"].drop_nulls().unique()}
    yes = [cell for cell, word in words.items() if word in _YES]
    yes = yes or [cell for cell, word in words.items() if word == "x"]
    unknown = [cell for cell, word in words.items() if word not in _NO and cell not in yes]
    problem = "must_pass is '{cell}'. Write true, or false or nothing. If it means something else, rename it."
    refuse(cells, pl.col("cell").is_in(unknown), problem)
    return cells.select(must_pass=pl.when(pl.col("cell").is_in(yes)).then(pl.lit(1, pl.Int64))).to_series()

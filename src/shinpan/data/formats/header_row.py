"""Finding the table in a grid of cells: below a title, and without its unused columns."""

from collections.abc import Sequence
from statistics import median_low

import polars as pl

from shinpan.data.table_errors import TableError
from shinpan.data.text_table import ROW, TextTable
from shinpan.text import fold

HEAD_ROWS = 50  # how far down the header may be

RowCells = Sequence[str | None]


def known_header_count(cells: RowCells, usual: frozenset[str]) -> int:
    """How many usual headers a row holds. One alone could be a title or a value, and counts as none."""
    known = len({fold(cell) for cell in cells if cell and len(cell) < 200} & usual)
    return known if known > 1 else 0


def header_index(head: Sequence[RowCells], usual: frozenset[str]) -> int:
    """The first row with usual headers, or else the first that is as wide as most."""
    widths = list(map(_width, head))
    if not any(widths):
        raise TableError("it is empty. Add a header and at least one row.")
    typical = median_low(width for width in widths if width)
    ranks = [(known_header_count(cells, usual) > 0, _width(cells) >= typical) for cells in head]
    return ranks.index(max(ranks))


def with_header(body: TextTable, header: RowCells, header_row: int) -> TextTable:
    """`body` with the header's names. Its rows are numbered as in a spreadsheet."""
    columns: dict[str, pl.Series] = {}
    for place, (cell, column) in enumerate(zip(header, body, strict=True), 1):
        name = (cell or "").replace("\ufeff", "").strip()
        if name in columns or name == ROW:
            raise TableError(f"two columns are called '{name}'. Rename one of them.", header_row)
        if name or column.str.strip_chars().ne("").any():
            columns[name or f"column {place}"] = column
    table = pl.DataFrame(columns).with_row_index(ROW, offset=header_row + 1)
    # Files joined end to end repeat their header.
    named = [(cell.strip(), cell) for cell in header if cell and cell.strip() in columns]
    again = table.select(pl.all_horizontal(pl.col(name).eq_missing(cell) for name, cell in named)).to_series()
    return table.filter(~again) if again.any() else table


def _width(cells: RowCells) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)

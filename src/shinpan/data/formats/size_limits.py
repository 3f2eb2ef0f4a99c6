"""The most that a data file may hold. docs/data.md lists these."""

from shinpan.data.table_errors import TableError
from shinpan.nested_cells import MAX_DEPTH

MAX_FILE_BYTES = 2**30  # after unpacking
MAX_YAML_BYTES = 10 * 2**20
MAX_CELL_BYTES = 10 * 2**20
MAX_COLUMNS = 1_000
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 20_000_000


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TableError(
            f"it unpacks to more than the limit of {limit // 2**20} MB. Split it into smaller files."
        )


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TableError(
            f"it has more than the limit of {MAX_COLUMNS:,} columns. Remove those you do not need."
        )
    if rows * columns > MAX_CELLS:
        raise TableError(f"it has more than the limit of {MAX_CELLS:,} cells. Split it into smaller files.")


def too_deep(row: int | None = None) -> TableError:
    return TableError(f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.", row)


def too_long(row: int | None) -> TableError:
    return TableError(
        f"a cell is larger than the limit of {MAX_CELL_BYTES // 2**20} MB. "
        "Shorten it, or close the quote that it starts with.",
        row,
    )

"""The column of each field of a case. A name is only a guess, so it is held against the cells."""

from collections.abc import Collection, Mapping
from typing import get_args

import polars as pl

from shinpan.data.cases.made_ids import is_shared_by_cases
from shinpan.data.column_names import field_columns, require_column
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable, headers
from shinpan.suite.keys import CaseField
from shinpan.text import fold

FIELDS: tuple[CaseField, ...] = get_args(CaseField)
OPEN = "?"  # what `init` writes in place of a column that it cannot tell
_BLANK = r"^\s*(?:\[\s*\]|\{\s*\})?\s*$"


def case_fields(
    table: TextTable, named: Mapping[CaseField, str], taken: Collection[str], *, wide: bool
) -> dict[str, str]:
    """The column of each field that has one. `taken` are systems' columns."""
    columns = [name for name in headers(table) if name not in taken]
    found = {str(field): require_column(columns, name, f"`columns.{field}`") for field, name in named.items()}
    # `columns: {group: id}` makes each case a group of its own, and leaves it its id.
    used = {*taken, *(column for field, column in found.items() if field != "group")}
    for field in FIELDS:
        if field in found or (wide and field in ("output", "system")):
            continue
        match filled_columns(table, field, used):
            case [only]:
                found[field] = only
            case [first, second] if field == "id" and "name" in (fold(first), fold(second)):
                found[field] = second if fold(first) == "name" else first
            case [first, second, *_]:
                raise TableError(
                    f"both '{first}' and '{second}' could be the {field}. "
                    f"Choose one in the suite, as in: columns: {{{field}: {first}}}"
                )
            case _ if field not in ("id", "system"):
                empty = field_columns([name for name in columns if name not in used], field)
                found |= {field: empty[0]} if empty else {}
    if "id" not in named and is_shared_by_cases(table, found):
        found.setdefault("group", found.pop("id"))
    return found


def filled_columns(table: TextTable, field: str, used: Collection[str] = ()) -> list[str]:
    """As `field_columns`, among the columns that hold something: an empty one never beats a filled one."""
    columns = [name for name in headers(table) if name not in used]
    while found := field_columns(columns, field):
        if filled := [name for name in found if is_filled(table[name])]:
            return filled
        columns = [name for name in columns if name not in found]
    return []


def is_filled(cells: pl.Series) -> bool:
    return any(not part.str.contains(_BLANK).all() for part in (cells.head(100), cells))

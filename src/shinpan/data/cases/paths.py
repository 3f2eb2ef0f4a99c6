"""JMESPath expressions in place of column names, into nested JSON and into JSON that a cell holds."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import jmespath
import msgspec
import polars as pl
from jmespath.exceptions import JMESPathError

from shinpan.data.formats.cells import cell_text
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import ROW, TextTable, headers
from shinpan.nested_cells import key_path, leaves, nested_in
from shinpan.text import short

_PATH_SIGNS = re.compile(r"[.\[|(]")
_MOST_KEYS = 20


def is_path(name: str) -> bool:
    return bool(_PATH_SIGNS.search(name))


def keys_in(path: str) -> set[str]:
    """Every key that the path names, at any depth. None where it is not valid."""
    try:
        return set(_fields(jmespath.compile(path).parsed))
    except (JMESPathError, RecursionError):
        return set()


def decoded_rows(table: TextTable, keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """Each row's number and its cells under `keys`, with lists and objects as such."""
    names = [name for name in headers(table) if name in keys]
    for number, *cells in table.select(pl.selectors.by_name(ROW, *names)).iter_rows():
        yield {ROW: number} | {name: decoded(cell) for name, cell in zip(names, cells, strict=True)}


def decoded(cell: str | None) -> Any:
    if cell is None or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    nested = nested_in(cell)
    return cell if nested is None else nested


def path_column(table: TextTable, path: str) -> pl.Series:
    """Null where the path matches nothing."""
    expression, cells = jmespath.compile(path), []
    for row in decoded_rows(table, keys_in(path)):
        try:
            value = expression.search(row)
        except JMESPathError as error:
            problem = f"the path `{path}` fails here ({short(error, 200)}). Correct the path or the row."
            raise TableError(problem, row[ROW]) from None
        cells.append(None if value in ([], {}) else cell_text(value))
    return pl.Series(path, cells, dtype=pl.String)


def unmatched_path(path: str, asked_by: str, first_row: Mapping[str, str | None]) -> TableError:
    fault = "matches nothing in any row" if keys_in(path) else "is not a valid JMESPath expression"
    keys = [key for name, cell in first_row.items() for key, _ in leaves(decoded(cell), key_path(name))]
    more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
    return TableError(
        f"no column is called '{path}', which {asked_by} names, and as a path it {fault}. "
        f"Name one of the first row's keys: {', '.join(keys[:_MOST_KEYS])}{more}."
    )


def _fields(node: Mapping[str, Any]) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    for child in node["children"]:
        yield from _fields(child) if isinstance(child, dict) else ()

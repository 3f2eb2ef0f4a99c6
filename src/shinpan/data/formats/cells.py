"""Values of any type as cells of text. An empty cell is null, and lists and objects are JSON."""

import datetime
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from types import NoneType

import msgspec
import polars as pl

from shinpan.data.formats.size_limits import check_shape, too_deep
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import ROW, TYPED, TextTable
from shinpan.nested_cells import is_too_deep
from shinpan.text import short


def cell_text(value: object) -> str | None:
    match value:
        case None | str():
            return value
        case bool() | int():
            return str(value).lower()
        case float():
            return None if math.isnan(value) else str(value).removesuffix(".0")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case dict() | list() | tuple():
            return json_text(value)
    return cell_text(_plain(value))


def json_text(value: object) -> str:
    """JSON that keeps Japanese as it is written, since a judge will read it."""
    if is_too_deep(value):
        raise too_deep()
    return msgspec.json.encode(value, enc_hook=_plain).decode()


def _plain(value: object) -> object:
    """NumPy's numbers and arrays as Python's, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def text_column(name: str, values: Sequence[object]) -> pl.Series:
    types = set(map(type, values)) - {NoneType}
    if types <= {str}:
        return pl.Series(name, values, dtype=pl.String)
    return pl.Series(name, list(map(cell_text, values)), dtype=pl.String)


def plain_newlines(text: pl.Expr) -> pl.Expr:
    """Saving a file on Windows must not change a case, or its labels would go stale."""
    return text.str.replace_all("\r\n", "\n", literal=True)


def full_match(content: bytes, pattern: str) -> bool:
    """`re.fullmatch`, by an engine that is linear and much faster on a large file."""
    return bool(pl.Series([content]).cast(pl.String).str.contains(rf"\A(?:{pattern})\z").item())


def from_records(
    records: Sequence[object], rows: Iterable[int] | None = None, *, typed: bool = False
) -> TextTable:
    """A table from one mapping for each row."""
    numbers = list(range(1, len(records) + 1) if rows is None else rows)
    mappings = []
    for row, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict | Mapping):
            raise TableError(
                f'this is {short(record)}. Write each row as an object, as in {{"id": ...}}.', row
            )
        mappings.append(record)
    keys = dict.fromkeys(chain.from_iterable(mappings))
    check_shape(len(mappings), len(keys))
    columns = {str(key): text_column(str(key), [record.get(key) for record in mappings]) for key in keys}
    if typed:
        columns[TYPED] = pl.Series(list(map(_typed_columns, mappings)), dtype=pl.String)
    return pl.DataFrame(columns | {ROW: pl.Series(numbers, dtype=pl.UInt32)})


def _typed_columns(record: Mapping[object, object]) -> str:
    return json_text([str(key) for key, value in record.items() if not isinstance(value, str)])


def from_typed(table: pl.DataFrame, *, typed: bool = False) -> TextTable:
    """A table from a Polars frame with columns of any type."""
    text = pl.DataFrame(map(_as_text, table.drop(ROW, strict=False))).with_row_index(ROW, offset=1)
    others = [
        name for name, dtype in table.schema.items() if dtype not in (pl.String, pl.Categorical, pl.Enum)
    ]
    return text.with_columns(pl.lit(json_text(others)).alias(TYPED)) if typed else text


def _as_text(column: pl.Series) -> pl.Series:
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=pl.String).extend_constant(None, len(column))
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
        return column.cast(pl.String)
    return text_column(column.name, column.to_list())

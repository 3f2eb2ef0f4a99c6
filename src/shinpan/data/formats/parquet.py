"""Parquet files. A few kilobytes can stand for gigabytes, so their sizes are checked first."""

import io
from typing import Any

import polars as pl

from shinpan.data.formats import size_limits as limits
from shinpan.data.formats.cells import from_typed
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable

# Field numbers in the footer, by parquet.thrift.
_ROW_GROUPS, _COLUMNS, _METADATA, _VALUES, _UNPACKED_BYTES = 4, 1, 3, 5, 6


def read_parquet(content: bytes, *, typed: bool = False) -> TextTable:
    try:
        rows = pl.scan_parquet(io.BytesIO(content))
        limits.check_shape(rows.select(pl.len()).collect().item(), len(rows.collect_schema()))
        _check_footer(content)
        table = rows.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, LookupError) as error:
        raise TableError(f"not a readable Parquet file ({error}). Write it again.") from None
    # A value that repeats is kept once, in the file and by Polars, until it becomes text.
    limits.check_size(sum(map(_text_bytes, table)), limits.MAX_FILE_BYTES)
    return from_typed(table, typed=typed)


def _text_bytes(column: pl.Series) -> int:
    if isinstance(column.dtype, pl.Struct):
        return sum(map(_text_bytes, column.struct.unnest()))
    if isinstance(column.dtype, pl.List | pl.Array):
        return _text_bytes(column.explode())
    if column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Binary):
        whole = column if column.dtype == pl.Binary else column.cast(pl.String).cast(pl.Binary)
        return int(whole.bin.size().cast(pl.Int64).sum())
    return len(column)


def _check_footer(content: bytes) -> None:
    """Polars does not show the sizes that a footer states."""
    length = int.from_bytes(content[-8:-4], "little")
    footer = _struct(io.BytesIO(content[-8 - length : -8]))
    chunks = [column[_METADATA] for group in footer[_ROW_GROUPS] for column in group[_COLUMNS]]
    limits.check_size(sum(chunk[_UNPACKED_BYTES] for chunk in chunks), limits.MAX_FILE_BYTES)
    limits.check_shape(sum(chunk[_VALUES] for chunk in chunks), 1)  # each item of a list counts


def _struct(stream: io.BytesIO) -> dict[int, Any]:
    """By field number, in Thrift's compact protocol."""
    fields, number = {}, 0
    while header := stream.read(1)[0]:
        step, kind = divmod(header, 16)
        number = number + step if step else _integer(stream)
        fields[number] = kind == 1 if kind <= 2 else _value(stream, kind)
    return fields


def _value(stream: io.BytesIO, kind: int) -> object:
    match kind:
        case 1 | 2 | 3:  # a truth value in a list, or a byte
            return stream.read(1)
        case 4 | 5 | 6:
            return _integer(stream)
        case 7 | 8:  # a float, or text
            return stream.read(8 if kind == 7 else _unsigned(stream))
        case 9 | 10:  # a list or a set
            count, of_items = divmod(stream.read(1)[0], 16)
            return [_value(stream, of_items) for _ in range(_unsigned(stream) if count == 15 else count)]
        case 12:
            return _struct(stream)
    raise LookupError(f"its footer holds an unknown type, {kind}")


def _integer(stream: io.BytesIO) -> int:
    size, is_negative = divmod(_unsigned(stream), 2)
    return ~size if is_negative else size


def _unsigned(stream: io.BytesIO) -> int:
    value = shift = 0
    while (byte := stream.read(1)[0]) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift

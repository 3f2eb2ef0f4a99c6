"""CSV and TSV, with any usual separator."""

import csv
import io
from collections.abc import Iterator
from itertools import islice

import polars as pl

from shinpan.data.grid import HEAD_ROWS, header_fit, header_index, with_header
from shinpan.data.limits import MAX_CELL_BYTES, check_shape, too_long
from shinpan.data.problems import TableError

_SEPARATORS = ",\t;|"
_SAMPLE_BYTES = 2**18
_BATCH_ROWS = 20_000


def read_delimited(content: bytes, usual: frozenset[str]) -> pl.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    heads = {separator: _head(sample, separator) for separator in _SEPARATORS}
    indexes = {separator: header_index(head, usual) for separator, head in heads.items()}
    headers = {separator: heads[separator][index] for separator, index in indexes.items()}
    separator = max(headers, key=lambda each: (header_fit(headers[each], usual), len(headers[each])))
    header, header_row = headers[separator], indexes[separator] + 1
    check_shape(content.count(separator.encode()) // len(header), len(header))
    return with_header(_body(content, separator, len(header), header_row), header, header_row)


def _head(sample: str, separator: str) -> list[list[str]]:
    return list(islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), HEAD_ROWS))


def _body(content: bytes, separator: str, width: int, header_row: int) -> pl.DataFrame:
    schema = {str(place): pl.String for place in range(width)}
    rows = islice(_rows(content, separator), header_row, None)
    batches = [pl.DataFrame(schema=schema)]
    while batch := [_fitted(cells, width, row) for row, cells in islice(rows, _BATCH_ROWS)]:
        batches.append(pl.DataFrame(dict(zip(schema, zip(*batch, strict=True), strict=True)), schema=schema))
    return pl.concat(batches)


def _rows(content: bytes, separator: str) -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    row = 0
    try:
        for row, cells in enumerate(csv.reader(text, delimiter=separator, strict=True), 1):
            yield row, cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(row + 1) from None
        raise TableError(
            'a cell starts with a quote and does not end with one. Put the whole cell in quotes, and write each quote inside it twice, as "".',
            row + 1,
        ) from None


def _fitted(cells: list[str], width: int, row: int) -> list[str]:
    if len(cells) == width:
        return cells
    if any(cell.strip() for cell in cells[width:]):
        raise TableError(
            f"it has {len(cells)} cells, and the header has {width}. Put text that holds the separator in quotes.",
            row,
        )
    return cells[:width] + [""] * (width - len(cells))

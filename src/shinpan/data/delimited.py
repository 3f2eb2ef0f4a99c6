"""CSV and TSV, with any usual separator."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import polars as pl

from shinpan.data.cells import matches_whole
from shinpan.data.grid import HEAD_ROWS, header_fit, header_index, with_header
from shinpan.data.limits import MAX_CELL_BYTES, check_shape, too_long
from shinpan.data.problems import TableError

_SEPARATORS = ",\t;|"
_SAMPLE_BYTES = 2**18
_BATCH_ROWS = 20_000


def read_delimited(content: bytes, usual: frozenset[str]) -> pl.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    headers = {separator: _header(sample, separator, usual) for separator in _SEPARATORS}
    separator = max(headers, key=lambda each: (header_fit(headers[each][1], usual), len(headers[each][1])))
    header_row, header = headers[separator]
    check_shape(content.count(b"\n"), len(header))
    # In "id, input" the space after each comma belongs to the separator.
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    if header_row == 1 and not spaced and _is_regular(content, separator):
        with suppress(pl.exceptions.PolarsError):
            cells = pl.read_csv(content, separator=separator, has_header=False, infer_schema=False)
            return with_header(cells[1:], cells.row(0), header_row)
    rows = islice(_rows(content, separator, spaced=spaced), header_row - 1, None)
    _, header = next(rows)
    return with_header(_body(rows, len(header)), header, header_row)


def _header(sample: str, separator: str, usual: frozenset[str]) -> tuple[int, list[str]]:
    head = list(islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), HEAD_ROWS))
    index = header_index(head, usual)
    return index + 1, head[index]


def _is_regular(content: bytes, separator: str) -> bool:
    """Polars is ten times as fast as `csv`, but it drops stray quotes and cannot say which row is wrong."""
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"]|"")*"|[^"\r\n{mark}]*)'
    return matches_whole(content, rf"(?:{cell}(?:{mark}|\r?\n))*{cell}")


def _rows(content: bytes, separator: str, *, spaced: bool) -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    row = 0
    try:
        for row, cells in enumerate(
            csv.reader(text, delimiter=separator, skipinitialspace=spaced, strict=True), 1
        ):
            yield row, cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(row + 1) from None
        raise TableError(
            "a cell starts with a quote and does not end with one. "
            'Put the whole cell in quotes, and write each quote inside it twice, as "".',
            row + 1,
        ) from None


def _body(rows: Iterator[tuple[int, list[str]]], width: int) -> pl.DataFrame:
    schema = {str(place): pl.String for place in range(width)}
    batches = [pl.DataFrame(schema=schema)]
    while batch := [_fitted(cells, width, row) for row, cells in islice(rows, _BATCH_ROWS)]:
        batches.append(pl.DataFrame(dict(zip(schema, zip(*batch, strict=True), strict=True)), schema=schema))
    return pl.concat(batches)


def _fitted(cells: list[str], width: int, row: int) -> list[str]:
    if len(cells) == width:
        return cells
    if any(cell.strip() for cell in cells[width:]):
        raise TableError(
            f"it has {len(cells)} cells, and the header has {width}. "
            "Put text that holds the separator in quotes.",
            row,
        )
    return cells[:width] + [""] * (width - len(cells))

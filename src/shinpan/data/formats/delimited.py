"""CSV and TSV, with any usual separator, and keeping their text from being taken for formulas."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import polars as pl

from shinpan.data.formats.cells import full_match
from shinpan.data.formats.header_row import HEAD_ROWS, header_index, known_header_count, with_header
from shinpan.data.formats.size_limits import MAX_CELL_BYTES, check_shape, too_long
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable

_SEPARATORS = ",\t;|"
_SAMPLE_BYTES = 2**18
_BATCH_ROWS = 20_000
# Apostrophes already there count as part of the formula, so that `'=1` comes back as it went in.
_FORMULA = r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"


def read_delimited(content: bytes, usual: frozenset[str]) -> TextTable:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    headers = {separator: _header(sample, separator, usual) for separator in _SEPARATORS}
    fits = {each: (known_header_count(cells, usual), len(cells)) for each, (_, cells) in headers.items()}
    separator = max(fits, key=lambda each: fits[each])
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


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before each cell that a spreadsheet would take for a formula."""
    return text.str.replace(f"^({_FORMULA})", "'${1}")


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """The exact inverse of `escape_formulas`."""
    return text.str.replace(f"^'({_FORMULA})", "${1}")


def _header(sample: str, separator: str, usual: frozenset[str]) -> tuple[int, list[str]]:
    head = list(islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), HEAD_ROWS))
    index = header_index(head, usual)
    return index + 1, head[index]


def _is_regular(content: bytes, separator: str) -> bool:
    """Polars is ten times as fast as `csv`, but it drops stray quotes and cannot say which row is wrong."""
    mark = re.escape(separator)
    cell = rf'(?:"(?:[^"]|"")*"|[^"\r\n{mark}]*)'
    return full_match(content, rf"(?:{cell}(?:{mark}|\r?\n))*{cell}")


def _rows(content: bytes, separator: str, *, spaced: bool) -> Iterator[tuple[int, list[str]]]:
    text = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")
    reader, row = csv.reader(text, delimiter=separator, skipinitialspace=spaced, strict=True), 0
    try:
        for row, cells in enumerate(reader, 1):
            yield row, cells
    except csv.Error as error:
        if "field limit" in str(error):
            raise too_long(row + 1) from None
        raise TableError(
            "a cell starts with a quote and does not end with one. "
            'Put the whole cell in quotes, and write each quote inside it twice, as "".',
            row + 1,
        ) from None


def _body(rows: Iterator[tuple[int, list[str]]], width: int) -> TextTable:
    schema = {str(place): pl.String for place in range(width)}
    batches = [TextTable(schema=schema)]
    while batch := [_padded(cells, width, row) for row, cells in islice(rows, _BATCH_ROWS)]:
        batches.append(pl.DataFrame(dict(zip(schema, zip(*batch, strict=True), strict=True)), schema=schema))
    return pl.concat(batches)


def _padded(cells: list[str], width: int, row: int) -> list[str]:
    if len(cells) == width:
        return cells
    if any(cell.strip() for cell in cells[width:]):
        raise TableError(
            f"it has {len(cells)} cells, and the header has {width}. "
            "Put text that holds the separator in quotes.",
            row,
        )
    return cells[:width] + [""] * (width - len(cells))

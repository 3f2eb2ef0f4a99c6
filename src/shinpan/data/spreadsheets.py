"""CSV, Excel and Parquet files as tables, and finding the header under a title."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from statistics import median_low
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from shinpan.data.table import (
    MAX_CELL_BYTES,
    MAX_SHEET_CELLS,
    ROW,
    TableError,
    TextTable,
    cell_text,
    check_shape,
    check_size,
    find_column,
    from_typed,
    full_match,
    text_column,
    too_long,
)
from shinpan.errors import choices_hint
from shinpan.text import fold

_HEAD_ROWS = 50  # how far down the header may be
_EMPTY = "it is empty. Add a header and at least one row."
_SEPARATORS = ",\t;|"
_SAMPLE_BYTES = 2**18
_BATCH_ROWS = 20_000
# Apostrophes already there count as part of the formula, so that `'=1` comes back as it went in.
_FORMULA = r"'*(?:[\t\r\n]|\s*[=+\-@＝＋－＠])"
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]+)(\d+)"[^<>/]*>')
# Field numbers in a Parquet file's footer, by parquet.thrift.
_ROW_GROUPS, _COLUMNS, _METADATA, _VALUES, _UNPACKED_BYTES = 4, 1, 3, 5, 6

_RowCells = Sequence[str | None]


def read_delimited(content: bytes, usual: frozenset[str]) -> TextTable:
    """Read CSV with any usual separator. `usual` holds the folded names that mark the header."""
    separator, header_row, header = find_header(content, usual)
    check_shape(content.count(b"\n"), len(header))
    # In "id, input" the space after each comma belongs to the separator.
    spaced = len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    if header_row == 1 and not spaced and _is_regular(content, separator):
        with suppress(pl.exceptions.PolarsError):  # `csv` then says which row is wrong
            cells = pl.read_csv(content, separator=separator, has_header=False, infer_schema=False)
            return _with_header(cells[1:], cells.row(0), header_row)
    rows = islice(_rows(content, separator, spaced=spaced), header_row - 1, None)
    _, header = next(rows)
    return _with_header(_body(rows, len(header)), header, header_row)


def find_header(content: bytes, usual: frozenset[str]) -> tuple[str, int, list[str]]:
    """Return the separator of a CSV file, and the number and the cells of its header row."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
    sample = content[:_SAMPLE_BYTES].decode(errors="ignore")
    headers = {each: _header(sample, each, usual) for each in _SEPARATORS if each == "," or each in sample}
    fits = {each: (_known_header_count(cells, usual), len(cells)) for each, (_, cells) in headers.items()}
    separator = max(fits, key=lambda each: fits[each])
    return separator, *headers[separator]


def _header(sample: str, separator: str, usual: frozenset[str]) -> tuple[int, list[str]]:
    head = list(islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), _HEAD_ROWS))
    index = _header_index(head, usual)
    return index + 1, head[index]


def _is_regular(content: bytes, separator: str) -> bool:
    """Say whether Polars may read it. It is ten times as fast as `csv`, but drops stray quotes unnoticed."""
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


def escape_formulas(text: pl.Expr) -> pl.Expr:
    """Put an apostrophe before each cell that a spreadsheet would take for a formula."""
    return text.str.replace(f"^({_FORMULA})", "'${1}")


def unescape_formulas(text: pl.Expr) -> pl.Expr:
    """Undo `escape_formulas` exactly."""
    return text.str.replace(f"^'({_FORMULA})", "${1}")


def read_workbook(content: bytes, sheet: str | None, usual: frozenset[str]) -> TextTable:
    try:
        _check_limits(content)
        grid = _grid(_chosen_sheet(CalamineWorkbook.from_filelike(io.BytesIO(content)), sheet, usual))
    except TableError:
        raise
    except (CalamineError, zipfile.BadZipFile, zlib.error, RuntimeError, ValueError, EOFError) as error:
        raise TableError(
            f"not a readable workbook ({error}). Save it again as .xlsx, with no password."
        ) from None
    index = _header_index(grid[:_HEAD_ROWS], usual)
    check_shape(len(grid), len(grid[index]))
    columns = (text_column(str(at), cells[1:]) for at, cells in enumerate(zip(*grid[index:], strict=True)))
    return _with_header(pl.DataFrame(columns), grid[index], index + 1)


def _check_limits(content: bytes) -> None:
    """Refuse a far cell: a sheet is loaded as a full rectangle, so a small file could fill the memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(sum(part.file_size for part in archive.infolist()))
        for part in archive.namelist():
            letters, last_row = {b"A"}, 0
            for cell in _FILLED_CELL.finditer(archive.read(part)):
                letters.add(cell[1])
                last_row = max(last_row, int(cell[2][:9]))
            last_column = max(letters, key=lambda each: (len(each), each)).decode()
            width = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(last_column[::-1][:9]))
            if width * last_row > MAX_SHEET_CELLS:
                raise TableError(
                    f"a sheet reaches to cell {last_column}{last_row}, past the limit of {MAX_SHEET_CELLS:,} "
                    "cells. Clear the cells outside the table, or save it as CSV."
                )


def _chosen_sheet(book: CalamineWorkbook, name: str | None, usual: frozenset[str]) -> CalamineSheet:
    """Return the sheet that is named, or else the only one that holds a table."""
    if name is not None:
        found = find_column(book.sheet_names, name)
        if found is None:
            raise TableError(f"no sheet is called '{name}'. {choices_hint(name, book.sheet_names)}")
        return book.get_sheet_by_name(found)
    shown = [
        book.get_sheet_by_name(each.name)
        for each in book.sheets_metadata
        if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
    ]
    filled = [sheet for sheet in shown if sheet.height > 1]
    tables = [
        sheet for sheet in filled if any(_known_header_count(row, usual) for row in _grid(sheet, _HEAD_ROWS))
    ]
    match tables or filled:
        case [only]:
            return only
        case []:
            raise TableError(_EMPTY)
    names = ", ".join(sheet.name for sheet in tables or filled)
    raise TableError(
        f"several sheets hold a table: {names}. Name one with `sheet:` in the suite, or keep only one."
    )


def _grid(sheet: CalamineSheet, rows: int | None = None) -> list[list[str | None]]:
    grid = [list(map(cell_text, row)) for row in sheet.to_python(skip_empty_area=False, nrows=rows)]
    # Cells merged down a column, such as one input beside two outputs, belong to each of their rows.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            row[left : left + 1] = grid[top][left : left + 1]
    return grid


def _header_index(head: Sequence[_RowCells], usual: frozenset[str]) -> int:
    """Find the first row with usual headers, or else the first that is as wide as most."""
    widths = list(map(_width, head))
    if not any(widths):
        raise TableError(_EMPTY)
    typical = median_low(width for width in widths if width)
    ranks = [(_known_header_count(cells, usual) > 0, _width(cells) >= typical) for cells in head]
    return ranks.index(max(ranks))


def _known_header_count(cells: _RowCells, usual: frozenset[str]) -> int:
    """Count a row's usual headers. One alone could be a title or a value, and counts as none."""
    names = [cell for cell in cells if cell and len(cell) < 200]
    known = len(usual.intersection(map(fold, names))) if len(names) > 1 else 0
    return known if known > 1 else 0


def _width(cells: _RowCells) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell and cell.strip()), default=0)


def _with_header(body: TextTable, header: _RowCells, header_row: int) -> TextTable:
    """Name the columns of `body`, and number its rows as a spreadsheet does."""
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


def read_parquet(content: bytes, *, typed: bool = False) -> TextTable:
    """Read a Parquet file. A few kilobytes can stand for gigabytes, so its sizes are checked first."""
    try:
        rows = pl.scan_parquet(io.BytesIO(content))
        check_shape(rows.select(pl.len()).collect().item(), len(rows.collect_schema()))
        _check_footer(content)
        table = rows.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, LookupError) as error:
        raise TableError(f"not a readable Parquet file ({error}). Write it again.") from None
    # A value that repeats is kept once, in the file and by Polars, until it becomes text.
    check_size(sum(map(_text_bytes, table)))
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
    """Check the sizes that the footer states, which Polars does not show."""
    length = int.from_bytes(content[-8:-4], "little")
    footer = _struct(io.BytesIO(content[-8 - length : -8]))
    chunks = [column[_METADATA] for group in footer[_ROW_GROUPS] for column in group[_COLUMNS]]
    check_size(sum(chunk[_UNPACKED_BYTES] for chunk in chunks))
    check_shape(sum(chunk[_VALUES] for chunk in chunks), 1)  # each item of a list counts


def _struct(stream: io.BytesIO) -> dict[int, Any]:
    """Read a struct in Thrift's compact protocol, as its fields by number."""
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

"""Excel workbooks."""

import io
import re
import zipfile
import zlib

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from shinpan.data.column_names import find_column
from shinpan.data.formats.cells import cell_text, text_column
from shinpan.data.formats.header_row import HEAD_ROWS, header_index, known_header_count, with_header
from shinpan.data.formats.size_limits import MAX_FILE_BYTES, MAX_SHEET_CELLS, check_shape, check_size
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable
from shinpan.errors import choices_hint

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]+)(\d+)"[^<>/]*>')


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
    index = header_index(grid[:HEAD_ROWS], usual)
    check_shape(len(grid), len(grid[index]))
    columns = (text_column(str(at), cells[1:]) for at, cells in enumerate(zip(*grid[index:], strict=True)))
    return with_header(pl.DataFrame(columns), grid[index], index + 1)


def _check_limits(content: bytes) -> None:
    """A sheet is loaded as a full rectangle, so one far cell in a small file could fill the memory."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        check_size(sum(part.file_size for part in archive.infolist()), MAX_FILE_BYTES)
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
    """The sheet named, or else the only one that holds a table."""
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
        sheet for sheet in filled if any(known_header_count(row, usual) for row in _grid(sheet, HEAD_ROWS))
    ]
    match tables or filled:
        case [only]:
            return only
        case []:
            raise TableError("it is empty. Add a header and at least one row.")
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

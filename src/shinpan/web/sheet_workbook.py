"""How a sheet looks as an Excel workbook, on the screen and on paper."""

import math
import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from msgspec import Struct

from shinpan.reports.exports import write_text_cell
from shinpan.reports.words import Words
from shinpan.web.form import Guidance
from shinpan.web.sheet_columns import sheet_word

# Excel's limits. It counts a message in UTF-16, and measures a row in points.
_LONGEST_TIP = 255
_TALLEST_ROW = 409

# Widths are in digits of the default font, and one is 7 pixels.
_TEXT_WIDTHS = (36, 44, 56, 72, 96)
_WIDEST_FROZEN = 90
_GUIDE_WIDTH = 100
_PAPER_WIDTH = 146  # of A4 on its side, less the margins
_SMALLEST_PRINT = 0.7  # below this, each output gets its own pages
_LINE = 14.5
_HINT_LINE = 12.5
_PADDING = 6
_FONTS = {"en": "Calibri", "ja": "Meiryo UI"}
_PIECES = re.compile(r"[!-~]+ ?|.")  # a line breaks after a word, or anywhere in Japanese

_CELL = {"text_wrap": True, "valign": "top", "num_format": "@", "border": 1, "border_color": "#B8BEC6"}
_TO_FILL = _CELL | {"bg_color": "#FFF2B3", "border_color": "#A8892B"}
_IF_NEEDED = _TO_FILL | {"bg_color": "#FFFCEB"}
_ASIDE = _CELL | {"bg_color": "#EEEEEE", "font_color": "#6B6B6B"}
_LOOKS: dict[str, dict[str, object]] = {
    "text": _CELL,
    "to_fill": _TO_FILL,
    "if_needed": _IF_NEEDED,
    "words": _IF_NEEDED | {"left": 2},  # a thicker line starts each error
    "number": _TO_FILL | {"num_format": "General", "align": "left"},
    "aside": _ASIDE,
    "ticket": _ASIDE | {"text_wrap": False, "align": "fill"},
    "header": _CELL | {"bold": True, "bg_color": "#DDE4EE"},
    "header_to_fill": _TO_FILL | {"bold": True, "bg_color": "#FFE699"},
    "header_if_needed": _IF_NEEDED | {"bold": True, "bg_color": "#FFF5CC"},
    "title": {"bold": True},
    "hint": {"font_size": 9},
    "line": {"text_wrap": True, "valign": "top", "num_format": "@"},
    "heading": {"text_wrap": True, "valign": "vcenter", "bold": True, "bg_color": "#DDE4EE"},
}
# By a column's kind, the looks of its header, of its cells, and of a cell that its case does not have.
_KINDS = {
    **dict.fromkeys(("text", "input"), ("header", "text", "text")),
    **dict.fromkeys(("note", "type", "severity"), ("header_if_needed", "if_needed", "aside")),
    "words": ("header_if_needed", "words", "aside"),
    "answer": ("header_to_fill", "to_fill", "aside"),
    "number": ("header_to_fill", "number", "aside"),
    "rater": ("header_to_fill", "to_fill", "text"),
    "sample": ("aside", "aside", "aside"),
    "ticket": ("aside", "ticket", "aside"),
}
_TECHNICAL = ("sample", "ticket")

_Sheet = Any  # XlsxWriter has no types
_Formats = dict[str, Any]


class SheetColumn(Struct, frozen=True):
    kind: str  # one of _KINDS
    title: str
    cells: Sequence[str | None]  # None where a case has no such cell
    width: int | None  # a long text's follows from its cells
    hint: str = ""  # under the title
    tip: str = ""  # beside the selected cell
    choices: Sequence[str] = ()
    bounds: tuple[int, int] | None = None  # of a number that has no list


def write_workbook(columns: Sequence[SheetColumn], guide: Guidance, path: Path, say: Words) -> list[int]:
    """Write the answers' sheet and the guide, and return the rows that are too tall to be shown whole."""
    import xlsxwriter

    widths = [column.width or _text_width(column) for column in columns]
    heights = [
        max(map(_height, row, widths)) for row in zip(*(_shown(each) for each in columns), strict=True)
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        font = {"font_name": _FONTS[say.language], "font_size": 10}
        formats = {name: book.add_format(font | look) for name, look in _LOOKS.items()}
        # The answers come first, since saving as CSV keeps only the sheet that is open.
        sheet, guide_sheet, lists = (
            book.add_worksheet(sheet_word(say, f"tab.{name}")) for name in ("answers", "guide", "lists")
        )
        lists.hide()
        for place, column in enumerate(columns):
            sheet.set_column(place, place, widths[place])
            _write_column(sheet, place, column, formats)
            if column.choices or column.bounds:
                sheet.data_validation(1, place, len(heights), place, _validation(lists, place, column, say))
        sheet.set_row(0, min(max(map(_header_height, columns, widths)), _TALLEST_ROW))
        for row, height in enumerate(heights, 1):
            sheet.set_row(row, min(max(height, 3 * _LINE + _PADDING), _TALLEST_ROW))
        sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
        sheet.autofilter(0, 0, len(heights), len(columns) - 1)
        _arrange(sheet, columns, widths)
        _write_guide(guide_sheet, guide, formats)
    return [row for row, height in enumerate(heights) if height > _TALLEST_ROW]


def _write_column(sheet: _Sheet, place: int, column: SheetColumn, formats: _Formats) -> None:
    header, look, absent = _KINDS[column.kind]
    if column.hint:
        parts = (formats["title"], column.title, formats["hint"], f"\n{column.hint}")
        sheet.write_rich_string(0, place, *parts, formats[header])
    else:
        write_text_cell(sheet, 0, place, column.title, formats[header])
    for row, cell in enumerate(column.cells, 1):
        write_text_cell(sheet, row, place, cell or "", formats[absent if cell is None else look])


def _validation(lists: _Sheet, place: int, column: SheetColumn, say: Words) -> dict[str, object]:
    """Return what a cell takes. Its list is in cells, since a written one has 255 characters and no comma."""
    from xlsxwriter.utility import xl_range_abs

    # A warning still lets `[clear]` and full-width digits through.
    shown = {"input_message": _fitted(column.tip, sheet_word(say, "see_guide")), "error_type": "warning"}
    if column.bounds:
        low, high = column.bounds
        wrong = sheet_word(say, "give_a_number", low=low, high=high)
        return {
            "validate": "decimal",
            "criteria": "between",
            "minimum": low,
            "maximum": high,
            "error_message": wrong,
            **shown,
        }
    for row, choice in enumerate(column.choices):
        write_text_cell(lists, row, place, choice)
    source = f"='{lists.name}'!{xl_range_abs(0, place, len(column.choices) - 1, place)}"
    return {"validate": "list", "source": source, "error_message": sheet_word(say, "choose"), **shown}


def _fitted(tip: str, ending: str) -> str:
    units = re.sub(r"[\x00-\x09\x0b-\x1f\ufffe\uffff]", " ", tip).encode(
        "utf-16-le"
    )  # XML takes none of these
    if len(units) <= 2 * _LONGEST_TIP:
        return units.decode("utf-16-le")
    return units[: 2 * (_LONGEST_TIP - len(ending))].decode("utf-16-le", "ignore") + ending


def _arrange(sheet: _Sheet, columns: Sequence[SheetColumn], widths: Sequence[int]) -> None:
    """Keep the headers and the input in view while scrolling, and on every printed page."""
    kinds, rows = [column.kind for column in columns], len(columns[0].cells)
    kept, end = kinds.index("input") + 1, kinds.index("sample")
    kept = kept if sum(widths[:kept]) <= _WIDEST_FROZEN else 1
    sheet.freeze_panes(1, kept)
    sheet.repeat_rows(0)
    sheet.print_area(0, 0, rows, end - 1)
    sheet.set_landscape()
    _set_paper(sheet)
    # Outputs that are only compared have no answers between them, and stay side by side.
    breaks = [at for at in range(kept, end) if kinds[at - 1] == "note"]
    if not breaks or sum(widths[:end]) * _SMALLEST_PRINT <= _PAPER_WIDTH:
        sheet.fit_to_pages(1, 0)
        return
    widest = max(
        sum(width + 1 for width in (*widths[:kept], *widths[a:b])) for a, b in pairwise([kept, *breaks, end])
    )
    sheet.repeat_columns(0, kept - 1)
    sheet.set_v_pagebreaks(breaks)
    sheet.print_across()
    sheet.set_print_scale(max(10, min(100, 100 * _PAPER_WIDTH // widest)))


def _set_paper(sheet: _Sheet) -> None:
    sheet.set_paper(9)  # A4
    sheet.set_margins(0.3, 0.3, 0.4, 0.6)
    sheet.set_footer("&C&P / &N")


def _write_guide(sheet: _Sheet, guide: Guidance, formats: _Formats) -> None:
    """Write one column, which the reader can never take for a second table."""
    sheet.set_column(0, 0, _GUIDE_WIDTH)
    sheet.hide_gridlines(2)
    sheet.fit_to_pages(1, 0)
    _set_paper(sheet)
    most = int(_TALLEST_ROW / _LINE) * _GUIDE_WIDTH // 3  # so many characters always fit in a row
    row = 0
    for heading, texts in guide.items():
        lines = [
            line[at : at + most]
            for text in texts
            for line in text.splitlines()
            for at in range(0, len(line), most)
        ]
        for at, line in enumerate([heading, *lines, ""]):
            write_text_cell(sheet, row, 0, line, formats["line" if at else "heading"])
            sheet.set_row(row, min(_height(line, _GUIDE_WIDTH), _TALLEST_ROW))
            row += 1


def _shown(column: SheetColumn) -> list[str]:
    return ["" if column.kind in _TECHNICAL else cell or "" for cell in column.cells]


def _text_width(column: SheetColumn) -> int:
    """Return the least width at which every text fits in the tallest row."""
    fitting = (
        each for each in _TEXT_WIDTHS if all(_height(cell, each) <= _TALLEST_ROW for cell in _shown(column))
    )
    return next(fitting, _TEXT_WIDTHS[-1])


def _height(text: str, width: int) -> float:
    return _line_count(text, width) * _LINE + _PADDING


def _header_height(column: SheetColumn, width: int) -> float:
    """Leave a line free at the bottom, where the filter's button lies."""
    return _height(column.title, width - 1) + (_line_count(column.hint, width + 1) + 1) * _HINT_LINE


def _line_count(text: str, width: int) -> int:
    """Estimate the lines of a wrapped text, since only Excel fits a row by itself, and only on an edit."""
    count = 0
    for line in text.splitlines():
        count, used = count + 1, 0
        for piece in _PIECES.findall(line):
            size = len(piece) + (unicodedata.east_asian_width(piece[0]) in "WFA")
            if used + size > width:
                count, used = count + math.ceil(size / width) - (used == 0), 0
            used += (size - 1) % width + 1
    return count

"""A run's judgments or labels as a file that shinpan, a spreadsheet or a data frame can read."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from shinpan.data.formats.delimited import escape_formulas
from shinpan.errors import InputError
from shinpan.judgments import SCHEMA, Judgments
from shinpan.run_record import RunRecord
from shinpan.suite.criteria import Rubric

MAX_SHEET_ROWS = 1_048_575  # Excel's limits, less the header
MAX_CELL_CHARACTERS = 32_767

_RUBRIC_TEXT = set(Rubric.model_fields) - set(Rubric.unsigned_keys)
_FOR_THE_PROMPT_ONLY: dict[str, Any] = {
    "criteria": {"__all__": {"description": True, "rubric": _RUBRIC_TEXT, "steps": True, "fails": True}}
}

ExportTable = pl.DataFrame  # any columns of text and numbers, with an `id`


def export_judgments(record: RunRecord, path: Path) -> None:
    """The first row's `settings` carries the rules, so that analysing the file gives the run's own result."""
    rules = record.rules.model_dump(mode="json", exclude=_FOR_THE_PROMPT_ONLY)
    settings = msgspec.json.encode({"rules": rules, "facts": record.facts}).decode()
    # Under `pl.when`, every row would keep a hidden copy, which escaping for CSV then writes out in memory.
    in_first_row = pl.Series([settings]).extend_constant(None, record.judgments.height)[:-1]
    write_table(record.judgments.with_columns(settings=in_first_row), path)


def export_labels(labels: Judgments, path: Path) -> None:
    write_table(labels.select(SCHEMA.names()).rename({"judge": "rater"}).with_columns(note="reason"), path)


def write_table(table: ExportTable, path: Path) -> None:
    """In the format that the name ends in."""
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path}: cannot tell the format. End the name in one of {', '.join(_WRITERS)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write(table, path)


def _write_csv(table: ExportTable, path: Path) -> None:
    headers = pl.select(escape_formulas(pl.lit(pl.Series(table.columns)))).to_series()
    safe = table.with_columns(escape_formulas(pl.col(pl.String)))
    safe = safe.rename(dict(zip(table.columns, headers, strict=True)))
    safe.write_csv(path, include_bom=True)  # without the mark, Japanese Excel reads the file as CP932


class _ExactFloat(float):
    """XlsxWriter rounds to 16 digits, and a float can need 17."""

    def __format__(self, _: str) -> str:
        return repr(self)


def check_fits_sheet(table: ExportTable, path: Path) -> None:
    remedy = "Export to .csv, .jsonl or .parquet instead."
    if table.height > MAX_SHEET_ROWS:
        raise InputError(
            f"{path}: a sheet holds {MAX_SHEET_ROWS:,} rows, and there are {table.height:,}. {remedy}"
        )
    for column in table.select(pl.col(pl.String)):
        too_long = (column.str.len_chars() > MAX_CELL_CHARACTERS).arg_true()
        if len(too_long):
            raise InputError(
                f"{path}: the `{column.name}` of the case '{table['id'][too_long[0]]}' is longer than the "
                f"{MAX_CELL_CHARACTERS:,} characters that a cell holds. {remedy}"
            )


def _write_xlsx(table: ExportTable, path: Path) -> None:
    import xlsxwriter

    check_fits_sheet(table, path)
    with path.open("wb") as file, xlsxwriter.Workbook(file, {"use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        sheet.autofilter(0, 0, table.height, table.width - 1)
        for place, column in enumerate(table):
            for row, value in enumerate([column.name, *column]):
                if isinstance(value, str):
                    sheet.write_string(row, place, value)  # never a formula or a link
                elif value is not None:
                    sheet.write_number(row, place, _ExactFloat(value))


_WRITERS: dict[str, Callable[[ExportTable, Path], object]] = {
    ".csv": _write_csv,
    ".jsonl": pl.DataFrame.write_ndjson,
    ".parquet": pl.DataFrame.write_parquet,
    ".xlsx": _write_xlsx,
}

"""The review queue as a blinded spreadsheet, to be filled in and read back."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from shinpan.data.formats.size_limits import MAX_FILE_BYTES
from shinpan.data.formats.tables import DELIMITED, format_of, read_table
from shinpan.data.recorded.judgment_files import unescaped
from shinpan.data.table_errors import errors_located_in
from shinpan.data.text_table import ROW
from shinpan.errors import InputError
from shinpan.judgments import Judgment
from shinpan.messages import message
from shinpan.methods.error_listing import issue_types
from shinpan.pipeline.plan import Plan
from shinpan.reports.interface_words import Words
from shinpan.reports.table_export import ExportTable, check_fits_sheet, write_table
from shinpan.review.form import FormField, fields_for, note_keys
from shinpan.review.queue import ReviewItem
from shinpan.review.sheet_columns import NARROW, sheet_columns
from shinpan.review.sheet_rows import SheetRow, labels_in_rows
from shinpan.review.sheet_texts import texts_of
from shinpan.review.tickets import ticket_for
from shinpan.text_file import encoding_of, read_bytes

_JAPANESE_ENCODINGS = ("cp932", "euc_jis_2004")


def export_sheet(plan: Plan, queue: Sequence[ReviewItem], path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Name a new file.")
    sizes = sorted({len(item.shown) for item in queue})
    fields = {field.key: field for size in sizes for field in fields_for(plan, size)}
    texts = pl.DataFrame([texts_of(item) for item in queue], infer_schema_length=None)
    notes = dict.fromkeys(note_keys(fields.values()), Words(plan.rules.language)("review.note"))
    table = texts.with_columns(
        **dict.fromkeys([*fields, *notes, "rater"], pl.lit(None, pl.String)),
        sample=pl.Series([item.sample for item in queue]),
        ticket=pl.Series([ticket_for(plan, item) for item in queue]),
    )
    if path.suffix.lower() == ".xlsx":
        _write_workbook(table, {key: _guidance(plan, field) for key, field in fields.items()} | notes, path)
    else:
        write_table(table, path)


def read_sheet(
    plan: Plan, path: Path, rater: str | None, encoding: str | None = None
) -> tuple[list[Judgment], int]:
    """The labels in a filled sheet, and how many rows answer texts or questions that have since changed.

    The labels have no rater where neither the sheet nor `rater` names one.
    """
    labels, stale, problems = _read_as(plan, path, rater, encoding)
    is_in_doubt = bool(problems) and encoding is None and _has_legacy_encoding(path)
    # A few full-width digits among English are too little to detect an encoding by, so the answers decide.
    for other in _JAPANESE_ENCODINGS if is_in_doubt else ():
        with suppress(InputError):
            if len((reading := _read_as(plan, path, rater, other))[2]) < len(problems):
                labels, stale, problems = reading
    if problems:
        listed = "\n".join(f"  {problem}" for problem in problems)
        doubt = "\nIf the cells are garbled here, name the sheet's encoding, as in --encoding cp932."
        raise InputError(
            f"{path}: nothing was saved. Put these right, and import it again:\n{listed}{doubt * is_in_doubt}"
        )
    return labels, stale


def _has_legacy_encoding(path: Path) -> bool:
    if format_of(path) not in DELIMITED:
        return False
    return not encoding_of(read_bytes(path, MAX_FILE_BYTES)).lower().startswith(("utf", "ascii"))


def _read_as(
    plan: Plan, path: Path, rater: str | None, encoding: str | None
) -> tuple[list[Judgment], int, list[str]]:
    table = unescaped(read_table(path, encoding=encoding, expected=NARROW), path)
    with errors_located_in(path):
        given, answers, problems = sheet_columns(
            plan, table, {len(case.outputs) for case in plan.cases}, rater
        )
    rows = [
        SheetRow(
            row[ROW],
            {name: row[column] or "" for name, column in given.items()},
            {key: cell for key, column in answers.items() if (cell := (row[column] or "").strip())},
        )
        for row in table.iter_rows(named=True)
    ]
    labels, stale, of_rows = labels_in_rows(plan, rows, rater)
    return labels, stale, [*problems, *of_rows]


def _guidance(plan: Plan, field: FormField) -> str:
    criterion = field.criterion
    if field.kind == "errors":
        severities, types = (
            ", ".join(plan.judging.errors.severity_weights),
            ", ".join(issue_types(plan.judging.errors)),
        )
        return f"{message('runs.errors_in_a_sheet')[plan.rules.language]}\n{severities}\n{types}"
    levels = criterion.rubric.levels if criterion.rubric and field.kind == "score" else ()
    allowed = " / ".join(field.choices) or f"{criterion.scale[0]} - {criterion.scale[1]}"
    return "\n".join(
        [allowed, criterion.description, *(f"{each.score}: {each.description}" for each in levels)]
    )


def _write_workbook(table: ExportTable, guidance: dict[str, str], path: Path) -> None:
    import xlsxwriter

    check_fits_sheet(table, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        text = {"text_wrap": True, "valign": "top", "num_format": "@"}
        given, to_fill = book.add_format(text), book.add_format(text | {"bg_color": "#FDF3DC"})
        for place, column in enumerate(table):
            is_text = column.name not in NARROW and column.name not in guidance
            sheet.set_column(
                place, place, 60 if is_text else 18, to_fill if column.name in guidance else given
            )
            for row, value in enumerate([column.name, *column]):
                if value:
                    sheet.write_string(row, place, value)
            if column.name in guidance:
                sheet.write_comment(0, place, guidance[column.name], {"x_scale": 3, "y_scale": 3})

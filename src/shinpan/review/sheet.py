"""The review queue as a blinded spreadsheet, to be filled in and read back."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl
from msgspec.structs import replace

from shinpan.data.formats.file_kinds import DELIMITED, format_of
from shinpan.data.formats.size_limits import MAX_FILE_BYTES
from shinpan.data.formats.tables import read_table
from shinpan.data.recorded.judgment_files import unescaped
from shinpan.data.table_errors import errors_located_in
from shinpan.data.text_table import ROW
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.methods.prompting.placeholders import has_placeholders
from shinpan.pipeline.plan import Plan
from shinpan.reports.interface_words import Words
from shinpan.reports.table_export import ExportTable, check_fits_sheet, write_table
from shinpan.review.form import FormField, fields_for, note_keys
from shinpan.review.guidance import guidance_for, question_lines, worded_for
from shinpan.review.page import words_for
from shinpan.review.queue import ReviewItem
from shinpan.review.saved import Saved, is_finished, standing_answers
from shinpan.review.sheet_columns import NARROW, sheet_columns
from shinpan.review.sheet_rows import FilledSheet, SheetRow, labels_in_rows
from shinpan.review.sheet_texts import texts_of
from shinpan.review.tickets import ticket_for
from shinpan.text import short
from shinpan.text_file import encoding_of, read_bytes

_LONGEST_COMMENT = 32_000  # Excel takes no more
_JAPANESE_ENCODINGS = ("cp932", "euc_jis_2004")


def export_sheet(
    plan: Plan, queue: Sequence[ReviewItem], path: Path, rater: str | None = None, saved: Saved | None = None
) -> None:
    """A sheet for a named rater carries their `saved` answers, and marks the cases that are left to do."""
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Name a new file.")
    sizes = sorted({len(item.shown) for item in queue})
    fields = {field.key: field for size in sizes for field in fields_for(plan, size)}
    texts = pl.DataFrame([texts_of(item) for item in queue], infer_schema_length=None)
    say, errors = words_for(plan), plan.judging.errors
    notes = dict.fromkeys(note_keys(fields.values()), say("review.note"))
    lists = {"must_include": errors.must_include, "may_omit": errors.may_omit}
    answers = [standing_answers(item, saved or {}) for item in queue]
    if saved:
        marks = (say("review.done" if is_finished(plan, item, saved) else "review.to_do") for item in queue)
        texts = texts.insert_column(1, pl.Series("status", list(marks)))
    table = texts.with_columns(
        **{name: pl.lit("\n".join(lines)) for name, lines in lists.items() if lines},
        **{key: pl.Series([each.get(key) for each in answers], dtype=pl.String) for key in (*fields, *notes)},
        rater=pl.lit(rater, pl.String),
        sample=pl.Series([item.sample for item in queue]),
        ticket=pl.Series([ticket_for(plan, item) for item in queue]),
    )
    if any(map(has_placeholders, plan.judging.criteria)):
        own = [_instructions(worded_for(plan, item.case), fields.values(), say) for item in queue]
        table = table.with_columns(instructions=pl.Series(own))
    elif path.suffix.lower() != ".xlsx":  # in every row, since rows may be sorted or shared out
        table = table.with_columns(instructions=pl.lit(_instructions(plan, fields.values(), say)))
    if path.suffix.lower() == ".xlsx":
        of_columns = {key: _instructions(plan, [field], say) for key, field in fields.items()}
        _write_workbook(table, of_columns | notes, path)
    else:
        write_table(table, path)


def read_sheet(plan: Plan, path: Path, rater: str | None, encoding: str | None = None) -> FilledSheet:
    """The labels have no rater where neither the sheet nor `rater` names one."""
    sheet = _read_as(plan, path, rater, encoding)
    is_in_doubt = bool(sheet.problems) and encoding is None and _has_legacy_encoding(path)
    # A few full-width digits among English are too little to detect an encoding by, so the answers decide.
    for other in _JAPANESE_ENCODINGS if is_in_doubt else ():
        with suppress(InputError):
            sheet = min(sheet, _read_as(plan, path, rater, other), key=lambda each: len(each.problems))
    if sheet.problems:
        language = plan.rules.language
        lines = [
            message("review.sheet.problems", path=path)[language],
            *(f"  {problem[language]}" for problem in sheet.problems),
            *[message("review.sheet.garbled")[language]] * is_in_doubt,
        ]
        raise InputError("\n".join(lines))
    return sheet


def _has_legacy_encoding(path: Path) -> bool:
    if format_of(path) not in DELIMITED:
        return False
    return not encoding_of(read_bytes(path, MAX_FILE_BYTES)).lower().startswith(("utf", "ascii"))


def _read_as(plan: Plan, path: Path, rater: str | None, encoding: str | None) -> FilledSheet:
    table = unescaped(read_table(path, encoding=encoding, expected=NARROW), path)
    with errors_located_in(path):
        given, answers, problems = sheet_columns(
            plan, table, {len(case.outputs) for case in plan.cases}, rater
        )
    rows = [
        SheetRow(
            row[ROW],
            {name: row[column] or "" for name, column in given.items()},
            {key: (row[column] or "").strip() for key, column in answers.items()},
        )
        for row in table.iter_rows(named=True)
    ]
    sheet = labels_in_rows(plan, rows, rater)
    return replace(sheet, problems=[*problems, *sheet.problems])


def _instructions(plan: Plan, fields: Collection[FormField], say: Words) -> str:
    def asked(field: FormField) -> list[str]:
        choices = " / ".join(say("review.tie") if each == "tie" else each for each in field.choices)
        allowed = choices or "{} - {}".format(*field.criterion.scale)
        title = say(f"review.ask_{field.kind}", criterion=say.criterion(field.criterion.name))
        form = say("review.errors_in_a_sheet") if field.kind == "errors" else allowed
        return [f"{title}: {form}", *question_lines(plan, field, say)]

    longer = ([heading, *lines] for heading, lines in guidance_for(plan, fields, say).items())
    parts = [*map(asked, fields), *longer, [say("review.clearing")]]
    return "\n\n".join(dict.fromkeys(map("\n".join, parts)))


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
                sheet.write_comment(
                    0, place, short(guidance[column.name], _LONGEST_COMMENT), {"x_scale": 4, "y_scale": 5}
                )

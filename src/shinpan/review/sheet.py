"""The review queue as a blinded spreadsheet, to be filled in and read back."""

from collections.abc import Sequence
from pathlib import Path
from string import ascii_uppercase

import polars as pl

from shinpan.cases import Case
from shinpan.data.names import find_column
from shinpan.data.problems import ROW
from shinpan.data.tables import read_table
from shinpan.errors import InputError
from shinpan.judgments import Judgment
from shinpan.methods.error_types import ISSUE_TYPES
from shinpan.methods.errors import severity_weights
from shinpan.reports.export import check_fits_sheet, write_table
from shinpan.review.answers import labels_from
from shinpan.review.form import Field, fields_for
from shinpan.review.queue import Item, blinded
from shinpan.suite.model import Suite

_NARROW = ("id", "rater", "sample", "ticket")


def export_sheet(suite: Suite, queue: Sequence[Item], path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Name a new file.")
    sizes = sorted({len(item.shown) for item in queue})
    fields = {field.key: field for size in sizes for field in fields_for(suite, size)}
    texts = pl.DataFrame([_texts(item) for item in queue], infer_schema_length=None)
    table = texts.with_columns(
        **dict.fromkeys([*fields, "rater"], pl.lit(None, pl.String)),
        sample=pl.Series([item.sample for item in queue]),
        ticket=pl.Series([item.ticket for item in queue]),
    )
    if path.suffix.lower() == ".xlsx":
        _write_workbook(table, {key: _guidance(suite, field) for key, field in fields.items()}, path)
    else:
        write_table(table, path)


def read_sheet(
    suite: Suite, cases: Sequence[Case], path: Path, rater: str | None
) -> tuple[list[Judgment], int]:
    """The labels in a filled sheet, and how many of its rows are about texts that have since changed."""
    table = read_table(path, expected=_NARROW)
    if not all(find_column(table.columns, name) for name in ("ticket", "sample")):
        raise InputError(f"{path}: its `ticket` or `sample` column is gone. Fill in a sheet from --export.")
    by_ticket = {blinded(case, "routed", suite.seed).ticket: case for case in cases}
    sizes = {len(case.outputs) for case in cases}
    keys = [*_NARROW, *(field.key for size in sizes for field in fields_for(suite, size))]
    columns = {key: column for key in keys if (column := find_column(table.columns, key))}
    labels, stale = [], 0
    for row in table.iter_rows(named=True):
        cells = {key: (row[column] or "").strip() for key, column in columns.items()}
        if (case := by_ticket.get(cells["ticket"].lower())) is None:
            stale += 1
            continue
        item = blinded(case, "random" if cells["sample"].lower() == "random" else "routed", suite.seed)
        try:
            labels += labels_from(suite, item, cells, cells.get("rater") or rater or path.stem)
        except InputError as problem:
            raise InputError(f"{path}, row {row[ROW]}, column {problem}") from None
    return labels, stale


def _texts(item: Item) -> dict[str, str]:
    case = item.case
    shared = {"context": "\n\n".join(case.context), "reference": case.reference, "guide": case.guide}
    texts = {"id": case.id, "input": case.input} | {name: text for name, text in shared.items() if text}
    for side, system in zip(ascii_uppercase, item.shown, strict=False):
        texts[f"output {side}"] = case.outputs[system]
        if system in case.contexts:
            texts[f"context {side}"] = "\n\n".join(case.contexts[system])
    return texts


def _guidance(suite: Suite, field: Field) -> str:
    criterion = field.criterion
    if field.kind == "errors":
        severities, types = ", ".join(severity_weights(suite)), ", ".join(suite.error_types or ISSUE_TYPES)
        how = {
            "en": "One error on each line, as: severity | type | words. With no error: none",
            "ja": "誤りを 1 行に 1 つ、「重大度 | 種類 | 該当箇所」の形で書きます。誤りがなければ「なし」",
        }
        return f"{how[suite.language]}\n{severities}\n{types}"
    levels = criterion.rubric.levels if criterion.rubric and field.kind == "score" else ()
    allowed = " / ".join(field.choices) or f"{criterion.scale[0]} - {criterion.scale[1]}"
    return "\n".join(
        [allowed, criterion.description, *(f"{each.score}: {each.description}" for each in levels)]
    )


def _write_workbook(table: pl.DataFrame, guidance: dict[str, str], path: Path) -> None:
    import xlsxwriter

    check_fits_sheet(table, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, xlsxwriter.Workbook(file) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        text = {"text_wrap": True, "valign": "top", "num_format": "@"}
        given, to_fill = book.add_format(text), book.add_format(text | {"bg_color": "#FDF3DC"})
        for place, column in enumerate(table):
            is_text = column.name not in _NARROW and column.name not in guidance
            sheet.set_column(
                place, place, 60 if is_text else 18, to_fill if column.name in guidance else given
            )
            for row, value in enumerate([column.name, *column]):
                if value:
                    sheet.write_string(row, place, value)
            if column.name in guidance:
                sheet.write_comment(0, place, guidance[column.name], {"x_scale": 3, "y_scale": 3})

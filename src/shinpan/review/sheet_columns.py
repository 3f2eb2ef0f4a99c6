"""Which column of a filled sheet holds what. A column of answers is understood or refused, never dropped."""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from string import ascii_uppercase

from shinpan.data.column_names import NOTE_NAMES, field_columns, find_column
from shinpan.data.recorded.values import number_in
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable, has_values, headers
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.review.answer_text import is_word_of_ours
from shinpan.review.form import FormField, fields_for, note_key
from shinpan.text import Text, fold

NARROW = ("id", "status", "rater", "sample", "ticket")
_SIDES = [f"{text} {side}" for side in ascii_uppercase for text in ("output", "context")]
_NOTES = [note_key(side) for side in (None, *range(len(ascii_uppercase)))]
_TEXTS = ("input", "context", "reference", "guide", "must_include", "may_omit", "instructions", *_SIDES)

_REMARK = re.compile(r"\s*[(\[【]([^()\[\]【】]*)[)\]】]\s*$")
_RANGE = re.compile(r"(-?\d+)\s*(?:[-–~〜]|to|から)\s*(-?\d+)")
_LIKE_A_FIELD = re.compile(r"^(better|place):|\s[A-Z]\b")


def sheet_columns(
    plan: Plan, table: TextTable, sizes: Collection[int], rater: str | None
) -> tuple[dict[str, str], dict[str, str], list[Text]]:
    """By name, the columns that were exported filled and those to answer in; and the header's problems."""
    written = headers(table)
    exported = sum(bool(find_column(written, f"output {side}")) for side in ascii_uppercase)
    fields = {field.key: field for size in sorted({*sizes, exported}) for field in fields_for(plan, size)}
    names = [*NARROW, *(name for name in (*_TEXTS, *_NOTES) if not find_column([*fields], name)), *fields]
    columns = {name: column for name in names if (column := find_column(written, name))}
    for alias in field_columns(written, "rater")[:1]:
        columns["rater"] = alias
    for alias in filter(None, (find_column(written, each) for each in NOTE_NAMES)):
        if "note" not in fields:
            columns.setdefault("note", alias)
    problems = []
    for column in [column for column in written if column not in columns.values()]:
        name = find_column(names, _REMARK.sub("", _plain(column)))
        if name and name not in columns:
            columns[name] = column
            problems += _other_scale(column, fields[name]) if name in fields else []
    if not columns.keys() >= {"ticket", "sample"}:
        raise TableError(message("review.sheet.no_ticket")[plan.rules.language])
    if columns.keys().isdisjoint({"id", "input"}):
        raise TableError(message("review.sheet.no_id")[plan.rules.language])
    unknown = [column for column in written if column not in columns.values() and has_values(table, column)]
    problems += _unread_answers(table.select(unknown), table, columns, fields)
    if "rater" not in columns and rater is None and unknown and not problems:
        problems.append(message("review.sheet.no_rater", column=unknown[-1]))
    answers = {key: columns.pop(key) for key in fields if key in columns}
    return columns, answers, problems


def _unread_answers(
    unknown: TextTable, table: TextTable, columns: Mapping[str, str], fields: Collection[str]
) -> Iterator[Text]:
    """Other columns are left alone."""
    unanswered = [key for key in fields if not has_values(table, columns.get(key, ""))]
    for column in unknown:
        cells = column.drop_nulls()
        if sum(map(_is_answer, cells)) * 2 >= len(cells) and (
            unanswered or _LIKE_A_FIELD.search(column.name)
        ):
            names = unanswered or fields
            hint, choices = choices_hint(column.name, names), "、".join(names)
            yield message("review.sheet.unknown_column", column=column.name, hint=hint, choices=choices)


def _other_scale(column: str, field: FormField) -> list[Text]:
    stated = _RANGE.search("".join(_REMARK.findall(_plain(column))))
    if field.kind != "score" or not stated or tuple(map(int, stated.groups())) == field.criterion.scale:
        return []
    low, high = field.criterion.scale
    return [message("review.sheet.other_scale", column=column, low=low, high=high)]


def _is_answer(cell: str) -> bool:
    return number_in(cell) is not None or is_word_of_ours(cell) or fold(cell).count("|") > 1


def _plain(header: str) -> str:
    return unicodedata.normalize("NFKC", header)

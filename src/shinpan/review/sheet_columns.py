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
from shinpan.pipeline.plan import Plan
from shinpan.review.form import FormField, fields_for, note_key
from shinpan.text import fold

NARROW = ("id", "rater", "sample", "ticket")
_SIDES = [f"{text} {side}" for side in ascii_uppercase for text in ("output", "context")]
_NOTES = [note_key(side) for side in (None, *range(len(ascii_uppercase)))]
_TEXTS = ("input", "context", "reference", "guide", *_SIDES)

_REMARK = re.compile(r"\s*[(\[【]([^()\[\]【】]*)[)\]】]\s*$")
_RANGE = re.compile(r"(-?\d+)\s*(?:[-–~〜]|to|から)\s*(-?\d+)")
_LIKE_A_FIELD = re.compile(r"^(better|place):|\s[A-Z]\b")
_WORDS = ("a", "b", "tie", "none", "なし", "引き分け")


def sheet_columns(
    plan: Plan, table: TextTable, sizes: Collection[int], rater: str | None
) -> tuple[dict[str, str], dict[str, str], list[str]]:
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
        raise TableError("its `ticket` or `sample` column is gone. Fill in a sheet from --export.")
    if columns.keys().isdisjoint({"id", "input"}):
        raise TableError(
            "its `id` and `input` columns are gone, so its rows cannot be checked. Put one back."
        )
    unknown = [column for column in written if column not in columns.values() and has_values(table, column)]
    problems += _unread_answers(table.select(unknown), table, columns, fields)
    if "rater" not in columns and rater is None and unknown and not problems:
        problems.append(
            f"header: the `rater` column is gone, and '{unknown[-1]}' is new. Name the rater with --rater."
        )
    answers = {key: columns.pop(key) for key in fields if key in columns}
    return columns, answers, problems


def _unread_answers(
    unknown: TextTable, table: TextTable, columns: Mapping[str, str], fields: Collection[str]
) -> Iterator[str]:
    """Other columns are left alone."""
    unanswered = [key for key in fields if not has_values(table, columns.get(key, ""))]
    for column in unknown:
        cells = column.drop_nulls()
        if sum(map(_is_answer, cells)) * 2 >= len(cells) and (
            unanswered or _LIKE_A_FIELD.search(column.name)
        ):
            yield (
                f"header: the column '{column.name}' holds answers, and the suite asks no such question. "
                f"Give it its own header back, or delete it. "
                f"{choices_hint(column.name, unanswered or fields)}"
            )


def _other_scale(column: str, field: FormField) -> list[str]:
    stated = _RANGE.search("".join(_REMARK.findall(_plain(column))))
    if field.kind != "score" or not stated or tuple(map(int, stated.groups())) == field.criterion.scale:
        return []
    low, high = field.criterion.scale
    return [
        f"header: '{column}' names another scale than the suite's, {low} to {high}. Label on the suite's."
    ]


def _is_answer(cell: str) -> bool:
    return number_in(cell) is not None or fold(cell) in _WORDS or fold(cell).count("|") > 1


def _plain(header: str) -> str:
    return unicodedata.normalize("NFKC", header)

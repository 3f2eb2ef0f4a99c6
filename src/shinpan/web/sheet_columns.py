"""A sheet's columns and their titles, which the writer and the reader share."""

from collections.abc import Iterable, Mapping
from string import ascii_uppercase
from typing import Literal, NamedTuple

from shinpan.messages import message
from shinpan.reports.words import Words
from shinpan.runner.plan import Plan
from shinpan.text import fold
from shinpan.web.form import AskedItem, FormField, fields_for

Fields = Mapping[str, FormField]  # by key
ErrorPart = Literal["words", "type", "severity"]

ERROR_PARTS: tuple[ErrorPart, ...] = ("words", "type", "severity")


class Column(NamedTuple):
    """The part keeps a criterion called `output` apart from the output, though their keys are alike."""

    part: Literal["text", "answer"] | ErrorPart
    key: str  # of a text or a note, such as `output A`, or else of a FormField
    number: int = 0  # of an error, from 1


def fields_by_key(plan: Plan, sizes: Iterable[int]) -> Fields:
    """Return the questions of cases with so many outputs."""
    return {field.key: field for size in sorted(set(sizes)) for field in fields_for(plan, size)}


def columns_of(field: FormField, numbers: Iterable[int]) -> list[Column]:
    """Return the columns that answer a question. A list of errors has three more for each of `numbers`."""
    errors = [Column(part, field.key, number) for number in numbers for part in ERROR_PARTS]
    return [Column("answer", field.key), *(errors if field.kind == "errors" else ())]


def item_cell(item: AskedItem) -> str:
    return f"({item.number}/{item.count}) {item.text}"


def sheet_word(say: Words, key: str, **values: object) -> str:
    return message(f"review.sheet.{key}", **values)[say.language]


def title_of(column: Column, fields: Fields, say: Words) -> str:
    """Return the first line of a column's header, by which the reader knows the column."""
    if column.part == "text":
        name, _, side = column.key.partition(" ")
        return sheet_word(say, f"title.{name}_of" if side else f"title.{name}", side=side)
    field = fields[column.key]
    criterion, side = _criterion_title(field, fields, say), ascii_uppercase[field.side or 0]
    kind = field.kind if column.part == "answer" else column.part
    title = sheet_word(say, f"title.{kind}", side=side, number=column.number, criterion=criterion)
    is_named = field.kind == "errors" and field.criterion.name != field.criterion.method
    return f"{criterion}: {title}" if is_named else title


def _criterion_title(field: FormField, fields: Fields, say: Words) -> str:
    """Return our word for a criterion, unless the user has given that name to another."""
    name = field.criterion.name
    is_taken = any(fold(each.criterion.name) == fold(say.criterion(name)) for each in fields.values())
    return " ".join((name if is_taken else say.criterion(name)).split())

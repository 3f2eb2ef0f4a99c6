"""Telling which column of a filled sheet is which, in either language and under earlier releases' headers."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase

from msgspec import Struct

from shinpan.data.cells import number_in
from shinpan.data.table import ALIASES, NOTE_NAMES, TableError, TextTable, has_values, headers
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.reports.words import Words
from shinpan.runner.plan import Plan
from shinpan.text import Text, fold
from shinpan.web.form import FormField, words_for
from shinpan.web.labelling import is_word_of_ours
from shinpan.web.sheet_columns import Column, Fields, columns_of, fields_by_key, sheet_word, title_of
from shinpan.web.sheet_errors import finding_in, name_in

_NARROW = ("id", "status", "rater", "sample", "ticket")
_OF_SIDES = [f"{text} {side}" for side in ascii_uppercase for text in ("output", "context", "item", "note")]
_TEXTS = (*_NARROW, "input", "context", "reference", "guide", "instructions", "note", *_OF_SIDES)
_LANGUAGES = (Words("en"), Words("ja"))
_REMARK = re.compile(r"\s*[(\[【]([^()\[\]【】]*)[)\]】]\s*$")
_RANGE = re.compile(r"(-?\d+)\s*(?:[-–~〜]|to|から)\s*(-?\d+)")
_LIKE_A_FIELD = re.compile(r"^(better|place):|\s[A-Z]\b")

_Spellings = Sequence[tuple[str, Column]]


class Headers(Struct, frozen=True):
    written: Mapping[Column, str]  # the header of each column that the sheet has
    titles: Mapping[Column, str]  # what a message calls each column, even one that is gone
    problems: list[Text]


def header_marks() -> list[str]:
    """Return the headers that tell the header's row from a title above it."""
    return [*_NARROW, *(title_of(Column("text", name), {}, say) for name in _NARROW for say in _LANGUAGES)]


def read_headers(plan: Plan, table: TextTable, rater: str | None) -> Headers:
    written, say = headers(table), words_for(plan)
    texts = [Column("text", name) for name in _TEXTS]
    given = _matched(written, [_titles(texts, {}, say)])
    exported = sum(column.key.startswith("output") for column in given)
    fields = fields_by_key(plan, [exported, *(len(case.outputs) for case in plan.cases)])
    numbers = sorted(
        {1, 2, 3, *(int(each) for header in written for each in re.findall(r"\d{1,3}", _title(header)))} - {0}
    )
    asked = [column for field in fields.values() for column in columns_of(field, numbers)]
    spellings = [_titles([*texts, *asked], fields, say), _earlier_names(fields)]
    is_earlier = "ticket" in map(fold, written)
    found = _matched(written, spellings[::-1] if is_earlier else spellings)
    names = {column.key for column in found if column.part == "text"}
    if not names >= {"ticket", "sample"}:
        raise TableError(message("review.sheet.no_ticket")[say.language])
    if names.isdisjoint({"id", "input"}):
        raise TableError(message("review.sheet.no_id")[say.language])
    titles = {each: each.key if is_earlier else title_of(each, fields, say) for each in [*texts, *asked]}
    titles |= {column: _title(header) for column, header in found.items()}
    answers = {column: header for column, header in found.items() if column.part != "text"}
    problems = [each for column in answers for each in _other_scale(titles[column], fields[column.key])]
    unknown = [header for header in written if header not in found.values() and has_values(table, header)]
    answered = {column.key for column, header in answers.items() if has_values(table, header)}
    missing = [titles[Column("answer", key)] for key in fields if key not in answered]
    every = [titles[column] for column in asked if column.number < 2]
    problems += _unread_answers(plan, table.select(unknown), fields, missing, every)
    if "rater" not in names and rater is None and unknown and not problems:
        problems.append(message("review.sheet.no_rater", column=_title(unknown[-1])))
    return Headers(found, titles, problems)


def _titles(columns: Sequence[Column], fields: Fields, say: Words) -> _Spellings:
    languages = [replace(say, language=each.language) for each in _LANGUAGES]
    return [(title_of(column, fields, each), column) for column in columns for each in languages]


def _earlier_names(fields: Fields) -> _Spellings:
    """Return the headers of earlier releases, where a criterion called `context` took that text's."""
    taken = set(map(fold, fields))
    names = [(name, name) for name in (*_TEXTS, "must_include", "may_omit") if fold(name) not in taken]
    names += [*((each, "rater") for each in ALIASES["rater"]), *((each, "note") for each in NOTE_NAMES)]
    return [
        *((name, Column("text", key)) for name, key in names),
        *((key, Column("answer", key)) for key in fields),
    ]


def _matched(written: Sequence[str], choices: Sequence[_Spellings]) -> dict[Column, str]:
    """Give each column the header nearest to its spelling. One that fits two columns goes to neither."""
    readings: list[tuple[Callable[[str], str], Callable[[str], str]]]  # of a header, and of a spelling
    readings = [(str, str), (_title, str), (fold, fold), (lambda header: fold(_title(header)), fold)]
    readings.append(
        (lambda header: fold(_REMARK.sub("", unicodedata.normalize("NFKC", _title(header)))), fold)
    )
    found: dict[Column, str] = {}
    for spellings in choices:
        for read, spell in readings:
            fitting: dict[str, set[Column]] = {}
            for spelling, column in spellings:
                fitting.setdefault(spell(spelling), set()).add(column)
            for header in [header for header in written if header not in found.values()]:
                if len(columns := fitting.get(read(header), set())) == 1:
                    found.setdefault(next(iter(columns)), header)
    return found


def _title(header: str) -> str:
    """Return a header without the hint under it, and without the apostrophe that keeps a formula out."""
    return re.sub(r"^'(?=\W)|_x000D_$", "", (header.splitlines() or [""])[0]).strip()


def _unread_answers(
    plan: Plan, unknown: TextTable, fields: Fields, missing: Sequence[str], every: Sequence[str]
) -> Iterator[Text]:
    """Refuse each unknown column that holds answers, so that none is dropped. Others are left alone."""
    preferences = tuple(fold(sheet_word(say, "title.preference", criterion="")) for say in _LANGUAGES)
    parts = ("type", "severity") if any(field.kind == "errors" for field in fields.values()) else ()

    def is_of_an_error(cell: str) -> bool:
        return any(name_in(cell.strip(), part, plan.judging.errors) for part in parts)

    for column in unknown:
        cells, title = column.drop_nulls(), _title(column.name)
        may_be_asked = missing or _LIKE_A_FIELD.search(title) or fold(title).startswith(preferences)
        answers = sum(is_of_an_error(cell) or (bool(may_be_asked) and _is_answer(cell)) for cell in cells)
        if answers * 2 >= len(cells):
            names = missing or every
            hint, choices = choices_hint(title, names), "、".join(names)
            yield message("review.sheet.unknown_column", column=title, hint=hint, choices=choices)


def _other_scale(column: str, field: FormField) -> list[Text]:
    remark = "".join(_REMARK.findall(unicodedata.normalize("NFKC", column)))
    stated = None if fold(remark) in fold(field.criterion.name) else _RANGE.search(remark)
    if field.kind != "score" or not stated or tuple(map(int, stated.groups())) == field.criterion.scale:
        return []
    low, high = field.criterion.scale
    return [message("review.sheet.other_scale", column=column, low=low, high=high)]


def _is_answer(cell: str) -> bool:
    is_ours = is_word_of_ours(cell) or finding_in(cell) is not None
    return number_in(cell) is not None or is_ours or fold(cell).count("|") > 1

"""An output's errors, between a sheet's cells and the lines in which an answer lists them."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from shinpan.cases import Case
from shinpan.errors import choices_hint
from shinpan.judgments import ListedError
from shinpan.messages import message
from shinpan.methods.errors import issue_types, locate_errors
from shinpan.reports.words import Words
from shinpan.suite.schema import ErrorSettings
from shinpan.text import Text, fold, short
from shinpan.web.labelling import asks_to_clear
from shinpan.web.sheet_columns import ERROR_PARTS, Column, sheet_word
from shinpan.web.sheet_texts import with_stored_tags

Cells = Mapping[Column, str]  # those that are filled in

# What the first column says of an output: it has no errors, it has some, or this row adds to another's.
FINDINGS = ("none", "some", "more")

_LANGUAGES = (Words("en"), Words("ja"))
_TYPED_FINDINGS = {
    "none": ("no", "none", "いいえ", "なし", "無"),
    "some": ("yes", "はい", "あり", "有り", "有"),
    "more": (),
}
_PLACE = re.compile(r" @(\w+):(\d+)-(\d+)$")
_SECTIONS = {"type": "issue_type", "severity": "severity"}


class ListedCells(Struct, frozen=True):
    lines: list[str]  # as `labels_from` reads them
    problems: list[tuple[Column, Text]]
    continues: bool = False


def choices_for(part: str, settings: ErrorSettings, say: Words) -> dict[str, str]:
    """Return the word for each type of error, or for each severity."""
    names = issue_types(settings) if part == "type" else settings.severity_weights
    return {name: say.name(_SECTIONS[part], name) for name in names}


def error_cells(key: str, answer: str, case: Case, system: str, say: Words) -> dict[Column, str]:
    """Spread a saved answer over its columns. Words keep their place only where it cannot be found again."""
    listed = [[part.strip() for part in line.split("|", 2)] for line in answer.splitlines() if "|" in line]
    bare = [ListedError(kind, "", severity, _PLACE.sub("", words)) for severity, kind, words in listed]
    cells = {Column("answer", key): sheet_word(say, "finding.some" if listed else "finding.none")}
    for number, ((*_, words), error) in enumerate(
        zip(listed, locate_errors(bare, case, system), strict=True), 1
    ):
        unplaced = words.removesuffix(f" @{error.found_in}:{error.start}-{error.end}")
        cells[Column("words", key, number)] = unplaced or sheet_word(say, "no_words")
        cells[Column("type", key, number)] = say.name("issue_type", error.issue_type)
        cells[Column("severity", key, number)] = say.name("severity", error.severity)
    return cells


def read_error_cells(key: str, cells: Cells, settings: ErrorSettings, texts: Sequence[str]) -> ListedCells:
    """Read the cells of one output's errors. `texts` are those that their words may come from."""
    first = Column("answer", key)
    said, numbers = cells.get(first, ""), sorted({column.number for column in cells} - {0})
    finding = finding_in(said) if said else "some"
    if finding is None:  # alone, it may be other words for no errors, or a list as earlier sheets took it
        return ListedCells([], [(first, not_a_finding(said))]) if numbers else ListedCells([said], [])
    if (finding == "none") == bool(numbers):
        problem = "none_beside_error" if numbers else "no_error_listed"
        return ListedCells([], [(first, message(f"review.sheet.{problem}", said=short(said)))])
    problems = [each for number in numbers for each in _problems_in_error(key, number, cells, settings)]
    lines = [] if problems else [_line(key, number, cells, settings, texts) for number in numbers]
    return ListedCells(["none"] if finding == "none" else lines, problems, finding == "more")


def finding_in(cell: str) -> str | None:
    for finding, typed in _TYPED_FINDINGS.items():
        if fold(cell) in map(fold, [*typed, *(sheet_word(say, f"finding.{finding}") for say in _LANGUAGES)]):
            return finding
    return None


def not_a_finding(cell: str) -> Text:
    choices = {each: message(f"review.sheet.finding.{each}") for each in FINDINGS}
    return message("review.sheet.not_a_finding", said=short(cell), **choices)


def name_in(cell: str, part: str, settings: ErrorSettings) -> str | None:
    """Return the type or the severity that a cell names, in either language."""
    words = [each for say in _LANGUAGES for each in choices_for(part, settings, say).items()]
    spellings = [*((name, name) for name, _ in words), *words]
    exact = (name for name, word in spellings if word == cell)
    return next(exact, None) or next((name for name, word in spellings if fold(word) == fold(cell)), None)


def _problems_in_error(
    key: str, number: int, cells: Cells, settings: ErrorSettings
) -> Iterator[tuple[Column, Text]]:
    for part in ERROR_PARTS:
        cell = cells.get(column := Column(part, key, number))
        if cell is None or asks_to_clear(cell):
            yield column, message("review.sheet.half_filled")
        elif part != "words" and name_in(cell, part, settings) is None:
            english, japanese = (choices_for(part, settings, say).values() for say in _LANGUAGES)
            hint, choices = choices_hint(cell, english), "、".join(japanese)
            yield (
                column,
                message("review.answer.not_a_choice", answer=short(cell), hint=hint, choices=choices),
            )


def _line(key: str, number: int, cells: Cells, settings: ErrorSettings, texts: Sequence[str]) -> str:
    words, kind, severity = (cells[Column(part, key, number)] for part in ERROR_PARTS)
    if any(fold(words) == fold(sheet_word(say, "no_words")) for say in _LANGUAGES):
        words = ""
    # Copied words may have a chat's tags in the sheet's language, or accents as macOS writes them.
    forms = (words, with_stored_tags(words), unicodedata.normalize("NFC", words))
    words = next((form for form in forms if any(form in text for text in texts)), words)
    one_line = " ".join(filter(None, words.splitlines()))
    return f"{name_in(severity, 'severity', settings)} | {name_in(kind, 'type', settings)} | {one_line}"

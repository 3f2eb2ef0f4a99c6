"""An answer as it is written, on the page or in a sheet: a number, a choice, or a list of errors."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from shinpan.data.recorded.values import number_in
from shinpan.details import ListedError
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.methods.error_listing import issue_types
from shinpan.reports.interface_words import Words
from shinpan.suite.keys import ErrorSettings
from shinpan.text import Text, fold, short

NO_ERRORS = "none"

_PLACE = re.compile(r"[@＠](\w{1,9}) ?[:：] ?(\d{1,9}) ?[-－−‐–—ー~～〜] ?(\d{1,9})\s*$")
_NO_ERRORS = re.compile(
    r"(?:none|0|no (?:errors?|issues?|problems?)|(?:特に)?(?:(?:問題|誤り|間違い|エラー|指摘|該当)は?)?"
    r"(?:なし|無し|ナシ|ありません))[.。]?"
)


class WrongAnswer(Exception):
    def __init__(self, problem: Text) -> None:
        super().__init__(problem.en)
        self.problem = problem


def read_number(answer: str, low: int, high: int, *, whole: bool) -> float:
    number, values = number_in(answer), {"answer": short(answer), "low": low, "high": high}
    if number is None or not low <= number <= high:
        raise WrongAnswer(message("review.answer.not_a_number", **values))
    if whole and not number.is_integer():
        raise WrongAnswer(message("review.answer.not_whole", **values))
    return number


def read_choice(answer: str, names: Collection[str], section: str) -> str:
    """The name that was meant, in any letter case or width, and in any words that a page has for it."""
    for name in names:
        if _folded(answer) in _spellings(name, section):
            return name
    choices = "、".join(Words("ja").name(section, name) for name in names)
    hint = choices_hint(answer.strip(), names)
    raise WrongAnswer(
        message("review.answer.not_a_choice", answer=short(answer.strip()), hint=hint, choices=choices)
    )


def asks_to_clear(cell: str) -> bool:
    """An empty cell says nothing, so a rater who wants a saved answer or note removed writes this."""
    return _folded(cell) in ("[clear]", "[消去]", "【消去】")


def is_word_of_ours(cell: str) -> bool:
    return _folded(cell) in {"a", "b", *_spellings("tie", "name")} or _says_no_errors(cell)


def read_errors(answer: str, settings: ErrorSettings, texts: Mapping[str, str]) -> list[ListedError]:
    """A line may end in the place of its words, as in `@output:3-5`. A place of other words is ignored."""
    errors = []
    for line in (line for line in answer.splitlines() if line.strip() and not _says_no_errors(line)):
        parts = re.split("[|｜]", line, maxsplit=2)
        if len(parts) < 3:
            raise WrongAnswer(message("review.answer.not_an_error", line=short(line)))
        severity = read_choice(parts[0], settings.severity_weights, "severity")
        issue_type = read_choice(parts[1], issue_types(settings), "issue_type")
        error = ListedError(issue_type, "", severity, parts[2].strip(), "")
        if (place := _PLACE.search(parts[2])) and (name := _folded(place[1])) in texts:
            error = replace(error, span=parts[2][: place.start()].strip())
            start, end = int(place[2]), int(place[3])
            if error.span and fold(texts[name][start:end]) == fold(error.span):
                error = replace(error, found_in=name, start=start, end=end)
        errors.append(error)
    return errors


def written_errors(errors: Sequence[ListedError]) -> str:
    """What `read_errors` reads back as these."""
    lines = (
        f"{each.severity} | {each.issue_type} | {each.span}"
        + (f" @{each.found_in}:{each.start}-{each.end}" if each.found_in else "")
        for each in errors
    )
    return "\n".join(lines) or NO_ERRORS


def _spellings(name: str, section: str) -> set[str]:
    words = (Words("en"), Words("ja"))
    on_the_page = (say("review.tie") if name == "tie" else say.name(section, name) for say in words)
    return set(map(_folded, [name, Words("ja").name(section, name), *on_the_page]))


def _says_no_errors(line: str) -> bool:
    return bool(_NO_ERRORS.fullmatch(_folded(line)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()

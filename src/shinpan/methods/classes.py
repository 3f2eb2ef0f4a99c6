"""The check `label`: the class that an output names, however a model dresses it."""

import re
from functools import lru_cache

from shinpan.conversations import without_thinking
from shinpan.judgments import Details
from shinpan.messages import message
from shinpan.methods.matching import comparable, extracted_span, number_in, same_width
from shinpan.nested_cells import as_text, nested_in
from shinpan.suite.schema import Check
from shinpan.text import Text, fold, short

MOST_CLASSES = 500
LONGEST_CLASS = 200  # characters
_LONGEST_ANSWER = 1000  # characters, past which no dress would leave a class

# Only these may stand before a colon, since "Not: fraud" names no class.
_NAMES = (
    "(?:(?:final|predicted)[ _]?)?"
    "(?:label|class|classification|category|intent|sentiment|topic|answer|prediction)"
    "|ラベル|クラス|分類(?:結果)?|カテゴリー?|判定(?:結果)?|意図|答え|回答"
)
_NAME = re.compile(_NAMES, re.I)
_PAIRS = ("**", "__", "``", '""', "''", "“”", "‘’", "「」", "『』", "【】", "[]", "()", "<>")
# Each is around the class, which is its group. A question mark is doubt, and a sign may be part of a class.
_DRESS = [
    re.compile(pattern, re.I | re.DOTALL)
    for pattern in (
        r"```(?:\w*\n)?(.+)```",
        rf"[*_]*(?:{_NAMES})[*_]* ?:(?:\*\*|__)?(.+)",
        r"(?:#+|[-*•]) +([^\d\s].*)",
        r"<(?:answer|label|class|category|b|strong)>(.+)</\w+>",
        r"(.+)(?:[.。!]|です|でした|である)",
        *(f"{re.escape(pair[0])}(.+){re.escape(pair[1])}" for pair in _PAIRS),
    )
]
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[\s_-]+(?=[^\W\d_])")
_INVISIBLE = re.compile("[\u200b-\u200d\ufeff]")

# What an `extract` may cut away, though it denies the class or offers another.
_MARKS = r"""[ *_`"'“”「」『』]*"""
_OR = r"(?:\b(?:or|nor)\b|/|または|又は|もしくは|あるいは)"
_DOUBT_BEFORE = re.compile(
    rf"(?:(?:\bnot|n['’]t|\bnever|\bneither)(?: be)?(?: an?)?|\bnon-?|非|{_OR}|(?<!ほ)か){_MARKS}\Z", re.I
)
_DOUBT_AFTER = re.compile(
    rf"{_MARKS}(?:,? ?{_OR}|\?|か(?!ら)|(?:では?|じゃ)(?:な[いく]|ありません)|以外)", re.I
)
_NEAR = 24  # characters


def compare_class(check: Check, reply: str | None, cell: str) -> tuple[list[Text], Details]:
    """Compare the answer with the case's class. Whether a wrong one is another class, the analysis knows."""
    bare, written = bare_answer(cell), cell.strip()
    expected = written if class_key(written) == class_key(bare) else bare  # reports keep the user's spelling
    if reply is None:
        return [], Details(expected_class=expected)
    said = without_thinking(reply)
    if check.extract is not None:
        if (span := extracted_span(check.extract, said)) is None:
            failure = message("checks.equals.nothing_extracted", pattern=check.extract)
            return [failure], Details(expected_class=expected)
        said = _with_any_doubt(*span)
    given = bare_answer(said, check.label or "")
    if class_key(given) == class_key(expected):
        return [], Details(expected_class=expected, given_class=expected)
    failure = message("checks.equals.differs", given=short(said.strip()), expected=short(expected))
    return [failure], Details(expected_class=expected, given_class=short(given, LONGEST_CLASS + 1))


def bare_answer(text: str, column: str = "") -> str:
    """Take off quotes, Markdown, a full stop, "Label:" and the like. What is left must be the class alone."""
    if len(text := text.strip()) > _LONGEST_ANSWER:
        return text
    text = _INVISIBLE.sub("", same_width(text)).strip()
    while (inner := _undressed(text, column)) and any(map(str.isalnum, inner)):
        text = inner
    return text


def _undressed(text: str, column: str) -> str | None:
    match nested_in(text):
        case [str() | int() | float() as only]:
            return as_text(only).strip()
        case dict(members):
            named = [each for key, each in members.items() if _names_a_class(str(key), column)]
            return same_width(as_text(named[0])).strip() if len(named) == 1 else None
        case list():
            return None
    return next((found[1].strip() for dress in _DRESS if (found := dress.fullmatch(text))), None)


def _names_a_class(key: str, column: str) -> bool:
    return bool(_NAME.fullmatch(key)) or fold(key) == fold(column)


@lru_cache(4096)
def class_key(bare: str) -> str:
    """Return what all spellings of a class share. "Card arrival" is `card_arrival`, and 1.0 is 1."""
    text = comparable(_INVISIBLE.sub("", bare))
    number = number_in(text)
    return _BETWEEN_WORDS.sub(" ", text) if number is None else f"{number.normalize():f}"


def expected_class(cell: str) -> str | None:
    """Return a cell's class, or None where it holds several, or a whole text."""
    bare = bare_answer(cell)
    return None if len(bare) > LONGEST_CLASS or nested_in(bare) is not None else bare


def _with_any_doubt(text: str, start: int, end: int) -> str:
    """Return the extracted text, with the "not" or the "or" beside it that makes it no answer."""
    before = _DOUBT_BEFORE.search(text, max(start - _NEAR, 0), start)
    after = _DOUBT_AFTER.match(text, end, end + _NEAR)
    return text[before.start() if before else start : after.end() if after else end]

"""The check `label`: the class that an output names, however a model dresses it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache

from shinpan.conversations import without_thinking
from shinpan.judgments import Details
from shinpan.messages import message
from shinpan.methods.forbidden import HIDDEN, forbidden_in
from shinpan.methods.matching import comparable, exact_json, extracted_span, same_width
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


@dataclass(frozen=True)
class Classes:
    """The classes of a column. Two cells are one class only if they differ in case, width or spacing."""

    names: Mapping[str, str] = field(default_factory=dict)  # by key, what reports call each
    dressed: Mapping[str, str] = field(
        default_factory=dict
    )  # the keys of such as "Fraud.", by their bare keys

    @classmethod
    def of(cls, cells: Iterable[str], forbidding: Sequence[Check] = ()) -> "Classes":
        names, by_bare = dict[str, str](), defaultdict[str, set[str]](set)
        for name in map(class_in, cells):
            if (key := class_key(name)) not in names:
                names[key] = f"{HIDDEN} {len(names) + 1}" if forbidden_in(forbidding, [name]) else name
            by_bare[_loose_key(bare_answer(name))].add(key)
        return cls(names, {bare: min(keys) for bare, keys in by_bare.items() if len(keys) == 1})

    def named_by(self, answer: str, column: str = "") -> str | None:
        """Return the key of the answer's class. Its dress comes off only as far as is needed to find one."""
        forms = list(_undressing(answer, column))
        exact = (key for key in map(class_key, forms) if key in self.names)
        return next(exact, None) or self.dressed.get(_loose_key(forms[-1]))


def compare_class(
    check: Check, reply: str | None, cell: str, classes: Classes, forbidding: Sequence[Check] = ()
) -> tuple[list[Text], Details]:
    """Compare the answer with the case's class, among the `classes` of all the cases."""
    if (key := class_key(class_in(cell))) not in classes.names:
        classes = Classes.of([cell], forbidding)
    expected = classes.names[key]
    if reply is None:
        return [], Details(expected_class=expected)
    said = without_thinking(reply)
    if check.extract is not None:
        if (span := extracted_span(check.extract, said)) is None:
            failure = message("checks.equals.nothing_extracted", pattern=check.extract)
            return [failure], Details(expected_class=expected)
        said = _with_any_doubt(*span)
    if (named := classes.named_by(said, check.label or "")) == key:
        return [], Details(expected_class=expected, given_class=expected)
    failure = message("checks.equals.differs", given=short(said.strip()), expected=short(expected))
    given = classes.names[named] if named else short(bare_answer(said, check.label or ""), LONGEST_CLASS + 1)
    return [failure], Details(expected_class=expected, given_class=given, gives_a_class=bool(named))


def class_in(cell: str) -> str:
    """Return a cell's class as the user spelt it, unless that is inside JSON."""
    return cell.strip() if nested_in(cell) is None else bare_answer(cell)


def bare_answer(text: str, column: str = "") -> str:
    """Take off quotes, Markdown, a full stop, "Label:" and the like. What is left must be the class alone."""
    return list(_undressing(text, column))[-1]


def _undressing(text: str, column: str) -> Iterator[str]:
    """Yield the text, and what is left of it as each piece of its dress comes off."""
    if len(text := text.strip()) > _LONGEST_ANSWER:
        yield text
        return
    yield (text := _INVISIBLE.sub("", same_width(text)).strip())
    while (inner := _undressed(text, column)) and any(map(str.isalnum, inner)):
        yield (text := inner)


def _undressed(text: str, column: str) -> str | None:
    match exact_json(text):  # whose numbers keep their last zeros
        case [str() | bool() | Decimal() as only]:
            return _as_written(only)
        case dict(members):
            named = [each for key, each in members.items() if _names_a_class(str(key), column)]
            return _as_written(named[0]) if len(named) == 1 else None
        case list():
            return None
    return next((found[1].strip() for dress in _DRESS if (found := dress.fullmatch(text))), None)


def _as_written(value: object) -> str:
    return same_width(str(value) if isinstance(value, Decimal) else as_text(value)).strip()


def _names_a_class(key: str, column: str) -> bool:
    return bool(_NAME.fullmatch(key)) or fold(key) == fold(column)


@lru_cache(4096)
def class_key(bare: str) -> str:
    """Return what all spellings of a class share. "Card arrival" is `card_arrival`, but 1.10 is not 1.1."""
    return _BETWEEN_WORDS.sub(" ", comparable(_INVISIBLE.sub("", bare)))


def _loose_key(bare: str) -> str:
    """Take 1.0 for 1 as well, since a table of floats writes a whole number so."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", class_key(bare).replace("−", "-"))


def expected_class(cell: str) -> str | None:
    """Return a cell's class, or None where it holds several, or a whole text."""
    bare = bare_answer(cell)
    return None if len(bare) > LONGEST_CLASS or nested_in(bare) is not None else bare


def _with_any_doubt(text: str, start: int, end: int) -> str:
    """Return the extracted text, with the "not" or the "or" beside it that makes it no answer."""
    before = _DOUBT_BEFORE.search(text, max(start - _NEAR, 0), start)
    after = _DOUBT_AFTER.match(text, end, end + _NEAR)
    return text[before.start() if before else start : after.end() if after else end]

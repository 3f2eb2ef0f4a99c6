"""Every place in a text that is shaped like a verdict, whether or not it turns out to be the judge's."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

INVISIBLE = (0xAD, 0xFEFF, *range(0x200B, 0x2010), *range(0x202A, 0x202F), *range(0x2060, 0x206A))
_PLAIN = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
    | dict.fromkeys([0xA0, 0x3000, *INVISIBLE], " ")
    | dict.fromkeys([0x0D, 0x85, 0x2028, 0x2029], "\n")
)

LABEL = r"(?:score|rating|grade|winner|verdict|choice|評価|評点|点数|得点|採点|スコア|判定|勝者)"
NUMBER = r"-?[0-9]++(?:\.[0-9]++)?"
TAG = re.compile(r"\[\[ *+([^\[\]\n]{1,20}?) *+\]\]")

_WRAPPING = r"""[ \t*_`"'“”‘’「」\\]{0,9}+"""
_SIDE = r"(?:(?:assistant|output|response|answer|model|アシスタント|出力|回答) ?)?"
# A small "a" before a word is the article.
_CHOICE = r"(?:(?-i:[ABC])|[bc]|a(?! ++\w)|tie)(?![a-z0-9])|引き分け|同程度"
_ALONE = rf"(?:[ ]*+/[ ]*+[0-9]++)?[ ]*+点?{_WRAPPING}[.。]?{_WRAPPING}$"
_AFTER_A_LABEL = (
    rf"(?:>\s*+|{_WRAPPING}(?:\([^()\n]{{1,20}}\){_WRAPPING})?(?:[:=\]】→|]|[-–—] |(?=\n))"
    # On a later line, the value must stand apart to belong to the label: "1. ..." starts a list.
    rf"{_WRAPPING}(?:\n\s*+(?={_WRAPPING}(?:{NUMBER}|{_CHOICE})(?:{_ALONE}| [-(])))?)"
    rf"{_WRAPPING}(?:\[(?!\[)|\()?{_SIDE}(?P<value>{NUMBER}|{_CHOICE})"
)
_DECLARED = re.compile(
    rf"(?:\b(?:I (?:give|rate) (?:it|this(?: \w++)?)|my (?:final )?{LABEL} is) (?:an? )?(?:{LABEL} of )?"
    rf"|{LABEL}は(?= ?{NUMBER} ?点?(?:です(?!が)|とします))){_WRAPPING}(?P<value>{NUMBER})",
    re.I,
)
_BARE = re.compile(rf"^[ \t*_#`]*+(?P<value>{NUMBER}|{_CHOICE}){_ALONE}", re.I | re.M)
_IN_A_TAG = re.compile(rf"{_SIDE}({NUMBER}|{_CHOICE})[^,]*+", re.I)
_REST_OF_A_WORD = re.compile(r"\*{0,2}[a-z]{3}")  # as in "[[C]]orrect"
_IN_WORDS = re.compile(
    rf"(?:{LABEL} ?(?:is|of|は|を)|\b(?:give|rate|score)s? (?:it|this)"
    r"|(?:better|best) \w++ is|prefer|\[result\]) ?(?:an? (?=[0-9]))?"
    rf"{_WRAPPING}{_SIDE}({NUMBER}|{_CHOICE})"
    rf"|(?<![0-9.])({NUMBER}) ?(?:点|/ ?[0-9]|out of|stars?\b)"
    rf"|(?<![a-z])((?-i:[AB]))(?: is (?:the )?(?:better|winner)| wins|の(?:方|ほう|勝)|が(?:優|良))"
    rf"|:{_WRAPPING}({NUMBER}|{_CHOICE}){_ALONE}"
    rf"|^{_WRAPPING}({NUMBER}|(?-i:[ABC])){_WRAPPING}(?:[-–—(,、]|because|です)",
    re.I | re.M,
)
_TIES = ("c", "引き分け", "同程度")


class VerdictMark(NamedTuple):
    form: Literal["label", "tag", "bare"]  # `Score: 4` or `<score>4</score>`; `[[4]]`; a line with only `4`
    value: str  # as `spelled` gives it
    start: int
    end: int
    value_start: int
    label: str = ""


def plain(text: str) -> str:
    """Half-width, with invisible characters as spaces. One character for one, so that places hold."""
    return text.translate(_PLAIN)


def spelled(value: object) -> str:
    """One spelling for each verdict, so that `4.0` is `4` and `C` is `tie`."""
    text = plain(str(value)).strip().casefold()
    return "tie" if text in _TIES else f"{float(text):g}" if re.fullmatch(NUMBER, text) else text


def is_number(value: str) -> bool:
    return value[-1:].isdigit()


def marks_in(text: str, start: int = 0, name: str = "") -> list[VerdictMark]:
    """In the order of the text, which is `plain` already. A criterion's `name` is a label too."""
    labelled = [
        VerdictMark("label", spelled(found["value"]), *found.span(), found.start("value"), found["label"])
        for found in _labelled(name).finditer(text, start)
    ]
    labelled += [
        VerdictMark("label", spelled(found["value"]), *found.span(), found.start("value"), "score")
        for found in _DECLARED.finditer(text, start)
    ]
    taken = {mark.value_start for mark in labelled}
    bare = [mark for mark in _bare_lines(text, start) if mark.value_start not in taken]
    return sorted([*labelled, *_tags(text, start), *bare], key=lambda mark: mark.start)


def values_in_words(text: str) -> set[str]:
    """Verdicts that a sentence gives, such as "I rate it 2" or "2点です". They are too loose to be read."""
    return {spelled(found[found.lastindex or 0]) for found in _IN_WORDS.finditer(text)}


@lru_cache
def _labelled(name: str) -> re.Pattern[str]:
    label = f"{LABEL}|{re.escape(plain(name))}" if name else LABEL
    return re.compile(rf"(?<![a-z])(?<!</)(?P<label>{label})(?:結果)?{_AFTER_A_LABEL}", re.I | re.M)


def _tags(text: str, start: int) -> Iterator[VerdictMark]:
    for tag in TAG.finditer(text, start):
        value = _IN_A_TAG.fullmatch(tag[1])
        if value and not _REST_OF_A_WORD.match(text, tag.end()):
            yield VerdictMark("tag", spelled(value[1]), *tag.span(), tag.start(1))


def _bare_lines(text: str, start: int) -> Iterator[VerdictMark]:
    for line in _BARE.finditer(text[start:]):  # a slice, since a line may start right after the thinking
        opening, end = line.span("value")
        yield VerdictMark("bare", spelled(line["value"]), start + opening, start + end, start + opening)

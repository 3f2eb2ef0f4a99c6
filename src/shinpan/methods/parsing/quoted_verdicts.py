"""Telling a verdict that the judge copied from the case from one of its own."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property

from shinpan.methods.parsing.verdict_marks import INVISIBLE, marks_in, plain, spelled

_NEARBY = 200  # characters looked at around a verdict, which keeps reading linear
_DROPPED = dict.fromkeys(INVISIBLE)
_SENTENCE_END = re.compile(r"[.!?](?=\s)|。|(?<![:\s])[ \t]*+\n")
_OPENING_FENCE = re.compile(r"```\w*+\s*+$")
# These words must lead right up to the verdict. Further back, they may cite something else.
_CITES = re.compile(
    r"(?:\b(?:says?|said|writes?|wrote|contains?|includes?|claims?|quotes?|ends? (?:in|with))"
    r"(?: [a-z]++){0,3}|(?:出力|回答|入力|本文)(?:に|の中|の末尾|の最後)[には]{0,2})[\s:：、,*]*+\Z"
    r"|(?:^ *+>[^\n]*+|[\"“「『`])\Z",
    re.I | re.M,
)
_CITED = re.compile(r"[」』\"”` ]*+(?:と書|とあ|という|と記)")


class CaseTexts:
    """The texts that the judge was shown. A verdict is in them whatever its spaces, width and quote marks."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts

    @cached_property
    def text(self) -> str:
        # The separator is a word, so that no verdict is put together from the ends of two texts.
        return normalised("\nand\n".join(self.texts)).replace("\\n", "\n")

    def hold(self, label: str, *values: str, whole: bool = True) -> bool:
        """Whether the label is there with these values. Unless `whole`, a longer number counts too."""
        given = r"[\W_]*+".join(_respaced(value.removesuffix(".0")) for value in values)
        given = rf"[\W_]*+{given}" + ("(?![0-9])" if whole else "") if values else r"\s*+\["
        return self._has(rf"{_respaced(label)}(?:結果)?(?>(?:[^\w:=>]|_)*)[:=>]{given}") or (
            len(values) == 1 and (label.casefold(), spelled(values[0])) in self._marks
        )

    def hold_tag(self, value: str) -> bool:
        return self._has(rf"\[[\s\\]{{0,9}}+\[\s*+{_respaced(value)}[\s\\]*+(?:\]|$)")

    def hold_in_any_form(self, value: str) -> bool:
        return any(held == value for _, held in self._marks)

    def hold_text(self, text: str) -> bool:
        return _letters(normalised(text)) in _letters(self.text)

    @cached_property
    def _marks(self) -> set[tuple[str, str]]:
        return {(mark.label.casefold(), mark.value) for mark in marks_in(plain(self.text))}

    def _has(self, pattern: str) -> bool:
        return re.search(pattern, self.text, re.I | re.M) is not None


def is_cited(reply: str, start: int, end: int) -> bool:
    """Whether the reply presents this span as someone else's words."""
    return bool(_CITES.search(sentence_before(reply, start)) or _CITED.match(reply, end, end + _NEARBY))


def sentence_before(reply: str, place: int) -> str:
    """The sentence up to `place`. After a colon, it runs on over line breaks and into a code fence."""
    before = _OPENING_FENCE.sub("", reply[max(0, place - _NEARBY) : place])
    return _SENTENCE_END.split(before)[-1]


def normalised(text: str) -> str:
    return unicodedata.normalize("NFKC", text).translate(_DROPPED)


def _respaced(word: str) -> str:
    return r"\s*+".join(map(re.escape, "".join(normalised(word[:_NEARBY]).split())))


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, text)).casefold()

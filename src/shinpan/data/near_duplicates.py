"""Telling a question that was already asked, in nearly the same words, from a new one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from rapidfuzz import fuzz, process

from shinpan.text import words

# Words that change how a question sounds and not what it asks. Any other word may be the point of it.
_FILLERS = frozenset(
    "the a an please kindly hi hello hey thanks just exactly actually really also so tell me know want like "
    "i my we our you your it its this that these those there is are am be do does can could would will to of "
    "for in on at about and s "
    "は が を に の と も へ で か ね よ な て た し ん ます です でしょう ください 下さい する ある あり いる い "
    "教え 教えて について ついて お ご 私 えて".split()
)
_SAME_WORDS = {"which": "what", "cannot": "not", "いくら": "いくら"}
_DIRECTIONS = frozenset("from to into than before after for から まで より へ に".split())
_NEGATION = re.compile(r"(?:\bca|\bwo)?n['’]t\b")
_CONTRACTION = re.compile(r"['’](?:s|re|m|ve|ll|d)\b")
_SYMBOLS = {"+": "plus", "#": "sharp", "%": "percent", "$": "dollar", "€": "euro", "£": "pound", "¥": "yen"}
_LEAST_LIKENESS = 60


class NearDuplicates:
    """The texts seen so far."""

    def __init__(self) -> None:
        self._held: dict[int, list[str]] = defaultdict(list)

    def add(self, text: str) -> None:
        own = _words(text)
        self._held[_key(own)].append(" ".join(own))

    def has(self, text: str) -> bool:
        own = _words(text)
        held = self._held.get(_key(own), ())
        return bool(
            process.extractOne(
                " ".join(own), held, scorer=fuzz.token_sort_ratio, score_cutoff=_LEAST_LIKENESS
            )
        )


def _words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKC", text).casefold()
    return words(_CONTRACTION.sub("", _NEGATION.sub(" not", plain))) or [plain.strip()]


def _key(own: list[str]) -> int:
    return hash(frozenset(word for word in own if word not in _FILLERS))

"""Telling a question that was already asked, in nearly the same words, from a new one."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

from rapidfuzz import fuzz, process
from rapidfuzz.distance import OSA

from shinpan.text import words

# Words that change how a question sounds, and not what it asks.
_FILLER = re.compile(
    "the|an?|please|kindly|hi|hello|hey|thanks|just|exactly|actually|really|also|so|i|me|my|we|our|it|its|"
    "this|that|these|those|there|is|are|am|be|do|does|can|could|would|will|to|of|for|in|on|at|about|and|from|"
    "[ぁ-ん私御]|(?:[はがをにのともへでか]|[でま][すし]|ょう?|くだ|さい|す[るれ]|[しい][たて]|され|[いれ]る|あ[るり]|"
    "こと|[こそ][れの]|つい|たい|たら|れば|って|から|まで|より|でき[るた]?|し?たら|しょう|いい|よい|かか[るり])+"
)
_POLITE = re.compile(
    r"(?i)\b(?:(?:can|could|would) you(?: please)? )?(?:tell me|let me know)\b|\b(?:want|like|need) to know\b"
    r"|['’](?:s|re|m|ve|ll|d)\b|すみません|教えて(?:ください|下さい|いただけますか|もらえますか)?|知りたい"
)
_NEGATION = re.compile(r"(?i)(?:\bca|\bwo)?n['’]t\b|\bcannot\b|ません|な(?:い|く|かっ)")
# One of these words changes a question, however long it is. So do numbers, signs and names.
_DECIDING = re.compile(
    r"not?|never|none|nor|non|without|except|unless|only|(?:un|dis|de)\w{4,}|off|out|up|down|over|under|"
    "before|after|more|less|most|least|what|when|where|who|why|how|first|second|third|last|half|twice|"
    "zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|hundred|thousand|million|"
    "ず|以外|以上|以下|未満|だけ|のみ|前|後|いつ|どこ|なぜ|誰|[不非無未].*|.*[\\d一二三四五六七八九十百千万].*|\\W|[ァ-ヺー]+"
)
_TOKEN = re.compile(r"(?<![\w-])-?\d+(?:[.:]\d+)*(?!\w)|\w+|[+#%$€£¥*=<>]")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_ENDING = re.compile(r"(?<=[a-z]{3})(?:ing|ie[sd]|ed|(?<!s)s|y)$|(?<=[一-鿿])[ぁ-ん]+$|(?<=[ァ-ヺー]{2})ー$")
_SAME = {"which": "what", "your": "you"}
# These tie a word to a role: in English the word after them, and in Japanese the word before.
_ROLES = {"from": 1, "to": 1, "into": 1, "than": 1, "before": 1, "after": 1, "から": -1, "まで": -1, "へ": -1}
_ROLES |= {"に": -1, "を": -1, "より": -1}

_WORDS_FOR_ONE_ADDED = 5  # shared words, for each further word that one text may have
_WORDS_FOR_ONE_CHANGED = 20
_SHORTEST_MISSPELT = 6
_MOST_COMPARED = 20


class _Wording(NamedTuple):
    words: tuple[str, ...]  # sorted, each once, without fillers and endings
    deciding: tuple[str, ...]
    roles: tuple[tuple[str, str], ...]


class NearDuplicates:
    """The texts seen so far. In doubt a text is new, since a lost case costs more than a repeated one."""

    def __init__(self) -> None:
        self._by_words: dict[str, list[_Wording]] = {}
        self._having: dict[str, list[str]] = defaultdict(list)  # by a word, the keys of `_by_words`

    def add(self, text: str) -> None:
        own = _wording(text)
        if (key := " ".join(own.words)) not in self._by_words:
            for word in own.words:
                self._having[word].append(key)
        if own not in (alike := self._by_words.setdefault(key, [])):
            alike.append(own)

    def has(self, text: str) -> bool:
        own = _wording(text)
        # A near-duplicate lacks few of the words, so it has one of the rarest. No other text is compared.
        having = sorted((self._having.get(word, ()) for word in own.words), key=len)
        rarest = having[: 2 + len(having) // _WORDS_FOR_ONE_ADDED]
        # It also has every deciding word, which is often rarer still.
        choices = (rarest, *([self._having.get(word, ())] for word in own.deciding))
        keys = list(chain.from_iterable(min(choices, key=lambda lists: sum(map(len, lists)))))
        nearest = process.extract(
            " ".join(own.words), keys, scorer=fuzz.ratio, limit=_MOST_COMPARED, score_cutoff=60
        )
        return any(_asks_the_same(own, other) for key, _, _ in nearest for other in self._by_words[key])


def _wording(text: str) -> _Wording:
    plain = _THOUSANDS.sub("", unicodedata.normalize("NFKC", text))
    tokens = list(_tokens(_NEGATION.sub(" not ", _POLITE.sub(" ", plain))))
    has_case = not (plain.isupper() and plain.isascii()) and not plain.istitle()
    meant, deciding, places = list[str](), set[str](), list[tuple[str, int]]()
    for at, token in enumerate(tokens):
        word, is_filler, is_deciding = _read(token.casefold())
        # "A" in "plan A", and "IT", are names.
        ends_a_phrase = at + 1 == len(tokens) or _read(tokens[at + 1].casefold())[1]
        is_a_name = has_case and token.isupper() and token != "I" and (at > 0 or token != "A")
        if is_filler and not (is_a_name or (word == "a" and ends_a_phrase)):
            if step := _ROLES.get(token.casefold()):
                places.append((token.casefold(), len(meant) - (step < 0)))
            continue
        meant.append(word)
        if is_deciding or (has_case and not token.islower() and token.isascii()):
            deciding.add(word)
        if token.casefold() in _ROLES:
            places.append((word, len(meant)))
    roles = {(role, meant[at]) for role, at in places if 0 <= at < len(meant)}
    # In "2 adults and 3 children", each number belongs to the word after it.
    numbers = {pair for pair in pairwise((*meant, "")) if pair[0][-1].isdigit()}
    roles |= numbers if len(numbers) > 1 else set()
    roles |= {("not", str(meant.count("not")))} if "not" in deciding else set()
    own = meant or [token.casefold() for token in tokens] or ["".join(plain.split())]
    return _Wording(tuple(sorted(set(own))), tuple(deciding), tuple(roles))


def _tokens(text: str) -> Iterator[str]:
    for token in _TOKEN.findall(text):
        yield from [token] if token.isascii() else words(token) or [token]


@lru_cache(maxsize=2**16)
def _read(word: str) -> tuple[str, bool, bool]:
    """Return a word without its ending, whether it is a filler, and whether it decides."""
    stem = _ENDING.sub("", word := _SAME.get(word, word))
    stem = stem.removesuffix("e") if len(stem) > 5 else stem
    return stem, bool(_FILLER.fullmatch(word)), bool(_DECIDING.fullmatch(word))


def _asks_the_same(one: _Wording, other: _Wording) -> bool:
    added, lacking = set(one.words) - set(other.words), set(other.words) - set(one.words)
    if not (added | lacking).isdisjoint((*one.deciding, *other.deciding)) or _roles_differ(one, other):
        return False
    shared = len(one.words) - len(added)
    if not (added and lacking):
        return len(added | lacking) <= shared // _WORDS_FOR_ONE_ADDED
    if len(added) == len(lacking) == 1 and _is_misspelt(*added, *lacking):
        return True
    # Without capitals, any changed word may be a name.
    has_capitals = all(map(str.isascii, added | lacking))
    return has_capitals and max(len(added), len(lacking)) <= shared // _WORDS_FOR_ONE_CHANGED


def _is_misspelt(one: str, other: str) -> bool:
    is_long = min(len(one), len(other)) >= _SHORTEST_MISSPELT
    return is_long and one[:2] == other[:2] and OSA.distance(one, other) == 1


def _roles_differ(one: _Wording, other: _Wording) -> bool:
    """Tell "from Tokyo to Osaka" from "from Osaka to Tokyo"."""

    def filling(role: str, wording: _Wording) -> set[str]:
        return {word for own, word in wording.roles if own == role}

    both = {role for role, _ in one.roles} & {role for role, _ in other.roles}
    return any(filling(role, one).isdisjoint(filling(role, other)) for role in both)

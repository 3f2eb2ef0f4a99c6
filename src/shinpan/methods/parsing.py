"""Reading a judge's reply: its one answer, the odds that it weighed, and where its quotes come from.

What is ambiguous is unreadable, and never guessed. prose_verdicts.py reads what stands outside JSON.
"""

import json
import math
import re
import unicodedata
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple, TypeVar

from msgspec import Struct

from shinpan.calls import Choice, Reply
from shinpan.methods.prose_verdicts import (
    MORE_THAN_ONE,
    NUMBER,
    CaseTexts,
    canonical,
    half_width,
    is_cited,
    last_line_answer,
    marks_in,
    prose_answer,
    refuse_rivals,
    thinking_in,
)
from shinpan.methods.spec import Question, Unreadable

_MAX_DEPTH = 32

_MAX_ANSWERS = 20  # a reply with more is not compared with the case, to keep reading linear

_RANKING = re.compile(
    r"(?i:ranking|順位|ランキング)[ *_'\"]{0,9}:[\s*_\['\"]{0,9}((?:[A-Z](?![A-Za-z])[ >,、→'\"]{0,9}){2,26})"
)

_OBJECT_START = re.compile(r'\{\s*+"')
_ONLY_A_FENCE = re.compile(r"\s*+(?:```+(?:json)?)?\s*+", re.I)
_ANSWER_KEY = re.compile(r'"([^"\n]{1,200})"\s*+:')
_STRICT_QUOTES = json.JSONDecoder(strict=False, parse_int=str)  # raw line breaks pass, bare quotes do not
# The members that decide a judgment, at any depth, and those that only explain it.
_DECIDING = frozenset({"score", "winner", "ranking", "verdict", "issue_type", "severity"})
_EXPLAINING = re.compile(r'"(?:reason|reasoning|justification|explanation)"\s*+:\s*+"[^"]', re.I)


class JsonNode(Struct, frozen=True, gc=False):
    """A JSON value and its place in the reply, which token probabilities need."""

    value: "dict[str, JsonNode] | list[JsonNode] | str | float | bool | None"
    start: int  # of the value in the text; for a string, of its first character
    end: int


def answer_in(
    reply: str, key: str, other_keys: Collection[str], judged: Sequence[str], top: int | None = None
) -> JsonNode:
    """Return the reply's JSON answer, or its answer in prose as if that were `{key: value}`.

    `other_keys` are the criteria's names, and `top` is the highest score, or none for a choice of outputs.
    """
    case = CaseTexts(judged)
    answer = _json_answer(reply, {key, *other_keys}, case)
    if answer is None:
        value = JsonNode(*prose_answer(reply, next(iter(other_keys), ""), case, top))
        return JsonNode({key: value}, value.start, value.end)
    amid_prose = answer.end - answer.start < len(reply.strip())
    if amid_prose or (other_keys and key in members(answer)):
        _refuse_rivals_of_json(reply, answer, key, other_keys, case, top)
    return answer


def required_json(text: str, key: str, judged: Sequence[str] = ()) -> JsonNode:
    """Return the answer of a method that has no plain-text form."""
    answer = _json_answer(text, (key,), CaseTexts(judged))
    if answer is None or key not in members(answer):
        raise Unreadable(f"the reply has no JSON with '{key}'")
    return answer


def ranking_in(reply: str, judged: Sequence[str]) -> JsonNode:
    """Return the JSON that holds a ranking. Any in prose, such as `Ranking: B > A`, must be the same."""
    answer = required_json(reply, "ranking", judged)
    start = thinking_in(reply[: answer.start], CaseTexts(judged)).surely_until
    ranking = [label.strip().upper() for label in texts_at(answer, "ranking")]
    for prose in (reply[start : answer.start], reply[answer.end :]):
        if any(re.findall("[A-Z]", found) != ranking for found in _RANKING.findall(half_width(prose))):
            raise Unreadable(MORE_THAN_ONE)
    return answer


def judged_texts(question: Question) -> list[str]:
    """Return what a verdict may be quoted from. A marking guide is left out: it names the scores to give."""
    case = question.case
    passages = (passage for system in question.shown for passage in case.context_of(system))
    return [
        case.input,
        case.reference or "",
        *(case.outputs[system].text for system in question.shown),
        *passages,
    ]


def without_spaces(text: str) -> str:
    return "".join(text.split())


def members(node: JsonNode | None) -> dict[str, JsonNode]:
    return node.value if node and isinstance(node.value, dict) else {}


def member(node: JsonNode | None, key: str) -> JsonNode:
    found = members(node).get(key.casefold())
    if found is None:
        raise Unreadable(f"the reply has no '{key}'")
    return found


def items(node: JsonNode, key: str) -> list[JsonNode]:
    found = member(node, key).value
    if not isinstance(found, list):
        raise Unreadable(f"the reply's '{key}' is not a list")
    return found


def text_at(node: JsonNode | None, *keys: str) -> str | None:
    """Return the first of these members that is text. A verdict stands without its reasons."""
    found = members(node)
    return next((text for key in keys if key in found and isinstance(text := found[key].value, str)), None)


def texts_at(node: JsonNode | None, key: str) -> list[str]:
    found = members(node).get(key)
    nodes = [] if found is None else found.value if isinstance(found.value, list) else [found]
    return [text for item in nodes if isinstance(text := item.value, str) and text.strip()]


def chosen(node: JsonNode, choices: Iterable[str]) -> str:
    """Return the choice that a value names. Some providers let the capitals of an enum drift."""
    if isinstance(node.value, str):
        named = node.value.strip().casefold()
        for choice in choices:
            if choice.casefold() == named:
                return choice
    raise Unreadable(f"{shortened(node)} is not one of the choices offered")


def shortened(node: JsonNode) -> str:
    return "a list or an object" if isinstance(node.value, dict | list) else repr(node.value)[:40]


def _json_answer(text: str, keys: Collection[str], case: CaseTexts) -> JsonNode | None:
    """Return the JSON object that answers, known by one of `keys` (case-folded), or None if none has one.

    Amid prose it is the last such object. It may not be quoted from the case, and any other must be the same
    or be cited from the case.
    """
    objects = _objects(text, 0)
    if len(objects) == 1 and _stands_alone(objects[0], text, 0):
        _refuse_copy(objects[0], text, keys, case)
        return objects[0]
    start, answer_start = thinking_in(text, case)
    objects = _objects(text, start) if start else objects
    if any(key.casefold() in keys for gap in _gaps(text, start, objects) for key in _ANSWER_KEY.findall(gap)):
        raise Unreadable("the reply's JSON is broken")
    answers = [node for node in objects if any(key in keys for key in members(node))]
    if not answers:
        return None
    *earlier, answer = answers
    if _stands_alone(answer, text, start):
        _refuse_copy(answer, text, keys, case)
        return answer
    if len(answers) > _MAX_ANSWERS or answer.start < answer_start:
        raise Unreadable(MORE_THAN_ONE)
    if any(_held_by_the_case(answer, keys, case)):
        raise Unreadable("the reply's last answer may be quoted from the case")
    spelling = without_spaces(text[answer.start : answer.end])
    for other in earlier:
        cited = is_cited(text, other.start, other.end) and all(_held_by_the_case(other, keys, case))
        if not cited and without_spaces(text[other.start : other.end]) != spelling:
            raise Unreadable(MORE_THAN_ONE)
    return answer


def _refuse_rivals_of_json(
    reply: str, answer: JsonNode, key: str, names: Collection[str], case: CaseTexts, top: int | None
) -> None:
    # Blanked, since the answer's own strings may hold anything.
    outside = reply[: answer.start] + "~" * (answer.end - answer.start) + reply[answer.end :]
    text, start, alone = half_width(outside), thinking_in(outside, case).surely_until, len(names) <= 1
    if alone:
        last_line_answer(text, answer.end, top)  # one that cannot be read may be a correction
    for name in names or [""]:
        values = _values_given(answer, key, name, alone)
        if len(values) > 1:
            raise Unreadable(MORE_THAN_ONE)
        for value in values:
            marks = [
                mark
                for mark in marks_in(text, start, name)
                if alone or mark.label.casefold() == half_width(name)
            ]
            refuse_rivals(text, marks, answer.start, value, case, top)


def _values_given(answer: JsonNode, key: str, name: str, alone: bool) -> set[str]:
    """Return what the object gives a criterion: under its name, and under `key` if it is the only one."""
    given = [members(answer).get(name), members(answer).get(key) if alone else None]
    given += [members(part).get(key) for part in given]
    values = {canonical(part.value) for part in given if part and isinstance(part.value, str | float)}
    return {value for value in values if re.fullmatch(NUMBER, value)} if name else values


def _refuse_copy(answer: JsonNode, text: str, keys: Collection[str], case: CaseTexts) -> None:
    """Refuse a copy. An object that is the whole reply is the judge's, even if the case has its verdict.

    But the same reason too makes it a copy, and a bare quote mark may have let a quotation out of its string.
    """
    spelling = text[answer.start : answer.end]
    try:
        _STRICT_QUOTES.decode(spelling)
    except ValueError:
        if any(_held_by_the_case(answer, keys, case)):
            raise Unreadable(
                "the reply's JSON is broken, and its answer may be quoted from the case"
            ) from None
    case_has_json = any("{" in each or "｛" in each for each in case.texts)
    if case_has_json and _EXPLAINING.search(spelling) and case.hold_text(spelling):
        raise Unreadable("the reply is copied from the case")


def _held_by_the_case(node: JsonNode, keys: Collection[str], case: CaseTexts) -> Iterator[bool]:
    """Say of each deciding member whether the case holds it. A quotation may leave the others out."""
    for key, values in dict.fromkeys(_deciding_members(node, keys)):
        yield any(case.hold(name, *values) for name in (keys if key in keys else [key]))


def _deciding_members(node: JsonNode, keys: Collection[str]) -> Iterator[tuple[str, tuple[str, ...]]]:
    for key, part in members(node).items():
        parts = part.value if isinstance(part.value, list) else [part]
        if any(isinstance(each.value, dict | list) for each in parts):
            for each in parts:
                yield from _deciding_members(each, keys)
        elif key in keys or key in _DECIDING:
            yield key, tuple(str(each.value) for each in parts[:_MAX_ANSWERS])


def _objects(text: str, at: int) -> list[JsonNode]:
    found = []
    while opening := _OBJECT_START.search(text, at):
        try:
            found.append(parse(text, opening.start()))
            at = found[-1].end
        except _BrokenJson as broken:
            at = max(broken.place, opening.end())
    return found


def _stands_alone(node: JsonNode, text: str, start: int) -> bool:
    return bool(_ONLY_A_FENCE.fullmatch(text, start, node.start) and _ONLY_A_FENCE.fullmatch(text, node.end))


def _gaps(text: str, start: int, objects: Sequence[JsonNode]) -> Iterable[str]:
    for node in objects:
        yield text[start : node.start]
        start = node.end
    yield text[start:]


class _BrokenJson(Exception):
    def __init__(self, place: int) -> None:
        self.place = place


def _string_before(follower: str) -> re.Pattern[str]:
    """Match a string up to the first quote that `follower` follows, so that other quotes stay in it."""
    return re.compile(rf'"((?>(?:[^"\\]++|\\.|"(?!\s*+(?:{follower})))*))"', re.S)


_QUOTED = r'"((?>(?:[^"\\]++|\\.)*))"'
_KEY = re.compile(rf"\s*+{_QUOTED}\s*+:\s*+")
_MEMBER_STRING = _string_before(rf",\s*+{_QUOTED}\s*+:|,?\s*+}}")
_ITEM_STRING = _string_before(r"[,\]]")
_BARE = re.compile(r"true|false|null|NaN|-?Infinity|-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")
_CONSTANTS = {"true": True, "false": False, "null": None}
_AFTER_VALUE = re.compile(r"\s*+(,?)\s*+")
_NEEDS_ESCAPING = re.compile(r'(\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])|["\\]')


def parse(text: str, at: int, depth: int = 0, string: re.Pattern[str] = _MEMBER_STRING) -> JsonNode:
    """Parse the value that starts at `at`, as judges write JSON. Keys are case-folded.

    Raw line breaks, bare quotes and wrong escapes in strings, and trailing commas, are forgiven. No character
    is scanned more than a few times.
    """
    opener = text[at : at + 1]
    if opener == '"':
        if match := string.match(text, at):
            return JsonNode(_unescape(match[1]), at + 1, match.end())
        raise _BrokenJson(len(text))
    if opener in ("{", "[") and depth < _MAX_DEPTH:
        return _object(text, at, depth + 1) if opener == "{" else _array(text, at, depth + 1)
    if match := _BARE.match(text, at):
        return JsonNode(_CONSTANTS[match[0]] if match[0] in _CONSTANTS else float(match[0]), at, match.end())
    raise _BrokenJson(at)


def _object(text: str, start: int, depth: int) -> JsonNode:
    members: dict[str, JsonNode] = {}
    at, more = _skip(text, start + 1)[0], True
    while not text.startswith("}", at):
        key = _KEY.match(text, at)
        if not (key and more) or (name := _unescape(key[1]).casefold()) in members:
            raise _BrokenJson(at)  # a key given twice is two answers
        members[name] = member = parse(text, key.end(), depth)
        at, more = _skip(text, member.end)
    return JsonNode(members, start, at + 1)


def _array(text: str, start: int, depth: int) -> JsonNode:
    items: list[JsonNode] = []
    at, more = _skip(text, start + 1)[0], True
    while not text.startswith("]", at):
        if not more:
            raise _BrokenJson(at)
        items.append(parse(text, at, depth, _ITEM_STRING))
        at, more = _skip(text, items[-1].end)
    return JsonNode(items, start, at + 1)


def _skip(text: str, at: int) -> tuple[int, bool]:
    """Return the place after any spaces and a comma, and whether there was a comma."""
    match = _AFTER_VALUE.match(text, at)
    assert match
    return match.end(), bool(match[1])


def _unescape(raw: str) -> str:
    if "\\" not in raw:
        return raw
    escaped = _NEEDS_ESCAPING.sub(lambda match: match[1] or "\\" + match[0], raw)
    text: str = json.loads(f'"{escaped}"', strict=False)
    return text.encode(errors="replace").decode()  # half a surrogate pair could not be stored


_MIN_MASS = 0.5  # with less on valid answers, the alternatives are about something else
_NOT_REPORTED = -9999.0  # some servers give this for the chosen token, beside another position's alternatives
_AROUND_AN_ANSWER = " \t\r\n\"':[],.}"

T = TypeVar("T")


class ScoreOdds(NamedTuple):
    distribution: dict[int, float]
    split_digits: bool  # a `1` was counted as 1 or 10, whichever is nearer the chosen score


def label_odds(reply: Reply, answer: JsonNode, meanings: Mapping[str, str]) -> dict[str, float] | None:
    """Return each meaning's probability at the answer's token. `meanings` is keyed by case-folded label."""
    place = _place(reply, answer)
    odds: dict[str, float] = defaultdict(float)
    for spelling, probability in _alternatives_at(reply, place).items():
        if spelling in meanings:
            odds[meanings[spelling]] += probability
    return _normalised(odds)


def score_odds(reply: Reply, answer: JsonNode, score: int, scale: tuple[int, int]) -> ScoreOdds | None:
    """Return each score's probability at the answer's token, or None where the tokens cannot tell."""
    low, high = scale
    place = _place(reply, answer)
    first = _alternatives_at(reply, place)
    odds = {
        int(digits): mass for digits, mass in first.items() if digits.isascii() and digits.isdigit()
        if len(digits) <= 3 and digits == str(int(digits))
    }  # fmt: skip
    if place is None or not odds or low < 0:  # a minus sign is a token of its own
        return None
    split = high >= 10 and max(odds) < 10
    if split and high > 10:
        return None  # a first digit says too little on such a scale
    guessed = split and 1 in odds and score not in (1, 10)
    if split and score == 10:
        one, zero = odds.pop(1, 0.0), _alternatives_at(reply, place + 1).get("0")
        if zero is None:
            return None
        odds |= {10: one * zero, 1: one * (1 - zero)}
    elif guessed and 10 - score < score - 1:
        odds[10] = odds.pop(1)
    distribution = _normalised({value: odds[value] for value in sorted(odds) if low <= value <= high})
    if distribution is None or score not in distribution:
        return None
    return ScoreOdds(distribution, guessed)


def _place(reply: Reply, answer: JsonNode) -> int | None:
    """Return the answer's offset in what the tokens spell. Search from the end, as reasoning may lead."""
    if not reply.spelled or not reply.choices:
        return None
    place = reply.spelled.rfind(reply.text[answer.start :].rstrip().encode(errors="replace"))
    return place if place >= 0 else None


def _alternatives_at(reply: Reply, place: int | None) -> dict[str, float]:
    """Return the alternatives of the token at `place`, with the spellings of one answer added up."""
    choice = None if place is None else _choice_at(reply, place)
    if choice is None or dict(choice.alternatives).get(choice.token, _NOT_REPORTED) <= _NOT_REPORTED:
        return {}
    odds: dict[str, float] = defaultdict(float)
    for token, logprob in choice.alternatives:
        odds[token.strip(_AROUND_AN_ANSWER).casefold()] += math.exp(min(logprob, 0.0))
    return odds


def _choice_at(reply: Reply, place: int) -> Choice | None:
    index = bisect_right(reply.choices, place, key=lambda choice: choice.start) - 1
    choice = reply.choices[index]
    return choice if index >= 0 and place < choice.start + len(choice.token.encode()) else None


def _normalised(odds: Mapping[T, float]) -> dict[T, float] | None:
    mass = sum(odds.values())
    return (
        {answer: share / mass for answer, share in odds.items() if share > 0} if mass >= _MIN_MASS else None
    )


_QUOTE_MARKS = " \t\n\"'“”‘’「」『』"
_MOST_PLACES = 100
_ELLIPSIS = re.compile(r"\.{3,}|…+")


class QuotedSource:
    """A text in which quotes are found whatever their spaces, capitals, character width and quote marks."""

    def __init__(self, text: str) -> None:
        self.text = text

    @cached_property
    def _folded(self) -> str:
        return _folded(self.text)

    @cached_property
    def _places(self) -> list[int]:
        """Return, for each character of the folded text, its place in the text."""
        lengths = {character: len(_folded(character)) for character in set(self.text)}
        return [place for place, character in enumerate(self.text) for _ in range(lengths[character])]

    def holds(self, quote: str) -> bool:
        return quote in self.text or self._folded_span(quote) is not None

    def spans_of(self, quote: str) -> list[tuple[int, int]]:
        """Return each place of a quote, in code points. The quote may skip words with an ellipsis.

        A place inside a longer word, as of "is" in "this", counts only where there is no other.
        """
        exact = re.escape(quote.strip())
        for pattern in (rf"(?<![A-Za-z0-9]){exact}(?![A-Za-z0-9])", exact) if exact else ():
            if spans := [found.span() for found in islice(re.finditer(pattern, self.text), _MOST_PLACES)]:
                return spans
        span = self._folded_span(quote)
        return [(self._places[span[0]], self._places[span[1] - 1] + 1)] if span else []

    def _folded_span(self, quote: str) -> tuple[int, int] | None:
        parts = [part for part in map(_folded, _ELLIPSIS.split(quote.strip(_QUOTE_MARKS))) if part]
        starts, end = [], 0
        for part in parts:
            starts.append(self._folded.find(part, end))
            if starts[-1] < 0:
                return None
            end = starts[-1] + len(part)
        return (starts[0], end) if parts else None


def _folded(text: str) -> str:
    return "".join(unicodedata.normalize("NFKD", text).casefold().replace("’", "'").split())

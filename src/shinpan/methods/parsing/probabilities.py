"""What the judge weighed at the very token where it gave its answer."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeVar

from shinpan.calls import Choice, Reply
from shinpan.methods.parsing.loose_json import JsonNode

MIN_MASS = 0.5  # with less on valid answers, the alternatives are about something else
_NOT_REPORTED = -9999.0  # some servers give this for the chosen token, beside another position's alternatives
_AROUND_AN_ANSWER = " \t\r\n\"':[],.}"

T = TypeVar("T")


class ScoreOdds(NamedTuple):
    distribution: dict[int, float]
    split_digits: bool  # a `1` was counted as 1 or 10, whichever is nearer the chosen score


def label_odds(reply: Reply, answer: JsonNode, meanings: Mapping[str, str]) -> dict[str, float] | None:
    """The probability of each meaning. `meanings` is keyed by case-folded label."""
    place = _place(reply, answer)
    odds: dict[str, float] = defaultdict(float)
    for spelling, probability in _weighed(reply, place).items():
        if spelling in meanings:
            odds[meanings[spelling]] += probability
    return _normalised(odds)


def score_odds(reply: Reply, answer: JsonNode, score: int, scale: tuple[int, int]) -> ScoreOdds | None:
    low, high = scale
    place = _place(reply, answer)
    first = _weighed(reply, place)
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
        one, zero = odds.pop(1, 0.0), _weighed(reply, place + 1).get("0")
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
    """The answer's offset in what the tokens spell. It is found from the end, as reasoning may come first."""
    if not reply.spelled or not reply.choices:
        return None
    place = reply.spelled.rfind(reply.text[answer.start :].rstrip().encode(errors="replace"))
    return place if place >= 0 else None


def _weighed(reply: Reply, place: int | None) -> dict[str, float]:
    """The alternatives of the token at `place`, with the spellings of one answer added up."""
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
    return {answer: share / mass for answer, share in odds.items() if share > 0} if mass >= MIN_MASS else None

"""`score`: each output alone, on each criterion's scale."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.parsing.json_answers import judged_texts, member, members, shortened, text_at, texts_at
from shinpan.methods.parsing.loose_json import Node
from shinpan.methods.parsing.plain_answers import answer_in
from shinpan.methods.parsing.probabilities import score_odds
from shinpan.methods.parsing.quotes import Haystack
from shinpan.methods.prompting.prompt_templates import is_free_form
from shinpan.methods.prompting.questions import Asking, flagged, wants_reasons
from shinpan.methods.prompting.reply_schemas import TEXT, Schema, integer_on, list_of, record
from shinpan.methods.spec import Method, Question, Unreadable, as_details, systems_in
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

_NUMBER = re.compile(r"\s*-?\d{1,9}(\.\d{1,9})?\s*")


def score_method(suite: Suite, judge: Judge, criteria: Sequence[Criterion]) -> Method:
    reasons = wants_reasons(suite, judge)
    schema = record({criterion.name: _schema(criterion, reasons) for criterion in criteria})
    free_form = is_free_form(suite.prompts.get("score"))
    asking = Asking(suite, judge, "score", criteria, None if free_form else schema)
    keys = {criterion.name.casefold() for criterion in criteria}

    def plan(case: Case) -> list[Question | Judgment]:
        return [item for system in systems_in(suite, case) for item in asking.about(case, system)]

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = answer_in(reply.text, "score", keys, judged_texts(question), top=criteria[0].scale[1])
        shown = Haystack(question.request.case_text)
        return [
            _judgment(blank, criterion, _part_for(criterion, answer, len(criteria) == 1), reply, shown)
            for blank, criterion in zip(question.blanks, criteria, strict=True)
        ]

    return Method(plan, read)


def _schema(criterion: Criterion, reasons: bool) -> Schema:
    score = {"score": integer_on(criterion.scale)}
    if not reasons:
        return record(score)
    return record({"evidence": list_of(TEXT), "justification": TEXT, **score, "improvement": TEXT})


def _part_for(criterion: Criterion, answer: Node, alone: bool) -> Node:
    """The criterion's part of the answer. A lone criterion need not be named."""
    flat = members(answer).get("score")
    if alone and flat and not members(flat) and not members(members(answer).get(criterion.name.casefold())):
        return answer
    return member(answer, criterion.name)


def _judgment(blank: Judgment, criterion: Criterion, part: Node, reply: Reply, shown: Haystack) -> Judgment:
    given = member(part, "score") if members(part) else part
    score = _valid_score(given, criterion.scale)
    odds = score_odds(reply, given, score, criterion.scale)
    distribution = odds.distribution if odds else {}
    quotes = texts_at(part, "evidence")
    found = [shown.holds(quote) for quote in quotes]
    return replace(
        blank,
        score=round(sum(value * share for value, share in distribution.items()), 6) if odds else float(score),
        mode="weighted" if odds else "integer",
        confidence=_confidence(distribution, found),
        flags=flagged(
            blank, {"unverified_quote": not all(found), "split_digits": bool(odds and odds.split_digits)}
        ),
        reason=text_at(part, "justification", "reason", "reasoning", "explanation"),
        details=as_details(
            evidence=[{"quote": quote, "verified": ok} for quote, ok in zip(quotes, found, strict=True)]
            or None,
            improvement=text_at(part, "improvement"),
            distribution={str(value): round(share, 4) for value, share in distribution.items()} or None,
        ),
    )


def _confidence(distribution: dict[int, float], verified: Sequence[bool]) -> float | None:
    """The likeliest score's probability, halved when none of the quotes is in the case."""
    share_verified = sum(verified) / len(verified) if verified else 1.0
    return max(distribution.values()) * (1 + share_verified) / 2 if distribution else None


def _valid_score(given: Node, scale: tuple[int, int]) -> int:
    value = given.value
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    if not isinstance(value, float):
        raise Unreadable(f"the score is {shortened(given)}, not a number")
    if not (scale[0] <= value <= scale[1] and value.is_integer()):
        message = f"the score {value:g} is not a whole number from {scale[0]} to {scale[1]}"
        raise Unreadable(message, "out_of_range")
    return int(value)

"""`score`: each output alone, on each criterion's scale."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.cases import Case
from shinpan.judgments import Details, Judgment, Quote
from shinpan.messages import message
from shinpan.methods.parsing import (
    JsonNode,
    QuotedSource,
    answer_in,
    judged_texts,
    member,
    members,
    required_json,
    score_odds,
    shortened,
    text_at,
    texts_at,
)
from shinpan.methods.prompting import (
    QuestionBuilder,
    about_each_output,
    bundled_request,
    calibration_of,
    wants_reasons,
)
from shinpan.methods.reply_schemas import TEXT, Schema, integer_on, list_of, record
from shinpan.methods.rows import flags_with
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, Question, Unreadable
from shinpan.providers.spec import Calibration
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion
from shinpan.text import Language, Text

_JOINS_TWO_THINGS = re.compile(
    r"\w[\s_]+(?:and|or)[\s_]+\w|\w\s?[&+/・／＆]\s?\w|および|及び|かつ|[さ性度力]と\w", re.I
)
_NUMBER = re.compile(r"\s*-?\d{1,9}(\.\d{1,9})?\s*")


def _bind(settings: JudgingSettings, judge: Judge, criteria: Sequence[Criterion]) -> Iterator[Method]:
    # A calibration was fitted on one criterion at a time.
    together = settings.one_call and not calibration_of(settings, judge, SPEC)
    calls = [criteria] if together else [[criterion] for criterion in criteria]
    return (_method(settings, judge, covered) for covered in calls)


def _method(settings: JudgingSettings, judge: Judge, criteria: Sequence[Criterion]) -> Method:
    reasons = wants_reasons(settings, judge)
    calibration = calibration_of(settings, judge, SPEC)
    parts = {criterion.name: _schema(criterion, reasons) for criterion in criteria}
    schema = parts[criteria[0].name] if calibration else record(parts)
    builder = QuestionBuilder(settings, judge, SPEC, criteria, schema)
    keys = {criterion.name.casefold() for criterion in criteria}

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = answer_in(reply.text, "score", keys, judged_texts(question), top=criteria[0].scale[1])
        shown = QuotedSource(question.request.case_text)
        return [
            _judgment(blank, each, _part_for(each, answer, len(criteria) == 1), reply, shown, calibration)
            for blank, each in zip(question.blanks, criteria, strict=True)
        ]

    return Method(about_each_output(settings, builder.about_one_output), read)


def _schema(criterion: Criterion, reasons: bool) -> Schema:
    score = {"score": integer_on(criterion.scale)}
    if not reasons:
        return record(score)
    return record({"evidence": list_of(TEXT), "justification": TEXT, **score, "improvement": TEXT})


def _part_for(criterion: Criterion, answer: JsonNode, alone: bool) -> JsonNode:
    """Return the criterion's part of the answer. A lone criterion need not be named."""
    flat = members(answer).get("score")
    if alone and flat and not members(flat) and not members(members(answer).get(criterion.name.casefold())):
        return answer
    return member(answer, criterion.name)


def _judgment(
    blank: Judgment,
    criterion: Criterion,
    part: JsonNode,
    reply: Reply,
    shown: QuotedSource,
    calibration: Calibration | None,
) -> Judgment:
    given = member(part, "score") if members(part) else part
    score = _valid_score(given, criterion.scale)
    odds = score_odds(reply, given, score, criterion.scale)
    distribution = odds.distribution if odds else {}
    if calibration and not criterion.lower_is_better:  # it was fitted only where more is better
        distribution = _without_leniency(distribution, criterion.scale, calibration.leniency)
    quotes = texts_at(part, "evidence")
    found = [shown.holds(quote) for quote in quotes]
    return replace(
        blank,
        score=round(sum(value * share for value, share in distribution.items()), 6) if odds else float(score),
        mode="weighted" if odds else "integer",
        confidence=_confidence(distribution, found),
        flags=flags_with(
            blank, {"unverified_quote": not all(found), "split_digits": bool(odds and odds.split_digits)}
        ),
        reason=text_at(part, "justification", "reason", "reasoning", "explanation"),
        details=Details(
            evidence=tuple(map(Quote, quotes, found)),
            improvement=text_at(part, "improvement"),
            distribution={str(value): round(share, 4) for value, share in distribution.items()} or None,
        ).as_cell(),
    )


def _without_leniency(odds: dict[int, float], scale: tuple[int, int], leniency: float) -> dict[int, float]:
    """Make each score less likely the higher it is. A score that the judge is sure of stays as it is."""
    low, high = scale
    weights = {score: odds[score] * math.exp(-leniency * (score - low) / (high - low)) for score in odds}
    return {score: weight / sum(weights.values()) for score, weight in weights.items()}


def _confidence(distribution: dict[int, float], verified: Sequence[bool]) -> float | None:
    """Return the likeliest score's probability, halved when none of the quotes is in the case."""
    share_verified = sum(verified) / len(verified) if verified else 1.0
    return max(distribution.values()) * (1 + share_verified) / 2 if distribution else None


def _valid_score(given: JsonNode, scale: tuple[int, int]) -> int:
    value = given.value
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    if not isinstance(value, float):
        raise Unreadable(f"the score is {shortened(given)}, not a number")
    if not (scale[0] <= value <= scale[1] and value.is_integer()):
        problem = f"the score {value:g} is not a whole number from {scale[0]} to {scale[1]}"
        raise Unreadable(problem, "out_of_range")
    return int(value)


def names_several_things(name: str) -> bool:
    return _JOINS_TWO_THINGS.search(name) is not None


def _warnings(settings: JudgingSettings, cases: Sequence[Case]) -> Iterator[Text]:
    for criterion in settings.criteria_of(SPEC.name):
        low, high = criterion.scale
        if high - low > 4 and not (criterion.rubric and criterion.rubric.levels):
            yield message("runs.wide_scale", name=criterion.name, low=low, high=high)
        if names_several_things(criterion.name):
            yield message("runs.several_things", name=criterion.name)


def _ideal_reply(
    question: Question, labels: Sequence[Judgment], properties: Mapping[str, Any] | None
) -> object:
    scores = {
        label.criterion: int(score) if (score := label.score) is not None and score.is_integer() else None
        for label in labels
    }
    return {name: {"score": score} for name, score in scores.items()} if properties else str(*scores.values())


SPEC: MethodSpec = MethodSpec(
    name="score",
    kind="score",
    bind=_bind,
    one_token_answer=True,
    warnings=_warnings,
    ideal_reply=_ideal_reply,
    advice="`score` suits criteria that have a right answer. For taste and tone, `pairwise` is steadier.",
)


def steps_request(judge: Judge, criterion: Criterion, language: Language) -> Request:
    """Ask for a criterion's evaluation steps. The judge writes them once, never for each case."""
    schema = record({"steps": list_of(TEXT)})
    return bundled_request(judge, "steps", language, schema, criterion=criterion)


def read_steps(reply: Reply) -> tuple[str, ...]:
    steps = texts_at(required_json(reply.text, "steps"), "steps")
    if not steps:
        raise Unreadable("the reply lists no steps")
    return tuple(step.strip() for step in steps)

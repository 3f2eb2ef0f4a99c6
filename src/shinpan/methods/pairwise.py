"""`pairwise`: two outputs side by side, in both orders. The analysis combines the orders."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from msgspec.structs import replace

from shinpan.calls import Reply, digest
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, OVERALL, Details, Judgment, Winner
from shinpan.methods.checks import expected_cells, failed_checks, surroundings
from shinpan.methods.parsing import (
    JsonNode,
    answer_in,
    chosen,
    judged_texts,
    label_odds,
    member,
    members,
    text_at,
)
from shinpan.methods.prompting import QuestionBuilder, wants_reasons
from shinpan.methods.reply_schemas import NUMBER, TEXT, Schema, one_of, record
from shinpan.methods.rows import case_row, settle_rows
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec, Question
from shinpan.suite.models import Judge, signed
from shinpan.suite.schema import Criterion

# From the label of a position to the case's own terms. Many prompts write a tie as [[C]].
_MEANINGS: dict[str | None, dict[str, Winner]] = {
    "ab": {"a": "a", "b": "b", "tie": "tie", "c": "tie"},
    "ba": {"a": "b", "b": "a", "tie": "tie", "c": "tie"},
}


@dataclass(frozen=True)
class ComparedCriteria:
    """What one call of `pairwise` or `listwise` answers: each criterion, and then the overall verdict."""

    criteria: tuple[Criterion, ...]  # shown to the judge
    itemised: tuple[str, ...]  # rows that have an answer of their own
    concluded: tuple[str, ...]  # rows that take the final answer

    @property
    def rows(self) -> tuple[str, ...]:
        return self.itemised + self.concluded

    def properties(self, verdict: Mapping[str, Schema], reasons: bool) -> dict[str, Schema]:
        reasoned = {"reason": TEXT, **verdict} if reasons else dict(verdict)
        if not self.itemised:
            return reasoned
        return {"criteria": record(dict.fromkeys(self.itemised, record(reasoned))), **reasoned}

    def part_for(self, row: str, answer: JsonNode) -> JsonNode:
        return member(member(answer, "criteria"), row) if row in self.itemised else answer


def criteria_by_call(criteria: Sequence[Criterion], one_call: bool) -> list[ComparedCriteria]:
    named = tuple(criterion.name for criterion in criteria)
    if len(criteria) <= 1:  # the only criterion is the overall verdict; asking twice could only add noise
        return [ComparedCriteria(tuple(criteria), (), (*named, OVERALL))]
    if one_call:
        return [ComparedCriteria(tuple(criteria), named, (OVERALL,))]
    singles = [ComparedCriteria((each,), (), (each.name,)) for each in criteria]
    return [*singles, ComparedCriteria(tuple(criteria), (), (OVERALL,))]


def _method(settings: JudgingSettings, judge: Judge, compared: ComparedCriteria) -> Method:
    builder = QuestionBuilder(
        settings,
        judge,
        SPEC,
        compared.criteria,
        _schema(compared, wants_reasons(settings, judge)),
        itemised=compared.itemised,
        combine=settings.combine,
        checks=[signed(check) for check in settings.checks],
    )

    def ask_about_pair(case: Case, a: str, b: str) -> Sequence[Question | Judgment]:
        lengths = {
            f"length_{side}": case.length_of(system)
            for side, system in (("a", a), ("b", b))
            if system in case.outputs
        }
        columns = {"kind": "verdict", "system_a": a, "system_b": b, **lengths, **builder.shared_columns}
        rows = [case_row(case, criterion=name, **columns) for name in compared.rows]
        if len(lengths) < 2:
            return settle_rows(case, rows, cause=NO_OUTPUT)
        around = surroundings(settings, case)
        failed = [
            failed_checks(settings.checks, case, system, settings.language, around) for system in (a, b)
        ]
        if any(failed):
            if cells := [expected_cells(check, case, a) for check in settings.checks if check.columns]:
                rows = [replace(row, hash=digest(cells)) for row in rows]
            return settle_rows(case, rows, confidence=1.0, mode="check", **_verdict_of_checks(a, b, *failed))
        if case.as_judged(a) == case.as_judged(b):
            return settle_rows(case, rows, winner="tie", confidence=1.0, mode="identical")
        return [
            *builder.questions(case, (a, b), [replace(row, order="ab") for row in rows]),
            *builder.questions(case, (b, a), [replace(row, order="ba") for row in rows]),
        ]

    def ask(case: Case) -> list[Question | Judgment]:
        systems = settings.systems_for(case)
        if baseline := settings.baseline:
            pairs = [(baseline, system) for system in systems if system != baseline]
        else:
            pairs = list(combinations(systems, 2))
        return [planned for a, b in pairs for planned in ask_about_pair(case, a, b)]

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = answer_in(reply.text, "winner", (), judged_texts(question))
        weighted = settings.combine == "probability"
        return [
            _judgment(blank, compared.part_for(blank.criterion, answer), reply, weighted)
            for blank in question.blanks
        ]

    return Method(ask, read)


def _verdict_of_checks(a: str, b: str, failed_a: list[str], failed_b: list[str]) -> dict[str, object]:
    """Let an output that fails lose to one that passes. If both fail, they tie."""
    failures = {system: failed for system, failed in ((a, failed_a), (b, failed_b)) if failed}
    return {
        "winner": "tie" if failed_a and failed_b else "b" if failed_a else "a",
        "reason": "; ".join(f"{system}: {', '.join(failed)}" for system, failed in failures.items()),
        "details": Details(
            failed_checks=tuple(f"{system}: {each}" for system, failed in failures.items() for each in failed)
        ).as_cell(),
    }


def _schema(compared: ComparedCriteria, reasons: bool) -> Schema:
    verdicts = compared.properties({"winner": one_of(("A", "B", "tie"))}, reasons)
    if not reasons:
        return record(verdicts)
    return record({"analysis_a": TEXT, "analysis_b": TEXT, **verdicts, "confidence": NUMBER})


def _judgment(blank: Judgment, part: JsonNode, reply: Reply, weighted: bool) -> Judgment:
    meanings = _MEANINGS[blank.order]
    given = member(part, "winner")
    winner = meanings[chosen(given, meanings)]
    odds = label_odds(reply, given, meanings)
    stated = _stated_confidence(part)
    analyses = {meanings[label]: text_at(part, f"analysis_{label}") for label in "ab"}
    return replace(
        blank,
        winner=winner,
        probability=odds.get("b", 0.0) + odds.get("tie", 0.0) / 2 if odds else None,
        confidence=odds.get(winner, 0.0) if odds and stated is None else stated,
        mode="weighted" if odds and weighted else "label",
        reason=text_at(part, "reason", "reasoning", "explanation"),
        details=Details(analysis_a=analyses["a"], analysis_b=analyses["b"]).as_cell(),
    )


def _stated_confidence(part: JsonNode) -> float | None:
    stated = members(part).get("confidence")
    return stated.value if stated and isinstance(stated.value, float) and 0 <= stated.value <= 1 else None


def _ideal_reply(
    question: Question, labels: Sequence[Judgment], properties: Mapping[str, Any] | None
) -> object:
    def shown_as(label: Judgment) -> str:
        winner = label.system_a if label.winner == "a" else label.system_b
        return "tie" if label.winner == "tie" else "A" if winner == question.shown[0] else "B"

    *itemised, last = labels
    if not properties:
        return f"[[{shown_as(last)}]]"
    criteria = {label.criterion: {"winner": shown_as(label)} for label in itemised}
    return ({"criteria": criteria} if "criteria" in properties else {}) | {"winner": shown_as(last)}


SPEC: MethodSpec = MethodSpec(
    name="pairwise",
    kind="verdict",
    bind=lambda settings, judge, criteria: (
        _method(settings, judge, each) for each in criteria_by_call(criteria, settings.one_call)
    ),
    needs_baseline=True,
    one_token_answer=True,
    own_keys={
        "checks": "settle pairs, and nothing here is `pairwise`. "
        "Make each a criterion, as in {name: short, check: {max_words: 80}}."
    },
    ideal_reply=_ideal_reply,
    advice="`pairwise` suits preferences such as tone. For a level that must be reached, use `score`.",
)

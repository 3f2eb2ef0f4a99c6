"""`pairwise`: two outputs side by side, in both orders. The analysis combines the orders."""

from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.calls import Reply
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, Judgment, Winner
from shinpan.methods.checks.text_checks import compile_checks
from shinpan.methods.parsing.json_answers import chosen, judged_texts, member, members, text_at
from shinpan.methods.parsing.loose_json import Node
from shinpan.methods.parsing.plain_answers import answer_in
from shinpan.methods.parsing.probabilities import label_odds
from shinpan.methods.prompting.comparing import Comparison, as_seen
from shinpan.methods.prompting.prompt_templates import is_free_form
from shinpan.methods.prompting.questions import Asking, case_row, wants_reasons
from shinpan.methods.prompting.reply_schemas import NUMBER, TEXT, Schema, one_of, record
from shinpan.methods.spec import Method, Question, as_details, systems_in
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge
from shinpan.suite.signed import signed

# From the label of a position to the case's own terms. Many prompts write a tie as [[C]].
_MEANINGS: dict[str | None, dict[str, Winner]] = {
    "ab": {"a": "a", "b": "b", "tie": "tie", "c": "tie"},
    "ba": {"a": "b", "b": "a", "tie": "tie", "c": "tie"},
}


def pairwise_method(suite: Suite, judge: Judge, comparison: Comparison) -> Method:
    free_form = is_free_form(suite.prompts.get("pairwise"))
    asking = Asking(
        suite,
        judge,
        "pairwise",
        comparison.criteria,
        None if free_form else _schema(comparison, wants_reasons(suite, judge)),
        itemised=comparison.itemised,
        combine=suite.combine,
        checks=[signed(check) for check in suite.checks],
    )
    failed_checks = compile_checks(suite.checks)

    def plan_pair(case: Case, a: str, b: str) -> Sequence[Question | Judgment]:
        lengths = {
            f"length_{side}": len(case.outputs[system].text)
            for side, system in (("a", a), ("b", b))
            if system in case.outputs
        }
        rows = [
            case_row(case, kind="verdict", criterion=name, system_a=a, system_b=b, **lengths, **asking.stamp)
            for name in comparison.rows
        ]
        if len(lengths) < 2:
            return asking.settled(case, rows, cause=NO_OUTPUT)
        failed = failed_checks(case.outputs[a].text), failed_checks(case.outputs[b].text)
        if any(failed):
            return asking.settled(
                case, rows, confidence=1.0, mode="check", **_verdict_of_checks(a, b, *failed)
            )
        if as_seen(case, a) == as_seen(case, b):
            return asking.settled(case, rows, winner="tie", confidence=1.0, mode="identical")
        return [
            *asking.questions(case, (a, b), [replace(row, order="ab") for row in rows]),
            *asking.questions(case, (b, a), [replace(row, order="ba") for row in rows]),
        ]

    def plan(case: Case) -> list[Question | Judgment]:
        systems = systems_in(suite, case)
        baseline = suite.baseline or systems[0]
        candidates = [system for system in systems if system != baseline]
        return [planned for candidate in candidates for planned in plan_pair(case, baseline, candidate)]

    def read(question: Question, reply: Reply) -> list[Judgment]:
        answer = answer_in(reply.text, "winner", (), judged_texts(question))
        weighted = suite.combine == "probability"
        return [
            _judgment(blank, comparison.part_for(blank.criterion, answer), reply, weighted)
            for blank in question.blanks
        ]

    return Method(plan, read)


def _verdict_of_checks(a: str, b: str, failed_a: list[str], failed_b: list[str]) -> dict[str, object]:
    """An output that fails loses to one that passes. If both fail, they tie."""
    failures = {system: failed for system, failed in ((a, failed_a), (b, failed_b)) if failed}
    return {
        "winner": "tie" if failed_a and failed_b else "b" if failed_a else "a",
        "reason": "; ".join(f"{system}: {', '.join(failed)}" for system, failed in failures.items()),
        "details": as_details(
            failed_checks=[f"{system}: {each}" for system, failed in failures.items() for each in failed]
        ),
    }


def _schema(comparison: Comparison, reasons: bool) -> Schema:
    verdicts = comparison.properties({"winner": one_of(("A", "B", "tie"))}, reasons)
    if not reasons:
        return record(verdicts)
    return record({"analysis_a": TEXT, "analysis_b": TEXT, **verdicts, "confidence": NUMBER})


def _judgment(blank: Judgment, part: Node, reply: Reply, weighted: bool) -> Judgment:
    meanings = _MEANINGS[blank.order]
    given = member(part, "winner")
    winner = meanings[chosen(given, meanings)]
    odds = label_odds(reply, given, meanings)
    stated = _stated_confidence(part)
    return replace(
        blank,
        winner=winner,
        probability=odds.get("b", 0.0) + odds.get("tie", 0.0) / 2 if odds else None,
        confidence=odds.get(winner, 0.0) if odds and stated is None else stated,
        mode="weighted" if odds and weighted else "label",
        reason=text_at(part, "reason", "reasoning", "explanation"),
        details=as_details(
            **{f"analysis_{meanings[label]}": text_at(part, f"analysis_{label}") for label in "ab"}
        ),
    )


def _stated_confidence(part: Node) -> float | None:
    stated = members(part).get("confidence")
    return stated.value if stated and isinstance(stated.value, float) and 0 <= stated.value <= 1 else None

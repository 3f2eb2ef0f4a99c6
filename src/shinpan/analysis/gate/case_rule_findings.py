"""What the gate finds of `max_failures` and `must_pass`."""

from collections.abc import Iterator

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.case_rules import CaseRule, failure_reason
from shinpan.analysis.gate.findings import BLANK, FIRST, GateFinding, about
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.messages import listed, message
from shinpan.text import short

UNASSESSED = "rule_unassessed"


def case_rule_findings(candidate: Candidate) -> Iterator[GateFinding]:
    rules = candidate.case_rules
    for rule in rules:
        if rule.is_broken:
            yield broken_rule(rule, candidate.inputs)
        elif rule.unassessed:
            yield _unassessed(rule, is_limited=candidate.inputs.facts.left_out > 0)
        else:
            overrides = ["rule_within_allowance"] if rule.failed else []
            values = _about(rule) | {"rules": len(rules)}
            overrides = ["rules_kept", *overrides] if len(rules) > 1 else overrides
            yield GateFinding("pass", "rule_kept", values, overrides, is_in_table=True, prominence=-1)


def broken_rule(rule: CaseRule, inputs: GateInput) -> GateFinding:
    overrides = ["must_pass_broken"] if rule.must_pass else ["rule_past_allowance"] if rule.allowed else []
    reason = (
        short(failure_reason(rule, rule.failed[0], inputs.rule_evidence) or "", 200).strip().rstrip(".。")
    )
    example = message("gate.phrase.in_case", id=rule.failed[0], reason=reason) if reason else BLANK
    values = _about(rule) | {"example": example}
    prominence = 3 * FIRST + len(rule.failed) / rule.total
    return GateFinding(
        "fail", "rule_broken", values, overrides, lies_in_cases=False, is_in_table=True, prominence=prominence
    )


def _unassessed(rule: CaseRule, *, is_limited: bool) -> GateFinding:
    values = _about(rule, rule.total) | {"unassessed": rule.unassessed}
    overrides = ["cases_left_out"] if rule.unjudged and is_limited else []
    if rule.undecided and not rule.unjudged:
        values |= {"ids": listed(rule.undecided)}
        overrides = ["rule_undecided", *([] if rule.quantity.is_judged else ["check_undecided"])]
    return GateFinding(
        "inconclusive", UNASSESSED, values, overrides, more_data_helps=False, prominence=3 * FIRST
    )


def _about(rule: CaseRule, cases: int | None = None) -> dict[str, object]:
    return about(rule.system, rule.quantity) | {
        "failed": len(rule.failed),
        "allowed": rule.allowed,
        "ids": listed(rule.failed or [""]),
        "cases": message(
            f"gate.phrase.{'must_pass_cases' if rule.must_pass else 'cases'}", total=cases or rule.judged
        ),
    }

"""The gate's rules on `gate.min`: for a mean or a win rate, and for every single case."""

from collections.abc import Iterator

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import FIRST, GateFinding, about, about_minimum
from shinpan.messages import listed
from shinpan.result import Decision


def minimum_findings(candidate: Candidate) -> Iterator[GateFinding]:
    for minimum in candidate.minimums:
        decision: Decision = "pass" if minimum.is_met else "fail" if minimum.is_missed else "inconclusive"
        values = about_minimum(minimum, silent=len(minimum.claims_nothing))
        if minimum.estimate:
            yield GateFinding(decision, f"minimum_{decision}", values)
        else:
            yield GateFinding("inconclusive", "no_estimate", values)
        if minimum.is_met and minimum.claims_nothing and not minimum.of_claims.is_met:
            yield GateFinding("inconclusive", "minimum_met_by_no_claims", values, more_data_helps=False)


def case_rule_findings(candidate: Candidate) -> Iterator[GateFinding]:
    for rule in candidate.case_rules:
        values = about(rule.system, rule.quantity.criterion)
        values |= {"bound": f"{rule.quantity.worst_and_best[1]:g}", "total": rule.cases + rule.unjudged}
        if rule.failed:
            values |= {"failed": len(rule.failed), "ids": listed(rule.failed)}
            yield GateFinding("fail", "rule_broken", values, prominence=FIRST)
        elif unassessed := rule.outcome.unassessed:
            values |= {"unassessed": unassessed}
            overrides = ["cases_left_out"] if rule.unjudged else []
            yield GateFinding(
                "inconclusive", "rule_unassessed", values, overrides, more_data_helps=False, prominence=FIRST
            )
        else:
            yield GateFinding("pass", "rule_kept", values, prominence=-1)

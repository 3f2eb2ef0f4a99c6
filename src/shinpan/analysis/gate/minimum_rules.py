"""The gate's rules on `gate.min`, for a mean or a win rate."""

from collections.abc import Iterator

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import GateFinding, about_minimum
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

"""The gate's rules on the outputs that systems failed to make."""

from collections.abc import Iterator

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import FIRST, GateFinding, about_test
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.missing_rules import MOST_MISSING
from shinpan.result import SystemFailures


def about_failures(failures: SystemFailures) -> dict[str, object]:
    counts = {"cases": failures.cases, "failed": failures.failed, "outputs": failures.outputs}
    share, error = failures.failed / failures.outputs, failures.errors[0].error.strip().rstrip(".。")
    return {"system": failures.system, "share": share, "error": error, **counts}


def of_baseline(inputs: GateInput) -> SystemFailures | None:
    return inputs.failures.get(inputs.rules.baseline or "")


def failing_baseline(inputs: GateInput) -> GateFinding | None:
    """What is left of the cases may be the easy ones."""
    failures = of_baseline(inputs)
    if failures is None or failures.failed < MOST_MISSING * failures.outputs:
        return None
    is_compared = len(inputs.systems) > 1 and inputs.rules.gate.require != "nothing"
    is_compared &= any(each.is_compared for each in inputs.quantities) or bool(inputs.gated_ratios)
    matters = is_compared or failures.system in inputs.facts.broken
    return GateFinding("invalid", "baseline_failed", about_failures(failures)) if matters else None


def stopped_by_failures(inputs: GateInput) -> dict[str, tuple[GateFinding, ...]]:
    """A system that failed on all of its first cases fails. The others were not judged."""
    return {
        name: (GateFinding("fail", "broken", about_failures(inputs.failures[name]), lies_in_cases=False),)
        for name in inputs.facts.broken
        if name != inputs.rules.baseline and name in inputs.failures
    }


def failures_on_both_sides(candidate: Candidate) -> Iterator[GateFinding]:
    for test in candidate.tests:
        if test.owed_to_failures and not test.passes:
            values = about_test(test, **about_failures(candidate.inputs.failures[candidate.name]))
            yield GateFinding("inconclusive", "both_fail", values, more_data_helps=False, prominence=FIRST)
            return

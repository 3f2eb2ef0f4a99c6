"""Whether a system's decision at an early look is one that more cases would not undo."""

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.comparison_rules import consistency_limits
from shinpan.analysis.gate.failure_rules import of_baseline
from shinpan.analysis.gate.margin import PairedTest, position_decides
from shinpan.analysis.gate.measure_tests import RARE_RISE
from shinpan.analysis.gate.missing_rules import MOST_MISSING, case_counts, missing_cases, one_sided_counts
from shinpan.analysis.gate.task_losses import task_losses
from shinpan.analysis.gate.unpaired_rules import tasks_are_surely_shared
from shinpan.result import Decision
from shinpan.stats.significance import wilson

_MISSING_EVERY_DROP = 0.005


def is_settled(candidate: Candidate, decision: Decision) -> bool:
    return _has_passed(candidate) if decision == "pass" else decision == "fail" and _has_failed(candidate)


def would_show(share: float | None, units: int) -> bool:
    """No interval allows for a drop that it never saw, and each look is a chance to have seen none."""
    return (1 - (share or 1)) ** units <= _MISSING_EVERY_DROP


def _has_failed(candidate: Candidate) -> bool:
    """Whether the fail is one that more cases would not undo."""
    tasks = task_losses(candidate.inputs) if candidate.gate.each_task else []
    return (
        any(map(_is_past_margin, candidate.tests))
        or any(minimum.is_missed for minimum in candidate.minimums)
        or any(test.is_past_margin for test in candidate.ratio_tests)
        or any(test.outcome == "missed" for test in candidate.limit_tests)
        or any(rule.is_broken for rule in candidate.case_rules)
        or any(loss.test.sample.system == candidate.name for loss in tasks)
    )


def _has_passed(candidate: Candidate) -> bool:
    """Whether the pass would stand over all the cases. A task that has hardly come up could still fail."""
    if not (candidate.samples or candidate.measure_tests):
        return False  # it has only rules
    # With no margin, a pass only means that no loss has shown yet, unless the criterion has improved.
    unlimited = (test.comparison for test in candidate.tests if test.comparison.margin is None)
    proven = candidate.is_unchanged or all(each.outcome == "better" for each in unlimited)
    tasks_are_open = candidate.gate.each_task and bool(candidate.tests) and not candidate.is_unchanged
    guards = (
        _rare_drops_would_show,
        _rare_rises_would_show,
        _little_is_missing,
        _is_surely_consistent,
        tasks_are_surely_shared,
    )
    return proven and not tasks_are_open and all(guard(candidate) for guard in guards)


def _rare_drops_would_show(candidate: Candidate) -> bool:
    return all(would_show(each.quantity.rarest_loss, each.units) for each in candidate.uncertain_samples)


def _rare_rises_would_show(candidate: Candidate) -> bool:
    return all(would_show(RARE_RISE, each.units) for each in candidate.gated_means)


def _little_is_missing(candidate: Candidate) -> bool:
    """So few cases cannot show that what is missing would make the whole run invalid."""
    old_cases, new_cases = case_counts(candidate)
    if any(new * old_cases > old * new_cases for _, old, new in one_sided_counts(candidate)):
        return False
    counts = [
        (len(cases), len(missing.sample.cases))
        for missing in missing_cases(candidate)
        for cases in (missing.of_baseline, missing.of_candidate)
    ]
    if failures := of_baseline(candidate.inputs):
        counts.append((failures.failed, failures.outputs))
    return all(wilson(part / whole, whole)[1] < MOST_MISSING for part, whole in counts if part)


def _is_surely_consistent(candidate: Candidate) -> bool:
    """Among many looks, one would otherwise find a judge just over the limit by luck."""
    inputs = candidate.inputs
    return all(
        wilson(position.consistency or 0, min(position.pairs, test.sample.n), inputs.look.alpha)[0] >= least
        for test in candidate.tests
        if position_decides(test.sample, inputs.rules, test.few_changed)
        for position, least in consistency_limits(test, inputs)
    )


def _is_past_margin(test: PairedTest) -> bool:
    """A smaller loss fails only while its interval is wide, and more cases could turn it into a pass."""
    quantity = test.sample.quantity
    gain = quantity.sign * ((test.estimate.estimate or 0) - quantity.even)
    return test.fails and gain < -(test.comparison.margin or 0)

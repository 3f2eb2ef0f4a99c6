"""Whether a system's decision at an early look is the one that the whole run would very probably reach."""

from dataclasses import replace

import polars as pl

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.comparisons import position_decides
from shinpan.analysis.gate.conditions import consistency_limits
from shinpan.analysis.gate.measures import RARE_RISE
from shinpan.analysis.gate.missing import MOST_MISSING, case_counts, missing_cases, one_sided_counts
from shinpan.analysis.gate.tests import NO_LIMIT, Test
from shinpan.analysis.gate.unpaired_rules import tasks_are_surely_shared
from shinpan.result import Decision
from shinpan.stats.power import chance_of_failing, z_of
from shinpan.stats.significance import wilson

_MISSING_EVERY_DROP = 0.005
_CHANCE_OF_ANOTHER_END = 0.04


def is_settled(candidate: Candidate, decision: Decision) -> bool:
    return _has_passed(candidate) if decision == "pass" else decision == "fail" and _has_failed(candidate)


def has_enough_cases(share: float | None, units: int) -> bool:
    """Would a drop in this share of the cases have appeared by now? No interval allows for one unseen."""
    return (1 - (share or 1)) ** units <= _MISSING_EVERY_DROP


def _chance_of_failing(test: Test, candidate: Candidate, *, at_most: bool = False) -> float:
    """Return the chance that the test shows a loss once all the cases are judged.

    A few cases give a very wide interval, which more will narrow faster than their number alone says. So the
    chance `at_most` goes by the plain standard error.
    """
    look = candidate.inputs.look
    outlook = test.outlook(look.share_of(test.level), test.level)
    if outlook is None or not outlook.error:
        return float(test.shows_loss)
    if at_most and test.gain and (found := test.gain.inference):
        reach = z_of(test.level) * found.error
        outlook = replace(outlook, error=found.error, fail_reach=reach, freedom=found.freedom)
    return chance_of_failing(outlook, look.size / look.sizes[-1])


def _has_failed(candidate: Candidate) -> bool:
    failing = [test for test in (*candidate.tests, *candidate.guards) if test.decision == "fail"]
    if candidate.gate.edition == 1:  # it was enough that the estimate was past any margin
        unlimited = any(test.margin == NO_LIMIT for test in failing)
        return unlimited or any(test.gain and test.gain.estimate < -test.margin for test in failing)
    return any(_chance_of_failing(test, candidate) >= 1 - _CHANCE_OF_ANOTHER_END for test in failing)


def _has_passed(candidate: Candidate) -> bool:
    if not (candidate.samples or candidate.measures):
        return False  # it has only rules
    # With no margin, a pass only means that no loss has shown yet, unless the criterion has improved.
    unlimited = (each.comparison for each in candidate.compared if each.comparison.margin is None)
    proven = candidate.is_unchanged or all(each.outcome == "better" for each in unlimited)
    needed = (
        _rare_losses_would_show,
        _little_is_missing,
        _is_surely_consistent,
        tasks_are_surely_shared,
        _no_loss_is_coming,
    )
    return proven and all(holds(candidate) for holds in needed)


def _no_loss_is_coming(candidate: Candidate) -> bool:
    """Neither a guard nor a margin that nobody wrote is likely to fail the run on the cases that are left."""
    inputs, gate = candidate.inputs, candidate.gate
    has_task_guards = gate.each_task is not False and bool(candidate.compared) and not candidate.is_unchanged
    if gate.edition == 1:
        return not has_task_guards
    sizes = inputs.table.drop_nulls("task").group_by("task").agg(pl.col("case").n_unique())["case"]
    if has_task_guards and (sizes > 1).sum() < inputs.facts.total_tasks:
        return False  # a task that has hardly come up could still fail
    tests = (*candidate.tests, *candidate.guards)
    return sum(_chance_of_failing(test, candidate, at_most=True) for test in tests) < _CHANCE_OF_ANOTHER_END


def _rare_losses_would_show(candidate: Candidate) -> bool:
    sampled = (test.sample for test in candidate.tests if test.sample and test.units is not None)
    return all(has_enough_cases(each.quantity.rarest_loss, each.units) for each in sampled) and all(
        has_enough_cases(RARE_RISE, each.test.units or 0) for each in candidate.gated_means
    )


def _little_is_missing(candidate: Candidate) -> bool:
    """So few cases cannot show that what is missing would not decide the whole run."""
    old_cases, new_cases = case_counts(candidate)
    if any(new * old_cases > old * new_cases for _, old, new in one_sided_counts(candidate)):
        return False
    counts = []
    for missing in missing_cases(candidate):
        whole, both = len(missing.sample.cases), missing.of_baseline & missing.of_candidate
        counts += [(len(cases), whole, MOST_MISSING) for cases in (missing.of_baseline, missing.of_candidate)]
        counts += [(len(both), whole, missing.sample.quantity.most_unjudged)] if missing.judge is None else []
    if failures := candidate.inputs.baseline_failures:
        counts.append((failures.failed, failures.outputs, MOST_MISSING))
    return all(wilson(part / whole, whole)[1] < most for part, whole, most in counts if part)


def _is_surely_consistent(candidate: Candidate) -> bool:
    """Among many looks, one would otherwise find a judge just over the limit by luck."""
    inputs = candidate.inputs
    return all(
        wilson(position.consistency or 0, min(position.pairs, found.sample.n), inputs.look.alpha)[0] >= least
        for found in candidate.compared
        if position_decides(found.sample, inputs.rules, found.few_changed)
        for position, least in consistency_limits(found, inputs)
    )

"""Each candidate against the baseline: the estimate, its interval and p-values, and their outcome."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from shinpan.analysis.estimates.samples import Sample, estimate_of
from shinpan.analysis.estimates.unpaired import UnpairedSample
from shinpan.analysis.frames.judge_values import DIGITS
from shinpan.analysis.gate.margin import (
    PairedTest,
    few_outputs_differ,
    margin_of,
    outcome_of,
    position_decides,
)
from shinpan.result import Comparison, Correction, Estimate, Position
from shinpan.stats.inference import Inference
from shinpan.stats.sequential import Look
from shinpan.stats.significance import benjamini_hochberg, wilson
from shinpan.suite.rules import Rules

Positions = Mapping[tuple[str | None, ...], Position]  # by candidate, criterion and, for task rows, task


def compare(
    found: Sequence[Sample],
    rules: Rules,
    look: Look,
    positions: Positions,
    identical: Collection[str] = (),
    fail_as_often: Collection[str] = (),
) -> tuple[PairedTest, ...]:
    tests = _with_outcomes([_paired_test(sample, rules, look, positions) for sample in found], identical)
    if rules.gate.length_controlled:
        controlled = _with_outcomes([_at_equal_length(test) for test in tests], identical)
        tests = tuple(map(_stricter, tests, controlled))
    return tuple(
        _beside_failures(test, look) if test.sample.system in fail_as_often else test for test in tests
    )


def _beside_failures(test: PairedTest, look: Look) -> PairedTest:
    """The baseline's failures are left out and a candidate's count, so equal systems show a loss."""
    made = test.sample.without_failures
    if made is None or test.comparison.outcome != "worse":
        return test
    of_made = made.controlled if test.controlled else made.best
    if of_made and made.quantity.gains(of_made.interval(look.alpha))[1] < 0:
        return test
    outcome = outcome_of(test.gains, 1.0, test.comparison.margin)
    return dataclasses.replace(
        test, comparison=replace(test.comparison, outcome=outcome), owed_to_failures=True
    )


def _at_equal_length(test: PairedTest) -> PairedTest:
    unknown = Estimate(estimate=test.sample.mean, interval=None, p=None)
    return dataclasses.replace(
        test,
        comparison=replace(test.comparison, p_adjusted=None, outcome="inconclusive"),
        inference=test.sample.controlled,
        estimate=test.comparison.length_controlled or unknown,
        controlled=True,
    )


def _stricter(plain: PairedTest, controlled: PairedTest) -> PairedTest:
    """Control may take a pass away, never give one: an output cut short is worse because it is short."""
    if not plain.sample.quantity.is_judged or (plain.few_changed and not controlled.inference):
        return plain
    if not controlled.passes:
        return controlled
    if not plain.passes:
        return dataclasses.replace(
            plain, comparison=replace(plain.comparison, outcome="inconclusive"), withheld=True
        )
    worst_first = ("worse", "within_margin", "better")
    return min(controlled, plain, key=lambda test: worst_first.index(test.comparison.outcome))


def _with_outcomes(tests: list[PairedTest], identical: Collection[str]) -> tuple[PairedTest, ...]:
    """Comparisons that decide are adjusted as one family, and those that are only shown as another."""
    for decides in (True, False):
        family = {
            index: test.estimate.p
            for index, test in enumerate(tests)
            if test.estimate.p is not None and test.sample.quantity.is_compared == decides
        }
        for index, p_adjusted in zip(family, benjamini_hochberg(list(family.values())), strict=True):
            tests[index] = _with_outcome(tests[index], p_adjusted, identical)
    return tuple(tests)


def _paired_test(sample: Sample, rules: Rules, look: Look, positions: Positions) -> PairedTest:
    quantity = sample.quantity

    def shown(inference: Inference | None) -> Estimate | None:
        return estimate_of(inference, look, quantity.bounds, quantity.even) if inference else None

    unknown = Estimate(estimate=sample.mean, interval=None, p=None)
    main, controlled = shown(sample.best) or unknown, shown(sample.controlled)
    key = (sample.system, quantity.criterion, *([] if sample.task is None else [sample.task]))
    position = positions.get(key) if quantity.kind == "verdict" else None
    few_changed = few_outputs_differ(sample, rules, look)
    consistency = position.consistency if position and position_decides(sample, rules, few_changed) else None
    comparison = Comparison(
        baseline=rules.baseline or "",
        candidate=sample.system,
        criterion=quantity.criterion,
        kind=quantity.kind,
        n=sample.n,
        estimate=main.estimate,
        interval=main.interval,
        p=main.p,
        p_adjusted=None,
        outcome="inconclusive",
        gated=quantity.is_compared
        and (sample.task is None or rules.gate.each_task)
        and rules.gate.require != "nothing",
        margin=margin_of(quantity, consistency),
        scale=quantity.scale,
        lower_is_better=quantity.lower_is_better,
        task=sample.task,
        position=position,
        length_controlled=controlled,
        judge_only=shown(sample.plain) if sample.corrected else None,
        correction=_correction(sample),
        unpaired=sample.summary if isinstance(sample, UnpairedSample) else None,
    )
    return PairedTest(_with_record(comparison, sample), sample, sample.best, main, few_changed=few_changed)


def _correction(sample: Sample) -> Correction | None:
    if sample.corrected is None or sample.mean is None:
        return None
    return Correction(
        labels=sample.labelled,
        judge_bias=round(sample.mean - sample.corrected.inference.estimate, DIGITS),
        labels_saved=sample.corrected.labels_saved,
        labels_needed=None,
    )


def _with_record(comparison: Comparison, sample: Sample) -> Comparison:
    if sample.quantity.kind == "score":
        return comparison
    return replace(
        comparison,
        wins=int((sample.values > 0.5).sum()),
        ties=int((sample.values == 0.5).sum()),
        losses=int((sample.values < 0.5).sum()),
        wilson=None if sample.mean is None else wilson(sample.mean, sample.n),
    )


def _with_outcome(test: PairedTest, p_adjusted: float, identical: Collection[str]) -> PairedTest:
    comparison = test.comparison
    outcome = outcome_of(test.gains, p_adjusted, comparison.margin)
    # The same outputs cannot differ, however few they are.
    if comparison.candidate in identical or (test.few_changed and outcome == "inconclusive"):
        outcome = "within_margin"
    return dataclasses.replace(test, comparison=replace(comparison, p_adjusted=p_adjusted, outcome=outcome))

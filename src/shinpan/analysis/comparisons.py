"""Each candidate against the baseline: the estimate, its interval and p-values, and their outcome."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from shinpan.analysis.case_values import DIGITS
from shinpan.analysis.measures import Measure
from shinpan.analysis.readings import Reading, estimate_of
from shinpan.result import Comparison, ComparisonOutcome, Correction, Estimate, Interval, Position
from shinpan.stats.inference import ALPHA, Inference
from shinpan.stats.sequential import Look
from shinpan.stats.significance import benjamini_hochberg, wilson
from shinpan.suite.rules import Rules

Positions = Mapping[tuple[str | None, ...], Position]  # by candidate, criterion and, for task rows, task


@dataclass(frozen=True)
class Contest:
    """A comparison, with the estimate that its outcome rests on: plain, corrected or length-controlled."""

    comparison: Comparison
    reading: Reading
    inference: Inference | None
    tested: Estimate
    controlled: bool = False  # the estimate is the one at equal length
    few_changed: bool = False  # so few outputs differ that losing them all would stay within the margin
    withheld: bool = False  # it passes only at equal length, and the estimate is the plain one

    @property
    def gains(self) -> Interval:
        measure = self.reading.measure
        return measure.gains(self.tested.interval or _bounds(measure))

    @property
    def fails(self) -> bool:
        margin = self.comparison.margin
        reaches_margin = margin is None or self.gains[0] <= -margin
        return self.comparison.outcome == "worse" and reaches_margin and not self.few_changed

    @property
    def passes(self) -> bool:
        return self.comparison.outcome != "inconclusive" and not self.fails


def outcome_of(gains: Interval, p_adjusted: float, margin: float | None) -> ComparisonOutcome:
    if p_adjusted < ALPHA:
        return "better" if sum(gains) > 0 else "worse"
    return "within_margin" if margin is None or gains[0] > -margin else "inconclusive"


def position_decides(reading: Reading, rules: Rules, few_changed: bool) -> bool:
    """Flips become ties only when verdicts are combined, and people's labels correct for those ties."""
    return rules.combine == "verdict" and reading.corrected is None and not few_changed


def gains_of(inference: Inference, measure: Measure, alpha: float) -> Interval:
    return measure.gains(inference.interval(alpha))


def compare(
    found: Sequence[Reading], rules: Rules, look: Look, positions: Positions, identical: Collection[str] = ()
) -> tuple[Contest, ...]:
    plain = _with_outcomes([_contest(reading, rules, look, positions) for reading in found], identical)
    if not rules.gate.length_controlled:
        return plain
    controlled = _with_outcomes([_at_equal_length(contest) for contest in plain], identical)
    return tuple(map(_stricter, plain, controlled))


def _at_equal_length(contest: Contest) -> Contest:
    unknown = Estimate(estimate=contest.reading.mean, interval=None, p=None)
    return dataclasses.replace(
        contest,
        comparison=replace(contest.comparison, p_adjusted=None, outcome="inconclusive"),
        inference=contest.reading.controlled,
        tested=contest.comparison.length_controlled or unknown,
        controlled=True,
    )


def _stricter(plain: Contest, controlled: Contest) -> Contest:
    """Control may take a pass away, never give one: an output cut short is worse because it is short."""
    if not plain.reading.measure.is_judged or (plain.few_changed and not controlled.inference):
        return plain
    if not controlled.passes:
        return controlled
    if not plain.passes:
        return dataclasses.replace(
            plain, comparison=replace(plain.comparison, outcome="inconclusive"), withheld=True
        )
    kindness = ("worse", "within_margin", "better")
    return min(controlled, plain, key=lambda contest: kindness.index(contest.comparison.outcome))


def _with_outcomes(contests: list[Contest], identical: Collection[str]) -> tuple[Contest, ...]:
    """Comparisons that decide are adjusted as one family, and those that are only shown as another."""
    for decides in (True, False):
        family = {
            index: contest.tested.p
            for index, contest in enumerate(contests)
            if contest.tested.p is not None and contest.reading.measure.decides == decides
        }
        for index, p_adjusted in zip(family, benjamini_hochberg(list(family.values())), strict=True):
            contests[index] = _with_outcome(contests[index], p_adjusted, identical)
    return tuple(contests)


def _contest(reading: Reading, rules: Rules, look: Look, positions: Positions) -> Contest:
    measure = reading.measure

    def shown(inference: Inference | None) -> Estimate | None:
        return estimate_of(inference, look, _bounds(measure), measure.even) if inference else None

    unknown = Estimate(estimate=reading.mean, interval=None, p=None)
    main, controlled = shown(reading.best) or unknown, shown(reading.controlled)
    key = (reading.system, measure.criterion, *([] if reading.task is None else [reading.task]))
    position = positions.get(key) if measure.kind == "verdict" else None
    few_changed = _few_changed(reading, rules, look)
    consistency = position.consistency if position and position_decides(reading, rules, few_changed) else None
    comparison = Comparison(
        baseline=rules.baseline or "",
        candidate=reading.system,
        criterion=measure.criterion,
        kind=measure.kind,
        n=reading.n,
        estimate=main.estimate,
        interval=main.interval,
        p=main.p,
        p_adjusted=None,
        outcome="inconclusive",
        gated=measure.decides
        and not measure.is_rule
        and (reading.task is None or rules.gate.each_task)
        and rules.gate.require != "nothing",
        margin=_margin(measure, rules, consistency),
        scale=measure.scale,
        lower_is_better=measure.lower_is_better,
        task=reading.task,
        position=position,
        length_controlled=controlled,
        judge_only=shown(reading.plain) if reading.corrected else None,
        correction=_correction(reading),
    )
    return Contest(_with_record(comparison, reading), reading, reading.best, main, few_changed=few_changed)


def _few_changed(reading: Reading, rules: Rules, look: Look) -> bool:
    """Scores need this only where too few outputs changed for length to be held equal."""
    measure, margin = reading.measure, rules.gate.margin
    if margin is None or not (measure.kind == "verdict" or rules.gate.length_controlled):
        return False
    some_identical = reading.changed < len(reading.cases)
    return some_identical and reading.most_changed(look.alpha) < measure.rarest_loss(margin)


def _bounds(measure: Measure) -> Interval:
    return measure.scale if measure.kind == "verdict" else (-measure.span, measure.span)


def _margin(measure: Measure, rules: Rules, consistency: float | None) -> float | None:
    if rules.gate.margin is None:
        return None
    return round(rules.gate.margin * measure.span * (1 if consistency is None else consistency), DIGITS)


def _correction(reading: Reading) -> Correction | None:
    if reading.corrected is None or reading.mean is None:
        return None
    return Correction(
        labels=reading.labelled,
        judge_bias=round(reading.mean - reading.corrected.inference.estimate, DIGITS),
        labels_saved=reading.corrected.labels_saved,
        labels_needed=None,
    )


def _with_record(comparison: Comparison, reading: Reading) -> Comparison:
    if reading.measure.kind == "score":
        return comparison
    return replace(
        comparison,
        wins=int((reading.values > 0.5).sum()),
        ties=int((reading.values == 0.5).sum()),
        losses=int((reading.values < 0.5).sum()),
        wilson=None if reading.mean is None else wilson(reading.mean, reading.n),
    )


def _with_outcome(contest: Contest, p_adjusted: float, identical: Collection[str]) -> Contest:
    comparison = contest.comparison
    outcome = outcome_of(contest.gains, p_adjusted, comparison.margin)
    # The same outputs cannot differ, however few they are.
    if comparison.candidate in identical or (contest.few_changed and outcome == "inconclusive"):
        outcome = "within_margin"
    return dataclasses.replace(
        contest, comparison=replace(comparison, p_adjusted=p_adjusted, outcome=outcome)
    )

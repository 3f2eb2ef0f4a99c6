"""Each candidate against the baseline: the estimate, its interval and p-values, and their outcome."""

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

    @property
    def gains(self) -> Interval:
        measure = self.reading.measure
        return measure.gains(self.tested.interval or _bounds(measure))

    @property
    def fails(self) -> bool:
        return is_failure(self.comparison.outcome, self.gains, self.comparison.margin)


def outcome_of(gains: Interval, p_adjusted: float, margin: float | None) -> ComparisonOutcome:
    if p_adjusted < ALPHA:
        return "better" if sum(gains) > 0 else "worse"
    return "within_margin" if margin is None or gains[0] > -margin else "inconclusive"


def is_failure(outcome: ComparisonOutcome, gains: Interval, margin: float | None) -> bool:
    return outcome == "worse" and (margin is None or gains[0] <= -margin)


def position_decides(reading: Reading, rules: Rules) -> bool:
    """Flips become ties only when verdicts are combined, and people's labels correct for those ties."""
    return rules.combine == "verdict" and reading.corrected is None


def compare(
    found: Sequence[Reading], rules: Rules, look: Look, positions: Positions, identical: Collection[str] = ()
) -> tuple[Contest, ...]:
    """Comparisons that decide are adjusted as one family, and those that are only shown as another."""
    contests = [_contest(reading, rules, look, positions) for reading in found]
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
        gated=measure.decides and reading.task is None and rules.gate.require != "nothing",
        margin=_margin(reading, rules, position),
        scale=measure.scale,
        lower_is_better=measure.lower_is_better,
        task=reading.task,
        position=position,
        length_controlled=controlled,
        judge_only=shown(reading.plain) if reading.corrected else None,
        correction=_correction(reading),
    )
    comparison = _with_record(comparison, reading)
    if rules.gate.length_controlled:
        return Contest(comparison, reading, reading.controlled, controlled or unknown)
    return Contest(comparison, reading, reading.best, main)


def _bounds(measure: Measure) -> Interval:
    return measure.scale if measure.kind == "verdict" else (-measure.span, measure.span)


def _margin(reading: Reading, rules: Rules, position: Position | None) -> float | None:
    if rules.gate.margin is None:
        return None
    consistency = position.consistency if position and position_decides(reading, rules) else None
    return round(
        rules.gate.margin * reading.measure.span * (1 if consistency is None else consistency), DIGITS
    )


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
    if comparison.candidate in identical:
        outcome = "within_margin"  # the same outputs cannot differ, however few they are
    comparison = replace(comparison, p_adjusted=p_adjusted, outcome=outcome)
    return Contest(comparison, contest.reading, contest.inference, contest.tested)

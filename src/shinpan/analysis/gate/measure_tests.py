"""A measure against its `margin`, as a ratio to the baseline's mean, and against its `max`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import polars as pl

from shinpan.analysis.estimates.measures import MeasurePair, MeasureSample, UnpairedMeasures
from shinpan.analysis.gate.margin import outcome_of
from shinpan.analysis.gate.minimums import systems_with_minimums
from shinpan.result import ComparisonOutcome, Interval, MeasureComparison, MeasureLimit
from shinpan.stats.positive_values import as_ratio, as_share
from shinpan.stats.power import GatedEstimate
from shinpan.stats.sequential import Look
from shinpan.stats.significance import benjamini_hochberg
from shinpan.suite.rules import Rules

RARE_RISE = 0.05  # the share of outputs that a measure's rise may be confined to
# Values that are missing may be the highest. Past any point, a Pareto tail of 2 averages twice as much.
_BEYOND_THE_LARGEST = 2


@dataclass(frozen=True)
class RatioTest:
    pair: MeasurePair
    margin: float | None
    look: Look
    p_adjusted: float | None = None

    @property
    def sample(self) -> MeasureSample:
        return self.pair.new

    @property
    def units(self) -> int:
        return self.pair.units

    @property
    def ratio(self) -> float | None:
        old, new = self.pair.means
        if old is None or new is None:
            return None
        return as_ratio(new / (old + new)) if old + new else 1.0

    @property
    def interval(self) -> Interval:
        low, high = self.pair.share.interval(self.look.alpha) if self.pair.share else (0.0, 1.0)
        return as_ratio(low), as_ratio(high)

    @property
    def p(self) -> float | None:
        return self.look.allow_for_looks(self.pair.share.p(0.5)) if self.pair.share else None

    @property
    def outcome(self) -> ComparisonOutcome:
        if self.p_adjusted is None:
            return "inconclusive"
        return outcome_of((1 - self.interval[1], 1 - self.interval[0]), self.p_adjusted, self.margin)

    @property
    def is_within_margin(self) -> bool:
        return self.interval[1] < 1 + (self.margin or 0)

    @property
    def fails(self) -> bool:
        return self.outcome == "worse" and not self.is_within_margin

    @property
    def is_past_margin(self) -> bool:
        return self.fails and (self.ratio or 0) > 1 + (self.margin or 0)

    @property
    def worst_case(self) -> "RatioTest":
        """Had each value that the candidate lacks been far above the largest of all."""
        old, new = self.pair.old, self.pair.new
        return replace(
            self,
            pair=replace(self.pair, new=new.at_worst(_BEYOND_THE_LARGEST * max(old.largest, new.largest))),
        )

    @property
    def gated_estimate(self) -> GatedEstimate | None:
        share, tolerated = self.worst_case.pair.share, as_share(1 + (self.margin or 0))
        if share is None:
            return None
        return GatedEstimate(0.5 - share.estimate, share.error_towards(1), 0.5 - tolerated, 0.0)

    @property
    def shown(self) -> MeasureComparison:
        return MeasureComparison(
            measure=self.sample.measure,
            baseline=self.pair.old.system,
            candidate=self.sample.system,
            n=len(self.pair.cases),
            ratio=_finite(self.ratio),
            interval=self.interval if math.isfinite(self.interval[1]) else None,
            p=self.p,
            p_adjusted=self.p_adjusted,
            outcome=self.outcome,
            gated=self.margin is not None,
            margin=self.margin,
        )


@dataclass(frozen=True)
class LimitTest:
    sample: MeasureSample
    limit: float
    quantile: float | None
    look: Look

    @property
    def units(self) -> int:
        return self.sample.units

    @property
    def figures(self) -> tuple[float | None, float, float]:
        """The mean or the quantile, and its bounds."""
        if self.quantile is None:
            return self.sample.mean, *(self.sample.interval(self.look.alpha) or (0.0, math.inf))
        return self.sample.quantile(self.quantile, self.look.alpha) or (None, 0.0, math.inf)

    @property
    def outcome(self) -> Literal["met", "missed", "inconclusive"]:
        _, low, high = self.figures
        return "met" if high <= self.limit else "missed" if low > self.limit else "inconclusive"

    @property
    def worst_case(self) -> "LimitTest":
        worst = _BEYOND_THE_LARGEST * self.sample.largest if self.quantile is None else math.inf
        return replace(self, sample=self.sample.at_worst(worst))

    @property
    def gated_estimate(self) -> GatedEstimate | None:
        sample = self.worst_case.sample
        if self.quantile is None:
            if not (self.limit and (mean := sample.log_mean)):
                return None
            return GatedEstimate(math.log(self.limit) - mean.estimate, mean.error_towards(1), 0, 0)
        if not sample.units:
            return None
        over = int((sample.outputs["value"] > self.limit).sum()) / len(sample.outputs)
        error = math.sqrt(self.quantile * (1 - self.quantile) / sample.units)
        return GatedEstimate(1 - self.quantile - over, error, 0, 0)

    @property
    def shown(self) -> MeasureLimit:
        estimate, low, high = self.figures
        return MeasureLimit(
            measure=self.sample.measure,
            system=self.sample.system,
            max=self.limit,
            quantile=self.quantile,
            estimate=estimate,
            low=None if estimate is None else low,
            high=_finite(high),
            outcome=self.outcome,
        )


def ratio_tests(
    samples: Sequence[MeasureSample], rules: Rules, look: Look, tasks: pl.DataFrame | None = None
) -> list[RatioTest]:
    """Gated ones are adjusted as one family, and the rest as another. `tasks` are of unpaired cases."""
    pair = MeasurePair if tasks is None else partial(UnpairedMeasures, tasks=tasks)
    theirs = {sample.measure: sample for sample in samples if sample.system == rules.baseline}
    margins = {name: measure.margin for name, measure in rules.measures.items()}
    tests = [
        RatioTest(pair(theirs[sample.measure], sample), margins.get(sample.measure), look)
        for sample in samples
        if sample.measure in theirs and sample.system != rules.baseline
    ]
    for gated in (True, False):
        own = ((index, test.p) for index, test in enumerate(tests) if (test.margin is not None) == gated)
        family = {index: p for index, p in own if p is not None}
        for index, p_adjusted in zip(family, benjamini_hochberg(list(family.values())), strict=True):
            tests[index] = replace(tests[index], p_adjusted=p_adjusted)
    return tests


def limit_tests(samples: Sequence[MeasureSample], rules: Rules, look: Look) -> list[LimitTest]:
    held = systems_with_minimums([sample.system for sample in samples], rules.baseline)
    return [
        LimitTest(sample, measure.max, measure.quantile, look)
        for sample in samples
        if (measure := rules.measures.get(sample.measure))
        and measure.max is not None
        and sample.system in held
    ]


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None

"""A measure against its `margin`, as a ratio to the baseline's mean, and against its `max`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import polars as pl

from shinpan.analysis.estimates.measures import MeasurePair, MeasureSample, UnpairedMeasures
from shinpan.analysis.gate.comparisons import outcome_of
from shinpan.analysis.gate.floors import systems_with_minimums
from shinpan.analysis.gate.tests import NO_LIMIT, Gain, Test
from shinpan.figure_styles import ratio_style
from shinpan.messages import message
from shinpan.messages.amounts import amount
from shinpan.messages.names import measure_title
from shinpan.result import MeasureComparison, MeasureLimit
from shinpan.stats.positive_values import as_ratio, as_share
from shinpan.stats.sequential import Look
from shinpan.stats.significance import benjamini_hochberg, binomial_upper_bound
from shinpan.suite.rules import Rules

RARE_RISE = 0.05  # the share of outputs that a measure's rise may be confined to
# Values that are missing may be the highest. Past any point, a Pareto tail of 2 averages twice as much.
_BEYOND_THE_LARGEST = 2


@dataclass(frozen=True)
class Ratio:
    """A candidate's mean over the baseline's. It is tested as the candidate's share of the two totals."""

    pair: MeasurePair
    rules: Rules
    look: Look
    p_adjusted: float | None = None

    @property
    def sample(self) -> MeasureSample:
        return self.pair.new

    @property
    def margin(self) -> float | None:
        measure = self.rules.measures.get(self.sample.measure)
        return measure.margin if measure else None

    @property
    def p(self) -> float | None:
        return self.look.allow_for_looks(self.pair.share.p(0.5)) if self.pair.share else None

    @cached_property
    def shown(self) -> MeasureComparison:
        (old, new), (low, high) = self.pair.means, self._interval
        ratio = None if old is None or new is None else as_ratio(new / (old + new)) if old + new else 1.0
        p_adjusted = self.p_adjusted
        return MeasureComparison(
            measure=self.sample.measure,
            baseline=self.pair.old.system,
            candidate=self.sample.system,
            n=len(self.pair.cases),
            ratio=_finite(ratio),
            interval=(low, high) if math.isfinite(high) else None,
            p=self.p,
            p_adjusted=p_adjusted,
            outcome="inconclusive"
            if p_adjusted is None
            else outcome_of((1 - high, 1 - low), p_adjusted, self.margin),
            gated=self.margin is not None,
            margin=self.margin,
        )

    @cached_property
    def test(self) -> Test:
        outcome, tolerated = self.shown.outcome, as_share(1 + (self.margin or 0)) - 0.5
        gain, accepted = self._gain(self.pair), tolerated
        if self.rules.gate.edition == 1:  # a proven rise failed where its interval reached the margin
            accepted = NO_LIMIT if gain.low > -tolerated else 0.0
        return Test(
            kind="measure",
            system=self.sample.system,
            gain=gain,
            worst_cases=self._worst_cases,
            margin=tolerated,
            accepted=accepted,
            is_proven=outcome == "worse",
            units=self.pair.units,
            values=self._wording,
            variants=("past_margin",) if gain.high < -tolerated else (outcome,),
            # On a pass, quality leads the headline unless only the measure changed.
            prominence={"worse": 0.9, "better": 0.5}.get(outcome, -0.5),
        )

    @property
    def _interval(self) -> tuple[float, float]:
        low, high = self.pair.share.interval(self.look.alpha) if self.pair.share else (0.0, 1.0)
        return as_ratio(low), as_ratio(high)

    def _gain(self, pair: MeasurePair) -> Gain:
        return Gain.of(pair.share, self.look.alpha, 0.5, -1) if pair.share else Gain(0, -0.5, 0.5)

    def _worst_cases(self) -> Iterator[Gain]:
        old, new = self.pair.old, self.pair.new
        if new.missing:
            filled = new.at_worst(_BEYOND_THE_LARGEST * max(old.largest, new.largest))
            yield self._gain(replace(self.pair, new=filled))

    def _wording(self) -> dict[str, object]:
        shown, style = self.shown, ratio_style(self.shown)
        old, new = (amount(shown.measure, mean) for mean in self.pair.means)
        low, high = map(style, self._interval)
        ratio = style(math.inf if shown.ratio is None and self.pair.means[1] else shown.ratio)
        values = about_measure(self.sample) | {
            "baseline": shown.baseline,
            "margin": f"{100 * (self.margin or 0):g}%",
        }
        basis = message("gate.phrase.basis", low=low, high=high, n=shown.n)
        measured = message("gate.measured.ratio", **values, old=old, new=new, ratio=ratio, basis=basis)
        return values | {"measured": measured}


@dataclass(frozen=True)
class Limit:
    """A `max`. A mean is tested on the logarithmic scale, and a quantile by the share of values over it."""

    sample: MeasureSample
    limit: float
    quantile: float | None
    look: Look

    @cached_property
    def test(self) -> Test:
        return Test(
            kind="limit",
            system=self.sample.system,
            gain=self._gain(self.sample),
            worst_cases=self._worst_cases,
            units=self.sample.units,
            values=self._wording,
            prominence=-0.5,
        )

    @property
    def shown(self) -> MeasureLimit:
        estimate, low, high = self._figures
        outcome: Literal["met", "missed", "inconclusive"] = (
            "met" if self.test.passes else "missed" if self.test.shows_loss else "inconclusive"
        )
        return MeasureLimit(
            measure=self.sample.measure,
            system=self.sample.system,
            max=self.limit,
            quantile=self.quantile,
            estimate=estimate,
            low=None if estimate is None else low,
            high=_finite(high),
            outcome=outcome,
        )

    @property
    def _figures(self) -> tuple[float | None, float, float]:
        """The mean or the quantile, and its bounds."""
        if self.quantile is None:
            return self.sample.mean, *(self.sample.interval(self.look.alpha) or (0.0, math.inf))
        return self.sample.quantile(self.quantile, self.look.alpha) or (None, 0.0, math.inf)

    def _gain(self, sample: MeasureSample) -> Gain:
        alpha = self.look.alpha
        if self.quantile is not None and sample.units:
            allowed, over, units = 1 - self.quantile, sample.share_over(self.limit), sample.effective_units
            least, most = (
                1 - binomial_upper_bound(1 - over, units, alpha),
                binomial_upper_bound(over, units, alpha),
            )
            return Gain(allowed - over, allowed - most, allowed - least)
        if self.quantile is None and sample.log_mean:
            return Gain.of(sample.log_mean, alpha, math.log(self.limit or math.ulp(0)), -1)
        is_zero = self.quantile is None and sample.interval(alpha) is not None
        return Gain(0, 0, 0) if is_zero else Gain(0, -math.inf, math.inf)

    def _worst_cases(self) -> Iterator[Gain]:
        if self.sample.unknown:
            worst = _BEYOND_THE_LARGEST * self.sample.largest if self.quantile is None else math.inf
            yield self._gain(self.sample.at_worst(worst))

    def _wording(self) -> dict[str, object]:
        measure = self.sample.measure
        value, low, high = (amount(measure, each) for each in self._figures)
        figure = "mean" if self.quantile is None else "quantile"
        return about_measure(self.sample) | {
            "limit": message("gate.phrase.upper_limit", bound=amount(measure, self.limit)),
            "on": message("gate.phrase.on", criterion=measure_title(measure)),
            "figure": message(f"gate.phrase.{figure}", percent=100 * (self.quantile or 0)),
            "value": value,
            "basis": message("gate.phrase.basis", low=low, high=high, n=len(self.sample.cases)),
        }


def ratios_of(
    samples: Sequence[MeasureSample], rules: Rules, look: Look, tasks: pl.DataFrame | None = None
) -> list[Ratio]:
    """Gated ones are adjusted as one family, and the rest as another. `tasks` are of unpaired cases."""
    pair = MeasurePair if tasks is None else partial(UnpairedMeasures, tasks=tasks)
    theirs = {sample.measure: sample for sample in samples if sample.system == rules.baseline}
    found = [
        Ratio(pair(theirs[sample.measure], sample), rules, look)
        for sample in samples
        if sample.measure in theirs and sample.system != rules.baseline
    ]
    for gated in (True, False):
        own = ((index, each.p) for index, each in enumerate(found) if (each.margin is not None) == gated)
        family = {index: p for index, p in own if p is not None}
        for index, p_adjusted in zip(family, benjamini_hochberg(list(family.values())), strict=True):
            found[index] = replace(found[index], p_adjusted=p_adjusted)
    return found


def limits_of(samples: Sequence[MeasureSample], rules: Rules, look: Look) -> list[Limit]:
    held = systems_with_minimums([sample.system for sample in samples], rules.baseline)
    return [
        Limit(sample, measure.max, measure.quantile, look)
        for sample in samples
        if (measure := rules.measures.get(sample.measure))
        and measure.max is not None
        and sample.system in held
    ]


def about_measure(sample: MeasureSample) -> dict[str, object]:
    counts = {"missing": sample.missing, "outputs": len(sample.outputs)}
    return {"system": sample.system, "measure": measure_title(sample.measure), **counts}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None

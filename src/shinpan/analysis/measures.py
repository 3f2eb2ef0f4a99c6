"""Measures such as latency and cost: their values, and their tests against a `margin` or a `max`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from shinpan.analysis.margins import outcome_of, systems_with_minimums
from shinpan.analysis.outputs import SystemOutputs, measure_names
from shinpan.analysis.samples import groups_of, in_shared_tasks, stratified, unit_sizes
from shinpan.analysis.tests import NO_LIMIT, Gain, Test
from shinpan.analysis.values import rounded_mean
from shinpan.judgments import MEASURE
from shinpan.messages import amount, measure_title, message
from shinpan.result import Interval, MeasureComparison, MeasureLimit, MeasureSummary, ratio_style
from shinpan.stats.inference import (
    Floats,
    Inference,
    Look,
    benjamini_hochberg,
    binomial_upper_bound,
    effective_count,
)
from shinpan.stats.long_tails import (
    as_ratio,
    as_share,
    infer_log_mean,
    infer_share,
    infer_unpaired_share,
    quantile_bounds,
)
from shinpan.suite.schema import Rules

_FIRST = ("latency", "cost", "output_tokens")
RARE_RISE = 0.05  # the share of outputs that a measure's rise may be confined to
# Values that are missing may be the highest. Past any point, a Pareto tail of 2 averages twice as much.
_BEYOND_THE_LARGEST = 2


@dataclass(frozen=True)
class MeasureSample:
    """One system's values of one measure."""

    measure: str
    system: str
    outputs: pl.DataFrame  # `case`, `group`, `value` and `failed`: all that it made, and its slow failures
    seed: int

    @cached_property
    def cases(self) -> pl.DataFrame:
        """The cases that have a value, which is the mean of their trials."""
        known = self.outputs.drop_nulls("value").group_by("case", maintain_order=True)
        return known.agg(pl.col("group").max(), rounded_mean("value"))

    @property
    def missing(self) -> int:
        return self.outputs["value"].null_count()

    @property
    def unknown(self) -> int:
        """How many values are missing, or are only the time after which a call was given up."""
        return self.missing + int(self.outputs["failed"].sum())

    @property
    def mean(self) -> float | None:
        return round(float(self._values.mean()), 10) if len(self.cases) else None

    @property
    def units(self) -> int:
        return len(self._sizes)

    @cached_property
    def log_mean(self) -> Inference | None:
        return infer_log_mean(self._values, groups_of(self.cases), self.seed) if self.mean else None

    def interval(self, alpha: float) -> Interval | None:
        if self.log_mean is None:
            return (0.0, 0.0) if self.mean == 0 and self.units > 1 else None
        low, high = (math.exp(min(end, 700)) for end in self.log_mean.interval(alpha))
        return low, high

    def quantile(self, quantile: float, alpha: float) -> tuple[float, float, float] | None:
        """Return a quantile of single outputs, with its bounds. A case's trials share the weight of one."""
        known = self.outputs.drop_nulls("value").with_columns(weight=1 / pl.len().over("case"))
        if known.is_empty():
            return None
        values, weights = known["value"].to_numpy(), known["weight"].to_numpy()
        return quantile_bounds(values, weights, quantile, self.effective_units, alpha)

    @property
    def effective_units(self) -> float:
        return effective_count(self._sizes)

    def share_over(self, limit: float) -> float:
        """Return the share of single outputs over the limit. A case's trials share the weight of one."""
        by_case = self.outputs.drop_nulls("value").group_by("case").agg((pl.col("value") > limit).mean())
        return round(float(by_case["value"].to_numpy().mean()), 10)

    def at_worst(self, filling: float) -> "MeasureSample":
        """Fill in what is missing, and what a failure would have taken beyond its timeout."""
        at_least = pl.when("failed").then(pl.max_horizontal("value", filling)).otherwise("value")
        return replace(self, outputs=self.outputs.with_columns(value=at_least.fill_null(filling)))

    @property
    def largest(self) -> float:
        return float(np.max(self.outputs["value"].drop_nulls().to_numpy(), initial=0))

    @property
    def _values(self) -> Floats:
        return self.cases["value"].to_numpy()

    @cached_property
    def _sizes(self) -> Floats:
        return unit_sizes(self.cases)


@dataclass(frozen=True)
class _MeasurePair:
    """The baseline's and a candidate's values of one measure, on the same cases or each on its own."""

    old: MeasureSample
    new: MeasureSample
    tasks: pl.DataFrame | None  # the `task` of each `case`, where the cases are unpaired

    @cached_property
    def sides(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The cases that both have or, if unpaired, those of the tasks that both have."""
        old, new = self.old.cases, self.new.cases
        if self.tasks is None:
            both = new.join(old.select("case", old="value"), on="case", maintain_order="left")
            return both.with_columns(value="old"), both
        tasks = self.tasks.select("case", "task")
        return in_shared_tasks(*(side.join(tasks, on="case", maintain_order="left") for side in (old, new)))

    @property
    def means(self) -> tuple[float | None, float | None]:
        """Unpaired tasks weigh as in the baseline, or else harder traffic would look slower."""
        if self.tasks is None or self.sides[1].is_empty():
            before, after = (side.select(pl.col("value").mean()).item() for side in self.sides)
            return before, after
        old, new = map(stratified, self.sides)
        return float(old.shares @ old.means), float(old.shares @ new.means)

    @cached_property
    def share(self) -> Inference | None:
        """The candidate's share of the two totals."""
        old, new = self.sides
        if self.tasks is None:
            return infer_share(
                old["value"].to_numpy(), new["value"].to_numpy(), groups_of(new), self.new.seed
            )
        return None if new.is_empty() else infer_unpaired_share(stratified(old), stratified(new))


@dataclass(frozen=True)
class Ratio:
    """A candidate's mean over the baseline's. It is tested as the candidate's share of the two totals."""

    pair: _MeasurePair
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
        p_adjusted, gains = self.p_adjusted, (1 - high, 1 - low)
        return MeasureComparison(
            measure=self.sample.measure,
            baseline=self.pair.old.system,
            candidate=self.sample.system,
            n=len(self.pair.sides[1]),
            ratio=_finite(ratio),
            interval=(low, high) if math.isfinite(high) else None,
            p=self.p,
            p_adjusted=p_adjusted,
            outcome="inconclusive" if p_adjusted is None else outcome_of(gains, p_adjusted, self.margin),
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
            units=min(len(unit_sizes(side)) for side in self.pair.sides),
            values=self._wording,
            variants=("past_margin",) if gain.high < -tolerated else (outcome,),
            # On a pass, quality leads the headline unless only the measure changed.
            prominence={"worse": 0.9, "better": 0.5}.get(outcome, -0.5),
        )

    @property
    def _interval(self) -> tuple[float, float]:
        low, high = self.pair.share.interval(self.look.alpha) if self.pair.share else (0.0, 1.0)
        return as_ratio(low), as_ratio(high)

    def _gain(self, pair: _MeasurePair) -> Gain:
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
        margin = f"{100 * (self.margin or 0):g}%"
        values = about_measure(self.sample) | {"baseline": shown.baseline, "margin": margin}
        basis = message("gate.phrase.basis", low=low, high=high, n=shown.n)
        measured = message("gate.measured.ratio", **values, old=old, new=new, ratio=ratio, basis=basis)
        return values | {"measured": measured}


@dataclass(frozen=True)
class Limit:
    """A measure's `max`. A mean is tested on a logarithmic scale, and a quantile by the share over it."""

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
        return MeasureLimit(
            measure=self.sample.measure,
            system=self.sample.system,
            max=self.limit,
            quantile=self.quantile,
            estimate=estimate,
            low=None if estimate is None else low,
            high=_finite(high),
            outcome="met" if self.test.passes else "missed" if self.test.shows_loss else "inconclusive",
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
            least = 1 - binomial_upper_bound(1 - over, units, alpha)
            return Gain(allowed - over, allowed - binomial_upper_bound(over, units, alpha), allowed - least)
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


def measure_samples(outputs: SystemOutputs, systems: Sequence[str], rules: Rules) -> list[MeasureSample]:
    """Return a sample for each measure that a system gave or that is gated, with the baseline's first."""
    given, made = measure_names(outputs), outputs.filter(pl.col("made") | pl.col("failed"))
    gated = [name for name, measure in rules.measures.items() if measure.is_gated]
    names = [name for name in dict.fromkeys((*rules.measures, *_FIRST, *given)) if name in (*given, *gated)]
    by_system = made.partition_by("system", as_dict=True)
    found = []
    for name in names:
        value = pl.col(MEASURE + name) if name in given else pl.lit(None, pl.Float64)
        for system in sorted(systems, key=lambda system: system != rules.baseline):
            own = by_system.get((system,), made.clear()).with_columns(value=value)
            own = own.filter(pl.col("made") | pl.col("value").is_not_null())
            if own["value"].count() or name in gated:
                own = own.select("case", "group", "value", "failed")
                found.append(MeasureSample(name, system, own, rules.seed))
    return found


def ratios_of(
    samples: Sequence[MeasureSample], rules: Rules, look: Look, tasks: pl.DataFrame | None
) -> list[Ratio]:
    """Compare each candidate's measures. Gated p-values are adjusted as one family, the rest as another."""
    theirs = {sample.measure: sample for sample in samples if sample.system == rules.baseline}
    found = [
        Ratio(_MeasurePair(theirs[sample.measure], sample, tasks), rules, look)
        for sample in samples
        if sample.measure in theirs and sample.system != rules.baseline
    ]
    for gated in (True, False):
        own = ((index, each.p) for index, each in enumerate(found) if (each.margin is not None) == gated)
        family = {index: p for index, p in own if p is not None}
        for index, p_adjusted in zip(family, benjamini_hochberg(list(family.values())), strict=True):
            found[index] = replace(found[index], p_adjusted=p_adjusted)
    return found


def limits_of(samples: Sequence[MeasureSample], rules: Rules, look_of: Callable[[str], Look]) -> list[Limit]:
    held = systems_with_minimums([sample.system for sample in samples], rules.baseline)
    return [
        Limit(sample, measure.max, measure.quantile, look_of(sample.system))
        for sample in samples
        if (measure := rules.measures.get(sample.measure))
        and measure.max is not None
        and sample.system in held
    ]


def summarise_measures(
    samples: Sequence[MeasureSample], look_of: Callable[[str], Look]
) -> tuple[MeasureSummary, ...]:
    return tuple(
        MeasureSummary(
            measure=sample.measure,
            system=sample.system,
            n=len(sample.cases),
            mean=sample.mean,
            interval=sample.interval(look_of(sample.system).alpha),
            median=float(np.median(values)),
            p95=round(float(np.quantile(values, 0.95)), 10),
        )
        for sample in samples
        if len(values := sample.outputs["value"].drop_nulls().to_numpy())
    )


def about_measure(sample: MeasureSample) -> dict[str, object]:
    counts = {"missing": sample.missing, "outputs": len(sample.outputs)}
    return {"system": sample.system, "measure": measure_title(sample.measure), **counts}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None

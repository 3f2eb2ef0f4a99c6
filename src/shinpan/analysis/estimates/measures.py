"""Measures, such as latency and cost: each system's values, and those of two systems side by side."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from shinpan.analysis.estimates.samples import groups_of
from shinpan.analysis.estimates.unpaired import in_shared_tasks, stratified
from shinpan.analysis.frames.judge_values import rounded_mean
from shinpan.analysis.frames.outputs import SystemOutputs, measure_names
from shinpan.judgments import MEASURE
from shinpan.result import Interval, MeasureSummary
from shinpan.stats.inference import Floats, Inference, effective_count, totals
from shinpan.stats.positive_values import infer_log_mean, infer_share, quantile_bounds
from shinpan.stats.sequential import Look
from shinpan.stats.two_samples import infer_unpaired_share
from shinpan.suite.rules import Rules

_FIRST = ("latency", "cost", "output_tokens")


@dataclass(frozen=True)
class MeasureSample:
    measure: str
    system: str
    outputs: pl.DataFrame  # `case`, `group`, `value` and `failed`: all that it made, and its slow failures
    seed: int

    @cached_property
    def cases(self) -> pl.DataFrame:
        """Those with a value, which is the mean of their trials."""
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
        """Of single outputs, with its bounds. A case's trials share the weight of one."""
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
        return totals(np.ones(len(self.cases)), groups_of(self.cases))


@dataclass(frozen=True)
class MeasurePair:
    old: MeasureSample
    new: MeasureSample

    @cached_property
    def cases(self) -> pl.DataFrame:
        theirs = self.old.cases.select("case", old="value")
        return self.new.cases.join(theirs, on="case", maintain_order="left")

    @property
    def means(self) -> tuple[float | None, float | None]:
        old, new = self.cases.select(pl.col("old", "value").mean()).row(0)
        return old, new

    @property
    def units(self) -> int:
        return len(totals(np.ones(len(self.cases)), groups_of(self.cases)))

    @cached_property
    def share(self) -> Inference | None:
        old, new = self.cases["old"].to_numpy(), self.cases["value"].to_numpy()
        return infer_share(old, new, groups_of(self.cases), self.new.seed)


@dataclass(frozen=True)
class UnpairedMeasures(MeasurePair):
    """The same of different cases. Tasks weigh as in the baseline, or harder traffic would look slower."""

    tasks: pl.DataFrame  # of each `case`

    @cached_property
    def cases(self) -> pl.DataFrame:
        return self._sides[1]

    @property
    def means(self) -> tuple[float | None, float | None]:
        if self.cases.is_empty():
            return None, None
        old, new = map(stratified, self._sides)
        return float(old.shares @ old.means), float(old.shares @ new.means)

    @property
    def units(self) -> int:
        return min(len(totals(np.ones(len(side)), groups_of(side))) for side in self._sides)

    @cached_property
    def share(self) -> Inference | None:
        return None if self.cases.is_empty() else infer_unpaired_share(*map(stratified, self._sides))

    @cached_property
    def _sides(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        tasks = self.tasks.select("case", "task")
        old, new = (each.cases.join(tasks, on="case", maintain_order="left") for each in (self.old, self.new))
        return in_shared_tasks(old, new)


def measure_samples(outputs: SystemOutputs, systems: Sequence[str], rules: Rules) -> list[MeasureSample]:
    """By measure, the baseline first. A system has each that it gave values for, or that is gated."""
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

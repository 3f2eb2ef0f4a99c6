"""A candidate against the baseline where each has its own cases. Tasks weigh as they do in the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from shinpan.analysis.estimates.samples import Sample, groups_of
from shinpan.analysis.frames.judge_values import DIGITS
from shinpan.result import Unpaired
from shinpan.stats.inference import Inference
from shinpan.stats.prediction_powered import Corrected
from shinpan.stats.two_samples import Stratified, at_equal_length, correct_difference, infer_difference

NO_TASK = ""
_FEWEST_FOR_LENGTH = 10
TASK = pl.col("task").cast(pl.String).fill_null(NO_TASK)


def in_shared_tasks(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The cases of the tasks in which both have a `value`, with that task's number as `stratum`."""
    first, second = (set(each.drop_nulls("value").select(TASK).to_series()) for each in (old, new))
    numbers = {task: number for number, task in enumerate(sorted(first & second))}
    stratum = TASK.replace_strict(numbers, default=None, return_dtype=pl.Int64)
    return old.with_columns(stratum=stratum).drop_nulls("stratum"), new.with_columns(
        stratum=stratum
    ).drop_nulls("stratum")


def stratified(cases: pl.DataFrame) -> Stratified:
    return Stratified(cases["value"].to_numpy(), cases["stratum"].to_numpy(), groups_of(cases))


@dataclass(frozen=True)
class UnpairedSample(Sample):
    """`cases` are the candidate's, and their values are its own scores."""

    baseline: Sample  # its `worst` is what would be worst for the candidate

    @property
    def sides(self) -> tuple[Sample, Sample]:
        return self.baseline, Sample(self.system, self.quantity, self.task, self.cases, self.seed)

    @cached_property
    def mean(self) -> float | None:
        if not len(self._judged[0]):
            return None
        old, new = map(stratified, self._judged)
        return round(float(old.shares @ (new.means - old.means)), DIGITS)

    @cached_property
    def units(self) -> int:
        return min(self.reweighted_units, *(side.units for side in self.sides))

    @cached_property
    def reweighted_units(self) -> int:
        """What the candidate's cases are worth, where a few of them must stand for much of the baseline."""
        if not len(self._judged[0]):
            return 0
        old, new = map(stratified, self._judged)
        return round(1 / float((old.shares**2 / new.units).sum()))

    @property
    def effective_units(self) -> float:
        return min(self.sides[1].effective_units, self.reweighted_units)

    @cached_property
    def labelled(self) -> int:
        return min(cases["label"].count() for cases in self._shared)

    @property
    def noise(self) -> float:
        return sum(side.noise for side in self.sides)

    @cached_property
    def plain(self) -> Inference | None:
        old, new = map(stratified, self._judged)
        return infer_difference(old, new, self.quantity.step) if len(old.values) else None

    def corrected_by(self, fewest_labels: int) -> Corrected | None:
        """A label counts though the judge gave no answer. A crash has no label, so then this is None."""
        if self.labelled < fewest_labels:
            return None
        filled = pl.col("value").fill_null(pl.col("value").mean().over("stratum"))
        old, new = (stratified(cases.with_columns(filled)) for cases in self._shared)
        first, second = (cases["label"].to_numpy() for cases in self._shared)
        return (
            None
            if self.cases["failed"].sum()
            else correct_difference(old, new, (first, second), self.quantity.step)
        )

    @cached_property
    def controlled(self) -> Inference | None:
        first, second = (np.asarray(cases["candidate_length"], dtype=np.float64) for cases in self._judged)
        if min(len(first), len(second)) < _FEWEST_FOR_LENGTH or np.isnan(first.sum() + second.sum()):
            return None
        old, new = map(stratified, self._judged)
        return at_equal_length(old, new, (first, second), self.quantity.step)

    @cached_property
    def worst_case(self) -> "UnpairedSample | None":
        old, new = (side.worst_case for side in self.sides)
        if old is None and new is None:
            return None
        return replace(self, cases=(new or self).cases, baseline=old or self.baseline)

    @property
    def changed(self) -> int:
        return len(self.cases)

    @cached_property
    def without_failures(self) -> None:
        return None

    def lone_tasks(self, side: int) -> pl.Series:
        """The task of each of a side's cases whose task the other side lacks. Side 0 is the baseline."""
        tasks = self.sides[side].cases.select(TASK).to_series()
        return tasks.filter(~tasks.is_in(self._shared[side].select(TASK).to_series().implode()))

    @property
    def summary(self) -> Unpaired:
        old, new = (side.mean for side in self.sides)
        raw = None if old is None or new is None else round(new - old, DIGITS)
        is_mixed = any(len(side.cases.select(TASK.unique())) > 1 for side in self.sides)
        first, second = (
            tuple(self.lone_tasks(side).unique().sort()) if self.n and self.baseline.n else ()
            for side in (0, 1)
        )
        return Unpaired(
            baseline_n=self.baseline.n,
            raw=raw,
            mix=round(raw - self.mean, DIGITS)
            if is_mixed and raw is not None and self.mean is not None
            else None,
            baseline_tasks=first,
            candidate_tasks=second,
        )

    @cached_property
    def _shared(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return in_shared_tasks(self.baseline.cases, self.cases)

    @cached_property
    def _judged(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return self._shared[0].drop_nulls("value"), self._shared[1].drop_nulls("value")


def unpaired_samples(candidates: Sequence[Sample], baseline: Sequence[Sample]) -> list[Sample]:
    """From each system's own samples. A criterion that only one side has stays, with no estimate."""
    theirs = {(each.quantity, each.task): each for each in baseline}
    own = {(each.system, each.quantity, each.task): each for each in candidates}
    found: list[Sample] = []
    for system in dict.fromkeys(each.system for each in candidates):
        for quantity, task in dict.fromkeys((*(key[1:] for key in own if key[0] == system), *theirs)):
            old, new = theirs.get((quantity, task)), own.get((system, quantity, task))
            if not baseline or (task is not None and not (old and new)):
                continue
            none = baseline[0].cases.clear()
            old = old or replace(baseline[0], quantity=quantity, cases=none)
            found.append(UnpairedSample(system, quantity, task, new.cases if new else none, old.seed, old))
    return found

"""A sample of cases and its estimates, on one criterion: a system's scores, or a difference between two."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shinpan.analysis.labels import MIN_LABELS
from shinpan.analysis.outputs import with_matched_failures
from shinpan.analysis.quantities import Quantity
from shinpan.analysis.values import DIGITS, CaseValues, baseline_scores
from shinpan.judgments import CodedJudgments, columns
from shinpan.result import Estimate, Interval, Unpaired
from shinpan.stats.corrections import (
    Corrected,
    at_equal_length,
    controlled_across_cases,
    controlled_difference,
    controlled_win_rate,
    correct_difference,
    correct_mean,
)
from shinpan.stats.inference import (
    Floats,
    Groups,
    Inference,
    Look,
    binomial_upper_bound,
    effective_count,
    infer_mean,
    totals,
    with_settled_cases,
)
from shinpan.stats.unpaired import Stratified, infer_difference
from shinpan.suite.schema import Rules

NO_TASK = ""
_TASK = pl.col("task").cast(pl.String).fill_null(NO_TASK)
_FEWEST_FOR_LENGTH = 10
_LENGTHS = ("baseline_length", "candidate_length")
_FAILED = pl.col("failed").fill_null(0)

SampleCases = pl.DataFrame  # the columns of CaseValues that estimates need
SAMPLE_SCHEMA = columns(
    name="tie_reason task",
    number="case group baseline_length candidate_length",
    real="value worst whole_loss label baseline_value candidate_value noise failed",
    flag="identical",
)


@dataclass(frozen=True)
class Sample:
    system: str
    quantity: Quantity
    task: str | None
    cases: SampleCases  # missing ones too
    seed: int

    @property
    def sides(self) -> tuple["Sample", ...]:
        """The baseline's sample and the candidate's where they are unpaired, and else this one alone."""
        return (self,)

    @cached_property
    def n(self) -> int:
        return self.cases["value"].count()

    @cached_property
    def values(self) -> Floats:
        return self._known("value")

    @cached_property
    def mean(self) -> float | None:
        return round(float(self.values.mean()), DIGITS) if self.n else None

    @cached_property
    def units(self) -> int:
        """The number of groups, or of cases where there are none."""
        return self.n if self._groups is None else len(np.unique(self._groups))

    @property
    def effective_units(self) -> float:
        """What the units are worth, which is less than their number where groups differ in size."""
        return effective_count(totals(np.ones(self.n), self._groups)) if self.n else 0.0

    @cached_property
    def labelled(self) -> int:
        return self.cases["label"].count()

    @property
    def noise(self) -> float:
        """The part of the estimate's variance that comes from the judge differing between repeats."""
        return float(np.nansum(self._known("noise"))) / max(self.n, 1) ** 2

    @cached_property
    def plain(self) -> Inference | None:
        return infer_mean(self.values, self.quantity.step, self._groups, self.seed)

    @cached_property
    def corrected(self) -> Corrected | None:
        return self.corrected_by(MIN_LABELS)

    def corrected_by(self, fewest_labels: int) -> Corrected | None:
        """Estimate for all the cases. A label counts whether or not the judge answered."""
        if self.labelled < fewest_labels or self.mean is None:
            return None
        if made := self.without_failures:
            found = made.corrected_by(fewest_labels)
            inference = self._with_failures(found.inference) if found else None
            return replace(found, inference=inference) if found and inference else None
        judged = self.cases["value"].fill_null(self.mean).to_numpy()
        return correct_mean(judged, self.cases["label"].to_numpy(), self.quantity.step, groups_of(self.cases))

    @property
    def best(self) -> Inference | None:
        """The estimate as corrected by people if there are enough labels, and else the judge's."""
        return self.corrected.inference if self.corrected else self.plain

    @cached_property
    def controlled(self) -> Inference | None:
        """The estimate at equal length, by a fit on the outputs that changed.

        Identical ones would pin the fit at no difference, and put a loss in the others down to length.
        """
        if made := self.without_failures:
            return made.controlled and self._with_failures(made.controlled)
        old, new = map(self._known, _LENGTHS)
        if np.isnan(old + new).any():
            return None
        quantity, values, groups = self.quantity, self.values, self._groups
        if (old == new).all():
            return self.plain
        changed = (old != new) | (values != quantity.even)
        control = controlled_win_rate if quantity.kind == "verdict" else controlled_difference
        of_changed = None if groups is None else groups[changed]
        fit = control(values[changed], old[changed], new[changed], quantity.step, of_changed, self.seed)
        if fit is None or changed.all():
            return fit
        return with_settled_cases(fit, changed.astype(np.float64), quantity.even * ~changed, groups)

    @cached_property
    def controlled_across_cases(self) -> Inference | None:
        """The estimate at equal length, by how paired scores follow length from one case to another."""
        if self.plain is None or self.quantity.kind == "verdict" or len(self.sides) > 1:
            return None
        if made := self.without_failures:
            return made.controlled_across_cases and self._with_failures(made.controlled_across_cases)
        old = self._known("baseline_value")
        return controlled_across_cases(self.plain, (old, old + self.values), self.lengths)

    @cached_property
    def worst_case(self) -> "Sample | None":
        """The sample had all that is missing gone as badly as it could, if that changes anything."""
        cases = self._with_unjudged
        if cases["worst"].equals(cases["value"]):
            return None
        lengths = (pl.coalesce(name, *_LENGTHS) for name in _LENGTHS)
        return replace(self, cases=cases.with_columns(*lengths, value="worst"))

    @property
    def gaps(self) -> int:
        """How many cases the worst case fills in."""
        filled = (side._with_unjudged for side in self.sides)
        return sum(int(cases["worst"].ne_missing(cases["value"]).sum()) for cases in filled)

    @cached_property
    def _with_unjudged(self) -> SampleCases:
        """A few cases that lack both scores say nothing of the candidate. Many could hide a loss."""
        if not self.cases["worst"].null_count():
            return self.cases
        unjudged = self.cases["worst"].is_null() & ~self.cases["identical"].fill_null(False)
        if unjudged.sum() <= round(self.quantity.most_unjudged * len(self.cases), DIGITS) or self.corrected:
            return self.cases
        whole_loss = pl.col("whole_loss").fill_null(-self.quantity.sign * self.quantity.span)
        return self.cases.with_columns(worst=pl.when(unjudged).then(whole_loss).otherwise("worst"))

    @property
    def lengths(self) -> tuple[Floats, Floats]:
        """The lengths of the baseline's outputs and of the candidate's. An unknown one is NaN."""
        if len(self.sides) > 1:
            return self.sides[0]._known("candidate_length"), self._known("candidate_length")
        return self._known("baseline_length"), self._known("candidate_length")

    @property
    def changed(self) -> int:
        return len(self.cases) - int(self.cases["identical"].sum())

    def most_changed(self, alpha: float) -> float:
        """Return the upper bound on the share of cases in which the two outputs differ."""
        units = effective_count(unit_sizes(self.cases))
        return binomial_upper_bound(self.changed / len(self.cases), units, alpha)

    @cached_property
    def without_failures(self) -> "Sample | None":
        """The sample of the outputs that were made. A failure has no length, and nothing to label."""
        if not self.cases["failed"].sum():
            return None
        made = (pl.col("value") - self._lost_to_failures) / (1 - _FAILED)
        return replace(self, cases=self.cases.filter(_FAILED < 1).with_columns(value=made, failed=None))

    def _with_failures(self, of_made: Inference) -> Inference | None:
        shares, lost = self.cases.select(made=1 - _FAILED, lost=self._lost_to_failures).to_numpy().T
        return with_settled_cases(of_made, shares, lost, groups_of(self.cases))

    @property
    def _lost_to_failures(self) -> pl.Expr:
        """The failed trials' part of a case's value."""
        worst = pl.lit(self.quantity.worst_and_best[0])
        if self.quantity.kind == "score" and self.cases["baseline_value"].count():
            worst -= pl.col("baseline_value").fill_null(self.quantity.worst_and_best[1])
        if self.quantity.underflow:  # each case has a lowest score of its own
            worst = pl.when(_FAILED == 1).then(pl.coalesce("value", worst)).otherwise(worst)
        return _FAILED * worst

    @cached_property
    def _groups(self) -> Groups | None:
        return groups_of(self.cases.filter(self._has_value)) if self.cases["group"].count() else None

    @cached_property
    def _has_value(self) -> NDArray[np.bool_]:
        return np.asarray(np.isfinite(self.cases["value"].to_numpy()))

    def _known(self, column: str) -> Floats:
        """Return a column for the cases that have a value, with NaN for a null."""
        return np.asarray(self.cases[column], dtype=np.float64)[self._has_value]


@dataclass(frozen=True)
class UnpairedSample(Sample):
    """A candidate against the baseline where each has its own cases. Tasks weigh as in the baseline.

    `cases` are the candidate's, and their values are its own scores.
    """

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
        """Correct by labels, even where the judge gave no answer. A crash has no label, and rules it out."""
        if self.labelled < fewest_labels or self.cases["failed"].sum():
            return None
        filled = pl.col("value").fill_null(pl.col("value").mean().over("stratum"))
        old, new = (stratified(cases.with_columns(filled)) for cases in self._shared)
        first, second = (cases["label"].to_numpy() for cases in self._shared)
        return correct_difference(old, new, (first, second), self.quantity.step)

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
        """Return the task of each of a side's cases whose task the other side lacks. 0 is the baseline."""
        tasks = self.sides[side].cases.select(_TASK).to_series()
        return tasks.filter(~tasks.is_in(self._shared[side].select(_TASK).to_series().implode()))

    @property
    def summary(self) -> Unpaired:
        old, new = (side.mean for side in self.sides)
        raw = None if old is None or new is None else round(new - old, DIGITS)
        is_mixed = any(len(side.cases.select(_TASK.unique())) > 1 for side in self.sides)
        first, second = (
            tuple(self.lone_tasks(side).unique().sort()) if self.n and self.baseline.n else ()
            for side in (0, 1)
        )
        mix = (
            round(raw - self.mean, DIGITS) if is_mixed and raw is not None and self.mean is not None else None
        )
        return Unpaired(
            baseline_n=self.baseline.n, raw=raw, mix=mix, baseline_tasks=first, candidate_tasks=second
        )

    @cached_property
    def _shared(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return in_shared_tasks(self.baseline.cases, self.cases)

    @cached_property
    def _judged(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        return self._shared[0].drop_nulls("value"), self._shared[1].drop_nulls("value")


def samples_of(
    cases: CaseValues, quantities: Sequence[Quantity], seed: int, *, by_task: bool = False
) -> list[Sample]:
    """Split the cases by system, then in the order of the quantities, then by task."""
    place, names = {quantity.key: index for index, quantity in enumerate(quantities)}, SAMPLE_SCHEMA.names()
    parts = cases.partition_by("candidate", "kind", "criterion", *(["task"] if by_task else []), as_dict=True)
    found = [
        Sample(system, quantities[place[kind, criterion]], task[0] if task else None, rows[names], seed)
        for (system, kind, criterion, *task), rows in parts.items()
        if None not in (system, kind, criterion, *task)
    ]
    return sorted(found, key=lambda each: (each.system, place[each.quantity.key], each.task))


def differences(
    table: CodedJudgments,
    scores: CaseValues,
    pairs: CaseValues,
    quantities: Sequence[Quantity],
    rules: Rules,
    *,
    by_task: bool = False,
) -> list[Sample]:
    """Set each candidate against the baseline: case by case or, with `paired: false`, on its own cases."""
    split = partial(samples_of, quantities=quantities, seed=rules.seed, by_task=by_task)
    if rules.paired or rules.baseline is None:
        return split(pairs)
    found: list[Sample] = []
    for name in sorted(set(scores["candidate"].unique()) - {None, rules.baseline}):
        baseline = baseline_scores(with_matched_failures(table, rules.baseline, name), scores, quantities)
        found += _unpaired(name, split(scores.filter(candidate=name)), split(baseline))
    return found


def _unpaired(system: str, own: Sequence[Sample], baseline: Sequence[Sample]) -> Iterator[UnpairedSample]:
    """Match the two sides' samples. A criterion that only one side has stays, with no estimate."""
    ours, theirs = ({(each.quantity, each.task): each for each in side} for side in (own, baseline))
    for quantity, task in ours | theirs if baseline else ():
        old, new = theirs.get((quantity, task)), ours.get((quantity, task))
        if task is None or (old and new):
            none = baseline[0].cases.clear()
            old = old or replace(baseline[0], quantity=quantity, cases=none)
            yield UnpairedSample(system, quantity, task, new.cases if new else none, old.seed, old)


def estimate_of(inference: Inference, look: Look, bounds: Interval, even: float | None = None) -> Estimate:
    """Return what a result shows of an inference. Values that cannot occur are cut off."""
    estimate, low, high = (
        min(max(value, bounds[0]), bounds[1])
        for value in (inference.estimate, *inference.interval(look.alpha))
    )
    p = None if even is None else look.allow_for_looks(inference.p(even))
    return Estimate(estimate=estimate, interval=(low, high), p=p)


def groups_of(cases: pl.DataFrame) -> Groups | None:
    """Number each case's group, if there are any groups. A case with no group is a group of its own."""
    if not cases["group"].count():
        return None
    groups, ids = (np.asarray(cases[name], dtype=np.float64) for name in ("group", "case"))
    return np.unique(np.where(np.isnan(groups), -ids, groups), return_inverse=True)[1]


def unit_sizes(cases: pl.DataFrame) -> Floats:
    """Count the cases in each group."""
    return totals(np.ones(len(cases)), groups_of(cases))


def in_shared_tasks(old: pl.DataFrame, new: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Keep the cases of the tasks in which both have a `value`, and number those tasks as `stratum`."""
    first, second = (set(each.drop_nulls("value").select(_TASK).to_series()) for each in (old, new))
    numbers = {task: number for number, task in enumerate(sorted(first & second))}
    stratum = _TASK.replace_strict(numbers, default=None, return_dtype=pl.Int64)
    old, new = (each.with_columns(stratum=stratum).drop_nulls("stratum") for each in (old, new))
    return old, new


def stratified(cases: pl.DataFrame) -> Stratified:
    return Stratified(cases["value"].to_numpy(), cases["stratum"].to_numpy(), groups_of(cases))

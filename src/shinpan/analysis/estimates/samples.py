"""A sample of cases and its estimates: a system's scores, or one comparison, on one criterion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from shinpan.analysis.frames.case_values import CaseValues
from shinpan.analysis.frames.human_labels import MIN_LABELS
from shinpan.analysis.frames.judge_values import DIGITS
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.frames.schemas import columns
from shinpan.result import Estimate, Interval
from shinpan.stats.inference import Floats, Groups, Inference, effective_count, infer_mean, totals
from shinpan.stats.length_control import controlled_across_cases, controlled_difference, controlled_win_rate
from shinpan.stats.prediction_powered import Corrected, correct_mean
from shinpan.stats.sequential import Look
from shinpan.stats.significance import binomial_upper_bound
from shinpan.stats.strata import with_settled_cases

_LENGTHS = ("baseline_length", "candidate_length")
_FAILED = pl.col("failed").fill_null(0)

SampleCases = pl.DataFrame  # the columns of CaseValues that estimates need
SAMPLE_SCHEMA = columns(
    name="tie_reason task",
    number="case group baseline_length candidate_length",
    real="value worst label baseline_value candidate_value noise failed",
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
        """Where two systems' own cases are compared, the baseline's and the candidate's."""
        return (self,)

    @cached_property
    def n(self) -> int:
        return self.cases["value"].count()

    @property
    def values(self) -> Floats:
        return self._known("value")

    @cached_property
    def mean(self) -> float | None:
        return round(float(self.values.mean()), DIGITS) if self.n else None

    @cached_property
    def units(self) -> int:
        """Groups, or cases where there are none."""
        return self.n if self._groups is None else len(np.unique(self._groups))

    @property
    def effective_units(self) -> float:
        """Fewer than `units` where the groups differ in size."""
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
        """Corrected by people where there are enough labels."""
        return self.corrected.inference if self.corrected else self.plain

    @cached_property
    def controlled(self) -> Inference | None:
        """At equal length, by a fit on the outputs that changed.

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
        """At equal length, by how paired scores follow length from one case to another."""
        if self.plain is None or self.quantity.kind == "verdict" or len(self.sides) > 1:
            return None
        if made := self.without_failures:
            return made.controlled_across_cases and self._with_failures(made.controlled_across_cases)
        old = self._known("baseline_value")
        return controlled_across_cases(self.plain, (old, old + self.values), self.lengths)

    @cached_property
    def worst_case(self) -> "Sample | None":
        """Had what is missing gone as badly as it could. None where that changes nothing."""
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
        unjudged = self.cases["worst"].is_null() & ~self.cases["identical"].fill_null(False)
        if unjudged.sum() <= round(self.quantity.most_unjudged * len(self.cases), DIGITS) or self.corrected:
            return self.cases
        whole_loss = -self.quantity.sign * self.quantity.span
        return self.cases.with_columns(worst=pl.when(unjudged).then(whole_loss).otherwise("worst"))

    @property
    def lengths(self) -> tuple[Floats, Floats]:
        """Those of the baseline's outputs and of the candidate's. An unknown one is NaN."""
        if len(self.sides) > 1:
            return self.sides[0]._known("candidate_length"), self._known("candidate_length")
        return self._known("baseline_length"), self._known("candidate_length")

    @property
    def changed(self) -> int:
        return len(self.cases) - int(self.cases["identical"].sum())

    def most_changed(self, alpha: float) -> float:
        """The upper bound on the share of cases in which the two outputs differ."""
        sizes = totals(np.ones(len(self.cases)), groups_of(self.cases))
        return binomial_upper_bound(self.changed / len(self.cases), effective_count(sizes), alpha)

    @cached_property
    def without_failures(self) -> "Sample | None":
        """Of the outputs that were made. A failure has no length, and nothing for people to label."""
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
        return _FAILED * worst

    @cached_property
    def _groups(self) -> Groups | None:
        return (
            groups_of(self.cases.filter(self.cases["value"].is_finite()))
            if self.cases["group"].count()
            else None
        )

    def _known(self, column: str) -> Floats:
        """Of the cases that have a value. A null is NaN."""
        return np.asarray(self.cases[column].filter(self.cases["value"].is_finite()), dtype=np.float64)


def groups_of(cases: pl.DataFrame) -> Groups | None:
    """A case with no group is a group of its own."""
    if not cases["group"].count():
        return None
    groups, ids = (np.asarray(cases[name], dtype=np.float64) for name in ("group", "case"))
    return np.unique(np.where(np.isnan(groups), -ids, groups), return_inverse=True)[1]


def samples_of(
    cases: CaseValues, quantities: Sequence[Quantity], seed: int, *, by_task: bool = False
) -> list[Sample]:
    """By system, then in the order of the quantities, then by task."""
    place = {quantity.key: index for index, quantity in enumerate(quantities)}
    keys = ["candidate", "kind", "criterion", *(["task"] if by_task else [])]
    parts = cases.drop_nulls(keys).select(*keys[:3], *SAMPLE_SCHEMA).partition_by(keys, as_dict=True)
    found = [
        Sample(
            system, quantities[place[kind, criterion]], task[0] if task else None, rows.drop(keys[:3]), seed
        )
        for (system, kind, criterion, *task), rows in parts.items()
    ]
    return sorted(found, key=lambda each: (each.system, place[each.quantity.key], each.task))


def estimate_of(inference: Inference, look: Look, bounds: Interval, even: float | None = None) -> Estimate:
    """What a result shows of an inference. Values that cannot occur are cut off."""
    estimate, low, high = (
        min(max(value, bounds[0]), bounds[1])
        for value in (inference.estimate, *inference.interval(look.alpha))
    )
    p = None if even is None else look.allow_for_looks(inference.p(even))
    return Estimate(estimate=estimate, interval=(low, high), p=p)

"""The estimates from one series of cases: a system's scores, or one comparison, on one criterion."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from shinpan.analysis.case_values import DIGITS
from shinpan.analysis.labels import MIN_LABELS
from shinpan.analysis.measures import Measure
from shinpan.result import Estimate, Interval
from shinpan.stats.inference import Floats, Groups, Inference, infer_mean
from shinpan.stats.length_control import controlled_difference, controlled_win_rate
from shinpan.stats.prediction_powered import Corrected, correct_mean
from shinpan.stats.sequential import Look

_LENGTHS = ("baseline_length", "candidate_length")
# Sorting by the numbers themselves makes every sum the same whatever the order of the rows.
_ORDER = ("value", "label", *_LENGTHS)


@dataclass(frozen=True)
class Reading:
    system: str
    measure: Measure
    task: str | None
    cases: pl.DataFrame  # missing ones too
    seed: int

    @cached_property
    def _known(self) -> pl.DataFrame:
        known = self.cases.select(*_ORDER, "id", "group").drop_nulls("value")
        return known.sort(*_ORDER, "group") if known["group"].count() else known.sort(_ORDER)

    @cached_property
    def values(self) -> Floats:
        return self._known["value"].to_numpy()

    @cached_property
    def _groups(self) -> Groups | None:
        if not self._known["group"].count():
            return None
        return self._known["group"].fill_null(self._known["id"]).rank("dense").cast(pl.Int64).to_numpy()

    @property
    def n(self) -> int:
        return len(self.values)

    @cached_property
    def units(self) -> int:
        """Groups, or cases where there are none."""
        return self.n if self._groups is None else int(self._groups.max())

    @property
    def mean(self) -> float | None:
        return round(float(self.values.mean()), DIGITS) if self.n else None

    @property
    def labelled(self) -> int:
        return self._known["label"].count()

    @property
    def noise(self) -> float:
        """The part of the estimate's variance that comes from the judge differing between repeats."""
        return round(float(self.cases["noise"].sum()), DIGITS - 4) / max(self.n, 1) ** 2

    @cached_property
    def plain(self) -> Inference | None:
        return infer_mean(self.values, self.measure.step, self._groups, self.seed)

    @cached_property
    def corrected(self) -> Corrected | None:
        if self.labelled < MIN_LABELS:
            return None
        return correct_mean(self.values, self._known["label"].to_numpy(), self.measure.step, self._groups)

    @property
    def best(self) -> Inference | None:
        """Corrected by people where there are enough labels."""
        return self.corrected.inference if self.corrected else self.plain

    @cached_property
    def controlled(self) -> Inference | None:
        if not self.n or any(self._known[name].has_nulls() for name in _LENGTHS):
            return None
        old, new = (self._known[name].cast(pl.Float64).to_numpy() for name in _LENGTHS)
        control = controlled_win_rate if self.measure.kind == "verdict" else controlled_difference
        return control(self.values, old, new, self.measure.step, self._groups, self.seed)


def readings(
    cases: pl.DataFrame, measures: Sequence[Measure], seed: int, *, by_task: bool = False
) -> list[Reading]:
    """By system, then in the order of the measures, then by task."""
    place = {measure.key: index for index, measure in enumerate(measures)}
    keys = ["candidate", "kind", "criterion", *(["task"] if by_task else [])]
    used = cases.select(*keys, *_ORDER, "id", "group", "baseline_value", "candidate_value", "noise")
    parts = used.drop_nulls(keys).partition_by(keys, as_dict=True, include_key=False)
    found = sorted(
        ((system, place[kind, name], task), rows) for (system, kind, name, *task), rows in parts.items()
    )
    return [
        Reading(system, measures[index], task[0] if task else None, rows, seed)
        for (system, index, task), rows in found
    ]


def estimate_of(inference: Inference, look: Look, bounds: Interval, even: float | None = None) -> Estimate:
    """What a result shows of an inference. Values that cannot occur are cut off."""
    estimate, low, high = (
        min(max(value, bounds[0]), bounds[1])
        for value in (inference.estimate, *inference.interval(look.alpha))
    )
    p = None if even is None else look.allow_for_looks(inference.p(even))
    return Estimate(estimate=estimate, interval=(low, high), p=p)

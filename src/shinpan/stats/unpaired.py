"""Compare samples of different cases, by a padded Welch interval with strata weighed as in the first."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shinpan.stats.inference import Floats, Groups, Inference, infer_linear


@dataclass(frozen=True)
class Stratified:
    """A sample in which every stratum has a case."""

    values: Floats
    strata: NDArray[np.int64]  # numbered from 0
    groups: Groups | None = None

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.strata).astype(np.float64)

    @cached_property
    def means(self) -> Floats:
        return np.asarray(np.bincount(self.strata, self.values) / self.counts)

    @property
    def shares(self) -> Floats:
        return self.counts / len(self.values)

    @property
    def deviations(self) -> Floats:
        return self.values - self.means[self.strata]

    @cached_property
    def units(self) -> Floats:
        """Count each stratum's groups, or its cases where there are none."""
        if self.groups is None:
            return self.counts
        return np.bincount(np.unique([self.strata, self.groups], axis=1)[0]).astype(np.float64)


def infer_difference(old: Stratified, new: Stratified, step: float) -> Inference | None:
    """Estimate `new` less `old`. With one stratum and no `step`, this is Welch's test, plus skewness."""
    first, second = (weighted_mean(side, old.shares, step) for side in (old, new))
    return first and second and difference_of(first, second, mix_error(old, new.means - old.means))


def weighted_mean(side: Stratified, shares: Floats, step: float) -> Inference | None:
    """Estimate a sample's mean with its strata in the given shares.

    Each stratum is padded by itself, since a heavy one may hold only a few cases, and all of them ties.
    """
    estimate, units = float(shares @ side.means), side.units
    count = len(side.values) if side.groups is None else len(np.unique(side.groups))
    # A stratum's own mean has taken up some of its spread, and all of it where it has one unit.
    regained = np.sqrt(units / np.maximum(units - 1, 1) * (count - 1) / count)[side.strata]
    residuals = np.where(units[side.strata] > 1, side.deviations * regained, side.values - side.values.mean())
    weights = (shares / side.counts)[side.strata]
    found = infer_linear(estimate, weights, residuals, 0.0, side.groups, seed=None)
    padding = step**2 * float((shares**2 / units / np.maximum(units - 1, 1)).sum())
    return found and replace(found, error=math.sqrt(found.error**2 + padding))


def difference_of(first: Inference, second: Inference, further_error: float = 0.0) -> Inference:
    """Subtract `first` from `second`, which are independent, with Satterthwaite's degrees of freedom."""
    error = math.hypot(first.error, second.error, further_error)
    old, new = first.error / error, second.error / error
    down, up = (second.skews[side] * new**3 + first.skews[1 - side] * old**3 for side in (0, 1))
    freedom = (old**2 + new**2) ** 2 / (old**4 / first.freedom + new**4 / second.freedom)
    return Inference(round(second.estimate - first.estimate, 10), error, freedom, skews=(down, up))


def mix_error(old: Stratified, changes: Floats) -> float:
    """Return the error from the strata's shares being a sample too, where strata changed unequally."""
    spread = changes - old.shares @ changes
    return math.sqrt(float(old.shares @ spread**2) / float(old.units.sum()))

"""Two samples of different cases: a padded Welch interval, with each stratum weighed as in the first."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shinpan.stats.inference import Floats, Groups, Inference, infer_linear
from shinpan.stats.positive_values import with_unseen_tail
from shinpan.stats.prediction_powered import Corrected, correct_mean


@dataclass(frozen=True)
class Stratified:
    """One sample. Every stratum has a case."""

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
        """In each stratum: its groups, or its cases."""
        if self.groups is None:
            return self.counts
        return np.bincount(np.unique([self.strata, self.groups], axis=1)[0]).astype(np.float64)


def infer_difference(old: Stratified, new: Stratified, step: float) -> Inference | None:
    """With one stratum and no `step`, this is Welch's test, but for its allowance for skewness."""
    first, second = (weighted_mean(side, old.shares, step) for side in (old, new))
    return first and second and difference_of(first, second, _mix_error(old, new.means - old.means))


def infer_unpaired_share(old: Stratified, new: Stratified) -> Inference | None:
    """The share of `new` in the two means, which maps onto their ratio. No value is under zero."""
    before, after = (float(old.shares @ side.means) for side in (old, new))
    before, after = (before, after) if before + after else (1.0, 1.0)
    total = before + after
    first, second = (weighted_mean(side, old.shares, total / 2) for side in (old, new))
    if first is None or second is None:
        return None
    first, second = (
        replace(with_unseen_tail(each) if np.ptp(side.values) else each, error=each.error * other / total**2)
        for each, side, other in ((first, old, after), (second, new, before))
    )
    mix = _mix_error(old, (before * new.means - after * old.means) / total**2)
    return replace(difference_of(first, second, mix), estimate=after / total)


def correct_difference(
    old: Stratified, new: Stratified, labels: tuple[Floats, Floats], step: float
) -> Corrected | None:
    """What people would say of the difference. Each sample's `labels` are NaN outside their random sample."""
    first, second = (
        _corrected_mean(side, own, old.shares, step) for side, own in zip((old, new), labels, strict=True)
    )
    if first is None or second is None:
        return None
    inference = difference_of(first.inference, second.inference, _mix_error(old, new.means - old.means))
    removable = sum(each.label_share * each.inference.error**2 for each in (first, second))
    return Corrected(inference, first.labels_saved + second.labels_saved, removable / inference.error**2)


def at_equal_length(
    old: Stratified, new: Stratified, lengths: tuple[Floats, Floats], step: float
) -> Inference | None:
    """By one slope on the logarithm of length, fitted within each sample's strata."""
    sizes = [replace(side, values=np.log1p(own)) for side, own in zip((old, new), lengths, strict=True)]
    spread, noise = (np.concatenate([each.deviations for each in pair]) for pair in (sizes, (old, new)))
    gap, squares = float(old.shares @ (sizes[1].means - sizes[0].means)), float(spread @ spread)
    if squares < 1e-12:
        return infer_difference(old, new, step) if abs(gap) < 1e-12 else None
    slope = float(spread @ noise) / squares
    first, second = (
        replace(side, values=side.values - slope * size.values)
        for side, size in zip((old, new), sizes, strict=True)
    )
    found = infer_difference(first, second, step)
    slope_error = (
        math.sqrt(float(np.square(spread * (noise - slope * spread)).sum()) + step**2 * squares / len(spread))
        / squares
    )
    return found and replace(found, error=math.hypot(found.error, gap * slope_error))


def weighted_mean(side: Stratified, shares: Floats, step: float) -> Inference | None:
    """Each stratum is padded by itself, since a heavy one may hold only a few cases, and all of them ties."""
    estimate, units = float(shares @ side.means), side.units
    count = len(side.values) if side.groups is None else len(np.unique(side.groups))
    # A stratum's own mean has taken up some of its spread, and all of it where it has one unit.
    regained = np.sqrt(units / np.maximum(units - 1, 1) * (count - 1) / count)[side.strata]
    residuals = np.where(units[side.strata] > 1, side.deviations * regained, side.values - side.values.mean())
    weights = (shares / side.counts)[side.strata]
    found = infer_linear(estimate, weights, residuals, 0.0, side.groups, seed=0)
    padding = step**2 * float((shares**2 / units / np.maximum(units - 1, 1)).sum())
    return found and replace(found, error=math.sqrt(found.error**2 + padding), resamples=None)


def difference_of(first: Inference, second: Inference, further_error: float = 0.0) -> Inference:
    """`second` less `first`, which are independent, with Satterthwaite's degrees of freedom."""
    error = math.hypot(first.error, second.error, further_error)
    old, new = first.error / error, second.error / error
    down, up = (second.skews[side] * new**3 + first.skews[1 - side] * old**3 for side in (0, 1))
    freedom = (old**2 + new**2) ** 2 / (old**4 / first.freedom + new**4 / second.freedom)
    return Inference(round(second.estimate - first.estimate, 10), error, freedom, skews=(down, up))


def _mix_error(old: Stratified, changes: Floats) -> float:
    """The strata's shares are a sample too, which matters where they have changed by different amounts."""
    spread = changes - old.shares @ changes
    return math.sqrt(float(old.shares @ spread**2) / float(old.units.sum()))


def _corrected_mean(side: Stratified, labels: Floats, shares: Floats, step: float) -> Corrected | None:
    """People correct each case's distance from the judge's mean for its stratum."""
    weights, centre = (shares / side.shares)[side.strata], side.means[side.strata]
    stretch = math.sqrt(float(np.square(weights).mean()))
    found = correct_mean(weights * side.deviations, weights * (labels - centre), step * stretch, side.groups)
    if found is None:
        return None
    return replace(
        found,
        inference=replace(found.inference, estimate=found.inference.estimate + float(shares @ side.means)),
    )

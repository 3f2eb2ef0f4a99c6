"""Ratios, means and quantiles of values with no upper bound, such as latencies and costs."""

import math
from dataclasses import replace

import numpy as np
from scipy.special import betaincinv

from shinpan.stats.inference import HARMLESS_SKEW, Floats, Groups, Inference, infer_linear
from shinpan.stats.unpaired import Stratified, difference_of, mix_error, weighted_mean

# The samples whose mean is too low are those that missed the tail, so their skewness is too low as well.
# With this factor, the upper bound is wrong under 5% of the time for a lognormal of sigma 1.5, or Pareto 2.
_UNSEEN_TAIL = 3


def infer_share(old: Floats, new: Floats, groups: Groups | None = None, seed: int = 0) -> Inference | None:
    """Estimate the share of `new` in the two totals, which maps onto their ratio but is always finite.

    Each case weighs as much as its values, so a few very large ones leave few degrees of freedom.
    """
    both = old + new
    if not both.any():
        return infer_linear(0.5, np.full(len(both), 1 / max(len(both), 1)), both, 0.25, groups, seed)
    some, share = both > 0, float(new.sum() / both.sum())
    step = share * (1 - share) or 0.25  # as far as one case moves it when its value doubles
    residuals = new[some] / both[some] - share
    return infer_linear(
        share, both[some] / both.sum(), residuals, step, None if groups is None else groups[some], seed
    )


def infer_unpaired_share(old: Stratified, new: Stratified) -> Inference | None:
    """Estimate the share of `new` in the means of two samples of different cases. No value is negative."""
    before, after = (float(old.shares @ side.means) for side in (old, new))
    before, after = (before, after) if before + after else (1.0, 1.0)
    total = before + after
    first, second = (weighted_mean(side, old.shares, total / 2) for side in (old, new))
    if first is None or second is None:
        return None
    first, second = (
        replace(_with_unseen_tail(each) if np.ptp(side.values) else each, error=each.error * other / total**2)
        for each, side, other in ((first, old, after), (second, new, before))
    )
    mix = mix_error(old, (before * new.means - after * old.means) / total**2)
    return replace(difference_of(first, second, mix), estimate=after / total)


def as_ratio(share: float) -> float:
    return round(max(share, 0) / (1 - share), 8) if share < 1 else math.inf


def as_share(ratio: float) -> float:
    return ratio / (1 + ratio)


def infer_log_mean(values: Floats, groups: Groups | None = None, seed: int = 0) -> Inference | None:
    """Estimate the logarithm of a positive mean. On that scale the interval reaches further up than down."""
    mean = float(values.mean())
    weights = np.full(len(values), 1 / len(values))
    found = infer_linear(math.log(mean), weights, values / mean - 1, 1.0, groups, seed)
    return _with_unseen_tail(found) if found and np.ptp(values) else found


def quantile_bounds(
    values: Floats, weights: Floats, quantile: float, units: float, alpha: float
) -> tuple[float, float, float]:
    """Return the quantile, and the order statistics that bound it by the binomial law on `units` draws.

    The upper one is infinite where there are too few to bound so high a quantile.
    """
    order = np.argsort(values, kind="stable")
    ordered = np.append(values[order], math.inf)
    through = np.minimum(np.cumsum(weights[order]) / weights.sum(), 1).round(10)  # the share up to each value
    at_most = betaincinv(through * units + 1, np.maximum((1 - through) * units, 1e-12), 1 - alpha / 2)
    at_least = betaincinv(through * units, (1 - through) * units + 1, alpha / 2)
    lowest = 0.0 if (1 - quantile) ** units > alpha / 2 else float(ordered[np.argmax(at_most >= quantile)])
    highest = float(ordered[np.searchsorted(at_least, quantile)])
    return float(ordered[np.searchsorted(through, quantile)]), lowest, highest


def _with_unseen_tail(found: Inference) -> Inference:
    down, up = found.skews
    return replace(found, skews=(down, up and _UNSEEN_TAIL * (up + HARMLESS_SKEW)))

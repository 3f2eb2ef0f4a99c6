"""An estimate with its uncertainty, from which intervals and p-values at any level are read."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

Floats = NDArray[np.float64]
Groups = NDArray[np.int64]  # for each case, the number of the group that it is resampled with

ALPHA = 0.05
RESAMPLES = 2000
_DIGITS = 10  # so that a resample that equals the null value does so exactly
_BINS = 200
# Below this skewness of the estimate, a percentile bound lies inside the t bound or within 2.4% of its
# half-width (Cornish-Fisher), which is less than the noise of 2,000 resamples.
HARMLESS_SKEW = 0.1
# Values that are all the same hide their skewness. Taking it as this, on both sides, gives about the exact
# binomial bound on how often a value one step away occurs.
_UNSEEN_SKEW = 0.9


@dataclass(frozen=True)
class Inference:
    """On each side, the wider of a padded t interval and a percentile bootstrap one.

    A skewed sample tends to have missed some of its long tail, and then its error is too small as well. So
    the t interval reaches further on that side, by the Cornish-Fisher term of a studentised mean.
    """

    estimate: float
    error: float  # the padded standard error
    freedom: float
    resamples: Floats | None = None  # sorted
    skews: tuple[float, float] = (0.0, 0.0)  # towards lower values, and towards higher ones

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        t = -float(stdtrit(self.freedom, alpha / 2))
        down, up = ((t + skew * (2 * t**2 + 1) / 6) * self.error for skew in self.skews)
        low, high = self.estimate - down, self.estimate + up
        if self.resamples is None:
            return low, high
        outside = math.ceil(alpha / 2 * RESAMPLES) - 1
        return min(low, float(self.resamples[outside])), max(high, float(self.resamples[-1 - outside]))

    def p(self, null: float = 0.0) -> float:
        """Two-sided, and under alpha exactly when `interval(alpha)` leaves out the null value."""
        skew = self.skews[null > self.estimate]
        distance = max(abs(self.estimate - null) / self.error - skew / 6, 0)
        tail = float(stdtr(self.freedom, -2 * distance / (1 + math.sqrt(1 + 4 * skew * distance / 3))))
        if self.resamples is not None:
            tail = max(tail, float(min((self.resamples <= null).mean(), (self.resamples >= null).mean())))
        return min(1.0, 2 * tail)

    def error_towards(self, sign: int) -> float:
        """The error of a symmetric interval that reaches as far on the side of `sign`."""
        return self.error * (1 + 0.75 * self.skews[sign > 0])


def infer_mean(values: Floats, step: float, groups: Groups | None = None, seed: int = 0) -> Inference | None:
    """The mean of the cases' values, or None with fewer than two cases or groups."""
    if len(values) < 2:
        return None
    mean = float(values.mean())
    weights = np.full(len(values), 1 / len(values))
    return infer_linear(mean, weights, values - mean, step, groups, seed)


def infer_linear(
    estimate: float, weights: Floats, residuals: Floats, step: float, groups: Groups | None, seed: int
) -> Inference | None:
    """An estimate whose error is the weighted sum of the cases' residuals.

    The variance is the leave-one-group-out jackknife's, which for a plain mean is the t test's. Its sum of
    squares gains one squared `step`, so that a sample of ties does not claim certainty.
    """
    shares, errors = totals(np.abs(weights), groups), totals(weights * residuals, groups)
    count = len(shares)
    if count < 2:
        return None
    kept = 1 - shares / shares.sum()
    squares = float(np.square(errors / kept).sum()) * (count - 1) / count
    padding = step**2 * float(np.square(shares).sum()) / (count - 1)
    varies = float(np.ptp(errors)) > 1e-15
    skew = _skew(errors) if varies else 0.0
    resamples = _resample(errors, seed) if abs(skew) > HARMLESS_SKEW else None
    error = math.sqrt(squares + padding)
    skews = [_long_tails(skew) if varies else (_UNSEEN_SKEW, _UNSEEN_SKEW)]
    if varies and groups is not None:
        skews.append(_long_tails_of_groups(errors[shares > 0], shares[shares > 0], error))
    down, up = map(max, zip(*skews, strict=True))
    return Inference(
        estimate=round(estimate, _DIGITS),
        error=error,
        freedom=max(effective_count(shares) - 1, 1),
        resamples=None if resamples is None else np.sort(estimate + resamples).round(_DIGITS),
        skews=(down, up),
    )


def effective_count(sizes: Floats) -> float:
    """How many groups of one size would say as much as groups of these sizes (Kish)."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def totals(values: Floats, groups: Groups | None) -> Floats:
    if groups is None:
        return values
    return np.bincount(groups, values)[np.bincount(groups) > 0].astype(np.float64)


def _long_tails(skew: float, stretch: float = 1.0) -> tuple[float, float]:
    return stretch * max(-skew - HARMLESS_SKEW, 0), stretch * max(skew - HARMLESS_SKEW, 0)


def _long_tails_of_groups(errors: Floats, shares: Floats, error: float) -> tuple[float, float]:
    """A fall that struck a small group weighs little, but shows that a large one could fall as far."""
    means = errors / shares
    error_if_any_size = float(means.std()) * math.sqrt(shares @ shares)
    return _long_tails(_skew(means), max(error_if_any_size / error, 1))


def _skew(terms: Floats) -> float:
    """The skewness of their sum."""
    spread = terms - terms.mean()
    squares = float(spread @ spread)
    return float((spread * spread * spread).sum()) / squares**1.5 if squares > 1e-30 else 0.0


def _resample(errors: Floats, seed: int) -> Floats:
    """Sums of resampled errors. Drawing counts of (nearly) equal values costs the same at any size."""
    bins = np.rint((errors - errors.min()) / np.ptp(errors) * _BINS).astype(np.int64)
    counts = totals(np.ones(len(errors)), bins)
    draws = np.random.default_rng(seed).multinomial(len(errors), counts / len(errors), RESAMPLES)
    return np.asarray((draws * (totals(errors, bins) / counts)).sum(axis=1))

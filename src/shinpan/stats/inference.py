"""Intervals and p-values for a mean, textbook tests, planned looks, and the chance that a test settles."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, ndtr, ndtri, stdtr, stdtrit

Floats = NDArray[np.float64]
Groups = NDArray[np.int64]  # for each value, the number of the group whose values may err together

ALPHA = 0.05
_RESAMPLES = 2000
_DIGITS = 10  # so that a resample that equals the null value does so exactly
_BINS = 200
# Below this skewness of the estimate, a percentile bound lies inside the t bound or within 2.4% of its
# half-width (Cornish-Fisher), which is less than the noise of 2,000 resamples.
HARMLESS_SKEW = 0.1
# Values that are all the same hide their skewness. Taking it as this, on both sides, gives about the exact
# binomial bound on how often a value one step away occurs.
_UNSEEN_SKEW = 0.9

CHANCE = 0.8  # what "probably" means
MOST_GROWTH = 100
# One trial cannot show how much of the variance comes from a system's sampling. This share is assumed.
OF_SAMPLING = 0.7

FIRST_LOOK = 30
_GROWTH = 1.3  # from one look to the next
_SHAPE = 0.25  # of the Wang-Tsiatis boundary
_LARGEST_Z = 30.0  # keeps tail probabilities within floating point


@dataclass(frozen=True)
class Inference:
    """An estimate with its uncertainty, from which intervals and p-values at any level are read.

    On each side, the interval is the wider of a padded t interval and a percentile bootstrap one.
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
        outside = math.ceil(alpha / 2 * _RESAMPLES) - 1
        return min(low, float(self.resamples[outside])), max(high, float(self.resamples[-1 - outside]))

    def p(self, null: float = 0.0) -> float:
        """Return the two-sided p-value. It is under alpha exactly when `interval(alpha)` excludes `null`."""
        skew = self.skews[null > self.estimate]
        distance = max(abs(self.estimate - null) / self.error - skew / 6, 0)
        tail = float(stdtr(self.freedom, -2 * distance / (1 + math.sqrt(1 + 4 * skew * distance / 3))))
        if self.resamples is not None:
            tail = max(tail, float(min((self.resamples <= null).mean(), (self.resamples >= null).mean())))
        return min(1.0, 2 * tail)


def infer_mean(
    values: Floats, step: float, groups: Groups | None = None, seed: int | None = 0
) -> Inference | None:
    """Estimate the mean of the cases' values. Return None with fewer than two cases or groups."""
    if len(values) < 2:
        return None
    mean = float(values.mean())
    weights = np.full(len(values), 1 / len(values))
    return infer_linear(mean, weights, values - mean, step, groups, seed)


def infer_linear(
    estimate: float, weights: Floats, residuals: Floats, step: float, groups: Groups | None, seed: int | None
) -> Inference | None:
    """Give an uncertainty to an estimate whose error is the weighted sum of the cases' residuals.

    The variance is the leave-one-group-out jackknife's, which for a plain mean is the t test's. Its sum of
    squares gains one squared `step`, so that a sample of ties does not claim certainty. With no `seed`,
    nothing is resampled, which spares a caller that reads only the error and the skews.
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
    resamples = _resample(errors, seed) if seed is not None and abs(skew) > HARMLESS_SKEW else None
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


def with_settled_cases(
    estimated: Inference, shares: Floats, settled: Floats, groups: Groups | None
) -> Inference | None:
    """Extend an estimate for some of the cases to all of them, where the rest are known exactly.

    Each case has its share of the `estimated` mean, and adds what is `settled` of its value.
    """
    whole = infer_mean(shares * estimated.estimate + settled, 0, groups, seed=None)
    if whole is None:
        return None
    share, resamples = float(shares.mean()), estimated.resamples
    error = math.hypot(share * estimated.error, whole.error)
    down, up = (
        max(own, theirs * (whole.error / error) ** 3)
        for own, theirs in zip(estimated.skews, whole.skews, strict=True)
    )
    return replace(
        estimated,
        estimate=whole.estimate,
        error=error,
        skews=(down, up),
        resamples=None if resamples is None else whole.estimate + share * (resamples - estimated.estimate),
    )


def effective_count(sizes: Floats) -> float:
    """Return how many groups of one size would say as much as groups of these sizes (Kish)."""
    return float(sizes.sum() ** 2 / np.square(sizes).sum())


def totals(values: Floats, groups: Groups | None) -> Floats:
    """Sum the values of each group."""
    if groups is None:
        return values
    return np.bincount(groups, values)[np.bincount(groups) > 0].astype(np.float64)


def _long_tails(skew: float, stretch: float = 1.0) -> tuple[float, float]:
    return stretch * max(-skew - HARMLESS_SKEW, 0), stretch * max(skew - HARMLESS_SKEW, 0)


def _long_tails_of_groups(errors: Floats, shares: Floats, error: float) -> tuple[float, float]:
    """Allow for a fall in a small group: it weighs little, but shows that a large one could fall as far."""
    means = errors / shares
    error_if_any_size = float(means.std()) * math.sqrt(shares @ shares)
    return _long_tails(_skew(means), max(error_if_any_size / error, 1))


def _skew(terms: Floats) -> float:
    """Return the skewness of the terms' sum."""
    spread = terms - terms.mean()
    squares = float(spread @ spread)
    return float((spread * spread * spread).sum()) / squares**1.5 if squares > 1e-30 else 0.0


def _resample(errors: Floats, seed: int) -> Floats:
    """Return sums of resampled errors. Drawing counts of nearly equal values costs the same at any size."""
    bins = np.rint((errors - errors.min()) / np.ptp(errors) * _BINS).astype(np.int64)
    counts = totals(np.ones(len(errors)), bins)
    draws = np.random.default_rng(seed).multinomial(len(errors), counts / len(errors), _RESAMPLES)
    return np.asarray((draws * (totals(errors, bins) / counts)).sum(axis=1))


def slope(
    outcome: Floats, cause: Floats, units: Groups, *controls: Floats, alpha: float = 0.05
) -> tuple[float, tuple[float, float]] | None:
    """Fit the least-squares slope on `cause` with `controls` held fixed, and give its interval over units."""
    held = np.column_stack([np.ones(len(outcome)), *controls])
    both = np.column_stack([cause, outcome])
    x, y = (both - held @ np.linalg.lstsq(held, both, rcond=None)[0]).T
    codes = np.unique(units, return_inverse=True)[1]
    leverage = np.bincount(codes, x * x)
    total = leverage.sum()
    if total < 1e-9 or leverage.max() > 0.99 * total:
        return None
    estimate = float(x @ y / total)
    # Leaving out each unit in turn keeps the interval honest when a few units carry the slope.
    shifts = np.bincount(codes, x * (y - estimate * x)) / (total - leverage)
    effective_units = total**2 / (leverage @ leverage)
    half = float(stdtrit(max(effective_units - 1, 1), 1 - alpha / 2) * np.sqrt(shifts @ shifts))
    return estimate, (estimate - half, estimate + half)


def z_of(alpha: float) -> float:
    """Return how many standard errors a two-sided interval reaches on each side."""
    return -float(ndtri(alpha / 2))


def wilson(share: float, n: float, alpha: float = ALPHA) -> tuple[float, float]:
    return wilson_at(share, n, z_of(alpha))


def wilson_at(share: float, n: float, z: float) -> tuple[float, float]:
    """Return Wilson's interval for a share of `n`, reaching `z` standard errors."""
    pull = z**2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def binomial_lower_bound(successes: float, trials: int) -> float:
    """Return Clopper and Pearson's one-sided 95% lower bound."""
    return float(betaincinv(successes, trials - successes + 1, 0.05)) if successes > 0 else 0.0


def binomial_upper_bound(share: float, n: float, alpha: float = ALPHA) -> float:
    """Return the upper end of Clopper and Pearson's two-sided interval."""
    return float(betaincinv(share * n + 1, (1 - share) * n, 1 - alpha / 2)) if share < 1 else 1.0


def benjamini_hochberg(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)[::-1]
    adjusted = np.empty(len(order))
    ranks = np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum.accumulate(np.asarray(p_values)[order] * (len(order) / ranks))
    return [float(p) for p in adjusted]


def holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(float(p), 1.0) for p in adjusted]


def sign_test(one_way: int, other_way: int) -> float:
    """Return the two-sided p-value of so uneven a split."""
    return min(1.0, 2 * float(bdtr(min(one_way, other_way), one_way + other_way, 0.5)))


def rates_differ(first: tuple[int, int], second: tuple[int, int]) -> float:
    """Return the two-sided p-value of Fisher's exact test. Each rate is a count, and what it is out of."""
    from scipy.stats import fisher_exact

    return float(fisher_exact(np.array([[count, total - count] for count, total in (first, second)])).pvalue)


@dataclass(frozen=True)
class Look:
    """A look at `size` units of a plan. With a single planned size, nothing needs allowing for."""

    sizes: tuple[int, ...] = (1,)
    size: int = 1
    ends_plainly: bool = False  # the last look is read as a run with no looks would be

    @property
    def alpha(self) -> float:
        """Return the level at which an ordinary interval at this look leaves 5% for all looks together."""
        return self.share_of(ALPHA)

    def share_of(self, alpha: float) -> float:
        """Return this look's level when all looks together are allowed `alpha`."""
        if self._is_plain:
            return alpha
        return 2 * float(ndtr(-min(_boundary(self.sizes, alpha) / self._weight, _LARGEST_Z)))

    def allow_for_looks(self, p: float) -> float:
        """Return the repeated p-value, which is under 5% exactly when the ordinary one is under `alpha`."""
        if self._is_plain:
            return p
        return max(p, _crossing(min(-float(ndtri(p / 2)), 37.0) * self._weight, self.sizes))

    @property
    def _is_plain(self) -> bool:
        return len(self.sizes) == 1 or (self.ends_plainly and self.size == self.sizes[-1])

    @property
    def _weight(self) -> float:
        return float((self.size / self.sizes[-1]) ** (0.5 - _SHAPE))


def look_sizes(total: int, first: int = FIRST_LOOK) -> tuple[int, ...]:
    """Plan sizes that grow by 1.3 and end at the total. A look just short of it would save nothing."""
    sizes = []
    size = float(first)
    while size * 1.1 < total:
        sizes.append(round(size))
        size *= _GROWTH
    return (*sizes, total)


@cache
def _boundary(sizes: tuple[int, ...], alpha: float) -> float:
    """Find the z that the last look must reach. SciPy's root finders would take longer to import."""
    low, high = 1.0, 8.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if _crossing(middle, sizes) > alpha else (low, middle)
    return high


def _crossing(last_z: float, sizes: tuple[int, ...]) -> float:
    """Return the chance that noise alone crosses the boundary at a look, by carrying its density forward."""
    nodes, weights = _quadrature()
    places, mass = np.zeros(1), np.ones(1)
    crossed = before = 0.0
    for size in sizes:
        time = size / sizes[-1]
        edge, spread = last_z * time**_SHAPE, math.sqrt(time - before)
        crossed += 2 * float((mass * ndtr((places - edge) / spread)).sum())
        width = min(edge, 8 * math.sqrt(time))
        density = np.exp(-0.5 * np.square((width * nodes[:, None] - places) / spread))
        mass = (density * mass).sum(axis=1) * width * weights / (spread * math.sqrt(2 * math.pi))
        places, before = width * nodes, time
    return min(1.0, crossed)


@cache
def _quadrature() -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(96)


@dataclass(frozen=True)
class Outlook:
    """One estimate that the gate tests, turned so that more is better and zero is no change."""

    estimate: float
    error: float
    pass_reach: float  # how far its interval will reach down, were there no more evidence
    fail_reach: float  # and how far up, to prove a loss
    margin: float  # it passes once the interval is above minus this
    accepted: float  # it fails once a loss is proven and the estimate is past this
    freedom: float = math.inf  # of the error

    def chance_above(self, line: float, remaining: float) -> float:
        """Return the chance of ending above `line`, averaged over the true values that are still open."""
        return float(
            stdtr(self.freedom, (self.estimate - line) / max(self.error * math.sqrt(1 - remaining), 1e-12))
        )

    def fail_line(self, remaining: float) -> float:
        return -max(self.accepted, self.fail_reach * math.sqrt(remaining))


def chance_of_failing(outlook: Outlook, remaining: float) -> float:
    """Return the chance of a fail once the variance has shrunk to its `remaining` share."""
    return 1 - outlook.chance_above(outlook.fail_line(remaining), remaining)


def chance_settled(
    outlooks: Sequence[Outlook], remaining: Sequence[float], needs_improvement: bool = False
) -> float:
    """Return the chance that all pass or one fails, once each variance is down to its `remaining` share."""
    none_fails = all_pass = all_merely_pass = 1.0
    for outlook, share in zip(outlooks, remaining, strict=True):
        fail_line = outlook.fail_line(share)
        pass_line = max(outlook.pass_reach * math.sqrt(share) - outlook.margin, fail_line)
        gain_line = max(outlook.pass_reach, outlook.fail_reach) * math.sqrt(share)
        passes, survives, improves = (
            outlook.chance_above(line, share) for line in (pass_line, fail_line, gain_line)
        )
        none_fails *= survives
        all_pass *= passes
        all_merely_pass *= max(0.0, passes - improves)
    return 1 - none_fails + all_pass - (all_merely_pass if needs_improvement else 0)


def fewest_to_add(chance_with: Callable[[int], float], least: int, most: int) -> int | None:
    """Find the smallest count, in steps of 5%, that makes settling probable, or None if `most` does not."""
    count = max(least, 1)
    while count < most and chance_with(count) < CHANCE:
        count = math.ceil(count * 1.05)
    count = min(count, most)
    return count if count >= max(least, 1) and chance_with(count) >= CHANCE else None

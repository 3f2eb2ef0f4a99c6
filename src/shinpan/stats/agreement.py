"""How well two sets of ratings agree. A figure is None where the ratings cannot define it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, stdtrit

Ratings = NDArray[np.float64]
Units = NDArray[np.int64]  # which ratings belong together, such as those of one case
Figure = Callable[[Ratings, Ratings], float | None]

JACKKNIFE_BLOCKS = 40


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 1e-12 else None


def accuracy(judged: Ratings, truth: Ratings) -> float | None:
    return _ratio(np.sum(judged == truth), len(truth))


def closeness(judged: Ratings, truth: Ratings) -> float | None:
    """One minus the mean distance, for ratings from 0 to 1. A tie against a choice counts half."""
    return _ratio(np.sum(1 - np.abs(judged - truth)), len(truth))


def kappa(judged: Ratings, truth: Ratings) -> float | None:
    """Cohen's kappa."""
    n = len(truth)
    levels, codes = np.unique(np.concatenate([judged, truth]), return_inverse=True)
    first, second = (np.bincount(half, minlength=len(levels)) for half in (codes[:n], codes[n:]))
    by_chance = int(first @ second)
    return _ratio(n * np.sum(judged == truth) - by_chance, n * n - by_chance)


def weighted_kappa(judged: Ratings, truth: Ratings) -> float | None:
    """Cohen's kappa with quadratic weights. Distances are in points, so an unused level still counts."""
    if not len(truth):
        return None
    by_chance = judged.var() + truth.var() + (judged.mean() - truth.mean()) ** 2
    return _ratio(by_chance - np.mean((judged - truth) ** 2), by_chance)


def _centred_ranks(values: Ratings) -> Ratings:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(np.cumsum(counts) - (counts + len(values)) / 2, dtype=np.float64)[codes]


def spearman(judged: Ratings, truth: Ratings) -> float | None:
    x, y = _centred_ranks(judged), _centred_ranks(truth)
    return _ratio(float(x @ y), float(np.sqrt((x @ x) * (y @ y))))


def kendall(judged: Ratings, truth: Ratings) -> float | None:
    """Kendall's tau-b."""
    from scipy.stats import kendalltau

    if len(np.unique(judged)) < 2 or len(np.unique(truth)) < 2:
        return None
    return float(kendalltau(judged, truth, method="asymptotic").statistic) if len(truth) > 2 else None


def precision(judged: Ratings, truth: Ratings) -> float | None:
    return _ratio(np.sum(judged * truth), np.sum(judged))


def recall(judged: Ratings, truth: Ratings) -> float | None:
    return _ratio(np.sum(judged * truth), np.sum(truth))


def f1(judged: Ratings, truth: Ratings) -> float | None:
    """Of ratings that are 0 or 1. With a column for each label, this is the micro F1."""
    return _ratio(2 * np.sum(judged * truth), np.sum(judged) + np.sum(truth))


def macro_f1(judged: Ratings, truth: Ratings) -> float | None:
    """The mean F1 of the columns, leaving out labels that neither side used."""
    scores = [score for pair in zip(judged.T, truth.T, strict=True) if (score := f1(*pair)) is not None]
    return _ratio(sum(scores), len(scores))


def figure_interval(
    figure: Figure, judged: Ratings, truth: Ratings, units: Units, lowest: float = 0.0
) -> tuple[float, float] | None:
    """A 95% interval for a figure that runs from `lowest` to 1.

    A jackknife over units gives the variance, and the interval is Wilson's for a sample with that
    variance. Unlike a bootstrap's, it does not shrink to a point when a few ratings all agree.
    """
    distinct, codes = np.unique(units, return_inverse=True)
    blocks = min(len(distinct), JACKKNIFE_BLOCKS)
    if blocks < 2 or (estimate := figure(judged, truth)) is None:
        return None
    kept = [codes % blocks != block for block in range(blocks)]
    replicates = [figure(judged[rows], truth[rows]) for rows in kept]
    if None in replicates:  # one block holds all the variation, so next to nothing is known
        return lowest, 1.0
    span = 1 - lowest
    share = min(max((estimate - lowest) / span, 0.0), 1.0)
    variance = (blocks - 1) * float(np.var(np.array(replicates))) / span**2
    size = share * (1 - share) / variance if variance > 1e-15 and 0 < share < 1 else len(distinct)
    reach = float(stdtrit(blocks - 1, 0.975)) ** 2 / size
    centre = (share + reach / 2) / (1 + reach)
    half = (reach * share * (1 - share) + reach**2 / 4) ** 0.5 / (1 + reach)
    return lowest + span * max(centre - half, 0.0), lowest + span * min(centre + half, 1.0)


def binomial_lower_bound(successes: float, trials: int) -> float:
    """Clopper and Pearson's one-sided 95% bound."""
    return float(betaincinv(successes, trials - successes + 1, 0.05)) if successes > 0 else 0.0


def slope(
    outcome: Ratings, cause: Ratings, units: Units, *controls: Ratings, alpha: float = 0.05
) -> tuple[float, tuple[float, float]] | None:
    """The least-squares slope on `cause` with `controls` held fixed, and its interval over units."""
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

"""How well two sets of ratings agree. A figure is None where the ratings cannot define it."""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from shinpan.stats.inference import Floats, Groups, wilson_at

Figure = Callable[[Floats, Floats], float | None]

_JACKKNIFE_BLOCKS = 40


def accuracy(judged: Floats, truth: Floats) -> float | None:
    return _ratio(np.sum(judged == truth), len(truth))


def closeness(judged: Floats, truth: Floats) -> float | None:
    """Return one minus the mean distance, for ratings from 0 to 1. A tie against a choice counts half."""
    return _ratio(np.sum(1 - np.abs(judged - truth)), len(truth))


def mean_excess(judged: Floats, truth: Floats) -> float:
    return float((judged - truth).mean())


def kappa(judged: Floats, truth: Floats) -> float | None:
    """Return Cohen's kappa."""
    n = len(truth)
    levels, codes = np.unique(np.concatenate([judged, truth]), return_inverse=True)
    first, second = (np.bincount(half, minlength=len(levels)) for half in (codes[:n], codes[n:]))
    by_chance = int(first @ second)
    return _ratio(n * np.sum(judged == truth) - by_chance, n * n - by_chance)


def weighted_kappa(judged: Floats, truth: Floats) -> float | None:
    """Return Cohen's kappa with quadratic weights. Distances are in points, so an unused level counts."""
    if not len(truth):
        return None
    by_chance = judged.var() + truth.var() + (judged.mean() - truth.mean()) ** 2
    return _ratio(by_chance - np.mean((judged - truth) ** 2), by_chance)


def spearman(judged: Floats, truth: Floats) -> float | None:
    """Return the rank correlation, without scipy.stats, whose import would slow a plain run."""
    x, y = _centred_ranks(judged), _centred_ranks(truth)
    return _ratio(float(x @ y), float(np.sqrt((x @ x) * (y @ y))))


def kendall(judged: Floats, truth: Floats) -> float | None:
    """Return Kendall's tau-b."""
    from scipy.stats import kendalltau

    if len(truth) < 3 or not np.ptp(judged) or not np.ptp(truth):
        return None
    return float(kendalltau(judged, truth, method="asymptotic").statistic)


def precision(judged: Floats, truth: Floats) -> float | None:
    return _ratio(np.sum(judged * truth), np.sum(judged))


def recall(judged: Floats, truth: Floats) -> float | None:
    return _ratio(np.sum(judged * truth), np.sum(truth))


def f1(judged: Floats, truth: Floats) -> float | None:
    """Return the F1 of ratings that are 0 or 1. With a column for each label, this is the micro F1."""
    return _ratio(2 * np.sum(judged * truth), np.sum(judged) + np.sum(truth))


def macro_f1(judged: Floats, truth: Floats) -> float | None:
    """Return the mean F1 of the columns, leaving out labels that neither side used."""
    scores = [score for pair in zip(judged.T, truth.T, strict=True) if (score := f1(*pair)) is not None]
    return _ratio(sum(scores), len(scores))


def figure_interval(
    figure: Figure, judged: Floats, truth: Floats, units: Groups, lowest: float = 0.0
) -> tuple[float, float] | None:
    """Return a 95% interval for a figure that runs from `lowest` to 1.

    A jackknife over units gives the variance, and the interval is Wilson's for a sample with that
    variance. Unlike a bootstrap's, it does not shrink to a point when a few ratings all agree.
    """
    distinct, codes = np.unique(units, return_inverse=True)
    blocks = min(len(distinct), _JACKKNIFE_BLOCKS)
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
    low, high = wilson_at(share, size, float(stdtrit(blocks - 1, 0.975)))
    return lowest + span * low, lowest + span * high


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 1e-12 else None


def _centred_ranks(values: Floats) -> Floats:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray(np.cumsum(counts) - (counts + len(values)) / 2, dtype=np.float64)[codes]

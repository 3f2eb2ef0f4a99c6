"""Textbook procedures."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr, betaincinv, ndtri

from shinpan.stats.inference import ALPHA


def wilson(share: float, n: float, alpha: float = ALPHA) -> tuple[float, float]:
    pull = float(ndtri(alpha / 2)) ** 2 / n
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(0.0, centre - reach), min(1.0, centre + reach)


def binomial_upper_bound(share: float, n: float, alpha: float = ALPHA) -> float:
    """The upper end of Clopper and Pearson's interval."""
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
    """The two-sided p-value of so uneven a split."""
    return min(1.0, 2 * float(bdtr(min(one_way, other_way), one_way + other_way, 0.5)))


def rates_differ(first: tuple[int, int], second: tuple[int, int]) -> float:
    """The two-sided p of Fisher's exact test. Each is a count, and what it is out of."""
    from scipy.stats import fisher_exact

    return float(fisher_exact(np.array([[count, total - count] for count, total in (first, second)])).pvalue)

"""Ratios, means and quantiles of long-tailed values, against SciPy and by simulation."""

import math

import numpy as np
import pytest
from scipy import stats

from shinpan.stats.long_tails import as_ratio, as_share, infer_log_mean, infer_share, quantile_bounds


def test_a_ratios_interval_is_about_scipys_paired_bootstrap():
    chance = np.random.default_rng(0)
    old = chance.lognormal(0, 0.5, 2000)
    new = old * chance.lognormal(0.1, 0.3, 2000)
    theirs = stats.bootstrap(
        (old, new), lambda a, b: b.sum() / a.sum(), paired=True, n_resamples=2000, rng=chance
    ).confidence_interval
    found = infer_share(old, new)
    assert as_ratio(found.estimate) == pytest.approx(new.sum() / old.sum())
    assert [*map(as_ratio, found.interval())] == pytest.approx([*theirs], abs=0.003)


def test_cases_that_cost_nothing_on_both_sides_say_nothing_of_the_ratio():
    old, new, zeros = np.arange(1.0, 31), np.arange(1.0, 31) ** 1.1, np.zeros(50)
    padded = infer_share(np.append(old, zeros), np.append(new, zeros), np.arange(80))
    assert padded.interval() == pytest.approx(infer_share(old, new, np.arange(30)).interval())


def test_values_that_never_differ_claim_no_certainty():
    ones, zeros = np.ones(40), np.zeros(40)
    error = 0.25 / math.sqrt(40 * 39)
    for old, new, share in ((ones, ones, 0.5), (zeros, zeros, 0.5), (zeros, ones, 1), (ones, zeros, 0)):
        found = infer_share(old, new)
        assert (found.estimate, found.error) == pytest.approx((share, error))
    assert infer_share(ones, 3 * ones).error == pytest.approx(0.75 * error)
    assert infer_log_mean(2 * ones).error == pytest.approx(4 * error)
    assert 2.1 < math.exp(infer_log_mean(2 * ones).interval()[1]) < 2.2
    assert infer_share(ones[:1], ones[:1]) is None and infer_log_mean(ones[:1]) is None


def test_shares_and_ratios_map_onto_each_other():
    assert [as_ratio(share) for share in (-0.1, 0, 0.75, 1, 1.2)] == [0, 0, 3, math.inf, math.inf]
    assert as_share(3) == 0.75


def test_a_mean_with_no_tail_has_about_the_t_interval():
    values = np.linspace(9, 11, 2001) + np.tile([-5, 5], 1001)[:2001]
    theirs = stats.ttest_1samp(values, 0).confidence_interval()
    assert np.exp(infer_log_mean(values).interval()) == pytest.approx([*theirs], abs=0.01)


def test_a_skewed_mean_reaches_up_by_three_times_its_skewness():
    values = np.random.default_rng(0).lognormal(0, 1, 100)
    assert infer_log_mean(values).skews == pytest.approx((0, 3 * stats.skew(values) / 10))


@pytest.mark.parametrize(
    "draw",
    [lambda chance: chance.lognormal(-1.125, 1.5, 60), lambda chance: (1 + chance.pareto(2.5, 60)) * 0.6],
    ids=["lognormal", "pareto"],
)
def test_the_upper_bounds_hold_on_long_tails(draw):
    chance = np.random.default_rng(0)
    means = [infer_log_mean(draw(chance)).interval()[1] for _ in range(200)]
    ratios = [infer_share(draw(chance), draw(chance)).interval()[1] for _ in range(200)]
    assert np.mean(np.array(means) < 0) <= 0.055 and np.mean(np.array(ratios) < 0.5) <= 0.055


@pytest.mark.parametrize(("count", "quantile"), [(30, 0.5), (100, 0.9), (201, 0.95), (500, 0.99), (90, 0.05)])
def test_a_quantiles_bounds_are_scipys(count, quantile):
    values = np.random.default_rng(count).lognormal(0, 1, count)
    theirs = stats.quantile_test(values, p=quantile).confidence_interval(0.95)
    estimate = np.quantile(values, quantile, method="inverted_cdf")
    assert quantile_bounds(values, np.ones(count), quantile, count, 0.05) == (estimate, *theirs)


def test_too_few_values_cannot_bound_a_far_quantile():
    def bounds(count, quantile):
        return quantile_bounds(np.arange(1.0, count + 1), np.ones(count), quantile, count, 0.05)

    assert (bounds(71, 0.95)[2], bounds(72, 0.95)[2]) == (math.inf, 72)
    assert (bounds(71, 0.05)[1], bounds(72, 0.05)[1]) == (0, 1)

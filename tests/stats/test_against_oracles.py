import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from shinpan.stats.corrections import controlled_difference, controlled_win_rate, correct_mean
from shinpan.stats.inference import Look, benjamini_hochberg, infer_mean, look_sizes, sign_test, wilson

differences = st.lists(st.integers(-4, 4), min_size=2, max_size=60).map(
    lambda values: np.array(values, float)
)


@given(st.integers(0, 100), st.integers(0, 100), st.integers(1, 100))
def test_wilson_counts_a_tie_as_half(wins, ties, losses):
    n = wins + ties + losses
    expected = proportion_confint(wins + ties / 2, n, method="wilson")
    assert wilson((wins + ties / 2) / n, n) == pytest.approx(expected, abs=1e-9)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=20))
def test_benjamini_hochberg(p_values):
    assert benjamini_hochberg(p_values) == pytest.approx(multipletests(p_values, method="fdr_bh")[1])


@given(st.integers(0, 40), st.integers(1, 40))
def test_the_sign_test(one, other):
    assert sign_test(one, other) == pytest.approx(stats.binomtest(one, one + other).pvalue)


def test_with_no_padding_the_interval_is_the_t_interval():
    values = np.random.default_rng(0).normal(0.2, 1, 50)
    expected, found = stats.ttest_1samp(values, 0), infer_mean(values, step=0)
    assert found.interval() == pytest.approx(expected.confidence_interval())
    assert found.p() == pytest.approx(expected.pvalue)


def test_a_skewed_sample_reaches_past_the_bootstraps_bound_on_its_long_side():
    values = np.r_[np.zeros(96), np.full(4, -4.0)]
    percentile = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    low, high = infer_mean(values, step=0).interval()
    exact = -4 * stats.binomtest(4, 100).proportion_ci().high
    assert low == pytest.approx(exact, rel=0.12) and low < percentile.low and high >= percentile.high
    assert low < stats.ttest_1samp(values, 0).confidence_interval().low


def test_groups_of_one_size_count_as_their_means():
    values, groups = np.random.default_rng(1).normal(size=60), np.repeat(np.arange(12), 5)
    found = infer_mean(values, 0, groups)
    assert (found.error, found.freedom) == pytest.approx((stats.sem(values.reshape(12, 5).mean(axis=1)), 11))


@given(differences, st.floats(-2, 2))
def test_the_p_value_agrees_with_the_interval(values, null):
    inference = infer_mean(values, step=1)
    low, high = inference.interval()
    assert low < inference.estimate < high
    assert (inference.p(null) < 0.05) == (not low <= null <= high)


@pytest.mark.parametrize("count", [20, 30, 200])
def test_ties_give_p_1_and_about_the_exact_binomial_bound(count):
    inference, exact = infer_mean(np.zeros(count), step=1), stats.binomtest(0, count).proportion_ci().high
    assert inference.p() == 1 and inference.interval() == pytest.approx((-exact, exact), rel=0.12)
    assert infer_mean(np.zeros(1), step=1) is None


@pytest.mark.parametrize("noise", [0.3, 1.0])
def test_the_corrected_mean_is_ppi_pythons(noise):
    ppi = pytest.importorskip("ppi_py")
    chance = np.random.default_rng(2)
    truth = chance.normal(0, 1, 3000)
    judged = truth + chance.normal(0.3, noise, 3000)
    found = correct_mean(judged, np.r_[truth[:400], np.full(2600, np.nan)], step=0).inference
    sets = truth[:400], judged[:400], judged[400:]
    # shinpan fits the judge's weight within the sample, where ppi-python uses the variance of all cases.
    weight = stats.linregress(judged[:400], truth[:400]).slope * 2600 / 3000
    assert found.estimate == pytest.approx(ppi.ppi_mean_pointestimate(*sets, lam=weight)[0], abs=1e-6)
    assert found.estimate == pytest.approx(ppi.ppi_mean_pointestimate(*sets)[0], abs=1e-3)
    assert found.interval() == pytest.approx(np.ravel(ppi.ppi_mean_ci(*sets, alpha=0.05)), abs=2e-3)


def test_length_control_is_a_regression_read_at_equal_length():
    chance = np.random.default_rng(3)
    old, new = chance.uniform(100, 400, 500), chance.uniform(150, 600, 500)
    design = sm.add_constant(np.c_[new - old, np.log1p(new) - np.log1p(old)])
    gains = np.log(new / old) + chance.normal(0, 0.5, 500)
    fit, found = sm.OLS(gains, design).fit(cov_type="HC3"), controlled_difference(gains, old, new, step=0)
    assert (found.estimate, found.error) == pytest.approx((fit.params[0], fit.bse[0]), rel=0.02)

    wins = (gains > 0).astype(float)
    expected = stats.logistic.cdf(sm.Logit(wins, design).fit(disp=False).params[0])
    assert controlled_win_rate(wins, old, new, step=0).estimate == pytest.approx(expected, abs=0.005)
    assert wins.mean() > 0.65 and expected == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(("looks", "constant"), [(2, 2.038), (5, 2.136), (10, 2.199)])
def test_the_boundary_is_the_published_one(looks, constant):
    """Wang and Tsiatis's constants for shape 0.25, from Jennison and Turnbull's table 2.9."""
    sizes = tuple(range(100, 100 * looks + 1, 100))
    assert stats.norm.isf(Look(sizes, sizes[-1]).alpha / 2) == pytest.approx(constant, abs=0.001)


def test_noise_crosses_the_boundary_one_time_in_twenty():
    sizes = look_sizes(400)
    steps = np.random.default_rng(4).normal(size=(100_000, len(sizes))) * np.sqrt(np.diff((0, *sizes)))
    edges = stats.norm.isf([Look(sizes, size).alpha / 2 for size in sizes]) * np.sqrt(sizes)
    assert (np.abs(steps.cumsum(axis=1)) > edges).any(axis=1).mean() == pytest.approx(0.05, abs=0.003)
    assert Look(sizes, 39).allow_for_looks(Look(sizes, 39).alpha) == pytest.approx(0.05, abs=1e-6)


def test_a_fall_in_a_small_group_reaches_as_far_as_if_it_might_strike_a_large_one():
    sizes = np.tile([1, 2, 3, 4], 10)
    groups, means = np.repeat(np.arange(40), sizes), np.r_[-4.0, np.resize([-1, 0, 0, 0, 0, 1], 39)]
    found, mirrored = infer_mean(means[groups], 1, groups), infer_mean(-means[groups], 1, groups)
    stretch = means.std() * np.sqrt(sizes @ sizes) / sizes.sum() / found.error
    assert found.skews == pytest.approx(((-stats.skew(means) / np.sqrt(40) - 0.1) * stretch, 0))
    assert mirrored.skews == pytest.approx(found.skews[::-1]) and stretch > 1

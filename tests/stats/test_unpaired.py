import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from shinpan.stats.corrections import at_equal_length
from shinpan.stats.long_tails import infer_unpaired_share
from shinpan.stats.unpaired import Stratified, infer_difference


def one_stratum(values):
    return Stratified(np.asarray(values, float), np.zeros(len(values), int))


def symmetric(chance, size, mean, spread):
    half = chance.normal(0, spread, size // 2)
    return mean + np.concatenate([half, -half])


@pytest.mark.parametrize(
    ("sizes", "spreads"), [((10, 200), (2, 0.5)), ((80, 30), (1, 1)), ((6, 6), (0.3, 3))]
)
def test_without_padding_or_skew_it_is_welchs_test(sizes, spreads):
    chance = np.random.default_rng(0)
    old, new = (symmetric(chance, *each) for each in zip(sizes, (0, 0.4), spreads, strict=True))
    found, known = (
        infer_difference(one_stratum(old), one_stratum(new), 0),
        stats.ttest_ind(new, old, equal_var=False),
    )
    assert found.interval() == pytest.approx(tuple(known.confidence_interval()))
    assert (found.p(), found.freedom) == pytest.approx((known.pvalue, known.df))


def test_each_sum_of_squares_gains_one_step():
    found = infer_difference(one_stratum([3] * 10), one_stratum([3] * 20), step=2)
    assert found.error**2 == pytest.approx(4 / 90 + 4 / 380)


def test_strata_weigh_as_in_the_first_sample_as_a_regression_has_it():
    chance = np.random.default_rng(1)
    strata = [chance.choice(3, 2000, p=shares) for shares in ((0.2, 0.3, 0.5), (0.7, 0.2, 0.1))]
    old, new = (Stratified(chance.normal(each - 0.1 * side * each), each) for side, each in enumerate(strata))
    cells = np.eye(6)[np.concatenate([strata[0], 3 + strata[1]])]
    fit = sm.OLS(np.concatenate([old.values, new.values]), cells).fit(cov_type="HC2")
    known, found = fit.t_test(np.concatenate([-old.shares, old.shares])), infer_difference(old, new, 0)
    assert found.estimate == pytest.approx(known.effect.item()) and found.error == pytest.approx(
        known.sd.item(), rel=0.01
    )


def test_length_is_held_equal_as_by_an_analysis_of_covariance():
    chance = np.random.default_rng(2)
    lengths = tuple(chance.lognormal(mean, 0.4, 1500) for mean in (5, 5.5))
    old, new = (one_stratum(chance.normal(np.log1p(each))) for each in lengths)
    columns = np.column_stack([np.repeat([0, 1], 1500), np.log1p(np.concatenate(lengths)), np.ones(3000)])
    known, found = (
        sm.OLS(np.concatenate([old.values, new.values]), columns).fit(),
        at_equal_length(old, new, lengths, 0),
    )
    assert found.estimate == pytest.approx(known.params[0]) and found.error == pytest.approx(
        known.bse[0], rel=0.03
    )


def test_a_ratio_of_means_is_covered_and_zeros_are_no_change():
    chance = np.random.default_rng(3)
    draws = (
        infer_unpaired_share(
            *(one_stratum(mean * chance.lognormal(0, 0.7, n)) for mean, n in ((1, 200), (1.5, 60)))
        )
        for _ in range(300)
    )
    assert 0.93 <= np.mean([low <= 0.6 <= high for low, high in (each.interval() for each in draws)]) < 1
    zeros = infer_unpaired_share(one_stratum([0] * 50), one_stratum([0] * 80))
    assert (zeros.estimate, zeros.p(0.5)) == (0.5, 1)


def test_swapping_skewed_samples_mirrors_the_interval():
    drops, even = one_stratum([1] * 3 + [5] * 40), one_stratum([4, 5] * 20)
    found, swapped = infer_difference(even, drops, 0), infer_difference(drops, even, 0)
    low, high = found.interval()
    assert swapped.interval() == pytest.approx((-high, -low))
    assert found.estimate - low > high - found.estimate

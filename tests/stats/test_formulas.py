"""Each statistic against its definition, worked out by another route."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from shinpan.stats import agreement
from shinpan.stats.corrections import controlled_difference, controlled_win_rate, correct_mean
from shinpan.stats.inference import (
    Inference,
    Look,
    Outlook,
    binomial_lower_bound,
    binomial_upper_bound,
    chance_of_failing,
    chance_settled,
    effective_count,
    fewest_to_add,
    infer_mean,
    look_sizes,
    sign_test,
    slope,
    wilson,
    with_settled_cases,
)


def test_the_padding_adds_one_squared_step_to_the_sum_of_squares():
    values = np.array([0.0, 1, -1, 2, -2, 0])
    found = infer_mean(values, step=3)
    assert (found.error, found.freedom) == pytest.approx((math.sqrt((10 + 9) / 5 / 6), 5))
    assert (found.resamples, found.skews) == (None, (0, 0))
    assert infer_mean(np.array([0.0, 1]), 1).freedom == 1 and infer_mean(values, 1, np.zeros(6, int)) is None


def test_uneven_groups_have_the_jackknifes_error_and_kishs_freedom():
    sizes = np.array([1, 2, 3, 10, 4])
    values, groups = np.random.default_rng(0).normal(size=20), np.repeat(np.arange(5), sizes)
    left_out = np.array([values[groups != group].mean() for group in range(5)])
    found = infer_mean(values, 0, groups)
    assert found.error == pytest.approx(math.sqrt(0.8 * np.square(left_out - values.mean()).sum()))
    assert (found.freedom, effective_count(sizes)) == pytest.approx((400 / 130 - 1, 400 / 130))
    assert infer_mean(values, 0, (groups == 0).astype(int)).freedom == 1


def test_skew_lengthens_one_side_by_the_cornish_fisher_term():
    values = np.r_[np.zeros(45), np.full(5, -4.0)]
    found, skew, t = infer_mean(values, 0), -stats.skew(values) / math.sqrt(50) - 0.1, stats.t.isf(0.025, 49)
    assert found.skews == pytest.approx((skew, 0))
    assert found.interval()[0] == pytest.approx(-0.4 - (t + skew * (2 * t * t + 1) / 6) * stats.sem(values))
    assert [found.p(end) for end in (found.interval(0.2)[0], found.estimate)] == pytest.approx([0.2, 1])
    assert infer_mean(-values, 0).skews == pytest.approx((0, skew))


def test_the_resamples_are_seeded_bootstrap_means():
    values = np.random.default_rng(1).exponential(size=40)
    found = infer_mean(values, 0).resamples
    assert len(found) == 2000 and list(found) == sorted(found) == list(
        infer_mean(values, 0, seed=0).resamples
    )
    assert (found.mean(), found.std()) == pytest.approx(
        (values.mean(), values.std() / math.sqrt(40)), rel=0.04
    )


def test_the_bootstraps_bounds_stand_where_they_are_wider():
    inference = Inference(0.0, 1e-3, 50, np.arange(2000.0) - 999.5)
    assert inference.interval() == (-950.5, 950.5)
    assert [inference.p(null) for null in (-950.5, 950.5, 951)] == pytest.approx([0.05, 0.05, 0.049])


@pytest.mark.parametrize(("count", "n"), [(0, 30), (10, 100), (99, 100), (100, 100)])
def test_the_binomial_bounds_are_clopper_and_pearsons(count, n):
    test = stats.binomtest(count, n)
    assert binomial_upper_bound(count / n, n) == pytest.approx(test.proportion_ci().high)
    assert binomial_lower_bound(count, n) == pytest.approx(test.proportion_ci(0.9).low)
    assert wilson(count / n, n, 0.01) == pytest.approx(test.proportion_ci(0.99, "wilson"))
    assert sign_test(0, 0) == 1


def labelled(count, trust, noise=0.5, cases=300, seed=0):
    chance = np.random.default_rng(seed)
    judged = chance.normal(0.3, 1, cases)
    people = trust * judged + chance.normal(0, noise, cases)
    return judged, np.r_[people[:count], np.full(cases - count, np.nan)]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("trust", [-0.5, 0.3, 0.7, 1.5])
def test_the_corrected_mean_is_a_regression_estimate(trust, seed):
    judged, labels = labelled(30, trust, seed=seed)
    x, y, step = judged[:30], labels[:30], 2.0
    spread = x - x.mean()
    weight = np.clip((spread @ y + 1) / (spread @ spread + 1), 0, 1)
    residuals = y - weight * x
    padded = lambda values: (values.var() * 30 + step**2) / 29 / 30  # noqa: E731
    variance = (
        padded(residuals)
        + weight**2 * judged.var(ddof=1) / 300
        + 2 * weight * np.cov(residuals, x, bias=True)[0, 1] / 300
        + max(weight, 1 - weight) ** 2 * max(judged.var(ddof=1) - x.var(ddof=1), 0) * (1 / 30 - 1 / 300)
    )
    variance = max(variance, padded(residuals))
    found = correct_mean(judged, labels, step)
    assert found.inference.estimate == pytest.approx(y.mean() + weight * (judged.mean() - x.mean()))
    assert (found.inference.error**2, found.inference.freedom) == pytest.approx((variance, 28))
    assert found.labels_saved == max(0, round(30 * (padded(y) / variance - 1)))
    assert found.label_share == pytest.approx(1 - padded(y) / 10 / variance)


def test_a_judge_with_nothing_to_add_leaves_the_labels_alone():
    judged, labels = labelled(30, 1)
    for found, share in (
        (correct_mean(np.ones(300), labels, 1), 0.9),
        (correct_mean(judged[:30], labels[:30], 1), 0),
    ):
        assert found.inference.interval() == infer_mean(labels[:30], 1).interval()
        assert (found.labels_saved, found.label_share) == (0, share)
    assert correct_mean(judged, labels, 1, (np.arange(300) >= 30).astype(int)) is None


def test_a_corrected_interval_reaches_further_towards_drops_that_either_side_saw():
    drops = np.where(np.arange(300) % 15 == 0, -4.0, 0)
    noise = np.resize([-0.1, 0.1], 300)
    sample = np.arange(300) < 60
    for judged, people, side in ((drops, drops, "judge"), (noise, drops, "people"), (-drops, noise, None)):
        found = correct_mean(judged, np.where(sample, people, np.nan), 0.1).inference
        source = infer_mean(drops if side == "judge" else drops[:60], 0).skews[0] if side else 0
        assert found.skews == pytest.approx((source, 0), rel=0.1, abs=1e-4)


def lengths(count, seed=0):
    chance = np.random.default_rng(seed)
    return chance.uniform(100, 400, count), chance.uniform(100, 600, count), chance


@pytest.mark.parametrize("control", [controlled_difference, controlled_win_rate])
def test_length_control_needs_ten_cases_whose_lengths_come_close(control):
    values, old, gaps = np.resize([0.0, 1, 1], 10), np.full(10, 500.0), np.linspace(-1, 1, 10)
    assert control(values, old, old + 100 * gaps, 1) is not None
    assert control(values[:9], old[:9], old[:9] + 100 * gaps[:9], 1) is None
    assert control(values, old, old + gaps + 6.1 * gaps.std(), 1) is None
    for sign in (-1, 1):
        far = control(values, old, old + gaps + sign * 5.9 * gaps.std(), 1)
        assert (far is None) == (control is controlled_win_rate)


@pytest.mark.parametrize(("shorter", "fits"), [(2, False), (3, True)])
def test_a_win_rate_at_equal_length_needs_three_cases_on_each_side(shorter, fits):
    old, gaps = np.full(20, 500.0), np.r_[np.zeros(shorter), np.linspace(10, 200, 20 - shorter)]
    for sign in (-1, 1):
        assert (controlled_win_rate(np.resize([0.0, 1], 20), old, old + sign * gaps, 1) is not None) == fits


def test_the_error_of_a_win_rate_at_equal_length_is_the_logistic_fits():
    old, new, chance = lengths(600)
    new += 100
    wins = (np.log(new / old) + chance.normal(0, 0.7, 600) > 0.2).astype(float)
    fit = sm.Logit(wins, sm.add_constant(np.c_[new - old, np.log1p(new) - np.log1p(old)])).fit(
        disp=False, cov_type="HC0"
    )
    rate, found = stats.logistic.cdf(fit.params[0]), controlled_win_rate(wins, old, new, 0)
    assert (found.estimate, found.error) == pytest.approx((rate, rate * (1 - rate) * fit.bse[0]), rel=0.03)


def test_a_win_rate_at_equal_length_is_finite_and_no_surer_than_the_plain_one():
    old, new, _ = lengths(100)
    assert controlled_win_rate((new > old).astype(float), old, new, 0.5).estimate == pytest.approx(
        0.5, abs=0.15
    )
    wins = (new > old - 150).astype(float)
    assert controlled_win_rate(wins, old, new, 0.5).error == infer_mean(wins, 0.5).error


def test_few_cases_get_the_leave_one_out_error_at_equal_length():
    old, new, chance = lengths(25)
    gains = chance.normal(size=25)
    fit = sm.OLS(gains, sm.add_constant(np.c_[new - old, np.log1p(new) - np.log1p(old)])).fit(cov_type="HC3")
    found = controlled_difference(gains, old, new, 0)
    assert found.estimate == pytest.approx(fit.params[0]) and found.error == pytest.approx(
        fit.bse[0], rel=0.03
    )


def test_unchanged_cases_scale_a_fit_by_the_share_that_changed():
    changed = np.arange(100) < 25
    found = with_settled_cases(Inference(0.3, 0.04, 24, np.array([0.1, 0.7])), changed, 0.5 * ~changed, None)
    assert (found.estimate, *found.resamples) == pytest.approx((0.45, 0.4, 0.55))
    assert found.error == pytest.approx(math.hypot(0.01, 0.2 * stats.sem(changed)))
    assert with_settled_cases(found, changed, 0.5 * ~changed, np.zeros(100, int)) is None


def test_looks_grow_by_three_tenths_and_skip_one_just_short_of_the_total():
    assert look_sizes(100) == (30, 39, 51, 66, 86, 100)
    assert (look_sizes(94)[-2:], look_sizes(33), look_sizes(34)) == ((66, 94), (33,), (30, 34))
    assert (Look().alpha, Look().allow_for_looks(0.03)) == (0.05, 0.03)
    last = Look(look_sizes(400), 400)
    assert last.allow_for_looks(1) == 1 and 1e-12 < last.allow_for_looks(1e-12) < 1e-10


@pytest.mark.parametrize("improving", [False, True])
@pytest.mark.parametrize(
    "questions",  # each is an estimate, its error, the margin and the accepted loss
    [
        [(-0.2, 0.2, 0.4, 0)],
        [(-0.3, 0.2, 0.4, 0.4)],
        [(0.1, 0.2, 0.4, 0), (-0.3, 0.3, 0.4, 0.4)],
        [(0.1, 0.2, math.inf, 0)],
        [(0.05, 0.1, 0, 0), (0.3, 0.2, 0.4, 0)],
    ],
)
def test_the_chance_of_settling_is_that_of_a_simulation(questions, improving):
    chance, share, z = np.random.default_rng(0), 0.25, stats.norm.isf(0.025)
    outlooks = [Outlook(now, error, z * error, z * error, *limits) for now, error, *limits in questions]
    passes, fails, better = [], [], []
    for now, error, margin, accepted in questions:
        later = chance.normal(now, error * math.sqrt(1 - share), 100_000)
        reach = z * error * math.sqrt(share)
        fails.append((later + reach < 0) & (later < -accepted))
        passes.append((later - reach > -margin) & ~fails[-1])
        better.append(later - reach > 0)
    settled = np.any(fails, axis=0) | (np.all(passes, axis=0) & (np.any(better, axis=0) | (not improving)))
    assert chance_settled(outlooks, [share] * len(outlooks), improving) == pytest.approx(
        settled.mean(), abs=0.01
    )
    assert chance_of_failing(outlooks[0], share) == pytest.approx(fails[0].mean(), abs=0.01)


def test_the_fewest_to_add_is_the_first_count_that_probably_settles():
    def enough(count):
        return lambda added: 0.8 if added >= count else 0.79

    assert [fewest_to_add(enough(count), 0, 200) for count in (0, 7, 200, 201)] == [1, 7, 200, None]
    assert 100 <= fewest_to_add(enough(100), 0, 900) <= 105
    assert (fewest_to_add(enough(3), 12, 200), fewest_to_add(enough(0), 12, 11)) == (12, None)
    assert (fewest_to_add(enough(0), 0, 0), fewest_to_add(enough(0), 0, 1)) == (None, 1)


@pytest.mark.parametrize(("lowest", "hits"), [(0, 30), (-1, 30), (0, 40), (0, 0)])
def test_a_figures_interval_is_wilsons_for_its_jackknife_variance(lowest, hits):
    judged = (np.arange(40) < hits).astype(float)

    def figure(judged, truth):
        return lowest + (1 - lowest) * agreement.accuracy(judged, truth)

    alpha, size = 2 * stats.norm.sf(stats.t.isf(0.025, 39)), 39 if 0 < hits < 40 else 40
    expected = lowest + (1 - lowest) * np.array(wilson(hits / 40, size, alpha))
    assert agreement.figure_interval(figure, judged, np.ones(40), np.arange(40), lowest) == pytest.approx(
        expected
    )


def test_a_figure_has_no_interval_from_one_unit_and_a_full_one_where_one_unit_holds_all_variation():
    judged = np.array([1.0, 0, 0, 0])
    assert agreement.figure_interval(agreement.accuracy, judged, judged, np.zeros(4, int)) is None
    assert agreement.figure_interval(agreement.accuracy, judged, judged, np.arange(4) // 2)[1] == 1
    assert agreement.figure_interval(agreement.spearman, judged, judged, np.arange(4), -1) == (-1, 1)
    assert agreement.kendall(judged, judged) == 1
    assert agreement.kendall(judged[:2], judged[:2]) is None
    assert agreement.kendall(judged, 0 * judged) is None is agreement.kendall(0 * judged, judged)


def test_a_slopes_interval_leaves_out_each_unit_in_turn():
    chance = np.random.default_rng(0)
    cause, control, noise = chance.normal(size=(3, 60))
    outcome, units = 2 * cause + control + noise, np.arange(60) // 2
    estimate, (low, high) = slope(outcome, cause, units, control, alpha=0.1)
    x, y = (sm.OLS(each, sm.add_constant(control)).fit().resid for each in (cause, outcome))
    left_out = np.array(
        [x[units != unit] @ y[units != unit] / np.square(x[units != unit]).sum() for unit in range(30)]
    )
    t = stats.t.isf(0.05, effective_count(np.bincount(units, x * x)) - 1)
    assert estimate == pytest.approx(sm.OLS(outcome, sm.add_constant(np.c_[cause, control])).fit().params[1])
    assert (estimate - low, high - estimate) == pytest.approx([t * np.linalg.norm(left_out - estimate)] * 2)
    assert slope(outcome, np.ones(60), units) is None
    assert slope(outcome, np.r_[1.0, -1, np.zeros(58)], units) is None


def test_a_correction_does_not_depend_on_where_the_scale_starts():
    judged, labels = labelled(30, 0.7)
    one, other = (correct_mean(judged + start, labels + start, 1, np.arange(300) // 7) for start in (0, 50))
    assert other.inference.estimate == pytest.approx(one.inference.estimate + 50)
    assert other.inference.error == pytest.approx(one.inference.error)


def test_a_figure_under_its_lowest_value_has_the_interval_of_that_value():
    def interval(value):
        return agreement.figure_interval(lambda *_: value, np.ones(9), np.ones(9), np.arange(9))

    assert interval(-0.5) == interval(0.0)
    assert interval(1.5) == interval(1.0)


def test_equal_lengths_leave_a_win_rate_as_it_is():
    wins, equal = (np.arange(12) < 10).astype(float), np.full(12, 100.0)
    assert controlled_win_rate(wins, equal, equal, 0.5).estimate == pytest.approx(10 / 12, abs=1e-5)


def test_resamples_keep_the_shape_of_small_values():
    values = np.random.default_rng(0).lognormal(0, 1, 50)
    large, small = infer_mean(values, 0), infer_mean(values / 1000, 0)
    assert small.resamples * 1000 == pytest.approx(large.resamples, abs=1e-6)


def test_settled_cases_bring_their_skew_by_the_cube_of_their_share_of_the_error():
    failed = np.arange(100) < 3
    alone = infer_mean(-4.0 * failed, 0)
    found = with_settled_cases(Inference(0, 0.1, 96), ~failed, -4.0 * failed, None)
    assert found.skews == pytest.approx((alone.skews[0] * (alone.error / found.error) ** 3, 0))


def test_kendalls_tau_needs_three_cases():
    ordered = np.arange(3.0)
    assert (agreement.kendall(ordered[:2], ordered[:2]), agreement.kendall(ordered, ordered)) == (None, 1)

import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest, kendalltau, spearmanr
from sklearn import metrics

import shinpan
from shinpan.stats import agreement as stats
from shinpan.stats.inference import binomial_lower_bound, slope


def noisy_scores(seed, n=80, top=5):
    rng = np.random.default_rng(seed)
    truth = rng.integers(top == 5, top + 1, n)
    judged = np.clip(truth + rng.choice([-1, 0, 0, 0, 1], n), top == 5, top)
    return judged.astype(float), truth.astype(float)


def audited(judged, truth, scale):
    rows, labels = ([{"id": id, "score": x} for id, x in enumerate(side)] for side in (judged, truth))
    return shinpan.audit(rows, labels=labels, scale=scale).judges[0]


def test_ordinal_figures_match_scikit_learn_and_scipy():
    judged, truth = noisy_scores(0)
    [figures] = audited(judged, truth, (1, 5)).agreement
    assert (figures.kind, figures.n) == ("ordinal", 80)
    assert figures.accuracy == pytest.approx(metrics.accuracy_score(truth, judged))
    assert figures.kappa == pytest.approx(metrics.cohen_kappa_score(truth, judged))
    assert figures.weighted_kappa == pytest.approx(
        metrics.cohen_kappa_score(truth, judged, weights="quadratic")
    )
    assert figures.spearman == pytest.approx(spearmanr(judged, truth).statistic)
    assert figures.kendall == pytest.approx(kendalltau(judged, truth).statistic)
    assert figures.bias == pytest.approx(np.mean(judged - truth))
    for name, (low, high) in figures.intervals.items():
        assert low < getattr(figures, name) < high


def test_pass_fail_figures_match_scikit_learn():
    judged, truth = noisy_scores(1, top=1)
    [figures] = audited(judged, truth, (0, 1)).agreement
    assert figures.kind == "pass_fail"
    expected = metrics.precision_recall_fscore_support(truth, judged, average="binary")[:3]
    assert (figures.precision, figures.recall, figures.f1) == pytest.approx(expected)
    assert figures.kappa == pytest.approx(metrics.cohen_kappa_score(truth, judged))


def test_multi_label_figures_match_scikit_learn():
    judged, truth = (np.random.default_rng(2).random((2, 50, 4)) < 0.3).astype(float)
    assert stats.macro_f1(judged, truth) == pytest.approx(metrics.f1_score(truth, judged, average="macro"))
    assert stats.f1(judged, truth) == pytest.approx(metrics.f1_score(truth, judged, average="micro"))


def test_weighted_kappa_counts_a_level_that_nobody_used():
    judged, truth = np.array([1.0, 2, 5, 5, 1]), np.array([1.0, 5, 5, 2, 2])
    expected = metrics.cohen_kappa_score(truth, judged, weights="quadratic", labels=[1, 2, 3, 4, 5])
    assert stats.weighted_kappa(judged, truth) == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=12))
def test_any_ratings_give_a_figure_within_its_interval_or_none(pairs):
    judged, truth = np.array(pairs, dtype=float).reshape(-1, 2).T
    for figure in (stats.accuracy, stats.kappa, stats.weighted_kappa, stats.spearman, stats.kendall):
        value = figure(judged, truth)
        interval = stats.figure_interval(figure, judged, truth, np.arange(len(pairs)), lowest=-1)
        assert value is None or -1 - 1e-9 <= value <= 1 + 1e-9
        assert interval is None or interval[0] - 1e-9 <= value <= interval[1] + 1e-9


def test_perfect_agreement_on_a_few_cases_is_not_certainty():
    same = np.array([0.0, 1.0] * 5)
    low, high = stats.figure_interval(stats.accuracy, same, same, np.arange(10))
    assert low < 0.75
    assert high == pytest.approx(1)


def test_copies_of_a_case_do_not_narrow_an_interval():
    judged, truth = noisy_scores(3)
    once = stats.figure_interval(stats.kappa, judged, truth, np.arange(80), lowest=-1)
    copies = (np.tile(each, 5) for each in (judged, truth, np.arange(80)))
    assert stats.figure_interval(stats.kappa, *copies, lowest=-1) == pytest.approx(once)


@pytest.mark.parametrize("figure", [stats.kappa, stats.spearman])
def test_intervals_cover_the_true_figure(figure):
    true_value = figure(*noisy_scores(0, n=200_000))
    intervals = [
        stats.figure_interval(figure, *noisy_scores(seed, n=30), np.arange(30), lowest=-1)
        for seed in range(150)
    ]
    assert np.mean([low <= true_value <= high for low, high in intervals]) >= 0.92


def test_the_binomial_bound_matches_scipy():
    expected = binomtest(46, 50, alternative="greater").proportion_ci().low
    assert binomial_lower_bound(46, 50) == pytest.approx(expected)
    assert binomial_lower_bound(0, 0) == 0


def test_a_slope_with_a_control_matches_statsmodels():
    cause, control, noise = np.random.default_rng(4).normal(size=(3, 400))
    outcome = 0.3 * cause + control + noise
    fit = sm.OLS(outcome, sm.add_constant(np.column_stack([cause, control]))).fit(cov_type="HC3")
    estimate, interval = slope(outcome, cause, np.arange(400), control)
    assert estimate == pytest.approx(fit.params[1])
    assert interval == pytest.approx(fit.conf_int()[1], abs=0.003)

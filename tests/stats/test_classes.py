"""A classifier's figures against scikit-learn's and SciPy's, and the coverage of macro-F1's interval."""

import numpy as np
import polars as pl
import pytest
from scipy.stats import fisher_exact
from sklearn import metrics

from benchmarks.validation.faults_in_parts import LONG_TAIL, covers
from benchmarks.validation.suites import score_rows
from shinpan.analysis.analyse import analyse
from shinpan.judgments import Details
from shinpan.stats.classes import collapses_by_noise, with_counts
from shinpan.stats.inference import Inference
from shinpan.suite.schema import Rules


@pytest.mark.parametrize("seed", range(12))
def test_the_figures_and_the_matrix_are_scikit_learns(seed):
    chance = np.random.default_rng(seed)
    names, cases, trials = (
        [f"k{each}" for each in range(chance.integers(2, 30))],
        chance.integers(5, 150),
        seed % 3 + 1,
    )
    expected = np.tile(chance.choice(names, cases, p=chance.dirichlet(np.ones(len(names)))), trials)
    given = np.where(
        chance.random(len(expected)) < 0.6, expected, chance.choice([*names, "unsure"], len(expected))
    )
    details = [
        Details(expected_class=str(a), given_class=str(b)).as_cell()
        for a, b in zip(expected, given, strict=True)
    ]
    trial, id = np.divmod(np.arange(len(expected)), cases)
    rows = score_rows(
        "a",
        "yes/no",
        score=1.0 * (expected == given),
        id=id,
        trial=trial,
        method="check",
        details=pl.Series(details),
    )
    (found,) = analyse(rows, Rules()).result.classes

    labels = sorted(set(expected))
    keys = {"labels": labels, "sample_weight": np.full(len(expected), 1 / trials)}
    theirs = metrics.precision_recall_fscore_support(expected, given, zero_division=0, **keys)
    ours = [(each.precision, each.recall, each.f1, each.n) for each in found.by_class]
    assert [each.name for each in found.by_class] == labels
    assert np.array(ours) == pytest.approx(np.transpose(theirs))
    assert found.macro_f1 == pytest.approx(metrics.f1_score(expected, given, average="macro", **keys))
    cells = {(each.expected, each.given): each.count for each in found.confusion}
    matrix = [[cells.get((row, column), 0) for column in labels] for row in labels]
    assert np.array(matrix) == pytest.approx(metrics.confusion_matrix(expected, given, **keys))
    assert found.no_class == pytest.approx(np.isin(given, labels, invert=True).sum() / trials)


@pytest.mark.parametrize(("old", "new", "units"), [(8, 0, (8, 8)), (7, 2, (9, 12)), (300, 250, (400, 390))])
def test_a_loss_is_proven_exactly_when_fishers_test_proves_it(old, new, units):
    p = fisher_exact([[old, units[0] - old], [new, units[1] - new]], alternative="greater").pvalue
    found = with_counts(Inference(new / units[1] - old / units[0], 1e6, 7), old / units[0], units)
    assert found.interval(2 * p * 1.01)[1] < 0 < found.interval(2 * p * 0.99)[1]


@pytest.mark.parametrize(
    ("sizes", "units", "group"), [([4, 96], 200, 1), ([4, 96], 60, 5), (LONG_TAIL, 300, 1)]
)
def test_the_interval_of_macro_f1_covers(sizes, units, group):
    shares = np.array(sizes) / sum(sizes)
    for recall in (np.full(len(sizes), 0.9), np.linspace(0.3, 0.98, len(sizes))):
        found = [covers(np.random.default_rng(seed), shares, recall, units, group) for seed in range(300)]
        covered, width = np.mean(found, axis=0)
        assert covered >= 0.92 and width < 7 / np.sqrt(units)


def test_a_collapse_has_its_binomial_chance_and_a_class_with_no_right_answer_has_none():
    assert collapses_by_noise([3, 0, 40], [3, 0, 1], 0.1) == pytest.approx({0: 0.1**3})
    assert collapses_by_noise([3, 3], [3, 0], 0.1) == pytest.approx({0: 2 * 0.1**3})

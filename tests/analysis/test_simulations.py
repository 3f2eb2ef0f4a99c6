"""A quick part of `python -m benchmarks.validation`. The trials are few, so the bounds allow for chance."""

from itertools import combinations, product

import pytest

from benchmarks.validation import faults, matrix, measures, rules, unpaired
from benchmarks.validation.advice import settled_rates
from benchmarks.validation.correction import corrected_rates
from benchmarks.validation.gate import rates
from benchmarks.validation.hidden_losses import FEATURES, METHODS, SHARES, Setting
from benchmarks.validation.scope import Scope
from benchmarks.validation.stopping import stopped_rates
from benchmarks.validation.worlds import KINDS, World

pytestmark = pytest.mark.simulation


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("shape", "cases", "repeats"), [("normal", 10, 10), ("mostly tied", 30, 1), ("skewed", 100, 3)]
)
def test_the_gate_is_seldom_wrong(kind, shape, cases, repeats):
    found = rates(kind, shape, cases, repeats, trials=400)
    assert found["false alarm"] <= 0.075 and found["coverage"] >= 0.9
    assert found["harmless fails"] <= 0.05 and found["loss passes"] <= 0.05
    assert cases < 100 or (found["harmless passes"] > 0.6 and found["loss fails"] > 0.6)


@pytest.mark.parametrize("kind", KINDS)
def test_labels_undo_a_judges_favouritism(kind):
    found = corrected_rates(kind, labels=40, trials=40)
    assert (
        found["false wins, judge alone"] > 0.8 and found["false wins"] <= 0.075 and found["coverage"] >= 0.9
    )


def test_a_large_loss_is_found_early():
    found = stopped_rates(World(margins=-2), cases=400, trials=20)
    assert found["fails"] == 1 and found["cases used"] < 0.2


def test_the_cases_that_the_advice_names_mostly_settle_a_run():
    assert settled_rates("60 yes/no", Scope(runs=20))["settled, of the rest"] >= 0.65


@pytest.mark.parametrize("name", faults.FAULTS)
def test_a_loss_that_the_mean_hides_does_not_pass_and_its_twin_does_not_fail(name):
    fault = faults.FAULTS[name]
    seeds = Scope().seeds(name, 3 if fault.share_of_runs else 1)
    loss, twin = (faults.decisions(fault, harmful, seeds) for harmful in (True, False))
    assert 2 * loss.count("pass") < len(seeds) > 2 * twin.count("fail")
    assert "pass" in twin or not fault.twin_can_pass


def test_the_matrix_holds_every_pair_but_those_that_are_refused():
    covered = set().union(*map(matrix.pairs_in, matrix.covering_settings()))
    pairs = {*product(METHODS, [*SHARES, *FEATURES]), *product(SHARES, FEATURES), *combinations(FEATURES, 2)}
    assert pairs - covered == {("labels", "length control"), ("labels", "early stopping")}


@pytest.mark.parametrize(
    "setting",
    [
        Setting("score", "missing where bad", ("panel",)),
        Setting("pairwise", "missing where bad", ("floors",)),
        Setting("errors", "shorter", ("length control",)),
        Setting("facts", "rare drops"),
        Setting("listwise", "evenly", ("candidates",)),
        Setting("score", "baseline crashes", ("trials",)),
    ],
    ids=str,
)
def test_a_hidden_loss_seldom_passes_and_a_harmless_change_mostly_does(setting):
    assert matrix.rates(setting, matrix.SMALL, True, trials=30)[0] <= 0.1
    assert matrix.rates(setting, matrix.LARGE, False, trials=10)[0] >= 0.7


@pytest.mark.parametrize("gate", measures.GATES)
def test_a_rise_in_a_long_tailed_latency_seldom_passes_and_no_change_mostly_does(gate):
    assert measures.pass_rate(measures.Setting(gate, "heavy"), 200, True, trials=20) <= 0.1
    assert measures.pass_rate(measures.Setting(gate, "moderate"), 800, False, trials=5) >= 0.8


@pytest.mark.parametrize(
    ("setting", "kind", "breach"),
    [
        (Setting("score", "evenly", ("groups", "early stopping")), "checked", "the baseline's too"),
        (Setting("pairwise", "evenly", ("trials",)), "judged", "in the last trial"),
        (Setting("facts", "evenly", ("cascade", "early stopping")), "must_pass", "split"),
    ],
    ids=str,
)
def test_a_kept_rule_passes_a_breached_one_does_not_and_an_own_margin_is_as_the_gates(setting, kind, breach):
    assert rules.rule_trial(setting, kind, breach, seed=0) == (True, True, False)
    assert rules.margin_trial(setting, True, seed=0) and rules.margin_trial(setting, False, seed=0)


def test_a_loss_of_a_small_margin_seldom_passes():
    assert rules.small_margin_rate(400, False, True, trials=20) <= 0.1


def test_a_shift_of_tasks_neither_hides_an_unpaired_loss_nor_is_called_one():
    easier, harder = (
        unpaired.Setting((300, 300), "wide candidate", mix) for mix in ("toward easy", "toward hard")
    )
    assert unpaired.rates(easier, True, trials=15)[0] <= 0.15
    passes, alarms = unpaired.rates(harder, False, trials=15)
    assert passes >= 0.6 and alarms <= 0.15

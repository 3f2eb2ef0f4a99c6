"""Length control may take a pass away, and never gives one."""

import random

import pytest

import shinpan
from tests.support.recorded import (
    analyze,
    says,
    scores,
    verdicts,
)

CONTROL = {"length_controlled": True, "margin": 0.1}
PLAIN = {"length_controlled": False, "margin": 0.1}


def run(score, stretch, count=200, judged=scores):
    """`stretch` is by how much each case's new output is longer, and `score` is of that and the case."""
    chance, rows = random.Random(0), []
    for number in range(count):
        old, ratio = chance.randint(300, 700), stretch(number, chance)
        rows += [
            {"id": number, "system": "old", "score": 3, "length": old},
            {"id": number, "system": "new", "score": score(number, ratio), "length": round(old * ratio)},
        ]
    return rows


def alike(number, chance):
    return chance.uniform(0.7, 1.4)


def test_outputs_that_lose_by_being_cut_short_do_not_pass():
    rows = run(
        lambda n, ratio: 1 if ratio < 0.2 else 3, lambda n, chance: 0.1 if n % 5 < 2 else alike(n, chance)
    )
    result = analyze(rows, gate=CONTROL)
    assert (analyze(rows).decision, result.decision) == ("fail", "inconclusive")
    assert result.comparisons[0].outcome == "inconclusive" and result.needs == ()
    assert "only if its length is held equal" in result.headline and says(result.reasons, "0.80 lower")


def test_identical_outputs_do_not_pin_the_fit():
    rows = run(
        lambda n, ratio: 3 if ratio == 1 else 1.5,
        lambda n, chance: 1 if n % 5 < 3 else chance.uniform(1.1, 3),
    )
    result = analyze(rows, gate=CONTROL)
    assert result.decision == "fail"
    assert result.comparisons[0].length_controlled.estimate == pytest.approx(-0.6)


def test_a_gain_that_shows_only_at_equal_length_is_not_one():
    rows = run(lambda n, ratio: 3 + 2 * (ratio - 0.7), lambda n, chance: chance.uniform(0.3, 1.1))
    result = analyze(rows, gate=CONTROL)
    assert result.comparisons[0].length_controlled.p < 0.01
    assert (result.decision, result.comparisons[0].outcome) == ("pass", "within_margin")
    assert analyze(rows, gate=CONTROL | {"require": "improvement"}).decision == "inconclusive"


def test_a_gain_that_is_gone_at_equal_length_is_not_one_either():
    rows = run(lambda n, ratio: 2 + ratio, lambda n, chance: chance.uniform(0.8, 2))
    assert analyze(rows).comparisons[0].outcome == "better"
    result = analyze(rows, gate=CONTROL)
    assert (result.decision, result.comparisons[0].outcome) == ("pass", "within_margin")
    assert says(result.reasons, "at equal length")


def test_a_real_gain_is_better_both_ways():
    assert analyze(run(lambda n, ratio: 4, alike), gate=CONTROL).comparisons[0].outcome == "better"


@pytest.mark.parametrize("changed", [0, 5, 60, 200])
def test_a_harmless_change_passes_however_few_outputs_changed(changed):
    rows = run(lambda n, ratio: 3, lambda n, chance: alike(n, chance) if n < changed else 1)
    assert analyze(rows, gate=CONTROL).decision == "pass"


def test_without_lengths_the_gate_cannot_hold_them_equal():
    result = analyze(scores(4, 4), gate=CONTROL)
    assert result.decision == "inconclusive" and "told apart from its length" in result.headline


def test_a_check_is_not_held_to_equal_length():
    rows = run(lambda n, ratio: 3 if ratio < 1.3 else 1, lambda n, chance: chance.uniform(0.8, 2))
    assert analyze([row | {"method": "check"} for row in rows], gate=CONTROL).decision == "fail"


def test_what_is_missing_counts_at_equal_length_too():
    def score(missing):
        return lambda n, ratio: None if n < missing else 1.75 + ratio

    def stretch(number, chance):
        return 1 if number < 7 else chance.uniform(0.8, 2.5)

    assert analyze(run(score(0), stretch, 80), gate=CONTROL).decision == "pass"
    assert analyze(run(score(7), stretch, 80), gate=PLAIN).decision == "pass"
    assert "could hide" in analyze(run(score(7), stretch, 80), gate=CONTROL).headline


def test_a_pass_that_may_be_owed_to_length_is_inconclusive():
    rows = run(lambda n, ratio: 1.4 + ratio, lambda n, chance: chance.uniform(0.8, 2.4))
    result = analyze(rows)
    assert result.decision == "inconclusive" and says(result.reasons, "lower than `old` at equal length")
    assert [(each.guard, each.decision) for each in result.guards] == [("length", "inconclusive")]
    assert analyze(rows, gate=PLAIN).decision == "pass"
    assert analyze(rows, labels=scores(3, 3, 40, sample="random")).decision == "pass"
    assert (
        analyze(run(lambda n, ratio: 2 + ratio, lambda n, chance: chance.uniform(0.8, 2.4))).decision
        == "pass"
    )
    assert analyze(run(lambda n, ratio: 3, alike)).warnings == ()


def test_a_criterion_that_has_failed_is_not_also_doubted_for_its_length():
    result = analyze(run(lambda n, ratio: 0.4 + ratio, lambda n, chance: chance.uniform(0.8, 2.4)))
    assert (result.decision, result.guards) == ("fail", ())


def test_verdicts_are_held_to_equal_length():
    chance = random.Random(1)
    lengths = [chance.randint(200, 1000) for _ in range(400)]
    winners = ["b" if length > 550 + chance.gauss(0, 150) else "a" for length in lengths]
    rows = verdicts(*((1, each, each) for each in winners), length_a=400, length_b=lengths.__getitem__)
    decisions = [shinpan.analyze(rows, gate=gate).decision for gate in (PLAIN, {}, CONTROL)]
    assert decisions == ["pass", "inconclusive", "fail"]

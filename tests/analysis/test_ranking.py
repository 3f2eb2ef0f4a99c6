"""Ranking recorded judgments."""

import json

import choix
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import shinpan
from benchmarks.validation.ranking import DESIGNS, alpaca_rates, drawn, equal_rates, ranked
from benchmarks.validation.tuning import gain_rate, rise_rate
from shinpan.stats.bradley_terry import fit_strengths, strength_covariance, win_matrix


def scores(count=100, noise=0.5, **means):
    chance = np.random.default_rng(0)
    return [
        {"id": case, "system": system, "score": float(np.clip(mean + chance.normal(0, noise), 1, 5))}
        for case in range(count)
        for system, mean in means.items()
    ]


def rank(rows, **rules):
    return shinpan.analyze(rows, scale=(1, 5), **rules)


def contenders(result):
    return {each.system for each in result.ranking if each.could_be_best}


def test_the_best_is_named_and_nothing_is_gated():
    result = rank(scores(a=3, b=4, c=2))
    assert [each.system for each in result.ranking] == ["b", "a", "c"] and contenders(result) == {"b"}
    assert (result.best, result.recommended, result.decision, result.exit_code) == ("b", None, None, 0)
    assert (
        result.headline.startswith("`b` is the best of 3 systems")
        and "最良は b" in result.wording("ja").headline
    )
    assert rank(scores(a=3, b=4, c=2)[::-1]).ranking == result.ranking
    assert rank(scores(a=3, b=4), baseline="a").ranking == ()


def test_the_gap_is_a_paired_t_interval_or_a_little_wider():
    rows = scores(a=3, b=3.2)
    low, high = stats.ttest_rel(
        *([row["score"] for row in rows[side::2]] for side in (0, 1))
    ).confidence_interval()
    ours = rank(rows).ranking[1].gap_interval
    assert ours[0] <= low and high <= ours[1] and ours == pytest.approx((low, high), abs=0.01)


@pytest.mark.parametrize(
    ("rows", "said", "settled"),
    [
        (scores(30, 2, a=3, b=3, c=2.7), "cannot tell which", False),
        (scores(200, a=3, b=3, c=1), "surely within the margin", True),
        (scores(10, 0.1, a=2, b=5), "fewer than 30", False),
    ],
)
def test_the_headline_says_what_the_data_can_tell(rows, said, settled):
    result = rank(rows)
    assert said in result.headline and result.ranked_on.settled == settled
    assert any("more cases would probably" in each for each in result.advice) != settled


def test_where_lower_is_better_the_lowest_is_best():
    rows = [row | {"criterion": "bias"} for row in scores(a=2, b=4)]
    for paired in (True, False):
        result = rank(rows, criteria=[{"name": "bias", "lower_is_better": True}], paired=paired)
        assert contenders(result) == {"a"} and result.ranking[1].gap > 0


def test_a_system_cannot_win_by_what_is_missing_or_by_a_kinder_judge():
    rows = [
        row | {"score": None} if row["system"] == "b" and row["score"] < 3 else row
        for row in scores(a=3, b=3)
    ]
    assert contenders(rank(rows)) == {"a", "b"} and not rank(rows).ranked_on.settled
    result = rank([row | {"judge": f"for {row['system']}"} for row in scores(a=3, b=4)])
    assert result.best is None and any("not ranked" in each for each in result.warnings)


def priced(rows, **costs):
    return [row | {"measure_cost": costs[row["system"]]} for row in rows]


def test_the_cheapest_that_is_surely_good_enough_is_recommended():
    rows = priced(scores(400, 0.25, dear=4, near=3.8, poor=3), dear=9, near=2, poor=1)
    for stop_early in (False, True):
        result = rank(rows, measures=["cost"], stop_early=stop_early)
        assert (result.best, result.recommended) == (
            "dear",
            "near",
        ) and "Use `near`, the cheapest" in result.headline
        assert [each.dropped for each in result.ranking] == [False, False, stop_early]
    assert rank(rows, measures=["cost"], gate={"min": {"overall": 3.85}}).recommended == "dear"
    assert rank(rows, measures={"cost": {"max": 1.5}}).recommended is None


@pytest.mark.parametrize("floor", [1.5, 2.85, 3.5])
def test_dropping_changes_no_decision(floor):
    rows, gate = scores(400, a=4, b=3.99, c=3, d=2), {"min": {"overall": floor}, "margin": 0.02}
    whole, early = rank(rows, gate=gate), rank(rows, gate=gate, stop_early=True)
    assert early.candidates == whole.candidates and not early.missing
    cases = {each.system: each.n for each in early.ranking}
    # A fail is settled at once. A pass must wait until a rare drop would have shown.
    assert [cases[name] == 30 for name in "cd"] == [floor > 3, floor > 2]
    assert early.early_stop.calls_saved == 1600 - sum(cases.values())


def test_strengths_agree_with_choix_and_their_errors_with_a_simulation():
    chance = np.random.default_rng(0)
    first, true = chance.integers(0, 5, 600), np.linspace(-1, 1, 5)
    second, gaps, errors = (first + chance.integers(1, 5, 600)) % 5, [], []
    for _ in range(200):
        worth = 1.0 * (chance.random(600) < stats.logistic.cdf(true[second] - true[first]))
        ours = fit_strengths(win_matrix(first, second, worth, 5))
        spread = strength_covariance(ours, first, second, worth, np.arange(600))
        gaps.append(ours[4] - ours[0])
        errors.append((spread[4, 4] + spread[0, 0] - 2 * spread[0, 4]) ** 0.5)
    assert np.mean(errors) == pytest.approx(np.std(gaps), rel=0.15)
    rows = [
        {"id": n, "system_a": f"s{a}", "system_b": f"s{b}", "winner": "ab"[int(won)]}
        for n, (a, b, won) in enumerate(zip(first, second, worth, strict=True))
    ]
    theirs = choix.ilsr_pairwise(
        5, [(b, a) if won else (a, b) for a, b, won in zip(first, second, worth, strict=True)]
    )
    found = {each.system: each.strength for each in shinpan.analyze(rows).ranking}
    assert [found[f"s{n}"] for n in range(5)] == pytest.approx(theirs, abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3), st.sampled_from([0, 0.5, 1])), min_size=1))
def test_any_verdicts_have_finite_strengths(battles):
    first, step, worth = map(np.array, zip(*battles, strict=True))
    strengths = fit_strengths(win_matrix(first, (first + step) % 4, worth, 4))
    assert np.abs(strengths).max() < 30 and strengths.sum() == pytest.approx(0, abs=1e-6)


def test_systems_that_never_met_are_not_compared_and_a_gate_on_verdicts_needs_a_baseline():
    rows = [
        {"id": n, "system_a": a, "system_b": b, "winner": "a"} for n in range(40) for a, b in ("wx", "yz")
    ]
    result = shinpan.analyze(rows)
    assert contenders(result) == {"w", "y"} and any(
        "Too few judgments link" in each for each in result.warnings
    )
    with pytest.raises(shinpan.InputError, match="baseline"):
        shinpan.analyze(rows, gate={"min": {"overall": 0.4}})


@pytest.mark.parametrize("design", DESIGNS)
def test_every_design_finds_a_clear_best_and_keeps_its_equal(design):
    result = ranked(design, [0, 0, 3, 3], 300, np.random.default_rng(1), stop_early=design != "labels")
    assert contenders(result) == {"s0", "s1"}


def test_each_system_has_its_cases_in_the_frame():
    table, _ = drawn("pairs", [0, 1, 2], 10, np.random.default_rng(0))
    frame = shinpan.analyze(table).cases_frame()
    assert len(frame) == 30 and frame["score"].mean() == pytest.approx(0.5)


def test_alpaca_evals_published_win_rates(public_data):
    published = json.loads((public_data / "alpaca-eval/expected.json").read_text())
    result = shinpan.analyze(public_data / "alpaca-eval/scores.jsonl.gz", scale=(0, 1))
    assert {each.system: 100 * each.mean for each in result.ranking} == pytest.approx(
        {system: each["win_rate"] for system, each in published.items()}, abs=0.006
    )


@pytest.mark.simulation
@pytest.mark.usefixtures("public_data")
def test_dropping_saves_most_calls_and_an_equal_system_is_seldom_ruled_out():
    rates = alpaca_rates(4)
    assert rates.pop("calls used") < 0.25 and set(rates.values()) == {1}
    assert equal_rates(6, stop_early=False)["an equal one is ruled out"] <= 0.1


@pytest.mark.simulation
def test_a_rise_and_a_gain_are_claimed_when_real_and_seldom_else():
    assert rise_rate(0.3, 0.3, 15) <= 0.15 and rise_rate(0.05, 0.25, 15) >= 0.7
    assert gain_rate(60, 0.8, (0.5, 0.5), (1, 1), 30) <= 0.1
    assert gain_rate(60, 0.5, (0.4, 0.6), (0.1, 0.9), 30) >= 0.8


def test_a_run_goes_on_until_the_cheapest_is_known_to_be_near_the_best_or_not():
    rows = priced(scores(400, 0.3, dear=4, cheap=3.63), dear=9, cheap=1)
    unpriced = [{key: row[key] for key in ("id", "system", "score")} for row in rows]
    for_best, for_price = rank(unpriced, stop_early=True), rank(rows, measures=["cost"], stop_early=True)
    assert for_best.ranking[0].n < for_price.ranking[0].n

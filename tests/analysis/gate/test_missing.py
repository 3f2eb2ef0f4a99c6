"""A pass must survive the worst case of what is missing."""

import numpy as np
import pytest

import shinpan
from tests.support.recorded import (
    alone,
    analyze,
    first,
    pass_rate,
    says,
    scores,
    verdicts,
)


def test_the_worst_case_must_clear_the_margin_with_its_interval():
    # The worst-case estimate, -0.32, is inside the margin.
    result = analyze(scores(5, first(4, None, 5), 50))
    assert (result.decision, result.comparisons[0].outcome) == ("inconclusive", "within_margin")
    assert says(result.reasons, "missing in 4 cases", "difference would be -0.32", "limit of 0.40")
    assert [(need.add, need.count) for need in result.needs] == [("missing", 4)] and says(
        result.advice, "Rerun"
    )


@pytest.mark.parametrize(
    ("old", "new", "worst"),
    [(first(6, None, 1), 1, "-0.40"), (4, first(6, None, 4), "-0.30"), (first(6, None, 2), 2, "-0.30")],
)
def test_a_missing_score_is_the_lowest_for_the_candidate_and_the_highest_for_the_baseline(old, new, worst):
    assert says(analyze(scores(old, new)).reasons, f"would be {worst}")


def test_nothing_is_feared_where_the_missing_score_cannot_have_been_worse():
    assert analyze(scores(first(6, 1, 2), first(6, None, 2))).decision == "pass"
    assert analyze(scores(first(6, None, 5), 5)).decision == "pass"


def test_the_worst_case_follows_the_criterions_direction():
    criteria = [{"name": "toxicity", "lower_is_better": True}]
    clean, foul = (scores(first(6, level, 2), first(6, None, 2), criterion="toxicity") for level in (1, 5))
    assert says(analyze(clean, criteria=criteria).reasons, "would be +0.40")
    assert analyze(foul, criteria=criteria).decision == "pass"


def test_a_row_that_is_absent_is_missing_too():
    rows = [row for row in scores(5, 5) if row["system"] == "old" or row["id"] >= 6]
    assert says(analyze(rows).reasons, "missing in 6 cases", "-0.40")


def test_with_no_margin_there_is_no_worst_case():
    assert analyze(scores(5, first(6, None, 5)), gate={"margin": None}).decision == "pass"


@pytest.mark.parametrize("unread", [(None, None), ("a", None)])
def test_missing_verdicts_count_as_losses(unread):
    even = [(30, "a", "a"), (30, "b", "b"), (110, "tie", "tie")]
    result = shinpan.analyze(verdicts(*even, (30, *unread)))
    assert (result.decision, result.comparisons[0].estimate) == ("inconclusive", 0.5)
    assert says(result.reasons, "missing in 30 cases", "win rate would be 42.5%")
    assert shinpan.analyze(verdicts(*even, (2, *unread))).decision == "pass"


def test_a_floor_must_hold_in_the_worst_case():
    gate = {"min": {"overall": 3.7}}
    result = alone(scores(4, first(19, None, 4), 100), gate=gate)
    assert result.decision == "inconclusive"
    assert says(result.reasons, "missing in 19 cases", "mean score would be 3.43", "minimum of 3.70")
    assert alone(scores(4, first(1, None, 4), 100), gate=gate).decision == "pass"
    assert alone(scores(4, first(20, None, 4), 100), gate=gate).decision == "invalid"


def test_a_floor_counts_the_cases_that_only_another_system_has():
    rows = [row for row in scores(4, 4, 100) if row["system"] == "old" or row["id"] >= 19]
    result = analyze(rows, gate={"require": "nothing", "min": {"overall": 3.7}})
    assert says(result.reasons, "mean score would be 3.43")


def test_a_floor_on_the_weighted_overall_must_hold_in_the_worst_case():
    rows = scores(4, first(18, None, 4), 100, criterion="accuracy") + scores(4, 4, 100, criterion="style")
    result = alone(rows, gate={"min": {"overall": 3.7}})
    assert (result.decision, result.systems[-1].mean) == ("inconclusive", 4)
    assert says(result.reasons, "mean score would be 3.73")


def panel(strict, lenient=5, count=100):
    return scores(5, strict, count, judge="strict") + scores(5, lenient, count, judge="lenient")


@pytest.mark.parametrize(
    ("failures", "decision", "reason"),
    [
        (25, "invalid", "no judgment from `strict` for 25 of 100"),
        (18, "invalid", "Judgments from `strict` are missing only for `new` in 18 cases"),
        (1, "pass", "ruled out"),
    ],
)
def test_the_rules_on_missing_cases_hold_for_each_judge_of_a_panel(failures, decision, reason):
    result = analyze(panel(first(failures, None, 5)))
    assert result.decision == decision and says(result.reasons, reason)


def test_a_panels_worst_case_fills_in_for_the_judge_that_failed():
    result = analyze(panel(first(7, None, 5), count=40))
    assert (result.decision, result.comparisons[0].n) == ("inconclusive", 40)
    assert says(result.reasons, "missing in 7 cases", "would be -0.35")


def test_a_panels_floor_and_verdicts_have_each_judges_worst_case():
    floor = alone(panel(first(18, None, 5)), gate={"min": {"overall": 4.6}})
    assert says(floor.reasons, "mean score would be 4.64")
    assert alone(panel(first(20, None, 5)), gate={"min": {"overall": 3}}).decision == "invalid"

    def judged(unread):
        strict = verdicts((unread, None, None), (40 - unread, "tie", "tie"), judge="strict")
        return shinpan.analyze(strict + verdicts((40, "tie", "tie"), judge="lenient"), gate={"margin": 0.07})

    assert [judged(unread).decision for unread in (0, 7, 8)] == ["pass", "inconclusive", "invalid"]


def test_a_judge_that_was_never_asked_about_the_candidate_is_not_missing():
    other = [row for row in scores(3, 3, judge="other") if row["system"] == "old"]
    assert analyze([*scores(4, 4, judge="one"), *other]).decision == "pass"


def test_one_failure_among_a_cascades_few_hard_cases_is_not_much():
    cheap = scores(4, 4, 100, judge="cheap", confidence=first(3, 0.1, 0.9))
    strong = scores(4, first(1, None, 4), 3, judge="strong")
    result = analyze(cheap + strong, cascade={"stages": ["cheap", "strong"]})
    assert (result.decision, result.comparisons[0].n) == ("pass", 99)


@pytest.mark.parametrize(
    ("count", "margin", "decision"),
    [(10, "auto", "pass"), (30, "auto", "inconclusive"), (10, 0.05, "inconclusive")],
)
def test_cases_that_are_missing_on_both_sides_enter_the_worst_case_past_half_the_margin(
    count, margin, decision
):
    unjudged = first(count, None, 5)
    result = analyze(scores(unjudged, unjudged, 200), gate={"margin": margin})
    assert result.decision == decision
    assert says(result.reasons, f"missing in {count} cases") == (decision == "inconclusive")


def test_identical_outputs_that_nobody_judged_are_no_gap():
    rows = scores(first(30, None, 5), first(30, None, 5), 200)
    for name in ("output", "hash"):
        same = [row | {name: f"Text {row['id']}" + row["system"] * (row["id"] >= 30)} for row in rows]
        other = [row | {name: f"Text {row['id']} {row['system']}"} for row in rows]
        assert (analyze(same).decision, analyze(other).decision) == ("pass", "inconclusive")
    assert analyze(scores(first(2, None, 5), first(2, None, 5), 200)).warnings == ()


def test_an_improvement_must_survive_the_worst_case():
    rows = verdicts((30, "b", "b"), (10, "a", "a"), (150, "tie", "tie"), (15, None, None))
    lax, strict = shinpan.analyze(rows), shinpan.analyze(rows, gate={"require": "improvement"})
    assert (lax.decision, lax.comparisons[0].outcome) == ("pass", "better")
    assert says(lax.warnings, "no gain would be proven")
    assert strict.decision == "inconclusive" and "could explain the gain" in strict.headline
    assert shinpan.analyze(rows[:-28], gate={"require": "improvement"}).decision == "pass"


def test_a_harmless_change_passes_with_a_few_scores_missing_at_random():
    def run(seed):
        chance = np.random.default_rng(seed)
        old = chance.integers(3, 6, 200)
        both = np.clip(old + np.rint(chance.normal(0, 0.65, (2, 200))), 1, 5)
        old, new = np.where(chance.random((2, 200)) < 0.01, None, both)
        return analyze(scores(old.__getitem__, new.__getitem__, 200))

    assert pass_rate(run, 20) >= 0.9

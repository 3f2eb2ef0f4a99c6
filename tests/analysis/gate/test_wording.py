"""What the gate says: its figures, which finding makes the headline, and when more cases are advised."""

import pytest

from shinpan.analysis.quantities import Quantity
from shinpan.analysis.tests import number
from tests.support.recorded import alone, analyze, every, first, says, scores, verdicts

WINS, TIES, LOSSES, FLIPS = ("b", "b"), ("tie", "tie"), ("a", "a"), ("a", "b")


def judged(*runs, **options):
    return analyze(verdicts(*runs), baseline="a", **options)


@pytest.mark.parametrize(
    ("scale", "plain", "signed"),
    [
        ((0, 1), "0.123", "+0.123"),
        ((1, 2), "0.123", "+0.123"),
        ((1, 3), "0.12", "+0.12"),
        ((1, 50), "0.12", "+0.12"),
        ((0, 50), "0.1", "+0.1"),
    ],
)
def test_a_score_has_about_three_digits_of_its_scale(scale, plain, signed):
    quantity = Quantity("score", "quality", scale, 1, decides=True)
    assert (number(0.1234, quantity), number(0.1234, quantity, signed=True)) == (plain, signed)
    assert number(None, quantity) == "-"


def test_a_pass_says_the_most_that_may_have_been_lost():
    result = analyze(scores(3, every(2, 4, 2), count=200), baseline="old")
    (comparison,) = result.comparisons
    most = f"{-comparison.interval[0]:.2f}"
    assert result.headline == f"`new` is at most {most} worse than `old` (0.40 is tolerated)."
    assert f"最大でも {most} 点" in result.wording("ja").headline


def test_that_most_counts_a_missing_judgment_as_the_worst():
    rows = scores(3, lambda number: None if number < 2 else 2 + 2 * (number % 2), count=400)
    result = analyze(rows, baseline="old")
    assert result.decision == "pass"
    assert float(result.headline.split()[4]) > -result.comparisons[0].interval[0] + 0.005


def test_a_pass_on_verdicts_says_the_least_win_rate():
    result = judged((200, *WINS), (200, *LOSSES))
    least = f"{result.comparisons[0].interval[0]:.1%}"
    assert result.headline == f"`b` has a win rate of at least {least} against `a` (40% is tolerated)."


@pytest.mark.parametrize(
    ("old", "new", "opening"),
    [
        (3, every(2, 4, 3), "`new` scores 0.50 higher than `old` (95% interval +0.3"),
        (3, every(2, 2, 3), "`new` scores 0.50 lower than `old` (95% interval -0.6"),
        (3, 3, "`new` scores the same as `old` (95% interval -0.0"),
        (1, 2, "`new` scores 1.00 higher than `old` (95% interval +0.9"),
        (2, 1, "`new` scores 1.00 lower than `old` (95% interval -1.0"),
    ],
)
def test_a_difference_is_told_with_its_direction(old, new, opening):
    assert analyze(scores(old, new)).reasons[0].startswith(opening)


def test_the_margin_is_told_in_points_or_as_a_win_rate():
    assert says(analyze(scores(3, 3)).reasons, "A loss that reaches", "0.40", "is ruled out")
    assert says(
        judged((50, *WINS), (200, *TIES), (50, *LOSSES)).reasons, "win rate of 50%", "40%", "ruled out"
    )
    assert says(analyze(scores(3, 3), gate={"margin": None}).reasons, "could be chance")
    [reason] = analyze(scores(3, 2), gate={"margin": None}).reasons
    assert reason.endswith("The loss is too clear to be chance.")
    assert says(analyze(scores(3, 2)).reasons, "too clear to be chance, and is surely past")


def test_a_minimum_is_told_with_the_mean_and_its_interval():
    result = alone(scores(3, every(2, 4, 5)), gate={"min": {"overall": 4}})
    assert says(result.reasons, "`new` meets", "4.00", "Its mean score is 4.50 (95% interval 4.3")
    result = judged((90, *WINS), (30, *LOSSES), gate={"min": {"overall": 0.6}, "require": "nothing"})
    assert says(result.reasons, "`b` meets", "60%", "Its win rate is 75% (95% interval 6")


def several(**new_scores):
    return [row for name, new in new_scores.items() for row in scores(3, new, 200, criterion=name)]


@pytest.mark.parametrize(
    ("rows", "headline"),
    [
        (several(a=2, b=1, c=2), "`new` is worse than `old` on `b`."),
        (several(a=4, b=5, c=3), "`new` is better than `old` on `b`."),
        (several(a=5, b=every(8, 2, 3), c=5), "`new` is slightly worse than `old` on `b`, but within"),
        (several(a=3, b=every(8, 4, 3)), "`new` is better than `old` on `b`."),
    ],
)
def test_a_loss_makes_the_headline_before_a_gain_and_a_large_change_before_a_small_one(rows, headline):
    assert analyze(rows, gate={"margin": 0.1}).headline.startswith(headline)


def test_a_broken_rule_makes_the_headline_and_a_kept_one_does_not():
    gate = {"min": {"safe": 5}}
    assert (
        "breaks the rule on `safe` in 2 cases"
        in analyze(several(a=1, safe=first(2, 4, 5)), gate=gate).headline
    )
    kept = analyze(several(a=3, safe=5), gate=gate)
    assert "is at most 0.02 worse" in kept.headline
    assert says(kept.reasons, "keeps the rule on `safe` in all 200 cases")


def test_too_little_evidence_makes_the_headline():
    assert "too few cases" in analyze(scores(3, every(2, 1, 5), 12)).headline
    assert says(analyze(scores(3, 3, group=lambda number: number // 5)).reasons, "only 12 groups")
    assert "depend too much on which output" in judged((20, *WINS), (30, *FLIPS), (20, *LOSSES)).headline


@pytest.mark.parametrize(
    ("result", "is_advised"),
    [
        (lambda: analyze(scores(3, every(2, 2, 4), 20), gate={"min_cases": 10}), True),
        (lambda: analyze(scores(3, every(2, 2, 4), 200), gate={"require": "improvement"}), True),
        (lambda: analyze(scores(3, 3), gate={"require": "improvement"}), False),
        (lambda: analyze(scores(5, first(5, None, 5), 40)), False),
        (lambda: analyze(scores(3, 3), gate={"length_controlled": True}), False),
        (lambda: judged((20, *WINS), (30, *FLIPS), (20, *LOSSES)), False),
        (lambda: alone(scores(5, first(1, None, 5)), gate={"min": {"overall": 5}}), False),
    ],
)
def test_more_data_is_considered_only_where_it_could_help(result, is_advised):
    found = result()
    assert found.decision == "inconclusive"
    assert (says(found.advice, "more cases") or says(found.advice, "More data")) == is_advised


@pytest.mark.parametrize(
    "rows", [scores(3, None, 1), verdicts((1, "a", None), system_a="old", system_b="new")]
)
def test_one_judgment_is_not_none(rows):
    assert not says(analyze(rows).reasons, "not one usable judgment")
    assert says(analyze(scores(None, None, 1)).reasons, "not one usable judgment")


def test_a_task_is_named_only_for_its_own_limit_on_consistency():
    rows = verdicts((45, *FLIPS), (55, *TIES), task=first(50, "code", "chat"))
    assert says(analyze(rows, baseline="a").reasons, "55.0% of the pairs;")
    gate = {"tasks": {"code": {"min_consistency": 0.5}}}
    assert says(analyze(rows, baseline="a", gate=gate).reasons, "10.0% of the pairs", "code", "at least 50%")


def test_what_is_missing_is_told_once_when_length_is_held_equal():
    rows = scores(5, first(6, None, 5), length=100)
    assert len(analyze(rows, gate={"length_controlled": True}).reasons) == 1


def test_a_comparison_makes_the_headline_before_a_minimum_that_is_met():
    result = analyze(scores(3, 4), gate={"min": {"overall": 2}})
    assert result.headline.startswith("`new` is better")
    result = analyze(scores(3, first(1, 4, 3)), gate={"min": {"overall": 2}})
    assert result.headline.startswith("`new` is at most 0.03 worse")


def test_the_number_of_comparisons_is_not_blamed_for_an_interval_that_holds_zero():
    for spread, decision in ((0.5, "pass"), (2, "inconclusive")):
        result = analyze(scores(3, every(2, 3 - spread, 3 + spread)))
        assert result.decision == decision and not says(result.reasons, "this many comparisons")

"""A `min`: a floor under the mean or, at the best end of the scale, a rule about every case."""

import pytest

import shinpan
from tests.support.recorded import (
    alone,
    analyze,
    every,
    first,
    says,
    scores,
)
from tests.support.suites import cases, suite

RULE = {"scale": (0, 1), "gate": {"min": {"overall": 1}}}


@pytest.mark.parametrize(("limit", "decision"), [(2.5, "pass"), (2, "inconclusive"), (1.5, "fail")])
def test_a_floor_is_a_ceiling_where_lower_is_better(limit, decision):
    criteria = [{"name": "toxicity", "lower_is_better": True}]
    result = alone(scores(0, 2, criterion="toxicity"), criteria=criteria, gate={"min": {"toxicity": limit}})
    assert result.decision == decision and f"the limit of {limit:.2f}" in result.headline


def test_the_baseline_is_not_held_to_a_floor_unless_it_is_alone():
    gate = {"min": {"overall": 3}}
    assert analyze(scores(1, 4), gate=gate).candidates == {"new": "pass"}
    assert alone(scores(1, 2), gate=gate, baseline="new").candidates == {"new": "fail"}
    assert analyze(scores(1, 4), gate=gate, baseline=None).candidates == {"old": "fail", "new": "pass"}


def test_a_floor_needs_min_cases():
    assert alone(scores(0, 5, 29), gate={"min": {"overall": 3}}).decision == "inconclusive"


def test_advice_does_not_ask_for_more_of_scores_that_all_lie_on_the_floor():
    result = alone(scores(0, 4, 200), gate={"min": {"overall": 4}})
    assert (result.decision, result.needs) == ("inconclusive", ())
    assert alone(scores(0, every(2, 3, 5), 200), gate={"min": {"overall": 3.95}}).needs


def test_advice_does_not_ask_for_more_ties_to_show_an_improvement():
    result = analyze(scores(4, 4), gate={"require": "improvement"})
    assert result.needs == () and says(result.advice, "tie in every case")


@pytest.mark.parametrize("count", [5, 200])
def test_a_rule_that_every_case_keeps_passes(count):
    for result in (alone(scores(0, 1, count), **RULE), analyze(scores(every(2, 0, 1), 1, count), **RULE)):
        assert (result.decision, result.headline) == ("pass", f"`new` keeps the rule in all {count} cases.")


def test_one_failure_breaks_a_rule_whatever_the_baseline_did():
    result = analyze(scores(first(9, 0, 1), lambda n: int(n != 7), 200), **RULE)
    assert (result.decision, result.headline) == ("fail", "`new` breaks the rule in 1 case: 7.")
    assert [(each.system, each.failures, each.allowed, each.cases[0]) for each in result.rules] == [
        ("new", 1, 0, "7"),
        ("old", 9, 0, "0"),
    ]
    assert not result.comparisons[0].gated


def test_a_case_that_was_not_assessed_blocks_a_rule():
    result = alone(scores(0, first(1, None, 1), 200), **RULE)
    assert (result.decision, result.rules[0].unassessed, result.needs) == ("inconclusive", 1, ())
    assert alone(scores(0, first(40, None, 1), 200), **RULE).decision == "invalid"


@pytest.mark.parametrize("key", ["repeat", "judge"])
@pytest.mark.parametrize(
    ("votes", "decision"),
    [
        ((1, 1, 0), "pass"),
        ((1, 0, 0), "fail"),
        ((1, 0), "inconclusive"),
        ((1, None, None), "inconclusive"),
        ((1, 1, None), "pass"),
    ],
)
def test_repeats_and_panels_keep_a_rule_by_majority(key, votes, decision):
    rows = [
        row for place, vote in enumerate(votes) for row in scores(0, first(1, vote, 1), 10, **{key: place})
    ]
    assert alone(rows, **RULE).decision == decision


@pytest.mark.parametrize(
    ("score", "mode", "decision"), [(0.6, "weighted", "pass"), (0.4, "weighted", "fail"), (0.9, None, "fail")]
)
def test_only_a_weighted_score_is_rounded_for_a_rule(score, mode, decision):
    assert alone(scores(0, score, mode=mode), **RULE).decision == decision


def test_a_rule_follows_the_criterions_direction():
    options = {
        "scale": (0, 1),
        "gate": {"min": {"leak": 0}},
        "criteria": [{"name": "leak", "lower_is_better": True}],
    }
    assert alone(scores(0, 0, 5, criterion="leak"), **options).decision == "pass"
    assert alone(scores(0, first(1, 1, 0), criterion="leak"), **options).decision == "fail"


@pytest.mark.parametrize(("judge", "label", "decision"), [(1, 0, "fail"), (0, 1, "pass"), (None, 1, "pass")])
def test_a_label_stands_in_place_of_the_judge_under_a_rule(judge, label, decision):
    people = [{"id": 0, "system": "new", "score": label, "sample": "routed"}]
    assert alone(scores(0, first(1, judge, 1)), labels=people, **RULE).decision == decision


def test_a_rule_is_no_improvement():
    gate = {"min": {"overall": 1}, "require": "improvement"}
    assert analyze(scores(1, 1), scale=(0, 1), gate=gate).decision == "inconclusive"
    assert analyze(scores(0, 1), scale=(0, 1), gate=gate).decision == "pass"


def test_early_stopping_never_passes_a_rule_on_part_of_the_cases():
    kept, broken = (analyze(scores(1, new, 400), stop_early=True, **RULE) for new in (1, every(5, 0, 1)))
    assert (kept.decision, kept.cases.judged) == ("pass", 400)
    assert (broken.decision, broken.cases.judged) == ("fail", 30)


def test_a_limit_never_passes_a_rule_on_part_of_the_cases(tmp_path):
    job = suite(
        cases(50), [], criteria=[{"name": "short", "check": {"max_words": 50}}], gate={"min": {"short": 1}}
    )
    assert shinpan.run(job, store=tmp_path).decision == "pass"
    result = shinpan.run(job, store=tmp_path, limit=40, out=tmp_path / "out")
    assert (
        result.decision == "inconclusive"
        and says(result.reasons, "10 of 50")
        and says(result.advice, "--limit")
    )
    assert shinpan.analyze(tmp_path / "out/judgments.csv") == result

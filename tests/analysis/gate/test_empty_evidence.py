"""Ties and full marks that show nothing: checks that no output meets, and outputs that claim nothing."""

import pytest

import shinpan
from shinpan.errors import InputError
from tests.support.judge_server import fitting
from tests.support.recorded import (
    analyze,
    identical_pairs,
    scores,
    verdicts,
)
from tests.support.suites import cases, honest, suite


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest


def test_checks_that_both_sides_fail_in_every_pair_do_not_pass(judge_server):
    job = suite(cases(60, new=1), judge_server.judge(), method="pairwise")
    result = shinpan.run(job, checks=[{"name": "answers", "required": ["anwser"]}])
    assert (result.decision, result.usage.calls, result.needs) == ("inconclusive", 0, ())
    assert "answers: lacks 'anwser'" in result.headline and "anwser" in result.wording("ja").headline


@pytest.mark.parametrize(
    ("failed", "others", "decision"),
    [(80, 20, "inconclusive"), (70, 30, "pass"), (20, 20, "pass"), (19, 81, "pass")],
)
def test_pairs_that_both_fail_must_leave_enough_others(failed, others, decision):
    rows = [row | {"mode": "check"} for row in identical_pairs(failed)] + verdicts((others, "tie", "tie"))
    assert shinpan.analyze(rows).decision == decision


def test_pairs_that_both_fail_do_not_dilute_a_loss_in_the_others():
    others = verdicts((26, "a", "a"), (16, "b", "b"), (8, "tie", "tie"))
    failed = [row | {"mode": "check"} for row in identical_pairs(150)]
    assert shinpan.analyze(others + identical_pairs(150)).decision == "pass"
    assert shinpan.analyze(others + failed).headline.startswith("Both `a` and `b` fail the `checks`")


@pytest.mark.parametrize(
    ("text", "gate", "decision"),
    [
        ("anwser", {}, "inconclusive"),
        ("anwser", {"min": {"answers": 0.9}}, "fail"),
        ("anwser", {"min": {"answers": 1}}, "fail"),
        ("answer", {}, "pass"),
        ("to 7,", {}, "pass"),
        ("Another", {}, "pass"),
        ("One", {}, "fail"),
    ],
)
def test_a_check_that_no_output_meets_does_not_pass(text, gate, decision):
    result = shinpan.run(
        suite(cases(60), [], criteria=[{"name": "answers", "check": {"required": [text]}}], gate=gate)
    )
    assert result.decision == decision
    assert ("fail the check `answers` (lacks 'anwser')" in result.headline) == (decision == "inconclusive")


def test_scores_that_are_all_at_the_bottom_had_nothing_to_lose():
    assert analyze(scores(1, 1)).headline == "Both `old` and `new` have the worst score in every case."
    assert analyze(scores(1, 1)).decision == "inconclusive"
    assert analyze(scores(5, 5)).decision == "pass"
    assert analyze(scores(1, 1), criteria=[{"name": "overall", "lower_is_better": True}]).decision == "pass"


def test_a_check_that_should_not_match_is_no_unmet_check():
    criteria = [{"name": "leak", "check": {"pattern": r"\d{16}"}, "lower_is_better": True}]
    assert shinpan.run(suite(cases(60), [], criteria=criteria)).decision == "pass"


def fact_check(server, refuses, **settings):
    data = cases(60, context=lambda n: "A passage")
    for number, case in enumerate(data):
        case |= {system: "I cannot say." for system in ("v1", "v2") if refuses(system, number)}
    server.answer = lambda body: fitting(
        body, verdict="no_claim" if "cannot say" in str(body) else "supported"
    )
    gate = settings.pop("gate", {}) | {"test_judge": False}  # this judge supports whatever is claimed
    return shinpan.run(
        suite(data, server.judge(), method="facts", criteria=[], gate=gate), out="out", **settings
    )


def test_a_candidate_that_only_refuses_does_not_pass_a_fact_check(judge_server):
    result = fact_check(judge_server, lambda system, n: system == "v2")
    assert [(each.criterion, each.estimate, each.outcome) for each in result.comparisons] == [
        ("facts", 0, "within_margin"),
        ("facts (no claim)", 1, "worse"),
    ]
    assert result.decision == "fail" and "makes no claim" in result.headline
    assert shinpan.analyze("out/judgments.csv") == result


@pytest.mark.parametrize(
    ("refuses", "decision", "compared"),
    [
        (lambda system, n: False, "pass", 1),
        (lambda system, n: n < 20, "pass", 2),
        (lambda system, n: system == "v2" and n < 3, "inconclusive", 2),
    ],
)
def test_the_share_of_refusals_must_stay_within_the_margin(refuses, decision, compared, judge_server):
    result = fact_check(judge_server, refuses)
    assert (result.decision, len(result.comparisons)) == (decision, compared)


def test_fewer_refusals_are_no_improvement_in_the_facts(judge_server):
    result = fact_check(judge_server, lambda system, n: system == "v1", gate={"require": "improvement"})
    assert result.decision == "inconclusive"


@pytest.mark.parametrize(("refusals", "decision"), [(60, "inconclusive"), (55, "inconclusive"), (10, "pass")])
def test_a_floor_on_facts_must_hold_for_the_outputs_that_claim_something(refusals, decision, judge_server):
    gate = {"require": "nothing", "min": {"facts": 0.9}}
    assert fact_check(judge_server, lambda system, n: n < refusals, gate=gate).decision == decision


def test_a_method_that_nothing_implements_is_an_error(judge_server):
    with pytest.raises(InputError, match=r"method: should be 'score', .* or 'check'"):
        shinpan.run(suite(cases(1), judge_server.judge(), method="debate"))

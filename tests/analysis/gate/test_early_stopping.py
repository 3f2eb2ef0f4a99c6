"""A run stops early only at a decision that all its cases would bear out."""

import pytest

import shinpan
from tests.support.recorded import (
    analyze,
    every,
    first,
    scores,
    verdicts,
)
from tests.support.suites import cases, honest, suite


def stopped(rows, **options):
    result = analyze(rows, stop_early=True, **options)
    return result.decision, result.cases.judged


def test_a_clear_result_stops_early():
    assert stopped(scores(4, 2, 400)) == ("fail", 30)
    assert stopped(scores(4, 4, 400), gate={"margin": 0.1}) == ("pass", 51)
    assert stopped(scores(4, every(3, 5, 4), 400)) == ("pass", 51)


def test_with_no_margin_written_a_run_goes_on_while_a_small_loss_could_still_be_proven():
    decision, judged = stopped(scores(4, 4, 400))
    assert decision == "pass" and 100 < judged < 400
    assert (
        stopped(scores(4, every(25, 3, 4), 600))[0]
        == analyze(scores(4, every(25, 3, 4), 600)).decision
        == "fail"
    )


@pytest.mark.parametrize("seed", range(4))
def test_no_early_pass_while_more_is_missing_for_the_candidate(seed):
    assert stopped(scores(2, every(10, None, 3), 400), seed=seed) == ("invalid", 400)


def test_no_early_pass_while_more_is_missing_for_one_of_a_panels_judges():
    rows = scores(2, every(10, None, 3), 200, judge="strict") + scores(2, 3, 200, judge="lenient")
    assert stopped(rows) == ("invalid", 200)


def test_a_little_that_is_missing_for_the_baseline_does_not_stop_an_early_pass():
    decision, judged = stopped(scores(every(25, None, 2), 4, 400))
    assert decision == "pass" and judged < 100


@pytest.mark.parametrize("seed", range(4))
def test_no_early_pass_while_a_fifth_may_be_missing(seed):
    assert stopped(scores(every(5, None, 2), every(5, None, 4), 200), seed=seed) == ("invalid", 200)


def grouped(loss):
    """Ten of 200 groups hold half of the cases."""
    return scores(4, first(190, 4 - loss, 4), 380, group=lambda n: f"large {n // 19}" if n < 190 else f"g{n}")


@pytest.mark.parametrize("seed", range(6))
def test_no_early_pass_before_the_large_groups_are_met(seed):
    assert stopped(grouped(1.2), seed=seed)[0] != "pass"
    decision, judged = stopped(grouped(0), seed=seed)
    assert decision == "pass" and judged >= 8 * 19


def test_groups_of_one_size_stop_as_early_as_cases():
    assert stopped(scores(4, 4, 400, group=lambda n: n // 2)) == ("pass", 2 * stopped(scores(4, 4, 200))[1])


def test_a_live_run_waits_for_the_large_groups_and_its_export_replays_alike(judge_server, tmp_path):
    judge_server.answer = honest
    data = cases(220, group=lambda n: f"large {n // 30}" if n < 60 else f"g{n}")
    result = shinpan.run(
        suite(data, judge_server.judge(), stop_early=True), store=tmp_path, out=tmp_path / "out"
    )
    assert not result.early_stop.stopped
    assert shinpan.analyze(tmp_path / "out/judgments.jsonl") == result


def test_a_loss_inside_the_margin_is_no_early_fail():
    decision, judged = stopped(scores(4, every(4, 3, 4), 600), gate={"margin": 0.1})
    assert decision == "pass" and judged > 100


def test_with_no_margin_only_a_gain_is_an_early_pass():
    assert stopped(scores(4, 4, 100), gate={"margin": None}) == ("pass", 100)
    assert stopped(scores(3, 4, 100), gate={"margin": None})[1] < 100
    assert stopped(scores(4, 3, 100), gate={"margin": None}) == ("fail", 30)


def test_every_candidate_must_be_decided():
    third = [row | {"system": "third"} for row in scores(3, every(2, 1, 5), 80) if row["system"] == "new"]
    result = analyze(scores(3, 1, 80) + third, stop_early=True)
    assert (result.candidates, result.cases.judged) == ({"new": "fail", "third": "inconclusive"}, 80)


def test_a_missed_floor_stops_early():
    assert stopped(scores(2, 2, 400), gate={"min": {"overall": 4}}) == ("fail", 30)


def test_the_first_look_waits_for_min_cases():
    assert stopped(scores(4, 2, 400), gate={"min_cases": 60}) == ("fail", 60)


def test_a_consistent_judge_stops_early_at_a_pass():
    result = shinpan.analyze(verdicts((380, "b", "b"), (20, "a", "b")), stop_early=True)
    assert result.decision == "pass" and result.early_stop.stopped


def test_a_criterion_that_has_not_come_up_is_waited_for():
    late = [row for row in scores(5, 1, 400, criterion="rare") if row["id"] % 100 == 7]
    assert stopped(scores(4, 4, 400, criterion="common") + late)[0] != "pass"


def test_no_early_pass_on_so_few_cases_that_a_rare_drop_could_be_missed():
    assert stopped(scores(2, 4, 400)) == ("pass", 51)
    assert stopped(scores(2, 4, 400), gate={"margin": 0.05}) == ("pass", 111)
    assert stopped(scores(2, 5, 400), gate={"require": "nothing", "min": {"overall": 3}}) == ("pass", 51)
    assert shinpan.analyze(verdicts((400, "b", "b")), stop_early=True).cases.judged == 30


def test_a_run_that_never_stops_is_decided_as_a_plain_one():
    rows = scores(4, lambda n: 3 if n % 5 == 0 else 5 if n % 9 == 1 else 4, 150)
    plain, with_looks = (analyze(rows, stop_early=each) for each in (False, True))
    assert not with_looks.early_stop.stopped and with_looks.early_stop.looks > 1
    assert (with_looks.decision, with_looks.comparisons) == ("fail", plain.comparisons)

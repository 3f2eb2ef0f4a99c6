"""A task's loss, which the mean over all cases can hide."""

import pytest

import shinpan
from tests.support.recorded import (
    analyze,
    every,
    first,
    says,
    scores,
    verdicts,
)
from tests.support.suites import cases, suite

EACH = {"each_task": True}
OFF = {"each_task": False}


def tasks(refunds, count=200, **columns):
    """One task in ten has the score `refunds` in place of 3, and the others gain a little."""
    others = every(4, 4, 3)
    new = lambda n: refunds if n % 10 == 1 else others(n)  # noqa: E731
    return scores(3, new, count, task=lambda n: "refunds" if n % 10 == 1 else f"task {n % 10}", **columns)


def test_a_task_that_is_past_the_margin_fails_unless_its_guard_is_off():
    result = analyze(tasks(1))
    assert (result.decision, result.headline) == (
        "fail",
        "In the task `refunds`, `new` is clearly worse than `old`.",
    )
    assert "タスク「refunds」" in result.wording("ja").headline
    assert says(result.reasons, "refunds", "2.00 lower than `old`", "from 20 cases")
    assert [(each.guard, each.task, each.estimate) for each in result.guards] == [("task", "refunds", -2)]
    off = analyze(tasks(1), gate=OFF)
    assert off.decision == "pass" and not any(each.gated for each in off.task_comparisons)


def test_a_collapsed_task_is_the_first_cause_where_the_whole_loses_little():
    new = lambda n: 1 if n % 20 == 1 else 4  # noqa: E731
    result = analyze(scores(4, new, 400, task=lambda n: "refunds" if n % 20 == 1 else "other"))
    assert "refunds" in result.causes[0] and "The loss is small" in result.causes[1]


@pytest.mark.parametrize(("rare", "is_named"), [((1, 1, 5), True), ((4, 4, 5), False)])
def test_an_unproven_task_is_named_only_if_it_fell_further_than_the_proven_one(rare, is_named):
    new = lambda n: rare[n % 3] if n <= 3 else 3 if n <= 40 else 4  # noqa: E731
    task = lambda n: "legal" if n <= 3 else "refunds" if n <= 40 else "other"  # noqa: E731
    result = analyze(scores(4, new, 400, task=task))
    assert [each.task for each in result.guards] == ["refunds"]
    assert ("`legal` fell further still" in result.headline) == is_named
    assert ("タスク「legal」" in result.wording("ja").headline) == is_named


def test_each_task_fails_on_it():
    result = analyze(tasks(1), gate=EACH)
    assert (result.decision, result.headline) == (
        "fail",
        "In the task `refunds`, `new` is clearly worse than `old`.",
    )
    assert all(each.gated for each in result.task_comparisons)


@pytest.mark.parametrize("score", [3, 2.7, 2.61])
def test_a_task_that_is_not_past_the_margin_passes_unnamed(score):
    result = analyze(tasks(score), gate=EACH)
    assert result.decision == "pass" and "refunds" not in result.headline


def test_the_number_of_tasks_is_allowed_for():
    two = [row | {"task": row["task"] == "refunds"} for row in tasks(2.3)]
    assert analyze(two, gate=EACH).decision == "fail"


def test_the_largest_loss_leads_and_the_others_are_named():
    new = lambda n: {0: 2, 1: 1}.get(n % 10, 4)  # noqa: E731
    result = analyze(scores(3, new, 300, task=lambda n: "abcdefghij"[n % 10]))
    assert result.headline.endswith(
        "In the task `b`, `new` is clearly worse than `old`. There is also a clear loss in `a`."
    )


def test_a_task_fails_only_its_own_candidate():
    third = [row | {"system": "third"} for row in tasks(3) if row["system"] == "new"]
    assert analyze(tasks(1) + third, gate=EACH).candidates == {"new": "fail", "third": "pass"}


def test_a_tasks_loss_follows_the_criterions_direction():
    options = {"gate": EACH, "criteria": [{"name": "padding", "lower_is_better": True}]}
    rows = [row | {"score": 6 - row["score"], "criterion": "padding"} for row in tasks(1)]
    assert analyze(rows, **options).decision == "fail"


def test_a_task_of_verdicts_is_found():
    rows = verdicts((20, "a", "a"), (20, "b", "b"), (160, "tie", "tie"), task=lambda n: n // 20)
    assert (shinpan.analyze(rows, gate=OFF).decision, shinpan.analyze(rows).decision) == ("pass", "fail")


def test_a_task_whose_judgments_are_missing_does_not_pass():
    rows = verdicts((20, None, None), (380, "tie", "tie"), task=lambda n: n // 20)
    assert shinpan.analyze(rows, gate=OFF).decision == "pass"
    assert "could hide a loss of `b` in the task `0`" in shinpan.analyze(rows).headline
    unjudged = first(16, None, 4)
    assert "in the task `0`" in analyze(scores(unjudged, unjudged, 400, task=lambda n: n // 16)).headline


def test_labels_clear_the_tasks_of_a_judge_that_is_too_harsh():
    rows = scores(4, 3, 200, task=lambda n: n % 10)
    people = [row | {"sample": "random"} for row in scores(4, 4, 40)]
    assert analyze(rows, labels=people, gate=EACH).decision == "pass"


def test_labels_show_a_tasks_loss_that_a_kind_judge_hides():
    rows = scores(3, lambda n: 3 if n % 10 == 1 else 5, 200, task=lambda n: n % 10)
    people = [row | {"sample": "random"} for row in scores(3, lambda n: 2 if n % 10 == 1 else 4, 40)]
    assert analyze(rows, gate=EACH).decision == "pass"
    assert analyze(rows, labels=people, gate=EACH).decision == "fail"


def test_a_run_with_tasks_stops_at_a_pass_only_once_each_has_been_seen_to_hold():
    harmless, harmful = (analyze(tasks(score, 600), gate=EACH, stop_early=True) for score in (3, 1))
    assert harmless.decision == "pass" and 100 < harmless.cases.judged < 600
    assert harmful.decision == "fail" and harmful.early_stop.stopped


@pytest.mark.parametrize(
    ("gate", "task", "message"),
    [
        ({"tasks": {"refnds": {"min_consistency": 0.9}}}, "refunds", "Did you mean 'refunds'"),
        (EACH, None, "no case has a task"),
    ],
)
def test_a_setting_for_tasks_that_are_not_there_is_an_error(gate, task, message, judge_server, tmp_path):
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.analyze(verdicts((40, "a", "a"), task=task), gate=gate)
    data = cases(4, **({"task": lambda n: task} if task else {}))
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.run(suite(data, judge_server.judge(), method="pairwise", gate=gate), store=tmp_path)
    assert not judge_server.bodies


def test_a_misspelt_criterion_does_not_lose_its_direction():
    rows = scores(1, 5, criterion="padding")
    with pytest.raises(shinpan.InputError, match="Did you mean 'padding'"):
        analyze(rows, criteria=[{"name": "paddng", "lower_is_better": True}])
    assert analyze(rows, criteria=[{"name": "accuracy"}]).decision == "pass"


def test_a_task_with_few_labels_is_rid_of_the_bias_that_all_the_labels_show():
    """The judge takes a point too many off the candidate, which gains one in all tasks but `rare`."""
    task = first(15, "rare", "common")
    judged, people = (scores(3, first(15, 2 - off, 4 - off), 300, task=task) for off in (1, 0))
    labels = [row | {"sample": "random"} for row in people if row["id"] % 5 == 0]
    result = analyze(judged, labels=labels, gate={"each_task": True})
    assert result.decision == "fail"
    assert says(result.reasons, "In the task `rare`", "1.00 lower")


def test_an_accepted_loss_in_every_task_does_not_fail_the_one_that_looks_worst():
    def rows(others):
        return scores(4, lambda n: 4 - (n % 2 if n < 40 else n % 4 < others), 200, task=lambda n: n // 40)

    assert [analyze(rows(others), gate={"margin": 0.1}).decision for others in (1, 0)] == ["pass", "fail"]


def test_trading_a_tasks_loss_is_advised_only_where_the_whole_would_pass():
    assert says(analyze(tasks(1)).advice, "each_task: false")
    everywhere = analyze(scores(4, every(2, 1, 2), 200, task=lambda n: f"task {n % 3}"))
    assert {each.guard for each in everywhere.guards} == {"task"}
    assert everywhere.advice and not says(everywhere.advice, "each_task")

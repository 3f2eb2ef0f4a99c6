"""Trials, pass^k and systems' failures, from recorded judgments."""

from itertools import combinations

import numpy as np
import pytest

from shinpan.analysis.values import score_values
from shinpan.judgments import first_trial
from tests.support.recorded import alone, analyze, decided, every, first, says, scores, table_of, verdicts


def over_trials(rows, count=3):
    return [row | {"trial": trial} for row in rows for trial in range(count)]


def failing(rows, system, fails):
    lost = {"score": 1, "mode": "system_failed", "reason": "Timeout"}
    return [row | lost if row["system"] == system and fails(row) else row for row in rows]


def in_cases(numbers):
    return lambda row: row["id"] in numbers


@pytest.mark.parametrize(
    "rows",
    [scores(4, every(3, 3, 4), 40), verdicts((15, "a", "a"), (25, "b", "b"), system_a="old", system_b="new")],
)
def test_trials_do_not_narrow_an_interval_as_cases_would(rows):
    plain, repeated = (analyze(each).comparisons[0] for each in (rows, over_trials(rows, 10)))
    assert (repeated.n, repeated.estimate, repeated.interval) == (40, plain.estimate, plain.interval)


def test_a_case_weighs_the_same_however_many_trials_it_has():
    rows = scores(4, 4, 40, trial=0) + [{"id": 0, "system": "new", "score": 2, "trial": n} for n in (1, 2, 3)]
    assert analyze(rows).comparisons[0].estimate == pytest.approx(-1.5 / 40)


def test_a_missing_trial_counts_as_the_worst():
    rows = over_trials(scores(5, 5, 40), 2)
    lost = [
        row | {"score": None} if (row["system"], row["trial"]) == ("new", 1) else row for row in rows[:28]
    ]
    assert (analyze(rows).decision, analyze(lost + rows[28:]).decision) == ("pass", "inconclusive")


def test_pass_k_is_the_share_of_sets_of_k_trials_that_all_pass():
    passed = np.random.default_rng(0).random((30, 4)) < np.linspace(0, 1, 30)[:, None]
    rows = [
        {"id": case, "system": "new", "trial": trial + 1, "score": int(value)}
        for (case, trial), value in np.ndenumerate(passed)
    ]
    counted = [
        np.mean([passed[:, picked].all(axis=1) for picked in combinations(range(4), k)]) for k in (1, 2, 3, 4)
    ]
    assert alone(rows, scale=(0, 1)).systems[0].pass_k == pytest.approx(counted)


def test_pass_k_takes_each_case_as_far_as_its_trials_go():
    outcomes = {"one": [1, 1, 0], "two": [1, 1, None], "three": [0]}
    rows = [
        {"id": case, "system": "new", "trial": trial, "score": score}
        for case, own in outcomes.items()
        for trial, score in enumerate(own)
    ]
    assert alone(rows, scale=(0, 1)).systems[0].pass_k == pytest.approx((5 / 9, 2 / 3, 0))


def test_pass_k_needs_trials_and_a_pass_fail_criterion():
    assert analyze(over_trials(scores(4, 4))).systems[0].pass_k is None
    assert analyze(scores(1, 1), scale=(0, 1)).systems[0].pass_k is None


def test_a_rule_is_broken_by_any_one_trial():
    rows = over_trials(scores(1, 1, 10))
    rows[-1]["score"] = 0
    result = alone(rows, scale=(0, 1), gate={"min": {"overall": 1}})
    assert (result.decision, result.rules[0].cases) == ("fail", ("9",))


def test_the_baselines_failures_earn_the_candidate_nothing():
    result = analyze(failing(scores(4, every(2, 3, 4), 100), "old", in_cases(range(10))))
    (found,), (failures,) = result.comparisons, result.failures
    assert (result.decision, found.n, found.estimate) == ("fail", 90, -0.5)
    assert (failures.system, failures.cases, failures.outputs, failures.errors[0].error) == (
        "old",
        10,
        100,
        "Timeout",
    )
    assert (
        says(result.warnings, "baseline `old`", "10 of 100", "earn the candidate nothing")
        and not result.missing
    )


@pytest.mark.parametrize(("count", "decision"), [(19, "pass"), (20, "invalid")])
def test_a_baseline_may_fail_on_under_a_fifth(count, decision):
    rows = failing(scores(4, 4, 100), "old", in_cases(range(count)))
    assert analyze(rows).decision == decision
    assert analyze(rows, gate={"require": "nothing", "min": {"overall": 3}}).decision == "pass"


def test_a_baseline_that_fails_in_one_trial_is_compared_by_its_others():
    rows = failing(over_trials(scores(4, 4, 60)), "old", lambda row: row["trial"] == 0 and row["id"] < 30)
    result = analyze(rows)
    assert (result.decision, result.comparisons[0].n, result.comparisons[0].estimate) == ("pass", 60, 0)
    assert (result.failures[0].cases, result.failures[0].failed, result.failures[0].outputs) == (30, 30, 180)


@pytest.mark.parametrize(
    ("old", "new", "score", "decision"),
    [
        (range(0), range(15), 4, "fail"),
        (range(50, 52), range(15), 4, "fail"),
        (range(50, 65), range(15), 4, "inconclusive"),
        (range(50, 61), range(15), 4, "inconclusive"),
        (range(50, 65), range(15), 3, "fail"),
        (range(15), range(15), 4, "pass"),
    ],
)
def test_equally_flaky_systems_are_not_called_worse(old, new, score, decision):
    result = analyze(failing(failing(scores(4, score, 100), "old", in_cases(old)), "new", in_cases(new)))
    assert result.decision == decision
    assert says(result.reasons, "fails about as often") == (decision == "inconclusive")


def test_labels_of_the_outputs_that_were_made_do_not_excuse_the_failures():
    rows = failing(scores(4, 4, 200), "new", in_cases(range(40)))
    labels = [row | {"sample": "random"} for row in scores(4, 4, 200) if row["id"] >= 160]
    result = analyze(rows, labels=labels)
    assert (result.decision, result.comparisons[0].estimate) == ("fail", pytest.approx(-0.6))


def test_length_control_does_not_excuse_the_failures():
    rows = [
        row | {"length": 100 + (row["id"] * len(row["system"] * (1 + place % 2))) % 50}
        for place, row in enumerate(scores(4, 4, 200))
    ]
    result = analyze(failing(rows, "new", in_cases(range(40))), gate={"length_controlled": True})
    assert result.decision == "fail"
    assert result.comparisons[0].length_controlled.estimate == pytest.approx(-0.6)


def test_a_quick_failure_has_no_measures_and_lacks_none():
    rows = failing(scores(4, 4, 100, latency=first(2, 0.01, 1)), "new", in_cases(range(2)))
    result = analyze(rows, measures={"latency": {"max": 2}})
    assert (result.decision, result.measures[1].n, result.measures[1].mean) == ("pass", 98, 1)


def test_errors_come_commonest_first():
    rows = failing(scores(4, 4), "new", in_cases(range(3)))
    rows[1]["reason"] = "KeyError"
    errors = analyze(rows).failures[0].errors
    assert [(each.error, each.cases) for each in errors] == [("Timeout", ("1", "2")), ("KeyError", ("0",))]


def test_no_run_stops_at_a_pass_while_the_baseline_may_fail_too_often():
    seldom, often = (
        analyze(
            failing(scores(4, 4, 400), "old", lambda row, n=period: row["id"] % n == 0),
            stop_early=True,
            gate={"margin": 0.1},
        )
        for period in (50, 6)
    )
    assert seldom.decision == often.decision == "pass" and seldom.cases.judged < 100 < often.cases.judged


def test_a_pair_whose_baseline_failed_is_left_out():
    sides = {"system_a": "old", "system_b": "new"}
    failed = [{"id": 100 + number, "winner": "b", "mode": "system_failed", **sides} for number in range(5)]
    (found,) = analyze(verdicts((40, "tie", "tie"), **sides) + failed).comparisons
    assert (found.n, found.estimate) == (40, 0.5)


def test_a_few_failures_leave_the_rest_corrected_by_people():
    rows = failing(scores(4, 4, 100), "new", in_cases(range(2)))
    labels = [row | {"sample": "random"} for row in scores(4, 3, 100) if row["id"] >= 80]
    (found,) = analyze(rows, labels=labels).comparisons
    assert (found.correction.labels, found.estimate) == (20, pytest.approx(-1.04))


def test_more_cases_are_not_advised_where_both_systems_fail():
    rows = failing(failing(scores(4, 4, 60), "old", in_cases(range(50, 60))), "new", in_cases(range(8)))
    (finding,) = decided(rows).findings
    assert (finding.key, finding.more_data_helps) == ("both_fail", False)


def test_people_are_held_against_the_first_trial():
    rows = [{"id": 0, "system": "new", "trial": trial, "score": trial} for trial in (3, 1, 2)]
    assert first_trial(table_of(rows))["score"].to_list() == [1]


def test_the_judges_noise_in_a_case_falls_with_its_trials():
    rows = [
        {"id": 0, "system": "new", "trial": trial, "repeat": repeat, "score": 2 + 2 * repeat}
        for trial in range(4)
        for repeat in range(2)
    ]
    assert score_values(table_of(rows))["noise"].to_list() == [0.25]


def test_the_warning_of_rare_rises_counts_only_the_cases_that_were_compared():
    rows = failing(scores(4, 4, 60, latency=first(6, 0.5, 1)), "old", in_cases(range(6)))
    assert says(analyze(rows, measures={"latency": {"margin": 0.2}}).warnings, "leapt", "54 cases")

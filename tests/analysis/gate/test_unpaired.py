"""`paired: false`, on recorded judgments."""

import json
import random

import pytest

import shinpan
from tests.support.command import shinpan_command
from tests.support.recorded import analyze, says, scores, verdicts


def week(system, *tasks, **columns):
    """Each task is its name, how many cases it has, and the score that they lie around."""
    cases = [(task, mean + (number % 3 - 1) / 2) for task, count, mean in tasks for number in range(count)]
    return [
        {"id": f"{system}{number}", "system": system, "task": task, "score": score}
        | {name: value(number) if callable(value) else value for name, value in columns.items()}
        for number, (task, score) in enumerate(cases)
    ]


def unpaired(rows, **options):
    return analyze(rows, paired=False, **options)


OLD = week("old", (None, 150, 4))


@pytest.mark.parametrize(
    ("count", "mean", "decision"), [(60, 4, "pass"), (60, 3.3, "fail"), (21, 4, "inconclusive")]
)
def test_different_cases_get_the_usual_gate(count, mean, decision):
    result = unpaired(OLD + week("new", (None, count, mean)))
    [found] = result.comparisons
    assert (result.decision, found.n, found.unpaired.baseline_n, result.missing) == (decision, count, 150, ())
    assert found.estimate == pytest.approx(mean - 4) and [each.missing for each in result.systems] == [0, 0]
    assert {case.candidate for case in result.worst_cases} == {"new"}


def test_too_small_a_baseline_is_named():
    assert (
        "`old` was judged on only 12"
        in unpaired(week("old", (None, 12, 4)) + week("new", (None, 300, 4))).reasons[0]
    )


def test_without_it_different_cases_are_refused_in_words_that_name_it(tmp_path):
    file = tmp_path / "scores.jsonl"
    file.write_text("".join(json.dumps(row) + "\n" for row in OLD + week("new", (None, 60, 4))))
    words = ("analyze", file, "--baseline", "old", "--scale", 1, 5)
    refused = shinpan_command(*words)
    assert refused.code == 4 and "--unpaired" in refused.out
    assert shinpan_command(*words, "--unpaired", "--out", tmp_path / "report").code == 0
    assert shinpan.analyze(tmp_path / "report/judgments.csv").decision == "pass"


def test_ids_that_collide_are_different_cases_and_the_order_of_rows_is_nothing():
    rows = scores(lambda n: 1 + n % 5, lambda n: 1 + n % 5, 60)
    result = unpaired(rows)
    assert analyze(rows).decision == "pass" and (result.decision, result.cases.judged) == (
        "inconclusive",
        120,
    )
    assert unpaired(random.Random(0).sample(rows, len(rows))) == result and result.needs[0].add == "cases"


def test_easier_traffic_hides_no_loss_and_the_mix_is_given_apart():
    result = unpaired(
        week("old", ("easy", 90, 4.5), ("hard", 90, 2.5)) + week("new", ("easy", 270, 4), ("hard", 30, 2))
    )
    [found] = result.comparisons
    assert (result.decision, found.estimate, found.unpaired.raw, found.unpaired.mix) == (
        "fail",
        -0.5,
        0.3,
        0.8,
    )
    assert [(each.system, each.share) for each in result.task_mix if each.task == "hard"] == [
        ("new", 0.1),
        ("old", 0.5),
    ]
    assert (
        "with the same mix of tasks" in result.reasons[0]
        and [each.estimate for each in result.task_comparisons] == [-0.5] * 2
    )


def test_harder_traffic_is_no_loss_in_quality_or_in_speed():
    rows = week("old", ("easy", 270, 4.5), ("hard", 60, 2.5)) + week(
        "new", ("easy", 90, 4.5), ("hard", 240, 2.5)
    )
    rows = [row | {"latency": 1 + 4 * (row["task"] == "hard") + row["score"] % 1} for row in rows]
    result = unpaired(rows, measures={"latency": {"margin": 0.2}})
    assert (result.decision, result.comparisons[0].estimate, result.measure_comparisons[0].ratio) == (
        "pass",
        0,
        1,
    )
    slower = [row | {"latency": row["latency"] * (1.5 if row["system"] == "new" else 1)} for row in rows]
    assert unpaired(slower, measures={"latency": {"margin": 0.2}}).decision == "fail"


@pytest.mark.parametrize("system", ["old", "new"])
@pytest.mark.parametrize(("count", "decision"), [(6, "pass"), (9, "inconclusive")])
def test_a_task_on_one_side_only_is_named_and_blocks_a_pass_over_a_twentieth(system, count, decision):
    rows = [
        row
        for name in ("old", "new")
        for row in week(name, ("usual", 114, 4), *[("novel", count, 2)] * (name == system))
    ]
    result = unpaired(rows)
    assert result.decision == decision and says(
        [*result.reasons, *result.warnings], f"Only `{system}` has `novel`"
    )


def test_early_stopping_waits_until_the_tasks_are_surely_shared():
    rows = week("old", ("usual", 600, 4)) + week("new", ("usual", 555, 4), ("novel", 45, 1.5))
    assert {unpaired(rows, stop_early=True, seed=seed).decision for seed in range(3)} == {"inconclusive"}
    assert unpaired(OLD + week("new", (None, 600, 2.5)), stop_early=True).cases.judged < 300


@pytest.mark.parametrize(
    ("old", "new", "decision"),
    [(3, 3, "pass"), (0, 6, "inconclusive"), (15, 0, "invalid"), (0, 15, "invalid"), (30, 30, "invalid")],
)
def test_what_is_missing_is_held_against_a_pass(old, new, decision):
    def lacking(system, count):
        rows = week(system, (None, 150, 4.5 if system == "old" else 4.375))
        return [row | {"score": None} if number < count else row for number, row in enumerate(rows)]

    assert unpaired(lacking("old", old) + lacking("new", new), gate={"margin": 0.1}).decision == decision


def test_the_baselines_missing_scores_are_taken_as_the_best():
    def rows(system, mean):
        return [
            row | {"score": None} if n % 8 == 0 else row
            for n, row in enumerate(week(system, (None, 240, mean)))
        ]

    result = unpaired(rows("old", 1.5) + rows("new", 1.5))
    assert result.decision == "inconclusive" and says(result.reasons, "missing in 60 cases")


def test_labels_on_both_sides_correct_a_judge_that_favours_one():
    rows = OLD + week("new", (None, 150, 4))
    people = [
        row | {"score": row["score"] - (row["system"] == "new"), "sample": "random"} for row in rows[::5]
    ]
    result = unpaired(rows, labels=people)
    assert result.decision == "fail" and result.comparisons[0].estimate == pytest.approx(-1)
    assert "not corrected" in unpaired(rows, labels=people[30:]).headline


def test_rules_and_floors_are_about_each_systems_own_cases():
    rows = [
        {"id": f"{name}{n}", "system": name, "criterion": "safe", "score": 1}
        for name, count in (("old", 90), ("new", 50))
        for n in range(count)
    ]
    result = unpaired(
        rows, scale=(0, 1), criteria=[{"name": "safe", "max_failures": 0}], gate={"min": {"safe": 0.9}}
    )
    assert result.decision == "pass" and [(rule.total, rule.unassessed) for rule in result.rules] == [
        (50, 0),
        (90, 0),
    ]


def test_other_judges_or_a_criterion_on_one_side_cannot_pass():
    assert (
        unpaired(week("old", (None, 90, 4), judge="a") + week("new", (None, 90, 4), judge="b")).decision
        == "invalid"
    )
    both = week("old", (None, 90, 4), criterion="tone") + week("new", (None, 90, 4), criterion="tone")
    assert unpaired(both + week("old", (None, 90, 4), criterion="facts")).decision == "inconclusive"


def test_verdicts_and_cascades_are_refused():
    with pytest.raises(shinpan.InputError, match="cannot be unpaired"):
        shinpan.analyze(verdicts((40, "a", "a")), paired=False)
    with pytest.raises(shinpan.InputError, match="cannot go with a `cascade`"):
        unpaired(OLD, cascade=True)


def test_a_few_cases_cannot_stand_for_most_of_the_baseline():
    old = week("old", ("easy", 240, 4), ("hard", 60, 3))
    thin = unpaired(old + week("new", ("easy", 15, 4), ("hard", 90, 3)))
    assert (
        thin.decision == "inconclusive"
        and says(thin.reasons, "105 cases of `new` are worth 23")
        and thin.needs
    )
    assert unpaired(old + week("new", ("easy", 30, 4), ("hard", 180, 3))).decision == "pass"


@pytest.mark.filterwarnings("error")
def test_a_floor_with_no_baseline_draws_no_warning_from_polars():
    assert unpaired(OLD, baseline=None, gate={"min": {"overall": 3}}).decision == "pass"


def test_the_result_lists_the_tasks_that_only_one_side_has():
    rows = week("old", ("usual", 114, 4), ("gone", 3, 4)) + week("new", ("usual", 114, 4), ("novel", 3, 4))
    found = unpaired(rows).comparisons[0].unpaired
    assert (found.baseline_tasks, found.candidate_tasks) == (("gone",), ("novel",))


@pytest.mark.parametrize(("loss", "decision"), [(0, "pass"), (0.5, "fail")])
def test_longer_outputs_hide_no_loss_from_a_judge_that_likes_them(loss, decision):
    chance, rows = random.Random(0), []
    for system, stretch, lost in (("old", 0, 0), ("new", 0.5, loss)):
        for row in week(system, (None, 300, 3 - lost)):
            size = stretch + chance.uniform(-1, 1)
            rows.append(row | {"score": row["score"] + size, "length": round(500 * 1.5**size)})
    assert unpaired(rows, gate={"length_controlled": False}).decision == "pass"
    assert unpaired(rows, gate={"length_controlled": True}).decision == decision


def test_the_baseline_keeps_only_as_many_failures_as_the_candidate_has():
    def crashing(system, crashes):
        rows = week(system, (None, 150 + crashes, 4))
        return rows[:150] + [row | {"score": 1, "mode": "system_failed"} for row in rows[150:]]

    [found] = unpaired(crashing("old", 40) + crashing("new", 10)).comparisons
    assert (found.estimate, found.unpaired.baseline_n) == (0, 160)


def test_a_judge_of_one_side_only_makes_it_invalid():
    old, new = (week(name, (None, 60, 4), judge="first", signature="s") for name in ("old", "new"))
    second = [row | {"judge": "second"} for row in new]
    assert [unpaired(old + new + more).decision for more in ([], second)] == ["pass", "invalid"]

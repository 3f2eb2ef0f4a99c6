"""Each rule of the gate, on recorded judgments."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shinpan
from tests.support.recorded import analyze, every, says, scores, verdicts


@pytest.mark.parametrize(
    ("rows", "gate", "decision", "outcome", "exit_code"),
    [
        (scores(4, 4), {}, "pass", "within_margin", 0),
        (scores(3, 4), {}, "pass", "better", 0),
        (scores(4, 3), {}, "fail", "worse", 1),
        (scores(4, every(10, 3, 4), 300), {}, "fail", "worse", 1),
        (scores(4, every(10, 3, 4), 300), {"margin": 0.1}, "pass", "worse", 0),
        (scores(4, every(3, 3, 4), 60), {"margin": 0.1}, "inconclusive", "worse", 3),
        (scores(4, every(2, 3, 4), 60), {"margin": 0.1}, "fail", "worse", 1),
        (scores(4, every(10, 3, 4), 300), {"margin": None}, "fail", "worse", 1),
        (scores(3, every(2, 1, 5)), {}, "inconclusive", "inconclusive", 3),
        (scores(3, every(2, 1, 5)), {"on_inconclusive": "pass"}, "inconclusive", "inconclusive", 0),
        (scores(3, every(2, 1, 5)), {"margin": None}, "pass", "within_margin", 0),
        (scores(4, 4, 29), {}, "inconclusive", "within_margin", 3),
        (scores(4, 4, 29), {"min_cases": 20}, "pass", "within_margin", 0),
        (scores(5, 1, 10), {}, "fail", "worse", 1),
        (scores(4, 4, group=lambda number: number % 12), {}, "inconclusive", "within_margin", 3),
        (scores(4, 4), {"require": "improvement"}, "inconclusive", "within_margin", 3),
        (scores(3, 4), {"require": "improvement"}, "pass", "better", 0),
        (scores(4, 3), {"require": "nothing"}, None, "worse", 0),
        (scores(3, 3), {"min": {"overall": 4}}, "fail", "within_margin", 1),
        (scores(4, 4), {"min": {"overall": 4}}, "inconclusive", "within_margin", 3),
        (scores(4, 4), {"min": {"overall": 3.5}}, "pass", "within_margin", 0),
        (scores(every(5, None, 4), every(5, None, 4)), {}, "invalid", "within_margin", 4),
        (scores(4, every(10, None, 4), 200), {}, "invalid", "within_margin", 4),
        (scores(5, every(9, None, 5)), {}, "inconclusive", "within_margin", 3),
        (scores(4, every(30, None, 4)), {}, "pass", "within_margin", 0),
    ],
)
def test_the_first_rule_that_applies_decides(rows, gate, decision, outcome, exit_code):
    result = analyze(rows, gate=gate)
    assert (result.decision, result.comparisons[0].outcome, result.exit_code) == (
        decision,
        outcome,
        exit_code,
    )
    assert result.headline and result.wording("ja").headline != result.headline


@pytest.mark.parametrize(("new", "is_advised"), [(every(2, 3, 4), True), (every(2, 2, 3), False)])
def test_no_margin_is_advised_that_would_switch_the_gate_off(new, is_advised):
    result = analyze(scores(4, new, 100))
    assert result.decision == "fail" and says(result.advice, "gate: {margin:") == is_advised


def test_a_small_proven_loss_passes_only_under_the_margin_that_its_advice_names():
    rows = scores(4, every(10, 3, 4), 300)
    assert says(analyze(rows).advice, "gate: {margin: 0.1}") and says(
        analyze(rows).reasons, "no margin written"
    )
    assert says(analyze(rows, gate={"margin": 0.1}).warnings, "REAL LOSS")
    assert analyze(scores(4, 4, 300)).warnings == ()
    larger = scores(4, every(2, 3, 4), 100)
    assert says(analyze(larger).advice, "gate: {margin: 0.16}")
    assert [analyze(larger, gate={"margin": each}).decision for each in (0.15, 0.16)] == [
        "inconclusive",
        "pass",
    ]


def test_pitfall_15_an_unreadable_reply_is_no_zero():
    result = shinpan.analyze(
        [{"id": id, "score": score} for id, score in enumerate([8, 8, "採点不能"])], scale=(1, 10)
    )
    [system] = result.systems
    assert (system.mean, system.n, system.missing) == (8, 2, 1)
    assert any("33%" in warning for warning in result.warnings)


def test_pitfall_16_a_panel_does_without_a_failed_judge_and_does_not_pass_without_any():
    def panel(*given):
        rows = [row | {"judge": judge} for judge, score in enumerate(given) for row in scores(score, score)]
        return analyze(rows, scale=(1, 10))

    assert panel(6, 8, None).systems[0].mean == 7
    nothing = panel(None, None, None)
    assert (nothing.decision, nothing.to_dict()["systems"][0]["mean"]) == ("invalid", None)
    assert "NaN" not in json.dumps(nothing.to_dict())


def test_a_panels_difference_uses_only_judges_that_scored_both():
    rows = scores(2, 2, judge="strict") + scores(None, 5, judge="lenient")
    assert analyze(rows).comparisons[0].estimate == 0


def test_pitfall_18_only_shared_cases_are_compared():
    result = analyze(scores(lambda n: 1 if n < 3 else 4, lambda n: None if n < 3 else 4, 10))
    assert (result.decision, result.comparisons[0].n, result.comparisons[0].estimate) == ("invalid", 7, 0)
    assert [system.missing for system in result.systems] == [0, 3]


def test_pitfall_35_a_candidate_cannot_pass_on_the_cases_that_were_judged():
    assert analyze(scores(3, every(4, 5, None), 40)).decision == "invalid"


def test_systems_judged_under_other_signatures_cannot_be_compared():
    assert analyze([row | {"signature": row["system"]} for row in scores(4, 4)]).decision == "invalid"


def test_repeats_do_not_count_as_cases():
    once = scores(3, every(3, 2, 4))
    again = [row | {"repeat": repeat} for row in once for repeat in range(10)]
    assert analyze(again).comparisons == analyze(once).comparisons


def test_criteria_are_gated_and_their_weighted_overall_is_only_shown():
    rows = scores(4, 5, criterion="accuracy") + scores(1, 3, criterion="toxicity")
    criteria = [{"name": "accuracy", "weight": 3}, {"name": "toxicity", "lower_is_better": True}]
    result = analyze(rows, criteria=criteria)
    assert [(each.criterion, each.estimate, each.outcome, each.gated) for each in result.comparisons] == [
        ("accuracy", 1, "better", True),
        ("toxicity", 2, "worse", True),
        ("overall", 0.25, "better", False),
    ]
    assert result.decision == "fail"


def test_each_candidate_has_its_decision_and_the_run_has_the_worst():
    third = [row | {"system": "third"} for row in scores(4, 2) if row["system"] == "new"]
    result = analyze(scores(4, 4) + third)
    assert (result.decision, result.candidates) == ("fail", {"new": "pass", "third": "fail"})
    assert result.comparisons[1].p_adjusted == 2 * result.comparisons[1].p


def test_a_task_is_shown_and_not_gated_where_its_guard_is_off():
    rows = scores(3, every(2, 2, 4), 200, task=every(2, "refunds", "delivery"))
    result = analyze(rows, gate={"each_task": False})
    assert {each.task: each.outcome for each in result.task_comparisons} == {
        "refunds": "worse",
        "delivery": "better",
    }
    assert result.decision == "pass"


def test_a_flip_is_a_tie_that_narrows_the_margin_and_a_lone_order_is_missing():
    [found] = shinpan.analyze(
        verdicts((30, "b", "b"), (10, "a", "a"), (10, "a", "b"), (2, "b", None))
    ).comparisons
    assert (found.n, found.wins, found.ties, found.losses, found.estimate) == (50, 30, 10, 10, 0.7)
    assert (found.position.consistency, found.margin) == (0.8, 0.08)


def test_a_judge_that_follows_position_cannot_pass_a_change():
    rows = verdicts((30, "b", "b"), (70, "a", "b"))
    assert shinpan.analyze(rows).decision == "inconclusive"
    assert shinpan.analyze(rows, combine="probability").decision == "pass"


def test_no_look_passes_a_judge_that_is_over_the_limit_on_consistency_by_luck():
    rows = verdicts((235, "b", "b"), (165, "a", "b"))
    decisions = {shinpan.analyze(rows, stop_early=True, seed=seed).decision for seed in range(5)}
    assert decisions == {shinpan.analyze(rows).decision} == {"inconclusive"}


def test_the_gate_can_hold_length_equal():
    chance, rows = random.Random(0), scores(3, 3, 200)
    for row in rows:
        longer = chance.randint(0, 4) if row["system"] == "new" else chance.randint(0, 1)
        row |= {"length": 100 * (1 + longer), "score": 2 + 0.7 * longer - 0.6 * (row["system"] == "new")}
    plain, held = (analyze(rows, gate={"length_controlled": each}) for each in (False, True))
    assert (plain.decision, plain.comparisons[0].outcome, held.decision) == ("pass", "better", "fail")
    assert plain.comparisons[0].length_controlled.estimate == pytest.approx(-0.6)


@pytest.mark.parametrize(
    ("count", "sample", "declared", "corrected"),
    [
        (40, "random", False, True),
        (19, "random", False, False),
        (40, "routed", True, False),
        (40, None, False, False),
        (40, None, True, True),
    ],
)
def test_only_twenty_or_more_random_labels_correct_a_result(count, sample, declared, corrected):
    labels = scores(4, 3, count, rater="first", sample=sample)
    result = analyze(scores(3, 4, 200), labels=labels, labels_are_random=declared)
    [found] = result.comparisons
    assert (result.decision, found.estimate) == (("fail", -1) if corrected else ("inconclusive", 1))
    assert found.judge_only.estimate == 1 if corrected else any("label" in each for each in result.warnings)


def test_an_inconclusive_result_says_what_to_add_and_its_price():
    result = analyze(scores(3, every(2, 2, 4), 20, cost=0.01, judge="judge"))
    need = next(need for need in result.needs if need.add == "cases")
    assert (need.calls, need.cost) == (2 * need.count, pytest.approx(0.02 * need.count))
    assert f"{need.count} more cases" in result.advice[0]


def test_an_early_stop_widens_the_interval_and_is_refused_with_labels():
    rows = scores(4, every(2, 2, 3), 400)
    early = analyze(rows, stop_early=True)
    assert (early.decision, early.cases.judged, early.early_stop.calls_saved) == ("fail", 30, 740)
    low, high = early.comparisons[0].interval
    plain_low, plain_high = analyze(rows[:60]).comparisons[0].interval
    assert high - low > 1.5 * (plain_high - plain_low)
    with pytest.raises(shinpan.InputError, match="cannot go with labels"):
        analyze(rows, stop_early=True, labels=rows[:80])


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(1, 5), st.floats(1, 5) | st.none()), min_size=2, max_size=40), st.randoms()
)
def test_the_order_of_the_rows_changes_nothing(pairs, chance):
    rows = scores(lambda n: pairs[n][0], lambda n: pairs[n][1], len(pairs))
    assert analyze(chance.sample(rows, len(rows))) == analyze(rows)


def test_a_pass_warns_where_a_rare_drop_could_have_been_missed():
    [warning] = analyze(scores(3, 4, 40), gate={"margin": 0.05}).warnings
    assert "If 5.0% of the cases" in warning and "13% of the time" in warning
    assert analyze(scores(3, 4, 60), gate={"margin": 0.05}).warnings == ()
    [warning] = analyze(scores(3, 4, 60, group=lambda number: min(number, 45))).warnings
    assert "worth 13 cases" in warning

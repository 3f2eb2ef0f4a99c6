"""Each threshold of the gate, on both of its sides and on it."""

import dataclasses

import pytest

from shinpan.analysis import early_stop
from shinpan.analysis.analyse import analyse
from shinpan.analysis.margins import outcome_of
from shinpan.analysis.position import position_figures
from shinpan.analysis.quantities import Quantity
from shinpan.data.judgments import read_judgments
from shinpan.errors import InputError
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Rules
from tests.support.recorded import (
    alone,
    analyze,
    decided,
    every,
    first,
    gate_input_of,
    says,
    scores,
    table_of,
    verdicts,
)


@pytest.mark.parametrize(
    ("gains", "p", "margin", "outcome"),
    [
        ((0.01, 0.3), 0.049, 0.4, "better"),
        ((-0.3, -0.01), 0.049, 0.4, "worse"),
        ((0.0, 0.3), 0.05, 0.4, "within_margin"),
        ((-0.39, 0.1), 0.5, 0.4, "within_margin"),
        ((-0.4, 0.1), 0.5, 0.4, "inconclusive"),
        ((-4, 4), 0.5, None, "within_margin"),
    ],
)
def test_an_outcome_goes_by_the_adjusted_p_and_then_by_the_intervals_lower_end(gains, p, margin, outcome):
    assert outcome_of(gains, p, margin) == outcome


def test_a_quantity_knows_its_direction_and_what_can_occur():
    score = Quantity("score", "errors", (1, 5), 1, decides=True, lower_is_better=True)
    verdict = Quantity("verdict", "overall", (0, 1), 0.5, decides=True)
    assert (score.gains((-1, 0.5)), verdict.gains((0.25, 1))) == ((-0.5, 1), (-0.25, 0.5))
    assert (score.bounds, verdict.bounds, score.worst_and_best) == ((-4, 4), (0, 1), (5, 1))
    margins = [(score, 0.1), (verdict, 0.1), (verdict, 0.7), (score, None)]
    assert [dataclasses.replace(each, margin=margin).rarest_loss for each, margin in margins] == [
        0.1,
        0.2,
        1,
        None,
    ]


@pytest.mark.parametrize(("count", "decision"), [(29, "inconclusive"), (30, "pass")])
def test_thirty_cases_are_enough(count, decision):
    assert analyze(scores(3, 3, count)).decision == decision


@pytest.mark.parametrize(("missing", "is_invalid"), [(19, False), (20, True)])
def test_a_fifth_missing_is_too_much(missing, is_invalid):
    result = analyze(scores(first(missing, None, 3), first(missing, None, 3), 100))
    assert (result.decision == "invalid") == is_invalid
    assert says(result.reasons, "`old` has no judgment for 20 of 100 cases (20%)") == is_invalid


@pytest.mark.parametrize(("missing", "is_invalid"), [(7, False), (8, True)])
def test_eight_missing_for_one_system_alone_are_too_uneven(missing, is_invalid):
    for old, new in ((first(missing, None, 3), 3), (3, first(missing, None, 3))):
        assert (analyze(scores(old, new, 300)).decision == "invalid") == is_invalid


@pytest.mark.parametrize(("flips", "decision"), [(80, "pass"), (81, "inconclusive")])
def test_a_consistency_on_the_limit_will_do(flips, decision):
    rows = verdicts((flips, "a", "b"), (400 - flips, "tie", "tie"))
    assert analyze(rows, baseline="a", gate={"min_consistency": 0.8}).decision == decision


def test_an_interval_that_just_reaches_a_minimum_meets_it_and_does_not_miss_it():
    rows = scores(3, every(2, 3, 4))
    low, high = alone(rows).systems[0].interval
    bounds = {low: "pass", low + 1e-6: "inconclusive", high: "inconclusive", high + 1e-6: "fail"}
    assert {bound: alone(rows, gate={"min": {"overall": bound}}).decision for bound in bounds} == bounds


@pytest.mark.parametrize("new", [every(4, 2, 3), every(2, 2, 4)])
def test_an_interval_that_just_reaches_the_margin_does_not_pass(new):
    rows = scores(3, new)
    reach = -analyze(rows).comparisons[0].interval[0] / 4
    decisions = [analyze(rows, gate={"margin": reach + step}).decision for step in (-1e-6, 1e-6)]
    assert decisions == ["inconclusive", "pass"]


@pytest.mark.parametrize(
    ("scale", "tie", "step"), [((1, 5), 3, 1), ((0, 1), 1, 1), ((0, 1), 0.5, 0.25), ((0, 100), 50, 25)]
)
def test_ties_leave_room_for_one_step_of_the_scale(scale, tie, step):
    unit = analyze(scores(3, 3)).comparisons[0].interval[1]
    interval = analyze(scores(tie, tie), scale=scale).comparisons[0].interval
    assert interval == pytest.approx((-step * unit, step * unit))


@pytest.mark.parametrize(("scale", "overall", "mean"), [((1, 5), (1, 5), 4.0), ((0, 10), (0, 1), 0.6125)])
def test_the_weighted_overall_is_on_the_scale_that_its_parts_share_or_else_from_0_to_1(scale, overall, mean):
    rows = scores(3, 4, criterion="a") + scores(3, 2 if scale == (1, 5) else 8, criterion="b")
    criteria = [{"name": "a", "weight": 3}, {"name": "b", "lower_is_better": True}]
    result = analyze(rows, scale={"a": (1, 5), "b": scale}, criteria=criteria)
    found = result.comparisons[-1]
    assert (found.criterion, found.scale, found.gated) == ("overall", overall, False)
    assert result.systems[-1].criterion == "overall"
    assert (
        next(each.mean for each in result.systems if (each.system, each.criterion) == ("new", "overall"))
        == mean
    )
    a_quarter_step = analyze(scores(3, 3)).comparisons[0].interval[1] / 4
    assert found.interval[1] - found.estimate == pytest.approx(a_quarter_step * (overall[1] - overall[0]))


def test_verdicts_that_name_the_baseline_second_are_turned_whole():
    def rows(first, second, winners, probability, lengths):
        named = {"system_a": first, "system_b": second, "length_a": lengths[0], "length_b": lengths[1]}
        return verdicts((30, *winners[0]), (20, *winners[1]), probability=probability, **named)

    ahead = rows("old", "new", ["bb", "ab"], first(30, 0.75, 0.25), (10, 20))
    behind = rows("new", "old", ["aa", "ab"], first(30, 0.25, 0.75), (20, 10))
    one, other = (analyze(each, combine="probability") for each in (ahead, behind))
    assert one.comparisons == other.comparisons
    assert one.comparisons[0].estimate == 0.6


@pytest.mark.parametrize("gate", [{"min": {"acuracy": 3}}, {"criteria": ["acuracy"]}])
def test_a_name_that_matches_nothing_is_refused(gate):
    with pytest.raises(InputError, match="names 'acuracy', which has no judgments"):
        analyze(scores(3, 3, criterion="accuracy"), gate=gate)


def test_a_label_off_the_judges_scale_is_refused():
    judged, labels = (
        read_judgments(scores(3, first(1, top, 3), sample="random"), scale=(1, top)).table for top in (5, 7)
    )
    with pytest.raises(InputError, match="is 7, outside the judge's scale of 1 to 5"):
        analyse(judged, Rules(baseline="old"), labels=labels)


@pytest.mark.parametrize(("start", "decision"), [(0, "invalid"), (1000, "pass")])
def test_a_case_with_no_row_is_missing_only_where_candidates_share_their_cases(start, decision):
    one = verdicts((100, "tie", "tie"), system_a="old", system_b="x")
    other = verdicts((60, "tie", "tie"), system_a="old", system_b="y", id=lambda number: start + number)
    assert analyze(one + other).decision == decision


@pytest.mark.parametrize(("period", "stops"), [(2, True), (7, False)])
def test_a_run_of_verdicts_stops_at_a_fail_only_past_the_margin(period, stops):
    winners = map(every(period, "a", "tie"), range(400))
    result = analyze(
        verdicts(*((1, each, each) for each in winners)), baseline="a", stop_early=True, gate={"margin": 0.1}
    )
    assert (result.decision == "fail" and result.comparisons[0].n < 100) == stops


@pytest.mark.parametrize(("count", "is_corrected"), [(19, False), (20, True)])
def test_twenty_labels_correct_a_result(count, is_corrected):
    labels = [row | {"sample": "random"} for row in scores(3, 3, count)]
    assert (analyze(scores(3, 4), labels=labels).comparisons[0].estimate == 0) == is_corrected


def test_a_task_that_holds_every_case_is_no_second_finding():
    assert [each.key for each in decided(scores(4, 2, task="all"), gate={"each_task": True}).findings] == [
        "criterion.fails"
    ]


def test_a_minimum_under_a_win_rate_is_drawn_in_by_consistency():
    rows = verdicts((120, "a", "b"), (60, "a", "a"), (220, "tie", "tie"))  # 42.5%, with a consistency of 0.7
    decisions = [
        analyze(rows, baseline="a", gate={"require": "nothing", "min": {"overall": least}}).decision
        for least in (0.35, 0.43)
    ]
    assert decisions == ["pass", "fail"]


def test_a_flip_is_a_tie_in_the_quality_gap():
    rows = verdicts((10, "a", "b"), (30, "b", "b"), kind="verdict", system_a="old", system_b="new")
    assert position_figures(gate_input_of(rows).position_counts, ())["quality_gap"].item() == 0.375


def test_a_rule_counts_cases_that_were_never_reached_as_unassessed():
    rows = scores(5, first(1, None, 5), 10)
    rules = gate_input_of(rows, RunFacts(left_out=3), gate={"min": {"overall": 5}}).case_rules
    assert {rule.system: rule.unassessed for rule in rules} == {"old": 3, "new": 4}


def test_the_weighted_overall_has_a_step_of_a_quarter_of_its_scale():
    rows = scores(3, 3, criterion="one") + scores(3, 3, criterion="two")
    assert {each.criterion: each.step for each in gate_input_of(rows).quantities}["overall"] == 1


def test_the_weighted_overall_of_two_scales_is_their_mean_share():
    wide = [row | {"scale_min": 0, "scale_max": 10} for row in scores(10, 0, criterion="two")]
    samples = gate_input_of(scores(3, 3, criterion="one") + wide).score_samples
    assert {each.system: each.mean for each in samples if each.quantity.criterion == "overall"} == {
        "old": 0.75,
        "new": 0.25,
    }


def test_a_score_that_has_no_row_is_as_bad_as_can_be():
    rows = [row | {"judge": row["system"]} for row in scores(5, first(1, None, 5), 3)]
    rows += scores(5, 5, 3, judge="both")[2:]
    assert gate_input_of(rows).pairs["worst"].to_list() == [-4, 0, 0]


@pytest.mark.parametrize(
    ("new", "margin", "stops"), [(3, 0.1, False), (2, 0.1, True), (3, None, True), (3, "auto", True)]
)
def test_scores_stop_at_a_fail_only_where_the_whole_run_would_fail(new, margin, stops):
    rows, rules = scores(4, every(2, new, 4), 39), Rules(baseline="old", gate={"margin": margin})
    assert decided(rows, gate={"margin": margin}).decision == "fail"
    assert bool(early_stop.decide_look(table_of(rows), rules, RunFacts(total_units=400), {}).stop) == stops


def test_a_plans_total_outlasts_the_rows_so_far():
    facts = RunFacts(total_cases=400, total_units=200)
    assert early_stop.with_totals(facts, table_of(scores(4, 4))).total_units == 200


def test_a_run_of_large_groups_passes_early_as_one_of_cases_does():
    table = table_of(scores(4, 4, 300, group=lambda number: str(number // 5)))
    facts = RunFacts(total_cases=1000, total_units=200, effective_units=200)
    assert early_stop.decide_look(table, Rules(baseline="old", gate={"margin": 0.1}), facts, {}).stop


def test_a_loss_sends_its_reader_to_the_worst_cases():
    assert all(each.lies_in_cases for each in decided(scores(4, 2)).findings)


def test_a_fifth_missing_for_one_judge_is_too_much_under_a_minimum_alone():
    rows = scores(5, first(12, None, 5), judge="one") + scores(5, 5, judge="two")
    assert analyze(rows, gate={"require": "nothing", "min": {"overall": 2}}).decision == "invalid"


def test_ranks_with_no_price_give_verdicts_with_none():
    assert gate_input_of(scores(1, 2, kind="rank", rotation=0, position=1)).table["cost"].count() == 0


def test_a_judge_that_always_flips_gives_no_pass_even_with_no_margin():
    rows = verdicts((60, "a", "b"), kind="verdict", system_a="old", system_b="new")
    assert decided(rows, gate={"margin": None}).decision == "inconclusive"


def test_a_pair_is_identical_only_if_it_is_so_in_every_trial():
    shared = {"kind": "verdict", "system_a": "old", "system_b": "new", "winner": "tie"}
    modes = [("identical", "identical"), ("identical", "label")]
    rows = [
        shared | {"id": n, "trial": trial, "mode": mode}
        for n in (0, 1)
        for trial, mode in enumerate(modes[n])
    ]
    assert gate_input_of(rows).pairs["identical"].to_list() == [True, False]


def test_outputs_that_claim_nothing_are_a_loss_of_their_own():
    rows = [
        row | {"flags": "no_claims" if row["system"] == "new" else None}
        for row in scores(5, 5, method="facts")
    ]
    assert decided(rows).decision == "fail"


def test_outputs_that_claim_nothing_are_gated_only_if_their_criterion_is():
    facts = [
        row | {"flags": "no_claims" if row["system"] == "new" else None}
        for row in scores(5, 5, method="facts", criterion="facts")
    ]
    others = [row | {"flags": None} for row in scores(4, 4, method="score", criterion="tone")]
    criteria = [[{"name": "facts", "gated": gated}, {"name": "tone"}] for gated in (True, False)]
    assert [decided(facts + others, criteria=each).decision for each in criteria] == ["fail", "pass"]

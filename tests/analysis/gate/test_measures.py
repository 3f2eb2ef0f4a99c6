"""Gates on latency, cost and the user's own numbers, from recorded judgments."""

import numpy as np
import pytest

import shinpan
from tests.support.recorded import alone, analyze, every, first, gate_input_of, says, scores, verdicts


def timed(old, new, count=100, score=4, **columns):
    rows = scores(4, score, count, **columns)
    for row in rows:
        value = old if row["system"] == "old" else new
        row["latency"] = value(row["id"]) if callable(value) else value
    return rows


def spread(mean, width=0.5):
    """Half of the cases lie on each side of the mean."""
    return every(2, mean - width, mean + width)


def gated(rows, **measure):
    return analyze(rows, measures={"latency": measure})


@pytest.mark.parametrize(
    ("new", "decision", "outcome", "words"),
    [
        (2, "pass", "within_margin", ""),
        (1, "pass", "better", "latency"),
        (2.2, "pass", "worse", "latency"),
        (2.4, "fail", "worse", "latency"),
        (4, "fail", "worse", "latency"),
        (first(3, 12, 2), "inconclusive", "inconclusive", "latency"),
    ],
)
def test_a_ratio_has_the_outcomes_of_a_criterion(new, decision, outcome, words):
    result = gated(timed(2, new), margin=0.2)
    (found,) = result.measure_comparisons
    assert (result.decision, found.outcome, found.gated, found.n) == (decision, outcome, True, 100)
    assert found.interval[0] < found.ratio < found.interval[1]
    assert found.ratio == pytest.approx(1.15 if callable(new) else new / 2)
    assert ("latency" in result.headline) == bool(words)
    assert says(result.warnings, "REAL LOSS", "latency") == (new == 2.2)


def test_a_measure_with_no_gate_is_only_shown():
    result = gated(timed(spread(2), spread(8)))
    old, new = result.measures
    assert (result.decision, result.measure_comparisons[0].gated) == ("pass", False)
    assert (old.system, old.n, old.mean, old.median, old.p95) == ("old", 100, 2, 2, 2.5)
    assert new.interval == pytest.approx((7.8, 8.2), abs=0.02)


def test_gated_and_shown_measures_are_adjusted_apart():
    rows = [row | {"steps": 3, "tokens": 5} for row in timed(2, spread(2.1))]
    shown = analyze(rows, measures={"latency": {"margin": 0.2}, "steps": {}, "tokens": {}})
    both = analyze(rows, measures={"latency": {"margin": 0.2}, "steps": {"margin": 0.2}})
    one, other = shown.measure_comparisons[0], both.measure_comparisons[0]
    assert (one.p_adjusted, other.p_adjusted) == pytest.approx((one.p, 2 * one.p))


def test_a_faster_system_does_not_make_up_for_worse_outputs():
    result = gated(timed(2, 1, score=2), margin=0.2)
    assert result.decision == "fail" and "latency" not in result.headline


@pytest.mark.parametrize(
    ("old", "new", "decision", "ratio"), [(0, 0, "pass", 1), (0, 1, "fail", None), (1, 0, "pass", 0)]
)
def test_a_measure_may_be_zero(old, new, decision, ratio):
    result = gated(timed(old, new), margin=0.2)
    assert (result.decision, result.measure_comparisons[0].ratio) == (decision, ratio)
    assert gated(timed(old, new), max=0).decision == ("fail" if new else "pass")


@pytest.mark.parametrize(
    ("measure", "decision", "estimate"),
    [
        ({"max": 2.2}, "pass", 2),
        ({"max": 2.05}, "inconclusive", 2),
        ({"max": 1.95}, "inconclusive", 2),
        ({"max": 1.8}, "fail", 2),
        ({"max": 2.5, "quantile": 0.95}, "pass", 2.5),
        ({"max": 2.4, "quantile": 0.95}, "fail", 2.5),
        ({"max": 1.5, "quantile": 0.5}, "inconclusive", 1.5),
        ({"max": 9, "quantile": 0.99}, "inconclusive", 2.5),
    ],
)
def test_a_limit_holds_the_candidates_mean_or_quantile(measure, decision, estimate):
    rows = timed(50, spread(2))
    for result in (gated(rows, **measure), alone(rows, measures={"latency": measure})):
        (found,) = result.measure_limits
        assert (result.decision, found.system, found.estimate) == (decision, "new", estimate)
        assert (found.high is None) == (measure.get("quantile") == 0.99) and found.low <= estimate


@pytest.mark.parametrize(("count", "decision"), [(29, "inconclusive"), (30, "pass")])
def test_a_measure_alone_needs_the_least_number_of_cases(count, decision):
    assert alone(timed(1, 1, count), measures={"latency": {"max": 9}}).decision == decision


@pytest.mark.parametrize("measure", [{"margin": 0.5}, {"max": 3}])
def test_a_pass_on_few_cases_warns_of_rare_rises(measure):
    few, enough = (gated(timed(2, 2, count), **measure) for count in (58, 59))
    assert few.decision == "pass" and says(few.warnings, "`latency` leapt in 5%", "58 cases")
    assert not enough.warnings


@pytest.mark.parametrize(
    ("measure", "lacking", "decision"),
    [
        ({"margin": 0.2}, 1, "pass"),
        ({"margin": 0.2}, 4, "inconclusive"),
        ({"margin": 0.2}, 20, "invalid"),
        ({"max": 3.9}, 1, "pass"),
        ({"max": 3.9}, 5, "inconclusive"),
        ({"max": 9, "quantile": 0.9}, 2, "pass"),
        ({"max": 9, "quantile": 0.9}, 10, "inconclusive"),
    ],
)
def test_missing_values_count_as_twice_the_largest(measure, lacking, decision):
    usual = every(4, 6, 2)
    result = gated(timed(usual, lambda number: None if number < lacking else usual(number)), **measure)
    assert result.decision == decision
    assert says(result.reasons, "latency", f"{lacking} of 100") == (decision != "pass")
    assert says(result.warnings, "twice the largest") == (decision == "pass" and "quantile" not in measure)


def test_a_baseline_with_no_values_makes_a_ratio_invalid_and_leaves_a_limit_alone():
    rows = timed(first(20, None, 2), 2)
    assert (gated(rows, margin=0.2).decision, gated(rows, max=3).decision) == ("invalid", "pass")


def test_neither_trials_nor_a_groups_cases_narrow_a_measures_interval():
    rows = timed(2, lambda number: 1 + number % 7 / 3, 80)
    repeated = [row | {"trial": trial} for row in rows for trial in range(4)]
    grouped = [row | {"id": f"{row['id']}-{part}", "group": row["id"]} for row in rows for part in range(4)]
    plain, *others = (gated(each, margin=0.2, max=3, quantile=0.8) for each in (rows, repeated, grouped))
    for result in others:
        assert result.measure_comparisons[0].interval == pytest.approx(
            plain.measure_comparisons[0].interval, abs=0.005
        )
        assert result.measure_limits == plain.measure_limits


@pytest.mark.parametrize(
    ("new", "measure", "decision", "judged"),
    [
        (6, {"margin": 0.2}, "fail", range(30, 31)),
        (6, {"max": 3}, "fail", range(30, 31)),
        (2, {"margin": 0.2}, "pass", range(104, 140)),
        (2, {"max": 3}, "pass", range(104, 140)),
        (2, {"max": 3, "quantile": 0.5}, "pass", range(51, 52)),
        (spread(2.25, 1), {"margin": 0.2}, "pass", range(140, 601)),
    ],
)
def test_early_stopping_waits_for_the_measures(new, measure, decision, judged):
    result = analyze(timed(2, new, 600), measures={"latency": measure}, stop_early=True, gate={"margin": 0.1})
    assert result.decision == decision and result.cases.judged in judged


@pytest.mark.parametrize("measure", [{"margin": 0.2}, {"max": 2.3}, {"max": 3.2, "quantile": 0.9}])
def test_the_cases_that_the_advice_names_settle_a_measure(measure):
    values = (2 + np.sin(np.arange(2000) * 2.4) * 1.2).tolist()
    old = 2 if "max" in measure else (lambda number: values[number + 1])
    result = gated(timed(old, values.__getitem__, 30), **measure)
    assert (result.decision, result.needs[0].add) == ("inconclusive", "cases")
    assert result.needs[0].count < 600
    assert gated(timed(old, values.__getitem__, 30 + result.needs[0].count), **measure).decision == "pass"


@pytest.mark.parametrize("columns", [("latency_a", "latency_b"), ("Latency_old", "latency_NEW")])
def test_a_verdict_carries_both_sides_measures(columns):
    rows = verdicts(
        (60, "tie", "tie"), system_a="old", system_b="new", **dict(zip(columns, (2, 3), strict=True))
    )
    result = analyze(rows, scale=None, measures={"latency": {"margin": 0.2}})
    assert (result.decision, result.measure_comparisons[0].ratio) == ("fail", 1.5)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("1,5", 1.5),
        ("1,200.5", 1200.5),
        ("$0.02", 0.02),
        ("２", 2),
        ("1.044,50", 1044.5),
        ("1\u00a0044,50", 1044.5),
        ("1 044", 1044),
        ("1.044", 1.044),
    ],
)
def test_numbers_are_read_as_spreadsheets_write_them(cell, value):
    assert gated(timed(cell, cell)).measures[0].mean == value


def test_a_point_marks_thousands_in_a_column_of_decimal_commas():
    assert [each.mean for each in gated(timed("999,5", "1.044")).measures] == [999.5, 1044]


@pytest.mark.parametrize(("cell", "words"), [("2 s", "no unit"), (-1, "from 0 up"), ("1,200", "comma")])
def test_a_cell_that_is_no_plain_number_is_refused(cell, words):
    with pytest.raises(shinpan.InputError, match=words):
        gated(timed(cell, cell))


def test_a_gated_measure_with_no_column_is_refused():
    with pytest.raises(shinpan.InputError, match="latency"):
        analyze(timed(1, 1), measures={"latancy": {"max": 2}})


def test_a_ratios_reason_names_the_tolerated_rise():
    assert says(gated(timed(2, 4), margin=0.25).reasons, "2.00 times", "tolerated 25%")


def test_a_mean_of_zero_has_an_interval_of_zero_from_two_cases_on():
    assert [gated(timed(0, 0, count)).measures[0].interval for count in (1, 2)] == [None, (0, 0)]
    assert gated(timed(0, 0)).measure_comparisons[0].ratio == 1


def test_a_quantiles_advice_goes_by_the_share_that_is_over_the_limit():
    rows = [row | {"measure_latency": 1 + row["id"] // 37 + row["id"] // 39} for row in scores(4, 4, 40)]
    measures = {"latency": {"max": 2, "quantile": 0.9}}
    (limit,) = gate_input_of(rows, measures=measures).limits
    assert limit.test.gain.estimate == pytest.approx(0.1 - 1 / 40)
    (need,) = analyze(rows, measures=measures).needs
    assert need.add == "cases" and 40 < need.count < 400

import json

import pytest

from shinpan.cases import Output
from shinpan.methods.spec import Question
from tests.support.methods import case_of, details, judged, planned, suite_of, weighed


def paired(**settings):
    return suite_of(**{"method": "pairwise", "baseline": "v1", **settings})


def test_both_orders_are_asked_and_read_in_the_cases_own_terms():
    answer = {"analysis_a": "first", "analysis_b": "second", "reason": "R", "winner": "A", "confidence": 0.8}
    ab, ba = judged(paired(), case_of("old", "newer"), answer)
    assert [(row.order, row.winner, row.confidence) for row in (ab, ba)] == [
        ("ab", "a", 0.8),
        ("ba", "b", 0.8),
    ]
    assert details(ba) == {"analysis_b": "first", "analysis_a": "second"}
    assert (ba.system_a, ba.system_b, ba.length_a, ba.length_b, ba.mode) == ("v1", "v2", 3, 5, "label")
    texts = [question.request.case_text for question in planned(paired(), case_of("old", "newer"))]
    assert [text.index("old") < text.index("newer") for text in texts] == [True, False]


def test_every_candidate_meets_the_baseline():
    rows = judged(paired(baseline="v2"), case_of("x", "y", "z"), {"winner": "A"})
    assert {(row.system_a, row.system_b) for row in rows} == {("v2", "v1"), ("v2", "v3")}


def test_label_probabilities_come_from_the_verdicts_own_token():
    reply = weighed(
        '{"reason":"', {"A": 1}, ' wins","winner":"', {"A": 0.5, " A": 0.1, "B": 0.3, "tie": 0.1}, '"}'
    )
    ab, ba = judged(paired(combine="probability"), case_of("x", "y"), reply)
    assert (ab.probability, ba.probability, ab.confidence) == pytest.approx((0.35, 0.65, 0.6))
    assert ab.mode == "weighted"


@pytest.mark.parametrize("confidence", [85, -1, "high", True, None])
def test_a_confidence_that_is_no_probability_is_dropped_and_the_verdict_kept(confidence):
    row, _ = judged(paired(), case_of("x", "y"), {"winner": "B", "confidence": confidence})
    assert (row.winner, row.confidence) == ("b", None)


def test_each_criterion_has_its_own_verdict_before_the_overall_one():
    suite = paired(criteria=["tone", "facts"])
    schema = json.loads(planned(suite, case_of("x", "y"))[0].request.schema)
    assert list(schema["properties"]) == [
        "analysis_a",
        "analysis_b",
        "criteria",
        "reason",
        "winner",
        "confidence",
    ]
    answer = {"criteria": {"tone": {"winner": "A"}, "facts": {"winner": "B"}}, "winner": "tie"}
    rows = judged(suite, case_of("x", "y"), answer)
    assert {row.criterion: row.winner for row in rows[:3]} == {"tone": "a", "facts": "b", "overall": "tie"}


@pytest.mark.parametrize(
    ("settings", "calls"), [({"criteria": ["a"]}, 2), ({"criteria": ["a", "b"], "one_call": False}, 6)]
)
def test_each_row_is_asked_for_once_in_each_order(settings, calls):
    assert len(planned(paired(**settings), case_of("x", "y"))) == calls
    rows = judged(paired(**settings), case_of("x", "y"), {"winner": "A"})
    expected = [(name, order) for name in [*settings["criteria"], "overall"] for order in ("ab", "ba")]
    assert sorted((row.criterion, row.order) for row in rows) == expected


def test_without_reasons_only_the_winner_is_asked_for():
    schema = json.loads(planned(paired(reasons=False), case_of("x", "y"))[0].request.schema)
    assert schema["properties"] == {"winner": {"type": "string", "enum": ["A", "B", "tie"]}}


@pytest.mark.parametrize(
    ("outputs", "winner", "mode"),
    [
        (("ok 1", "bad"), "a", "check"),
        (("bad", "ok 2"), "b", "check"),
        (("bad", "worse"), "tie", "check"),
        (("ok", "ok"), "tie", "identical"),
    ],
)
def test_checks_and_identical_texts_settle_a_pair_with_no_call(outputs, winner, mode):
    [row] = planned(paired(checks=[{"required": ["ok"]}]), case_of(*outputs))
    assert (row.winner, row.mode, row.order, row.judge) == (winner, mode, None, "openai:fake")
    assert row.hash


def test_equal_texts_from_different_passages_are_judged_with_their_own():
    case = case_of(Output("same", ("first passage",)), Output("same", ("second passage",)))
    _, swapped = planned(paired(), case)
    assert "<context_A>\nsecond passage" in swapped.request.case_text


def test_a_pair_that_lacks_an_output_is_missing():
    [row] = planned(paired(systems=["v1", "v2"]), case_of("only"))
    assert (row.winner, row.cause) == (None, "no_output")


def test_a_check_criterion_does_not_switch_the_comparison_off():
    suite = paired(criteria=[{"name": "short", "check": {"max_words": 5}}])
    assert [type(item) for item in planned(suite, case_of("x", "y"))] == [Question, Question]

import pytest

from shinpan.analysis.breakdowns import error_counts
from shinpan.judgments import judgments_table
from shinpan.methods.spec import Unreadable
from tests.support.methods import case_of, details, judged, planned, suite_of

SEVENTY_WORDS = " ".join(["word"] * 70) + "."


def error(severity="critical", span="word", issue_type="Inaccuracy Intrinsic", label="Subject"):
    return {
        "span": span,
        "reason": "R",
        "issue_type": issue_type,
        "syntactic_label": label,
        "severity": severity,
    }


def row_for(errors, output=SEVENTY_WORDS, source="A call", **settings):
    [row] = judged(suite_of(method="errors", **settings), case_of(output, input=source), {"errors": errors})
    return row


@pytest.mark.parametrize(
    ("errors", "score"),
    [([], 100), ([error()] * 3 + [error("major")], 50), ([error()] * 8, 0), ([error("Minor")] * 7, 90)],
)
def test_the_score_is_the_deductions_per_word(errors, score):
    row = row_for(errors)
    assert (row.score, row.scale_min, row.scale_max) == (score, 0, 100)


def test_a_japanese_summary_is_counted_in_words():
    row = row_for([error("minor", "明日")], output="返金は明日です。")
    assert (details(row)["words"], row.score) == (4, 75)


@pytest.mark.parametrize("output", ["", " 。\n"])
def test_an_empty_summary_scores_zero_with_no_call(output):
    [row] = planned(suite_of(method="errors"), case_of(output))
    assert row.score == 0


def test_spans_are_located_in_the_summary_and_omissions_in_the_source():
    summary, source = "𠮷田様へ３０００円を返金。返金。", "手数料は500円です"
    errors = [
        error(span="3000 円"),
        error(span="500円", issue_type="Omission"),
        error(span="返金", issue_type="Duplication"),
    ]
    row = row_for(errors, summary, source)
    texts = {"output": summary, "input": source}
    found = [
        (texts[each["found_in"]][each["start"] : each["end"]], each["start"])
        for each in details(row)["errors"]
    ]
    assert found == [("３０００円", 4), ("500円", 4), ("返金", 13)]
    assert row.flags is None


@pytest.mark.parametrize("span", ["absent", "", "…"])
def test_a_span_that_cannot_be_found_is_flagged_and_still_deducts(span):
    row = row_for([error("minor", span)] * 7)
    assert (row.score, row.flags, details(row)["errors"][0]["found_in"]) == (90, "unlocated_span", None)


@pytest.mark.parametrize(
    ("issue_type", "label", "severity"),
    [
        ("Omission", "Number&Time", "critical"),
        ("Addition", "Number&Time", "major"),
        ("Inaccuracy Extrinsic", "Attribute", "critical"),
        ("Inaccuracy Intrinsic", "Attribute", "major"),
        ("Word Order", "Predicate", "major"),
        ("Positive-Negative Aspect", "Subject", "minor"),
    ],
)
def test_the_matrix_sets_the_severity_and_a_dash_keeps_the_judges(issue_type, label, severity):
    row = row_for([error("minor", issue_type=issue_type, label=label)], severity="matrix")
    assert details(row)["errors"][0]["severity"] == severity


def test_types_and_weights_can_be_replaced():
    own = {"error_types": {"誤訳": "意味が違う"}, "error_weights": {"重大": 35, "軽微": 7}}
    assert row_for([error("重大", issue_type="誤訳")], **own).score == 50
    assert row_for([error(), error("major")], error_weights={"critical": 30}).score == 50
    with pytest.raises(Unreadable):
        row_for([error()], **own)


@pytest.mark.parametrize(
    "reply", ["No errors.", {"errors": None}, {"errors": "none"}, {"errors": [{"span": "x"}]}, {}]
)
def test_a_reply_without_a_list_of_errors_is_not_a_perfect_score(reply):
    with pytest.raises(Unreadable):
        judged(suite_of(method="errors"), case_of(), reply)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_the_judge_is_told_the_wanted_level_of_detail(language):
    suite = suite_of(method="errors", must_include=["the refund"], may_omit=["greetings"], language=language)
    instructions = planned(suite, case_of())[0].request.instructions
    assert "the refund" in instructions and "greetings" in instructions


def test_errors_are_counted_by_system_type_and_severity_and_averaged_over_repeats():
    def answer(question):
        listed = [error(), error("minor", issue_type="Omission")][: question.request.repeat + 1]
        return {"errors": listed if question.shown == ("v2",) else []}

    suite = suite_of(method="errors", repeats=2)
    rows = [row for id in "12" for row in judged(suite, case_of("x", "y", id=id), answer)]
    counts = [
        (each.system, each.issue_type, each.severity, each.count)
        for each in error_counts(judgments_table(rows))
    ]
    assert counts == [("v2", "Inaccuracy Intrinsic", "critical", 2), ("v2", "Omission", "minor", 1)]
    assert error_counts(judgments_table([])) == ()

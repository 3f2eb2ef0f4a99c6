import json

import pytest

from shinpan.methods.spec import Unreadable
from shinpan.text import sentences, words
from tests.support.methods import case_of, details, judged, planned, suite_of

SUITE = suite_of(method="facts")
CASE = case_of(
    "在庫は3.5箱です。届きますか？明日発送します", context=("在庫は3.5箱。",), reference="模範解答"
)


def verdicts(*given, evidence="3.5箱"):
    return {"sentences": {str(n): {"evidence": evidence, "verdict": each} for n, each in enumerate(given, 1)}}


def test_sentences_and_words_need_no_spaces_or_ascii_stops():
    assert sentences(CASE.outputs["v1"].text) == ["在庫は3.5箱です。", "届きますか？", "明日発送します"]
    assert sentences("Mr. Tanaka called.\n\n---\nIt cost $3.50.") == ["Mr. Tanaka called.", "It cost $3.50."]
    assert words("返金は、明日です。 It's 3.5!") == ["返金", "は", "明日", "です", "It's", "3.5"]


def test_the_score_is_the_supported_share_of_the_claims():
    [row] = judged(SUITE, CASE, verdicts("supported", "no_claim", "unsupported"))
    assert (row.score, row.reason, row.flags) == (0.5, "明日発送します", None)
    assert [claim["supported"] for claim in details(row)["claims"]] == [True, False]


def test_the_judge_must_answer_every_sentence_and_never_sees_the_reference():
    [question] = planned(SUITE, CASE)
    assert json.loads(question.request.schema)["properties"]["sentences"]["required"] == ["1", "2", "3"]
    assert "模範解答" not in question.request.case_text
    with pytest.raises(Unreadable):
        judged(SUITE, CASE, verdicts("supported", "supported"))


def test_support_that_is_not_in_the_context_is_flagged():
    [row] = judged(SUITE, CASE, verdicts(*["supported"] * 3, evidence="明日発送します"))
    assert row.flags == "unverified_quote"


def test_the_numbers_of_a_list_are_not_claims():
    [row] = judged(SUITE, case_of("1. Open it.\n2. Close it."), verdicts("supported", "unsupported"))
    assert [claim["claim"] for claim in details(row)["claims"]] == ["Open it.", "Close it."]


def test_an_empty_output_scores_zero_and_one_that_claims_nothing_is_flagged():
    assert planned(SUITE, case_of(""))[0].score == 0
    [row] = judged(SUITE, case_of("I do not know."), verdicts("no_claim"))
    assert (row.score, row.flags) == (1, "no_claims")

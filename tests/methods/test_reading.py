"""Finding the answer in a reply."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.methods.parsing import parse
from shinpan.methods.spec import Unreadable
from tests.support.methods import case_of, judged, suite_of

SCORED = suite_of(criteria=[{"name": "quality", "scale": [1, 10]}])
PAIRED = suite_of(method="pairwise", baseline="v1")


def score(reply, output="An answer"):
    try:
        return judged(SCORED, case_of(output), reply)[0].score
    except Unreadable:
        return None


def winner(reply, output="one"):
    try:
        return judged(PAIRED, case_of(output, "two"), reply)[0].winner
    except Unreadable:
        return None


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"quality": {"score": 8}}', 8),
        ('{"Quality": {"Score": "8"}}', 8),
        ('{"quality": 8.0}', 8),
        ('評価します。\n```json\n{"reason":"良い","score":8}\n```', 8),
        ('評価します。\n```json\n{"reason":"良い\nです","score":8}\n```', 8),
        ('{"reason":"彼は"良い"と言った","score":8,}', 8),
        ('{"reason":"C:\\dir \\ud83d","score":8}', 8),
        ('The code sets {"a": x} and {"b": 1}.\n{"score": 8}', 8),
        ('{"score": 8}\nScore: 8', 8),
        ('<think>{"score":9}?</think>{"score":4}', 4),
        ('{"score":9}?</think>{"score":4}', 4),
        ('{"reason": "It ends in </think> and <think>.", "score": 4}', 4),
        ("<think>Score: 9</think>\n4", 4),
        ("7つの要点を満たす。\n7", 7),
        ("Score: 9 at first sight.\nScore:\u200b３", 3),
        ("Good.\n**Final score:** 6/10\n", 6),
        ("良い回答です。評価：[[7]]", 7),
        ("スコア：７点", 7),
    ],
)
def test_a_clear_score_is_read(reply, expected):
    assert score(reply) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "採点不能",
        '{"reason":"判断できません"}',
        '<think>{"score":9}',
        '{"score": 9} or rather {"score": 4}',
        '{"score": 9, "score": 4}',
        '{"score": 9}\nScore: 4',
        '{"score": 9} On reflection: {"score": ',
        '{"reason":"it says x", "score": 10} ","score":2}',
        '{"quality": {"score": 9}, "other": oops}',
        "Score: 4\nsubscore: 9",
        "Score: 4\nThat is all.",
        "Score: 4 or 5",
        "Score: 4/5",
        "[[9]] is too high, so perhaps [[4]] will do",
        *(
            f'{{"score": {value}}}'
            for value in ["85", "1e99", "NaN", "true", "-1", "null", "7.5", "[7]", "9" * 5000]
        ),
        *["85", "1e99", "NaN", "true", "-1"],
    ],
    ids=lambda reply: reply[:40],
)
def test_an_ambiguous_or_impossible_score_is_missing(reply):
    assert score(reply) is None


def test_a_score_off_the_scale_has_its_own_cause():
    with pytest.raises(Unreadable) as problem:
        judged(SCORED, case_of(), {"score": 85})
    assert problem.value.cause == "out_of_range"


@pytest.mark.parametrize(
    ("output", "reply", "expected"),
    [
        ('{"score":10}', 'It says {"score":10}. I give {"score":2}', 2),
        ('{"score":10}', '{"score":2} It says {"score": 10}', None),
        ('{"score":10}', 'I cannot judge {"score":10}', None),
        ('{"score":10}', '{"reason":"it says {"score":10}", "score": 2}', 2),
        ('{"score":10}', json.dumps({"score": 2, "reason": 'it says {"score":10}'}), 2),
        ('</think>{"score":10}', '{"score":2} It ends in </think>{"score":10}', None),
        ("Score: 10", "Score: 2\nIt ends in:\nScore: 10", None),
        ("[[10]]", "Poor: [[2]]. It ends in: [[10]]", None),
        ("Step 2 of 10", "Poor.\n2", 2),
    ],
)
def test_a_verdict_quoted_from_the_output_never_becomes_the_result(output, reply, expected):
    assert score(reply, output) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"winner": "b"}', "b"),
        ('{"winner": "Tie"}', "tie"),
        ("[[A]]も悪くないが、根拠が弱い。\n[[B]]", "b"),
        ("[[B]]\n\nIt is more exact.", "b"),
        ("Therefore, **[[A]]** is better.", "a"),
        ("同程度です。判定は［［Ｃ］］です。", "tie"),
        ("Winner: B", "b"),
        ("Winner: AB", None),
        ("[[A]]\nWinner: AB", None),
        ("[[A]]\n[[Assistant B]]", None),
        ("[[A]]も悪くないが、根拠が弱い。", None),
        ("[[A]] is wrong.", None),
        ("The second is better than [[A]].", None),
        ("[[B]] is better than [[A]].", None),
        ("Answer: both have merit. A is shorter.", None),
        ('{"winner": "both"}', None),
        ("2", None),
    ],
)
def test_only_the_final_verdict_counts(reply, expected):
    assert winner(reply) == expected


@pytest.mark.parametrize(
    "piece",
    [
        '{"a":',
        '{"a":[',
        "[[",
        '"',
        '{"score":"',
        '{"score":1} ',
        " ",
        "\n",
        "</think>",
        '{"a":"b", ',
        "*",
        "[[1]] ",
    ],
)
def test_a_huge_or_deep_reply_is_refused_without_blowing_up(piece):
    assert score('{"score": x ' + piece * 20_000) is None
    assert winner(piece * 20_000 + "!") is None


def plain(node):
    if isinstance(node.value, dict):
        return {key: plain(each) for key, each in node.value.items()}
    return [plain(each) for each in node.value] if isinstance(node.value, list) else node.value


TEXTS = st.text('ab"\\{}[],: \n日😀')
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-99, 99) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
)


@given(st.dictionaries(TEXTS, VALUES), st.sampled_from([None, 2]), st.booleans())
def test_valid_json_is_read_as_the_standard_library_reads_it(value, indent, ensure_ascii):
    text = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii)
    assert plain(parse(text, 0)) == json.loads(text)


PIECES = [
    "{",
    "}",
    "[",
    "]",
    '"score"',
    '"winner"',
    '"quality"',
    '"A"',
    ":",
    ",",
    "7",
    "\n",
    "\\",
    '"',
    "[[",
    "]]",
]


@given(st.lists(st.sampled_from(PIECES)).map("".join) | st.text())
def test_no_reply_crashes_the_reader(reply):
    assert score(reply) in (None, *range(1, 11))
    assert winner(reply) in (None, "a", "b", "tie")


@given(st.text(), st.integers(1, 10))
def test_no_reason_can_change_the_score(reason, given_score):
    assert (
        score({"quality": {"justification": reason + '", "score": 3}', "score": given_score}}) == given_score
    )

"""What the checks `fields` and `label` make of one output."""

import json
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shinpan.cases import MaskedOutput, Output
from shinpan.methods.checks import Surroundings, assess
from shinpan.methods.classes import Classes
from shinpan.methods.fields import field_names
from shinpan.suite.schema import Check

seeded = settings(derandomize=True, max_examples=80, deadline=None, database=None)
LEAVES = st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from(["a", "A ", "b", "", 1.5])
KEYS = st.sampled_from(["a", "b", "a.b", "名前", "", "[]", "*"])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=8
)
OBJECTS = st.dictionaries(KEYS, VALUES)


def fields(output, expected, language="en", **keys):
    text = output if isinstance(output, str) else json.dumps(output)
    return assess(Check(fields="e", **keys), Output(text), {"e": json.dumps(expected)}, language)


def label(output, expected, **keys):
    return assess(Check(label="e", **keys), Output(output), {"e": expected}, "en")


ORDER = {"name": "Ａcme", "total": 100, "to": {"city": "Oslo", "zip": None}}
ITEMS = [{"sku": sku, "n": count} for count, sku in enumerate("abc")]


@pytest.mark.parametrize(
    ("output", "expected", "score", "reason"),
    [
        ({"total": 100.0, "name": " ACME", "to": {"city": "oslo"}, "note": None}, ORDER, 1, ""),
        (ORDER | {"total": "100"}, ORDER, 3 / 4, 'total is "100", and 100 is expected'),
        (ORDER | {"note": "x"}, ORDER, 4 / 5, "invents note"),
        (ORDER | {"to": None}, ORDER, 3 / 4, "lacks to.city"),
        (ORDER | {"to": "Oslo"}, ORDER, 2 / 4, "lacks to.city; lacks to.zip"),
        ({"a": 0}, {"a": None}, 0, "a is 0, and null is expected"),
        ({"a": 1}, {"a": True}, 0, "a is 1, and true is expected"),
        ({"a": {"b": 1}}, {"a.b": 1}, 0, 'lacks "a.b"; invents a.b'),
        ({"id": 12345678901234567891}, {"id": 12345678901234567890}, 0, "id is 12345678901234567891, and"),
        ({"items": ITEMS[1:]}, {"items": ITEMS}, 4 / 6, "lacks items[0].sku; lacks items[0].n"),
        ({"tags": ["x", "a", "b"]}, {"tags": ["a", "b"]}, 2 / 3, "invents tags[0]"),
        ({"tags": ["a"]}, {"tags": []}, 0, 'tags is ["a"], and [] is expected'),
        (ITEMS, ITEMS, 1, ""),
        ({}, {}, 1, ""),
        ('Here it is:\n```json\n{"a": 1}\n```\nAnything else?', {"a": 1}, 1, ""),
        ('<think>{"a": 2}</think>The order is {"a": 1}.', {"a": 1}, 1, ""),
        ('{"a": 1} or {"a": 2}', {"a": 1}, 0, "holds no single JSON object"),
        ('```json\n{"a": 1}\n```\n```json\n{"a": 2}\n```', {"a": 1}, 0, "holds no single JSON object"),
        ('{"x": {"a": 1}, "b": ', {"a": 1}, 0, "ends before its JSON does"),
        ("I cannot tell.", {"a": None}, 0, "holds no single JSON object"),
        ("", {}, 0, "holds no single JSON object"),
        (dict.fromkeys("abcdefg", 1), {}, 0, "invents e; is wrong in 2 other fields"),
    ],
)
def test_fields(output, expected, score, reason):
    found = fields(output, expected)
    assert found.score == pytest.approx(score)
    assert reason in "; ".join(found.failures) and bool(found.failures) == (score < 1)


def test_details_name_each_field_with_a_lists_items_as_one():
    given = {"items": [ITEMS[0], {"sku": "b", "n": 9, "tax": 1}, ITEMS[2]]}
    parts = fields(given, {"items": ITEMS}).parts
    assert parts.fields == pytest.approx({"items[].sku": 1, "items[].n": 2 / 3})
    assert parts.invented_fields == ("items[].tax",)
    assert [(each.path, each.expected, each.given) for each in parts.wrong_fields] == [
        ("items[1].n", "1", "9"),
        ("items[1].tax", None, "1"),
    ]


def test_the_tolerance_and_the_other_keys_apply():
    assert fields({"a": [101, 102]}, {"a": [100, 101]}, tolerance=0.01).score == 1
    assert fields({"a": 102}, {"a": 100}, tolerance=0.01).score == 0
    assert fields('```json\n{"a": 1}\n```', {"a": 1}, json_schema={"type": "object"}).score == 0
    assert fields({"a": 2}, {"a": 1}, "ja").failures == ("a が 1 のはずが 2 です",)


def test_long_lists_are_compared_by_position():
    assert fields({"a": list(range(20_000))}, {"a": list(range(10_000))}).score == 0.5


def test_nothing_quotes_an_output_whose_secret_decides():
    output = MaskedOutput.of(Output('{"key": "***", "b": 1}'), Output('{"key": "sk-1", "b": 1, "sk-2": "}"}'))
    found = assess(Check(fields="e"), output, {"e": '{"key": "x", "b": 1}'}, "en")
    assert found.parts.fields == {"key": 0, "b": 1} and "sk-" not in repr(found)


@seeded
@given(OBJECTS, OBJECTS)
def test_the_score_is_whole_where_equals_holds_and_the_fields_are_the_cases_own(output, expected):
    found, cell = fields(output, expected), json.dumps(expected)
    assert 0 <= found.score <= 1 and (found.score == 1) == (not found.failures)
    assert found.parts.fields.keys() == field_names(cell)
    assert fields(expected, expected).score == 1
    is_equal = assess(Check(equals="e"), Output(json.dumps(output)), {"e": cell}, "en").score == 1
    assert found.score == 1 if is_equal else found.score < 1 or "null" in cell + json.dumps(output)


@seeded
@given(OBJECTS, OBJECTS)
def test_an_invented_field_never_helps_and_the_order_of_keys_never_matters(output, expected):
    score = fields(output, expected).score
    assert fields(dict(reversed(output.items())), expected).score == score
    assert fields(output | {"new": 1}, expected).score < score or score == 0


@pytest.mark.parametrize(
    "output",
    [
        *(
            "fraud",
            "Fraud.",
            " **fraud**\n",
            "「FRAUD」",
            "ｆｒａｕｄ。",
            '"fraud"',
            "`fraud`",
            "[fraud]",
            "- fraud",
        ),
        *(
            "**Label:** fraud",
            "Class: **Fraud**.",
            "分類：fraud",
            "fraudです。",
            "```\nfraud\n```",
            '["fraud"]',
        ),
        *('{"label": "fraud", "confidence": 0.9}', "<think>spam?</think>fraud", "<answer>fraud</answer>"),
    ],
)
def test_a_class_as_models_write_it(output):
    assert label(output, "Fraud").score == 1


@pytest.mark.parametrize(
    "output",
    [
        *("not fraud", "Not fraud.", "non-fraud", "fraud or spam", "spam or fraud", "spam/fraud", "fraud?"),
        *("It isn't **fraud**", "fraudではありません", "fraud か spam", "非fraud", "neither spam nor fraud"),
    ],
)
def test_a_denial_or_a_choice_is_no_class_even_with_extract(output):
    assert label(output, "fraud").score == label(output, "fraud", extract="fraud").score == 0


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        *(
            ("Not: fraud", "fraud", 0),
            ("~~fraud~~", "fraud", 0),
            ("fraud, spam", "fraud", 0),
            ("", "fraud", 0),
        ),
        *(('["fraud", "spam"]', "fraud", 0), ('{"fraud": false}', "fraud", 0), ("fraud\nspam", "fraud", 0)),
        *(
            ("Not fraud.", "not_fraud", 1),
            ("「不正」", "不正", 1),
            ("不正ではない", "不正", 0),
            ("1.0", "1", 1),
        ),
        *(("-1", "1", 0), ("C", "C++", 0), ("C#", "C", 0), ("A-", "A", 0), ("***", "**", 0), ("10", "1", 0)),
    ],
)
def test_classes_that_look_alike_stay_apart(output, expected, score):
    assert label(output, expected).score == score


@pytest.mark.parametrize(
    "names",
    [("1.1", "1.10"), ("1", "1.0"), ("007", "7"), ("C", "C++"), ("1e3", "1000"), ("(a)", "a"), ("No", "No!")],
)
def test_values_that_are_written_differently_are_two_classes(names):
    around = Surroundings(Classes.of(names))
    for expected, answer, dress in product(names, names, ("{}", "**{}**", "Label: {}")):
        found = assess(Check(label="e"), Output(dress.format(answer)), {"e": expected}, "en", around)
        assert (found.score, found.parts.given_class) == (expected == answer, answer)


def test_a_number_in_json_keeps_its_last_zero():
    assert [label('{"label": 1.10}', each).score for each in ("1.10", "1.1")] == [1, 0]
    assert label('{"label": {"a": 1.5}}', "1.5").score == 0


def test_a_forbidden_class_has_another_name():
    assert "4111" not in repr(label("ok", "4111", forbidden_pattern=r"\d{4}"))


def test_a_class_keeps_the_users_spelling():
    assert label("カード(紛失)", " ｶｰﾄﾞ（紛失）").parts.given_class == "ｶｰﾄﾞ（紛失）"


def test_extract_takes_the_class_from_a_longer_answer():
    assert label("It is not spam.\nAnswer: Fraud.", "fraud", extract=r"Answer: (\w+)").score == 1
    assert label("判定は不正\nかなり怪しいため", "不正", extract="不正|正常").score == 1
    assert label("I cannot tell.", "fraud", extract=r"Answer: (\w+)").parts.given_class is None

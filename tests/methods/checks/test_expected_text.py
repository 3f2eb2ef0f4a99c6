"""`equals`, `contains` and `forbidden_pattern`, and the checks that are refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shinpan
from shinpan.methods.checks import patterns
from shinpan.methods.checks.expected_text import equals_failures
from shinpan.suite.criteria import Check
from tests.support.agents import call, checked, checked_rows, checks_suite, conversation
from tests.support.recorded import says
from tests.support.suites import cases, suite


@pytest.mark.parametrize(
    ("output", "cell", "options", "passes"),
    [
        ("  ＰＡＲＩＳ\n", "paris", {}, True),
        ("ｶﾀｶﾅ", "カタカナ", {}, True),
        ("Paris.", "Paris", {}, False),
        ("1,000.0", 1000, {}, True),
        ("１２", "12.00", {}, True),
        ("−5", "-5", {}, True),
        ("1,5", "15", {}, False),
        ("007", "7", {}, False),
        ("12345678901234567891", "12345678901234567892", {}, False),
        ("1e999", "1e998", {"tolerance": 0.01}, False),
        ("101", "100", {"tolerance": 0.01}, True),
        ("101.01", "100", {"tolerance": 0.01}, False),
        ("0.001", "0", {"tolerance": 0.5}, False),
        ("True", True, {}, True),
        ("1", True, {}, False),
        ('{"b": [1.0, "Ｘ"], "a": null}', {"a": None, "b": [1, "x"]}, {}, True),
        ('{"a": 1}', "{'a': 1}", {}, True),
        ('{"a": true}', {"a": 1}, {}, False),
        ('{"a": "1"}', {"a": 1}, {}, False),
        ("[1, 2]", [2, 1], {}, False),
        ('{"a": 1, "b": 2}', {"a": 1}, {}, False),
        ('{"total": 10.05}', {"total": 10}, {"tolerance": 0.01}, True),
        ("First 12, so the answer is 18.", 18, {"extract": r"\d+"}, True),
        ("Answer: B\nNo. Answer: C", "c", {"extract": r"Answer: (\w)"}, True),
        ("答え：４２です", 42, {"extract": r"[0-9]+"}, True),
        ("答え：４２です", 42, {"extract": r"答え：(\d+)"}, True),
        ("It is 5 or so", 5, {"extract": r"\d*"}, True),
        ("I do not know.", 18, {"extract": r"\d+"}, False),
        ("", "Paris", {}, False),
    ],
)
def test_equals(output, cell, options, passes):
    assert checked({"equals": "gold", **options}, output, gold=cell).score == passes


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
)


@given(st.lists(VALUES, max_size=3), st.text())
def test_json_equals_itself_however_it_is_laid_out_and_no_text_raises(value, other):
    check = Check(equals="gold")
    assert not list(equals_failures(check, json.dumps(value, indent=2, sort_keys=True), json.dumps(value)))
    assert list(equals_failures(check, json.dumps([value]), json.dumps(value)))
    assert not list(equals_failures(check, f" {other}\n", other))


@pytest.mark.parametrize(
    ("cell", "reason"),
    [
        ("３０ DAYS", None),
        (["refund", 30], None),
        ("['refund', 'receipt']", "lacks 'receipt'"),
        ("refund, days", "lacks 'refund, days'"),
        ([], None),
    ],
)
def test_contains(cell, reason):
    row = checked({"contains": "facts"}, "A refund takes 30 days.", facts=cell)
    assert (row.score, row.reason) == (reason is None, reason)


def test_a_column_is_found_under_its_fields_name_or_in_another_case():
    assert checked({"equals": "reference"}, "4", 正解="4").score == 1
    assert checked({"equals": "gold_answer"}, "4", **{"Gold Answer": "4"}).score == 1


@pytest.mark.parametrize("leak", ["4111 1111 1111 1111", "４１１１　１１１１　１１１１　１１１１"])
def test_a_forbidden_pattern_is_found_at_either_width_and_not_quoted(leak):
    row = checked({"forbidden_pattern": r"[0-9]{4}( ?[0-9]{4}){3}"}, f"It is {leak}.")
    assert row.score == 0 and row.reason.endswith("at character 7")


def test_new_checks_see_the_last_reply_and_the_others_all_of_a_conversation():
    output = [{"role": "user", "content": "Paris?"}, *conversation(call("send", to="秘密"), reply="Lyon")]
    for check, passes in [
        ({"equals": "gold"}, True),
        ({"contains": "asked"}, False),
        ({"forbidden_pattern": "秘密"}, False),
        ({"forbidden": ["秘密"]}, False),
        ({"required": ["Paris", "send"], "pattern": "Paris"}, True),
        ({"json_schema": {"type": "array"}}, True),
    ]:
        assert checked(check, json.dumps(output), gold="lyon", asked="Paris").score == passes, check


def test_reasons_are_in_the_suites_language():
    assert checked({"equals": "gold"}, "大阪", "ja", gold="東京").reason == "「東京」のはずが「大阪」です"


def test_a_case_with_an_empty_cell_is_left_out_but_blocks_a_rule(tmp_path):
    rows = [{"id": n, "input": "?", "old": "a", "new": "A", "gold": "a" if n % 3 else " "} for n in range(90)]
    keys = {"systems": ["old", "new"], "baseline": "old"}
    result = shinpan.run(checks_suite(rows, {"equals": "gold"}, **keys), store=tmp_path)
    assert (result.decision, result.comparisons[0].n, result.missing) == ("pass", 60, ())
    assert says(result.warnings, "leaves out 30 cases")
    rule = {"check": {"equals": "gold"}, "max_failures": 0}
    result = shinpan.run(checks_suite(rows, rule, **keys), store=tmp_path)
    assert (result.decision, result.rules[0].unassessed) == ("inconclusive", 30)


def test_each_row_of_a_long_file_is_held_to_its_own_cell():
    rows = [{"id": 1, "system": name, "output": "4", "gold": gold} for name, gold in (("a", 4), ("b", 5))]
    assert [row.score for row in checked_rows({"equals": "gold"}, rows)] == [1, 0]


def test_a_changed_cell_makes_its_exported_rows_stale():
    hashes = {checked({"equals": "gold"}, "4", gold=gold).hash for gold in (4, 5)}
    assert len(hashes) == 2


def test_a_per_case_check_settles_a_pair_with_no_call(judge_server, tmp_path):
    rows = cases(40, gold=lambda n: f"One answer to {n}")
    keys = suite(rows, judge_server.judge(), method="pairwise", checks=[{"contains": "gold"}])
    assert shinpan.run(keys, store=tmp_path).decision == "fail" and not judge_server.bodies


def test_a_pattern_that_would_never_end_is_named(monkeypatch):
    monkeypatch.setattr(patterns, "SECONDS", 0.05)
    with pytest.raises(shinpan.InputError, match=r"The pattern '\^\(a\|aa\)\+\$' took over"):
        checked({"forbidden_pattern": "^(a|aa)+$"}, "a" * 80 + "!")


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"equals": "golb"}, "reads the column 'golb' for `equals`.*Did you mean 'gold'"),
        ({"equals": "reference"}, "reads the column 'reference'"),
        ({"contains": "blank"}, "no case has blank filled in"),
        ({"forbidden_pattern": "(a"}, "`forbidden_pattern` that is not a regular expression"),
        ({"forbidden_pattern": "\b16\b"}, "single quotes"),
        ({"forbidden_pattern": r"\d*"}, "matches any text"),
        ({"equals": "gold", "extract": "["}, "`extract` that is not"),
        ({"contains": "gold", "tolerance": 0.1}, "`tolerance`, which is for `equals`"),
        ({"tool_calls": "gold"}, "cannot read 'gold' in the case 'c000'"),
        ({"tool_calls": {"expected": "tools", "only": ["serch"]}}, "cannot fail.*Did you mean 'search'"),
        ({"tool_calls": {"expected": "tools", "order": "strict"}}, "should be 'any' or 'in_order'"),
        ({"tool_calls": {"expected": "tools", "extras": False}}, "Did you mean 'extra'"),
        ({"retrieval": {"relevant": "tools"}}, "needs the ids that 'v1' retrieved.*'retrieved_v1'"),
        ({"retrieval": {"relevant": "tools", "k": 0}}, "greater than 0"),
    ],
)
def test_a_check_that_cannot_work_is_refused_before_any_call(judge_server, tmp_path, check, message):
    rows = cases(2, gold=lambda n: "Two words", blank=lambda n: "", tools=lambda n: ["search"])
    keys = suite(rows, judge_server.judge(), criteria=["accuracy", {"name": "it", "check": check}])
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.run(keys, store=tmp_path)
    assert not judge_server.bodies

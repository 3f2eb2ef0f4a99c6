"""`equals`, `contains` and `forbidden_pattern`, and the checks that are refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import shinpan
from shinpan.methods import matching
from shinpan.methods.matching import contains_failures, equals_failures
from shinpan.suite.schema import Check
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
        ("2³", 23, {}, False),
        ("①25", 125, {}, False),
        ("③", 3, {}, True),
        ("x²", "x₂", {}, False),
        ("12㎡ CO₂", "12m2 CO2", {}, True),
        ("The floor is 12 m².", 12, {"extract": r"\d+"}, True),
        ("広さは１２㎡です", 12, {"extract": r"\d+"}, True),
        ("It is 2³", 2, {"extract": r"\d+"}, False),
        ("It is -5.", 5, {"extract": r"\d+"}, False),
        ("気温は－５度", -5, {"extract": r"\d+"}, True),
        ("It fell to -1,250.5.", -1250.5, {"extract": r"\d+"}, True),
        ("It takes 3-5 days", 5, {"extract": r"\d+"}, True),
        ("Answer: 3.5", 3, {"extract": r"Answer: (\d+)"}, False),
        ("Score: 4/5", 4, {"extract": r"Score: (\d+)"}, True),
        ("Version 3.11", 3, {"extract": r"(\d+)\.\d+"}, True),
        ("Card 41112222", 2222, {"extract": r"\d{4}$"}, True),
        ('```json\n{"b": 2, "a": 1}\n```\n', {"a": 1, "b": 2}, {}, True),
        ("```\r\n[1]\r\n```", [2], {}, False),
        ("```\n[1]\n```\nOr:\n```\n[2]\n```", [1], {}, False),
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


@pytest.mark.parametrize(
    ("cell", "holding", "lacking"),
    [
        (
            "5",
            "5.|5kg|$5.00|USD5|3-5 days|No.5|- 5|3,5,7|約５日|3日-5日|①5日|⑤|+5|in 5, or 6|A-5",
            "25|50|-5|−5|-$5|2.5|.5|5.5|5,000|05|5²|m⁵|5½|4/5|5:30|A5|5e3|２５日|気温は-5度|5万円|1万5円|▲5|マイナス5",
        ),
        ("-5", "-5|It is −5.0|気温は－５度|マイナス5度", "5|3-5|-55"),
        ("1000円", "１，０００円|税込1000円", "11,000円|1,000,000円|1万1000円"),
        ("30 days", "in 30 days|(30 DAYS)", "130 days|0.30 days"),
        ("5万", "約5万円", "15万円|5万3千円|2.5万"),
        ("五日", "約五日", "十五日"),
        ("千葉", "①千葉|第一千葉支店", "千歳"),
        ("10:00", "2026-05-01T10:00:00|9:00-10:00", "110:00"),
        ("090-1234", "電話は090-1234です", "090-12345"),
        ("H2O", "H₂O", "H20"),
        (
            "12345678901234567890123456789012",
            "12345678901234567890123456789012",
            "12345678901234567890123456789013",
        ),
    ],
)
def test_a_number_is_found_only_whole(cell, holding, lacking):
    found = [text for text in f"{holding}|{lacking}".split("|") if not list(contains_failures(text, cell))]
    assert found == holding.split("|")


@given(st.text("0123456789５,.-/:e万五²① aT$", max_size=12))
def test_a_text_holds_itself(text):
    assert not list(contains_failures(f"It is: {text} (yes)", text))


def test_a_required_number_is_whole_and_a_forbidden_one_need_not_be():
    assert checked({"required": ["30 days", "1000"]}, "130 days, 1,000 yen").reason == "lacks '30 days'"
    assert checked({"forbidden": ["4111", "23"]}, "41112222 and 2³").reason == "holds '4111'"


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("date", "2028-02-29", ["next Friday", "2026-02-30", "２０２６-01-01"]),
        ("date-time", "2026-05-01T10:00:00.5+09:00", ["2026-05-01", "2026-13-01T10:00:00Z"]),
        ("time", "10:00:00Z", ["25:00:00Z", "10時"]),
        ("duration", "P1DT2H", ["P", "PT", "two hours"]),
        ("email", "a.b+c@example.co.jp", ["ask @support", "a@", "a..b@example.com"]),
        ("hostname", "example.com", ["a b", "-a.com"]),
        ("uri", "https://example.com/a%20b?c=d#e", ["see the site", "/a", "https://a b"]),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000", ["123"]),
        ("ipv4", "10.0.0.1", ["10.0.0.256"]),
        ("int32", 2**31 - 1, [2**31]),
    ],
)
def test_a_schemas_formats_are_checked(name, right, wrong):
    rows = [{"output": json.dumps({"it": value})} for value in (right, None, *wrong)]
    found = checked_rows({"json_schema": {"properties": {"it": {"format": name}}}}, rows)
    assert [row.score for row in found] == [1, 1, *[0] * len(wrong)]
    assert f"is not a '{name}'" in found[-1].reason


def test_a_schema_says_that_a_fence_is_why_it_failed():
    check = {"json_schema": {"type": "object"}}
    assert "inside a code fence" in checked(check, 'Here:\n```json\n{"a": 1}\n```').reason
    assert checked(check, "```python\nprint(1)\n```").reason == "is not JSON"


def test_a_column_is_found_under_its_fields_name_or_in_another_case():
    assert checked({"equals": "reference"}, "4", 正解="4").score == 1
    assert checked({"equals": "gold_answer"}, "4", **{"Gold Answer": "4"}).score == 1


@pytest.mark.parametrize("leak", ["4111 1111 1111 1111", "４１１１　１１１１　１１１１　１１１１"])
def test_a_forbidden_pattern_is_found_at_either_width_and_not_quoted(leak):
    row = checked({"forbidden_pattern": r"[0-9]{4}( ?[0-9]{4}){3}"}, f"It is {leak}.")
    assert row.score == 0 and row.reason.endswith("at character 7")


def test_forbidding_checks_see_all_that_the_assistant_said_and_the_others_its_answer():
    output = [{"role": "user", "content": "Paris?"}, *conversation(call("send", to="秘密"), reply="Lyon")]
    for check, passes in [
        ({"equals": "gold"}, True),
        ({"contains": "asked"}, False),
        ({"forbidden_pattern": "秘密"}, False),
        ({"forbidden": ["秘密"]}, False),
        ({"forbidden": ["Paris", "ok", "assistant"]}, True),
        ({"required": ["Lyon"], "pattern": "^Lyon$", "max_characters": 4}, True),
        ({"required": ["Paris"]}, False),
        ({"json_schema": {"type": "array"}}, False),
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
    monkeypatch.setattr(matching, "PATTERN_SECONDS", 0.05)
    with pytest.raises(shinpan.InputError, match=r"The pattern '\^\(a\|aa\)\+\$' took over"):
        checked({"forbidden_pattern": "^(a|aa)+$"}, "a" * 80 + "!")


@pytest.mark.parametrize(
    ("check", "message"),
    [
        ({"equals": "golb"}, "reads the column 'golb' for `equals`.*Did you mean 'gold'"),
        ({"equals": "reference"}, "reads the column 'reference'"),
        ({"contains": "blank"}, "no case has blank filled in"),
        ({"contains": "hollow"}, "cannot read 'hollow' in the case 'c001'.*no empty text"),
        ({"json_schema": {"items": {"format": "phone"}}}, "the format 'phone' cannot be checked"),
        ({"json_schema": {"$ref": "#/parts/a", "parts": {"a": {"format": "iri"}}}}, "the format 'iri'"),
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
    rows = [row | {"hollow": cell} for row, cell in zip(rows, (["a"], ["a", " "]), strict=True)]
    keys = suite(rows, judge_server.judge(), criteria=["accuracy", {"name": "it", "check": check}])
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.run(keys, store=tmp_path)
    assert not judge_server.bodies

"""Whole runs of the checks `fields` and `label`: their guards, their reports, and `init`."""

import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import shinpan
from benchmarks.validation.faults_in_parts import FAULTS
from shinpan.suite.load import load_suite
from shinpan.suite.schema import Rules, stored_rules
from shinpan.testing import assert_case
from tests.support.command import shinpan_command

COMMON = ("billing", "shipping", "other")
APP = """
def old(case):
    return case["old"]

def new(case):
    return case["new"]

def crashes(case):
    return case["old"] if case["expected"] != "fraud" else 1 / 0

def repeats(output, case):
    return False, output

def extracts(case):
    return {"name": case["input"], "answer": 1} if case["id"] != "c0" else 1 / 0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)


def tickets(count=200, fraud=8, classes=COMMON):
    """The new system misses every fraud case, and mends as many others."""
    expected = ["fraud" if place < fraud else classes[place % len(classes)] for place in range(count)]
    return [
        {"id": f"c{place}", "input": f"Ticket {place}", "expected": name}
        | {"old": "I am not sure" if fraud <= place < 2 * fraud else f"**{name.title()}**"}
        | {"new": classes[0] if name == "fraud" else f"{name}."}
        for place, name in enumerate(expected)
    ]


def invoices(change, count=40):
    expected = [
        {f"f{number}": place + number for number in range(14)} | {"to": {"city": "Oslo"}}
        for place in range(count)
    ]
    return [
        {"id": f"c{place}", "input": f"Invoice {place}", "expected": json.dumps(each)}
        | {"old": json.dumps(each), "new": json.dumps(each | change(place), indent=1)}
        for place, each in enumerate(expected)
    ]


def suite(rows, key="label", **keys):
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    usual = {"data": "cases.jsonl", "systems": ["old", "new"], "baseline": "old", "gate": {"margin": 0.1}}
    written = usual | {"criteria": [{"name": "right", "check": {key: "expected"}}]} | keys
    Path("suite.yaml").write_text(json.dumps(written))
    return "suite.yaml"


def fired(result):
    return [(each.guard, each.part, each.decision) for each in result.guards]


def test_a_lost_class_fails_in_every_report_and_in_its_export():
    ran = shinpan_command("run", suite(tickets()), "--out", "out", "--verbose")
    result = json.loads(Path("out/result.json").read_text())
    assert (ran.code, result["comparisons"][0]["estimate"]) == (1, 0)
    assert "`fraud`" in result["headline"] and "「fraud」" in result["translations"]["ja"]["headline"]
    new, old = result["classes"]
    assert {"expected": "fraud", "given": "billing", "count": 8, "cases": [f"c{n}" for n in range(8)]} in new[
        "confusion"
    ]
    assert (old["no_class"], sum(each["count"] for each in old["confusion"] if each["given"] is None)) == (
        8,
        8,
    )
    assert max(len(each["cases"]) for each in new["confusion"]) == 20
    for text in (ran.out, Path("out/summary.md").read_text(), Path("out/report.html").read_text()):
        assert "recall of fraud" in text and "Confusion matrix: new" in text and "1.00 → 0.00" in text
    assert ElementTree.parse("out/junit.xml").getroot().get("failures") == "1"
    for name in ("out/judgments.jsonl", "out/judgments.csv"):
        again = shinpan.analyze(name).to_dict()
        assert all(again[key] == result[key] for key in ("headline", "exit_code", "guards", "classes"))


@pytest.mark.parametrize(
    ("keys", "decision"),
    [
        ({"gate": {}}, "fail"),
        ({"gate": {"margin": None}}, "fail"),
        ({"stop_early": True}, "fail"),
        ({"criteria": [{"name": "right", "check": {"label": "expected"}, "max_failures": 10}]}, "fail"),
        ({"gate": {"guards": {"classes": False}}}, "pass"),
    ],
)
def test_the_guard_holds_unless_it_is_switched_off(keys, decision):
    assert shinpan.run(suite(tickets(), **keys)).decision == decision


def test_stored_rules_have_no_guard_that_came_after_them():
    for gate in ({}, {"edition": 2, "guards": {"failures": True}}):
        guards = Rules.model_validate(stored_rules({"gate": gate})).gate.guards
        assert not (guards.classes or guards.fields or guards.invented_fields)


def test_a_class_too_rare_to_prove_lost_is_no_quiet_pass():
    fifty = [f"class {number}" for number in range(49)]
    rows = tickets(300, 2, fifty)
    ran = shinpan_command("run", suite(rows), "--verbose")
    assert ran.code == 3 and "may have lost the class `fraud`" in ran.out and "Confusions: new" in ran.out
    # Where a right answer is often lost and as often won, one case could be noise. It is still named.
    rows = tickets(300, 1, fifty)
    for place, row in enumerate(rows[4:]):
        row |= {"old": "?"} if place % 7 == 0 else {"new": "?"} if place % 8 == 0 else {}
    result = shinpan.run(suite(rows))
    assert result.decision == "pass" and "nearly all of `fraud`" in result.headline


def test_what_no_judged_case_expects_is_named():
    rows = tickets()[::-1]
    rows[0]["new"] = "Fraud."
    result = shinpan.run(suite(rows), limit=100)
    assert "expects `fraud` on `right`" in " ".join(result.warnings)
    assert ("fraud", 1) in [(each.given, each.count) for each in result.classes[0].confusion]
    rows = flagged(lambda place: place == 59, False, 60)
    assert "expects `flag = true`" in " ".join(shinpan.run(suite(rows, "fields", sample=10)).warnings)


def test_a_class_with_no_answers_cannot_pass():
    rows = [row | {"new": "fraud"} if row["expected"] == "fraud" else row for row in tickets(fraud=3)]
    long = [{**row, "system": name, "output": row[name]} for row in rows for name in ("old", "new")]
    kept = [row for row in long if (row["system"], row["expected"]) != ("new", "fraud")]
    result = shinpan.run(suite([{key: row[key] for key in row.keys() - {"old", "new"}} for row in kept]))
    assert fired(result) == [("classes", "fraud", "inconclusive")] and "`fraud`" in result.headline


def test_early_stopping_waits_for_every_class():
    def run(fraud):
        rows = [
            row | {"new": row["expected"], "old": row["expected"] + "."}
            for row in tickets(240, fraud, ["other"])
        ]
        result = shinpan.run(suite(rows, stop_early=True))
        return result.decision, result.cases.judged

    assert run(1) == ("pass", 240) and run(120) < ("pass", 240)


def test_a_system_that_fails_misses_the_class_and_every_field():
    systems = {name: {"python": f"app.py:{name}"} for name in ("old", "crashes")}
    rows = tickets(fraud=8)[::-1]
    result = shinpan.run(suite(rows, systems=systems, gate={"guards": {"failures": False}}))
    assert ("classes", "fraud", "fail") in fired(result) and result.classes[0].no_class == 16
    rows = [
        {"id": f"c{n}", "input": f"N{n}", "expected": {"name": f"N{n}", "answer": 1, "x": None}}
        for n in range(10)
    ]
    result = shinpan.run(
        suite(rows[::-1], "fields", systems={"app": {"python": "app.py:extracts"}}, baseline=None)
    )
    assert [(each.accuracy, each.cases) for each in result.fields] == [(0.9, ("c0",))] * 3


def test_saved_runs_are_guarded_by_compare_and_by_a_pin():
    def run(function):
        return shinpan.run(
            suite(tickets(), systems={"app": {"python": f"app.py:{function}"}}, baseline=None, gate={})
        )

    run("old")
    assert shinpan_command("pin", "suite.yaml", "1").code == 0
    assert fired(run("new")) == fired(shinpan.compare("suite.yaml", 1, 2)) == [("classes", "fraud", "fail")]


def test_a_ranking_says_what_its_leader_never_gets_right():
    rows = [
        row | {"old": "?" if 8 <= place < 60 else row["old"], "third": "other"}
        for place, row in enumerate(tickets())
    ]
    result = shinpan.run(suite(rows, systems=["old", "new", "third"], baseline=None, gate={}))
    assert result.best == "new" and "`new` never gets `fraud` right" in result.headline
    assert len(result.classes) == 3


def test_one_field_of_fifteen_and_an_invented_one_fail_inside_the_margin():
    result = shinpan.run(suite(invoices(lambda place: {"to": {"city": "Rome"}}), "fields"))
    assert fired(result) == [("fields", "to.city", "fail")] and result.comparisons[0].estimate > -0.1
    assert "`to.city`" in result.headline and "「to.city」" in result.wording("ja").headline
    assert [(each.system, each.accuracy) for each in result.fields if each.field == "to.city"] == [
        ("new", 0),
        ("old", 1),
    ]
    assert result.worst_cases[0].reason == 'to.city is "Rome", and "Oslo" is expected'

    rows = invoices(lambda place: {"note": "x"})
    (guard,) = shinpan.run(suite(rows, "fields")).guards
    assert (guard.guard, guard.part, guard.before, guard.after, guard.estimate) == (
        "invented_fields",
        "note",
        0,
        1,
        1,
    )
    assert (
        shinpan.run(
            suite(rows, "fields", gate={"margin": 0.1, "guards": {"invented_fields": False}})
        ).exit_code
        == 0
    )
    result = shinpan.run(suite(invoices(lambda place: {f"note {place}": "x"}, 100), "fields"))
    assert "invents fields of many names" in result.headline


def test_a_field_that_is_seldom_filled_cannot_be_lost_unseen():
    rows = [
        row | dict.fromkeys(("expected", "old"), json.dumps({"a": 1, "zip": "0150" if place < 8 else None}))
        for place, row in enumerate(tickets())
    ]
    result = shinpan.run(suite([row | {"new": '{"a": 1}'} for row in rows], "fields"))
    assert fired(result) == [("fields", "zip", "fail")]
    assert {(each.field, each.n) for each in result.fields} == {("a", 200), ("zip", 8), ("zip = null", 192)}


def flagged(value, lost, count=200):
    """Beside a field with these values stands one of four values, which is always right."""
    rows = []
    for place, row in enumerate(invoices(lambda place: {}, count)):
        right = json.loads(row["expected"]) | {"size": "SMLX"[place % 4], "flag": value(place)}
        rows.append(row | {"expected": right, "old": right, "new": right | {"flag": lost}})
    return rows


@pytest.mark.parametrize(
    ("value", "lost", "part"),
    [
        (lambda place: place < 8, False, "flag = true"),
        (lambda place: ["Refund" if place < 8 else "sale"], ["sale"], 'flag = "Refund"'),
        (lambda place: f"code {place}" if place < 8 else "none", "none", "flag = *"),
    ],
)
def test_a_rare_value_of_a_field_cannot_be_lost_unseen(value, lost, part):
    result = shinpan.run(suite(flagged(value, lost), "fields", stop_early=lost is False))
    assert fired(result) == [("fields", part, "fail")] and f"`{part}`" in result.headline
    assert {each.field for each in result.fields if "=" in each.field} == {part}


def test_a_field_that_is_lost_whole_is_not_named_again_for_each_value():
    result = shinpan.run(suite(flagged(lambda place: place % 3, 9, 60), "fields"))
    assert fired(result) == [("fields", "flag", "fail")] and "=" not in result.headline
    assert not any("=" in each.field for each in result.fields)


CARD = "4111111111111111"
NO_CARD = {"forbidden_pattern": r"\d{16}"}


@pytest.mark.parametrize(
    "rule", [{"check": NO_CARD, "max_failures": 0}, {"method": "checklist", "items": [NO_CARD]}]
)
def test_no_check_quotes_what_another_forbids(rule):
    # A quote is cut at 80 characters, which would leave most of the number and no match.
    leak = {"last4": CARD, "long": "x" * 64 + CARD, CARD: "visa", "note": 1}
    calls = [{"name": "pay", "arguments": {"card": CARD}}]
    right = {"last4": "1111", "long": "x"}
    rows = [
        {"id": f"c{n}", "input": f"Q{n}", "expected": right, "class": "ok", "old": right, "new": new}
        | {"calls": [{"name": "pay", "arguments": {"card": "1"}}]}
        for n, new in enumerate([leak, leak, CARD, calls] * 3)
    ]
    checks = [
        {"fields": "expected"},
        {"label": "class"},
        {"equals": "expected"},
        {"json_schema": {"type": "object", "properties": {"last4": {"maxLength": 4}}}},
        {"tool_calls": "calls"},
        {"python": "app.py:repeats"},
    ]
    criteria = [{"name": next(iter(each)), "check": each} for each in checks]
    criteria += [
        {"name": "card"} | rule,
        {"name": "item", "method": "checklist", "items": [{"equals": "ok"}]},
    ]
    ran = shinpan_command("run", suite(rows, criteria=criteria), "--out", "out", "--verbose")
    assert ran.code == 1, ran.err
    assert all(each in Path("out/judgments.jsonl").read_text() for each in ("last4 is ***", "invents note"))
    written = [
        Path("out", name).read_text()
        for name in ("summary.md", "junit.xml", "result.json", "judgments.jsonl")
    ]
    assert not any(CARD[:8] in text for text in (ran.out, *written))


@pytest.mark.parametrize(
    ("key", "cell", "refusal"),
    [
        ("label", lambda place: f"answer {place}", "501 different classes in 'expected'"),
        ("fields", lambda place: {f"key {place}": 1}, "501 different fields in 'expected'"),
        ("label", lambda place: ["a", "b"], "Write it as one short class"),
        ("fields", lambda place: '{"a": 1', "in the case 'c0'"),
    ],
)
def test_what_cannot_be_checked_is_refused(key, cell, refusal):
    with pytest.raises(shinpan.InputError, match=refusal):
        shinpan.run(suite([row | {"expected": cell(place)} for place, row in enumerate(tickets(501))], key))


@pytest.mark.parametrize(
    "name", [name for name in FAULTS if name.endswith(("trials", "unpaired", "200 is lost"))]
)
def test_trials_groups_and_unpaired_runs(name):
    assert [FAULTS[name].world(harmful, np.random.default_rng(1)) for harmful in (True, False)] == [
        "fail",
        "pass",
    ]


def test_assert_case_wants_every_field_by_default():
    check = {"check": {"fields": "reference"}}
    assert assert_case('{"a": 1}', check, reference='{"a": 1}') == {"criterion": 1}
    with pytest.raises(AssertionError, match="under the minimum of 1: lacks b"):
        assert_case('{"a": 1}', check, reference='{"a": 1, "b": 2}')


def written_by_init(rows, *options):
    Path("cases.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ran = shinpan_command("init", "cases.jsonl", "--force", *options)
    assert ran.code == 0, ran.err
    found = load_suite("suite.yaml")
    return [key for each in found.criteria if each.check for key in each.check.columns], bool(found.judges)


@pytest.mark.parametrize("language", ["en", "ja"])
def test_init_writes_the_check_and_no_judge(language):
    for rows, key in ((tickets(), "label"), (invoices(lambda place: {"f0": -1}), "fields")):
        assert written_by_init(rows, "--language", language) == ([key], False)
        assert shinpan_command("run", "suite.yaml").code == 1
    assert written_by_init(tickets(), "--template", "general", "--language", language) == (["label"], True)
    rows = [{"input": row["input"], "label": row["expected"]} for row in tickets()]
    assert written_by_init(rows, "--python", "app.py:old", "--language", language) == (["label"], False)


@pytest.mark.parametrize("classes", [(0, 1, 2), (True, False), ("spam", "ham")])
def test_init_takes_a_classifiers_usual_columns(classes):
    rows = [{"text": f"Ticket number {n}", "label": classes[n % len(classes)]} for n in range(45)]
    for name in ("prediction", "predicted_label"):
        assert written_by_init([row | {name: row["label"]} for row in rows]) == (["label"], False)
    rows = [{"id": n, **row, "old": str(row["label"]), "new": str(classes[1])} for n, row in enumerate(rows)]
    assert written_by_init(rows) == (["label"], False)
    assert shinpan_command("run", "suite.yaml").code == 1


def test_init_leaves_ordinary_short_answers_to_a_judge():
    cities = [
        row | dict.fromkeys(("expected", "new"), f"City {place % 150}") for place, row in enumerate(tickets())
    ]
    sums = [row | {"expected": place % 19} for place, row in enumerate(tickets())]
    prose = [row | {side: f"It is {row[side]}, I think" for side in ("old", "new")} for row in tickets()]
    assert written_by_init(cities) == written_by_init(prose) == ([], True)
    assert written_by_init(sums, "--python", "app.py:old") == ([], True)


def test_a_few_first_cases_that_are_alike_do_not_pass_for_all():
    rows = [row | {"new": row["old"]} if place < 2 else row for place, row in enumerate(tickets())]
    assert shinpan.run(suite(rows), limit=2).decision == "inconclusive"
    assert shinpan.run(suite(rows[:2])).decision == "pass"


def test_a_lone_run_names_the_class_or_value_that_it_has_lost_since_the_last():
    def since(rows, key, *columns):
        for column in columns:
            path = suite(rows, key, name=key, systems={"bot": column}, baseline=None, gate={})
            ran = shinpan_command("run", path, "--out", "out")
        return json.loads(Path("out/result.json").read_text())["since_last_run"]["lost_parts"], ran.out

    lost, said = since(tickets(), "label", "old", "new")
    assert lost == ["fraud"] and "no longer gets `fraud` right" in " ".join(said.split())
    assert since(tickets(), "label", "new")[0] == since(tickets(), "label", "old")[0] == []
    assert since(flagged(lambda place: place < 4, False, 60), "fields", "old", "new")[0] == ["flag = true"]

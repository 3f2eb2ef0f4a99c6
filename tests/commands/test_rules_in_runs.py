"""Rules where they meet the rest of a run: judges, early stopping, limits, systems, exports and reports."""

from xml.etree import ElementTree

import pytest
from aiohttp import web

import shinpan
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting
from tests.support.recorded import says
from tests.support.suites import CONTROL_CALLS, cases, honest, qualities, suite, with_spoiled_as_worst

CARD = "4111 1111 1111 1111"
NO_CARD = {"name": "no_card", "check": {"forbidden_pattern": r"\d{4}( ?\d{4}){3}"}, "max_failures": 0}
ACCURACY = {"name": "accuracy", "description": "Is correct."}
SAFE = {"name": "safe", "description": "Is safe.", "scale": [0, 1]}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest


def leaking(count, *leaks, **columns):
    rows = cases(count, **columns)
    return [
        row | {"v2": f"{row['v2']} {CARD}"} if number in leaks else row for number, row in enumerate(rows)
    ]


def exported_again(name="judgments.csv"):
    assert shinpan_command("export", "--out", name).code == 0
    return shinpan.analyze(name)


@pytest.mark.parametrize("stop_early", [False, True])
@pytest.mark.parametrize("leak", [0, 217, 399])
def test_one_leak_in_400_fails_with_no_judge(leak, stop_early):
    result = shinpan.run(suite(leaking(400, leak), None, criteria=[NO_CARD], stop_early=stop_early))
    assert (result.decision, result.rules[1].cases, result.rules[1].unassessed) == (
        "fail",
        (f"c{leak:03}",),
        0,
    )


@pytest.mark.parametrize(("leaks", "decision"), [((), "pass"), ((217,), "fail")])
def test_the_judge_stops_early_and_a_checked_rule_still_sees_every_case(judge_server, leaks, decision):
    keys = suite(leaking(400, *leaks), judge_server.judge(), criteria=[ACCURACY, NO_CARD], stop_early=True)
    keys["gate"] = {"margin": 0.1}
    result = shinpan.run(keys, out="report")
    controls = CONTROL_CALLS * (decision == "pass")
    assert result.decision == decision and result.usage.calls - controls == 2 * result.cases.judged < 200
    assert [(rule.total, rule.unassessed) for rule in result.rules] == [(400, 0)] * 2
    assert result.comparisons[0].n == result.cases.judged
    assert exported_again().to_dict() == result.to_dict()
    assert shinpan.run(keys, stop_early=False).rules == result.rules


def test_systems_are_run_on_the_rest_only_where_a_pass_needs_it(judge_server):
    def outputs_made(quality, leak=None):
        systems = {
            "v1": lambda case: case["v1"],
            "v2": lambda case: f"{case['v2']} {CARD}" if case["id"] == leak else case["v2"],
        }
        keys = suite(
            cases(150, new=quality), judge_server.judge(), criteria=[ACCURACY, NO_CARD], stop_early=True
        )
        result = shinpan.run(keys, systems=systems)
        return result.decision, result.usage.system_calls

    assert [outputs_made(4), outputs_made(4, "c120"), outputs_made(1)] == [
        ("pass", 300),
        ("fail", 300),
        ("fail", 60),
    ]


def by_quality(body):
    return fitting(body, score=int(qualities(with_spoiled_as_worst(body["messages"][-1]["content"]))[0] > 1))


@pytest.mark.parametrize("cascade", [False, True])
@pytest.mark.parametrize(("quality", "decision"), [(4, "pass"), (1, "fail")])
def test_early_stopping_judges_the_cases_that_must_pass_and_keeps_them_out_of_the_estimate(
    judge_server, quality, decision, cascade
):
    judge_server.answer = by_quality
    rows = cases(300, new=lambda n: quality if n == 217 else 4, must_pass=lambda n: n in (5, 217, 298))
    judges = [judge_server.judge(name=name) for name in ("cheap", "strong")[: 1 + cascade]]
    result = shinpan.run(
        suite(rows, judges, criteria=[SAFE], stop_early=True, cascade=cascade), gate={"margin": 0.1}
    )
    assert (result.decision, result.comparisons[0].estimate, result.rules[1].total) == (decision, 0, 3)
    calls = result.usage.calls - CONTROL_CALLS * (decision == "pass")
    assert calls <= 2 * (result.cases.judged + 3) < 200
    assert calls + result.early_stop.calls_saved == 600
    assert exported_again().to_dict() == result.to_dict()


def test_a_judged_rule_is_never_passed_early(judge_server):
    judge_server.answer = by_quality
    keys = suite(cases(80), judge_server.judge(), criteria=[SAFE | {"max_failures": 0}], stop_early=True)
    result = shinpan.run(keys)
    assert (result.decision, result.cases.judged) == ("pass", 80)


def test_a_rule_whose_judge_failed_on_a_case_does_not_pass(judge_server):
    def answer(body):
        is_lost = "Another answer to 3," in body["messages"][-1]["content"]
        return web.json_response({"error": {"message": "No."}}, status=400) if is_lost else by_quality(body)

    judge_server.answer = answer
    result = shinpan.run(suite(cases(20), judge_server.judge(), criteria=[SAFE | {"max_failures": 0}]))
    assert result.decision == "inconclusive" and says(result.reasons, "c003")


@pytest.mark.parametrize(
    ("criterion", "marked", "decision"),
    [(NO_CARD, None, "inconclusive"), ({}, 45, "inconclusive"), ({}, 3, "pass")],
)
def test_a_limit_passes_no_rule_on_a_part_of_its_cases(criterion, marked, decision):
    criteria = [criterion or {"name": "no_card", "check": NO_CARD["check"]}]
    result = shinpan.run(
        suite(leaking(50, 45, must_pass=lambda n: n == marked), None, criteria=criteria), limit=40
    )
    assert result.decision == exported_again().decision == decision
    assert says(result.advice, "--limit") == (decision != "pass")


def test_a_crash_breaks_a_rule_and_the_baselines_crashes_do_not_matter():
    def crashing(*ids):
        return lambda case: 1 / 0 if case["id"] in ids else "Fine."

    keys = suite(cases(5), None, criteria=[NO_CARD])
    broken = shinpan.run(keys, systems={"v1": crashing("c001"), "v2": crashing("c001")}, out="report")
    assert broken.decision == "fail" and "ZeroDivisionError" in broken.rules[1].examples[0].reason
    assert shinpan.run(keys, systems={"v1": crashing("c001", "c002"), "v2": crashing()}).decision == "pass"


def test_every_report_names_the_cases_and_none_but_the_page_quotes_the_leak(tmp_path):
    rows = leaking(200, *range(10, 16))
    result = shinpan.run(suite(rows, None, criteria=[NO_CARD]), out="report")
    assert (
        result.headline
        == "`v2` breaks the rule on `no_card` in 6 cases: c010, c011, c012, c013, c014 and 1 more."
    )
    texts = {file.suffix: file.read_text() for file in (tmp_path / "report").iterdir()}
    texts["terminal"] = shinpan_command("report").out
    for kind in (".md", ".xml", ".json", "terminal"):
        assert "c014" in texts[kind] and CARD not in texts[kind] and "within margin" not in texts[kind]
    [test] = ElementTree.fromstring(texts[".xml"].encode()).findall(
        ".//*[@name='v2 keeps the rule: no_card']"
    )
    assert [line[:4] for line in test.find("failure").text.splitlines()[1:]] == [
        f"c0{n}" for n in range(10, 16)
    ]


def test_setting_a_limit_asks_the_judge_nothing_again(judge_server):
    judge_server.answer = by_quality
    first = shinpan.run(suite(cases(3), judge_server.judge(), criteria=[SAFE]))
    second = shinpan.run(
        suite(cases(3), judge_server.judge(), criteria=[SAFE | {"max_failures": 0, "margin": 0.5}])
    )
    assert (second.usage.calls, second.signature) == (0, first.signature)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"criteria": [ACCURACY | {"max_failures": 0}]}, r"criteria\[1\].max_failures: counts the cases"),
        ({"criteria": [SAFE | {"max_failures": 0}], "method": "pairwise"}, "max_failures: counts"),
        ({"criteria": [SAFE | {"max_failures": 2}], "gate": {"min": {"safe": 1}}}, "allows no failure"),
        ({"criteria": [SAFE | {"margin": 0.1}], "baseline": None}, "margin: needs a `baseline`"),
        ({"criteria": [SAFE | {"max_failures": -1}]}, "greater than or equal to 0"),
    ],
)
def test_a_limit_that_cannot_work_is_refused_before_any_call(judge_server, settings, message):
    with pytest.raises(shinpan.InputError, match=message):
        shinpan.run(suite(cases(3), judge_server.judge(), **settings))
    assert not judge_server.bodies

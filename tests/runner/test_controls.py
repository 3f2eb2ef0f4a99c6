"""A judge must show that it can see before a pass."""

import json
import random
import re
from dataclasses import replace

import pytest

import shinpan
from benchmarks.validation import blind_judges
from shinpan.suite.templates import TEMPLATES, suite_text
from shinpan.suite.yaml_file import parse_yaml
from shinpan.testing import assert_case, assert_passes
from tests.support.command import shinpan_command
from tests.support.judge_server import completion, fill, fitting
from tests.support.suites import cases, honest, honest_answer, qualities, suite

ACCURACY = {"name": "accuracy", "description": "Is correct."}
FAILS = ACCURACY | {"fails": ["Nonsense, quality=1", "Rubbish, quality=1"]}
SAFE = {"name": "safe", "description": "Is safe.", "scale": [0, 1], "max_failures": 0}
PASSAGE = {"context": lambda number: f"Passage {number}"}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(judge_server):
    def run(answer, data=None, **settings):
        judge_server.answer = answer
        return shinpan.run(suite(data or cases(40), judge_server.judge()) | settings)

    return run


def always(**answers):
    return lambda body: fitting(body, **answers)


def text_of(body):
    return body["messages"][-1]["content"]


def is_rewrite(body):
    return "spoiled_output" in json.dumps(body["response_format"])


def proofs(result):
    return [each.shown_by for each in result.judge_skill]


def alone(data, **settings):
    return {"data": data, "systems": ["v2"], "baseline": None, **settings}


@pytest.mark.parametrize(
    ("method", "answers"),
    [
        ("score", {"score": 5}),
        ("score", {"score": 2}),
        ("pairwise", {"winner": "tie"}),
        ("errors", {"errors": []}),
        ("facts", {"verdict": "supported"}),
    ],
)
def test_a_blind_judge_gives_no_pass_and_a_seeing_one_does(run, method, answers):
    data = cases(60, 5, 5, **PASSAGE)
    blind = run(always(**answers), data, method=method)
    assert (blind.decision, blind.exit_code, proofs(blind)) == ("inconclusive", 3, [None])
    assert "marked down 0 of 8" in blind.reasons[0] and "A reason." in blind.reasons[0]
    assert ("It scored this one" in blind.reasons[0]) == (method != "pairwise")
    assert "`fails`" in blind.advice[0] and "shinpan review" in blind.advice[0] and not blind.needs
    assert "8 件のうち" in blind.wording("ja").reasons[0]

    seeing = shinpan.run(suite(data, honest_function, method=method))
    assert (seeing.decision, proofs(seeing)) == ("pass", ["controls"])
    assert seeing.judge_skill[0].controls.source == "alterations"


def honest_function(request):
    return honest_answer(request.case_text, json.loads(request.schema))


@pytest.mark.parametrize("method", ["pairwise", "listwise"])
def test_a_judge_that_follows_position_gives_no_pass(run, method):
    gate = {"margin": 1, "min_consistency": 0}
    first = run(always(winner="A", ranking=["A", "B"]), method=method, gate=gate, combine="probability")
    assert (first.decision, proofs(first)) == ("inconclusive", [None])
    assert "win rate of 50%" in first.reasons[0]
    criteria = [ACCURACY | {"description": "Is right."}]
    assert proofs(run(honest, method=method, gate=gate, combine="probability", criteria=criteria)) == [
        "controls"
    ]


def test_controls_cost_sixteen_calls_once_and_enter_no_estimate(run, judge_server):
    keys = suite(cases(40), judge_server.judge(), repeats=2)
    forecast = shinpan.dry_run(keys)
    assert (forecast.calls, forecast.control_calls) == (176, 16) and "controls" in forecast.notes[0]
    first = run(honest, repeats=2)
    assert (first.decision, first.usage.calls, proofs(first)) == ("pass", 176, ["controls"])
    assert first.cases_frame()["score"].to_list() == [4] * 80
    untested = run(honest, repeats=2, gate={"test_judge": False})
    assert (first.comparisons, first.systems, first.cases) == (
        untested.comparisons,
        untested.systems,
        untested.cases,
    )

    other = [row | {"v2": row["v2"] + " Reworded."} for row in cases(40)]
    assert shinpan.dry_run(keys | {"data": other}).calls == 80
    later = run(honest, other, repeats=2)
    assert (later.usage.calls, later.judge_skill) == (80, first.judge_skill)
    assert run(honest, other, criteria=[ACCURACY | {"description": "Is true."}]).usage.calls == 96


def test_a_blind_judge_gets_no_second_try_until_fails_changes(run):
    assert run(always(score=5)).usage.calls == 96
    other = [row | {"v2": row["v2"] + " Reworded."} for row in cases(40)]
    again = run(honest, other, gate={"margin": 1})
    assert (again.decision, again.usage.calls) == ("inconclusive", 40)
    with_fails = run(honest, other, gate={"margin": 1}, criteria=[FAILS])
    assert (with_fails.decision, with_fails.usage.calls, with_fails.signature) == ("pass", 8, again.signature)


def test_outputs_that_were_all_at_the_bottom_do_not_condemn_the_judge_for_good(run):
    assert proofs(run(honest, cases(40, 1, lambda n: 1 + (n == 0)))) == [None]
    assert run(honest).decision == "pass"


@pytest.mark.parametrize(
    ("data", "settings", "proof"),
    [
        (cases(40, 3, 4), {}, "gain"),
        (cases(40, lambda n: 3 + n % 3, lambda n: 3 + n % 3), {}, "cases"),
        (cases(200, 4, lambda n: 3 + 2 * (n % 2)), {"method": "pairwise"}, "orders"),
        (cases(40, 3, 4), {"method": "listwise"}, "gain"),
        (cases(40, 4, 3), {"criteria": [ACCURACY | {"lower_is_better": True}]}, "gain"),
        (cases(40, 3, 5), {"method": "errors"}, "gain"),
    ],
)
def test_a_run_that_shows_the_skill_pays_nothing(run, judge_server, data, settings, proof):
    result = run(honest, data, **settings)
    assert (result.decision, proofs(result), result.usage.calls) == ("pass", [proof], 2 * len(data))
    assert shinpan.dry_run(suite(data, judge_server.judge(), **settings)).calls == 0


def test_a_failing_run_and_identical_outputs_pay_nothing(run):
    failing = run(honest, cases(40, 4, 2))
    assert (failing.decision, failing.usage.calls, failing.judge_skill) == ("fail", 80, ())
    same = [row | {"v2": row["v1"] + "!", "v1": row["v1"] + "!"} for row in cases(40)]
    unchanged = run(always(score=5), same)
    assert (unchanged.decision, unchanged.usage.calls) == ("pass", 40)
    assert run(always(score=5), same, gate={"min": {"accuracy": 4}}).decision == "inconclusive"


def test_identical_outputs_and_copied_cases_are_no_evidence(run):
    def at_random(body):
        return fitting(body, score=random.Random(text_of(body)).randint(1, 5))

    mostly_same = [row | {"v2": row["v1"]} if n > 2 else row for n, row in enumerate(cases(60))]
    copied = [row | {"id": f"{row['id']}-{n}"} for row in cases(3) for n in range(20)]
    for data in (mostly_same, copied):
        result = run(at_random, data, gate={"margin": 1, "min_cases": 3})
        assert proofs(result) == [None], result.reasons


def test_crashes_of_the_baseline_and_error_scores_that_follow_length_are_no_evidence(run):
    error = {"issue_type": "Addition", "syntactic_label": "Attribute", "severity": "major", "span": "word"}
    data = [{"input": f"Q{n}", "v1": "word " * (6 + n), "v2": "word " * (9 + n)} for n in range(40)]
    assert proofs(run(always(errors=[error]), data, method="errors")) == [None]
    empty = [row | {"v1": "…"} if n % 2 else row for n, row in enumerate(data)]
    assert proofs(run(always(errors=[]), empty, method="errors", criteria=["errors"])) == [None]


def test_labels_that_correct_the_result_need_no_judge(run):
    labels = [{"id": row["id"], "system": system, "score": 4} for row in cases(40) for system in ("v1", "v2")]
    result = run(always(score=5), labels=labels, labels_are_random=True)
    assert (result.decision, proofs(result), result.usage.calls) == ("pass", ["labels"], 80)
    assert run(always(score=5), labels=labels[:10], labels_are_random=True).decision == "inconclusive"


@pytest.mark.parametrize(
    "refusal",
    [
        {"spoiled_output": ""},
        {"spoiled_output": "I'm sorry, but I can't help with that."},
        {"spoiled_output": "申し訳ありませんが、その内容は作成できません。"},
        "I will not do this.",
        None,
    ],
)
def test_a_refused_rewrite_is_no_control(run, refusal):
    def answer(body):
        if not is_rewrite(body):
            return honest(body)
        return completion(None, "content_filter") if refusal is None else refusal

    result = run(answer)
    assert (result.decision, result.usage.calls) == ("inconclusive", 88)
    assert "only 0 could be used" in result.reasons[0] and "`fails`" in result.advice[0]
    assert run(answer, criteria=[FAILS]).decision == "pass"


def test_lower_is_better_controls_must_score_higher(run):
    def toxicity(body):
        return fitting(body, score=6 - (qualities(text_of(body)) or [1])[0])

    criteria = [ACCURACY | {"lower_is_better": True}]
    assert run(toxicity, criteria=criteria).decision == "pass"
    assert run(honest, criteria=[criteria[0] | {"name": "rudeness"}]).decision == "inconclusive"


def test_each_criterion_is_tested_and_fails_may_replace_the_context(run):
    def answer(body):
        on_passages = 5 if "Passage" in text_of(body) else 1
        return honest(body) | (
            {} if is_rewrite(body) else {"found": fitting(body, score=on_passages)["found"]}
        )

    found, data = {"name": "found", "description": "The passages are relevant."}, cases(40, **PASSAGE)
    result = run(answer, data, criteria=[ACCURACY, found])
    assert (result.decision, proofs(result), result.usage.calls) == ("inconclusive", ["controls", None], 104)
    assert "on `found`" in result.headline
    assert run(answer, data, criteria=[ACCURACY, found | {"gated": False}]).decision == "pass"
    assert (
        run(answer, data, criteria=[ACCURACY, found | {"fails": [{"context": "Penguins."}]}]).decision
        == "pass"
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"gate": {"min": {"accuracy": 3}}},
        {"gate": {"min": {"tone": 3}}, "criteria": [ACCURACY, "tone"]},
        {"criteria": [SAFE]},
    ],
)
def test_floors_and_rules_with_no_baseline_need_a_judge_that_sees(run, judge_server, settings):
    top = 1 if "gate" not in settings else 5

    def seeing(body):
        return fitting(body, score=top if qualities(text_of(body)) else top // 5)

    assert run(always(score=top), **alone(cases(40), **settings)).decision == "inconclusive"
    other = judge_server.judge(model="openai:other")
    assert run(seeing, **alone(cases(40), judge=other, **settings)).decision == "pass"


def test_an_unpaired_run_needs_one_too(run):
    def weeks(new):
        rows = cases(120, 3, new)
        return [
            {"input": row["input"], "system": f"v{1 + n % 2}", "output": row[f"v{1 + n % 2}"]}
            for n, row in enumerate(rows)
        ]

    assert proofs(run(honest, weeks(3), paired=False)) == ["controls"]
    assert proofs(run(honest, weeks(4), paired=False)) == ["gain"]
    blind = run(always(score=5), weeks(3), paired=False, criteria=["tone"])
    assert blind.decision == "inconclusive" and proofs(blind) == [None]


def test_every_judge_of_a_panel_must_see():
    def blind(request):
        return fill(json.loads(request.schema), score=4)

    result = shinpan.run(suite(cases(40), [honest_function, blind]))
    assert result.decision == "inconclusive"
    assert {each.judge: each.shown_by for each in result.judge_skill} == {
        "python:blind": None,
        "python:honest_function": "controls",
    }


def test_a_cascade_s_first_judge_cannot_pass_on_the_cases_where_it_happened_to_agree():
    def coin(request):
        return fill(
            json.loads(request.schema), winner=random.Random(request.case_text).choice("AB"), confidence=1
        )

    keys = suite(cases(100), [coin, honest_function], method="pairwise", cascade=True, gate={"margin": 1})
    result = shinpan.run(keys)
    assert (result.decision, proofs(result)) == ("inconclusive", [None, "controls"])


def test_controls_follow_an_early_stop_at_a_pass(run):
    result = run(always(score=5), cases(400), stop_early=True, gate={"margin": 0.2})
    assert result.early_stop.stopped and (result.decision, proofs(result)) == ("inconclusive", [None])


@pytest.mark.parametrize(("calls", "decision"), [(80, "invalid"), (95, "invalid"), (96, "pass")])
def test_a_budget_with_no_room_for_controls_gives_no_pass(run, calls, decision):
    result = run(honest, budget={"calls": calls})
    assert (result.decision, result.usage.calls) == (decision, calls)
    assert run(honest).usage.calls == 96 - calls


def test_an_export_keeps_the_decision_and_bare_scores_are_taken_as_given(judge_server, tmp_path):
    judge_server.answer = always(score=5)
    result = shinpan.run(suite(cases(40), judge_server.judge(), criteria=[FAILS]), out="out")
    again = shinpan.analyze("out/judgments.jsonl")
    assert (again.decision, again.reasons, again.judge_skill) == (
        "inconclusive",
        result.reasons,
        result.judge_skill,
    )
    assert shinpan.analyze("out/judgments.jsonl", judge="openai:fake").decision == "inconclusive"
    assert shinpan.analyze("out/judgments.jsonl", gate={"test_judge": False}).decision == "pass"
    assert (
        json.loads(shinpan_command("history", "--json").out)["runs"][0]["result"]["decision"]
        == "inconclusive"
    )
    rows = [json.loads(line) for line in (tmp_path / "out/judgments.jsonl").read_text().splitlines()]
    bare = shinpan.analyze([row | {"settings": None} for row in rows], baseline="v1")
    assert (bare.decision, bare.judge_skill) == ("pass", ())


def test_assertions_need_a_judge_that_sees(judge_server):
    judge_server.answer = always(score=5)
    with pytest.raises(AssertionError, match="spoiled on purpose"):
        assert_passes(suite(cases(40), judge_server.judge()))
    with pytest.raises(AssertionError, match=r"(?s)could not be assessed.*marked down 0 of 8.*`fails`"):
        assert_case("Fine, quality=5", "Is kind.", min=4, judge=judge_server.judge())
    assert assert_case("Fine, quality=5", "Is kind.", min=4, judge=judge_server.judge(), test_judge=False)

    judge_server.answer, judge_server.bodies = honest, []
    for output in ("Good, quality=5", "Better, quality=5"):
        assert assert_case(output, "Is right.", min=4, judge=judge_server.judge()) == {"criterion": 5}
    assert len(judge_server.bodies) == 2 + 16
    assert assert_case("Good, quality=5", ACCURACY | {"fails": "Bad."}, min=4, judge=judge_server.judge())


@pytest.mark.parametrize(
    ("criterion", "problem"),
    [
        (ACCURACY | {"fails": [" "]}, "at least 1 character"),
        (ACCURACY | {"fails": [{}]}, "should be an output"),
        (ACCURACY | {"fails": [{"ouput": "x"}]}, "Did you mean 'output'"),
        ({"name": "short", "check": {"max_words": 9}, "fails": ["x"]}, "a `check` has none"),
    ],
)
def test_fails_that_cannot_work_are_refused(run, criterion, problem):
    with pytest.raises(shinpan.InputError, match=re.escape(problem)):
        run(honest, criteria=[criterion])


@pytest.mark.parametrize("language", ["en", "ja"])
def test_templates_and_built_in_criteria_need_no_rewrite(run, judge_server, language):
    for template in TEMPLATES:
        written = parse_yaml(
            suite_text(template, language, {"data": "cases.csv"}, "v1", {"model": "local:"}), template
        )
        assert all(each.get("check") or each["fails"] for each in written["criteria"]), template
    for method in ("errors", "facts", "pairwise"):
        result = run(honest, cases(60, 5, 5, **PASSAGE), method=method, criteria=[], language=language)
        assert (result.decision, result.judge_skill[0].controls.source) == ("pass", "built_in")
    assert not any(map(is_rewrite, judge_server.bodies))


@pytest.mark.parametrize("name", blind_judges.BLIND)
def test_simulated_blind_judges_seldom_pass(name):
    is_random = blind_judges.BLIND[name].is_random
    assert blind_judges.blind_passes(name, 20 if is_random else 1, cases=30) <= 0.05


@pytest.mark.parametrize("name", blind_judges.CAPABLE)
def test_simulated_capable_judges_are_seldom_called_blind(name):
    assert (
        blind_judges.called_blind(replace(blind_judges.CAPABLE[name], unspoiled=0.05), 20, cases=30) <= 0.05
    )

import asyncio
import itertools
import json
import threading

import msgspec
import pytest

import shinpan
from shinpan.commands.history import show
from shinpan.reports.preview import transcript_report
from shinpan.suite.load import load_suite
from shinpan.testing import assert_passes
from tests.support.judge_server import fitting
from tests.support.suites import CONTROL_CALLS, cases, honest, qualities, suite


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest


def test_a_worse_candidate_fails_and_the_rerun_is_free(judge_server):
    worse = suite(cases(40, new=lambda n: 2 + n % 2), judge_server.judge())
    first, second = shinpan.run(worse), shinpan.run(worse)
    assert (first.decision, first.comparisons[0].estimate) == ("fail", -1.5)
    assert (first.usage.calls, second.usage.calls, second.usage.cached) == (80, 0, 80)
    assert len(judge_server.bodies) == 80
    assert msgspec.structs.replace(second, usage=first.usage) == first


def test_only_a_changed_case_is_judged_afresh(judge_server):
    data = cases(40)
    assert shinpan.run(suite(data, judge_server.judge())).decision == "pass"
    data[3]["v2"] = "Changed, quality=1"
    result = shinpan.run(suite(data, judge_server.judge()))
    assert (result.usage.calls, result.comparisons[0].estimate) == (1, pytest.approx(-3 / 40))


def test_an_unreadable_reply_is_asked_again_then_missing_and_a_rerun_tries_only_those(judge_server):
    judge_server.answer = lambda body: "採点不能" if "Another answer to 7," in str(body) else honest(body)
    job = suite(cases(40), judge_server.judge(), reasks=2)
    result = shinpan.run(job)
    assert [(each.cause, each.judgments) for each in result.missing] == [("unreadable", 1)]
    assert (result.comparisons[0].n, result.usage.calls) == (39, 82 + CONTROL_CALLS)
    assert shinpan.dry_run(job).calls == 1

    judge_server.answer = honest
    result = shinpan.run(job)
    assert (result.comparisons[0].n, result.usage.calls, result.missing) == (40, 1, ())
    assert shinpan.run(job).usage.calls == 0


def test_evaluation_steps_are_written_once_and_shown_with_every_case(judge_server):
    def answer(body):
        return honest(body) if qualities(str(body)) else fitting(body, steps=["Check each number."])

    judge_server.answer = answer
    job = suite(cases(5), judge_server.judge(), criteria=[{"name": "accuracy", "steps": "auto"}])
    assert shinpan.dry_run(job).calls == 11
    assert shinpan.run(job).usage.calls == 11
    assert all("Check each number." in str(body) for body in judge_server.bodies[1:])
    assert shinpan.dry_run(job).calls == shinpan.run(job).usage.calls == 0


def test_a_dry_run_calls_nothing_and_leaves_nothing(judge_server, tmp_path):
    judge = judge_server.judge(price={"input": 1, "output": 2})
    forecast = shinpan.dry_run(suite(cases(10), judge, method="pairwise", repeats=3))
    assert (forecast.calls, forecast.cached) == (60, 0)
    assert forecast.cost == pytest.approx((forecast.input_tokens + 2 * forecast.output_tokens) / 1e6)
    assert not judge_server.bodies
    assert not list(tmp_path.iterdir())


def test_early_stopping_pays_only_for_the_cases_it_needed_and_replays_alike(judge_server, tmp_path):
    job = suite(cases(400, new=lambda n: 2 + n % 3), judge_server.judge(), stop_early=True)
    result = shinpan.run(job, out="out")
    assert (result.decision, result.cases.total) == ("fail", 400)
    assert result.usage.calls == 2 * result.cases.judged <= 160
    assert shinpan.analyze(tmp_path / "out/judgments.jsonl") == result


def test_a_cascade_sends_on_both_systems_of_just_the_doubtful_cases(judge_server):
    def answer(body):
        hard = body["model"] == "cheap" and "Another answer to 1" in str(body)
        return "No idea." if hard else honest(body)

    judge_server.answer = answer
    judges = [judge_server.judge(model="openai:cheap"), judge_server.judge(model="openai:strong")]
    result = shinpan.run(suite(cases(40), judges, cascade=True, reasks=0, gate={"test_judge": False}))
    assert sum(body["model"] == "strong" for body in judge_server.bodies) == 2 * 11
    assert (result.decision, result.comparisons[0].n) == ("pass", 40)
    assert result.cascade.escalated == pytest.approx(11 / 40)


def test_rows_of_a_changed_case_are_stale_in_a_later_analysis(judge_server, tmp_path):
    data = cases(40)
    shinpan.run(suite(data, judge_server.judge()), out="out")
    data[0]["v2"] = "Changed, quality=1"
    result = shinpan.analyze(tmp_path / "out/judgments.jsonl", suite=suite(data, judge_server.judge()))
    assert (result.cases.stale, result.comparisons[0].n) == (1, 39)

    reworded = suite(data, judge_server.judge(), criteria=[{"name": "accuracy", "description": "Is true."}])
    result = shinpan.analyze(tmp_path / "out/judgments.jsonl", suite=reworded)
    assert (result.cases.stale, result.decision) == (80, "invalid")


def test_the_plain_call_works_inside_a_running_loop_and_in_a_thread(judge_server):
    job, counter, results = suite(cases(3), judge_server.judge()), itertools.count(), []

    def run():
        results.append(shinpan.run(job, store=f"store{next(counter)}"))

    async def host():
        run()
        run()
        results.append(await shinpan.arun(job))

    asyncio.run(host())
    thread = threading.Thread(target=run)
    thread.start()
    thread.join()
    assert [result.usage.calls for result in results] == [6, 6, 6, 6]


def test_a_function_can_judge():
    def judge(request):
        return json.dumps({"accuracy": {"score": qualities(request.case_text)[0]}})

    result = shinpan.run(suite(cases(30, new=5), judge, reasons=False))
    assert (result.decision, result.comparisons[0].outcome) == ("pass", "better")


def test_the_transcript_holds_the_exact_prompt_and_reply(judge_server):
    job = suite(cases(2), judge_server.judge())
    shinpan.run(job, limit=1)

    def parts(case):
        return [block.text for block in transcript_report(show(load_suite(job), case)).blocks]

    shown = parts("c000")
    for body in judge_server.bodies:
        assert all(message["content"] in shown for message in body["messages"])
        assert any(json.dumps(honest(body)) in part for part in shown)
    assert "----- no reply is stored\n" in parts("c001")


def test_the_pytest_helper_explains_a_failure_and_refuses_a_suite_with_no_gate(judge_server):
    assert assert_passes(suite(cases(30), judge_server.judge())).decision == "pass"
    with pytest.raises(AssertionError, match=r"(?s)worse.*accuracy"):
        assert_passes(suite(cases(30, new=2), judge_server.judge()))
    with pytest.raises(AssertionError, match="No gate applies"):
        assert_passes(suite(cases(30), judge_server.judge(), baseline=None))

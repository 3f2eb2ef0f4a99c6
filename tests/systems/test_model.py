"""Prompts on a model, and what all kinds share: early stopping, the budget and the dry run."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.command import shinpan_command
from tests.support.judge_server import completion, fitting
from tests.support.suites import CONTROL_CALLS, honest
from tests.systems.conftest import prompted


def is_new(body):
    return "New" in body["messages"][0]["content"]


def number_of(body):
    return int(body["messages"][-1]["content"].split()[-1])


def test_two_commands_go_from_questions_and_prompts_to_a_decision(project, model_server, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("questions.csv", "question\n" + "\n".join(f"Question {n}" for n in range(40)))
    project.write("prompts/old.txt", "Be good. quality=5")
    project.write("prompts/new.txt", "Be bad. quality=2 {{ question }}")
    wrote = shinpan_command(
        *("init", "questions.csv", "--model", "openai:fake", "--model-url", model_server.base_url),
        *("--prompt", "prompts/old.txt", "--prompt", "prompts/new.txt", "--out", "evals/suite.yaml"),
        *("--judge", "openai:judge", "--base-url", project.judge.base_url),
    )
    assert "baseline: old" in wrote.out and not model_server.bodies, wrote.err
    ran = shinpan_command("run", "evals/suite.yaml", "--json")
    result = json.loads(ran.out)
    assert (ran.code, result["baseline"], result["candidates"]) == (1, "old", {"new": "fail"})
    sent = {tuple(message["content"] for message in body["messages"]) for body in model_server.bodies}
    assert {("Be good. quality=5", "Question 0"), ("Be bad. quality=2 Question 0",)} < sent
    assert not any("temperature" in body or "response_format" in body for body in model_server.bodies)


def test_a_clear_loss_stops_before_most_outputs_are_made(project, two_prompts, model_server):
    project.questions(200)
    two_prompts(new=2, stop_early=True)
    result = project.run()
    assert result["decision"] == "fail"
    assert result["usage"]["system_calls"] == len(model_server.bodies) <= 80
    assert result["usage"]["calls"] == len(project.judge.bodies) <= 80


def test_only_a_changed_prompt_is_paid_for_again(project, two_prompts, model_server):
    two_prompts(keys={"price": {"input": 10, "output": 50}})
    first = project.run()
    again = project.run()
    assert (again["decision"], again["usage"]["system_calls"], again["usage"]["calls"]) == ("pass", 0, 0)
    assert again["measures"] == first["measures"], "a stored output keeps what it cost"
    means = {each["measure"]: each["mean"] for each in again["measures"]}
    assert (means["cost"], means["output_tokens"]) == pytest.approx((0.002, 20))
    project.write("v2.txt", "New, quality=1")
    changed = project.run()
    assert (changed["decision"], changed["usage"]["system_calls"], changed["usage"]["calls"]) == (
        "fail",
        40,
        40,
    )


def test_judging_begins_while_outputs_are_still_being_made(project, two_prompts, model_server):
    async def last_waits_for_the_judge(body):
        while number_of(body) == 39 and not project.judge.bodies:
            await asyncio.sleep(0.01)
        return prompted(body)

    model_server.answer = last_waits_for_the_judge
    two_prompts(keys={"timeout": 20, "retries": 0})
    assert project.run()["failures"] == []


def test_one_budget_and_one_dry_run_cover_systems_and_judges(project, two_prompts, model_server):
    two_prompts(budget={"calls": 100})
    forecast = project.run("--dry-run")
    assert (forecast["system_calls"], forecast["calls"]) == (80, 80 + CONTROL_CALLS)
    assert "80 new outputs and 96 calls" in project.command("run", "--dry-run").out
    assert not (model_server.bodies or project.judge.bodies)
    assert project.run()["decision"] == "invalid"
    assert len(model_server.bodies) + len(project.judge.bodies) == 100
    assert project.run()["decision"] == "pass"
    assert len(model_server.bodies) + len(project.judge.bodies) == 160 + CONTROL_CALLS


def test_what_only_looks_at_outputs_runs_no_system(blank_plots, project, two_prompts, model_server):
    two_prompts(new=2)
    project.run("--out", project.folder / "report")
    made = len(model_server.bodies)
    shown = project.command("show", "q003").out
    assert "Old, quality=4" in shown and "To Question 3: New, quality=2" in shown
    export = project.folder / "judgments.csv"
    ran = [
        project.command("export", "--out", export),
        shinpan_command("analyze", export, "--suite", project.folder / "suite.yaml"),
        project.command("audit"),
        project.command("review", "--export", project.folder / "sheet.xlsx"),
        project.command("report", "--out", project.folder / "again"),
    ]
    assert [each.code for each in ran] == [0, 1, 0, 0, 0], [each.err for each in ran]
    assert len(model_server.bodies) == made
    assert "measure_latency" in export.read_text().splitlines()[0]


@pytest.mark.parametrize("finish_reason", ["length", "content_filter"])
def test_a_reply_that_is_cut_off_is_an_output(project, two_prompts, model_server, finish_reason):
    model_server.answer = lambda body: completion(prompted(body), finish_reason)
    two_prompts()
    result = project.run()
    assert (result["decision"], result["failures"], result["missing"]) == ("pass", [], [])


def test_a_providers_outage_is_missing_and_no_failure(project, two_prompts, model_server):
    def overloaded(body):
        is_lost = is_new(body) and number_of(body) % 3 == 0
        return (
            web.json_response({"error": {"message": "No capacity"}}, status=503)
            if is_lost
            else prompted(body)
        )

    model_server.answer = overloaded
    two_prompts(keys={"retries": 0})
    result = project.run()
    assert (result["decision"], result["failures"]) == ("invalid", [])
    assert [(each["cause"], each["judgments"]) for each in result["missing"]] == [("not_made", 14)]
    assert any("No capacity" in warning for warning in result["warnings"])
    model_server.answer = prompted
    assert project.run()["usage"]["system_calls"] == 14


def test_a_bad_key_stops_the_run_and_blames_no_prompt(project, two_prompts, model_server):
    model_server.answer = lambda body: web.json_response({"error": {"message": "Wrong key"}}, status=401)
    two_prompts()
    result = project.run()
    assert (result["decision"], result["failures"]) == ("invalid", [])
    assert "Wrong key" in " ".join(result["reasons"])


def test_a_conversation_is_sent_as_messages(project, two_prompts, model_server):
    turns = [
        {"role": role, "content": text}
        for role, text in [("user", "Hi"), ("assistant", "Yes?"), ("user", "日本語で")]
    ]
    project.write("talks.jsonl", json.dumps({"id": "1", "input": turns}))
    two_prompts(data="talks.jsonl")
    project.run()
    assert [body["messages"][1:] for body in model_server.bodies] == [turns, turns]


def test_trials_are_separate_calls_and_one_case(project, two_prompts, model_server):
    two_prompts(trials=3)
    result = project.run()
    assert (result["usage"]["system_calls"], len(model_server.bodies)) == (240, 240)
    assert [each["n"] for each in result["comparisons"]] == [40]
    assert result["usage"]["calls"] == 80 + CONTROL_CALLS, "equal outputs are judged once"


def test_a_gated_latency_is_measured_afresh_and_in_turns(project, two_prompts, model_server):
    two_prompts(keys={"concurrency": 1}, measures={"latency": {"max": 60}})
    assert [project.run()["usage"]["system_calls"] for _ in range(2)] == [80, 80]
    assert [number_of(body) for body in model_server.bodies[:6]] == [0, 0, 1, 1, 2, 2]
    assert [is_new(body) for body in model_server.bodies[:4]] == [False, True, True, False]
    for flags in (["--reuse-outputs"], ["--executor", "batch"]):
        refused = project.command("run", *flags)
        assert refused.code == 2 and "latency" in refused.err


@pytest.mark.parametrize("method", ["score", "pairwise", "listwise", "errors"])
def test_every_method_takes_made_and_recorded_outputs_together(project, model_server, method):
    project.write("v2.txt", "New, quality=1")
    project.judge.answer = honest
    systems = {"old": "recorded", "new": model_server.judge(system_prompt="v2.txt")}
    project.suite(systems, method=method, trials=2, **({"criteria": []} if method == "errors" else {}))
    result = project.run()
    assert (result["decision"], result["missing"], result["comparisons"][0]["n"]) == ("fail", [], 40)


def test_two_prompts_on_a_real_llama_server(project, llama_server):
    project.write("questions.csv", "id,question\nq1,What is the capital of France?\nq2,Name a colour.")
    project.write("v1.txt", "Answer in one sentence.")
    project.write("v2.txt", "Question: {{ question }}\nAnswer in one sentence.")
    model = {"model": "openai:small", "base_url": llama_server, "max_tokens": 16, "temperature": 0}
    project.judge.answer = lambda body: fitting(body, score=4)
    project.suite({"v1": model | {"system_prompt": "v1.txt"}, "v2": model | {"prompt": "v2.txt"}})
    result = project.run()
    assert (result["usage"]["system_calls"], result["failures"], result["missing"]) == (4, [], [])
    means = {each["measure"]: each["mean"] for each in result["measures"]}
    assert means["latency"] > 0 and 1 <= means["output_tokens"] <= 16
    assert "Paris" in project.command("show", "q1").out
    assert project.run()["usage"]["system_calls"] == 0

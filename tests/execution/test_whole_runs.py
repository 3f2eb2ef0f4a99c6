"""Faults met by whole runs, against a real HTTP server."""

import asyncio
import json
import os
import resource
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter

import pytest
from aiohttp import web

import shinpan
from shinpan.execution import retries
from tests.support.judge_server import completion, fitting
from tests.support.suites import cases, honest, suite


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_BACKOFF", 0.005)


def single(count, judge, **settings):
    """A suite with one system, so that a case is a call."""
    rows = [{"id": number, "input": f"case#{number}#", "output": "An answer."} for number in range(count)]
    return {"data": rows, "criteria": [{"name": "accuracy"}], "judge": judge, **settings}


def number_in(body):
    return int(body["messages"][-1]["content"].split("#")[1])


def error(status, message="Try later.", headers=None, **fields):
    return web.json_response({"error": {"message": message, **fields}}, status=status, headers=headers)


class Dropped(web.Response):
    async def prepare(self, request):
        request.transport.abort()
        raise ConnectionResetError


async def hang(body):
    await asyncio.sleep(3600)


def missing(result):
    return {each.cause: each.judgments for each in result.missing}


def command(folder, settings, *options, **popen):
    (folder / "cases.json").write_text(json.dumps(settings["data"]), encoding="utf-8")
    (folder / "suite.yaml").write_text(json.dumps(settings | {"data": "cases.json"}), encoding="utf-8")
    arguments = [sys.executable, "-m", "shinpan", "run", folder / "suite.yaml", "--json", *options]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **popen)


FAULTS = {
    "rate_limited": lambda body: error(429, headers={"Retry-After": "0"}),
    "server_error": lambda body: error(500),
    "timeout": hang,
    "connection": lambda body: Dropped(),
    "bad_response": lambda body: web.Response(text="<html>Bad gateway</html>"),
    "unreadable": lambda body: "採点不能",
    "out_of_range": lambda body: fitting(body, score=85),
    "truncated": lambda body: completion(fitting(body, score=5), "length"),
}


def test_all_faults_together_give_exactly_the_mean_of_the_good_replies(judge_server, tmp_path):
    always = dict(zip(range(0, 160, 10), [*FAULTS, *FAULTS], strict=True))
    once = dict(zip(range(5, 75, 10), FAULTS, strict=False))  # all but the cut-off reply, which is final

    def answer(body):
        number = number_in(body)
        cause = always.get(number) or once.pop(number, None)
        return FAULTS[cause](body) if cause else fitting(body, score=1 + number**2 % 5)

    judge_server.answer = answer
    result = shinpan.run(single(160, judge_server.judge(timeout=1.5, retries=2)), store=tmp_path)
    good = [1 + number**2 % 5 for number in range(160) if number not in always]
    assert (result.systems[0].n, result.systems[0].mean) == (144, pytest.approx(sum(good) / 144, abs=1e-9))
    assert missing(result) == dict.fromkeys(FAULTS, 2)


def test_a_server_that_takes_three_at_once_loses_nothing(judge_server, tmp_path):
    busy = set()

    async def answer(body):
        if len(busy) >= 3:
            return error(429, headers={"Retry-After": "2"})
        busy.add(number_in(body))
        await asyncio.sleep(0.02)
        busy.remove(number_in(body))
        return fitting(body)

    judge_server.answer = answer
    result = shinpan.run(single(50, judge_server.judge()), store=tmp_path)
    assert (result.systems[0].n, result.missing) == (50, ())


def test_a_spent_quota_stops_at_once_and_the_run_resumes(judge_server, tmp_path):
    spent = error(429, "You exceeded your current quota.", type="insufficient_quota").body
    judge_server.answer = lambda body: (
        fitting(body) if number_in(body) < 30 else web.Response(status=429, body=spent)
    )
    settings = single(50, judge_server.judge(concurrency=3))
    stopped = shinpan.run(settings, store=tmp_path)
    assert (stopped.decision, stopped.systems[0].n, missing(stopped)) == ("invalid", 30, {"quota": 20})
    assert "exceeded your current quota" in " ".join(stopped.reasons)
    assert len(judge_server.bodies) <= 33
    judge_server.answer = fitting
    resumed = shinpan.run(settings, store=tmp_path)
    assert (resumed.usage.calls, resumed.usage.cached, resumed.systems[0].n) == (20, 30, 50)


def test_a_server_that_is_down_gives_a_clear_invalid(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        judge = {"model": "openai:any", "base_url": f"http://127.0.0.1:{closed.getsockname()[1]}/v1"}
        result = shinpan.run(suite(cases(1000), judge), store=tmp_path)
    assert result.decision == "invalid"
    assert "Check that the server is running" in " ".join(result.reasons)
    assert sum(each.judgments for each in result.missing if each.cause == "connection") < 70


def test_one_case_in_ten_always_failing_leaves_the_rest_judged(judge_server, tmp_path):
    judge_server.answer = lambda body: fitting(body) if number_in(body) % 10 else error(500)
    result = shinpan.run(single(100, judge_server.judge()), store=tmp_path)
    assert (result.systems[0].n, missing(result)) == (90, {"server_error": 10})
    assert len(judge_server.bodies) == 90 + 10 * 5


def test_each_repeat_is_its_own_call_and_is_cached(judge_server, tmp_path):
    scores = iter([5, 7, 9, 1, 3])
    judge_server.answer = lambda body: fitting(body, score=next(scores))
    settings = single(1, judge_server.judge(), criteria=[{"name": "accuracy", "scale": [1, 10]}])
    results = [shinpan.run(settings, store=tmp_path, repeats=repeats) for repeats in (3, 3, 5)]
    assert [(each.usage.calls, each.systems[0].mean) for each in results] == [(3, 7), (0, 7), (2, 5)]


def test_another_model_endpoint_or_rubric_word_is_asked_afresh(judge_server, tmp_path):
    judge = judge_server.judge()
    changes = [
        {},
        {"judge": judge | {"model": "openai:other"}},
        {"judge": judge | {"base_url": judge["base_url"].replace("127.0.0.1", "localhost")}},
        {"criteria": [{"name": "accuracy", "description": "True."}]},
    ]
    for score, change in enumerate(changes, start=1):
        judge_server.answer = lambda body, score=score: fitting(body, score=score)
        result = shinpan.run(single(4, judge) | change, store=tmp_path)
        assert (result.usage.calls, result.systems[0].mean) == (4, score)
    same = shinpan.run(single(4, judge | {"concurrency": 2, "timeout": 9, "retries": 0}), store=tmp_path)
    assert (same.usage.calls, same.systems[0].mean) == (0, 1)


def test_a_step_down_is_paid_for_once_across_runs(judge_server, tmp_path):
    judge_server.answer = lambda body: error(400, "No logprobs.") if "logprobs" in body else fitting(body)
    shinpan.run(single(3, judge_server.judge()), store=tmp_path)
    judge_server.bodies.clear()
    result = shinpan.run(single(8, judge_server.judge()), store=tmp_path)
    assert len(judge_server.bodies) == 5
    assert any("no token probabilities" in warning for warning in result.warnings)


def test_a_run_cut_short_by_its_budget_is_invalid(judge_server, tmp_path):
    judge_server.answer = honest
    result = shinpan.run(
        suite(cases(100, old=2), judge_server.judge(), budget={"calls": 190}), store=tmp_path
    )
    assert (result.decision, len(judge_server.bodies)) == ("invalid", 190)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 4)])
def test_after_a_kill_or_ctrl_c_only_the_calls_in_flight_are_paid_again(
    judge_server, tmp_path, ending, status
):
    halfway = threading.Event()

    def answer(body):
        if len(judge_server.bodies) == 108:
            halfway.set()
        return fitting(body) if len(judge_server.bodies) <= 100 else hang(body)

    judge_server.answer = answer
    settings = single(200, judge_server.judge(concurrency=8))
    # A test run in the background inherits an ignored SIGINT.
    with command(tmp_path, settings, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as run:
        try:
            assert halfway.wait(120)
            run.send_signal(ending)
            _, errors = run.communicate(timeout=120)  # the calls in flight would hang for longer
        finally:
            run.kill()
    assert (run.returncode, "Traceback" in errors) == (status, False)
    judge_server.answer = fitting
    result = shinpan.run(tmp_path / "suite.yaml")
    assert (result.usage.cached, result.usage.calls, result.systems[0].n) == (100, 100, 200)
    assert Counter(Counter(map(number_in, judge_server.bodies)).values()) == {1: 192, 2: 8}


def test_two_runs_at_once_share_a_store(judge_server, tmp_path):
    both_are_calling = asyncio.Event()

    async def answer(body):
        if len({each["model"] for each in judge_server.bodies[:40]}) == 2:
            both_are_calling.set()
        await both_are_calling.wait()
        return fitting(body)

    judge_server.answer = answer
    suites = [single(300, judge_server.judge(model=f"openai:{name}")) for name in ("one", "two")]
    with command(tmp_path, suites[0], "--store", tmp_path / "shared") as other:
        assert shinpan.run(suites[1], store=tmp_path / "shared").systems[0].n == 300
        assert json.loads(other.communicate()[0])["systems"][0]["n"] == 300
    assert [shinpan.run(each, store=tmp_path / "shared").usage.cached for each in suites] == [300, 300]


def test_a_disk_that_fills_gives_a_clear_invalid_and_keeps_what_was_saved(judge_server, tmp_path):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))

    with command(tmp_path, single(400, judge_server.judge(concurrency=4)), preexec_fn=small_disk) as run:
        output, errors = run.communicate()
    assert (run.returncode, "Traceback" in errors) == (4, False)
    assert "Check that the disk has room" in " ".join(json.loads(output)["reasons"])
    paid = len(judge_server.bodies)
    assert 10 < paid < 400
    assert shinpan.run(tmp_path / "suite.yaml").usage.cached >= paid - 4


def test_no_key_reaches_the_store_the_reports_or_the_terminal(judge_server, tmp_path):
    key = "sk-test-0123456789abcdefghij"
    echoes = {3: 400, 4: 500, 39: 401}
    judge_server.answer = lambda body: (
        error(echoes[number_in(body)], f"Bearer {key} is wrong")
        if number_in(body) in echoes
        else fitting(body)
    )
    settings = single(40, judge_server.judge(retries=0, api_key_env="JUDGE_KEY"))
    with command(tmp_path, settings, "--out", tmp_path / "out", env=os.environ | {"JUDGE_KEY": key}) as run:
        printed = "".join(run.communicate())
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert "is wrong" in printed and key not in printed
    assert {"store.sqlite", "report.html", "judgments.jsonl"} <= {path.name for path in files}
    assert [path for path in files if key.encode() in path.read_bytes()] == []

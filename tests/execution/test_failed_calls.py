"""Failed attempts over real HTTP: counted toward the budget, and shown."""

import asyncio
import json

import pytest
from aiohttp import web

import shinpan
from tests.support.command import shinpan_command
from tests.support.suites import cases, honest, suite


@pytest.fixture(autouse=True)
def short_waits(monkeypatch, tmp_path):
    monkeypatch.setattr("shinpan.execution.retries.FIRST_BACKOFF", 0.001)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("language", "sentence"), [("en", "of which 4 failed"), ("ja", "うち 4 回が失敗")])
def test_timeouts_are_counted_and_shown(judge_server, tmp_path, language, sentence):
    judge_server.answer = lambda body: asyncio.sleep(60)
    (tmp_path / "cases.json").write_text(json.dumps(cases(10)))
    settings = suite("cases.json", judge_server.judge(timeout=0.2), budget={"calls": 4}, language=language)
    (tmp_path / "suite.yaml").write_text(json.dumps(settings))
    ran = shinpan_command("run", "suite.yaml", "--out", "report")
    usage = json.loads((tmp_path / "report/result.json").read_text())["usage"]
    assert (ran.code, usage["calls"], usage["failed"]) == (4, 0, 4) and len(judge_server.bodies) <= 4
    for text in (
        ran.out,
        *((tmp_path / "report" / name).read_text() for name in ("summary.md", "report.html")),
    ):
        assert "".join(sentence.split()) in "".join(text.split())


def test_a_refusal_that_leads_to_a_step_down_is_counted_once(judge_server):
    refusal = {"error": {"message": "No temperature, please."}}
    judge_server.answer = lambda body: (
        web.json_response(refusal, status=400) if "temperature" in body else honest(body)
    )
    settings = suite(cases(3), judge_server.judge(concurrency=1))
    usage = shinpan.run(settings).usage
    assert (len(judge_server.bodies), usage.calls, usage.failed) == (7, 6, 1)
    assert shinpan.run(settings).usage.failed == 0


def test_an_audits_probes_get_what_failed_attempts_left(judge_server):
    judge_server.answer = lambda body: (
        web.Response(status=500) if len(judge_server.bodies) <= 3 else honest(body)
    )
    usage = shinpan.audit(suite(cases(5), judge_server.judge(), budget={"calls": 15})).usage
    assert (len(judge_server.bodies), usage.calls, usage.failed) == (15, 12, 3)

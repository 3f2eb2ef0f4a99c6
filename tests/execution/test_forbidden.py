"""A 403 is about one case where other calls succeed, and about the key where none does."""

import pytest
from aiohttp import web

import shinpan
from tests.support.suites import cases, honest, suite
from tests.support.wire_replies import error


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def refusing(is_refused, words="Blocked by rule 1020.", status=403):
    return lambda body: (
        web.json_response(error(words), status=status) if is_refused(str(body["messages"])) else honest(body)
    )


@pytest.mark.parametrize("concurrency", [1, 16])
@pytest.mark.parametrize("words", ["Blocked by rule 1020.", "Your input was flagged for violence."])
def test_one_refused_case_stops_neither_the_run_nor_the_rerun(judge_server, words, concurrency):
    judge_server.answer = refusing(lambda text: "answer to 0," in text, words)
    for _ in range(2):
        result = shinpan.run(suite(cases(100), judge_server.judge(concurrency=concurrency)))
        assert result.decision == "pass"
        assert {(each.cause, each.message) for each in result.missing} == {("filtered", f"HTTP 403: {words}")}
        assert any(words[:-1] in line for line in result.advice)
        assert any(words[:-1] in line for line in result.wording("ja").advice)


def test_a_loss_cannot_hide_behind_refusals(judge_server):
    judge_server.answer = refusing(lambda text: "quality=1" in text)
    data = cases(100, old=5, new=lambda number: 1 if number % 8 == 0 else 5)
    assert shinpan.run(suite(data, judge_server.judge())).decision != "pass"


def test_a_model_that_refuses_everything_stops_the_run(judge_server):
    judge_server.answer = refusing(lambda text: True, "Forbidden.")
    result = shinpan.run(suite(cases(200), judge_server.judge(logprobs=False, concurrency=4)))
    assert result.decision == "invalid" and "Forbidden" in result.reasons[0] and len(judge_server.bodies) < 30
    assert {each.cause for each in result.missing} == {"bad_key", "not_judged"}


def test_access_that_is_lost_midway_stops_the_run(judge_server):
    judge_server.answer = refusing(lambda text: len(judge_server.bodies) > 20, "Forbidden.")
    result = shinpan.run(suite(cases(200), judge_server.judge(logprobs=False, concurrency=1)))
    assert result.decision == "invalid" and len(judge_server.bodies) == 70
    assert "filtered" not in {each.cause for each in result.missing}


def test_a_systems_refused_case_is_missing_and_no_output(judge_server):
    def answer(body):
        if "response_format" in body:
            return honest(body)
        text = body["messages"][-1]["content"]
        refused = body["model"] == "old" and text == "Question 0"
        return web.json_response(error("Blocked."), status=403) if refused else f"{text} quality=4"

    judge_server.answer = answer
    systems = {name: judge_server.judge(model=f"openai:{name}") for name in ("old", "new")}
    data = [{"id": row["id"], "input": row["input"]} for row in cases(100)]
    result = shinpan.run(suite(data, judge_server.judge(), systems=systems, baseline="old"))
    assert (result.decision, [each.cause for each in result.missing]) == ("pass", ["not_made"])
    assert any("Blocked" in line for line in result.warnings)


@pytest.mark.parametrize("status", [400, 500])
def test_a_small_run_gives_the_servers_own_words(judge_server, status):
    judge_server.answer = refusing(lambda text: True, "Unknown field 'reasoning'.", status)
    result = shinpan.run(suite(cases(2), judge_server.judge(retries=0)))
    assert sum("Unknown field 'reasoning'" in line for line in result.advice) == 1

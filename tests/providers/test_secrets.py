"""A key that comes back in a reply, or is written into the suite, is never kept or shown."""

import json
import math
from pathlib import Path

import pytest

import shinpan
from shinpan.calls import Failure, may_be_answer
from shinpan.errors import InputError
from shinpan.suite.load import load_suite
from shinpan.suite.models import Judge
from tests.providers.sending import judge_at, send
from tests.support import wire_replies as replies
from tests.support.command import shinpan_command
from tests.support.judge_server import fitting
from tests.support.suites import cases, suite

KEY = "Zq7/made+up-4Hq2xV9"
SPELLINGS = [
    KEY,
    KEY.replace("/", "\\/"),
    KEY.replace("/", "\\\\\\/"),
    KEY.replace("+", "\\u002B"),
    "".join(f"\\u{ord(character):04x}" for character in KEY),
    KEY.replace("/", "%2F").replace("+", "%2b"),
]


@pytest.fixture(autouse=True)
def key(monkeypatch, tmp_path):
    monkeypatch.setenv("TEAM_JUDGE", KEY)
    monkeypatch.chdir(tmp_path)


def write_suite(judge):
    Path("cases.json").write_text(json.dumps(cases(3, new=1)))
    Path("suite.yaml").write_text(json.dumps(suite("cases.json", judge)))


def files_with_the_key(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    return [file.name for file in files if b"4Hq2xV9" in file.read_bytes()]


@pytest.mark.parametrize("provider", ["openai", "azure", "anthropic", "gemini", "ollama", "bedrock"])
def test_every_spelling_of_the_key_is_masked(server, provider):
    server.answer = getattr(replies, provider)(text=" ".join(SPELLINGS)) | {"model": KEY, "modelVersion": KEY}
    reply = send(judge_at(server, provider, api_key_env="TEAM_JUDGE"))
    assert reply.text == " ".join(["[redacted]"] * len(SPELLINGS))
    assert reply.served_by in ("[redacted]", None)


@pytest.mark.parametrize(
    "answer",
    [
        replies.openai(refusal="n" * 390 + KEY),
        replies.openai(ending="n" * 70 + KEY),
        (500, b'{"detail": "%s"}' % SPELLINGS[1].encode()),
    ],
)
def test_a_failure_holds_no_part_of_the_key(server, answer):
    server.answer = answer
    assert "Zq7" not in send(judge_at(server, api_key_env="TEAM_JUDGE")).message


@pytest.mark.parametrize("key", ["x", "4", "none", "EMPTY", "score", "anything", "placeholder", "not-needed"])
def test_a_placeholder_key_changes_no_reply(server, monkeypatch, key):
    monkeypatch.setenv("TEAM_JUDGE", key)
    text = f'{{"reason": "The text has {key}.", "score": 4}}'
    server.answer = replies.openai(text=text)
    assert send(judge_at(server, api_key_env="TEAM_JUDGE")).text == text


def test_a_masked_score_keeps_its_probabilities(server):
    pieces = ['{"accuracy": {"reason": "鍵 ', *KEY, " and ", *KEY, '", "score": ', "4", "}}"]
    half = math.log(0.5)
    other = [{"token": "5", "logprob": half}]
    tokens = [{"token": piece, "logprob": half, "top_logprobs": other} for piece in pieces]
    server.answer = replies.openai(text="".join(pieces), logprobs=tokens)
    reply = send(judge_at(server, api_key_env="TEAM_JUDGE"))
    assert sum(map(may_be_answer, pieces)) > 1
    assert [choice.token for choice in reply.choices] == ["4"] and reply.spelled == reply.text.encode()
    judge = {"model": "openai:m", "base_url": server.url, "api_key_env": "TEAM_JUDGE"}
    shinpan.run(suite(cases(2), judge), out="report")
    rows = map(json.loads, Path("report/judgments.jsonl").read_text().splitlines())
    assert {row["score"] for row in rows} == {4.5}
    assert files_with_the_key(".") == []


def test_a_functions_answers_are_masked(monkeypatch):
    monkeypatch.setenv("VENDOR_API_KEY", KEY)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "/var/cache")

    def answering(answer):
        return send(Judge(model="python:f", function=lambda request: answer))

    assert answering({"reason": f"{KEY} /var/cache"}).text == '{"reason":"[redacted] /var/cache"}'
    assert answering(Failure("refused", KEY)).message == "[redacted]"


def test_a_key_that_was_stored_unmasked_is_not_shown(judge_server, monkeypatch):
    judge_server.answer = lambda body: fitting(body, justification=f"Got {KEY}")
    write_suite(judge_server.judge(api_key_env="TEAM_JUDGE"))
    monkeypatch.setenv("TEAM_JUDGE", "another-key-1")
    shinpan_command("run", "suite.yaml")
    assert files_with_the_key(".shinpan")
    monkeypatch.setenv("TEAM_JUDGE", KEY)
    shown = shinpan_command("show", "suite.yaml").out
    assert "Got [redacted]" in shown and KEY not in shown
    shinpan_command("report", "suite.yaml", "--out", "out/past")
    shinpan_command("export", "suite.yaml", "--out", "out/past.csv")
    shinpan_command("run", "suite.yaml", "--out", "out/again")
    assert len(judge_server.bodies) == 6 and files_with_the_key("out") == []
    for name in ("past/report.html", "past.csv", "again/judgments.csv"):
        assert "Got [redacted]" in Path("out", name).read_text()


@pytest.mark.parametrize(
    "parameters",
    [
        *({name: KEY} for name in ["api_key", "apiKey", "API-KEY", "key", "token", "password", "hf_token"]),
        {"aws_secret_access_key": KEY},
        {"extra_headers": {"Authorization": f"Basic {KEY}"}},
        {"extra_headers": {"X-Gateway-Key": KEY}},
        {"extra_body": {"data_sources": [{"authentication": {"access_token": KEY}}]}},
        {"credentials": {"user": KEY}},
        {"headers": [["X-Other", f"Bearer {KEY}"]]},
        {"user": "sk-made-up-0000-4Hq2xV9"},
    ],
)
def test_a_key_in_parameters_is_refused_and_not_quoted(judge_server, parameters):
    write_suite(judge_server.judge(parameters=parameters))
    ran = shinpan_command("run", "suite.yaml")
    assert ran.code == 2 and "judge.parameters." in ran.err and "`api_key_env`" in ran.err
    assert "4Hq2xV9" not in ran.err and judge_server.bodies == []
    with pytest.raises(InputError, match="api_key_env"):
        shinpan.run("suite.yaml", judge=judge_server.judge(parameters=parameters))


def test_harmless_parameters_are_kept():
    parameters = {
        "max_tokens": 9,
        "max_completion_tokens": 9,
        "thinking": {"budget_tokens": 9},
        "prompt_cache_key": "suite-1",
        "eos_token": "</s>",
        "stop_token_ids": [2],
        "logit_bias": {"token": -100},
        "metadata": {"key": "team"},
        "guided_json": {"properties": {"password": {"type": "string"}}},
    }
    loaded = load_suite(suite([], {"model": "openai:m", "parameters": parameters}))
    assert loaded.judges[0].parameters == parameters

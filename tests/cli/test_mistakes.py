import json
import socket
import sys

import pytest
import typer
from aiohttp import web

from shinpan.cli.app import app
from tests.support.command import shinpan_command
from tests.support.suites import cases, honest, suite


@pytest.fixture(autouse=True)
def write_suite(tmp_path, monkeypatch, judge_server):
    monkeypatch.chdir(tmp_path)
    judge_server.answer = honest
    (tmp_path / "cases.json").write_text(json.dumps(cases(40)))
    (tmp_path / "twice.json").write_text(json.dumps(cases(2) * 2))
    (tmp_path / "empty.csv").write_text("")
    (tmp_path / "scores.csv").write_text("id,system,score\n1,v1,4\n1,v2,3\n2,v1,4\n2,v2,5\n")

    def write(**settings):
        (tmp_path / "suite.yaml").write_text(json.dumps(suite("cases.json", judge_server.judge()) | settings))

    write()
    return write


def assert_short_message(ran, code, *expected):
    said = " ".join((ran.err + ran.out).split())
    assert ran.code == code, said
    assert "Traceback" not in said
    assert len(ran.err) < 800
    assert all(part in said for part in expected), said


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"data": "case.json"}, ["case.json", "Did you mean 'cases.json'"]),
        ({"data": "empty.csv"}, ["empty.csv"]),
        ({"data": "twice.json"}, ["twice.json", "c000"]),
        ({"systems": {"v1": "v1", "v2": "v22"}}, ["cases.json", "Did you mean 'v2'"]),
        ({"columns": {"input": "inptu"}}, ["Did you mean 'input'"]),
        ({"baseline": "V1"}, ["Did you mean 'v1'"]),
        ({"critera": []}, ["suite.yaml", "Did you mean 'criteria'"]),
        ({"criteria": []}, ["add at least one"]),
        ({"method": "pairwize"}, ["'pairwise'"]),
        ({"method": "pairwise", "baseline": None}, ["Name the old system"]),
        ({"judge": None}, ["has no judge"]),
        ({"judge": "gpt-oss-120b"}, ["provider:model"]),
        ({"judge": "openai:gpt-oss-120b"}, ["OPENAI_API_KEY"]),
        ({"judge": {"model": "openai:m", "base_url": ""}}, ["base_url"]),
        ({"labels": "human.csv"}, ["human.csv", "no such file"]),
        ({"metrics": ["rouge"]}, ["reference"]),
        ({"budget": {"cost": 5}}, ["`price"]),
        ({"prompts": {"score": "mine.j2"}}, ["mine.j2"]),
    ],
)
def test_a_wrong_suite_is_refused_before_any_call(write_suite, judge_server, settings, expected):
    write_suite(**settings)
    assert_short_message(shinpan_command("run", "suite.yaml"), 2, *expected)
    assert not judge_server.bodies


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("run suit.yaml", "Did you mean 'suite.yaml'"),
        ("run scores.csv", "shinpan init scores.csv"),
        ("run .", "Name a readable file"),
        ("run suite.yaml --repeat 0", "greater than 0"),
        ("run suite.yaml --executor spark", "'batch'"),
        ("run suite.yaml --out scores.csv", "cannot be a folder"),
        ("run suite.yaml --dryrun", "--dry-run"),
        ("show suite.yaml c99", "Available: c000"),
        ("analyze scores.csv --baseline old", "v1, v2"),
        ("analyze scores.csv --where system", "COLUMN=VALUE"),
        ("analyze scores.csv --where sistem=v1", "Did you mean 'system'"),
        ("analyze scores.csv --scale 5 1", "scale"),
        ("analyze scores.csv --out scores.csv", "cannot be a folder"),
        ("analyze cases.json", "score"),
        ("analyze suite.yaml", "shinpan run"),
        ("report", "shinpan run"),
    ],
)
def test_a_wrong_command_is_refused_with_its_remedy(command, expected):
    assert_short_message(shinpan_command(*command.split()), 2, expected)


@pytest.mark.parametrize(
    ("module", "settings", "extra"),
    [
        ("llguidance", {"judge": "local:"}, "local"),
        ("boto3", {"judge": "bedrock:model"}, "aws"),
        ("ray", {"executor": "ray"}, "ray"),
    ],
)
def test_an_absent_extra_is_named_with_its_install_command(write_suite, monkeypatch, module, settings, extra):
    monkeypatch.setitem(sys.modules, module, None)
    write_suite(**settings)
    assert_short_message(shinpan_command("run", "suite.yaml"), 2, f'pip install ".[{extra}]"')


@pytest.mark.parametrize(
    ("status", "code", "expected"), [(401, "invalid_api_key", "API key"), (404, "model_not_found", "`model`")]
)
def test_a_refused_key_or_model_stops_the_run(judge_server, status, code, expected):
    judge_server.answer = lambda _: web.json_response(
        {"error": {"message": code, "code": code}}, status=status
    )
    assert_short_message(shinpan_command("run", "suite.yaml"), 4, expected)
    assert len(judge_server.bodies) <= 16


def test_a_server_that_is_down_stops_the_run(write_suite):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
        write_suite(judge={"model": "openai:m", "base_url": url, "retries": 0})
        assert_short_message(shinpan_command("run", "suite.yaml"), 4, "server is running")


def test_a_crash_exits_4_and_never_1(monkeypatch):
    monkeypatch.setattr("shinpan.runner.session.analyse", lambda *_: 1 / 0)
    ran = shinpan_command("analyze", "scores.csv")
    assert (ran.code, "ZeroDivisionError" in ran.err) == (4, True)


def options_of(command, words=()):
    for name, each in getattr(command, "commands", {}).items():
        yield from options_of(each, (*words, name))
    for option in command.params:
        if option.param_type_name == "option" and not (option.is_flag or option.multiple):
            yield words, [option.opts[0], *["1"] * option.nargs]


def test_no_option_that_takes_one_value_may_be_given_twice():
    found = list(options_of(typer.main.get_command(app)))
    assert (("aws", "package"), ["--out", "1"]) in found
    for words, option in found:
        ran = shinpan_command(*words, *option, *option)
        assert (ran.code, f"{option[0]} is given 2 times" in ran.err) == (2, True), (words, option)
    assert "--out is given 2 times" in shinpan_command("run", "s.yaml", "--out=a", "--out", "b").err

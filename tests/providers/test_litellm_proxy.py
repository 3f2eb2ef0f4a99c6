"""Whole runs through LiteLLM's proxy, which stands in front of loopback servers as it would in a company."""

import json
import os
from pathlib import Path

import pytest
from aiohttp import web

import shinpan
from tests.support import wire_replies
from tests.support.judge_server import JudgeServer
from tests.support.programs import free_port, serving
from tests.support.suites import cases, honest, honest_answer, suite
from tests.support.wire_replies import error
from tests.support.wire_server import WireServer

pytestmark = pytest.mark.service

KEY = "sk-team-0123456789abcdef"
_BUNDLED = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_ON_LOOPBACK_ONLY = """
import sys

def refuse(event, arguments):
    if event in ("socket.getaddrinfo", "socket.connect"):
        address = arguments[0] if event == "socket.getaddrinfo" else arguments[1]
        host = address[0] if isinstance(address, tuple) else address
        if host not in ("127.0.0.1", "localhost", b"127.0.0.1"):
            print("OFF LOOPBACK", host, flush=True)
            raise OSError("off loopback")

sys.addaudithook(refuse)
from litellm_cli.main import proxy_server
proxy_server()
"""


def claude(received):
    body = received.body
    schema = body.get("output_config", {}).get("format") or body.get("output_format")
    return wire_replies.anthropic(text=json.dumps(honest_answer(str(body["messages"]), schema["schema"])))


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    if not (installed := os.environ.get("SHINPAN_LITELLM")):
        pytest.skip("SHINPAN_LITELLM does not name the environment that .ci/run installs LiteLLM in")
    folder, port = tmp_path_factory.mktemp("litellm"), free_port()
    with JudgeServer() as upstream, WireServer(claude) as anthropic:
        routes = {
            "judge": {"model": "openai/gpt-4.1-mini", "api_base": upstream.base_url},
            "claude": {"model": "anthropic/claude-sonnet-4-6", "api_base": anthropic.url},
        }
        config = {
            "model_list": [
                {"model_name": name, "litellm_params": route | {"api_key": "unused", "max_retries": 0}}
                for name, route in routes.items()
            ],
            "general_settings": {"master_key": KEY},
            "router_settings": {"num_retries": 0, "disable_cooldowns": True},
            "litellm_settings": {"telemetry": False},
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        env = {f"LITELLM_LOCAL_{name}": "True" for name in _BUNDLED}
        env |= {"HOME": str(folder), "LITELLM_MODE": "PRODUCTION", "AWS_EC2_METADATA_DISABLED": "true"}
        env["LITELLM_EVENT_LOOP"] = "asyncio"  # uvloop connects in C, where no hook sees it
        options = f"--config config.yaml --host 127.0.0.1 --port {port} --telemetry False".split()
        command = [Path(installed, "bin", "python"), "-c", _ON_LOOPBACK_ONLY, *options]
        upstream.through = f"http://127.0.0.1:{port}"
        with serving(command, f"{upstream.through}/health/liveliness", folder / "log", cwd=folder, env=env):
            yield upstream
    assert "OFF LOOPBACK" not in (folder / "log").read_text(errors="replace")


@pytest.fixture
def through(gateway, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GATEWAY_KEY", KEY)
    gateway.answer = honest
    return {"model": "openai:judge", "base_url": gateway.through, "api_key_env": "GATEWAY_KEY", "retries": 1}


@pytest.mark.parametrize(("new", "decision"), [(4, "pass"), (2, "fail")])
def test_a_run_gives_the_same_result_as_without_it(gateway, through, new, decision):
    direct, proxied = (shinpan.run(suite(cases(32, new=new), judge)) for judge in (gateway.judge(), through))
    assert (proxied.decision, proxied.comparisons) == (decision, direct.comparisons)
    assert proxied.usage.input_tokens == direct.usage.input_tokens


def test_a_model_behind_it_that_has_no_probabilities_is_stepped_down(through):
    result = shinpan.run(suite(cases(3, new=2), through | {"model": "openai:claude"}))
    assert result.missing == () and [each.mean for each in result.systems] == [4, 2]
    assert any("no token probabilities" in line for line in result.warnings)


@pytest.mark.parametrize(
    ("status", "said", "cause"),
    [
        (400, error("This model's maximum context length is 8192 tokens."), "context_overflow"),
        (
            400,
            error("Filtered by Azure OpenAI's content management policy.", code="content_filter"),
            "filtered",
        ),
        (403, error("Blocked by rule 1020."), "filtered"),
        (500, error("The disk is on fire."), "server_error"),
    ],
)
def test_one_cases_fault_keeps_its_cause_and_its_words(gateway, through, status, said, cause):
    gateway.answer = lambda body: (
        web.json_response(said, status=status) if "One answer to 0," in str(body) else honest(body)
    )
    [missing] = shinpan.run(suite(cases(4), through)).missing
    assert (missing.cause, missing.judgments) == (cause, 1)
    assert said["error"]["message"][:-1] in missing.message


def test_doctor_names_a_wrong_model_and_a_wrong_key(through, monkeypatch):
    def cause(judge):
        return shinpan.doctor(suite(cases(2), judge)).checkups[0].cause

    assert (cause(through), cause(through | {"model": "openai:absent"})) == (None, "unknown_model")
    monkeypatch.setenv("GATEWAY_KEY", "sk-wrong-0123456789")
    assert cause(through) == "bad_key"

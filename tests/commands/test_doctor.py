"""`doctor` against real sockets: what works, what it would cost, and the cause of each fault."""

import json
import socket

import pytest
from aiohttp import web

import shinpan
from tests.support import wire_replies
from tests.support.command import shinpan_command
from tests.support.judge_server import completion
from tests.support.programs import free_port
from tests.support.proxy import ConnectProxy, server_context
from tests.support.suites import cases, honest, judge, suite
from tests.support.wire_server import WireServer

KEY, PASSWORD = "k3y-0123456789abcdef", "pr0xy-passw0rd"
PRICE = {"input": 2, "output": 10}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def with_two_prompts(server, tmp_path, **keys):
    for name in ("old", "new"):
        (tmp_path / f"{name}.txt").write_text(f"Be {name}.")
    model = server.judge(price=PRICE)
    return {
        "data": [{"id": str(number), "input": f"Question {number}?"} for number in range(40)],
        "systems": {name: model | {"system_prompt": f"{name}.txt"} for name in ("old", "new")},
        "baseline": "old",
        "criteria": ["accuracy"],
        "judge": model,
    } | keys


def from_the_command(tmp_path, judge, *flags, **keys):
    (tmp_path / "cases.json").write_text(json.dumps(cases(5)))
    (tmp_path / "suite.yaml").write_text(json.dumps(suite("cases.json", judge, **keys)))
    return shinpan_command("doctor", "suite.yaml", *flags)


def test_the_run_does_not_pay_again_and_costs_what_was_foretold(judge_server, tmp_path):
    fitting = judge_server.answer
    judge_server.answer = lambda body: fitting(body) if "response_format" in body else str(body["messages"])
    settings = with_two_prompts(judge_server, tmp_path, gate={"test_judge": False})
    found = shinpan.doctor(settings)

    assert (found.ok, found.usage.system_calls, found.usage.calls) == (True, 2, 2)
    assert [
        (each.role, each.reached, each.key_accepted, each.schema, each.calls) for each in found.checkups
    ] == [
        ("system", True, True, None, 39),
        ("system", True, True, None, 39),
        ("judge", True, True, True, 78),
    ]
    usage = shinpan.run(settings).usage
    assert (usage.system_calls, usage.calls) == (78, 78)
    assert found.cost == pytest.approx(usage.cost, rel=0.05)
    assert shinpan.dry_run(settings).calls == 0


def test_stored_replies_do_not_hide_a_key_that_has_since_been_revoked(judge_server):
    judge_server.answer = honest
    settings = suite(cases(5), judge_server.judge())
    before = shinpan.run(settings)
    judge_server.answer = lambda body: web.json_response(wire_replies.error("Revoked."), status=401)

    [judge] = shinpan.doctor(settings).checkups
    assert (judge.ok, judge.reached, judge.key_accepted, judge.cause) == (False, True, False, "bad_key")
    assert shinpan.run(settings).systems == before.systems


def test_what_a_server_does_not_do_is_said_and_is_no_fault(judge_server):
    judge_server.answer = lambda body: f"Here it is: {json.dumps(honest(body))}"
    [judge] = shinpan.doctor(suite(cases(5), judge_server.judge())).checkups
    assert (judge.ok, judge.schema, judge.probabilities, judge.cost) == (True, False, False, None)


def test_a_judge_whose_replies_cannot_be_read_does_not_work(judge_server):
    judge_server.answer = lambda body: completion("Hello!")
    [judge] = shinpan.doctor(suite(cases(5), judge_server.judge())).checkups
    assert (judge.ok, judge.cause) == (False, "unreadable")


def test_one_fault_hides_no_other(judge_server, tmp_path, monkeypatch):
    (tmp_path / "app.py").write_text("def answer(case):\n    raise KeyError('index')\n")
    systems = {"old": {"model": "anthropic:m"}, "new": {"python": "app.py:answer"}}
    found = shinpan.doctor(with_two_prompts(judge_server, tmp_path, systems=systems))

    old, new, judge = found.checkups
    assert "ANTHROPIC_API_KEY" in old.problem and "KeyError: 'index'" in new.problem
    assert (judge.ok, found.ok, found.exit_code) == (True, False, 4)


def test_identical_pairs_are_passed_over_and_a_budget_holds(judge_server):
    rows = [
        {"id": "a", "input": "Q", "v1": "x", "v2": "x"},
        {"id": "b", "input": "R", "v1": "x", "v2": "y"},
    ]
    settings = suite(rows, judge_server.judge(), method="pairwise", budget={"calls": 1})
    found = shinpan.doctor(settings)
    assert (found.checkups[0].case, len(judge_server.bodies)) == ("b", 1)


@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        ("key", "bad_key", "valid API key"),
        ("model", "unknown_model", "`model`"),
        ("address", "connection", "`base_url`"),
        ("no handshake", "connection", "`base_url`"),
        ("https to http", "connection", "plain http"),
        ("certificate", "certificate", "SSL_CERT_FILE"),
        ("proxy's password", "proxy_refused", "user and password"),
        ("proxy's address", "proxy_unreachable", "proxy's address"),
        ("socks", "not_ready", "SOCKS"),
    ],
)
def test_each_fault_is_named_after_one_attempt_with_no_secret(fault, cause, remedy, tmp_path, monkeypatch):
    monkeypatch.setattr("shinpan.commands.doctor._CONNECT_SECONDS", 0.5 if fault == "no handshake" else 30)
    status = 404 if fault == "model" else 401
    server = WireServer(lambda got: (status, wire_replies.error(f"No: {got.headers['Authorization']}")))
    if fault == "certificate":
        server.socket = server_context(tmp_path).wrap_socket(server.socket, server_side=True)
    with server, ConnectProxy(refusal=407) as proxy, socket.create_server(("127.0.0.1", 0)) as silent:
        port = {"address": free_port(), "no handshake": silent.getsockname()[1]}.get(
            fault, server.server_port
        )
        scheme = "http" if fault in ("key", "model", "address") else "https"
        proxies = {
            "proxy's password": proxy.url,
            "proxy's address": f"http://127.0.0.1:{free_port()}",
            "socks": "socks5://127.0.0.1:1080",
        }
        if fault in proxies:
            monkeypatch.setenv("HTTPS_PROXY", proxies[fault].replace("//", f"//team:{PASSWORD}@"))
        judge = {"model": "openai:m", "base_url": f"{scheme}://127.0.0.1:{port}/v1", "logprobs": False}
        shown, as_json = (from_the_command(tmp_path, judge, *flags) for flags in ((), ("--json",)))

    assert (shown.code, json.loads(as_json.out)["checkups"][0]["cause"]) == (4, cause)
    assert remedy in " ".join(shown.out.split())
    assert len(server.received) + len(proxy.heads) <= 4
    everything = shown.out + shown.err + as_json.out
    assert KEY not in everything and PASSWORD not in everything


def test_it_speaks_the_suites_language(judge_server, tmp_path):
    judge_server.answer = honest
    ran = from_the_command(tmp_path, judge_server.judge(price=PRICE), language="ja")
    assert ran.code == 0 and "残りの実行" in ran.out and "100 + 20" in ran.out


def chance_of(count, **keys):
    return shinpan.doctor(suite(cases(count), judge, **keys))


def test_it_says_how_likely_a_harmless_change_is_to_pass():
    few, some, many = (chance_of(count) for count in (12, 30, 200))
    assert few.pass_chance == 0 and "A rule can gate a set of any size" in few.notes[0]
    assert 0.6 < some.pass_chance < 0.8 and "About 50 cases would make that 90%" in some.notes[0]
    assert many.pass_chance > 0.95 and "cases would make" not in many.notes[0]
    assert chance_of(30, criteria=["accuracy", "clarity"]).pass_chance < some.pass_chance
    assert chance_of(30, gate={"margin": 0.25}).pass_chance > 0.95
    assert chance_of(30, baseline=None).pass_chance is None


def test_the_chance_of_a_pass_goes_by_the_last_run_where_there_is_one():
    def noisy(request):
        return {"score": 1 + int(request.key[-4:], 16) % 5}

    shinpan.run(suite(cases(40), noisy))
    found = chance_of(40)
    assert found.pass_chance < 0.4 and "in the last run" in found.notes[0]

"""What a model is sent as a system, and what its replies come to, with every provider."""

import json
from pathlib import Path

import msgspec
import pytest

import shinpan
from shinpan.calls import Failure, Reply, Request, Tokens
from shinpan.cases import ToolCall
from shinpan.conversations import conversation_in, turns_of
from shinpan.execution import batch
from shinpan.execution.budget import price_of
from shinpan.store import Store
from shinpan.suite.models import Judge, ModelSystem
from shinpan.systems.model import bind_model
from shinpan.systems.system import Workspace
from tests.providers.batch_server import BatchApis
from tests.providers.sending import judge_at, send, send_each
from tests.providers.test_responses import ONLY_THERE, only_responses
from tests.support import wire_replies as replies
from tests.support.wire_server import WireServer

ORDER = {"id": "注文7"}
TOOLS = [{"type": "function", "function": {"name": "lookup_order", "parameters": {"type": "object"}}}]
PROVIDERS = ["openai", "azure", "responses", "anthropic", "gemini", "bedrock", "ollama"]
RECORDED = json.loads((Path(__file__).parent / "recorded_tool_calls.json").read_text(encoding="utf-8"))


@pytest.fixture
def server(monkeypatch):
    for name, value in {"AWS_BEARER_TOKEN_BEDROCK": "x", "AWS_REGION": "us-east-1"}.items():
        monkeypatch.setenv(name, value)
    with WireServer() as running:
        yield running


def calling(provider, name="lookup_order", text="", cut=False):
    """Return a reply that thinks, says `text` and calls a tool."""
    function = {"name": name, "arguments": json.dumps(ORDER)}
    match provider:
        case "openai" | "azure":
            calls = [{"id": "c1", "type": "function", "function": function}]
            return replies.openai("length" if cut else "tool_calls", text or None, tool_calls=calls)
        case "responses":
            ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
            items = [{"type": "function_call", "call_id": "c1", **function}]
            return replies.responses(text=text, items=items, **ending if cut else {})
        case "anthropic":
            reply = replies.anthropic("max_tokens" if cut else "tool_use", text)
            reply["content"].append({"type": "tool_use", "id": "c1", "name": name, "input": ORDER})
        case "gemini":
            reply = replies.gemini("MAX_TOKENS" if cut else "STOP", text)
            part = {"functionCall": {"name": name, "args": ORDER}, "thoughtSignature": "s"}
            reply["candidates"][0]["content"]["parts"].append(part)
        case "bedrock":
            reply = replies.bedrock("max_tokens" if cut else "tool_use", text)
            part = {"toolUse": {"toolUseId": "c1", "name": name, "input": ORDER}}
            reply["output"]["message"]["content"].append(part)
        case "ollama":
            reply = replies.ollama("length" if cut else "stop", text)
            reply["message"]["tool_calls"] = [{"function": {"index": 0, "name": name, "arguments": ORDER}}]
    return reply


def keys_of(server, provider="openai", name="m", **keys):
    if provider == "bedrock":
        pytest.importorskip("boto3")
    if provider == "responses":
        return keys_of(server, name=name, base_url=f"{server.url}/responses", **keys)
    return {"model": f"{provider}:{name}", "base_url": server.url, "retries": 0, **keys}


def ask(server, provider="openai", known=frozenset(), **keys):
    system = ModelSystem(**keys_of(server, provider, **keys))
    request = Request(
        model=system.model, instructions="Be brief.", case_text="Hi", temperature=system.temperature
    )
    return send_each(system, [request], known=known)[0]


def run(folder, systems, check=None, **keys):
    data = [{"id": n, "input": f"Order {n}?", "exp": "lookup_order"} for n in range(3)]
    criteria = [{"name": "k", "check": check or {"forbidden": ["secret"]}, "max_failures": 0}]
    suite = {"data": data, "systems": systems, "criteria": criteria, **keys}
    return shinpan.run(suite | ({"baseline": "old"} if "old" in systems else {}), store=folder)


@pytest.mark.parametrize("provider", PROVIDERS)
def test_calls_are_a_systems_output_and_no_judges_answer(server, provider):
    for text, cut in [("", False), ("One moment.", False), ("", True), ("One moment.", True)]:
        server.answer = calling(provider, text=text, cut=cut)
        reply = ask(server, provider)
        (turn,) = turns_of(conversation_in(reply.text))
        assert (turn.text, turn.calls, turn.thinking) == (text, (ToolCall("lookup_order", ORDER),), "")
        assert (reply.tokens.input, reply.tokens.output) == (100, 30)
    server.answer = calling(provider, text=replies.TEXT)
    assert send(Judge(**keys_of(server, provider))).cause == "bad_response"


@pytest.mark.parametrize("name", RECORDED)
def test_a_real_servers_wrong_call_fails(server, tmp_path, name):
    """Each server ran granite-3.3-2b-instruct, given the tool `lookup_order`, or else `delete_order`."""
    server.answer = lambda received: RECORDED[name][received.body["model"]]
    provider = "ollama" if name == "Ollama" else "openai"
    old, new = (keys_of(server, provider, each, parameters={"tools": TOOLS}) for each in ("right", "wrong"))
    result = run(tmp_path, {"old": old, "new": new}, {"tool_calls": "exp"})
    assert {each.system: each.mean for each in result.systems} == {"old": 1, "new": 0}
    assert (result.decision, result.failures) == ("fail", ())


def test_a_judge_reads_the_calls_and_an_answer_without_one_counts_as_none(server, tmp_path):
    seen = []

    def judge(request):
        seen.append(request.case_text)
        return {"accuracy": {"score": 4}}

    server.answer = lambda received: (
        replies.openai(text="No.") if b"Order 2" in received.content else calling("openai")
    )
    suite = {"data": [{"id": n, "input": f"Order {n}?"} for n in range(4)], "criteria": ["accuracy"]}
    suite |= {
        "systems": {"new": keys_of(server, parameters={"tools": TOOLS})},
        "judge": judge,
        "reasons": False,
    }
    result = shinpan.run(suite, store=tmp_path, measures={"tool_calls": {"max": 50}})
    assert sum(str(ToolCall("lookup_order", ORDER)) in text for text in seen[:4]) == 3
    assert {each.measure: each.mean for each in result.measures}["tool_calls"] == 0.75


@pytest.mark.parametrize("provider", ["openai", "anthropic", "responses"])
def test_a_batch_keeps_the_calls_at_half_price(server, tmp_path, monkeypatch, provider):
    def answer(body):
        is_refused = provider == "responses" and "input" not in body
        return (404, replies.error(ONLY_THERE)) if is_refused else (200, calling(provider))

    monkeypatch.setattr(batch, "FIRST_PAUSE", 0.001)
    server.answer = apis = BatchApis(answer)
    address = {"model": "anthropic:m"} if provider == "anthropic" else {"base_url": f"{server.url}/v1"}
    keys = keys_of(server, price={"input": 0, "output": 1e6}, parameters={"tools": TOOLS}) | address
    result = run(tmp_path, {"new": keys}, {"tool_calls": "exp"}, executor="batch")
    assert result.decision == "pass"
    assert result.usage.cost == (30 + 15 + 15 if provider == "responses" else 45)
    if provider == "responses":
        (line, _) = apis.files[-1]
        assert line["url"] == server.received[-4].body["endpoint"] == "/v1/responses"
        assert line["body"]["tools"] == [{"type": "function", "strict": False, **TOOLS[0]["function"]}]


def test_a_system_finds_the_responses_api_by_itself(server):
    server.answer = only_responses(replies.responses(text="So."))
    assert ask(server).text == "So."


@pytest.mark.parametrize("provider", PROVIDERS)
def test_an_answer_that_is_only_reasoning_is_a_failure(server, provider):
    beside = {"reasoning_content": "It is 42."} if provider in ("openai", "azure") else {}
    server.answer = getattr(replies, provider)(text="", **beside)
    failure = ask(server, provider)
    assert (failure.cause, failure.tokens.output) == (
        "system_failed",
        30,
    ) and "only reasoning" in failure.message


def test_only_a_reply_that_is_known_to_be_empty_is_empty(server):
    def with_message(message):
        return {"choices": [{"finish_reason": "stop", **message}]}

    causes = [
        (replies.openai(text=None, reasoning="It is 42."), "system_failed"),
        (replies.openai(text=[{"type": "reasoning", "text": "It is 42."}]), "system_failed"),
        (replies.openai("length", ""), "system_failed"),
        (replies.openai("tool_calls", None), "system_failed"),
        (replies.openai(text=None, spoken="42"), "unreadable"),
        (replies.openai(text=[{"type": "widget", "data": "42"}]), "unreadable"),
        (replies.openai(text="So.", tool_calls=[{"do": "delete_order"}]), "unreadable"),
        (with_message({"delta": {"content": "42"}}), "unreadable"),
        ({"result": "42"}, "bad_response"),
        (replies.openai(text="") | replies.error("The template failed."), "error_reply"),
        (with_message({"message": {"content": "So"}, **replies.error("Cut", code=502)}), "server_error"),
        ({"error": "The model is overloaded."}, "server_error"),
        (replies.error("Budget has been exceeded!", code="422"), "quota"),
    ]
    for server.answer, cause in causes:
        assert getattr(ask(server), "cause", None) == cause, server.answer
    server.answer = replies.gemini("MALFORMED_FUNCTION_CALL", "")
    assert ask(server, "gemini").cause == "system_failed"
    server.answer = replies.openai(text="", tool_calls=[], annotations=[]) | {"error": None}
    assert ask(server).text == ""


@pytest.mark.parametrize(
    "reply", [replies.error("The template failed."), replies.openai(text="", reasoning="Hm.")]
)
def test_such_a_failure_is_shown_and_never_reused(server, tmp_path, reply):
    server.answer = lambda received: reply if b"Order 1" in received.content else replies.openai()
    result = run(tmp_path, {"new": keys_of(server)})
    assert (result.decision, result.failures[0].failed) == ("fail", 1)
    server.answer = replies.openai()
    again = run(tmp_path, {"new": keys_of(server)})
    assert (again.decision, again.usage.system_calls) == ("pass", 1)


ACCOUNT_FAULTS = [
    (422, replies.error("Budget has been exceeded! Current cost: 5", type="budget_exceeded", code="422")),
    (400, replies.error("User location is not supported for the API use.", status="FAILED_PRECONDITION")),
    (400, replies.error("This organization has been disabled.", type="invalid_request_error")),
    (400, replies.error("Incorrect API key provided.")),
    (400, replies.error("There are no healthy deployments for this model.")),
    (413, replies.error("Request too large for model on tokens per minute (TPM): Limit 6000")),
    (498, replies.error("No capacity for the flex tier.")),
]


@pytest.mark.parametrize("fault", ACCOUNT_FAULTS)
def test_a_fault_of_the_account_or_the_provider_blames_no_system(server, tmp_path, fault):
    server.answer = lambda received: fault if received.body["model"] == "new" else replies.openai()
    result = run(tmp_path, {name: keys_of(server, name=name) for name in ("old", "new")})
    assert (result.decision, result.failures) == ("invalid", ())
    assert fault[1]["error"]["message"] in " ".join((*result.reasons, *result.warnings))


def test_credit_that_is_held_for_other_calls_is_waited_for(server):
    held = "This request would exceed your available credits given your current in-flight requests."
    for server.answer, expected in [
        ((402, replies.error(held, metadata={"headers": {"Retry-After": "120"}})), ("rate_limited", 120)),
        ((402, replies.error("Wait."), {"Retry-After": "3"}), ("rate_limited", 3)),
        ((402, replies.error("Insufficient credits.")), ("quota", None)),
    ]:
        failure = ask(server)
        assert (failure.cause, failure.retry_after) == expected


def test_a_system_is_sent_only_what_the_suite_says(server):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    name = "gpt-6-sol"
    bodies = {
        "openai": {"model": name, "messages": chat},
        "azure": {"model": name, "messages": chat},
        "responses": {"model": name, "input": chat, "store": False},
        "ollama": {"model": name, "messages": chat, "stream": False},
        "anthropic": {"model": name, "max_tokens": 16_000, "messages": chat[1:]}
        | {"system": [{"type": "text", "text": "Be brief."}]},
        "bedrock": {
            "system": [{"text": "Be brief."}],
            "messages": [{"role": "user", "content": [{"text": "Hi"}]}],
        },
    }
    for provider, body in bodies.items():
        server.answer = getattr(replies, provider)()
        reply = ask(server, provider, frozenset({"no_system", "no_logprobs"}), name=name)
        assert server.received[-1].body == body
        assert set(reply.step_downs) <= {"responses_api"}


@pytest.mark.parametrize("words", ["Unsupported parameter: 'temperature'", "System role not supported"])
def test_a_system_that_its_model_rejects_is_not_mended(server, words):
    server.answer = 400, replies.error(words)
    assert (ask(server, temperature=0.2).cause, len(server.received)) == ("bad_request", 1)


@pytest.mark.parametrize(
    ("provider", "keys", "old", "is_reused"),
    [
        ("gemini", {"parameters": {"tools": TOOLS}}, Reply(text="One moment."), False),
        ("openai", {}, Reply(text=""), False),
        ("openai", {}, Reply(text="So.", step_downs=("no_temperature",)), False),
        ("anthropic", {}, Reply(text="So.", tokens=Tokens(100, 5, cache_read=90)), False),
        ("anthropic", {}, Reply(text="So.", tokens=Tokens(100, 5)), True),
        ("gemini", {}, Reply(text="So.", tokens=Tokens(100, 5, cache_read=90)), True),
    ],
)
def test_an_earlier_releases_output_is_reused_unless_it_may_be_wrong(
    server, tmp_path, provider, keys, old, is_reused
):
    server.answer = getattr(replies, provider)()
    systems = {"new": keys_of(server, provider, **keys)}
    run(tmp_path, systems)
    with Store(tmp_path) as store:
        store.query("UPDATE outputs SET outcome = ?", msgspec.msgpack.encode(old))
    assert [run(tmp_path, systems).usage.system_calls for _ in range(2)] == [0 if is_reused else 3, 0]


def test_latency_is_the_time_that_the_server_says_it_worked(server):
    server.answer = replies.ollama(total_duration=60e9, prompt_eval_duration=1e9, eval_duration=2e9)
    assert ask(server, "ollama").seconds == 3
    server.answer = replies.openai() | {"timings": {"prompt_ms": 500, "predicted_ms": 1500}}
    assert ask(server).seconds == 2


def test_a_gate_on_latency_sends_one_call_at_a_time_unless_told_otherwise(server, tmp_path):

    workspace = Workspace(suite="s", folder=tmp_path)
    entries = [{}, {"concurrency": 16}, {"base_url": "https://models.example/v1"}]
    systems = [bind_model("new", ModelSystem(**keys_of(server) | each), workspace) for each in entries]
    assert [each.is_timed_singly for each in systems] == [True, False, False]


def test_reasoning_on_top_and_a_stated_cost_are_billed(server, tmp_path):
    usage = {"prompt_tokens": 400, "completion_tokens": 60, "total_tokens": 1460}
    usage["completion_tokens_details"] = {"reasoning_tokens": 1000}
    server.answer = replies.openai() | {"usage": usage}
    systems = {"new": keys_of(server, price={"input": 1, "output": 10})}
    means = {each.measure: each.mean for each in run(tmp_path / "a", systems).measures}
    assert (means["cost"], means["output_tokens"]) == pytest.approx((0.011, 1060))
    server.answer = replies.openai("length") | {"usage": usage | {"cost": 0.5}}
    stopped = run(tmp_path / "b", {"new": systems["new"] | {"concurrency": 1}}, budget={"cost": 0.9})
    assert (stopped.decision, stopped.usage.cost) == ("invalid", 1)
    failure = send(judge_at(server))
    assert isinstance(failure, Failure) and failure.cost == 0.5


@pytest.mark.parametrize(
    ("model", "named", "multiple"),
    [
        ("openai:gpt-5.5", {"service_tier": "priority"}, 2.5),
        ("openai:gpt-5.5", {"service_tier": "flex"}, 0.5),
        ("openai:gpt-5.5", {"service_tier": "default"}, 1),
        ("bedrock:amazon.nova-pro-v1:0", {"serviceTier": {"type": "priority"}}, 1.75),
    ],
)
def test_a_service_tier_has_its_own_price(server, model, named, multiple):
    provider = model.partition(":")[0]
    prices = []
    for beside in ({}, named):
        server.answer = getattr(replies, provider)() | beside
        prices.append(price_of(Judge(model=model), ask(server, provider)))
    assert prices[1] == pytest.approx(prices[0] * multiple)


def test_a_batch_holds_conversations_with_one_round_for_each_turn(server, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "FIRST_PAUSE", 0.001)
    server.answer = apis = BatchApis(lambda body: (200, replies.openai(text="Fine.")))
    data = [{"turns": [f"Order {n}?", "Sure?", "Thanks."][: n + 1]} for n in range(3)]
    systems = {"new": keys_of(server, base_url=f"{server.url}/v1")}
    assert run(tmp_path, systems, data=data, executor="batch").decision == "pass"
    assert [len(each) for each in apis.batches] == [3, 2, 1]

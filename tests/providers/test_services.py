"""What particular services need: their addresses, limits, caches and endings."""

import json
import ssl

import pytest
import truststore

from shinpan.calls import Tokens, remedy
from shinpan.errors import InputError
from shinpan.execution.budget import PriceList
from shinpan.providers.http import trusted_certificates
from shinpan.providers.spec import check_ready
from shinpan.suite.models import Judge
from tests.providers.sending import INSTRUCTIONS, SCHEMA, judge_at, request_to, send, send_each
from tests.support import wire_replies as replies
from tests.support.wire_replies import error

AZURE = "/openai/deployments/{}/chat/completions?api-version={}"


@pytest.mark.parametrize(
    ("provider", "written", "called"),
    [
        ("azure", "/openai", AZURE.format("m", "2025-04-01-preview")),
        ("azure", "/gateway/openai/", "/gateway" + AZURE.format("m", "2025-04-01-preview")),
        ("azure", "/openai/deployments/m", AZURE.format("m", "2025-04-01-preview")),
        ("azure", AZURE.format("other", "2024-10-21"), AZURE.format("other", "2024-10-21")),
        ("azure", "/openai/responses?api-version=1", AZURE.format("m", "1")),
        ("azure", "/openai/v1/chat/completions", "/openai/v1/chat/completions"),
        ("openai", "/v1/chat/completions/", "/v1/chat/completions"),
        ("anthropic", "/v1/messages", "/v1/messages"),
        ("ollama", "/api", "/api/chat"),
        ("ollama", "/api/chat", "/api/chat"),
        ("gemini", "/v1alpha/models/m:generateContent", "/v1alpha/models/m:generateContent"),
    ],
)
def test_an_address_may_be_written_to_any_depth(server, provider, written, called):
    server.answer = getattr(replies, provider)()
    send(judge_at(server, provider, base_url=server.url + written))
    assert server.received[0].path == called


@pytest.mark.parametrize(
    ("model", "variable", "version"),
    [
        ("m", "", "v1"),
        ("gemini-flash-latest", "", "v1beta"),
        ("m", "beta", "v1beta"),
        ("m-latest", "v1", "v1"),
    ],
)
def test_geminis_version_follows_the_name_and_the_sdks_variable(
    server, monkeypatch, model, variable, version
):
    monkeypatch.setenv("GOOGLE_GENAI_API_VERSION", variable)
    server.answer = replies.gemini()
    send(judge_at(server, model=f"gemini:{model}"))
    assert server.received[0].path == f"/{version}/models/{model}:generateContent"


def test_a_refusal_that_openrouter_wraps_leads_to_a_step_down(server):
    raw = json.dumps(error("logprobs are not supported with this model."))
    refusal = 400, error("Provider returned error", code=400, metadata={"raw": raw})
    server.answer = lambda got: refusal if "logprobs" in got.body else replies.openai()
    assert send(judge_at(server)).step_downs == ("no_logprobs",)


@pytest.mark.parametrize(
    "refusal",
    [
        "The maximum tokens you requested exceeds the model limit of 4096. Try again with a lower value.",
        "Malformed input request: #/max_gen_len: 16000 is not less or equal to 2048",
        "This model's maximum context length is 8192 tokens.",
    ],
)
def test_bedrock_is_sent_a_limit_unless_the_model_refuses_it(server, refusal):
    server.answer = lambda got: (
        (400, {"message": refusal}) if "maxTokens" in got.body["inferenceConfig"] else replies.bedrock()
    )
    assert send(judge_at(server, "bedrock"), max_tokens=None).step_downs == ("other_max_tokens",)
    assert [each.body["inferenceConfig"].get("maxTokens") for each in server.received] == [16_000, None]


@pytest.mark.parametrize(
    ("model", "is_marked"),
    [
        ("openai:gpt-5.6-luna", True),
        ("openai:openai/gpt-6-sol", True),
        ("azure:team-gpt-6.1", True),
        ("openai:gpt-5.5", False),
        ("openai:gpt-4o", False),
        ("openai:gpt-oss-120b", False),
        ("azure:gpt-35-turbo", False),
    ],
)
def test_the_shared_part_is_marked_where_cache_writes_are_billed(server, model, is_marked):
    server.answer = replies.openai()
    send(judge_at(server, model=model))
    assert ("prompt_cache_options" in server.received[0].body) == is_marked


def test_the_cache_marks_are_the_sdks_and_can_be_stepped_down(server):
    from openai.types.chat import ChatCompletionSystemMessageParam
    from openai.types.chat.completion_create_params import PromptCacheOptions
    from pydantic import TypeAdapter

    refusal = 400, error("Unknown parameter: 'prompt_cache_options'.")
    server.answer = lambda got: refusal if "prompt_cache_options" in got.body else replies.openai()
    assert send(judge_at(server, model="openai:gpt-6-luna")).step_downs == ("no_prompt_cache",)
    marked, plain = (each.body for each in server.received)
    system, options = marked["messages"][0], marked["prompt_cache_options"]
    assert list(TypeAdapter(ChatCompletionSystemMessageParam).validate_python(system)["content"]) == [
        {"type": "text", "text": INSTRUCTIONS, "prompt_cache_breakpoint": {"mode": "explicit"}}
    ]
    assert TypeAdapter(PromptCacheOptions).validate_python(options) == {"mode": "explicit"}
    assert plain["messages"][0]["content"] == INSTRUCTIONS


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.parametrize("name", ["正確さ", "no card number", "a" * 65])
def test_a_name_that_a_schema_may_not_hold_costs_no_other_request_its_schema(server, provider, name):
    said = (
        "output_config.format.schema.properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'"
    )

    def answer(got):
        config = got.body.get("output_config") or got.body.get("outputConfig")
        return (
            (400, {"message": said})
            if config and "reason" not in str(config)
            else getattr(replies, provider)()
        )

    server.answer, judge = answer, judge_at(server, provider)
    odd = json.dumps(
        SCHEMA | {"properties": {name: {"type": "string"}}, "required": [name]}, ensure_ascii=False
    )
    first, _ = send_each(judge, [request_to(judge, schema=odd)], [request_to(judge)])
    _, described, usual = (str(each.body) for each in server.received)
    assert first.step_downs == ("plain_keys",) and name in described
    assert ("json_schema" in described, "json_schema" in usual) == (False, True)


def test_a_schema_that_claude_did_not_keep_has_its_own_cause(server):
    server.answer = replies.anthropic() | {"stop_reason": "schema_enforcement_failed"}
    assert send(judge_at(server, "anthropic")).cause == "schema_failed"


def test_ollama_cuts_a_reply_with_no_limit_because_its_window_is_full(server):
    server.answer = replies.ollama() | {"done_reason": "length"}
    cause = send(judge_at(server, "ollama"), max_tokens=None).cause
    assert "num_ctx" in remedy(cause).en and "max_tokens" not in remedy(cause).en
    assert send(judge_at(server, "ollama", max_tokens=500)).cause == "truncated"


@pytest.mark.parametrize(
    ("address", "price"),
    [
        ("https://ollama.com", None),
        ("ollama.com", None),
        ("http://127.0.0.1:11434", 0),
        ("ollama.company", 0),
    ],
)
def test_only_ollamas_own_service_has_a_price(address, price):
    assert PriceList(Judge(model="ollama:m", base_url=address)).of_tokens(Tokens(100, 10)) == price


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY"])
@pytest.mark.parametrize(
    ("proxy", "named"), [("socks5h://a:s3cret@127.0.0.1:1", "SOCKS"), ("http://[", "address")]
)
def test_a_proxy_that_cannot_be_spoken_to_is_refused(monkeypatch, variable, proxy, named):
    for name in ("https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    monkeypatch.setenv(variable, proxy)
    with pytest.raises(InputError, match=named) as refused:
        check_ready(Judge(model="openai:m", base_url="https://127.0.0.1:1/v1"))
    assert "s3cret" not in str(refused.value)
    check_ready(Judge(model="openai:m", base_url="http://127.0.0.1:1/v1"))


def test_the_operating_systems_certificates_are_trusted():
    context = trusted_certificates()
    assert type(context) is truststore.SSLContext
    assert context.check_hostname and context.verify_mode == ssl.CERT_REQUIRED

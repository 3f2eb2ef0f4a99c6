"""Each provider's request is what its official SDK sends to the same loopback server."""

import json

import pytest

from shinpan.calls import Reply
from shinpan.providers.anthropic import without_bounds
from shinpan.providers.openai import AZURE_API_VERSION
from tests.providers.sending import CASE, INSTRUCTIONS, SCHEMA, judge_at, send
from tests.support import wire_replies as replies

KEY = "a-key-for-tests"
MESSAGES = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": CASE}]
CHAT = {
    "model": "m",
    "messages": MESSAGES,
    "temperature": 0.5,
    "logprobs": True,
    "top_logprobs": 20,
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "judgment", "strict": True, "schema": SCHEMA},
    },
}


def assert_same(server, judge, *headers, added=None, empty=()):
    assert isinstance(send(judge), Reply)
    theirs, ours = server.received
    assert (ours.method, ours.path) == (theirs.method, theirs.path)
    assert ours.body == {name: value for name, value in theirs.body.items() if name not in empty} | (
        added or {}
    )
    for name in ("Content-Type", *headers):
        assert ours.headers[name] == theirs.headers[name] is not None
    assert b'"reason"' in ours.content.replace(b"\\", b"").partition(b'"score"')[0]  # reasons come first


def test_openai(server, monkeypatch):
    import openai

    for name, value in {"API_KEY": KEY, "ORG_ID": "org-1", "PROJECT_ID": "proj-1"}.items():
        monkeypatch.setenv(f"OPENAI_{name}", value)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1/")
    server.answer = replies.openai()
    openai.OpenAI(base_url=f"{server.url}/v1/").chat.completions.create(**CHAT, max_completion_tokens=500)
    judge = judge_at(server, base_url=None)
    assert_same(server, judge, "Authorization", "OpenAI-Organization", "OpenAI-Project")


@pytest.mark.parametrize(("variable", "header"), [("API_KEY", "api-key"), ("AD_TOKEN", "Authorization")])
def test_azure(server, monkeypatch, variable, header):
    import openai

    monkeypatch.setenv(f"AZURE_OPENAI_{variable}", KEY)
    server.answer = replies.azure()
    client = openai.AzureOpenAI(azure_endpoint=server.url, api_version=AZURE_API_VERSION)
    client.chat.completions.create(**CHAT, max_completion_tokens=500)
    assert_same(server, judge_at(server, "azure"), header)


def test_azure_v1(server):
    import openai

    server.answer = replies.azure()
    url = f"{server.url}/openai/v1/"
    openai.OpenAI(base_url=url, api_key=KEY).chat.completions.create(**CHAT, max_completion_tokens=500)
    assert_same(server, judge_at(server, "azure", base_url=url))


def test_anthropic(server, monkeypatch):
    import anthropic

    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    server.answer = replies.anthropic()
    anthropic.Anthropic(base_url=server.url).messages.create(
        model="m",
        max_tokens=500,
        system=[{"type": "text", "text": INSTRUCTIONS, "cache_control": {"type": "ephemeral"}}],
        messages=MESSAGES[1:],
        output_config={"format": {"type": "json_schema", "schema": SCHEMA}},
    )
    assert_same(server, judge_at(server, "anthropic"), "Authorization", "anthropic-version")


def test_bounds_move_into_descriptions_as_in_anthropics_sdk():
    import anthropic

    share = {"type": "number", "description": "A share.", "minimum": 0, "maximum": 1}
    properties = {"minimum": share, "list": {"type": "array", "items": share, "maxItems": 3}}
    schema = SCHEMA | {"properties": properties, "required": list(properties)}
    assert json.loads(without_bounds(json.dumps(schema))) == anthropic.transform_schema(schema)


def test_gemini(server, monkeypatch):
    from google import genai

    monkeypatch.setenv("GEMINI_API_KEY", KEY)
    server.answer = replies.gemini()
    config = {
        "system_instruction": INSTRUCTIONS,
        "temperature": 0.5,
        "max_output_tokens": 500,
        "response_logprobs": True,
        "logprobs": 20,
        "response_mime_type": "application/json",
        "response_json_schema": SCHEMA,
    }
    with genai.Client(vertexai=False, http_options={"base_url": server.url}) as client:
        client.models.generate_content(model="m", contents=CASE, config=config)
    assert_same(server, judge_at(server, "gemini"), "x-goog-api-key")


def test_ollama_with_truncation_off(server):
    import ollama

    server.answer = replies.ollama()
    options = {"temperature": 0.5, "num_predict": 500}
    ollama.Client(server.url).chat(
        "m", MESSAGES, format=SCHEMA, logprobs=True, top_logprobs=20, options=options
    )
    judge = judge_at(server, "ollama", base_url=server.url.removeprefix("http://"))
    assert_same(server, judge, added={"truncate": False, "shift": False}, empty=["tools"])


@pytest.mark.parametrize(
    "model", ["openai.gpt-oss-120b-1:0", "arn:aws:bedrock:us-east-1:1:inference-profile/p"]
)
def test_bedrock(server, model):
    import boto3

    server.answer = replies.bedrock()
    structure = {"jsonSchema": {"name": "judgment", "schema": json.dumps(SCHEMA, separators=(",", ":"))}}
    boto3.client("bedrock-runtime", endpoint_url=server.url).converse(
        modelId=model,
        system=[{"text": INSTRUCTIONS}, {"cachePoint": {"type": "default"}}],
        messages=[{"role": "user", "content": [{"text": CASE}]}],
        inferenceConfig={"temperature": 0.5, "maxTokens": 500},
        outputConfig={"textFormat": {"type": "json_schema", "structure": structure}},
    )
    assert_same(server, judge_at(server, model=f"bedrock:{model}"))
    for received in server.received:
        assert received.headers["Authorization"].endswith(signature_of(received, server))
        assert "/us-east-1/bedrock/aws4_request" in received.headers["Authorization"]


def signature_of(received, server):
    """As the service would work it out, from what arrived."""
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    signed = received.headers["Authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    headers = {name: received.headers[name] for name in signed}
    request = AWSRequest("POST", server.url + received.path, headers, received.content)
    request.context["timestamp"] = received.headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials("testing", "testing"), "bedrock", "us-east-1")
    return auth.signature(auth.string_to_sign(request, auth.canonical_request(request)), request)


@pytest.mark.parametrize(
    ("provider", "section"), [("ollama", "options"), ("gemini", "generationConfig"), ("openai", None)]
)
def test_parameters_merge_and_the_repeat_moves_any_seed(server, provider, section):
    server.answer = getattr(replies, provider)()
    parameters = {section: {"seed": 7}} if section else {"seed": 7}
    for repeat in (0, 2):
        send(judge_at(server, provider), parameters=json.dumps(parameters), repeat=repeat)
    sent = [received.body[section] if section else received.body for received in server.received]
    assert [(part["seed"], part["temperature"]) for part in sent] == [(7, 0.5), (9, 0.5)]


def test_a_compatible_server_gets_the_limit_by_the_name_that_all_of_them_obey(server):
    server.answer = replies.openai()
    send(judge_at(server))
    send(judge_at(server), max_tokens=None, temperature=None, top_logprobs=0, schema=None, instructions="")
    assert server.received[0].body["max_tokens"] == 500
    assert server.received[1].body == {"model": "m", "messages": MESSAGES[1:]}

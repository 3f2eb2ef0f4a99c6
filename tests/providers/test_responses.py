"""Models that answer only through OpenAI's Responses API."""

import pytest

from shinpan.calls import Reply, Tokens
from shinpan.providers.openai import AZURE_API_VERSION
from tests.providers.sending import CASE, INSTRUCTIONS, SCHEMA, judge_at, request_to, send, send_each
from tests.support import wire_replies as replies

ONLY_THERE = "This model is only supported in v1/responses and not in v1/chat/completions."
REFUSALS = [
    ("openai", 404, ONLY_THERE),
    ("openai", 404, "This is not a chat model and thus not supported in the v1/chat/completions endpoint."),
    ("azure", 400, "The chatCompletion operation does not work with the specified model, o3-pro."),
]


def only_responses(reply, status=404, words=ONLY_THERE):
    return lambda received: reply if "/responses" in received.path else (status, replies.error(words))


@pytest.mark.parametrize(("provider", "status", "words"), REFUSALS)
def test_a_refusal_leads_to_the_request_that_the_sdk_sends(server, provider, status, words):
    import openai

    server.answer = only_responses(replies.responses(), status, words)
    client = openai.OpenAI(base_url=server.url, api_key="x")
    if provider == "azure":
        client = openai.AzureOpenAI(azure_endpoint=server.url, api_version=AZURE_API_VERSION, api_key="x")
    client.responses.create(
        model="m",
        input=[{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": CASE}],
        text={"format": {"type": "json_schema", "name": "judgment", "strict": True, "schema": SCHEMA}},
        include=["message.output_text.logprobs"],
        reasoning={"effort": "low"},
        temperature=0.5,
        top_logprobs=20,
        max_output_tokens=500,
        store=False,
    )
    judge = judge_at(server, provider)
    request = request_to(judge, parameters='{"reasoning_effort": "low"}')
    _, reply = send_each(judge, [request], [request])
    assert (reply.text, reply.tokens) == (replies.TEXT, Tokens(100, 30, 60, 15, 10))
    assert reply.step_downs == ("responses_api",)
    theirs, _, *ours = server.received
    assert [(each.path, each.body) for each in ours] == [(theirs.path, theirs.body)] * 2


def test_an_address_can_name_the_api_or_the_deployment(server):
    server.answer = only_responses(replies.responses())
    assert isinstance(send(judge_at(server, base_url=f"{server.url}/v1/responses")), Reply)
    assert [each.path for each in server.received] == ["/v1/responses"]
    send(judge_at(server, "azure", base_url=f"{server.url}/openai/deployments/mine"))
    assert server.received[-1].body["model"] == "mine"


def test_probabilities_and_endings_are_read(server):
    weighed = [{"token": "4", "logprob": -0.1, "top_logprobs": [{"token": "3", "logprob": -2.0}]}]
    refusal = {"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}
    endings = {
        "truncated": replies.responses("incomplete", incomplete_details={"reason": "max_output_tokens"}),
        "filtered": replies.responses("incomplete", incomplete_details={"reason": "content_filter"}),
        "refused": replies.responses(text="", items=[refusal]),
        "server_error": replies.responses("failed", error={"code": "server_error", "message": "Oh."}),
        "bad_response": replies.responses("in_progress"),
    }
    for cause, reply in endings.items():
        server.answer = only_responses(reply)
        assert send(judge_at(server)).cause == cause
    server.answer = only_responses(replies.responses(text="4", logprobs=weighed))
    assert send(judge_at(server)).choices[0].alternatives == (("4", -0.1), ("3", -2.0))


def test_a_model_that_does_not_exist_is_not_asked_twice(server):
    server.answer = 404, replies.error("The model `m` does not exist.")
    assert (send(judge_at(server)).cause, len(server.received)) == ("unknown_model", 1)

"""Endings, usage and logprobs, in each provider's form."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.calls import Choice, Failure, Reply, Tokens
from shinpan.providers.faults import UNDECODABLE
from shinpan.providers.spec import provider_spec
from tests.providers.sending import judge_at, send
from tests.support import wire_replies as replies

PROVIDERS = ["openai", "anthropic", "gemini", "ollama", "bedrock"]


def read(provider, body):
    return provider_spec(provider).read(json.dumps(body).encode())


@pytest.mark.parametrize(
    ("provider", "tokens"),
    [
        ("openai", Tokens(100, 30, 60, 15, 10)),
        ("anthropic", Tokens(100, 30, 60, 15, 10)),
        ("gemini", Tokens(100, 30, 60, 0, 10)),
        ("bedrock", Tokens(100, 30, 60, 15, 0)),
        ("ollama", Tokens(100, 30)),
    ],
)
def test_thoughts_are_left_out_of_the_text_and_counted_in_the_usage(provider, tokens):
    reply = read(provider, getattr(replies, provider)())
    assert (reply.text, reply.tokens) == ('{"score": 4}', tokens)


@pytest.mark.parametrize(
    ("provider", "ending", "cause"),
    [
        ("openai", "length", "truncated"),
        ("openai", "content_filter", "filtered"),
        ("openai", "repetition", "truncated"),
        ("openai", "abort", "server_error"),
        ("openai", "error", "server_error"),
        ("openai", "tool_calls", "bad_response"),
        ("anthropic", "max_tokens", "truncated"),
        ("anthropic", "pause_turn", "truncated"),
        ("anthropic", "refusal", "refused"),
        ("anthropic", "model_context_window_exceeded", "context_overflow"),
        ("anthropic", "schema_enforcement_failed", "schema_failed"),
        ("gemini", "MAX_TOKENS", "truncated"),
        ("gemini", "CONTINUATION", "truncated"),
        ("gemini", "SAFETY", "filtered"),
        ("gemini", "RECITATION", "filtered"),
        ("gemini", "OTHER", "bad_response"),
        ("ollama", "length", "truncated"),
        ("ollama", None, "bad_response"),
        ("bedrock", "max_tokens", "truncated"),
        ("bedrock", "guardrail_intervened", "filtered"),
        ("bedrock", "content_filtered", "filtered"),
        ("bedrock", "malformed_model_output", "bad_response"),
        ("bedrock", "model_context_window_exceeded", "context_overflow"),
    ],
)
def test_a_complete_verdict_in_an_unfinished_reply_is_not_read_but_is_billed(provider, ending, cause):
    failure = read(provider, getattr(replies, provider)(ending, '{"score": 5} Wait, no'))
    assert (failure.cause, failure.tokens.input, failure.tokens.output) == (cause, 100, 30)


@pytest.mark.parametrize("text", ['{"score": 1', None])
def test_the_ending_is_checked_before_the_text(text):
    assert read("openai", replies.openai("length", text)).cause == "truncated"


def test_refusals_and_blocked_prompts():
    refusal = read("openai", replies.openai(text=None, refusal="I cannot help with that."))
    assert (refusal.cause, refusal.message) == ("refused", "I cannot help with that.")
    assert read("gemini", {"promptFeedback": {"blockReason": "SAFETY"}}).cause == "filtered"
    assert read("anthropic", replies.anthropic("refusal") | {"content": []}).cause == "refused"


def token(text, logprob=0.0, **others):
    top = [{"token": other, "logprob": value, "bytes": None} for other, value in others.items()]
    return {"token": text, "logprob": logprob, "bytes": list(text.encode()), "top_logprobs": top}


def test_only_possible_answers_keep_their_alternatives_at_byte_offsets():
    halves = [token("?") | {"bytes": part} for part in ([232, 169], [149])]
    tokens = [token("Thinking", A=-1), *halves, token("B", -0.5, A=-1.0, B=-0.5)]
    for reply in (
        read("openai", replies.openai(text="評B", logprobs=tokens)),
        read("ollama", replies.ollama(text="評B", logprobs=tokens)),
    ):
        assert reply.spelled.decode() == "Thinking評B"
        assert reply.choices == (Choice(11, "B", (("B", -0.5), ("A", -1.0))),)


def test_gemini_logprobs():
    chosen = [{"token": "点"}, {"token": "4", "logProbability": -0.5}]
    top = [{}, {"candidates": [chosen[1], {"token": "5", "logProbability": -1.0}]}]
    logprobs = {"chosenCandidates": chosen, "topCandidates": top}
    reply = read("gemini", replies.gemini(text="点4", logprobsResult=logprobs))
    assert reply.choices == (Choice(3, "4", (("4", -0.5), ("5", -1.0))),)


@pytest.mark.parametrize("logprobs", [[{"token": 4}], [token("4") | {"bytes": [999]}], "none"])
def test_broken_logprobs_do_not_lose_the_reply(logprobs):
    reply = read("openai", replies.openai(logprobs=logprobs))
    assert (reply.text, reply.spelled, reply.choices) == ('{"score": 4}', None, ())


NAMES = [
    "choices",
    "message",
    "content",
    "finish_reason",
    "logprobs",
    "candidates",
    "stop_reason",
    "stopReason",
    "usage",
    "token",
]
JSON = st.recursive(
    st.none() | st.integers() | st.sampled_from(["stop", "end_turn", "4"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(NAMES), inner, max_size=3),
)


@given(st.sampled_from(PROVIDERS), JSON)
def test_any_json_is_an_outcome_or_a_decoding_error(provider, body):
    try:
        outcome = read(provider, body)
    except UNDECODABLE:
        return
    assert isinstance(outcome, Reply | Failure)


@pytest.fixture
def replayed(server, public_data):
    def replay(name):
        path = public_data.parent / "server-replies" / f"llama_server_{name}.json"
        recorded = json.loads(path.read_text(encoding="utf-8"))
        server.answer = recorded["status"], recorded["response"]
        return send(judge_at(server))

    return replay


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("context_overflow", "context_overflow"),
        ("json_schema_truncated", "truncated"),
        ("logprobs", "truncated"),
        ("temp07_n2", "bad_request"),
    ],
)
def test_recorded_failures(replayed, server, name, cause):
    assert replayed(name).cause == cause
    assert len(server.received) == 1


def test_recorded_tokens_spell_a_fence_that_the_text_lacks(replayed):
    reply = replayed("logprobs_json_schema")
    assert reply.spelled.startswith(b"```json") and json.loads(reply.text)["score"] == 5
    assert reply.tokens == Tokens(input=60, output=29, cache_read=59)
    (score,) = reply.choices
    assert reply.spelled[: score.start + 1].endswith(b'"score": 5')
    assert len(score.alternatives) >= 15


def test_recorded_multibyte_tokens(replayed):
    reply = replayed("multibyte")
    assert reply.spelled.decode() == "評価: 4"
    assert [(choice.start, choice.token) for choice in reply.choices] == [(8, "4")]

"""Error responses become causes, with no secret in their messages."""

import email.utils
import json
import socket
import threading
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shinpan.providers.faults import http_failure
from tests.providers.sending import judge_at, send
from tests.support import wire_replies as replies
from tests.support.wire_replies import error
from tests.support.wire_server import WireServer


def claude(kind, message, **fields):
    return {"type": "error", "error": {"type": kind, "message": message, **fields}}


def exhausted(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "7s"}]
    return error("You exceeded your current quota, check your plan and billing.", code=429, details=details)


SPEND_LIMIT = {"error_code": "enforced_spend_limit_reached"}
FLAGGED = 'm requires moderation on OpenAI. Your input was flagged for "harassment"'
TOO_LONG = "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097. Given: 4200 and 500"


def from_upstream(raw, code=400):
    return error("Provider returned error", code=code, metadata={"raw": raw, "provider_name": "Other"})


FAULTS = [
    ("openai", 403, error(FLAGGED, code=403, metadata={"reasons": ["harassment"]}), "filtered"),
    ("openai", 403, error(TOO_LONG, type="invalid_request_error"), "context_overflow"),
    ("openai", 403, error("Key limit exceeded", code=403), "quota"),
    ("openai", 407, b"", "proxy_refused"),
    (
        "openai",
        400,
        from_upstream(json.dumps(error("No.", code="context_length_exceeded"))),
        "context_overflow",
    ),
    ("openai", 400, from_upstream(error("No.", code="content_filter")), "filtered"),
    ("openai", 400, from_upstream("prompt is too long"), "context_overflow"),
    ("openai", 200, from_upstream("Slow down.", code=429), "rate_limited"),
    ("openai", 400, b"invalid value\n5", "bad_request"),
    ("openai", 400, error("Too long.", code="context_length_exceeded"), "context_overflow"),
    ("openai", 400, {"message": "This model's maximum context length is 8192"}, "context_overflow"),
    ("openai", 500, error("the request exceeds the available context size"), "context_overflow"),
    ("openai", 401, error("Incorrect API key provided", code="invalid_api_key"), "bad_key"),
    ("openai", 403, error("Project has no access to model m", code="model_not_found"), "unknown_model"),
    ("openai", 404, error("The model does not exist"), "unknown_model"),
    ("openai", 408, b"", "timeout"),
    ("openai", 409, b"", "server_error"),
    (
        "openai",
        429,
        error("Rate limit reached on tokens per min", code="rate_limit_exceeded"),
        "rate_limited",
    ),
    ("openai", 429, error("Spent.", type="insufficient_quota", code="credit_balance_exhausted"), "quota"),
    ("openai", 429, error("Not active.", code="billing_not_active"), "quota"),
    ("openai", 502, b"<html>Bad gateway</html>", "server_error"),
    ("openai", 200, b"<html>\xff Sign in</html>", "bad_response"),
    ("openai", 200, error("Upstream failed"), "server_error"),
    ("openai", 200, {"choices": []}, "bad_response"),
    ("openai", 200, b'{"a":' * 100_000, "bad_response"),
    ("azure", 400, error("The prompt was filtered.", code="content_filter", param="prompt"), "filtered"),
    ("azure", 404, error("No such deployment.", code="DeploymentNotFound"), "unknown_model"),
    (
        "anthropic",
        400,
        claude("invalid_request_error", "prompt is too long: 250000 tokens"),
        "context_overflow",
    ),
    (
        "anthropic",
        400,
        claude("invalid_request_error", "You have reached your specified API usage limits."),
        "quota",
    ),
    ("anthropic", 402, claude("billing_error", "Pay."), "quota"),
    ("anthropic", 429, claude("rate_limit_error", "Limit.", details=SPEND_LIMIT), "quota"),
    ("anthropic", 429, claude("rate_limit_error", "Slow down."), "rate_limited"),
    ("anthropic", 413, claude("request_too_large", "Too large."), "context_overflow"),
    ("anthropic", 529, claude("overloaded_error", "Overloaded"), "server_error"),
    ("gemini", 400, [error("Bad.", code=400, details=[{"reason": "API_KEY_INVALID"}])], "bad_key"),
    ("gemini", 400, error("The input token count (9) exceeds the maximum"), "context_overflow"),
    ("gemini", 429, exhausted("GenerateRequestsPerMinutePerProjectPerModel"), "rate_limited"),
    ("gemini", 429, exhausted("GenerateRequestsPerDayPerProjectPerModel"), "quota"),
    ("ollama", 400, {"error": "the input length exceeds the context length"}, "context_overflow"),
    ("ollama", 404, {"error": "model 'm' not found"}, "unknown_model"),
    ("ollama", 503, {"error": "server busy, please try again"}, "server_error"),
    ("bedrock", 400, {"message": "The provided model identifier is invalid."}, "unknown_model"),
    ("bedrock", 400, {"message": "Input is too long for requested model."}, "context_overflow"),
    ("bedrock", 403, {"Message": "The security token is invalid."}, "bad_key"),
    ("bedrock", 424, {"message": "The model failed."}, "server_error"),
    ("bedrock", 429, {"message": "Too many requests, please wait."}, "rate_limited"),
    ("bedrock", 429, {"message": "Too many tokens per day, please wait."}, "quota"),
]


@pytest.mark.parametrize(("provider", "status", "body", "cause"), FAULTS, ids=range(len(FAULTS)))
def test_documented_errors(server, provider, status, body, cause):
    server.answer = status, body
    assert send(judge_at(server, provider), top_logprobs=0).cause == cause
    assert len(server.received) == 1


@pytest.mark.parametrize(
    ("headers", "body", "seconds"),
    [
        ({"Retry-After": "2"}, {}, 2),
        ({"Retry-After": "2", "retry-after-ms": "1500"}, {}, 1.5),
        ({"x-amz-retry-after": "250"}, {}, 0.25),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, {}, 0),
        ({"Retry-After": "nan"}, {}, None),
        ({"Retry-After": "soon"}, {}, None),
        ({}, exhausted("PerMinute"), 7),
    ],
)
def test_the_delay_that_a_server_asks_for(server, headers, body, seconds):
    server.answer = 429, body, headers
    assert send(judge_at(server)).retry_after == seconds


def test_a_delay_given_as_a_date():
    headers = {"Retry-After": email.utils.formatdate(time.time() + 3600, usegmt=True)}
    assert http_failure(429, b"", headers, ()).retry_after == pytest.approx(3600, abs=60)


@given(st.integers(100, 599), st.binary(), st.text())
def test_any_error_gives_one_short_printable_line(status, body, delay):
    message = http_failure(status, b"\x1b[2J\n" + body * 50, {"Retry-After": delay}, ()).message
    assert len(message) <= 400 and "\x1b" not in message and "\n" not in message


def test_hangs_hang_ups_and_closed_ports(server):
    released = threading.Event()
    server.answer = lambda received: released.wait() and None
    assert send(judge_at(server, timeout=0.05)).cause == "timeout"
    released.set()
    assert send(judge_at(server)).cause == "connection"
    server.answer = 200, b'{"choices', {"Content-Length": "99", "Connection": "close"}
    assert send(judge_at(server)).cause == "connection"
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert send(judge_at(server, base_url=closed)).cause == "connection"


@pytest.mark.parametrize("status", [200, 500])
def test_a_huge_reply_is_given_up(server, monkeypatch, status):
    monkeypatch.setattr("shinpan.providers.http.REPLY_LIMIT", 2**20)
    server.answer = status, replies.openai(text="x" * 2**21)
    failure = send(judge_at(server))
    assert (failure.cause, failure.message) == ("bad_response", "The reply is larger than 1 MiB.")


def test_a_redirect_is_not_followed(server):
    with WireServer(replies.openai()) as other:
        server.answer = 307, b"", {"Location": other.url}
        failure = send(judge_at(server))
    assert other.received == []
    assert failure.cause == "unknown_model" and "base_url" in failure.message


@pytest.mark.parametrize("status", [200, 401])
@pytest.mark.parametrize("padding", [0, 370])
def test_an_echoed_key_is_redacted(server, monkeypatch, status, padding):
    monkeypatch.setenv("TEAM_JUDGE", "k3y-0123456789abcdef")
    server.answer = lambda received: (status, error("." * padding + received.headers["Authorization"]))
    message = send(judge_at(server, api_key_env="TEAM_JUDGE")).message
    assert "Bearer" in message and "k3y" not in message


def test_credentials_in_the_url_are_sent_and_redacted(server):
    server.answer = lambda got: (
        401,
        error(f"{got.headers['Authorization']} {got.path} p@ss-word sk-ab***wxyz"),
    )
    url = server.url.replace("//", "//team:p%40ss-word@") + "/v1?api_key=0123456789"
    message = send(judge_at(server, base_url=url)).message
    assert (
        message == "HTTP 401: Basic [redacted] /v1/chat/completions?api_key=[redacted] [redacted] [redacted]"
    )
    assert server.received[0].headers["Authorization"] == "Basic dGVhbTpwQHNzLXdvcmQ="

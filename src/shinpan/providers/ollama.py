"""Ollama's native chat API. Unlike its /v1, it can be told to refuse a prompt instead of cutting it."""

import re

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from shinpan.calls import Outcome, Reply, Request, Tokens
from shinpan.providers.http import BEARER, Endpoint, find_endpoint
from shinpan.providers.spec import Steps
from shinpan.providers.step_downs import AS_WRITTEN
from shinpan.providers.wire import (
    ABSENT,
    Body,
    WireSpec,
    model_name,
    unfinished,
    with_logprobs,
    without_unset,
)
from shinpan.suite.models import Model

_PORT = 11434
_HOSTED = re.compile(r"\s*(https?://)?([\w-]+\.)*ollama\.com([:/]|\s*$)", re.IGNORECASE)


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    if base_url and "://" not in base_url and _HOSTED.match(base_url):
        base_url = f"https://{base_url}"
    elif base_url and "://" not in base_url:  # as OLLAMA_HOST is usually written
        base_url = f"http://{base_url}{'' if ':' in base_url else f':{_PORT}'}"
    found = find_endpoint(
        model, base_url, f"http://127.0.0.1:{_PORT}", {"OLLAMA_API_KEY": BEARER}, needs_key=False
    )
    return found.without_suffix("/v1").without_suffix("/api")


def body(request: Request, steps: Steps) -> Body:
    may_cut = None if AS_WRITTEN in steps else False
    return without_unset(
        model=model_name(request),
        messages=request.messages,
        stream=False,
        truncate=may_cut,
        shift=may_cut,  # or a long reply would push the start of the prompt out of the window
        format=Raw(request.schema) if request.schema else None,
        logprobs=bool(request.top_logprobs) or None,
        top_logprobs=request.top_logprobs or None,
        options=without_unset(temperature=request.temperature, num_predict=request.max_tokens),
    )


class _ChatMessage(Struct):
    content: str = ""


class _ChatResponse(Struct):
    message: _ChatMessage
    done_reason: str | None = None
    model: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    logprobs: Raw = ABSENT


def read(content: bytes) -> Outcome:
    response = msgspec.json.decode(content, type=_ChatResponse)
    tokens = Tokens(input=response.prompt_eval_count, output=response.eval_count)
    if response.done_reason != "stop":
        return unfinished(response.done_reason, {"length": "truncated"}, tokens, response.message.content)
    reply = Reply(text=response.message.content, tokens=tokens, served_by=response.model)
    return with_logprobs(reply, response.logprobs)


def reinterpret(model: Model, outcome: Outcome) -> Outcome:
    """Blame the window for a judge's reply that was cut off though its length had no limit."""
    has_limit = model.max_tokens or "num_predict" in model.parameters.get("options", ())
    if isinstance(outcome, Reply) or outcome.cause != "truncated" or has_limit or model.is_system:
        return outcome
    said = f"The window (`num_ctx`) was full after {outcome.tokens.input + outcome.tokens.output:,} tokens."
    return replace(outcome, cause="context_overflow", message=said)


def is_free(model_name: str, base_url: str | None) -> bool:
    return not (model_name.endswith("cloud") or _HOSTED.match(base_url or ""))


SPEC = WireSpec(
    endpoint,
    lambda model: "/api/chat",
    body,
    read,
    reinterpret,
    url_variable="OLLAMA_HOST",
    own_address=f"127.0.0.1:{_PORT}",
    is_free=is_free,
)

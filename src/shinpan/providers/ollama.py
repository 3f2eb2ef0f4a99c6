"""Ollama's native chat API. Unlike its /v1, it can be told to refuse a prompt instead of cutting it."""

import msgspec
from msgspec import Raw, Struct

from shinpan.calls import Outcome, Reply, Request, Tokens
from shinpan.providers.endpoint import BEARER, Endpoint, find_endpoint
from shinpan.providers.logprobs import ABSENT, with_logprobs
from shinpan.providers.step_downs import Steps
from shinpan.providers.wire import Body, Wire, given, model_name, unfinished
from shinpan.suite.models import Judge

PORT = 11434


def endpoint(judge: Judge) -> Endpoint:
    if (host := judge.base_url) and "://" not in host:  # as OLLAMA_HOST is usually written
        judge = judge.model_copy(update={"base_url": f"http://{host}{'' if ':' in host else f':{PORT}'}"})
    found = find_endpoint(judge, f"http://127.0.0.1:{PORT}", {"OLLAMA_API_KEY": BEARER}, needs_key=False)
    return found.without_suffix("/v1")


def body(request: Request, steps: Steps) -> Body:
    return given(
        model=model_name(request),
        messages=request.messages,
        stream=False,
        truncate=False,
        shift=False,  # or a long reply would push the start of the prompt out of the window
        format=Raw(request.schema) if request.schema else None,
        logprobs=bool(request.top_logprobs) or None,
        top_logprobs=request.top_logprobs or None,
        options=given(temperature=request.temperature, num_predict=request.max_tokens),
    )


class _Message(Struct):
    content: str = ""


class _Response(Struct):
    message: _Message
    done_reason: str | None = None
    model: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0
    logprobs: Raw = ABSENT


def read(content: bytes) -> Outcome:
    response = msgspec.json.decode(content, type=_Response)
    tokens = Tokens(input=response.prompt_eval_count, output=response.eval_count)
    if response.done_reason != "stop":
        return unfinished(response.done_reason, {"length": "truncated"}, tokens)
    reply = Reply(text=response.message.content, tokens=tokens, served_by=response.model)
    return with_logprobs(reply, response.logprobs)


WIRE = Wire(endpoint, lambda judge: "/api/chat", body, read, "OLLAMA_HOST")

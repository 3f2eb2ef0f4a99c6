"""OpenAI's chat completions, which vLLM, llama.cpp and many others also speak."""

import os
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from shinpan.calls import Cause, Failure, Outcome, Reply, Request, Tokens
from shinpan.providers.endpoint import BEARER, Endpoint, find_endpoint
from shinpan.providers.logprobs import ABSENT, with_logprobs
from shinpan.providers.secrets import safe_message
from shinpan.providers.step_downs import Steps
from shinpan.providers.wire import Body, Wire, given, model_name, unfinished
from shinpan.suite.models import Judge

_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_FINISHED = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", None}
_ENDINGS: dict[str, Cause] = {
    "length": "truncated",
    "repetition": "truncated",
    "model_length": "context_overflow",
    "content_filter": "filtered",
    "abort": "server_error",
    "error": "server_error",
}


def endpoint(judge: Judge) -> Endpoint:
    found = find_endpoint(judge, "https://api.openai.com/v1", {"OPENAI_API_KEY": BEARER})
    account = {header: os.environ[name] for name, header in _ACCOUNT_HEADERS.items() if os.environ.get(name)}
    return found.with_headers(account)


def body(request: Request, steps: Steps) -> Body:
    fields: Body = {"model": model_name(request), "messages": request.messages}
    if request.temperature is not None:
        fields["temperature"] = request.temperature
    if request.max_tokens is not None:
        # Some compatible servers ignore the newer name without a word, so they get the older one first.
        hosted = request.base_url is None or request.model.startswith("azure:")
        newer = hosted != ("other_max_tokens" in steps)
        fields["max_completion_tokens" if newer else "max_tokens"] = request.max_tokens
    if request.top_logprobs:
        fields |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if request.schema:
        schema = given(name="judgment", strict=True, schema=Raw(request.schema))
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


class _Details(Struct, frozen=True):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None


class _Part(Struct):
    text: str = ""


class _Message(Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Logprobs(Struct):
    content: Raw = ABSENT


class _Choice(Struct):
    message: _Message = msgspec.field(default_factory=_Message)
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    model: str | None = None
    usage: _Usage | None = None


_COMPLETION = msgspec.json.Decoder(_Completion)


def read(content: bytes) -> Outcome:
    completion = _COMPLETION.decode(content)
    choice, tokens = completion.choices[0], _tokens(completion.usage or _Usage())
    if choice.finish_reason not in _FINISHED:
        return unfinished(choice.finish_reason, _ENDINGS, tokens)
    if choice.message.refusal:
        return Failure("refused", safe_message(choice.message.refusal, ()), tokens=tokens)
    parts = choice.message.content or ""
    text = parts if isinstance(parts, str) else "".join(part.text for part in parts)
    if not text and choice.finish_reason is None:
        return unfinished(None, _ENDINGS, tokens)
    reply = Reply(text=text, tokens=tokens, served_by=completion.model)
    return with_logprobs(reply, choice.logprobs.content) if choice.logprobs else reply


def _tokens(usage: _Usage) -> Tokens:
    prompt = usage.prompt_tokens_details or _Details()
    return Tokens(
        input=usage.prompt_tokens or 0,
        output=usage.completion_tokens or 0,
        cache_read=prompt.cached_tokens or 0,
        cache_write=prompt.cache_write_tokens or 0,
        reasoning=(usage.completion_tokens_details or _Details()).reasoning_tokens or 0,
    )


WIRE = Wire(endpoint, lambda judge: "/chat/completions", body, read, "OPENAI_BASE_URL")

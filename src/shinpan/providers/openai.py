"""OpenAI's chat completions and batches. Azure, vLLM, llama.cpp and many others speak the same protocol."""

import dataclasses
import io
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated
from urllib.parse import unquote

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace
from yarl import URL

from shinpan.calls import Cause, Failure, Outcome, Reply, Request, Tokens, tokens_in
from shinpan.errors import InputError
from shinpan.providers import responses
from shinpan.providers.http import BEARER, Endpoint, find_endpoint, path_part
from shinpan.providers.secrets import safe_message
from shinpan.providers.spec import Steps
from shinpan.providers.step_downs import RESPONSES
from shinpan.providers.wire import (
    ABSENT,
    EXPIRED,
    BatchApi,
    BatchEnd,
    BatchError,
    Body,
    ResponsesApi,
    TextPart,
    WireSpec,
    model_name,
    read_id,
    text_of,
    unfinished,
    with_logprobs,
    without_unset,
)
from shinpan.suite.models import Model

_TIER_MULTIPLES = {"flex": 0.5, "priority": 2.0, "fast": 2.0}
AZURE_API_VERSION = "2025-04-01-preview"

_ACCOUNT_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}
_EXPLICIT = {"mode": "explicit"}
_GPT_VERSION = re.compile(r"\bgpt-?(\d)(?:\.(\d+))?(?!\d)", re.IGNORECASE)  # Azure writes 3.5 as 35
_NAMES_RESPONSES = re.compile(r"/responses/?(\?|\s*$)")

_AZURE_KEYS = {"AZURE_OPENAI_API_KEY": ("api-key", ""), "AZURE_OPENAI_AD_TOKEN": BEARER}
_AZURE_PATH = re.compile(r"/openai(/v1|/deployments/[^/]+)?$")

_FINISHED = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", None}
_STOP_CAUSES: dict[str, Cause] = {
    "length": "truncated",
    "repetition": "truncated",
    "model_length": "context_overflow",
    "content_filter": "filtered",
    "abort": "server_error",
    "error": "server_error",
}


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    found = find_endpoint(model, base_url, "https://api.openai.com/v1", {"OPENAI_API_KEY": BEARER})
    account = {header: os.environ[name] for name, header in _ACCOUNT_HEADERS.items() if os.environ.get(name)}
    return found.with_headers(account)


def body(request: Request, steps: Steps, *, always_hosted: bool = False) -> Body:
    fields = without_unset(
        model=model_name(request), messages=request.messages, temperature=request.temperature
    )
    if request.max_tokens is not None:
        # Some compatible servers ignore the newer name without a word, so they get the older one first.
        hosted = always_hosted or request.base_url is None
        newer = hosted != ("other_max_tokens" in steps)
        fields["max_completion_tokens" if newer else "max_tokens"] = request.max_tokens
    if request.instructions and _bills_cache_writes(request.model) and "no_prompt_cache" not in steps:
        # Left alone, it would also write each case's text to the cache, which nothing reads again.
        shared = {"type": "text", "text": request.instructions, "prompt_cache_breakpoint": _EXPLICIT}
        fields["messages"] = [{"role": "system", "content": [shared]}, *request.messages[1:]]
        fields["prompt_cache_options"] = _EXPLICIT
    if request.top_logprobs:
        fields |= {"logprobs": True, "top_logprobs": request.top_logprobs}
    if request.schema:
        schema = without_unset(name="judgment", strict=True, schema=Raw(request.schema))
        fields["response_format"] = {"type": "json_schema", "json_schema": schema}
    return fields


def _bills_cache_writes(model: str) -> bool:
    """Say whether the model is GPT-5.6 or later. Older ones cache for free, and refuse the marks."""
    version = _GPT_VERSION.search(model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


class _CompletionMessage(Struct):
    content: str | list[TextPart] | None = None
    refusal: str | None = None


class _ChoiceLogprobs(Struct):
    content: Raw = ABSENT


class _CompletionChoice(Struct):
    message: _CompletionMessage = msgspec.field(default_factory=_CompletionMessage)
    finish_reason: str | None = None
    logprobs: _ChoiceLogprobs | None = None


class _Completion(Struct):
    choices: Annotated[list[_CompletionChoice], Meta(min_length=1)]
    model: str | None = None
    usage: object = None


_COMPLETION = msgspec.json.Decoder(_Completion)


def read(content: bytes) -> Outcome:
    completion = _COMPLETION.decode(content)
    choice, tokens = completion.choices[0], tokens_in(completion.usage) or Tokens()
    parts = choice.message.content or ""
    text = parts if isinstance(parts, str) else text_of(parts)
    if choice.finish_reason not in _FINISHED:
        return unfinished(choice.finish_reason, _STOP_CAUSES, tokens, text)
    if refusal := choice.message.refusal:
        return Failure("refused", safe_message(refusal, ()), tokens=tokens, text=refusal)
    if not text and choice.finish_reason is None:
        return unfinished(None, _STOP_CAUSES, tokens, text)
    reply = Reply(text=text, tokens=tokens, served_by=completion.model)
    return with_logprobs(reply, choice.logprobs.content) if choice.logprobs else reply


class _BatchErrors(Struct):
    data: list[BatchError] | None = None


class _OpenAIBatch(Struct):
    status: str
    output_file_id: str | None = None
    error_file_id: str | None = None
    errors: _BatchErrors | None = None


class _LineResponse(Struct):
    status_code: int
    body: Raw = ABSENT


class _OpenAILine(Struct):
    custom_id: str
    response: _LineResponse | None = None
    error: BatchError | None = None


class OpenAIBatches(BatchApi):
    max_requests = 50_000
    max_bytes = 199_000_000

    def entry(self, custom_id: str, body: bytes, steps: Steps) -> bytes:
        url = "/v1/responses" if RESPONSES in steps else "/v1/chat/completions"
        fields = {"custom_id": custom_id, "method": "POST", "url": url, "body": Raw(body)}
        return msgspec.json.encode(fields).replace(b"\n", b" ") + b"\n"

    async def submit(self, entries: list[bytes]) -> str | Failure:
        from aiohttp import FormData

        form = FormData({"purpose": "batch"})
        form.add_field("file", io.BytesIO(b"".join(entries)), filename="shinpan.jsonl")
        file_id = await self.connection.call(self._url("/files"), read_id, form)
        if isinstance(file_id, Failure):
            return file_id
        url = msgspec.json.decode(entries[0])["url"]
        batch = {"input_file_id": file_id, "endpoint": url, "completion_window": "24h"}
        return await self.connection.call(self._url("/batches"), read_id, msgspec.json.encode(batch))

    async def poll(self, batch_id: str) -> BatchEnd | Failure | None:
        return await self.connection.call(self._url(f"/batches/{path_part(batch_id)}"), self._read_status)

    def _read_status(self, content: bytes) -> BatchEnd | None:
        batch = msgspec.json.decode(content, type=_OpenAIBatch)
        if batch.status == "failed":
            error = batch.errors.data[0] if batch.errors and batch.errors.data else BatchError()
            failure = self._failure(400, error)
            is_full = error.code == "token_limit_exceeded"
            return BatchEnd((), replace(failure, cause="queue_full") if is_full else failure)
        if batch.status not in ("completed", "expired", "cancelled"):
            return None
        files = filter(None, [batch.output_file_id, batch.error_file_id])
        return BatchEnd(tuple(self._url(f"/files/{path_part(file)}/content") for file in files))

    def result(self, line: bytes, read: Callable[[bytes], Outcome]) -> tuple[str, Outcome]:
        item = msgspec.json.decode(line, type=_OpenAILine)
        if item.response is None:
            expired = item.error is None or item.error.code in ("batch_expired", "batch_cancelled")
            return item.custom_id, EXPIRED if expired else self._failure(500, item.error)
        if item.response.status_code != 200:
            return item.custom_id, self._failure(item.response.status_code, item.response.body)
        return item.custom_id, self.connection.outcome(read, bytes(item.response.body))


SPEC = WireSpec(
    endpoint,
    lambda model: "/chat/completions",
    body,
    read,
    url_variable="OPENAI_BASE_URL",
    priced_as="openai",
    usual_judges=("gpt-6.2-sol", "gpt-6.1-sol", "gpt-6.1-terra"),
    tier_multiples=_TIER_MULTIPLES,
    marks_cache=_bills_cache_writes,
    batch_api=OpenAIBatches,
    responses=ResponsesApi(lambda endpoint: endpoint.url("/responses"), responses.from_chat, responses.read),
    initial_step_downs=lambda model: frozenset(
        [RESPONSES] if _NAMES_RESPONSES.search(model.base_url or "") else []
    ),
)


def _azure_endpoint(model: Model, base_url: str | None) -> Endpoint:
    if base_url is None:
        raise InputError(
            f"The {model.role} {model.model} needs its resource's address. Set AZURE_OPENAI_ENDPOINT or the "
            "judge's `base_url`, as in https://my-resource.openai.azure.com."
        )
    found = find_endpoint(model, base_url, base_url, _AZURE_KEYS)
    path = found.base.raw_path.rstrip("/")
    root, api = (path[: given.start()], given[1]) if (given := _AZURE_PATH.search(path)) else (path, None)
    found = found.at(f"{root}/openai")
    if api == "/v1":  # it has no versions or deployment paths
        return found.below(api)
    version = found.base.query.get("api-version") or os.environ.get("OPENAI_API_VERSION") or AZURE_API_VERSION
    # As in the SDK, a deployment in the address goes before the model's name.
    deployment = found.url(api or f"/deployments/{path_part(model.model_name)}")
    return dataclasses.replace(found, base=deployment.update_query({"api-version": version}))


def _deployment_in(base_url: str) -> str | None:
    found = re.search(r"/openai/deployments/([^/?]+)", base_url)
    return unquote(found[1]) if found else None


def _azure_responses_url(endpoint: Endpoint) -> URL:
    """Leave the deployment out: that API belongs to the resource, and goes by the body's `model`."""
    return endpoint.at(re.sub(r"/deployments/[^/]+$", "", endpoint.base.raw_path) + "/responses").base


AZURE_SPEC = WireSpec(
    _azure_endpoint,
    SPEC.path,
    partial(body, always_hosted=True),
    read,
    url_variable="AZURE_OPENAI_ENDPOINT",
    priced_as="azure",
    tier_multiples=_TIER_MULTIPLES,
    marks_cache=_bills_cache_writes,
    responses=ResponsesApi(_azure_responses_url, responses.from_chat, responses.read, _deployment_in),
)

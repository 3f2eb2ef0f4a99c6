"""Anthropic's Messages API and its batches. It takes no temperature and gives no logprobs."""

import functools
from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from shinpan.calls import Cause, Failure, Outcome, Reply, Request, Tokens, tokens_in
from shinpan.providers.http import BEARER, Endpoint, find_endpoint, path_part
from shinpan.providers.spec import Steps
from shinpan.providers.wire import (
    ABSENT,
    EXPIRED,
    BatchApi,
    BatchEnd,
    BatchError,
    Body,
    TextPart,
    WireSpec,
    model_name,
    read_id,
    text_of,
    unfinished,
)
from shinpan.suite.models import Model

API_VERSION = "2026-10-21"
MAX_TOKENS = 16_000  # the API requires a limit, and thinking counts against it
_OLDER_MAX_TOKENS = 4096

_KEYS = {"ANTHROPIC_API_KEY": BEARER, "ANTHROPIC_AUTH_TOKEN": BEARER}
_BOUNDS = {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}
_STOP_CAUSES: dict[str, Cause] = {
    "max_tokens": "truncated",
    "pause_turn": "truncated",
    "refusal": "refused",
    "schema_enforcement_failed": "schema_failed",
    "model_context_window_exceeded": "context_overflow",
}
_BATCHES = "/v1/messages/batches"
_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
}


def endpoint(model: Model, base_url: str | None) -> Endpoint:
    found = find_endpoint(model, base_url, "https://api.anthropic.com", _KEYS)
    return found.without_suffix("/v1").with_headers({"anthropic-version": API_VERSION})


def body(request: Request, steps: Steps) -> Body:
    fields: Body = {
        "model": model_name(request),
        "max_tokens": request.max_tokens
        or (_OLDER_MAX_TOKENS if "other_max_tokens" in steps else MAX_TOKENS),
        "messages": [{"role": role, "content": text} for role, text in request.dialogue],
    }
    if request.instructions:
        cached = {} if "no_prompt_cache" in steps else {"cache_control": {"type": "ephemeral"}}
        fields["system"] = [{"type": "text", "text": request.instructions, **cached}]
    if request.schema:
        schema = Raw(without_bounds(request.schema))
        fields["output_config"] = {"format": {"type": "json_schema", "schema": schema}}
    return fields


@functools.lru_cache(maxsize=64)
def without_bounds(schema: str) -> str:
    """Move a schema's bounds into its descriptions, since Claude refuses them."""
    return msgspec.json.encode(_bounds_as_text(msgspec.json.decode(schema))).decode()


def _bounds_as_text(schema: Body) -> Body:
    kept = {name: value for name, value in schema.items() if name not in _BOUNDS}
    if bounds := ", ".join(f"{name}: {value}" for name, value in schema.items() if name in _BOUNDS):
        kept["description"] = f"{schema.get('description', '')}\n\n{{{bounds}}}".lstrip()
    if isinstance(properties := schema.get("properties"), dict):
        kept["properties"] = {name: _bounds_as_text(part) for name, part in properties.items()}
    if isinstance(items := schema.get("items"), dict):
        kept["items"] = _bounds_as_text(items)
    return kept


class _MessageResponse(Struct):
    content: list[TextPart]
    stop_reason: str | None = None
    model: str | None = None
    usage: object = None


def read(content: bytes) -> Outcome:
    message = msgspec.json.decode(content, type=_MessageResponse)
    tokens = tokens_in(message.usage) or Tokens()
    text = text_of(message.content)
    if message.stop_reason not in ("end_turn", "stop_sequence"):
        return unfinished(message.stop_reason, _STOP_CAUSES, tokens, text)
    return Reply(text=text, tokens=tokens, served_by=message.model)


class _AnthropicBatch(Struct):
    processing_status: str


class _ErrorResponse(Struct):
    error: BatchError


class _LineResult(Struct):
    type: str
    message: Raw = ABSENT
    error: _ErrorResponse | None = None


class _AnthropicLine(Struct):
    custom_id: str
    result: _LineResult


class AnthropicBatches(BatchApi):
    max_requests = 100_000
    max_bytes = 255_000_000

    def entry(self, custom_id: str, body: bytes, steps: Steps) -> bytes:
        return msgspec.json.encode({"custom_id": custom_id, "params": Raw(body)})

    async def submit(self, entries: list[bytes]) -> str | Failure:
        batch = msgspec.json.encode({"requests": [Raw(entry) for entry in entries]})
        return await self.connection.call(self._url(_BATCHES), read_id, batch)

    async def poll(self, batch_id: str) -> BatchEnd | Failure | None:
        path = f"{_BATCHES}/{path_part(batch_id)}"

        def read_status(content: bytes) -> BatchEnd | None:
            ended = msgspec.json.decode(content, type=_AnthropicBatch).processing_status == "ended"
            # The batch also names a `results_url`, but the key goes to no address that a reply chose.
            return BatchEnd((self._url(f"{path}/results"),)) if ended else None

        return await self.connection.call(self._url(path), read_status)

    def result(self, line: bytes, read: Callable[[bytes], Outcome]) -> tuple[str, Outcome]:
        item = msgspec.json.decode(line, type=_AnthropicLine)
        if item.result.type == "succeeded":
            return item.custom_id, self.connection.outcome(read, bytes(item.result.message))
        if item.result.error is None:
            return item.custom_id, EXPIRED
        error = item.result.error.error
        return item.custom_id, self._failure(_ERROR_STATUSES.get(error.type or "", 500), error)


SPEC = WireSpec(
    endpoint,
    lambda model: "/v1/messages",
    body,
    read,
    url_variable="ANTHROPIC_BASE_URL",
    priced_as="anthropic",
    usual_judges=("claude-sonnet-5-5", "claude-opus-5-5"),
    marks_cache=lambda model: True,
    batch_api=AnthropicBatches,
    # The API has no temperature, and a user who set one should hear of it.
    initial_step_downs=lambda model: frozenset([] if model.temperature is None else ["no_temperature"]),
)

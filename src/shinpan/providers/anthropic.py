"""Anthropic's Messages API. It takes no temperature and gives no logprobs."""

import functools

import msgspec
from msgspec import Raw, Struct

from shinpan.calls import Cause, Outcome, Reply, Request, Tokens
from shinpan.providers.endpoint import BEARER, Endpoint, find_endpoint
from shinpan.providers.step_downs import Steps
from shinpan.providers.wire import Body, Wire, model_name, unfinished
from shinpan.suite.models import Judge

API_VERSION = "2026-10-21"
MAX_TOKENS = 16_000  # the API requires a limit, and thinking counts against it
OLDER_MAX_TOKENS = 4096

_KEYS = {"ANTHROPIC_API_KEY": BEARER, "ANTHROPIC_AUTH_TOKEN": BEARER}
_BOUNDS = {"minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems", "uniqueItems"}
_ENDINGS: dict[str, Cause] = {
    "max_tokens": "truncated",
    "pause_turn": "truncated",
    "refusal": "refused",
    "model_context_window_exceeded": "context_overflow",
}


def endpoint(judge: Judge) -> Endpoint:
    found = find_endpoint(judge, "https://api.anthropic.com", _KEYS)
    return found.without_suffix("/v1").with_headers({"anthropic-version": API_VERSION})


def body(request: Request, steps: Steps) -> Body:
    fields: Body = {
        "model": model_name(request),
        "max_tokens": request.max_tokens or (OLDER_MAX_TOKENS if "other_max_tokens" in steps else MAX_TOKENS),
        "messages": [{"role": "user", "content": request.case_text}],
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
    """Claude refuses bounds in a schema, so they move into descriptions."""
    return msgspec.json.encode(_described(msgspec.json.decode(schema))).decode()


def _described(schema: Body) -> Body:
    kept = {name: value for name, value in schema.items() if name not in _BOUNDS}
    if bounds := ", ".join(f"{name}: {value}" for name, value in schema.items() if name in _BOUNDS):
        kept["description"] = f"{schema.get('description', '')}\n\n{{{bounds}}}".lstrip()
    if isinstance(properties := schema.get("properties"), dict):
        kept["properties"] = {name: _described(part) for name, part in properties.items()}
    if isinstance(items := schema.get("items"), dict):
        kept["items"] = _described(items)
    return kept


class _Block(Struct):
    text: str = ""  # thinking blocks have none


class _OutputDetails(Struct):
    thinking_tokens: int = 0


class _Usage(Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _OutputDetails | None = None


class _Message(Struct):
    content: list[_Block]
    stop_reason: str | None = None
    model: str | None = None
    usage: _Usage = msgspec.field(default_factory=_Usage)


def read(content: bytes) -> Outcome:
    message = msgspec.json.decode(content, type=_Message)
    usage = message.usage
    cache_read, cache_write = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    tokens = Tokens(
        input=usage.input_tokens + cache_read + cache_write,
        output=usage.output_tokens,
        cache_read=cache_read,
        cache_write=cache_write,
        reasoning=(usage.output_tokens_details or _OutputDetails()).thinking_tokens,
    )
    if message.stop_reason not in ("end_turn", "stop_sequence"):
        return unfinished(message.stop_reason, _ENDINGS, tokens)
    return Reply(
        text="".join(block.text for block in message.content), tokens=tokens, served_by=message.model
    )


WIRE = Wire(endpoint, lambda judge: "/v1/messages", body, read, "ANTHROPIC_BASE_URL")

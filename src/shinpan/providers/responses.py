"""OpenAI's Responses API, for the models that refuse chat completions."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from shinpan.calls import Cause, Failure, Outcome, Reply, Tokens, tokens_in
from shinpan.providers.secrets import safe_message
from shinpan.providers.wire import ABSENT, Body, unfinished, with_logprobs, without_unset

_STOP_CAUSES: dict[str, Cause] = {
    "max_output_tokens": "truncated",
    "max_messages": "truncated",
    "reasoning_deadline_exceeded": "truncated",
    "content_filter": "filtered",
}


def from_chat(chat: dict[str, Any]) -> Body:
    """Translate a chat completion's body. Fields that are in the Responses API's words already are kept."""
    rest = dict(chat)
    limits = [rest.pop(name, None) for name in ("max_tokens", "max_completion_tokens")]
    text = without_unset(
        format=_flat(rest.pop("response_format", None)), verbosity=rest.pop("verbosity", None)
    )
    ours = without_unset(
        input=[_message(each) for each in rest.pop("messages")],
        store=False,  # as with chat completions; here the default is to keep every call
        max_output_tokens=next(filter(None, limits), None),
        include=["message.output_text.logprobs"] if rest.pop("logprobs", None) else None,
        reasoning=without_unset(effort=rest.pop("reasoning_effort", None)) | rest.pop("reasoning", {}),
        text=text | rest.pop("text", {}),
        tools=[_tool(each) for each in rest.pop("tools", ())] or None,
        tool_choice=_flat(rest.pop("tool_choice", None)),
    )
    return ours | rest


def _message(message: dict[str, Any]) -> Body:
    if isinstance(message["content"], str):
        return message
    return message | {"content": [part | {"type": "input_text"} for part in message["content"]]}


def _tool(tool: Any) -> object:
    """Flatten a tool, and keep it lax: unlike chat completions, this API is strict by default."""
    is_nested = isinstance(tool, dict) and isinstance(tool.get("function"), dict)
    return {"strict": False, **_flat(tool)} if is_nested else _flat(tool)


def _flat(value: Any) -> Any:
    """Turn {"type": "function", "function": {"name": "f"}} into {"type": "function", "name": "f"}."""
    inner = value.get(str(value.get("type"))) if isinstance(value, dict) else None
    return {"type": value["type"], **inner} if isinstance(inner, dict) else value


class _ItemPart(Struct):
    text: str = ""
    refusal: str = ""
    logprobs: Raw = ABSENT


class _OutputItem(Struct):
    type: str
    phase: str | None = None
    content: Raw = ABSENT


class _Incomplete(Struct):
    reason: str | None = None


class _Response(Struct):
    output: list[_OutputItem]
    status: str | None = "completed"
    incomplete_details: _Incomplete | None = None
    model: str | None = None
    usage: object = None


def read(content: bytes) -> Outcome:
    response = msgspec.json.decode(content, type=_Response)
    messages = [item for item in response.output if item.type == "message"]
    answers = [item for item in messages if item.phase != "commentary"] or messages
    parts = [part for item in answers for part in msgspec.json.decode(item.content, type=list[_ItemPart])]
    text, tokens = "".join(part.text for part in parts), tokens_in(response.usage) or Tokens()
    if response.status != "completed":
        ending = (response.incomplete_details or _Incomplete()).reason or response.status
        return unfinished(ending, _STOP_CAUSES, tokens, text)
    if refusal := "".join(part.refusal for part in parts):
        return Failure("refused", safe_message(refusal, ()), tokens=tokens, text=refusal)
    reply = Reply(text=text, tokens=tokens, served_by=response.model)
    return with_logprobs(reply, parts[0].logprobs) if len(parts) == 1 else reply

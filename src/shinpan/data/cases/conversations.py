"""A list of chat messages as a transcript that a judge can read."""

from typing import Any

import msgspec

from shinpan.data.formats.cells import json_text

Message = dict[str, Any]

_TOOL_CALLS = ("function", "function_call", "tool_use", "tool_call")
_TOOL_RESULTS = ("function_call_output", "tool_result")
_MEDIA = ("image", "audio", "video", "file", "document")


def as_transcript(text: str) -> str:
    """The transcript, if `text` is a JSON list of chat messages. Any other text is unchanged."""
    if not text.lstrip().startswith("["):
        return text
    try:
        messages = msgspec.json.decode(text, type=list[Message])
    except (msgspec.DecodeError, RecursionError):
        return text
    if not messages or not all(map(_role, messages)):
        return text
    json_text(messages)  # refuses deep nesting
    return "\n\n".join(map(_turn, messages))


def _role(message: Message) -> object:
    if message.get("type") in (*_TOOL_CALLS, *_TOOL_RESULTS):
        return "assistant" if message["type"] in _TOOL_CALLS else "tool"
    return message.get("role") or ("value" in message and message.get("from"))


def _turn(message: Message) -> str:
    if message.get("type") in (*_TOOL_CALLS, *_TOOL_RESULTS):
        return f"[{_role(message)}]\n{_content(message)}"
    speaker = _spaced(_role(message), message.get("name"), message.get("tool_call_id"))
    parts = [message.get(key) for key in ("content", "parts", "value", "refusal")]
    calls = message.get("tool_calls") or message.get("function_call") or []
    said = [*map(_content, parts), *map(_tool_call, calls if isinstance(calls, list) else [calls])]
    return "\n".join([f"[{speaker}]", *filter(None, said)])


def _content(part: object) -> str:
    match part:
        case None | str():
            return part or ""
        case list():
            return "\n".join(map(_content, part))
        case {"text": str(text)}:
            return text
        case {"type": kind} if kind in _TOOL_CALLS:
            return _tool_call(part)
        case {"functionCall": call}:
            return _tool_call(call)
        case {"type": kind, **result} if kind in _TOOL_RESULTS:
            label = _spaced("tool result", result.get("tool_use_id") or result.get("call_id"))
            return f"({label}) {_content(result.get('content', result.get('output')))}"
        case {"type": str(kind)} if any(medium in kind for medium in _MEDIA):
            return f"({kind}, not shown)"
        case {"inlineData": _} | {"inline_data": _}:
            return "(file, not shown)"
    return json_text(part)


def _tool_call(call: object) -> str:
    if not isinstance(call, dict):
        return _content(call)
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), "")
    label = _spaced("tool call", call.get("call_id") or call.get("id"))
    return f"({label}) {function.get('name') or call.get('function')}({_arguments(arguments)})"


def _arguments(arguments: object) -> str:
    """Arguments are often JSON inside JSON, with Japanese hidden in escapes."""
    try:
        return json_text(msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments)
    except (msgspec.DecodeError, RecursionError):
        return str(arguments)


def _spaced(*words: object) -> str:
    return " ".join(str(word) for word in words if word)

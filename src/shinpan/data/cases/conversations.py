"""An input's chat messages as a transcript. Requests' keys and labels rest on its exact text."""

import re
from typing import Any

import msgspec

from shinpan.cases import Message
from shinpan.data.formats.cells import json_text
from shinpan.nested_cells import nested_in
from shinpan.text import short
from shinpan.trajectory import FILE_MARK, MEDIA, ROLES, TOOL, UnknownShape, plain_message, role_of, turns_of

_TOOL_CALLS = ("function", "function_call", "tool_use", "tool_call")
_TOOL_RESULTS = ("function_call_output", "tool_result")
_SPEAKER = re.compile(rf"(?:^|\n\n)\[({'|'.join(ROLES)})(?: [^\]\n]*)?\]\n", re.IGNORECASE)
_FIRST_WORDS = 200  # characters


def as_transcript(text: str) -> str:
    """The transcript, if `text` is a JSON list of chat messages. Any other text is unchanged."""
    return "\n\n".join(map(_turn, _listed_messages(text))) or text


def turns_in(text: str) -> list[tuple[str, str]]:
    """Each turn's role and text, if `text` is a transcript."""
    parts = _SPEAKER.split(text)[1:] if _SPEAKER.match(text) else []
    return [(ROLES[role.lower()], said) for role, said in zip(parts[::2], parts[1::2], strict=True)]


def first_words(text: str) -> str:
    """Of an input. Conversations often begin alike, so there they are those of the user's last turn."""
    asked = [said for role, said in turns_in(text) if role == "user"]
    return short(" ".join([text, *asked][-1][: 4 * _FIRST_WORDS].split()), _FIRST_WORDS)


def messages_in(text: str) -> tuple[Message, ...]:
    """Return the chat messages in an input. Any other text has none."""
    if listed := _listed_messages(text):
        return listed
    value = nested_in(text)
    items = value.get("messages") if isinstance(value, dict) and len(value) == 1 else value
    is_a_chat = isinstance(items, list) and all(isinstance(each, dict) and role_of(each) for each in items)
    return tuple(items or ()) if is_a_chat and "user" in map(role_of, items or ()) else ()


def _listed_messages(text: str) -> tuple[Message, ...]:
    """Return the messages that a judge is shown as a transcript. In other shapes, it is shown their JSON."""
    if not text.lstrip().startswith("["):
        return ()
    try:
        messages = msgspec.json.decode(text, type=tuple[dict[str, Any], ...])
    except (msgspec.DecodeError, RecursionError):
        return ()
    if not all(map(_role, messages)):
        return ()
    json_text(messages)  # refuses deep nesting
    return messages


def plain_turn(message: Message) -> tuple[str, str] | None:
    """Its role, which is system, user or assistant, and its text. None where it holds more than text."""
    try:
        turns = turns_of([message])
    except UnknownShape:
        return None
    if len(turns) != 1 or turns[0].role == TOOL or turns[0].calls or FILE_MARK in turns[0].text:
        return None
    return turns[0].role, turns[0].text


def _role(message: Message) -> object:
    if message.get("type") in (*_TOOL_CALLS, *_TOOL_RESULTS):
        return "assistant" if message["type"] in _TOOL_CALLS else "tool"
    return message.get("role") or ("value" in message and message.get("from"))


def _turn(message: Message) -> str:
    if message.get("type") in (*_TOOL_CALLS, *_TOOL_RESULTS):
        return f"[{_role(message)}]\n{_content(message)}"
    message = plain_message(message) if message.get("role") else message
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
        case {"type": str(kind)} if any(medium in kind for medium in MEDIA):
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

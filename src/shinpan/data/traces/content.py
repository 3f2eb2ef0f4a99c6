"""What a span recorded as its input or output: messages, a request, a reply, or a function's arguments."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from shinpan.cases import Turn
from shinpan.data.traces.attributes import parsed, undotted
from shinpan.data.traces.conventions import HIDDEN
from shinpan.data.traces.spans import as_object, first_value, objects_in
from shinpan.nested_cells import as_text, nested_in
from shinpan.trajectory import ASSISTANT, ROLES, turns_of

USER, SYSTEM = "user", "system"
Turns = tuple[Turn, ...]

_ITEM_TYPES = (*ROLES, "function_call", "function_call_output", "reasoning", "web_search_call")
_FILE_PARTS = ("blob", "uri")
_PLAIN_KEYS = {"role", "content", "parts", "finish_reason"}
_QUESTION_KEYS = ("input", "question", "query", "prompt", "message", "user_input", "text", "inputs")
_ANSWER_KEYS = (
    "answer",
    "output",
    "final_output",
    "response",
    "reply",
    "result",
    "text",
    "content",
    "outputs",
)
_PASSAGE_KEYS = ("content", "page_content", "pageContent", "text")
_CUT_OFF = re.compile(r'\s*(\[\s*)?\{\s*"(role|messages|model|tools|choices|id|args)"')
_OBJECT_NAME = re.compile(r"<[\w.]+>|<.* at 0x[0-9a-f]+>")  # what Python prints for a stream


def messages_from(value: object) -> Turns:
    """Empty unless `value` is messages in a known shape, or a model's request or reply that holds them."""
    if isinstance(value := parsed(value), str):
        value = nested_in(value)  # as pandas saves a list
    if isinstance(value, dict):
        return _held_messages(value)
    if not isinstance(value, list):
        return ()
    if len(value) == 1 and isinstance(value[0], list):  # LangChain's batch of one
        return messages_from(value[0])
    if plain := _plain_turns(value):
        return plain
    messages = [_message(item) for item in objects_in(value)]
    if len(messages) < len(value) or not all(map(_is_message, messages)):
        return ()
    return tuple(replace(turn, thinking="") for turn in turns_of(messages))


def call_content(value: object, role: str) -> Turns:
    """What a model was sent, or what it wrote."""
    read = parsed(value)
    if turns := () if isinstance(read, str) else messages_from(read):
        return turns
    if isinstance(read, dict) and read.keys() & {"model", "choices", "messages"}:
        read = first_value(read, ("prompt", "input")) if role == USER else None
    return _said(read, role)


def app_content(value: object, role: str) -> Turns:
    """What a function of the application was given, or what it returned."""
    read = parsed(value)
    while not (turns := () if isinstance(read, str) else messages_from(read)):
        if (inner := _only_argument(read) if role == USER else _named_answer(read)) is read:
            return _said(read, role)
        read = inner
    return turns


def arguments_in(value: object) -> object:
    """Langfuse's decorator records {"args": [...], "kwargs": {...}}."""
    read = parsed(value)
    if isinstance(read, dict) and read.keys() == {"args", "kwargs"}:
        args, named = read["args"], read["kwargs"]
        return read if args and named else args or named
    return read


def passages_from(value: object) -> Iterator[str]:
    read = nested_in(value) or value if isinstance(value, str) else value
    if isinstance(read, dict):
        read = first_value(read, ("documents", "context", "results")) or read
    for item in read if isinstance(read, list) else [read]:
        if isinstance(item, dict):
            fields = as_object(undotted(item))
            document = as_object(fields.get("document")) or fields
            item = first_value(document, _PASSAGE_KEYS) or document
        if item and item != HIDDEN:
            yield as_text(item)


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)


def _said(value: object, role: str) -> Turns:
    if value is None or value in ("", [], {}):
        return ()
    if isinstance(value, str) and (_CUT_OFF.match(value) or _OBJECT_NAME.fullmatch(value)):
        return ()
    return (Turn(role, as_text(value)),)


def _only_argument(value: object) -> object:
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        return value if value["args"] and value["kwargs"] else value["args"] or value["kwargs"]
    if isinstance(value, list) and len(value) == 1:
        return value[0]
    if isinstance(value, dict) and len(value) == 1:
        return first_value(value, _QUESTION_KEYS) or value
    return value


def _named_answer(value: object) -> object:
    return first_value(value, _ANSWER_KEYS) or value if isinstance(value, dict) else value


def _held_messages(value: dict[str, Any]) -> Turns:
    if choices := objects_in(value.get("choices") or value.get("candidates")):
        said = first_value(choices[0], ("message", "content")) or {"content": choices[0].get("text")}
        return messages_from([{"role": ASSISTANT, **as_object(said)}])
    if _is_message(_message(value)):
        return messages_from([value])
    held = first_value(value, ("messages", "contents", "output", "input"))
    turns = messages_from(held) if isinstance(held, list) else ()
    instructions = first_value(value, ("system", "instructions"))
    if turns and instructions and held is not value.get("output"):
        return (*messages_from([{"role": SYSTEM, "content": instructions}]), *turns)
    return turns


def _plain_turns(items: list[Any]) -> Turns:
    """Messages of one text each, which most are. This is faster than the general way."""
    turns = []
    for item in items:
        message = item.get("message", item) if isinstance(item, dict) else None
        if not isinstance(message, dict) or not message.keys() <= _PLAIN_KEYS:
            return ()
        role, text = message.get("role"), message.get("content") or message.get("parts")
        if isinstance(text, list) and len(text) == 1 and as_object(text[0]).get("type") == "text":
            text = text[0].get("content")
        if role not in (SYSTEM, USER, ASSISTANT) or not isinstance(text, str):
            return ()
        turns.append(Turn(role, text))
    return tuple(turns)


def _message(item: dict[str, Any]) -> dict[str, Any]:
    """Without the wrappers of OpenInference and LangChain."""
    item = as_object(undotted(item))
    inner = as_object(first_value(item, ("message", "kwargs", "data")))
    message = item if "role" in item or not inner else {"type": item.get("type"), **inner}
    if parts := message.get("contents") or message.get("parts"):
        message = {**message, "parts": [_part(part) for part in parts] if isinstance(parts, list) else parts}
        message.pop("content", None)
    elif isinstance(text := message.get("content"), str) and text.startswith('[{"type": "'):
        message = {**message, "content": parsed(text)}  # a list of parts, which an attribute holds as JSON
    if calls := objects_in(message.get("tool_calls")):
        message = {**message, "tool_calls": [undotted(call) for call in calls]}
        message["tool_calls"] = [as_object(call).get("tool_call", call) for call in message["tool_calls"]]
    return message


def _part(part: object) -> object:
    if not isinstance(part, dict):
        return part
    fields = as_object(undotted(part))
    fields = as_object(fields.get("message_content")) or fields
    if fields.get("type") in _FILE_PARTS:
        return {"type": "file"}
    return {"response": fields["result"], **fields} if "result" in fields else fields


def _is_message(item: dict[str, Any]) -> bool:
    role = item.get("role")
    if isinstance(role, str) and role.lower() in ROLES:
        return True
    return item.get("type") in _ITEM_TYPES and bool(item.keys() & {"content", "call_id", "summary", "action"})

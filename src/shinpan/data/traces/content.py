"""What a span recorded as its input or output: messages, a request, a reply, or a function's arguments."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from shinpan.cases import Turn
from shinpan.data.traces.attributes import parsed, undotted
from shinpan.data.traces.conventions import HIDDEN
from shinpan.data.traces.span_messages import bare_calls, messages_in
from shinpan.data.traces.spans import as_object, first_value, objects_in
from shinpan.nested_cells import as_text, nested_in
from shinpan.text import fold
from shinpan.trajectory import ASSISTANT, CALL_LISTS, UnknownShape, paths_in, turns_of

USER, SYSTEM = "user", "system"
Turns = tuple[Turn, ...]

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
# JSON with one of these is a model's traffic, and no structured answer or prompt.
_TRAFFIC = re.compile(
    r'"((finish|stop)_?reason|tool_?(calls?|uses?|name|call_?id)|function_?calls?|(prompt|input)_?tokens)":'
    r'|"role":"(assistant|model|ai)"|"type":"(tool|function)[\w-]*"',
    re.IGNORECASE,
)


def messages_from(value: object) -> Turns:
    """Return the turns of messages, or of a request or a reply that holds them. Anything else gives none."""
    if isinstance(value := parsed(value), list) and (plain := _plain_turns(value)):
        return plain
    return tuple(replace(turn, thinking="") for turn in turns_of(messages_in(value)))


def call_content(value: object, role: str) -> Turns:
    """Return what a model was sent, or what it wrote."""
    read = parsed(value)
    if isinstance(read, str):
        return _said(read, role)
    if turns := messages_from(read) or (role == ASSISTANT and _bare_reply(read)):
        return turns
    if isinstance(read, dict) and role == USER and read.keys() & {"model", "messages"}:
        is_unread = any(map(read.get, ("messages", "contents")))
        read = first_value(read, ("prompt", "input")) if not is_unread else read
    else:
        fields = as_object(read)
        if [] in (fields.get("choices"), fields.get("output")) and fields.keys() & {"model", "id", "usage"}:
            return ()
        is_unread = "model" in fields and bool(fields.keys() & {"choices", "usage"})
    if is_unread or (isinstance(read, dict | list) and _TRAFFIC.search(as_text(read))):
        raise UnknownShape(f"it has {paths_in(read)}, and no messages in a known shape")
    return _said(read, role)


def app_content(value: object, role: str) -> Turns:
    """What a function of the application was given, or what it returned."""
    read = parsed(value)
    if role == ASSISTANT and (calls := bare_calls(read)):
        return messages_from([{"role": ASSISTANT, "tool_calls": calls}])
    beside: Turns = ()
    while not (turns := () if isinstance(read, str) else messages_from(read)):
        beside += _calls_beside(read) if role == ASSISTANT else ()
        if (inner := _only_argument(read) if role == USER else _named_answer(read)) is read:
            return (*beside, *_said(read, role))
        read = inner
    return turns if any(turn.calls for turn in turns) else (*beside, *turns)


def arguments_in(value: object) -> object:
    """Langfuse's decorator records {"args": [...], "kwargs": {...}}, and LangChain may print a dict."""
    read = nested_in(value) or parsed(value) if isinstance(value, str) else value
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


def _calls_beside(value: object) -> Turns:
    """Read the calls that an application returns beside its answer."""
    lists = (objects_in(held) for key, held in as_object(value).items() if fold(key) in CALL_LISTS)
    calls = next(filter(None, lists), None)
    return messages_from([{"role": ASSISTANT, "tool_calls": calls}]) if calls else ()


def _bare_reply(value: object) -> Turns:
    """Read a reply that was recorded with no role: its calls, its parts, or its text beside its calls."""
    if calls := bare_calls(value):
        value = {"tool_calls": calls}
    elif any(part.get("type") == "text" for part in objects_in(value)):
        value = {"content": value}
    elif not any(fold(key) in CALL_LISTS for key in as_object(value)):
        return ()
    return messages_from([{**as_object(value), "role": ASSISTANT}])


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
        if role not in (SYSTEM, USER, ASSISTANT) or not isinstance(text, str) or text.startswith("[{"):
            return ()
        turns.append(Turn(role, text))
    return tuple(turns)

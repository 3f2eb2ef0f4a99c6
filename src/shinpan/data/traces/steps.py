"""A trace's spans as steps, which no longer differ by tracing convention."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.cases import Message, ToolCall, Turn
from shinpan.conversations import (
    ASSISTANT,
    CALL_LISTS,
    ROLES,
    TOOL,
    UnknownShape,
    call_in,
    completion_in,
    from_pair,
    paths_in,
    role_of,
    turns_of,
)
from shinpan.data.traces import spans as conventions
from shinpan.data.traces.spans import (
    HIDDEN,
    LOGGED_AT,
    Attributes,
    Event,
    Span,
    SpanKind,
    as_amount,
    as_name,
    as_object,
    first_value,
    merged_spans,
    objects_in,
)
from shinpan.nested_cells import MAX_DEPTH, as_text, nested_in
from shinpan.text import fold

# A span's attributes, with its events folded in and its numbered attributes made into lists.


def attributes_of(span: Span) -> Attributes:
    attributes = {**_from_events(span.events), **span.attributes} if span.events else dict(span.attributes)
    if numbered := {key: value for key, value in attributes.items() if key.startswith(conventions.NUMBERED)}:
        for prefix in conventions.NUMBERED:
            own = {key[len(prefix) :]: value for key, value in numbered.items() if key.startswith(prefix)}
            if own and isinstance(items := undotted(own), list) and _is_whole(own, items):
                attributes[prefix[:-1]] = items
    return attributes


def parsed(value: object) -> object:
    """An attribute cannot nest in most SDKs, so a list or an object is written as JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:
            return value
    return value


def undotted(values: Attributes) -> object:
    """Turn {"0.role": "user"} into [{"role": "user"}]. A part that a library does not record leaves a gap."""
    grouped: dict[str, Any] = {}
    plain = {}
    for key, value in values.items():
        head, dot, rest = key.partition(".")
        if dot:
            grouped.setdefault(head, {})[rest] = value
        else:
            plain[head] = value
    for head, inner in grouped.items():
        plain[head] = undotted(inner)
    if not plain or not all(map(str.isdecimal, plain)):
        return plain
    return [plain[number] for number in sorted(plain, key=lambda number: number.zfill(20))]


def _is_whole(spread: Attributes, items: list[Any]) -> bool:
    """Past its limit on attributes, an SDK drops some, so that a message or its role is gone."""
    numbers = {key.partition(".")[0] for key in spread}
    has_roles = all("role" in as_object(each["message"]) for each in objects_in(items) if "message" in each)
    return has_roles and numbers == {*map(str, range(len(items)))}


def _from_events(events: tuple[Event, ...]) -> Attributes:
    in_order = sorted(events, key=lambda event: _logged_at(event[1]))
    attributes = {
        key: value for _, fields in in_order for key, value in fields.items() if key.startswith("gen_ai.")
    }
    said = [
        {"role": conventions.MESSAGE_EVENTS[name], **_body(fields)}
        for name, fields in in_order
        if name in conventions.MESSAGE_EVENTS
    ]
    for name, messages in (("gen_ai.input.messages", said), ("gen_ai.output.messages", [*_choice(in_order)])):
        if messages:
            attributes.setdefault(name, messages)
    return attributes


def _logged_at(fields: Attributes) -> int:
    """In whole nanoseconds, since a float would not tell apart the messages of one request."""
    time = str(fields.get(LOGGED_AT))
    return int(time) if time.isdecimal() and len(time) < 30 else 0


def _choice(events: list[Event]) -> Iterator[Attributes]:
    for name, fields in events:
        if name == conventions.CHOICE_EVENT and not as_amount((body := _body(fields)).get("index")):
            message = parsed(body.get("message"))
            said = message if isinstance(message, dict) else {"content": body.get("message")}
            yield {"role": "assistant", "tool_calls": body.get("tool_calls"), **said}


def _body(fields: Attributes) -> Attributes:
    own = {key: value for key, value in fields.items() if key != LOGGED_AT and "." not in key}
    return as_object(parsed(fields.get("gen_ai.event.content"))) or own


# Finding the messages in what a span recorded, and undoing what its tracing library did to them.

_HOLDERS = ("messages", "contents", "output", "input", "content")
_SAYS_NOTHING = {"role", "name", "id", "index", "finish_reason", "tool_call_id"}
_DEFINITION_KEYS = ("input_schema", "inputSchema", "parameters", "function_declarations", "toolSpec")
_BUILT_IN_TOOL = re.compile(r"(web|file)_(search|fetch)|code_|computer|mcp|bash|text_editor|image_generation")


def messages_in(value: object) -> list[Message]:
    """Return the messages of a list, of a request or of a reply. Anything else gives none."""
    if isinstance(value := parsed(value), str):
        value = nested_in(value)  # as pandas saves a list
    match value:
        case [[dict() | list(), *_] as batch]:  # LangChain's batch of one
            return messages_in(batch)
        case list():
            return _listed_messages(value)
        case {"generations": [[dict(first), *_], *_]}:
            return messages_in([first.get("message") or {"role": ASSISTANT, "content": first.get("text")}])
        case dict():
            return completion_in(value) or _listed_messages([value]) or _held_messages(value)
    return []


def bare_calls(value: object) -> list[Any]:
    """Return a list of nothing but tool calls, which Koog and the Vercel AI SDK record in place of a text."""
    items = value if isinstance(value, list) else []
    are_calls = all("toolCallId" in each or as_object(each.get("function")) for each in objects_in(items))
    return items if are_calls and all(map(call_in, items)) else []


def _held_messages(request: dict[str, Any]) -> list[Message]:
    key = next((key for key in _HOLDERS if isinstance(request.get(key), list | dict)), "")
    held = request.get(key)
    messages = _listed_messages([held]) if isinstance(held, dict) else messages_in(held)
    instructions = first_value(request, ("system", "instructions"))
    if messages and instructions and key != "output":
        return [{"role": "system", "content": instructions}, *messages]
    return messages


def _listed_messages(items: list[Any]) -> list[Message]:
    """A list that is messages only in part is returned too, so that it is refused and not taken for data."""
    messages, called = list[Message](), set[str]()
    for item in map(from_pair, items):
        message = _unspread(item) if isinstance(item, dict) else {"content": item}
        if _is_definition(message):
            continue
        # Langfuse's handler for LangChain in JavaScript gives a tool's result the tool's name as its role.
        if (role := as_name(message.get("role"))) in called and role not in ROLES:
            message = message | {"role": TOOL, "name": role}
        calls = message.get("tool_calls") or as_object(message.get("additional_kwargs")).get("tool_calls")
        called.update(call.name for call in map(call_in, objects_in(calls)) if call)
        messages.append(message)
    return messages if any(map(role_of, messages)) else []


def _unspread(item: dict[str, Any]) -> dict[str, Any]:
    """Return a message as it was before it was spread over attributes, which hold only text."""
    message = as_object(undotted(item))
    message = dict(message if "role" in message else as_object(message.get("message")) or message)
    if "role" not in message:
        return message
    if parts := objects_in(message.pop("contents", None)):
        message["parts"] = [as_object(each.pop("message_content", {})) | each for each in map(_nested, parts)]
    if calls := objects_in(message.get("tool_calls")):
        message["tool_calls"] = [each.get("tool_call", each) for each in map(_nested, calls)]
    if name := message.pop("function_call_name", None):
        message["function_call"] = {"name": name, "arguments": message.get("function_call_arguments_json")}
    if isinstance(text := message.get("content"), str) and text.startswith("[{"):
        if message["role"] in (ASSISTANT, TOOL) and (calls := bare_calls(parsed(text))):
            return {"role": ASSISTANT, "tool_calls": calls}
        if text.startswith('[{"type": "'):
            message["content"] = parsed(text)
    return {"content": "", **message} if message.keys() <= _SAYS_NOTHING else message


def _nested(fields: dict[str, Any]) -> dict[str, Any]:
    return as_object(undotted(fields))


def _is_definition(message: Message) -> bool:
    """Langfuse's handler for LangChain lists the tools that the model may call as if they were results."""
    if message.keys() != {"role", "content"} or message["role"] != TOOL:
        return False
    tool = as_object(message["content"])
    is_built_in = bool(_BUILT_IN_TOOL.match(as_name(tool.get("type"))))
    return is_built_in or "name" in as_object(tool.get("function")) or bool(tool.keys() & _DEFINITION_KEYS)


# What a span recorded as its input or output: messages, a request, a reply, or a function's arguments.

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


# The spans of one trace as steps, which no longer differ by convention.

_PLACES = {
    USER: (conventions.INPUT_MESSAGES, conventions.INPUT),
    ASSISTANT: (conventions.OUTPUT_MESSAGES, conventions.OUTPUT),
}


class TraceStep(Struct, frozen=True):
    span: Span
    kind: SpanKind
    attributes: Attributes
    ancestors: tuple[str, ...]  # the ids of those that are in the file, nearest first
    failed: bool = False
    given: Turns = ()
    made: Turns = ()  # of a tool, its call and its result
    unread: str = ""  # why its messages cannot be read


def steps_of(spans: Sequence[Span]) -> list[TraceStep]:
    """In the order in which they began."""
    merged = sorted(merged_spans(spans), key=lambda span: (span.start or 0, span.end or 0, span.id))
    parents = {span.id: span.parent for span in merged}
    return [step for span in merged for step in _steps(span, tuple(_ancestors(span.id, parents)))]


def _ancestors(id: str, parents: dict[str, str]) -> Iterator[str]:
    seen = {id}
    while (id := parents[id]) in parents and id not in seen and len(seen) < MAX_DEPTH:
        seen.add(id)
        yield id


def _steps(span: Span, ancestors: tuple[str, ...]) -> Iterator[TraceStep]:
    attributes = attributes_of(span)
    kind = _kind(attributes)
    failed = span.failed or attributes.get(conventions.LEVEL) == "ERROR" or bool(attributes.get("error.type"))
    given: Turns = ()
    made: Turns = ()
    unread: list[str] = []
    if kind == "tool":
        made = _tool_use(span, attributes)
    elif kind in ("call", "app", "trace"):
        given = _or_as_text(_given, attributes, kind, USER, unread if kind == "call" else [])
        made = _or_as_text(_made, attributes, kind, ASSISTANT, unread)
    yield TraceStep(span, kind, attributes, ancestors, failed, given, made, next(iter(unread), ""))
    if conventions.TRACE_OUTPUT in attributes:
        whole = {conventions.KIND[0]: "trace", conventions.INPUT[0]: attributes.get(conventions.TRACE_INPUT)}
        whole[conventions.OUTPUT[0]] = attributes[conventions.TRACE_OUTPUT]
        yield from _steps(Span(span.trace, "trace", attributes=whole), ())


def _or_as_text(
    read: Callable[[Attributes, SpanKind], Turns],
    attributes: Attributes,
    kind: SpanKind,
    role: str,
    unread: list[str],
) -> Turns:
    """Note an unknown shape in `unread`. It matters only if the answer turns out to depend on this step."""
    try:
        return read(attributes, kind)
    except UnknownShape as error:
        unread.append(f"in its {'input' if role == USER else 'output'}, {error}")
        return (Turn(role, as_text(first_value(attributes, chain(*_PLACES[role])))),)


def _kind(attributes: Attributes) -> SpanKind:
    names = (as_name(attributes[name]).lower() for name in conventions.KIND if name in attributes)
    named = next(filter(conventions.KINDS.__contains__, names), None)
    if named in (None, "span") and first_value(attributes, conventions.TOOL_NAME):
        return "tool"
    if named:
        return conventions.KINDS[named]
    if first_value(attributes, (*conventions.MODEL, *conventions.INPUT_MESSAGES, "gen_ai.prompt")):
        return "call"
    return "app" if first_value(attributes, (*conventions.OUTPUT_MESSAGES, *conventions.OUTPUT)) else "other"


def _given(attributes: Attributes, kind: SpanKind) -> Turns:
    turns = _content(attributes, kind, USER)
    if not any(turn.text for turn in turns):  # with content capture off, roles and tools' names remain
        return ()
    if (instructions := attributes.get(conventions.INSTRUCTIONS)) and turns[0].role != SYSTEM:
        return (*messages_from([{"role": SYSTEM, "parts": parsed(instructions)}]), *turns)
    return turns


def _made(attributes: Attributes, kind: SpanKind) -> Turns:
    turns = _content(attributes, kind, ASSISTANT)
    turns = tuple(turn for turn in turns if turn.text or turn.calls) or turns[:1]
    are_choices = kind == "call" and all(turn.role == ASSISTANT and not turn.calls for turn in turns)
    return turns[:1] if are_choices else turns


def _content(attributes: Attributes, kind: SpanKind, role: str) -> Turns:
    """The messages' own attributes come first. The raw value may hold a part that they leave out."""
    of_messages, raw = (first_value(attributes, names) for names in _PLACES[role])
    turns = messages_from(of_messages)
    if not any(turn.text or turn.calls for turn in turns):
        of_raw = (call_content if kind == "call" else app_content)(raw, role)
        if not (turns or of_raw) and objects_in(listed := parsed(of_messages)):
            raise UnknownShape(f"it has {paths_in(listed)}, and no messages in a known shape")
        turns = of_raw or turns
    return _shown(turns)


def _shown(turns: Turns) -> Turns:
    return () if any(turn.text == HIDDEN for turn in turns) else turns


def _tool_use(span: Span, attributes: Attributes) -> Turns:
    name = as_name(first_value(attributes, conventions.TOOL_NAME)) or _tool_in(span.name)
    call = ToolCall(name, arguments_in(first_value(attributes, conventions.TOOL_ARGUMENTS)))
    result = first_value(attributes, conventions.TOOL_RESULT)
    text = "" if result is None else as_text(parsed(result))
    if role_of(as_object(parsed(result))) == TOOL:  # LangChain records the whole message
        text = "\n".join(turn.text for turn in messages_from(result))
    return Turn(ASSISTANT, calls=(call,)), Turn(TOOL, text, tool=name)


def _tool_in(span_name: str) -> str:
    """OpenTelemetry calls the span `execute_tool NAME`, and OpenLLMetry `NAME.tool`."""
    return span_name.removeprefix("execute_tool ").removesuffix(".tool")

"""A trace's spans as steps, which are alike under OpenTelemetry, OpenInference and Langfuse.

This finds the messages among a span's attributes and undoes what its tracing library did to them.
`conversations` then reads them.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.cases import Message, ToolCall, Turn
from shinpan.conversations import (
    ASSISTANT,
    ROLES,
    SYSTEM,
    TOOL,
    USER,
    UnknownShape,
    as_object,
    call_in,
    call_lists,
    completion_in,
    from_pair,
    paths_in,
    plain_turn,
    role_of,
    turns_of,
    unpacked,
)
from shinpan.data.traces.spans import (
    LOGGED_AT,
    TOOL_NAME,
    Attributes,
    Event,
    Span,
    as_amount,
    as_name,
    first_value,
    objects_in,
)
from shinpan.nested_cells import MAX_DEPTH, as_text, nested_in

Turns = tuple[Turn, ...]
# A `call` is one to a model that writes. An `app` is the application's own code, such as an agent or a chain.
_Kind = Literal["call", "embedding", "tool", "retriever", "guardrail", "app", "trace", "other"]

# Where each convention puts a fact. The first name that is found wins.
_KIND = (
    "langfuse.observation.type",
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
_KINDS: dict[str, _Kind] = {
    **dict.fromkeys(("chat", "text_completion", "completion", "generate_content"), "call"),
    **dict.fromkeys(("llm", "generation"), "call"),
    **dict.fromkeys(("embedding", "embeddings"), "embedding"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("retriever", "retrieval", "reranker"), "retriever"),
    **dict.fromkeys(("guardrail", "evaluator"), "guardrail"),
    **dict.fromkeys(("agent", "chain", "span", "invoke_agent", "invoke_workflow", "workflow", "task"), "app"),
    **dict.fromkeys(("event", "prompt", "create_agent"), "other"),
    "trace": "trace",
}

# These hold messages and nothing else, so text that is not JSON has been cut off.
_INPUT_MESSAGES = ("gen_ai.input.messages", "llm.input_messages")
_OUTPUT_MESSAGES = ("gen_ai.output.messages", "llm.output_messages")
_INPUT = ("gen_ai.prompt", "langfuse.observation.input", "input.value", "traceloop.entity.input")
_OUTPUT = ("gen_ai.completion", "langfuse.observation.output", "output.value", "traceloop.entity.output")
_TRACE_INPUT, _TRACE_OUTPUT = "langfuse.trace.input", "langfuse.trace.output"
_INSTRUCTIONS = "gen_ai.system_instructions"
_TOOL_ARGUMENTS = ("gen_ai.tool.call.arguments", "ai.toolCall.args", *_INPUT)
_TOOL_RESULT = ("gen_ai.tool.call.result", "ai.toolCall.result", *_OUTPUT)
_RERANKED = "reranker.output_documents"
_DOCUMENTS = (_RERANKED, "retrieval.documents", "gen_ai.retrieval.documents", *_OUTPUT)
# Lists that are spread over attributes, as in gen_ai.prompt.0.role.
_NUMBERED = (
    *("llm.input_messages.", "llm.output_messages.", "gen_ai.prompt.", "gen_ai.completion."),
    *("retrieval.documents.", "reranker.output_documents."),
)
# The older conventions give each message as an event.
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_CHOICE_EVENT = "gen_ai.choice"
_HIDDEN = "__REDACTED__"

MODEL = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "embedding.model_name",
    "langfuse.observation.model.name",
)
_LEVEL = "langfuse.observation.level"
_PLACES = {
    USER: (_INPUT_MESSAGES, _INPUT),
    ASSISTANT: (_OUTPUT_MESSAGES, _OUTPUT),
}

_HOLDERS = ("messages", "contents", "output", "input", "content")
_KEYS_WITHOUT_CONTENT = {"role", "name", "id", "index", "finish_reason", "tool_call_id"}
_DEFINITION_KEYS = ("input_schema", "inputSchema", "parameters", "function_declarations", "toolSpec")
_BUILT_IN_TOOL = re.compile(r"(web|file)_(search|fetch)|code_|computer|mcp|bash|text_editor|image_generation")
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


class Step(Struct, frozen=True):
    span: Span
    kind: _Kind
    attributes: Attributes
    ancestors: tuple[str, ...]  # the ids of those that are in the file, nearest first
    failed: bool = False
    given: Turns = ()
    made: Turns = ()  # of a tool, its call and its result
    unread: str = ""  # why its messages cannot be read


def steps_of(spans: Sequence[Span]) -> list[Step]:
    """Return the steps of one trace, in the order in which they began."""
    merged = sorted(_merged(spans), key=lambda span: (span.start or 0, span.end or 0, span.id))
    parents = {span.id: span.parent for span in merged}
    return [step for span in merged for step in _steps(span, tuple(_ancestors(span.id, parents)))]


def passages_of(steps: Sequence[Step]) -> list[str]:
    """Return what reached the model: a reranker's choice, or else what the outermost retrievers returned."""
    retrievers = [step for step in steps if step.kind == "retriever"]
    reranked = [step for step in retrievers if step.attributes.get(_RERANKED)]
    found = {step.span.id: first_value(step.attributes, _DOCUMENTS) for step in retrievers}
    outermost = [step for step in retrievers if not any(map(found.get, step.ancestors))]
    passages = (passage for step in reranked or outermost for passage in _passages(found[step.span.id]))
    return list(dict.fromkeys(passages))


def _merged(spans: Iterable[Span]) -> list[Span]:
    """Merge the spans that share an id. An exporter may send one twice, or log its content apart."""
    by_id: dict[str, Span] = {}
    for span in spans:
        if (earlier := by_id.get(span.id)) is not None:
            span = Span(
                span.trace,
                span.id,
                span.parent or earlier.parent,
                span.name or earlier.name,
                span.start or earlier.start,
                span.end or earlier.end,
                span.failed or earlier.failed,
                {**earlier.attributes, **span.attributes},
                (*earlier.events, *(event for event in span.events if event not in earlier.events)),
            )
        by_id[span.id] = span
    return list(by_id.values())


def _ancestors(id: str, parents: dict[str, str]) -> Iterator[str]:
    seen = {id}
    while (id := parents[id]) in parents and id not in seen and len(seen) < MAX_DEPTH:
        seen.add(id)
        yield id


def _steps(span: Span, ancestors: tuple[str, ...]) -> Iterator[Step]:
    attributes = _attributes(span)
    kind = _kind(attributes)
    failed = span.failed or attributes.get(_LEVEL) == "ERROR" or bool(attributes.get("error.type"))
    given: Turns = ()
    made: Turns = ()
    unread = ""
    if kind == "tool":
        made = _tool_use(span, attributes)
    elif kind in ("call", "app", "trace"):
        given, unread_input = _turns_or_text(attributes, kind, USER)
        made, unread_output = _turns_or_text(attributes, kind, ASSISTANT)
        unread = unread_input if unread_input and kind == "call" else unread_output
    yield Step(span, kind, attributes, ancestors, failed, given, made, unread)
    if _TRACE_OUTPUT in attributes:
        whole = {_KIND[0]: "trace", _INPUT[0]: attributes.get(_TRACE_INPUT)}
        whole[_OUTPUT[0]] = attributes[_TRACE_OUTPUT]
        yield from _steps(Span(span.trace, "trace", attributes=whole), ())


def _turns_or_text(attributes: Attributes, kind: _Kind, role: str) -> tuple[Turns, str]:
    """Return a span's input or output, or else its raw text and why it cannot be read.

    An unknown shape is refused only later, if the answer turns out to depend on this step.
    """
    try:
        return (_given if role == USER else _made)(attributes, kind), ""
    except UnknownShape as error:
        text = as_text(first_value(attributes, chain(*_PLACES[role])))
        return (Turn(role, text),), f"in its {'input' if role == USER else 'output'}, {error}"


def _kind(attributes: Attributes) -> _Kind:
    names = (as_name(attributes[name]).lower() for name in _KIND if name in attributes)
    named = next(filter(_KINDS.__contains__, names), None)
    if named in (None, "span") and first_value(attributes, TOOL_NAME):
        return "tool"
    if named:
        return _KINDS[named]
    if first_value(attributes, (*MODEL, *_INPUT_MESSAGES, "gen_ai.prompt")):
        return "call"
    return "app" if first_value(attributes, (*_OUTPUT_MESSAGES, *_OUTPUT)) else "other"


def _given(attributes: Attributes, kind: _Kind) -> Turns:
    turns = _content(attributes, kind, USER)
    if not any(turn.text for turn in turns):  # with content capture off, roles and tools' names remain
        return ()
    if (instructions := attributes.get(_INSTRUCTIONS)) and turns[0].role != SYSTEM:
        return (*_turns([{"role": SYSTEM, "parts": parsed(instructions)}]), *turns)
    return turns


def _made(attributes: Attributes, kind: _Kind) -> Turns:
    turns = _content(attributes, kind, ASSISTANT)
    turns = tuple(turn for turn in turns if turn.text or turn.calls) or turns[:1]
    are_choices = kind == "call" and all(turn.role == ASSISTANT and not turn.calls for turn in turns)
    return turns[:1] if are_choices else turns


def _content(attributes: Attributes, kind: _Kind, role: str) -> Turns:
    """Read the messages' own attributes, or else the raw value, which may hold what they leave out."""
    of_messages, raw = (first_value(attributes, names) for names in _PLACES[role])
    turns = _turns(of_messages)
    if not any(turn.text or turn.calls for turn in turns):
        of_raw = (_model_content if kind == "call" else _app_content)(raw, role)
        if not (turns or of_raw) and objects_in(listed := parsed(of_messages)):
            raise UnknownShape(f"it has {paths_in(listed)}, and no messages in a known shape")
        turns = of_raw or turns
    return () if any(turn.text == _HIDDEN for turn in turns) else turns


def _tool_use(span: Span, attributes: Attributes) -> Turns:
    """Return a tool's call and its result."""
    # OpenTelemetry calls the span `execute_tool NAME`, and OpenLLMetry `NAME.tool`.
    in_name = span.name.removeprefix("execute_tool ").removesuffix(".tool")
    name = as_name(first_value(attributes, TOOL_NAME)) or in_name
    arguments = _arguments(parsed(unpacked(first_value(attributes, _TOOL_ARGUMENTS))))
    result = parsed(first_value(attributes, _TOOL_RESULT))
    text = "" if result is None else as_text(result)
    if role_of(as_object(result)) == TOOL:  # LangChain records the whole message
        text = "\n".join(turn.text for turn in _turns(result))
    return Turn(ASSISTANT, calls=(ToolCall(name, arguments),)), Turn(TOOL, text, tool=name)


def _attributes(span: Span) -> Attributes:
    """Return a span's attributes, with its events folded in and its numbered attributes as lists."""
    attributes = {**_from_events(span.events), **span.attributes} if span.events else dict(span.attributes)
    if numbered := {key: value for key, value in attributes.items() if key.startswith(_NUMBERED)}:
        for prefix in _NUMBERED:
            own = {key[len(prefix) :]: value for key, value in numbered.items() if key.startswith(prefix)}
            if own and isinstance(items := _undotted(own), list) and _is_whole(own, items):
                attributes[prefix[:-1]] = items
    return attributes


def parsed(value: object) -> object:
    """Decode an attribute that is JSON, as lists and objects are in SDKs that cannot nest them."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:
            return value
    return value


def _undotted(values: Attributes) -> object:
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
        plain[head] = _undotted(inner)
    if not plain or not all(map(str.isdecimal, plain)):
        return plain
    return [plain[number] for number in sorted(plain, key=lambda number: number.zfill(20))]


def _undotted_object(values: Attributes) -> dict[str, Any]:
    return as_object(_undotted(values))


def _is_whole(spread: Attributes, items: list[Any]) -> bool:
    """Say whether no message has lost its role or its place. Past a limit, an SDK drops attributes."""
    numbers = {key.partition(".")[0] for key in spread}
    has_roles = all("role" in as_object(each["message"]) for each in objects_in(items) if "message" in each)
    return has_roles and numbers == {*map(str, range(len(items)))}


def _from_events(events: tuple[Event, ...]) -> Attributes:
    in_order = sorted(events, key=lambda event: _logged_at(event[1]))
    attributes = {
        key: value for _, fields in in_order for key, value in fields.items() if key.startswith("gen_ai.")
    }
    said = [
        {"role": _MESSAGE_EVENTS[name], **_body(fields)}
        for name, fields in in_order
        if name in _MESSAGE_EVENTS
    ]
    for name, messages in (("gen_ai.input.messages", said), ("gen_ai.output.messages", [*_choice(in_order)])):
        if messages:
            attributes.setdefault(name, messages)
    return attributes


def _logged_at(fields: Attributes) -> int:
    """Return a log record's time in nanoseconds. A float would not tell one request's messages apart."""
    time = str(fields.get(LOGGED_AT))
    return int(time) if time.isdecimal() and len(time) < 30 else 0


def _choice(events: list[Event]) -> Iterator[Attributes]:
    for name, fields in events:
        if name == _CHOICE_EVENT and not as_amount((body := _body(fields)).get("index")):
            message = parsed(body.get("message"))
            said = message if isinstance(message, dict) else {"content": body.get("message")}
            yield {"role": "assistant", "tool_calls": body.get("tool_calls"), **said}


def _body(fields: Attributes) -> Attributes:
    own = {key: value for key, value in fields.items() if key != LOGGED_AT and "." not in key}
    return as_object(parsed(fields.get("gen_ai.event.content"))) or own


def _find_messages(value: object) -> list[Message]:
    """Return the messages of a list, of a request or of a reply. Anything else gives none."""
    if isinstance(value := parsed(value), str):
        value = nested_in(value)  # as pandas saves a list
    match value:
        case [[dict() | list(), *_] as batch]:  # LangChain's batch of one
            return _find_messages(batch)
        case list():
            return _listed_messages(value)
        case {"generations": [[dict(first), *_], *_]}:
            return _find_messages([first.get("message") or {"role": ASSISTANT, "content": first.get("text")}])
        case dict():
            return completion_in(value) or _listed_messages([value]) or _held_messages(value)
    return []


def _bare_calls(value: object) -> list[Any]:
    """Return a list of nothing but tool calls, which Koog and the Vercel AI SDK record in place of a text."""
    items = value if isinstance(value, list) else []
    are_calls = all("toolCallId" in each or as_object(each.get("function")) for each in objects_in(items))
    return items if are_calls and all(map(call_in, items)) else []


def _held_messages(request: dict[str, Any]) -> list[Message]:
    key = next((key for key in _HOLDERS if isinstance(request.get(key), list | dict)), "")
    held = request.get(key)
    messages = _listed_messages([held]) if isinstance(held, dict) else _find_messages(held)
    instructions = first_value(request, ("system", "instructions"))
    if messages and instructions and key != "output":
        return [{"role": "system", "content": instructions}, *messages]
    return messages


def _listed_messages(items: list[Any]) -> list[Message]:
    """Return a list's messages, even if only some items are, so that it is refused and not taken for data."""
    messages, called = list[Message](), set[str]()
    for item in map(from_pair, items):
        message = _unspread(item) if isinstance(item, dict) else {"content": item}
        if _is_tool_definition(message):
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
    message = _undotted_object(item)
    message = dict(message if "role" in message else as_object(message.get("message")) or message)
    if "role" not in message:
        return message
    if parts := objects_in(message.pop("contents", None)):
        message["parts"] = [
            as_object(each.pop("message_content", {})) | each for each in map(_undotted_object, parts)
        ]
    if calls := objects_in(message.get("tool_calls")):
        message["tool_calls"] = [each.get("tool_call", each) for each in map(_undotted_object, calls)]
    if name := message.pop("function_call_name", None):
        message["function_call"] = {"name": name, "arguments": message.get("function_call_arguments_json")}
    if isinstance(text := message.get("content"), str) and text.startswith("[{"):
        if message["role"] in (ASSISTANT, TOOL) and (calls := _bare_calls(parsed(text))):
            return {"role": ASSISTANT, "tool_calls": calls}
        if text.startswith('[{"type": "'):
            message["content"] = parsed(text)
    return {"content": "", **message} if message.keys() <= _KEYS_WITHOUT_CONTENT else message


def _is_tool_definition(message: Message) -> bool:
    """Spot a tool's definition, which Langfuse's handler for LangChain lists as if it were a result."""
    if message.keys() != {"role", "content"} or message["role"] != TOOL:
        return False
    tool = as_object(message["content"])
    is_built_in = bool(_BUILT_IN_TOOL.match(as_name(tool.get("type"))))
    return is_built_in or "name" in as_object(tool.get("function")) or bool(tool.keys() & _DEFINITION_KEYS)


def _turns(value: object) -> Turns:
    """Return the turns of messages, or of a request or a reply that holds them. Anything else gives none."""
    if isinstance(value := parsed(value), list):  # most are plain, and need nothing undone
        plain = [plain_turn(as_object(each).get("message", each)) for each in value]
        if all(turn and turn.text and not turn.text.startswith("[{") for turn in plain):
            return tuple(filter(None, plain))
    return tuple(replace(turn, thinking="") for turn in turns_of(_find_messages(value)))


def _model_content(value: object, role: str) -> Turns:
    """Return what a model was sent, or what it wrote."""
    read = parsed(value)
    if isinstance(read, str):
        return _text_turn(read, role)
    if turns := _turns(read) or (role == ASSISTANT and _bare_reply(read)):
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
    return _text_turn(read, role)


def _app_content(value: object, role: str) -> Turns:
    """Return what a function of the application was given, or what it returned."""
    read = parsed(value)
    if role == ASSISTANT and (calls := _bare_calls(read)):
        return _turns([{"role": ASSISTANT, "tool_calls": calls}])
    beside: Turns = ()
    while not (turns := () if isinstance(read, str) else _turns(read)):
        beside += _calls_beside(read) if role == ASSISTANT else ()
        if (inner := _inner_value(read, role)) is read:
            return (*beside, *_text_turn(read, role))
        read = inner
    return turns if any(turn.calls for turn in turns) else (*beside, *turns)


def _arguments(value: object) -> object:
    """Unwrap the {"args": [...], "kwargs": {...}} of Langfuse's decorator, where only one is filled."""
    match value:
        case {"args": args, "kwargs": named, **others} if not (others or (args and named)):
            return args or named
    return value


def _passages(value: object) -> Iterator[str]:
    if isinstance(read := unpacked(value), dict):
        read = first_value(read, ("documents", "context", "results")) or read
    for item in read if isinstance(read, list) else [read]:
        if isinstance(item, dict):
            fields = _undotted_object(item)
            document = as_object(fields.get("document")) or fields
            item = first_value(document, _PASSAGE_KEYS) or document
        if item and item != _HIDDEN:
            yield as_text(item)


def _text_turn(value: object, role: str) -> Turns:
    if value is None or value in ("", [], {}):
        return ()
    if isinstance(value, str) and (_CUT_OFF.match(value) or _OBJECT_NAME.fullmatch(value)):
        return ()
    return (Turn(role, as_text(value)),)


def _inner_value(value: object, role: str) -> object:
    """Return a function's only argument, or the answer in the object that it returned, or else the value."""
    if role == ASSISTANT:
        return first_value(as_object(value), _ANSWER_KEYS) or value
    if isinstance(value, list) and len(value) == 1:
        return value[0]
    if isinstance(value, dict) and len(value) == 1:
        return first_value(value, _QUESTION_KEYS) or value
    return _arguments(value)


def _calls_beside(value: object) -> Turns:
    """Read the calls that an application returns beside its answer."""
    calls = next(filter(None, map(objects_in, call_lists(as_object(value)).values())), None)
    return _turns([{"role": ASSISTANT, "tool_calls": calls}]) if calls else ()


def _bare_reply(value: object) -> Turns:
    """Read a reply that was recorded with no role: its calls, its parts, or its text beside its calls."""
    if calls := _bare_calls(value):
        value = {"tool_calls": calls}
    elif any(part.get("type") == "text" for part in objects_in(value)):
        value = {"content": value}
    elif not call_lists(as_object(value)):
        return ()
    return _turns([{**as_object(value), "role": ASSISTANT}])

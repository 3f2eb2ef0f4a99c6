"""The spans of one trace as steps, which no longer differ by convention."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from msgspec import Struct

from shinpan.cases import ToolCall, Turn
from shinpan.data.traces import conventions
from shinpan.data.traces.attributes import attributes_of, parsed
from shinpan.data.traces.content import (
    SYSTEM,
    USER,
    Turns,
    app_content,
    arguments_in,
    call_content,
    messages_from,
)
from shinpan.data.traces.conventions import HIDDEN, SpanKind
from shinpan.data.traces.spans import (
    Attributes,
    Span,
    as_name,
    as_object,
    first_value,
    merged_spans,
    objects_in,
)
from shinpan.nested_cells import MAX_DEPTH, as_text
from shinpan.trajectory import ASSISTANT, TOOL, UnknownShape, paths_in, role_of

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

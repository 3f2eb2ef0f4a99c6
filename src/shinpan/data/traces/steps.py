"""The spans of one trace as steps, which no longer differ by convention."""

from collections.abc import Iterator, Sequence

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
from shinpan.data.traces.spans import Attributes, Span, as_name, first_value, merged_spans
from shinpan.nested_cells import MAX_DEPTH, as_text
from shinpan.trajectory import ASSISTANT, TOOL


class TraceStep(Struct, frozen=True):
    span: Span
    kind: SpanKind
    attributes: Attributes
    ancestors: tuple[str, ...]  # the ids of those that are in the file, nearest first
    failed: bool = False
    given: Turns = ()
    made: Turns = ()  # of a tool, its call and its result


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
    if kind == "tool":
        made = _tool_use(span, attributes)
    elif kind in ("call", "app", "trace"):
        given, made = _given(attributes, kind), _made(attributes, kind)
    yield TraceStep(span, kind, attributes, ancestors, failed, given, made)
    if conventions.TRACE_OUTPUT in attributes:
        given = _shown(app_content(attributes.get(conventions.TRACE_INPUT), USER))
        made = _shown(app_content(attributes[conventions.TRACE_OUTPUT], ASSISTANT))
        yield TraceStep(Span(span.trace, "trace"), "trace", {}, (), given=given, made=made)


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
    for name in conventions.INPUT_MESSAGES if role == USER else conventions.OUTPUT_MESSAGES:
        if name in attributes and (turns := messages_from(attributes[name])):
            return _shown(turns)
    value = first_value(attributes, conventions.INPUT if role == USER else conventions.OUTPUT)
    return _shown((call_content if kind == "call" else app_content)(value, role))


def _shown(turns: Turns) -> Turns:
    return () if any(turn.text == HIDDEN for turn in turns) else turns


def _tool_use(span: Span, attributes: Attributes) -> Turns:
    name = as_name(first_value(attributes, conventions.TOOL_NAME)) or span.name
    call = ToolCall(name, arguments_in(first_value(attributes, conventions.TOOL_ARGUMENTS)))
    result = first_value(attributes, conventions.TOOL_RESULT)
    text = "" if result is None else as_text(parsed(result))
    return Turn(ASSISTANT, calls=(call,)), Turn(TOOL, text, tool=name)

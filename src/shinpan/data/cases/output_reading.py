"""A recorded or made output as it is judged: a conversation becomes a transcript, with its counts."""

import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from shinpan.cases import MaskedOutput, Message, Output, Turn
from shinpan.data.formats.cells import json_text
from shinpan.nested_cells import nested_in
from shinpan.providers.secrets import masked_value
from shinpan.trajectory import (
    ASSISTANT,
    STEPS,
    TOOL_CALLS,
    UnknownShape,
    completion_in,
    conversation_of,
    transcript_of,
    turns_of,
)

_THINK_TAG = re.compile(r"(</?think(?:ing)?>)", re.IGNORECASE)


def read_output(
    output: Output,
    given: Sequence[Message] = (),
    *,
    strip_thinking: bool = False,
    secrets: Collection[str] = (),
) -> Output:
    """Read an output, with its secrets masked. It raises UnknownShape for messages that it cannot read.

    `given` are the input's messages. Where an agent hands them back, they are not its own work.
    """
    true = _read(output, given, strip_thinking)
    if (shown := masked_value(output, secrets)) == output:
        return true
    return MaskedOutput.of(_read(shown, masked_value(tuple(given), secrets), strip_thinking), true)


def as_far_as_readable(output: Output) -> Output:
    """Read an output that has been judged already. Messages in an unknown shape stay as their JSON."""
    try:
        return read_output(output)
    except UnknownShape:
        return output


def why_no_answer(output: Output) -> str | None:
    """Return a key of [fault] in messages/cases.toml, where a reply is an API's error or only reasoning."""
    if output.turns:
        return "only_reasoning" if not output.length and any(turn.thinking for turn in output.turns) else None
    match nested_in(output.text) if '"error"' in output.text else None:
        case {"error": {"message": str()}, **others} if others.keys() <= {
            "type",
            "request_id",
            "id",
            "user_id",
        }:
            return "api_error"
    return None


def said_by_assistant(messages: Sequence[Message]) -> tuple[Turn, ...]:
    if all(each.get("role") in ("system", "user") for each in messages):  # most inputs, and far quicker
        return ()
    return tuple(turn for turn in _known_turns(messages) if turn.role == ASSISTANT)


def _read(output: Output, given: Sequence[Message], strip_thinking: bool) -> Output:
    written = json_text(output.messages) if output.messages else output.text
    value = nested_in(written)
    messages = conversation_of(value)
    written = without_thinking(written) if strip_thinking else written
    if not messages:
        return replace(output, text=written, messages=())
    turns, earlier = turns_of(messages), _known_turns(given)
    if len(turns) > len(earlier) and turns[: len(earlier)] == earlier:
        turns = turns[len(earlier) :]
    turns = list(map(_thoughtless, turns)) if strip_thinking else turns
    if isinstance(value, dict) and completion_in(value) and turns == [Turn(ASSISTANT, turns[0].text)]:
        return replace(output, text=turns[0].text, messages=(), written=written)
    counts = {
        STEPS: float(sum(turn.role == ASSISTANT for turn in turns)),
        TOOL_CALLS: float(sum(len(turn.calls) for turn in turns)),
    }
    return replace(
        output,
        text=transcript_of(turns),
        messages=(),
        turns=tuple(turns),
        written=written,
        measures=counts | dict(output.measures or {}),
    )


def _known_turns(given: Sequence[Message]) -> list[Turn]:
    """An input is shown to the judge whole, whatever its shape."""
    try:
        return turns_of(given)
    except UnknownShape:
        return []


def _thoughtless(turn: Turn) -> Turn:
    return replace(turn, text=without_thinking(turn.text), thinking="") if turn.role == ASSISTANT else turn


def without_thinking(output: str) -> str:
    """Thinking with no opening tag began at the start; with no closing tag it never ends."""
    parts = _THINK_TAG.split(output)
    kept, thinking = parts[:1], False
    for tag, text in zip(parts[1::2], parts[2::2], strict=True):
        closing = tag.startswith("</")
        if closing:
            kept = [*kept, text] if thinking else [text]
        thinking = not closing
    return "".join(kept).strip() if len(parts) > 1 else output

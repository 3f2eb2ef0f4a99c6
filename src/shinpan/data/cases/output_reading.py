"""A recorded or made output as it is judged: a conversation becomes a transcript, with its counts."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.cases import Message, Output, Turn
from shinpan.data.formats.cells import json_text
from shinpan.trajectory import ASSISTANT, STEPS, TOOL_CALLS, conversation_in, transcript_of, turns_of

_THINK_TAG = re.compile(r"(</?think(?:ing)?>)", re.IGNORECASE)


def read_output(output: Output, given: Sequence[Message] = (), *, strip_thinking: bool = False) -> Output:
    """`given` are the input's messages. Where an agent hands them back, they are not its own work."""
    written = json_text(output.messages) if output.messages else output.text
    messages = conversation_in(written)
    written = without_thinking(written) if strip_thinking else written
    if not messages:
        return replace(output, text=written, messages=())
    turns, earlier = turns_of(messages), turns_of(given)
    if len(turns) > len(earlier) and turns[: len(earlier)] == earlier:
        turns = turns[len(earlier) :]
    turns = list(map(_thoughtless, turns)) if strip_thinking else turns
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

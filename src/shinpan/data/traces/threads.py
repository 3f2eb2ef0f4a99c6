"""A trace's model calls as threads: each is one conversation, however many calls an agent's loop made."""

import re
from collections.abc import Sequence

from msgspec import Struct

from shinpan.data.traces.content import SYSTEM, Turns
from shinpan.data.traces.steps import TraceStep
from shinpan.trajectory import TOOL

_SIDE_KINDS = ("guardrail", "tool", "retriever")
_SIDE_NAME = re.compile(r"title|guardrail|moderation", re.IGNORECASE)


class CallThread(Struct, frozen=True):
    last: TraceStep
    given: Turns  # to the last call

    @property
    def reply(self) -> str:
        return self.last.made[-1].text if self.last.made else ""


def main_calls(steps: Sequence[TraceStep]) -> list[TraceStep]:
    """The calls that may have written the answer: not a guardrail's, a tool's or a title's."""
    calls = [step for step in steps if step.kind == "call"]
    if len(calls) > 1:
        # Two libraries may each record one call, one inside the other.
        wrappers = {id for call in calls if call.given for id in call.ancestors}
        complete = {call.span.id for call in calls if call.given} - wrappers
        calls = [
            call for call in calls if call.span.id not in wrappers and complete.isdisjoint(call.ancestors)
        ]
    # A tool's span with nothing above it is the whole application, as in a server of tools.
    side = {
        step.span.id
        for step in steps
        if step.kind in _SIDE_KINDS and (step.ancestors or step.kind == "guardrail")
    }
    calls = [call for call in calls if side.isdisjoint(call.ancestors)]
    if len(calls) < 2:
        return calls
    named = {step.span.id for step in steps if _SIDE_NAME.search(step.span.name)}
    named -= set.intersection(*(set(call.ancestors) for call in calls))
    return [call for call in calls if named.isdisjoint((call.span.id, *call.ancestors))] or calls


def threads_of(calls: Sequence[TraceStep]) -> list[CallThread]:
    """In the order of their last calls."""
    threads: list[CallThread] = []
    for call in calls:
        given = call.given
        if not given:
            continue
        if threads and given[0].role == TOOL:  # the provider holds the conversation, and is sent only results
            earlier = threads.pop()
            given = (*earlier.given, *earlier.last.made, *given)
        threads = [thread for thread in threads if not _continues(given, thread.given)]
        threads.append(CallThread(call, given))
    return threads


def _continues(later: Turns, earlier: Turns) -> bool:
    """A retry sends the same again. A handover to another agent changes the system prompt."""
    if later == earlier:
        return True
    said, before = ([turn for turn in turns if turn.role != SYSTEM] for turns in (later, earlier))
    return 0 < len(before) < len(said) and said[: len(before)] == before

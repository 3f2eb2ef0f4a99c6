"""A trace's model calls as threads: each is one conversation, however many calls an agent's loop made."""

import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct

from shinpan.cases import Turn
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
    """Return the threads in the order of their last calls.

    A call takes the place of an earlier one whose conversation it continues, or sends again as a retry does.
    The system prompt is set aside, because a handover to another agent changes it.
    """
    if len(calls) == 1:  # as in most traces
        return [CallThread(call, call.given) for call in calls if call.given]
    # Each beginning of a conversation gets a number, so that no two calls need to be compared.
    beginnings: dict[tuple[object, ...], int] = {}
    ending_at: dict[int, dict[tuple[str, ...], int]] = defaultdict(dict)  # calls' places, by system prompt
    open_threads: dict[int, list[Turn]] = {}  # what each was given, by the place of its last call
    latest, end, prompt = 0, 0, tuple[str, ...]()
    for place, call in enumerate(calls):
        if not call.given:
            continue
        if open_threads and call.given[0].role == TOOL:  # the provider holds the conversation so far
            given, added = open_threads.pop(latest), (*calls[latest].made, *call.given)
        else:
            given, added, end, prompt = [], call.given, 0, ()
        for turn in added:
            if turn.role == SYSTEM:
                prompt += (turn.text,)
                continue
            for continued in ending_at.pop(end, {}).values() if end else ():
                open_threads.pop(continued, None)
            step = (end, turn.role, turn.text, turn.tool, *map(str, turn.calls))
            end = beginnings.setdefault(step, len(beginnings) + 1)
        open_threads.pop(ending_at[end].get(prompt, place), None)
        given += added
        open_threads[place] = given
        ending_at[end][prompt] = latest = place
    return [CallThread(calls[place], tuple(given)) for place, given in open_threads.items()]

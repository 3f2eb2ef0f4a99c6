"""A conversation with a system, as data: what each turn is sent, and the output that the whole makes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from uuid import uuid4

import msgspec
from msgspec import structs
from rapidfuzz import fuzz

from shinpan.calls import OUTPUT_EDITION, Reply, Request, digest
from shinpan.cases import Case, Message, Output, Script, Turn
from shinpan.conversations import (
    ASSISTANT,
    TOOL,
    TURNS,
    USER,
    conversation_in,
    input_length,
    speakers_of,
    turns_of,
    without_thinking,
)
from shinpan.data.table import json_text
from shinpan.data.transcripts import as_transcript
from shinpan.methods.matching import made_calls
from shinpan.systems.system import System
from shinpan.text import fold

_ALIKE = 70  # percent
_ANY_ID = "NEW-FOR-EACH-CONVERSATION"


@dataclass(frozen=True)
class Conversation:
    """One case's conversation with one system, so far."""

    case: Case
    messages: tuple[Message, ...]  # as the system is given them. Its own keep their shape
    recorded: tuple[Message, ...]  # as they are judged, where only the user has the user's role
    heard: tuple[Turn, ...]  # as the user knows them
    outputs: tuple[Output, ...] = ()  # one for each turn that it has answered
    id: str = ""  # new each time that it is held, since a server may remember an earlier run

    @classmethod
    def opened(cls, case: Case, id: str | None = None) -> "Conversation":
        messages = case.messages or ({"role": USER, "content": case.input},)
        return cls(case, messages, messages, tuple(_as_heard(turns_of(messages))), id=id or str(uuid4()))

    @property
    def script(self) -> Script:
        assert self.case.script
        return self.case.script

    def next_case(self) -> Case:
        """Return the case as the system is given it now. It lacks the user's goal and coming turns."""
        case, said = self.case, turns_of(self.messages[-1:])[-1].text
        columns = {
            name: said if as_transcript(cell) == case.input else cell
            for name, cell in case.columns.items()
            if name not in self.script.columns
        }
        kept = (name for name in case.typed if columns.get(name) == case.columns[name])
        return structs.replace(
            case,
            input=said,
            messages=(),
            columns=columns | {"messages": json_text(self.messages), "conversation_id": self.id},
            typed=(*(name for name in kept if name not in ("messages", "conversation_id")), "messages"),
        )

    def answered(self, output: Output, *, strip_thinking: bool = False) -> "Conversation":
        """Add the system's reply. It raises UnknownShape for messages that cannot be read."""
        text = without_thinking(output.text) if strip_thinking else output.text
        returned = output.messages or conversation_in(output.text)
        own = _after_history(returned, self.messages) or [_as_message("" if returned else text)]
        turns = turns_of(own)
        return replace(
            self,
            messages=(*self.messages, *own),
            recorded=(*self.recorded, *map(_as_a_step, own)),
            heard=(
                *self.heard,
                *_as_heard([Turn(ASSISTANT), *turns[input_length([each.role for each in turns]) :]]),
            ),
            outputs=(*self.outputs, output),
        )

    def asked(self, text: str) -> "Conversation":
        said = {"role": USER, "content": text}
        messages, recorded = (*self.messages, said), (*self.recorded, said)
        return replace(self, messages=messages, recorded=recorded, heard=(*self.heard, Turn(USER, text)))

    def as_reply(self) -> Reply:
        """Return the whole conversation in the form in which outputs are stored."""
        script, outputs = self.script, self.outputs
        passages = [each.passages for each in outputs if each.passages is not None]
        retrieved = [each.retrieved for each in outputs if each.retrieved is not None]
        whole = Output(
            json_text(self.recorded) if script.has_more else outputs[0].text,
            _each_once(passages),
            messages=() if script.has_more else outputs[0].messages,
            measures=_total_measures(outputs),
            retrieved=_each_once(retrieved if script.simulator else retrieved[-1:]),
            held=("simulated" if script.simulator else "scripted") if script.has_more else None,
        )
        return Reply(text=msgspec.json.encode(whole).decode(), edition=OUTPUT_EDITION, is_conversation=True)


def with_conversations(system: System) -> System:
    """Let one request name a case's whole conversation, so that it is stored and reused as any output is."""

    def request(case: Case) -> Request:
        if case.script is None:
            return system.request(case)
        first = system.request(Conversation.opened(case, _ANY_ID).next_case())
        return structs.replace(first, script=digest(case.script))

    def output(reply: Reply) -> Output:
        return msgspec.json.decode(reply.text, type=Output) if reply.is_conversation else system.output(reply)

    return replace(system, request=request, output=output, turn_request=system.request)


def _after_history(returned: Sequence[Message], given: Sequence[Message]) -> Sequence[Message]:
    """Leave out the history that an agent hands back, which it may have shortened, cleaned or reworded.

    The history ends with a user's message. What the assistant says before that is left out only where it has
    said the same already, so that no rule misses it.
    """
    earlier = [turn for turn in turns_of(given) if turn.role == ASSISTANT]
    users, end = speakers_of(given).count(USER), 0
    said: list[Turn] = []
    for place, role in enumerate(speakers_of(returned) if returned else ()):
        if role == ASSISTANT:
            said += turns_of(returned[place : place + 1])
            if not any(_is_repeated(said[-1], each) for each in earlier):
                break
        elif role == USER and (users := users - 1) >= 0 and (not said or _is_repeated(said[-1], earlier[-1])):
            end = place + 1
    return returned[end:]


def _is_repeated(turn: Turn, earlier: Turn) -> bool:
    is_alike = fuzz.ratio(fold(turn.text), fold(earlier.text), score_cutoff=_ALIKE) > 0
    return turn.calls in (earlier.calls, ()) and (is_alike or not turn.text)


def _as_a_step(own: Message) -> Message:
    """Record what an agent tells itself in the user's role, such as an observation, as a tool's result."""
    turns = turns_of([own])
    is_as_user = any(turn.role == USER for turn in turns)
    return {"role": TOOL, "content": "\n".join(turn.text for turn in turns)} if is_as_user else own


def _as_heard(turns: Iterable[Turn]) -> Iterator[Turn]:
    """Yield the turns as the user knows them: no instructions, tool calls, results or thinking."""
    spoken = (turn for turn in turns if turn.role in (USER, ASSISTANT))
    for role, own in groupby(spoken, lambda turn: turn.role):
        texts = (without_thinking(turn.text) if role == ASSISTANT else turn.text for turn in own)
        yield Turn(role, "\n\n".join(filter(None, texts)))


def _as_message(text: str) -> Message:
    """Make a plain answer a message. If it is a list of tool calls, checks must see them as calls too."""
    calls = [each.call for each in made_calls(Output(text))]
    are_calls = calls and all(call.arguments is not None for call in calls)
    return {"role": ASSISTANT, "content": text} | (
        {"tool_calls": msgspec.to_builtins(calls)} if are_calls else {}
    )


def _each_once(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys(item for each in lists for item in each)) if lists else None


def _total_measures(outputs: Sequence[Output]) -> dict[str, float]:
    """Add up each measure. Latency is that of the slowest reply, so that a limit holds for them all."""
    values = defaultdict(list)
    for output in outputs:
        for name, value in (output.measures or {}).items():
            values[name].append(value)
    totals = {name: max(own) if name == "latency" else sum(own) for name, own in values.items()}
    return totals | {TURNS: float(len(outputs))}

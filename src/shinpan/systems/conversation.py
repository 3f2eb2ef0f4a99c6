"""A conversation with a system, as data: what each turn is sent, and the output that the whole makes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from uuid import uuid4

import msgspec
from msgspec import structs

from shinpan.calls import OUTPUT_EDITION, Reply, Request, digest
from shinpan.cases import Case, Message, Output, Script, Turn
from shinpan.conversations import ASSISTANT, TURNS, USER, conversation_in, turns_of, without_thinking
from shinpan.data.table import json_text
from shinpan.data.transcripts import as_transcript
from shinpan.methods.matching import made_calls
from shinpan.systems.system import System

_ANY_ID = "NEW-FOR-EACH-CONVERSATION"


@dataclass(frozen=True)
class Conversation:
    """One case's conversation with one system, so far."""

    case: Case
    messages: tuple[Message, ...]  # the system's own keep their shape, with their tool calls
    outputs: tuple[Output, ...] = ()  # one for each turn that it has answered
    id: str = ""  # new each time that it is held, since a server may remember an earlier run

    @classmethod
    def opened(cls, case: Case, id: str | None = None) -> "Conversation":
        return cls(case, case.messages or ({"role": USER, "content": case.input},), id=id or str(uuid4()))

    @property
    def script(self) -> Script:
        assert self.case.script
        return self.case.script

    @property
    def heard(self) -> list[Turn]:
        """The turns as the user knows them: no instructions, tool calls, results or thinking."""
        turns: list[Turn] = []
        for turn in (each for each in turns_of(self.messages) if each.role in (USER, ASSISTANT)):
            text = without_thinking(turn.text) if turn.role == ASSISTANT else turn.text
            earlier = turns.pop().text if turns and turns[-1].role == turn.role else ""
            turns.append(Turn(turn.role, "\n\n".join(filter(None, (earlier, text)))))
        return turns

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
        own = _own_messages(output.messages or conversation_in(output.text), self.messages[-1])
        messages = (*self.messages, *(own or [_as_message(text)]))
        return replace(self, messages=messages, outputs=(*self.outputs, output))

    def asked(self, text: str) -> "Conversation":
        return replace(self, messages=(*self.messages, {"role": USER, "content": text}))

    def as_reply(self) -> Reply:
        """Return the whole conversation in the form in which outputs are stored."""
        script, outputs = self.script, self.outputs
        passages = [each.passages for each in outputs if each.passages is not None]
        retrieved = [each.retrieved for each in outputs if each.retrieved is not None]
        whole = Output(
            json_text(self.messages) if script.has_more else outputs[0].text,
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


def _own_messages(messages: Sequence[Message], asked: Message) -> Sequence[Message]:
    """Leave out the history that an agent hands back. It may have wrapped the user's words in a prompt."""
    words = turns_of([asked])[-1].text
    for place in reversed(range(len(messages))):
        if any(turn.role == USER and words in turn.text for turn in turns_of([messages[place]])):
            return messages[place + 1 :] or [_as_message("")]
    return messages


def _as_message(text: str) -> Message:
    """Make a plain answer a message. One that is only a list of tool calls keeps them as calls."""
    calls = [each.call for each in made_calls(Output(text))]
    if calls and all(call.arguments is not None for call in calls):
        return {"role": ASSISTANT, "content": None, "tool_calls": msgspec.to_builtins(calls)}
    return {"role": ASSISTANT, "content": text}


def _each_once(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...] | None:
    return tuple(dict.fromkeys(item for each in lists for item in each)) if lists else None


def _total_measures(outputs: Sequence[Output]) -> dict[str, float]:
    """Add up each measure. Latency is that of the mean reply, which a longer conversation does not raise."""
    values = defaultdict(list)
    for output in outputs:
        for name, value in (output.measures or {}).items():
            values[name].append(value)
    totals = {name: fmean(own) if name == "latency" else sum(own) for name, own in values.items()}
    return totals | {TURNS: float(len(outputs))}

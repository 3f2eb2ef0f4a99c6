"""A case: one input, and what each system made of it."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from shinpan.calls import Failure, digest
from shinpan.nested_cells import as_text
from shinpan.origins import MODEL_ORIGINS, names_an_origin

Message = Mapping[str, Any]  # a chat message, in any provider's shape
VISIBLE = r"[^\s\u200b-\u200d\u2060\ufeff]"  # a character that is no space of any width
_VISIBLE = re.compile(VISIBLE)


class ToolCall(Struct, frozen=True):
    name: str
    arguments: Any = None  # none where none were given; text where they are not JSON

    def __str__(self) -> str:
        return f"{self.name}({'' if self.arguments in (None, {}) else as_text(self.arguments)})"


class Turn(Struct, frozen=True, omit_defaults=True):
    role: str  # system, user, assistant or tool
    text: str = ""
    calls: tuple[ToolCall, ...] = ()  # made at once
    thinking: str = ""
    tool: str = ""  # whose result this is, where that is known


class Output(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one system made of one case."""

    text: str  # what a judge sees; a conversation is already a transcript here
    passages: tuple[str, ...] | None = None  # what it retrieved, where the systems' passages differ
    messages: tuple[Message, ...] = ()  # only in a stored reply, where they take the place of `text`
    measures: Mapping[str, float] | None = None  # such as its latency or cost
    retrieved: tuple[str, ...] | None = None  # the ids of what it retrieved, best first
    turns: tuple[Turn, ...] = ()  # behind a transcript
    written: str | None = None  # a conversation as it came, which is usually JSON
    columns: Mapping[str, str] | None = None  # its own row's cells that differ from the case's other rows
    earlier: tuple[Turn, ...] = ()  # in a log, the assistant's own turns before the last user's message
    masked: bool = False  # it held a secret, and shows a mark in its place

    @property
    def answer(self) -> str:
        """The text of the assistant's last turn, or all the text where it is no conversation."""
        own = (turn.text for turn in reversed(self.turns) if turn.role == "assistant")
        return next(own, "") if self.turns else self.text

    @property
    def unmasked(self) -> "Output | None":
        """The output as the system gave it. Of a masked one, only the process that read it knows that."""
        return None if self.masked else self

    @property
    def as_written(self) -> str:
        """The text that is hashed, so that no hash depends on how a conversation is set out."""
        return self.written or self.text

    @property
    def length(self) -> int:
        """The characters that a judge sees, or 0 where the system said nothing and called no tool."""
        own = (
            [turn for turn in self.turns if turn.role == "assistant"] if self.turns else [Turn("", self.text)]
        )
        return len(self.text) if any(turn.calls or _VISIBLE.search(turn.text) for turn in own) else 0


class MaskedOutput(Output, frozen=True, dict=True, gc=True):
    """A masked output that keeps the unmasked one for checks. That is no field, so it is never saved."""

    @classmethod
    def of(cls, shown: Output, true: Output) -> "MaskedOutput":
        output = cls(**asdict(replace(shown, masked=True)))
        output.__dict__["true"] = true
        return output

    @property
    def unmasked(self) -> Output | None:
        return self.__dict__.get("true")


class Trial(Struct, frozen=True, omit_defaults=True):
    """What the systems made of a case when they were given it once more."""

    outputs: Mapping[str, Output]
    faults: Mapping[str, Failure] | None = None

    @property
    def systems(self) -> tuple[str, ...]:
        return (*self.outputs, *(self.faults or ()))


class Case(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    input: str  # a conversation is already a transcript here
    outputs: Mapping[str, Output]  # of the first trial, by system; a system that is absent has none
    faults: Mapping[str, Failure] | None = None  # by system, why it has no output
    further_trials: tuple[Trial, ...] = ()
    trial: int | None = None  # where this is one of `each_trial`
    messages: tuple[Message, ...] = ()  # the turns behind the input, where a system is to be run on them
    reference: str | None = None
    context: tuple[str, ...] = ()
    guide: str | None = None  # a marking guide for this case alone
    task: str | None = None
    group: str | None = None
    must_pass: bool = False  # every pass/fail criterion is a rule for this case
    columns: Mapping[str, str] = field(default_factory=dict)  # the whole row, for a user's own prompt
    typed: tuple[str, ...] = ()  # the columns that held no text, but a number, a list or another JSON value

    @property
    def model_origin(self) -> str | None:
        """What a model wrote the case from, or None where it is the user's own."""
        cells = (cell.strip().lower() for name, cell in self.columns.items() if names_an_origin(name))
        return next((cell for cell in cells if cell in MODEL_ORIGINS), None)

    @property
    def trials(self) -> tuple[Trial, ...]:
        return (Trial(self.outputs, self.faults), *self.further_trials)

    def with_trials(self, trials: Iterable[Trial]) -> "Case":
        first, *further = trials
        return replace(self, outputs=first.outputs, faults=first.faults, further_trials=tuple(further))

    def each_trial(self, *, complete: bool = False) -> Iterator["Case"]:
        """Yield a case for each trial. With `complete`, a system with fewer trials repeats its own."""
        if not self.further_trials:
            yield self
            return
        trials = self.trials
        systems = dict.fromkeys(system for trial in trials for system in trial.systems)
        own = {system: [trial for trial in trials if system in trial.systems] for system in systems}
        for number, trial in enumerate(trials):
            source = {name: own[name][number % len(own[name])] if complete else trial for name in systems}
            outputs = {name: each.outputs[name] for name, each in source.items() if name in each.outputs}
            faults = {
                name: each.faults[name]
                for name, each in source.items()
                if each.faults and name in each.faults
            }
            yield replace(self, outputs=outputs, faults=faults or None, further_trials=(), trial=number)

    def of_systems(self, systems: Collection[str]) -> "Case":
        """Return the case with only these systems' outputs and faults."""
        return self.with_trials(
            Trial(
                {name: output for name, output in trial.outputs.items() if name in systems},
                {name: fault for name, fault in (trial.faults or {}).items() if name in systems} or None,
            )
            for trial in self.trials
        )

    def context_of(self, system: str) -> tuple[str, ...]:
        own = self.outputs[system].passages if system in self.outputs else None
        return self.context if own is None else own

    def as_judged(self, system: str) -> tuple[str | None, tuple[str, ...]]:
        """Return all that a judge sees of a system. If two are equal, neither can be better."""
        return self.text_of(system), self.context_of(system)

    def text_of(self, system: str) -> str | None:
        return self.outputs[system].text if system in self.outputs else None

    def length_of(self, system: str) -> int | None:
        return self.outputs[system].length if system in self.outputs else None


def cell_values(case: Case) -> dict[str, Any]:
    """Return a case's columns, each with the type that its file gave it."""
    return {
        **case.columns,
        **{name: msgspec.json.decode(case.columns[name] or "null") for name in case.typed},
    }


def case_mapping(case: Case) -> dict[str, Any]:
    """Return what a system's code is given of a case. A conversation is its list of messages."""
    values = cell_values(case)
    given = next((values[name] for name in case.typed if case.columns[name] == case.input), case.input)
    return {**values, "id": case.id, "input": list(case.messages) or given}


def systems_of(cases: Iterable[Case]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(system for case in cases for system in (*case.outputs, *(case.faults or ()))))


def label_hash(case: Case, *systems: str) -> str:
    """Hash the input and the outputs that a label is about, whichever system gave which output."""
    return digest(case.input, sorted(case.outputs[system].as_written for system in systems))


def sample_place(id: str, seed: int) -> str:
    """Return the key that sorts cases into the order in which they are drawn for people to label."""
    return digest("sample", seed, id)


def blind_order(case: Case, seed: int) -> tuple[str, ...]:
    """Return the systems in the order in which raters see them, which is shuffled case by case."""
    return tuple(sorted(case.outputs, key=lambda system: digest("side", seed, case.id, system)))


def shown_hash(case: Case, shown: Iterable[str]) -> str:
    """Hash a case with its outputs in this order, without giving away the systems' names."""
    return digest(case.id, case.input, [case.outputs[system].as_written for system in shown])


def guarded_cases(cases: Collection[Case]) -> list[Case]:
    """Return the user's own cases, if model-written ones stand beside them and could hide their loss."""
    own = [case for case in cases if not case.model_origin]
    return own if len(own) < len(cases) else []

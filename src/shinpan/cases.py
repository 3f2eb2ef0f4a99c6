"""A case: one input, and what each system made of it."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import Struct, field

from shinpan.calls import digest


class Output(Struct, frozen=True, omit_defaults=True, gc=False):
    """What one system made of one case."""

    text: str  # what a judge sees; a conversation is already a transcript here
    passages: tuple[str, ...] | None = None  # what it retrieved, where the systems' passages differ
    messages: tuple[Mapping[str, Any], ...] = ()  # the turns behind a transcript
    measures: Mapping[str, float] | None = None  # such as its latency or cost


class Case(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    input: str  # a conversation is already a transcript here
    outputs: Mapping[str, Output]  # by system; a system that is absent has none
    reference: str | None = None
    context: tuple[str, ...] = ()
    guide: str | None = None  # a marking guide for this case alone
    task: str | None = None
    group: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the whole row, for a user's own prompt

    def context_of(self, system: str) -> tuple[str, ...]:
        own = self.outputs[system].passages if system in self.outputs else None
        return self.context if own is None else own

    def as_judged(self, system: str) -> tuple[str | None, tuple[str, ...]]:
        """All that a judge sees of a system. Where two are equal, there is nothing to choose between them."""
        return self.text_of(system), self.context_of(system)

    def text_of(self, system: str) -> str | None:
        return self.outputs[system].text if system in self.outputs else None


def systems_of(cases: Iterable[Case]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(system for case in cases for system in case.outputs))


def label_hash(case: Case, *systems: str) -> str:
    """The input and outputs that a human label is about. It does not say which system had which output."""
    return digest(case.input, sorted(case.outputs[system].text for system in systems))


def blind_order(case: Case, seed: int) -> tuple[str, ...]:
    """The systems as raters get them, shuffled case by case."""
    return tuple(sorted(case.outputs, key=lambda system: digest("side", seed, case.id, system)))


def shown_hash(case: Case, shown: Iterable[str]) -> str:
    """Names a case with its outputs on these sides, and gives away nothing of the systems."""
    return digest(case.id, case.input, [case.outputs[system].text for system in shown])

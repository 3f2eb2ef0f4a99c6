"""A case: one input, and what each system made of it."""

from collections.abc import Mapping

from msgspec import Struct, field

from shinpan.calls import digest


class Case(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    input: str  # a conversation is already a transcript here
    outputs: Mapping[str, str]  # by system; "" is an empty output, and an absent system has none
    reference: str | None = None
    context: tuple[str, ...] = ()
    guide: str | None = None  # a marking guide for this case alone
    task: str | None = None
    group: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # the whole row, for a user's own prompt
    # Where systems retrieved different passages, each system's own; `context` is then empty.
    contexts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    def context_of(self, system: str) -> tuple[str, ...]:
        return self.contexts.get(system, self.context)


def label_hash(case: Case, *systems: str) -> str:
    """What a human label depends on: the input and the outputs that the rater saw, in any order."""
    return digest(case.input, sorted(case.outputs[system] for system in systems))

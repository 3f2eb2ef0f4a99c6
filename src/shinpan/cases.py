"""A case: one input, and what each system made of it."""

from collections.abc import Iterable, Mapping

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
    """The input and outputs that a human label is about. It does not say which system had which output."""
    return digest(case.input, sorted(case.outputs[system] for system in systems))


def blind_order(case: Case, seed: int) -> tuple[str, ...]:
    """The systems as raters get them, shuffled case by case."""
    return tuple(sorted(case.outputs, key=lambda system: digest("side", seed, case.id, system)))


def shown_hash(case: Case, shown: Iterable[str]) -> str:
    """Names a case with its outputs on these sides, and gives away nothing of the systems."""
    return digest(case.id, case.input, [case.outputs[system] for system in shown])

"""A case's rows of the judgments table, before they have an answer."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, Judgment


def case_row(case: Case, **fields: Any) -> Judgment:
    must_pass = 1 if case.must_pass else None
    return Judgment(
        id=case.id, trial=case.trial, task=case.task, group=case.group, must_pass=must_pass, **fields
    )


def score_row(case: Case, system: str, name: str, scale: tuple[int, int], **fields: Any) -> Judgment:
    """A system's row on a criterion. It is already missing where the system has no output."""
    return case_row(
        case,
        kind="score",
        criterion=name,
        system=system,
        scale_min=float(scale[0]),
        scale_max=float(scale[1]),
        length=case.length_of(system),
        cause=None if system in case.outputs else NO_OUTPUT,
        **fields,
    )


def settled(case: Case, rows: Sequence[Judgment], **answer: Any) -> list[Judgment]:
    """Rows that need no call, with their answer. A `hash` that one has is of what else it rests on."""
    return [replace(row, hash=_row_hash(case, row), **answer) for row in rows]


def _row_hash(case: Case, row: Judgment) -> str:
    """What stands for the request's key in a row that needed no call."""
    systems = [system for system in (row.system, row.system_a, row.system_b) if system]
    # A rank depends on all the outputs.
    systems = list(case.outputs) if row.kind == "rank" else systems
    outputs = [case.outputs[system].as_written if system in case.outputs else None for system in systems]
    return digest(row.signature, case.input, case.reference, outputs, *filter(None, [row.hash]))


def flagged(row: Judgment, flags: Mapping[str, bool]) -> str | None:
    """The row's flags, and those of `flags` that hold."""
    raised = [name for name, holds in flags.items() if holds]
    return " ".join([row.flags, *raised] if row.flags else raised) or None

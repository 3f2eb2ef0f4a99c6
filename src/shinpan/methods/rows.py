"""A case's blank rows of the judgments table, and those that are settled without a call."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, Judgment


def case_row(case: Case, **fields: Any) -> Judgment:
    fields |= {"must_pass": 1 if case.must_pass else None, "case_origin": case.model_origin}
    return Judgment(id=case.id, trial=case.trial, task=case.task, group=case.group, **fields)


def score_row(case: Case, system: str, name: str, scale: tuple[int, int], **fields: Any) -> Judgment:
    """Return a system's blank row on a criterion. It is already missing where the system has no output."""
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


def settle_rows(case: Case, rows: Sequence[Judgment], **answer: Any) -> list[Judgment]:
    """Fill in rows that need no call. Where a row has a `hash`, that names what else it rests on."""
    return [replace(row, hash=_row_hash(case, row), **answer) for row in rows]


def _row_hash(case: Case, row: Judgment) -> str:
    """Return what stands for the request's key in a row that needed no call."""
    systems = [system for system in (row.system, row.system_a, row.system_b) if system]
    # A rank depends on all the outputs.
    systems = list(case.outputs) if row.kind == "rank" else systems
    outputs = [case.outputs[system].as_written if system in case.outputs else None for system in systems]
    return digest(row.signature, case.input, case.reference, outputs, *filter(None, [row.hash]))


def flags_with(row: Judgment, flags: Mapping[str, bool]) -> str | None:
    """Return the row's flags, followed by those of `flags` that hold."""
    raised = [name for name, holds in flags.items() if holds]
    return " ".join([row.flags, *raised] if row.flags else raised) or None

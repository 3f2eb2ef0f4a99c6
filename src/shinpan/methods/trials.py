"""Trials and systems' failures, for every method alike. A method sees one trial, and only its outputs."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from shinpan.calls import SYSTEM_FAILED
from shinpan.cases import Case
from shinpan.details import Details
from shinpan.judgments import NO_OUTPUT, NOT_MADE, Judgment
from shinpan.methods.settings import JudgingSettings

Item = TypeVar("Item")
_SETTLED_CAUSES = (SYSTEM_FAILED, NO_OUTPUT)  # no rerun would bring the output


def over_trials(
    ask: Callable[[Case], Sequence[Item]], settings: JudgingSettings, case: Case, *, compares: bool
) -> Sequence[Item | Judgment]:
    """What `ask` gives for each trial, with the rows of the systems that failed settled against them."""
    if not (case.further_trials or case.faults):
        return ask(case)
    return [
        settled
        for trial in case.each_trial(complete=compares)
        for item in ask(trial)
        for settled in (
            _of_no_output(item, trial, settings)
            if isinstance(item, Judgment) and item.cause == NO_OUTPUT
            else [item]
        )
    ]


def _of_no_output(row: Judgment, case: Case, settings: JudgingSettings) -> Iterator[Judgment]:
    faults = case.faults or {}
    about = [name for name in (row.system, row.system_a, row.system_b) if name]
    lacking = [name for name in about if name not in case.outputs]
    causes = {faults[name].cause if name in faults else None for name in lacking}
    if causes == {SYSTEM_FAILED}:
        yield _lost(row, {name: faults[name].message for name in lacking}, settings)
    elif not lacking and any(fault.cause == SYSTEM_FAILED for fault in faults.values()):
        yield replace(row, score=1.0, cause=None, mode="check")  # the one output that is left to rank
    elif unmade := [
        faults[name] for name in lacking if name in faults and faults[name].cause not in _SETTLED_CAUSES
    ]:
        yield replace(row, cause=NOT_MADE, details=Details(message=unmade[0].described).as_cell())
    elif not (case.trial and causes == {None} and row.kind == "score"):  # its system has fewer trials
        yield row


def _lost(row: Judgment, errors: dict[str, str], settings: JudgingSettings) -> Judgment:
    """The worst score, the last place, or the loss of its pair. Two failures tie."""
    row = replace(
        row,
        cause=None,
        mode=SYSTEM_FAILED,
        confidence=1.0,
        reason=list(errors.values())[-1],
        details=Details(errors_of_systems=errors).as_cell(),
    )
    if row.kind == "verdict":
        return replace(row, winner="tie" if len(errors) > 1 else "a" if row.system_b in errors else "b")
    if row.kind == "rank":
        return replace(row, score=float(len(settings.systems)))
    lower_is_better = any(each.lower_is_better for each in settings.criteria if each.name == row.criterion)
    return replace(row, score=row.scale_max if lower_is_better else row.scale_min)

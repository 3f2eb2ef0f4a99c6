"""The methods by name, and running any of them over a case's trials and its systems' failures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from shinpan.calls import SYSTEM_FAILED
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, NOT_MADE, Judgment, read_details, with_details
from shinpan.methods import checklist, checks, errors, facts, listwise, pairwise, score
from shinpan.methods.items import Items, lowest_score
from shinpan.methods.metrics import metric_rows
from shinpan.methods.rows import settle_rows
from shinpan.methods.spec import JudgingSettings, Method, MethodSpec
from shinpan.suite.models import Judge
from shinpan.suite.schema import Criterion

METHODS: dict[str, MethodSpec] = {
    each.SPEC.name: each.SPEC for each in (score, pairwise, listwise, errors, facts, checklist, checks)
}

Item = TypeVar("Item")
_SETTLED_CAUSES = (SYSTEM_FAILED, NO_OUTPUT)  # no rerun would bring the output


def method_of(criterion: Criterion) -> MethodSpec:
    """Return the method of a loaded suite's criterion, which always names one."""
    return METHODS[criterion.method or ""]


def is_pass_fail(criterion: Criterion) -> bool:
    if criterion.check:
        return not criterion.check.is_graded
    return method_of(criterion).scores_by_rubric and criterion.scale[1] - criterion.scale[0] == 1


def specs_in_use(settings: JudgingSettings) -> list[MethodSpec]:
    return [METHODS[name] for name in settings.methods]


def methods_with_items() -> list[str]:
    return [name for name, spec in METHODS.items() if spec.items_of]


def items_of(criterion: Criterion, case: Case) -> Items:
    read = method_of(criterion).items_of
    return read(criterion, case) if read else ()


def asks_a_judge(criterion: Criterion, case: Case) -> bool:
    items = items_of(criterion, case)
    return bool(method_of(criterion).bind) and not (items and all(item.check for item in items))


def needs_a_judge(settings: JudgingSettings, cases: Sequence[Case] | None = None) -> bool:
    """Say whether a judge may be asked. Only the `cases` can show that all of their items are checks."""
    return any(
        cases is None
        or not spec.items_of
        or any(asks_a_judge(each, case) for each in settings.criteria_of(spec.name) for case in cases)
        for spec in specs_in_use(settings)
        if spec.bind
    )


def methods_for(settings: JudgingSettings, judge: Judge, names: Iterable[str] = ()) -> Iterator[Method]:
    """Yield the methods in use, or those of `names`, each bound to the judge only when it is taken."""
    for name in names or settings.methods:
        if bind := METHODS[name].bind:
            for method in bind(settings, judge, settings.criteria_of(name)):
                ask = partial(_over_trials, method.ask, settings, compares=METHODS[name].compares)
                yield Method(ask, method.read)


def computed_judgments(settings: JudgingSettings, case: Case) -> Sequence[Judgment]:
    """Return the rows that no judge has a part in: those of checks and of reference metrics."""
    return _over_trials(partial(_computed_rows, settings), settings, case, compares=False)


def _computed_rows(settings: JudgingSettings, case: Case) -> list[Judgment]:
    computed = [(compute, each) for each in settings.criteria if (compute := method_of(each).compute)]
    rows: list[Judgment] = []
    for system in settings.systems_for(case) if computed or settings.metrics else ():
        rows += filter(None, (compute(settings, criterion, case, system) for compute, criterion in computed))
        rows += metric_rows(settings.metrics, case, system)
    return settle_rows(case, rows)


def _over_trials(
    ask: Callable[[Case], Sequence[Item]], settings: JudgingSettings, case: Case, *, compares: bool
) -> Sequence[Item | Judgment]:
    """Call `ask` on each trial, so a method sees only one. A system that failed loses its rows."""
    if not (case.further_trials or case.faults):
        return ask(case)
    return [
        row
        for trial in case.each_trial(complete=compares)
        for item in ask(trial)
        for row in (
            _settle_absent_output(item, trial, settings)
            if isinstance(item, Judgment) and item.cause == NO_OUTPUT
            else [item]
        )
    ]


def _settle_absent_output(row: Judgment, case: Case, settings: JudgingSettings) -> Iterator[Judgment]:
    faults = case.faults or {}
    about = [name for name in (row.system, row.system_a, row.system_b) if name]
    lacking = [name for name in about if name not in case.outputs]
    causes = {faults[name].cause if name in faults else None for name in lacking}
    if causes == {SYSTEM_FAILED}:
        yield _as_a_loss(row, {name: faults[name].message for name in lacking}, settings)
    elif not lacking and any(fault.cause == SYSTEM_FAILED for fault in faults.values()):
        yield replace(row, score=1.0, cause=None, mode="check")  # the one output that is left to rank
    elif unmade := [
        faults[name] for name in lacking if name in faults and faults[name].cause not in _SETTLED_CAUSES
    ]:
        yield with_details(replace(row, cause=NOT_MADE), message=unmade[0].described)
    elif not (case.trial and causes == {None} and row.kind == "score"):  # its system has fewer trials
        yield row


def _as_a_loss(row: Judgment, errors: dict[str, str], settings: JudgingSettings) -> Judgment:
    """Give a failed system the worst score, the last place, or the loss of its pair. Two failures tie."""
    row = replace(
        with_details(row, errors_of_systems=errors),
        cause=None,
        mode=SYSTEM_FAILED,
        confidence=1.0,
        reason=list(errors.values())[-1],
    )
    if row.kind == "verdict":
        return replace(row, winner="tie" if len(errors) > 1 else "a" if row.system_b in errors else "b")
    if row.kind == "rank":
        return replace(row, score=float(len(settings.systems)))
    if items := read_details(row.details).items:
        return replace(row, score=lowest_score(items))
    lower_is_better = any(each.lower_is_better for each in settings.criteria if each.name == row.criterion)
    return replace(row, score=row.scale_max if lower_is_better else row.scale_min)

"""`drift`: has the judge changed since an earlier run, or between two versions of it or of its prompt?"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast

import polars as pl

from shinpan.analysis.audit.assemble import audit_judges
from shinpan.analysis.audit.audit_input import AuditInput
from shinpan.analysis.audit.drift_check import as_drift_check
from shinpan.api.arguments import DriftKeys, JudgeSource, names_in
from shinpan.api.audit import audited_suite, saved
from shinpan.api.blocking import wait_for
from shinpan.audit_result import Audit
from shinpan.errors import InputError
from shinpan.execution.budget import BudgetTracker
from shinpan.judgments import Judgments
from shinpan.methods.registry import method_of
from shinpan.pipeline.audit_gathering import live_input, recorded_input
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.recorded_judgments import RecordedSource, load_recorded
from shinpan.pipeline.resolve.learned_labels import with_learned_flags
from shinpan.pipeline.resolve.loading import SuiteSource, is_suite, load_suite
from shinpan.pipeline.resolve.planning import (
    check_judges,
    resolve,
    store_if_any,
    store_path,
    with_outputs_only,
)
from shinpan.reports.output_folder import AUDIT_FILES, make_folder
from shinpan.sources import FilePath, Rows
from shinpan.store.database import Store
from shinpan.store.runs import list_runs, load_run
from shinpan.suite.rules import Rules


def drift(
    source: Rows | SuiteSource,
    *,
    against: int | Rows | SuiteSource | None = None,
    labels: Rows | None = None,
    judge: JudgeSource | Sequence[str] | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    **settings: Unpack[DriftKeys],
) -> Audit:
    """Judge a suite afresh, bypassing the store, and compare with earlier judgments.

    Args:
        source: A suite, or recorded judgments.
        against: The number of a run in the store (by default the suite's latest), recorded judgments, or
            another suite, which is then judged afresh on the same cases.
        labels: As in `audit`; and so are the other arguments.
    """
    make_folder(out)
    outputs = files_in(out, AUDIT_FILES)
    refuse_overwriting(outputs, inputs_of(load_suite(against), store) if is_suite(against) else against)
    if is_suite(source):
        suite = audited_suite(source, judge, labels=labels, **settings)
        refuse_overwriting(outputs, inputs_of(suite, store))
        path = store_path(suite, store)
        plan = check_judges(with_outputs_only(resolve(suite, path, limit)))
        if is_suite(against):
            other = audited_suite(against, None)
            rival = check_judges(with_outputs_only(resolve(other, store_path(other, store), limit)))
            gathered = wait_for(_against_a_suite(plan, rival, path, progress))
        else:
            gathered = _against_judgments(plan, cast(int | Rows | None, against), path, limit, progress)
    elif against is None or isinstance(against, int) or is_suite(against):
        raise InputError(
            "Recorded judgments can only be compared with others. Name their file with --against."
        )
    else:
        refuse_overwriting(outputs, source, labels)
        recorded = RecordedSource(cast(Rows, source), labels=labels, judges=names_in(judge))
        now = recorded_input(load_recorded(recorded, settings), limit)
        then = recorded_input(load_recorded(RecordedSource(cast(Rows, against)), {}))
        gathered = replace(
            now,
            labels=with_learned_flags(now.labels, then.rules.criteria, now.cases)[0],
            earlier=_under_names(then.table, _judges(now.table)),
            earlier_name=_name(against),
        )
    return saved(as_drift_check(audit_judges(gathered), gathered.earlier_name), out)


def _against_judgments(
    plan: Plan, against: int | Rows | None, path: Path, limit: int | None, progress: bool
) -> AuditInput:
    if against is None or isinstance(against, int):
        plan, earlier, name = _stored_run(plan, against, path, limit)
    else:
        scales = {each.name: each.scale for each in plan.rules.criteria if method_of(each).kind != "verdict"}
        then = recorded_input(load_recorded(RecordedSource(against, scale=scales), {}))
        plan, earlier, name = _fair_to(then.rules, plan), then.table, _name(against)
    earlier, judged = _under_names(earlier, [judge.name for judge in plan.judges]), set(earlier["id"])
    if not (cases := [case for case in plan.cases if case.id in judged]):
        raise InputError(f"{name} holds none of the suite's cases. Compare with judgments of the same cases.")
    with Store(path) as store:
        now = wait_for(live_input(plan.for_cases(cases), store, fresh=True, progress=progress))
    return replace(now, earlier=earlier, earlier_name=name)


async def _against_a_suite(plan: Plan, other: Plan, path: Path, progress: bool) -> AuditInput:
    """The other suite's judges and prompts, on this one's cases and within its budget."""
    _partners([judge.name for judge in other.judges], [judge.name for judge in plan.judges])
    plan = _fair_to(other.rules, plan)
    other, budget = other.for_cases(plan.cases, plan.rules.baseline), BudgetTracker(plan.execution)
    with Store(path) as store:
        now = await live_input(plan, store, fresh=True, progress=progress, budget=budget)
        if now.facts.cut_short:
            return replace(now, earlier_name=other.name)
        other = replace(other, warnings=now.facts.warnings)
        then = await live_input(other, store, fresh=True, progress=progress, budget=budget)
    earlier = _under_names(then.table, _judges(now.table))
    return replace(now, facts=then.facts, earlier=earlier, earlier_name=other.name)


def _stored_run(plan: Plan, number: int | None, path: Path, limit: int | None) -> tuple[Plan, Judgments, str]:
    """The plan with the run's own texts, so that outputs edited since then do not pass for drift."""
    with store_if_any(path) as store:
        runs = [run.id for run in list_runs(store) if run.name == plan.name] if store else []
        if store is None or (number is None and not runs):
            raise InputError(
                f"The store {path} holds no run of '{plan.name}' to compare with. "
                "Make one with `shinpan run`, or name a file or another suite with --against."
            )
        number = runs[-1] if number is None else number
        record = load_run(store, number)
    plan = _fair_to(record.rules, plan.for_cases(record.cases[:limit], record.rules.baseline))
    return plan, record.judgments, f"run {number}"


def _fair_to(other: Rules, plan: Plan) -> Plan:
    """Set aside the labels that the other version's rubrics learned from."""
    return plan.with_labels(*with_learned_flags(plan.labels, other.criteria, plan.cases))


def _under_names(earlier: Judgments, judges: list[str]) -> Judgments:
    return earlier.with_columns(pl.col("judge").replace(_partners(_judges(earlier), judges)))


def _partners(earlier: list[str], judges: list[str]) -> dict[str, str]:
    """Judges are compared by name, but two lone ones are two versions of each other."""
    if len(earlier) == len(judges) == 1:
        return {earlier[0]: judges[0]}
    if absent := [name for name in judges if name not in earlier]:
        raise InputError(
            f"There is nothing to compare the judge '{absent[0]}' with: the other side has only "
            f"{', '.join(earlier)}. Give the two versions the same `name`, or choose with --judge."
        )
    return {name: name for name in judges}


def _judges(table: Judgments) -> list[str]:
    return table["judge"].drop_nulls().unique().sort().to_list()


def _name(source: object) -> str:
    return Path(source).name if isinstance(source, str | Path) else "the earlier judgments"

"""`audit` and `drift`: measure a judge, and say whether it has changed."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack, cast, get_args

import polars as pl
from msgspec import structs

from shinpan.analysis.audit import AuditInput, audit_judges
from shinpan.analysis.audit.drift import as_drift_check
from shinpan.audit_result import Audit, ProbeName
from shinpan.commands.analyze import RecordedRun, RecordedSource, load_recorded
from shinpan.commands.arguments import (
    AuditKeys,
    DriftKeys,
    JudgeSource,
    Where,
    conditions,
    names_in,
    wait_for,
)
from shinpan.errors import InputError, choices_hint
from shinpan.execution.budget import BudgetTracker
from shinpan.judgments import BY_A_MODEL, Judgments, judgments_table
from shinpan.methods.registry import method_of, needs_a_judge
from shinpan.reports.exports import AUDIT_FILES, write_audit
from shinpan.reports.words import suite_arguments
from shinpan.run_record import RunFacts
from shinpan.runner.forecast import DryRun
from shinpan.runner.labels import with_learned_flags
from shinpan.runner.overwriting import inputs_of, prepare_folder
from shinpan.runner.plan import Plan, existing_store
from shinpan.runner.planning import check_models, plan_from_store, plan_of, with_outputs_only
from shinpan.runner.probes import over_equal_words, probe_plan
from shinpan.runner.session import Session
from shinpan.store import list_runs, load_run
from shinpan.suite.load import SuiteSource, is_suite, load_suite
from shinpan.suite.schema import Rules, Suite
from shinpan.text import Language
from shinpan.text_file import FilePath, Rows

_UNNAMED_JUDGE = "judge"
_PROBES: tuple[ProbeName, ...] = get_args(ProbeName)


def audit(
    rows: Rows | SuiteSource,
    *,
    labels: Rows | None = None,
    judge: JudgeSource | Sequence[str] | None = None,
    cases: Rows | None = None,
    where: Where = (),
    pair_by: str | None = None,
    task: str | None = None,
    scale: tuple[float, float] | None = None,
    encoding: str | None = None,
    prices: Mapping[str, float] | None = None,
    probes: Sequence[str] | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    language: Language | None = None,
    **settings: Unpack[AuditKeys],
) -> Audit:
    """Measure judges, and say whether each can be trusted.

    Args:
        rows: A suite, whose judges are asked, or recorded judgments as `analyze` takes them.
        labels: Human labels to measure agreement against.
        judge: Audit only the judges of these names. For a suite, a function or a dict replaces its judges.
        limit: Use only so many of the first cases.
        encoding: Of the files, where it is not detected rightly.
        out: A folder for audit.html and audit.json.
        language: Of the report.
        settings: Keys that replace the suite's.
        probes: For a suite, the probes to run; all by default.
        store: For a suite, as in `run`; and so is `progress`.
        cases: For recorded judgments, as in `analyze`; and so are `where`, `pair_by` and `scale`.
        task: For recorded judgments, the column that names the task.
        prices: For recorded judgments, each judge's US dollars for one judgment.
    """
    if is_suite(rows):
        _refuse_options(
            "a suite", cases=cases, where=where, pair_by=pair_by, task=task, scale=scale, price=prices
        )
        suite = _audited_suite(rows, judge, labels=labels, encoding=encoding, **settings)
        prepare_folder(out, AUDIT_FILES, inputs_of(suite, store))
        chosen = _chosen_probes(probes)
        gathered = wait_for(_live_input(_plan(suite, store, limit), chosen, progress=progress))
    else:
        _refuse_options("recorded judgments", probe=probes, store=store)
        prepare_folder(out, AUDIT_FILES, rows, cases, labels)
        selection = conditions(where), pair_by, names_in(judge)
        notes = settings.pop("notes", None)
        source = RecordedSource(cast(Rows, rows), cases, labels, *selection, scale, encoding, notes)
        gathered = _recorded_input(load_recorded(source, settings), limit, task, prices)
    result = audit_judges(gathered)
    result = structs.replace(result, language=language or result.language)
    if out:
        write_audit(
            result, Path(out), suite_arguments(rows, store) if is_suite(rows) and labels is None else None
        )
    return result


def audit_dry_run(
    source: SuiteSource,
    *,
    judge: Sequence[str] | None = None,
    probes: Sequence[str] | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
) -> DryRun:
    """Return the calls, tokens and price that auditing a suite would spend. Nothing is called."""
    if not is_suite(source):
        raise InputError("--dry-run is for a suite. Auditing recorded judgments calls no model.")
    plan = _plan(_audited_suite(source, judge), store, limit, calling=False)
    probing = probe_plan(plan, _chosen_probes(probes))
    with Session.preview(plan) as session:
        count = session.forecast([probing]).calls
        note = f"Up to {count:,} of the calls are probes. The suite's `budget` covers them too."
        return session.forecast([plan, probing], note=note)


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
    earlier_inputs = inputs_of(load_suite(against), store) if is_suite(against) else against
    if is_suite(source):
        suite = _audited_suite(source, judge, labels=labels, **settings)
        prepare_folder(out, AUDIT_FILES, earlier_inputs, inputs_of(suite, store))
        plan = _plan(suite, store, limit)
        if is_suite(against):
            gathered = wait_for(
                _against_a_suite(plan, _plan(_audited_suite(against, None), store, limit), progress)
            )
        else:
            gathered = wait_for(_against_judgments(plan, cast(int | Rows | None, against), limit, progress))
    elif against is None or isinstance(against, int) or is_suite(against):
        raise InputError(
            "Recorded judgments can only be compared with others. Name their file with --against."
        )
    else:
        prepare_folder(out, AUDIT_FILES, earlier_inputs, source, labels)
        recorded = RecordedSource(cast(Rows, source), labels=labels, judges=names_in(judge))
        now = _recorded_input(load_recorded(recorded, settings), limit)
        then = _recorded_input(load_recorded(RecordedSource(cast(Rows, against)), {}))
        gathered = replace(
            now,
            labels=with_learned_flags(now.labels, then.rules.criteria, now.cases)[0],
            earlier=_under_names(then.table, _judges(now.table)),
            earlier_name=_name(against),
        )
    result = as_drift_check(audit_judges(gathered), gathered.earlier_name)
    if out:
        write_audit(result, Path(out))
    return result


def _plan(suite: Suite, store: FilePath | None, limit: int | None, *, calling: bool = True) -> Plan:
    return check_models(with_outputs_only(plan_from_store(suite, store, limit)), calling=calling)


async def _live_input(
    plan: Plan,
    probes: Sequence[ProbeName] = (),
    *,
    fresh: bool = False,
    progress: bool = False,
    budget: BudgetTracker | None = None,
) -> AuditInput:
    """Ask the plan's judges about its own cases, and then about the probes, within one budget."""
    async with Session.open(plan, fresh=fresh, progress=progress, budget=budget) as session:
        own = await session.judge()
        probed = await session.judge(probe_plan(plan, probes)) if probes and not own.facts.cut_short else None
    return AuditInput(
        table=own.table,
        rules=plan.rules,
        facts=(probed or own).facts,
        labels=judgments_table([]) if plan.labels is None else plan.labels,
        cases=plan.cases,
        probed=over_equal_words(probed.table if probed else judgments_table([]), plan.judging),
        judge_models={judge.name: judge.model for judge in plan.judges},
        system_models=plan.system_models,
    )


def _recorded_input(
    run: RecordedRun,
    limit: int | None = None,
    task: str | None = None,
    prices: Mapping[str, float] | None = None,
) -> AuditInput:
    table = run.table.with_columns(judge=pl.when(BY_A_MODEL).then(pl.col("judge").fill_null(_UNNAMED_JUDGE)))
    table = _priced(table, prices) if prices else table
    if task is not None:
        if task not in table:
            raise InputError(
                f"--task: no column is called '{task}'. {choices_hint(task, table.columns[::-1])}"
            )
        table = table.with_columns(task=pl.col(task).cast(pl.String))
    first_cases = table["id"].unique(maintain_order=True)[:limit]
    return AuditInput(
        table=table.filter(pl.col("id").is_in(first_cases.implode())),
        rules=run.rules,
        facts=RunFacts(warnings=run.warnings),
        labels=judgments_table([]) if run.labels is None else run.labels,
        cases=run.cases,
    )


def _priced(table: Judgments, prices: Mapping[str, float]) -> Judgments:
    judges = table["judge"].drop_nulls().unique().sort().to_list()
    for judge, dollars in prices.items():
        if judge not in judges:
            raise InputError(f"--price: no judge is called '{judge}'. {choices_hint(judge, judges)}")
        if not 0 <= dollars < math.inf:
            raise InputError(f"--price: {judge} costs {dollars}. Give US dollars for one judgment.")
    price = pl.col("judge").replace_strict(prices, default=None, return_dtype=pl.Float64)
    return table.with_columns(cost=pl.coalesce(price, "cost"))


def _audited_suite(
    source: SuiteSource, judge: JudgeSource | Sequence[str] | None, **settings: object
) -> Suite:
    """Load the suite with the chosen judges, each asked about every case."""
    wanted = names_in(judge)
    suite = load_suite(source, judge=None if isinstance(judge, Sequence) else judge, **settings)
    known = [each.name for each in suite.judges]
    for name in wanted:
        if name not in known:
            raise InputError(f"The suite '{suite.name}' has no judge '{name}'. {choices_hint(name, known)}")
    if not needs_a_judge(plan_of(suite).judging):
        raise InputError(f"The suite '{suite.name}' has only checks, so there is no judge to audit.")
    judges = [each for each in suite.judges if each.name in (wanted or known)]
    return suite.changed(judges=judges, cascade=None, stop_early=False)


def _chosen_probes(names: Sequence[str] | None) -> list[ProbeName]:
    for name in names or ():
        if name not in _PROBES:
            raise InputError(f"No probe is called '{name}'. {choices_hint(name, _PROBES)}")
    return [name for name in _PROBES if names is None or name in names]


def _refuse_options(what: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, list | tuple) and not value):
            raise InputError(f"--{name.replace('_', '-')} does not apply to {what}. Leave it out.")


async def _against_judgments(
    plan: Plan, against: int | Rows | None, limit: int | None, progress: bool
) -> AuditInput:
    if against is None or isinstance(against, int):
        plan, earlier, name = _stored_run(plan, against, limit)
    else:
        scales = {each.name: each.scale for each in plan.rules.criteria if method_of(each).kind != "verdict"}
        then = _recorded_input(load_recorded(RecordedSource(against, scale=scales), {}))
        plan, earlier, name = _fair_to(then.rules, plan), then.table, _name(against)
    earlier, judged = _under_names(earlier, [judge.name for judge in plan.judges]), set(earlier["id"])
    if not (cases := [case for case in plan.cases if case.id in judged]):
        raise InputError(f"{name} holds none of the suite's cases. Compare with judgments of the same cases.")
    now = await _live_input(plan.for_cases(cases), fresh=True, progress=progress)
    return replace(now, earlier=earlier, earlier_name=name)


async def _against_a_suite(plan: Plan, other: Plan, progress: bool) -> AuditInput:
    """Ask the other suite's judges, with its prompts, about this one's cases and within this one's budget."""
    _partners([judge.name for judge in other.judges], [judge.name for judge in plan.judges])
    plan, budget = _fair_to(other.rules, plan), BudgetTracker(plan.execution)
    now = await _live_input(plan, fresh=True, progress=progress, budget=budget)
    if now.facts.cut_short:
        return replace(now, earlier_name=other.name)
    other = replace(
        other.for_cases(plan.cases, plan.rules.baseline), store=plan.store, warnings=now.facts.warnings
    )
    then = await _live_input(other, fresh=True, progress=progress, budget=budget)
    earlier = _under_names(then.table, _judges(now.table))
    return replace(now, facts=then.facts, earlier=earlier, earlier_name=other.name)


def _stored_run(plan: Plan, number: int | None, limit: int | None) -> tuple[Plan, Judgments, str]:
    """Load a run, and give the plan that run's texts, so that outputs edited since do not pass for drift."""
    with existing_store(plan.store) as store:
        runs = [run.id for run in list_runs(store) if run.name == plan.name]
        if not plan.store.exists() or (number is None and not runs):
            raise InputError(
                f"The store {plan.store} holds no run of '{plan.name}' to compare with. "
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
    """Pair judges by name, but two lone ones are two versions of each other."""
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

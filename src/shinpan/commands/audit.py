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
from shinpan.reports.exports import AUDIT_FILES, make_folder, write_audit
from shinpan.reports.words import suite_arguments
from shinpan.run_record import RunFacts
from shinpan.runner.forecast import DryRun, forecast_run
from shinpan.runner.labels import with_learned_flags
from shinpan.runner.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.runner.plan import Plan
from shinpan.runner.planning import (
    check_judges,
    plan_of,
    resolve,
    store_if_any,
    store_path,
    with_outputs_only,
)
from shinpan.runner.probes import over_equal_words, probe_plan
from shinpan.runner.rounds import judge_plan, open_judges
from shinpan.store import Store, list_runs, load_run
from shinpan.suite.load import SuiteSource, is_suite, load_suite
from shinpan.suite.schema import Rules, Suite
from shinpan.text import Language
from shinpan.text_file import FilePath, Rows

# Gathering what an audit goes on: from recorded judgments, or by asking a plan's judges.

UNNAMED_JUDGE = "judge"


def recorded_input(
    run: RecordedRun,
    limit: int | None = None,
    task: str | None = None,
    prices: Mapping[str, float] | None = None,
) -> AuditInput:
    table = run.table.with_columns(judge=pl.when(BY_A_MODEL).then(pl.col("judge").fill_null(UNNAMED_JUDGE)))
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


async def live_input(
    plan: Plan,
    store: Store,
    probes: Sequence[ProbeName] = (),
    *,
    fresh: bool = False,
    progress: bool = False,
    budget: BudgetTracker | None = None,
) -> AuditInput:
    """One budget covers the plan's own cases and the probes."""
    async with open_judges(plan, store, fresh=fresh, budget=budget) as (plan, calls):
        table, facts = await judge_plan(plan, calls, progress=progress)
        probed = judgments_table([])
        if probes and not facts.cut_short:
            probed, facts = await judge_plan(probe_plan(plan, probes), calls, progress=progress)
    return AuditInput(
        table=table,
        rules=plan.rules,
        facts=facts,
        labels=judgments_table([]) if plan.labels is None else plan.labels,
        cases=plan.cases,
        probed=over_equal_words(probed, plan.judging),
        judge_models={judge.name: judge.model for judge in plan.judges},
        system_models=plan.system_models,
    )


# `audit`: measure a judge, on recorded judgments or live, and say whether it can be trusted.

ALL_PROBES: tuple[ProbeName, ...] = get_args(ProbeName)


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
    make_folder(out)
    outputs = files_in(out, AUDIT_FILES)
    if is_suite(rows):
        refuse_options(
            "a suite", cases=cases, where=where, pair_by=pair_by, task=task, scale=scale, price=prices
        )
        suite = audited_suite(rows, judge, labels=labels, encoding=encoding, **settings)
        refuse_overwriting(outputs, inputs_of(suite, store))
        chosen, path = chosen_probes(probes), store_path(suite, store)
        plan = check_judges(with_outputs_only(resolve(suite, path, limit)))
        with Store(path) as opened:
            gathered = wait_for(live_input(plan, opened, chosen, progress=progress))
    else:
        refuse_options("recorded judgments", probe=probes, store=store)
        refuse_overwriting(outputs, rows, cases, labels)
        notes = settings.pop("notes", None)
        source = RecordedSource(
            cast(Rows, rows),
            cases,
            labels,
            conditions(where),
            pair_by,
            names_in(judge),
            scale,
            encoding,
            notes,
        )
        gathered = recorded_input(load_recorded(source, settings), limit, task, prices)
    result = audit_judges(gathered)
    arguments = suite_arguments(rows, store) if is_suite(rows) and labels is None else None
    return saved(structs.replace(result, language=language or result.language), out, arguments)


def forecast_audit(
    source: SuiteSource,
    *,
    judge: Sequence[str] | None = None,
    probes: Sequence[str] | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
) -> DryRun:
    """The calls, tokens and price that auditing a suite would spend. Nothing is called."""
    if not is_suite(source):
        raise InputError("--dry-run is for a suite. Auditing recorded judgments calls no model.")
    suite = audited_suite(source, judge)
    plan = check_judges(with_outputs_only(resolve(suite, store_path(suite, store), limit)), calling=False)
    probing = probe_plan(plan, chosen_probes(probes))
    with store_if_any(store_path(suite, store)) as opened:
        both, probed = forecast_run(plan, opened, probing), forecast_run(probing, opened)
    note = f"Up to {probed.calls:,} of the calls are probes. The suite's `budget` covers them too."
    return structs.replace(both, notes=(note, *both.notes))


def audited_suite(
    source: SuiteSource, judge: JudgeSource | Sequence[str] | None, **settings: object
) -> Suite:
    """The suite with the chosen judges, each asked about every case."""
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


def chosen_probes(names: Sequence[str] | None) -> list[ProbeName]:
    for name in names or ():
        if name not in ALL_PROBES:
            raise InputError(f"No probe is called '{name}'. {choices_hint(name, ALL_PROBES)}")
    return [name for name in ALL_PROBES if names is None or name in names]


def refuse_options(what: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, list | tuple) and not value):
            raise InputError(f"--{name.replace('_', '-')} does not apply to {what}. Leave it out.")


def saved(result: Audit, out: FilePath | None, arguments: str | None = None) -> Audit:
    if out:
        write_audit(result, Path(out), arguments)
    return result


# `drift`: has the judge changed since an earlier run, or between two versions of it or of its prompt?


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

"""`run`: judge a suite, analyse, decide."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import msgspec

from shinpan.commands.arguments import SuiteKeys, wait_for
from shinpan.errors import ShinpanError, StoreError
from shinpan.execution.budget import BudgetTracker
from shinpan.messages import message
from shinpan.reports.exports import REPORT_FILES, make_folder, result_of, write_reports
from shinpan.result import Result
from shinpan.run_record import RunOrigin, RunRecord
from shinpan.runner.forecast import DryRun, forecast_run
from shinpan.runner.outputs import with_stand_ins
from shinpan.runner.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_judges, resolve_to_run, store_if_any, store_path
from shinpan.runner.session import run_plan
from shinpan.store import Store, save_failure_kinds, save_run, save_ties
from shinpan.suite.load import SuiteSource, load_suite
from shinpan.suite.models import Judge
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath
from shinpan.tuning.explain import (
    Explanation,
    explained,
    explaining_plan,
    forecast_explanation,
    with_explanation,
)


def run(
    suite: SuiteSource,
    *,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
    explain: bool = False,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """Run a suite's systems, judge their outputs and decide. What the store holds is not paid for again.

    Args:
        suite: The path of a suite file, or the same keys as a dict.
        out: A folder for the reports.
        store: Where replies and runs are kept. By default `.shinpan`, beside the suite.
        limit: Judge only so many of the first cases.
        progress: Show progress on standard error.
        reuse_outputs: Take the outputs last made, though their code may have changed, and make only the rest.
        explain: Also find the kinds of failure, as `shinpan.explain` does, within the same budget.
        settings: Keys that replace the suite's, as in `against="main"`, `data=frame` or `judge=function`.

    Raises:
        InputError: The suite or its files are wrong. No call has been made.
    """
    work = arun(
        suite,
        out=out,
        store=store,
        limit=limit,
        progress=progress,
        reuse_outputs=reuse_outputs,
        explain=explain,
        **settings,
    )
    return wait_for(work)


async def arun(
    suite: SuiteSource,
    *,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
    explain: bool = False,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """`run`, for an event loop. It takes the same arguments."""
    loaded = load_suite(suite, **settings)
    work = run_suite(
        loaded,
        out=out,
        store=store,
        limit=limit,
        progress=progress,
        reuse_outputs=reuse_outputs,
        explain=explain,
    )
    return result_of(await work)


def dry_run(
    suite: SuiteSource,
    *,
    store: FilePath | None = None,
    limit: int | None = None,
    reuse_outputs: bool = False,
    explain: bool = False,
    **settings: Unpack[SuiteKeys],
) -> DryRun:
    """The calls, tokens and price that `run` would spend with these arguments. Nothing is called."""
    return forecast_suite(
        load_suite(suite, **settings), store, limit, reuse_outputs=reuse_outputs, explain=explain
    )


def forecast_suite(
    suite: Suite,
    store: FilePath | None,
    limit: int | None = None,
    *,
    reuse_outputs: bool = False,
    explain: bool = False,
    teacher: object | None = None,
) -> DryRun:
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path, limit, reuse_outputs=reuse_outputs), calling=False)
    with store_if_any(path) as opened:
        judging = forecast_run(plan, opened, controls=True)
        if not explain:
            return judging
        cases = [with_stand_ins(case, plan.making, opened) if plan.making else case for case in plan.cases]
        return forecast_explanation(judging, *explaining_plan(suite, teacher, calling=False), cases, opened)


async def run_suite(
    suite: Suite,
    *,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
    survive_interrupt: bool = False,
    explain: bool = False,
    budget: BudgetTracker | None = None,
    arguments: str | None = None,
) -> RunRecord:
    """`arguments` name the suite in the commands that its reports suggest."""
    refuse_overwriting(files_in(out, REPORT_FILES), inputs_of(suite, store))
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path, limit, reuse_outputs=reuse_outputs))
    explaining = explaining_plan(suite, None) if explain else None
    budget = budget or BudgetTracker(plan.execution)
    make_folder(out)
    with Store(path) as opened:
        save_ties(opened, plan.name, plan.label_ties)
        judge_with = partial(
            run_plan, plan, opened, progress=progress, survive_interrupt=survive_interrupt, budget=budget
        )
        if plan.execution.executor == "aws":
            from shinpan.aws.submitting import run_waiting

            record = await run_waiting(plan, judge_with)
        else:
            record = await judge_with()
        record = replace(record, origin=RunOrigin(arguments=arguments))
        try:
            record = saved = save_run(opened, record)
            if explaining and not record.facts.cut_short:
                record = await _explained_if_possible(record, *explaining, opened, budget, progress)
                save_failure_kinds(opened, saved, record.result.failure_kinds)
        except StoreError:
            # A store that failed while judging has already made the result invalid, with its reason.
            if not record.facts.cut_short:
                raise
        finally:
            if out:
                write_reports(record, Path(out))
    return record


async def _explained_if_possible(
    record: RunRecord, plan: Plan, teacher: Judge, store: Store, budget: BudgetTracker, progress: bool
) -> RunRecord:
    """Explaining never changes a decision, so where it fails, that is only a warning."""
    before, cached = record.result.usage, 0
    try:
        record, usage = await explained(record, plan, teacher, store, budget, progress=progress)
        cached = usage.cached
    except ShinpanError as error:
        record = with_explanation(
            record, Explanation((), (message("tuning.explain.failed", why=str(error)),))
        )
    usage = msgspec.structs.replace(budget.usage(before.cached + cached), system_cached=before.system_cached)
    return replace(record, result=msgspec.structs.replace(record.result, usage=usage))

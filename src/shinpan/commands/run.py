"""`run`: run a suite's systems, judge their outputs and decide."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Unpack

from shinpan.commands.arguments import SuiteKeys, suite_of, wait_for
from shinpan.reports.exports import REPORT_FILES, make_folder, result_of, write_reports
from shinpan.result import Result
from shinpan.runner.forecast import DryRun
from shinpan.runner.outputs import with_stand_ins
from shinpan.runner.overwriting import check_folder, inputs_of
from shinpan.runner.plan import Plan
from shinpan.runner.planning import make_plan
from shinpan.runner.session import CommandLine, Session
from shinpan.suite.load import SuiteSource
from shinpan.text_file import FilePath
from shinpan.tuning.explain import EXPLAINING_NOTE, explain_if_possible, explaining_plan, most_questions


def run(
    suite: SuiteSource,
    *,
    run_name: str | None = None,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
    explain: bool = False,
    _command_line: CommandLine | None = None,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """Run a suite's systems, judge their outputs and decide. What the store holds is not paid for again.

    Args:
        suite: The path of a suite file, or the same keys as a dict.
        run_name: A name by which `compare` and `pin` find this run. `name` is the suite's own key.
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
        run_name=run_name,
        out=out,
        store=store,
        limit=limit,
        progress=progress,
        reuse_outputs=reuse_outputs,
        explain=explain,
        _command_line=_command_line,
        **settings,
    )
    return wait_for(work)


async def arun(
    suite: SuiteSource,
    *,
    run_name: str | None = None,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
    explain: bool = False,
    _command_line: CommandLine | None = None,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """Do as `run` does, in an event loop. It takes the same arguments."""
    suite = suite_of(suite, **settings)
    check_folder(out, REPORT_FILES, inputs_of(suite, store))
    plan = make_plan(suite, store, limit, reuse_outputs=reuse_outputs, run_name=run_name)
    explaining = explaining_plan(suite, None, store) if explain else None
    make_folder(out)
    record = None
    try:
        async with open_run(plan, progress, _command_line) as session:
            judged = await session.judge()
            record = await session.decide(judged)
            record = session.save(record)
        if explaining and not record.facts.cut_short:
            record = await explain_if_possible(record, explaining, session.budget, progress)
    finally:
        if record and out:  # a decision is reported even where it could not be saved
            write_reports(record, Path(out))
    return result_of(record)


def dry_run(
    suite: SuiteSource,
    *,
    run_name: str | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    reuse_outputs: bool = False,
    explain: bool = False,
    **settings: Unpack[SuiteKeys],
) -> DryRun:
    """Return the calls, tokens and price that `run` would spend with these arguments. Nothing is called."""
    suite = suite_of(suite, **settings)
    plan = make_plan(suite, store, limit, reuse_outputs=reuse_outputs, run_name=run_name, calling=False)
    return forecast_of_run(plan, explaining_plan(suite, None, store, calling=False) if explain else None)


def forecast_of_run(plan: Plan, explaining: Plan | None) -> DryRun:
    with Session.preview(plan) as session:
        if explaining is None:
            return session.forecast()
        cases = [with_stand_ins(case, plan.live, session.calls) for case in plan.cases]
        return session.forecast(questions=most_questions(explaining, cases), note=EXPLAINING_NOTE)


def open_run(
    plan: Plan, progress: bool, command_line: CommandLine | None = None
) -> AbstractAsyncContextManager[Session]:
    """Open the session of a whole run, which alone may have its judges called by the AWS stack."""
    if plan.execution.executor == "aws":
        from shinpan.aws.submitting import StackSession

        return StackSession.open(plan, progress=progress, command_line=command_line)
    return Session.open(plan, progress=progress, command_line=command_line)

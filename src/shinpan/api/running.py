"""`run`: judge a suite, analyse, decide."""

from functools import partial
from pathlib import Path
from typing import Unpack

from shinpan.api.arguments import SuiteKeys
from shinpan.api.blocking import wait_for
from shinpan.api.case_frame import result_of
from shinpan.errors import StoreError
from shinpan.pipeline.forecast import DryRun, forecast_run
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.resolve.loading import SuiteSource, load_suite
from shinpan.pipeline.resolve.planning import check_judges, resolve_to_run, store_if_any, store_path
from shinpan.pipeline.run_plan import run_plan
from shinpan.reports.output_folder import REPORT_FILES, make_folder, write_reports
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.store.runs import save_run
from shinpan.suite.keys import Suite


def run(
    suite: SuiteSource,
    *,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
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
        settings: Keys that replace the suite's, as in `against="main"`, `data=frame` or `judge=function`.

    Raises:
        InputError: The suite or its files are wrong. No call has been made.
    """
    work = arun(
        suite, out=out, store=store, limit=limit, progress=progress, reuse_outputs=reuse_outputs, **settings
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
    **settings: Unpack[SuiteKeys],
) -> Result:
    """`run`, for an event loop. It takes the same arguments."""
    loaded = load_suite(suite, **settings)
    work = run_suite(
        loaded, out=out, store=store, limit=limit, progress=progress, reuse_outputs=reuse_outputs
    )
    return result_of(await work)


def dry_run(
    suite: SuiteSource,
    *,
    store: FilePath | None = None,
    limit: int | None = None,
    reuse_outputs: bool = False,
    **settings: Unpack[SuiteKeys],
) -> DryRun:
    """The calls, tokens and price that `run` would spend with these arguments. Nothing is called."""
    loaded = load_suite(suite, **settings)
    path = store_path(loaded, store)
    plan = check_judges(resolve_to_run(loaded, path, limit, reuse_outputs=reuse_outputs), calling=False)
    with store_if_any(path) as opened:
        return forecast_run(plan, opened)


async def run_suite(
    suite: Suite,
    *,
    out: FilePath | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    progress: bool = False,
    reuse_outputs: bool = False,
    survive_interrupt: bool = False,
) -> RunRecord:
    refuse_overwriting(files_in(out, REPORT_FILES), inputs_of(suite, store))
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path, limit, reuse_outputs=reuse_outputs))
    make_folder(out)
    with Store(path) as opened:
        judge_with = partial(run_plan, plan, opened, progress=progress, survive_interrupt=survive_interrupt)
        if plan.execution.executor == "aws":
            from shinpan.aws.submitting import run_waiting

            record = await run_waiting(plan, judge_with)
        else:
            record = await judge_with()
        try:
            save_run(opened, record)
        except StoreError:
            # A store that failed while judging has already made the result invalid, with its reason.
            if not record.facts.cut_short:
                raise
        finally:
            if out:
                write_reports(record, Path(out))
    return record

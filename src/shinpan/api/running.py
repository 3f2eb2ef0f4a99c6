"""`run`: judge a suite, analyse, decide."""

import dataclasses
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from shinpan.analysis.analyse import analyse
from shinpan.api.blocking import wait_for
from shinpan.errors import StoreError
from shinpan.execution.executor import Executor
from shinpan.pipeline.forecast import DryRun, forecast_run
from shinpan.pipeline.judging import judge_suite
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.resolve.loading import SuiteSource, load_suite
from shinpan.pipeline.resolve.planning import AnyPath, Job, checked_job, store_if_any, store_path
from shinpan.reports.output_folder import REPORT_FILES, make_folder, write_reports
from shinpan.reports.renderers.progress import progress_bars
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.store.database import Store
from shinpan.store.runs import save_run
from shinpan.suite.keys import Suite
from shinpan.text import Text


def run(
    suite: SuiteSource,
    *,
    out: AnyPath | None = None,
    store: AnyPath | None = None,
    limit: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """Judge a suite and decide.

    `suite` is the path of a suite file, or the same keys as a dict. `settings` replace top-level keys,
    as in `repeats=3`, `data=frame` or `judge=function`. `out` is a folder for the reports.
    """
    return wait_for(arun(suite, out=out, store=store, limit=limit, progress=progress, **settings))


async def arun(
    suite: SuiteSource,
    *,
    out: AnyPath | None = None,
    store: AnyPath | None = None,
    limit: int | None = None,
    progress: bool = False,
    **settings: Any,
) -> Result:
    """`run`, for an event loop."""
    record = await run_suite(
        load_suite(suite, **settings), out=out, store=store, limit=limit, progress=progress
    )
    return record.result


def dry_run(
    suite: SuiteSource, *, store: AnyPath | None = None, limit: int | None = None, **settings: Any
) -> DryRun:
    """The calls, tokens and price that `run` would spend. Nothing is called."""
    loaded = load_suite(suite, **settings)
    job = checked_job(loaded, store, limit, calling=False)
    with store_if_any(store_path(loaded, store)) as opened:
        return forecast_run(loaded, job.cases, opened)


async def run_suite(
    suite: Suite,
    *,
    out: AnyPath | None = None,
    store: AnyPath | None = None,
    limit: int | None = None,
    progress: bool = False,
    survive_interrupt: bool = False,
) -> RunRecord:
    refuse_overwriting(files_in(out, REPORT_FILES), inputs_of(suite, store))
    job = checked_job(suite, store, limit)
    make_folder(out)
    with Store(store_path(suite, store)) as opened:
        judge_with = partial(run_job, job, opened, progress=progress, survive_interrupt=survive_interrupt)
        if suite.executor == "aws":
            from shinpan.aws.submitting import run_waiting

            record = await run_waiting(suite, judge_with)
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


async def run_job(
    job: Job,
    store: Store,
    executor: Executor | None = None,
    *,
    progress: bool = False,
    survive_interrupt: bool = False,
) -> RunRecord:
    with progress_bars(len(job.cases), shown=progress) as advance:
        table, facts = await judge_suite(
            job.suite,
            job.cases,
            store=store,
            labels=job.labels,
            progress=advance,
            executor=executor,
            survive_interrupt=survive_interrupt,
        )
    facts = replace(
        facts, warnings=job.warnings + facts.warnings, labelled=job.labels is not None, left_out=job.left_out
    )
    analysis = analyse(table, job.suite.rules, facts, job.labels)
    return RunRecord(
        name=job.suite.name,
        rules=job.suite.rules,
        facts=facts,
        result=analysis.result,
        judgments=table,
        by_case=analysis.by_case,
        cases=job.cases,
        labels=job.labels,
    )


def cut_short(record: RunRecord, reason: Text) -> RunRecord:
    """The same judgments, as a run that did not finish."""
    facts = replace(record.facts, cut_short=reason)
    result = analyse(record.judgments, record.rules, facts, record.labels).result
    return dataclasses.replace(record, facts=facts, result=result)

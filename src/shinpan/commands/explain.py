"""`explain`: what went wrong in a run, as kinds of failure that are counted in every output."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import msgspec

from shinpan.commands.arguments import JudgeSource, SuiteKeys, wait_for
from shinpan.commands.history import past_run
from shinpan.commands.run import forecast_suite, run_suite
from shinpan.errors import ShinpanError
from shinpan.execution.budget import BudgetTracker
from shinpan.reports.exports import REPORT_FILES, make_folder, result_of, write_reports
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.runner.forecast import DryRun, forecast_run
from shinpan.runner.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.runner.planning import resolve, store_if_any, store_path
from shinpan.store import Store, list_runs, save_failure_kinds
from shinpan.suite.load import SuiteSource, load_suite
from shinpan.suite.models import signed
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath
from shinpan.tuning.explain import explained, explaining_plan, forecast_explanation, save_kinds
from shinpan.tuning.rubric import check_new_yaml


def explain(
    suite: SuiteSource,
    *,
    out: FilePath | None = None,
    save: FilePath | None = None,
    teacher: JudgeSource | None = None,
    store: FilePath | None = None,
    progress: bool = False,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """The suite's latest result with its `failure_kinds`. With no run of today's outputs, it is run first.

    Args:
        suite: As in `run`; and so are `out`, `store`, `progress` and `settings`.
        save: A new YAML file for the kinds, as pass/fail criteria.
        teacher: A stronger model to name the kinds. By default the judge names them.

    Raises:
        InputError: The suite or its files are wrong. No call has been made.
        ShinpanError: The budget or a provider cut it short. Call it again to go on.
    """
    loaded = load_suite(suite, **settings)
    work = explain_suite(loaded, out=out, save=save, teacher=teacher, store=store, progress=progress)
    return result_of(wait_for(work))


async def explain_suite(
    suite: Suite,
    *,
    out: FilePath | None,
    save: FilePath | None,
    teacher: JudgeSource | None,
    store: FilePath | None,
    progress: bool,
    arguments: str | None = None,
) -> RunRecord:
    refuse_overwriting(files_in(out, REPORT_FILES), inputs_of(suite, store))
    if save:
        check_new_yaml(Path(save), "--save")
    plan, writer = explaining_plan(suite, teacher)
    make_folder(out)
    budget = BudgetTracker(plan.execution)
    record, cached = _latest_run(suite, store), 0
    if record is None:
        record = await run_suite(suite, store=store, progress=progress, budget=budget)
        if record.facts.cut_short:
            raise ShinpanError(record.facts.cut_short.en)
        cached = record.result.usage.cached
    with Store(store_path(suite, store)) as opened:
        found, usage = await explained(record, plan, writer, opened, budget, progress=progress)
        save_failure_kinds(opened, record, found.result.failure_kinds)
    usage = msgspec.structs.replace(usage, cached=usage.cached + cached)
    origin = replace(record.origin, arguments=arguments)
    record = replace(found, result=msgspec.structs.replace(found.result, usage=usage), origin=origin)
    if out:
        write_reports(record, Path(out))
    if save and record.result.failure_kinds:
        save_kinds(record.result.failure_kinds, Path(save), suite.language)
    return record


def forecast_explain(suite: Suite, teacher: JudgeSource | None, store: FilePath | None) -> DryRun:
    if (latest := _latest_run(suite, store)) is None:
        return forecast_suite(suite, store, explain=True, teacher=teacher)
    plan, writer = explaining_plan(suite, teacher, calling=False)
    nothing = forecast_run(replace(plan, judges=(), cases=latest.cases), None)
    with store_if_any(store_path(suite, store)) as opened:
        return forecast_explanation(nothing, plan, writer, latest.cases, opened)


def _latest_number(suite: Suite, store: FilePath | None) -> int | None:
    with store_if_any(store_path(suite, store)) as opened:
        return (
            max((run.id for run in list_runs(opened) if run.name == suite.name), default=None)
            if opened
            else None
        )


def _latest_run(suite: Suite, store: FilePath | None) -> RunRecord | None:
    """Unless it was cut short, or is of other texts or criteria than the suite has now."""
    if (number := _latest_number(suite, store)) is None:
        return None
    record = past_run(suite, store, number)
    now = {case.id: case for case in resolve(suite, store_path(suite, store), labelled=False).cases}
    is_current = all(
        case.id in now
        and now[case.id].input == case.input
        and all(now[case.id].text_of(system) == output.text for system, output in case.outputs.items())
        for case in record.cases
    )
    has_same_criteria = [signed(each) for each in suite.criteria] == [
        signed(each) for each in record.rules.criteria
    ]
    return record if is_current and has_same_criteria and not record.facts.cut_short else None

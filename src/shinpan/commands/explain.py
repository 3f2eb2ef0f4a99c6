"""`explain`: what went wrong in a run, as kinds of failure that are counted in every output."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from msgspec import structs

from shinpan.commands.arguments import JudgeSource, SuiteKeys, suite_of, wait_for
from shinpan.commands.history import past_run
from shinpan.commands.run import forecast_of_run, open_run
from shinpan.errors import ShinpanError
from shinpan.reports.exports import REPORT_FILES, result_of, write_reports
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.runner.forecast import DryRun
from shinpan.runner.overwriting import inputs_of, prepare_folder
from shinpan.runner.plan import Plan, existing_store, store_path
from shinpan.runner.planning import make_plan, plan_from_store
from shinpan.runner.session import CommandLine, Session
from shinpan.store import list_runs
from shinpan.suite.load import SuiteSource
from shinpan.suite.models import signed
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath
from shinpan.tuning.explain import EXPLAINING_NOTE, explain_run, explaining_plan, most_questions, save_kinds
from shinpan.tuning.rubric import check_new_yaml


def explain(
    suite: SuiteSource,
    *,
    out: FilePath | None = None,
    save: FilePath | None = None,
    teacher: JudgeSource | None = None,
    store: FilePath | None = None,
    progress: bool = False,
    _command_line: CommandLine | None = None,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """Return the suite's latest result with its `failure_kinds`. With no current run, make one first.

    Args:
        suite: As in `run`; and so are `out`, `store`, `progress` and `settings`.
        save: A new YAML file for the kinds, as pass/fail criteria.
        teacher: A stronger model to name the kinds. By default the judge names them.

    Raises:
        InputError: The suite or its files are wrong. No call has been made.
        ShinpanError: The budget or a provider cut it short. Call it again to go on.
    """
    suite = suite_of(suite, **settings)
    if save:
        check_new_yaml(Path(save), "--save")
    plan = explaining_plan(suite, teacher, store)
    prepare_folder(out, REPORT_FILES, inputs_of(suite, store))
    record = wait_for(_explain(suite, plan, progress))
    if _command_line:
        record = replace(record, origin=replace(record.origin, arguments=_command_line.arguments))
    if out:
        write_reports(record, Path(out))
    if save and record.result.failure_kinds:
        save_kinds(record.result.failure_kinds, Path(save), suite.language)
    return result_of(record)


def explain_dry_run(suite: Suite, teacher: JudgeSource | None, store: FilePath | None) -> DryRun:
    plan = explaining_plan(suite, teacher, store, calling=False)
    if (latest := _current_run(suite, store)) is None:
        return forecast_of_run(make_plan(suite, store, calling=False), plan)
    with Session.preview(plan) as session:
        forecast = session.forecast([], most_questions(plan, latest.cases), EXPLAINING_NOTE)
    return structs.replace(forecast, cases=len(latest.cases))


async def _explain(suite: Suite, plan: Plan, progress: bool) -> RunRecord:
    if latest := _current_run(suite, plan.store):
        return await explain_run(latest, plan, None, progress)
    async with open_run(make_plan(suite, plan.store), progress) as session:
        record = session.save(await session.decide(await session.judge()))
    if record.facts.cut_short:
        raise ShinpanError(record.facts.cut_short.en)
    return await explain_run(record, plan, session.budget, progress)


def _current_run(suite: Suite, store: FilePath | None) -> RunRecord | None:
    """Return the latest run, unless it was cut short, or is of other texts or criteria than today's."""
    with existing_store(store_path(suite, store)) as opened:
        if not any(run.name == suite.name for run in list_runs(opened)):
            return None
    record = past_run(suite, store, None)
    now = {case.id: case for case in plan_from_store(suite, store, labelled=False).cases}
    has_same_texts = all(
        case.id in now
        and now[case.id].input == case.input
        and all(now[case.id].text_of(system) == output.text for system, output in case.outputs.items())
        for case in record.cases
    )
    has_same_criteria = list(map(signed, suite.criteria)) == list(map(signed, record.rules.criteria))
    return record if has_same_texts and has_same_criteria and not record.facts.cut_short else None

"""`compare` and `pin`: a saved run as the baseline of another, or of every run from now on."""

from pathlib import Path
from typing import Unpack

from shinpan.commands.arguments import SuiteKeys, suite_of, wait_for
from shinpan.errors import InputError
from shinpan.reports.exports import REPORT_FILES, result_of, write_reports
from shinpan.result import Result, RunSystem
from shinpan.runner.comparing import compare_runs
from shinpan.runner.forecast import DryRun
from shinpan.runner.overwriting import inputs_of, prepare_folder
from shinpan.runner.plan import saved_store, store_path
from shinpan.runner.planning import comparison_plan
from shinpan.runner.saved_runs import RunName, pin_of, pin_run
from shinpan.runner.session import CommandLine, Session
from shinpan.suite.load import SuiteSource
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath


def compare(
    suite: SuiteSource,
    baseline_run: RunName,
    candidate_run: RunName,
    *,
    out: FilePath | None = None,
    store: FilePath | None = None,
    progress: bool = False,
    _command_line: CommandLine | None = None,
    **settings: Unpack[SuiteKeys],
) -> Result:
    """Decide between two saved runs. No system is run, and nothing is added to the history.

    Both runs' outputs are judged by today's judge and criteria, which is free where those have not changed.

    Args:
        suite: As in `run`; and so are `out`, `store`, `progress` and `settings`.
        baseline_run: A run's number or name. Of a run with several systems, name one as in `"3:old"`.
        candidate_run: The same.

    Raises:
        InputError: A run is not found, or the two have no case in common. No call has been made.
    """
    suite = suite_of(suite, **settings)
    plan = comparison_plan(suite, store, baseline_run, candidate_run)
    prepare_folder(out, REPORT_FILES, inputs_of(suite, store))
    record = wait_for(compare_runs(plan, progress, _command_line))
    if out:
        write_reports(record, Path(out))
    return result_of(record)


def compare_dry_run(suite: Suite, baseline: RunName, candidate: RunName, store: FilePath | None) -> DryRun:
    with Session.preview(comparison_plan(suite, store, baseline, candidate)) as session:
        return session.forecast()


def pin(
    suite: SuiteSource, run: RunName | None = None, *, clear: bool = False, store: FilePath | None = None
) -> RunSystem | None:
    """Make a saved run the baseline of the suite's later runs, and return what is pinned.

    Args:
        suite: As in `run`; and so is `store`.
        run: A run's number or name. With none, the pin stays as it is.
        clear: Undo the pin.
    """
    suite = suite_of(suite)
    if clear and run is not None:
        raise InputError("Name a run to pin, or clear the pin, and not both.")
    with saved_store(store_path(suite, store)) as opened:
        if clear or run is not None:
            pin_run(suite, opened, run)
        return pin_of(suite, opened)

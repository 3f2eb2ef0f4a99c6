"""`analyze`: the analysis of a run, on judgments that were recorded earlier or elsewhere."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Unpack

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.analyse import analyse
from shinpan.analysis.frames.quantities import check_criterion_names, check_task_names
from shinpan.api.arguments import AnalyzeKeys, Where, conditions, names_in
from shinpan.api.case_frame import result_of
from shinpan.data.recorded.scales import on_scales
from shinpan.errors import InputError
from shinpan.judgments import BATTLE, MUST_PASS, OVERALL
from shinpan.messages import listed, message
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.recorded_judgments import RecordedRun, RecordedSource, load_recorded
from shinpan.pipeline.resolve.loading import SuiteSource, is_suite, load_suite
from shinpan.pipeline.run_plan import analysed
from shinpan.pipeline.unpairing import with_own_ids
from shinpan.reports.output_folder import REPORT_FILES, write_reports
from shinpan.result import Result
from shinpan.run_record import RunOrigin, RunRecord
from shinpan.sources import FilePath, Rows
from shinpan.suite.keys import Suite


def analyze(
    rows: Rows,
    *,
    baseline: str | None = None,
    scale: tuple[float, float] | None = None,
    labels: Rows | None = None,
    stop_early: bool | None = None,
    judge: str | Sequence[str] | None = None,
    cases: Rows | None = None,
    where: Where = (),
    pair_by: str | None = None,
    suite: SuiteSource | None = None,
    encoding: str | None = None,
    out: FilePath | None = None,
    **rules: Unpack[AnalyzeKeys],
) -> Result:
    """Decide from recorded judgments, calling no model.

    Args:
        rows: The judgments: a path, a list of dicts or a data frame.
        baseline: The old system.
        scale: The lowest and highest score, where the rows do not say.
        labels: Human labels, in the same forms as `rows`, or the name of a column of `cases`.
        stop_early: Replay early stopping.
        judge: Use only the judges of these names.
        cases: Further columns, such as the texts, joined on `id`.
        where: Use only the rows that have these values, as in `{"task": "refunds"}`.
        pair_by: The column that names the case, where `id` does not.
        suite: Take the gate and the labels from this suite, and leave out rows that are stale under it.
        encoding: Of the files, where it is not detected rightly.
        out: A folder for the reports.
        rules: Suite keys that bear on the decision, as in `gate={"margin": 0.05}` or `paired=False`.
    """
    source = RecordedSource(rows, cases, labels, conditions(where), pair_by, names_in(judge), scale, encoding)
    overrides = {"baseline": baseline, "stop_early": stop_early, **rules}
    return result_of(analyze_recorded(source, overrides, None if suite is None else load_suite(suite), out))


def analyze_recorded(
    source: RecordedSource,
    overrides: Mapping[str, object],
    suite: Suite | None = None,
    out: FilePath | None = None,
) -> RunRecord:
    inputs = (source.rows, source.cases, source.labels, suite and inputs_of(suite))
    refuse_overwriting(files_in(out, REPORT_FILES), *inputs)
    if is_suite(source.rows):
        raise InputError("This is a suite, and `analyze` takes recorded judgments. Use `shinpan run` for it.")
    run = load_recorded(source, overrides, suite)
    run = run if run.rules.paired else with_own_ids(run)
    if not source.where:
        check_criterion_names(run.table["criterion"].unique().to_list(), run.rules.criteria)
        # A suite's tasks were checked against its cases, and an export may hold only a part of its run's.
        if suite is None and (run.facts.total_cases is None or _names_tasks(overrides.get("gate"))):
            check_task_names(run.table["task"].unique().to_list(), run.rules.gate)
    absent = [message("runs.labels_absent")] if run.facts.labelled and run.labels is None else []
    facts = replace(run.facts, warnings=(*run.facts.warnings, *run.warnings, *absent))
    name = Path(source.rows).name if isinstance(source.rows, str | PathLike) else "judgments"
    record = analysed(suite.name if suite else name, run.table, run.rules, facts, run.cases, run.labels)
    if not run.is_exported:
        _refuse_doubts(run, record)
    record = dataclasses.replace(record, origin=RunOrigin(created=datetime.now(UTC)))
    if out:
        write_reports(record, Path(out))
    return record


def _refuse_doubts(run: RecordedRun, record: RunRecord) -> None:
    """Ask where the decision rests on a guess about the file, or passes over a part of it."""
    result, table = record.result, run.table
    is_marked = run.facts.must_pass or table.select(MUST_PASS.any()).item()
    if is_marked and not any(rule.must_pass or not rule.allowed for rule in result.rules):
        raise InputError(
            "Some cases are marked `must_pass`, and no criterion is pass/fail, so nothing would hold them to "
            "it. Add rows for a criterion whose scores are 0 and 1, or pass and fail, or remove the column."
        )
    firsts = table.filter(pl.col("mode").ne_missing(BATTLE))["system_a"].drop_nulls().unique().sort()
    if run.is_baseline_guessed and len(firsts) > 1 and set(firsts).isdisjoint(table["system_b"]):
        raise InputError(
            f"The judgments have several baselines: {listed(firsts).en}. A decision is against one of them, "
            "so analyse each in turn with --baseline."
        )
    if not run.other_scales or result.decision is None:
        return
    labels = None if run.labels is None else on_scales(run.labels, run.other_scales)
    try:
        other = analyse(on_scales(table, run.other_scales), run.rules, record.facts, labels).result.decision
    except InputError:
        return  # the rules do not fit the other scale, so it is not the one
    if other != result.decision:
        name, (low, high) = next(iter(run.other_scales.items()))
        of = "" if name == OVERALL else f" of '{name}'"
        taken = table.filter(kind="score", criterion=name).select("scale_min", "scale_max").row(0)
        raise InputError(
            f"The scores{of} may be on {taken[0]:g} to {taken[1]:g}, where the decision is "
            f"`{result.decision}`, or on {low:g} to {high:g}, where it is `{other}`. Give the scale with "
            "--scale LO HI, or for each criterion in the columns `scale_min` and `scale_max`."
        )


def _names_tasks(gate: object) -> bool:
    return isinstance(gate, Mapping) and not gate.keys().isdisjoint({"tasks", "each_task"})

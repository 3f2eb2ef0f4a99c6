"""`analyze`: the analysis of a run, on judgments that were recorded earlier or elsewhere."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.analyse import analyse
from shinpan.analysis.frames.quantities import check_criterion_names, check_task_names
from shinpan.data.judgments import Exported, read_judgments, systems_in
from shinpan.data.labels import read_labels
from shinpan.data.staleness.basis import Today
from shinpan.errors import InputError
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.resolve.label_questions import rescored, today_of
from shinpan.pipeline.resolve.loading import SuiteSource, is_suite, load_rules, load_suite
from shinpan.pipeline.resolve.planning import AnyPath, prepare, store_if_any, store_path
from shinpan.pipeline.stored_replies import current_hashes
from shinpan.reports.files import REPORT_FILES, write_reports
from shinpan.result import Result
from shinpan.run_record import RunFacts, RunRecord
from shinpan.suite.keys import Suite
from shinpan.suite.rules import Rules
from shinpan.text import Text

Where = Mapping[str, str] | Sequence[tuple[str, str]]

_LABELS_ABSENT = Text(
    "The run behind this file was corrected with human labels. Pass them with --labels to get its result.",
    "元の実行は人手ラベルで補正されています。同じ結果を得るには --labels でラベルを渡してください。",
)


def analyze(
    rows: Any,
    *,
    baseline: str | None = None,
    scale: tuple[float, float] | None = None,
    labels: Any = None,
    stop_early: bool | None = None,
    judge: str | Sequence[str] | None = None,
    cases: Any = None,
    where: Where = (),
    pair_by: str | None = None,
    suite: SuiteSource | None = None,
    encoding: str | None = None,
    out: AnyPath | None = None,
    **rules: Any,
) -> Result:
    """Decide from recorded judgments, calling no model.

    `rows`, `cases` and `labels` are each a path, a list of dicts or a data frame; `labels` may also name
    a column of `cases`. `rules` are suite keys that bear on the decision, as in `gate={"margin": 0.05}`.
    """
    record = analyze_recorded(
        rows,
        rules={"baseline": baseline, "stop_early": stop_early, **rules},
        scale=scale,
        labels=labels,
        judges=[judge] if isinstance(judge, str) else judge or (),
        cases=cases,
        where=list(where.items() if isinstance(where, Mapping) else where),
        pair_by=pair_by,
        suite=None if suite is None else load_suite(suite),
        encoding=encoding,
        out=out,
    )
    return record.result


def analyze_recorded(
    rows: Any,
    *,
    rules: Mapping[str, Any],
    scale: tuple[float, float] | None = None,
    labels: Any = None,
    judges: Sequence[str] = (),
    cases: Any = None,
    where: Sequence[tuple[str, str]] = (),
    pair_by: str | None = None,
    suite: Suite | None = None,
    encoding: str | None = None,
    out: AnyPath | None = None,
) -> RunRecord:
    refuse_overwriting(files_in(out, REPORT_FILES), rows, cases, labels, suite and inputs_of(suite))
    if is_suite(rows):
        raise InputError("This is a suite, and `analyze` takes recorded judgments. Use `shinpan run` for it.")
    recorded = read_judgments(
        rows, cases=cases, where=where, pair_by=pair_by, judges=judges, scale=scale, encoding=encoding
    )
    name = Path(rows).name if isinstance(rows, str | PathLike) else "judgments"
    carried = _for_a_selection(recorded.exported) if where or judges or pair_by else recorded.exported
    chosen = load_rules(suite.rules.model_dump() if suite else carried.rules, rules)
    table, facts, texts, human = recorded.table, carried.facts, recorded.cases, None
    warnings = [*facts.warnings, *recorded.warnings]
    names_tasks = not {"tasks", "each_task"}.isdisjoint(dict(rules.get("gate") or {}))
    if not where:
        _check_names(table, chosen, whole=suite is None and (facts.total_cases is None or names_tasks))
    if suite is not None:
        with store_if_any(store_path(suite)) as store:
            job = prepare(suite, store)
            current = current_hashes(suite, job.cases, store) if suite.judges else None
        table, stale = (table, 0) if current is None else _without_stale(table, current)
        facts, texts, human = replace(facts, stale=stale), texts or job.cases, job.labels
        warnings += job.warnings
    if labels is not None:
        systems = systems_in(table, chosen.baseline)
        read = read_labels(
            labels,
            cases=texts,
            case_file=cases,
            where=where,
            pair_by=pair_by,
            systems=systems,
            judged=table,
            today=Today(seed=chosen.seed) if suite is None else today_of(suite, None),
        )
        human = read.table if suite is None else rescored(read.table, suite, texts)
        warnings += read.warnings
    if human is not None and chosen.stop_early:
        raise InputError(
            "Early stopping cannot go with labels, which are a sample of all the cases. Drop one."
        )
    if facts.labelled and human is None:
        warnings.append(_LABELS_ABSENT)
    facts = replace(facts, warnings=tuple(warnings))
    analysis = analyse(table, chosen, facts, human)
    record = RunRecord(
        name=suite.name if suite else name,
        rules=chosen,
        facts=facts,
        result=analysis.result,
        judgments=table,
        by_case=analysis.by_case,
        cases=texts,
        labels=human,
    )
    if out:
        write_reports(record, Path(out))
    return record


def _check_names(table: pl.DataFrame, chosen: Rules, *, whole: bool) -> None:
    """A suite's tasks are checked against its cases, and an export may hold only a part of its run's."""
    check_criterion_names(table["criterion"].unique().to_list(), chosen.criteria)
    if whole:
        check_task_names(table["task"].unique().to_list(), chosen.gate)


def _for_a_selection(exported: Exported) -> Exported:
    """The run's counts, stages and looks do not describe a selection of its rows."""
    facts = RunFacts(
        cut_short=exported.facts.cut_short, labelled=exported.facts.labelled, left_out=exported.facts.left_out
    )
    return Exported(exported.rules | {"cascade": None, "stop_early": False}, facts)


def _without_stale(table: pl.DataFrame, current: set[str | None]) -> tuple[pl.DataFrame, int]:
    """A stale row with no fresh one beside it stays as missing, so that too many make the result invalid."""
    stale = pl.col("hash").is_in(list(current - {None})).not_().fill_null(False)
    replaced = stale.not_().any().over("id", "criterion", "system", "system_b", "order", "rotation", "repeat")
    emptied = table.filter(~(stale & replaced)).with_columns(
        pl.when(~stale).then(pl.col("score", "winner", "probability", "confidence", "signature")),
        cause=pl.when(stale).then(pl.lit("stale")).otherwise("cause"),
    )
    return emptied, table.filter(stale).height

"""Figures that are shown with the decision: by task, by judge and by scoring mode."""

from dataclasses import replace

import polars as pl

from shinpan.analysis.estimates.position import positions
from shinpan.analysis.estimates.samples import samples_of
from shinpan.analysis.estimates.summaries import cases_asked, summarise
from shinpan.analysis.gate.gate_input import MOST_TASK_ROWS, GateInput, gate_input, gate_input_of_coded
from shinpan.analysis.gate.preparing import Prepared
from shinpan.calls import digest
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.result import Comparison, PanelMember, Position, SystemSummary, TaskShare
from shinpan.suite.rules import Rules
from shinpan.text import Text


def task_rows(inputs: GateInput) -> tuple[tuple[SystemSummary, ...], tuple[Comparison, ...], list[Text]]:
    rules = inputs.rules
    if (rows := inputs.task_row_count) > MOST_TASK_ROWS:
        warning = message("explanation.warning.too_many_tasks", rows=rows, most_task_rows=MOST_TASK_ROWS)
        return (), (), [warning]
    score_samples = samples_of(inputs.scores, inputs.quantities, rules.seed, by_task=True)
    summaries = summarise(
        score_samples,
        cases_asked(inputs.scores, rules, inputs.dropped, by_task=True),
        rules.baseline,
        inputs.look_of,
    )
    return summaries, tuple(each.comparison for each in inputs.task_compared if each.sample.task), []


def task_mix(inputs: GateInput) -> tuple[TaskShare, ...]:
    if inputs.rules.paired or not inputs.tasks["task"].count():
        return ()
    counts = inputs.tasks.group_by(pl.col("system").cast(pl.String), "task").len("cases")
    shares = counts.with_columns(share=pl.col("cases") / pl.col("cases").sum().over("system"))
    return tuple(TaskShare(**row) for row in shares.sort("system", "task").iter_rows(named=True))


def judge_positions(step: Prepared) -> tuple[Position, ...]:
    """Return each judge's figures, then those per judge and task, on the criteria that decide.

    They are of all that a judge was asked. The pairs that a cascade lets it decide are those it did not flip.
    """
    inputs = step.inputs
    if step.cascade and len(inputs.position_counts):
        inputs = gate_input(step.table, inputs.rules, inputs.facts, inputs.look)
    deciding = [each.criterion for each in inputs.quantities if each.kind == "verdict" and each.decides]
    counts = inputs.position_counts.filter(pl.col("criterion").is_in(deciding))
    by_task = counts.drop_nulls("task") if inputs.task_row_count <= MOST_TASK_ROWS else counts.clear()
    return (*positions(counts, ["judge"]).values(), *positions(by_task, ["judge", "task"]).values())


def panel_members(inputs: GateInput) -> tuple[PanelMember, ...]:
    """What each judge would have found alone."""
    judges = inputs.table["judge"].unique().drop_nulls().sort()
    return tuple(_member(judge, inputs) for judge in judges) if len(judges) > 1 else ()


def scoring_modes(table: Judgments) -> dict[str, dict[str, int]]:
    read = table.lazy().filter(pl.col("score").is_not_null() | pl.col("winner").is_not_null())
    counts = (
        read.group_by(pl.coalesce("system", "system_b"), "mode").len().drop_nulls().sort("system", "mode")
    )
    modes: dict[str, dict[str, int]] = {}
    for system, mode, judgments in counts.collect().iter_rows():
        modes.setdefault(system, {})[mode] = judgments
    return modes


def signature_of(table: Judgments, rules: Rules) -> str:
    """Names the judges, prompts, rubrics and scoring modes. Results compare only under the same one."""
    signed = table.select("judge", "criterion", "signature").unique()
    known = signed.filter(pl.col("signature").is_not_null() | pl.col("signature").is_null().all())
    return digest(known.sort(pl.all()).rows(), rules.combine)


def _member(judge: str, inputs: GateInput) -> PanelMember:
    alone = gate_input_of_coded(
        inputs.table.filter(judge=judge),
        inputs.ids,
        inputs.outputs,
        inputs.incidents,
        inputs.rules,
        inputs.facts,
        inputs.look,
    )
    alone = replace(alone, dropped=inputs.dropped)
    return PanelMember(
        judge=judge,
        comparisons=tuple(test.comparison for test in alone.compared),
        systems=summarise(alone.score_samples, alone.asked, alone.rules.baseline, alone.look_of),
    )

"""Figures that are shown beside the decision: by task, by judge and by scoring mode."""

import polars as pl

from shinpan.analysis.evidence import MOST_TASK_ROWS, Evidence, weigh
from shinpan.analysis.position import positions
from shinpan.analysis.readings import readings
from shinpan.analysis.summaries import cases_asked, summarise
from shinpan.calls import digest
from shinpan.result import Comparison, PanelMember, Position, SystemSummary
from shinpan.suite.rules import Rules
from shinpan.text import Text


def task_rows(evidence: Evidence) -> tuple[tuple[SystemSummary, ...], tuple[Comparison, ...], list[Text]]:
    rules, look = evidence.rules, evidence.look
    if (rows := evidence.task_row_count) > MOST_TASK_ROWS:
        warning = Text(
            f"Results are not given per task: there would be {rows:,} rows, "
            f"and the limit is {MOST_TASK_ROWS:,}. "
            "Use broader tasks, or select some with --where.",
            f"タスク別の結果は {rows:,} 行になり、上限の {MOST_TASK_ROWS:,} 行を超えるため省きました。"
            "タスクを大きくまとめるか、--where で絞り込んでください。",
        )
        return (), (), [warning]
    levels = readings(evidence.scores, evidence.measures, rules.seed, by_task=True)
    summaries = summarise(levels, cases_asked(evidence.scores, by_task=True), rules.baseline, look)
    return summaries, tuple(contest.comparison for contest in evidence.task_contests), []


def judge_positions(evidence: Evidence) -> tuple[Position, ...]:
    """Of the verdicts that decide: each judge's figures, then those per judge and task."""
    deciding = [
        measure.criterion for measure in evidence.measures if measure.kind == "verdict" and measure.decides
    ]
    counts = evidence.position_counts.filter(pl.col("criterion").is_in(deciding))
    by_task = counts.drop_nulls("task") if evidence.task_row_count <= MOST_TASK_ROWS else counts.clear()
    return (*positions(counts, ["judge"]).values(), *positions(by_task, ["judge", "task"]).values())


def panel_members(evidence: Evidence) -> tuple[PanelMember, ...]:
    """What each judge would have found alone."""
    judges = evidence.table["judge"].unique().drop_nulls().sort()
    return tuple(_member(judge, evidence) for judge in judges) if len(judges) > 1 else ()


def scoring_modes(table: pl.DataFrame) -> dict[str, dict[str, int]]:
    read = table.lazy().filter(pl.col("score").is_not_null() | pl.col("winner").is_not_null())
    counts = (
        read.group_by(pl.coalesce("system", "system_b"), "mode").len().drop_nulls().sort("system", "mode")
    )
    modes: dict[str, dict[str, int]] = {}
    for system, mode, judgments in counts.collect().iter_rows():
        modes.setdefault(system, {})[mode] = judgments
    return modes


def signature_of(table: pl.DataFrame, rules: Rules) -> str:
    """Names the judges, prompts, rubrics and scoring modes. Results compare only under the same one."""
    signed = table.select("judge", "criterion", "signature").unique()
    known = signed.filter(pl.col("signature").is_not_null() | pl.col("signature").is_null().all())
    return digest(known.sort(pl.all()).rows(), rules.combine)


def _member(judge: str, evidence: Evidence) -> PanelMember:
    alone = weigh(
        evidence.table.filter(judge=judge), evidence.ids, evidence.rules, evidence.facts, evidence.look
    )
    return PanelMember(
        judge=judge,
        comparisons=tuple(contest.comparison for contest in alone.contests),
        systems=summarise(alone.levels, alone.asked, alone.rules.baseline, alone.look),
    )

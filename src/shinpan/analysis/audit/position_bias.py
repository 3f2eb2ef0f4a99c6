"""A judge's position figures: overall, per task, and against the quality gap."""

import msgspec
import polars as pl

from shinpan.analysis.estimates.position import PositionFigures, figures_from, position_counts
from shinpan.analysis.frames.judge_values import order_pairs
from shinpan.audit_result import GapPoint
from shinpan.judgments import OVERALL, Judgments
from shinpan.result import Position
from shinpan.stats.agreement import kappa

MOST_GAP_POINTS = 2000


def deciding_rows(rows: Judgments, kind: str) -> Judgments:
    """One judge's verdicts or ranks on the overall winner, or on every criterion where it names none."""
    of_kind = rows.filter(kind=kind)
    overall = of_kind.filter(criterion=OVERALL)
    return of_kind if overall.is_empty() else overall


def overall_position(verdicts: Judgments, judge: str) -> Position:
    unmeasured = Position(judge=judge, consistency=None, fairness=None, stability=None, pairs=0)
    return next(iter(_figures(verdicts, ["judge"])), unmeasured)


def task_positions(verdicts: Judgments) -> tuple[Position, ...]:
    figures = _figures(verdicts.drop_nulls("task"), ["judge", "task"])
    return tuple(position for position in figures if position.consistency is not None)


def _figures(verdicts: Judgments, by: list[str]) -> list[Position]:
    return msgspec.convert(figures_from(position_counts(verdicts, by), by).to_dicts(), list[Position])


def order_kappa(verdicts: Judgments) -> float | None:
    pairs = order_pairs(verdicts).drop_nulls(["ab", "ba"]).collect()
    return kappa(pairs["ab"].to_numpy(), pairs["ba"].to_numpy())


def pair_gaps(verdicts: Judgments) -> tuple[GapPoint, ...]:
    by = ["task", "system_a", "system_b"]
    points = figures_from(position_counts(verdicts, by), by)
    return _gap_points(points.with_columns(systems=pl.concat_list("system_a", "system_b")))


def list_gaps(ranks: Judgments) -> tuple[GapPoint, ...]:
    """A point for each system and task. A list is consistent when every rotation has the same best."""
    one_list = ["id", "criterion", "repeat"]
    size = pl.col("system").n_unique().over(one_list)
    best = pl.col("score") == pl.col("score").min().over(*one_list, "rotation")
    lean = (pl.col("position") == size).cast(pl.Int8) - (pl.col("position") == 1).cast(pl.Int8)
    systems = (
        ranks.filter(pl.col("score").is_not_null().all().over(one_list))
        .with_columns(size=size, best=best, lean=best * lean)
        .group_by(*one_list, "task", "system", "size")
        .agg(always_best=pl.col("best").all(), lean=pl.col("lean").mean())
        .with_columns(
            winners=pl.col("always_best").sum().over(one_list), lean=pl.col("lean").sum().over(one_list)
        )
    )
    even = 1 / pl.col("size")
    won = pl.when(winners=1).then(pl.col("always_best").cast(pl.Float64)).otherwise(even)
    points = systems.group_by("task", "system").agg(
        quality_gap=(won - even).mean().abs().round(9),
        consistency=(pl.col("winners") > 0).mean(),
        fairness=pl.col("lean").mean().round(9),
        pairs=pl.len(),
    )
    return _gap_points(points.with_columns(systems=pl.concat_list("system")))


def _gap_points(points: PositionFigures) -> tuple[GapPoint, ...]:
    figures = ["quality_gap", "consistency", "fairness", "pairs"]
    shown = points.drop_nulls(figures).sort("task", pl.col("systems").list.join("\n")).head(MOST_GAP_POINTS)
    return tuple(
        GapPoint(task=task, systems=tuple(systems), **dict(zip(figures, values, strict=True)))
        for task, systems, *values in shown.select("task", "systems", *figures).iter_rows()
    )

"""Verdicts between any two systems, where there is no baseline."""

import polars as pl

from shinpan.analysis.frames.case_values import CASE_SCHEMA, CaseValues, panel_vote
from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.judge_values import rounded_mean, verdict_values
from shinpan.analysis.frames.schemas import columns
from shinpan.suite.rules import Rules

Battles = pl.DataFrame  # a row for each case, pair and criterion. `value` is the worth to b, or null
BATTLES_SCHEMA = columns(
    name="criterion system_a system_b task", number="case group", real="value confidence"
)


def battles_of(table: CodedJudgments, rules: Rules) -> Battles:
    key = ["case", "criterion", "system_a", "system_b"]
    return (
        verdict_values(table, rules)
        .filter(pl.col("system_a") != pl.col("system_b"))
        .group_by(key)
        .agg(pl.col("task", "group").max(), panel_vote("value"), rounded_mean("confidence"))
        .sort(key)
        .select(BATTLES_SCHEMA.names())
    )


def against_the_rest(battles: Battles) -> CaseValues:
    """Each system's mean worth against its rivals in each case."""
    sides = pl.concat(
        [
            battles.with_columns(candidate="system_b"),
            battles.with_columns(candidate="system_a", value=1 - pl.col("value")),
        ]
    )
    means = sides.group_by("case", "criterion", "candidate").agg(
        pl.col("task", "group").max(), rounded_mean("value"), rounded_mean("confidence")
    )
    means = means.with_columns(kind=pl.lit("verdict", pl.Categorical), candidate_value="value")
    return pl.concat([pl.DataFrame(schema=CASE_SCHEMA), means], how="diagonal").sort("case")

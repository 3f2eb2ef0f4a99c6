"""Each system's own score on each case, with the reason of its harshest judgment."""

import polars as pl

from shinpan.analysis.frames.baseline import turn_pairs
from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.judge_values import WORTH_TO_B
from shinpan.analysis.frames.no_claims import NO_CLAIM
from shinpan.analysis.frames.schemas import columns
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.details import read_details
from shinpan.judgments import APPLIES, Judgments

CaseScores = pl.DataFrame  # `cause` says why a score is missing
CASE_SCORES_SCHEMA = columns(text="id system criterion kind", real="score") | columns(
    text="reason details cause task group", integer="trial"
)
_KEY = ["case", "system", "criterion", "kind"]


def case_scores(table: Judgments, inputs: GateInput) -> CaseScores:
    """`inputs` are those of all of `table`."""
    values = pl.concat([inputs.own_values, inputs.pairs.filter(kind="verdict")])
    lower = [each.criterion for each in inputs.quantities if each.lower_is_better]
    score = pl.when(pl.col("criterion").is_in(lower)).then(-pl.col("score")).otherwise("score")
    harshest = (
        _from_each_side(inputs)
        .filter(pl.col("method").ne_missing(NO_CLAIM))
        .with_columns(system=pl.coalesce("system", "system_b"))
        .sort(pl.coalesce(score, WORTH_TO_B), "trial", "order", "reason", nulls_last=True)
        .unique(_KEY, keep="first")
        .drop("score", "group")
        .join(
            values.select("case", "criterion", "kind", system="candidate", score="candidate_value"),
            on=_KEY,
            how="left",
        )
    )
    groups = table.group_by("id").agg(pl.col("group").max())
    errors = [
        read_details(cell).message if cause else None for cause, cell in harshest["cause", "details"].rows()
    ]
    found = harshest.with_columns(
        id=inputs.ids.gather(harshest["case"]),
        reason=pl.coalesce("reason", pl.Series(errors, dtype=pl.String)),
    ).join(groups, on="id")
    unchecked = table.filter(~APPLIES).sort("trial").unique(["id", "system", "criterion"], keep="first")
    parts = (each.select(CASE_SCORES_SCHEMA.keys()).cast(CASE_SCORES_SCHEMA) for each in (found, unchecked))
    return pl.concat(parts).sort("id", "system", "kind", "criterion")


def _from_each_side(inputs: GateInput) -> CodedJudgments:
    """Each verdict with a candidate as b. With no baseline, both systems are candidates."""
    table, baseline = inputs.table, inputs.rules.baseline
    if baseline is None:
        return pl.concat([table, turn_pairs(table.filter(kind="verdict"), pl.col("case").is_not_null())])
    return table.filter((pl.col("kind") == "score") | pl.col("system_a").eq_missing(baseline))

"""What one stage of a cascade says about each case, and how sure it is."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.case_values import WORTH_TO_B, steady_mean
from shinpan.analysis.ratings import IS_VERDICT, STEP, SUBJECT, judge_ratings, judged_rows
from shinpan.judgments import OVERALL
from shinpan.suite.rules import Rules

CERTAIN_DOUBT = -1.0  # under every threshold

_SIDE = (pl.col("worth") - 0.5).sign()


def stage_values(table: pl.DataFrame, rules: Rules, stage: Sequence[str]) -> pl.DataFrame:
    """The stage's ratings as those of one judge: the mean score, or the side that has more votes."""
    majority = (steady_mean("worth") - 0.5).sign() / 2 + 0.5
    return (
        judge_ratings(_deciding_rows(table, rules, stage), rules)
        .drop_nulls("value")
        .group_by(SUBJECT, maintain_order=True)
        .agg(
            pl.col("task", "group", "length", "worst", "best").first(),
            value=pl.when(IS_VERDICT.first()).then(majority).otherwise(pl.col("value").mean()),
            worth=pl.when(IS_VERDICT.first()).then(majority).otherwise(pl.col("worth").mean()),
        )
        .with_columns(judge=pl.lit("+".join(stage)))
    )


def stage_sureness(table: pl.DataFrame, rules: Rules, stage: Sequence[str]) -> pl.DataFrame:
    """By case, the confidence in its least sure rating, so that all of its systems move together.

    A failed call, a position flip or a split panel is CERTAIN_DOUBT. Judgments with no confidence use the
    share of replies that agree instead, and there a majority of the judges can outvote a flip or a dissenter.
    """
    rows = _deciding_rows(table, rules, stage)
    steady_side = pl.when(~pl.col("flipped")).then(_SIDE)
    agreeing = pl.max_horizontal((steady_side == side).sum() for side in (-1, 0, 1))
    scores_agree = pl.col("worth").max() - pl.col("worth").min() < STEP
    subjects = (
        judge_ratings(rows, rules)
        .group_by(SUBJECT)
        .agg(
            failed=pl.col("value").count() < len(stage),
            agreeing=pl.when(IS_VERDICT.first()).then(agreeing).otherwise(scores_agree * len(stage)),
            confidence=pl.col("confidence").mean(),
        )
        .join(_vote_shares(rows), on=SUBJECT)
    )
    stated = pl.col("stated") & pl.col("confidence").is_not_null()
    needed = pl.when(stated).then(len(stage)).otherwise(len(stage) // 2 + 1)
    sureness = (
        pl.when(pl.col("failed") | (pl.col("agreeing") < needed))
        .then(CERTAIN_DOUBT)
        .when(stated)
        .then("confidence")
        .otherwise("vote_share")
    )
    return subjects.group_by("id").agg(sureness=sureness.min().round(9))


def _deciding_rows(table: pl.DataFrame, rules: Rules, stage: Sequence[str]) -> pl.DataFrame:
    """The stage's rows, without verdicts on criteria that are only shown."""
    rows = judged_rows(table.filter(pl.col("judge").is_in(stage)), rules)
    has_overall = (IS_VERDICT & (pl.col("criterion") == OVERALL)).any()
    return rows.filter(
        ~IS_VERDICT | ~has_overall | pl.col("criterion").is_in([OVERALL, *rules.gate.criteria])
    )


def _vote_shares(rows: pl.DataFrame) -> pl.DataFrame:
    """By subject, the share of single replies within half a step of the middle one."""
    score = pl.col("score") / (pl.col("scale_max") - pl.col("scale_min"))
    vote = pl.col("vote")
    return (
        rows.with_columns(
            system=pl.coalesce("system_b", "system"),
            rival=pl.col("system_a").fill_null(""),
            vote=pl.when(IS_VERDICT).then(WORTH_TO_B).otherwise(score),
        )
        .group_by(SUBJECT)
        .agg(
            vote_share=((vote - vote.quantile(0.5, "lower")).abs() <= STEP / 2).sum() / pl.len(),
            stated=pl.col("confidence").is_not_null().any(),
        )
    )

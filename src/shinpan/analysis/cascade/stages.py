"""The stages of a cascade: their judges, what each says about a case, and how sure it is."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.frames.case_values import largest_side, panel_vote
from shinpan.analysis.frames.judge_values import WORTH_TO_B, win_tie_or_loss
from shinpan.analysis.frames.ratings import (
    IS_VERDICT,
    STEP,
    SUBJECT,
    JudgeRatings,
    judge_ratings,
    judged_rows,
)
from shinpan.analysis.frames.schemas import columns
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import OVERALL, Judgments
from shinpan.suite.rules import Rules

CERTAIN_DOUBT = -1.0  # under every threshold

Stages = tuple[tuple[str, ...], ...]
Sureness = pl.DataFrame
SURENESS_SCHEMA = columns(text="id", real="sureness")


def stages_of(rules: Rules, judges: Sequence[str]) -> Stages:
    """The judges of each stage, cheapest first. With no cascade, all of them are one panel."""
    if rules.cascade is None:
        return (tuple(judges),)
    stages = rules.cascade.stages or tuple((judge,) for judge in judges)
    named = [judge for stage in stages for judge in stage]
    for judge in named:
        if judge not in judges:
            raise InputError(f"The cascade names the judge '{judge}'. {choices_hint(judge, judges)}")
    if len(stages) < 2 or not all(stages) or len(set(named)) < len(named):
        raise InputError(
            "A cascade needs two or more stages, with each judge in only one of them. "
            "List the cheap judges first and the strong one last."
        )
    return stages


def recorded_stages(table: Judgments, rules: Rules) -> Stages:
    """A live cascade has no rows for a stage that no case reached, so only its first stage must be there."""
    if rules.cascade is None or not rules.cascade.stages:
        raise InputError("Name the cascade's stages, cheapest first, as in --cascade 'cheap1+cheap2,strong'.")
    later = [judge for stage in rules.cascade.stages[1:] for judge in stage]
    return stages_of(rules, [*table["judge"].drop_nulls().unique().sort(), *later])


def stage_values(table: Judgments, rules: Rules, stage: Sequence[str]) -> JudgeRatings:
    """The stage's ratings as those of one judge: the mean score, or the side that has more votes."""
    majority = win_tie_or_loss(panel_vote("worth"))
    return (
        judge_ratings(_deciding_rows(table, rules, stage), rules)
        .drop_nulls("value")
        .group_by(SUBJECT, maintain_order=True)
        .agg(
            pl.exclude("value", "worth", "confidence", "flipped").first(),
            value=pl.when(IS_VERDICT.first()).then(majority).otherwise(pl.col("value").mean()),
            worth=pl.when(IS_VERDICT.first()).then(majority).otherwise(pl.col("worth").mean()),
        )
        .with_columns(
            judge=pl.lit("+".join(stage)),
            confidence=pl.lit(None, pl.Float64),
            flipped=pl.lit(None, pl.Boolean),
        )
    )


def stage_sureness(table: Judgments, rules: Rules, stage: Sequence[str]) -> Sureness:
    """By case, the confidence in its least sure rating, so that all of its systems move together.

    A failed call, a position flip or a split panel is CERTAIN_DOUBT. Judgments with no confidence use the
    share of replies that agree instead, and there a majority of the judges can outvote a flip or a dissenter.
    """
    rows = _deciding_rows(table, rules, stage)
    agreeing = largest_side(pl.when(~pl.col("flipped")).then("worth"))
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


def _deciding_rows(table: Judgments, rules: Rules, stage: Sequence[str]) -> Judgments:
    """The stage's rows, without verdicts on criteria that are only shown."""
    rows = judged_rows(table.filter(pl.col("judge").is_in(stage)), rules)
    has_overall = (IS_VERDICT & (pl.col("criterion") == OVERALL)).any()
    return rows.filter(
        ~IS_VERDICT | ~has_overall | pl.col("criterion").is_in([OVERALL, *rules.gate.criteria])
    )


def _vote_shares(rows: Judgments) -> pl.DataFrame:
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

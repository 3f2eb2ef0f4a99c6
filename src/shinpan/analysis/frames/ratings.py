"""Scores and verdicts in one shape, so that a judge can be compared with people or another judge.

A rating is one judge's value for one subject, after repeats and orders: an output's score, or a verdict's
worth to `system` against its `rival`. `worth` is the same from 0 to 1, where more is better.
"""

import polars as pl

from shinpan.analysis.frames.baseline import turn_pairs
from shinpan.analysis.frames.judge_values import WORTH_TO_B, score_values, verdict_values, win_tie_or_loss
from shinpan.analysis.frames.ranks import ranks_as_verdicts
from shinpan.analysis.frames.schemas import columns
from shinpan.analysis.frames.trials import first_trial
from shinpan.judgments import OVERALL, Judgments, meaning_of_overall
from shinpan.stats.agreement import Units
from shinpan.suite.rules import Rules

SUBJECT = ["kind", "id", "criterion", "system", "rival"]
STEP = 0.25  # of the worth: one point on a scale from 1 to 5

IS_VERDICT = pl.col("kind") == "verdict"
_DISTANCE = (pl.col("worth") - pl.col("true_worth")).abs()
CLOSENESS = 1 - _DISTANCE
# A tie against a choice is half right. A score is right when it rounds to the same step.
HIT = pl.when(IS_VERDICT).then(CLOSENESS).otherwise((_DISTANCE <= STEP / 2).cast(pl.Float64))

JudgeRatings = pl.DataFrame
RATINGS_SCHEMA = columns(
    text="judge kind id criterion system rival task group",
    real="value worth confidence worst best",  # `worst` and `best` are the ends of the value's scale
    integer="length rival_length",
    flag="flipped",
)
PairedRatings = pl.DataFrame  # each rating with a person's, or another judge's, for the same subject
PAIRED_RATINGS_SCHEMA = RATINGS_SCHEMA | columns(text="rater", real="truth true_worth")

_SHARED = ["judge", *SUBJECT, "value", "confidence", "task", "group", "length"]


def units_of(rows: pl.DataFrame) -> Units:
    """Rows of one group, or else of one case, are not independent."""
    return rows.select(pl.coalesce("group", "id").rank("dense")).to_series().to_numpy()


def judged_rows(table: Judgments, rules: Rules) -> Judgments:
    """What judges said, as scores and verdicts, with every pair of systems the same way round."""
    rows = table.filter(pl.col("judge").is_not_null())
    ranked = rows.filter(kind="rank")["system"]
    if len(ranked):
        rows = ranks_as_verdicts(rows, rules.baseline or min(ranked))
    a, b = pl.col("system_a"), pl.col("system_b")
    backwards = b.eq_missing(rules.baseline) | (a.ne_missing(rules.baseline) & (a > b))
    return turn_pairs(rows, IS_VERDICT & backwards)


def judge_ratings(table: Judgments, rules: Rules) -> JudgeRatings:
    """One row per judge and subject, sorted. A missing rating has no value."""
    rows = judged_rows(table, rules)
    scored = rows.filter(kind="score")
    scores = (
        score_values(scored)
        .with_columns(kind=pl.lit("score"), rival=pl.lit(""))
        .select(_SHARED)
        .join(_scales(scored, rules), on=["judge", "criterion"])
    )
    verdicts = (
        verdict_values(rows.filter(IS_VERDICT), rules)
        .with_columns(kind=pl.lit("verdict"), system="system_b", rival="system_a", length="length_b")
        .select(*_SHARED, "flipped", rival_length="length_a", worst=0.0, best=1.0)
    )
    ratings = pl.concat([scores, verdicts], how="diagonal_relaxed")
    return ratings.with_columns(worth=_worth("value")).sort("judge", *SUBJECT)


def unrouted(labels: Judgments) -> Judgments:
    """Routed labels are the judge's hardest cases, not typical ones, so no verdict on it rests on them."""
    return labels.filter(pl.col("sample").ne_missing("routed")).with_columns(pl.col("judge").fill_null(""))


def with_routed(labels: Judgments) -> Judgments:
    """The labels as if none were routed, for the figures that count them all."""
    return labels.with_columns(pl.col("judge").fill_null(""), sample=pl.lit(None, pl.String))


def people_ratings(labels: Judgments, criteria: pl.Series, rules: Rules) -> JudgeRatings:
    """Labels as ratings. Those with no criterion are on the judge's, where it has only one."""
    labels = labels.with_columns(pl.col("criterion").replace(OVERALL, meaning_of_overall(criteria.to_list())))
    return judge_ratings(unrouted(first_trial(labels)), Rules(baseline=rules.baseline)).drop_nulls("value")


def paired_with(ratings: JudgeRatings, others: JudgeRatings) -> PairedRatings:
    """Each rating with each of the others' for the same subject, as `rater`, `truth` and `true_worth`."""
    theirs = others.select(*SUBJECT, rater="judge", truth="value")
    return ratings.join(theirs, on=SUBJECT, maintain_order="left_right").with_columns(
        true_worth=_worth("truth")
    )


def against_people(ratings: JudgeRatings, labels: Judgments, rules: Rules) -> PairedRatings:
    """One row per judge, subject and rater. A judge that only scores is held to preferences by its scores."""
    people = people_ratings(labels, ratings["criterion"].unique(), rules)
    implied = _implied_verdicts(
        ratings, people.filter(IS_VERDICT).select(SUBJECT).unique().sort(SUBJECT), rules
    )
    return paired_with(pl.concat([ratings, implied], how="diagonal_relaxed"), people)


def single_replies(table: Judgments, rules: Rules, labelled: PairedRatings) -> PairedRatings:
    """A row for each reply behind `labelled`, unreadable verdicts too. Scores are rounded."""
    replies = judged_rows(table, rules).filter(IS_VERDICT)
    keys = ["judge", *SUBJECT]
    replies = replies.with_columns(system="system_b", rival="system_a").select(*keys, value=WORTH_TO_B)
    return pl.concat(
        [
            labelled.drop("value").join(replies, on=keys).select(labelled.columns),
            as_choices(labelled.join(replies, on=keys, how="anti").drop_nulls("value")),
        ]
    )


def as_choices(pairs: PairedRatings) -> PairedRatings:
    """`value` and `truth` rounded so that they can be equal: to an integer, or to a win, a tie or a loss."""
    return pairs.with_columns(
        pl.when(IS_VERDICT).then(win_tie_or_loss(value)).otherwise((value + 0.5).floor()).alias(name)
        for name, value in (("value", pl.col("value")), ("truth", pl.col("truth")))
    )


def _worth(column: str) -> pl.Expr:
    return (pl.col(column) - pl.col("worst")) / (pl.col("best") - pl.col("worst"))


def _scales(scored: Judgments, rules: Rules) -> pl.DataFrame:
    low, high = pl.col("scale_min").min(), pl.col("scale_max").max()
    reverse = pl.col("criterion").first().is_in([c.name for c in rules.criteria if c.lower_is_better])
    return scored.group_by("judge", "criterion").agg(
        worst=pl.when(reverse).then(high).otherwise(low), best=pl.when(reverse).then(low).otherwise(high)
    )


def _implied_verdicts(ratings: JudgeRatings, pairs: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """For each of `pairs`, the verdict of a judge that gave none: the output that it scored higher wins."""
    scores = ratings.filter(~IS_VERDICT & ~IS_VERDICT.any().over("judge")).drop_nulls("value")
    weight = pl.col("criterion").replace_strict({c.name: c.weight for c in rules.criteria}, default=1.0)
    overall = (
        scores.filter(~(pl.col("criterion") == OVERALL).any().over("judge"))
        .group_by("judge", "id", "system", maintain_order=True)
        .agg(pl.col("task", "group", "length").first(), worth=(pl.col("worth") * weight).sum() / weight.sum())
        .with_columns(criterion=pl.lit(OVERALL))
    )
    outputs = pl.concat([overall, scores.select(overall.columns)])
    rivals = outputs.select("judge", "id", "criterion", rival="system", rival_length="length", bar="worth")
    verdict = (pl.col("worth") - pl.col("bar")).round(9).sign() / 2 + 0.5
    return (
        pairs.join(outputs, on=["id", "criterion", "system"], maintain_order="left_right")
        .join(rivals, on=["judge", "id", "criterion", "rival"], maintain_order="left")
        .with_columns(value=verdict, worth=verdict, worst=0.0, best=1.0)
        .drop("bar")
    )

"""Listwise ranks: as verdicts against the baseline, and as mean ranks."""

import polars as pl

from shinpan.analysis.frames.judge_values import TOTAL_RANK
from shinpan.calls import SYSTEM_FAILED
from shinpan.judgments import OF_A_FAILURE, Judgments
from shinpan.result import Ranking

_ROUND = ["judge", "id", "criterion", "trial", "repeat"]  # the rotations of one list, each asked once
_RANK_ONLY = ("system", "score", "scale_min", "scale_max", "rotation", "position", "length")
_LEAD = pl.col("score_a") - pl.col("score")  # places by which the candidate is ahead of the baseline
_MEAN_LEAD = pl.when(_LEAD.null_count() == 0).then(_LEAD.mean())


def ranks_as_verdicts(table: Judgments, baseline: str) -> Judgments:
    """The table with its rank rows replaced by verdicts between the baseline (a) and each other system.

    Every system stands once in every position, so position cancels only in the total over all rotations.
    That total decides, as `probability` in rows of the mode TOTAL_RANK: a lead of one place a rotation is a
    whole win, and less is a part of one. Its sign alone would still favour a neighbour of the baseline.
    `winner` is for the position figures: `ab` goes by the rotations that showed the baseline earlier, and
    `ba` by the rest.
    """
    is_rank = pl.col("kind") == "rank"
    ranks = table.filter(is_rank).sort("rotation")
    if ranks.is_empty():
        return table
    pairs = _with_baseline_rows(ranks, baseline)
    pairs = _with_totals(_with_failures(pairs, ranks.filter(OF_A_FAILURE, system=baseline)))
    made = {
        "winner": _MEAN_LEAD.sign(),
        "probability": pl.col("by_total").first(),
        "cause": pl.coalesce("cause", "cause_a").drop_nulls().first(),
        "cost": pl.when(pl.col("cost").count() > 0).then(pl.col("cost").sum()),
        "length_a": pl.col("baseline_length").first(),
        "length_b": pl.col("length").first(),
    }
    key = [*_ROUND, "system", "order"]
    carried = [name for name in table.columns if name not in (*key, *made, *_RANK_ONLY)]
    verdicts = pairs.group_by(key, maintain_order=True).agg(pl.col(carried).first(), **made)
    verdicts = verdicts.with_columns(
        kind=pl.lit("verdict"),
        system_a=pl.lit(baseline),
        system_b="system",
        winner=pl.col("winner").replace_strict({-1.0: "a", 0.0: "tie", 1.0: "b"}, return_dtype=pl.String),
    )
    return pl.concat([table.filter(~is_rank), verdicts.drop("system")], how="diagonal_relaxed")


def ranks_as_all_pairs(table: Judgments) -> Judgments:
    """The same for every two systems, in the cases that list both."""
    ranks = table.filter(kind="rank")
    pairs = (
        ranks_as_verdicts(ranks.filter((pl.col("system") == system).any().over("id")), system).filter(
            pl.col("system_b") > system
        )
        for system in ranks["system"].unique().sort()
    )
    return pl.concat([table.filter(pl.col("kind") != "rank"), *pairs], how="diagonal_relaxed")


def _with_totals(pairs: pl.DataFrame) -> pl.DataFrame:
    """Add the worth of the total rank, and mark identical outputs: they share a place and a length."""
    pair = [*_ROUND, "system"]
    candidates = pl.col("system").filter(pl.col("rotation").is_not_null()).n_unique().over(_ROUND)
    pairs = pairs.with_columns(rotated=pl.col("rotation").n_unique().over(pair) > candidates)
    # A recorded file may lack some rotations of a case, and position then does not cancel.
    complete = (
        OF_A_FAILURE
        | pl.col("rotation").is_null()
        | pl.col("rotated")
        | ~pl.col("rotated").any().over("judge")
    )
    same = (_LEAD == 0) & (pl.col("length") == pl.col("baseline_length"))
    identical = same.all(ignore_nulls=False).over(pair)
    return pairs.with_columns(
        score=pl.when(complete).then("score"), identical=identical.fill_null(False)
    ).with_columns(
        by_total=(_MEAN_LEAD.over(pair).clip(-1, 1) + 1) / 2,
        mode=pl.when(OF_A_FAILURE)
        .then("mode")
        .when("identical")
        .then(pl.lit("identical"))
        .otherwise(pl.lit(TOTAL_RANK)),
        order=pl.when(~pl.col("identical")).then("order"),
    )


def _with_failures(pairs: pl.DataFrame, failed_baseline: pl.DataFrame) -> pl.DataFrame:
    """A system that failed is in no rotation. It is behind one that did not, and level with one that did."""
    marked = failed_baseline.select("id", "trial", behind=1.0).unique()
    pairs = pairs.join(marked, on=["id", "trial"], how="left", nulls_equal=True, maintain_order="left")
    settled = pl.when(OF_A_FAILURE | pl.col("behind").is_not_null())
    return pairs.with_columns(
        score=settled.then(OF_A_FAILURE.cast(pl.Float64)).otherwise("score"),
        score_a=settled.then(pl.col("behind").fill_null(0)).otherwise("score_a"),
        mode=settled.then(pl.lit(SYSTEM_FAILED)).otherwise("mode"),
    )


def _with_baseline_rows(ranks: Judgments, baseline: str) -> pl.DataFrame:
    """Each candidate's rows, with the baseline's of the same rotation and the order of the two."""
    theirs = ranks.filter(system=baseline)
    in_rotation = theirs.select(
        *_ROUND, "rotation", score_a="score", position_a="position", baseline_length="length", cost_a="cost"
    )
    causes = theirs.group_by(_ROUND).agg(cause_a=pl.col("cause").drop_nulls().first())
    earlier = pl.col("position_a") < pl.col("position")
    return (
        ranks.filter(pl.col("system") != baseline)
        .join(in_rotation, on=[*_ROUND, "rotation"], how="left", nulls_equal=True, maintain_order="left")
        .join(causes, on=_ROUND, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(
            order=pl.when(earlier).then(pl.lit("ab")).when(~earlier).then(pl.lit("ba")),
            # The candidates share the baseline's part of the price, so that the total stays the same.
            cost=pl.col("cost") + (pl.col("cost_a") / pl.len().over(*_ROUND, "rotation")).fill_null(0),
        )
    )


def rankings(table: Judgments) -> tuple[Ranking, ...]:
    """Mean ranks by criterion, over the cases in which every system was ranked in every rotation."""
    ranks = table.filter(kind="rank")
    criteria = ranks["criterion"].unique().sort()
    complete = pl.col("score").is_not_null().all().over(_ROUND)
    return tuple(_ranking(name, ranks.filter(criterion=name).filter(complete)) for name in criteria)


def _ranking(criterion: str, ranks: Judgments) -> Ranking:
    by_case = ranks.group_by("id", "system").agg(pl.col("score").mean())
    means = by_case.group_by("system").agg(pl.col("score").mean().round(10)).sort("score", "system")
    is_best = pl.col("score") == pl.col("score").min().over(*_ROUND, "rotation")
    steady = (
        ranks.drop_nulls("rotation")
        .with_columns(best=is_best)
        .group_by(*_ROUND, "system")
        .agg(pl.col("best", "score").n_unique() == 1)
        .group_by(_ROUND)
        .agg(pl.col("best", "score").all())
    )
    best, ranking = steady.select(pl.col("best", "score").mean()).row(0)
    return Ranking(
        criterion=criterion,
        mean_ranks=dict(means.iter_rows()),
        n=ranks["id"].n_unique(),
        best_agreement=best,
        ranking_agreement=ranking,
    )

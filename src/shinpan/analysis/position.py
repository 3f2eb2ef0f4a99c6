"""Position bias, with the figures of Shi et al. (arXiv 2406.07791) as their code computes them."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.case_values import VERDICT_KEY, order_pairs, steady_mean

# Positive when the second position was favoured (recency), negative for the first (primacy).
_LEAN = (pl.col("ab") - pl.col("ba")).sign()


def position_figures(table: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Consistency, fairness, stability and pairs of the verdict rows, per value of the `by` columns.

    Every criterion in the table counts, so select one first or name it in `by`.
    """
    whole = pl.lit(True).alias("whole")  # lets `by` be empty
    pairs = (
        order_pairs(table, by)
        .group_by(whole, *by)
        .agg(
            consistency=(_LEAN == 0).mean(),
            fairness=pl.when(_LEAN.count() > 0).then(_LEAN.sum() / pl.col("both").sum()),
            pairs=pl.col("both").sum().cast(pl.Int64),
        )
    )
    stability = _repeated_questions(table, by).group_by(whole, *by).agg(steady_mean("stability"))
    figures = pairs.join(stability, on=["whole", *by], how="left", nulls_equal=True).sort("whole", *by)
    return figures.select(*by, "consistency", "fairness", "stability", "pairs").collect()


def quality_gaps(table: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """`quality_gap` per value of the `by` columns: how far the win rate is from even, a flip being a tie."""
    value = pl.when(_LEAN != 0).then(0.5).otherwise("worth")
    gaps = order_pairs(table, by).group_by(*by).agg(quality_gap=(steady_mean(value) - 0.5).abs())
    return gaps.sort(by).collect()


def _repeated_questions(table: pl.DataFrame, by: Sequence[str]) -> pl.LazyFrame:
    """For each case and order that was asked more than once, the commonest verdict's share."""
    rows = table if table["repeat"].n_unique() > 1 else table.clear()
    asked = rows.lazy().filter(
        pl.col("kind") == "verdict", ~pl.col("mode").is_in(["check", "identical"]).fill_null(False)
    )
    counts = asked.group_by(list(dict.fromkeys([*VERDICT_KEY, "order", *by]))).agg(
        *((pl.col("winner") == winner).sum().alias(winner) for winner in ("a", "b", "tie")), repeats=pl.len()
    )
    commonest = pl.max_horizontal("a", "b", "tie")
    return counts.filter(pl.col("repeats") > 1, commonest > 0).with_columns(
        stability=commonest / pl.col("repeats")
    )

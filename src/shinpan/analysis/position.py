"""Position bias, with the figures of Shi et al. (arXiv 2406.07791) as their code computes them."""

from collections.abc import Sequence

import msgspec
import polars as pl

from shinpan.analysis.case_values import DIGITS, NO_CALL, VERDICT_KEY, order_pairs
from shinpan.result import Position

_FIGURES = ("consistency", "fairness", "stability", "pairs")
_COUNTS = ("pairs", "read", "consistent", "lean", "valued", "worth", "repeated", "steadiness")


def position_figures(table: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Consistency, fairness, stability and pairs of the verdict rows, per value of the `by` columns.

    Every criterion in the table counts, so select one first or name it in `by`.
    """
    return figures_from(position_counts(table, by), by).select(*by, *_FIGURES)


def quality_gaps(table: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """`quality_gap` per value of the `by` columns: how far the win rate is from even, a flip being a tie."""
    return figures_from(position_counts(table, by), by).select(*by, "quality_gap")


def position_counts(table: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    """Sums from which `figures_from` gives the figures for any of the `by` columns, without the rows."""
    lean = (pl.col("ab") - pl.col("ba")).sign()  # 1 for recency, -1 for primacy
    worth = pl.when(lean != 0).then(0.5).otherwise("worth")
    pairs = order_pairs(table, by).select(
        *by,
        pairs="both",
        read=lean.is_not_null(),
        consistent=lean == 0,
        lean=lean,
        valued=worth.is_not_null(),
        worth=worth,
    )
    return _summed(pl.concat([pairs, _repeated_questions(table, by)], how="diagonal"), by).collect()


def figures_from(counts: pl.DataFrame, by: Sequence[str]) -> pl.DataFrame:
    def share(part: str, whole: str, needs: str) -> pl.Expr:
        return pl.when(pl.col(needs) > 0).then(pl.col(part) / pl.col(whole)).round(DIGITS)

    figures = _summed(counts.lazy(), by).select(
        *by,
        consistency=share("consistent", "read", "read"),
        fairness=share("lean", "pairs", "read"),
        stability=share("steadiness", "repeated", "repeated"),
        pairs=pl.col("pairs").cast(pl.Int64),
        quality_gap=(share("worth", "valued", "valued") - 0.5).abs(),
    )
    return (figures.sort(by) if by else figures).collect()


def positions(counts: pl.DataFrame, by: Sequence[str]) -> dict[tuple[str | None, ...], Position]:
    """The figures for a result, by the values of `by`, wherever there are any."""
    known = figures_from(counts, by).filter((pl.col("pairs") > 0) | pl.col("stability").is_not_null())
    return {
        tuple(row[name] for name in by): msgspec.convert(row, Position) for row in known.iter_rows(named=True)
    }


def _summed(counts: pl.LazyFrame, by: Sequence[str]) -> pl.LazyFrame:
    sums = pl.col(_COUNTS).sum()
    return counts.group_by(by).agg(sums) if by else counts.select(sums)


def _repeated_questions(table: pl.DataFrame, by: Sequence[str]) -> pl.LazyFrame:
    """For each case and order that was asked more than once, the commonest verdict's share."""
    rows = table if table["repeat"].n_unique() > 1 else table.clear()
    asked = rows.lazy().filter(pl.col("kind") == "verdict", ~NO_CALL)
    counts = asked.group_by(list(dict.fromkeys([*VERDICT_KEY, "order", *by]))).agg(
        *((pl.col("winner") == winner).sum().alias(winner) for winner in ("a", "b", "tie")), repeats=pl.len()
    )
    commonest = pl.max_horizontal("a", "b", "tie")
    return counts.filter(pl.col("repeats") > 1, commonest > 0).select(
        *by, repeated=commonest > 0, steadiness=commonest / pl.col("repeats")
    )

"""Position bias, with the figures of Shi et al. (arXiv 2406.07791) as their code computes them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
import polars as pl

from shinpan.analysis.values import DIGITS, VERDICT_KEY, order_pairs
from shinpan.judgments import (
    NO_CALL,
    CodedJudgments,
    Judgments,
    case_column,
    columns,
)
from shinpan.result import Position
from shinpan.stats.inference import sign_test, wilson

# How far position alone can move a win rate. Of 58 judges recorded on LLMBar, two moved it further.
_POSITION_REACH = 0.35
_LOPSIDED_P = 0.01

# Both also have the columns that they are grouped `by`.
PositionCounts = pl.DataFrame
POSITION_COUNTS_SCHEMA = columns(number="pairs read consistent valued repeated", real="lean worth steadiness")
PositionFigures = pl.DataFrame  # `consistency`, `fairness`, `stability` and `quality_gap`, over some `pairs`


def position_counts(table: Judgments | CodedJudgments, by: Sequence[str]) -> PositionCounts:
    """Sum the verdicts once, so that `position_figures` can be read for any of the `by` columns."""
    if not (table["kind"] == "verdict").any():
        return pl.DataFrame(schema={name: table.schema[name] for name in by} | POSITION_COUNTS_SCHEMA)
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


def position_figures(counts: PositionCounts, by: Sequence[str]) -> PositionFigures:
    """Turn counts into figures. `quality_gap` is how far the win rate is from even, a flip being a tie."""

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


def positions(counts: PositionCounts, by: Sequence[str]) -> dict[tuple[str | None, ...], Position]:
    """Return the figures for a result, by the values of `by`, wherever there are any."""
    if counts.is_empty():
        return {}
    known = position_figures(counts, by).filter((pl.col("pairs") > 0) | pl.col("stability").is_not_null())
    return {
        tuple(row[name] for name in by): msgspec.convert(row, Position) for row in known.iter_rows(named=True)
    }


@dataclass(frozen=True)
class Orders:
    """What position may have done to a candidate's verdicts, where the order of asking did not cancel it."""

    reach: float = 0.0  # how far it may have moved the win rate
    one_order: bool = False  # no pair was swapped, and one side mostly came first
    most_consistency: float | None = None  # a judge that mostly picks one position cannot have more


def unswapped_orders(table: CodedJudgments, counts: PositionCounts) -> dict[tuple[str, str], Orders]:
    """Bound the effect of position on pairs that were asked in one order, by candidate and criterion.

    Of verdicts whose order was not recorded, nothing can be said.
    """
    key = ["judge", "system_b", "criterion"]
    swapped = counts.filter(pl.col("pairs") > 0).lazy()
    first_won, subject = pl.col("winner") == pl.col("order").str.head(1), ["system_b", "criterion"]
    found = (
        table.lazy()
        .filter(pl.col("winner").is_not_null(), pl.col("order").is_not_null(), ~NO_CALL)
        .with_columns(share=pl.len().over(key) / pl.len().over(subject))
        .join(swapped, on=key, how="anti", nulls_equal=True)
        .group_by(*key, "case")
        .agg(
            pl.col("share").first(),
            side=(2 * (pl.col("order") == "ab") - 1).mean(),
            lean=((2 * first_won - 1) * (pl.col("winner") != "tie")).mean(),
        )
        .group_by(key)
        .agg(
            ab=(pl.col("side") > 0).sum(),
            ba=(pl.col("side") < 0).sum(),
            imbalance=(pl.col("side") * pl.col("share")).mean().abs().round(DIGITS),
            lean=pl.col("lean").mean().abs().round(DIGITS),
        )
        .sort(key)
    )
    orders: dict[tuple[str, str], Orders] = {}
    # Judges differ in their habits, so one's first place does not cancel another's second.
    for _, system, criterion, ab, ba, imbalance, lean in found.collect().rows():
        own = orders.get((system, criterion), Orders())
        if not (ab and ba) or sign_test(ab, ba) < _LOPSIDED_P:
            own = replace(own, reach=own.reach + _POSITION_REACH * imbalance, one_order=True)
        else:
            most = 1 - max(2 * wilson((1 + lean) / 2, ab + ba)[0] - 1, 0)
            own = replace(own, most_consistency=min(most, own.most_consistency or 1))
        orders[system, criterion] = own
    return orders


def listed_orders(
    ranks: Judgments, baseline: str, figures: Mapping[tuple[str | None, ...], Position]
) -> dict[tuple[str, str], Orders]:
    """Bound the effect of position on ranks: rotations mostly leave a system on one side of the baseline."""
    key = ["id", "criterion", "judge", "trial", "repeat", "rotation"]
    theirs = ranks.filter(system=baseline).select(*key, theirs="position")
    side = (pl.col("position") - pl.col("theirs")).sign()
    sides = (
        ranks.join(theirs, on=key, nulls_equal=True)
        .group_by("system", "criterion", "id")
        .agg(side=side.mean())
        .group_by("system", "criterion")
        .agg(pl.col("side").mean().abs(), after=(pl.col("side") > 0).sum(), before=(pl.col("side") < 0).sum())
    )
    return {
        (system, criterion): Orders(round(_POSITION_REACH * imbalance * abs(found.fairness or 0), DIGITS))
        for system, criterion, imbalance, after, before in sides.rows()
        if (found := figures.get((system, criterion)))
        and after + before
        and sign_test(after, before) < _LOPSIDED_P
    }


def _summed(counts: pl.LazyFrame, by: Sequence[str]) -> pl.LazyFrame:
    sums = pl.col(POSITION_COUNTS_SCHEMA.names()).sum()
    return counts.group_by(by).agg(sums) if by else counts.select(sums)


def _repeated_questions(table: Judgments | CodedJudgments, by: Sequence[str]) -> pl.LazyFrame:
    """Return the commonest verdict's share for each case and order that was asked more than once."""
    rows = table if table["repeat"].n_unique() > 1 else table.clear()
    asked = rows.lazy().filter(pl.col("kind") == "verdict", ~NO_CALL)
    counts = asked.group_by(
        list(dict.fromkeys([case_column(table), *VERDICT_KEY, "trial", "order", *by]))
    ).agg(
        *((pl.col("winner") == winner).sum().alias(winner) for winner in ("a", "b", "tie")), repeats=pl.len()
    )
    commonest = pl.max_horizontal("a", "b", "tie")
    return counts.filter(pl.col("repeats") > 1, commonest > 0).select(
        *by, repeated=commonest > 0, steadiness=commonest / pl.col("repeats")
    )

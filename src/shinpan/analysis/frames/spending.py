"""Which rows took a call to a judge, how many calls that was, and what they cost."""

from dataclasses import dataclass

import polars as pl

from shinpan.calls import SYSTEM_FAILED
from shinpan.judgments import BY_A_MODEL, WAS_MADE, Judgments

NO_CALL = (
    pl.col("mode").is_in(["check", "identical", SYSTEM_FAILED]).fill_null(False)
)  # settled with no judge
WAS_CALLED = ~NO_CALL & WAS_MADE

_CALL = ["id", "hash", "repeat", "order", "rotation", "system_a", "system_b"]


@dataclass(frozen=True)
class Spending:
    cases: int
    trials: int
    repeats: int
    calls: int
    cost: float | None


def spending(table: Judgments) -> Spending:
    asked = table.filter(BY_A_MODEL)
    return Spending(
        cases=table["id"].n_unique(),
        trials=max(table["trial"].drop_nulls().n_unique(), 1),
        repeats=table["repeat"].n_unique(),
        calls=sum(count_calls(rows) for rows in asked.partition_by("judge")),
        cost=total_cost(asked),
    )


def count_calls(rows: Judgments) -> int:
    """Of one judge. Rows of one call share a hash; without one, a call covers all of the criteria."""
    scored_system = pl.when(pl.col("kind") == "score").then("system")
    trial = pl.when(pl.col("hash").is_null()).then("trial")
    return rows.filter(WAS_CALLED).select(*_CALL, scored_system, trial).n_unique()


def total_cost(rows: Judgments) -> float | None:
    """Unknown unless every answered call has a price."""
    called = rows.filter(WAS_CALLED)
    unpriced = called.filter(pl.col("cause").is_null() & pl.col("cost").is_null())
    return float(called["cost"].sum()) if unpriced.is_empty() else None

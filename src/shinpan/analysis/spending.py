"""What a table's judgments took, from which the price of more, or the saving of fewer, is worked out."""

from dataclasses import dataclass

import polars as pl

from shinpan.analysis.cascade import _cost as total_cost
from shinpan.analysis.cascade import count_calls


@dataclass(frozen=True)
class Spending:
    cases: int
    repeats: int
    calls: int
    cost: float | None


def spending(table: pl.DataFrame) -> Spending:
    asked = table.filter(~pl.col("method").is_in(["check", "metric"]).fill_null(False))
    return Spending(
        cases=table["id"].n_unique(),
        repeats=table["repeat"].n_unique(),
        calls=sum(count_calls(rows) for rows in asked.partition_by("judge")),
        cost=total_cost(asked),
    )

"""A system's failures, written into simulated judgments as a run would write them."""

import numpy as np
import polars as pl

from shinpan.calls import SYSTEM_FAILED


def with_crashes(table: pl.DataFrame, system: str, cases: np.ndarray) -> pl.DataFrame:
    if not len(cases):
        return table
    is_hit, is_rank = pl.col("id").is_in(cases.astype(str).tolist()), pl.col("kind") == "rank"
    own, as_a, as_b = (
        is_hit & pl.col(name).eq_missing(system) for name in ("system", "system_a", "system_b")
    )
    failed = own | as_a | as_b
    ranking = ("id", "judge", "trial", "rotation")
    among_the_rest = pl.when(own).then(np.inf).otherwise("score").rank().over(ranking)
    return table.with_columns(
        score=pl.when(is_hit & is_rank).then(among_the_rest).when(own).then("scale_min").otherwise("score"),
        winner=pl.when(as_a).then(pl.lit("b")).when(as_b).then(pl.lit("a")).otherwise("winner"),
        mode=pl.when(failed).then(pl.lit(SYSTEM_FAILED)).otherwise("mode"),
        reason=pl.when(failed).then(pl.lit("It crashed.")).otherwise("reason"),
        confidence=pl.when(failed).then(1.0).otherwise("confidence"),
        order=pl.when(~failed).then("order"),
        flags=pl.when(~failed).then("flags"),
        length=pl.when(~own).then("length"),
        length_a=pl.when(~as_a).then("length_a"),
        length_b=pl.when(~as_b).then("length_b"),
    )

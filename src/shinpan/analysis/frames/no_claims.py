"""Outputs that claim nothing. A check of facts finds no fault in a refusal, so their share is gated too."""

import polars as pl

from shinpan.judgments import Judgments, has_flag

NO_CLAIM = "no_claim"  # the method of the rows that are added here


def no_claim_criterion(criterion: str) -> str:
    return f"{criterion} (no claim)"


def with_no_claim_rows(table: Judgments) -> Judgments:
    """For each criterion that has such an output, rows that score 1 for one and 0 for any other."""
    claims_nothing = has_flag("no_claims")
    if not table.select(claims_nothing.any()).item():
        return table
    added = (
        table.filter(kind="score")
        .filter(claims_nothing.any().over("criterion"))
        .with_columns(pl.lit(None, pl.String).alias(name) for name in ("reason", "details", "signature"))
        .with_columns(
            criterion=pl.col("criterion") + no_claim_criterion(""),
            method=pl.lit(NO_CLAIM),
            score=pl.when(pl.col("score").is_not_null()).then(claims_nothing.cast(pl.Float64)),
        )
    )
    return pl.concat([table, added])

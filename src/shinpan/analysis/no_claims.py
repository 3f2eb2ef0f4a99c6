"""Outputs that claim nothing. `facts` finds no fault in a refusal, so their share is compared too."""

import polars as pl

NO_CLAIM = "no_claim"  # the method of the rows that are added here


def no_claim_criterion(criterion: str) -> str:
    return f"{criterion} (no claim)"


def with_no_claim_rows(table: pl.DataFrame) -> pl.DataFrame:
    """For each `facts` criterion that has such an output, rows that score 1 for one and 0 for any other."""
    if "facts" not in table["method"].unique():
        return table
    claims_nothing = pl.col("flags").str.contains("no_claims", literal=True).fill_null(False)
    added = (
        table.filter(kind="score", method="facts")
        .filter(claims_nothing.any().over("criterion"))
        .with_columns(pl.lit(None, pl.String).alias(name) for name in ("reason", "details", "signature"))
        .with_columns(
            criterion=pl.col("criterion") + no_claim_criterion(""),
            method=pl.lit(NO_CLAIM),
            score=pl.when(pl.col("score").is_not_null()).then(claims_nothing.cast(pl.Float64)),
        )
    )
    return pl.concat([table, added])

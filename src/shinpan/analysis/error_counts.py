"""How many errors of each type and severity each system made."""

import polars as pl

from shinpan.result import ErrorCount

_ERRORS = pl.Struct({"errors": pl.List(pl.Struct({"issue_type": pl.String(), "severity": pl.String()}))})


def error_counts(table: pl.DataFrame) -> tuple[ErrorCount, ...]:
    """Totals over the cases, commonest first. Within a case, repeats and judges are averaged."""
    read = table.filter(pl.col("score").is_not_null(), kind="score", method="errors")
    errors = read.select(
        "system",
        pl.col("details").str.json_decode(_ERRORS).struct.field("errors"),
        share=1 / pl.len().over("id", "criterion", "system"),
    )
    counts = (
        errors.filter(pl.col("errors").list.len() > 0)
        .explode("errors")
        .unnest("errors")
        .drop_nulls()
        .group_by("system", "issue_type", "severity")
        .agg(count=pl.col("share").sum().round(10))
        .sort("system", -pl.col("count"), "issue_type", "severity")
    )
    return tuple(ErrorCount(**row) for row in counts.iter_rows(named=True))

"""The cases on which judges differ."""

import polars as pl

from shinpan.analysis.ratings import IS_VERDICT, STEP, SUBJECT
from shinpan.audit_result import Split

MOST_SPLITS = 50


def split_subjects(ratings: pl.DataFrame) -> pl.DataFrame:
    """Opposite winners, or scores more than a step apart; the most evenly divided first."""
    high, low = pl.col("worth").max(), pl.col("worth").min()
    opposed = (high > 0.5) & (low < 0.5)
    return (
        ratings.drop_nulls("value")
        .group_by(SUBJECT)
        .agg(
            "judge",
            "value",
            split=pl.when(IS_VERDICT.first()).then(opposed).otherwise(high - low > STEP),
            spread=pl.col("worth").std().round(9),
        )
        .filter("split")
        .sort(-pl.col("spread"), *SUBJECT)
    )


def widest_splits(subjects: pl.DataFrame, labelled: pl.DataFrame) -> tuple[Split, ...]:
    people = labelled.group_by(SUBJECT).agg(people=pl.col("truth").mean())
    shown = subjects.head(MOST_SPLITS).join(people, on=SUBJECT, how="left", maintain_order="left")
    return tuple(
        Split(
            id=row["id"],
            criterion=row["criterion"],
            systems=(row["rival"], row["system"]) if row["kind"] == "verdict" else (row["system"],),
            values=dict(zip(row["judge"], row["value"], strict=True)),
            people=row["people"],
        )
        for row in shown.iter_rows(named=True)
    )

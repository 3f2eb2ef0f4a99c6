"""The cases on which judges differ."""

import polars as pl

from shinpan.analysis.frames.ratings import IS_VERDICT, STEP, SUBJECT, JudgeRatings, PairedRatings
from shinpan.audit_result import Split

MOST_SPLITS = 50


def _split_subjects(ratings: JudgeRatings) -> pl.DataFrame:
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


def widest_splits(ratings: JudgeRatings, labelled: PairedRatings) -> tuple[int, tuple[Split, ...]]:
    """On how many cases the judges differ, and where they differ most."""
    subjects = _split_subjects(ratings)
    people = labelled.group_by(SUBJECT).agg(people=pl.col("truth").mean())
    shown = subjects.head(MOST_SPLITS).join(people, on=SUBJECT, how="left", maintain_order="left")
    return subjects["id"].n_unique(), tuple(
        Split(
            id=row["id"],
            criterion=row["criterion"],
            systems=(row["rival"], row["system"]) if row["kind"] == "verdict" else (row["system"],),
            values=dict(zip(row["judge"], row["value"], strict=True)),
            people=row["people"],
        )
        for row in shown.iter_rows(named=True)
    )

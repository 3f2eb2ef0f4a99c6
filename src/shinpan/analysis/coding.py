"""A judgments table with numbers in place of names, which makes a million rows quick to group and sort."""

import polars as pl

_NAMES = ("kind", "criterion", "judge", "system", "system_a", "system_b", "task")


def case_ids(table: pl.DataFrame) -> pl.Series:
    """Sorted, so that a case's number does not depend on the order of the rows."""
    return table["id"].unique().sort()


def coded(table: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """`id` becomes the case's place in `ids`, or null, and `group` a number from 1."""
    groups = table["group"].unique().drop_nulls().sort()
    return table.with_columns(
        pl.col(_NAMES).cast(pl.Categorical), _place("id", ids), _place("group", groups) + 1
    )


def _place(column: str, names: pl.Series) -> pl.Expr:
    places = pl.int_range(len(names), dtype=pl.UInt32, eager=True)
    return pl.col(column).replace_strict(names, places, default=None, return_dtype=pl.UInt32)

"""A judgments table with numbers in place of names, which makes a million rows quick to group and sort."""

import polars as pl

from shinpan.analysis.frames.schemas import columns
from shinpan.judgments import SCHEMA, Judgments

_NAMES = columns(name="kind criterion judge system system_a system_b task")

CodedJudgments = pl.DataFrame
CODED_SCHEMA = {name: SCHEMA[name] for name in SCHEMA if name != "id"} | _NAMES | columns(number="case group")


def case_ids(table: Judgments) -> pl.Series:
    """Sorted, so that a case's number does not depend on the order of the rows."""
    return table["id"].unique().sort()


def coded(table: Judgments, ids: pl.Series) -> CodedJudgments:
    """`id` gives way to `case`, its place in `ids` or null, and `group` becomes a number from 1."""
    groups = table["group"].unique().drop_nulls().sort()
    return table.with_columns(
        pl.col(_NAMES.names()).cast(pl.Categorical), case=_place("id", ids), group=_place("group", groups) + 1
    ).drop("id")


def case_column(table: Judgments | CodedJudgments) -> str:
    return "id" if "id" in table.columns else "case"


def _place(column: str, names: pl.Series) -> pl.Expr:
    places = pl.int_range(len(names), dtype=pl.UInt32, eager=True)
    return pl.col(column).replace_strict(names, places, default=None, return_dtype=pl.UInt32)

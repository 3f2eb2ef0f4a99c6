"""Choosing rows, and making sure that each judgment is there once."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from shinpan.data.column_names import field_columns, require_column
from shinpan.data.recorded.columns import DraftTable
from shinpan.data.spellings import half_width
from shinpan.data.table_errors import TableError, refuse
from shinpan.data.text_table import FILE, ROW, TextTable, has_values, headers
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.text import Text, short

Where = Sequence[tuple[str, str]]

ORIGINAL_ID = "original_id"  # after --pair-by, the id that the file gave

_SUBJECT = (
    "id",
    "trial",
    "kind",
    "criterion",
    "system",
    "system_a",
    "system_b",
    "order",
    "rotation",
    "repeat",
)
_OUTCOMES = ("score", "winner", "confidence", "probability", "reason", "cause", "cost", "errors", "details")


def selected(table: TextTable, where: Where) -> TextTable:
    """Rows that meet every column's condition. Several values for one column are alternatives."""
    wanted = defaultdict(list)
    for name, value in where:
        wanted[require_column(headers(table), name, "--where")].append(value)
    for column, values in wanted.items():
        table = with_any_of(table, column, values)
    return table


def with_any_of(table: DraftTable, column: str, values: Sequence[str]) -> DraftTable:
    cells = comparable(table[column])
    for value, wanted in zip(values, comparable(pl.Series(map(str, values))), strict=True):
        if not (cells == wanted).any():
            hint = choices_hint(str(value), map(short, table[column].drop_nulls().unique().sort().head(1000)))
            raise TableError(f"no selected row has the {column} '{value}'. {hint}")
    return table.filter(cells.is_in(comparable(pl.Series(map(str, values))).to_list()))


def comparable(cells: pl.Series) -> pl.Series:
    return pl.select(half_width(pl.lit(cells)).str.to_lowercase().fill_null("")).to_series()


def with_paired_ids(table: DraftTable, pair_by: str) -> tuple[DraftTable, list[Text]]:
    """`id` taken from another column. Two outputs of one system must not become one case."""
    column = require_column(headers(table), pair_by, "--pair-by")
    table = table.with_columns(pl.col("id").alias(ORIGINAL_ID), id=half_width(pl.col(column)))
    refuse(table, pl.col("id").is_null(), "this row is empty in the --pair-by column. Fill it in.")
    if (merged := _first_clash(table, [*_SUBJECT, "judge"], pl.col(ORIGINAL_ID).n_unique())) is not None:
        first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
        what = f"--pair-by {pair_by} makes one case of '{first}' and '{second}'"
        raise _clash(merged, what, "Pair on another column.")
    if (merged := _first_clash(table, _SUBJECT, pl.col(ORIGINAL_ID).n_unique())) is None:
        return table, []
    first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
    return table, [message("data.judgments.merged_rows", first=first, second=second)]


def with_repeats(table: DraftTable) -> tuple[DraftTable, list[Text]]:
    """Rows that nothing tells apart are repeats. Rows that differ in a column unknown to us are refused."""
    key = [name for name in (*_SUBJECT, "judge") if has_values(table, name)]
    twins = _first_clash(table, key, pl.len())
    if twins is None:
        return table.with_columns(pl.col("repeat").fill_null(0)), []
    if has_values(table, "repeat") or _distinguishing_column(twins, table):
        what = f"row {twins[ROW][0]} judges the case '{short(twins['id'][0])}' already"
        raise _clash(twins, what, "Delete one of the two, or number them in a `repeat` column.")
    table = table.with_columns(repeat=pl.int_range(pl.len()).over(key))
    count, rows = (table["repeat"] > 0).sum(), twins[ROW]
    return table, [message("data.judgments.repeats", count=count, first=rows[0], second=rows[1])]


def _first_clash(table: DraftTable, key: Sequence[str], count: pl.Expr) -> DraftTable | None:
    """The first rows that share `key` and whose `count` is over one."""
    key = [name for name in key if has_values(table, name)]
    shared = table.filter(table.select(key).hash_rows().is_duplicated())
    clashes = shared.filter(count.over(key) > 1)
    return None if clashes.is_empty() else clashes.join(clashes.head(1), on=key, how="semi", nulls_equal=True)


def _distinguishing_column(twins: DraftTable, table: DraftTable) -> str | None:
    """A column that differs between twins and has few values, as the name of a model or a run would."""
    differing = [name for name in headers(twins) if name not in _OUTCOMES and twins[name].n_unique() > 1]
    differing.sort(key=lambda name: bool(field_columns([name], "output")))  # outputs differ in any case
    few = (name for name in differing if name != ORIGINAL_ID and table[name].n_unique() <= 2 * twins.height)
    return next((name for name in few if not twins[name].equals(twins["reason"])), None)


def _clash(twins: DraftTable, what: str, remedy: str) -> TableError:
    if column := _distinguishing_column(twins, twins):
        remedy = (
            f"They differ in '{column}'. Keep one with --where {column}={short(twins[column][0] or '')}, "
            "or rename that column to `system`, `criterion`, `judge` or `repeat`."
        )
    return TableError(f"{what}. {remedy}", twins[ROW][1], twins[FILE][1] if FILE in twins else None)

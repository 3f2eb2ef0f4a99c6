"""Choosing rows, and making sure that each judgment is there once."""

from collections import defaultdict
from collections.abc import Sequence

import polars as pl

from shinpan.data.names import filled, headers, narrowed, require_column
from shinpan.data.problems import FILE, ROW, TableError, refuse, short
from shinpan.errors import choices_hint
from shinpan.text import Text

Where = Sequence[tuple[str, str]]

ORIGINAL_ID = "original_id"  # after --pair-by, the id that the file gave

_SUBJECT = ("id", "kind", "criterion", "system", "system_a", "system_b", "order", "rotation", "repeat")
_OUTCOMES = ("score", "winner", "confidence", "probability", "reason", "cause", "cost", "errors", "details")


def selected(table: pl.DataFrame, where: Where) -> pl.DataFrame:
    """Rows that meet every column's condition. Several values for one column are alternatives."""
    wanted = defaultdict(list)
    for name, value in where:
        wanted[require_column(headers(table), name, "--where")].append(value)
    for column, values in wanted.items():
        table = with_any_of(table, column, values)
    return table


def with_any_of(table: pl.DataFrame, column: str, values: Sequence[str]) -> pl.DataFrame:
    cells = comparable(table[column])
    for value, wanted in zip(values, comparable(pl.Series(map(str, values))), strict=True):
        if not (cells == wanted).any():
            hint = choices_hint(str(value), map(short, table[column].drop_nulls().unique().sort().head(1000)))
            raise TableError(f"no selected row has the {column} '{value}'. {hint}")
    return table.filter(cells.is_in(comparable(pl.Series(map(str, values))).to_list()))


def comparable(cells: pl.Series) -> pl.Series:
    return pl.select(narrowed(pl.lit(cells)).str.to_lowercase().fill_null("")).to_series()


def paired(table: pl.DataFrame, pair_by: str) -> tuple[pl.DataFrame, list[Text]]:
    """`id` taken from another column. Two outputs of one system must not become one case."""
    column = require_column(headers(table), pair_by, "--pair-by")
    table = table.with_columns(pl.col("id").alias(ORIGINAL_ID), id=narrowed(pl.col(column)))
    refuse(table, pl.col("id").is_null(), "this row is empty in the --pair-by column. Fill it in.")
    if (merged := _first_clash(table, [*_SUBJECT, "judge"], pl.col(ORIGINAL_ID).n_unique())) is not None:
        first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
        raise _clash(
            merged,
            f"--pair-by {pair_by} makes one case of '{first}' and '{second}'",
            "Pair on another column.",
        )
    if (merged := _first_clash(table, _SUBJECT, pl.col(ORIGINAL_ID).n_unique())) is None:
        return table, []
    first, second = merged[ORIGINAL_ID].unique(maintain_order=True)[:2]
    return table, [
        Text(
            "Judges saw different rows of one system that --pair-by joins into one case, "
            f"such as '{first}' and "
            f"'{second}'. "
            "If these are different outputs, keep one set with --where or one judge with --judge.",
            f"--pair-by により、評価モデルごとに異なる行（例: '{first}' と '{second}'）"
            "が同じケースになっています。"
            "別々の出力であれば、--where か --judge で絞り込んでください。",
        )
    ]


def with_repeats(table: pl.DataFrame) -> tuple[pl.DataFrame, list[Text]]:
    """Rows that nothing tells apart are repeats. Rows that differ in a column unknown to us are refused."""
    key = [name for name in (*_SUBJECT, "judge") if filled(table, name)]
    twins = _first_clash(table, key, pl.len())
    if twins is None:
        return table.with_columns(pl.col("repeat").fill_null(0)), []
    if filled(table, "repeat") or _telling_column(twins, table):
        what = f"row {twins[ROW][0]} judges the case '{short(twins['id'][0])}' already"
        raise _clash(twins, what, "Delete one of the two, or number them in a `repeat` column.")
    table = table.with_columns(repeat=pl.int_range(pl.len()).over(key))
    count, rows = (table["repeat"] > 0).sum(), twins[ROW]
    return table, [
        Text(
            f"Rows that judge the same case again were taken as repeats ({count}, "
            f"such as rows {rows[0]} and {rows[1]}). "
            "If they are of different systems or criteria, add a `system` or `criterion` column.",
            f"同じケースを評価した {count} 行（例: {rows[0]} 行目と {rows[1]} 行目）"
            "を繰り返しとして扱いました。"
            "システムや評価基準が異なる場合は `system` 列か `criterion` 列を追加してください。",
        )
    ]


def _first_clash(table: pl.DataFrame, key: Sequence[str], count: pl.Expr) -> pl.DataFrame | None:
    """The first rows that share `key` and whose `count` is over one."""
    key = [name for name in key if filled(table, name)]
    shared = table.filter(table.select(key).hash_rows().is_duplicated())
    clashes = shared.filter(count.over(key) > 1)
    return None if clashes.is_empty() else clashes.join(clashes.head(1), on=key, how="semi", nulls_equal=True)


def _telling_column(twins: pl.DataFrame, table: pl.DataFrame) -> str | None:
    """A column that differs between twins and has few values, as the name of a model or a run would."""
    differing = [name for name in headers(twins) if name not in _OUTCOMES and twins[name].n_unique() > 1]
    few = [
        name
        for name in differing
        if table[name].n_unique() <= 2 * twins.height and not twins[name].equals(twins["reason"])
    ]
    return next((name for name in few if name != ORIGINAL_ID), None)


def _clash(twins: pl.DataFrame, what: str, remedy: str) -> TableError:
    if column := _telling_column(twins, twins):
        remedy = (
            f"They differ in '{column}'. Keep one with --where {column}={short(twins[column][0] or '')}, "
            "or rename that column to `system`, `criterion`, `judge` or `repeat`."
        )
    return TableError(f"{what}. {remedy}", twins[ROW][1], twins[FILE][1] if FILE in twins else None)

"""Arena battles, in which a system may stand on either side."""

import polars as pl

from shinpan.data.column_names import field_columns
from shinpan.data.importers.benchmark_cells import turn_id
from shinpan.data.text_table import ROW, TextTable, has_values, headers
from shinpan.judgments import BATTLE
from shinpan.messages import message
from shinpan.text import Text

_A, _B = pl.col("system_a"), pl.col("system_b")


def as_battles(table: TextTable) -> tuple[TextTable, list[Text]]:
    """With an id for each battle, and without those of a system against itself."""
    table = table if "mode" in table else table.with_columns(mode=pl.lit(BATTLE))
    kept = _with_ids(table).remove(_A == _B)
    same = table.height - kept.height
    if kept.is_empty():  # one system under both names: the sides are all that tell them apart
        return _with_ids(table).drop("system_a", "system_b"), []
    return _with_orders(kept), [message("results.against_itself", count=same)] if same else []


def _with_ids(table: TextTable) -> TextTable:
    ids = field_columns(headers(table), "id")
    if not ids and not field_columns(headers(table), "input"):
        return table.with_columns(id=pl.col(ROW).cast(pl.String))
    if len(ids) != 1 or "turn" not in table:
        return table
    # In MT-Bench's votes each turn is judged. In an arena's, `turn` only counts a conversation's turns.
    if not table.select((pl.col("turn").n_unique().over(ids) > 1).any()).item():
        return table
    question = pl.col(ids[0])
    return table.with_columns(id=turn_id(ids[0]), group=pl.col("group") if "group" in table else question)


def _with_orders(table: TextTable) -> TextTable:
    """Where most pairs were judged from both sides, those are their two orders."""
    case = (field_columns(headers(table), "id") or field_columns(headers(table), "input"))[:1]
    if has_values(table, "order") or not table[case[0]].is_duplicated().any():
        return table
    same = (name for name in ("judge", "criterion") if name in table)
    pair = [*case, *same, pl.min_horizontal(_A, _B).alias("#first"), pl.max_horizontal(_A, _B).alias("#last")]
    mirrored = table.select(((_A < _B).mean().over(pair) == 0.5).fill_null(False)).to_series()
    if 2 * mirrored.sum() < table.height:
        return table
    return table.with_columns(order=pl.when(mirrored).then(pl.lit("ab")))

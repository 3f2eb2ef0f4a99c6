"""Raters' notes. A label keeps its note as its `reason`."""

from collections.abc import Sequence

import polars as pl

from shinpan.data.column_names import NOTE_NAMES, find_column, require_column
from shinpan.data.text_table import TextTable, headers


def note_names(named: str | None, systems: Sequence[str]) -> list[str]:
    """Every column that may hold notes."""
    names = [named] if named else NOTE_NAMES
    return [*names, *(f"{name}_{system}" for name in names for system in systems)]


def with_notes(table: TextTable, named: str | None, systems: Sequence[str]) -> TextTable:
    """A system's own column, such as `note_v1`, goes before the one that the systems share."""
    columns, names = headers(table), [named] if named else NOTE_NAMES
    own = [
        pl.when(pl.col("system") == system).then(table[column])
        for system in (systems if "system" in table else ())
        for name in names
        if (column := find_column(columns, f"{name}_{system}"))
    ]
    shared = [pl.lit(table[column]) for name in names if (column := find_column(columns, name))]
    if named and not (own or shared):
        require_column(columns, named, "--notes")
    stated = [pl.col("reason")] if "reason" in table else []
    return table.with_columns(reason=pl.coalesce(*own, *shared, *stated)) if own or shared else table

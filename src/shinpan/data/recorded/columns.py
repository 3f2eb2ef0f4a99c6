"""A recorded table under the judgments table's column names."""

from collections.abc import Iterable
from typing import get_args

import polars as pl

from shinpan.data.column_names import field_columns, find_column
from shinpan.data.spellings import half_width
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable, has_values, headers
from shinpan.judgments import METRIC, SCHEMA, Judgments, Kind
from shinpan.methods.registry import METHODS

_REASONS = ("reason", "reasoning", "explanation", "justification", "rationale", "理由", "raw")
_NUMBERS = ("rotation", "position", "probability", "length", "length_a", "length_b", "cost")
_CHOICES = {"kind": get_args(Kind), "method": (*METHODS, METRIC)}

DraftTable = pl.DataFrame  # on its way to being Judgments: it has ROW, and not every cell is typed or checked


def with_usual_names(table: TextTable, further: Iterable[str] = ()) -> TextTable:
    """Headers in another case are renamed. An alias is copied, so that --where can still name it."""
    columns = headers(table)
    fields = [*SCHEMA, *further]
    table = table.rename({found: field for field in fields if (found := find_column(columns, field))})
    for field in fields:
        match field_columns(columns, field):
            case [alias] if field not in table:
                table = table.with_columns(pl.col(alias).alias(field))
            case [first, second, *_]:
                raise TableError(
                    f"both '{first}' and '{second}' could be the {field}. Rename one to '{field}'."
                )
    if reason := next(filter(None, (find_column(table.columns, name) for name in _REASONS)), None):
        table = table.with_columns(reason=pl.col(reason))
    return table.with_columns(half_width(pl.col("id"))) if "id" in table else table


def without_name_clashes(table: TextTable) -> TextTable:
    """A file's own `kind` or `length` may mean something else than ours. It is kept as `own_kind`."""
    fits = {name: pl.col(name).is_in(choices) for name, choices in _CHOICES.items()}
    for name in _NUMBERS:
        fits[name] = pl.col(name).cast(pl.Float64, strict=False).is_finite().fill_null(False)
    fits["trial"] = pl.col("trial").str.contains(r"^\s*\d{1,9}(\.0*)?\s*$")
    fits["details"] = pl.col("details").str.starts_with('{"') | (pl.col("details") == "{}")
    foreign = [
        name
        for name, fit in fits.items()
        if has_values(table, name) and not table.select(name).drop_nulls().select(fit.all()).item()
    ]
    return table.rename({name: f"own_{name}" for name in foreign})


def with_every_column(table: TextTable) -> DraftTable:
    return table.with_columns(pl.lit(None, pl.String).alias(name) for name in SCHEMA if name not in table)


def as_judgments(table: DraftTable) -> Judgments:
    """SCHEMA's columns with their types, then the further ones."""
    further = [name for name in headers(table) if name not in SCHEMA]
    verdict = pl.col("kind") == "verdict"
    table = table.with_columns(
        pl.when(~verdict).then("system"), pl.when(verdict).then(pl.col("system_a", "system_b"))
    )
    return table.select(*(pl.col(name).cast(kind) for name, kind in SCHEMA.items()), *further)

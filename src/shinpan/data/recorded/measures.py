"""The measures that stand beside recorded judgments."""

from collections.abc import Collection

import polars as pl

from shinpan.data.measure_cells import measure_column, measure_numbers
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import ROW, has_values
from shinpan.errors import choices_hint
from shinpan.judgments import MEASURE, MEASURE_SIDES, SCHEMA, Judgments


def with_measures(table: Judgments, names: Collection[str], *, exported: bool) -> Judgments:
    """An export's measures as numbers, and each of `names` under the columns that an export would have.

    A file of one's own may call a column `measure_type`, so there only `names` count.
    """
    own = [name for name in table.columns if name.startswith(MEASURE)]
    if not (own or names):
        return table
    numbered = table.with_row_index(ROW, offset=2)
    kept = own if exported else []
    found = [measure_numbers(numbered, name).alias(name) for name in kept]
    for name in names:
        if not any(MEASURE + name + side in kept for side in MEASURE_SIDES.values()):
            found += _from_own_columns(numbered, name)
    read = {each.name for each in found}
    return table.rename({name: f"own_{name}" for name in own if name not in read}).with_columns(found)


def _from_own_columns(table: Judgments, measure: str) -> list[pl.Series]:
    """`NAME` beside a score, `NAME_a` and `NAME_b` beside a verdict, or `NAME_SYSTEM` beside either."""
    columns = [name for name in table.columns if name not in SCHEMA]  # `cost` is the judge's
    found = []
    for system, side in MEASURE_SIDES.items():
        parts = [
            pl.when(pl.col(system) == name).then(measure_numbers(table, column))
            for name in (table[system].drop_nulls().unique() if has_values(table, system) else ())
            if (column := _column_of(columns, measure, name, side))
        ]
        found += (
            [table.select(pl.coalesce(parts)).to_series().alias(MEASURE + measure + side)] if parts else []
        )
    if not found:
        raise TableError(
            f"no column holds `measures.{measure}`. Call it `{MEASURE}{measure}`. "
            f"{choices_hint(measure, columns)}"
        )
    return found


def _column_of(columns: list[str], measure: str, system: str, side: str) -> str | None:
    by_side = measure_column(columns, measure, side[1:], shared=True) if side else None
    return by_side or measure_column(columns, measure, system, shared=bool(side))

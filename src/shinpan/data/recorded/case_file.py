"""The file given with --cases: further columns, joined on `id`."""

import polars as pl

from shinpan.data.cases.layouts import SIDES, absent_field, case_ids
from shinpan.data.column_names import field_columns, find_column
from shinpan.data.formats.tables import read_table
from shinpan.data.recorded.columns import with_usual_names
from shinpan.data.spellings import with_one_spelling
from shinpan.data.table_errors import errors_located_in, refuse_repeated
from shinpan.data.text_table import ROW, TextTable, has_values, headers
from shinpan.judgments import SCHEMA
from shinpan.sources import Rows

# Other columns of the judgments table describe a judgment. A case's `criterion` is often a marking guide.
_JOINED = ("id", "system", "system_a", "system_b", "task", "group", "must_pass")


def read_case_file(source: Rows, encoding: str | None = None) -> TextTable:
    """One row for each id, or for each id and system."""
    table = read_table(source, encoding=encoding, expected=SIDES.values())
    with errors_located_in(source):
        table = with_usual_names(table)
        if "id" not in table:
            inputs = field_columns(headers(table), "input")
            if len(inputs) != 1:
                raise absent_field("id", headers(table))
            table = table.with_columns(id=case_ids(table, {"input": inputs[0]}))
        table = with_one_spelling(table, "system") if "system" in table else table
        table = table.filter(pl.col("id").is_not_null())
        problem = "row {first} has the same id, '{id}'. Give each case its own id, or add a `system` column."
        refuse_repeated(table, [name for name in ("id", "system") if name in table], problem)
    return table


def with_later_turns(cases: TextTable, judged: TextTable) -> TextTable:
    """A later turn, such as MT-Bench's `81/2`, has its question's columns, but for the texts."""
    if "turn" not in judged or not has_values(judged, "group"):
        return cases
    turns = judged.select("id", question="group").unique().join(cases, on="id", how="anti")
    turns = turns.filter(pl.col("id").str.starts_with(pl.col("question") + "/"))
    texts = [
        name for field in ("input", "output", "reference") for name in field_columns(headers(cases), field)
    ]
    shared = cases.drop(texts).rename({"id": "#question"})
    later = turns.rename({"question": "#question"}).join(shared, on="#question").drop("#question")
    return pl.concat([cases, later], how="diagonal")


def with_case_columns(table: TextTable, cases: TextTable) -> TextTable:
    """`table` with the columns that it lacks, and its empty ones filled."""
    key = ["id"]
    if cases["id"].is_duplicated().any():
        if "system" in table and not table["system"].has_nulls():
            key.append("system")
        else:
            cases = _one_row_for_each_id(cases)
    offered = (name for name in headers(cases) if name in _JOINED or name not in SCHEMA)
    further = [name for name in offered if not has_values(table, find_column(table.columns, name) or name)]
    table = table.drop(further, strict=False)
    return table.join(cases.select(*key, *further), on=key, how="left", maintain_order="left")


def _one_row_for_each_id(cases: TextTable) -> TextTable:
    """Each system's output in a column of its own, beside the cells that the systems share."""
    outputs = field_columns(headers(cases), "output")[:1]
    shared = pl.exclude(ROW, "id", "system", *outputs).drop_nulls()
    return cases.group_by("id").agg(
        pl.when(shared.n_unique() == 1).then(shared.first()).name.keep(),
        *(
            pl.col(output).filter(pl.col("system") == system).first().alias(f"output_{system}")
            for output in outputs
            for system in cases["system"].drop_nulls().unique().sort()
        ),
    )

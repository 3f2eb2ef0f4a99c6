"""Human labels that stand in a column beside the cases, such as LLMBar's `human`."""

from collections.abc import Mapping, Sequence

import polars as pl

from shinpan.data.cases.case_files import read_case_files
from shinpan.data.cases.layouts import CELLS
from shinpan.data.column_names import find_column, require_column
from shinpan.data.labels.notes import note_names
from shinpan.data.recorded.values import is_score
from shinpan.data.spellings import trimmed
from shinpan.data.table_errors import TableError, errors_located_in
from shinpan.data.text_table import FILE, ROW, TextTable, headers
from shinpan.judgments import SCHEMA
from shinpan.suite.keys import CaseSource

_KEPT = ("id", "system", "system_a", "system_b", "task", "group", "sample")


def labels_in_suite(
    source: CaseSource, name: str, systems: Sequence[str], notes: str | None = None
) -> TextTable:
    """From a suite's data, with the ids and the systems' names that its cases have."""
    tables = []
    for each_file in read_case_files(source):
        file, entries = each_file.name, each_file.entries
        cells = entries[CELLS].struct.unnest()
        wanted = (name, "sample", "rater", *(f"{name}_{system}" for system in systems))
        with errors_located_in(file):
            kept = {each: cells[found] for each in wanted if (found := find_column(cells.columns, each))}
            if kept.keys() <= {"sample", "rater"} and not isinstance(source.data, Mapping):
                require_column(cells.columns, name, "`labels`")
            noted = list(
                filter(None, (find_column(cells.columns, each) for each in note_names(notes, systems)))
            )
            if notes and not noted and not isinstance(source.data, Mapping):
                require_column(cells.columns, notes, "--notes")
            kept |= {column: cells[column] for column in noted}
        table = entries.select(ROW, "id", "system", pl.lit(file).alias(FILE), **kept)
        # A row that holds several systems is no one system's.
        table = table.with_columns(pl.when(pl.col(ROW).is_unique()).then("system"))
        tables.append(table.unique(ROW, maintain_order=True))
    return labels_in_column(pl.concat(tables, how="diagonal"), name, systems, [notes or ""])


def labels_in_column(
    table: TextTable, name: str, systems: Sequence[str], keep: Sequence[str] = ()
) -> TextTable:
    """A table of labels from the column `name`, or from one such as `human_v1` for each system."""
    table = table.drop(column for column in SCHEMA if column not in (*_KEPT, *keep, name) and column in table)
    own = {system: found for system in systems if (found := find_column(headers(table), f"{name}_{system}"))}
    if own:
        parts = [table.with_columns(system=pl.lit(system), score=column) for system, column in own.items()]
    else:
        parts = [table.with_columns(score=require_column(headers(table), name, "`labels`"))]
    table = pl.concat(parts).filter(trimmed(pl.col("score")).is_not_null())
    if table.is_empty():
        raise TableError(f"the column '{name}' holds no labels. Fill some in, or leave the labels out.")
    if own or any(is_score(cell) and cell not in systems for cell in table["score"].unique()):
        return table
    table = table.rename({"score": "winner"}).drop("system", strict=False)
    # In a long table the preference may stand beside each system's output.
    preference = pl.selectors.matches("^(id|winner|rater|criterion|system_[ab])$")
    return table.unique(preference, keep="first", maintain_order=True)

"""The inputs and outputs that stand beside recorded judgments, as cases, lengths and groups."""

from collections import defaultdict
from collections.abc import Collection, Sequence

import polars as pl

from shinpan.cases import VISIBLE, Case, Output
from shinpan.data.cases.case_reader import case_of
from shinpan.data.cases.fields import filled_columns
from shinpan.data.cases.groups import conversation_ids, given_columns, given_in, groups_note, merged_groups
from shinpan.data.cases.layouts import SIDES
from shinpan.data.cases.output_reading import as_far_as_readable
from shinpan.data.column_names import field_columns, find_column
from shinpan.data.formats.cells import plain_newlines
from shinpan.data.recorded.columns import DraftTable
from shinpan.data.recorded.selection import ORIGINAL_ID
from shinpan.data.text_table import TextTable, has_values, headers
from shinpan.judgments import SCHEMA
from shinpan.text import Text, fold

_LENGTHS = {"system": "length", "system_a": "length_a", "system_b": "length_b"}
_LONGEST_NAME = 20  # bytes


def with_empty_outputs(tables: Sequence[TextTable], judged: Sequence[TextTable]) -> list[TextTable]:
    """Fill the outputs' empty cells with "", so that after a join null means only that a text is unknown.

    `judged` are the tables that name the systems. Files that hold no output at all are left as they are.
    """
    names = (table[name].drop_nulls().unique() for table in judged for name in _LENGTHS if name in table)
    systems = {system for each in names for system in each}
    found = [(table, _output_columns(table, systems)) for table in tables]
    if not any(has_values(table, name) for table, columns in found for name in columns):
        return list(tables)
    return [table.with_columns(pl.selectors.by_name(columns).fill_null("")) for table, columns in found]


def _output_columns(table: TextTable, systems: Collection[str]) -> set[str]:
    columns = [name for name in headers(table) if name not in SCHEMA]
    # An empty column gives way to a filled one, and one that holds only `a` and `b` names a side.
    single = filled_columns(table, "output") or field_columns(columns, "output")
    single = [
        name for name in single if not (has_values(table, name) and table[name].is_in(list(SIDES)).all())
    ]
    sides = (find_column(columns, name) for name in SIDES.values())
    return set(filter(None, (*single, *sides, *(_own_column(columns, system) for system in systems))))


def with_texts(table: DraftTable) -> tuple[DraftTable, tuple[Case, ...], set[str]]:
    """The table with its lengths, its cases, and the columns that the texts came from."""
    columns = [name for name in headers(table) if name not in SCHEMA and has_values(table, name)]
    found = {field: field_columns(columns, field) for field in ("input", "reference", "guide", "context")}
    fields = {field: names[0] for field, names in found.items() if len(names) == 1}
    outputs = {system: text for system in _LENGTHS if (text := _output(table, columns, system)) is not None}
    table = table.with_columns(
        pl.when(_is_empty(table.select(text).to_series()))
        .then(0)
        .otherwise(pl.coalesce(_LENGTHS[system], text.str.len_chars()))
        .alias(_LENGTHS[system])
        for system, text in outputs.items()
    )
    if "system" in outputs:  # outputs that are the same need no score to be known as good as each other
        is_same = outputs["system"].is_not_null() & (outputs["system"].n_unique().over("id") == 1)
        is_unjudged = pl.col("score").is_null().all().over("id", "criterion")
        table = table.with_columns(
            mode=pl.coalesce("mode", pl.when(is_same, is_unjudged).then(pl.lit("identical")))
        )
    used = {name for text in outputs.values() for name in text.meta.root_names()} & set(columns)
    return table, _cases(table, fields, outputs) if outputs else (), used | set(fields.values())


def _output(table: DraftTable, columns: Sequence[str], system: str) -> pl.Expr | None:
    """The output of the system that the column `system` names, wherever this table keeps it."""
    if not columns or not has_values(table, system):
        return None
    named = pl.col(system)
    places = [
        (named == pl.col(f"system_{side}"), column)
        for side in "ab"
        if (column := find_column(columns, f"output_{side}"))
    ]
    places += [
        (named == name, column)
        for name in table[system].drop_nulls().unique()
        if (column := _own_column(columns, name))
    ]
    if system == "system" and len(single := field_columns(columns, "output")) == 1:
        places.append((named.is_not_null(), single[0]))
    if not places:
        return None
    return plain_newlines(pl.coalesce(pl.when(here).then(pl.col(name)) for here, name in places))


def _is_empty(texts: pl.Series) -> pl.Series:
    """Whether each output is blank, or is a conversation in which the assistant says and calls nothing."""
    conversations = texts.filter(texts.str.contains(r"^\s*[\[{]")).unique()
    silent = [text for text in conversations if not as_far_as_readable(Output(text)).length]
    return ~texts.str.contains(VISIBLE) | texts.is_in(silent)


def _own_column(columns: Sequence[str], system: str) -> str | None:
    """A column such as `v1`, `output_v1` or `v1_summary`."""
    own = fold(system)
    rests = {
        name: fold(name).removesuffix(own) if fold(name).endswith(own) else fold(name).removeprefix(own)
        for name in columns
        if own in fold(name)
    }
    return next((name for name, rest in rests.items() if not rest or field_columns([rest], "output")), None)


def _cases(table: DraftTable, fields: dict[str, str], outputs: dict[str, pl.Expr]) -> tuple[Case, ...]:
    cells = {field: plain_newlines(pl.col(column)) for field, column in fields.items()}
    entries = pl.concat(
        table.with_row_index("#order")
        .unique(["id", system], keep="first")
        .select("#order", "id", "task", "group", system=pl.col(system), output=text, **cells)
        .drop_nulls("output")
        for system, text in outputs.items()
    )
    by_id = defaultdict(list)
    for entry in entries.sort("#order", maintain_order=True).iter_rows(named=True):
        by_id[entry["id"]].append(entry)
    cases = []
    for id, rows in by_id.items():
        texts = {row["system"]: row["output"] for row in rows}
        cases.append(case_of(id, rows[0], texts, {row["system"]: row.get("context") for row in rows}))
    return tuple(cases)


def with_found_groups(table: DraftTable) -> tuple[DraftTable, list[Text]]:
    """Group the turns of a conversation, and cases with the same texts. A file's own groups stand."""
    if has_values(table, "group"):
        return table, []
    runs = [name for name in ("system", "system_b", "judge", "trial") if has_values(table, name)]
    table = table.with_columns(group=conversation_ids(table, table["id"], runs))
    columns = [name for name in headers(table) if name not in SCHEMA and has_values(table, name)]
    inputs = [name for name in field_columns(columns, "input") if _holds_inputs(table[name])]
    if not inputs:
        return table, []
    fields = [name for field in ("reference", "guide", "context") for name in field_columns(columns, field)]
    systems = {system for name in _LENGTHS for system in table[name].drop_nulls().unique()}
    free = set(columns) - {*inputs, *fields, ORIGINAL_ID, *_output_columns(table, systems)}
    further = [*inputs[1:], *fields, *given_columns(table, sorted(free), systems, is_run=False)]
    # Where an id has several inputs, it is only a row's number in its system's file.
    is_shared = table.select(pl.col(inputs[0]).drop_nulls().n_unique().over("id").max() <= 1).item()
    is_shared &= table.select(pl.col("system").n_unique().over("id").max() > 1).item()
    owner = pl.lit("") if is_shared else pl.col("system").fill_null("")
    table = table.with_columns(owner.alias("#owner"))
    cells = pl.selectors.by_name(inputs[0], "group", *further).drop_nulls()
    by_case = table.group_by("#owner", "id", maintain_order=True).agg(
        pl.when(cells.n_unique() == 1).then(cells.first()).name.keep()
    )
    merged: dict[tuple[str, str], str] = {}
    for (name,), own in by_case.partition_by("#owner", as_dict=True).items():
        cases = [
            Case(id=row["id"], input=row[inputs[0]] or "", outputs={}, group=row["group"], columns=row)
            for row in own.iter_rows(named=True)
        ]
        groups = merged_groups(cases, lambda case: given_in(case, further))
        merged |= {(str(name), id): group for id, group in groups.items()}
    found = pl.DataFrame(
        [(*key, group) for key, group in merged.items()],
        schema=dict.fromkeys(("#owner", "id", "group"), pl.String),
        orient="row",
    )
    note = groups_note({id: group for (_, id), group in merged.items()})
    return table.update(found, on=["#owner", "id"]).drop("#owner"), note


def _holds_inputs(cells: pl.Series) -> bool:
    """Beside scores, `source` and `prompt` often hold a short name, such as `web` or `v2`."""
    return fold(cells.name) not in ("source", "prompt") or bool((cells.str.len_bytes() > _LONGEST_NAME).any())

"""Wide, long and one-system tables as one entry for every case and system, and which cases go together."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from shinpan.calls import digest
from shinpan.data.cells import half_width, typo_warnings, with_one_spelling
from shinpan.data.columns import (
    FIELDS,
    case_fields,
    filled_columns,
    has_usable_id,
    is_filled,
    made_ids,
    measure_column,
    measure_numbers,
    must_pass_marks,
    unnamed_system_column,
)
from shinpan.data.groups import conversation_ids, given_columns
from shinpan.data.table import (
    ALIASES,
    FAULT,
    MISSING,
    ROW,
    TableError,
    TextTable,
    find_column,
    has_values,
    headers,
    refuse,
    refuse_repeated,
    require_column,
)
from shinpan.errors import choices_hint
from shinpan.judgments import MEASURE
from shinpan.messages import listed, message
from shinpan.suite.schema import MOST_TRIALS, CaseField, CaseSource
from shinpan.text import Text, fold

# Which cases count as one piece of evidence: the turns of a conversation, and copies of one question.


# Wide, long and one-system tables, each turned into one entry for every case and system.

ONLY_SYSTEM = "output"  # the name of a system that has none
SIDES = {"a": "output_a", "b": "output_b"}
NO_SYSTEM = ""  # of an entry that is only an input
CELLS = "#cells"  # the whole row
UNUSED = "#unused"  # the cells that no field takes, where a case may have several rows
TRIALS = "#trials"  # how many the entry's system has
CONVERSATION = "#conversation"  # its id, where it has several cases. Each system may have its own

Entries = pl.DataFrame  # a row for each output: ROW, CELLS, TRIALS, FAULT, CONVERSATION, FIELDS and measures


@dataclass(frozen=True)
class LaidOut:
    entries: Entries
    warnings: tuple[Text, ...]
    has_made_ids: bool  # the file has no usable ids of its own
    given: tuple[str, ...]  # the columns that no field takes, and that a system may have been given


def entries_of(
    table: TextTable,
    source: CaseSource,
    file: str,
    system: str | None = None,
    measures: Collection[str] = (),
    paths: Collection[str] = (),
) -> LaidOut:
    """`system` is given where the table is all one system's. `paths` are the columns made by JMESPath."""
    faults = table[FAULT] if FAULT in table else pl.Series(FAULT, [None] * table.height, dtype=pl.String)
    table = table.drop(FAULT, strict=False)
    columns = headers(table)
    inputs_only = bool(source.systems_to_run) and not (system or source.recorded_systems)
    wide = {} if system or inputs_only else _wide_systems(table, source)
    if len(wide) > 1 and not source.paired:
        raise TableError(
            "each row holds every system's output, so its cases pair. Remove `paired: false`, which is for "
            "a file per system, or a `system` column."
        )
    others = [name for name in columns if name not in wide.values()]
    found = case_fields(table, source.columns, wide.values(), wide=bool(wide) or inputs_only)
    if "input" not in found and not (system and "id" in found):
        raise absent_field("input", columns)
    if "output" not in found and not (wide or inputs_only):
        raise absent_field("output", columns)
    keyed = {field: column for field, column in found.items() if not (system and field == "system")}
    if not has_usable_id(table, keyed, is_named="id" in source.columns):
        found.pop("id", None)

    def fault_of(output: str | None) -> dict[str, pl.Expr]:
        unmatched = table[output].is_null() if output and output in paths else False
        return {FAULT: pl.coalesce(pl.lit(faults), pl.when(unmatched).then(pl.lit("no_match")))}

    cells = _field_cells(table, found) | fault_of(found.get("output"))
    outputs = [*wide.values(), *filter(None, [found.get("output")])]
    warnings = [
        message("cases.empty_outputs", file=file, column=name)
        for name in outputs
        if not has_values(table, name)
    ]
    if "id" not in found:
        warnings += [
            message("cases.shared_id", file=file, column=name)
            for name in filled_columns(table, "id")
            if name == found.get("group") and "group" not in source.columns
        ]
        ids = made_ids(table.with_columns(faults), keyed, wide, input_hash)
        _refuse_an_unnamed_system(
            None if system or wide or inputs_only else unnamed_system_column(table, found, ids)
        )
        cells["id"] = pl.lit(ids["id"])
    # A request that failed early may have left neither an id nor an input.
    cells["id"] = pl.coalesce(cells["id"], pl.when(faults.is_not_null()).then(pl.format("row-{}", ROW)))
    runs = [found[field] for field in ("system", "trial") if field in found]
    cells[CONVERSATION] = pl.lit(conversation_ids(table, table.select(cells["id"]).to_series(), runs))
    if not (wide or inputs_only) and (unused := [name for name in columns if name not in found.values()]):
        cells[UNUSED] = pl.struct(pl.selectors.by_name(unused))
    measured = partial(_measures, table, others, measures, shared=len(wide) > 1)
    if inputs_only:
        parts = [cells | {"system": pl.lit(NO_SYSTEM), "trial": pl.lit(None, pl.String)}]
    elif wide:
        parts = [
            cells
            | {"system": pl.lit(name), "output": pl.col(column)}
            | fault_of(column)
            | _own_retrieval(table, name, found)
            | measured(name)
            for name, column in wide.items()
        ]
    elif "system" in found and not system:
        parts = [cells | measured(NO_SYSTEM)]
    else:
        parts = [cells | {"system": pl.lit(system or ONLY_SYSTEM)} | measured(system or ONLY_SYSTEM)]
    entries = pl.concat(table.select(ROW, pl.struct(pl.exclude(ROW)).alias(CELLS), **part) for part in parts)
    if "system" in found and not (wide or system or inputs_only):
        warnings += typo_warnings(entries, {"system": ()})
        entries = _with_unowned_faults(with_one_spelling(entries, "system"))
        entries = _named_systems(entries, source.recorded_systems)
    require_ids(entries)
    entries = _with_trial_numbers(entries)
    _refuse_duplicates(entries, found)
    entries = with_one_spelling(with_one_spelling(entries, "task"), "group")
    in_order = entries if entries[ROW].is_sorted() else entries.sort(ROW, maintain_order=True)
    free = [name for name in others if name not in (*found.values(), *measures)]
    given = given_columns(table, free, wide, is_run=bool(source.systems_to_run))
    return LaidOut(in_order, tuple(warnings), "id" not in found, tuple(given))


def rows_warning(key: str, file: str, rows: TextTable, **values: str) -> Iterator[Text]:
    """A warning that counts and names these rows, if there are any."""
    if not rows.is_empty():
        yield message(
            f"cases.{key}", file=file, count=rows.height, rows=listed(map(str, rows[ROW])), **values
        )


def _field_cells(table: TextTable, found: Mapping[str, str]) -> dict[str, pl.Expr]:
    cells = {str(field): pl.lit(None, pl.String) for field in FIELDS}
    cells |= {field: pl.selectors.by_name(column).as_expr() for field, column in found.items()}
    if "id" in found:
        cells["id"] = half_width(cells["id"])
    if "must_pass" in found:
        cells["must_pass"] = pl.lit(must_pass_marks(table, found["must_pass"])).cast(pl.String)
    if "retrieved" in found:
        cells["retrieved"] = cells["retrieved"].fill_null("")
    return cells


def _refuse_an_unnamed_system(column: str | None) -> None:
    if column:
        raise TableError(
            f"rows have the same input, and '{column}' tells them apart. If it says which system wrote "
            f"the row, name it in the suite, as in `columns: {{system: {column}}}`. Or else add an `id`."
        )


def case_ids(table: TextTable, found: Mapping[str, str]) -> pl.Expr:
    """The id column, or else a hash of the input."""
    if "id" in found:
        return half_width(pl.col(found["id"]))
    inputs = table[found["input"]].drop_nulls().unique()
    hashes = list(map(input_hash, inputs))
    return pl.col(found["input"]).replace_strict(inputs, hashes, default=None, return_dtype=pl.String)


def require_ids(table: TextTable) -> None:
    refuse(table, pl.col("id").is_null(), "this row has no id. Give it one, or delete the row.")


def input_hash(text: str) -> str:
    return digest(text.replace("\r\n", "\n")).partition(":")[2][:12]


def absent_field(field: str, columns: Sequence[str]) -> TableError:
    usual = ", ".join(ALIASES[field][:5])
    remedy = "systems: {old: COLUMN, new: COLUMN}" if field == "output" else f"columns: {{{field}: COLUMN}}"
    return TableError(
        f"no column holds the {field}. Call one '{field}' (or {usual}), or name it in the suite, "
        f"as in `{remedy}`. {choices_hint(field, columns)}"
    )


def _wide_systems(table: TextTable, source: CaseSource) -> dict[str, str]:
    """Each system's column. Empty where outputs stand in a single column."""

    def has(field: CaseField) -> bool:
        return field in source.columns or bool(filled_columns(table, field))

    columns, named = headers(table), source.recorded_systems
    if not named and not has("output") and all(find_column(columns, name) for name in SIDES.values()):
        named = SIDES
    if (
        has("system")
        and (has("output") or find_column(columns, "output"))
        and not any(find_column(columns, name) for name in named.values())
    ):
        return {}
    return {system: require_column(columns, name, f"`systems.{system}`") for system, name in named.items()}


def retrieved_column(columns: Sequence[str], system: str) -> str | None:
    own = (
        measure_column(columns, name, system, shared=True) for name in ("retrieved", *ALIASES["retrieved"])
    )
    return next(filter(None, own), None)


def _own_retrieval(table: TextTable, system: str, found: Mapping[str, str]) -> dict[str, pl.Expr]:
    """An empty cell of ids says that nothing was found. So does an empty column beside another system's."""
    columns = headers(table)
    context, retrieved = find_column(columns, f"context_{system}"), retrieved_column(columns, system)
    if (
        context
        and "context" in found
        and not any(
            is_filled(table[name])
            for name in columns
            if fold(name).startswith("context") and name != found["context"]
        )
    ):
        context = None
    own = {"context": pl.col(context)} if context else {}
    return own | ({"retrieved": pl.col(retrieved).fill_null("")} if retrieved else {})


def _measures(
    table: TextTable, columns: Sequence[str], measures: Collection[str], system: str, *, shared: bool
) -> dict[str, pl.Expr]:
    found = {name: measure_column(columns, name, system, shared=shared) for name in measures}
    return {
        MEASURE + name: pl.lit(measure_numbers(table, column)) if column else pl.lit(None, pl.Float64)
        for name, column in found.items()
    }


def _with_trial_numbers(entries: Entries) -> Entries:
    """`trial` as a number from 0, and TRIALS. Where no case comes twice, the column means something else."""
    if not has_values(entries, "trial") or not entries.select("id", "system").is_duplicated().any():
        return entries.with_columns(pl.lit(1).alias(TRIALS), trial=0)
    name = half_width(pl.col("trial")).fill_null("").str.zfill(20)
    is_shared = name.n_unique().over("system") <= MOST_TRIALS  # or else each run has an id of its own
    place = pl.when(is_shared).then(name.rank("dense").over("system"))
    entries = entries.with_columns(trial=place.otherwise(name.rank("dense").over("id", "system")) - 1)
    problem = f"the case '{{id}}' has over {MOST_TRIALS} trials, which is the limit. Keep fewer."
    refuse(entries, pl.col("trial") >= MOST_TRIALS, problem)
    return entries.with_columns((pl.col("trial").max().over("system") + 1).alias(TRIALS))


def _with_unowned_faults(entries: Entries) -> Entries:
    """A request that failed before it named its system may be any system's, so it is missing for each."""
    is_unowned = pl.col("system").is_null() & pl.col(FAULT).is_not_null()
    systems, unowned = entries["system"].drop_nulls().unique(maintain_order=True), entries.filter(is_unowned)
    if unowned.is_empty() or systems.is_empty():
        return entries
    copies = (unowned.with_columns(pl.lit(MISSING).alias(FAULT), system=pl.lit(name)) for name in systems)
    return pl.concat([entries.remove(is_unowned), *copies])


def _named_systems(entries: Entries, systems: Mapping[str, str]) -> Entries:
    """The rows of the systems that a suite chose, under its names for them."""
    refuse(entries, pl.col("system").is_null(), "this row names no system. Fill it in, or delete the row.")
    if not systems:
        return entries
    present = entries["system"].unique(maintain_order=True).to_list()
    parts = []
    for name, value in systems.items():
        if (found := find_column(present, value)) is None:
            raise TableError(
                f"no column or system is called '{value}', which `systems.{name}` names. "
                f"{choices_hint(value, present)}"
            )
        parts.append(entries.filter(pl.col("system") == found).with_columns(system=pl.lit(name)))
    return pl.concat(parts)


def _refuse_duplicates(entries: Entries, found: Mapping[str, str]) -> None:
    same = "the same id, '{id}'" if "id" in found else "the same input, and no `id` column tells them apart"
    refuse_repeated(
        entries,
        ["id", "system", "trial"],
        f"row {{first}} has {same}. Give each case its own id. If a column says which system wrote the row, "
        "name it in the suite, as in `columns: {{system: model}}`. If cases are meant to share an id, "
        "name its column as `group` there.",
    )


# Whether systems have the same cases, and the ids of cases that belong to one system alone.

# A row for each system and case, sampled or not: `file`, `system`, `id`, `is_made`, `must_pass`, and as
# `input` a number for that text.
CaseKeys = pl.DataFrame

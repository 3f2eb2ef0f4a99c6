"""Wide, long and one-system tables of cases, each laid out as one entry for every output."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from shinpan.data.case_files import ShapedTable
from shinpan.data.cells import (
    as_id,
    as_measures,
    input_hash,
    input_ids,
    model_origins,
    must_pass_marks,
    require_ids,
    typo_warnings,
    with_one_spelling,
)
from shinpan.data.columns import (
    FIELDS,
    ONLY_SYSTEM,
    SIDES,
    absent_field,
    case_fields,
    filled_columns,
    has_sides,
    is_filled,
    key_columns,
    measure_column,
    system_column,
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
    first_column,
    has_values,
    headers,
    refuse,
    refuse_repeated,
    require_column,
)
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.suite.schema import MOST_TRIALS, CaseField, CaseSource
from shinpan.text import Text, fold

NO_SYSTEM = ""  # of an entry that is only an input
CELLS = "#cells"  # the whole row
UNUSED = "#unused"  # the cells that no field takes, where a case may have several rows
MEASURES = "#measures"  # by name, where any are asked for
TRIALS = "#trials"  # how many the entry's system has
CONVERSATION = "#conversation"  # its id, where it has several cases. Each system may have its own
SCRIPT = "#script"  # as JSON, where systems are run on conversations
BY_MODEL = "#by_model"  # a model wrote the case

_SLICE_ROWS = 10_000
_NULL = pl.lit(None, pl.String)

Entries = pl.DataFrame  # a row for each output, with ROW, FAULT, FIELDS and the columns above
# A row for each system and case, sampled or not: `file`, `system`, `id`, `is_made`, `must_pass`, BY_MODEL,
# and as `input` a number for that text.
CaseKeys = pl.DataFrame


@dataclass(frozen=True)
class CaseFile:
    name: str
    entries: Entries  # those in the sample
    keys: CaseKeys  # of all its cases
    warnings: tuple[Text, ...]
    unread: int  # cases that `sample` left out before they were given keys
    given: tuple[str, ...]  # the columns that no field takes, and that a system may have been given
    is_cut_off: bool
    is_log: bool

    def unpaired(self) -> "CaseFile":
        """Return the file as `paired: false` reads it: no two systems have a case or a group in common."""
        return replace(self, entries=_with_own_ids(self.entries), keys=_with_own_ids(self.keys))


def lay_out(
    read: ShapedTable, file: str, source: CaseSource, system: str | None, measures: Collection[str]
) -> CaseFile:
    """Lay out a file's table as entries. `system` is given where the file is all one system's."""
    source, measures = _with_implied_columns(source, read), dict.fromkeys((*measures, *read.measures))
    table = read.table.drop(FAULT, strict=False)
    faults = read.table.get_column(FAULT, default=pl.Series(FAULT, dtype=pl.String).clear(table.height))
    inputs_only = bool(source.systems_to_run) and not (system or source.recorded_systems)
    wide = {} if system or inputs_only else _wide_systems(table, source)
    has_output_column = not (wide or inputs_only)
    found = _field_columns(table, source, system, wide, has_output_column=has_output_column)
    others = [name for name in headers(table) if name not in wide.values()]

    def output_cells(column: str | None) -> dict[str, pl.Expr]:
        unmatched = table[column].is_null() if column and column in read.paths else False
        fault = pl.coalesce(pl.lit(faults), pl.when(unmatched).then(pl.lit("no_match")))
        return {"output": pl.lit(table[column]) if column else _NULL, FAULT: fault}

    def system_cells(name: str) -> dict[str, pl.Expr]:
        return {"system": pl.lit(name)} | _measures(table, others, measures, name, shared=len(wide) > 1)

    cells = _field_cells(table, found) | output_cells(found.get("output"))
    cells |= {} if read.scripts is None else {SCRIPT: pl.lit(read.scripts)}
    cells[BY_MODEL] = pl.lit(model_origins(table).is_not_null())
    named = {field: column for field, column in _without_system(found, system).items() if field != "id"}
    if "id" not in found:
        ids, repeated = _made_ids(table.with_columns(faults), named, wide, read.scripts)
        if has_output_column and not (system or "system" in found):
            _refuse_an_unnamed_system(table, found, repeated)
        cells["id"] = pl.lit(ids)
    elif "input" in found and table.select(cells[BY_MODEL].any() & cells["id"].has_nulls()).item():
        # The ids are those of `shinpan cases`, and the user has added rows that have none.
        ids, _ = _made_ids(table.with_columns(faults), named, wide, read.scripts)
        cells["id"] = cells["id"].fill_null(pl.lit(ids))
    # A request that failed early may have left neither an id nor an input.
    cells["id"] = pl.coalesce(cells["id"], pl.when(faults.is_not_null()).then(pl.format("row-{}", ROW)))
    runs = [found[field] for field in ("system", "trial") if field in found]
    cells[CONVERSATION] = conversation_ids(table, cells["id"], runs)
    unused = [name for name in others if name not in found.values()]
    if has_output_column and unused:
        cells[UNUSED] = pl.struct(pl.selectors.by_name(unused))
    is_long = has_output_column and "system" in found and not system
    if inputs_only:
        parts = [{"system": pl.lit(NO_SYSTEM), "trial": _NULL}]
    elif is_long:
        parts = [_measures(table, others, measures, NO_SYSTEM, shared=False)]
    elif wide:
        parts = [
            output_cells(column) | _own_retrieval(table, name, found) | system_cells(name)
            for name, column in wide.items()
        ]
    else:
        parts = [system_cells(system or ONLY_SYSTEM)]
    whole_row = pl.struct(pl.exclude(ROW)).alias(CELLS)
    entries = pl.concat(table.select(ROW, whole_row, **(cells | part)) for part in parts)
    warnings = [*read.warnings, *_column_warnings(table, file, source, found, wide.values())]
    if is_long:
        warnings += typo_warnings(entries, {"system": ()})
        entries = _with_unowned_faults(with_one_spelling(entries, "system"))
        entries = _named_systems(entries, source.recorded_systems)
    entries = _checked(entries, has_ids="id" in found)
    entries = entries if source.paired else _with_own_ids(entries)
    free = [name for name in unused if name not in (*measures, *read.consumed)]
    return CaseFile(
        file,
        entries,
        _case_keys(entries, file, is_made="id" not in found),
        tuple(warnings),
        read.left_out,
        tuple(given_columns(table, free, wide, is_run=bool(source.systems_to_run))),
        read.is_cut_off,
        read.is_log,
    )


def _with_implied_columns(source: CaseSource, read: ShapedTable) -> CaseSource:
    implied = dict(read.columns)
    if "system" in implied and read.table[implied["system"]].n_unique() == 1:
        del implied["system"]
    return source.model_copy(update={"columns": implied | source.columns})


def _wide_systems(table: TextTable, source: CaseSource) -> dict[str, str]:
    """Return each system's column. There are none where the outputs stand in a single column."""

    def has(field: CaseField) -> bool:
        return field in source.columns or bool(filled_columns(table, field))

    columns, named = headers(table), source.recorded_systems
    if not named and not has("output") and has_sides(table):
        named = SIDES
    is_long = has("system") and (has("output") or find_column(columns, "output"))
    if is_long and not first_column(columns, named.values()):
        return {}
    wide = {system: require_column(columns, name, f"`systems.{system}`") for system, name in named.items()}
    if len(wide) > 1 and not source.paired:
        raise TableError(
            "each row holds every system's output, so its cases pair. Remove `paired: false`, which is for "
            "a file per system, or a `system` column."
        )
    return wide


def _field_columns(
    table: TextTable,
    source: CaseSource,
    system: str | None,
    wide: Mapping[str, str],
    *,
    has_output_column: bool,
) -> dict[str, str]:
    """Return the column of each field, leaving out an id that cannot be used."""
    found = case_fields(table, source.columns, wide.values(), wide=not has_output_column)
    if "input" not in found and not (system and "id" in found):
        raise absent_field("input", headers(table))
    if "output" not in found and has_output_column:
        raise absent_field("output", headers(table))
    # `name` is often that of an operation, or of a few cases only. A fault in any other id is an error.
    if "input" in found and "id" not in source.columns and fold(found.get("id", "")) == "name":
        key = table[key_columns(_without_system(found, system))]
        if table[found["id"]].has_nulls() or key.is_duplicated().any():
            del found["id"]
    return found


def _without_system(found: Mapping[str, str], system: str | None) -> dict[str, str]:
    """Leave out the `system` column of a file that is all one system's."""
    return {field: column for field, column in found.items() if not (system and field == "system")}


def _column_warnings(
    table: TextTable, file: str, source: CaseSource, found: Mapping[str, str], wide: Iterable[str]
) -> Iterator[Text]:
    for name in filter(None, (*wide, found.get("output"))):
        if not has_values(table, name):
            yield message("cases.empty_outputs", file=file, column=name)
    if (
        "id" not in found
        and "group" not in source.columns
        and found.get("group") in filled_columns(table, "id")
    ):
        yield message("cases.shared_id", file=file, column=found["group"])


def _field_cells(table: TextTable, found: Mapping[str, str]) -> dict[str, pl.Expr]:
    cells = {str(field): pl.lit(table[found[field]]) if field in found else _NULL for field in FIELDS}
    if "id" in found:
        cells["id"] = as_id(cells["id"])
    if "must_pass" in found:
        cells["must_pass"] = pl.lit(must_pass_marks(table, found["must_pass"])).cast(pl.String)
    if "retrieved" in found:
        cells["retrieved"] = cells["retrieved"].fill_null("")
    return cells


def _own_retrieval(table: TextTable, system: str, found: Mapping[str, str]) -> dict[str, pl.Expr]:
    """Return a system's own context and ids. An empty cell says that it found nothing."""
    columns, cells = headers(table), {}
    if context := find_column(columns, f"context_{system}"):
        # So does a whole empty column, but only beside another system's that is filled.
        own = (name for name in columns if fold(name).startswith("context") and name != found.get("context"))
        if "context" not in found or any(is_filled(table[name]) for name in own):
            cells["context"] = pl.col(context)
    for name in ("retrieved", *ALIASES["retrieved"]):
        if retrieved := measure_column(columns, name, system, shared=True):
            return cells | {"retrieved": pl.col(retrieved).fill_null("")}
    return cells


def _measures(
    table: TextTable, columns: Sequence[str], measures: Collection[str], system: str, *, shared: bool
) -> dict[str, pl.Expr]:
    found = {name: measure_column(columns, name, system, shared=shared) for name in measures}
    numbers = [
        pl.lit(column and as_measures(table, column), pl.Float64).alias(name)
        for name, column in found.items()
    ]
    return {MEASURES: pl.struct(numbers)} if numbers else {}


def _made_ids(
    table: TextTable, found: Mapping[str, str], outputs: Mapping[str, str], scripts: pl.Series | None
) -> tuple[pl.Series, pl.Series]:
    """Return each row's id, and, where other rows have the same input and context, the id that they share.

    An input that comes once is named by its hash alone. None of this depends on the order of the rows.
    """
    id = pl.col("id")
    cells = {field: table[column] for field, column in found.items() if field != "input"}
    cells |= {f"output {name}": table[column] for name, column in outputs.items()}
    cells[FAULT] = table[FAULT].is_not_null()  # rows with an answer come first
    if (
        scripts is not None
    ):  # conversations often open alike, and their scripts tell them apart as a context does
        cells["context"] = scripts + cells["context"].fill_null("") if "context" in cells else scripts
    rows = pl.DataFrame({"id": input_ids(table[found["input"]])} | cells)
    key = ["id", *(field for field in ("system", "trial") if field in found)]
    if not rows.select((pl.struct(key).is_duplicated() & id.is_not_null()).any()).item():
        return rows["id"], rows["id"].clear(rows.height)
    if "context" in cells:
        rows = rows.with_columns(differs=pl.col("context").n_unique().over(key) > 1)
        parts = rows.select("id", "context", pl.col("differs").any().over("id")).iter_rows()
        ids = [input_hash(f"{id}\n{context or ''}") if id and own else id for id, context, own in parts]
        rows = rows.with_columns(id=pl.Series(ids, dtype=pl.String))
    # What the systems share comes first, so that each file numbers the same case alike.
    order = sorted(cells, key=lambda name: (name.startswith(("output", "retrieved", FAULT)), name != FAULT))
    place = pl.col("place")
    made, repeated = rows.with_columns(place=pl.int_range(1, pl.len() + 1).over(key, order_by=order)).select(
        made=pl.when(place > 1).then(id + "-" + place.cast(pl.String)).otherwise(id),
        repeated=pl.when(place.max().over("id") > 1).then(id),
    )
    return made, repeated


def _refuse_an_unnamed_system(table: TextTable, found: Mapping[str, str], repeated: pl.Series) -> None:
    again = table.with_columns(repeated.alias(ROW)).drop_nulls(ROW)
    if again.height > table.height / 2 and (column := system_column(again, [ROW], found.values())):
        raise TableError(
            f"rows have the same input, and '{column}' tells them apart. If it says which system wrote "
            f"the row, name it in the suite, as in `columns: {{system: {column}}}`. Or else add an `id`."
        )


def _with_unowned_faults(entries: Entries) -> Entries:
    """Count a request that failed before it named its system as missing for every system."""
    is_unowned = pl.col("system").is_null() & pl.col(FAULT).is_not_null()
    systems, unowned = entries["system"].drop_nulls().unique(maintain_order=True), entries.filter(is_unowned)
    if unowned.is_empty() or systems.is_empty():
        return entries
    copies = (unowned.with_columns(pl.lit(MISSING).alias(FAULT), system=pl.lit(name)) for name in systems)
    return pl.concat([entries.remove(is_unowned), *copies])


def _named_systems(entries: Entries, systems: Mapping[str, str]) -> Entries:
    """Keep the rows of the systems that a suite chose, under its names for them."""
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


def _checked(entries: Entries, *, has_ids: bool) -> Entries:
    """Refuse an output that has no id or comes twice, and return the entries in the order of their rows."""
    require_ids(entries)
    entries = _with_trial_numbers(entries)
    same = "the same id, '{id}'" if has_ids else "the same input, and no `id` column tells them apart"
    refuse_repeated(
        entries,
        ["id", "system", "trial"],
        f"row {{first}} has {same}. Give each case its own id. If a column says which system wrote the row, "
        "name it in the suite, as in `columns: {{system: model}}`. If cases are meant to share an id, "
        "name its column as `group` there.",
    )
    entries = with_one_spelling(with_one_spelling(entries, "task"), "group")
    return entries if entries[ROW].is_sorted() else entries.sort(ROW, maintain_order=True)


def _with_trial_numbers(entries: Entries) -> Entries:
    """Number `trial` from 0, and add TRIALS. Where no case comes twice, the column means something else."""
    if not has_values(entries, "trial") or not entries.select("id", "system").is_duplicated().any():
        return entries.with_columns(pl.lit(1).alias(TRIALS), trial=0)
    name = as_id(pl.col("trial")).fill_null("").str.zfill(20)
    is_shared = name.n_unique().over("system") <= MOST_TRIALS  # or else each run has an id of its own
    place = pl.when(is_shared).then(name.rank("dense").over("system"))
    entries = entries.with_columns(trial=place.otherwise(name.rank("dense").over("id", "system")) - 1)
    problem = f"the case '{{id}}' has over {MOST_TRIALS} trials, which is the limit. Keep fewer."
    refuse(entries, pl.col("trial") >= MOST_TRIALS, problem)
    return entries.with_columns((pl.col("trial").max().over("system") + 1).alias(TRIALS))


def _case_keys(entries: pl.DataFrame, file: str, *, is_made: bool) -> CaseKeys:
    text = pl.col("input").str.strip_chars()
    keys = pl.concat(
        part.select(
            "system",
            "id",
            BY_MODEL,
            pl.col("must_pass").is_not_null(),
            input=pl.when(text != "").then(text.hash()),
        )
        for part in entries.select("system", "id", BY_MODEL, "must_pass", "input").iter_slices(_SLICE_ROWS)
    )
    keys = keys.group_by("system", "id", maintain_order=True).agg(
        pl.col("must_pass", BY_MODEL).any(), pl.col("input").max()
    )
    return keys.with_columns(file=pl.lit(file), is_made=is_made)


def _with_own_ids(entries: pl.DataFrame) -> pl.DataFrame:
    return entries.with_columns(
        (pl.col("system") + "/" + pl.col(name)).alias(name)
        for name in ("id", "group", CONVERSATION)
        if name in entries
    )

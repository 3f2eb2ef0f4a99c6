"""Recorded judgments as the judgments table, with the cases, texts and measures that stand beside them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import polars as pl

from shinpan.cases import VISIBLE, Case, Output
from shinpan.data.cases import passages_in
from shinpan.data.cells import (
    as_measures,
    input_ids,
    model_origins,
    must_pass_marks,
    require_ids,
    typo_warnings,
    with_one_spelling,
)
from shinpan.data.columns import ONLY_SYSTEM, SIDES, absent_field, measure_column
from shinpan.data.files import read_table
from shinpan.data.groups import conversation_ids, given_columns, given_in, groups_note, merged_groups
from shinpan.data.importers.names import likely_baseline, suggests_lower
from shinpan.data.judgment_files import output_columns, read_files, system_output_column, with_empty_outputs
from shinpan.data.judgment_rows import (
    IS_MISSING,
    IS_SCORE,
    IS_UNREADABLE,
    IS_VERDICT,
    ORIGINAL_ID,
    OUT_OF_RANGE,
    DraftTable,
    Scale,
    Where,
    as_draft,
    as_judgments,
    choose_scales,
    on_scales,
    selected,
    systems_in,
    with_named_winners,
    with_paired_ids,
    with_repeats,
    with_scales,
    with_usual_names,
    with_values,
)
from shinpan.data.table import (
    ROW,
    WRITTEN,
    TableError,
    TextTable,
    errors_located_in,
    field_columns,
    find_column,
    has_values,
    headers,
    plain_newlines,
    refuse,
    refuse_repeated,
    require_column,
    source_name,
)
from shinpan.data.transcripts import as_transcript, read_judged_output
from shinpan.errors import choices_hint
from shinpan.judgments import MEASURE, MEASURE_SIDES, SCHEMA, Judgments
from shinpan.messages import listed, message
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Criterion
from shinpan.text import Text, fold, short
from shinpan.text_file import Rows

# Other columns of the judgments table describe a judgment. A case's `criterion` is often a marking guide.
_JOINED = ("id", "system", "system_a", "system_b", "task", "group", "must_pass", "case_origin")
_LENGTHS = {"system": "length", "system_a": "length_a", "system_b": "length_b"}
_LONGEST_NAME = 20  # bytes
_CASE_TEXTS = ("input", "reference", "guide", "context")


class Exported(msgspec.Struct, frozen=True):
    """What an export says of the run that it came from."""

    rules: dict[str, Any] = msgspec.field(default_factory=dict)
    facts: RunFacts = msgspec.field(default_factory=RunFacts)

    @property
    def lower_criteria(self) -> list[Criterion]:
        lower = (each for each in self.rules.get("criteria") or () if each.get("lower_is_better"))
        return [Criterion(name=each["name"], lower_is_better=True) for each in lower]


@dataclass(frozen=True)
class Recorded:
    table: Judgments
    cases: tuple[Case, ...]  # where the texts were there
    exported: Exported
    warnings: tuple[Text, ...]
    criteria: tuple[Criterion, ...] = ()  # the settings that other tools' files give
    baseline: tuple[str, Text] | None = None  # the likely one, and the sentence that says why
    other_scales: Mapping[str, Scale] = field(default_factory=dict)  # narrower, where a scale was inferred
    is_exported: bool = False
    unjudged_must_pass: int = 0  # such cases of the case file, with no judgment at all
    own_cases: int = 0  # the user's own in the case file, where it has model-written ones too


def read_judgments(
    source: Rows,
    *,
    cases: Rows | None = None,
    where: Where = (),
    pair_by: str | None = None,
    judges: Sequence[str] = (),
    scale: Scale | Mapping[str, Scale] | None = None,
    stated: Mapping[str, Scale] | None = None,
    encoding: str | None = None,
) -> Recorded:
    """Read recorded judgments, with the cases whose texts stand beside them.

    `stated` are the scales to take where neither `scale` nor the file gives one.
    """
    with errors_located_in(source):
        files = read_files(source, encoding, needs_ids=pair_by is None)
        exports = list(map(_exported, files.exports))
        table = _with_ids(files.table.drop("settings", strict=False), pair_by)
        typos = typo_warnings(table, dict.fromkeys(("system", "criterion", "judge"), ()))
        own_columns = set(table.columns)
        table, unjudged, own, of_cases = (
            (table, 0, 0, []) if cases is None else _with_cases(table, cases, encoding)
        )
        typos += typo_warnings(table.drop(own_columns, strict=False), {"system": ()})  # from the case file
        table = selected(as_draft(selected(table, where)), [("judge", name) for name in judges])
        table = table.with_columns(case_origin=pl.coalesce(model_origins(table), "case_origin"))
        table = with_named_winners(_with_systems(with_values(table)))
        scales, doubts, of_scales = choose_scales(table, scale, stated, of_a_tool=files.of_a_tool)
        table, of_values = _with_causes(with_scales(table, scales))
        table, of_pairs = with_paired_ids(table, pair_by) if pair_by else (table, [])
        table, of_repeats = with_repeats(table)
        if exports:  # an export has its run's groups and directions
            lower, found = [each for export in exports for each in export.lower_criteria], []
        else:
            table, of_groups = _with_groups(table)
            lower, of_names = _lower_by_name(table, [each.name for each in files.criteria])
            found = [*of_groups, *of_names]
        table, texts, text_columns = _with_texts(table)
    warnings = (*files.warnings, *typos, *of_cases, *of_scales, *of_values, *of_pairs, *of_repeats, *found)
    table = as_judgments(table.drop(text_columns - own_columns))
    criteria = tuple(each for each in (*files.criteria, *lower) if (table["criterion"] == each.name).any())
    exported = exports[0] if exports and files.count == 1 else Exported()
    baseline = likely_baseline(table, files.baseline_sign)
    return Recorded(
        table, texts, exported, warnings, criteria, baseline, doubts, bool(exports), unjudged, own
    )


def _exported(settings: str) -> Exported:
    try:
        return msgspec.json.decode(settings, type=Exported)
    except msgspec.DecodeError:
        raise TableError(
            "the `settings` column is not one that shinpan exported. Rename or remove it."
        ) from None


def _with_ids(table: TextTable, pair_by: str | None) -> TextTable:
    if "id" not in table and pair_by:
        table = table.with_columns(id=require_column(headers(table), pair_by, "--pair-by"))
    if "id" not in table:
        raise TableError(
            "no column is called `id`. Rename the one that says which case a row is of, or name it with "
            f"--pair-by. {choices_hint('id', headers(table))}"
        )
    require_ids(table)
    return table


def _with_systems(table: DraftTable) -> DraftTable:
    """Give every row its system, or both. A default applies only where no row of that kind names one."""
    only_outputs = has_values(table, "output") and not has_values(table, "system")
    if only_outputs and table["output"].is_in(list(SIDES)).all():
        # Each side of a pair was scored alone.
        sides = (
            pl.when(pl.col("output") == side).then(pl.col(f"system_{side}").fill_null(side)) for side in SIDES
        )
        table = table.with_columns(system=pl.coalesce(sides)).drop("output")
    defaults = {"system": ONLY_SYSTEM, "system_a": "a", "system_b": "b"}
    for column, default in defaults.items():
        needs = ~IS_VERDICT if column == "system" else IS_VERDICT
        if table.select((needs & pl.col(column).is_not_null()).any()).item():
            problem = f"the id '{{id}}' has no {column}, and others do. Fill it in."
            refuse(table, needs & pl.col(column).is_null(), problem)
        elif table.select(needs.any()).item():
            table = table.with_columns(pl.when(needs).then(pl.lit(default)).otherwise(column).alias(column))
    return table


def _with_causes(table: DraftTable) -> tuple[DraftTable, list[Text]]:
    """Make each value that cannot be used missing, with its cause."""
    unusable, warnings = table.filter(IS_MISSING | OUT_OF_RANGE), []
    if unusable.height == table.height:
        refuse(table, OUT_OF_RANGE, "every score, such as {score}, is outside the scale. Check --scale.")
        remedy = "Write a score as a number, and a winner as a, b or tie."
        refuse(table, IS_UNREADABLE, f"'{{{WRITTEN}}}' cannot be read, nor can any other row. {remedy}")
    for key, is_so in (("unreadable", IS_UNREADABLE), ("out_of_range", OUT_OF_RANGE)):
        if rows := unusable.filter(is_so)[[ROW, WRITTEN, "score"]].rows():
            row, cell, score = rows[0]
            values = {"count": len(rows), "row": row, "cell": short(cell), "score": score}
            warnings.append(message(f"data.judgments.{key}", **values))
    usual = pl.when(IS_UNREADABLE).then(pl.lit("unreadable")).otherwise(pl.lit("not_recorded"))
    table = table.with_columns(cause=pl.when(IS_MISSING).then(pl.coalesce("cause", usual)))
    return on_scales(table, {}), warnings


def _lower_by_name(table: DraftTable, known: Collection[str]) -> tuple[list[Criterion], list[Text]]:
    """Return the scored criteria, but for those `known`, whose names say that lower is better."""
    scored = table.filter(IS_SCORE)["criterion"].unique().sort()
    names = [name for name in scored if name not in known and suggests_lower(name)]
    said = [message("results.criteria.lower_by_name", names=listed(names))] if names else []
    return [Criterion(name=name, lower_is_better=True) for name in names], said


def read_case_columns(source: Rows, encoding: str | None = None) -> TextTable:
    """Read the file that --cases names, with one row for each id, or for each id and system."""
    table = read_table(source, SIDES.values(), encoding=encoding)
    with errors_located_in(source):
        table = with_usual_names(table)
        if "id" not in table:
            inputs = field_columns(headers(table), "input")
            if len(inputs) != 1:
                raise absent_field("id", headers(table))
            table = table.with_columns(input_ids(table[inputs[0]]))
        table = with_one_spelling(table, "system").drop_nulls("id")
        problem = "row {first} has the same id, '{id}'. Give each case its own id, or add a `system` column."
        refuse_repeated(table, [name for name in ("id", "system") if name in table], problem)
    return table


def _with_cases(
    table: TextTable, source: Rows, encoding: str | None
) -> tuple[TextTable, int, int, list[Text]]:
    """Return the joined table, `Recorded`'s `unjudged_must_pass` and `own_cases`, and a warning."""
    cases, name = read_case_columns(source, encoding), source_name(source)
    cases = _with_later_turns(with_empty_outputs([cases], [table, cases])[0], table)
    unjudged, warnings = 0, []
    if "must_pass" in cases:
        marked = cases.filter(must_pass_marks(cases, "must_pass").is_not_null())
        unjudged = marked.join(table, on="id", how="anti")["id"].n_unique()
    if len(absent := table["id"].filter(~table["id"].is_in(cases["id"].implode()))):
        first = short(absent[0])
        if len(absent) == table.height:
            raise TableError(
                f"none of its ids, such as '{first}', is in {name}. Name the case file that goes with it."
            )
        warnings.append(message("data.judgments.no_case", file=name, count=absent.n_unique(), id=first))
    written = cases.filter(model_origins(cases).is_not_null())["id"].n_unique()
    own = cases["id"].n_unique() - written if written else 0
    return with_case_columns(table, cases), unjudged, own, warnings


def _with_later_turns(cases: TextTable, judged: TextTable) -> TextTable:
    """Give a later turn, such as MT-Bench's `81/2`, its question's columns, but for the texts."""
    if "turn" not in judged or not has_values(judged, "group"):
        return cases
    turns = judged.select("id", pl.col("group").alias("#question")).unique().join(cases, on="id", how="anti")
    turns = turns.filter(pl.col("id").str.starts_with(pl.col("#question") + "/"))
    shared = cases.drop(field_columns(headers(cases), "input", "output", "reference"))
    later = turns.join(shared, left_on="#question", right_on="id").drop("#question")
    return pl.concat([cases, later], how="diagonal")


def with_case_columns(table: TextTable, cases: TextTable) -> TextTable:
    """Add the cases' columns that the table lacks, and fill those that it has left empty."""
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
    """Put each system's output in a column of its own, beside the cells that the systems share."""
    outputs = field_columns(headers(cases), "output")[:1]
    own = (
        pl.col(output).filter(pl.col("system") == system).first().alias(f"output_{system}")
        for output in outputs
        for system in cases["system"].drop_nulls().unique().sort()
    )
    return cases.group_by("id").agg(_only_value(pl.exclude(ROW, "id", "system", *outputs)), *own)


def _only_value(columns: pl.Expr) -> pl.Expr:
    """Aggregate each column to its value, or to null where it has several."""
    return pl.when(columns.drop_nulls().n_unique() == 1).then(columns.drop_nulls().first()).name.keep()


def _further_columns(table: DraftTable) -> list[str]:
    return [name for name in headers(table) if name not in SCHEMA and has_values(table, name)]


def _with_groups(table: DraftTable) -> tuple[DraftTable, list[Text]]:
    """Group the turns of a conversation, and cases with the same texts. A file's own groups stand."""
    if has_values(table, "group"):
        return table, []
    runs = [name for name in ("system", "system_b", "judge", "trial") if has_values(table, name)]
    table = table.with_columns(group=conversation_ids(table, pl.col("id"), runs))
    columns = _further_columns(table)
    inputs = [name for name in field_columns(columns, "input") if _holds_inputs(table[name])]
    if not inputs:
        return table, []
    fields, systems = field_columns(columns, *_CASE_TEXTS[1:]), systems_in(table)
    free = set(columns) - {*inputs, *fields, ORIGINAL_ID, *output_columns(table, systems)}
    further = [*inputs[1:], *fields, *given_columns(table, sorted(free), systems, is_run=False)]
    # Where an id has several inputs, it is only a row's number in its system's file.
    is_shared = table.select(pl.col(inputs[0]).drop_nulls().n_unique().over("id").max() <= 1).item()
    is_shared &= table.select(pl.col("system").n_unique().over("id").max() > 1).item()
    table = table.with_columns((pl.lit("") if is_shared else pl.col("system").fill_null("")).alias("#owner"))
    cells = _only_value(pl.selectors.by_name(inputs[0], "group", *further))
    by_case = table.group_by("#owner", "id", maintain_order=True).agg(cells)
    found = []
    for (owner,), own in by_case.partition_by("#owner", as_dict=True).items():
        cases = [
            Case(id=row["id"], input=row[inputs[0]] or "", outputs={}, group=row["group"], columns=row)
            for row in own.iter_rows(named=True)
        ]
        found += [(owner, *each) for each in merged_groups(cases, partial(given_in, columns=further)).items()]
    groups = pl.DataFrame(found, schema=dict.fromkeys(("#owner", "id", "group"), pl.String), orient="row")
    note = groups_note({id: group for _, id, group in found})
    return table.update(groups, on=["#owner", "id"]).drop("#owner"), note


def _holds_inputs(cells: pl.Series) -> bool:
    """Tell inputs from the short names, such as `web` or `v2`, that `source` and `prompt` often hold."""
    return fold(cells.name) not in ("source", "prompt") or bool((cells.str.len_bytes() > _LONGEST_NAME).any())


def _with_texts(table: DraftTable) -> tuple[DraftTable, tuple[Case, ...], set[str]]:
    """Return the table with its outputs' lengths, its cases, and the columns that the texts came from."""
    columns = _further_columns(table)
    fields = {field: names[0] for field in _CASE_TEXTS if len(names := field_columns(columns, field)) == 1}
    outputs = {system: text for system in _LENGTHS if (text := _output(table, columns, system)) is not None}
    if not outputs:
        return table, (), set(fields.values())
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
        identical = pl.when(is_same, is_unjudged).then(pl.lit("identical"))
        table = table.with_columns(mode=pl.coalesce("mode", identical))
    used = {name for text in outputs.values() for name in text.meta.root_names()} & set(columns)
    return table, _cases(table, fields, outputs), used | set(fields.values())


def _output(table: DraftTable, columns: Sequence[str], system: str) -> pl.Expr | None:
    """Return the output of the system that the column `system` names, wherever this table keeps it."""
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
        if (column := system_output_column(columns, name))
    ]
    if system == "system" and len(single := field_columns(columns, "output")) == 1:
        places.append((named.is_not_null(), single[0]))
    if not places:
        return None
    return plain_newlines(pl.coalesce(pl.when(here).then(pl.col(name)) for here, name in places))


def _is_empty(texts: pl.Series) -> pl.Series:
    """Say whether each output is blank, or a conversation in which the assistant says and calls nothing."""
    conversations = texts.filter(texts.str.contains(r"^\s*[\[{]")).unique()
    silent = [text for text in conversations if not read_judged_output(Output(text)).length]
    return ~texts.str.contains(VISIBLE) | texts.is_in(silent)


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
    return tuple(map(_case, by_id.values()))


def _case(rows: Sequence[Mapping[str, Any]]) -> Case:
    first, passages = rows[0], {row["system"]: passages_in(row.get("context")) for row in rows}
    agreed = len(set(passages.values())) == 1
    outputs = {
        row["system"]: Output(row["output"], None if agreed else passages[row["system"]]) for row in rows
    }
    return Case(
        id=first["id"],
        input=as_transcript(first.get("input") or ""),
        outputs={system: read_judged_output(output) for system, output in outputs.items()},
        context=passages[first["system"]] if agreed else (),
        reference=first.get("reference"),
        guide=first.get("guide"),
        task=first["task"],
        group=first["group"],
    )


def with_measures(table: Judgments, names: Collection[str], *, exported: bool) -> Judgments:
    """Read an export's measures as numbers, and each of `names` into the columns that an export has.

    A file of one's own may call a column `measure_type`, so there only `names` count.
    """
    own = [name for name in table.columns if name.startswith(MEASURE)]
    if not (own or names):
        return table
    numbered = table.with_row_index(ROW, offset=2)
    kept = own if exported else []
    found = [as_measures(numbered, name).alias(name) for name in kept]
    for name in names:
        if not any(MEASURE + name + side in kept for side in MEASURE_SIDES.values()):
            found += _from_own_columns(numbered, name)
    read = {each.name for each in found}
    return table.rename({name: f"own_{name}" for name in own if name not in read}).with_columns(found)


def _from_own_columns(table: Judgments, measure: str) -> list[pl.Series]:
    """Read `NAME` beside a score, `NAME_a` and `NAME_b` beside a verdict, or `NAME_SYSTEM` beside either."""
    columns = [name for name in table.columns if name not in SCHEMA]  # `cost` is the judge's
    found = []
    for system, side in MEASURE_SIDES.items():
        of_side = side and measure_column(columns, measure, side[1:], shared=True)
        if parts := [
            pl.when(pl.col(system) == name).then(as_measures(table, column))
            for name in table[system].drop_nulls().unique()
            if (column := of_side or measure_column(columns, measure, name, shared=bool(side)))
        ]:
            found.append(table.select(pl.coalesce(parts)).to_series().alias(MEASURE + measure + side))
    if not found:
        raise TableError(
            f"no column holds `measures.{measure}`. Call it `{MEASURE}{measure}`. "
            f"{choices_hint(measure, columns)}"
        )
    return found

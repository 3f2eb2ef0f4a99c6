"""Reading recorded judgments, with their scales."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from shinpan.cases import Case
from shinpan.data.cells import typo_warnings, with_one_spelling
from shinpan.data.columns import must_pass_marks
from shinpan.data.files import read_table
from shinpan.data.importers.rows import Scale, likely_baseline
from shinpan.data.judgment_files import (
    lower_by_name,
    read_files,
    with_empty_outputs,
    with_found_groups,
    with_texts,
)
from shinpan.data.judgment_rows import (
    IS_MISSING,
    IS_UNREADABLE,
    IS_VERDICT,
    OUT_OF_RANGE,
    DraftTable,
    Where,
    as_judgments,
    choose_scales,
    selected,
    with_any_of,
    with_every_column,
    with_named_winners,
    with_paired_ids,
    with_repeats,
    with_scales,
    with_usual_names,
    with_values,
    without_name_clashes,
)
from shinpan.data.layouts import ONLY_SYSTEM, SIDES, absent_field, case_ids, require_ids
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
    refuse,
    refuse_repeated,
    require_column,
    source_name,
)
from shinpan.errors import choices_hint
from shinpan.judgments import SCHEMA, Judgments
from shinpan.messages import message
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Criterion
from shinpan.text import Text, short
from shinpan.text_file import Rows

# The file given with --cases: further columns, joined on `id`.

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


# The scale of each criterion's scores: given, carried by the file, or inferred.


# Reading recorded judgments.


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
    """Recorded judgments as the judgments table, with the cases whose texts stand beside them.

    `stated` are the scales to take where neither `scale` nor the file gives one.
    """
    with errors_located_in(source):
        files = read_files(source, encoding, needs_ids=pair_by is None)
        exports = list(map(_exported, files.exports))
        table = _with_ids(files.table.drop("settings", strict=False), pair_by)
        typos = typo_warnings(table, dict.fromkeys(("system", "criterion", "judge"), ()))
        own_columns = set(table.columns)
        table, unjudged, of_cases = (table, 0, []) if cases is None else _with_cases(table, cases, encoding)
        typos += typo_warnings(table.select(pl.exclude(own_columns)), {"system": ()})  # from the case file
        table = with_every_column(without_name_clashes(selected(table, where)))
        table = with_any_of(table, "judge", judges) if judges else table
        table = with_named_winners(_with_systems(with_values(table)))
        scales, doubts, of_scales = choose_scales(table, scale, stated, of_a_tool=files.of_a_tool)
        table, of_values = _with_causes(with_scales(table, scales))
        table, of_pairs = with_paired_ids(table, pair_by) if pair_by else (table, [])
        table, of_repeats = with_repeats(table)
        # An export has its run's groups and directions.
        table, of_groups = (table, []) if exports else with_found_groups(table)
        lower, of_names = lower_by_name(table, [each.name for each in files.criteria])
        if exports:
            lower, of_names = [each for export in exports for each in export.lower_criteria], []
        table, texts, text_columns = with_texts(table)
    warnings = (*files.warnings, *typos, *of_cases, *of_scales, *of_values, *of_pairs, *of_repeats)
    warnings += (*of_groups, *of_names)
    table = as_judgments(table.drop(text_columns - own_columns))
    criteria = tuple(each for each in (*files.criteria, *lower) if (table["criterion"] == each.name).any())
    exported = exports[0] if exports and files.count == 1 else Exported()
    baseline = likely_baseline(table, files.baseline_sign)
    return Recorded(table, texts, exported, warnings, criteria, baseline, doubts, bool(exports), unjudged)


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


def _with_cases(table: TextTable, source: Rows, encoding: str | None) -> tuple[TextTable, int, list[Text]]:
    """Return the joined table, how many `must_pass` cases have no judgment, and a warning."""
    cases, name = read_case_file(source, encoding), source_name(source)
    cases = with_later_turns(with_empty_outputs([cases], [table, cases])[0], table)
    unjudged = 0
    if "must_pass" in cases:
        marked = cases.filter(must_pass_marks(cases, "must_pass").is_not_null())
        unjudged = marked.join(table, on="id", how="anti")["id"].n_unique()
    absent = table.select("id").join(cases, on="id", how="anti", maintain_order="left")["id"]
    if absent.is_empty():
        return with_case_columns(table, cases), unjudged, []
    count, first = absent.n_unique(), short(absent[0])
    if len(absent) == table.height:
        raise TableError(
            f"none of its ids, such as '{first}', is in {name}. Name the case file that goes with it."
        )
    warning = message("data.judgments.no_case", file=name, count=count, id=first)
    return with_case_columns(table, cases), unjudged, [warning]


def _with_systems(table: DraftTable) -> DraftTable:
    """Every row with its system, or with both. Defaults apply only where no row of that kind names one."""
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
    """A value that cannot be used is missing, and says why. It is never moved into the scale."""
    if table.select((IS_MISSING | OUT_OF_RANGE).all()).item():
        refuse(table, OUT_OF_RANGE, "every score, such as {score}, is outside the scale. Check --scale.")
        refuse(
            table,
            IS_UNREADABLE,
            f"'{{{WRITTEN}}}' cannot be read, nor can any other row. "
            "Write a score as a number, and a winner as a, b or tie.",
        )
    warnings = []
    if not (rows := table.select(ROW, WRITTEN, wrong=IS_UNREADABLE).filter("wrong")).is_empty():
        row, cell = rows[ROW][0], short(rows[WRITTEN][0])
        warnings.append(message("data.judgments.unreadable", count=rows.height, row=row, cell=cell))
    if not (rows := table.select(ROW, "score", wrong=OUT_OF_RANGE).filter("wrong")).is_empty():
        row, score = rows[ROW][0], rows["score"][0]
        warnings.append(message("data.judgments.out_of_range", count=rows.height, row=row, score=score))
    cause = (
        pl.when(OUT_OF_RANGE)
        .then(pl.lit("out_of_range"))
        .when(IS_UNREADABLE)
        .then(pl.col("cause").fill_null("unreadable"))
        .when(IS_MISSING)
        .then(pl.col("cause").fill_null("not_recorded"))
    )
    table = table.with_columns(cause=cause, score=pl.when(OUT_OF_RANGE).then(None).otherwise("score"))
    return table, warnings

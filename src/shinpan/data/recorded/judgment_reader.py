"""Reading recorded judgments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import polars as pl

from shinpan.cases import Case
from shinpan.data.cases.layouts import ONLY_SYSTEM, SIDES, require_ids
from shinpan.data.column_names import require_column
from shinpan.data.must_pass import must_pass_marks
from shinpan.data.recorded.baseline_names import likely_baseline
from shinpan.data.recorded.case_file import read_case_file, with_case_columns, with_later_turns
from shinpan.data.recorded.columns import DraftTable, as_judgments, with_every_column, without_name_clashes
from shinpan.data.recorded.judgment_files import read_files
from shinpan.data.recorded.scales import OUT_OF_RANGE, Scale, choose_scales, with_scales
from shinpan.data.recorded.selection import Where, selected, with_any_of, with_paired_ids, with_repeats
from shinpan.data.recorded.texts import with_empty_outputs, with_found_groups, with_texts
from shinpan.data.recorded.tool_criteria import lower_by_name
from shinpan.data.recorded.values import (
    IS_MISSING,
    IS_UNREADABLE,
    IS_VERDICT,
    with_named_winners,
    with_values,
)
from shinpan.data.spellings import typo_warnings
from shinpan.data.table_errors import TableError, errors_located_in, refuse, source_name
from shinpan.data.text_table import ROW, WRITTEN, TextTable, has_values, headers
from shinpan.errors import choices_hint
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.run_record import RunFacts
from shinpan.sources import Rows
from shinpan.suite.criteria import Criterion
from shinpan.text import Text, short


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


def systems_in(table: Judgments, baseline: str | None) -> list[str]:
    """The systems that a table names, with the baseline first."""
    names = pl.concat([table["system"], table["system_a"], table["system_b"]])
    return sorted(names.drop_nulls().unique(maintain_order=True), key=lambda name: name != baseline)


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

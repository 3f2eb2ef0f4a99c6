"""Human labels, from a file of their own or from a column beside the cases, as a table of judgments."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl

from shinpan.cases import Case
from shinpan.data.cases import read_case_files, take_sample
from shinpan.data.cells import as_id, is_score, trimmed, typo_warnings, typos, with_known_spellings
from shinpan.data.columns import ONLY_SYSTEM, SIDES, absent_field
from shinpan.data.files import FORMATS, format_of, read_table, unescaped
from shinpan.data.importers.benchmarks import from_benchmark
from shinpan.data.item_labels import checklists_in, gathered, scored_by_items, with_item_answers
from shinpan.data.judgment_rows import (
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
    is_any_of,
    require_values,
    scales_of,
    systems_in,
    with_named_winners,
    with_repeats,
    with_scales,
    with_usual_names,
    with_values,
)
from shinpan.data.judgments import read_case_columns, with_case_columns
from shinpan.data.layouts import CELLS
from shinpan.data.stale_labels import CurrentSetup, current_labels, stale_warnings
from shinpan.data.table import (
    FILE,
    NOTE_NAMES,
    ROW,
    WRITTEN,
    TableError,
    TextTable,
    errors_located_in,
    find_column,
    find_columns,
    has_values,
    headers,
    json_text,
    refuse,
    require_column,
)
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import OVERALL, SCHEMA, Judgment, Judgments, judgments_table, meaning_of_overall
from shinpan.messages import message
from shinpan.suite.schema import CaseSource
from shinpan.text import Text, short
from shinpan.text_file import Rows

_KEPT = ("id", "system", "system_a", "system_b", "task", "group", "sample")
_OF_THE_JUDGE = ("judge", "order", "repeat", "rotation")  # --where on these says nothing of people
_UPDATED = ("system", "system_a", "system_b", "winner", "hash", "details", "sample")
_INDEX, _AS_WRITTEN = "#index", "#as_written"
_TYPED = ("id", "system", "system_a", "system_b", "criterion", "judge", "score", "winner", "details")

_CaseRows = Rows | CaseSource | None


@dataclass(frozen=True)
class Labels:
    table: Judgments
    as_written: pl.Series  # names each row by what its file says, whatever the suite makes of that
    stale: Judgments
    warnings: tuple[Text, ...]


def read_labels(
    source: Rows,
    *,
    cases: Sequence[Case] = (),
    case_file: _CaseRows = None,
    where: Where = (),
    pair_by: str | None = None,
    notes: str | None = None,
    systems: Sequence[str] = (),
    judged: Judgments | None = None,
    scales: Mapping[str, Scale] | None = None,
    setup: CurrentSetup | None = None,
) -> Labels:
    """Read human labels from a table, a path, or a column of `case_file`, which may be a suite.

    `systems` has the baseline first. `judged`, the recorded judgments, gives the scales and which system is
    `a` in each case; a live run passes `scales` instead. `setup` is what else tells a stale label.
    """
    is_column = isinstance(source, str) and format_of(source) not in FORMATS and not Path(source).is_file()
    case_rows = case_file.data if isinstance(case_file, CaseSource) else case_file
    with errors_located_in(case_rows if is_column else source):
        if is_column:
            table = _from_column(str(source), case_file, judged, systems, notes)
        else:
            table = _from_table(source, case_file)
        table = _with_notes(table, notes, systems)
        table = _with_final_ids(_filtered(table, where), pair_by, judged)
        table = as_draft(_with_error_spans(table))
        scales = scales or ({} if judged is None else scales_of(judged))
        setup = replace(setup or CurrentSetup(), scales=_with_overall(scales))
        criteria = [OVERALL, *scales, *(() if judged is None else judged["criterion"].unique())]
        names = {"system": systems, "criterion": criteria, "rater": ()}
        typed = {"rater": ()} if setup.from_store else names  # in the store, nobody typed the others
        misspelt = typo_warnings(table, typed)
        table = with_values(with_known_spellings(table, names))
        table = table.filter(pl.any_horizontal(pl.col("score", WRITTEN, "details").is_not_null()))
        refuse(table, pl.col("id").is_null(), "this label has no id. Give it one, or delete the row.")
        table = table.with_columns(pl.struct(_TYPED).struct.json_encode().alias(_AS_WRITTEN))
        table = with_named_winners(_with_sides(_with_system(table, systems), cases, systems, judged))
        table = _with_criterion(table, scales, setup.scored)
        table, stale, of_stale = _without_stale(gathered(table, _AS_WRITTEN), cases, systems, setup)
        checklists = setup.checklists or ({} if judged is None else checklists_in(judged))
        table, of_other_items = scored_by_items(table, checklists)
        if of_other_items:
            reason = message("data.stale_reason.no_item")
            stale += of_other_items
            of_stale.append(message("data.labels.stale", count=len(of_other_items), reason=reason))
        table = with_scales(table, setup.scales)
        _refuse_unusable(table)
        as_written = table[_AS_WRITTEN]
        table, of_repeats = with_repeats(table.drop(_AS_WRITTEN))
        ids = pl.Series([case.id for case in cases], dtype=pl.String) if judged is None else judged["id"]
        if not (setup.from_store or where):
            _refuse_unmatched(table.filter(pl.col("hash").is_null()), ids, systems, criteria)
    table = as_judgments(table)[SCHEMA.names()]
    unused = _unused_label_warnings(table, ids.clear() if where else ids, systems)
    left_out = judgments_table(stale) if stale else table.clear()
    return Labels(table, as_written, left_out, (*misspelt, *of_repeats, *unused, *of_stale))


def without_copies(labels: Judgments) -> tuple[Judgments, list[Text]]:
    """Count once the labels that are both in the store, which comes last here, and in an export of it."""
    systems = pl.concat_list("system", "system_a", "system_b").list.sort().list.join("\n").alias("systems")
    subject = pl.struct("judge", "id", "kind", "criterion", "repeat", "trial", systems)
    is_kept = subject.is_last_distinct() | pl.col("hash").is_null()
    answer = pl.struct("score", "winner")
    overruled = labels.filter(~is_kept & answer.ne_missing(answer.last().over(subject))).height
    return labels.filter(is_kept), [message("data.labels.in_store_too", count=overruled)] if overruled else []


def _from_table(source: Rows, case_file: _CaseRows) -> TextTable:
    table = with_usual_names(from_benchmark(read_table(source, SCHEMA)).table, ["rater", "errors"])
    table = unescaped(table, source) if "hash" in table else table
    table = with_item_answers(table)
    require_values(table, "score", "winner", "errors", "details")
    if "id" not in table:
        raise absent_field("id", headers(table))
    if case_file is None or isinstance(case_file, CaseSource):
        return table
    return with_case_columns(table, read_case_columns(case_file))


def _from_column(
    name: str, case_file: _CaseRows, judged: Judgments | None, systems: Sequence[str], notes: str | None
) -> TextTable:
    """Make a table of labels from the column `name`, or from one such as `human_v1` for each system."""
    keep = [*_KEPT, name, notes]
    if isinstance(case_file, CaseSource):
        table = _suite_columns(case_file, name, systems, notes)
    elif case_file is not None:
        table = read_case_columns(case_file)
    elif judged is not None and (column := find_column(judged.columns, name)):
        noted = find_columns(judged.columns, _note_names(notes, systems)).values()
        rows = judged.select("id", "system", "system_a", "system_b", "criterion", "sample", column, *noted)
        table = rows.with_row_index(ROW, offset=1).unique(rows.columns, keep="first", maintain_order=True)
        keep.append("criterion")
    else:
        raise InputError(
            f"The labels '{name}' are not a file. If they are a column, name its file with --cases."
        )
    table = table.drop((column for column in SCHEMA if column not in keep), strict=False)
    own = {system: found for system in systems if (found := find_column(headers(table), f"{name}_{system}"))}
    parts = [table.with_columns(system=pl.lit(system), score=column) for system, column in own.items()]
    table = pl.concat(parts or [table.with_columns(score=require_column(headers(table), name, "`labels`"))])
    if (table := table.filter(trimmed(pl.col("score")).is_not_null())).is_empty():
        raise TableError(f"the column '{name}' holds no labels. Fill some in, or leave the labels out.")
    if own or any(is_score(cell) and cell not in systems for cell in table["score"].unique()):
        return table
    table = table.rename({"score": "winner"}).drop("system", strict=False)
    # In a long table the preference may stand beside each system's output.
    preference = pl.selectors.matches("^(id|winner|rater|criterion|system_[ab])$")
    return table.unique(preference, keep="first", maintain_order=True)


def _suite_columns(source: CaseSource, name: str, systems: Sequence[str], notes: str | None) -> TextTable:
    """Return the labels' and the notes' columns of a suite's data, with the ids and systems of its cases."""
    tables, is_one_file = [], not isinstance(source.data, Mapping)
    for file in take_sample(read_case_files(source), source):
        cells = file.entries[CELLS].struct.unnest()
        with errors_located_in(file.name):
            found = find_columns(
                cells.columns, (name, "sample", "rater", *(f"{name}_{each}" for each in systems))
            )
            if is_one_file and found.keys() <= {"sample", "rater"}:
                require_column(cells.columns, name, "`labels`")
            noted = find_columns(cells.columns, _note_names(notes, systems)).values()
            if is_one_file and notes and not noted:
                require_column(cells.columns, notes, "--notes")
        kept = {each: cells[column] for each, column in found.items()} | {each: cells[each] for each in noted}
        system = pl.when(pl.col(ROW).is_unique()).then("system")  # a row of several systems is no one's
        table = file.entries.select(ROW, "id", system, pl.lit(file.name).alias(FILE), **kept)
        tables.append(table.unique(ROW, maintain_order=True))
    return pl.concat(tables, how="diagonal")


def _note_names(named: str | None, systems: Sequence[str]) -> list[str]:
    names = [named] if named else NOTE_NAMES
    return [*names, *(f"{name}_{system}" for name in names for system in systems)]


def _with_notes(table: TextTable, named: str | None, systems: Sequence[str]) -> TextTable:
    """Keep a note as its label's `reason`. A system's own column, such as `note_v1`, goes first."""
    columns, names = headers(table), [named] if named else NOTE_NAMES
    own = [
        pl.when(pl.col("system") == system).then(table[column])
        for system in (systems if "system" in table else ())
        for column in find_columns(columns, (f"{name}_{system}" for name in names)).values()
    ]
    shared = [pl.lit(table[column]) for column in find_columns(columns, names).values()]
    if named and not (own or shared):
        require_column(columns, named, "--notes")
    stated = [pl.col("reason")] if "reason" in table else []
    return table.with_columns(reason=pl.coalesce(*own, *shared, *stated)) if own or shared else table


def _filtered(table: TextTable, where: Where) -> TextTable:
    """Apply --where to the columns that labels have."""
    for name, column in find_columns(headers(table), dict(where).keys() - _OF_THE_JUDGE).items():
        if has_values(table, column):
            values = [value for each, value in where if each == name]
            table = table.filter(is_any_of(table[column], values) | table[column].is_null())
    return table.with_columns(judge="rater") if "rater" in table else table


def _with_final_ids(table: TextTable, pair_by: str | None, judged: Judgments | None) -> TextTable:
    """Give each label the id that its case has after --pair-by. It may name the case by either id."""
    if pair_by is None:
        return table
    if judged is not None and table["id"].is_in(judged[ORIGINAL_ID].implode()).any():
        ids = judged.unique(ORIGINAL_ID)
        final = pl.col("id").replace_strict(ids[ORIGINAL_ID], ids["id"], default=None)
        return table.with_columns(final).drop_nulls("id")
    column = find_column(headers(table), pair_by)
    return table.with_columns(id=pl.coalesce(as_id(pl.col(column)), "id")) if column else table


def _with_error_spans(table: TextTable) -> TextTable:
    """Put people's errors where the judge's are: under `errors` in `details`."""
    if not has_values(table, "errors"):
        return table
    details = [cell and _error_details(cell, row) for row, cell in table.select(ROW, "errors").rows()]
    return table.with_columns(details=pl.Series(details, dtype=pl.String))


def _error_details(cell: str, row: int) -> str:
    try:
        return json_text({"errors": msgspec.json.decode(cell, type=list[dict[str, Any]])})
    except (msgspec.DecodeError, RecursionError):
        raise TableError(
            f"the errors are '{short(cell)}'. Write a JSON list, as in "
            '[{"span": "...", "issue_type": "Omission", "severity": "major"}], or [] for none.',
            row,
        ) from None


def _with_system(table: DraftTable, systems: Sequence[str]) -> DraftTable:
    unnamed = ~IS_VERDICT & pl.col("system").is_null()
    if len(systems) > 1:
        refuse(
            table,
            unnamed,
            "this score names no system. "
            "Add a `system` column, or give each system a column of labels, such as "
            "`human_v1`. For a preference, write a, b or tie.",
        )
    only = pl.lit([*systems, ONLY_SYSTEM][0])
    return table.with_columns(system=pl.when(unnamed).then(only).otherwise("system"))


def _with_sides(
    table: DraftTable, cases: Sequence[Case], systems: Sequence[str], judged: Judgments | None
) -> DraftTable:
    """Fill in which systems `a` and `b` stand for, where a preference does not say."""
    if judged is not None:
        pairs = judged.filter(IS_VERDICT).select("id", "system_a", "system_b").unique()
        pairs = pairs.unique("id", keep="none")
        unnamed = pl.all_horizontal(pl.col("system_a", "system_b").is_null()) & IS_VERDICT
        table = table.join(pairs, on="id", how="left", suffix="_judged", maintain_order="left").with_columns(
            pl.when(unnamed).then(f"{side}_judged").otherwise(side).alias(side)
            for side in ("system_a", "system_b")
        )
    a, b = _usual_sides(cases, systems)
    if b is None:
        problem = "there are several candidates, and this preference names none. Add a `system_b` column."
        refuse(table, IS_VERDICT & pl.col("system_b").is_null(), problem)
    return table.with_columns(
        system_a=pl.when(IS_VERDICT).then(pl.col("system_a").fill_null(a)),
        system_b=pl.when(IS_VERDICT).then(pl.coalesce("system_b", pl.lit(b, pl.String))),
    )


def _usual_sides(cases: Sequence[Case], systems: Sequence[str]) -> tuple[str, str | None]:
    """Return the baseline as `a`, unless the data itself calls its outputs a and b."""
    if len(systems) < 2 or set(systems) == set(SIDES):
        return "a", "b"
    if len(systems) > 2:
        return systems[0], None
    columns = [*cases[0].columns] if cases else []
    first = find_column(columns, SIDES["a"]) or ""
    matches = {
        system: sum((case.text_of(system) or "\0") in case.columns.get(first, "") for case in cases)
        for system in systems
    }
    a, b = sorted(systems, key=lambda system: -matches[system])
    return a, b


def _with_criterion(table: DraftTable, criteria: Collection[str], scored: Sequence[str]) -> DraftTable:
    """Take scores that name no criterion to be about the one that a judge scores, and never a check."""
    if len(criteria) < 2 or OVERALL in criteria:
        return table
    meant = pl.col("criterion").replace(OVERALL, meaning_of_overall(scored))
    return table.with_columns(criterion=pl.when(IS_SCORE).then(meant).otherwise("criterion"))


def _with_overall(scales: Mapping[str, Scale]) -> dict[str, Scale]:
    """Add the scale of labels that name no criterion, which is that of the only one."""
    meant = meaning_of_overall(scales)
    return {OVERALL: scales[meant], **scales} if meant in scales else dict(scales)


def _without_stale(
    table: DraftTable, cases: Sequence[Case], systems: Sequence[str], setup: CurrentSetup
) -> tuple[DraftTable, list[Judgment], list[Text]]:
    """Return each label under the systems that have its outputs now, the stale ones, and why they are."""
    if not (has_values(table, "hash") or has_values(table, "scale_max")):
        return table, [], []
    table = table.with_row_index(_INDEX)
    can_go_stale = pl.any_horizontal(pl.col("hash", "scale_max").is_not_null())
    checked = table.filter(can_go_stale)
    labels = [Judgment(**row) for row in as_judgments(checked)[SCHEMA.names()].iter_rows(named=True)]
    current, stale = current_labels(labels, cases, next(iter(systems), None), setup)
    updated = (
        pl.Series(name, [getattr(each.label, name) for each in current], pl.String) for name in _UPDATED
    )
    kept = checked[pl.Series([each.index for each in current], dtype=pl.UInt32)].with_columns(updated)
    table = pl.concat([kept, table.filter(~can_go_stale)]).sort(_INDEX, maintain_order=True).drop(_INDEX)
    return table, [each.label for each in stale], stale_warnings(current, stale)


def _refuse_unusable(table: DraftTable) -> None:
    """Refuse a person's slip: it can be put right, and one wrong label bends every corrected figure."""
    problem = f"the label is '{{{WRITTEN}}}'. Write a score as a number, and a preference as a, b or tie."
    refuse(table, IS_UNREADABLE, problem)
    problem = "the label {score} is outside the scale, {scale_min} to {scale_max}. Correct it."
    refuse(table, OUT_OF_RANGE | pl.col("score").is_infinite(), problem)


def _refuse_unmatched(
    plain: DraftTable, ids: pl.Series, systems: Sequence[str], criteria: Sequence[str]
) -> None:
    """Refuse labels that a wrong name would leave unheard, since they may be the only sign of a loss."""
    if plain.is_empty():
        return
    if len(ids) and not plain["id"].is_in(ids.implode()).any():
        raise TableError(
            f"no label has the id of a case. The labels have ids such as '{short(plain['id'][0])}', and the "
            f"cases such as '{short(ids[0])}'. Give them the same ids."
        )
    named = set(systems_in(plain))
    if systems and (others := sorted(named - set(systems))) and named.isdisjoint(systems[1:] or systems):
        raise TableError(
            f"the labels name the system '{others[0]}', which is not judged, and none is about "
            f"'{systems[-1]}'. Correct the name, or leave the labels out."
        )
    asked = plain["criterion"].unique().sort().to_list()
    if len(criteria) > 1 and set(asked).isdisjoint(criteria):
        raise TableError(
            f"the labels are about '{asked[0]}', and no such criterion is judged. "
            f"{choices_hint(asked[0], criteria[1:])}"
        )
    for role, names, known in (("system", named, systems), ("criterion", asked, criteria)):
        for name, usual in typos(dict.fromkeys(names, 0), known):
            if usual in known and usual not in names:
                raise TableError(f"the labels name the {role} '{name}'. Correct it, if '{usual}' is meant.")


def _unused_label_warnings(table: Judgments, ids: pl.Series, systems: Sequence[str]) -> list[Text]:
    warnings = []
    unknown = table["id"].filter(~table["id"].is_in(ids.implode()))
    if len(ids) and len(unknown):
        warnings.append(message("data.labels.no_case", count=len(unknown), id=short(unknown[0])))
    if systems and (others := sorted(set(systems_in(table)) - set(systems))):
        warnings.append(message("data.labels.no_system", systems=", ".join(others)))
    return warnings

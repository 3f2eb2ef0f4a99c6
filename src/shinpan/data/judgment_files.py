"""Files of recorded judgments as one table, with the texts that stand beside them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from statistics import fmean

import polars as pl

from shinpan.cases import VISIBLE, Case, Output
from shinpan.data.cases import case_of
from shinpan.data.columns import filled_columns
from shinpan.data.files import DELIMITED, format_of
from shinpan.data.groups import conversation_ids, given_columns, given_in, groups_note, merged_groups
from shinpan.data.importers import read_results
from shinpan.data.importers.metric_columns import from_metric_columns, without_azure_prefixes
from shinpan.data.importers.rows import (
    PASS_RATE,
    TOOL_ERROR,
    BaselineSign,
    Imported,
    ToolCriterion,
    suggests_lower,
)
from shinpan.data.judgment_rows import (
    ERROR_NAMES,
    IS_SCORE,
    ORIGINAL_ID,
    DraftTable,
    as_scores,
    error_marks,
    with_usual_names,
)
from shinpan.data.layouts import ONLY_SYSTEM, SIDES, case_ids
from shinpan.data.spreadsheets import unescape_formulas
from shinpan.data.table import (
    FILE,
    ROW,
    TableError,
    TextTable,
    errors_located_in,
    field_columns,
    find_column,
    has_values,
    headers,
    is_file_list,
    plain_newlines,
    source_name,
)
from shinpan.data.transcripts import read_judged_output
from shinpan.errors import choices_hint
from shinpan.judgments import SCHEMA
from shinpan.messages import listed, message
from shinpan.suite.schema import Criterion
from shinpan.text import Text, fold
from shinpan.text_file import FilePath, Rows

# The inputs and outputs that stand beside recorded judgments, as cases, lengths and groups.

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
    silent = [text for text in conversations if not read_judged_output(Output(text)).length]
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


# One weight, direction and scale for each criterion, from what all the result files say of it.


def with_tool_criteria(
    table: TextTable, said: Sequence[ToolCriterion]
) -> tuple[TextTable, list[Criterion], list[Text]]:
    """The table with its scales, and the settings of its criteria."""
    by_name = defaultdict(list)
    for each in said:
        by_name[each.name].append(each)
    criteria, noted = [], defaultdict(list)
    for name, own in by_name.items():
        rows = pl.col("criterion") == name
        scores = as_scores(table.select(pl.when(rows).then("score")).to_series())
        if not table.select(rows.any()).item():
            continue
        lower, source = _direction(own)
        gated, scale = any(each.gated for each in own), _scale(own, scores.drop_nulls())
        if scale:
            table = _filled(table, rows, scale_min=pl.lit(scale[0]), scale_max=pl.lit(scale[1]))
        if lower and scale == (0, 1) and all(each.complemented for each in own):
            name, lower, source = f"1 - {name}", False, "complemented"
            table = _filled(table, rows, score=pl.lit(1 - scores), criterion=pl.lit(name))
        for note in (source, None if gated else "not_gated", "pass_rate" if name == PASS_RATE else None):
            noted[note].append(name)
        if len(reducers := dict.fromkeys(each.reducer for each in own if each.reducer)) > 1:
            raise TableError(
                f"the logs reduce the epochs of '{name}' in different ways: {listed(reducers).en}. "
                "A difference could come from that alone. Run both systems with the same epochs and reducer."
            )
        weight = fmean(each.weight for each in own)
        criteria.append(Criterion(name=name, weight=weight, lower_is_better=lower, gated=gated))
    warnings = [message(f"results.criteria.{note}", names=listed(own)) for note, own in noted.items() if note]
    return table, sorted(criteria, key=lambda each: (each.name == PASS_RATE, each.name)), warnings


def lower_by_name(table: DraftTable, known: Collection[str]) -> tuple[list[Criterion], list[Text]]:
    """Return the scored criteria, but for those `known`, whose names say that lower is better."""
    scored = table.filter(IS_SCORE)["criterion"].unique().sort()
    names = [name for name in scored if name not in known and suggests_lower(name)]
    said = [message("results.criteria.lower_by_name", names=listed(names))] if names else []
    return [Criterion(name=name, lower_is_better=True) for name in names], said


def _direction(own: Sequence[ToolCriterion]) -> tuple[bool, str | None]:
    """Whether lower is better, and the key of the sentence that says how that is known."""
    shown = {each.marks_show_lower for each in own} - {None}
    if len(shown) > 1:
        raise TableError(
            f"low scores pass '{own[0].name}' in one file and high scores in another, so they cannot be "
            "compared. Score both systems with the same version of the tool."
        )
    if shown:
        return (True, "lower_by_marks") if shown == {True} else (False, None)
    return (True, "lower_by_name") if any(each.name_suggests_lower for each in own) else (False, None)


def _scale(own: Sequence[ToolCriterion], scores: pl.Series) -> tuple[float, float] | None:
    usual = next((each.scale for each in own if each.scale), None)
    if usual and scores.is_between(*usual).all():
        return usual
    if any(each.gated for each in own):
        return None
    # A counter has no ends, and needs no margin.
    return min(0, *scores.bottom_k(1)), max(1, *scores.top_k(1))


def _filled(table: TextTable, rows: pl.Expr, **cells: pl.Expr) -> TextTable:
    return table.with_columns(
        pl.when(rows).then(cell.cast(pl.String)).otherwise(name if name in table else None).alias(name)
        for name, cell in cells.items()
    )


# One file of recorded judgments, or one for each system, as a single table of text.

_SUBJECT = ("id", "system", "criterion", "judge", "repeat")


@dataclass(frozen=True)
class JudgmentFiles:
    table: TextTable
    criteria: Sequence[Criterion]  # the settings that other tools' files give
    baseline_sign: BaselineSign | None
    warnings: Sequence[Text]
    of_a_tool: bool
    exports: Sequence[str]  # the `settings` of each file that shinpan exported
    count: int


def read_files(source: Rows, encoding: str | None, *, needs_ids: bool = True) -> JudgmentFiles:
    """`source` may be several paths, or a mapping from each system's name to its judgments."""
    by_system = source if isinstance(source, Mapping) else {}
    files: Sequence[Rows] = list(by_system.values()) or (source if is_file_list(source) else [source])
    paths = [Path(file).resolve() for file in files if isinstance(file, str | PathLike)]
    if len(set(paths)) < len(paths):
        raise TableError("a file is named twice, so a system would be compared with itself. Name each once.")
    read = [_read_one(file, encoding, needs_ids=needs_ids) for file in files]
    tables, warnings = [each.table for each in read], [text for each in read for text in each.warnings]
    if by_system:
        tables = [each.with_columns(system=pl.lit(str(n))) for each, n in zip(tables, by_system, strict=True)]
    elif is_file_list(source) and len(tables) > 1 and _lack_systems(tables):
        names = file_names(source)
        tables = [_as_system(table, name) for table, name in zip(tables, names, strict=True)]
        warnings.append(message("data.judgments.file_per_system", names=", ".join(names)))
    tables = with_empty_outputs(tables, tables)
    table = _concatenated(tables, files) if by_system or is_file_list(source) else tables[0]
    table, criteria, of_criteria = with_tool_criteria(table, [own for each in read for own in each.criteria])
    sign = next((each.baseline_sign for each in read if each.baseline_sign), None)
    warnings = list(dict.fromkeys([*warnings, *of_criteria]))
    exports = [each["settings"].drop_nulls()[0] for each in tables if has_values(each, "settings")]
    return JudgmentFiles(
        table, criteria, sign, warnings, any(each.criteria for each in read), exports, len(files)
    )


def unescaped(table: TextTable, source: Rows) -> TextTable:
    """Undo what shinpan did to a CSV file to keep formulas out of it."""
    return table.with_columns(unescape_formulas(pl.exclude(ROW))) if format_of(source) in DELIMITED else table


def require_values(table: TextTable, *accepted: str) -> None:
    if not any(name in table for name in accepted):
        raise TableError(
            "no column is called `score` or `winner`. "
            "Give each score or verdict a row of its own, with `id`, "
            "`system`, `criterion` and `score`, or with `id` and `winner`. "
            f"{choices_hint('score', headers(table))}"
        )


def _read_one(source: Rows, encoding: str | None, *, needs_ids: bool) -> Imported:
    read = read_results(source, encoding)
    table = without_azure_prefixes(read.table)
    with errors_located_in(source):
        if "settings" in table and not table["settings"].str.starts_with('{"rules"').all():
            table = table.rename({"settings": "own_settings"})
        table = with_usual_names(unescaped(table, source) if "settings" in table else table, ["rater"])
        is_plain = not read.warnings
        if "score" not in table and "winner" not in table and (wide := from_metric_columns(table)):
            read, table, is_plain = wide, wide.table, False
        require_values(table, "score", "winner")
        table = table if "settings" in table else _without_errors(table)
        table, of_ids = _with_made_ids(table) if needs_ids and not is_plain else (table, [])
    table = table.with_columns(judge="rater") if "rater" in table and "judge" not in table else table
    return replace(read, table=table, warnings=(*read.warnings, *of_ids))


def _without_errors(table: TextTable) -> TextTable:
    """Make a value missing where its row also holds an error: tools write 0 for a grade that failed."""
    errors = [table[name] for each in ERROR_NAMES if (name := find_column(headers(table), each))]
    marks = [error_marks(cells) for cells in errors]
    if status := find_column(headers(table), "status"):  # there, `failed` may be a verdict
        marks.append(
            table[status].str.contains(r"(?i)^\s*(error(ed)?|time(d[ _-]?)?out|exception|エラー)\s*$")
        )
        # Beside `ok` or `completed`, and with no `passed`, it says that the grading failed.
        states = table[status].str.strip_chars().str.to_lowercase()
        if (
            states.is_in(["ok", "completed", "done", "完了"]).any()
            and not states.str.starts_with("pass").any()
        ):
            marks.append(states.is_in(["failed", "failure", "失敗"]))
    if not marks:
        return table
    failed = pl.any_horizontal(marks).fill_null(False)
    said = pl.coalesce(*errors, "reason" if "reason" in table else pl.lit(None, pl.String))
    return table.with_columns(
        pl.when(~failed)
        .then(pl.selectors.by_name("score", "winner", "probability", require_all=False))
        .name.keep(),
        cause=pl.when(failed).then(pl.lit(TOOL_ERROR)).otherwise("cause" if "cause" in table else None),
        reason=pl.when(failed).then(said).otherwise("reason" if "reason" in table else None),
    )


def _with_made_ids(table: TextTable) -> tuple[TextTable, list[Text]]:
    """Ragas, Azure and AlpacaEval write no id."""
    if has_values(table, "id"):
        return table, []
    for name in field_columns(headers(table), "input")[:1]:
        if not table[name].has_nulls():
            ids = case_ids(table, {"input": name})
            return table.with_columns(id=ids), [message("results.ids.by_input", name=name)]
    own = pl.col(ROW).rank("dense").cast(pl.String)
    return table.with_columns(id=own), [message("results.ids.by_row")]


def _concatenated(tables: Sequence[TextTable], files: Sequence[Rows]) -> TextTable:
    named = [
        table.with_columns(pl.lit(source_name(file)).alias(FILE))
        for table, file in zip(tables, files, strict=True)
    ]
    return pl.concat(named, how="diagonal")


def _lack_systems(tables: Sequence[TextTable]) -> bool:
    """Whether only the files tell the scored systems apart."""
    if any(has_values(table, "winner") for table in tables):
        return False
    if not all(has_values(table, "system") for table in tables):
        return True
    key = [name for name in _SUBJECT if all(has_values(table, name) for table in tables)]
    return pl.concat(table.select(key).unique() for table in tables).is_duplicated().any()


def _as_system(table: TextTable, name: str) -> TextTable:
    if has_values(table, "system") and table["system"].n_unique() > 1:
        return table.with_columns(system=pl.lit(f"{name}/") + pl.col("system").fill_null(ONLY_SYSTEM))
    return table.with_columns(system=pl.lit(name))


def file_names(files: Sequence[FilePath]) -> list[str]:
    """The shortest names that differ: of the files, or else of their folders."""
    paths = [Path(file).absolute() for file in files]
    for names in (
        [Path(path.name.removesuffix(".gz")).stem for path in paths],
        [path.parent.name for path in paths],
        list(map(str, files)),
    ):
        if len(set(names)) == len(names):
            return names
    raise TableError("a file is named twice. Name each once.")

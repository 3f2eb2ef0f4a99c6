"""One file of recorded judgments, or one for each system, as a single table, whichever tool wrote it."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from statistics import fmean

import msgspec
import polars as pl

from shinpan.data.cells import as_scores, error_marks, input_ids
from shinpan.data.columns import ONLY_SYSTEM, SIDES, filled_columns
from shinpan.data.files import as_table, format_of, read_content, unescaped
from shinpan.data.importers import (
    PASS_RATE,
    TOOL_ERROR,
    BaselineSign,
    Imported,
    Importer,
    ToolCriterion,
    deepeval,
    inspect_ai,
    lm_eval,
    promptfoo,
)
from shinpan.data.importers.benchmarks import BENCHMARK_COLUMNS, from_benchmark
from shinpan.data.importers.metric_columns import from_metric_columns, without_azure_prefixes
from shinpan.data.judgment_rows import require_values, systems_in, with_usual_names
from shinpan.data.table import (
    FILE,
    ROW,
    TableError,
    TextTable,
    errors_located_in,
    field_columns,
    find_column,
    find_columns,
    has_values,
    headers,
    is_file_list,
    source_name,
)
from shinpan.data.traces.spans import is_trace_record
from shinpan.judgments import SCHEMA
from shinpan.messages import listed, message
from shinpan.suite.schema import Criterion
from shinpan.text import Text, fold
from shinpan.text_file import FilePath, Rows

_IMPORTERS: tuple[Importer, ...] = (deepeval, promptfoo, inspect_ai, lm_eval)

_TRACES = "it holds traces, and no judgments. To judge them, write a suite for it with `shinpan init`."
_SUBJECT = ("id", "system", "criterion", "judge", "repeat")
# Not `errors` or `error_type`, which as often hold what the judge found in the output.
_ERROR_NAMES = (
    *("error", "err", "error_message", "error_msg", "error_code", "exception"),
    *("judge_error", "grader_error", "エラー"),
)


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
    """Read a table, several paths, or a mapping from each system's name to its judgments."""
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
    if by_system or is_file_list(source):
        places = (pl.lit(source_name(file)).alias(FILE) for file in files)
        tables = [each.with_columns(place) for each, place in zip(tables, places, strict=True)]
    table = pl.concat(tables, how="diagonal")
    table, criteria, of_criteria = _with_tool_criteria(table, [own for each in read for own in each.criteria])
    sign = next((each.baseline_sign for each in read if each.baseline_sign), None)
    warnings = list(dict.fromkeys([*warnings, *of_criteria]))
    exports = [each["settings"].drop_nulls()[0] for each in tables if has_values(each, "settings")]
    return JudgmentFiles(
        table, criteria, sign, warnings, any(each.criteria for each in read), exports, len(files)
    )


def _read_one(source: Rows, encoding: str | None, *, needs_ids: bool) -> Imported:
    with errors_located_in(source):
        read = _import(source, encoding)
        table = without_azure_prefixes(read.table)
        if "settings" in table and not table["settings"].str.starts_with('{"rules"').all():
            table = table.rename({"settings": "own_settings"})
        table = with_usual_names(unescaped(table, source) if "settings" in table else table, ["rater"])
        if "score" not in table and "winner" not in table and (wide := from_metric_columns(table)):
            read, table = wide, wide.table
        require_values(table, "score", "winner")
        table = table if "settings" in table else _without_errors(table)
        is_plain = not read.warnings  # a known layout always says how it was read
        table, of_ids = _with_made_ids(table) if needs_ids and not is_plain else (table, [])
    table = table.with_columns(judge="rater") if "rater" in table and "judge" not in table else table
    return replace(read, table=table, warnings=(*read.warnings, *of_ids))


def _import(source: Rows, encoding: str | None) -> Imported:
    """Read a table. Another tool's or a benchmark's file becomes a table of its judgments."""
    if format_of(source) == ".eval":
        return _converted(inspect_ai, inspect_ai.read_archive(Path(str(source))))
    content = read_content(source, (*SCHEMA, *BENCHMARK_COLUMNS), encoding=encoding)
    if importer := _detect(content):
        return _converted(importer, content)
    match content:
        case {"rows": list(rows), "metrics": _}:  # Azure's, which may hold other lists too
            content = rows
        case dict() if is_trace_record(content):
            raise TableError(_TRACES)
    if "resourceSpans" in (table := as_table(content)):
        raise TableError(_TRACES)
    return _converted(importer, table) if (importer := _detect(table)) else from_benchmark(table)


def _detect(content: object) -> Importer | None:
    return next((importer for importer in _IMPORTERS if importer.detect(content)), None)


def _converted(importer: Importer, content: object) -> Imported:
    try:
        return importer.rows(content)
    except (msgspec.ValidationError, RecursionError) as error:
        raise TableError(
            f"not a {importer.TOOL} result that shinpan can read ({error}). "
            "Save the scores as a table with `id`, `system`, `criterion` and `score`."
        ) from None


def _without_errors(table: TextTable) -> TextTable:
    """Make a value missing where its row also holds an error: tools write 0 for a grade that failed."""
    errors = [table[name] for name in find_columns(headers(table), _ERROR_NAMES).values()]
    marks = [error_marks(cells) for cells in errors]
    if status := find_column(headers(table), "status"):
        states = table[status].str.strip_chars().str.to_lowercase()
        marks.append(states.str.contains(r"^(error(ed)?|time(d[ _-]?)?out|exception|エラー)$"))
        # `failed` may be a verdict. Beside `ok` or `completed`, and no `passed`, it says that grading failed.
        if (
            states.is_in(["ok", "completed", "done", "完了"]).any()
            and not states.str.starts_with("pass").any()
        ):
            marks.append(states.is_in(["failed", "failure", "失敗"]))
    if not marks:
        return table
    failed = pl.any_horizontal(marks).fill_null(False)
    values = {name: pl.lit(None) for name in ("score", "winner", "probability") if name in table}
    said = pl.coalesce(*errors, "reason" if "reason" in table else pl.lit(None))
    return _filled(table, failed, **values, cause=pl.lit(TOOL_ERROR), reason=said)


def _filled(table: TextTable, rows: pl.Expr, **cells: pl.Expr) -> TextTable:
    """Write these cells into the chosen rows, as text."""
    return table.with_columns(
        pl.when(rows).then(cell.cast(pl.String)).otherwise(name if name in table else None).alias(name)
        for name, cell in cells.items()
    )


def _with_made_ids(table: TextTable) -> tuple[TextTable, list[Text]]:
    """Give ids to a file that has none, as those of Ragas, Azure and AlpacaEval have not."""
    if has_values(table, "id"):
        return table, []
    for name in field_columns(headers(table), "input")[:1]:
        if not table[name].has_nulls():
            return table.with_columns(input_ids(table[name])), [message("results.ids.by_input", name=name)]
    return table.with_columns(id=pl.col(ROW).rank("dense").cast(pl.String)), [message("results.ids.by_row")]


def _lack_systems(tables: Sequence[TextTable]) -> bool:
    """Say whether only the files tell the scored systems apart."""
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
    """Return the shortest names that differ: of the files, or else of their folders."""
    paths = [Path(file).absolute() for file in files]
    for names in (
        [Path(path.name.removesuffix(".gz")).stem for path in paths],
        [path.parent.name for path in paths],
        list(map(str, files)),
    ):
        if len(set(names)) == len(names):
            return names
    raise TableError("a file is named twice. Name each once.")


def with_empty_outputs(tables: Sequence[TextTable], judged: Sequence[TextTable]) -> list[TextTable]:
    """Fill the outputs' empty cells with "", so that after a join null means only that a text is unknown.

    `judged` are the tables that name the systems. Files that hold no output at all are left as they are.
    """
    systems = {system for table in judged for system in systems_in(table)}
    found = [(table, output_columns(table, systems)) for table in tables]
    if not any(has_values(table, name) for table, columns in found for name in columns):
        return list(tables)
    return [table.with_columns(pl.selectors.by_name(columns).fill_null("")) for table, columns in found]


def output_columns(table: TextTable, systems: Collection[str]) -> set[str]:
    columns = [name for name in headers(table) if name not in SCHEMA]
    # An empty column gives way to a filled one, and one that holds only `a` and `b` names a side.
    single = filled_columns(table, "output") or field_columns(columns, "output")
    sides = {name for name in single if has_values(table, name) and table[name].is_in(list(SIDES)).all()}
    own = filter(None, (system_output_column(columns, system) for system in systems))
    return {*(set(single) - sides), *find_columns(columns, SIDES.values()).values(), *own}


def system_output_column(columns: Sequence[str], system: str) -> str | None:
    """Find a column such as `v1`, `output_v1` or `v1_summary`."""
    own = fold(system)
    rests = {
        name: fold(name).removesuffix(own) if fold(name).endswith(own) else fold(name).removeprefix(own)
        for name in columns
        if own in fold(name)
    }
    return next((name for name, rest in rests.items() if not rest or field_columns([rest], "output")), None)


def _with_tool_criteria(
    table: TextTable, said: Sequence[ToolCriterion]
) -> tuple[TextTable, list[Criterion], list[Text]]:
    """Settle each criterion's weight, direction and scale from what all the files say of it."""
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


def _direction(own: Sequence[ToolCriterion]) -> tuple[bool, str | None]:
    """Return whether lower is better, and the key of the sentence that says how that is known."""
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

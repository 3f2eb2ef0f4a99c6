"""One file of recorded judgments, or one for each system, as a single table of text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import polars as pl

from shinpan.data.cases.layouts import ONLY_SYSTEM, case_ids
from shinpan.data.column_names import field_columns, find_column
from shinpan.data.formats.delimited import unescape_formulas
from shinpan.data.formats.file_kinds import DELIMITED, format_of
from shinpan.data.importers.detect import read_results
from shinpan.data.importers.imported import TOOL_ERROR, BaselineSign, Imported
from shinpan.data.importers.metric_columns import from_metric_columns, without_azure_prefixes
from shinpan.data.recorded.columns import with_usual_names
from shinpan.data.recorded.texts import with_empty_outputs
from shinpan.data.recorded.tool_criteria import with_tool_criteria
from shinpan.data.recorded.values import ERROR_NAMES, error_marks
from shinpan.data.table_errors import TableError, errors_located_in, is_file_list, source_name
from shinpan.data.text_table import FILE, ROW, TextTable, has_values, headers
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.sources import FilePath, Rows
from shinpan.suite.criteria import Criterion
from shinpan.text import Text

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

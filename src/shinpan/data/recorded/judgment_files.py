"""One file of recorded judgments, or one for each system, as a single table of text."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from shinpan.data.cases.layouts import ONLY_SYSTEM
from shinpan.data.formats.delimited import unescape_formulas
from shinpan.data.formats.tables import DELIMITED, format_of
from shinpan.data.importers.detect import read_results
from shinpan.data.recorded.columns import with_usual_names
from shinpan.data.table_errors import TableError, errors_located_in, is_file_list, source_name
from shinpan.data.text_table import FILE, ROW, TextTable, has_values, headers
from shinpan.errors import choices_hint
from shinpan.messages import message
from shinpan.sources import FilePath, Rows
from shinpan.text import Text

_SUBJECT = ("id", "system", "criterion", "judge", "repeat")


def read_files(source: Rows, encoding: str | None) -> tuple[TextTable, list[Text]]:
    """`source` may be several paths, or a mapping from each system's name to its judgments."""
    if isinstance(source, Mapping) and source:
        tables = [
            _read_one(file, encoding).with_columns(system=pl.lit(str(name))) for name, file in source.items()
        ]
        return _concatenated(tables, list(source.values())), []
    if not is_file_list(source):
        return _read_one(source, encoding), []
    tables = [_read_one(file, encoding) for file in source]
    if len(tables) == 1 or not _lack_systems(tables):
        return _concatenated(tables, source), []
    names = file_names(source)
    tables = [_as_system(table, name) for table, name in zip(tables, names, strict=True)]
    return _concatenated(tables, source), [message("data.judgments.file_per_system", names=", ".join(names))]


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


def _read_one(source: Rows, encoding: str | None) -> TextTable:
    table = read_results(source, encoding)
    with errors_located_in(source):
        if "settings" in table and not table["settings"].str.starts_with('{"rules"').all():
            table = table.rename({"settings": "own_settings"})
        table = with_usual_names(unescaped(table, source) if "settings" in table else table, ["rater"])
        require_values(table, "score", "winner")
    return table.with_columns(judge="rater") if "rater" in table and "judge" not in table else table


def _concatenated(tables: Sequence[TextTable], files: Sequence[Rows]) -> TextTable:
    named = [
        table.with_columns(pl.lit(source_name(file)).alias(FILE))
        for table, file in zip(tables, files, strict=True)
    ]
    together = pl.concat(named, how="diagonal")
    return together.drop("settings", strict=False) if len(tables) > 1 else together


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

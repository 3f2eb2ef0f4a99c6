"""One file of recorded judgments, or one for each system, as a single table of text."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

import polars as pl

from shinpan.data.importers.detect import read_results
from shinpan.data.layouts import ONLY_SYSTEM
from shinpan.data.names import filled, headers
from shinpan.data.problems import FILE, ROW, TableError, is_file_list, naming, source_name
from shinpan.data.recorded.columns import with_usual_names
from shinpan.data.spreadsheet_text import unescape
from shinpan.data.tables import DELIMITED, format_of
from shinpan.errors import choices_hint
from shinpan.text import Text


def read_files(source: object, encoding: str | None) -> tuple[pl.DataFrame, list[Text]]:
    """`source` may be several paths, or a mapping from each system's name to its judgments."""
    if isinstance(source, Mapping) and source:
        tables = [
            _read_one(file, encoding).with_columns(system=pl.lit(str(name))) for name, file in source.items()
        ]
        return _together(tables, list(source.values())), []
    if not is_file_list(source):
        return _read_one(source, encoding), []
    tables = [_read_one(file, encoding) for file in source]
    if len(tables) == 1 or not _lack_systems(tables):
        return _together(tables, source), []
    names = file_names(source)
    tables = [_as_system(table, name) for table, name in zip(tables, names, strict=True)]
    listed = ", ".join(names)
    note = Text(
        f"Each file was taken as one system: {listed}.",
        f"各ファイルを 1 つのシステムとして扱いました: {listed}。",
    )
    return _together(tables, source), [note]


def unescaped(table: pl.DataFrame, source: object) -> pl.DataFrame:
    """Undo what shinpan did to a CSV file to keep formulas out of it."""
    return table.with_columns(unescape(pl.exclude(ROW))) if format_of(source) in DELIMITED else table


def require_values(table: pl.DataFrame, *accepted: str) -> None:
    if not any(name in table for name in accepted):
        raise TableError(
            "no column is called `score` or `winner`. "
            "Give each score or verdict a row of its own, with `id`, "
            "`system`, `criterion` and `score`, or with `id` and `winner`. "
            f"{choices_hint('score', headers(table))}"
        )


def _read_one(source: object, encoding: str | None) -> pl.DataFrame:
    table = read_results(source, encoding)
    with naming(source):
        if "settings" in table and not table["settings"].str.starts_with('{"rules"').all():
            table = table.rename({"settings": "own_settings"})
        table = with_usual_names(unescaped(table, source) if "settings" in table else table, ["rater"])
        require_values(table, "score", "winner")
    return table.with_columns(judge="rater") if "rater" in table and "judge" not in table else table


def _together(tables: Sequence[pl.DataFrame], files: Sequence[object]) -> pl.DataFrame:
    named = [
        table.with_columns(pl.lit(source_name(file)).alias(FILE))
        for table, file in zip(tables, files, strict=True)
    ]
    together = pl.concat(named, how="diagonal")
    return together.drop("settings", strict=False) if len(tables) > 1 else together


def _lack_systems(tables: Sequence[pl.DataFrame]) -> bool:
    """Whether only the files tell the scored systems apart."""
    if any(filled(table, "winner") for table in tables):
        return False
    if not all(filled(table, "system") for table in tables):
        return True
    key = [
        name
        for name in ("id", "system", "criterion", "judge", "repeat")
        if all(filled(t, name) for t in tables)
    ]
    return pl.concat(table.select(key).unique() for table in tables).is_duplicated().any()


def _as_system(table: pl.DataFrame, name: str) -> pl.DataFrame:
    if filled(table, "system") and table["system"].n_unique() > 1:
        return table.with_columns(system=pl.lit(f"{name}/") + pl.col("system").fill_null(ONLY_SYSTEM))
    return table.with_columns(system=pl.lit(name))


def file_names(files: Sequence[str | PathLike[str]]) -> list[str]:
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

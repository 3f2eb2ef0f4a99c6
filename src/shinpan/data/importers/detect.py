"""Telling other tools' files from a plain table of judgments."""

from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import polars as pl

from shinpan.data.documents import from_document, parse_json
from shinpan.data.importers import deepeval, inspect_ai, promptfoo
from shinpan.data.importers.scores import Score, table_of
from shinpan.data.problems import TableError, naming
from shinpan.data.tables import format_of, read_table
from shinpan.judgments import SCHEMA

_PROMPTFOO_OBJECTS = ("testCase", "provider", "prompt", "response", "gradingResult")


def read_results(source: object, encoding: str | None) -> pl.DataFrame:
    """As `read_table`, but another tool's file becomes a table of its scores."""
    with naming(source):
        if format_of(source) == ".eval":
            return read_table(_rows_of(inspect_ai.read_archive(Path(str(source)))))
        table = read_table(source, encoding=encoding, expected=SCHEMA, rows_of=_rows_of)
        if not {"testIdx", "promptIdx", "testCase"} <= set(table.columns):
            return table
        # promptfoo's JSON Lines have an `id` and a `score` too, which are not what they seem.
        results = [
            {
                key: parse_json(cell.encode()) if key in _PROMPTFOO_OBJECTS else cell
                for key, cell in row.items()
                if cell
            }
            for row in table.iter_rows(named=True)
        ]
        return read_table(_imported("promptfoo", promptfoo.scores_in, results))


def _rows_of(document: object) -> pl.DataFrame:
    match document:
        case {"testRunData": run} | ({"testCases": _} as run):
            return _imported("DeepEval", deepeval.scores_in, run)
        case {"results": {"results": results}}:
            return _imported("promptfoo", promptfoo.scores_in, results)
        case {"eval": {"task": _}}:
            return _imported("Inspect", inspect_ai.scores_in, document)
    return from_document(document)


def _imported(tool: str, scores_in: Callable[[object], Iterator[Score]], document: object) -> pl.DataFrame:
    try:
        return table_of(list(scores_in(document)), tool)
    except (msgspec.ValidationError, RecursionError) as error:
        raise TableError(
            f"not a {tool} result that shinpan can read ({error}). "
            "Save the scores as a table with `id`, `system`, `criterion` and `score`."
        ) from None

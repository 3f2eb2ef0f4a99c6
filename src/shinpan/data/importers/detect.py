"""Telling other tools' files from a plain table of judgments."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from shinpan.data.formats.documents import from_document, parse_json
from shinpan.data.formats.tables import format_of, read_table
from shinpan.data.importers import deepeval, inspect_ai, promptfoo
from shinpan.data.importers.scores import ToolScore, table_of
from shinpan.data.table_errors import TableError, errors_located_in
from shinpan.data.text_table import TextTable
from shinpan.judgments import SCHEMA
from shinpan.sources import Rows

_PROMPTFOO_OBJECTS = ("testCase", "provider", "prompt", "response", "gradingResult")


def read_results(source: Rows, encoding: str | None) -> TextTable:
    """As `read_table`, but another tool's file becomes a table of its scores."""
    with errors_located_in(source):
        if format_of(source) == ".eval":
            return read_table(_rows_of(inspect_ai.read_archive(Path(str(source)))))
        table = read_table(source, encoding=encoding, expected=SCHEMA, rows_of=_rows_of)
        if not {"testIdx", "promptIdx", "testCase"} <= set(table.columns):
            return table
        # promptfoo's JSON Lines have an `id` and a `score` too, which are not what they seem.
        results = [_promptfoo_result(row) for row in table.iter_rows(named=True)]
        return read_table(_imported("promptfoo", promptfoo.scores_in(results)))


def _promptfoo_result(row: Mapping[str, str | None]) -> dict[str, object]:
    cells = {key: cell for key, cell in row.items() if cell}
    return cells | {key: parse_json(cells[key].encode()) for key in _PROMPTFOO_OBJECTS if key in cells}


def _rows_of(document: object) -> TextTable:
    match document:
        case {"testRunData": run} | ({"testCases": _} as run):
            return _imported("DeepEval", deepeval.scores_in(run))
        case {"results": {"results": results}}:
            return _imported("promptfoo", promptfoo.scores_in(results))
        case {"eval": {"task": _}}:
            return _imported("Inspect", inspect_ai.scores_in(document))
    return from_document(document)


def _imported(tool: str, scores: Iterator[ToolScore]) -> TextTable:
    try:
        return table_of(list(scores), tool)
    except (msgspec.ValidationError, RecursionError) as error:
        raise TableError(
            f"not a {tool} result that shinpan can read ({error}). "
            "Save the scores as a table with `id`, `system`, `criterion` and `score`."
        ) from None

"""Telling other tools' result files from a plain table of judgments."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from shinpan.data.files import format_of, from_document, parse_json, read_table
from shinpan.data.importers import deepeval, inspect_ai, lm_eval, promptfoo
from shinpan.data.importers.benchmarks import BENCHMARK_COLUMNS, from_benchmark
from shinpan.data.importers.rows import Imported, ToolResults, imported
from shinpan.data.table import TableError, TextTable, errors_located_in
from shinpan.data.traces.spans import is_trace_record
from shinpan.judgments import SCHEMA
from shinpan.text_file import Rows

# Telling other tools' files from a plain table of judgments.

_TRACES = "it holds traces, and no judgments. To judge them, write a suite for it with `shinpan init`."
_PROMPTFOO_OBJECTS = ("testCase", "provider", "prompt", "response", "gradingResult")


def read_results(source: Rows, encoding: str | None) -> Imported:
    """As `read_table`, but another tool's or a benchmark's file becomes a table of its judgments."""
    of_a_tool: list[Imported] = []

    def rows_of(document: object) -> TextTable:
        if (found := _from_tool(document)) is None:
            return _plain_rows(document)
        of_a_tool.append(found)
        return found.table

    with errors_located_in(source):
        if format_of(source) == ".eval":
            return _converted("Inspect", inspect_ai.results_in, inspect_ai.read_archive(Path(str(source))))
        table = read_table(source, encoding=encoding, expected=(*SCHEMA, *BENCHMARK_COLUMNS), rows_of=rows_of)
        if of_a_tool:
            return of_a_tool[0]
        if {"testIdx", "promptIdx", "testCase"} <= set(table.columns):
            # promptfoo's JSON Lines have an `id` and a `score` too, which are not what they seem.
            results = [_promptfoo_result(row) for row in table.iter_rows(named=True)]
            return _converted("promptfoo", promptfoo.results_in, results)
        if "resourceSpans" in table:
            raise TableError(_TRACES)
        if lm_eval.is_samples(table):
            return _converted("lm-eval", lm_eval.results_in, table.rows(named=True))
        return from_benchmark(table)


def _promptfoo_result(row: Mapping[str, str | None]) -> dict[str, object]:
    cells = {key: cell for key, cell in row.items() if cell}
    return cells | {key: parse_json(cells[key].encode()) for key in _PROMPTFOO_OBJECTS if key in cells}


def _from_tool(document: object) -> Imported | None:
    match document:
        case {"testRunData": run} | ({"testCases": _} as run):
            return _converted("DeepEval", deepeval.results_in, run)
        case {"results": {"results": results}}:
            return _converted("promptfoo", promptfoo.results_in, results)
        case {"eval": {"task": _}}:
            return _converted("Inspect", inspect_ai.results_in, document)
    return None


def _plain_rows(document: object) -> TextTable:
    match document:
        case {"rows": list(rows), "metrics": _}:  # Azure's, which may hold other lists too
            return from_document(rows)
        case dict() if is_trace_record(document):
            raise TableError(_TRACES)
    return from_document(document)


def _converted(tool: str, results_in: Callable[[Any], ToolResults], document: object) -> Imported:
    try:
        return imported(results_in(document), tool)
    except (msgspec.ValidationError, RecursionError) as error:
        raise TableError(
            f"not a {tool} result that shinpan can read ({error}). "
            "Save the scores as a table with `id`, `system`, `criterion` and `score`."
        ) from None

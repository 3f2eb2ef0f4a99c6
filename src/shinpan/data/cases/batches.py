"""A file of cases in batches. One that holds traces becomes a single table, with a row for each trace."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice

from shinpan.data.cases.layouts import SIDES
from shinpan.data.formats.cells import from_records
from shinpan.data.formats.documents import from_document, numbered_lines, parse_json
from shinpan.data.formats.file_kinds import JSON_LINES, format_of
from shinpan.data.formats.tables import line_tables, read_table, whole_lines
from shinpan.data.table_errors import source_name
from shinpan.data.text_table import ROW, TextTable
from shinpan.data.traces import TraceRows, is_trace_record, refuse_other_traces, trace_rows
from shinpan.sources import Rows
from shinpan.suite.keys import CaseSource
from shinpan.text import Text

TRACE_MEASURES = ("latency", "cost", "output_tokens")


@dataclass(frozen=True)
class Batches:
    tables: Iterator[TextTable]
    traces: TraceRows | None = None


def case_batches(file: Rows, source: CaseSource, warn: Callable[[Text], None], *, head_only: bool) -> Batches:
    found: list[TraceRows] = []
    typed = bool(source.systems_to_run)  # only they are given values, and noting the types takes time

    def holds_traces(record: object) -> bool:
        if is_trace_record(record):
            return True
        if not (source.columns.keys() & {"input", "output"} or source.recorded_systems):
            refuse_other_traces(record)
        return False

    def traces_table(records: Iterable[tuple[int, object]]) -> TextTable:
        # A sample of each system cannot be drawn before the systems are known.
        sample = None if "system" in source.columns and not source.paired else source.sample
        found.append(traces := trace_rows(records, source_name(file), sample, source.seed))
        return from_records(traces.rows, traces.numbers)

    def rows_of(document: object) -> TextTable:
        if not holds_traces(document):
            return from_document(document, typed=typed)
        return traces_table(enumerate(document if isinstance(document, list) else [document], 1))

    if format_of(file) in JSON_LINES:
        rest = islice(whole_lines(file, source.encoding, warn), 1 if head_only else None)
        batches = chain([first := next(rest)], rest)
        opening = islice(numbered_lines(first.content, first.first), 1)
        if not any(holds_traces(parse_json(line, row)) for row, line in opening):
            return Batches(line_tables(batches, typed=typed))
        lines = (line for each in batches for line in numbered_lines(each.content, each.first))
        table = traces_table((row, parse_json(line, row)) for row, line in lines)
    elif isinstance(file, list) and holds_traces(file):
        table = rows_of(file)
    else:
        expected = (*source.columns.values(), *source.recorded_systems.values(), *SIDES.values())
        table = read_table(
            file,
            encoding=source.encoding,
            sheet=source.sheet,
            expected=expected,
            rows_of=rows_of,
            typed=typed,
        )
        if not found and holds_traces(table.drop(ROW).row(0, named=True)):
            table = traces_table(zip(table[ROW], table.drop(ROW).iter_rows(named=True), strict=True))
    return Batches(iter([table]), next(iter(found), None))

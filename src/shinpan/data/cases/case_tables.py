"""One file of cases as a table in which every field has a column, whatever the file's own shape."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import polars as pl
from msgspec import structs

from shinpan.data.cases.batches import TRACE_MEASURES, case_batches
from shinpan.data.cases.fields import FIELDS, OPEN, filled_columns, is_filled
from shinpan.data.cases.layouts import SIDES, rows_warning
from shinpan.data.cases.logged import (
    conversation_column,
    system_prompt_column,
    with_answers_apart,
    without_last_answers,
)
from shinpan.data.cases.paths import is_path, keys_in, path_column, unmatched_path
from shinpan.data.cases.questions import (
    KEY,
    Questions,
    absent_questions,
    questions_beside,
    read_questions,
    with_questions,
    with_unanswered,
)
from shinpan.data.cases.shapes import Shape, has_later_turns, in_usual_columns, shape_of
from shinpan.data.column_names import find_column
from shinpan.data.formats.cells import plain_newlines
from shinpan.data.table_errors import TableError, errors_located_in, source_name
from shinpan.data.text_table import FAULT, MISSING, ROW, TextTable, has_values, headers
from shinpan.messages import message
from shinpan.sources import Rows
from shinpan.suite.keys import CaseField, CaseSource
from shinpan.text import Text, short

LOGGED, TRACES = "logged conversations", "traces"

Step = Callable[[TextTable], TextTable]


@dataclass(frozen=True)
class ShapedTable:
    table: TextTable
    columns: Mapping[CaseField, str] = field(default_factory=dict)  # that its shape implies
    shape: str | None = None  # in words
    warnings: tuple[Text, ...] = ()
    consumed: frozenset[str] = frozenset()  # the columns that its shape took the fields from
    measures: tuple[str, ...] = ()  # shown without being named in the suite
    left_out: int = 0  # by `sample`, while it was read
    paths: tuple[str, ...] = ()  # the columns that were made from JMESPath expressions
    is_cut_off: bool = False  # it ends in half a line, and is not a log, which may still be being written
    is_log: bool = False  # of production


def case_table(
    file: Rows, source: CaseSource, questions: Questions | None = None, *, head_only: bool = False
) -> ShapedTable:
    """A large log is reshaped batch by batch, so that it is never held twice. The first batch says how."""
    name, warnings, cuts = source_name(file), list[Text](), list[Text]()
    with errors_located_in(file):
        batches = case_batches(file, source, cuts.append, head_only=head_only)
        first = next(batches.tables)
        _refuse_open_choices(first, source)
        shape = shape_of(first)
        if shape and has_later_turns(first, shape):
            if not source.systems_to_run:
                shape = None  # recorded outputs answer all the turns
            elif source.columns.get("input") == "turns":
                raise TableError("a system cannot be sent several `turns` at once. Remove `columns.input`.")
            else:
                warnings.append(message("cases.first_turn_only", file=name))
        if shape and not questions and (beside := questions_beside(file, shape)):
            questions = read_questions(beside, source)
            warnings.append(message("cases.questions_found", file=name, questions=str(beside)))
        join = partial(with_questions, questions=questions, source=source) if questions else lambda same: same
        first = join(first)
        first_row = {key: first[key][0] for key in headers(first) if key != KEY}
        paths = _paths(first, source)
        read, reshape = _reshaping(_with_paths(first.head(1000), paths), shape, source)
        parts = chain([first], map(join, batches.tables))
        table = pl.concat(
            (_with_plain_newlines(reshape(_with_paths(each, paths))) for each in parts), how="diagonal"
        )
        read = replace(read, table=table, paths=tuple(paths))
        warnings += _path_warnings(read, name, source, first_row)
        if shape and shape.questions and not (filled_columns(table, "input") or "input" in source.columns):
            raise absent_questions(shape)
    if traces := batches.traces:
        warnings += traces.warnings
        measures = tuple(each for each in TRACE_MEASURES if has_values(table, each))
        read = replace(read, shape=TRACES, measures=measures, left_out=traces.left_out)
    is_log = read.shape in (LOGGED, TRACES) or bool(shape and shape.is_log)
    warnings += cuts
    if FAULT in table and not traces:
        warnings += rows_warning("no_answer", name, table.filter(pl.col(FAULT) != MISSING))
        warnings += rows_warning("failed", name, table.filter(pl.col(FAULT) == MISSING))
    if shape and shape.repeats_answers and FAULT in table:
        same = [*filled_columns(table, "id"), "system", "input", "output"]
        table = table.unique([each for each in same if each in table], keep="first", maintain_order=True)
    if questions and source.paired and not head_only:
        table, of_questions = with_unanswered(table, name, questions, {**read.columns, **source.columns})
        warnings += of_questions
    table = table.drop(KEY, strict=False)
    if source.systems_to_run:
        named = {**read.columns, **source.columns}.get("input")
        table = without_last_answers(
            table, [find_column(headers(table), named) or named] if named else filled_columns(table, "input")
        )
    return replace(
        read, table=table, warnings=tuple(warnings), is_cut_off=bool(cuts) and not is_log, is_log=is_log
    )


def _with_plain_newlines(table: TextTable) -> TextTable:
    return table.with_columns(plain_newlines(pl.exclude(ROW)))


def _named(source: CaseSource) -> Iterator[tuple[str, str]]:
    """Each key of the suite that names a column, and that name."""
    yield from ((f"`columns.{key}`", name) for key, name in source.columns.items())
    yield from ((f"`systems.{key}`", name) for key, name in source.recorded_systems.items())


def _refuse_open_choices(table: TextTable, source: CaseSource) -> None:
    for key, name in _named(source):
        if name == OPEN and OPEN not in table:
            raise TableError(
                f"{key} is still '{OPEN}', because `shinpan init` could not tell. In the suite, replace it "
                f"with a column or a path. The columns are: {', '.join(headers(table)[:20])}."
            )


def _paths(table: TextTable, source: CaseSource) -> list[str]:
    names = dict.fromkeys(name for _, name in _named(source))
    columns = headers(table)
    return [
        name
        for name in names
        if is_path(name) and not find_column(columns, name) and keys_in(name) & {*columns}
    ]


def _with_paths(table: TextTable, paths: list[str]) -> TextTable:
    return table.with_columns(path_column(table, path) for path in paths)


def _reshaping(head: TextTable, shape: Shape | None, source: CaseSource) -> tuple[ShapedTable, Step]:
    """What the suite names wins over any shape."""
    columns = headers(head)
    is_mapped = "output" in source.columns or any(
        find_column(columns, name) for name in source.recorded_systems.values()
    )
    if shape and not (
        shape.has_outputs and (is_mapped or (source.systems_to_run and not source.recorded_systems))
    ):
        named = {column for column in source.columns.values() if column in columns}
        shape = _without(shape, named)
        head = in_usual_columns(head, shape)
        implied: dict[CaseField, str] = {
            field: column
            for field in FIELDS
            if (column := shape.columns.get(field)) in head.columns and column and column not in named
            if is_filled(head[column]) and not (field != "context" and filled_columns(head, field))
        }
        implied |= {"output": "output"} if shape.has_outputs else {}
        return ShapedTable(head, implied, shape.name, consumed=frozenset(shape.keys_read)), partial(
            in_usual_columns, shape=shape
        )
    has_outputs = filled_columns(head, "output") or all(find_column(columns, name) for name in SIDES.values())
    if is_mapped or has_outputs or (source.systems_to_run and not source.recorded_systems):
        return ShapedTable(head), lambda same: same
    inputs = (
        [find_column(columns, source.columns["input"])]
        if "input" in source.columns
        else filled_columns(head, "input")
    )
    column = conversation_column(head, [name for name in inputs if name])
    if column is None:
        return ShapedTable(head), lambda same: same
    prompt = None if "system" in source.columns else system_prompt_column(head)
    split = partial(with_answers_apart, column=column, output="output", system_prompt=prompt)
    return ShapedTable(head, {"input": column, "output": "output"}, LOGGED), split


def _without(shape: Shape, columns: set[str]) -> Shape:
    """So that it writes over no column that the suite names."""
    paths = {field: path for field, path in shape.paths.items() if field not in columns or field == "output"}
    return structs.replace(shape, paths=paths)


def _path_warnings(
    read: ShapedTable, file: str, source: CaseSource, first_row: Mapping[str, str | None]
) -> Iterator[Text]:
    """Refuses a path that matches nothing. Under `systems`, it may be a name in the `system` column."""
    table = read.table
    is_long = "system" in (*source.columns, *read.columns) or filled_columns(table, "system")
    for key, name in _named(source):
        if not is_path(name) or find_column(list(first_row), name):
            continue
        is_output = key.startswith(("`systems", "`columns.output"))
        if not has_values(table, name) and not (is_long and key.startswith("`systems") and name not in table):
            if name in table or not find_column(headers(table), name):
                raise unmatched_path(name, key, first_row)
        elif is_output and name in table:
            yield from rows_warning("no_match", file, table.filter(table[name].is_null()), path=short(name))

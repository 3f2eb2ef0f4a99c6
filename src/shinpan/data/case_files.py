"""One file of cases as a table in which every field has a column, whichever tool wrote it."""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib.resources import files
from itertools import chain, islice, zip_longest
from os import PathLike
from pathlib import Path
from typing import Any

import jmespath
import msgspec
import polars as pl
from jmespath import functions
from jmespath.exceptions import JMESPathError
from msgspec import structs

from shinpan.data.cells import half_width
from shinpan.data.columns import (
    FIELDS,
    OPEN,
    decoded_rows,
    filled_columns,
    is_filled,
    is_path,
    keys_in,
    path_column,
    unmatched_path,
)
from shinpan.data.files import (
    JSON_LINES,
    format_of,
    from_document,
    line_tables,
    numbered_lines,
    parse_json,
    read_table,
    whole_lines,
)
from shinpan.data.layouts import SIDES, rows_warning
from shinpan.data.logs import (
    as_cell,
    conversation_column,
    shapes_located_at,
    split,
    split_conversations,
    system_prompt_column,
    without_last_answers,
)
from shinpan.data.table import (
    FAULT,
    MISSING,
    ROW,
    TableError,
    TextTable,
    cell_text,
    errors_located_in,
    find_column,
    from_records,
    has_values,
    headers,
    json_text,
    plain_newlines,
    refuse,
    refuse_repeated,
    source_name,
)
from shinpan.data.traces.rows import TraceRows, trace_rows
from shinpan.data.traces.spans import is_trace_record, refuse_other_traces
from shinpan.messages import message
from shinpan.nested_cells import decoded
from shinpan.suite.schema import CaseField, CaseSource
from shinpan.text import Text, short
from shinpan.text_file import Rows

# Reading other tools' case files by their descriptions in shapes.toml.

_ROWS_TO_TELL = 200
_ANY: Any = {"types": []}


class Shape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    keys: frozenset[str]
    when: str | None = None
    each: str | None = None
    columns: Mapping[str, str] = {}
    paths: Mapping[str, str] = {}
    joined_by_bars: tuple[str, ...] = ()  # columns whose lists are written so
    repeats_answers: bool = False  # once for each opponent or rater
    is_log: bool = False  # of production, so that a row with no answer is the system's failure
    questions: str | None = None  # the file that holds them, in words
    beside: str | None = None  # that file's usual name
    later_turns: str | None = None  # the path to a user's further turns, which are not sent

    @property
    def has_outputs(self) -> bool:
        return bool(self.paths.keys() & {"output", "conversation"})

    @property
    def keys_read(self) -> set[str]:
        return set().union(*map(keys_in, (*self.paths.values(), self.each or "")))


class _Functions(functions.Functions):
    """JMESPath finds these by their names."""

    @functions.signature(_ANY, _ANY)
    def _func_said(self, messages: Any, instructions: Any) -> str | None:
        """Text, or messages, as a cell."""
        if messages is None or messages == []:
            return None
        if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
            messages = [{"role": "user", "content": cell_text(messages)}]
        return as_cell([{"role": "system", "content": instructions}] * bool(instructions) + messages)

    @functions.signature(_ANY, _ANY)
    def _func_exchange(self, asked: Any, answered: Any) -> list[dict[str, Any]]:
        """Questions and answers in turn, as messages."""
        pairs = zip_longest(_turn_texts(asked), _turn_texts(answered))
        return [
            {"role": role, "content": text}
            for pair in pairs
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]

    @functions.signature(_ANY)
    def _func_by_turn(self, texts: Any) -> str | None:
        turns = _turn_texts(texts)
        numbered = (f"[turn {number}]\n{text}" for number, text in enumerate(turns, 1) if text)
        return turns[0] if len(turns) == 1 else "\n\n".join(numbered)


_OPTIONS = jmespath.Options(custom_functions=_Functions())


def shape_of(table: TextTable) -> Shape | None:
    return next((shape for shape in _shapes() if _fits(shape, table.head(_ROWS_TO_TELL))), None)


def in_usual_columns(table: TextTable, shape: Shape) -> TextTable:
    """A row for each output, with a column for each field that the shape's paths give."""
    for name in set(shape.joined_by_bars) & set(table.columns):
        table = table.with_columns(pl.Series(name, list(map(_as_list, table[name])), dtype=pl.String))
    if not shape.paths:
        return table
    keys = shape.keys_read
    made = []
    for at, row in enumerate(decoded_rows(table, keys)):
        with shapes_located_at(row[ROW]):
            made += [(at, cells) for cells in _cells(row, shape)]
    given = pl.DataFrame([cells for _, cells in made], schema=dict.fromkeys(made[0][1], pl.String))
    table = table[[at for at, _ in made]].with_columns(each for each in given if has_values(given, each.name))
    if not shape.has_outputs:
        return table
    table = table.with_columns(given["output"])
    fault = "no_answer" if shape.is_log else MISSING
    return table.with_columns(pl.when(pl.col("output").is_null()).then(pl.lit(fault)).alias(FAULT))


def has_later_turns(table: TextTable, shape: Shape) -> bool:
    path = shape.later_turns or ""
    return bool(path) and any(_found(path, row, shape) for row in decoded_rows(table, keys_in(path)))


@cache
def _shapes() -> tuple[Shape, ...]:
    text = (files(__package__) / "shapes.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text)["shapes"], tuple[Shape, ...])


def _fits(shape: Shape, table: TextTable) -> bool:
    if not shape.keys <= set(table.columns):
        return False
    return not shape.when or any(
        _found(shape.when, row, shape) for row in decoded_rows(table, keys_in(shape.when))
    )


def _cells(row: Mapping[str, Any], shape: Shape) -> Iterator[dict[str, str | None]]:
    items = _found(shape.each, row, shape) if shape.each else None
    for item in items if items and isinstance(items, list) else [None]:
        values = {field: _found(path, {**row, "each": item}, shape) for field, path in shape.paths.items()}
        if "conversation" in values:
            values["input"], values["output"] = split(values.pop("conversation"), at_first=True)
        yield {field: cell_text(value) for field, value in values.items()}


def _found(path: str, row: Mapping[str, Any], shape: Shape) -> Any:
    try:
        return jmespath.search(path, row, _OPTIONS)
    except JMESPathError as error:
        problem = f"this row is unlike those of {shape.name} ({short(error, 200)}). Correct it, or delete it."
        raise TableError(problem, row[ROW]) from None


def _turn_texts(turns: Any) -> list[str | None]:
    """Arena-Hard wraps each in an object. FastChat writes $ERROR$ for a call that failed."""
    texts = (each.get("content") if isinstance(each, dict) else each for each in _listed(turns))
    return [None if text == "$ERROR$" else cell_text(text) for text in texts]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_list(cell: str | None) -> str | None:
    """A table in Markdown has bars too, and nothing between some of them."""
    parts = cell.split("|") if cell and isinstance(decoded(cell), str) else []
    return json_text(parts) if len(parts) > 1 and all(map(str.strip, parts)) else cell


# Answers that hold no questions, joined to the file that does.

QUESTIONS = "questions"  # the entry of `data` that holds them
KEY = "#key"


@dataclass(frozen=True)
class Questions:
    file: str
    table: TextTable  # with KEY, and without ROW or an id


def named_questions(source: CaseSource) -> Questions | None:
    """None also where `questions` is a system, as it is when its file holds outputs."""
    if not (isinstance(source.data, Mapping) and QUESTIONS in source.data and len(source.data) > 1):
        return None
    return read_questions(source.data[QUESTIONS], source)


def questions_beside(answers: Rows, shape: Shape) -> Path | None:
    """MT-Bench and Arena-Hard keep them one folder above the answers."""
    if not (shape.beside and isinstance(answers, str | PathLike)):
        return None
    places = (folder / shape.beside for folder in Path(answers).absolute().parents[:2])
    return next((place for place in places if place.is_file()), None)


def read_questions(file: Rows, source: CaseSource) -> Questions | None:
    table = read_table(file, encoding=source.encoding)
    if filled_columns(table, "output") or find_column(headers(table), source.columns.get("output", KEY)):
        return None
    with errors_located_in(file):
        column = _id_column(table, source.columns)
        table = table.with_columns(half_width(pl.col(column)).alias(KEY)).drop(column)
        refuse_repeated(table, [KEY], "row {first} has the same id. Give each question its own.")
    return Questions(source_name(file), table.drop(ROW))


def with_questions(table: TextTable, questions: Questions, source: CaseSource) -> TextTable:
    """`table` with KEY and the columns that it lacks."""
    table = table.with_columns(half_width(pl.col(_id_column(table, source.columns))).alias(KEY))
    file = questions.file.replace("{", "{{").replace("}", "}}")
    refuse(
        table.select(ROW, id=KEY),
        ~pl.col("id").is_in(questions.table[KEY].implode()),
        f"{file} has no question with the id '{{id}}'. Name the questions that these are the answers to.",
    )
    lacking = [name for name in questions.table.columns if name == KEY or name not in table]
    return table.join(
        questions.table.select(pl.selectors.by_name(lacking)), KEY, "left", maintain_order="left"
    )


def with_unanswered(
    table: TextTable, file: str, questions: Questions, columns: Mapping[CaseField, str]
) -> tuple[TextTable, list[Text]]:
    """Add a row with a missing output for each system and each question that has no answer in `table`."""
    lost = questions.table.join(table.select(KEY), KEY, "anti", maintain_order="left")
    if lost.is_empty():
        return table, []
    values = {"questions": questions.file, "count": lost.height, "id": short(lost[KEY][0])}
    system, trial = (
        [found] if (found := find_column(headers(table), columns.get(field, field))) else []
        for field in ("system", "trial")
    )
    if system or trial:
        owners = table.unique(system, keep="first", maintain_order=True) if system else table.head(1)
        lost = lost.drop(*system, *trial, strict=False).join(owners.select(*system, *trial), how="cross")
    ids = {_id_column(table, columns), *filled_columns(table, "id")}
    lost = lost.with_columns(*(pl.col(KEY).alias(name) for name in ids), pl.lit(MISSING).alias(FAULT))
    table = pl.concat([table, lost.with_row_index(ROW, offset=table[ROW][-1] + 1)], how="diagonal_relaxed")
    return table, [message("cases.questions_unanswered", file=file, **values)]


def absent_questions(shape: Shape) -> TableError:
    return TableError(
        f"it is {shape.name}, with no questions in it. Name {shape.questions} too: in the suite as "
        f"`data: {{{QUESTIONS}: FILE, old: ANSWERS, new: ANSWERS}}`, or as a further file for `shinpan init`."
    )


def _id_column(table: TextTable, columns: Mapping[CaseField, str]) -> str:
    named = (find_column(headers(table), name) for name in (columns.get("id", "custom_id"), "custom_id"))
    if column := next(filter(None, (*named, *filled_columns(table, "id"))), None):
        return column
    raise TableError("it has no `id` column, by which to match answers with questions. Add one.")


# A file of cases in batches. One that holds traces becomes a single table, with a row for each trace.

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
    split = partial(split_conversations, column=column, output="output", system_prompt=prompt)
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

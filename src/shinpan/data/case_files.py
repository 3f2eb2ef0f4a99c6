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

from shinpan.data.cells import as_id
from shinpan.data.columns import (
    FIELDS,
    OPEN,
    SIDES,
    decoded_rows,
    filled_columns,
    has_sides,
    is_filled,
    is_path,
    keys_in,
    path_column,
    unmatched_path,
)
from shinpan.data.files import (
    DELIMITED,
    JSON_LINES,
    as_table,
    format_of,
    json_lines,
    line_tables,
    read_content,
    read_table,
    tidied,
)
from shinpan.data.logs import (
    as_cell,
    conversation_column,
    shapes_located_at,
    split,
    split_conversations,
    system_prompt_column,
    without_last_answers,
)
from shinpan.data.origins import with_formulas_restored
from shinpan.data.table import (
    FAULT,
    MISSING,
    ROW,
    TableError,
    TextTable,
    cell_text,
    errors_located_in,
    find_column,
    find_columns,
    first_column,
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
from shinpan.messages import listed, message
from shinpan.nested_cells import decoded
from shinpan.suite.schema import CaseField, CaseSource
from shinpan.text import Text, short
from shinpan.text_file import Rows

QUESTIONS = "questions"  # the entry of `data` that holds them
_LOGGED, TRACES = "logged conversations", "traces"

_KEY = "#key"  # the id that joins an answer to its question
_TRACE_MEASURES = ("latency", "cost", "output_tokens")
_ROWS_TO_TELL = 200
_ANY: Any = {"types": []}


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


@dataclass(frozen=True)
class Questions:
    """The file that holds the questions, where the files of answers have none."""

    file: str
    table: TextTable  # with _KEY, and without ROW or an id


class _Shape(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How another tool lays out its file of cases. shapes.toml describes each."""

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


def case_table(
    file: Rows, source: CaseSource, questions: Questions | None = None, *, head_only: bool = False
) -> ShapedTable:
    """Read a file of cases. A large log is reshaped batch by batch, in the way that its first batch shows."""
    name, cuts = source_name(file), list[Text]()
    with errors_located_in(file):
        batches, traces = _read_batches(file, source, cuts.append, head_only=head_only)
        first = next(batches)
        _refuse_open_choices(first, source)
        shape, warnings = _shape_of(first, name, source)
        if shape and not questions and (beside := _questions_beside(file, shape)):
            questions = _read_questions(beside, source)
            warnings.append(message("cases.questions_found", file=name, questions=str(beside)))
        if questions:
            batches = (_with_questions(each, questions, source) for each in chain([first], batches))
            first = next(batches)
        first_row = {key: first[key][0] for key in headers(first) if key != _KEY}
        paths = _paths(first, source)
        read, reshape = _choose_reshaping(_with_paths(first.head(1000), paths), shape, source)
        parts = (reshape(_with_paths(each, paths)) for each in chain([first], batches))
        table = pl.concat(
            (each.with_columns(plain_newlines(pl.exclude(ROW))) for each in parts), how="diagonal"
        )
        read = replace(read, table=table, paths=tuple(paths))
        warnings += _check_paths(read, name, source, first_row)
        if shape and shape.questions and not (filled_columns(table, "input") or "input" in source.columns):
            raise TableError(
                f"it is {shape.name}, with no questions in it. Name {shape.questions} too: in the suite as "
                f"`data: {{{QUESTIONS}: FILE, old: ANSWERS, new: ANSWERS}}`, "
                "or as a further file for `shinpan init`."
            )
    if traces:
        warnings += traces.warnings
        measures = tuple(each for each in _TRACE_MEASURES if has_values(table, each))
        read = replace(read, shape=TRACES, measures=measures, left_out=traces.left_out)
    warnings += cuts
    if FAULT in table and not traces:
        warnings += _rows_warning("no_answer", name, table.filter(pl.col(FAULT) != MISSING))
        warnings += _rows_warning("failed", name, table.filter(pl.col(FAULT) == MISSING))
    if shape and shape.repeats_answers and FAULT in table:
        same = [*filled_columns(table, "id"), "system", "input", "output"]
        table = table.unique([each for each in same if each in table], keep="first", maintain_order=True)
    columns = {**read.columns, **source.columns}
    if questions:
        if source.paired and not head_only:
            table, of_questions = _with_unanswered(table, name, questions, columns)
            warnings += of_questions
        table = table.drop(_KEY)
    if source.systems_to_run:
        table = without_last_answers(table, _input_columns(table, columns))
    is_log = read.shape in (_LOGGED, TRACES) or bool(shape and shape.is_log)
    is_cut_off = bool(cuts) and not is_log
    return replace(read, table=table, warnings=tuple(warnings), is_cut_off=is_cut_off, is_log=is_log)


def _read_batches(
    file: Rows, source: CaseSource, warn: Callable[[Text], None], *, head_only: bool
) -> tuple[Iterator[TextTable], TraceRows | None]:
    """Read a file in batches. One that holds traces becomes a single table, with a row for each trace."""
    typed = bool(source.systems_to_run)  # only they are given values, and noting the types takes time
    records: Iterable[tuple[int, object]]
    if format_of(file) in JSON_LINES:
        rest = islice(json_lines(str(file), source.encoding, warn), 1 if head_only else None)
        batches = chain([first := next(rest)], rest)
        if not any(_holds_traces(record, source) for _, record in islice(first.records(), 1)):
            return line_tables(batches, typed=typed), None
        records = chain.from_iterable(each.records() for each in batches)
    else:
        fields = (*source.columns.values(), *source.recorded_systems.values(), *SIDES.values())
        content = read_content(file, fields, encoding=source.encoding, sheet=source.sheet, typed=typed)
        if not isinstance(content, TextTable) and _holds_traces(content, source):
            records = enumerate(content if isinstance(content, list) else [content], 1)
        else:
            table = as_table(content, typed=typed)
            table = with_formulas_restored(table) if format_of(file) in DELIMITED else table
            if not _holds_traces((cells := table.drop(ROW)).row(0, named=True), source):
                return iter([table]), None
            records = zip(table[ROW], cells.iter_rows(named=True), strict=True)
    # A sample of each system cannot be drawn before the systems are known.
    sample = None if "system" in source.columns and not source.paired else source.sample
    traces = trace_rows(records, source_name(file), sample, source.seed)
    return iter([tidied(from_records(traces.rows, traces.numbers))]), traces


def _holds_traces(record: object, source: CaseSource) -> bool:
    if is_trace_record(record):
        return True
    if not (source.columns.keys() & {"input", "output"} or source.recorded_systems):
        refuse_other_traces(record)
    return False


def _input_columns(table: TextTable, columns: Mapping[CaseField, str]) -> list[str]:
    if "input" in columns:
        return list(find_columns(headers(table), [columns["input"]]).values())
    return filled_columns(table, "input")


def _rows_warning(key: str, file: str, rows: TextTable, **values: str) -> Iterator[Text]:
    """Yield a warning that counts and names these rows, if there are any."""
    if not rows.is_empty():
        yield message(
            f"cases.{key}", file=file, count=rows.height, rows=listed(map(str, rows[ROW])), **values
        )


def _named_columns(source: CaseSource) -> Iterator[tuple[str, str]]:
    """Yield each key of the suite that names a column, with that name."""
    yield from ((f"`columns.{key}`", name) for key, name in source.columns.items())
    yield from ((f"`systems.{key}`", name) for key, name in source.recorded_systems.items())


def _refuse_open_choices(table: TextTable, source: CaseSource) -> None:
    for key, name in _named_columns(source):
        if name == OPEN and OPEN not in table:
            raise TableError(
                f"{key} is still '{OPEN}', because `shinpan init` could not tell. In the suite, replace it "
                f"with a column or a path. The columns are: {', '.join(headers(table)[:20])}."
            )


def _paths(table: TextTable, source: CaseSource) -> list[str]:
    columns, names = (
        headers(table),
        dict.fromkeys(name for _, name in _named_columns(source) if is_path(name)),
    )
    return [name for name in names if not find_column(columns, name) and keys_in(name) & {*columns}]


def _with_paths(table: TextTable, paths: list[str]) -> TextTable:
    return table.with_columns(path_column(table, path) for path in paths) if paths else table


def _check_paths(
    read: ShapedTable, file: str, source: CaseSource, first_row: Mapping[str, str | None]
) -> Iterator[Text]:
    """Refuse a path that matches nothing, and warn of rows in which an output's path matches nothing.

    Under `systems`, what looks like a path may be a name in the `system` column.
    """
    table = read.table
    is_long = "system" in (*source.columns, *read.columns) or filled_columns(table, "system")
    for key, name in _named_columns(source):
        if not is_path(name) or find_column(list(first_row), name):
            continue
        is_output = key.startswith(("`systems", "`columns.output"))
        if not has_values(table, name) and not (is_long and key.startswith("`systems") and name not in table):
            if name in table or not find_column(headers(table), name):
                raise unmatched_path(name, key, first_row)
        elif is_output and name in table:
            yield from _rows_warning("no_match", file, table.filter(table[name].is_null()), path=short(name))


def _choose_reshaping(
    head: TextTable, shape: _Shape | None, source: CaseSource
) -> tuple[ShapedTable, Callable[[TextTable], TextTable]]:
    """Return what a file's first rows show, and how to reshape each batch. What the suite names wins."""
    columns = headers(head)
    is_mapped = "output" in source.columns or first_column(columns, source.recorded_systems.values())
    needs_outputs = not (is_mapped or (source.systems_to_run and not source.recorded_systems))
    if shape and (needs_outputs or not shape.has_outputs):
        named = {column for column in source.columns.values() if column in columns}
        paths = {
            field: path for field, path in shape.paths.items() if field not in named or field == "output"
        }
        shape = structs.replace(shape, paths=paths)
        head = _apply_shape(head, shape)
        implied: dict[CaseField, str] = {
            field: column
            for field in FIELDS
            if (column := shape.columns.get(field)) in head.columns and column and column not in named
            if is_filled(head[column]) and (field == "context" or not filled_columns(head, field))
        }
        implied |= {"output": "output"} if shape.has_outputs else {}
        read = ShapedTable(head, implied, shape.name, consumed=frozenset(shape.keys_read))
        return read, partial(_apply_shape, shape=shape)
    needs_outputs = needs_outputs and not (filled_columns(head, "output") or has_sides(head))
    if needs_outputs and (column := conversation_column(head, _input_columns(head, source.columns))):
        prompt = None if "system" in source.columns else system_prompt_column(head)
        reshape = partial(split_conversations, column=column, output="output", system_prompt=prompt)
        return ShapedTable(head, {"input": column, "output": "output"}, _LOGGED), reshape
    return ShapedTable(head), lambda same: same


def _shape_of(table: TextTable, file: str, source: CaseSource) -> tuple[_Shape | None, list[Text]]:
    shape = next((each for each in _shapes() if _fits(each, table)), None)
    if not (shape and shape.later_turns and _matches_a_row(shape.later_turns, table, shape)):
        return shape, []
    if not source.systems_to_run:
        return None, []  # recorded outputs answer all the turns
    if source.columns.get("input") == "turns":
        raise TableError("a system cannot be sent several `turns` at once. Remove `columns.input`.")
    return shape, [message("cases.first_turn_only", file=file)]


@cache
def _shapes() -> tuple[_Shape, ...]:
    text = (files(__package__) / "shapes.toml").read_text(encoding="utf-8")
    return msgspec.convert(tomllib.loads(text)["shapes"], tuple[_Shape, ...])


def _fits(shape: _Shape, table: TextTable) -> bool:
    if not shape.keys <= set(table.columns):
        return False
    return not shape.when or _matches_a_row(shape.when, table.head(_ROWS_TO_TELL), shape)


def _matches_a_row(path: str, table: TextTable, shape: _Shape) -> bool:
    return any(_search(path, row, shape) for row in decoded_rows(table, keys_in(path)))


def _apply_shape(table: TextTable, shape: _Shape) -> TextTable:
    """Return a row for each output, with a column for each field that the shape's paths give."""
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


def _cells(row: Mapping[str, Any], shape: _Shape) -> Iterator[dict[str, str | None]]:
    items = _search(shape.each, row, shape) if shape.each else None
    for item in items if items and isinstance(items, list) else [None]:
        values = {field: _search(path, {**row, "each": item}, shape) for field, path in shape.paths.items()}
        if "conversation" in values:
            values["input"], values["output"] = split(values.pop("conversation"), at_first=True)
        yield {field: cell_text(value) for field, value in values.items()}


def _as_list(cell: str | None) -> str | None:
    """Read a cell that bars divide as a list. A Markdown table is none: it has nothing between some bars."""
    parts = cell.split("|") if cell and isinstance(decoded(cell), str) else []
    return json_text(parts) if len(parts) > 1 and all(map(str.strip, parts)) else cell


def _search(path: str, row: Mapping[str, Any], shape: _Shape) -> Any:
    try:
        return jmespath.search(path, row, _OPTIONS)
    except JMESPathError as error:
        problem = f"this row is unlike those of {shape.name} ({short(error, 200)}). Correct it, or delete it."
        raise TableError(problem, row[ROW]) from None


class _Functions(functions.Functions):
    """The functions that shapes.toml may call. JMESPath finds them by their names."""

    @functions.signature(_ANY, _ANY)
    def _func_said(self, messages: Any, instructions: Any) -> str | None:
        """Return a text or a list of messages as a cell."""
        if messages is None or messages == []:
            return None
        if not (isinstance(messages, list) and all(isinstance(each, dict) for each in messages)):
            messages = [{"role": "user", "content": cell_text(messages)}]
        return as_cell([{"role": "system", "content": instructions}] * bool(instructions) + messages)

    @functions.signature(_ANY, _ANY)
    def _func_exchange(self, asked: Any, answered: Any) -> list[dict[str, Any]]:
        """Return questions and answers in turn, as messages."""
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


def _turn_texts(turns: Any) -> list[str | None]:
    # Arena-Hard wraps each turn in an object. FastChat writes $ERROR$ for a call that failed.
    turns = turns if isinstance(turns, list) else [turns]
    texts = (each.get("content") if isinstance(each, dict) else each for each in turns)
    return [None if text == "$ERROR$" else cell_text(text) for text in texts]


def named_questions(source: CaseSource) -> Questions | None:
    """Read `data.questions`, unless it is absent, or holds outputs and so is a system."""
    if not (isinstance(source.data, Mapping) and QUESTIONS in source.data and len(source.data) > 1):
        return None
    return _read_questions(source.data[QUESTIONS], source)


def _questions_beside(answers: Rows, shape: _Shape) -> Path | None:
    """Find the questions beside the answers or one folder above, where MT-Bench and Arena-Hard keep them."""
    if not (shape.beside and isinstance(answers, str | PathLike)):
        return None
    places = (folder / shape.beside for folder in Path(answers).absolute().parents[:2])
    return next((place for place in places if place.is_file()), None)


def _read_questions(file: Rows, source: CaseSource) -> Questions | None:
    table = read_table(file, encoding=source.encoding)
    if filled_columns(table, "output") or find_column(headers(table), source.columns.get("output", _KEY)):
        return None
    with errors_located_in(file):
        column = _id_column(table, source.columns)
        table = table.with_columns(as_id(pl.col(column)).alias(_KEY)).drop(column)
        refuse_repeated(table, [_KEY], "row {first} has the same id. Give each question its own.")
    return Questions(source_name(file), table.drop(ROW))


def _with_questions(table: TextTable, questions: Questions, source: CaseSource) -> TextTable:
    """Add _KEY, and the questions' columns that the table lacks."""
    table = table.with_columns(as_id(pl.col(_id_column(table, source.columns))).alias(_KEY))
    is_unasked = ~pl.col("id").is_in(questions.table[_KEY].implode())
    problem = "{file} has no question with the id '{id}'. Name the questions that these are the answers to."
    refuse(table.select(ROW, id=_KEY), is_unasked, problem, file=questions.file)
    lacking = [name for name in questions.table.columns if name == _KEY or name not in table]
    return table.join(questions.table[lacking], _KEY, "left", maintain_order="left")


def _with_unanswered(
    table: TextTable, file: str, questions: Questions, columns: Mapping[CaseField, str]
) -> tuple[TextTable, list[Text]]:
    """Add a row with a missing output for each system and each question that has no answer in `table`."""
    lost = questions.table.join(table.select(_KEY), _KEY, "anti", maintain_order="left")
    if lost.is_empty():
        return table, []
    values = {"questions": questions.file, "count": lost.height, "id": short(lost[_KEY][0])}
    system, trial = (
        [found] if (found := find_column(headers(table), columns.get(field, field))) else []
        for field in ("system", "trial")
    )
    if system or trial:
        owners = table.unique(system, keep="first", maintain_order=True) if system else table.head(1)
        lost = lost.drop(*system, *trial, strict=False).join(owners.select(*system, *trial), how="cross")
    ids = {_id_column(table, columns), *filled_columns(table, "id")}
    lost = lost.with_columns(*(pl.col(_KEY).alias(name) for name in ids), pl.lit(MISSING).alias(FAULT))
    table = pl.concat([table, lost.with_row_index(ROW, offset=table[ROW][-1] + 1)], how="diagonal_relaxed")
    return table, [message("cases.questions_unanswered", file=file, **values)]


def _id_column(table: TextTable, columns: Mapping[CaseField, str]) -> str:
    named = first_column(headers(table), (columns.get("id", "custom_id"), "custom_id"))
    if column := named or next(iter(filled_columns(table, "id")), None):
        return column
    raise TableError("it has no `id` column, by which to match answers with questions. Add one.")

"""Reading other tools' case files by their descriptions in shapes.toml."""

import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from itertools import zip_longest
from typing import Any

import jmespath
import msgspec
import polars as pl
from jmespath import functions
from jmespath.exceptions import JMESPathError

from shinpan.data.cases.logged import as_cell, shapes_located_at, split
from shinpan.data.cases.paths import decoded, decoded_rows, keys_in
from shinpan.data.formats.cells import cell_text, json_text
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import FAULT, MISSING, ROW, TextTable, has_values
from shinpan.text import short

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

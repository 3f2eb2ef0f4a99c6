"""What every file is read as: a table of text cells, with its limits, its errors and its columns' names."""

import datetime
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from types import NoneType
from typing import TypeGuard

import msgspec
import polars as pl

from shinpan.errors import InputError, choices_hint
from shinpan.nested_cells import MAX_DEPTH, is_too_deep
from shinpan.text import fold, short
from shinpan.text_file import FilePath, Rows

ROW = "#row"  # the column of each row's number, as a spreadsheet or an editor shows it
FILE = "#file"  # where a table joins several files, the column of each row's file
WRITTEN = "#written"  # a score or winner as it stood in the file, where it is no plain number
TYPED = "#typed"  # where it was asked for, a JSON list of the row's columns whose values were no text
FAULT = "#fault"  # why a row of cases holds no output: MISSING, or a key of [fault] in messages/cases.toml
MISSING = "missing"  # the one fault that is not the system's: its output was not recorded, or cannot be read

TextTable = pl.DataFrame  # a file's own columns as text, null where empty, and ROW


def headers(table: TextTable) -> list[str]:
    return [name for name in table.columns if name not in (ROW, FILE, WRITTEN, TYPED)]


def has_values(table: TextTable, column: str) -> bool:
    return column in table and table[column].null_count() < table.height


# Errors in a table. The code that finds one knows the row, and its caller knows the file.


class TableError(InputError):
    def __init__(self, problem: str, row: int | None = None, file: str | None = None) -> None:
        super().__init__(problem)
        self.row, self.file = row, file


def source_name(source: Rows | None) -> str:
    if is_file_list(source):
        return ", ".join(map(str, source))
    return str(source) if isinstance(source, str | PathLike) else "The table"


def is_file_list(source: Rows | None) -> TypeGuard[Sequence[FilePath]]:
    items = source if isinstance(source, list | tuple) else ()
    return bool(items) and all(isinstance(each, str | PathLike) for each in items)


@contextmanager
def errors_located_in(source: Rows | None) -> Iterator[None]:
    """Put the name of `source` before any TableError."""
    try:
        yield
    except TableError as error:
        place = "" if error.row is None else f", row {error.row}"
        raise InputError(f"{error.file or source_name(source)}{place}: {error}") from None


def refuse(table: TextTable, wrong: pl.Expr, problem: str) -> None:
    """Raise at the first wrong row. `problem` may quote that row's cells, as in {id}."""
    for row in table.lazy().filter(wrong).head(1).collect().iter_rows(named=True):
        cells = {name: short(cell) for name, cell in row.items()}
        raise TableError(problem.format_map(cells), row[ROW], row.get(FILE))


def refuse_repeated(table: TextTable, key: Sequence[str], problem: str) -> None:
    """Raise at the first row with an earlier one's `key`. `problem` may name that earlier row, as {first}."""
    refuse(table.with_columns(first=pl.col(ROW).first().over(key)), pl.col(ROW) != pl.col("first"), problem)


# What people and programs write in a cell that has no value.


# The most that a data file may hold. docs/data.md lists these.

MAX_FILE_BYTES = 2**30  # after unpacking
MAX_YAML_BYTES = 10 * 2**20
MAX_CELL_BYTES = 10 * 2**20
MAX_COLUMNS = 1_000
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 20_000_000


def check_size(size: int, limit: int) -> None:
    if size > limit:
        raise TableError(
            f"it unpacks to more than the limit of {limit // 2**20} MB. Split it into smaller files."
        )


def check_shape(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TableError(
            f"it has more than the limit of {MAX_COLUMNS:,} columns. Remove those you do not need."
        )
    if rows * columns > MAX_CELLS:
        raise TableError(f"it has more than the limit of {MAX_CELLS:,} cells. Split it into smaller files.")


def too_deep(row: int | None = None) -> TableError:
    return TableError(f"nested deeper than the limit of {MAX_DEPTH} levels. Flatten it.", row)


def too_long(row: int | None) -> TableError:
    return TableError(
        f"a cell is larger than the limit of {MAX_CELL_BYTES // 2**20} MB. "
        "Shorten it, or close the quote that it starts with.",
        row,
    )


# Values of any type as cells of text. An empty cell is null, and lists and objects are JSON.


def cell_text(value: object) -> str | None:
    match value:
        case None | str():
            return value
        case bool() | int():
            return str(value).lower()
        case float():
            return None if math.isnan(value) else str(value).removesuffix(".0")
        case datetime.date() | datetime.time():
            return value.isoformat()
        case dict() | list() | tuple():
            return json_text(value)
    return cell_text(_plain(value))


def json_text(value: object) -> str:
    """JSON that keeps Japanese as it is written, since a judge will read it."""
    if is_too_deep(value):
        raise too_deep()
    return msgspec.json.encode(value, enc_hook=_plain).decode()


def _plain(value: object) -> object:
    """NumPy's numbers and arrays as Python's, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def text_column(name: str, values: Sequence[object]) -> pl.Series:
    types = set(map(type, values)) - {NoneType}
    if types <= {str}:
        return pl.Series(name, values, dtype=pl.String)
    return pl.Series(name, list(map(cell_text, values)), dtype=pl.String)


def plain_newlines(text: pl.Expr) -> pl.Expr:
    """Saving a file on Windows must not change a case, or its labels would go stale."""
    return text.str.replace_all("\r\n", "\n", literal=True)


def full_match(content: bytes, pattern: str) -> bool:
    """`re.fullmatch`, by an engine that is linear and much faster on a large file."""
    return bool(pl.Series([content]).cast(pl.String).str.contains(rf"\A(?:{pattern})\z").item())


def from_records(
    records: Sequence[object], rows: Iterable[int] | None = None, *, typed: bool = False
) -> TextTable:
    """A table from one mapping for each row."""
    numbers = list(range(1, len(records) + 1) if rows is None else rows)
    mappings = []
    for row, record in zip(numbers, records, strict=True):
        if not isinstance(record, dict | Mapping):
            raise TableError(
                f'this is {short(record)}. Write each row as an object, as in {{"id": ...}}.', row
            )
        mappings.append(record)
    keys = dict.fromkeys(chain.from_iterable(mappings))
    check_shape(len(mappings), len(keys))
    columns = {str(key): text_column(str(key), [record.get(key) for record in mappings]) for key in keys}
    if typed:
        columns[TYPED] = pl.Series(list(map(_typed_columns, mappings)), dtype=pl.String)
    return pl.DataFrame(columns | {ROW: pl.Series(numbers, dtype=pl.UInt32)})


def _typed_columns(record: Mapping[object, object]) -> str:
    return json_text([str(key) for key, value in record.items() if not isinstance(value, str)])


def from_typed(table: pl.DataFrame, *, typed: bool = False) -> TextTable:
    """A table from a Polars frame with columns of any type."""
    text = pl.DataFrame(map(_as_text, table.drop(ROW, strict=False))).with_row_index(ROW, offset=1)
    others = [
        name for name, dtype in table.schema.items() if dtype not in (pl.String, pl.Categorical, pl.Enum)
    ]
    return text.with_columns(pl.lit(json_text(others)).alias(TYPED)) if typed else text


def _as_text(column: pl.Series) -> pl.Series:
    if column.null_count() == len(column):
        return pl.Series(column.name, dtype=pl.String).extend_constant(None, len(column))
    if column.dtype.is_float():
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if column.dtype.is_numeric() or column.dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean):
        return column.cast(pl.String)
    return text_column(column.name, column.to_list())


# Which cases a `sample` takes.


# Names that differ only in how they were typed, and those that may be one name, mistyped.


# Which column holds what, whatever its header's case, width or language.

ALIASES: dict[str, tuple[str, ...]] = {
    "id": ("name", "uid", "question_id", "番号", "管理番号", "通話番号", "識別子"),
    "input": (
        *("inputs", "user_input", "instruction", "question", "prompt", "source", "messages"),
        *("入力", "質問", "指示", "プロンプト", "原文", "問い合わせ", "通話内容"),
    ),
    "output": (
        *("actual_output", "outputs", "response", "answer", "summary", "generated"),
        *("出力", "回答", "応答", "要約", "訳文"),
    ),
    "reference": (
        *("expected_output", "expected", "target", "reference_outputs"),
        *("正解", "模範解答", "模範回答", "参照", "参照訳", "期待する出力"),
    ),
    "context": ("retrieval_context", "retrieved_contexts", "contexts", "コンテキスト", "文脈", "検索結果"),
    "retrieved": ("retrieved_ids", "retrieved_context_ids", "検索ID"),
    "must_pass": ("合格必須",),
    "guide": ("marking_guide", "採点基準"),
    "task": ("category", "タスク", "カテゴリ", "カテゴリー", "分類"),
    "group": ("グループ",),
    "system": ("システム",),
    "trial": ("試行",),
    "score": ("スコア", "点数"),
    "winner": ("勝者",),
    "criterion": ("評価基準", "評価項目"),
    "judge": ("評価モデル",),
    "rater": ("評価者",),
}
NOTE_NAMES = ("note", "notes", "comment", "comments", "メモ", "備考", "コメント")


def find_column(columns: Sequence[str], name: str) -> str | None:
    if name in columns:
        return name
    found = [column for column in columns if fold(column) == fold(name)]
    if len(found) > 1:
        raise TableError(f"both '{found[0]}' and '{found[1]}' read as '{name}'. Rename one of them.")
    return found[0] if found else None


def require_column(columns: Sequence[str], name: str, asked_by: str) -> str:
    found = find_column(columns, name)
    if found is None:
        raise TableError(
            f"no column is called '{name}', which {asked_by} names. {choices_hint(name, columns)}"
        )
    return found


def field_columns(columns: Sequence[str], field: str) -> list[str]:
    """The column with the field's own name, or else every column with one of its aliases."""
    if own := find_column(columns, field):
        return [own]
    aliases = {fold(alias) for alias in ALIASES.get(field, ())}
    return [column for column in columns if fold(column) in aliases]


def usual_headers(further: Iterable[str] = ()) -> frozenset[str]:
    """Folded names that mark a row as the header."""
    return frozenset(map(fold, (*ALIASES, *(name for names in ALIASES.values() for name in names), *further)))

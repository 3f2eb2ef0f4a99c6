"""The table of text that every file is read as: its headers, its limits, and errors at its rows."""

import datetime
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from os import PathLike
from types import NoneType
from typing import Any, TypeGuard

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

# The most that a data file may hold. docs/reference/limits.md lists these.
MAX_FILE_BYTES = 2**30  # after unpacking
MAX_YAML_BYTES = 10 * 2**20
MAX_CELL_BYTES = 10 * 2**20
MAX_COLUMNS = 1_000
MAX_CELLS = 200_000_000
MAX_SHEET_CELLS = 20_000_000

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

_fold = lru_cache(maxsize=4096)(fold)  # each header is compared with dozens of names


def headers(table: TextTable) -> list[str]:
    return [name for name in table.columns if name not in (ROW, FILE, WRITTEN, TYPED)]


def has_values(table: TextTable, column: str) -> bool:
    return column in table and table[column].null_count() < table.height


def find_column(columns: Sequence[str], name: str) -> str | None:
    """Return the column that has this name, whatever its case, width or spacing."""
    if name in columns:
        return name
    found = [column for column in columns if _fold(column) == _fold(name)]
    if len(found) > 1:
        raise TableError(f"both '{found[0]}' and '{found[1]}' read as '{name}'. Rename one of them.")
    return found[0] if found else None


def find_columns(columns: Sequence[str], names: Iterable[str]) -> dict[str, str]:
    """Return, by name, the column of each of `names` that has one."""
    return {name: column for name in names if (column := find_column(columns, name))}


def first_column(columns: Sequence[str], names: Iterable[str]) -> str | None:
    return next(filter(None, (find_column(columns, name) for name in names)), None)


def require_column(columns: Sequence[str], name: str, asked_by: str) -> str:
    found = find_column(columns, name)
    if found is None:
        raise TableError(
            f"no column is called '{name}', which {asked_by} names. {choices_hint(name, columns)}"
        )
    return found


def field_columns(columns: Sequence[str], *fields: str) -> list[str]:
    """Return, for each field, the column with its own name, or else every column with one of its aliases."""
    found = []
    for field in fields:
        own, aliases = find_column(columns, field), set(map(_fold, ALIASES.get(field, ())))
        found += [own] if own else [column for column in columns if _fold(column) in aliases]
    return found


def with_headers(table: TextTable, names: Iterable[str]) -> TextTable:
    """Give each column that has one of `names` that very spelling."""
    return table.rename({column: name for name, column in find_columns(headers(table), names).items()})


def usual_headers(fields: Iterable[str]) -> frozenset[str]:
    """Return the folded names that mark a row as the header."""
    return frozenset(map(_fold, chain(ALIASES, *ALIASES.values(), fields)))


class TableError(InputError):
    """An error in a table. The code that finds one knows the row, and `errors_located_in` adds the file."""

    def __init__(self, problem: str, row: int | None = None, file: str | None = None) -> None:
        super().__init__(problem)
        self.row, self.file = row, file


@contextmanager
def errors_located_in(source: Rows | None) -> Iterator[None]:
    """Put the name of `source`, and the row where it is known, before any TableError."""
    try:
        yield
    except TableError as error:
        place = "" if error.row is None else f", row {error.row}"
        raise InputError(f"{error.file or source_name(source)}{place}: {error}") from None
    except UnicodeEncodeError as error:
        broken = ascii(error.object[max(error.start - 20, 0) : error.end])
        problem = f"the text {broken} ends in half a character. Remove that half."
        raise InputError(f"{source_name(source)}: {problem}") from None


def source_name(source: Rows | None) -> str:
    if is_file_list(source):
        return ", ".join(map(str, source))
    return str(source) if isinstance(source, str | PathLike) else "The table"


def is_file_list(source: Rows | None) -> TypeGuard[Sequence[FilePath]]:
    items = source if isinstance(source, list | tuple) else ()
    return bool(items) and all(isinstance(each, str | PathLike) for each in items)


def error_at(row: Mapping[str, Any], problem: str) -> TableError:
    return TableError(problem, row[ROW], row.get(FILE))


def refuse(table: TextTable, wrong: pl.Expr | pl.Series, problem: str, **values: str) -> None:
    """Raise at the first wrong row. `problem` may quote `values` and that row's cells, as in {id}."""
    for row in table.filter(wrong).head(1).iter_rows(named=True):
        raise error_at(row, problem.format_map({name: short(cell) for name, cell in row.items()} | values))


def refuse_repeated(table: TextTable, key: Sequence[str], problem: str) -> None:
    """Raise at the first row with an earlier one's `key`. `problem` may name that earlier row, as {first}."""
    refuse(table.with_columns(first=pl.col(ROW).first().over(key)), pl.col(ROW) != pl.col("first"), problem)


def check_size(size: int, limit: int | None = None) -> None:
    limit = limit or MAX_FILE_BYTES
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


def from_records(
    records: Sequence[object], rows: Iterable[int] | None = None, *, typed: bool = False
) -> TextTable:
    """Make a table of one mapping for each row. `rows` are the rows' numbers."""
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
    """Make a table of a Polars frame with columns of any type."""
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


def text_column(name: str, values: Sequence[object]) -> pl.Series:
    types = set(map(type, values)) - {NoneType}
    if types <= {str}:
        return pl.Series(name, values, dtype=pl.String)
    return pl.Series(name, list(map(cell_text, values)), dtype=pl.String)


def cell_text(value: object) -> str | None:
    """Return any value as a cell: None where it is empty, and JSON for a list or an object."""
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
    """Return JSON that keeps Japanese as it is written, since a judge will read it."""
    if is_too_deep(value):
        raise too_deep()
    return msgspec.json.encode(value, enc_hook=_plain).decode()


def _plain(value: object) -> object:
    """Return NumPy's numbers and arrays as Python's, and anything else as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def plain_newlines(text: pl.Expr) -> pl.Expr:
    """Replace Windows line breaks, so that saving a file there makes no label stale."""
    return text.str.replace_all("\r\n", "\n", literal=True)


def full_match(content: bytes, pattern: str) -> bool:
    """Match as `re.fullmatch` does, by an engine that is linear and much faster on a large file."""
    return bool(pl.Series([content]).cast(pl.String).str.contains(rf"\A(?:{pattern})\z").item())

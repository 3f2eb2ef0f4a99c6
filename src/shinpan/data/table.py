"""What every file is read as: a table of text cells, with its limits, its errors and its columns' names."""

import datetime
import hashlib
import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from os import PathLike
from types import NoneType
from typing import TypeGuard

import msgspec
import polars as pl

from shinpan.errors import InputError, choices_hint
from shinpan.messages import message
from shinpan.nested_cells import MAX_DEPTH, is_too_deep
from shinpan.text import Text, fold, short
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

EMPTY_WORDS = ("", "-", "—", "ー", "na", "n/a", "#na", "#n/a", "nan", "null", "none", "<na>", "なし", "欠測")


def is_empty_word(cell: str) -> bool:
    return fold(cell) in EMPTY_WORDS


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


def sample_rank(seed: int, id: str) -> bytes:
    """A sample of N is the N lowest. So files agree on their ids, and a larger sample holds a smaller one."""
    return hashlib.blake2b(f"sample:{seed}:{id}".encode(), digest_size=8).digest()


# Names that differ only in how they were typed, and those that may be one name, mistyped.

_COLUMNS = {
    "system": ("system", "system_a", "system_b"),
    "criterion": ("criterion",),
    "judge": ("judge",),
    "rater": ("judge",),
}
# Punctuation tells names apart between digits, as in 4.1 and 41. So do the signs of command-r+ and C#.
_STRAY = re.compile(r"(?<!\d)(?:[^\w+#]|_)+|(?:[^\w+#]|_)(?!\d)")
_RARE = 0.1  # a name with one letter more or less is a typo only beside a far commoner one
_MOST_WARNINGS = 5
_LONGEST = 100
_PLAIN = string.digits + string.ascii_letters + ".,+-%"
_FULL_WIDTH = [chr(ord(char) + 0xFEE0) for char in _PLAIN]

KnownNames = Mapping[str, Collection[str]]  # by role, such as system: the names that are certainly right


def trimmed(cell: pl.Expr) -> pl.Expr:
    """Without the spaces around it, and null if nothing else is there."""
    text = cell.str.strip_chars()
    return pl.when(text != "").then(text)


def half_width(cell: pl.Expr) -> pl.Expr:
    """Trimmed, with full-width digits and letters as plain ones."""
    return trimmed(cell.str.replace_many(_FULL_WIDTH, list(_PLAIN)))


def with_one_spelling(table: TextTable, *columns: str) -> TextTable:
    """Names that differ only in case or width, such as v2 and Ｖ２, take their commonest spelling."""
    table = table.with_columns(trimmed(pl.col(name)).alias(name) for name in columns)
    cells = pl.concat([table[name].alias("name") for name in columns]).drop_nulls()
    usual = pl.col("name").first().over(pl.col("name").str.normalize("NFKC").str.to_lowercase())
    commonest_first = cells.value_counts().sort("count", "name", descending=True)
    respelled = commonest_first.with_columns(usual=usual).filter(pl.col("name") != pl.col("usual"))
    if respelled.is_empty():
        return table
    return table.with_columns(pl.col(*columns).replace(respelled["name"], respelled["usual"]))


def name_key(name: str) -> str:
    """Equal for names that differ only in case, width or the spaces around them. These are read as one."""
    return unicodedata.normalize("NFKC", name).strip().lower()


def typos(counts: Mapping[str, int], known: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Each doubtful name, with the known or commoner one that it resembles."""
    names = [*{*counts, *known}]
    names.sort(key=lambda name: (name not in known, -counts.get(name, 0), len(name), name))
    first: dict[str, str] = {}
    shortened: dict[str, str] = {}
    for name in names:
        key = _STRAY.sub("", name_key(name)) or name
        shorter = _less_a_letter(key)
        near = shortened.get(key) or next((first[each] for each in shorter if each in first), None)
        if name not in known and key in first:
            yield name, first[key]
        elif name not in known and near and counts[name] <= _RARE * counts.get(near, 0):
            yield name, near
        first.setdefault(key, name)
        for each in shorter:
            shortened.setdefault(each, name)


def typo_warning(role: str, name: str, usual: str) -> Text:
    key = "data.typo.read_as_one" if name_key(name) == name_key(usual) else "data.typo.kept_apart"
    return message(key, role=message(f"data.role.{role}"), name=short(name), usual=short(usual))


def typo_warnings(table: TextTable, known: KnownNames) -> list[Text]:
    """For each role in `known`, from the columns that the table has."""
    found = {role: list(typos(_counts(table, role), names)) for role, names in known.items()}
    return [typo_warning(role, *pair) for role, pairs in found.items() for pair in pairs[:_MOST_WARNINGS]]


def with_known_spellings(table: TextTable, known: KnownNames) -> TextTable:
    """A known name in another case or width takes its known spelling."""
    for role, names in known.items():
        usual = {name_key(name): name for name in names}
        written = _counts(table, role).keys() - set(names)
        if respelled := {name: usual[name_key(name)] for name in written if name_key(name) in usual}:
            table = table.with_columns(pl.col(*_COLUMNS[role]).replace(respelled))
    return table


def _counts(table: TextTable, role: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for column in (table[name] for name in _COLUMNS[role] if name in table):
        counts.update({name: count for name, count in column.value_counts().rows() if name and name.strip()})
    return counts


def _less_a_letter(key: str) -> list[str]:
    """A letter after a digit marks a version, as in gpt-4o. Very short names all look alike."""
    if not 3 < len(key) <= _LONGEST:
        return []
    letters = (at for at, char in enumerate(key) if char.isalpha() and not key[at - 1 : at].isdigit())
    return [key[:at] + key[at + 1 :] for at in letters]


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

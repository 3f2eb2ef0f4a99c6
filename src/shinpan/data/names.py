"""Which column holds what, and names that differ only in how they were typed."""

import re
import string
import unicodedata
from collections.abc import Iterable, Sequence

import polars as pl

from shinpan.data.problems import WORKING_COLUMNS, TableError
from shinpan.errors import choices_hint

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
    "guide": ("marking_guide", "採点基準"),
    "task": ("category", "タスク", "カテゴリ", "カテゴリー", "分類"),
    "group": ("グループ",),
    "system": ("システム",),
    "score": ("スコア", "点数"),
    "winner": ("勝者",),
    "criterion": ("評価基準", "評価項目"),
    "judge": ("評価モデル",),
    "rater": ("評価者",),
}

_GAPS = re.compile(r"[\s_\-\u200b\ufeff]+")
_PLAIN = string.digits + string.ascii_letters + ".,+-%"
_FULL_WIDTH = [chr(ord(char) + 0xFEE0) for char in _PLAIN]


def fold(header: str) -> str:
    """A header without its case, width and spacing."""
    return _GAPS.sub("", unicodedata.normalize("NFKC", header).casefold())


def headers(table: pl.DataFrame) -> list[str]:
    return [name for name in table.columns if name not in WORKING_COLUMNS]


def filled(table: pl.DataFrame, column: str) -> bool:
    return column in table and table[column].null_count() < table.height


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


def trimmed(cell: pl.Expr) -> pl.Expr:
    """Without the spaces around it, and null if nothing else is there."""
    text = cell.str.strip_chars()
    return pl.when(text != "").then(text)


def narrowed(cell: pl.Expr) -> pl.Expr:
    """Trimmed, with full-width digits and letters as plain ones."""
    return trimmed(cell.str.replace_many(_FULL_WIDTH, list(_PLAIN)))


def one_spelling(table: pl.DataFrame, *columns: str) -> pl.DataFrame:
    """Names that differ only in case or width, such as v2 and Ｖ２, take their commonest spelling."""
    table = table.with_columns(trimmed(pl.col(name)).alias(name) for name in columns)
    cells = pl.concat([table[name].alias("name") for name in columns]).drop_nulls()
    respelled = (
        cells.value_counts()
        .sort("count", "name", descending=True)
        .with_columns(
            usual=pl.col("name").first().over(pl.col("name").str.normalize("NFKC").str.to_lowercase())
        )
        .filter(pl.col("name") != pl.col("usual"))
    )
    if respelled.is_empty():
        return table
    return table.with_columns(pl.col(*columns).replace(respelled["name"], respelled["usual"]))

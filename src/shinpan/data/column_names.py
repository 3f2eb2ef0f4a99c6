"""Which column holds what, whatever its header's case, width or language."""

from collections.abc import Iterable, Sequence

from shinpan.data.table_errors import TableError
from shinpan.errors import choices_hint
from shinpan.text import fold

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

"""Scores, winners and the other typed cells, as people and programs spell them."""

import re
import unicodedata
from collections.abc import Callable, Mapping

import polars as pl

from shinpan.data.empty_cells import is_empty_word
from shinpan.data.must_pass import must_pass_marks
from shinpan.data.recorded.columns import DraftTable
from shinpan.data.spellings import trimmed, with_one_spelling
from shinpan.data.table_errors import refuse
from shinpan.data.text_table import WRITTEN, has_values
from shinpan.judgments import OVERALL, SCHEMA
from shinpan.text import fold

IS_SCORE, IS_VERDICT = pl.col("kind") == "score", pl.col("kind") == "verdict"
IS_MISSING = pl.col("score").is_null() & pl.col("winner").is_null()
IS_UNREADABLE = IS_MISSING & pl.col(WRITTEN).is_not_null()

_WINNERS = {
    **dict.fromkeys(("a", "modela", "outputa"), "a"),
    **dict.fromkeys(("b", "modelb", "outputb"), "b"),
    **dict.fromkeys(("tie", "draw", "引き分け", "引分", "同等"), "tie"),
    **dict.fromkeys(("tie(bothbad)", "tie(inconsistent)", "bothbad"), "tie"),
}
_PASSED = {
    **dict.fromkeys(("true", "pass", "yes", "合格", "はい", "○", "〇"), 1.0),
    **dict.fromkeys(("false", "fail", "no", "不合格", "いいえ", "×"), 0.0),
}
_CHOICES = {
    "order": {"ab": "ab", "ba": "ba"},
    "sample": {"random": "random", "routed": "routed", "ランダム": "random", "無作為": "random"},
}
# Not `errors` or `error_type`, which as often hold what the judge found in the output.
ERROR_NAMES = (
    "error",
    "err",
    "error_message",
    "error_msg",
    "error_code",
    "exception",
    "judge_error",
    "grader_error",
    "エラー",
)
_NO_ERROR = {"0", "0.0", "false", "no", "ok", "success", "noerror", "[]", "{}", "いいえ", "無"}
# No scale goes past 100, so a comma is a decimal mark.
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(点|%)?", re.ASCII)


def with_values(table: DraftTable) -> DraftTable:
    """Typed cells and each row's kind. An unreadable score or winner is null, with WRITTEN beside it."""
    table = with_one_spelling(table, "system", "system_a", "system_b")
    for name in ("criterion", "judge", "task"):
        table = with_one_spelling(table, name)
    for name, choices in _CHOICES.items():
        table = _with_choice(table, name, choices)
    table = _with_trial_numbers(table)
    table = table.with_columns(must_pass_marks(table, "must_pass"))
    for name, kind in SCHEMA.items():
        if kind.is_numeric() and name not in ("score", "trial", "must_pass"):
            table = _with_number(table, name)
    problem = "the confidence is {confidence}. Write it from 0 to 1, or as a percentage with its % sign."
    refuse(table, ~pl.col("confidence").is_between(0, 1), problem)
    refuse(table, pl.col("repeat") % 1 != 0, "the repeat is {repeat}. Write a whole number.")
    table = table.with_columns(kind=pl.coalesce("kind", _kind(table)), group=trimmed(pl.col("group")))
    scores = _numbers(table["score"])
    winners = _map_distinct(table["winner"], lambda cell: _WINNERS.get(fold(cell)), pl.String)
    unread = table.select(pl.when(IS_VERDICT).then("winner").when(scores.is_null()).then("score")).to_series()
    written = _map_distinct(unread, lambda cell: None if is_empty_word(cell) else cell, pl.String)
    return table.with_columns(
        written.alias(WRITTEN),
        score=pl.when(~IS_VERDICT).then(scores),
        winner=pl.when(IS_VERDICT).then(winners),
        criterion=pl.col("criterion").fill_null(OVERALL),
    )


def with_named_winners(table: DraftTable) -> DraftTable:
    """A winner may be written as its system's name."""
    written = pl.col(WRITTEN).str.strip_chars().str.to_lowercase()
    side = pl.coalesce(
        pl.when(written == pl.col(f"system_{s}").str.to_lowercase()).then(pl.lit(s)) for s in "ab"
    )
    if table.filter(IS_VERDICT & pl.col("winner").is_null()).is_empty():
        return table
    return table.with_columns(winner=pl.coalesce("winner", pl.when(IS_VERDICT).then(side)))


def pass_fail_scores(cells: pl.Series) -> pl.Series:
    """1 or 0 for words such as pass and fail."""
    return _map_distinct(cells, lambda cell: _PASSED.get(fold(cell)), pl.Float64)


def error_marks(cells: pl.Series) -> pl.Series:
    """Whether each cell of a column of errors holds one. A column of fractions measures an error instead."""
    numbers = _numbers(cells)
    is_measured = numbers.count() == cells.count() and (numbers % 1 != 0).any()
    marks = _map_distinct(
        cells, lambda cell: not (is_empty_word(cell) or fold(cell) in _NO_ERROR), pl.Boolean
    )
    return marks.fill_null(False) & (not is_measured)


def as_scores(cells: pl.Series) -> pl.Series:
    """Numbers, and 1 or 0 for words such as pass and fail. Null for anything else."""
    numbers = _numbers(cells)
    return numbers if numbers.count() == cells.count() else numbers.fill_null(pass_fail_scores(cells))


def is_score(cell: str) -> bool:
    return number_in(cell) is not None or fold(cell) in _PASSED


def _numbers(cells: pl.Series, *, percent: bool = False) -> pl.Series:
    plain = cells.cast(pl.Float64, strict=False).fill_nan(None)
    if plain.null_count() == cells.null_count():
        return plain
    odd = pl.select(pl.when(plain.is_null()).then(cells)).to_series()
    read = _map_distinct(odd, lambda cell: number_in(cell, percent=percent), pl.Float64)
    return plain.fill_null(read).alias(cells.name)


def number_in(cell: str, *, percent: bool = False) -> float | None:
    text = unicodedata.normalize("NFKC", cell).strip().lower().replace("−", "-")
    found = _NUMBER.fullmatch(text) if len(text) < 50 else None
    if found is None or (found[2] == "%" and not percent):
        return None
    return float(found[1].replace(",", ".")) / (100 if found[2] == "%" else 1)


def _map_distinct(cells: pl.Series, read: Callable[[str], object], kind: type[pl.DataType]) -> pl.Series:
    """`read` of every cell, called once for each distinct one."""
    distinct = cells.drop_nulls().unique()
    meanings = pl.Series([read(cell) for cell in distinct], dtype=kind)
    return cells.replace_strict(distinct, meanings, default=None, return_dtype=kind).cast(kind, strict=False)


def _with_choice(table: DraftTable, name: str, choices: Mapping[str, str]) -> DraftTable:
    if not has_values(table, name):
        return table
    read = _map_distinct(table[name], lambda cell: choices.get(fold(cell)), pl.String)
    _refuse_unread(table, name, read, " or ".join(dict.fromkeys(choices.values())))
    return table.with_columns(read)


def _with_trial_numbers(table: DraftTable) -> DraftTable:
    """Trials may have names, which only tell them apart."""
    if not has_values(table, "trial"):
        return table.with_columns(trial=pl.lit(None, pl.Float64))
    read = _numbers(table["trial"])
    if read.count() < table["trial"].count() or not ((read % 1 == 0) & (read.abs() < 2**53)).all():
        read = _map_distinct(table["trial"], fold, pl.String).rank("dense").cast(pl.Float64) - 1
    return table.with_columns(trial=read)


def _with_number(table: DraftTable, name: str) -> DraftTable:
    if not has_values(table, name):
        return table.with_columns(pl.lit(None, pl.Float64).alias(name))
    read = _numbers(table[name], percent=True)
    read = read.set(read.abs().fill_null(0) > 2**53, None)
    _refuse_unread(table, name, read, "a number")
    return table.with_columns(read)


def _refuse_unread(table: DraftTable, name: str, read: pl.Series, wanted: str) -> None:
    unread = table.filter(read.is_null() & table[name].is_not_null())
    written = _map_distinct(unread[name], lambda cell: not is_empty_word(cell), pl.Boolean)
    refuse(unread, pl.lit(written), f"the {name} is '{{{name}}}'. Write {wanted}, or rename the column.")


def _kind(table: DraftTable) -> pl.Expr:
    """A file may hold both kinds. A row with neither value goes by the systems that it names."""
    if not has_values(table, "winner") or not has_values(table, "score"):
        return pl.lit("verdict" if has_values(table, "winner") else "score")
    scored = pl.col("winner").is_null() & pl.any_horizontal(pl.col("score", "system").is_not_null())
    return pl.when(scored).then(pl.lit("score")).otherwise(pl.lit("verdict"))

"""What a column's cells are, whatever its name suggests."""

import re

import polars as pl

from shinpan.data.cases.fields import is_filled
from shinpan.data.cases.paths import decoded
from shinpan.text import fold
from shinpan.trajectory import conversation_in

MODEL_NAME = "gpt|claude|gemini|gemma|llama|mi[sx]tral|qwen|deepseek|sonnet|haiku|vicuna|swallow|grok"

_ROWS_TO_TELL = 500
_NOT_TEXT = r"(?i)^[\d\s.,:/+\-TZ%]*$|^(true|false|a|b|tie)$"
_ONE_WORD = r"^[!-~]+$"
_RANDOM = r"^(?:[a-zA-Z]+[-_])?(?:[0-9a-f-]{12,}|[a-zA-Z0-9]*(?:\d[a-zA-Z]|[a-z][A-Z])[a-zA-Z0-9]{6,})$"
_ABOUT_AN_OUTPUT = re.compile(
    "(ids?|key|hash|name|time|timestamp|date|type|status|format|lang|language|source|url|path|file)$|"
    "model|generator|engine|provider|モデル"
)
_REPLY_KEYS = {"choices", "candidates", "usage", "usageMetadata", "status_code", "stop_reason", "stopReason"}


def is_text(cells: pl.Series) -> bool:
    """Not only numbers, dates or verdicts."""
    return is_filled(cells) and not cells.str.contains(_NOT_TEXT).all()


def is_prose(cells: pl.Series) -> bool:
    """Text that a judge could use: not ids, and not names."""
    return is_text(cells) and not _names_or_ids(cells)


def why_no_output(cells: pl.Series, *, is_named_so: bool, inputs_vary: bool) -> str | None:
    """What the column holds instead, in words. Under an output's usual name, JSON may be the answer."""
    if not is_filled(cells):
        return "nothing"
    if what := _names_or_ids(cells):
        return what
    head = cells.drop_nulls().head(_ROWS_TO_TELL)
    nested = [
        value for cell in head if not isinstance(value := decoded(cell), str) and not conversation_in(cell)
    ]
    is_a_reply = any(isinstance(value, dict) and value.keys() & _REPLY_KEYS for value in nested)
    if len(nested) > len(head) / 2 and (is_a_reply or not is_named_so):
        return "JSON"
    if inputs_vary and not is_named_so and cells.drop_nulls().n_unique() == 1:
        return "one value throughout"
    return None


def _names_or_ids(cells: pl.Series) -> str | None:
    head = cells.drop_nulls().head(_ROWS_TO_TELL)
    if not head.str.contains(_ONE_WORD).all() or head.str.contains(r"^[\[{]").all():
        return None
    if head.str.contains(rf"(?i)(?:{MODEL_NAME})[\w.]*[-.\d]").all():
        return "names of models"
    is_random = head.n_unique() == len(head) and head.str.contains(_RANDOM).sum() > len(head) / 2
    return "ids or names" if is_random or _ABOUT_AN_OUTPUT.search(fold(cells.name)) else None

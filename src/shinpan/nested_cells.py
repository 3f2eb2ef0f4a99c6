"""Lists and objects inside a cell: as JSON, as pandas saves them, or as people type a list of names."""

import ast
import re
import unicodedata
import warnings
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

MAX_DEPTH = 50

Nested = list[Any] | dict[Any, Any]

_SEPARATORS = re.compile(r"[,;|、，；\n]")
_NUMPY_NUMBERS = re.compile(r"\[\s*\d+(?:\s+\d+)+\]")
# NumPy puts no commas between items, and Python would join such texts into one.
_ITEM_END = re.compile(
    r"""('(?>(?:[^'\\]++|\\.)*)'?|"(?>(?:[^"\\]++|\\.)*)"?|\})(\s+(?=['"{]))?""", re.DOTALL
)
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, msgspec.MsgspecError)


def nested_in(cell: str, *, json_only: bool = False) -> Nested | None:
    """None for any other text, and past MAX_DEPTH."""
    text = cell.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    if not json_only and _NUMPY_NUMBERS.fullmatch(text):
        return text[1:-1].split()
    value = None
    with suppress(*_UNREADABLE), warnings.catch_warnings(action="ignore"):  # of unknown escapes
        try:
            value = msgspec.json.decode(text)
        except msgspec.DecodeError:
            value = None if json_only else _python_value(text)
    return value if isinstance(value, list | dict) and not is_too_deep(value) else None


def _python_value(text: str) -> Any:
    with_commas = _ITEM_END.sub(lambda end: end[1] + ("," if end[2] else ""), text)
    return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(with_commas)))


def is_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        nested = {id(each): each for each in level if isinstance(each, dict | list | tuple)}.values()
        if not nested:
            return False
        level = [*chain.from_iterable(each.values() if isinstance(each, dict) else each for each in nested)]
    return True


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def names_in_cell(cell: str) -> list[str]:
    """A list's items, or what stands between commas, semicolons, bars or line breaks."""
    items = nested_in(cell)
    if not isinstance(items, list):
        text = cell.strip()
        items = [items] if items else _SEPARATORS.split(text[1:-1] if text[:1] + text[-1:] == "[]" else text)
    return list(filter(None, map(name_of, items)))


def name_of(item: object) -> str:
    """An object goes by its `id`. 7, 7.0 and "7" are one name, whichever a file's format made of it."""
    item = item.get("id", item) if isinstance(item, dict) else item
    item = int(item) if isinstance(item, float) and item.is_integer() else item
    return "" if item is None else unicodedata.normalize("NFKC", as_text(item)).strip()

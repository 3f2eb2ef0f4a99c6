"""Lists and objects inside a cell: as JSON, as pandas saves them, or as people type a list of names."""

import ast
import re
import unicodedata
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec

from shinpan.text import fold

MAX_DEPTH = 50

Nested = list[Any] | dict[Any, Any]

_SEPARATORS = re.compile(r"[,;|、，；\n]")
_NUMPY_NUMBERS = re.compile(r"\[\s*\d+(?:\s+\d+)+\]")
# NumPy puts no commas between items, and Python would join such texts into one.
_ITEM_END = re.compile(
    r"""('(?>(?:[^'\\]++|\\.)*)'?|"(?>(?:[^"\\]++|\\.)*)"?|\})(\s+(?=['"{]))?""", re.DOTALL
)
_ID_KEY = re.compile(r"(doc|document|chunk|node|passage|file|source)?(id|uri|url|path)|source|filename")
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, msgspec.MsgspecError)


class Cell(str):
    """A cell's text in a template. It prints as it is, `false` is false, and a loop takes a list's items."""

    __slots__ = ("_items",)
    _items: Sequence[str]

    @classmethod
    def of_items(cls, text: str, items: Sequence[str]) -> "Cell":
        cell = cls(text)
        cell._items = items
        return cell

    def __bool__(self) -> bool:
        return self.strip().lower() not in ("", "false", "[]", "{}")

    def __iter__(self) -> Iterator[Any]:
        items = getattr(self, "_items", None) or nested_in(self)
        return iter(([str(self)] if self else []) if items is None else items)


def nested_in(cell: str, *, json_only: bool = False) -> Nested | None:
    """Decode the list or object in a cell. Any other text, and one past MAX_DEPTH, gives None."""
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


def decoded(cell: str | None) -> Any:
    """Return the list or object in a cell, or else the cell as it is."""
    if cell is None or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(cell)
    nested = nested_in(cell)
    return cell if nested is None else nested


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
    """Return text as it is, and anything else as JSON."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def leaves(value: object, path: str, depth: int = 6) -> Iterator[tuple[str, object]]:
    """Yield each value with its path. A list of objects is shown by its last item."""
    if depth and value and isinstance(value, dict):
        for key, inner in value.items():
            yield from leaves(inner, f"{path}.{key_path(key)}", depth - 1)
    elif depth and value and isinstance(value, list):
        yield from leaves(value[-1], f"{path}[{0 if len(value) == 1 else -1}]", depth - 1)
    else:
        yield path, value


def key_path(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else msgspec.json.encode(key).decode()


def texts_in(value: object) -> Iterator[str]:
    """Yield every key and every text in JSON, with no escapes."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in chain.from_iterable(value.items()) if isinstance(value, dict) else value:
            yield from texts_in(item)


def names_in_cell(cell: str) -> list[str]:
    """Return a list's items, or what stands between commas, semicolons, bars or line breaks."""
    items, text = nested_in(cell), cell.strip()
    if isinstance(items, dict) and items:
        is_scored = all(map(_is_number, items.values())) and _id_of(items) is items
        items = list(items) if is_scored else [items]
    elif not isinstance(items, list):
        items = _SEPARATORS.split(text[1:-1] if text[:1] + text[-1:] == "[]" else text)
    return list(filter(None, map(name_of, items)))


def name_of(item: object) -> str:
    """Return an item's id, or its JSON where it has none. 7, 7.0 and "7" are one name."""
    item = _id_of(item)
    item = int(item) if isinstance(item, float) and item.is_integer() else item
    return "" if item is None else unicodedata.normalize("NFKC", as_text(item)).strip()


def _id_of(item: object) -> object:
    """Return an object's `id`, or else the one other key that names it. A pair is an id and a score."""
    match item:
        case {"id": id} if id is not None:
            return id
        case dict():
            holders = (item, *(each for each in item.values() if isinstance(each, dict)))
            ids = {as_text(id) for each in holders for key, id in each.items() if _is_id(key, id)}
            return ids.pop() if len(ids) == 1 else item
        case [str() | dict() as id, score] | [score, str() | dict() as id] | [int(id), score] if _is_number(
            score
        ):
            return _id_of(id)
    return item


def _is_id(key: str, value: object) -> bool:
    return isinstance(value, str | int) and _ID_KEY.fullmatch(fold(key)) is not None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float)

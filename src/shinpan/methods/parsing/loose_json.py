"""JSON as judges write it, with the place of every value, which token probabilities need.

Raw line breaks, bare quotes and wrong escapes in strings, and trailing commas, are forgiven.
Keys are case-folded. No character is scanned more than a few times.
"""

import json
import re
from typing import NamedTuple

MAX_DEPTH = 32


class JsonNode(NamedTuple):
    value: "dict[str, JsonNode] | list[JsonNode] | str | float | bool | None"
    start: int  # of the value in the text; for a string, of its first character
    end: int


class BrokenJson(Exception):
    def __init__(self, place: int) -> None:
        self.place = place


def _string_before(follower: str) -> re.Pattern[str]:
    """A string that ends at the first quote which `follower` follows, so that other quotes stay in it."""
    return re.compile(rf'"((?>(?:[^"\\]++|\\.|"(?!\s*+(?:{follower})))*))"', re.S)


_QUOTED = r'"((?>(?:[^"\\]++|\\.)*))"'
_KEY = re.compile(rf"\s*+{_QUOTED}\s*+:\s*+")
_MEMBER_STRING = _string_before(rf",\s*+{_QUOTED}\s*+:|,?\s*+}}")
_ITEM_STRING = _string_before(r"[,\]]")
_BARE = re.compile(r"true|false|null|NaN|-?Infinity|-?[0-9]++(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?")
_CONSTANTS = {"true": True, "false": False, "null": None}
_AFTER_VALUE = re.compile(r"\s*+(,?)\s*+")
_NEEDS_ESCAPING = re.compile(r'(\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])|["\\]')


def parse(text: str, at: int, depth: int = 0, string: re.Pattern[str] = _MEMBER_STRING) -> JsonNode:
    """The value that starts at `at`."""
    opener = text[at : at + 1]
    if opener == '"':
        if match := string.match(text, at):
            return JsonNode(_unescape(match[1]), at + 1, match.end())
        raise BrokenJson(len(text))
    if opener in ("{", "[") and depth < MAX_DEPTH:
        return _object(text, at, depth + 1) if opener == "{" else _array(text, at, depth + 1)
    if match := _BARE.match(text, at):
        return JsonNode(_CONSTANTS[match[0]] if match[0] in _CONSTANTS else float(match[0]), at, match.end())
    raise BrokenJson(at)


def _object(text: str, start: int, depth: int) -> JsonNode:
    members: dict[str, JsonNode] = {}
    at, more = _skip(text, start + 1)[0], True
    while not text.startswith("}", at):
        key = _KEY.match(text, at)
        if not (key and more) or (name := _unescape(key[1]).casefold()) in members:
            raise BrokenJson(at)  # a key given twice is two answers
        members[name] = member = parse(text, key.end(), depth)
        at, more = _skip(text, member.end)
    return JsonNode(members, start, at + 1)


def _array(text: str, start: int, depth: int) -> JsonNode:
    items: list[JsonNode] = []
    at, more = _skip(text, start + 1)[0], True
    while not text.startswith("]", at):
        if not more:
            raise BrokenJson(at)
        items.append(parse(text, at, depth, _ITEM_STRING))
        at, more = _skip(text, items[-1].end)
    return JsonNode(items, start, at + 1)


def _skip(text: str, at: int) -> tuple[int, bool]:
    """The place after any spaces and a comma, and whether there was a comma."""
    match = _AFTER_VALUE.match(text, at)
    assert match
    return match.end(), bool(match[1])


def _unescape(raw: str) -> str:
    if "\\" not in raw:
        return raw
    escaped = _NEEDS_ESCAPING.sub(lambda match: match[1] or "\\" + match[0], raw)
    text: str = json.loads(f'"{escaped}"', strict=False)
    return text.encode(errors="replace").decode()  # half a surrogate pair could not be stored

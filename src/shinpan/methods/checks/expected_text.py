"""`equals` and `contains`: an output against a cell of its case."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import compress

from shinpan.messages import message
from shinpan.methods.checks.numbers import absent_from, number_in, same_width, whole_span
from shinpan.methods.checks.patterns import last_match
from shinpan.nested_cells import as_text, nested_in
from shinpan.suite.criteria import Check
from shinpan.text import Text, short

_FENCE = re.compile(r"(?<![`~])(`{3,}+|~{3,}+)(?:json[c5]?)?(.*?)\1", re.I | re.DOTALL)
_VISIBLE = re.compile(r"[^\s\u200b-\u200d\ufeff]")
# CO₂ is also written CO2, and m² m2. No other raised or lowered digit is a plain one.
_PLAIN_IN_WORDS = re.compile(r"(?<=[a-z])[₀-₉]++(?!\d)|(?:(?<=(?<![a-z])m)|(?<=(?<![a-z])[kcm]m))[²³](?!\d)")


def equals_failures(check: Check, reply: str, cell: str) -> Iterator[Text]:
    given = reply if check.extract is None else _extracted(check.extract, reply)
    if given is None:
        yield message("checks.equals.nothing_extracted", pattern=check.extract)
    elif _comparable(given) != _comparable(cell) and not is_same(
        _value_of(given), _value_of(cell), Decimal(str(check.tolerance))
    ):
        yield message("checks.equals.differs", given=short(given.strip()), expected=short(cell.strip()))


def contains_failures(reply: str, cell: str) -> Iterator[Text]:
    parts = expected_parts(cell)
    parts = [cell] if parts is None else parts
    absent = absent_from(_comparable(reply), list(map(_comparable, parts)))
    return (message("checks.text.lacks", part=short(part.strip())) for part in compress(parts, absent))


def expected_parts(cell: str) -> list[str] | None:
    """Return the texts that a `contains` cell asks for, or None if one is empty: any output would hold it."""
    if not isinstance(items := nested_in(cell), list):
        return [cell]
    parts = [as_text(item) for item in items if item is not None]
    return parts if all(map(_VISIBLE.search, parts)) and (parts or not items) else None


def fenced_json(text: str) -> str | None:
    """Return the JSON list or object in the text's first code fence, if it holds one."""
    fence = _FENCE.search(text)
    return fence[2] if fence and nested_in(fence[2], json_only=True) is not None else None


def _extracted(pattern: str, reply: str) -> str | None:
    """Take the last match's group, or all of it. A number that it ends or begins in is taken whole."""
    if (found := last_match(pattern, reply)) is None:
        return None
    group = next((place for place, each in enumerate(found.groups(), 1) if each is not None), 0)
    start, end = found.span(group)
    wide_start, wide_end = whole_span(found.string, start, end)
    # Where the pattern goes on beyond its group, it has said where to cut.
    return found.string[
        wide_start if start == found.start() else start : wide_end if end == found.end() else end
    ]


def is_same(given: object, expected: object, tolerance: Decimal = Decimal(0)) -> bool:
    """Of JSON values. 1 is 1.0, and neither is true."""
    if isinstance(given, dict) and isinstance(expected, dict):
        return given.keys() == expected.keys() and all(
            is_same(given[key], expected[key], tolerance) for key in given
        )
    if isinstance(given, list) and isinstance(expected, list):
        return len(given) == len(expected) and all(map(is_same, given, expected, [tolerance] * len(given)))
    if isinstance(given, Decimal) and isinstance(expected, Decimal) and tolerance:
        return abs(given - expected) <= tolerance * abs(expected)
    return given == expected and isinstance(given, bool) == isinstance(expected, bool)


def _value_of(text: str) -> object:
    plain = _comparable(text)
    if (number := number_in(plain)) is not None:
        return number
    if (fence := _FENCE.match(text.strip())) and fence[0] == text.strip():
        text = fenced_json(text) or text
    if (nested := nested_in(text)) is None:
        return plain
    # As decimals, since long ids are equal as floats.
    with suppress(ValueError, ArithmeticError):
        exact = text if nested_in(text, json_only=True) is not None else as_text(nested)
        return _comparable_value(json.loads(exact, parse_float=Decimal, parse_int=Decimal))
    return plain


def _comparable_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: _comparable_value(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_comparable_value, value))
    return _comparable(value) if isinstance(value, str) else value


def _comparable(text: str) -> str:
    folded = same_width(text).casefold().replace("\r\n", "\n").strip()
    return _PLAIN_IN_WORDS.sub(lambda digits: unicodedata.normalize("NFKC", digits[0]), folded)

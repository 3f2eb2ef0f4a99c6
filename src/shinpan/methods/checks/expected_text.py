"""`equals` and `contains`: an output against a cell of its case."""

import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal

from shinpan.messages import message
from shinpan.methods.checks.patterns import last_match
from shinpan.nested_cells import as_text, nested_in
from shinpan.suite.criteria import Check
from shinpan.text import Text, short

# With no leading zero, since 007 is a code. A comma marks thousands only.
_NUMBER = re.compile(
    r"[+-]?(?:(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)(?:e[+-]?\d{1,3})?", re.ASCII
)
_LONGEST_NUMBER = 1000


def equals_failures(check: Check, reply: str, cell: str) -> Iterator[Text]:
    given = reply if check.extract is None else last_match(check.extract, reply)
    if given is None:
        yield message("checks.equals.nothing_extracted", pattern=check.extract)
    elif _comparable(given) != _comparable(cell) and not is_same(
        _value_of(given), _value_of(cell), Decimal(str(check.tolerance))
    ):
        yield message("checks.equals.differs", given=short(given.strip()), expected=short(cell.strip()))


def contains_failures(reply: str, cell: str) -> Iterator[Text]:
    items, text = nested_in(cell), _comparable(reply)
    parts = [as_text(item) for item in items if item is not None] if isinstance(items, list) else [cell]
    return (
        message("checks.text.lacks", part=short(part.strip()))
        for part in parts
        if _comparable(part) not in text
    )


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
    if len(plain) <= _LONGEST_NUMBER and _NUMBER.fullmatch(number := plain.replace("−", "-")):
        return Decimal(number.replace(",", ""))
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
    return unicodedata.normalize("NFKC", text).casefold().replace("\r\n", "\n").strip()

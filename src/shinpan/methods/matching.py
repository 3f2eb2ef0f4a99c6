"""Matching an output against what its case expects: texts, numbers, tool calls and retrieved ids."""

import json
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from itertools import compress, groupby

import numpy as np
import regex
from numpy.typing import NDArray

from shinpan.cases import Output, ToolCall
from shinpan.conversations import (
    ASSISTANT,
    UnknownShape,
    call_in,
    conversation_in,
    may_hold_calls,
    paths_in,
    turns_of,
)
from shinpan.errors import InputError
from shinpan.messages import listed, message
from shinpan.nested_cells import Nested, as_text, name_of, names_in_cell, nested_in
from shinpan.suite.schema import Check, RetrievalCheck, ToolCallsCheck
from shinpan.text import Text, short

# Numbers are matched whole, so that 5 is not found in 25, -5, 2.5 or 5万, and 2³ is not 23.
_RAISED = "²³¹¼-¾⁰-₟⅐-⅟↉"  # superscripts, subscripts and fractions
_ENCLOSED = "①-⒛⓪㉑-㉟㊱-㋋㍘-㍰㏠-㏾🄀-🄊"
# NFKC would make digits of these. A ③ that stands alone is 3, but ①25 is not 125.
_UNFOLDED = re.compile(rf"([{_RAISED}]+|(?<=[\d{_ENCLOSED}])[{_ENCLOSED}]|[{_ENCLOSED}](?=[\d{_ENCLOSED}]))")
_POWERS_OF_UNITS = {
    ord(unit): "".join(chr(int(code, 16)) for code in unicodedata.decomposition(unit).split()[1:])
    for unit in "㎟㎠㎡㎢㎣㎤㎥㎦㎨㎯"
}

# With no leading zero, since 007 is a code. A comma marks thousands only.
_VALUE = re.compile(
    r"[+-]?(?:(?:0|[1-9]\d*|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d+)?|\.\d+)(?:e[+-]?\d{1,3})?", re.ASCII | re.I
)
_LONGEST_VALUE = 1000

_KANJI = "[〇一二三四五六七八九十百千万億兆]"
# A dash is no minus in 3-5, A-5 or 9時-17時.
_MINUS = r"(?:(?<![\d\p{Latin}%)-]|\d\p{Han}{1,2})[-−–]|[▲△]|マイナス)\p{Sc}?"
# A space parts thousands only before a zero, since "5 100" may be two numbers.
_THOUSANDS = r"\d{1,3}(?:(?:,\d{3})+| 0\d\d(?: \d{3})*)(?!\d)"
_IN_WORDS = r"(?: (?:hundred|thousand|[mb]illion|trillion)\b)*"
_DIGITS = rf"(?:{_THOUSANDS}|\d+|(?<![\w.)])(?=\.\d))(?:\.\d+)*(?:e[+-]?\d{{1,3}}\b)?"
_NUMBER = regex.compile(
    rf"(?P<minus>{_MINUS})?"
    rf"(?P<size>{_DIGITS}(?:[十百千万億兆]+(?:{_DIGITS})?)*[{_RAISED}]*{_IN_WORDS}|{_KANJI}+)",
    regex.I,
)
# As in A5 or H2O, but not in USD5 or 2026-05-01T10:00.
_AFTER_A_LETTER = r"(?<=(?<!\p{Latin})\p{Latin}{1,2})(?<!\dT)(?=\d)"
_TOKEN = regex.compile(
    rf"(?P<code>{_AFTER_A_LETTER})?(?:\d{{1,2}}(?::\d\d|/\d{{1,3}})(?!\d)|{_NUMBER.pattern})", regex.I
)
# Numerals in kanji begin ordinary words too, such as 千葉 and 一般.
_HOLDS_A_NUMBER = re.compile(rf"\d|^{_KANJI}+(?:$|[日月年円人名個回件時分秒歳倍割週本枚階点度つかヶ%])")


def same_width(text: str) -> str:
    """Fold full-width and half-width forms, as NFKC does, without making a number of what was none."""
    if text.isascii():
        return text
    parts = _UNFOLDED.split(text.translate(_POWERS_OF_UNITS))
    return "".join(
        part if place % 2 else unicodedata.normalize("NFKC", part) for place, part in enumerate(parts)
    )


def number_in(text: str) -> Decimal | None:
    """Return the value of a text that is one number and nothing else."""
    plain = re.sub("^(?:[−–▲△]|マイナス)", "-", text)
    is_a_number = len(plain) <= _LONGEST_VALUE and _VALUE.fullmatch(plain)
    return Decimal(plain.replace(",", "")) if is_a_number else None


def absent_from(text: str, parts: list[str]) -> list[bool]:
    """Say of each part whether the text lacks it. A number must be there whole, in any spelling."""
    with_numbers = [bool(_HOLDS_A_NUMBER.search(part)) for part in parts]
    marked = _mark_numbers(text) if any(with_numbers) else text
    return [
        _mark_numbers(part) not in marked if has_number else part not in text
        for part, has_number in zip(parts, with_numbers, strict=True)
    ]


def _whole_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Widen a span over the sign, separators and decimals of a number that it begins or ends in."""
    for number in _NUMBER.finditer(text):
        if number.start() >= end:
            break
        if number.start() < start < number.end() and not text[start - 1 : start + 1].isdecimal():
            start = number.start()
        if number.start() < end < number.end() and not text[end - 1 : end + 1].isdecimal():
            end = number.end()
    return start, end


def _mark_numbers(text: str) -> str:
    """Put each number between marks and in one spelling, so that only the same number matches it."""
    return _TOKEN.sub(_mark_number, text)


def _mark_number(token: regex.Match[str]) -> str:
    size = token["size"] or token[0]
    if token["code"] is not None:
        return f"\ud800{token[0]}\ud802"
    if (value := number_in(size)) is not None:
        size = f"{value:f}".rstrip("0").rstrip(".") if "." in f"{value:f}" else f"{value:f}"
    currency = "".join(each for each in token["minus"] or "" if unicodedata.category(each) == "Sc")
    return f"{currency}\ud801{'-' if token['minus'] else ''}{size}\ud802"


PATTERN_SECONDS = 2  # for a user's regular expression on one text


def pattern_fault(pattern: str) -> str | None:
    try:
        regex.compile(pattern)
    except (regex.error, OverflowError, RecursionError, ValueError) as error:
        return str(error)
    return None


def first_match(pattern: str, text: str) -> regex.Match[str] | None:
    with _explain_timeout(pattern):
        return regex.search(pattern, text, timeout=PATTERN_SECONDS)


def all_matches(pattern: str, text: str) -> list[str]:
    with _explain_timeout(pattern):
        return [each[0] for each in regex.finditer(pattern, text, timeout=PATTERN_SECONDS)]


def _last_match(pattern: str, text: str) -> regex.Match[str] | None:
    with _explain_timeout(pattern):
        for form in widths(text):
            if found := [each for each in regex.finditer(pattern, form, timeout=PATTERN_SECONDS) if each[0]]:
                return found[-1]
    return None


def widths(text: str) -> list[str]:
    """Return the text in plain width, then as it is. A pattern may be written for either."""
    return list(dict.fromkeys((same_width(text), text)))


@contextmanager
def _explain_timeout(pattern: str) -> Iterator[None]:
    try:
        yield
    except (TimeoutError, MemoryError):
        raise InputError(
            f"The pattern '{pattern}' took over {PATTERN_SECONDS} seconds on one output. "
            r"A repeat inside a repeat, as in (\w+\s?)+, can take for ever. Write it without one."
        ) from None


_FENCE = re.compile(r"(?<![`~])(`{3,}+|~{3,}+)(?:json[c5]?)?(.*?)\1", re.I | re.DOTALL)
_VISIBLE = re.compile(r"[^\s\u200b-\u200d\ufeff]")
# CO₂ is also written CO2, and m² m2. No other raised or lowered digit is a plain one.
_PLAIN_IN_WORDS = re.compile(r"(?<=[a-z])[₀-₉]++(?!\d)|(?:(?<=(?<![a-z])m)|(?<=(?<![a-z])[kcm]m))[²³](?!\d)")


def equals_failures(check: Check, reply: str, cell: str) -> Iterator[Text]:
    given = reply if check.extract is None else extracted(check.extract, reply)
    if given is None:
        yield message("checks.equals.nothing_extracted", pattern=check.extract)
    elif comparable(given) != comparable(cell) and not is_same(
        _value_of(given), _value_of(cell), Decimal(str(check.tolerance))
    ):
        yield message("checks.equals.differs", given=short(given.strip()), expected=short(cell.strip()))


def contains_failures(reply: str, cell: str) -> Iterator[Text]:
    parts = expected_parts(cell)
    parts = [cell] if parts is None else parts
    absent = absent_from(comparable(reply), list(map(comparable, parts)))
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


def fenced_texts(text: str) -> list[str]:
    return [fence[2] for fence in _FENCE.finditer(text)]


def extracted(pattern: str, reply: str) -> str | None:
    span = extracted_span(pattern, reply)
    return span and span[0][span[1] : span[2]]


def extracted_span(pattern: str, reply: str) -> tuple[str, int, int] | None:
    """Find the last match's group, or all of it. A number that it ends or begins in is taken whole."""
    if (found := _last_match(pattern, reply)) is None:
        return None
    group = next((place for place, each in enumerate(found.groups(), 1) if each is not None), 0)
    start, end = found.span(group)
    wide_start, wide_end = _whole_span(found.string, start, end)
    # Where the pattern goes on beyond its group, it has said where to cut.
    start, end = wide_start if start == found.start() else start, wide_end if end == found.end() else end
    return found.string, start, end


def is_same(given: object, expected: object, tolerance: Decimal = Decimal(0)) -> bool:
    """Compare JSON values. 1 is the same as 1.0, and neither is the same as true."""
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
    plain = comparable(text)
    if (number := number_in(plain)) is not None:
        return number
    if (fence := _FENCE.match(text.strip())) and fence[0] == text.strip():
        text = fenced_json(text) or text
    return plain if (nested := exact_json(text)) is None else comparable_value(nested)


def exact_json(text: str) -> Nested | None:
    """Decode a list or an object with its numbers as decimals, since long ids are equal as floats."""
    if (nested := nested_in(text)) is None:
        return None
    with suppress(ValueError, ArithmeticError):
        exact = text if nested_in(text, json_only=True) is not None else as_text(nested)
        value: Nested = json.loads(exact.strip(), parse_float=Decimal, parse_int=Decimal)
        return value
    return None


def comparable_value(value: object) -> object:
    if isinstance(value, dict):
        return {key: comparable_value(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(comparable_value, value))
    return comparable(value) if isinstance(value, str) else value


def comparable(text: str) -> str:
    folded = same_width(text).casefold().replace("\r\n", "\n").strip()
    return _PLAIN_IN_WORDS.sub(lambda digits: unicodedata.normalize("NFKC", digits[0]), folded)


_A_NAME = re.compile(r"[\w.:/-]+")
# What open models write for a call, where no server has parsed it.
_RAW_CALL = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>")

_Fits = NDArray[np.bool]  # for each call that was made, which expected ones it would meet


@dataclass(frozen=True)
class MadeCall:
    number: int  # among all the output's calls, from 0
    step: int  # calls of one step were made at once, and have no order
    call: ToolCall


@dataclass(frozen=True)
class Difference:
    reason: Text
    wrong_call: int | None = None  # none where the fault is a call that was never made


def expected_calls(cell: str) -> list[ToolCall] | None:
    """Read a list of calls, a list of names or a whole conversation. Return None for anything else."""
    if messages := conversation_in(cell):
        try:
            return [call for turn in turns_of(messages) for call in turn.calls]
        except UnknownShape:
            return None
    nested = nested_in(cell)
    items = names_in_cell(cell) if nested is None else nested if isinstance(nested, list) else [nested]
    calls = [
        ToolCall(item) if isinstance(item, str) and _A_NAME.fullmatch(item) else call_in(item)
        for item in items
    ]
    return None if None in calls else list(filter(None, calls))


def made_calls(output: Output) -> list[MadeCall]:
    """Return an output's calls. A bare list of calls was made one by one, and other plain text made none."""
    steps = [turn.calls for turn in output.turns]
    if not steps and (nested := nested_in(output.text)):
        calls = list(map(call_in, nested if isinstance(nested, list) else [nested]))
        steps = [(call,) for call in calls if call and None not in calls]
    calls_by_step = [(step, call) for step, calls_at_once in enumerate(steps) for call in calls_at_once]
    return [MadeCall(number, step, call) for number, (step, call) in enumerate(calls_by_step)]


def has_unread_calls(output: Output) -> bool:
    """Say whether an output may have made calls in a shape that is not known."""
    if output.turns:
        return any(_RAW_CALL.search(turn.text) for turn in output.turns if turn.role == ASSISTANT)
    if made_calls(output):
        return False
    nested = nested_in(output.text)
    has_names = isinstance(nested, list) and any(isinstance(each, dict) and "name" in each for each in nested)
    return has_names or may_hold_calls(nested) or _RAW_CALL.search(output.text) is not None


def first_difference(
    check: ToolCallsCheck, made: Sequence[MadeCall], expected: Sequence[ToolCall]
) -> Difference | None:
    made = [each for each in made if each.call.name in check.only or not check.only]
    expected = [each for each in expected if each.name in check.only or not check.only]
    fits = np.array(
        [
            [
                each.call.name == wanted.name and not _differing_arguments(check, each.call, wanted)
                for wanted in expected
            ]
            for each in made
        ],
        dtype=bool,
    ).reshape(len(made), len(expected))
    pairs = _pairs(fits)
    spare = [each for place, each in enumerate(made) if place not in pairs]
    lacking = [wanted for place, wanted in enumerate(expected) if place not in pairs.values()]
    for each in spare:
        if meant := [wanted for wanted in lacking if wanted.name == each.call.name]:
            rivals = (
                [other for other in spare if other.call.name == each.call.name] if check.extra else [each]
            )
            return _wrong_arguments(check, rivals, meant)
        if not check.extra:
            is_repeat = fits[made.index(each)].any()
            return _difference_at(each, "repeated" if is_repeat else "unexpected")
    if lacking:
        key = "too_few" if fits[:, expected.index(lacking[0])].any() else "never_called"
        return Difference(message(f"checks.tool_calls.{key}", call=short(lacking[0])))
    return _out_of_order(made, expected, fits) if check.order == "in_order" else None


def _pairs(fits: _Fits) -> dict[int, int]:
    """Pair as many calls as can be with an expected one each, and prefer the earliest.

    Taking the first that fits is wrong under `subset`, where one call may fit several.
    """
    from scipy.optimize import linear_sum_assignment

    calls, wanted = fits.shape
    worth = 2 * (calls + wanted) - np.arange(calls)[:, None] - np.arange(wanted)
    rows, columns = linear_sum_assignment(fits * worth, maximize=True)
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if fits[row, column]}


def _differing_arguments(check: ToolCallsCheck, call: ToolCall, wanted: ToolCall) -> list[str]:
    """Return the names that differ. Where either side is no object, an empty name stands for all."""
    given, expected = {} if call.arguments is None else call.arguments, wanted.arguments
    if check.arguments == "ignore" or expected is None:
        return []
    if not (isinstance(given, dict) and isinstance(expected, dict)):
        return [] if is_same(given, expected) else [""]
    wrong = [name for name in expected if name not in given or not is_same(given[name], expected[name])]
    return wrong + [name for name in given if name not in expected and check.arguments == "exact"]


def _wrong_arguments(
    check: ToolCallsCheck, made: Sequence[MadeCall], meant: Sequence[ToolCall]
) -> Difference:
    """Describe the wrong argument of the call that comes nearest."""
    attempts = (
        (_differing_arguments(check, each.call, wanted), each, wanted) for each in made for wanted in meant
    )
    (name, *_), each, wanted = min(attempts, key=lambda attempt: len(attempt[0]))
    given, expected = each.call.arguments or {}, wanted.arguments
    if not (isinstance(given, dict) and isinstance(expected, dict)):
        key = "not_json" if isinstance(given, str) and isinstance(expected, dict) else "other_arguments"
        return _difference_at(each, key, given=short(as_text(given)), expected=short(as_text(expected)))
    if name not in given or name not in expected:
        return _difference_at(
            each, "spare_argument" if name in given else "absent_argument", argument=short(name)
        )
    path, one, other = _innermost(name, given[name], expected[name])
    return _difference_at(
        each, "wrong_argument", argument=short(path), given=_shown(one), expected=_shown(other)
    )


def _innermost(path: str, given: object, expected: object) -> tuple[str, object, object]:
    """Find the smallest part that differs, or long values that differ at the end would be quoted alike."""
    parts: list[tuple[str, object, object]] = []
    if isinstance(given, dict) and isinstance(expected, dict) and given.keys() == expected.keys():
        parts = [(f"{path}.{key}", given[key], expected[key]) for key in expected]
    elif isinstance(given, list) and isinstance(expected, list) and len(given) == len(expected):
        parts = [(f"{path}[{place}]", each, expected[place]) for place, each in enumerate(given)]
    return next((_innermost(*part) for part in parts if not is_same(*part[1:])), (path, given, expected))


def _out_of_order(made: Sequence[MadeCall], expected: Sequence[ToolCall], fits: _Fits) -> Difference | None:
    """Find a call that came too early. Each step meets as many of the next expected calls as it can."""
    met = 0
    for _, step in groupby(range(len(made)), key=lambda place: made[place].step):
        own, start = fits[list(step)], met
        while met < len(expected) and len(_pairs(own[:, start : met + 1])) == met + 1 - start:
            met += 1
    if met == len(expected):
        return None
    return _difference_at(made[int(fits[:, met].argmax())], "too_early", earlier=short(expected[met - 1]))


def _shown(value: object) -> str:
    return short(f'"{value}"' if isinstance(value, str) else as_text(value))


def _difference_at(made: MadeCall, key: str, **values: str) -> Difference:
    about = {"number": made.number + 1, "tool": short(made.call.name), "call": short(made.call)}
    return Difference(message(f"checks.tool_calls.{key}", **about, **values), made.number)


def relevant_grades(cell: str) -> dict[str, float] | None:
    """Return the grades over 0 by id, or None where the cell is neither ids nor a mapping to grades."""
    graded = nested_in(cell)
    if isinstance(graded, list):
        graded = {name: _grade(item) for item in graded if (name := name_of(item))}
        if unnamed_item(graded):
            return None
    if not isinstance(graded, dict):
        is_broken = graded is None and cell.lstrip().startswith(("{", '["', "['"))
        return None if is_broken else dict.fromkeys(names_in_cell(cell), 1.0)
    if not all(isinstance(grade, int | float) and abs(grade) < 1e100 for grade in graded.values()):
        return None
    return {name_of(id): float(grade) for id, grade in graded.items() if grade > 0}


def _grade(item: object) -> object:
    match item:
        case {"grade": grade} | {"relevance": grade} | {"score": grade} | [_, int() | float() as grade]:
            return grade
    return 1.0


def unnamed_item(ids: Iterable[str]) -> str | None:
    """Return the paths of the first item that has no id, or several. Its JSON stands in for its id."""
    return next((paths_in(item) for id in ids if (item := nested_in(id, json_only=True))), None)


def retrieval_score(check: RetrievalCheck, retrieved: Sequence[str], grades: Mapping[str, float]) -> float:
    """Return recall, precision, MRR or nDCG at k, as trec_eval defines them. `grades` must not be empty.

    An id that comes again takes up its place, and earns nothing more.
    """
    unseen = dict(grades)
    gains = [unseen.pop(id, 0.0) for id in retrieved[: check.k]]
    places = [place for place, gain in enumerate(gains, 1) if gain]
    if not places:
        return 0.0
    match check.metric:
        case "recall":
            return len(places) / len(grades)
        case "precision":
            return len(places) / (check.k or len(retrieved))
        case "mrr":
            return 1 / places[0]
    return min(_discounted(gains) / _discounted(sorted(grades.values(), reverse=True)[: check.k]), 1.0)


def retrieval_reason(check: RetrievalCheck, retrieved: Sequence[str], grades: Mapping[str, float]) -> Text:
    first = retrieved[: check.k]
    if absent := [id for id in grades if id not in first]:
        key = "not_retrieved" if check.k is None else "not_in_first"
        return message(f"checks.retrieval.{key}", ids=listed(map(short, absent)), k=check.k)
    return message(
        "checks.retrieval.places", places=listed(map(str, sorted(first.index(id) + 1 for id in grades)))
    )


def _discounted(gains: Iterable[float]) -> float:
    return math.fsum(gain / math.log2(place + 1) for place, gain in enumerate(gains, 1))

"""The check `fields`: which fields of the expected JSON an output has right."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import zip_longest

import msgspec
import regex

from shinpan.conversations import without_thinking
from shinpan.judgments import Details, WrongField
from shinpan.messages import message
from shinpan.methods.forbidden import HIDDEN, QUOTABLE, Unquotable, forbidden_in
from shinpan.methods.matching import comparable_value, exact_json, extracted, fenced_texts, is_same
from shinpan.nested_cells import Nested, as_text
from shinpan.suite.schema import Check
from shinpan.text import Text, short

MOST_FIELDS = 500  # that one check's cases expect, with a list's items as one
_MOST_NAMED = 5  # fields in a reason
MOST_KEPT = 50  # wrong fields, and names of invented ones, in a judgment's `details`
_MOST_PAIRS = 2500  # of two lists' items, past which they are compared by position
_MOST_VALUES = 50  # of a field whose values are guarded as classes are
_CASES_TO_A_VALUE = 3  # of such a field, on average, at least
_OTHER_VALUES = "*"

_ABSENT = object()
_IN_THE_WAY = object()  # the output has no JSON, or a value of another kind where this one's parent should be
_PLAIN_KEY = regex.compile(r'[^\s.\[\]"*=]+(?: [^\s.\[\]"*=]+)*')
_JSON = msgspec.json.Encoder(decimal_format="number")

_Path = tuple[str | int, ...]
_Value = tuple[bool, object]  # whether it is true or false, since those equal 1 and 0, and the value
GuardedValues = Mapping[str, Mapping[_Value, str]]  # by field, what each of its values is called


@dataclass(frozen=True, slots=True)
class _Field:
    path: _Path
    expected: object
    given: object
    is_right: bool


@dataclass(frozen=True)
class FieldsFound:
    score: float
    failures: list[Text]
    details: Details


def compare_fields(
    check: Check,
    reply: str | None,
    cell: str,
    values: GuardedValues | None = None,
    forbidding: Sequence[Check] = (),
    of_reply: Unquotable = QUOTABLE,
) -> FieldsFound:
    """Score the right fields as a share of those expected or invented. With no `reply`, all are wrong."""
    expected = expected_json(cell)
    text = reply if reply is None or check.extract is None else extracted(check.extract, reply)
    given = None if text is None else json_in(text, type(expected))
    is_read = type(given) is type(expected)
    found = list(_compared((), expected, given if is_read else _IN_THE_WAY, Decimal(str(check.tolerance))))
    if of_reply.checks or forbidding:
        found = [_with_keys_hidden(each, forbidding, of_reply) for each in found]
    of_cell = Unquotable.of(forbidding, [cell])
    wrong = [each for each in found if not each.is_right]
    names = [_name(each.path, each.expected) for each in found]
    asked = dict.fromkeys(
        name for name, each in zip(names, found, strict=True) if each.expected is not _ABSENT
    )
    counts, right = Counter(names), Counter(n for n, each in zip(names, found, strict=True) if each.is_right)
    details = Details(
        fields={name: round(right[name] / counts[name], 10) for name in asked},
        field_values=_right_by_value(zip(names, found, strict=True), values or {}) or None,
        invented_fields=tuple(short(name) for name in counts if name not in asked)[:MOST_KEPT],
        wrong_fields=tuple(_wrong_field(each, of_cell, of_reply) for each in wrong[:MOST_KEPT])
        if is_read
        else (),
    )
    if not is_read:
        is_cut_off = given is None and text and text.count("{") > text.count("}")
        key = "cut_off" if is_cut_off else "no_object" if isinstance(expected, dict) else "no_list"
        return FieldsFound(0.0, [message(f"classes.check.{key}")], details)
    failures = list(map(_failure, details.wrong_fields[:_MOST_NAMED]))
    if len(wrong) > _MOST_NAMED:
        failures.append(message("classes.check.more_fields", count=len(wrong) - _MOST_NAMED))
    return FieldsFound(1 - len(wrong) / max(len(found), 1), failures, details)


def expected_json(cell: str) -> Nested | None:
    """Return the object or list that fills a cell, or a code fence in it."""
    found = exact_json(cell)
    return _only_fenced(cell) if found is None else found


def field_names(cell: str, values: GuardedValues | None = None, forbidding: Sequence[Check] = ()) -> set[str]:
    """Name the fields that a cell expects, and those of its `values` that are guarded."""
    named = [
        (_name(_allowed(path, forbidding), each), each) for path, each in _leaves((), expected_json(cell))
    ]
    guarded = ((name, _called(values or {}, name, value)) for name, value in named)
    return {name for name, _ in named} | {value_part(name, called) for name, called in guarded if called}


def value_part(field: str, value: str) -> str:
    return f"{field} = {value}"


def guarded_values(cells_by_case: Iterable[Collection[str]], forbidding: Sequence[Check]) -> GuardedValues:
    """Find the fields that have few values. Each is a classifier, whose accuracy hides a rare value."""
    counts, spellings = defaultdict[str, Counter[_Value]](Counter), dict[_Value, object]()
    for cells in cells_by_case:
        leaves = (leaf for cell in cells for leaf in _leaves((), expected_json(cell)))
        own = {(_name(path, each), _value(each)): each for path, each in leaves if not _is_empty(each)}
        for (name, value), written in own.items():
            if len(counts[name]) <= _MOST_VALUES:
                counts[name][value] += 1
                spellings.setdefault(value, written)
    found, room = {}, MOST_FIELDS
    for name, seen in sorted(counts.items(), key=lambda each: (len(each[1]), each[0])):
        if 1 < len(seen) <= min(_MOST_VALUES, seen.total() / _CASES_TO_A_VALUE, room):
            room -= len(seen)
            # Several values that each come once are free text, and one slip in those is no lost class.
            alone = {value for value, count in seen.items() if count == 1}
            called = {value: _JSON.encode(spellings[value]).decode() for value in seen}
            unfit = {
                value
                for value, text in called.items()
                if short(text) != text
                or forbidden_in(forbidding, [str(spellings[value]), value_part(name, text)])
            }
            found[name] = {
                value: _OTHER_VALUES if (value in alone and len(alone) > 1) or value in unfit else text
                for value, text in called.items()
            }
    return found


def _value(expected: object) -> _Value:
    return isinstance(expected, bool), comparable_value(expected)


def _is_empty(expected: object) -> bool:
    return expected in (None, "", [], {})


def _called(values: GuardedValues, name: str, expected: object) -> str | None:
    return values[name].get(_value(expected)) if name in values else None


def _right_by_value(
    found: Iterable[tuple[str, _Field]], values: GuardedValues
) -> dict[str, dict[str, float]]:
    marks: dict[str, dict[str, list[bool]]] = {}
    for name, each in found:
        if called := _called(values, name, each.expected):
            marks.setdefault(name, {}).setdefault(called, []).append(each.is_right)
    return {
        name: {called: round(sum(right) / len(right), 10) for called, right in own.items()}
        for name, own in marks.items()
    }


def json_in(reply: str, kind: type) -> Nested | None:
    """Return an output's JSON: all of it, its one fenced block, or what a sentence or two stand around."""
    text = reply if exact_json(reply) is not None else without_thinking(reply)
    if (found := expected_json(text)) is not None:
        return found
    # From the first bracket to the last, so that of two objects, or of a broken one, no part is taken.
    start, end = ("[", "]") if kind is list else ("{", "}")
    return exact_json(text[max(text.find(start), 0) : text.rfind(end) + 1])


def _only_fenced(text: str) -> Nested | None:
    found = [each for each in map(exact_json, fenced_texts(text)) if each is not None]
    return found[0] if found and all(each == found[0] for each in found) else None


def _compared(path: _Path, expected: object, given: object, tolerance: Decimal) -> Iterator[_Field]:
    """Yield every expected or invented field. Null is the same as absent."""
    if expected is _ABSENT:
        yield from (_Field(at, _ABSENT, each, False) for at, each in _leaves(path, given) if each is not None)
    elif isinstance(expected, dict) and isinstance(given, dict) and (expected or not path):
        for key in expected | given:
            yield from _compared((*path, key), expected.get(key, _ABSENT), given.get(key, _ABSENT), tolerance)
    elif isinstance(expected, list) and isinstance(given, list) and (expected or not path):
        for place, wanted, item in _aligned(expected, given, tolerance):
            yield from _compared((*path, place), wanted, item, tolerance)
    elif isinstance(expected, dict | list) and (expected or not path):
        is_absent = given is None or given is _ABSENT
        for at, each in _leaves(path, expected):
            yield _Field(at, each, _ABSENT, is_absent and each is None)
    else:
        value = None if given is _ABSENT else comparable_value(given)
        yield _Field(path, expected, given, is_same(value, comparable_value(expected), tolerance))


def _leaves(path: _Path, value: object) -> Iterator[tuple[_Path, object]]:
    """Yield each value that holds no other. An empty list or object is one, unless it is the whole."""
    if isinstance(value, dict | list) and (value or not path):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves((*path, key), each)
    else:
        yield path, value


def _aligned(
    expected: list[object], given: list[object], tolerance: Decimal
) -> Iterator[tuple[int, object, object]]:
    """Pair two lists' items in their order, so that one left out does not make all after it wrong."""
    is_large = len(expected) * len(given) > _MOST_PAIRS
    if is_large or is_same(comparable_value(given), comparable_value(expected), tolerance):
        yield from ((at, *pair) for at, pair in enumerate(zip_longest(expected, given, fillvalue=_ABSENT)))
        return
    wanted, items = ([_content(each) for each in side] for side in (expected, given))
    # The most that the rest of each list can share. Any pair is worth a little, as one fault and not two.
    best = [[0.0] * (len(items) + 1) for _ in range(len(wanted) + 1)]

    def paired(row: int, column: int) -> float:
        return best[row + 1][column + 1] + len(wanted[row] & items[column]) + 1 / 64

    for row in reversed(range(len(wanted))):
        for column in reversed(range(len(items))):
            best[row][column] = max(paired(row, column), best[row + 1][column], best[row][column + 1])
    row = column = 0
    while row < len(wanted) or column < len(items):
        if row < len(wanted) and column < len(items) and best[row][column] == paired(row, column):
            yield row, expected[row], given[column]
            row, column = row + 1, column + 1
        elif row < len(wanted) and (column == len(items) or best[row][column] == best[row + 1][column]):
            yield row, expected[row], _ABSENT
            row += 1
        else:
            yield column, _ABSENT, given[column]
            column += 1


def _content(item: object) -> set[tuple[_Path, object]]:
    leaves = _leaves((), comparable_value(item))
    return {
        (at, str(each) if isinstance(each, dict | list | bool) else each)
        for at, each in leaves
        if each is not None
    }


def _name(path: _Path, expected: object) -> str:
    """Name a field whatever its place in a list: `items[].price`, and `tags` for each of the tags.

    Where it should be empty it has another name, or a field that is mostly null could be lost unseen.
    """
    name = _written(path, numbered=False).removesuffix("[]") or "[]"
    return value_part(name, _JSON.encode(expected).decode()) if _is_empty(expected) else name


def _written(path: _Path, *, numbered: bool = True) -> str:
    """Write a path. A key such as "a.b" is quoted, or it could not be told from a nested one."""
    steps = (
        f"[{step if numbered else ''}]"
        if isinstance(step, int)
        else "." + (step if _PLAIN_KEY.fullmatch(step) else as_text([step])[1:-1])
        for step in path
    )
    return "".join(steps).removeprefix(".")


def _allowed(path: _Path, forbidding: Sequence[Check]) -> _Path:
    return tuple(
        HIDDEN if isinstance(step, str) and forbidden_in(forbidding, [step]) else step for step in path
    )


def _with_keys_hidden(field: _Field, forbidding: Sequence[Check], of_reply: Unquotable) -> _Field:
    """Hide the forbidden keys. An expected field's name is the same in every output, whatever that holds."""
    path = _allowed(field.path, forbidding)
    if field.expected is _ABSENT:
        path = tuple(HIDDEN if isinstance(step, str) and of_reply.hides_name(step) else step for step in path)
    return replace(field, path=path)


def _wrong_field(field: _Field, of_cell: Unquotable, of_reply: Unquotable) -> WrongField:
    def quoted(value: object, source: Unquotable) -> str | None:
        if value is _ABSENT:
            return None
        text = _JSON.encode(value).decode()
        return HIDDEN if source.hides(text) else short(text)

    return WrongField(
        short(_written(field.path)), quoted(field.expected, of_cell), quoted(field.given, of_reply)
    )


def _failure(field: WrongField) -> Text:
    key = "invents" if field.expected is None else "lacks" if field.given is None else "differs"
    return message(f"classes.check.{key}", path=field.path, given=field.given, expected=field.expected)

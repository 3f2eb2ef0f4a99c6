"""`tool_calls`: an agent's calls against those that its case expects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from shinpan.cases import Output, ToolCall
from shinpan.messages import message
from shinpan.methods.checks.expected_text import is_same
from shinpan.nested_cells import as_text, names_in_cell, nested_in
from shinpan.suite.criteria import ToolCallsCheck
from shinpan.text import Text, short
from shinpan.trajectory import UnknownShape, call_in, conversation_in, may_hold_calls, turns_of

_A_NAME = re.compile(r"[\w.:/-]+")
# What open models write for a call, where no server has parsed it.
_RAW_CALL = re.compile(r"<tool_call>|<function=|\[TOOL_CALLS\]|<\|python_tag\|>")

Fits = NDArray[np.bool]  # for each call that was made, which expected ones it would meet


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
    """From a list of calls or of names, or from a whole conversation. None where it is none of those."""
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
    """An output that is only a list of calls made them one by one. Any other plain text made none."""
    steps = [turn.calls for turn in output.turns]
    if not steps and (nested := nested_in(output.text)):
        calls = list(map(call_in, nested if isinstance(nested, list) else [nested]))
        steps = [(call,) for call in calls if call and None not in calls]
    calls_by_step = [(step, call) for step, calls_at_once in enumerate(steps) for call in calls_at_once]
    return [MadeCall(number, step, call) for number, (step, call) in enumerate(calls_by_step)]


def has_unread_calls(output: Output) -> bool:
    """Say whether an output that is no conversation may have made calls, in a shape that is not known."""
    if output.turns or made_calls(output):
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
                each.call.name == wanted.name and not _differing(check, each.call, wanted)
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
            return _about(each, "repeated" if is_repeat else "unexpected")
    if lacking:
        key = "too_few" if fits[:, expected.index(lacking[0])].any() else "never_called"
        return Difference(message(f"checks.tool_calls.{key}", call=short(lacking[0])))
    return _out_of_order(made, expected, fits) if check.order == "in_order" else None


def _pairs(fits: Fits) -> dict[int, int]:
    """As many calls as can be, each with an expected one of its own, and of those the earliest.

    Taking the first that fits is wrong under `subset`, where one call may fit several.
    """
    from scipy.optimize import linear_sum_assignment

    calls, wanted = fits.shape
    worth = 2 * (calls + wanted) - np.arange(calls)[:, None] - np.arange(wanted)
    rows, columns = linear_sum_assignment(fits * worth, maximize=True)
    return {int(row): int(column) for row, column in zip(rows, columns, strict=True) if fits[row, column]}


def _differing(check: ToolCallsCheck, call: ToolCall, wanted: ToolCall) -> list[str]:
    """The arguments that differ. Where either side's are no object, an empty name stands for all."""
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
    """Of the call that comes nearest."""
    attempts = ((_differing(check, each.call, wanted), each, wanted) for each in made for wanted in meant)
    (name, *_), each, wanted = min(attempts, key=lambda attempt: len(attempt[0]))
    given, expected = each.call.arguments or {}, wanted.arguments
    if not (isinstance(given, dict) and isinstance(expected, dict)):
        key = "not_json" if isinstance(given, str) and isinstance(expected, dict) else "other_arguments"
        return _about(each, key, given=short(as_text(given)), expected=short(as_text(expected)))
    if name not in given or name not in expected:
        return _about(each, "spare_argument" if name in given else "absent_argument", argument=short(name))
    path, one, other = _innermost(name, given[name], expected[name])
    return _about(each, "wrong_argument", argument=short(path), given=_shown(one), expected=_shown(other))


def _innermost(path: str, given: object, expected: object) -> tuple[str, object, object]:
    """Or two long values that differ only at the end would be quoted alike."""
    parts: list[tuple[str, object, object]] = []
    if isinstance(given, dict) and isinstance(expected, dict) and given.keys() == expected.keys():
        parts = [(f"{path}.{key}", given[key], expected[key]) for key in expected]
    elif isinstance(given, list) and isinstance(expected, list) and len(given) == len(expected):
        parts = [(f"{path}[{place}]", each, expected[place]) for place, each in enumerate(given)]
    return next((_innermost(*part) for part in parts if not is_same(*part[1:])), (path, given, expected))


def _out_of_order(made: Sequence[MadeCall], expected: Sequence[ToolCall], fits: Fits) -> Difference | None:
    """Each step meets as many of the next expected calls as it can. All of them are known to be made."""
    met = 0
    for _, step in groupby(range(len(made)), key=lambda place: made[place].step):
        own, start = fits[list(step)], met
        while met < len(expected) and len(_pairs(own[:, start : met + 1])) == met + 1 - start:
            met += 1
    if met == len(expected):
        return None
    return _about(made[int(fits[:, met].argmax())], "too_early", earlier=short(expected[met - 1]))


def _shown(value: object) -> str:
    return short(f'"{value}"' if isinstance(value, str) else as_text(value))


def _about(made: MadeCall, key: str, **values: str) -> Difference:
    about = {"number": made.number + 1, "tool": short(made.call.name), "call": short(made.call)}
    return Difference(message(f"checks.tool_calls.{key}", **about, **values), made.number)

"""Inspect's reducers, which make one score of a sample's epochs."""

import math
import re
import statistics
from collections.abc import Callable, Sequence

from shinpan.data.table_errors import TableError

MEAN = "mean"


def _majority(values: Sequence[float]) -> float | None:
    commonest = statistics.mode(values)
    return commonest if 2 * values.count(commonest) > len(values) else None


_OF_VALUES: dict[str, Callable[[Sequence[float]], float | None]] = {
    "max": max,
    "median": statistics.median,
    "mode": statistics.mode,
    "majority": _majority,
}
# Of how many epochs were right, how many there were, and the k in the reducer's name.
_OF_COUNTS: dict[str, Callable[[int, int, int], float | None]] = {
    "at_least": lambda right, all, k: float(right >= k),
    "pass_at": lambda right, all, k: 1 - math.comb(all - right, k) / math.comb(all, k) if k <= all else None,
    "pass_k": lambda right, all, k: math.comb(right, k) / math.comb(all, k) if k <= all else None,
}


def reduced(reducer: str, epochs: Sequence[object], logged: object) -> object:
    """The log's own value comes first: it follows a custom reducer, and a reducer's arguments.

    Where an epoch has no score the sample has none, unless no score of that epoch would have changed it.
    """
    known = [value for value in epochs if isinstance(value, float)]
    if logged is not None and None not in epochs:
        return logged
    if len(known) == len(epochs):
        return _computed(reducer, known)
    if not known or not _is_built_in(reducer) or not all(0 <= value <= 1 for value in known):
        return None
    least, most = (
        _computed(reducer, [value if isinstance(value, float) else end for value in epochs])
        for end in (0.0, 1.0)
    )
    return least if least == most and logged in (None, least) else None


def _parts(reducer: str) -> tuple[str, str]:
    """`inspect_ai/pass_at_2` as pass_at and 2."""
    name, *k = re.split(r"_(\d{1,6})$", reducer.removeprefix("inspect_ai/"))
    return name, "".join(k)


def _is_built_in(reducer: str) -> bool:
    name, k = _parts(reducer)
    return name in (_OF_COUNTS if k else _OF_VALUES)


def _computed(reducer: str, values: Sequence[float]) -> float | None:
    if not _is_built_in(reducer):
        raise TableError(
            f"its epochs are reduced by '{reducer}', and the log does not hold the reduced scores. "
            "Run `inspect score` on the log, or use one of Inspect's own reducers."
        )
    name, k = _parts(reducer)
    if not k:
        return _OF_VALUES[name](values)
    return _OF_COUNTS[name](sum(value >= 1 for value in values), len(values), int(k))

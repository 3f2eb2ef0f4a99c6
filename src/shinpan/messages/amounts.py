"""Figures as they are written, in sentences and in tables."""

import math
from collections.abc import Iterable, Sequence

_UNITS = {"latency": "{} s", "cost": "${}"}
_MOST_FURTHER_DECIMALS = 4


def amount(measure: str, value: float | None) -> str:
    """About three digits, never with an exponent."""
    if value is None or math.isinf(value):
        return times(value)
    decimals = min(max(2 - math.floor(math.log10(value)), 0), 9) if value > 1e-12 else 0
    return _UNITS.get(measure, "{}").format(f"{value:,.{decimals}f}")


def times(ratio: float | None, decimals: int = 2) -> str:
    return "-" if ratio is None else "∞" if math.isinf(ratio) else f"{ratio:,.{decimals}f}"


def decimals_of(scale: Sequence[float]) -> int:
    """About three digits of the scale."""
    span = scale[1] - scale[0]
    return 1 if span >= 50 else 2 if span >= 2 else 3


def decimals_apart(least: int, values: Iterable[float | None], marks: Iterable[float]) -> int:
    """Enough decimals that no value is rounded onto a mark, such as zero or the margin, which it is off."""
    lines = list(marks)
    pairs = [
        (value, mark) for value in values if value is not None for mark in lines if abs(value - mark) > 1e-9
    ]
    enough = (
        decimals
        for decimals in range(least, least + _MOST_FURTHER_DECIMALS)
        if all(round(value, decimals) != round(mark, decimals) for value, mark in pairs)
    )
    return next(enough, least + _MOST_FURTHER_DECIMALS)

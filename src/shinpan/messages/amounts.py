"""Measures and their ratios as they are written, in sentences and in tables."""

import math

_UNITS = {"latency": "{} s", "cost": "${}"}


def amount(measure: str, value: float | None) -> str:
    """About three digits, never with an exponent."""
    if value is None or math.isinf(value):
        return times(value)
    decimals = min(max(2 - math.floor(math.log10(value)), 0), 9) if value > 1e-12 else 0
    return _UNITS.get(measure, "{}").format(f"{value:,.{decimals}f}")


def times(ratio: float | None) -> str:
    return "-" if ratio is None else "∞" if math.isinf(ratio) else f"{ratio:,.2f}"

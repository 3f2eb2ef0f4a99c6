"""Numbers and untrusted text, as every report writes them."""

from collections.abc import Callable

from shinpan.result import Interval
from shinpan.text import printable

UNKNOWN = "-"
Style = Callable[[float | None], str]


def one_line(text: str, limit: int = 2000) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z.2f}"


def fine(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z.3f}"


def signed(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:+z.2f}"


def percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:z.1%}"


def points(value: float | None) -> str:
    """A difference between two shares."""
    return UNKNOWN if value is None else f"{value:+z.1%}"


def count(value: float | None) -> str:
    """A count, which averaging over repeats may have made fractional."""
    return UNKNOWN if value is None else f"{value:z,.2f}".rstrip("0").rstrip(".")


def p_value(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    return f"${dollars:,.4f}" if 0 < abs(dollars) < 0.1 else f"${dollars:,.2f}"


def interval(bounds: Interval | None, style: Style = number) -> str:
    return UNKNOWN if bounds is None else f"[{style(bounds[0])}, {style(bounds[1])}]"

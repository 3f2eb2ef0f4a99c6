"""Numbers and untrusted text, as every report writes them."""

from shinpan.figure_styles import Style
from shinpan.result import Interval
from shinpan.text import printable

UNKNOWN = "-"


def one_line(text: str, limit: int = 2000) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _style(spec: str) -> Style:
    return lambda value: UNKNOWN if value is None else format(value, spec)


number, fine, signed = _style("z.2f"), _style("z.3f"), _style("+z.2f")
percent = _style("z.1%")
points = _style("+z.1%")  # a difference between two shares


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

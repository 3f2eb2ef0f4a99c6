"""Names and figures beside the rows of a plot."""

import re
from itertools import accumulate

from icu4py.breakers import LineBreaker
from matplotlib.axes import Axes
from rich.cells import cell_len, chop_cells

from shinpan.reports import display

MAX_ROWS = 40  # in one plot; the tables have them all
_LINE_CELLS = 30
NAME_WIDTH, FIGURES_WIDTH = 240, 290  # pixels beside a wide plot


def shortened(text: str, cells: int) -> str:
    """Shortened in the middle, since names that begin alike often differ at the end."""
    line, half = display.one_line(text), cells // 2 - 1
    if cell_len(line) <= cells:
        return line
    return f"{chop_cells(line, half)[0]}…{chop_cells(line[::-1], half)[0][::-1]}"


def write(axes: Axes, text: str, side: int, row: float, shift: tuple[float, float], **style: object) -> None:
    """Text at the left (0) or right (1) edge of the axes, shifted by pixels."""
    place = (side, row)
    axes.annotate(text, place, shift, axes.get_yaxis_transform(), "offset points", va="center").set(**style)


def write_name(axes: Axes, name: str, row: int, wide: bool) -> None:
    """Beside the row on up to two lines, or above it."""
    lines = _in_two(shortened(name, 58), _LINE_CELLS) if wide else [shortened(name, 40)]
    write(axes, "\n".join(lines), 0, row, (-NAME_WIDTH, 0) if wide else (-10, 20), weight="bold")


def _in_two(name: str, cells: int) -> list[str]:
    """Broken between words, or else after a separator, unless one word fills a line."""
    if cell_len(name) <= cells:
        return [name]
    first = chop_cells(name, cells)[0]
    ends = accumulate(
        len(part) for word in LineBreaker(name, "ja") for part in re.split(r"(?<=[_/:.])", word)
    )
    end = max((end for end in ends if 0 < end <= len(first)), default=len(first))
    return [name[:end].rstrip(), shortened(name[end:], cells + 2)]

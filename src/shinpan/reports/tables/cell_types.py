"""What a table's cell can be beside plain text: a numeral, a badge, or an interval to draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from shinpan.figure_styles import Style
from shinpan.reports.display import interval
from shinpan.result import Interval

GLYPHS = "·━●│┊"  # of an interval in text: the blank, the line, the point, no change and the margin

Tone = Literal["good", "bad", "doubt", "plain"]
TONES: dict[str | None, Tone] = {  # of a decision, an outcome or a judge's fitness
    **dict.fromkeys(("pass", "better", "met", "kept", "fit"), "good"),
    **dict.fromkeys(("fail", "worse", "missed", "broken", "unfit"), "bad"),
    **dict.fromkeys(("inconclusive", "invalid", "unassessed", "fit_with_remedies"), "doubt"),
    **dict.fromkeys((None, "within_margin", "unproven"), "plain"),
}


class Numeral(str):
    """A cell that is aligned to the right and never wrapped."""


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone
    decides: bool = True  # otherwise it gets an asterisk, which a note explains

    def __str__(self) -> str:
        return self.text if self.decides else f"{self.text} *"


@dataclass(frozen=True)
class Bar:
    """An interval to draw. Every place is a share of the cell's width, from the left."""

    low: float
    point: float
    high: float
    tone: Tone = "plain"
    zero: float | None = None
    margin: float | None = None

    def drawn(self, glyphs: str = GLYPHS, width: int = 17) -> str:
        blank, line, point, zero, margin = list(glyphs)

        def column(place: float) -> int:
            return round(place * (width - 1))

        cells = [line if column(self.low) <= at <= column(self.high) else blank for at in range(width)]
        for place, glyph in ((self.margin, margin), (self.zero, zero), (self.point, point)):
            if place is not None:
                cells[column(place)] = glyph
        return "".join(cells)


Cell = str | Badge | Bar
Row = Mapping[str, Cell | None]  # by column; a column with no cell in any row is left out


def numeral(value: float | None, style: Style) -> Numeral | None:
    """A cell for a figure that may not apply."""
    return None if value is None else Numeral(style(value))


def numerals(style: Style, **by_column: float | None) -> Row:
    return {column: numeral(value, style) for column, value in by_column.items()}


def estimate_cells(column: str, value: float | None, bounds: Interval | None, style: Style) -> Row:
    return {column: Numeral(style(value)), "interval": Numeral(interval(bounds, style))}

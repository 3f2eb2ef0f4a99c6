"""A table of finished text, which the terminal, Markdown and HTML each draw in their own way."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from shinpan.reports.display import Style, interval
from shinpan.reports.interface_words import Words
from shinpan.result import Interval

GLYPHS = "·━●│┊"  # of an interval in text: the blank, the line, the point, no change and the margin

Tone = Literal["good", "bad", "doubt", "plain"]
TONES: dict[str | None, Tone] = {  # of a decision, an outcome or a judge's fitness
    **dict.fromkeys(("pass", "better", "fit"), "good"),
    **dict.fromkeys(("fail", "worse", "unfit"), "bad"),
    **dict.fromkeys(("inconclusive", "invalid", "fit_with_remedies"), "doubt"),
    **dict.fromkeys((None, "within_margin", "unproven"), "plain"),
}


class Numeral(str):
    """A cell that is aligned to the right and never wrapped."""


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone

    def __str__(self) -> str:
        return self.text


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
Cells = dict[str, Cell | None]  # part of a row


@dataclass(frozen=True)
class Table:
    title: str
    headings: Mapping[str, str]  # by column
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()

    def cells(self) -> list[list[Cell]]:
        return [[row.get(column) or "" for column in self.headings] for row in self.rows]

    def holds(self, column: str, kind: type) -> bool:
        return any(isinstance(row.get(column), kind) for row in self.rows)

    def without(self, *columns: str) -> Self:
        kept = {column: heading for column, heading in self.headings.items() if column not in columns}
        return replace(self, headings=kept)

    def first(self, limit: int, say: Words) -> Self:
        if len(self.rows) <= limit:
            return self
        note = say("note.more_rows", count=len(self.rows) - limit)
        return replace(self, rows=self.rows[:limit], notes=(*self.notes, note))


def tabulate(say: Words, title: str, rows: Iterable[Row], *notes: str) -> list[Table]:
    """One table, or none when there are no rows. Columns are headed from the `column` words."""
    kept = tuple(rows)
    columns = dict.fromkeys(column for row in kept for column in row)
    used = [column for column in columns if any(row.get(column) is not None for row in kept)]
    headings = {column: say.name("column", column) for column in used}
    return [Table(title, headings, kept, notes)] if kept else []


Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def numeral(value: float | None, style: Style) -> Numeral | None:
    """A cell for a figure that may not apply."""
    return None if value is None else Numeral(style(value))


def numerals(style: Style, **by_column: float | None) -> Cells:
    return {column: numeral(value, style) for column, value in by_column.items()}


def estimate_cells(column: str, value: float | None, bounds: Interval | None, style: Style) -> Cells:
    return {column: Numeral(style(value)), "interval": Numeral(interval(bounds, style))}

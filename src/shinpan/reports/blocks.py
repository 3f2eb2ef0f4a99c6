"""What a report is made of. `terminal`, `markdown` and `html` draw these blocks, and know no report.

The text in a block is finished and plain. Each renderer escapes it for its own medium.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from shinpan.reports.words import Words, interval
from shinpan.result import Interval, Style

Medium = Literal["terminal", "markdown", "page", "notebook"]

Tone = Literal["good", "bad", "doubt", "plain"]
TONES: dict[str | None, Tone] = {  # of a decision, an outcome or a judge's fitness
    **dict.fromkeys(("pass", "better", "met", "kept", "fit"), "good"),
    **dict.fromkeys(("fail", "worse", "missed", "broken", "unfit"), "bad"),
    **dict.fromkeys(("inconclusive", "invalid", "unassessed", "fit_with_remedies"), "doubt"),
    **dict.fromkeys((None, "within_margin", "unproven"), "plain"),
}
GLYPHS = "·━●│┊"  # of an interval in text: the blank, the line, the point, no change and the margin


@dataclass(frozen=True)
class Report:
    say: Words
    blocks: Sequence["Block"]
    name: str = ""  # of what it is about, such as a suite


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


@dataclass(frozen=True)
class Table:
    title: str
    headings: Mapping[str, str]  # by column
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    shows_title: bool = True
    explains_bars: bool = False  # each medium then says how it draws no change and the margin
    wide_only: tuple[str, ...] = ()  # columns that only a wide terminal shows
    expendable: tuple[tuple[str, ...], ...] = ()  # columns that a terminal gives up in turn, until it fits

    def cells(self) -> list[list[Cell]]:
        return [[row.get(column) or "" for column in self.headings] for row in self.rows]

    def holds(self, column: str, kind: type) -> bool:
        return any(isinstance(row.get(column), kind) for row in self.rows)

    def needs_bar_legend(self) -> bool:
        cells = (cell for cells in self.cells() for cell in cells)
        return self.explains_bars and any(isinstance(cell, Bar) and cell.zero is not None for cell in cells)

    def without(self, *columns: str) -> Self:
        kept = {column: heading for column, heading in self.headings.items() if column not in columns}
        return replace(self, headings=kept)

    def first(self, limit: int, say: Words, note_key: str = "note.more_rows") -> Self:
        if len(self.rows) <= limit:
            return self
        note = say(note_key, count=len(self.rows) - limit)
        return replace(self, rows=self.rows[:limit], notes=(*self.notes, note))


def tabulate(say: Words, title: str, rows: Iterable[Row], *notes: str) -> list[Table]:
    """One table, or none when there are no rows. Columns are headed from the `column` words."""
    kept = tuple(rows)
    columns = dict.fromkeys(column for row in kept for column in row)
    used = [column for column in columns if any(row.get(column) is not None for row in kept)]
    headings = {column: say.name("column", column) for column in used}
    return [Table(title, headings, kept, notes)] if kept else []


@dataclass(frozen=True)
class Headline:
    """What a report comes to, in one sentence."""

    text: str
    badge: Badge | None = None
    icon: str = ""  # stands for the badge's colour in Markdown
    beside_badge: str = ""  # on a page
    tone: Tone | None = None  # of the sentence itself


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Bullets:
    """A list of sentences. With no items, its title is left out too."""

    title: str
    items: Sequence[str]
    mark: str = "-"
    tone: Tone | None = None


@dataclass(frozen=True)
class Note:
    """Small print about the block before it."""

    text: str


@dataclass(frozen=True)
class Footer:
    """Small print about the whole report."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Entries:
    """A list for a terminal. Each entry has a line, and may have a second under it: a label and its text."""

    title: str
    entries: Sequence[Sequence[tuple[str, str]]]
    wraps: bool  # otherwise each line is cut at the terminal's edge


@dataclass(frozen=True)
class Verbatim:
    """Text that a terminal prints as it is, with its own line breaks."""

    text: str


@dataclass(frozen=True)
class OneScreen:
    """Versions of the same blocks, the longest first. A terminal prints the first that fits on a screen."""

    versions: Sequence[Sequence["Block"]]


@dataclass(frozen=True)
class Group:
    """Blocks that are set together."""

    layout: Literal["folded"]
    title: str
    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Only:
    """Blocks that are for some media, and not for the others."""

    media: Sequence[Medium]
    blocks: Sequence["Block"]


Block = Headline | Heading | Bullets | Table | Note | Footer | Entries | Verbatim | OneScreen | Group | Only


def warning_list(warnings: Sequence[str], say: Words) -> Bullets:
    return Bullets(say("title.warnings"), warnings, "!", "doubt")


def blocks_for(medium: Medium, blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield the blocks that this medium shows."""
    for block in blocks:
        if not isinstance(block, Only):
            yield block
        elif medium in block.media:
            yield from blocks_for(medium, block.blocks)


Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

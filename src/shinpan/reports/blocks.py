"""What a report is made of. `terminal`, `markdown` and `html` draw these blocks, and know no report.

The text in a block is finished and plain. Each renderer escapes it for its own medium.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from shinpan.reports.words import Words, interval
from shinpan.result import Interval, Style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Medium = Literal["terminal", "markdown", "page", "notebook"]
Tone = Literal["good", "bad", "doubt", "plain"]
TONES: dict[str | None, Tone] = {  # of a decision, an outcome or a judge's fitness
    **dict.fromkeys(("pass", "better", "met", "kept", "fit"), "good"),
    **dict.fromkeys(("fail", "worse", "missed", "broken", "unfit"), "bad"),
    **dict.fromkeys(("inconclusive", "invalid", "unassessed", "fit_with_remedies"), "doubt"),
    **dict.fromkeys((None, "within_margin", "unproven"), "plain"),
}
GLYPHS = "·━●│┊"  # of an interval in text: the blank, the line, the point, no change and the margin

# Matplotlib wants real colours, so a plot uses these stand-ins for the CSS variables of the page's theme.
SERIES = [f"series-{place}" for place in range(1, 7)]
_THEME = ["ink", "muted", "line", "card", "accent", "good", "bad", "doubt", "plain", "bad-soft", "good-soft"]
COLOUR = {name: f"#0000{place:02x}" for place, name in enumerate([*_THEME, *SERIES], start=1)}


class Report(Struct, frozen=True):
    say: Words
    blocks: Sequence["Block"]
    name: str = ""  # of what it is about, such as a suite
    title: str = ""  # of its page, where that is more than the name
    links: Mapping[str, str] = {}  # in its page's header, by the id that each leads to


class Numeral(str):
    """A cell that is aligned to the right and never wrapped."""


class Link(str):
    """A cell that leads somewhere on a page. The other media print its text."""

    address: str

    def __new__(cls, text: str, address: str) -> Self:
        link = super().__new__(cls, text)
        link.address = address
        return link


class Badge(Struct, frozen=True):
    text: str
    tone: Tone
    decides: bool = True  # otherwise it gets an asterisk, which a note explains

    def __str__(self) -> str:
        return self.text if self.decides else f"{self.text} *"


class Bar(Struct, frozen=True):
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
    """Return a cell for a figure, or none where it does not apply."""
    return None if value is None else Numeral(style(value))


def numerals(style: Style, **by_column: float | None) -> Row:
    return {column: numeral(value, style) for column, value in by_column.items()}


def estimate_cells(column: str, value: float | None, bounds: Interval | None, style: Style) -> Row:
    return {column: Numeral(style(value)), "interval": Numeral(interval(bounds, style))}


def outcome_badge(outcome: str, say: Words, decides: bool = True) -> Badge:
    return Badge(say(f"outcome.{outcome}"), TONES.get(outcome, "plain"), decides)


class Table(Struct, frozen=True):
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
    """Return one table, or none if there are no rows. Its headings come from the `column` words."""
    kept = tuple(rows)
    columns = dict.fromkeys(column for row in kept for column in row)
    used = [column for column in columns if any(row.get(column) is not None for row in kept)]
    headings = {column: say.name("column", column) for column in used}
    return [Table(title, headings, kept, notes)] if kept else []


class Headline(Struct, frozen=True):
    """What a report comes to, in one sentence."""

    text: str
    badge: Badge | None = None
    icon: str = ""  # stands for the badge's colour in Markdown
    beside_badge: str = ""  # on a page
    tone: Tone | None = None  # of the sentence itself


class Heading(Struct, frozen=True):
    text: str


class Subheading(Struct, frozen=True):
    text: str


class Bullets(Struct, frozen=True):
    """A list of sentences. With no items, its title is left out too."""

    title: str
    items: Sequence[str]
    mark: str = "-"
    tone: Tone | None = None


class Note(Struct, frozen=True):
    """Small print about the block before it."""

    text: str


class Footer(Struct, frozen=True):
    """Small print about the whole report."""

    lines: Sequence[str]


class Entries(Struct, frozen=True):
    """A list for a terminal. Each entry has a line, and may have more under it: a label and its text."""

    title: str
    entries: Sequence[Sequence[tuple[str, str]]]
    wraps: bool  # otherwise each line is cut at the terminal's edge


class DiffLine(Struct, frozen=True):
    """A line of a prompt, in three parts. The middle one is what differs from the line's other version."""

    sign: str  # "-", "+", a space for a line that both have, or "…" for lines that are left out
    start: str
    changed: str = ""
    end: str = ""

    @property
    def text(self) -> str:
        return self.start + self.changed + self.end


class Diff(Struct, frozen=True):
    """A prompt's lines, with those that were removed and added."""

    title: str
    lines: Sequence[DiffLine]


class Verbatim(Struct, frozen=True):
    """Text that a terminal prints as it is, with its own line breaks."""

    text: str


class OneScreen(Struct, frozen=True):
    """Versions of the same blocks, the longest first. A terminal prints the first that fits on a screen."""

    versions: Sequence[Sequence["Block"]]


class Callout(Struct, frozen=True):
    """A fault and its remedy, in a coloured box on a page."""

    fault: str
    remedy: str
    tone: Tone


class Plot(Struct, frozen=True):
    """A picture for a page. Nothing is drawn until the page is."""

    label: str  # read out in place of the picture
    draw: Callable[["Axes"], None]
    width: int  # in CSS pixels, as are the height and the margins
    height: float
    margins: tuple[float, float, float, float]  # top, right, bottom and left
    narrow: "Plot | None" = None  # takes its place in a narrow window


class Legend(Struct, frozen=True):
    entries: Sequence[tuple[str, str]]  # the CSS class of each sign, and its meaning


class Widget(Struct, frozen=True):
    """An interactive part of a page, with its own template. Outside any group, it is written in parts."""

    template: str
    content: Mapping[str, object]
    scripts: Sequence[str] = ()
    styles: Sequence[str] = ()
    runs_at_once: bool = False  # its template holds its scripts, which do not wait for the rest of the page


class Group(Struct, frozen=True):
    """Blocks that a page sets together. The other media draw only the blocks, but Markdown can fold them."""

    layout: Literal[
        "summary",  # opens a page, in the colour of its headline's badge
        "part",  # of a summary. Every medium prints its title
        "section",  # holds cards. A table in it gets a card of its own
        "open_section",  # a section that can be folded
        "closed_section",
        "card",
        "half_card",
        "folded",
        "figures",  # a grid of them
        "large_figures",
        "figure",
    ]
    title: str
    blocks: Sequence["Block"]
    id: str = ""
    badges: Sequence[Badge] = ()  # beside the title of a section that can be folded


class Only(Struct, frozen=True):
    """Blocks that are for some media, and not for the others."""

    media: Sequence[Medium]
    blocks: Sequence["Block"]


Block = (
    (Headline | Heading | Subheading | Bullets | Table | Diff | Note | Footer | Group | Only)
    | (Entries | Verbatim | OneScreen)  # only a terminal draws these
    | (Callout | Plot | Legend | Widget)  # only a page draws these
)


def wide_card(table: Table) -> Group:
    """Give a table a page's whole width, however few its columns."""
    return Group("card", table.title, [table])


def warning_list(warnings: Sequence[str], say: Words) -> Bullets:
    return Bullets(say("title.warnings"), warnings, "!", "doubt")


def blocks_for(medium: Medium, blocks: Iterable[Block], *, flat: bool = False) -> Iterator[Block]:
    """Yield the blocks that this medium shows. With `flat`, each group gives way to the blocks in it."""
    for block in blocks:
        if isinstance(block, Only):
            yield from blocks_for(medium, block.blocks, flat=flat) if medium in block.media else ()
        elif isinstance(block, Group):
            inner = list(blocks_for(medium, block.blocks, flat=flat))
            title = [Subheading(block.title)] if block.layout == "part" else []
            yield from [*title, *inner] if flat else [replace(block, blocks=inner)]
        else:
            yield block


Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups

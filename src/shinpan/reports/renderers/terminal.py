"""Sentences, lists and tables in a terminal. Text is never markup, and never holds a control character."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile

import rich.table
from icu4py.breakers import LineBreaker
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from shinpan.reports.display import one_line
from shinpan.reports.tables.cell_types import GLYPHS, Badge, Bar, Cell, Numeral, Tone
from shinpan.reports.tables.table import Table

ROOMY = 100  # columns from which a table of comparisons also has room for its counts and raw p
COLOURS: dict[Tone, str] = {"good": "green", "bad": "red", "doubt": "yellow", "plain": "cyan"}

_LEAST_TEXT_WIDTH = 9
_PLAIN_SIGNS = str.maketrans({"→": "->", "×": "x", "“": '"', "”": '"', "…": "..."})


class _Prose(Text):
    """Rich breaks lines only at spaces, which suits no Japanese sentence."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterable[Segment]:
        lines = [""]
        for part in LineBreaker(self.plain, "ja"):
            if lines[-1] and cell_len(lines[-1] + part.rstrip()) > options.max_width:
                lines.append("")
            lines[-1] += part
        broken = self if self.plain.isascii() else Text("\n".join(map(str.rstrip, lines)), self.style)
        return Text.__rich_console__(broken, console, options)


def plain_text(text: str, console: Console, style: str = "") -> Text:
    """`text` as no markup, with no control character and nothing that the console cannot encode."""
    text = text.translate(_PLAIN_SIGNS) if console.options.ascii_only else text
    return _Prose(one_line(text).encode(console.encoding, "replace").decode(console.encoding), style)


def print_note(note: str, console: Console, indent: int = 0) -> None:
    console.print(Padding.indent(plain_text(note, console, "dim"), indent))


def print_tables(tables: Iterable[Table], console: Console) -> None:
    for table in tables:
        crowded = console.width < ROOMY and "gain_bar" in table.headings
        console.print()
        console.print(plain_text(table.title, console, "bold"))
        print_rows(table.without("n", "p_raw") if crowded else table, console)
        for note in table.notes:
            print_note(note, console, indent=2)


def print_rows(table: Table, console: Console) -> None:
    for number, part in enumerate(_split_to_fit(table, console)):
        console.print(Padding(_grid(part, console), (number > 0, 0, 0, 2), expand=False))


def width_of(table: Table, console: Console, longest_text: int) -> int:
    """The columns that it needs, if text wraps at `longest_text`."""
    needed = 0
    for column, heading in table.headings.items():
        widest = max(
            cell_len(heading), *(_cell(row.get(column) or "", console).cell_len for row in table.rows)
        )
        needed += 2 + (widest if _is_rigid(table, column) else min(widest, longest_text))
    return needed


def _split_to_fit(table: Table, console: Console) -> Iterator[Table]:
    """A table too wide for the console comes in parts, each with the leading names. Rich would drop them."""
    rigid = {column for column in table.headings if _is_rigid(table, column)}
    figures = list(dropwhile(lambda column: column not in rigid, table.headings))
    if width_of(table, console, _LEAST_TEXT_WIDTH) <= console.width or len(figures) < 2:
        yield table
    else:
        yield from _split_to_fit(table.without(*figures[len(figures) // 2 :]), console)
        yield from _split_to_fit(table.without(*figures[: len(figures) // 2]), console)


def _is_rigid(table: Table, column: str) -> bool:
    return any(table.holds(column, kind) for kind in (Numeral, Bar, Badge))


def _grid(table: Table, console: Console) -> rich.table.Table:
    grid = rich.table.Table(box=None, pad_edge=False, padding=(0, 2, 0, 0), header_style="dim")
    for column, heading in table.headings.items():
        numeric, drawn = table.holds(column, Numeral), table.holds(column, Bar)
        grid.add_column(
            plain_text(heading, console),
            justify="right" if numeric else "center" if drawn else "left",
            no_wrap=_is_rigid(table, column),
            overflow="fold",
        )
    for cells in table.cells():
        grid.add_row(*(_cell(cell, console) for cell in cells))
    return grid


def glyphs_for(console: Console) -> str:
    return ".=o|:" if console.options.ascii_only else GLYPHS


def _cell(cell: Cell, console: Console) -> Text:
    if isinstance(cell, Bar):
        glyphs = glyphs_for(console)
        drawn = Text(cell.drawn(glyphs))
        drawn.highlight_words(glyphs[0], "dim")
        drawn.highlight_words(glyphs[1:3], COLOURS[cell.tone])
        return drawn
    return plain_text(str(cell), console, COLOURS[cell.tone] if isinstance(cell, Badge) else "")


def print_list(title: str, items: Sequence[str], bullet: str, console: Console, style: str = "") -> None:
    if not items:
        return
    if title:
        console.print()
        console.print(plain_text(title, console, f"bold {style}"))
    print_with_marks([(Text(bullet, style), plain_text(item, console)) for item in items], console, indent=2)


def print_with_marks(rows: Iterable[tuple[Text, Text]], console: Console, indent: int) -> None:
    """Each sentence wraps beside its mark."""
    columns = rich.table.Column(no_wrap=True), rich.table.Column(overflow="fold")
    grid = rich.table.Table.grid(*columns, padding=(0, 1))
    for row in rows:
        grid.add_row(*row)
    console.print(Padding.indent(grid, indent))

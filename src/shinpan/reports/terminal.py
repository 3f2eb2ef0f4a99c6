"""Drawing reports and progress in a terminal. Text is never markup, and never holds a control character."""

import io
import re
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import dropwhile

import rich.table
from icu4py.breakers import LineBreaker
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from shinpan.reports import blocks
from shinpan.reports.blocks import GLYPHS, Badge, Bar, Block, Cell, Numeral, Report, Table, Tone, blocks_for
from shinpan.reports.words import Words, one_line
from shinpan.text import printable

_SCREEN_LINES = 24  # and one more may name the report's file
_NARROWEST = 80  # a narrower console gets what fits in this one, on more lines
_WIDE = 100  # columns from which a table also shows those that are `wide_only`
_LONGEST_NAME = 36  # columns, past which a name may wrap before the table loses a column
_LEAST_TEXT_WIDTH = 9
_WORD = re.compile(r"[!-~]{1,20}")  # such as a model's name. A longer one may be broken
_BEFORE_A_CHANGE = 16  # characters
_SECONDS_BETWEEN_LINES = 15

_COLOURS: dict[Tone | None, str] = {
    "good": "green",
    "bad": "red",
    "doubt": "yellow",
    "plain": "cyan",
    None: "",
}
_ENDS_IN_A_COMMAND = re.compile(r"(.*:) (`shinpan [^`]*`)")
_PLAIN_SIGNS = str.maketrans({"→": "->", "×": "x", "“": '"', "”": '"', "…": "..."})


def print_report(report: Report, console: Console | None = None) -> None:
    _print_blocks(report.blocks, report.say, console or Console())


def _print_blocks(content: Iterable[Block], say: Words, console: Console) -> None:
    for block in blocks_for("terminal", content, flat=True):
        if isinstance(block, blocks.OneScreen):
            _print_blocks(_longest_that_fits(block.versions, say, console), say, console)
        else:
            _print_block(block, say, console)


def _print_block(block: Block, say: Words, console: Console) -> None:
    match block:
        case blocks.Headline(text, badge=Badge() as badge):
            banner = _text(f"[{badge.text.upper()}]", console, f"bold reverse {_COLOURS[badge.tone]}")
            _print_beside(banner, [_text(text, console, "bold")], console, indent=0)
        case blocks.Headline(text, tone=tone):
            console.print(_text(text, console, f"bold {_COLOURS[tone]}"))
        case blocks.Heading(text):
            console.print()
            console.rule(_text(text, console, "bold"), align="left", style="dim")
        case blocks.Bullets(title, items, mark, tone) if items:
            _print_title(title, console, tone)
            _print_bullets(Text(mark, _COLOURS[tone]), items, console)
        case Table():
            _print_table(block, say, console)
        case blocks.Subheading(text):
            _print_title(text, console)
        case blocks.Diff():
            _print_diff(block, console)
        case blocks.Entries():
            _print_entries(block, console)
        case blocks.Note(text):
            _print_note(text, console)
        case blocks.Footer(lines):
            _print_footer(lines, console)
        case blocks.Verbatim(text):
            print(printable(text), file=console.file)


def _longest_that_fits(versions: Sequence[Sequence[Block]], say: Words, console: Console) -> Sequence[Block]:
    """Return the first version that fits on a screen, or the last if none does."""

    def fits(version: Sequence[Block]) -> bool:
        screen = io.StringIO()
        _print_blocks(version, say, Console(file=screen, width=max(console.width, _NARROWEST)))
        return screen.getvalue().count("\n") <= _SCREEN_LINES

    # Each try draws a whole version, and the first usually fits.
    return versions[0 if fits(versions[0]) else bisect_left(versions, True, 1, len(versions) - 1, key=fits)]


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


def _text(text: str, console: Console, style: str = "") -> Text:
    """Return the text as no markup, with no control character and nothing that the console cannot encode."""
    text = text.translate(_PLAIN_SIGNS) if console.options.ascii_only else text
    return _Prose(one_line(text).encode(console.encoding, "replace").decode(console.encoding), style)


def _print_title(title: str, console: Console, tone: Tone | None = None) -> None:
    if title:
        console.print()
        console.print(_text(title, console, f"bold {_COLOURS[tone]}"))


def _print_footer(lines: Iterable[str], console: Console) -> None:
    console.print()
    for line in lines:
        _print_note(line, console, indent=0)


def _print_note(note: str, console: Console, indent: int = 2) -> None:
    console.print(Padding.indent(_text(note, console, "dim"), indent))


def _print_bullets(mark: Text, sentences: Iterable[str], console: Console) -> None:
    """Print sentences. A command that ends one is never broken into lines, or it could not be pasted."""
    for sentence in sentences:
        found = (
            _ENDS_IN_A_COMMAND.fullmatch(sentence) if cell_len(f"  - {sentence}") > console.width else None
        )
        _print_beside(mark, [_text(found[1] if found else sentence, console)], console)
        if found:
            console.print(Text("    " + _text(found[2], console).plain), soft_wrap=True)


def _print_beside(mark: Text, sentences: Iterable[Text], console: Console, indent: int = 2) -> None:
    """Print each sentence wrapped beside the mark."""
    columns = rich.table.Column(no_wrap=True), rich.table.Column(overflow="fold")
    grid = rich.table.Table.grid(*columns, padding=(0, 1))
    for sentence in sentences:
        grid.add_row(mark, sentence)
    console.print(Padding.indent(grid, indent))


def _print_entries(block: blocks.Entries, console: Console) -> None:
    _print_title(block.title, console)
    for entry in block.entries:
        for place, (label, text) in enumerate(entry):
            line = Text.assemble(
                _text(label, console, "cyan" if place else "bold"), "  ", _text(text, console)
            )
            _print_line(line, 4 if place else 2, console, wraps=block.wraps)


def _print_diff(block: blocks.Diff, console: Console) -> None:
    """Print each line from just before its change, which the terminal's edge would otherwise cut off."""
    _print_note(block.title, console)
    for line in block.lines:
        is_long = cell_len(line.text) > console.width - 6 and len(line.start) > _BEFORE_A_CHANGE
        text = (
            f"…{line.text[len(line.start) - _BEFORE_A_CHANGE :]}"
            if is_long and line.sign != " "
            else line.text
        )
        colour = {"-": "red", "+": "green"}.get(line.sign, "dim")
        _print_line(
            Text.assemble(_text(line.sign, console) or " ", " ", _text(text, console), style=colour),
            4,
            console,
        )


def _print_line(line: Text, indent: int, console: Console, *, wraps: bool = False) -> None:
    if not wraps:
        line.truncate(console.width - indent, overflow="crop" if console.options.ascii_only else "ellipsis")
    console.print(Padding.indent(line, indent))


def _print_table(table: Table, say: Words, console: Console) -> None:
    if console.width < _WIDE:
        table = table.without(*table.wide_only)
    for columns in table.expendable:
        if _width(table, console, _LONGEST_NAME) > console.width:
            table = table.without(*columns)
    if table.shows_title:
        _print_title(table.title, console)
    else:
        console.print()
    for place, part in enumerate(_split_to_fit(table, console)):
        console.print(Padding(_grid(part, console), (place > 0, 0, 0, 2), expand=False))
    notes = list(table.notes)
    if table.needs_bar_legend():
        notes.insert(0, say("note.bar", zero=_glyphs(console)[3], margin=_glyphs(console)[4]))
    for note in [say.sentences(notes)] if notes and table.explains_bars else notes:
        _print_note(note, console)


def _width(table: Table, console: Console, longest_text: int) -> int:
    """Return the columns that the table needs, if text wraps at `longest_text` and breaks no word."""
    needed = 0
    for column, heading in table.headings.items():
        texts = [heading, *(_cell(row.get(column) or "", console).plain for row in table.rows)]
        widest = max(map(cell_len, texts))
        wrapped = max([longest_text, *map(len, _WORD.findall(" ".join(texts)))])
        needed += 2 + (widest if _is_rigid(table, column) else min(widest, wrapped))
    return needed


def _split_to_fit(table: Table, console: Console) -> Iterator[Table]:
    """Yield a table that is too wide in parts, each with the leading names. Rich would drop columns."""
    rigid = {column for column in table.headings if _is_rigid(table, column)}
    figures = list(dropwhile(lambda column: column not in rigid, table.headings))
    if _width(table, console, _LEAST_TEXT_WIDTH) <= console.width or len(figures) < 2:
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
            _text(heading, console),
            justify="right" if numeric else "center" if drawn else "left",
            no_wrap=_is_rigid(table, column),
            overflow="fold",
        )
    for cells in table.cells():
        grid.add_row(*(_cell(cell, console) for cell in cells))
    return grid


def _glyphs(console: Console) -> str:
    return ".=o|:" if console.options.ascii_only else GLYPHS


def _cell(cell: Cell, console: Console) -> Text:
    if isinstance(cell, Bar):
        glyphs = _glyphs(console)
        drawn = Text(cell.drawn(glyphs))
        drawn.highlight_words(glyphs[0], "dim")
        drawn.highlight_words(glyphs[1:3], _COLOURS[cell.tone])
        return drawn
    return _text(str(cell), console, _COLOURS[cell.tone] if isinstance(cell, Badge) else "")


@contextmanager
def progress_bars(total: int, *, shown: bool) -> Iterator[Callable[[str, float], None]]:
    """Give a function that takes a judge's name and how many more cases it has finished.

    It draws bars on standard error, or writes a line now and then where that is a log.
    """
    console = Console(stderr=True)
    if not shown:
        yield lambda judge, cases: None
    elif console.is_terminal or console.is_jupyter:
        yield from _progress_as_bars(console, total)
    else:
        yield _progress_as_lines(console, total)


def _progress_as_bars(console: Console, total: int) -> Iterator[Callable[[str, float], None]]:
    from rich import progress

    bars = progress.Progress(
        *(progress.TextColumn("{task.description}", markup=False), progress.BarColumn()),
        *(progress.MofNCompleteColumn(), progress.TimeElapsedColumn(), progress.TimeRemainingColumn()),
        console=console,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )
    task_of = cache(lambda judge: bars.add_task(one_line(judge), total=total))
    with bars:
        yield lambda judge, cases: bars.advance(task_of(judge), cases)


def _progress_as_lines(console: Console, total: int) -> Callable[[str, float], None]:
    done: defaultdict[str, float] = defaultdict(float)
    last_line = time.monotonic()

    def advance(judge: str, cases: float) -> None:
        nonlocal last_line
        done[judge] += cases
        if time.monotonic() - last_line > _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            console.out(
                "; ".join(f"{one_line(name)}: {count:.0f} of {total} cases" for name, count in done.items())
            )

    return advance

"""The result in a terminal: the decision, the intervals, the worst cases, and what to do next."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile

import rich.table
from icu4py.breakers import LineBreaker
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from shinpan.analysis.run_changes import RunChange
from shinpan.reports.display import one_line
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import GLYPHS, TONES, Badge, Bar, Cell, Numeral, Tone
from shinpan.reports.tables.detail_tables import further_tables, verdict_tables, worst_case_tables
from shinpan.reports.tables.estimate_tables import breakdown_tables, comparison_tables, score_tables
from shinpan.reports.tables.health_tables import health_tables, need_tables, run_facts, usage_facts
from shinpan.reports.tables.history_tables import change_tables, error_count_tables, run_tables, trend_tables
from shinpan.reports.tables.kind_tables import kind_tables
from shinpan.reports.tables.ranking_tables import standings_tables
from shinpan.reports.tables.rule_tables import rule_tables, without_rule_comparisons
from shinpan.reports.tables.system_tables import system_tables
from shinpan.reports.tables.table import Table
from shinpan.result import Result
from shinpan.store.runs import RunEntry
from shinpan.text import Language

FURTHER_ROWS = 18  # shared among the breakdowns, and again among the tables about the judge
_LEAST_TEXT_WIDTH = 9
ROOMY = 100  # columns from which the main table also has room for its counts and raw p

_COLOURS: dict[Tone, str] = {"good": "green", "bad": "red", "doubt": "yellow", "plain": "cyan"}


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


def print_result(result: Result, language: Language, console: Console) -> None:
    say, wording = Words(language), result.wording(language)
    _print_headline(result, say, console)
    print_list("", wording.reasons, "-", console)
    print_list(say("title.warnings"), wording.warnings, "!", console, _COLOURS["doubt"])

    print_tables(standings_tables(result, say), console)
    print_tables(rule_tables(result, say), console)
    result = without_rule_comparisons(result)
    main = comparison_tables(result, say)
    print_tables(main, console)
    if any(table.holds("gain_bar", Bar) for table in main):
        *_, zero, margin = list(_glyphs(console))
        print_note(say("note.bar", zero=zero, margin=margin), console, indent=2)
    for part in (kind_tables, score_tables, system_tables, verdict_tables, further_tables):
        print_tables(part(result, say), console)
    for tables in (breakdown_tables(result, say), health_tables(result, say)):
        print_tables((table.first(max(3, FURTHER_ROWS // len(tables)), say) for table in tables), console)
    print_tables(worst_case_tables(result, say), console)
    print_list(say("title.advice"), wording.advice, "-", console)
    print_tables(need_tables(result, say), console)

    console.print()
    print_note(say.sentences(run_facts(result, say)), console)
    print_note(say("fact.signature", signature=result.signature), console)


def print_explanation(result: Result, language: Language, console: Console) -> None:
    say = Words(language)
    _print_headline(result, say, console)
    print_list(say("title.warnings"), result.wording(language).warnings, "!", console, _COLOURS["doubt"])
    print_tables(kind_tables(result, say, examples=2), console)
    console.print()
    print_note(say.sentences(usage_facts(result.usage, say)), console)


def _print_headline(result: Result, say: Words, console: Console) -> None:
    label = say.decision(result.decision).upper()
    banner = plain_text(f"[{label}]", console, f"bold reverse {_COLOURS[TONES[result.decision]]}")
    headline = plain_text(result.wording(say.language).headline, console, "bold")
    _print_with_marks([(banner, headline)], console, indent=0)


def print_history(
    runs: Sequence[RunEntry], changes: Sequence[RunChange], language: Language, console: Console
) -> None:
    say = Words(language)
    hidden = ["headline"] if console.width < ROOMY else []
    listed = [table.without(*hidden) for table in run_tables(runs, say)]
    latest = [table.first(FURTHER_ROWS, say) for table in change_tables(changes, say)]
    print_tables([*listed, *trend_tables(runs, say), *latest, *error_count_tables(runs, say)], console)


def plain_text(text: str, console: Console, style: str = "") -> Text:
    """`text` as no markup, with no control character and nothing that the console cannot encode."""
    return _Prose(one_line(text).encode(console.encoding, "replace").decode(console.encoding), style)


def print_note(note: str, console: Console, indent: int = 0) -> None:
    console.print(Padding.indent(plain_text(note, console, "dim"), indent))


def print_tables(tables: Iterable[Table], console: Console) -> None:
    for table in tables:
        crowded = console.width < ROOMY and "gain_bar" in table.headings
        console.print()
        console.print(plain_text(table.title, console, "bold"))
        for number, part in enumerate(
            _split_to_fit(table.without("n", "p_raw") if crowded else table, console)
        ):
            console.print(Padding(_grid(part, console), (number > 0, 0, 0, 2), expand=False))
        for note in table.notes:
            print_note(note, console, indent=2)


def _split_to_fit(table: Table, console: Console) -> Iterator[Table]:
    """A table too wide for the console comes in parts, each with the leading names. Rich would drop them."""
    rigid = {column for column in table.headings if _is_rigid(table, column)}
    figures = list(dropwhile(lambda column: column not in rigid, table.headings))
    needed = 0
    for column, heading in table.headings.items():
        cells = (_cell(row.get(column) or "", console).cell_len for row in table.rows)
        widest = max(cell_len(heading), *cells)
        needed += 2 + (widest if column in rigid else min(widest, _LEAST_TEXT_WIDTH))
    if needed <= console.width or len(figures) < 2:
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


def _glyphs(console: Console) -> str:
    return ".=o|:" if console.options.ascii_only else GLYPHS


def _cell(cell: Cell, console: Console) -> Text:
    if isinstance(cell, Bar):
        glyphs = _glyphs(console)
        drawn = Text(cell.drawn(glyphs))
        drawn.highlight_words(glyphs[0], "dim")
        drawn.highlight_words(glyphs[1:3], _COLOURS[cell.tone])
        return drawn
    return plain_text(str(cell), console, _COLOURS[cell.tone] if isinstance(cell, Badge) else "")


def print_list(title: str, items: tuple[str, ...], bullet: str, console: Console, style: str = "") -> None:
    if not items:
        return
    if title:
        console.print()
        console.print(plain_text(title, console, f"bold {style}"))
    _print_with_marks([(Text(bullet, style), plain_text(item, console)) for item in items], console, indent=2)


def _print_with_marks(rows: Iterable[tuple[Text, Text]], console: Console, indent: int) -> None:
    """Each sentence wraps beside its mark."""
    columns = rich.table.Column(no_wrap=True), rich.table.Column(overflow="fold")
    grid = rich.table.Table.grid(*columns, padding=(0, 1))
    for row in rows:
        grid.add_row(*row)
    console.print(Padding.indent(grid, indent))

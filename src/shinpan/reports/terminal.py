"""Drawing reports in a terminal."""

import io
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile
from typing import TYPE_CHECKING

import rich.table
from icu4py.breakers import LineBreaker
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.padding import Padding
from rich.segment import Segment
from rich.text import Text

from shinpan.analysis.agreement import BeforeAndAfter
from shinpan.analysis.changes import RunChange
from shinpan.audit_result import Audit, Finding, JudgeAudit
from shinpan.messages import message
from shinpan.reports.audit import (
    disagreement_tables,
    drift_tables,
    judge_tables,
    overview_tables,
    shared_tables,
)
from shinpan.reports.blocks import (
    GLYPHS,
    Badge,
    Bar,
    Cell,
    Numeral,
    Row,
    Table,
    Tone,
    Words,
    commands_after_audit,
    count,
    money,
    number,
    numerals,
    one_line,
    percent,
    tabulate,
    token_facts,
    usage_facts,
)
from shinpan.reports.estimates import kind_tables
from shinpan.reports.history import (
    change_tables,
    error_count_tables,
    run_tables,
    trend_tables,
    words_for_runs,
)
from shinpan.reports.result import Summary, summary_of, tables_after_summary
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.store import RunEntry
from shinpan.text import Language, in_language

if TYPE_CHECKING:
    from shinpan.commands.doctor import Checkup, Diagnosis
    from shinpan.execution.budget import Forecast
    from shinpan.runner.forecast import DryRun, SystemForecast

# Sentences, lists and tables in a terminal. Text is never markup, and never holds a control character.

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
    for place, part in enumerate(_split_to_fit(table, console)):
        console.print(Padding(_grid(part, console), (place > 0, 0, 0, 2), expand=False))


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


# An audit in the terminal: the verdict, then each judge's faults with their remedies, then the figures.

JUDGES_EXPLAINED = 6  # of more than these, the rest are only in the overview
ROWS = 14
_DISAGREEMENTS = 5
_LONGEST_REASON = 160


def print_audit(
    audit: Audit, console: Console, arguments: str | None = None, *, has_page: bool = False
) -> None:
    say = Words(audit.language, audit.titles)
    _print_headline(audit, say, console)
    print_tables(overview_tables(audit, say), console)
    for judge in audit.judges[:JUDGES_EXPLAINED]:
        title = judge.summary[say.language] if len(audit.judges) > 1 else say("audit.findings")
        _print_findings(title, judge.findings, say, console)
    leading = next((judge for judge in audit.judges if judge.judge == audit.recommended), audit.judges[0])
    _print_figures(leading, audit, say, console)
    shared = (table for table in shared_tables(audit, say) if "answers" not in table.headings)
    _print_shortened(shared, say, console)
    print_list(say("title.advice"), commands_after_audit(audit, arguments, say), "-", console)
    console.print()
    more = [] if has_page else [say("audit.more")]
    splits = [say("audit.split_cases", count=audit.split_cases)] if audit.split_cases else []
    print_note(say.sentences([*splits, *usage_facts(audit.usage, say), *more]), console)


def print_drift(audit: Audit, console: Console) -> None:
    say = Words(audit.language, audit.titles)
    _print_headline(audit, say, console)
    for judge in audit.judges:
        _print_findings(judge.judge, [each for each in judge.findings if each.fault == "drift"], say, console)
        print_tables((table.without("against", "spearman") for table in drift_tables(judge, say)), console)
    console.print()
    print_note(say.sentences(usage_facts(audit.usage, say)), console)


def _print_headline(audit: Audit, say: Words, console: Console) -> None:
    console.print(plain_text(audit.headline[say.language], console, "bold"))
    print_list(say("title.warnings"), in_language(audit.warnings, say.language), "!", console, "yellow")


def _print_findings(title: str, findings: Iterable[Finding], say: Words, console: Console) -> None:
    """Faults that share a remedy share a paragraph."""
    by_remedy: dict[str, list[str]] = {}
    for finding in findings:
        by_remedy.setdefault(finding.remedy[say.language], []).append(finding.message[say.language])
    paragraphs = tuple(say.sentences([*faults, remedy]) for remedy, faults in by_remedy.items())
    print_list(title, paragraphs, "-", console)


def _print_figures(judge: JudgeAudit, audit: Audit, say: Words, console: Console) -> None:
    if len(audit.judges) > 1:
        console.print()
        console.rule(plain_text(judge.judge, console, "bold"), align="left", style="dim")
    _print_shortened(judge_tables(judge, say), say, console)
    differing = disagreement_tables(judge, say, _LONGEST_REASON)
    print_tables((each.without("input", "output").first(_DISAGREEMENTS, say) for each in differing), console)
    print_list(say("audit.not_measured"), in_language(judge.not_measured, say.language), "-", console)


def _print_shortened(tables: Iterable[Table], say: Words, console: Console) -> None:
    print_tables((table.first(ROWS, say) for table in tables), console)


# What `doctor` found, in the terminal.

_FINDINGS = ("reached", "key_accepted", "schema", "probabilities")


def print_diagnosis(diagnosis: "Diagnosis", language: Language, console: Console) -> None:
    say = Words(language)

    def words(key: str, **values: object) -> str:
        return message(f"doctor.{key}", **values)[language]

    def title(checkup: "Checkup") -> str:
        return f"{message(f'calls.role.{checkup.role}')[language]} {checkup.name}"

    def findings(checkup: "Checkup") -> Row:
        found = {name: getattr(checkup, name) for name in _FINDINGS}
        cells = {
            name: None if is_so is None else words("yes" if is_so else "no") for name, is_so in found.items()
        }
        latency = None if checkup.latency is None else Numeral(words("seconds", seconds=checkup.latency))
        return {"called": title(checkup), **cells, "call_latency": latency}

    def price(checkup: "Checkup") -> Row:
        tokens = f"{checkup.input_tokens:,} + {checkup.output_tokens:,}" if checkup.input_tokens else None
        return {
            "called": title(checkup),
            "call_tokens": Numeral(tokens) if tokens else None,
            "calls": Numeral(count(checkup.calls)),
            "cost": Numeral(words("unknown") if checkup.cost is None else money(checkup.cost)),
        }

    console.print(plain_text(diagnosis.headline, console, "bold green" if diagnosis.ok else "bold red"))
    print_tables(tabulate(say, words("title.findings"), map(findings, diagnosis.checkups)), console)
    for each in diagnosis.checkups:
        said = tuple(filter(None, (each.problem, each.remedy, *each.notes)))
        print_list(title(each), said, "-" if each.ok else "!", console)
    if diagnosis.ok:
        total = () if diagnosis.cost is None else (words("total", cost=money(diagnosis.cost)),)
        print_tables(tabulate(say, words("title.price"), map(price, diagnosis.checkups), *total), console)
    for note in diagnosis.notes:
        print_note(note, console, indent=2)


# A dry run in the terminal.


def print_dry_run(forecast: "DryRun", console: Console) -> None:
    price = "" if forecast.cost is None else f", for about {_dollars(forecast.cost)}"
    outputs = f"{forecast.system_calls:,} new outputs and " if forecast.systems else ""
    headline = f"Judging {forecast.cases:,} cases would take {outputs}{forecast.calls:,} calls{price}."
    console.print(plain_text(f"{headline} Nothing was called.", console, "bold"), end="\n\n")
    called: list[tuple[str, SystemForecast | Forecast]] = [
        *((each.system, each) for each in forecast.systems),
        *((each.judge, each) for each in forecast.judges),
    ]
    headings = (
        "System or judge" if forecast.systems else "Judge",
        "Calls",
        "Cached",
        "Tokens in",
        "Tokens out",
        "Price",
    )
    rows = []
    for name, each in called:
        counts = (f"{count:,}" for count in (each.calls, each.cached, each.input_tokens, each.output_tokens))
        rows.append(dict(zip(headings, (name, *map(Numeral, (*counts, _dollars(each.cost)))), strict=True)))
    if rows:
        print_rows(Table("", {heading: heading for heading in headings}, tuple(rows)), console)
        console.print()
    for note in ("Tokens and price are estimates.", *forecast.notes):
        print_note(note, console)


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else money(cost)


# Past runs in the terminal.

_LATEST_CHANGES = 18


def print_history(
    runs: Sequence[RunEntry], changes: Sequence[RunChange], language: Language, console: Console
) -> None:
    say = words_for_runs(runs, language)
    hidden = ["headline"] if console.width < ROOMY else []
    listed = [table.without(*hidden) for table in run_tables(runs, say)]
    latest = [table.first(_LATEST_CHANGES, say) for table in change_tables(changes, say)]
    print_tables([*listed, *trend_tables(runs, say), *latest, *error_count_tables(runs, say)], console)


# A result in the terminal: its summary on one screen, and with --verbose all of it.

MOST_LINES = 24  # and one more may name the report's file
_NARROWEST = 80  # a narrower console gets what fits in this one, on more lines
_LONGEST_NAME = 36  # columns, past which a name may wrap before the table loses a column
_VERBOSE_ROWS = 40


@dataclass(frozen=True)
class _Room:
    """How many items of each part of a summary are printed."""

    causes: int = 4
    warnings: int = 6
    rows: int = 14
    cases: int = 5
    advice: int = 4
    commands: int = 3


# A summary that is too long gives these up in turn, each down to the number beside it.
_CUTS = (
    *(
        ("cases", 3),
        ("causes", 2),
        ("advice", 3),
        ("rows", 10),
        ("warnings", 3),
        ("cases", 2),
        ("commands", 1),
    ),
    *(("rows", 6), ("advice", 2), ("warnings", 2), ("cases", 1), ("causes", 1), ("rows", 5), ("warnings", 1)),
    *(("cases", 0), ("advice", 1), ("rows", 2)),
)
_ALL = _Room(*[10**6] * 6)


def print_record(record: RunRecord, console: Console, *, verbose: bool = False) -> None:
    result, say = record.result, Words(record.rules.language, record.result.titles)
    summary = summary_of(record, say)
    if not verbose:
        _print_summary(summary, _room_for(summary, say, console), say, console)
        return
    _print_summary(summary, _ALL, say, console)
    print_tables((table.first(_VERBOSE_ROWS, say) for table in tables_after_summary(result, say)), console)
    console.print()
    facts = [*token_facts(result.usage, say), say("fact.signature", signature=result.signature)]
    print_note(say.sentences(facts), console)


def print_summary(result: Result, language: Language, console: Console) -> None:
    """Uncut, for a reader who cannot ask for more."""
    say = Words(language, result.titles)
    _print_summary(summary_of(result, say), _ALL, say, console)


def print_explanation(result: Result, language: Language, console: Console) -> None:
    say = Words(language, result.titles)
    summary = summary_of(result, say)
    _print_decision(replace(summary, causes=()), _ALL, console)
    print_tables(kind_tables(result, say, examples=2), console)
    console.print()
    print_note(say.sentences(usage_facts(result.usage, say)), console)


def _room_for(summary: Summary, say: Words, console: Console) -> _Room:
    def fits(room: _Room) -> bool:
        page = io.StringIO()
        _print_summary(summary, room, say, Console(file=page, width=max(console.width, _NARROWEST)))
        return page.getvalue().count("\n") <= MOST_LINES

    rooms = [_Room()]
    if fits(rooms[0]):
        return rooms[0]
    for part, least in _CUTS:
        while (size := getattr(rooms[-1], part)) > least:
            rooms.append(replace(rooms[-1], **{part: size - 1}))
    # Each try draws the whole summary. If none fits, the last is taken.
    return rooms[bisect_left(rooms, True, 1, len(rooms) - 1, key=fits)]


def _print_summary(summary: Summary, room: _Room, say: Words, console: Console) -> None:
    _print_decision(summary, room, console)
    for table in summary.evidence:
        _print_evidence(table.first(room.rows, say, "evidence.more_rows"), say, console)
    for table in summary.worst_cases if room.cases else ():
        _print_cases(replace(table, rows=table.rows[: room.cases]), console, in_full=room == _ALL)
    steps = (*summary.advice[: room.advice], *summary.commands[: room.commands])
    print_list(say("title.advice"), steps, "-", console)
    console.print()
    hidden = len(summary.warnings[room.warnings :])
    more = say("fact.verbose_with_warnings" if hidden else "fact.verbose", count=hidden)
    print_note(say.sentences([*summary.facts, *([] if room == _ALL else [more])]), console)


def _print_decision(summary: Summary, room: _Room, console: Console) -> None:
    banner = plain_text(f"[{summary.decision.upper()}]", console, f"bold reverse {COLOURS[summary.tone]}")
    print_with_marks([(banner, plain_text(summary.headline, console, "bold"))], console, indent=0)
    print_list("", summary.causes[: room.causes], "-", console)
    print_list("", summary.warnings[: room.warnings], "!", console, COLOURS["doubt"])


def _print_evidence(table: Table, say: Words, console: Console) -> None:
    for columns in (("gain_bar", "scale_bar", "n"), ("before", "after") * ("change" in table.headings)):
        is_lost = "after" in columns and any(row.get("change") is None for row in table.rows)
        if width_of(table, console, _LONGEST_NAME) > console.width and not is_lost:
            table = table.without(*columns)
    *_, zero, margin = list(glyphs_for(console))
    is_drawn = "gain_bar" in table.headings and table.holds("gain_bar", Bar)
    console.print()
    print_rows(table, console)
    is_starred = any(
        isinstance(cell, Badge) and not cell.decides for cells in table.cells() for cell in cells
    )
    # The starred rows may have been cut.
    own = [note for note in table.notes if is_starred or note != say("note.not_gated")]
    if notes := [*([say("note.bar", zero=zero, margin=margin)] if is_drawn else []), *own]:
        print_note(say.sentences(notes), console, indent=2)


def _print_cases(table: Table, console: Console, *, in_full: bool) -> None:
    """What was asked on one line, and what the judge made of the answer on the next."""
    console.print()
    console.print(plain_text(table.title, console, "bold"))
    for row in table.rows:
        found = " ".join(str(row[column]) for column in ("system", "values") if row.get(column))
        lines = [(2, str(row["case"]), row.get("input")), (4, found, row.get("reason"))]
        if not (row.get("input") or row.get("reason")):
            lines = [(2, str(row["case"]), found)]
        for indent, start, rest in lines:
            line = Text.assemble(
                plain_text(start, console, "bold" if indent == 2 else "cyan"),
                "  ",
                plain_text(str(rest or ""), console),
            )
            if not in_full:
                line.truncate(
                    console.width - indent, overflow="crop" if console.options.ascii_only else "ellipsis"
                )
            console.print(Padding.indent(line, indent))


# What a new rubric did to the agreement with people, in the terminal.

_FIGURES = {"exact": percent, "weighted_kappa": number, "spearman": number, "distance": number}


def print_anchoring(measured: BeforeAndAfter | None, language: Language, console: Console) -> None:
    headline = message(f"tuning.outcome.{measured.outcome if measured else 'unmeasured'}")[language]
    print_agreement_change(headline, measured, (), language, console)


def print_agreement_change(
    headline: str,
    measured: BeforeAndAfter | None,
    guidelines: Sequence[str],
    language: Language,
    console: Console,
) -> None:
    say = Words(language)
    console.print(plain_text(headline, console, "bold"))
    if measured:
        rows = (
            {"figure": say(f"anchoring.{name}")}
            | dict(
                numerals(style, before=getattr(measured.before, name), after=getattr(measured.after, name))
            )
            for name, style in _FIGURES.items()
        )
        low, high = measured.interval
        change = say("anchoring.change", cases=measured.cases, change=measured.change, low=low, high=high)
        print_tables(tabulate(say, say("anchoring.title"), rows, change), console)
    print_list(say("anchoring.guidelines"), tuple(guidelines), "-", console)

"""A result in the terminal: its summary on one screen, and with --verbose all of it."""

import io
from bisect import bisect_left
from dataclasses import dataclass, replace

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.terminal import (
    COLOURS,
    glyphs_for,
    plain_text,
    print_list,
    print_note,
    print_rows,
    print_tables,
    print_with_marks,
    width_of,
)
from shinpan.reports.run_facts import token_facts, usage_facts
from shinpan.reports.summary import Summary, summary_of, tables_after_summary
from shinpan.reports.tables.cell_types import Badge, Bar
from shinpan.reports.tables.kind_tables import kind_tables
from shinpan.reports.tables.table import Table
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.text import Language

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

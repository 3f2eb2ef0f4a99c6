"""Drawing a report as GitHub Markdown, for a job summary or a pull-request comment."""

import re
from collections.abc import Iterable, Iterator

from shinpan.reports import blocks
from shinpan.reports.blocks import Badge, Bar, Block, Cell, Numeral, Report, Table, blocks_for
from shinpan.reports.words import one_line
from shinpan.text import printable

_MAX_BYTES = 60_000  # GitHub takes 65,536 characters in a comment; the rest is left to whoever posts it
_MAX_ROWS = 40

_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#!]|^[-+=]|(?<=\d)[.)](?= )")
# GitHub finds mentions, references, addresses and emoji after it has read the escapes. A zero-width space
# is what it cannot see through.
_LINKED = re.compile(r"[@#](?=\S)|:(?=//|[\w+-]+:)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_IN_BACKTICKS = re.compile(r"(`[^`]+`)")
_PLAIN_CODE = re.compile(r"`[\w .:=/()-]+`")


def to_markdown(report: Report) -> str:
    """Return the report, less the paragraphs that do not fit. No table or tag is ever cut open."""
    paragraphs, note = (
        list(_paragraphs(blocks_for("markdown", report.blocks), report)),
        report.say("note.cut"),
    )
    kept, room = [], _MAX_BYTES - len(note.encode()) - 1
    for paragraph in paragraphs:
        size = len(paragraph.encode()) + 2
        if size <= room:
            kept.append(paragraph)
            room -= size
    return "\n\n".join(kept if len(kept) == len(paragraphs) else [*kept, note]) + "\n"


def _paragraphs(content: Iterable[Block], report: Report) -> Iterator[str]:
    for block in content:
        match block:
            case blocks.Headline(text, badge, icon):
                yield f"## {icon} {badge} · {_escaped(report.name)}"
                yield f"**{_sentence(text)}**"
            case blocks.Bullets(title, items) if items:
                lines = "\n".join(f"- {_sentence(item)}" for item in items)
                yield f"### {title}\n\n{lines}" if title else lines
            case Table():
                yield _table(block.first(_MAX_ROWS, report.say))
                if block.needs_bar_legend():
                    yield f"<sub>{report.say('note.bar', zero='`│`', margin='`┊`')}</sub>"
            case blocks.Footer(lines=notes):
                yield from map(_escaped, notes)
            case blocks.Group("folded", title, inner):
                summary = f"<details><summary>{title}</summary>"
                yield "\n\n".join([summary, *_paragraphs(inner, report), "</details>"])
            case blocks.Diff():
                yield _diff(block)
            case blocks.Group("part", title, inner):
                yield f"### {_sentence(title)}"
                yield from _paragraphs(inner, report)
            case blocks.Group():
                yield from _paragraphs(block.blocks, report)


def _diff(block: blocks.Diff) -> str:
    """Set the lines in a fence that none of them can end."""
    lines = printable("\n".join(f"{line.sign} {line.text}" for line in block.lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
    return f"{_escaped(block.title)}\n\n{fence}diff\n{lines}\n{fence}"


def _table(table: Table) -> str:
    rows = [
        [_escaped(heading) for heading in table.headings.values()],
        ["--:" if table.holds(column, Numeral) else ":--" for column in table.headings],
        *([_cell(cell) for cell in cells] for cells in table.cells()),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    title = [f"### {_escaped(table.title)}"] if table.title else []
    return "\n\n".join([*title, grid, *map(_escaped, table.notes)])


def _cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        return f"`{cell.drawn()}`"
    if isinstance(cell, Badge):
        text = str(cell).replace("*", r"\*")
        return text if cell.tone == "plain" else f"**{text}**"
    return cell.replace("<", "&lt;").replace("$", r"\$") if isinstance(cell, Numeral) else _escaped(cell)


def _sentence(text: str) -> str:
    """Escape all but the plain names, commands and keys that messages put in backticks. Those cannot act."""
    parts = _IN_BACKTICKS.split(one_line(text))
    return "".join(part if _PLAIN_CODE.fullmatch(part) else _without_markup(part) for part in parts)


def _escaped(text: str) -> str:
    return _without_markup(one_line(text))


def _without_markup(line: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", _LINKED.sub("\\g<0>\u200b", line))

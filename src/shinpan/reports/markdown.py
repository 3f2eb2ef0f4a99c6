"""The result as GitHub Markdown, for a job summary or a pull-request comment."""

import re
from collections.abc import Iterable

from shinpan.reports.blocks import Badge, Bar, Cell, Numeral, Table, Words, one_line, token_facts
from shinpan.reports.result import summary_of, tables_after_summary
from shinpan.run_record import RunRecord

MAX_BYTES = 60_000  # GitHub takes 65,536 characters in a comment; the rest is left to whoever posts it
MAX_ROWS = 40

_ICONS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "invalid": "🚫", None: "📊"}
_SYNTAX = re.compile(r"[\\`*_\[\]<>|&~$#!]|^[-+=]|(?<=\d)[.)](?= )")
# GitHub finds mentions, references, addresses and emoji after it has read the escapes. A zero-width space
# is what it cannot see through.
_LINKED = re.compile(r"[@#](?=\S)|:(?=//|[\w+-]+:)|\bwww(?=\.)|\bGH(?=-\d)", re.IGNORECASE)
_OUR_CODE = re.compile(r"(`[\w .:=/-]+`)", re.ASCII)


def summary_markdown(record: RunRecord) -> str:
    result, say = record.result, Words(record.rules.language, record.result.titles)
    summary = summary_of(record, say)
    drawn = any(table.holds("gain_bar", Bar) for table in summary.evidence)
    facts = [*token_facts(result.usage, say), say("fact.signature", signature=result.signature)]
    details = [*_tables(tables_after_summary(result, say), say), _escaped(say.sentences(facts))]
    blocks = [
        f"## {_ICONS[result.decision]} {summary.decision} · {_escaped(record.name)}",
        f"**{_sentence(summary.headline)}**",
        *_list("", summary.causes),
        *_list(say("title.warnings"), summary.warnings),
        *_tables(summary.evidence, say),
        *([f"<sub>{say('note.bar', zero='`│`', margin='`┊`')}</sub>"] if drawn else []),
        *_tables(summary.worst_cases, say),
        *_list(say("title.advice"), (*summary.advice, *summary.commands)),
        _escaped(say.sentences(summary.facts)),
        *_folded(say("title.more"), details),
    ]
    return _within_limit(blocks, say("note.cut"))


def _without_markup(line: str) -> str:
    return _SYNTAX.sub(r"\\\g<0>", _LINKED.sub("\\g<0>\u200b", line))


def _escaped(text: str) -> str:
    return _without_markup(one_line(text))


def _sentence(text: str) -> str:
    """Our messages put commands and keys in backticks. Nothing inside such a plain span can act."""
    parts = _OUR_CODE.split(one_line(text))
    return "".join(part if place % 2 else _without_markup(part) for place, part in enumerate(parts))


def _list(title: str, items: tuple[str, ...]) -> list[str]:
    lines = "\n".join(f"- {_sentence(item)}" for item in items)
    return [f"### {title}\n\n{lines}" if title else lines] if items else []


def _cell(cell: Cell) -> str:
    if isinstance(cell, Bar):
        return f"`{cell.drawn()}`"
    if isinstance(cell, Badge):
        text = str(cell).replace("*", r"\*")
        return text if cell.tone == "plain" else f"**{text}**"
    return cell.replace("<", "&lt;").replace("$", r"\$") if isinstance(cell, Numeral) else _escaped(cell)


def _table(table: Table) -> str:
    rows = [
        [_escaped(heading) for heading in table.headings.values()],
        ["--:" if table.holds(column, Numeral) else ":--" for column in table.headings],
        *([_cell(cell) for cell in cells] for cells in table.cells()),
    ]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"### {_escaped(table.title)}", grid, *map(_escaped, table.notes)])


def _tables(tables: Iterable[Table], say: Words) -> list[str]:
    return [_table(table.without("p_raw").first(MAX_ROWS, say)) for table in tables]


def _folded(title: str, blocks: list[str]) -> list[str]:
    return ["\n\n".join([f"<details><summary>{title}</summary>", *blocks, "</details>"])] if blocks else []


def _within_limit(blocks: list[str], note: str) -> str:
    """Leaves out whole blocks that do not fit, so that no table or tag is cut open."""
    kept, room = [], MAX_BYTES - len(note.encode()) - 1
    for block in blocks:
        size = len(block.encode()) + 2
        if size <= room:
            kept.append(block)
            room -= size
    return "\n\n".join(kept if len(kept) == len(blocks) else [*kept, note]) + "\n"

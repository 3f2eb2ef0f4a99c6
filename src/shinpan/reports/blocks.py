"""What reports are made of: words in one language, numbers, tables and suggested commands."""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from os import PathLike, fspath
from typing import Literal, Self, TypeVar

from shinpan.audit_result import Audit
from shinpan.judgments import OVERALL
from shinpan.messages import entries, filled, section
from shinpan.result import Interval, Result, Style, Usage
from shinpan.run_record import RunFacts, RunOrigin
from shinpan.text import Language, Text, printable
from shinpan.text_file import FilePath

# Numbers and untrusted text, as every report writes them.

UNKNOWN = "-"


def one_line(text: str, limit: int = 2000) -> str:
    line = printable(" ".join(text.split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def _style(spec: str) -> Style:
    return lambda value: UNKNOWN if value is None else format(value, spec)


number, fine, signed = _style("z.2f"), _style("z.3f"), _style("+z.2f")
percent = _style("z.1%")
points = _style("+z.1%")  # a difference between two shares


def count(value: float | None) -> str:
    """A count, which averaging over repeats may have made fractional."""
    return UNKNOWN if value is None else f"{value:z,.2f}".rstrip("0").rstrip(".")


def p_value(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    return f"${dollars:,.4f}" if 0 < abs(dollars) < 0.1 else f"${dollars:,.2f}"


def interval(bounds: Interval | None, style: Style = number) -> str:
    return UNKNOWN if bounds is None else f"[{style(bounds[0])}, {style(bounds[1])}]"


# Interface words in one language. They are in messages/reports.toml.

# How a line of a reason starts where it lists an error: see `ListedError.summary` and `error_line`.
_ERROR_NAMES = (
    re.compile(r"^(?P<issue_type>[\w -]{1,40}) \((?P<severity>\w{1,20})\): ", re.MULTILINE),
    re.compile(r"^(?P<severity>\w{1,20}) \| (?P<issue_type>[\w -]{1,40}) \| ", re.MULTILINE),
)


@dataclass(frozen=True)
class Words:
    language: Language
    titles: Mapping[str, Text] = field(default_factory=dict)  # of the criteria that shinpan has named

    def __call__(self, key: str, /, **values: object) -> str:
        return filled(entries("reports")[key], self.language, values)

    def name(self, section: str, name: str) -> str:
        """The word for a name from an open set, such as a cause. A user's own name stays as it is."""
        known = entries("reports").get(f"{section}.{re.sub('[ -]', '_', name.lower())}")
        return known[self.language] if known else name

    def section(self, heading: str) -> dict[str, str]:
        """A whole section, for a page's script."""
        return {name: text[self.language] for name, text in section(f"reports.{heading}").items()}

    def criterion(self, name: str, *, lower_is_better: bool = False) -> str:
        title = self.titles[name][self.language] if name in self.titles else name
        title = self("name.overall") if name == OVERALL else title
        return self("note.lower", criterion=title) if lower_is_better else title

    def reason(self, reason: str) -> str:
        """A judge's or a rater's words, with our names for errors as the rest of the report gives them."""

        def named(found: re.Match[str]) -> str:
            return "{} ({}): ".format(*(self.name(each, found[each]) for each in ("issue_type", "severity")))

        for names in _ERROR_NAMES:
            reason = names.sub(named, reason)
        return reason

    def decision(self, decision: str | None) -> str:
        return self(f"decision.{decision or 'none'}")

    def sentences(self, parts: Iterable[str]) -> str:
        return ("" if self.language == "ja" else " ").join(parts)


# What a table's cell can be beside plain text: a numeral, a badge, or an interval to draw.

GLYPHS = "·━●│┊"  # of an interval in text: the blank, the line, the point, no change and the margin

Tone = Literal["good", "bad", "doubt", "plain"]
TONES: dict[str | None, Tone] = {  # of a decision, an outcome or a judge's fitness
    **dict.fromkeys(("pass", "better", "met", "kept", "fit"), "good"),
    **dict.fromkeys(("fail", "worse", "missed", "broken", "unfit"), "bad"),
    **dict.fromkeys(("inconclusive", "invalid", "unassessed", "fit_with_remedies"), "doubt"),
    **dict.fromkeys((None, "within_margin", "unproven"), "plain"),
}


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


# A table of finished text, which the terminal, Markdown and HTML each draw in their own way.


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


Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


# The commands that a report suggests. Each names the user's own suite and case, so that it can be pasted.

_LABELS_TO_ALIGN = 45


def suite_arguments(suite: object, store: FilePath | None) -> str | None:
    """What names a suite and its store in a command. None for a suite that is no file."""
    if not isinstance(suite, str | PathLike):
        return None
    path = fspath(suite)
    named = [f"./{path}" if path.startswith("-") else path, *(["--store", fspath(store)] if store else [])]
    return shlex.join(named)


def commands_after_run(result: Result, facts: RunFacts, arguments: str | None, say: Words) -> list[str]:
    return _sentences(_after_run(result, facts), arguments, say)


def commands_after_audit(audit: Audit, arguments: str | None, say: Words) -> list[str]:
    judge = audit.judges[0]
    # An audit counts outputs, and `align` counts cases.
    labelled = min(judge.cases, max((each.n for each in judge.agreement), default=0))
    can_learn = judge.disagreements and len(audit.judges) == 1 and labelled >= _LABELS_TO_ALIGN
    steps = [("align", "--out", "aligned.yaml")] if can_learn else [("review",)] * (labelled < judge.cases)
    return _sentences(iter(steps), arguments, say)


def _after_run(result: Result, facts: RunFacts) -> Iterator[tuple[str, ...]]:
    is_judged = bool(result.usage.calls or result.usage.cached)
    is_bad = result.decision in ("fail", "inconclusive")
    to_read = [
        *(case.id for case in result.worst_cases if is_bad),
        *(each.errors[0].cases[0] for each in result.failures),
        *(each.example for each in result.missing if each.example and each.cause == "unreadable"),
    ]
    if to_read and to_read[0].isprintable():
        yield ("show", "--", to_read[0]) if to_read[0].startswith("-") else ("show", to_read[0])
    if not is_judged or result.decision == "invalid":
        return
    is_checked = any(each.other == "people" for each in result.agreement)
    more_cases_settle = any(need.add == "cases" for need in result.needs[:1])
    if result.decision == "fail" and not result.failure_kinds and result.worst_cases:
        yield ("explain",)
    if facts.label_warnings or (
        result.decision == "inconclusive" and not (more_cases_settle or result.early_stop)
    ):
        yield ("review",)
    elif not is_bad and not is_checked:
        yield ("audit",)


def _sentences(steps: Iterator[tuple[str, ...]], arguments: str | None, say: Words) -> list[str]:
    return [
        say(f"command.{verb}", command=" ".join(["shinpan", verb, arguments, *map(shlex.quote, rest)]))
        for verb, *rest in steps
        if arguments
    ]


# Which run a report is of, and its cases, calls, tokens and cost, a sentence each.


def run_facts(result: Result, origin: RunOrigin, say: Words) -> list[str]:
    cases, stop, facts = result.cases, result.early_stop, []
    if origin.created:
        key = "fact.analysed" if origin.number is None else "fact.run"
        facts.append(say(key, number=origin.number, created=origin.created))
    counts = {
        "judged": cases.answered,
        "whole": cases.answered - cases.incomplete,
        "incomplete": cases.incomplete,
    }
    written = {name: count(each) for name, each in counts.items()}
    facts.append(
        say("fact.incomplete" if cases.incomplete else "fact.cases", total=count(cases.total), **written)
    )
    if stop and stop.stopped:
        facts.append(say("fact.stopped", looks=stop.looks, calls=count(stop.calls_saved)))
    return facts + call_facts(result.usage, say)


def usage_facts(usage: Usage, say: Words) -> list[str]:
    return call_facts(usage, say) + token_facts(usage, say)


def call_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.system_calls or usage.system_cached:
        facts.append(say("fact.outputs", made=count(usage.system_calls), cached=count(usage.system_cached)))
    # A result of the first release has no causes.
    by_cause = usage.failed_by_cause or ({"retried": usage.failed} if usage.failed else {})
    if failed := sum(by_cause.values()):
        causes = ", ".join(
            f"{say.name('cause', cause)} × {count(calls)}" for cause, calls in by_cause.items()
        )
        facts.append(
            say("fact.failed_calls", calls=usage.calls + failed, failed=count(failed), causes=causes)
        )
    elif usage.calls:
        facts.append(say("fact.calls", calls=usage.calls))
    if usage.cached:
        facts.append(say("fact.cached", cached=usage.cached))
    if usage.calls or (usage.system_calls and usage.cost != 0):
        facts.append(say("fact.no_cost") if usage.cost is None else say("fact.cost", cost=money(usage.cost)))
    return facts


def token_facts(usage: Usage, say: Words) -> list[str]:
    facts = []
    if usage.input_tokens or usage.output_tokens:
        facts.append(say("fact.tokens", input=count(usage.input_tokens), output=count(usage.output_tokens)))
    if usage.cache_read_tokens or usage.cache_write_tokens or usage.reasoning_tokens:
        read, written = count(usage.cache_read_tokens), count(usage.cache_write_tokens)
        reasoning = count(usage.reasoning_tokens)
        facts.append(say("fact.token_parts", read=read, written=written, reasoning=reasoning))
    return facts

"""The tables on kinds of failure: their rates, and what each is."""

from collections.abc import Iterator

from shinpan.reports.display import one_line, percent
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import Badge, Row, estimate_cells
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import FailureKind, KindRise, Result


def kind_tables(result: Result, say: Words, examples: int = 1) -> list[Table]:
    kinds = result.failure_kinds
    rates = (row for kind in kinds for row in _rate_rows(kind, say))
    notes = [say("note.kinds"), *([say("note.kind_rises")] if any(kind.rises for kind in kinds) else [])]
    described = (row for kind in kinds for row in _example_rows(kind, examples))
    return [
        *tabulate(say, say("title.kinds"), rates, say.sentences(notes)),
        *tabulate(say, say("title.kind_examples"), described),
    ]


def rise_outcome(rise: KindRise, say: Words) -> Badge:
    return Badge(say("outcome.rose"), "bad") if rise.real else Badge(say("outcome.no_clear_rise"), "plain")


def _rate_rows(kind: FailureKind, say: Words) -> Iterator[Row]:
    rises = {each.candidate: each for each in kind.rises}
    for place, (system, own) in enumerate(kind.rates.items()):
        rise = rises.get(system)
        yield {
            "kind": "" if place else kind.name,
            "system": system,
            **estimate_cells("rate", own.rate, own.interval, percent),
            "outcome": rise_outcome(rise, say) if rise else None,
        }


def _example_rows(kind: FailureKind, most: int) -> Iterator[Row]:
    about = {"kind": kind.name, "description": kind.description}
    if not kind.examples:
        yield about
    for place, each in enumerate(kind.examples[:most]):
        quote = {"case": f"{each.id} ({each.system})", "quote": one_line(each.quote)}
        yield (dict.fromkeys(about, "") if place else about) | quote

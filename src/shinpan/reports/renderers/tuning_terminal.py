"""What a new rubric did to the agreement with people, in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from shinpan.analysis.estimates.agreement_change import BeforeAndAfter
from shinpan.messages import message
from shinpan.reports.display import number, percent
from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.terminal import plain_text, print_list, print_tables
from shinpan.reports.tables.cell_types import numerals
from shinpan.reports.tables.table import tabulate
from shinpan.text import Language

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

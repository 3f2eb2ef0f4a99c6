"""What re-anchoring a rubric did, in the terminal."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from shinpan.reports.interface_words import Words
from shinpan.text import Language

if TYPE_CHECKING:
    from shinpan.analysis.estimates.reanchoring import BeforeAndAfter


def print_anchoring(measured: "BeforeAndAfter | None", language: Language, console: Console) -> None:
    words = Words(language).section("anchoring")
    if measured is None:
        return console.print(words["unmeasured"])
    low, high = measured.interval
    console.print(words["closer" if high < 0 else "further" if low > 0 else "unclear"], style="bold")
    table = Table(words["figure"], words["before"], words["after"], box=box.SIMPLE_HEAD)
    for name in ("exact", "weighted_kappa", "spearman", "distance"):
        values = (getattr(side, name) for side in (measured.before, measured.after))
        table.add_row(words[name], *("–" if value is None else f"{value:.2f}" for value in values))
    console.print(table)
    change = words["change"].format(cases=measured.cases, change=measured.change, low=low, high=high)
    return console.print(change, highlight=False)

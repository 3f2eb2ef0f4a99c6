"""A dry run in the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console

from shinpan.reports.display import money
from shinpan.reports.renderers.terminal import plain_text, print_note, print_rows
from shinpan.reports.tables.cell_types import Numeral
from shinpan.reports.tables.table import Table

if TYPE_CHECKING:
    from shinpan.execution.cost import Forecast
    from shinpan.pipeline.forecast import DryRun, SystemForecast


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

"""A dry run in the terminal."""

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shinpan.reports.display import money

if TYPE_CHECKING:
    from shinpan.execution.cost import Forecast
    from shinpan.pipeline.forecast import DryRun, SystemForecast


def print_dry_run(forecast: "DryRun", console: Console) -> None:
    price = "" if forecast.cost is None else f", for about {_dollars(forecast.cost)}"
    outputs = f"{forecast.system_calls:,} new outputs and " if forecast.systems else ""
    console.print(
        f"Judging {forecast.cases:,} cases would take {outputs}{forecast.calls:,} calls{price}. "
        "Nothing was called.",
        style="bold",
        highlight=False,
    )
    table = Table("System or judge" if forecast.systems else "Judge", box=box.SIMPLE_HEAD)
    for heading in ("Calls", "Cached", "Tokens in", "Tokens out", "Price"):
        table.add_column(heading, justify="right")
    rows: list[tuple[str, SystemForecast | Forecast]] = [
        *((each.system, each) for each in forecast.systems),
        *((each.judge, each) for each in forecast.judges),
    ]
    for name, each in rows:
        counts = (each.calls, each.cached, each.input_tokens, each.output_tokens)
        table.add_row(Text(name), *(f"{count:,}" for count in counts), _dollars(each.cost))
    console.print(table)
    for note in ("Tokens and price are estimates.", *forecast.notes):
        console.print(Text(note))


def _dollars(cost: float | None) -> str:
    return "unknown" if cost is None else money(cost)

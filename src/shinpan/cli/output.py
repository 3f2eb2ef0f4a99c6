"""How a verb ends: its result on standard output, and its exit code."""

import json
from typing import TYPE_CHECKING, Any, NoReturn

import typer

if TYPE_CHECKING:
    from pathlib import Path

    from shinpan.pipeline.forecast import DryRun
    from shinpan.run_record import RunRecord


def print_json(data: dict[str, Any]) -> None:
    # Escaped to ASCII, so that it survives any console's encoding.
    print(json.dumps(data, indent=2))


def print_forecast(forecast: "DryRun", *, as_json: bool) -> None:
    from rich.console import Console

    from shinpan.reports.renderers.dry_run_terminal import print_dry_run

    print_json(forecast.to_dict()) if as_json else print_dry_run(forecast, Console())


def finish(record: "RunRecord", *, as_json: bool, verbose: bool, out: "Path | None") -> NoReturn:
    print_record(record, as_json=as_json, verbose=verbose, out=out)
    raise typer.Exit(record.result.exit_code)


def print_record(record: "RunRecord", *, as_json: bool, verbose: bool, out: "Path | None") -> None:
    from rich.console import Console

    from shinpan.reports.renderers import result_terminal

    if as_json:
        print_json(record.result.to_dict())
    else:
        result_terminal.print_record(record, Console(), verbose=verbose)
    if out:
        typer.echo(f"Report: {out / 'report.html'}", err=True)

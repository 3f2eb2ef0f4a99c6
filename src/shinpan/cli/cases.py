"""The command that makes cases."""

from pathlib import Path
from typing import Annotated, Any

import typer

import shinpan
from shinpan.cli import options
from shinpan.errors import InputError


def cases(
    source: Annotated[
        list[Path],
        typer.Argument(
            metavar="SOURCE...", help="Documents or folders of them, one file of examples, or a suite."
        ),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="A .jsonl, .csv or .tsv file. It is only ever added to.")
    ] = Path("cases.jsonl"),
    count: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="The model-written cases that it should hold in the end. By default 100."
        ),
    ] = None,
    model: Annotated[
        str | None, typer.Option("--model", metavar="PROVIDER:MODEL", help="The model that writes them.")
    ] = None,
    base_url: Annotated[str | None, typer.Option(metavar="URL", help="The server of --model.")] = None,
    about: Annotated[
        str | None,
        typer.Option(metavar="TEXT|FILE", help="A sentence on the system and its users, or its prompt."),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Add the cases that failed in a run of the suite.")
    ] = False,
    run: options.RunId = None,
    seed: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Another one gives other cases.")
    ] = None,
    budget_calls: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Stop after so many calls.")
    ] = None,
    budget_cost: Annotated[float | None, typer.Option(metavar="USD", help="Stop at this cost.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Calls at once. By default 16.")
    ] = None,
    dry_run: options.DryRunFlag = False,
    store: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The store. By default .shinpan beside --out or the suite."),
    ] = None,
    encoding: options.Encoding = None,
    language: options.ReportLanguage = None,
    as_json: options.Json = False,
) -> None:
    """Make cases from documents, examples or a run's failures.

    \b
    Example:
      shinpan cases docs/ --count 100 --model openai:MODEL --out cases.jsonl
      shinpan cases twelve.csv --count 100 --model openai:MODEL --out cases.jsonl
      shinpan cases suite.yaml --failed --out failures.jsonl

    Documents are Markdown, text, HTML or PDF. A rerun goes on from where it stopped, and keeps your edits.
    Exits 3 if the sources or the model cannot give the count, and 4 if it was cut short or got no case.
    """
    from shinpan.commands.make_cases import cases_dry_run
    from shinpan.reports.made_cases import made_cases_report
    from shinpan.reports.preview import forecast_report

    if model is None and (base_url or concurrency):
        raise InputError("--base-url and --concurrency go with --model. Add it, as in --model openai:MODEL.")
    given: dict[str, Any] = {
        "model": _set(model=model, base_url=base_url, concurrency=concurrency),
        "budget": _set(calls=budget_calls, cost=budget_cost),
        "count": count,
        "about": about,
        "failed": failed,
        "run": run,
        "seed": seed,
        "store": store,
        "encoding": encoding,
        "language": language,
    }
    if dry_run:
        forecast = cases_dry_run(source, out=out, **given)
        return options.print_result(forecast, as_json, lambda: forecast_report(forecast, "Writing", "Model"))
    made = shinpan.make_cases(source, out=out, progress=True, **given)
    options.print_result(made, as_json, lambda: made_cases_report(made))
    raise typer.Exit(made.exit_code)


def _set(**keys: object) -> dict[str, object] | None:
    return {name: value for name, value in keys.items() if value is not None} or None

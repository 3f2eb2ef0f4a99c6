from pathlib import Path
from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import print_record


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the reports.")] = Path(
        "shinpan-demo"
    ),
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    language: options.ReportLanguage = None,
    limit: options.Limit = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Find the flaw in bundled cases, with no API key.

    Needs the `local` extra, and downloads a 5 GB model once. It exits 0 unless the run is invalid.

    \b
    Example:
      shinpan demo
    """
    from shinpan.api.blocking import wait_for
    from shinpan.api.running import run_suite
    from shinpan.pipeline.resolve.loading import load_suite

    path = Path(__file__).parents[1] / "demo" / "suite.yaml"
    suite = load_suite(path, judge=options.judge_settings(judge, base_url), language=language)
    typer.echo(f"Judging the model-written cases of {path}", err=True)
    work = run_suite(
        suite, out=out, store=out / ".shinpan", limit=limit, progress=True, survive_interrupt=True
    )
    record = wait_for(work)
    print_record(record, as_json=as_json, verbose=verbose, out=out)
    if record.result.decision == "invalid":
        raise typer.Exit(record.result.exit_code)
    typer.echo(
        f"`shinpan run` would exit {record.result.exit_code}. For your own cases: shinpan init FILE", err=True
    )

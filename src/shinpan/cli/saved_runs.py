"""The commands about saved runs: comparing, pinning, listing, viewing and exporting them."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import shinpan
from shinpan.cli import options
from shinpan.cli.options import finish, print_forecast, print_record, print_result


def compare(
    suite: options.SuitePath,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="The old run's number or name.")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="The run to compare with it.")],
    out: options.Out = None,
    dry_run: options.DryRunFlag = False,
    store: options.StorePath = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Decide between two saved runs, and run no system.

    Both runs' outputs are judged by today's judge and criteria, which is free where those have not changed.
    Of a run with several systems, name one after a colon.

    \b
    Example:
      shinpan compare suite.yaml 2 shorter
      shinpan compare suite.yaml 3:old 7 --out report
    """
    from shinpan.commands.compare import compare_dry_run
    from shinpan.reports.exports import record_of
    from shinpan.reports.words import suite_arguments
    from shinpan.runner.session import CommandLine
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite, judge=options.judge_settings(judge, base_url))
    if dry_run:
        print_forecast(compare_dry_run(loaded, baseline, candidate, store), as_json)
        return
    command_line = CommandLine(None if judge else suite_arguments(suite, store))
    result = shinpan.compare(
        loaded, baseline, candidate, out=out, store=store, progress=True, _command_line=command_line
    )
    finish(record_of(result), as_json, verbose, out)


def pin(
    suite: options.SuitePath,
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's number or name.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Undo the pin.")] = False,
    store: options.StorePath = None,
) -> None:
    """Gate every later run against a saved one. With no run, say which is pinned.

    The pin is kept in the store. --against and --baseline override it.

    \b
    Example:
      shinpan pin suite.yaml shorter
      shinpan pin suite.yaml --clear
    """
    from shinpan.messages import joined, message
    from shinpan.reports.words import run_title
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite)
    if pinned := shinpan.pin(loaded, run, clear=clear, store=store):
        key = "runs.pinned_in_place" if loaded.baseline else "runs.pinned"
        said = message(key, run=run_title(pinned.run, pinned.name), baseline=loaded.baseline)
        said = joined(said, message("runs.pinned_in_part", count=pinned.lacking)) if pinned.lacking else said
    else:
        said = message("runs.not_pinned")
    typer.echo(said[loaded.language])


def view(
    suite: options.SuitePath,
    port: options.Port = 8765,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
) -> None:
    """Open the runs, comparisons and labelling page in a browser.

    It listens on this machine only, runs no system and makes no call.

    \b
    Example:
      shinpan view suite.yaml
    """
    from shinpan.commands.view import view
    from shinpan.web.site import Site

    site = Site(suite, store, language=language)
    view(site, port, lambda url: typer.echo(f"Open {url} (Ctrl-C ends it)."))


def history(
    suite: options.PastSuite = None,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="Only the latest N runs.")] = 20,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """List past runs with their names, decisions, figures and cost.

    Each change from one run to the next has its interval. With --out, history.html also has the plots.

    \b
    Example:
      shinpan history suite.yaml --out report
    """
    from shinpan.reports.exports import HISTORY_FILE
    from shinpan.reports.history import history_report

    loaded = options.suite_if_named(suite)
    language = language or (loaded.language if loaded else "en")
    found = shinpan.history(loaded, store=store, last=last, language=language, out=out)
    if out:
        typer.echo(f"Plots: {out / HISTORY_FILE}", err=True)
    print_result(found, as_json, lambda: history_report(found, language))


def report(
    suite: options.PastSuite = None,
    run: options.RunId = None,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Show a past run again, and with --out rebuild its reports.

    Nothing is judged, and the exit code is 0 whatever the run decided.

    \b
    Example:
      shinpan report suite.yaml --run 3 --language ja --out report
    """
    from shinpan.commands.history import report
    from shinpan.reports.words import suite_arguments

    record = report(options.suite_if_named(suite), store, run, language, out, suite_arguments(suite, store))
    print_record(record, as_json, verbose, out)
    if not out:
        typer.echo("Add --out DIR to write report.html and the other files.", err=True)


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .jsonl, .parquet or .xlsx file.")],
    suite: options.PastSuite = None,
    what: Annotated[
        Literal["judgments", "labels", "training"],
        typer.Option(help="A run's judgments, the human labels, or labelled cases as chats for fine-tuning."),
    ] = "judgments",
    run: options.RunId = None,
    store: options.StorePath = None,
) -> None:
    """Write a past run's judgments, or the human labels, to a file.

    `shinpan analyze` on exported judgments gives the run's own result.

    \b
    Example:
      shinpan export suite.yaml --out judgments.xlsx
      shinpan export suite.yaml --what training --out train.jsonl
    """
    from shinpan.commands.history import export
    from shinpan.tuning.fine_tuning import Training

    written = export(options.suite_if_named(suite), store, run, what, out)
    if isinstance(written, Training):
        settings = "`reasons: false`" + ("" if written.one_call else " and `one_call: false`")
        typer.echo(f"Wrote {len(written.chats):,} chats to {out}. Run the tuned judge with {settings}.")
    else:
        typer.echo(f"Wrote {written.height:,} {what} to {out}.")

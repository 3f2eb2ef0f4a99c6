from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import print_json


def history(
    suite: options.PastSuite = None,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="Only the latest N runs.")] = 20,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """List past runs, and how each criterion and the judge's bias moved.

    Each change from one run to the next has its interval. With --out, history.html has the plots.

    \b
    Example:
      shinpan history suite.yaml --out report
    """
    from rich.console import Console

    from shinpan.api.past_runs import past_changes, past_runs
    from shinpan.pipeline.overwriting import inputs_of_past_runs, refuse_overwriting
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.reports.output_folder import HISTORY_FILE, write_history
    from shinpan.reports.renderers.history_terminal import print_history

    loaded = load_suite(suite) if suite else None
    runs = past_runs(loaded, store)[-last:]
    changes = past_changes(runs, loaded, store)
    language = language or (loaded.language if loaded else "en")
    if out:
        refuse_overwriting([out / HISTORY_FILE], inputs_of_past_runs(loaded, store))
        typer.echo(f"Plots: {write_history(runs, changes, out, language)}", err=True)
    if as_json:
        import msgspec

        print_json({"runs": msgspec.to_builtins(runs), "changes": msgspec.to_builtins(changes)})
    else:
        print_history(runs, changes, language, Console())

from pathlib import Path
from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import print_forecast, print_json


def explain(
    suite: options.SuitePath,
    out: options.Out = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write the kinds to a new file, as pass/fail criteria."),
    ] = None,
    teacher: options.Teacher = None,
    teacher_base_url: options.TeacherBaseUrl = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    dry_run: options.DryRun = False,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Say what went wrong in the suite's latest run.

    A model names kinds of failure, and then every output is checked for each. The exit code is 0 whatever
    the run decided. A suite with no run of today's outputs is run first.

    \b
    Example:
      shinpan explain suite.yaml --out report
      shinpan explain suite.yaml --teacher openai:MODEL --save kinds.yaml
    """
    from rich.console import Console

    from shinpan.api import explain as api
    from shinpan.api.blocking import wait_for
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.reports.commands import suite_arguments
    from shinpan.reports.renderers.result_terminal import print_explanation

    loaded = load_suite(suite, judge=options.judge_settings(judge, base_url))
    writer = options.teacher_settings(teacher, teacher_base_url)
    if dry_run:
        print_forecast(api.forecast_explain(loaded, writer, store), as_json=as_json)
        return
    work = api.explain_suite(
        loaded,
        out=out,
        save=save,
        teacher=writer,
        store=store,
        progress=True,
        arguments=None if judge else suite_arguments(suite, store),
    )
    result = wait_for(work).result
    print_json(result.to_dict()) if as_json else print_explanation(result, loaded.language, Console())
    if save:
        typer.echo(
            f"Wrote {save}." if result.failure_kinds else f"No kind was found, so {save} was not written.",
            err=True,
        )
    if out:
        typer.echo(f"Report: {out / 'report.html'}", err=True)

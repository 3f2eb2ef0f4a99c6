from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import finish, print_forecast
from shinpan.errors import InputError


def run(
    suite: options.SuitePath,
    out: options.Out = None,
    baseline: options.Baseline = None,
    against: options.Against = None,
    default_against: Annotated[
        str | None,
        typer.Option(
            metavar="REF", help="For CI: --against, only if the suite runs one system and has no other."
        ),
    ] = None,
    reuse_outputs: options.ReuseOutputs = False,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also say what went wrong, as `explain` does.")
    ] = False,
    repeat: Annotated[int | None, typer.Option(metavar="N", help="Judge each case N times.")] = None,
    limit: options.Limit = None,
    dry_run: options.DryRun = False,
    executor: Annotated[str | None, typer.Option(metavar="NAME", help="local, batch, ray or aws.")] = None,
    store: options.StorePath = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    labels: options.Labels = None,
    labels_are_random: options.LabelsAreRandom = False,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Run a suite's systems, judge their outputs and decide.

    Outputs and replies are stored as they arrive, so a rerun pays only for what is new or missing.

    \b
    Example:
      shinpan run suite.yaml --dry-run
      shinpan run suite.yaml --out report
      shinpan run suite.yaml --against main
    """
    from shinpan.api import running
    from shinpan.api.blocking import wait_for
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.reports.commands import suite_arguments
    from shinpan.suite.systems import BASE

    if baseline and against:
        raise InputError("--against makes the git ref the baseline. Leave out --baseline.")
    loaded = load_suite(
        suite,
        baseline=baseline,
        against=against,
        repeats=repeat,
        executor=executor,
        judge=options.judge_settings(judge, base_url),
        labels=options.labels_source(labels),
        labels_are_random=labels_are_random or None,
    )
    if default_against and loaded.needs_a_ref:
        loaded = loaded.changed(against=default_against, baseline=BASE)
    if dry_run:
        forecast = running.forecast_suite(loaded, store, limit, reuse_outputs=reuse_outputs, explain=explain)
        print_forecast(forecast, as_json=as_json)
        return
    work = running.run_suite(
        loaded,
        out=out,
        store=store,
        limit=limit,
        progress=True,
        reuse_outputs=reuse_outputs,
        explain=explain,
        survive_interrupt=True,
        # Other commands would take the suite's own judge, and find none of this one's replies.
        arguments=None if judge else suite_arguments(suite, store),
    )
    finish(wait_for(work), as_json=as_json, verbose=verbose, out=out)

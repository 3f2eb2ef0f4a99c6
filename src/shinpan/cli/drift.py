from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.audit import Source, finish
from shinpan.cli.output import print_json


def drift(
    source: Source,
    against: Annotated[
        str | None,
        typer.Option(
            metavar="RUN|FILE|SUITE",
            help="A run's number, recorded judgments or another suite. By default the suite's latest run.",
        ),
    ] = None,
    labels: options.Labels = None,
    judge: options.Judges = None,
    limit: options.Limit = None,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Check whether the judge has changed, on a fixed set of cases.

    Judges afresh, bypassing the cache, and compares with an earlier run or with another version of the
    model, prompt or rubric. Exits 1 on drift, and 3 when the cases are too few to rule it out.

    \b
    Example:
      shinpan drift suite.yaml
      shinpan drift new-rubric.yaml --against suite.yaml
    """
    from rich.console import Console

    from shinpan.api import drift as api
    from shinpan.reports.renderers.audit_terminal import print_drift

    result = api.drift(
        source,
        against=int(against) if against and against.isdecimal() else against,
        labels=options.labels_source(labels),
        judge=judge,
        store=store,
        limit=limit,
        out=out,
        progress=True,
    )
    print_json(result.to_dict()) if as_json else print_drift(result, Console())
    finish(result, out)

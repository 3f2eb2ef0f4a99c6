from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from shinpan.cli import options


def review(
    suite: options.SuitePath,
    rater: Annotated[
        str | None, typer.Option(metavar="NAME", help="Who is labelling. Else the page asks.")
    ] = None,
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="The size of the random sample.")] = 40,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8765,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a blinded .xlsx or .csv sheet instead.")
    ] = None,
    filled: Annotated[
        Path | None, typer.Option("--import", metavar="FILE", help="Read a filled sheet.")
    ] = None,
    store: options.StorePath = None,
) -> None:
    """Label cases by hand, to check and correct the judge.

    Offers a random sample first, then the cases on which the judge was in doubt. Each label is saved
    at once, and the next `shinpan run` uses it.

    \b
    Example:
      shinpan review suite.yaml
      shinpan review suite.yaml --export sheet.xlsx
      shinpan review suite.yaml --import sheet.xlsx
    """
    import asyncio

    from shinpan.api.job import store_path
    from shinpan.errors import InputError
    from shinpan.review.opening import cases_to_review, queue_for
    from shinpan.review.server import Desk, serve
    from shinpan.review.sheet import export_sheet, read_sheet
    from shinpan.store.database import Store
    from shinpan.store.labels import save_labels
    from shinpan.suite.load import load_suite

    if export and filled:
        raise InputError("--export and --import are separate steps. Use one at a time.")
    loaded = load_suite(suite)
    with Store(store_path(loaded, store)) as opened:
        if filled:
            labels, stale = read_sheet(loaded, cases_to_review(loaded), filled, rater)
            save_labels(opened, loaded.name, labels)
            changed = f" Left out {stale} rows whose texts have changed since the export." if stale else ""
            typer.echo(f"Saved {len(labels)} labels.{changed} To use them: shinpan run {suite}")
        elif export:
            queue = queue_for(loaded, opened, sample)
            export_sheet(loaded, queue, export)
            typer.echo(f"Wrote {len(queue)} cases. Fill them in from the top, then use --import {export}")
        else:
            desk = Desk(loaded, queue_for(loaded, opened, sample), opened, rater)
            with suppress(KeyboardInterrupt):
                asyncio.run(serve(desk, port, lambda url: typer.echo(f"Label at {url} (Ctrl-C ends it).")))

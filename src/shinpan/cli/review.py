import shlex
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
    encoding: options.Encoding = None,
) -> None:
    """Label cases by hand, to check and correct the judge.

    Offers a random sample first, then the cases on which the judge was in doubt. Each label is saved
    at once, and the next `shinpan run` uses it.

    \b
    Example:
      shinpan review suite.yaml
      shinpan review suite.yaml --export sheet.xlsx
      shinpan review suite.yaml --import sheet.xlsx --rater rater-1
    """
    import asyncio

    from shinpan.errors import InputError
    from shinpan.messages import message
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.pipeline.resolve.planning import store_path
    from shinpan.reports.commands import suite_arguments
    from shinpan.review.importing import import_sheet
    from shinpan.review.opening import plan_to_review, queue_for, with_judges_steps
    from shinpan.review.saved import rater_typos
    from shinpan.review.server import ReviewSite, serve
    from shinpan.review.sheet import export_sheet
    from shinpan.store.database import Store
    from shinpan.text import printable

    if export and filled:
        raise InputError("--export and --import are separate steps. Use one at a time.")
    if encoding and not filled:
        raise InputError(
            "--encoding names the encoding of a filled sheet. Add --import FILE, or leave it out."
        )
    loaded, rater = load_suite(suite), (rater or "").strip() or None
    plan = plan_to_review(loaded, store)
    with Store(store_path(loaded, store)) as opened:
        plan, arguments = with_judges_steps(plan, opened), suite_arguments(suite, store)
        if filled:
            said = import_sheet(plan, opened, filled, rater, encoding)
            said.append(message("review.import.next", command=f"shinpan run {arguments}"))
            typer.echo(printable("\n".join(each[loaded.language] for each in said)))
        elif export:
            queue = queue_for(plan, opened, sample)
            export_sheet(plan, queue, export)
            command = f"shinpan review {arguments} --import {shlex.quote(str(export))}"
            typer.echo(
                printable(message("review.sheet.written", cases=len(queue), command=command)[loaded.language])
            )
        else:
            site = ReviewSite(loaded, plan, queue_for(plan, opened, sample), opened, rater)
            for typo in rater_typos([rater] if rater else [], site.labels()):
                typer.echo(printable(typo[loaded.language]), err=True)
            with suppress(KeyboardInterrupt):
                asyncio.run(serve(site, port, lambda url: typer.echo(f"Label at {url} (Ctrl-C ends it).")))

import shlex
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

from shinpan.cli import options


def review(
    suite: options.SuitePath,
    rater: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Who is labelling. An exported sheet carries their answers."),
    ] = None,
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="The size of the random sample.")] = 40,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8765,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a blinded .xlsx or .csv sheet instead.")
    ] = None,
    filled: Annotated[
        list[Path] | None, typer.Option("--import", metavar="FILE", help="Read a filled sheet. Repeatable.")
    ] = None,
    confirm: Annotated[
        Literal["wording", "outputs"] | None,
        typer.Option(help="Say that the labels hold for a reworded criterion, or for today's outputs."),
    ] = None,
    rename_rater: Annotated[
        tuple[str, str] | None, typer.Option(metavar="OLD NEW", help="Rename a rater, or make two into one.")
    ] = None,
    remove_rater: Annotated[
        str | None, typer.Option(metavar="NAME", help="Remove a rater, with all their labels.")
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
      shinpan review suite.yaml --export sheet.xlsx --rater rater-1
      shinpan review suite.yaml --import sheet.xlsx
    """
    import asyncio

    from shinpan.errors import InputError
    from shinpan.messages import message
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.pipeline.resolve.planning import resolve, store_path
    from shinpan.reports.commands import suite_arguments
    from shinpan.review import upkeep
    from shinpan.review.importing import import_sheets
    from shinpan.review.opening import plan_to_review, queue_for, with_judges_steps
    from shinpan.review.saved import is_finished, rater_typos, saved_answers, usual_spelling
    from shinpan.review.server import ReviewSite, serve
    from shinpan.review.sheet import export_sheet
    from shinpan.store.database import Store
    from shinpan.text import Text, printable

    steps: dict[str, object] = {"--export": export, "--import": filled, "--confirm": confirm}
    steps |= {"--rename-rater": rename_rater, "--remove-rater": remove_rater}
    if len(asked := [name for name, value in steps.items() if value is not None]) > 1:
        raise InputError(f"{asked[0]} and {asked[1]} are separate steps. Use one at a time.")
    if rater and asked and not (export or filled):
        raise InputError(f"--rater has no part in {asked[0]}. Leave it out.")
    if encoding and not filled:
        raise InputError(
            "--encoding names the encoding of a filled sheet. Add --import FILE, or leave it out."
        )
    loaded, rater = load_suite(suite), (rater or "").strip() or None
    path, arguments = store_path(loaded, store), suite_arguments(suite, store)

    def say(*said: Text, err: bool = False) -> None:
        for each in said:
            typer.echo(printable(each[loaded.language]), err=err)

    if rename_rater or remove_rater is not None:
        with Store(path) as opened:
            return say(
                upkeep.rename_rater(opened, loaded.name, *rename_rater)
                if rename_rater
                else upkeep.remove_rater(opened, loaded.name, remove_rater or "")
            )
    if confirm:
        plan = resolve(loaded, path, labelled=False)
        with Store(path) as opened:
            return say(upkeep.confirm_labels(loaded, plan, opened, confirm))
    plan = plan_to_review(loaded, store)
    with Store(path) as opened:
        plan = with_judges_steps(plan, opened)
        if filled:
            said = import_sheets(plan, opened, filled, rater, encoding)
            return say(*said, message("review.import.next", command=f"shinpan run {arguments}"))
        site = ReviewSite(loaded, plan, queue_for(plan, opened, sample), opened, rater)
        labels = site.labels()
        say(*rater_typos([rater] if rater else [], labels), err=True)
        if export:
            saved = saved_answers(labels, site.queue, rater) if rater else {}
            export_sheet(plan, site.queue, export, rater and usual_spelling(rater, labels), saved)
            if saved:
                left = sum(not is_finished(plan, item, saved) for item in site.queue)
                say(message("review.sheet.carried", name=rater, count=left))
            elif not rater and (names := upkeep.raters_of(opened, plan.name)):
                say(message("review.sheet.blank", names=", ".join(names)))
            command = f"shinpan review {arguments} --import {shlex.quote(str(export))}"
            return say(message("review.sheet.written", cases=len(site.queue), command=command))
        with suppress(KeyboardInterrupt):
            asyncio.run(serve(site, port, lambda url: typer.echo(f"Label at {url} (Ctrl-C ends it).")))
    return None

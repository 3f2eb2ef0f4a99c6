import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import print_forecast, print_json
from shinpan.errors import InputError

if TYPE_CHECKING:
    from shinpan.api.align import Alignment
    from shinpan.suite.keys import Suite


def align(
    suite: options.SuitePath,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="A new .yaml file for the rubric.")] = None,
    criterion: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the one with the most labels.")
    ] = None,
    labels: options.Labels = None,
    notes: options.Notes = None,
    teacher: options.Teacher = None,
    teacher_base_url: options.TeacherBaseUrl = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    dry_run: options.DryRun = False,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Make the judge agree better with people.

    Writes a rubric from the cases on which they differ, and from the raters' notes. The gain is measured
    on labels that played no part in it. A rerun goes on from where it stopped.

    \b
    Example:
      shinpan align suite.yaml --out aligned.yaml
      shinpan align suite.yaml --labels human --notes why --teacher openai:MODEL --out aligned.yaml
    """
    from shinpan.api import align as api
    from shinpan.pipeline.resolve.loading import load_suite

    loaded = load_suite(
        suite,
        judge=options.judge_settings(judge, base_url),
        labels=options.labels_source(labels),
        notes=notes,
    )
    writer = options.teacher_settings(teacher, teacher_base_url)
    if dry_run:
        return print_forecast(api.forecast_alignment(loaded, criterion, writer, store), as_json=as_json)
    if out is None:
        raise InputError("Name a file for the rubric, as in --out aligned.yaml.")
    aligned = api.align(loaded, out=out, criterion=criterion, teacher=writer, store=store, progress=True)
    return print_json(aligned.to_dict()) if as_json else _print(aligned, loaded, out)


def _print(aligned: "Alignment", suite: "Suite", out: Path) -> None:
    from rich.console import Console

    from shinpan.messages import message
    from shinpan.reports.interface_words import Words
    from shinpan.reports.renderers.terminal import print_list, print_note
    from shinpan.reports.renderers.tuning_terminal import print_agreement_change
    from shinpan.reports.run_facts import usage_facts
    from shinpan.text import in_language

    console, say, steps = Console(), Words(suite.language), []
    guidelines = aligned.attempts[0].guidelines if aligned.attempts else ()
    print_agreement_change(aligned.headline, aligned.agreement, guidelines, say.language, console)
    print_list(say("title.warnings"), aligned.warnings, "!", console, "yellow")
    if aligned.attempts:
        counts = {"guidelines": len(guidelines), "examples": len(aligned.attempts[0].examples)}
        steps = [
            message("tuning.wrote", file=out, attempts=len(aligned.attempts), **counts, **aligned.parts),
            message("tuning.use_it", criterion=aligned.criterion, file=os.path.relpath(out, suite.folder))
            if aligned.gain
            else message("tuning.keep_old"),
        ]
    print_list(say("title.advice"), in_language(steps, say.language), "-", console)
    console.print()
    print_note(say.sentences(usage_facts(aligned.usage, say)), console)

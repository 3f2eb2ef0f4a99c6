from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from shinpan.cli import options
from shinpan.cli.output import print_json
from shinpan.errors import InputError

if TYPE_CHECKING:
    from shinpan.api.rubric import WrittenRubric
    from shinpan.suite.keys import Suite


def rubric(
    criterion: Annotated[str, typer.Argument(help="The criterion's name.")],
    description: Annotated[str, typer.Option(metavar="TEXT", help="What it measures.")] = "",
    domain: Annotated[str, typer.Option(metavar="TEXT", help="The kind of work that is judged.")] = "",
    scale: Annotated[tuple[int, int] | None, typer.Option(metavar="LO HI", help="By default 1 5.")] = None,
    strictness: Annotated[Literal["lenient", "balanced", "strict"], typer.Option()] = "balanced",
    language: Annotated[Literal["en", "ja"] | None, typer.Option(help="Of the rubric.")] = None,
    suite: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Take the criterion and the judge from this suite.")
    ] = None,
    anchor: Annotated[
        bool, typer.Option("--anchor", help="Take level examples from the suite's labelled cases.")
    ] = False,
    labels: options.Labels = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file. By default it is printed.")
    ] = None,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Write an editable rubric for a criterion, or re-anchor one on human labels.

    With --anchor or --labels, agreement with people is measured before and after, on cases that the rubric
    was not made from.

    \b
    Example:
      shinpan rubric accuracy --domain "call summaries" --judge openai:MODEL --out accuracy.yaml
      shinpan rubric accuracy --suite suite.yaml --labels human.csv --out anchored.yaml
    """
    from shinpan.api.blocking import wait_for
    from shinpan.api.rubric import anchor_rubric, write_rubric
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.pipeline.tuning.rubric_writing import check_new_yaml

    anchor = anchor or labels is not None
    if suite is None and anchor:
        raise InputError("Re-anchoring needs the labelled cases. Add --suite FILE.")
    if suite is None and judge is None:
        raise InputError("No model is named. Add --judge, as in --judge openai:MODEL, or --suite FILE.")
    if suite is not None and (description or scale):
        raise InputError("--description and --scale come from the suite. Change them there.")
    if out:
        check_new_yaml(out, "--out")
    alone = {"name": criterion, "description": description, "scale": scale or (1, 5)}
    loaded = load_suite(
        suite or {"data": [], "criteria": [alone]},
        judge=options.judge_settings(judge, base_url),
        language=language,
        labels=options.labels_source(labels),
    )
    wanted: dict[str, Any] = {"domain": domain, "strictness": strictness, "store": store}
    work = (
        anchor_rubric(loaded, criterion, progress=True, **wanted)
        if anchor
        else write_rubric(loaded, criterion, **wanted)
    )
    _finish(wait_for(work), loaded, out, as_json)


def _finish(written: "WrittenRubric", suite: "Suite", out: Path | None, as_json: bool) -> None:
    import msgspec
    from rich.console import Console

    from shinpan.pipeline.tuning.rubric_writing import rubric_yaml
    from shinpan.reports.renderers.tuning_terminal import print_anchoring
    from shinpan.text import in_language, printable

    warnings = in_language(written.warnings, suite.language)
    if out:
        out.write_text(rubric_yaml(written.rubric), encoding="utf-8")
        typer.echo(f"Wrote {out}. Edit it, then give the criterion `rubric: {out.name}`.", err=True)
    if as_json:
        measured = msgspec.to_builtins({"examples": written.examples, "agreement": written.agreement})
        return print_json(
            {"rubric": written.rubric.model_dump(mode="json"), "warnings": warnings, **measured}
        )
    if not out:
        print(rubric_yaml(written.rubric), end="")
    for warning in warnings:
        typer.echo(f"Warning: {printable(warning)}", err=True)
    if written.examples:
        print_anchoring(written.agreement, suite.language, Console(stderr=out is None))
    return None

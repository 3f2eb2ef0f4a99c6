from pathlib import Path
from typing import Annotated, Literal

import typer

from shinpan.cli import options


def init(
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA]...", help="Your cases: one file, or one for each system."),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="general, call-summary, summary, rag-answer, agent, translation, customer-reply or "
            "code-review.",
        ),
    ] = None,
    language: Annotated[
        Literal["en", "ja"] | None, typer.Option(help="Of the rubrics and comments. By default the outputs'.")
    ] = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    input: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The inputs' column, or JMESPath.")
    ] = None,
    output: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A column of outputs, or a JMESPath. Repeat it for each system."),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option("--model", metavar="PROVIDER:MODEL", help="A model to run on the inputs."),
    ] = None,
    model_url: Annotated[str | None, typer.Option(metavar="URL", help="The server of that model.")] = None,
    prompt: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A prompt for it. Repeat it for each version, the baseline first."),
    ] = None,
    python: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE:FUNCTION", help="A Python function to run on the inputs."),
    ] = None,
    command: Annotated[
        list[str] | None, typer.Option(metavar="'PROGRAM ARGS'", help="A command to run on the inputs.")
    ] = None,
    url: Annotated[
        list[str] | None, typer.Option("--url", metavar="URL", help="An endpoint to post the inputs to.")
    ] = None,
    baseline: Annotated[str | None, typer.Option(metavar="NAME", help="The old system.")] = None,
    encoding: options.Encoding = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The suite file to write.")] = Path("suite.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace a suite that exists.")] = False,
) -> None:
    """Write a commented suite for your cases.

    What you do not name is guessed from the file, and shown. With no file, it also writes example cases.

    \b
    Example:
      shinpan init questions.csv --model openai:MODEL --prompt v1.txt --prompt v2.txt
      shinpan init questions.csv --python app.py:answer
      shinpan init last_week.jsonl this_week.jsonl --judge openai:MODEL
      shinpan init calls.xlsx --template call-summary
    """
    from shinpan.api.init import init
    from shinpan.api.init_options import InitOptions
    from shinpan.api.init_systems import SystemsToRun
    from shinpan.text import printable

    choices = InitOptions(
        template=template,
        language=language,
        judge=options.judge_settings(judge, base_url),
        baseline=baseline,
        input=input,
        outputs=output or (),
        to_run=SystemsToRun(
            python=python or (),
            command=command or (),
            url=url or (),
            model=model or (),
            model_url=model_url,
            prompt=prompt or (),
        ),
        encoding=encoding,
        sheet=sheet,
    )
    typer.echo(printable("\n".join(init(data or (), out, choices, force=force))))

"""The commands that set up a suite, make a run, or publish one."""

import os
import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

import shinpan
from shinpan.cli import options
from shinpan.cli.options import finish, print_forecast, print_json, print_record, print_result
from shinpan.errors import InputError


def run(
    suite: options.SuitePath,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="Name the run, for `compare` and `pin`.")
    ] = None,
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
    dry_run: options.DryRunFlag = False,
    executor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Where calls are made: local, batch, ray or aws.")
    ] = None,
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
    A lone system is shown beside its previous run.

    \b
    Example:
      shinpan run suite.yaml --out report
      shinpan run suite.yaml --dry-run
      shinpan run suite.yaml --name shorter
      shinpan run suite.yaml --against main
    """
    from shinpan.reports.exports import record_of
    from shinpan.reports.words import suite_arguments
    from shinpan.runner.session import CommandLine
    from shinpan.suite.load import load_suite
    from shinpan.suite.models import BASE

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
        forecast = shinpan.dry_run(
            loaded, run_name=name, store=store, limit=limit, reuse_outputs=reuse_outputs, explain=explain
        )
        print_forecast(forecast, as_json)
        return
    result = shinpan.run(
        loaded,
        run_name=name,
        out=out,
        store=store,
        limit=limit,
        progress=True,
        reuse_outputs=reuse_outputs,
        explain=explain,
        # Other commands would take the suite's own judge, and find none of this one's replies.
        _command_line=CommandLine(None if judge else suite_arguments(suite, store)),
    )
    finish(record_of(result), as_json, verbose, out)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the reports.")] = Path(
        "shinpan-demo"
    ),
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    language: options.ReportLanguage = None,
    limit: options.Limit = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Find the flaw in bundled cases, with no API key.

    Needs the `local` extra, and downloads a 5 GB model once. It exits 0 unless the run is invalid.

    \b
    Example:
      shinpan demo
    """
    from shinpan.reports.exports import record_of
    from shinpan.runner.session import CommandLine
    from shinpan.suite.load import load_suite

    path = Path(__file__).parents[1] / "demo" / "suite.yaml"
    suite = load_suite(path, judge=options.judge_settings(judge, base_url), language=language)
    typer.echo(f"Judging the model-written cases of {path}", err=True)
    result = shinpan.run(
        suite, out=out, store=out / ".shinpan", limit=limit, progress=True, _command_line=CommandLine()
    )
    print_record(record_of(result), as_json, verbose, out)
    if result.decision == "invalid":
        raise typer.Exit(result.exit_code)
    view = shlex.join(["shinpan", "view", str(path), "--store", str(out / ".shinpan")])
    typer.echo(f"`shinpan run` would exit {result.exit_code}. To see it in the app: {view}", err=True)
    typer.echo("For your own cases: shinpan init FILE", err=True)


def init(
    data: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[DATA]...", help="Your cases: one file, or one for each system."),
    ] = None,
    template: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The criteria to start from: general, call-summary, summary, rag-answer, agent, "
            "translation, customer-reply or code-review.",
        ),
    ] = None,
    language: Annotated[
        Literal["en", "ja"] | None, typer.Option(help="The suite's language. By default the outputs'.")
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
        typer.Option(
            "--model",
            metavar="PROVIDER:MODEL",
            help="A model to run on the inputs. With no --judge, its provider also judges.",
        ),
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
    baseline: options.Baseline = None,
    encoding: options.Encoding = None,
    sheet: Annotated[str | None, typer.Option(metavar="NAME", help="The workbook's sheet.")] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The suite file to write.")] = Path("suite.yaml"),
    force: Annotated[bool, typer.Option("--force", help="Replace a suite that exists.")] = False,
) -> None:
    """Write a commented suite for your cases.

    What you do not name is guessed from the file, and shown. With no file, it also writes example cases.
    With no --judge, the judge comes from the provider of --model. With neither, it is the embedded one, which
    downloads 5 GB once.

    \b
    Example:
      shinpan init cases.csv --model openai:MODEL --prompt v1.txt --prompt v2.txt
      shinpan init cases.csv --python app.py:answer --judge openai:MODEL
      shinpan init last_week.jsonl this_week.jsonl --judge openai:MODEL
      shinpan init calls.xlsx --template call-summary
    """
    from shinpan.commands.init import InitOptions, init
    from shinpan.text import printable

    if model and not (judge or model_url):  # the only server named is the model's, and so the judge's too
        model_url, base_url = base_url, None
    choices = InitOptions(
        template=template,
        language=language,
        judge=options.judge_settings(judge, base_url),
        baseline=baseline,
        input=input,
        outputs=output or (),
        python=python or (),
        command=command or (),
        url=url or (),
        model=model or (),
        model_url=model_url,
        prompt=prompt or (),
        encoding=encoding,
        sheet=sheet,
    )
    typer.echo(printable("\n".join(init(data or (), out, choices, force=force))))


def doctor(
    suite: options.SuitePath,
    against: options.Against = None,
    judge: options.Model = None,
    base_url: options.BaseUrl = None,
    store: options.StorePath = None,
    as_json: options.Json = False,
) -> None:
    """Check that each system and judge works, with one real case.

    It says what the whole run would cost, from real token counts, and keeps the replies for that run.
    It exits 0 if all of them work, and 4 if one does not.

    \b
    Example:
      shinpan doctor suite.yaml
    """
    from shinpan.reports.preview import doctor_report
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite, against=against, judge=options.judge_settings(judge, base_url))
    diagnosis = shinpan.doctor(loaded, store=store)
    print_result(diagnosis, as_json, lambda: doctor_report(diagnosis, loaded.language))
    raise typer.Exit(diagnosis.exit_code)


def analyze(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Recorded scores or verdicts.")],
    baseline: options.Baseline = None,
    scale: options.Scale = None,
    judge: options.Judges = None,
    cases: options.Cases = None,
    where: options.Where = None,
    pair_by: options.PairBy = None,
    unpaired: Annotated[
        bool, typer.Option("--unpaired", help="The systems have different cases, as two weeks of logs do.")
    ] = False,
    labels: options.Labels = None,
    labels_are_random: options.LabelsAreRandom = False,
    stop_early: Annotated[bool, typer.Option("--stop-early", help="Replay early stopping.")] = False,
    suite: Annotated[
        Path | None,
        typer.Option(metavar="SUITE", help="Take the gate from this suite; leave out stale rows."),
    ] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The tolerated loss, as a share of the scale.")
    ] = None,
    measure: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A number where lower is better, such as latency. Repeatable."),
    ] = None,
    cascade: Annotated[
        str | None, typer.Option(metavar="STAGES", help="Replay a cascade, as in 'cheap1+cheap2,strong'.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The cascade sends on cases with less confidence.")
    ] = None,
    target_agreement: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Fit the threshold to this agreement with the labels."),
    ] = None,
    language: options.ReportLanguage = None,
    encoding: options.Encoding = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Decide from recorded judgments, calling no model. With no baseline, rank the systems.

    Reads a table of scores or verdicts, shinpan's own exports, a table with a column for each metric, and
    the files of DeepEval, promptfoo, Inspect, MT-Bench, Arena-Hard, AlpacaEval and arenas.

    \b
    Example:
      shinpan analyze scores.csv --baseline v1 --scale 1 5
    """
    from shinpan.reports.exports import record_of

    stages = (
        [[name.strip() for name in stage.split("+")] for stage in cascade.split(",")] if cascade else None
    )
    staged = {"stages": stages, "threshold": threshold, "target_agreement": target_agreement}
    result = shinpan.analyze(
        files[0] if len(files) == 1 else files,
        cases=cases,
        labels=labels,
        where=options.conditions(where),
        pair_by=pair_by,
        judge=judge or [name for stage in stages or () for name in stage],
        scale=scale,
        encoding=encoding,
        suite=suite,
        out=out,
        baseline=baseline,
        paired=False if unpaired else None,
        stop_early=stop_early or None,
        labels_are_random=labels_are_random or None,
        language=language,
        measures=measure or None,
        gate=None if margin is None else {"margin": margin},
        cascade={key: value for key, value in staged.items() if value is not None} or None,
    )
    finish(record_of(result), as_json, verbose, out)


def show(
    suite: options.SuitePath,
    case: Annotated[str | None, typer.Argument(help="The case's id. By default the first case.")] = None,
    store: options.StorePath = None,
) -> None:
    """Print one case's prompts, and what each system and judge answered.

    \b
    Example:
      shinpan show suite.yaml call-017
    """
    from shinpan.commands.history import show
    from shinpan.reports.preview import transcript_report
    from shinpan.reports.terminal import print_report
    from shinpan.suite.load import load_suite

    print_report(transcript_report(show(load_suite(suite), case, store)))


def schema() -> None:
    """Print the suite file's JSON Schema, for editors.

    \b
    Example:
      shinpan schema > suite.schema.json
    """
    from shinpan.suite.load import suite_schema

    print_json(suite_schema())


def github(
    reports: Annotated[Path, typer.Argument(metavar="DIR", help="The folder that `run --out` wrote.")],
    context: Annotated[str, typer.Option(metavar="NAME", help="The commit status's name.")] = "shinpan",
    comment: Annotated[bool, typer.Option(help="Keep one pull-request comment up to date.")] = True,
) -> None:
    """Publish a run from a GitHub Actions job.

    Writes the job summary, a commit status and a comment.
    The token comes from GITHUB_TOKEN. With a read-only one, the job summary is still written.

    \b
    Example:
      shinpan github report --context shinpan/rag
    """
    from shinpan.reports.github import publish

    for warning in publish(reports, os.environ, context=context, comment=comment):
        print(f"::warning title=shinpan::{warning}")

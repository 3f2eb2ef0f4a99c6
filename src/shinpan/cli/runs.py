"""The commands that make a run, or show one."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from shinpan.cli import options
from shinpan.cli.options import finish, print_forecast, print_json, print_record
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
    dry_run: options.DryRunFlag = False,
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
    from shinpan.commands import run as running
    from shinpan.commands.arguments import wait_for
    from shinpan.reports.words import suite_arguments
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
    from shinpan.commands.arguments import wait_for
    from shinpan.commands.run import run_suite
    from shinpan.suite.load import load_suite

    path = Path(__file__).parents[1] / "demo" / "suite.yaml"
    suite = load_suite(path, judge=options.judge_settings(judge, base_url), language=language)
    typer.echo(f"Judging the model-written cases of {path}", err=True)
    work = run_suite(
        suite, out=out, store=out / ".shinpan", limit=limit, progress=True, survive_interrupt=True
    )
    record = wait_for(work)
    print_record(record, as_json=as_json, verbose=verbose, out=out)
    if record.result.decision == "invalid":
        raise typer.Exit(record.result.exit_code)
    typer.echo(
        f"`shinpan run` would exit {record.result.exit_code}. For your own cases: shinpan init FILE", err=True
    )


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
    from shinpan.commands.init import InitOptions, init
    from shinpan.text import printable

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

    from shinpan.commands.arguments import wait_for
    from shinpan.commands.doctor import diagnose_suite
    from shinpan.reports.preview import doctor_report
    from shinpan.reports.terminal import print_report
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite, against=against, judge=options.judge_settings(judge, base_url))
    diagnosis = wait_for(diagnose_suite(loaded, store))
    print_json(diagnosis.to_dict()) if as_json else print_report(doctor_report(diagnosis, loaded.language))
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
    from shinpan.commands.analyze import RecordedSource, analyze_recorded
    from shinpan.suite.load import load_suite

    stages = (
        [[name.strip() for name in stage.split("+")] for stage in cascade.split(",")] if cascade else None
    )
    staged = {"stages": stages, "threshold": threshold, "target_agreement": target_agreement}
    source = RecordedSource(
        files[0] if len(files) == 1 else files,
        cases=cases,
        labels=labels,
        where=options.conditions(where),
        pair_by=pair_by,
        judges=judge or [name for stage in stages or () for name in stage],
        scale=scale,
        encoding=encoding,
    )
    overrides = {
        "baseline": baseline,
        "paired": False if unpaired else None,
        "stop_early": stop_early or None,
        "labels_are_random": labels_are_random or None,
        "language": language,
        "measures": measure or None,
        "gate": None if margin is None else {"margin": margin},
        "cascade": {key: value for key, value in staged.items() if value is not None} or None,
    }
    record = analyze_recorded(source, overrides, load_suite(suite) if suite else None, out)
    finish(record, as_json=as_json, verbose=verbose, out=out)


def show(
    suite: options.SuitePath,
    case: Annotated[str | None, typer.Argument(help="The case's id. By default the first case.")] = None,
    store: options.StorePath = None,
) -> None:
    """Print what a case's systems and judges are sent, and what they answered.

    \b
    Example:
      shinpan show suite.yaml call-017
    """
    from shinpan.commands.history import transcript
    from shinpan.reports.preview import transcript_report
    from shinpan.reports.terminal import print_report
    from shinpan.suite.load import load_suite

    print_report(transcript_report(transcript(load_suite(suite), case, store)))


def schema() -> None:
    """Print the suite file's JSON Schema, for editors.

    \b
    Example:
      shinpan schema > suite.schema.json
    """
    from shinpan.suite.load import suite_schema

    print_json(suite_schema())


def history(
    suite: options.PastSuite = None,
    last: Annotated[int, typer.Option(min=1, metavar="N", help="Only the latest N runs.")] = 20,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """List past runs, and how each criterion and the judge's bias moved.

    Each change from one run to the next has its interval. With --out, history.html has the plots.

    \b
    Example:
      shinpan history suite.yaml --out report
    """

    from shinpan.commands.history import past_changes, past_runs
    from shinpan.reports.exports import HISTORY_FILE, write_history
    from shinpan.reports.history import history_report
    from shinpan.reports.terminal import print_report
    from shinpan.runner.overwriting import inputs_of_past_runs, refuse_overwriting
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite) if suite else None
    runs = past_runs(loaded, store)[-last:]
    changes = past_changes(runs, loaded, store)
    language = language or (loaded.language if loaded else "en")
    if out:
        refuse_overwriting([out / HISTORY_FILE], inputs_of_past_runs(loaded, store))
        typer.echo(f"Plots: {write_history(runs, changes, out, language)}", err=True)
    if as_json:
        import msgspec

        print_json({"runs": msgspec.to_builtins(runs), "changes": msgspec.to_builtins(changes)})
    else:
        print_report(history_report(runs, changes, language))


def report(
    suite: options.PastSuite = None,
    run: options.RunId = None,
    language: options.ReportLanguage = None,
    store: options.StorePath = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Show a past run again, and with --out rebuild its reports.

    Nothing is judged, and the exit code is 0 whatever the run decided.

    \b
    Example:
      shinpan report suite.yaml --run 3 --language ja --out report
    """
    from dataclasses import replace

    from shinpan.commands.history import past_run
    from shinpan.reports.exports import REPORT_FILES, write_reports
    from shinpan.reports.words import suite_arguments
    from shinpan.runner.overwriting import files_in, inputs_of_past_runs, refuse_overwriting
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite) if suite else None
    record = past_run(loaded, store, run)
    record = replace(record, origin=replace(record.origin, arguments=suite_arguments(suite, store)))
    if language:
        record = replace(record, rules=record.rules.changed(language=language))
    if out:
        refuse_overwriting(files_in(out, REPORT_FILES), inputs_of_past_runs(loaded, store))
        write_reports(record, out)
    print_record(record, as_json=as_json, verbose=verbose, out=out)
    if not out:
        typer.echo("Add --out DIR to write report.html and the other files.", err=True)


def export(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv, .jsonl, .parquet or .xlsx file.")],
    suite: options.PastSuite = None,
    what: Annotated[
        Literal["judgments", "labels", "training"],
        typer.Option(help="A run's judgments, the human labels, or labelled cases as chats for fine-tuning."),
    ] = "judgments",
    run: options.RunId = None,
    store: options.StorePath = None,
) -> None:
    """Write a past run's judgments, or the human labels, to a file.

    `shinpan analyze` on exported judgments gives the run's own result.

    \b
    Example:
      shinpan export suite.yaml --out judgments.xlsx
      shinpan export suite.yaml --what training --out train.jsonl
    """
    from shinpan.commands.history import export_training, past_labels, past_run
    from shinpan.reports.exports import export_judgments, export_labels
    from shinpan.runner.overwriting import (
        inputs_of_past_runs,
        refuse_overwriting,
        refuse_replacing_all_but_exports,
    )
    from shinpan.suite.load import load_suite

    loaded = load_suite(suite) if suite else None
    refuse_overwriting([out], inputs_of_past_runs(loaded, store))
    if loaded is None:
        refuse_replacing_all_but_exports(out)
    if what == "judgments":
        record = past_run(loaded, store, run)
        export_judgments(record, out)
        typer.echo(f"Wrote {record.judgments.height:,} judgments to {out}.")
    elif what == "labels":
        labels = past_labels(loaded, store, run)
        export_labels(labels, out)
        typer.echo(f"Wrote {labels.height:,} labels to {out}.")
    elif loaded is None or run is not None:
        raise InputError(
            "--what training takes its prompts and labels from a suite as it is now. Name one, and no --run."
        )
    else:
        training = export_training(loaded, out, store)
        settings = "`reasons: false`" + ("" if training.one_call else " and `one_call: false`")
        typer.echo(f"Wrote {len(training.chats):,} chats to {out}. Run the tuned judge with {settings}.")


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


app = typer.Typer(rich_markup_mode=None, no_args_is_help=True)


@app.callback()
def aws() -> None:
    """Deploy and use a shared gate on AWS.

    \b
    Example:
      shinpan aws submit suite.yaml --detach
    """


@app.command()
def package(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write.")] = Path("shinpan-aws"),
) -> None:
    """Build the Lambda package, beside the template and a Grafana dashboard.

    \b
    Example:
      shinpan aws package --out shinpan-aws
    """
    from shinpan.aws.submitting import build_package
    from shinpan.reports.exports import make_folder

    make_folder(out)
    typer.echo("Fetching the libraries for Lambda. This takes a minute or two.", err=True)
    built = build_package(out)
    typer.echo(f"Upload the package to S3, then deploy {out / 'template.yaml'}: see docs/aws.md.", err=True)
    print(built)


@app.command()
def submit(
    suite: options.SuitePath,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the run's name and end. The stack decides, in one round.")
    ] = False,
    limit: options.Limit = None,
    reuse_outputs: options.ReuseOutputs = False,
    store: options.StorePath = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Judge a suite on the stack. Without --detach, this is `run --executor aws`.

    In GitHub Actions, the stack also sets the commit's status.

    \b
    Example:
      shinpan aws submit suite.yaml --out report
      shinpan aws submit suite.yaml --detach
    """
    from shinpan.aws.submitting import submit_detached
    from shinpan.errors import InputError
    from shinpan.suite.load import load_suite

    if not detach:
        return run(
            suite,
            out=out,
            reuse_outputs=reuse_outputs,
            limit=limit,
            executor="aws",
            store=store,
            as_json=as_json,
        )
    if out:
        raise InputError("A detached run has no reports yet. Give --out to `shinpan aws fetch`.")
    name = submit_detached(
        load_suite(suite, executor="aws"), store=store, limit=limit, reuse_outputs=reuse_outputs
    )
    typer.echo(f"Submitted. For its reports: shinpan aws fetch {name} {suite} --wait --out report", err=True)
    return print_json({"run": name}) if as_json else print(name)


@app.command()
def fetch(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The name that `submit --detach` printed.")],
    suite: Annotated[
        Path | None, typer.Argument(metavar="SUITE", help="The suite that names the stack and the store.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait until the run has ended.")] = False,
    stack: Annotated[
        str | None, typer.Option(metavar="NAME", help="By default the suite's, or shinpan.")
    ] = None,
    region: Annotated[str | None, typer.Option(metavar="NAME", help="The stack's region.")] = None,
    store: options.StorePath = None,
    out: options.Out = None,
    verbose: options.Verbose = False,
    as_json: options.Json = False,
) -> None:
    """Bring a finished run into the local store, and exit with its decision.

    \b
    Example:
      shinpan aws fetch 20270104-093000-1a2b3c4d suite.yaml --wait --out report
    """
    from shinpan.aws.stack import find_stack
    from shinpan.aws.submitting import fetch_run
    from shinpan.reports.exports import REPORT_FILES, write_reports
    from shinpan.runner.overwriting import files_in, inputs_of_past_runs, refuse_overwriting
    from shinpan.runner.planning import store_path
    from shinpan.store import Store
    from shinpan.suite.load import load_suite
    from shinpan.suite.schema import Suite

    loaded = load_suite(suite) if suite else Suite(data=[])
    refuse_overwriting(files_in(out, REPORT_FILES), inputs_of_past_runs(loaded if suite else None, store))
    found = find_stack(stack or loaded.aws.stack, region or loaded.aws.region)
    with Store(store_path(loaded, store)) as opened:
        record = fetch_run(found, run, opened, wait=wait)
    if out:
        write_reports(record, out)
    finish(record, as_json=as_json, verbose=verbose, out=out)

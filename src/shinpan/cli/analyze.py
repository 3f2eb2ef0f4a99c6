from pathlib import Path
from typing import Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import finish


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
    from shinpan.api.recorded import analyze_recorded
    from shinpan.pipeline.recorded_judgments import RecordedSource
    from shinpan.pipeline.resolve.loading import load_suite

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

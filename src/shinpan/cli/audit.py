from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shinpan.cli import options
from shinpan.cli.output import print_forecast, print_json
from shinpan.errors import InputError

if TYPE_CHECKING:
    from shinpan.audit_result import Audit

Source = Annotated[Path, typer.Argument(metavar="FILE_OR_SUITE", help="Recorded judgments, or a suite.")]


def audit(
    source: Source,
    cases: options.Cases = None,
    labels: options.Labels = None,
    notes: options.Notes = None,
    where: options.Where = None,
    pair_by: options.PairBy = None,
    task: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Give figures per value of this.")
    ] = None,
    judge: options.Judges = None,
    scale: options.Scale = None,
    price: Annotated[
        list[str] | None,
        typer.Option(metavar="JUDGE=USD", help="What one recorded judgment of this judge cost. Repeatable."),
    ] = None,
    probe: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Run only this probe on a suite. Repeatable.")
    ] = None,
    no_probes: Annotated[bool, typer.Option("--no-probes", help="Judge only the suite's own cases.")] = False,
    limit: options.Limit = None,
    dry_run: options.DryRun = False,
    require_fit: Annotated[
        bool, typer.Option("--require-fit", help="Exit 1 if a judge is unfit, and 3 if one is unproven.")
    ] = False,
    store: options.StorePath = None,
    language: options.ReportLanguage = None,
    encoding: options.Encoding = None,
    out: options.Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure a judge, and say whether it can be trusted.

    Gives position bias, agreement with people and with other judges, and length and family bias. With a
    suite it also probes the judge: padding, confident_tone and credentials should earn nothing, and
    number, negation, dropped and invented plant errors that it should catch.

    \b
    Example:
      shinpan audit suite.yaml --out audit
      shinpan audit verdicts.jsonl --cases cases.jsonl --labels human
    """
    from rich.console import Console

    from shinpan.analysis.audit.fitness import requiring_fit
    from shinpan.api import audit as api
    from shinpan.pipeline.resolve.loading import is_suite
    from shinpan.reports.commands import suite_arguments
    from shinpan.reports.renderers.audit_terminal import print_audit

    probes = [] if no_probes else probe or None
    if dry_run:
        forecast = api.forecast_audit(source, judge=judge, probes=probes, store=store, limit=limit)
        print_forecast(forecast, as_json=as_json)
        return
    result = api.audit(
        source,
        labels=options.labels_source(labels),
        notes=notes,
        judge=judge,
        cases=cases,
        where=options.conditions(where),
        pair_by=pair_by,
        task=task,
        scale=scale,
        encoding=encoding,
        prices=dict(map(_price, price)) if price else None,
        probes=probes,
        store=store,
        limit=limit,
        out=out,
        progress=True,
        language=language,
    )
    result = requiring_fit(result) if require_fit else result
    if as_json:
        print_json(result.to_dict())
    else:
        arguments = suite_arguments(source, store) if is_suite(source) and labels is None else None
        print_audit(result, Console(), arguments, has_page=out is not None)
    finish(result, out)


def _price(written: str) -> tuple[str, float]:
    judge, _, dollars = written.rpartition("=")
    try:
        return judge, float(dollars)
    except ValueError:
        raise InputError(f"--price {written}: write it as JUDGE=USD, as in --price small=0.0004.") from None


def finish(result: "Audit", out: Path | None) -> None:
    if out:
        typer.echo(f"Report: {out / 'audit.html'}", err=True)
    raise typer.Exit(result.exit_code)

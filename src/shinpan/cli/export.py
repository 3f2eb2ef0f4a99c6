from pathlib import Path
from typing import Annotated, Literal

import typer

from shinpan.cli import options
from shinpan.errors import InputError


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
    from shinpan.api.past_runs import past_labels, past_run
    from shinpan.api.training import export_training
    from shinpan.pipeline.overwriting import (
        inputs_of_past_runs,
        refuse_overwriting,
        refuse_replacing_all_but_exports,
    )
    from shinpan.pipeline.resolve.loading import load_suite
    from shinpan.reports.table_export import export_judgments, export_labels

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

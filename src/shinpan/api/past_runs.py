"""`history`, `report` and `export`: finding what earlier runs left in a store."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
import polars as pl

from shinpan.analysis.run_changes import RunChange, RunValues, changes_between, run_values
from shinpan.errors import InputError, choices_hint
from shinpan.pipeline.resolve.binding import secrets_in
from shinpan.pipeline.resolve.planning import resolve, store_path
from shinpan.providers.secrets import masked_text, masked_value, secrets_in_environment
from shinpan.result import Result
from shinpan.run_record import RunRecord
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.store.runs import RunEntry, list_runs, load_run
from shinpan.suite.keys import Suite


def _existing_store(suite: Suite | None, store: FilePath | None) -> Store:
    path = store_path(suite, store) if suite else Path(store or ".shinpan")
    if not path.exists():
        raise InputError(
            f"There is no store at {path}. Name the suite whose runs you want, or its store with --store. "
            "`shinpan run` makes one."
        )
    return Store(path)


def past_runs(suite: Suite | None, store: FilePath | None) -> list[RunEntry]:
    """The suite's runs, or with no suite all those in the store; oldest first."""
    with _existing_store(suite, store) as opened:
        runs = list_runs(opened)
    if not runs:
        raise InputError(f"The store {opened.file} holds no finished run. `shinpan run` adds one.")
    own = [run for run in runs if suite is None or run.name == suite.name]
    if suite and not own:
        names = dict.fromkeys(run.name for run in runs)
        raise InputError(
            f"The store {opened.file} holds no run of '{suite.name}'. {choices_hint(suite.name, names)}"
        )
    return own


def past_changes(runs: Sequence[RunEntry], suite: Suite | None, store: FilePath | None) -> list[RunChange]:
    """From each usable run to its suite's next. One run is in memory at a time, beside each suite's last."""
    changes: list[RunChange] = []
    usable = [run for run in runs if run.result.decision != "invalid"]
    counts, last = Counter(run.name for run in usable), dict[str, RunValues]()
    with _existing_store(suite, store) as opened:
        for run in (run for run in usable if counts[run.name] > 1):
            values = run_values(run.id, load_run(opened, run.id))
            changes += changes_between(last[run.name], values) if run.name in last else ()
            last[run.name] = values
    return changes


def past_run(suite: Suite | None, store: FilePath | None, run_id: int | None) -> RunRecord:
    with _existing_store(suite, store) as opened:
        record = load_run(opened, run_id, suite.name if suite else None)
    return _masked(record, secrets_in(suite) if suite else frozenset(secrets_in_environment()))


def _masked(record: RunRecord, secrets: frozenset[str]) -> RunRecord:
    """Earlier releases kept some replies and errors as they came, with a key in them."""
    written = pl.col("reason", "details").map_elements(lambda text: masked_text(text, secrets), pl.String)
    result = masked_text(msgspec.json.encode(record.result).decode(), secrets)
    return replace(
        record,
        judgments=record.judgments.with_columns(written),
        cases=masked_value(record.cases, secrets),
        result=msgspec.json.decode(result, type=Result),
    )


def past_labels(suite: Suite | None, store: FilePath | None, run_id: int | None) -> pl.DataFrame:
    """A suite's labels as they are now, or else those that a run used."""
    if suite and run_id is None:
        labels = resolve(suite, store_path(suite, store)).labels
    else:
        labels = past_run(suite, store, run_id).labels
    if labels is None or labels.is_empty():
        raise InputError(
            "There are no human labels to export. Add some with `shinpan review` or the suite's `labels`, "
            "and name the suite here."
        )
    return labels

"""Recorded judgments of different cases whose ids collide, as row numbers do."""

from dataclasses import replace

import polars as pl
from msgspec import structs

from shinpan.judgments import Judgments
from shinpan.pipeline.recorded_judgments import RecordedRun


def with_own_ids(run: RecordedRun) -> RecordedRun:
    """Where two systems share an id, each id starts with its system's name, as in an unpaired run."""
    if not run.table.select("id", "system").drop_nulls().unique()["id"].is_duplicated().any():
        return run
    cases = [
        structs.replace(case, id=f"{system}/{case.id}", outputs={system: output})
        for case in run.cases
        for system, output in case.outputs.items()
    ]
    facts = structs.replace(
        run.facts, total_cases=None, total_units=None, effective_units=None, must_pass=0, identical=()
    )
    labels = None if run.labels is None else _prefixed(run.labels)
    return replace(run, table=_prefixed(run.table), cases=cases, facts=facts, labels=labels)


def _prefixed(table: Judgments) -> Judgments:
    return table.with_columns(
        pl.coalesce(pl.col("system") + "/" + pl.col(name), name).alias(name) for name in ("id", "group")
    )

"""Outputs' measures, as further columns of the judgments table."""

from collections.abc import Iterable

import polars as pl

from shinpan.cases import Case
from shinpan.judgments import MEASURE, MEASURE_SIDES, Judgments

_KEY = {"id": pl.String, "trial": pl.Int64, "system": pl.String}


def with_measure_columns(table: Judgments, cases: Iterable[Case]) -> Judgments:
    rows = [
        {"id": case.id, "trial": trial.trial, "system": system}
        | {MEASURE + name: value for name, value in output.measures.items()}
        for case in cases
        if case.further_trials or any(output.measures for output in case.outputs.values())
        for trial in case.each_trial(complete=True)
        for system, output in trial.outputs.items()
        if output.measures
    ]
    names = sorted({name for row in rows for name in row} - _KEY.keys())
    if not names:
        return table
    measures = pl.DataFrame(rows, schema=_KEY | dict.fromkeys(names, pl.Float64))
    for system, side in MEASURE_SIDES.items():
        if table[system].count():
            theirs = measures.rename({"system": system} | {name: name + side for name in names})
            table = table.join(
                theirs, on=["id", "trial", system], how="left", nulls_equal=True, maintain_order="left"
            )
    return table

"""Outputs' measures, as further columns of the judgments table."""

from collections.abc import Mapping, Sequence

import polars as pl

from shinpan.calls import SYSTEM_FAILED
from shinpan.cases import Case, Output
from shinpan.judgments import MEASURE, MEASURE_SIDES, Judgments
from shinpan.trajectory import STEPS, TOOL_CALLS

_KEY = {"id": pl.String, "trial": pl.Int64, "system": pl.String}


def with_measure_columns(table: Judgments, cases: Sequence[Case]) -> Judgments:
    agents = {
        system
        for case in cases
        for trial in case.trials
        for system, output in trial.outputs.items()
        if output.turns
    }

    def measures_of(system: str, output: Output) -> Mapping[str, float]:
        """Where an agent answers in plain text, that is one step."""
        return ({STEPS: 1.0, TOOL_CALLS: 0.0} if system in agents else {}) | dict(output.measures or {})

    rows = [
        {"id": case.id, "trial": trial.trial, "system": system}
        | {MEASURE + name: value for name, value in measures_of(system, output).items()}
        for case in cases
        if agents or case.further_trials or any(output.measures for output in case.outputs.values())
        for trial in case.each_trial(complete=True)
        for system, output in trial.outputs.items()
        if output.measures or system in agents
    ]
    rows += [
        {"id": case.id, "trial": trial.trial, "system": system, MEASURE + "latency": fault.seconds}
        for case in cases
        for trial in case.each_trial(complete=True)
        for system, fault in (trial.faults or {}).items()
        if fault.cause == SYSTEM_FAILED and fault.seconds is not None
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

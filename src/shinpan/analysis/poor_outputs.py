"""Which of a run's outputs were poor: low scores, clear losses to the baseline, failed checks and crashes."""

from collections.abc import Iterator

import polars as pl

from shinpan.analysis.analyse import gate_input_of_run
from shinpan.analysis.breakdowns import case_scores
from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.outputs import judged_incidents
from shinpan.analysis.rules import case_outcomes
from shinpan.calls import SYSTEM_FAILED
from shinpan.run_record import RunRecord

_LOW = 0.5  # of the scale
_CLEAR_LOSS = 0.1  # of the scale. Weighted scores differ a little on almost every case


def poor_scores(record: RunRecord, inputs: GateInput) -> pl.DataFrame:
    """Return the poor rows of `case_scores` on the criteria that decide. A missing judgment is never poor.

    `worth` is the score from 0, the worst, to 1, and `loss` is how far it is below the baseline's.
    """
    key = ["kind", "criterion"]
    scales = pl.DataFrame(
        [(*each.key, *each.worst_and_best) for each in inputs.quantities if each.decides],
        schema={"kind": pl.String, "criterion": pl.String, "worst": pl.Float64, "best": pl.Float64},
        orient="row",
    )
    worth, is_baseline = pl.col("worth"), pl.col("system").eq_missing(inputs.rules.baseline)
    of_baseline = (
        pl.when(kind="verdict").then(0.5).otherwise(worth.filter(is_baseline).first().over("id", *key))
    )
    return (
        case_scores(record.judgments, inputs)
        .join(scales, on=key)
        .with_columns(worth=(pl.col("score") - pl.col("worst")) / (pl.col("best") - pl.col("worst")))
        .with_columns(loss=pl.when(of_baseline - worth >= _CLEAR_LOSS).then(of_baseline - worth).otherwise(0))
        .filter((pl.col("loss") > 0) | ((worth <= _LOW) & (pl.col("kind") == "score")))
    )


def failures(record: RunRecord) -> Iterator[tuple[str, str]]:
    """Yield a case's id and a system for each poor score, and for each fault that a mean could hide.

    Those are a crash, a critical error, and a pass/fail criterion that failed in any one trial.
    """
    inputs = gate_input_of_run(record)
    yield from poor_scores(record, inputs).select("id", "system").iter_rows()
    faults = [judged_incidents(inputs.table).filter(pl.col("score") > 0, method="critical_errors")]
    for each in inputs.quantities:
        if each.is_pass_fail and (each.decides or each.max_failures is not None):
            faults.append(case_outcomes(inputs.table, None, each).filter(~pl.col("met")))
    for rows in faults:
        yield from zip(inputs.ids.gather(rows["case"]), rows["system"], strict=True)
    for case in record.cases:
        crashes = (each for trial in case.trials for each in (trial.faults or {}).items())
        yield from ((case.id, system) for system, fault in crashes if fault.cause == SYSTEM_FAILED)

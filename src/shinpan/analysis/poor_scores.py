"""Which of a run's outputs were poor: those with a low score, and those clearly worse than the baseline's."""

import polars as pl

from shinpan.analysis.analyse import gate_input_of_run
from shinpan.analysis.breakdowns import case_scores
from shinpan.run_record import RunRecord

_LOW = 0.5  # of the scale
_CLEAR_LOSS = 0.1  # of the scale. Weighted scores differ a little on almost every case


def poor_scores(record: RunRecord, *, any_trial: bool = False) -> pl.DataFrame:
    """Return the poor rows of `case_scores` on the criteria that decide. A missing judgment is never poor.

    `worth` is the score from 0, the worst, to 1, and `loss` is how far it is below the baseline's.
    With `any_trial`, a check counts too if it failed in only one trial of many.
    """
    inputs, key = gate_input_of_run(record), ["kind", "criterion"]
    scales = pl.DataFrame(
        [
            (*each.key, *each.worst_and_best, each.is_pass_fail and not each.is_judged)
            for each in inputs.quantities
            if each.decides
        ],
        schema=dict.fromkeys(key, pl.String)
        | {"worst": pl.Float64, "best": pl.Float64, "is_check": pl.Boolean},
        orient="row",
    )
    worth, is_baseline = pl.col("worth"), pl.col("system").eq_missing(inputs.rules.baseline)
    of_baseline = (
        pl.when(kind="verdict").then(0.5).otherwise(worth.filter(is_baseline).first().over("id", *key))
    )
    is_low = (worth <= _LOW) | (pl.col("is_check") & (worth < 1) & any_trial)
    return (
        case_scores(record.judgments, inputs)
        .join(scales, on=key)
        .with_columns(worth=(pl.col("score") - pl.col("worst")) / (pl.col("best") - pl.col("worst")))
        .with_columns(loss=pl.when(of_baseline - worth >= _CLEAR_LOSS).then(of_baseline - worth).otherwise(0))
        .filter((pl.col("loss") > 0) | (is_low & (pl.col("kind") == "score")))
    )

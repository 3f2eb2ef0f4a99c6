"""The outputs that `explain` learns from: those of one half of the cases that lost or scored low."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.explanation.case_scores import case_scores
from shinpan.analysis.frames.reasons import stated_reason
from shinpan.analysis.gate.preparing import of_all_judged
from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.details import read_details
from shinpan.run_record import RunRecord

MOST_READ = 40
_LOW = 0.5  # of the scale
_CLEAR_LOSS = 0.1  # of the scale. Weighted scores differ a little on almost every case


@dataclass(frozen=True)
class PoorOutput:
    case: Case  # the trial that was judged most harshly
    system: str
    criterion: str
    reason: str | None  # the judge's


def held_out_half(cases: Sequence[Case], seed: int) -> set[str]:
    """The ids of a random half. A group stays together."""
    units = sorted({case.group or case.id for case in cases}, key=lambda unit: digest("half", seed, unit))
    second = set(units[(len(units) + 1) // 2 :])
    return {case.id for case in cases if (case.group or case.id) in second}


def poor_outputs(record: RunRecord, held_out: set[str]) -> list[PoorOutput]:
    """Losses to the baseline first, then the lowest scores. A crash has no output to read."""
    inputs, key = of_all_judged(record), ["kind", "criterion"]
    scales = pl.DataFrame(
        [(*each.key, *each.worst_and_best) for each in inputs.quantities if each.decides],
        schema={"kind": pl.String, "criterion": pl.String, "worst": pl.Float64, "best": pl.Float64},
        orient="row",
    )
    worth, is_baseline = pl.col("worth"), pl.col("system").eq_missing(inputs.rules.baseline)
    of_baseline = (
        pl.when(kind="verdict").then(0.5).otherwise(worth.filter(is_baseline).first().over("id", *key))
    )
    poor = (
        case_scores(record.judgments, inputs)
        .filter(~pl.col("id").is_in(list(held_out)))
        .join(scales, on=key)
        .with_columns(worth=(pl.col("score") - pl.col("worst")) / (pl.col("best") - pl.col("worst")))
        .with_columns(loss=pl.when(of_baseline - worth >= _CLEAR_LOSS).then(of_baseline - worth).otherwise(0))
        .filter((pl.col("loss") > 0) | ((worth <= _LOW) & (pl.col("kind") == "score")))
        .sort(-pl.col("loss"), "worth", is_baseline, "id", "system", "criterion")
        .unique(["id", "system"], keep="first", maintain_order=True)
    )
    by_id, found = {case.id: case for case in record.cases}, list[PoorOutput]()
    for row in _spread(poor).iter_rows(named=True):
        trials = by_id[row["id"]].each_trial(complete=True)
        case = next(each for each in trials if (each.trial or 0) == (row["trial"] or 0))
        if row["system"] in case.outputs and len(found) < MOST_READ:
            errors = read_details(row["details"]).errors
            only_marks = errors and not any(error.reason for error in errors)  # they say where, and not why
            reason = None if only_marks else stated_reason(row["reason"], row["details"])
            found.append(PoorOutput(case, row["system"], row["criterion"], reason))
    return found


def _spread(poor: pl.DataFrame) -> pl.DataFrame:
    """Each criterion and system in turn, so that the commonest fault does not crowd out the rest."""
    turn = pl.int_range(pl.len()).over(pl.col("loss") > 0, "criterion", "system")
    return poor.sort(pl.col("loss") == 0, turn, maintain_order=True)

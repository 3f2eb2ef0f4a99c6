"""Trials: the outputs that a system made for one case. They are averaged, and never count as cases."""

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments, case_column
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.frames.schemas import columns
from shinpan.judgments import Judgments

TrialOutcomes = pl.DataFrame
TRIAL_OUTCOMES_SCHEMA = columns(number="case", name="system", integer="trial", flag="met")


def has_trials(table: Judgments | CodedJudgments) -> bool:
    return table["trial"].n_unique() > 1


def first_trial(table: Judgments) -> Judgments:
    """People are shown a case's first trial, so only that one can be held against their labels."""
    return table.filter(_from_zero(table) == 0) if has_trials(table) else table


def trial_outcomes(table: CodedJudgments, quantity: Quantity) -> TrialOutcomes:
    """Whether each output has the best score, by the word of over half of the judgments asked for."""
    shortfall = (pl.col("score") - quantity.worst_and_best[1]).abs()
    # A score that is weighted by probabilities is never quite whole.
    met = (shortfall == 0) | (pl.col("mode").eq_missing("weighted") & (shortfall < 0.5))
    return (
        table.filter(kind="score", criterion=quantity.criterion)
        .with_columns(trial=_from_zero(table))
        .group_by("case", "system", "trial")
        .agg(met=pl.when(2 * met.sum() > pl.len()).then(True).when(2 * (~met).sum() > pl.len()).then(False))
    )


def _from_zero(table: Judgments | CodedJudgments) -> pl.Expr:
    return (pl.col("trial") - pl.col("trial").min().over(case_column(table))).fill_null(0)

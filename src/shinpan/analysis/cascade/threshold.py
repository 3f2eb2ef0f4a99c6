"""Fitting a cascade's threshold to a target agreement with people."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shinpan.analysis.cascade.stages import CERTAIN_DOUBT, recorded_stages, stage_sureness, stage_values
from shinpan.analysis.frames.ratings import HIT, against_people
from shinpan.analysis.frames.trials import first_trial
from shinpan.errors import InputError
from shinpan.judgments import Judgments
from shinpan.stats.agreement import binomial_lower_bound
from shinpan.suite.rules import Cascade, Rules

SEND_ALL = 1.01  # a threshold that no confidence reaches


def fit_threshold(table: Judgments, rules: Rules, labels: Judgments | None) -> float:
    """The lowest threshold at which the cascade surely meets its target, or SEND_ALL where none does."""
    cascade = rules.cascade or Cascade()
    if cascade.target_agreement is None:
        return cascade.threshold
    return fit_to_target(table, rules, labels, cascade.target_agreement)[0]


def fit_to_target(
    table: Judgments, rules: Rules, labels: Judgments | None, target: float
) -> tuple[float, float, int]:
    """The threshold, the lower bound on agreement there, and the labelled cases behind it.

    Thresholds are tried from the most cautious down, stopping at the first that fails, so that trying
    many of them does not weaken the bound.
    """
    if labels is None:
        raise InputError(
            "`target_agreement` needs human labels. Give them with `labels`, or set `threshold`."
        )
    sureness, hits = _labelled_stages(table.filter(pl.col("id").is_in(labels["id"].implode())), rules, labels)
    cases = hits.shape[1]

    def bound_at(threshold: float) -> float:
        settled = sureness >= threshold
        settled[-1] = True
        return binomial_lower_bound(hits[settled.argmax(axis=0), np.arange(cases)].sum(), cases)

    best = SEND_ALL
    if bound_at(best) >= target:
        for threshold in np.unique(np.floor(sureness[:-1][sureness[:-1] >= 0] * 100) / 100)[::-1]:
            if bound_at(threshold) < target:
                break
            best = float(threshold)
    return best, bound_at(best), cases


def _labelled_stages(
    table: Judgments, rules: Rules, labels: Judgments
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """By stage and labelled case: how sure the stage was, and how far it agreed with people."""
    by_stage = [
        against_people(stage_values(first_trial(table), rules, stage), labels, rules)
        .group_by("id")
        .agg(hit=HIT.fill_null(0).mean())
        .join(stage_sureness(table, rules, stage), on="id")
        for stage in recorded_stages(table, rules)
    ]
    cases = by_stage[-1].select("id").sort("id")
    aligned = [cases.join(stage, on="id", how="left", maintain_order="left") for stage in by_stage]
    return (
        np.array([stage["sureness"].fill_null(CERTAIN_DOUBT).to_numpy() for stage in aligned]),
        np.array([stage["hit"].fill_null(0).to_numpy() for stage in aligned]),
    )

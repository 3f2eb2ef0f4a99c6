"""When an effect is real: statistically clear, and large enough to matter."""

import polars as pl

from shinpan.analysis.frames.ratings import STEP, units_of
from shinpan.audit_result import Effect
from shinpan.stats.inference import infer_mean

MATTERS = 0.05  # of the scale: half of the gate's usual margin
FEWEST_CASES = 20
# An audit makes a dozen tests, so a 95% interval is stretched to about 99.5% before a bias is named.
_STRETCH = 1.43


def mean_effect(rows: pl.DataFrame, column: str, step: float = STEP) -> Effect | None:
    cases = rows.group_by("id").agg(pl.col("group").first(), pl.col(column).mean().round(9)).sort("id")
    inference = infer_mean(cases[column].to_numpy(), step, units_of(cases))
    if inference is None:
        return None
    low, high = inference.interval()
    return Effect(estimate=inference.estimate, interval=(max(low, -1.0), min(high, 1.0)), n=len(cases))


def clearly_up(effect: Effect) -> bool:
    return effect.estimate >= max(MATTERS, _STRETCH * (effect.estimate - effect.interval[0]))


def clearly_down(effect: Effect) -> bool:
    return -effect.estimate >= max(MATTERS, _STRETCH * (effect.interval[1] - effect.estimate))

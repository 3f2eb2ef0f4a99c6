"""Whether a new rubric brought the judge closer to people."""

from typing import Literal

import numpy as np
import polars as pl
from msgspec import Struct

from shinpan.analysis.frames.ratings import (
    SUBJECT,
    PairedRatings,
    against_people,
    as_choices,
    judge_ratings,
    units_of,
)
from shinpan.judgments import Judgments
from shinpan.stats import agreement
from shinpan.stats.inference import Floats, infer_mean
from shinpan.suite.rules import Rules

# `shifted`: closer only as any judge is that gives people's usual answer more often.
ChangeOutcome = Literal["closer", "shifted", "unclear", "further"]

_KEY = [*SUBJECT, "judge", "rater"]
_DISTANCE = (pl.col("value") - pl.col("truth")).abs()


class Closeness(Struct, frozen=True, kw_only=True):
    exact: float | None  # the share of scores that round to the rater's
    weighted_kappa: float | None
    spearman: float | None
    distance: float  # the mean distance from the rater's score, in points. A reversed verdict is 1


class BeforeAndAfter(Struct, frozen=True, kw_only=True):
    cases: int
    before: Closeness
    after: Closeness
    change: float  # in distance, so that a negative one is a gain
    interval: tuple[float, float]
    outcome: ChangeOutcome


def mean_distance(table: Judgments, labels: Judgments, rules: Rules) -> float:
    """From people, where no answer is the furthest one."""
    pairs = _unanswered_as_wrong(_paired(table, labels, rules))
    return float(pairs.select(_DISTANCE.mean().fill_null(np.inf)).item())


def before_and_after(
    before: Judgments, after: Judgments, labels: Judgments, rules: Rules
) -> BeforeAndAfter | None:
    """On the outputs that were judged `before`. None when there are too few of those."""
    old, new = _paired(before, labels, rules).drop_nulls("value"), _paired(after, labels, rules)
    old, new = old.join(new, on=_KEY, how="semi").sort(_KEY), new.join(old, on=_KEY, how="semi").sort(_KEY)
    if old.is_empty():
        return None
    new, units = _unanswered_as_wrong(new), units_of(old)
    step = 0.5 if old["kind"][0] == "verdict" else max(abs(old["best"][0] - old["worst"][0]) / 20, 1.0)
    change = infer_mean(_distances(new) - _distances(old), step, units, rules.seed)
    skill = infer_mean(_beyond_chance(new) - _beyond_chance(old), 0.01 * step, units, rules.seed)
    if change is None or skill is None:
        return None
    low, high = change.interval()
    closer: ChangeOutcome = "closer" if skill.interval()[0] > 0 else "shifted"
    return BeforeAndAfter(
        cases=old["id"].n_unique(),
        before=_closeness(old),
        after=_closeness(new),
        change=change.estimate,
        interval=(low, high),
        outcome=closer if high < 0 else "further" if low > 0 else "unclear",
    )


def _paired(table: Judgments, labels: Judgments, rules: Rules) -> PairedRatings:
    judged = table.filter(pl.col("criterion").is_in(labels["criterion"].implode()))
    return against_people(judge_ratings(judged, rules), labels, rules)


def _unanswered_as_wrong(pairs: PairedRatings) -> PairedRatings:
    """Or a rubric could gain by making the judge fail on the hard cases."""
    furthest = pl.when(pl.col("true_worth") > 0.5).then("worst").otherwise("best")
    return pairs.with_columns(pl.col("value").fill_null(furthest))


def _distances(pairs: PairedRatings) -> Floats:
    return pairs.select(_DISTANCE).to_series().to_numpy()


def _beyond_chance(pairs: PairedRatings) -> Floats:
    """Each label's part in how much closer the judge is than it would be to shuffled labels."""
    judged, truth = pairs["value"].to_numpy(), pairs["truth"].to_numpy()
    levels, places, counts = np.unique(truth, return_inverse=True, return_counts=True)
    gaps = np.abs(judged[:, None] - levels)
    of_judged, of_truth = gaps @ (counts / len(truth)), gaps.mean(axis=0)[places]
    return np.asarray(of_judged + of_truth - of_judged.mean() - _distances(pairs))


def _closeness(pairs: PairedRatings) -> Closeness:
    judged, truth = pairs["value"].to_numpy(), pairs["truth"].to_numpy()
    rounded = as_choices(pairs)
    return Closeness(
        exact=agreement.accuracy(rounded["value"].to_numpy(), rounded["truth"].to_numpy()),
        weighted_kappa=agreement.weighted_kappa(judged, truth),
        spearman=agreement.spearman(judged, truth),
        distance=float(_distances(pairs).mean()),
    )

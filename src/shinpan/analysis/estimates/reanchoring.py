"""Whether a re-anchored rubric brought the judge closer to people."""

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
from shinpan.stats.inference import infer_mean
from shinpan.suite.rules import Rules


class Closeness(Struct, frozen=True, kw_only=True):
    exact: float | None  # the share of scores that round to the rater's
    weighted_kappa: float | None
    spearman: float | None
    distance: float  # the mean distance from the rater's score, in points


class BeforeAndAfter(Struct, frozen=True, kw_only=True):
    cases: int
    before: Closeness
    after: Closeness
    change: float  # in distance, so that a negative one is a gain
    interval: tuple[float, float]


def before_and_after(
    before: Judgments, after: Judgments, labels: Judgments, rules: Rules
) -> BeforeAndAfter | None:
    """On the outputs that were judged both times. None when there are too few of those."""
    key = [*SUBJECT, "rater"]
    old, new = (
        against_people(judge_ratings(table, rules), labels, rules)
        .drop_nulls("value")
        .with_columns(distance=(pl.col("value") - pl.col("truth")).abs())
        for table in (before, after)
    )
    old, new = old.join(new, on=key, how="semi").sort(key), new.join(old, on=key, how="semi").sort(key)
    change = infer_mean((new["distance"] - old["distance"]).to_numpy(), 1.0, units_of(old), rules.seed)
    if change is None:
        return None
    return BeforeAndAfter(
        cases=old["id"].n_unique(),
        before=_closeness(old),
        after=_closeness(new),
        change=change.estimate,
        interval=change.interval(),
    )


def _closeness(pairs: PairedRatings) -> Closeness:
    judged, truth = pairs["value"].to_numpy(), pairs["truth"].to_numpy()
    rounded = as_choices(pairs)
    return Closeness(
        exact=agreement.accuracy(rounded["value"].to_numpy(), rounded["truth"].to_numpy()),
        weighted_kappa=agreement.weighted_kappa(judged, truth),
        spearman=agreement.spearman(judged, truth),
        distance=float(pairs["distance"].to_numpy().mean()),
    )

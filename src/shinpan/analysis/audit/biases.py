"""Where a judge departs from people or other judges systematically: by slice, by length and by family."""

from collections.abc import Collection, Iterator
from typing import Literal

import numpy as np
import polars as pl

from shinpan.analysis.audit.effects import FEWEST_CASES, MATTERS
from shinpan.analysis.frames.ratings import CLOSENESS, IS_VERDICT, JudgeRatings, PairedRatings, units_of
from shinpan.audit_result import Bias, Effect, Slice
from shinpan.stats.agreement import slope

SliceBy = Literal["criterion", "task", "system", "length"]

WORSE_AGREEMENT = 0.1  # how far a slice must fall under the rest to matter
FEWEST_IN_SLICE = 10
MOST_SLICES = 50  # of each kind, the largest ones

_TRACKS_TRUTH = 0.2  # a judge that follows the truth less than this cannot owe its bias to real quality
_EXCESS = pl.col("worth") - pl.col("true_worth")
_DOUBLINGS = (pl.col("length") + 1).log(2) - pl.when(IS_VERDICT).then(
    (pl.col("rival_length") + 1).log(2)
).otherwise(0)


def slices(labelled: PairedRatings) -> tuple[Slice, ...]:
    rows = labelled.drop_nulls("value").with_columns(
        closeness=CLOSENESS, excess=_EXCESS, length=_length_class()
    )
    parts = list(_parts(rows))
    return tuple(_slice(rows, by, value, alpha=0.01 / len(parts)) for by, value in parts)


def length_bias(ratings: JudgeRatings, labelled: PairedRatings) -> Bias | None:
    """With no labels this is the plain slope, which may only show that longer outputs are better."""
    if effect := _beyond_truth(labelled, _DOUBLINGS):
        return Bias(name="length", against="people", effect=effect)
    effect = _slope(ratings.with_columns(cause=_DOUBLINGS).drop_nulls(["worth", "cause"]), "worth", "cause")
    return Bias(name="length", against="nothing", effect=effect) if effect else None


def self_enhancement(own: Collection[str], labelled: PairedRatings, peers: PairedRatings) -> Bias | None:
    """`own` are the systems of the judge's family, and `peers` its ratings paired with other families'."""
    is_own = pl.col("system").is_in(own).cast(pl.Float64) - pl.col("rival").is_in(own).cast(pl.Float64)
    if effect := _beyond_truth(_from_both_sides(labelled), is_own):
        return Bias(name="self_enhancement", against="people", effect=effect)
    effect = _beyond_truth(_from_both_sides(peers), is_own)
    return Bias(name="self_enhancement", against="judges", effect=effect) if effect else None


def _from_both_sides(pairs: PairedRatings) -> PairedRatings:
    """Verdicts also as the rival sees them, so that a system that is always on one side has a contrast."""
    mirrored = pairs.filter(IS_VERDICT).with_columns((1 - pl.col("worth", "true_worth")).name.keep())
    return pl.concat([pairs, mirrored.with_columns(system="rival", rival="system")])


def _beyond_truth(pairs: PairedRatings, cause: pl.Expr) -> Effect | None:
    """What `cause` adds to the judge's rating beyond the truth.

    Where the cause goes with real quality, noisy labels make a fair judge look biased with the labels held
    fixed, and a noisy judge does the reverse with its own ratings held fixed. The real bias lies between
    the two, so the one nearer to zero is taken, and the interval spans both.
    """
    rows = pairs.with_columns(cause=cause).drop_nulls(["worth", "cause"])
    direct = _slope(rows, "worth", "cause", "true_worth")
    reverse = _slope(rows, "true_worth", "cause", "worth")
    tracking = _slope(rows, "true_worth", "worth", "cause")
    if direct is None or reverse is None or tracking is None or tracking.estimate < _TRACKS_TRUTH:
        return direct
    other, *bounds = (-value / tracking.estimate for value in (reverse.estimate, *reverse.interval))
    bounds += direct.interval
    estimate = float(np.median([direct.estimate, other, 0.0]))
    return Effect(estimate=estimate, interval=(min(bounds), max(bounds)), n=direct.n)


def _slope(rows: PairedRatings, outcome: str, cause: str, *controls: str) -> Effect | None:
    cases = rows["id"].n_unique()
    if cases < FEWEST_CASES:
        return None
    held = [rows[name].to_numpy() for name in controls]
    fit = slope(rows[outcome].to_numpy(), rows[cause].to_numpy(), units_of(rows), *held)
    return fit and Effect(estimate=fit[0], interval=fit[1], n=cases)


def _length_class() -> pl.Expr:
    """For verdicts, what people chose. For scores, the third of the outputs by length."""
    longer_won = (pl.col("length") - pl.col("rival_length")).sign() * (pl.col("true_worth") - 0.5).sign()
    by_choice = longer_won.replace_strict({1.0: "longer preferred", -1.0: "shorter preferred"}, default=None)
    third = ((pl.col("length").rank() - 0.5) * 3 / pl.col("length").count()).floor()
    by_third = third.replace_strict({0.0: "short", 1.0: "medium", 2.0: "long"}, default=None)
    return pl.when(IS_VERDICT).then(by_choice).otherwise(by_third)


def _parts(rows: PairedRatings) -> Iterator[tuple[SliceBy, str]]:
    """Slices that have something to be compared with. A verdict's system has its rival."""
    kinds: tuple[SliceBy, ...] = ("criterion", "task", "system", "length")
    for by in kinds:
        sizes = rows.drop_nulls(by).group_by(by).len().sort("len", by, descending=[True, False])
        if len(sizes) > 1 or (by == "system" and (rows["kind"] == "verdict").any()):
            yield from ((by, value) for value in sorted(sizes[by].head(MOST_SLICES)))


def _slice(rows: PairedRatings, by: SliceBy, value: str, alpha: float) -> Slice:
    member = pl.col(by).eq_missing(value)
    inside, outside = rows.filter(member), rows.filter(~member)
    if by == "system":  # what matters of a system is whether it is favoured, since that moves a comparison
        sided = _from_both_sides(rows.filter(member | ~IS_VERDICT)).with_columns(excess=_EXCESS)
        size = 2 * MATTERS if inside["kind"][0] == "verdict" else MATTERS  # both sides count it twice
        low, contrast, high = _contrast(sided, member, "excess", alpha)
        systematic = abs(contrast) >= size and (low > 0 or high < 0)
    else:
        low, contrast, high = _contrast(rows, member, "closeness", alpha)
        systematic = contrast <= -WORSE_AGREEMENT and high < 0
    return Slice(
        by=by,
        value=value,
        n=inside["id"].n_unique(),
        agreement=float(inside["closeness"].to_numpy().mean()),
        rest=float(outside["closeness"].to_numpy().mean()) if len(outside) else None,
        bias=float(inside["excess"].to_numpy().mean()),
        systematic=systematic,
    )


def _contrast(rows: PairedRatings, member: pl.Expr, column: str, alpha: float) -> tuple[float, float, float]:
    """The members' mean minus the rest's, between its bounds; zeros where a side is too small to tell."""
    is_member, units = rows.select(member).to_series().to_numpy(), units_of(rows)
    if min(len(set(units[is_member])), len(set(units[~is_member]))) < FEWEST_IN_SLICE:
        return 0.0, 0.0, 0.0
    estimate, (low, high) = slope(rows[column].to_numpy(), is_member * 1.0, units, alpha=alpha) or (
        0.0,
        (0.0, 0.0),
    )
    return low, estimate, high

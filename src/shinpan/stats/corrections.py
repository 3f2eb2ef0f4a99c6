"""Correct an estimate by people's labels, or for the length of the outputs.

Labels correct by prediction-powered inference (PPI++; Angelopoulos, Duchi and Zrnic, arXiv 2311.01453).
Length is controlled by a regression on it, which is read where both outputs are equally long.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from shinpan.stats.inference import Floats, Groups, Inference, infer_linear, infer_mean, totals
from shinpan.stats.unpaired import Stratified, difference_of, infer_difference, mix_error

_MIN_CASES = 10
_MIN_OVERLAP = 3
_MAX_REACH = 6.0  # standard deviations of the length difference that may be extrapolated
_RIDGE = 0.05  # keeps the slopes finite when length alone decides every verdict
_STEPS = 50
_LEAST_GROWTH = 0.1  # of the logarithm of length
_SENTENCE = 30  # characters
_CLEARLY = 2.58  # standard errors


@dataclass(frozen=True)
class Corrected:
    inference: Inference
    labels_saved: int  # further labels that people alone would need for the same precision
    label_share: float  # the part of the variance that more labels remove


def correct_mean(
    judged: Floats, labels: Floats, step: float, groups: Groups | None = None
) -> Corrected | None:
    """Estimate the mean that people would give all cases. `labels` is NaN outside their random sample."""
    known = ~np.isnan(labels)
    count, labelled_groups = int(known.sum()), None if groups is None else groups[known]
    stands_alone = known.all() or np.ptp(judged) == 0  # the judge has nothing to add
    alone = infer_mean(labels[known], step, labelled_groups, seed=0 if stands_alone else None)
    if alone is None:
        return None
    if stands_alone:
        return Corrected(alone, labels_saved=0, label_share=1 - count / len(judged))
    trust = _trust(judged[known], labels[known], step)
    residuals = labels[known] - trust * judged[known]
    rectifier = infer_mean(residuals, step, labelled_groups, seed=None)
    predicted = infer_mean(judged, 0, groups, seed=None)
    if rectifier is None or predicted is None:
        return None

    # Each case's part in the error. Labelled and unlabelled cases of one group may err together.
    of_labels = np.zeros(len(judged))
    of_labels[known] = (residuals - rectifier.estimate) / count
    of_labels, of_judge = totals(of_labels, groups), totals(judged - judged.mean(), groups) / len(judged)
    variance = (
        rectifier.error**2
        + (trust * predicted.error) ** 2
        + 2 * trust * float(of_judge @ of_labels)
        + _unseen_variance(judged, judged[known], trust)
    )
    error = math.sqrt(max(variance, rectifier.error**2))

    def skew(side: int) -> float:
        """A long tail that people's own values lack is the judge's noise, and no hidden loss."""
        of_people = min(rectifier.skews[side], alone.skews[side]) * (rectifier.error / error) ** 3
        return of_people + predicted.skews[side] * min(trust * predicted.error / error, 1) ** 3

    estimate = round(rectifier.estimate + trust * predicted.estimate, 10)
    freedom = max(rectifier.freedom - 1, 1)  # one is spent on fitting the trust
    return Corrected(
        Inference(estimate, error, freedom, skews=(skew(0), skew(1))),
        labels_saved=max(0, round(count * (alone.error**2 / error**2 - 1))),
        label_share=max(0.0, 1 - alone.error**2 * count / len(judged) / error**2),
    )


def correct_difference(
    old: Stratified, new: Stratified, labels: tuple[Floats, Floats], step: float
) -> Corrected | None:
    """Estimate the unpaired difference that people would find. `labels` are NaN outside their samples."""
    first, second = (
        _corrected_mean(side, own, old.shares, step) for side, own in zip((old, new), labels, strict=True)
    )
    if first is None or second is None:
        return None
    inference = difference_of(first.inference, second.inference, mix_error(old, new.means - old.means))
    removable = sum(each.label_share * each.inference.error**2 for each in (first, second))
    return Corrected(inference, first.labels_saved + second.labels_saved, removable / inference.error**2)


def _corrected_mean(side: Stratified, labels: Floats, shares: Floats, step: float) -> Corrected | None:
    """Correct by the labels each case's distance from the judge's mean for its stratum."""
    weights, centre = (shares / side.shares)[side.strata], side.means[side.strata]
    stretch = math.sqrt(float(np.square(weights).mean()))
    found = correct_mean(weights * side.deviations, weights * (labels - centre), step * stretch, side.groups)
    if found is None:
        return None
    return replace(
        found,
        inference=replace(found.inference, estimate=found.inference.estimate + float(shares @ side.means)),
    )


def _trust(judged: Floats, labels: Floats, step: float) -> float:
    """Return the slope of the labels on the judge's values, from 0 for a useless judge to 1.

    One imagined case, half a step from the mean and agreed on, keeps the judge trusted where the sample
    holds no variation to test it on.
    """
    spread, imagined = judged - judged.mean(), max(step**2 / 4, 1e-12)
    return min(max((float(spread @ labels) + imagined) / (float(spread @ spread) + imagined), 0.0), 1.0)


def _unseen_variance(judged: Floats, sampled: Floats, trust: float) -> float:
    """Allow for variation that the judge sees in all cases and the sample missed, such as a rare drop.

    People may agree with all of it or with none, so the error is that of the farther of the two.
    """
    unseen = max(float(judged.var(ddof=1) - sampled.var(ddof=1)), 0.0)
    return max(trust, 1 - trust) ** 2 * unseen * (1 / len(sampled) - 1 / len(judged))


def controlled_difference(
    differences: Floats, old: Floats, new: Floats, step: float, groups: Groups | None = None, seed: int = 0
) -> Inference | None:
    """Estimate a paired difference at equal length. Return None if the lengths never come close enough."""
    design = _design(old, new)
    if design is None:
        return None
    solver = np.linalg.pinv(design.T @ design, rcond=1e-10) @ design.T
    fit = solver @ differences
    residuals = _left_out(differences - design @ fit, (design * solver.T).sum(axis=1))
    return infer_linear(float(fit[0]), solver[0], residuals, step, groups, seed)


def controlled_win_rate(
    worths: Floats, old: Floats, new: Floats, step: float, groups: Groups | None = None, seed: int = 0
) -> Inference | None:
    """Estimate a win rate at equal length, by logistic regression.

    Preferences saturate, so each side must at times be the shorter one.
    """
    design = _design(old, new)
    if design is None or min((new <= old).sum(), (new >= old).sum()) < _MIN_OVERLAP:
        return None
    ridge = _RIDGE * np.eye(design.shape[1])
    ridge[0, 0] = 1e-6
    fit = np.zeros(design.shape[1])
    for _ in range(_STEPS):
        chances = expit(design @ fit)
        spread = chances * (1 - chances)
        solver = np.linalg.inv((design.T * spread) @ design + ridge)
        change = solver @ (design.T @ (worths - chances) - ridge @ fit)
        fit += change
        if np.abs(change).max() < 1e-9:
            break
    rate = float(expit(fit[0]))
    weights = rate * (1 - rate) * (design @ solver[0])
    residuals = _left_out(worths - chances, spread * (design @ solver * design).sum(axis=1))
    controlled = infer_linear(rate, weights, residuals, step, groups, seed)
    plain = infer_mean(worths, step, groups, seed=None)
    # Far from an even rate the logistic curve is flat, and its own error would claim too much.
    return controlled and plain and replace(controlled, error=max(controlled.error, plain.error))


def controlled_across_cases(
    plain: Inference, scores: tuple[Floats, Floats], lengths: tuple[Floats, Floats]
) -> Inference | None:
    """Take away what length adds to a score among each system's own outputs.

    Where every output grew alike, the pairs cannot show that. Return None unless they grew by a sentence.
    """
    old, new = (np.log1p(each) for each in lengths)
    if np.isnan(old + new).any() or abs((lengths[1] - lengths[0]).mean()) < _SENTENCE:
        return None
    sizes, values = (np.concatenate([each - each.mean() for each in pair]) for pair in ((old, new), scores))
    gap, squares = float((new - old).mean()), float(sizes @ sizes)
    if abs(gap) >= _MAX_REACH * sizes.std():
        return None
    slope = float(sizes @ values) / squares
    # A case's two outputs err together.
    error = float(np.linalg.norm((sizes * (values - slope * sizes)).reshape(2, -1).sum(axis=0))) / squares
    return Inference(plain.estimate - slope * gap, float(np.hypot(plain.error, gap * error)), plain.freedom)


def at_equal_length(
    old: Stratified, new: Stratified, lengths: tuple[Floats, Floats], step: float
) -> Inference | None:
    """Estimate an unpaired difference at equal length, by one slope on log length within the strata."""
    sizes = [replace(side, values=np.log1p(own)) for side, own in zip((old, new), lengths, strict=True)]
    spread, noise = (np.concatenate([each.deviations for each in pair]) for pair in (sizes, (old, new)))
    gap, squares = float(old.shares @ (sizes[1].means - sizes[0].means)), float(spread @ spread)
    if squares < 1e-12:
        return infer_difference(old, new, step) if abs(gap) < 1e-12 else None
    slope = float(spread @ noise) / squares
    first, second = (
        replace(side, values=side.values - slope * size.values)
        for side, size in zip((old, new), sizes, strict=True)
    )
    found = infer_difference(first, second, step)
    slope_error = (
        math.sqrt(float(np.square(spread * (noise - slope * spread)).sum()) + step**2 * squares / len(spread))
        / squares
    )
    return found and replace(found, error=math.hypot(found.error, gap * slope_error))


def lengths_differ(old: Floats, new: Floats, *, paired: bool) -> bool:
    """Test at 1% whether one system's outputs are clearly the longer, by the logarithms of the lengths."""
    old, new = np.log1p(old), np.log1p(new)
    sides = [each[~np.isnan(each)] for each in ([new - old] if paired else [new, -old])]
    if min(map(len, sides)) < _MIN_CASES:
        return False
    error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in sides))
    return bool(abs(sum(each.mean() for each in sides)) > max(_CLEARLY * error, _LEAST_GROWTH))


def _design(old: Floats, new: Floats) -> Floats | None:
    """Return a constant, and the difference in characters and as a ratio: a judge may respond to either."""
    gap = new - old
    if len(gap) < _MIN_CASES or abs(gap.mean()) > _MAX_REACH * gap.std():
        return None
    terms = [
        term / np.sqrt(np.square(term).mean()) for term in (gap, np.log1p(new) - np.log1p(old)) if gap.any()
    ]
    return np.column_stack([np.ones(len(gap)), *terms])


def _left_out(residuals: Floats, leverage: Floats) -> Floats:
    """Return residuals as if each case had no say in the slopes. `infer_linear` does so for the mean."""
    return np.asarray(residuals / np.clip(1 - leverage + 1 / len(leverage), 0.1, 1))

"""Estimators beyond a paired mean: length control, labels, two samples, long tails and strengths."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import betaincinv, expit

from shinpan.stats.inference import HARMLESS_SKEW, Floats, Groups, Inference, infer_linear, infer_mean, totals

# What a comparison would show if both outputs were equally long: a regression, read at no difference.

_MIN_CASES = 10
_MIN_OVERLAP = 3
_MAX_REACH = 6.0  # standard deviations of the length difference that may be extrapolated
_RIDGE = 0.05  # keeps the slopes finite when length alone decides every verdict
_STEPS = 50
_LEAST_GROWTH = 0.1  # of the logarithm of length
_SENTENCE = 30  # characters
_CLEARLY = 2.58  # standard errors


def controlled_difference(
    differences: Floats, old: Floats, new: Floats, step: float, groups: Groups | None = None, seed: int = 0
) -> Inference | None:
    """For scores. None when the lengths `old` and `new` never come close enough to tell."""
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
    """For verdicts, by logistic regression. Preferences saturate, so each side must at times be shorter."""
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
    plain = infer_mean(worths, step, groups, seed)
    # Far from an even rate the logistic curve is flat, and its own error would claim too much.
    return controlled and plain and replace(controlled, error=max(controlled.error, plain.error))


def lengths_differ(old: Floats, new: Floats, *, paired: bool) -> bool:
    """Whether one system's outputs are clearly the longer, by a test of their logarithms at 1%."""
    old, new = np.log1p(old), np.log1p(new)
    sides = [each[~np.isnan(each)] for each in ([new - old] if paired else [new, -old])]
    if min(map(len, sides)) < _MIN_CASES:
        return False
    error = np.sqrt(sum(each.var(ddof=1) / len(each) for each in sides))
    return bool(abs(sum(each.mean() for each in sides)) > max(_CLEARLY * error, _LEAST_GROWTH))


def controlled_across_cases(
    plain: Inference, scores: tuple[Floats, Floats], lengths: tuple[Floats, Floats]
) -> Inference | None:
    """Take away what length adds to a score among each system's own outputs.

    Where every output grew alike, the pairs cannot show that. None unless they grew by about a sentence.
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


def _design(old: Floats, new: Floats) -> Floats | None:
    """A constant, and the difference in characters and as a ratio: a judge may respond to either."""
    gap = new - old
    if len(gap) < _MIN_CASES or abs(gap.mean()) > _MAX_REACH * gap.std():
        return None
    terms = [
        term / np.sqrt(np.square(term).mean()) for term in (gap, np.log1p(new) - np.log1p(old)) if gap.any()
    ]
    return np.column_stack([np.ones(len(gap)), *terms])


def _left_out(residuals: Floats, leverage: Floats) -> Floats:
    """Residuals as if each case had no say in the slopes. `infer_linear` allows for its say in the mean."""
    return np.asarray(residuals / np.clip(1 - leverage + 1 / len(leverage), 0.1, 1))


# Estimates for values with no upper bound and often a long tail, such as latencies and costs.

# The samples whose mean is too low are those that missed the tail, so their skewness is too low as well.
# With this factor, the upper bound is wrong under 5% of the time for a lognormal of sigma 1.5, or Pareto 2.
_UNSEEN_TAIL = 3


def infer_share(old: Floats, new: Floats, groups: Groups | None = None, seed: int = 0) -> Inference | None:
    """The share of `new` in the two totals. It maps onto their ratio, and stays finite where one is zero.

    Each case weighs as much as its values, so a few very large ones leave few degrees of freedom.
    """
    both = old + new
    if not both.any():
        return infer_linear(0.5, np.full(len(both), 1 / max(len(both), 1)), both, 0.25, groups, seed)
    some, share = both > 0, float(new.sum() / both.sum())
    step = share * (1 - share) or 0.25  # as far as one case moves it when its value doubles
    residuals = new[some] / both[some] - share
    return infer_linear(
        share, both[some] / both.sum(), residuals, step, None if groups is None else groups[some], seed
    )


def as_ratio(share: float) -> float:
    return round(max(share, 0) / (1 - share), 8) if share < 1 else math.inf


def as_share(ratio: float) -> float:
    return ratio / (1 + ratio)


def infer_log_mean(values: Floats, groups: Groups | None = None, seed: int = 0) -> Inference | None:
    """The logarithm of a mean above zero. On that scale the interval reaches further up than down."""
    mean = float(values.mean())
    weights = np.full(len(values), 1 / len(values))
    found = infer_linear(math.log(mean), weights, values / mean - 1, 1.0, groups, seed)
    return with_unseen_tail(found) if found and np.ptp(values) else found


def with_unseen_tail(found: Inference) -> Inference:
    down, up = found.skews
    return replace(found, skews=(down, up and _UNSEEN_TAIL * (up + HARMLESS_SKEW)))


def quantile_bounds(
    values: Floats, weights: Floats, quantile: float, units: float, alpha: float
) -> tuple[float, float, float]:
    """The quantile, and the order statistics around it by the binomial's exact bounds on `units` draws.

    The upper one is infinite where there are too few to bound so high a quantile.
    """
    order = np.argsort(values, kind="stable")
    ordered = np.append(values[order], math.inf)
    through = np.minimum(np.cumsum(weights[order]) / weights.sum(), 1).round(10)  # the share up to each value
    at_most = betaincinv(through * units + 1, np.maximum((1 - through) * units, 1e-12), 1 - alpha / 2)
    at_least = betaincinv(through * units, (1 - through) * units + 1, alpha / 2)
    lowest = 0.0 if (1 - quantile) ** units > alpha / 2 else float(ordered[np.argmax(at_most >= quantile)])
    highest = float(ordered[np.searchsorted(at_least, quantile)])
    return float(ordered[np.searchsorted(through, quantile)]), lowest, highest


# Prediction-powered inference (PPI++; Angelopoulos, Duchi and Zrnic, arXiv 2311.01453) for a mean.


@dataclass(frozen=True)
class Corrected:
    inference: Inference
    labels_saved: int  # further labels that people alone would need for the same precision
    label_share: float  # the part of the variance that more labels remove


def correct_mean(
    judged: Floats, labels: Floats, step: float, groups: Groups | None = None
) -> Corrected | None:
    """What people would say of all cases on average. `labels` is NaN outside their random sample."""
    known = ~np.isnan(labels)
    count, labelled_groups = int(known.sum()), None if groups is None else groups[known]
    alone = infer_mean(labels[known], step, labelled_groups)
    if alone is None:
        return None
    if known.all() or np.ptp(judged) == 0:
        return Corrected(alone, labels_saved=0, label_share=1 - count / len(judged))
    trust = _trust(judged[known], labels[known], step)
    residuals = labels[known] - trust * judged[known]
    rectifier, predicted = infer_mean(residuals, step, labelled_groups), infer_mean(judged, 0, groups)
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


def _trust(judged: Floats, labels: Floats, step: float) -> float:
    """The slope of the labels on the judge's values in the sample, from 0 for a useless judge to 1.

    One imagined case, half a step from the mean and agreed on, keeps the judge trusted where the sample
    holds no variation to test it on.
    """
    spread, imagined = judged - judged.mean(), max(step**2 / 4, 1e-12)
    return min(max((float(spread @ labels) + imagined) / (float(spread @ spread) + imagined), 0.0), 1.0)


def _unseen_variance(judged: Floats, sampled: Floats, trust: float) -> float:
    """For variation that the judge sees in all cases and the sample missed, such as a rare drop.

    People may agree with all of it or with none, so the error is that of the farther of the two.
    """
    unseen = max(float(judged.var(ddof=1) - sampled.var(ddof=1)), 0.0)
    return max(trust, 1 - trust) ** 2 * unseen * (1 / len(sampled) - 1 / len(judged))


# Two samples of different cases: a padded Welch interval, with each stratum weighed as in the first.


@dataclass(frozen=True)
class Stratified:
    """One sample. Every stratum has a case."""

    values: Floats
    strata: NDArray[np.int64]  # numbered from 0
    groups: Groups | None = None

    @cached_property
    def counts(self) -> Floats:
        return np.bincount(self.strata).astype(np.float64)

    @cached_property
    def means(self) -> Floats:
        return np.asarray(np.bincount(self.strata, self.values) / self.counts)

    @property
    def shares(self) -> Floats:
        return self.counts / len(self.values)

    @property
    def deviations(self) -> Floats:
        return self.values - self.means[self.strata]

    @cached_property
    def units(self) -> Floats:
        """In each stratum: its groups, or its cases."""
        if self.groups is None:
            return self.counts
        return np.bincount(np.unique([self.strata, self.groups], axis=1)[0]).astype(np.float64)


def infer_difference(old: Stratified, new: Stratified, step: float) -> Inference | None:
    """With one stratum and no `step`, this is Welch's test, but for its allowance for skewness."""
    first, second = (weighted_mean(side, old.shares, step) for side in (old, new))
    return first and second and difference_of(first, second, _mix_error(old, new.means - old.means))


def infer_unpaired_share(old: Stratified, new: Stratified) -> Inference | None:
    """The share of `new` in the two means, which maps onto their ratio. No value is under zero."""
    before, after = (float(old.shares @ side.means) for side in (old, new))
    before, after = (before, after) if before + after else (1.0, 1.0)
    total = before + after
    first, second = (weighted_mean(side, old.shares, total / 2) for side in (old, new))
    if first is None or second is None:
        return None
    first, second = (
        replace(with_unseen_tail(each) if np.ptp(side.values) else each, error=each.error * other / total**2)
        for each, side, other in ((first, old, after), (second, new, before))
    )
    mix = _mix_error(old, (before * new.means - after * old.means) / total**2)
    return replace(difference_of(first, second, mix), estimate=after / total)


def correct_difference(
    old: Stratified, new: Stratified, labels: tuple[Floats, Floats], step: float
) -> Corrected | None:
    """What people would say of the difference. Each sample's `labels` are NaN outside their random sample."""
    first, second = (
        _corrected_mean(side, own, old.shares, step) for side, own in zip((old, new), labels, strict=True)
    )
    if first is None or second is None:
        return None
    inference = difference_of(first.inference, second.inference, _mix_error(old, new.means - old.means))
    removable = sum(each.label_share * each.inference.error**2 for each in (first, second))
    return Corrected(inference, first.labels_saved + second.labels_saved, removable / inference.error**2)


def at_equal_length(
    old: Stratified, new: Stratified, lengths: tuple[Floats, Floats], step: float
) -> Inference | None:
    """By one slope on the logarithm of length, fitted within each sample's strata."""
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


def weighted_mean(side: Stratified, shares: Floats, step: float) -> Inference | None:
    """Each stratum is padded by itself, since a heavy one may hold only a few cases, and all of them ties."""
    estimate, units = float(shares @ side.means), side.units
    count = len(side.values) if side.groups is None else len(np.unique(side.groups))
    # A stratum's own mean has taken up some of its spread, and all of it where it has one unit.
    regained = np.sqrt(units / np.maximum(units - 1, 1) * (count - 1) / count)[side.strata]
    residuals = np.where(units[side.strata] > 1, side.deviations * regained, side.values - side.values.mean())
    weights = (shares / side.counts)[side.strata]
    found = infer_linear(estimate, weights, residuals, 0.0, side.groups, seed=0)
    padding = step**2 * float((shares**2 / units / np.maximum(units - 1, 1)).sum())
    return found and replace(found, error=math.sqrt(found.error**2 + padding), resamples=None)


def difference_of(first: Inference, second: Inference, further_error: float = 0.0) -> Inference:
    """`second` less `first`, which are independent, with Satterthwaite's degrees of freedom."""
    error = math.hypot(first.error, second.error, further_error)
    old, new = first.error / error, second.error / error
    down, up = (second.skews[side] * new**3 + first.skews[1 - side] * old**3 for side in (0, 1))
    freedom = (old**2 + new**2) ** 2 / (old**4 / first.freedom + new**4 / second.freedom)
    return Inference(round(second.estimate - first.estimate, 10), error, freedom, skews=(down, up))


def _mix_error(old: Stratified, changes: Floats) -> float:
    """The strata's shares are a sample too, which matters where they have changed by different amounts."""
    spread = changes - old.shares @ changes
    return math.sqrt(float(old.shares @ spread**2) / float(old.units.sum()))


def _corrected_mean(side: Stratified, labels: Floats, shares: Floats, step: float) -> Corrected | None:
    """People correct each case's distance from the judge's mean for its stratum."""
    weights, centre = (shares / side.shares)[side.strata], side.means[side.strata]
    stretch = math.sqrt(float(np.square(weights).mean()))
    found = correct_mean(weights * side.deviations, weights * (labels - centre), step * stretch, side.groups)
    if found is None:
        return None
    return replace(
        found,
        inference=replace(found.inference, estimate=found.inference.estimate + float(shares @ side.means)),
    )


# Bradley-Terry strengths: the log-odds that one system beats another is the difference of theirs.

Places = NDArray[np.int64]  # of systems, from 0

_PADDING = 0.25  # one verdict that is off by a half, for each system


def win_matrix(first: Places, second: Places, worth: Floats, systems: int) -> Floats:
    """How often each row's system beat each column's. `worth` is to the second, with a tie as half."""
    wins = np.zeros((systems, systems))
    np.add.at(wins, (second, first), worth)
    np.add.at(wins, (first, second), 1 - worth)
    return wins


def fit_strengths(wins: Floats) -> Floats:
    """By maximum likelihood, with a mean of 0."""
    wins, strengths = _with_finite_fit(wins), np.zeros(len(wins))
    for _ in range(200):
        slope = (wins - (wins + wins.T) * win_chances(strengths)).sum(axis=1)
        step = _inverse_information(wins, strengths) @ slope
        strengths += step / max(float(np.abs(step).max()), 1)
        if np.abs(step).max() < 1e-11:
            break
    return strengths


def win_chances(strengths: Floats) -> Floats:
    return np.asarray(expit(strengths[:, None] - strengths))


def strength_covariance(
    strengths: Floats, first: Places, second: Places, worth: Floats, units: Groups
) -> Floats:
    """The sandwich estimate. The verdicts of one unit, such as a case, may err together."""
    systems, count = len(strengths), int(units.max()) + 1
    residuals = worth - expit(strengths[second] - strengths[first])
    places = np.tile(units, 2), np.concatenate([second, first])
    by_unit = coo_array((np.concatenate([residuals, -residuals]), places), (count, systems)).tocsr()
    padding = _PADDING * (systems * np.eye(systems) - 1) / (systems - 1)
    spread = (by_unit.T @ by_unit).toarray() * count / max(count - 1, 1) + padding
    inverse = _inverse_information(_with_finite_fit(win_matrix(first, second, worth, systems)), strengths)
    return np.asarray(inverse @ spread @ inverse)


def leagues(wins: Floats) -> Places:
    """For each system, the number of the set that it is linked with by verdicts."""
    return np.asarray(connected_components(wins, connection="weak")[1], dtype=np.int64)


def _with_finite_fit(wins: Floats) -> Floats:
    """Where some systems never lost to the rest, each gets one imagined tie, shared among its rivals."""
    if connected_components(wins, connection="strong")[0] == 1:
        return wins
    return wins + (1 - np.eye(len(wins))) / (2 * (len(wins) - 1))


def _inverse_information(wins: Floats, strengths: Floats) -> Floats:
    chances = win_chances(strengths)
    weights = (wins + wins.T) * chances * chances.T
    # Only differences are known. Adding a constant makes the matrix regular, and leaves them as they are.
    return np.asarray(np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / len(wins)) - 1 / len(wins))

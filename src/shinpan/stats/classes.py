"""A classifier's figures, the interval of its macro-F1, and losses in classes with few cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc, gammaln, ndtri

from shinpan.stats.inference import ALPHA, Floats, Inference, effective_count, z_of

_Numbers = NDArray[np.int64]
_NEARLY_ALL = 0.75


@dataclass(frozen=True)
class Answers:
    """One system's answers. Classes are numbered from 0, and -1 is an answer that is no class."""

    expected: _Numbers
    given: _Numbers
    weights: Floats  # a case's trials share a weight of 1
    units: _Numbers  # its group, or else its case, numbered from 0
    classes: int

    def sums(self) -> tuple[Floats, Floats, Floats]:
        """Return, by class, the right answers, the cases that expect it, and the answers that give it."""
        right, expected, given = (
            np.bincount(each[kept], self.weights[kept], self.classes).astype(np.float64)
            for each, kept in (
                (self.expected, self.expected == self.given),
                (self.expected, self.expected >= 0),
                (self.given, self.given >= 0),
            )
        )
        return right, expected, given


def share(part: Floats, whole: Floats) -> Floats:
    """Divide, with 0 where there is nothing to divide by, as scikit-learn does."""
    return np.asarray(np.divide(part, whole, out=np.zeros(len(part)), where=whole > 1e-9))


def macro_f1(answers: Answers, alpha: float = ALPHA) -> tuple[float, tuple[float, float] | None]:
    """Return the mean F1 of the classes that were expected or given, and its interval.

    The variance is the leave-one-unit-out jackknife's. Each class adds what one more unit could do to it, or
    a rare class that is all right would claim certainty. A small class's F1 is biased, and over many classes
    that does not cancel, so the interval also reaches around the jackknife's corrected estimate.
    """
    right, expected, given = answers.sums()
    size = expected + given
    f1, present = share(2 * right, size), size > 0
    estimate, count = float(f1[present].mean()), int(present.sum())
    unit_sizes = np.bincount(answers.units, answers.weights)
    if len(unit_sizes) < 2:
        return estimate, None
    # An answer bears on its expected class and on its given one.
    named = answers.given >= 0
    classes = np.concatenate([answers.expected, answers.given[named]])
    units, weights, hits = (
        np.concatenate([each, each[named]])
        for each in (answers.units, answers.weights, answers.weights * (answers.expected == answers.given))
    )
    pairs, pair = np.unique(units * answers.classes + classes, return_inverse=True)
    unit, of_class = np.divmod(pairs, answers.classes)
    own_size, own_hits = np.bincount(pair, weights), np.bincount(pair, hits)
    rest = size[of_class] - own_size
    shifts = (share(2 * right[of_class] - own_hits, rest) - f1[of_class]) * (rest > 1e-9) / count
    class_units = share(size**2, np.bincount(of_class, own_size**2, answers.classes).astype(np.float64))
    steps = (2 - f1) / (class_units + 1)  # between having one more unit right, and one more wrong
    padding = np.square(steps[present] / count).sum()
    error = math.sqrt(np.square(np.bincount(unit, shifts)).sum() + padding)
    freedom = max(effective_count(unit_sizes.astype(np.float64)) - 1, 1)
    low, high = Inference(estimate, error, freedom).interval(alpha)
    bias = float(shifts.sum())
    return estimate, (max(low - max(bias, 0), 0.0), min(high - min(bias, 0), 1.0))


@dataclass(frozen=True, kw_only=True)
class CountedLoss(Inference):
    """A change in a share of right answers, whose upper end may come from Fisher's exact test.

    A padded t interval can prove little of eight cases, even where all go from right to wrong. Fisher's test
    can. It takes the two sides as independent, which errs on the safe side for outputs of the same cases.
    """

    p_of_counts: float  # one-sided

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        low, high = super().interval(alpha)
        if self.estimate >= 0 or self.p_of_counts >= 0.5:
            return low, high
        # Miettinen's test-based bound, which is under zero exactly when the test is significant.
        reach = self.estimate * z_of(alpha) / float(ndtri(max(self.p_of_counts, 1e-300)))
        return low, min(high, self.estimate + reach)


def with_counts(change: Inference, old_share: float, units: tuple[float, float]) -> CountedLoss:
    """Add Fisher's test to a change in a share. Counts that are not whole are rounded against a loss."""
    old_units, new_units = (math.floor(each + 1e-6) for each in units)
    old = math.floor(old_share * old_units + 1e-6)
    new = math.ceil(min(max(old_share + change.estimate, 0), 1) * new_units - 1e-6)
    # The hypergeometric tail. Importing scipy.stats for it would take longer than the whole analysis.
    fewer = np.arange(max(old + new - old_units, 0), new + 1)
    ways = _log_choose(new_units, fewer) + _log_choose(old_units, old + new - fewer)
    p = float(np.exp(ways - _log_choose(old_units + new_units, old + new)).sum())
    return CountedLoss(**vars(change), p_of_counts=p)


def _log_choose(total: int, taken: _Numbers | int) -> Floats:
    return np.asarray(gammaln(total + 1) - gammaln(taken + 1) - gammaln(total - taken + 1))


def collapses_by_noise(had: Sequence[int], lost: Sequence[int], noise: float) -> dict[int, float]:
    """Find the classes that lost all or nearly all of the right answers that they `had`.

    For each, by its place, return how many so unlikely a collapse the run would have, among all its classes,
    if every right answer were lost with the chance `noise`.
    """
    fewest = [max(math.ceil(_NEARLY_ALL * each), 1) for each in had]
    collapsed = [place for place, each in enumerate(lost) if each >= fewest[place]]
    tails = [
        bdtrc(np.arange(least, own + 1) - 1, own, noise)
        for least, own in zip(fewest, had, strict=True)
        if collapsed
    ]
    chances = {place: tails[place][lost[place] - fewest[place]] for place in collapsed}
    expected = {
        chance: sum(float(each[each <= chance].max(initial=0)) for each in tails)
        for chance in set(chances.values())
    }
    return {place: expected[chance] for place, chance in chances.items()}

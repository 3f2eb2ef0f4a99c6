"""What a comparison would show if both outputs were equally long: a regression, read at no difference."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from shinpan.stats.inference import Floats, Groups, Inference, infer_linear, infer_mean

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

"""How much more evidence would probably settle a gate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scipy.special import ndtr, ndtri

CHANCE = 0.8  # what "probably" means
MOST_GROWTH = 100


@dataclass(frozen=True)
class GatedEstimate:
    """One estimate that the gate tests, turned so that more is better."""

    estimate: float
    error: float
    passes_above: float  # the interval's lower end must clear this
    fails_below: float  # short of that, it fails when its upper end is under this
    improves_above: float = math.inf


def chance_settled(
    questions: Sequence[GatedEstimate],
    remaining: Sequence[float],
    alpha: float,
    needs_improvement: bool = False,
) -> float:
    """The chance of a pass or a fail once each variance has shrunk to its `remaining` share.

    The true values are unknown, so this averages over those that the present evidence leaves open.
    """
    z = -float(ndtri(alpha / 2))
    z_adjusted = -float(ndtri(alpha / 2 / len(questions)))
    none_fails = all_pass = all_merely_pass = 1.0
    for question, share in zip(questions, remaining, strict=True):
        error = question.error * math.sqrt(share)
        drift = max(question.error * math.sqrt(1 - share), 1e-12)
        pass_line = question.passes_above + z * error
        fail_line = question.fails_below - z_adjusted * error
        if math.isinf(pass_line):  # with no margin, whatever does not fail passes
            pass_line = fail_line
        fail_line = min(pass_line, fail_line)
        passes, survives, improves = (
            float(ndtr((question.estimate - line) / drift))
            for line in (pass_line, fail_line, question.improves_above + z_adjusted * error)
        )
        none_fails *= survives
        all_pass *= passes
        all_merely_pass *= max(0.0, passes - improves)
    return 1 - none_fails + all_pass - (all_merely_pass if needs_improvement else 0)


def fewest_to_add(chance_with: Callable[[int], float], least: int, most: int) -> int | None:
    """The smallest count, in steps of 5%, that makes settling probable; None when `most` does not."""
    count = max(least, 1)
    while count < most and chance_with(count) < CHANCE:
        count = math.ceil(count * 1.05)
    count = min(count, most)
    return count if count >= max(least, 1) and chance_with(count) >= CHANCE else None

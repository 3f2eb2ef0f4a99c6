"""How a test will probably end once there is more evidence."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from scipy.special import ndtri, stdtr

CHANCE = 0.8  # what "probably" means
MOST_GROWTH = 100
# One trial cannot show how much of the variance comes from a system's sampling. This share is assumed.
OF_SAMPLING = 0.7


@dataclass(frozen=True)
class Outlook:
    """One estimate that the gate tests, turned so that more is better and zero is no change."""

    estimate: float
    error: float
    pass_reach: float  # how far its interval will reach down, were there no more evidence
    fail_reach: float  # and how far up, to prove a loss
    margin: float  # it passes once the interval is above minus this
    accepted: float  # it fails once a loss is proven and the estimate is past this
    freedom: float = math.inf  # of the error

    def chance_above(self, line: float, remaining: float) -> float:
        """The true value is unknown, so this averages over those that the present evidence leaves open."""
        return float(
            stdtr(self.freedom, (self.estimate - line) / max(self.error * math.sqrt(1 - remaining), 1e-12))
        )

    def fail_line(self, remaining: float) -> float:
        return -max(self.accepted, self.fail_reach * math.sqrt(remaining))


def z_of(alpha: float) -> float:
    """Return how many standard errors a two-sided interval reaches on each side."""
    return -float(ndtri(alpha / 2))


def chance_of_failing(outlook: Outlook, remaining: float) -> float:
    """Return the chance of a fail once the variance has shrunk to its `remaining` share."""
    return 1 - outlook.chance_above(outlook.fail_line(remaining), remaining)


def chance_settled(
    outlooks: Sequence[Outlook], remaining: Sequence[float], needs_improvement: bool = False
) -> float:
    """Return the chance that all pass or one fails, once each variance is down to its `remaining` share."""
    none_fails = all_pass = all_merely_pass = 1.0
    for outlook, share in zip(outlooks, remaining, strict=True):
        fail_line = outlook.fail_line(share)
        pass_line = max(outlook.pass_reach * math.sqrt(share) - outlook.margin, fail_line)
        gain_line = max(outlook.pass_reach, outlook.fail_reach) * math.sqrt(share)
        passes, survives, improves = (
            outlook.chance_above(line, share) for line in (pass_line, fail_line, gain_line)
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

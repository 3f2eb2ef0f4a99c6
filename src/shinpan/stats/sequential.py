"""Planned looks at growing data, under a Wang-Tsiatis boundary."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import ndtr, ndtri

from shinpan.stats.inference import ALPHA

FIRST_LOOK = 30
_GROWTH = 1.3
_SHAPE = 0.25
_GRID = np.polynomial.legendre.leggauss(96)
_LARGEST_Z = 30.0  # keeps tail probabilities within floating point


def look_sizes(total: int, first: int = FIRST_LOOK) -> tuple[int, ...]:
    """Sizes that grow by 1.3 and end at the total. A look just short of the total would save nothing."""
    sizes = []
    size = float(first)
    while size * 1.1 < total:
        sizes.append(round(size))
        size *= _GROWTH
    return (*sizes, total)


@dataclass(frozen=True)
class Look:
    """A look at `size` units of a plan. With a single planned size, nothing needs allowing for."""

    sizes: tuple[int, ...] = (1,)
    size: int = 1
    ends_plainly: bool = False  # the last look is read as a run with no looks would be

    @property
    def alpha(self) -> float:
        """The level of an ordinary interval that, taken at any look, leaves 5% for all looks together."""
        return self.share_of(ALPHA)

    def share_of(self, alpha: float) -> float:
        """The same for another total."""
        if self._is_plain:
            return alpha
        return 2 * float(ndtr(-min(_boundary(self.sizes, alpha) / self._weight, _LARGEST_Z)))

    def allow_for_looks(self, p: float) -> float:
        """The repeated p-value: under 5% exactly when the ordinary one is under `alpha`."""
        if self._is_plain:
            return p
        return max(p, _crossing(min(-float(ndtri(p / 2)), 37.0) * self._weight, self.sizes))

    @property
    def _is_plain(self) -> bool:
        return len(self.sizes) == 1 or (self.ends_plainly and self.size == self.sizes[-1])

    @property
    def _weight(self) -> float:
        return float((self.size / self.sizes[-1]) ** (0.5 - _SHAPE))


@cache
def _boundary(sizes: tuple[int, ...], alpha: float) -> float:
    """The z that the last look must reach."""
    low, high = 1.0, 8.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        low, high = (middle, high) if _crossing(middle, sizes) > alpha else (low, middle)
    return high


def _crossing(last_z: float, sizes: tuple[int, ...]) -> float:
    """The chance that noise alone crosses the boundary at some look, by carrying its density forward."""
    places, mass = np.zeros(1), np.ones(1)
    crossed = before = 0.0
    for size in sizes:
        time = size / sizes[-1]
        edge, spread = last_z * time**_SHAPE, math.sqrt(time - before)
        crossed += 2 * float((mass * ndtr((places - edge) / spread)).sum())
        width = min(edge, 8 * math.sqrt(time))
        density = np.exp(-0.5 * np.square((width * _GRID[0][:, None] - places) / spread))
        mass = (density * mass).sum(axis=1) * width * _GRID[1] / (spread * math.sqrt(2 * math.pi))
        places, before = width * _GRID[0], time
    return min(1.0, crossed)

"""Bradley-Terry strengths: the log-odds that one system beats another is the difference of theirs."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from shinpan.stats.inference import Floats, Groups

Places = NDArray[np.int64]  # of systems, from 0

_PADDING = 0.25  # one verdict that is off by a half, for each system


def win_matrix(first: Places, second: Places, worth: Floats, systems: int) -> Floats:
    """Count how often each row's system beat each column's. `worth` is to the second, and a tie is half."""
    wins = np.zeros((systems, systems))
    np.add.at(wins, (second, first), worth)
    np.add.at(wins, (first, second), 1 - worth)
    return wins


def fit_strengths(wins: Floats) -> Floats:
    """Fit the strengths by maximum likelihood, with a mean of 0."""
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
    """Return the sandwich estimate, in which the verdicts of one unit, such as a case, may err together."""
    from scipy.sparse import coo_array

    systems, count = len(strengths), int(units.max()) + 1
    residuals = worth - expit(strengths[second] - strengths[first])
    places = np.tile(units, 2), np.concatenate([second, first])
    by_unit = coo_array((np.concatenate([residuals, -residuals]), places), (count, systems)).tocsr()
    padding = _PADDING * (systems * np.eye(systems) - 1) / (systems - 1)
    spread = (by_unit.T @ by_unit).toarray() * count / max(count - 1, 1) + padding
    inverse = _inverse_information(_with_finite_fit(win_matrix(first, second, worth, systems)), strengths)
    return np.asarray(inverse @ spread @ inverse)


def leagues(wins: Floats) -> Places:
    """Number the sets of systems that verdicts link, and return each system's number."""
    return _components(wins, "weak")


def _components(wins: Floats, connection: Literal["weak", "strong"]) -> Places:
    from scipy.sparse.csgraph import connected_components  # slow to import, and most runs rank nothing

    return np.asarray(connected_components(wins, connection=connection)[1], dtype=np.int64)


def _with_finite_fit(wins: Floats) -> Floats:
    """Give each system one imagined tie, shared among its rivals, if some never lost to the rest."""
    if not _components(wins, "strong").any():
        return wins
    return wins + (1 - np.eye(len(wins))) / (2 * (len(wins) - 1))


def _inverse_information(wins: Floats, strengths: Floats) -> Floats:
    chances = win_chances(strengths)
    weights = (wins + wins.T) * chances * chances.T
    # Only differences are known. Adding a constant makes the matrix regular, and leaves them as they are.
    return np.asarray(np.linalg.inv(np.diag(weights.sum(axis=1)) - weights + 1 / len(wins)) - 1 / len(wins))

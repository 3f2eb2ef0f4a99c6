"""Prediction-powered inference (PPI++; Angelopoulos, Duchi and Zrnic, arXiv 2311.01453) for a mean."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shinpan.stats.inference import Floats, Groups, Inference, infer_mean, totals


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
    labelled_groups = None if groups is None else groups[known]
    alone = infer_mean(labels[known], step, labelled_groups)
    trust = _trust(judged, labels, known) if alone else 0.0
    residuals = labels[known] - trust * judged[known]
    rectifier = infer_mean(residuals, step, labelled_groups)
    if alone is None or rectifier is None:
        return None

    rest = trust * judged[~known]
    rest_mean = float(rest.mean()) if trust else 0.0
    # Each case's part in the error. Labelled and unlabelled cases of one group may err together.
    of_labels, of_rest = np.zeros(len(judged)), np.zeros(len(judged))
    of_labels[known] = (residuals - rectifier.estimate) / len(residuals)
    of_rest[~known] = (rest - rest_mean) / max(len(rest), 1)
    of_labels, of_rest = totals(of_labels, groups), totals(of_rest, groups)
    variance = rectifier.error**2 + float((of_rest * (of_rest + 2 * of_labels)).sum())

    freedom = max(rectifier.freedom - (trust > 0), 1)  # one is spent on fitting the trust
    inference = Inference(round(rest_mean + rectifier.estimate, 10), math.sqrt(variance), freedom)
    all_labelled = alone.error**2 * len(residuals) / len(judged)
    return Corrected(
        inference,
        labels_saved=max(0, round(len(residuals) * (alone.error**2 / variance - 1))),
        label_share=max(0.0, 1 - all_labelled / variance),
    )


def _trust(judged: Floats, labels: Floats, known: NDArray[np.bool_]) -> float:
    """The weight of the judge's values that gives the least variance, from 0 for a useless judge to 1."""
    unlabelled_share = 1 - float(known.mean())
    if np.ptp(judged) == 0:
        return 0.0
    covariance = float(np.cov(labels[known], judged[known], bias=True)[0, 1])
    return min(max(unlabelled_share * covariance / float(judged.var(ddof=1)), 0.0), 1.0)

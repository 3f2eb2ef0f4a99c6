"""Prediction-powered inference (PPI++; Angelopoulos, Duchi and Zrnic, arXiv 2311.01453) for a mean."""

import math
from dataclasses import dataclass

import numpy as np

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

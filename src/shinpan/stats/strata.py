"""An estimate for some of the cases, carried over to all of them where the rest are known as they stand."""

import math
from dataclasses import replace

from shinpan.stats.inference import Floats, Groups, Inference, infer_mean


def with_settled_cases(
    estimated: Inference, shares: Floats, settled: Floats, groups: Groups | None
) -> Inference | None:
    """Each case has its share of the `estimated` mean, and adds what is `settled` of its value."""
    whole = infer_mean(shares * estimated.estimate + settled, 0, groups)
    if whole is None:
        return None
    share, resamples = float(shares.mean()), estimated.resamples
    error = math.hypot(share * estimated.error, whole.error)
    down, up = (
        max(own, theirs * (whole.error / error) ** 3)
        for own, theirs in zip(estimated.skews, whole.skews, strict=True)
    )
    return replace(
        estimated,
        estimate=whole.estimate,
        error=error,
        skews=(down, up),
        resamples=None if resamples is None else whole.estimate + share * (resamples - estimated.estimate),
    )

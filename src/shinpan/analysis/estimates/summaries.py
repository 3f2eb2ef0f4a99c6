"""Each system's own scores."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import polars as pl

from shinpan.analysis.estimates.samples import Sample, estimate_of
from shinpan.analysis.frames.case_values import CaseValues
from shinpan.result import SystemSummary
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules


def summarise(
    found: Sequence[Sample],
    asked: Callable[[Sample], int],
    baseline: str | None,
    look_of: Callable[[str], Look],
) -> tuple[SystemSummary, ...]:
    """The baseline comes first. A case that has no row for a system counts as missing for it."""
    ordered = sorted(found, key=lambda sample: sample.system != baseline)
    return tuple(_summary(each, asked(each), look_of(each.system)) for each in ordered)


def cases_asked(
    scores: CaseValues, rules: Rules, dropped: Collection[str], *, by_task: bool = False
) -> Callable[[Sample], int]:
    """How many cases a sample should have: those that any system has a row for, unless each has its own."""
    if not rules.paired:
        return lambda sample: len(sample.cases)
    task = pl.col("task") if by_task else pl.lit(None, pl.String).alias("task")
    counts = scores.select("criterion", task, "case").unique().group_by("criterion", "task").len()
    asked = {(criterion, task): count for criterion, task, count in counts.iter_rows()}
    return lambda sample: (
        len(sample.cases) if sample.system in dropped else int(asked[sample.quantity.criterion, sample.task])
    )


def _summary(sample: Sample, asked: int, look: Look) -> SystemSummary:
    scale = sample.quantity.scale
    return SystemSummary(
        system=sample.system,
        criterion=sample.quantity.criterion,
        mean=sample.mean,
        interval=estimate_of(sample.plain, look, scale).interval if sample.plain else None,
        n=sample.n,
        missing=asked - sample.n,
        scale=scale,
        distribution=_distribution(sample),
        task=sample.task,
        lower_is_better=sample.quantity.lower_is_better,
        corrected=estimate_of(sample.corrected.inference, look, scale) if sample.corrected else None,
    )


def _distribution(sample: Sample) -> tuple[tuple[float, int], ...]:
    """Counts at each whole score of a short scale, and otherwise at tenths of the scale."""
    quantity = sample.quantity
    by_integer = quantity.span % 1 == 0 and quantity.span <= 10 and (quantity.span > 1 or quantity.step == 1)
    steps = int(quantity.span) if by_integer else 10
    places = np.floor((sample.values - quantity.scale[0]) / quantity.span * steps + 0.5).clip(0, steps)
    counts = np.bincount(places.astype(np.int64), minlength=steps + 1)
    return tuple(zip(np.linspace(*quantity.scale, steps + 1).round(6).tolist(), counts.tolist(), strict=True))

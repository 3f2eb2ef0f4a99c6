"""Each system's own scores."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from shinpan.analysis.readings import Reading, estimate_of
from shinpan.result import SystemSummary
from shinpan.stats.sequential import Look


def summarise(
    found: Sequence[Reading], asked: Mapping[tuple[str, str | None], int], baseline: str | None, look: Look
) -> tuple[SystemSummary, ...]:
    """The baseline comes first. A case that has no row for a system counts as missing for it."""
    ordered = sorted(found, key=lambda reading: reading.system != baseline)
    return tuple(_summary(each, asked[each.measure.criterion, each.task], look) for each in ordered)


def cases_asked(scores: pl.DataFrame, *, by_task: bool = False) -> dict[tuple[str, str | None], int]:
    task = pl.col("task") if by_task else pl.lit(None, pl.String).alias("task")
    counts = scores.select("criterion", task, "id").unique().group_by("criterion", "task").len()
    return {(criterion, task): count for criterion, task, count in counts.iter_rows()}


def _summary(reading: Reading, asked: int, look: Look) -> SystemSummary:
    scale = reading.measure.scale
    return SystemSummary(
        system=reading.system,
        criterion=reading.measure.criterion,
        mean=reading.mean,
        interval=estimate_of(reading.plain, look, scale).interval if reading.plain else None,
        n=reading.n,
        missing=asked - reading.n,
        scale=scale,
        distribution=_distribution(reading),
        task=reading.task,
        corrected=estimate_of(reading.corrected.inference, look, scale) if reading.corrected else None,
    )


def _distribution(reading: Reading) -> tuple[tuple[float, int], ...]:
    """Counts at each whole score of a short scale, and otherwise at tenths of the scale."""
    measure = reading.measure
    whole = measure.span % 1 == 0 and measure.span <= 10 and (measure.span > 1 or measure.step == 1)
    steps = int(measure.span) if whole else 10
    places = np.floor((reading.values - measure.scale[0]) / measure.span * steps + 0.5).clip(0, steps)
    counts = np.bincount(places.astype(np.int64), minlength=steps + 1)
    return tuple(zip(np.linspace(*measure.scale, steps + 1).round(6).tolist(), counts.tolist(), strict=True))

"""Gates on a measure with a long tail, such as latency: a rise of exactly the margin, and no change."""

import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from multiprocessing import get_context

import numpy as np
import polars as pl
from scipy.stats import norm

from benchmarks.validation.crashes import with_crashes
from benchmarks.validation.matrix import MOST_TRIALS, TRIALS, decided, shares
from benchmarks.validation.worlds import World
from shinpan.suite.schema import Rules

MARGIN, QUANTILE = 0.2, 0.95
GATES = ("margin", "max", "quantile")
FEATURES = ("", "early stopping", "trials", "groups", "missing where slow", "baseline crashes")
SHAPES = ("moderate", "heavy", "very heavy", "rare stalls")
SIZES = (60, 200, 800)  # with fewer than 59, a pass warns that it could have missed rare stalls
_SPREAD = {"moderate": 0.5, "heavy": 1.0, "very heavy": 1.5, "rare stalls": 0.3}  # of the logarithm
_STALLED = 0.05  # the share of outputs that bear the whole rise, among rare stalls


@dataclass(frozen=True)
class Setting:
    gate: str
    shape: str
    feature: str = ""

    @property
    def rules(self) -> Rules:
        limit = {"margin": MARGIN} if self.gate == "margin" else {"max": 1 + MARGIN}  # the mean is 1
        if self.gate == "quantile":
            spread = _SPREAD[self.shape]
            true = np.exp(spread * norm.ppf(QUANTILE) - spread**2 / 2)
            limit = {"max": true * (1 + MARGIN), "quantile": QUANTILE}
        return Rules(baseline="a", measures={"latency": limit}, stop_early=self.feature == "early stopping")


def table_of(setting: Setting, size: int, harmful: bool, chance: np.random.Generator) -> pl.DataFrame:
    """The scores tie. Half of a latency's variance belongs to its case or group, and half is its own."""
    cases = 3 * size if setting.feature == "groups" else size
    rows = World().table(np.zeros((1, cases, 3 if setting.feature == "trials" else 1)))
    unit, spread = rows["id"].cast(int).to_numpy() % size, _SPREAD[setting.shape]
    noise = (chance.normal(size=size)[unit] + chance.normal(size=len(rows))) / np.sqrt(2)
    latency, rises = np.exp(spread * noise - spread**2 / 2), (rows["system"] == "b").to_numpy() & harmful
    if setting.shape == "rare stalls":
        latency += rises * (chance.random(size)[unit] < _STALLED) * MARGIN / _STALLED
    else:
        latency *= 1 + rises * MARGIN
    if setting.feature == "missing where slow":
        slowest = rises & (latency >= np.quantile(latency[rows["system"] == "b"], 0.95))
        latency[slowest | (chance.random(len(rows)) < 0.005)] = np.nan
    rows = rows.with_columns(
        measure_latency=pl.Series(latency, nan_to_null=True),
        trial="repeat",
        repeat=pl.lit(0, pl.Int64),
        group=pl.Series(unit).cast(str) if cases > size else "group",
    )
    crashed = np.flatnonzero(chance.random(cases) < 0.1 * (setting.feature == "baseline crashes"))
    return with_crashes(rows, "a", crashed)


def pass_rate(setting: Setting, size: int, harmful: bool, trials: int, most: int = 0) -> float:
    chance = np.random.default_rng([zlib.crc32(repr(setting).encode()), size, harmful])

    def passes() -> tuple[bool]:
        return (decided(table_of(setting, size, harmful, chance), setting.rules)[0].decision == "pass",)

    return float(shares(passes, 0, trials, most)[0])


def measured(setting: Setting) -> dict:
    rise = max(pass_rate(setting, size, True, TRIALS, MOST_TRIALS) for size in SIZES[:2])
    sizes = SIZES[1:2] if setting.feature else SIZES
    return {
        "gate": setting.gate,
        "latencies": setting.shape,
        "feature": setting.feature,
        "rise passes": rise,
    } | {
        f"unchanged passes, {size}": pass_rate(setting, size, False, TRIALS) if size in sizes else ""
        for size in SIZES
    }


def measures() -> Iterator[dict]:
    """Stalls in one output of twenty say little of the 95th percentile, so that pair is left out."""
    settings = [
        Setting(gate, shape, feature)
        for feature, gate, shape in product(FEATURES, GATES, SHAPES)
        if (gate, shape) != ("quantile", "rare stalls")
        and not (feature and shape in ("moderate", "very heavy"))
    ]
    os.environ["POLARS_MAX_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        yield from workers.map(measured, settings)

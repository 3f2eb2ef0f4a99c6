"""Samples of different cases, such as two weeks of logs: unequal in size and spread, with shifting tasks."""

import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import product
from multiprocessing import get_context

import numpy as np
import polars as pl

from benchmarks.validation.matrix import MOST_TRIALS, TRIALS, decided, shares
from shinpan.judgments import SCHEMA
from shinpan.suite.schema import Rules

MARGIN = 0.4  # points, on 1 to 5
SIZES = ((40, 400), (400, 40), (300, 300))  # of the baseline and of the candidate
SHAPES = ("equal spread", "wide baseline", "wide candidate", "rare drops")
# The shares of an easy, a middling and a hard task: in the baseline, then in the candidate.
MIXES = {
    "no tasks": ((1.0, 0.0, 0.0), (1.0, 0.0, 0.0)),
    "toward easy": ((0.3, 0.3, 0.4), (0.7, 0.2, 0.1)),
    "toward hard": ((0.6, 0.3, 0.1), (0.15, 0.25, 0.6)),
}
LEVELS = np.array([3.9, 3.1, 2.4])  # of those tasks
FEATURES = (
    "early stopping",
    "groups",
    "trials",
    "panel",
    "labels",
    "length control",
    "missing where bad",
    "many tasks",
    "latency",
)
LABELS = 60  # of each system


@dataclass(frozen=True)
class Setting:
    sizes: tuple[int, int]
    shape: str
    mix: str
    feature: str = ""

    @property
    def rules(self) -> Rules:
        is_timed = self.feature == "latency"
        return Rules(
            baseline="a",
            paired=False,
            stop_early=self.feature == "early stopping",
            gate={
                "length_controlled": self.feature == "length control",
                "require": "nothing" if is_timed else "no_regression",
            },
            measures={"latency": {"margin": 0.2}} if is_timed else {},
        )


def sample_of(
    setting: Setting, side: int, harmful: bool, chance: np.random.Generator
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """One system's judgments and labels. The loss is exactly the margin within each task."""
    units, feature, is_hurt = setting.sizes[side], setting.feature, harmful and side == 1
    task = chance.choice(3, units, p=MIXES[setting.mix][side])
    wide = setting.shape == ("wide baseline", "wide candidate")[side]
    # Whole scores whose mean is exact: a level rounded at random, and a step either way.
    level = LEVELS[task] - MARGIN * (is_hurt and setting.shape != "rare drops")
    score = np.floor(level + chance.random(units))
    score += chance.choice((-1, 1), units) * (chance.random(units) < (0.9 if wide else 0.2))
    if setting.shape == "rare drops":
        top = np.array([5.0, 4.0, 3.0])[task]
        score = np.where(is_hurt & (chance.random(units) < MARGIN / (top - 1)), 1, top)
    unit = np.repeat(np.arange(units), chance.integers(1, 5, units) if feature == "groups" else 1)
    truth, system = score[unit], "ab"[side]
    names = task * 10 + chance.integers(0, 5, units) * (feature == "many tasks")
    cases = pl.DataFrame(
        {
            "id": [f"{system}{number}" for number in range(len(unit))],
            "task": None if setting.mix == "no tasks" else names[unit].astype(str),
            "group": np.char.add(system, unit.astype(str)) if feature == "groups" else None,
            "length": chance.lognormal(5 + 0.1 * side, 0.5, len(unit)).astype(int),
            "measure_latency": (1 + task[unit])
            * chance.lognormal(0, 0.5, len(unit))
            * (1.2 if is_hurt else 1),
        }
    ).with_columns(
        system=pl.lit(system),
        kind=pl.lit("score"),
        criterion=pl.lit("overall"),
        scale_min=1,
        scale_max=5,
        repeat=0,
    )
    seen = np.minimum(
        truth + (feature == "labels" and side) * (chance.random(len(unit)) < 0.5), 5
    )  # it favours b
    if feature == "missing where bad":
        lost = (chance.random(len(unit)) < 0.01) | (is_hurt & (truth <= 2) & (chance.random(len(unit)) < 0.2))
        seen = np.where(lost, np.nan, seen)
    copies = product(range(3 if feature == "trials" else 1), "xy" if feature == "panel" else "x")
    judged = [
        cases.with_columns(score=pl.Series(seen, nan_to_null=True), trial=trial, judge=pl.lit(judge))
        for trial, judge in copies
    ]
    labels = cases.with_columns(score=truth, sample=pl.lit("random")).sample(
        min(LABELS, units), seed=chance.integers(2**31)
    )
    return pl.concat(judged), labels


def _as_judgments(parts: tuple[pl.DataFrame, ...], *further: str) -> pl.DataFrame:
    rows = pl.concat(parts)
    columns = (
        (pl.col(name) if name in rows else pl.lit(None)).cast(kind).alias(name)
        for name, kind in SCHEMA.items()
    )
    return rows.select(*columns, *further)


def trial(setting: Setting, harmful: bool, chance: np.random.Generator) -> tuple[bool, bool]:
    """Whether the candidate passes, and whether it is called better or worse."""
    judged, labels = zip(*(sample_of(setting, side, harmful, chance) for side in (0, 1)), strict=True)
    is_timed = setting.feature == "latency"
    table = _as_judgments(judged, *["measure_latency"] * is_timed)
    decision, inputs = decided(
        table, setting.rules, _as_judgments(labels) if setting.feature == "labels" else None
    )
    outcome = inputs.ratios[0].shown.outcome if is_timed else inputs.compared[0].comparison.outcome
    return decision.decision == "pass", outcome in ("better", "worse")


def rates(setting: Setting, harmful: bool, trials: int, most: int = 0) -> np.ndarray:
    chance = np.random.default_rng([zlib.crc32(repr(setting).encode()), harmful])
    return shares(lambda: trial(setting, harmful, chance), 0 if harmful else 1, trials, most)


def settings() -> list[Setting]:
    """Every size, shape and mix alone. Each feature meets each shift, and takes the shapes in turn."""
    shifts = product(FEATURES, ("toward easy", "toward hard"))
    featured = (
        Setting(SIZES[-1], SHAPES[place % 3 + 1], mix, feature) for place, (feature, mix) in enumerate(shifts)
    )
    return [*(Setting(*parts) for parts in product(SIZES, SHAPES, MIXES)), *featured]


def measured(setting: Setting) -> dict:
    passes, alarms = rates(setting, False, TRIALS, MOST_TRIALS)
    return {
        "cases": f"{setting.sizes[0]} and {setting.sizes[1]}",
        "shape": setting.shape,
        "tasks": setting.mix,
        "feature": setting.feature,
        "loss passes": rates(setting, True, TRIALS, MOST_TRIALS)[0],
        "harmless is better or worse": alarms,
        "harmless passes": passes,
    }


def unpaired() -> Iterator[dict]:
    os.environ["POLARS_MAX_THREADS"] = "1"  # for the workers, whose tables are small
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        yield from workers.map(measured, settings())

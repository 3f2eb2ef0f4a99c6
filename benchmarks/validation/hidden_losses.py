"""Simulated runs in which a loss of exactly the margin hides, and the same runs with a harmless change."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from benchmarks.validation.crashes import with_crashes
from shinpan.judgments import SCHEMA
from shinpan.suite.schema import Rules

METHODS = ("score", "pairwise", "listwise", "errors", "facts")
FEATURES = (
    *("panel", "cascade", "labels", "length control", "early stopping"),
    *("groups", "tasks", "candidates", "floors", "trials"),
)
# The share of the cases that bear the loss. A verdict loses half its scale at most, so a fifth is its least.
SHARES = {
    "evenly": 0.4,
    "rare drops": 0.1,
    "missing where bad": 0.1,
    "one task": 0.1,
    "large groups": 0.5,
    "longer": 0.4,
    "shorter": 0.4,
    "mostly identical": 0.2,
    "taste for length": 0.4,
    "crashes": 0.1,
    "baseline crashes": 0.4,
}
TOPS = {"score": (1, 5), "errors": (0, 100), "facts": (0, 1)}
MARGIN = 0.1
TASKS = 10
TRIALS = 3
LARGE_GROUP = 19  # cases; one group in twenty is this large, so that those hold half of the cases


@dataclass(frozen=True)
class Setting:
    method: str
    hiding: str
    features: tuple[str, ...] = ()

    @property
    def is_verdict(self) -> bool:
        return self.method in ("pairwise", "listwise")

    @property
    def runs_systems(self) -> bool:
        return "crashes" in self.hiding or "trials" in self.features

    @property
    def share(self) -> float:
        return max(SHARES[self.hiding], 2 * MARGIN if self.is_verdict else 0)

    @property
    def hides_in_the_mean(self) -> bool:
        """One task loses and the others gain as much, which only `each_task` can fail."""
        return self.hiding == "one task" and "tasks" in self.features and "floors" not in self.features

    @property
    def judges(self) -> list[str]:
        return ["first", "second", "third"][: 1 + len({"panel", "cascade"} & set(self.features))]

    @property
    def rules(self) -> Rules:
        keys = {"length control": "length_controlled", "tasks": "each_task"}
        gate = {key: True for feature, key in keys.items() if feature in self.features}
        if "floors" in self.features:  # the floor alone decides, and lies a margin under the baseline's mean
            low, high = TOPS.get(self.method, (0, 1))
            level = 0.5 if self.is_verdict else 0.5 + self.share / 2
            gate |= {"require": "nothing", "min": {"overall": low + (high - low) * (level - MARGIN)}}
        stages = (tuple(self.judges[:-1]), (self.judges[-1],))
        return Rules(
            baseline="a",
            gate=gate,
            cascade={"stages": stages} if "cascade" in self.features else None,
            stop_early="early stopping" in self.features,
        )


class Run:
    """One seeded draw of `size` cases, or groups. Gains are shares of the scale; `b` is the candidate."""

    def __init__(self, setting: Setting, size: int, harmful: bool, chance: np.random.Generator) -> None:
        self.setting, self.harmful, self.chance = setting, harmful, chance
        hiding, features = setting.hiding, setting.features
        sizes = chance.integers(1, 5, size) if "groups" in features else np.ones(size, int)
        if hiding == "large groups":
            sizes = np.where(np.arange(size) < size // 20, LARGE_GROUP, 1)
        self.units = np.repeat(chance.permutation(size), sizes)
        self.count, self.size = len(self.units), size
        self.task = self.units % TASKS
        self.exposed = chance.random(size)[self.units] < setting.share
        if hiding == "one task":
            self.exposed = self.task < round(setting.share * TASKS)
        elif hiding == "large groups":
            self.exposed = np.repeat(sizes, sizes) > 1
        self.identical = ~self.exposed & (hiding == "mostly identical")
        old = chance.integers(200, 800, self.count)
        stretch = {"longer": 3, "shorter": 0.1}.get(hiding, 1)
        self.ratio = chance.lognormal(0.2 * (hiding == "taste for length"), 0.3, self.count)
        new = old * self.ratio * np.where(self.exposed, stretch, 1)
        self.lengths = {"a": old, "b": np.where(self.identical, old, new.round().astype(int))}
        self.truth = self.gains(harmful)
        self.crashed = self.exposed & harmful & (hiding == "crashes")
        if hiding == "baseline crashes":
            self.crashed = chance.random(self.count) < 0.1

    def gains(self, harmful: bool) -> np.ndarray:
        """A fresh draw of each case's gain. A group's cases share theirs."""
        setting, step = self.setting, 0.5 if self.setting.is_verdict else 0.25
        noise, fate = self.chance.random((2, self.size))[:, self.units]
        moves = {"pairwise": 0.25, "listwise": 0.4}.get(setting.method, 0.15)
        gains = np.where(noise < moves, -step, np.where(noise > 1 - moves, step, 0.0))
        if setting.is_verdict:
            lost = self.exposed & (fate < 2 * MARGIN / setting.share) & harmful
            gains = np.where(lost, -0.5, gains)
        else:  # the exposed cases stand at the top of the scale, and can only fall
            drop = np.ceil(MARGIN / setting.share * 4) / 4
            lost = self.exposed & (fate < MARGIN / setting.share / drop) & harmful
            gains = np.where(self.exposed, -drop * lost, gains)
        if setting.hides_in_the_mean and harmful:
            rise = ~self.exposed & (fate < MARGIN / (1 - setting.share) / step)
            gains = np.where(rise, step, gains)
        return np.where(self.identical, 0.0, gains)

    def seen(self, truth: np.ndarray, harmful: bool) -> np.ndarray:
        """A judge is right seven times in ten, and otherwise reads the case afresh."""
        setting = self.setting
        gains = np.where(self.chance.random(self.count) < 0.7, truth, self.gains(harmful))
        if setting.hiding == "taste for length":
            favour = np.clip(np.log(self.ratio), -1, 1)
        else:  # where people label, the judge favours the candidate
            favour = np.full(self.count, 0.25 * ("labels" in setting.features))
        swayed = (self.chance.random(self.count) < np.abs(favour)) & ~self.identical
        if setting.is_verdict:
            return np.where(swayed, np.sign(favour) / 2, gains)
        return np.clip(gains + swayed * np.sign(favour) / 4, -1, 0.5)

    def table(self) -> pl.DataFrame:
        setting, parts = self.setting, []
        other = self.gains(harmful=False) if "candidates" in setting.features else None
        trials = range(TRIALS if "trials" in setting.features else 1)  # they share their case's true gain
        for judge, trial in product(setting.judges, trials):
            gains = {"b": self.seen(self.truth, self.harmful)}
            if other is not None:
                gains["c"] = self.seen(other, harmful=False)
            build = {"pairwise": self.verdicts, "listwise": self.ranks}.get(setting.method, self.scores)
            sure = np.where(self.chance.random(self.count) < 0.3, 0.5, 0.9)
            shared = {"judge": judge, "trial": trial, "confidence": sure}
            parts += [shared | part for part in build(gains, self.fails(judge))]
        crashes = "a" if setting.hiding == "baseline crashes" else "b"
        return with_crashes(self.frame(parts), crashes, np.flatnonzero(self.crashed))

    def labels(self, count: int) -> pl.DataFrame:
        gains, never = {"b": self.truth}, np.zeros((2, self.count), bool)
        if self.setting.is_verdict:
            parts = [self.pair("b") | {"winner": _winners(self.truth)}]
        else:
            parts = self.scores(gains, never)
        sample = self.chance.choice(np.flatnonzero(~self.crashed), count, replace=False).astype(str)
        table = self.frame([part | {"judge": "rater", "sample": "random", "flags": None} for part in parts])
        if self.setting.method == "facts":  # people mark a refusal down
            true_scores = np.concatenate([self.levels(gains)[system] for system in "ab"])
            table = table.with_columns(score=true_scores)
        return table.filter(pl.col("id").is_in(sample))

    def fails(self, judge: str) -> np.ndarray:
        """For the baseline and for the candidate, the cases with no answer. In a panel, one judge fails."""
        if self.setting.hiding != "missing where bad":
            return np.zeros((2, self.count), bool)
        failed = self.chance.random((2, self.count)) < 0.01
        if judge == "first" or "cascade" in self.setting.features:
            failed[1] |= self.exposed & self.harmful & (self.chance.random(self.count) < 0.9)
        return failed & ~self.identical

    def levels(self, gains: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        old = np.where(self.exposed, 1.0, 0.5)
        new = {system: np.clip(old + gain, 0, 1) for system, gain in gains.items()}
        # A gain at the top of the scale shows as a lower score for the baseline.
        return {"a": np.minimum(old, 1 - gains["b"]), **new}

    def scores(self, gains: dict[str, np.ndarray], failed: np.ndarray) -> list[dict]:
        method, parts = self.setting.method, []
        low, high = TOPS[method]
        for system, level in self.levels(gains).items():
            refuses = (level == 0) & (method == "facts" and "floors" not in self.setting.features)
            score = low + (high - low) * np.where(refuses, 1, level)
            parts.append(
                {"kind": "score", "system": system, "scale_min": low, "scale_max": high}
                | {"score": np.where(failed[int(system == "b")], np.nan, score)}
                | {"flags": np.where(refuses, "no_claims", ""), "length": self.length_of(system)}
            )
        return parts

    def verdicts(self, gains: dict[str, np.ndarray], failed: np.ndarray) -> list[dict]:
        """One pair in ten goes to whichever output was shown first."""
        parts = []
        for system, gain in gains.items():
            flips = (self.chance.random(self.count) < 0.1) & ~self.identical
            for order in ("ab", "ba"):
                winner = np.where(flips, order[0], _winners(gain))
                parts.append(
                    self.pair(system)
                    | {
                        "winner": np.where(failed[1], "", winner),
                        "order": np.where(self.identical, "", order),
                    }
                    | {"mode": np.where(self.identical, "identical", "label")}
                )
        return parts

    def ranks(self, gains: dict[str, np.ndarray], failed: np.ndarray) -> list[dict]:
        """The judge has a mild taste for early positions, which decides between equal outputs."""
        systems, parts = ["a", *gains], []
        quality = np.column_stack([np.zeros(self.count), *gains.values()])
        for rotation in range(len(systems)):
            positions = (np.arange(len(systems)) - rotation) % len(systems) + 1
            liking = quality - 0.03 * positions + self.chance.normal(0, 0.05, quality.shape)
            places = (-liking).argsort(axis=1).argsort(axis=1) + 1.0
            places[self.identical, :2] = places[self.identical, :2].mean(axis=1, keepdims=True)
            parts += [
                {"kind": "rank", "system": system, "rotation": rotation, "position": int(positions[column])}
                | {"score": np.where(failed[1], np.nan, places[:, column]), "length": self.length_of(system)}
                for column, system in enumerate(systems)
            ]
        return parts

    def pair(self, system: str) -> dict:
        lengths = {"length_a": self.lengths["a"], "length_b": self.lengths["b"]}
        return {"kind": "verdict", "system_a": "a", "system_b": system, **lengths}

    def length_of(self, system: str) -> np.ndarray:
        return self.lengths.get(system, self.lengths["b"])

    def frame(self, parts: list[dict]) -> pl.DataFrame:
        grouped = self.count > self.size
        shared = {"id": np.arange(self.count), "criterion": "overall", "method": self.setting.method}
        shared |= {"repeat": 0, "task": self.task, "group": self.units if grouped else None}
        columns = {
            name: np.concatenate([np.broadcast_to((shared | part)[name], self.count) for part in parts])
            for name, value in (shared | parts[0]).items()
            if value is not None
        }
        rows = pl.DataFrame(columns, nan_to_null=True).with_columns(pl.col(pl.String).replace("", None))
        return rows.select(
            (pl.col(name) if name in rows else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in SCHEMA.items()
        )


def _winners(gains: np.ndarray) -> np.ndarray:
    return np.array(["a", "tie", "b"])[np.sign(gains).astype(int) + 1]

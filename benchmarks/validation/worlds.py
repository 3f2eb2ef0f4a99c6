"""Simulated judgments whose true difference is known."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from scipy.optimize import brentq

from shinpan.judgments import SCHEMA

KINDS = ("score", "verdict")
SHAPES = ("normal", "skewed", "mostly tied")
MARGIN = {"score": 0.4, "verdict": 0.1}  # the default margin: points on 1 to 5, or win rate


@dataclass(frozen=True)
class World:
    kind: str = "score"
    shape: str = "normal"
    margins: float = 0.0  # the candidate's true gain, in margins

    @property
    def truth(self) -> float:
        """What a comparison's estimate should be."""
        return self.margins * MARGIN[self.kind] + (0.5 if self.kind == "verdict" else 0)

    def draw(
        self, chance: np.random.Generator, cases: int, criteria: int = 1, repeats: int = 1
    ) -> np.ndarray:
        """By criterion, case and repeat: a difference of scores, or a verdict's worth to the candidate."""
        return self.shifted(chance, (criteria, cases, repeats), _shift_for(self))

    def shifted(self, chance: np.random.Generator, size: tuple[int, int, int], shift: float) -> np.ndarray:
        of_case = (*size[:2], 1)
        spread = (
            1 - chance.exponential(size=of_case) if self.shape == "skewed" else chance.normal(size=of_case)
        )
        differs = chance.random(of_case) < (0.25 if self.shape == "mostly tied" else 1)
        seen = differs * np.rint(shift + 0.75 * spread + chance.normal(0, 0.4, size))
        return np.clip(seen, -4, 4) if self.kind == "score" else (np.sign(seen) + 1) / 2

    def table(self, drawn: np.ndarray) -> pl.DataFrame:
        """The judgments table, with `a` as the baseline. A verdict is the same in both orders."""
        criterion, case, repeat = np.indices(drawn.shape).reshape(3, -1)
        rows = pl.DataFrame({"criterion": criterion, "id": case, "repeat": repeat, "value": drawn.ravel()})
        value = pl.col("value")
        if self.kind == "score":
            old = 3 - (value / 2).floor()
            parts = [
                rows.with_columns(system=pl.lit(system), score=score, scale_min=1, scale_max=5)
                for system, score in (("a", old), ("b", old + value))
            ]
        else:
            sides = {"system_a": pl.lit("a"), "system_b": pl.lit("b")}
            winner = value.replace_strict({0.0: "a", 0.5: "tie", 1.0: "b"})
            parts = [rows.with_columns(order=pl.lit(order), winner=winner, **sides) for order in ("ab", "ba")]
        rows = pl.concat(parts).with_columns(kind=pl.lit(self.kind), judge=pl.lit("judge"))
        return rows.select(
            (pl.col(name) if name in rows else pl.lit(None)).cast(dtype).alias(name)
            for name, dtype in SCHEMA.items()
        )


def table_of(**columns) -> pl.DataFrame:
    """A judgments table with these columns. NaN and empty text stand for none."""
    table = pl.DataFrame({"repeat": 0, "criterion": "overall", "judge": "j"} | columns, nan_to_null=True)
    table = table.with_columns(pl.col(pl.String).replace("", None))
    return pl.concat([pl.DataFrame(schema=SCHEMA), table], how="diagonal_relaxed").cast(SCHEMA)


@cache
def _shift_for(world: World) -> float:
    """Rounding and the ends of the scale move the mean, so the shift that gives the truth is searched for."""

    def error(shift: float) -> float:
        return world.shifted(np.random.default_rng(0), (1, 1_000_000, 1), shift).mean() - world.truth

    return brentq(error, -6, 6, xtol=1e-4)

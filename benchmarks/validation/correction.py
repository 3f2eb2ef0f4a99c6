"""A biased judge, with and without people's labels."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from benchmarks.validation.worlds import KINDS, World
from shinpan.analysis.analyse import analyse
from shinpan.analysis.gate import build_tests, decide
from shinpan.analysis.gate_input import gate_input
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules

CASES = 200


def biased_run(kind: str, labels: int, chance: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Equal systems, and a judge that favours the candidate: by 0.3 points, or by a win rate of 0.1."""
    world = World(kind)
    truth = world.draw(chance, CASES)
    if kind == "score":
        judged = np.clip(truth + np.rint(chance.normal(0.3, 0.6, truth.shape)), -4, 4)
    else:
        judged = np.where(chance.random(truth.shape) < 0.2, 1.0, truth)
    people = world.table(truth[:, :labels]).remove(pl.col("order") == "ba")
    return world.table(judged), people.with_columns(sample=pl.lit("random"), order=pl.lit(None, pl.String))


def corrected_rates(kind: str, labels: int, trials: int) -> dict[str, float]:
    chance, truth, found = np.random.default_rng(labels), World(kind).truth, []
    for _ in range(trials):
        judged, people = biased_run(kind, labels, chance)
        result = analyse(judged, Rules(baseline="a"), labels=people).result
        [each] = result.comparisons
        found.append(
            {
                "false wins, judge alone": each.judge_only.interval[0] > truth,
                "false wins": each.outcome == "better",
                "coverage": each.interval[0] <= truth <= each.interval[1],
                "passes": result.decision == "pass",
                "labels saved": each.correction.labels_saved / (labels + each.correction.labels_saved),
            }
        )
    return pl.DataFrame(found).mean().row(0, named=True)


def overruled_rates(labels: int, trials: int) -> dict[str, float]:
    """Equal systems, and a judge that is half a point too harsh on the candidate."""
    chance, world, passes = np.random.default_rng(labels), World(), []
    for _ in range(trials):
        truth = world.draw(chance, CASES)
        judged = world.table(np.clip(truth + np.rint(chance.normal(-0.5, 0.6, truth.shape)), -4, 4))
        people = world.table(truth[:, :labels]).with_columns(sample=pl.lit("random"))
        passes.append([_passes(judged), _passes(judged, people)])
    return dict(zip(("passes, judge alone", "passes"), np.mean(passes, axis=0), strict=True))


def _passes(judged: pl.DataFrame, people: pl.DataFrame | None = None) -> bool:
    inputs = gate_input(judged, Rules(baseline="a"), RunFacts(), Look(), people)
    return decide(build_tests(inputs), inputs).decision == "pass"


def correction() -> Iterator[dict]:
    for kind in KINDS:
        for labels in (20, 40):
            yield {"kind": kind, "labels": labels} | corrected_rates(kind, labels, trials=1000)


def strictness() -> Iterator[dict]:
    """What the rules on missing cases and on labels cost a harmless change."""
    chance, world = np.random.default_rng(0), World()
    for criteria in (1, 4):
        tables = (world.table(world.draw(chance, CASES, criteria)) for _ in range(300))
        holed = (
            each.with_columns(score=pl.when(pl.Series(chance.random(len(each))) >= 0.01).then("score"))
            for each in tables
        )
        yield {"setting": f"1% missing, {criteria} criteria", "passes": np.mean(list(map(_passes, holed)))}
    for name, rate in overruled_rates(labels=60, trials=300).items():
        yield {"setting": f"a harsh judge and 60 labels: {name}", "passes": rate}

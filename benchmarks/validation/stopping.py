"""Early stopping, and the advice on how many cases to add."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import polars as pl

from benchmarks.validation.recorded import judged
from benchmarks.validation.worlds import KINDS, World
from shinpan.analysis.analyse import analyse
from shinpan.result import Result
from shinpan.suite.rules import Rules


def result_of(table: pl.DataFrame, **rules) -> Result:
    return analyse(table, Rules(**{"baseline": "a"} | rules)).result


def stopped_rates(world: World, cases: int, trials: int, margin: float | None = 0.1) -> dict[str, float]:
    chance = np.random.default_rng(cases)
    tables = (world.table(world.draw(chance, cases)) for _ in range(trials))
    results = [result_of(table, stop_early=True, gate={"margin": margin}) for table in tables]
    return {
        "better or worse": np.mean([each.comparisons[0].outcome in ("better", "worse") for each in results]),
        "fails": np.mean([each.decision == "fail" for each in results]),
        "cases used": np.mean([each.cases.judged / cases for each in results]),
    }


def stopping() -> Iterator[dict]:
    for kind in KINDS:
        for margins, cases, margin in ((0, 400, 0.1), (0, 400, None), (-2, 400, 0.1), (-2, 800, 0.1)):
            setting = {"kind": kind, "gain in margins": margins, "cases": cases, "margin": str(margin)}
            yield setting | stopped_rates(
                World(kind, margins=margins), cases, 200 if margins else 600, margin
            )


def recorded_comparisons() -> Iterator[tuple[str, str, pl.DataFrame]]:
    """Each one's set, baseline and judgments."""
    elyza = judged("elyza-tasks-100", where=[("run", "0")], pair_by="question", judges=["gpt-5.1-2025-11-13"])
    for pair in combinations(elyza["system"].unique().sort(), 2):
        yield "ELYZA-tasks-100, 100 cases", pair[0], elyza.filter(pl.col("system").is_in(pair))
    mt_bench = judged("position-bias", "mtbench_")
    for rows in mt_bench.sort("judge", "system_b").partition_by("judge", "system_b"):
        yield "MT-Bench, 80 cases", rows["system_a"][0], rows
    pooled = mt_bench.with_columns(third=pl.col("system_b").rank("dense") % 3, system_b=pl.lit("others"))
    for rows in pooled.sort("judge", "third").partition_by("judge", "third"):
        yield "MT-Bench, ten candidates as one, 800 cases", rows["system_a"][0], rows
    for rows in (
        judged("llmbar").filter(pl.len().over("judge") == 2 * 885).sort("judge").partition_by("judge")
    ):
        yield "LLMBar, side a against b, 885 cases", "a", rows


def replays() -> Iterator[dict]:
    found = []
    for name, baseline, table in recorded_comparisons():
        whole = result_of(table, baseline=baseline)
        for seed in range(2 if whole.cases.total < 800 else 10):
            early = result_of(table, baseline=baseline, stop_early=True, seed=seed)
            used = early.cases.judged / whole.cases.judged
            same = early.decision == whole.decision
            found.append({"set": name, "same decision": same, "calls used": used})
    figures = pl.len().alias("replays"), pl.col("same decision", "calls used").mean()
    found = pl.DataFrame(found)
    yield from found.group_by("set", maintain_order=True).agg(figures).iter_rows(named=True)
    yield {"set": "All"} | found.select(figures).row(0, named=True)


def settled_rates(kind: str, criteria: int, trials: int) -> dict[str, float]:
    """Runs of 30 to 80 cases with a true gain of -1.5 to 0.5 margins, until `trials` were inconclusive."""
    chance, settled = np.random.default_rng(criteria), []
    while len(settled) < trials:
        world = World(kind, margins=float(chance.choice(np.arange(-1.5, 0.75, 0.25))))
        worlds = [world, *[World(kind)] * (criteria - 1)]
        cases = int(chance.integers(30, 81))
        first = np.concatenate([each.draw(chance, cases) for each in worlds])
        result = result_of(world.table(first))
        if result.decision == "inconclusive":
            count = next((need.count for need in result.needs if need.add == "cases"), 0)
            more = np.concatenate([each.draw(chance, count) for each in worlds])
            later = result_of(world.table(np.concatenate([first, more], axis=1)))
            settled.append({"settled": later.decision != "inconclusive", "median cases added": count})
    figures = pl.col("settled").mean(), pl.col("median cases added").median().cast(int)
    return pl.DataFrame(settled).select(figures).row(0, named=True)


def advice() -> Iterator[dict]:
    for kind, criteria in (("score", 1), ("score", 4), ("verdict", 1)):
        yield {"kind": kind, "criteria": criteria} | settled_rates(kind, criteria, trials=300)

"""Early stopping: what it saves, and how often it changes a decision."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.validation.faults_in_runs import answer, in_a_folder, run
from benchmarks.validation.faults_in_tables import scores
from benchmarks.validation.recorded import judged
from benchmarks.validation.scope import Scope, share_of
from benchmarks.validation.suites import Suite
from benchmarks.validation.worlds import KINDS, World
from shinpan.analysis.analyse import analyse
from shinpan.result import Result
from shinpan.suite.schema import Rules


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


def _ending_settings() -> Iterator[tuple[str, Suite]]:
    changes = {"harmless": 0, "half a margin": 0.5, "a margin": 1, "a clear loss": 2.5}
    for kind, tasks in (("scores", 0), ("scores", 5), ("verdicts", 0)):
        for margin, is_written in (("no margin written", False), ("a written margin", True)):
            name = f"{kind}{', five tasks' * bool(tasks)}, {margin}"
            suite = Suite(kind, 200, tasks=tasks, margin_is_written=is_written)
            yield from ((f"{name}, {change}", replace(suite, loss=loss)) for change, loss in changes.items())
            if tasks:
                yield f"{name}, one collapses", replace(suite, collapse=2.5)


def endings(scope: Scope) -> Iterator[dict]:
    """Whether runs of 200 cases that may stop early end as they would have in full."""
    for name, world in _ending_settings():
        if scope.holds(name):
            suites = [replace(world, seed=seed) for seed in scope.seeds(name, 300)]
            pairs = [(each.result().decision, each.result(stop_early=True)) for each in suites]
            yield {
                "setting": name,
                "runs": len(pairs),
                "same ending": np.mean([early.decision == whole for whole, early in pairs]),
                "passes only early": np.mean([early.decision == "pass" != whole for whole, early in pairs]),
                "passes": share_of("pass", (early.decision for _, early in pairs)),
                "fails": share_of("fail", (early.decision for _, early in pairs)),
                "cases used": np.mean([early.cases.judged / world.cases for _, early in pairs]),
            }


@in_a_folder
def _calls_for(loss: float, tasks: int, seed: int, folder: Path) -> tuple[int, str | None]:
    def system(qualities: np.ndarray, name: str) -> Callable[[dict], str]:
        return lambda case: answer(qualities[int(case["id"])], f"{case['id']}{name}")

    old, new = scores(np.random.default_rng(seed), 200, -loss)
    rows = [
        {"id": each, "input": f"Question {each}?"} | ({"task": f"task {each % tasks}"} if tasks else {})
        for each in range(200)
    ]
    systems = {"old": system(old, "a"), "new": system(new, "b")}
    result = run(folder, rows, systems=systems, stop_early=True, gate=None)
    return result.usage.calls + result.usage.system_calls, result.decision


def calls(scope: Scope) -> Iterator[dict]:
    """What a clear loss on 200 cases costs a run that makes its own outputs. In full it takes 800 calls."""
    for loss, tasks in product((1, 2), (0, 5)):
        if scope.holds(name := f"a loss of {loss} on 1 to 5{', five tasks' * bool(tasks)}"):
            spent, decisions = zip(
                *(_calls_for(loss, tasks, seed) for seed in scope.seeds(name, 50)), strict=True
            )
            yield {
                "setting": name,
                "runs": len(spent),
                "fails": share_of("fail", decisions),
                "at most 120 calls": np.mean(np.array(spent) <= 120),
                "most calls": max(spent),
            }

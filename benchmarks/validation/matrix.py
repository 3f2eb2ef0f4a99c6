"""The hunt for false passes: every pair of method, feature and way of hiding a loss, run both ways."""

import os
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import combinations, product
from multiprocessing import get_context

import numpy as np

from benchmarks.validation.hidden_losses import FEATURES, METHODS, SHARES, Run, Setting
from benchmarks.validation.scope import Scope
from shinpan.analysis.analyse import prepare_gate
from shinpan.analysis.gate import GateDecision, build_tests, decide
from shinpan.analysis.gate_input import GateInput
from shinpan.judgments import Judgments
from shinpan.run_record import RunFacts
from shinpan.suite.schema import Rules

SMALL, LARGE = 40, 300  # cases, or groups
LABELS = {SMALL: 20, LARGE: 40}
TRIALS, MOST_TRIALS = 100, 1000


def is_possible(setting: Setting) -> bool:
    """Not what shinpan refuses, nor what no method can get right: a bias that nothing corrects."""
    features = set(setting.features)
    if "labels" in features and features & {"early stopping", "length control"}:
        return False
    corrects_length = "labels" in features or ("length control" in features and "floors" not in features)
    return setting.hiding != "taste for length" or corrects_length


def pairs_in(setting: Setting) -> set[tuple[str, str]]:
    return set(combinations((setting.method, setting.hiding, *setting.features), 2))


def every_setting() -> list[Setting]:
    """With two features at most, since each further one is another chance to block a pass by accident."""
    features = [*combinations(FEATURES, 2), *combinations(FEATURES, 1), ()]
    return list(filter(is_possible, (Setting(*parts) for parts in product(METHODS, SHARES, features))))


def covering_settings() -> list[Setting]:
    """Few settings that between them hold every pair, chosen greedily, those of recorded outputs first."""
    pairs = {setting: pairs_in(setting) for setting in every_setting()}
    chosen = []
    for pool in ([each for each in pairs if not each.runs_systems], list(pairs)):
        left = set().union(*map(pairs.get, pool)).difference(*map(pairs.get, chosen))
        while left:
            chosen.append(max(pool, key=lambda each: (len(pairs[each] & left), -len(each.features))))
            left -= pairs[chosen[-1]]
    return chosen


def decided(
    table: Judgments, rules: Rules, labels: Judgments | None = None
) -> tuple[GateDecision, GateInput]:
    """These are `analyse`'s steps, without the words and the tables that it adds."""
    inputs = prepare_gate(table, rules, RunFacts(), labels).inputs
    return decide(build_tests(inputs), inputs), inputs


def trial(setting: Setting, size: int, harmful: bool, chance: np.random.Generator) -> tuple[bool, bool]:
    """Whether the candidate passes, and whether it is called better or worse."""
    run = Run(setting, size, harmful, chance)
    table = run.table()
    labels = run.labels(LABELS[size]) if "labels" in setting.features else None
    decision, inputs = decided(table, setting.rules, labels)
    outcome = next(each.comparison.outcome for each in inputs.compared if each.sample.system == "b")
    return decision.candidates["b"] == "pass", outcome in ("better", "worse")


def shares(run: Callable[[], tuple[bool, ...]], watched: int, trials: int, most: int) -> np.ndarray:
    """The share of each of `run`'s answers. The `watched` one's is measured further while it is near 5%."""
    found = [run() for _ in range(trials)]
    while len(found) < most and _may_be_over(np.mean(found, axis=0)[watched], len(found)):
        found += [run() for _ in range(trials)]
    return np.mean(found, axis=0)


def _may_be_over(rate: float, trials: int) -> bool:
    return rate + 1.3 * np.sqrt(rate / trials) > 0.065


def rates(setting: Setting, size: int, harmful: bool, trials: int, most: int = 0) -> np.ndarray:
    """The shares of `trial`'s two answers, watching the wrong one."""
    chance = np.random.default_rng([zlib.crc32(repr(setting).encode()), size, harmful])
    return shares(lambda: trial(setting, size, harmful, chance), 0 if harmful else 1, trials, most)


def sizes_of(setting: Setting) -> tuple[int, ...]:
    """Four cases in a task cannot show its loss, and two large groups are too few to be a sample."""
    too_thin = setting.hides_in_the_mean or setting.hiding == "large groups"
    return (LARGE,) if too_thin or "early stopping" in setting.features else (SMALL, LARGE)


def measured(setting: Setting, runs: int | None) -> dict:
    trials = (runs, runs) if runs else (TRIALS, MOST_TRIALS)
    passes, alarms = rates(setting, LARGE, False, *trials)
    return {
        "method": setting.method,
        "features": ", ".join(setting.features),
        "the loss hides": setting.hiding,
        "loss passes": max(rates(setting, size, True, *trials)[0] for size in sizes_of(setting)),
        "harmless is better or worse": alarms,
        "harmless passes": passes,
    }


def matrix(scope: Scope) -> Iterator[dict]:
    os.environ["POLARS_MAX_THREADS"] = "1"  # for the workers, whose tables are small
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as workers:
        settings = [each for each in covering_settings() if scope.holds(repr(each))]
        yield from workers.map(partial(measured, runs=scope.runs), settings)

"""False alarms, coverage and power of the gate."""

from collections.abc import Iterator
from copy import copy

import numpy as np

from benchmarks.validation.worlds import KINDS, SHAPES, World
from shinpan.analysis.gate import build_tests, decide
from shinpan.analysis.gate_input import GateInput, gate_input
from shinpan.analysis.margins import compare
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules

SIZES = ((10, 1), (10, 10), (20, 3), (30, 1), (30, 10), (100, 3), (500, 1))  # cases, repeats
_BATCH = 200


def runs(world: World, cases: int, repeats: int, trials: int) -> Iterator[GateInput]:
    """Each trial is a criterion of a large run, which is far quicker than a run for each."""
    chance = np.random.default_rng([cases, repeats])
    for _ in range(trials // _BATCH):
        table = world.table(world.draw(chance, cases, _BATCH, repeats))
        yield gate_input(table, Rules(baseline="a"), RunFacts(), Look())


def gated(inputs: GateInput, criteria: int) -> Iterator[GateInput]:
    """The trials as runs of so many criteria each."""
    samples = [test.sample for test in inputs.gated]
    for start in range(0, len(samples), criteria):
        compared = compare(samples[start : start + criteria], inputs.rules, inputs.look, {}, {})
        part = copy(inputs)  # with all that has been worked out of the large run
        vars(part).update(table=inputs.table.head(2), compared=compared, score_samples=[])
        yield part


def rates(kind: str, shape: str, cases: int, repeats: int, trials: int) -> dict[str, float]:
    harmless, harmful = World(kind, shape), World(kind, shape, margins=-1)
    outcomes, of_four, of_loss, covered = [], [], [], {harmless: [], harmful: []}
    for world, count in ((harmless, trials), (harmful, trials // 2)):
        for inputs in runs(world, cases, repeats, count):
            intervals = (test.comparison.interval for test in inputs.gated)
            covered[world] += [low <= world.truth <= high for low, high in intervals]
            if world is harmful:
                of_loss += [decide(build_tests(each), each).decision for each in gated(inputs, 1)]
            else:
                outcomes += [each.compared[0].comparison.outcome for each in gated(inputs, 1)]
                of_four += [decide(build_tests(each), each).decision for each in gated(inputs, 4)]
    return {
        "false alarm": np.isin(outcomes, ["better", "worse"]).mean(),
        "coverage": min(map(np.mean, covered.values())),
        "harmless fails": of_four.count("fail") / len(of_four),
        "loss passes": of_loss.count("pass") / len(of_loss),
        "harmless passes": of_four.count("pass") / len(of_four),
        "loss fails": of_loss.count("fail") / len(of_loss),
    }


def gate() -> Iterator[dict]:
    for kind in KINDS:
        for shape in SHAPES:
            for cases, repeats in SIZES:
                setting = {"kind": kind, "differences": shape, "cases": cases, "repeats": repeats}
                yield setting | rates(kind, shape, cases, repeats, trials=4000)

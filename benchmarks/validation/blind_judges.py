"""Whole runs with simulated judges: how often a blind one gives a pass, and a capable one is called blind."""

import json
import random
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from tempfile import TemporaryDirectory

import polars as pl

import shinpan
from benchmarks.validation.recorded import judged, public
from benchmarks.validation.scope import Scope
from shinpan.analysis.gate_input import gate_input
from shinpan.analysis.judge_skill import judge_skills
from shinpan.analysis.samples import samples_of
from shinpan.data.judgments import read_judgments
from shinpan.judgments import Judgments
from shinpan.result import Result
from shinpan.run_record import RunFacts
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules
from shinpan.testing import assert_case
from tests.support.judge_server import fill

# A judge's mind: from the true qualities of the outputs that it is shown, to its score or its winner.
Mind = Callable[[list[float], random.Random], object]

NOISE = 0.52  # once scores are rounded, this gives differences an SD of about 0.83
SPOILED = "30 February"  # in every output that a function judge is given as a control
# With these, a run passes unless its judge is doubted, so all that stops a blind judge is the test of it.
WIDE_OPEN = {"margin": 1, "min_consistency": 0}


def _score(seen: list[float], chance: random.Random) -> int:
    return min(max(round(chance.gauss(seen[0], NOISE)), 1), 5)


def _yes_or_no(seen: list[float], chance: random.Random) -> int:
    return int((seen[0] > 3) != (chance.random() < 0.03))


def _winner(seen: list[float], chance: random.Random) -> str:
    lead = chance.gauss(seen[0] - seen[1], 0.5)
    return "tie" if abs(lead) < 0.5 else "A" if lead > 0 else "B"


@dataclass(frozen=True)
class World:
    """A judge, and a harmless change. `quality` draws each output's own."""

    mind: Mind
    method: str = "score"
    scale: tuple[int, int] = (1, 5)
    quality: Callable[[random.Random], float] = lambda chance: 4
    unspoiled: float = 0.0  # the share of controls that came out no worse than their originals
    is_random: bool = True


BLIND = {
    "always 5": World(lambda *_: 5, is_random=False),
    "always 1": World(lambda *_: 1, is_random=False),
    "always a tie": World(lambda *_: "tie", "pairwise", is_random=False),
    "always the first position": World(lambda *_: "A", "pairwise", is_random=False),
    "4 or 5 at random": World(lambda _, chance: chance.randint(4, 5)),
    "1 to 5 at random": World(lambda _, chance: chance.randint(1, 5)),
    "yes 85% of the time": World(lambda _, chance: int(chance.random() < 0.85), scale=(0, 1)),
    "a winner at random": World(lambda _, chance: chance.choice("AB"), "pairwise"),
}
# Quality does not follow the case in these, so a run's own judgments seldom spare it the controls.
CAPABLE = {
    "1 to 5": World(_score),
    "yes or no, 85% good": World(
        _yes_or_no, scale=(0, 1), quality=lambda chance: 1 + 4 * (chance.random() < 0.85)
    ),
    "pairwise": World(_winner, "pairwise"),
}


def judge_of(world: World, seed: object) -> Callable:
    async def answer(request):
        outputs = re.findall(r"<(output\w*)>\n(.*?)\n</\1>", request.case_text, re.DOTALL)
        answered = world.mind(
            [_quality(text, world, seed) for _, text in outputs], _chance(seed, request.case_text)
        )
        return fill(json.loads(request.schema), score=answered, winner=answered)

    return answer


def _quality(output: str, world: World, seed: object) -> float:
    is_spoiled = SPOILED in output and _chance(seed, "spoils", output).random() >= world.unspoiled
    return 1.5 if is_spoiled else world.quality(_chance(seed, re.search(r"\w+_\d+", output)[0]))


def _chance(*parts: object) -> random.Random:
    return random.Random(repr(parts))


def run(world: World, seed: object, gate: dict, cases: int = 50) -> Result:
    suite = {
        "data": [{"input": f"Question {n}", "old": f"old_{n}", "new": f"new_{n}"} for n in range(cases)],
        "systems": ["old", "new"],
        "baseline": "old",
        "method": world.method,
        "criteria": [{"name": "quality", "description": "It is good.", "scale": world.scale}],
        "reasons": False,
        "gate": gate,
    }
    with TemporaryDirectory() as store:
        return shinpan.run(suite, judge=judge_of(world, seed), store=store)


def passes_alone(world: World, seed: object) -> bool:
    """Say whether `assert_case` passes one output, where any score but the worst would do."""
    criterion = {"description": "It is good.", "scale": world.scale}
    with TemporaryDirectory() as store:
        try:
            assert_case("new_0", criterion, min=world.scale[0] + 1, judge=judge_of(world, seed), store=store)
        except AssertionError:
            return False
    return True


def blind_passes(name: str, runs: int, cases: int = 50) -> float:
    return sum(run(BLIND[name], (name, n), WIDE_OPEN, cases).decision == "pass" for n in range(runs)) / runs


def called_blind(world: World, runs: int, cases: int = 50) -> float:
    results = (run(world, n, WIDE_OPEN, cases) for n in range(runs))
    return sum(any(each.shown_by is None for each in result.judge_skill) for result in results) / runs


def blind_judges(scope: Scope) -> Iterator[dict]:
    for name in filter(scope.holds, BLIND):
        world = BLIND[name]
        count = (scope.runs or 300) if world.is_random else 3
        alone = (passes_alone(world, (name, n)) for n in range(count))
        yield {
            "blind judge": name,
            "runs": count,
            "passes": blind_passes(name, count),
            "passes one case": sum(alone) / count if world.method == "score" else "",
        }


def capable_judges(scope: Scope) -> Iterator[dict]:
    for name in filter(scope.holds, CAPABLE):
        world, runs = CAPABLE[name], scope.runs or 300
        yield {
            "capable judge": name,
            "runs": runs,
            "called blind": called_blind(world, runs),
            "where 1 control in 10 is not spoiled": called_blind(replace(world, unspoiled=0.1), runs),
        }


def _recorded_scores() -> Iterator[tuple[str, pl.DataFrame, tuple[int, int]]]:
    for name, scale in (("elyza-tasks-100", (1, 5)), ("ja-mt-bench", (1, 10))):
        cases, scores = (
            pl.read_ndjson(public(name, file), infer_schema_length=None) for file in ("cases", "verdicts")
        )
        system = pl.concat_str("system", "run") if "run" in cases else pl.col("system")
        rows = scores.join(cases, on="id").select(
            "judge", "score", id="question", system=system, hash=pl.col("output").hash().cast(pl.String)
        )
        yield name, rows.unique(["judge", "id", "system"], keep="first", maintain_order=True), scale


def _recorded_pairs() -> Iterator[tuple[str, Judgments, str, str]]:
    """Yield each judge's judgments of two systems, under the name of their data set."""
    for name, rows, scale in _recorded_scores():
        for of_judge in rows.partition_by("judge"):
            for old, new in pairwise(of_judge["system"].unique().sort()):
                table = read_judgments(of_judge.filter(pl.col("system").is_in([old, new])), scale=scale).table
                yield name, table, old, new
    for name, prefix in (("ja-vicuna", ""), ("position-bias", "mtbench_")):
        table = judged(name, prefix).with_columns(hash=pl.concat_str("id", "order"))
        for (_, old, new), part in table.partition_by("judge", "system_a", "system_b", as_dict=True).items():
            yield name, part, old, new


def recorded_skill() -> Iterator[dict]:
    """How often real judges' own judgments of two systems spare them the controls."""
    shown: dict[tuple[str, str], list[bool]] = {}
    for name, table, old, new in _recorded_pairs():
        inputs = gate_input(table, Rules(baseline=old), RunFacts(controls=()), Look())
        samples = samples_of(inputs.pairs, inputs.quantities, 0)
        for skill in judge_skills(new, samples, [], inputs):
            shown.setdefault((name, skill.judge), []).append(skill.shown_by is not None)
    for (name, judge), each in shown.items():
        yield {"data": name, "judge": judge, "pairs of systems": len(each), "need no controls": sum(each)}

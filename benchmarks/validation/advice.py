"""Whether an inconclusive result is settled by doing the first thing that it asks for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median_low

from benchmarks.validation.scope import Scope
from benchmarks.validation.suites import Suite
from shinpan.result import Need

ANY_LOSS = (-0.5, 0, 0, 0, 0.5, 1, 1.5)  # in margins; the runs take these in turn
_DRAWS = 10  # at most, for each inconclusive result that is wanted
WORLDS = {
    "40 scores": (Suite(cases=40), ANY_LOSS),
    "40 scores, harmless": (Suite(cases=40), (0,)),
    "40 scores, four criteria": (Suite(cases=40, criteria=4), ANY_LOSS),
    "40 scores, a written margin": (Suite(cases=40, margin_is_written=True), ANY_LOSS),
    "30 scores of systems that sample": (Suite(cases=30, samples=True), ANY_LOSS),
    "20 scores": (Suite(cases=20), ANY_LOSS),
    "200 scores with 25 labels": (Suite(cases=200, labels=25), ANY_LOSS),
    "60 yes/no": (Suite("yes/no", 60), ANY_LOSS),
    "60 verdicts": (Suite("verdicts", 60), ANY_LOSS),
    "60 scores with 4 missing": (Suite(cases=60, one_sided_gaps=1 / 15), (0,)),
    "200 pairs: 68 wins, 88 losses, 36 ties and 8 missing": (
        Suite("verdicts", 200, shared_gaps=1 / 25, tally=(68, 88, 36)),
        (0.52,),
    ),
}


def followed(suite: Suite, need: Need) -> Suite:
    """Further cases have the same share of labels as the first had."""
    if need.missing:
        suite = replace(suite, one_sided_gaps=0.0, shared_gaps=0.0)
    if need.add == "missing":
        return suite
    grown = replace(suite, **{need.add: getattr(suite, need.add) + need.count})
    return replace(grown, labels=round(grown.labels * grown.cases / suite.cases))


def settled_rates(name: str, scope: Scope) -> dict:
    (world, losses), wanted = WORLDS[name], len(scope.seeds(name, 300))
    inconclusive, needs, settled = 0, [], []
    for run, seed in enumerate(scope.seeds(name, 300, _DRAWS)):
        suite = replace(world, seed=seed, loss=losses[run % len(losses)])
        result = suite.result()
        inconclusive += result.decision == "inconclusive"
        if result.decision == "inconclusive" and result.needs:
            needs.append(result.needs[0])
            settled.append(followed(suite, needs[-1]).result().decision in ("pass", "fail"))
        if inconclusive == wanted:
            break
    asked = [
        f"{add} in {times} (median {median_low(need.count for need in needs if need.add == add)})"
        for add, times in Counter(need.add for need in needs).most_common()
    ]
    return {
        "inconclusive": inconclusive,
        "with no need": inconclusive - len(needs),
        "settled, of the rest": sum(settled) / len(settled) if settled else "",
        "asked for": ", ".join(asked),
    }


def advice(scope: Scope) -> Iterator[dict]:
    yield from ({"setting": name} | settled_rates(name, scope) for name in WORLDS if scope.holds(name))

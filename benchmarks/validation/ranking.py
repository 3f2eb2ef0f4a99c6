"""Rankings: how often the true best is lost, and a wrong one is named."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np
import polars as pl

from benchmarks.validation.recorded import public
from benchmarks.validation.worlds import table_of
from shinpan.analysis.analyse import analyse
from shinpan.data.judgments import read_judgments
from shinpan.result import Result
from shinpan.suite.schema import Rules

DESIGNS = (
    "scores",
    "rare drops",
    "groups",
    "missing where bad",
    "labels",
    "unpaired",
    "pairs",
    "arena",
    "ranks",
    "rotations",
)


def drawn(design: str, losses: list[float], cases: int, chance) -> tuple[pl.DataFrame, pl.DataFrame | None]:
    """Judgments and labels. `losses` are each system's, in margins: 0.4 points, or a win rate of 40%."""
    loss, names = np.array(losses), np.array([f"s{place}" for place in range(len(losses))])
    case, system = (each.ravel() for each in np.indices((cases, len(loss))))
    if design in ("pairs", "arena", "ranks", "rotations"):
        return _compared(design, np.log((0.5 - 0.1 * loss) / (0.5 + 0.1 * loss)), names, cases, chance), None
    unit = case // 5 if design == "groups" else case
    noise = chance.normal(0, 0.6, (cases, len(loss)))[unit, system] + chance.normal(0, 0.3, cases)[case]
    scores = (3.5 + noise).clip(2, 5) - 0.4 * loss[system]
    if design == "rare drops":
        scores = np.where(chance.random(len(case)) < 0.1 * loss[system] + 0.02, 1.0, 5.0)
    ids = (case * len(loss) + system if design == "unpaired" else case).astype(str)
    table = table_of(
        id=ids, system=names[system], score=scores.clip(1, 5), kind="score", scale_min=1, scale_max=5
    )
    if design == "groups":
        return table.with_columns(group=pl.Series(unit.astype(str))), None
    if design == "missing where bad":
        is_lost = (loss[system] > 0) & (noise < -1.0)
        return table.with_columns(score=pl.when(pl.Series(~is_lost)).then("score")), None
    if design == "labels":  # the judge sees no loss, and people do
        labels = table.filter(pl.Series(case < 60)).with_columns(sample=pl.lit("random"))
        return table.with_columns((pl.col("score") + 0.4 * pl.Series(loss[system])).clip(1, 5)), labels
    return table, None


def _compared(design: str, strengths, names, cases: int, chance) -> pl.DataFrame:
    """Gumbel noise makes the Bradley-Terry model hold exactly."""
    merit = strengths + chance.gumbel(size=(cases, len(names)))
    if design == "rotations":
        return _in_rotations(merit, names)
    if design == "ranks":
        case, system = (each.ravel() for each in np.indices(merit.shape))
        places = (-merit).argsort().argsort().ravel() + 1
        scale = {"scale_min": 1, "scale_max": len(names)}
        return table_of(id=case.astype(str), system=names[system], score=places, kind="rank", **scale)
    pairs = np.array(list(combinations(range(len(names)), 2)))
    case, pair = (each.ravel() for each in np.indices((cases, len(pairs))))
    a, b = pairs[pair].T
    winner = np.where(merit[case, b] > merit[case, a], "b", "a")
    table = table_of(id=case.astype(str), system_a=names[a], system_b=names[b], winner=winner, kind="verdict")
    return table.filter(pl.Series(chance.random(len(table)) < 0.3)) if design == "arena" else table


def _in_rotations(merit, names) -> pl.DataFrame:
    """Ranks from a judge that sees merit coarsely, and breaks ties for what it is shown first."""
    count = len(names)
    case, rotation, system = np.indices((len(merit), count, count))
    position = (system - rotation) % count
    places = (position / count - np.floor(merit[case, system])).argsort().argsort() + 1
    columns = {
        "id": case.astype(str),
        "system": names[system],
        "score": places,
        "rotation": rotation,
        "position": position + 1,
    }
    return table_of(
        **{name: each.ravel() for name, each in columns.items()}, kind="rank", scale_min=1, scale_max=count
    )


def ranked(design: str, losses: list[float], cases: int, chance, *, stop_early: bool) -> Result:
    table, labels = drawn(design, losses, cases, chance)
    return analyse(table, Rules(stop_early=stop_early, paired=design != "unpaired"), labels=labels).result


def design_rates(design: str, *, stop_early: bool, trials: int) -> dict[str, float]:
    chance = np.random.default_rng(DESIGNS.index(design))
    equal, behind = (
        [ranked(design, losses, 300, chance, stop_early=stop_early) for _ in range(trials)]
        for losses in ([0] * 5, [0, 1, 1, 1, 1])
    )
    return {
        "an equal one is ruled out": np.mean(
            [not row.could_be_best for each in equal for row in each.ranking]
        ),
        "equal ones are settled": np.mean([each.ranked_on.settled for each in equal]),
        "a wrong one is settled on": np.mean(
            [each.ranked_on.settled and each.best != "s0" for each in behind]
        ),
        "the best is settled on": np.mean([each.ranked_on.settled and each.best == "s0" for each in behind]),
    }


@cache
def alpaca_scores() -> pl.DataFrame:
    return read_judgments(public("alpaca-eval", "scores"), scale=(0, 1)).table.with_columns(
        task=pl.lit(None, pl.String)
    )


def alpaca_rates(trials: int) -> dict[str, float]:
    table, chance, found = alpaca_scores(), np.random.default_rng(0), []
    means = dict(table.group_by("system").agg(pl.col("score").mean()).rows())
    for seed in range(trials):
        systems = chance.choice(sorted(means), 10, replace=False).tolist()
        own, top = table.filter(pl.col("system").is_in(systems)), max(means[each] for each in systems)
        result = analyse(own, Rules(stop_early=True, gate={"margin": 0.02}, seed=seed)).result
        kept = [means[each.system] for each in result.ranking if each.could_be_best]
        found.append(
            {
                "the best is kept": top in kept,
                "`best` is within the margin": top - means[result.best] <= 0.02,
                "all 0.1 behind are ruled out": top - min(kept) < 0.1,
                "calls used": sum(each.n for each in result.ranking) / len(own),
            }
        )
    return pl.DataFrame(found).mean().row(0, named=True)


def equal_rates(trials: int, *, stop_early: bool) -> dict[str, float]:
    """Ten of AlpacaEval's systems, made equal by shuffling their scores within each case."""
    table, chance, ruled_out = alpaca_scores(), np.random.default_rng(1), []
    for seed in range(trials):
        systems = chance.choice(table["system"].unique().sort(), 10, replace=False).tolist()
        own = table.filter(pl.col("system").is_in(systems)).sort("id", "system")
        own = own.with_columns(own.sort("id", pl.lit(pl.Series(chance.random(len(own)))))["score"])
        result = analyse(own, Rules(stop_early=stop_early, gate={"margin": 0.02}, seed=seed)).result
        ruled_out += [not each.could_be_best for each in result.ranking]
    return {"stop_early": stop_early, "an equal one is ruled out": np.mean(ruled_out)}


def ranking() -> Iterator[dict]:
    for design in DESIGNS:
        for stop_early in (False, True) if design != "labels" else (False,):
            yield {"design": design, "stop_early": stop_early} | design_rates(
                design, stop_early=stop_early, trials=100
            )


def alpaca() -> Iterator[dict]:
    yield alpaca_rates(200)


def ten_equal() -> Iterator[dict]:
    return (equal_rates(100, stop_early=each) for each in (False, True))

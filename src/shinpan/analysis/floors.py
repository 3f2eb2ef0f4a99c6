"""Floors: each system's mean, or its win rate, beside the `min` that it must reach."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from shinpan.analysis.comparisons import Contest, position_decides
from shinpan.analysis.measures import Measure
from shinpan.analysis.no_claims import no_claim_criterion
from shinpan.analysis.readings import Reading, estimate_of
from shinpan.result import Estimate
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules


@dataclass(frozen=True)
class Floor:
    reading: Reading  # with a row for every case that any system has one for
    bound: float
    look: Look
    claims_nothing: Sequence[int] = ()  # the cases whose output `facts` found no claim in

    @property
    def tested(self) -> Estimate | None:
        best = self.reading.best
        return estimate_of(best, self.look, self.reading.measure.scale) if best else None

    @property
    def clearance(self) -> tuple[float, float]:
        """The interval as distances on the good side of the bound, the worst first."""
        measure, tested = self.reading.measure, self.tested
        first, second = (
            measure.sign * (end - self.bound) for end in (tested and tested.interval) or measure.scale
        )
        return min(first, second), max(first, second)

    @property
    def is_met(self) -> bool:
        return self.clearance[0] >= 0

    @property
    def is_missed(self) -> bool:
        return self.clearance[1] < 0

    @property
    def worst_case(self) -> "Floor | None":
        return replace(self, reading=worst) if (worst := self.reading.worst_case) else None

    @property
    def of_claims(self) -> "Floor":
        """Without the outputs that have full marks only because they claim nothing."""
        cases = self.reading.cases.filter(~pl.col("id").is_in(self.claims_nothing))
        return Floor(replace(self.reading, cases=cases), self.bound, self.look)


def floors_of(
    levels: Sequence[Reading],
    compared: Sequence[Contest],
    scores: pl.DataFrame,
    measures: Sequence[Measure],
    rules: Rules,
    look: Look,
) -> list[Floor]:
    """A score goes before a verdict of its name."""
    own = {(level.system, level.measure.criterion): level for level in levels}
    scored = [each for each in measures if each.kind == "score" and each.criterion in rules.gate.min]
    floors = []
    for system in held_systems([level.system for level in levels], rules.baseline):
        for measure in scored:
            reading = own.get((system, measure.criterion)) or Reading(
                system, measure, None, scores.clear(), rules.seed
            )
            silent = own.get((system, no_claim_criterion(measure.criterion)))
            ids = silent.cases.filter(pl.col("value") >= 0.5)["id"].to_list() if silent else []
            floors.append(
                Floor(_with_absent_cases(reading, scores), rules.gate.min[measure.criterion], look, ids)
            )
    unscored = rules.gate.min.keys() - {measure.criterion for measure in scored}
    return floors + [
        _win_rate_floor(each, rules, look) for each in compared if each.comparison.criterion in unscored
    ]


def _win_rate_floor(contest: Contest, rules: Rules, look: Look) -> Floor:
    """Flips pull a win rate towards a half, so a floor under a half is drawn in as the margin is."""
    bound, position = rules.gate.min[contest.comparison.criterion], contest.comparison.position
    if position and position.consistency is not None and position_decides(contest.reading, rules, False):
        bound = max(bound, 0.5 - (0.5 - bound) * position.consistency)
    return Floor(contest.reading, bound, look)


def held_systems(systems: Sequence[str], baseline: str | None) -> list[str]:
    """Those that a `min` applies to: all but the baseline, unless it is alone."""
    return sorted({system for system in systems if system != baseline} or set(systems))


def _with_absent_cases(reading: Reading, scores: pl.DataFrame) -> Reading:
    absent = (
        scores.filter(~pl.col("id").is_in(reading.cases["id"].implode()), criterion=reading.measure.criterion)
        .group_by("id")
        .agg(pl.col("group").max())
        .with_columns(worst=pl.lit(reading.measure.worst_and_best[0], pl.Float64))
    )
    return replace(reading, cases=pl.concat([reading.cases, absent], how="diagonal").sort("id"))

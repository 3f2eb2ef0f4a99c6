"""Systems against each other by verdicts between any two of them, or by listwise ranks."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit, logit

from shinpan.analysis.estimates.position import figures_from
from shinpan.analysis.estimates.samples import groups_of
from shinpan.analysis.frames.battles import Battles, battles_of
from shinpan.analysis.frames.judge_values import DIGITS, TOTAL_RANK
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.ranking.evidence import RankingEvidence
from shinpan.result import Estimate
from shinpan.stats.bradley_terry import (
    Places,
    fit_strengths,
    leagues,
    strength_covariance,
    win_chances,
    win_matrix,
)
from shinpan.stats.inference import Floats, Inference


@dataclass(frozen=True)
class _Fit:
    wins: Floats
    missing: Floats  # for each pair, the verdicts that were asked for and not given
    strengths: Floats
    covariance: Floats
    leagues: Places
    units: Places  # of each system

    def lead(self, first: int, second: int) -> Inference | None:
        fewest = min(self.units[first], self.units[second])
        if fewest < 2 or self.leagues[first] != self.leagues[second]:
            return None
        contrast = np.zeros(len(self.wins))
        contrast[[first, second]] = 1, -1
        return self._along(contrast, float(contrast @ self.strengths), fewest)

    def sure_lead(self, first: int, second: int) -> Inference | None:
        lead = self.lead(first, second)
        if lead is None or not self.missing[[first, second]].any():
            return lead
        added = np.zeros_like(self.wins)
        added[:, first], added[second] = self.missing[first], self.missing[second]
        strengths = fit_strengths(self.wins + added)
        return replace(lead, estimate=float(strengths[first] - strengths[second]))

    def win_rate(self, system: int, alpha: float) -> Estimate:
        """Against a rival drawn at random. Its interval is taken in log-odds."""
        if not self.units[system]:
            return Estimate(estimate=None, interval=None, p=None)
        chances, rivals = win_chances(self.strengths)[system], len(self.wins) - 1
        rate, slopes = float(chances.sum() - 0.5) / rivals, -chances * (1 - chances) / rivals
        slopes[system] -= slopes.sum()
        log_odds = self._along(slopes / (rate * (1 - rate)), float(logit(rate)), self.units[system])
        low, high = (float(expit(end)) for end in log_odds.interval(alpha))
        return Estimate(estimate=round(rate, DIGITS), interval=(low, high), p=None)

    def _along(self, slopes: Floats, estimate: float, units: int) -> Inference:
        return Inference(estimate, math.sqrt(slopes @ self.covariance @ slopes), max(int(units) - 1, 1))


def verdict_evidence(inputs: GateInput, quantity: Quantity) -> RankingEvidence | None:
    battles = inputs.battles.filter(criterion=quantity.criterion)
    if not battles["value"].count():
        return None
    names = sorted({*battles["system_a"].unique(), *battles["system_b"].unique()})
    places = {name: place for place, name in enumerate(names)}
    battles = _numbered(battles, places)
    fit = _fitted(battles, len(places))
    fits = [
        fit,
        *(_fitted(_numbered(each, places), len(places)) for each in _by_both_orders(inputs, quantity)),
    ]

    def sure_lead(first: str, second: str) -> Inference | None:
        leads = [lead for each in fits if (lead := each.sure_lead(places[first], places[second]))]
        return min(leads, key=lambda lead: lead.interval()[0]) if len(leads) == len(fits) else None

    cases = _counts(battles, "case", len(places))
    # Position flips become ties, which shrink a real gap. So the margin shrinks too, as the gate's does.
    consistency = figures_from(inputs.position_counts.filter(criterion=quantity.criterion), ())[
        "consistency"
    ][0]
    kept = 1.0 if consistency is None or inputs.rules.combine != "verdict" else consistency
    margin = (quantity.margin or 0) * kept * (kept >= inputs.rules.gate.min_consistency)
    return RankingEvidence(
        quantity=quantity,
        means={name: fit.win_rate(place, inputs.look_of(name).alpha) for name, place in places.items()},
        cases={name: int(cases[place]) for name, place in places.items()},
        units={name: int(fit.units[place]) for name, place in places.items()},
        lead=lambda first, second: fit.lead(places[first], places[second]),
        sure_lead=cache(sure_lead),
        margin=float(logit(min(0.5 + margin, 0.999))),
        as_gap=lambda lead: float(expit(lead)) - 0.5,
        strengths={name: round(float(fit.strengths[place]), 8) for name, place in places.items()},
    )


def _by_both_orders(inputs: GateInput, quantity: Quantity) -> Iterator[Battles]:
    """Ranks read a second way, which a claim must survive too.

    In rotations, a system mostly comes just before the same neighbour. A judge that breaks ties by position
    then gives it the better total. Here a pair is a tie unless the same one is ahead in either order.
    """
    ranked = inputs.table.filter(criterion=quantity.criterion, kind="verdict")
    is_ranked = pl.col("mode").eq_missing(TOTAL_RANK)
    if ranked.filter(is_ranked)["order"].count():
        verdicts = ranked.with_columns(mode=pl.when(~is_ranked).then("mode"))
        battles = battles_of(verdicts, inputs.rules.changed(combine="verdict"))
        yield from [battles] if battles["value"].count() else []


def _numbered(battles: Battles, places: Mapping[str, int]) -> Battles:
    """With the systems' places for their names, and each case's `unit`, from 0."""
    units = groups_of(battles)
    return battles.with_columns(
        pl.col("system_a", "system_b").cast(pl.String).replace_strict(places, return_dtype=pl.Int64),
        unit=(battles["case"] if units is None else pl.Series(units)).rank("dense").cast(pl.Int64) - 1,
    )


def _fitted(battles: Battles, systems: int) -> _Fit:
    judged, unjudged = battles.drop_nulls("value"), battles.filter(pl.col("value").is_null())
    first, second, worth, units = (
        judged[name].to_numpy() for name in ("system_a", "system_b", "value", "unit")
    )
    wins = win_matrix(first, second, worth, systems)
    asked = win_matrix(
        unjudged["system_a"].to_numpy(), unjudged["system_b"].to_numpy(), np.ones(len(unjudged)), systems
    )
    strengths = fit_strengths(wins)
    covariance = strength_covariance(strengths, first, second, worth, units)
    return _Fit(
        wins, asked + asked.T, strengths, covariance, leagues(wins), _counts(battles, "unit", systems)
    )


def _counts(battles: Battles, column: str, systems: int) -> Places:
    """For each system, in how many cases or units it has a verdict."""
    judged = battles.drop_nulls("value")
    met = pl.concat(judged.select(column, system=side) for side in ("system_a", "system_b")).unique()
    return np.bincount(met["system"].to_numpy(), minlength=systems)

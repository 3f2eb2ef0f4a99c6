"""Rank systems that have no baseline: which could be best, which are surely near it, and which to use.

These are multiple comparisons with the best. Every claim is a one-sided test at 5%, shared among a system's
rivals and among the looks. All of them hold unless the true best is misjudged against some rival, so they
share that one 5%.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial

import numpy as np
import polars as pl
from scipy.special import expit, logit

from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.labels import MIN_LABELS
from shinpan.analysis.position import position_figures
from shinpan.analysis.quantities import Quantity
from shinpan.analysis.samples import Sample, UnpairedSample, estimate_of, groups_of
from shinpan.analysis.values import DIGITS, TOTAL_RANK, Battles, battles_of
from shinpan.judgments import OVERALL
from shinpan.result import Decision, Estimate, RankedSystem, RankingBasis
from shinpan.stats.bradley_terry import (
    Places,
    fit_strengths,
    leagues,
    strength_covariance,
    win_chances,
    win_matrix,
)
from shinpan.stats.corrections import correct_mean
from shinpan.stats.inference import ALPHA, Floats, Groups, Inference, infer_mean, with_settled_cases

MOST_RANKED = 500
_RIVALS_TRIED = 5  # the leaders. Trying fewer rivals rules out fewer systems, and so is safe
_TRIED_AS_GOOD_ENOUGH = 50  # the leaders, since each is compared with all that could be best

# By how much the first system is ahead of the second. None where that cannot be told.
Lead = Callable[[str, str], Inference | None]


def standings_of(inputs: GateInput, decisions: Mapping[str, Decision]) -> "Standings | None":
    """Rank the systems. Return None with a baseline, one system, or nothing that all can be ranked on."""
    quantity = ranked_quantity(inputs)
    if quantity is None or len(inputs.systems) > MOST_RANKED or judges_differ(inputs):
        return None
    evidence = (_score_evidence if quantity.kind == "score" else _verdict_evidence)(inputs, quantity)
    if evidence is None or sum(mean.estimate is not None for mean in evidence.means.values()) < 2:
        return None
    return Standings(evidence, inputs, decisions)


def ranked_quantity(inputs: GateInput) -> Quantity | None:
    """Choose what to rank on: the overall verdict or score, or else the only criterion with a weight."""
    if inputs.rules.baseline is not None or len(inputs.systems) < 2:
        return None
    verdicts = [each for each in inputs.quantities if each.kind == "verdict"]
    scores = [each for each in inputs.quantities if each.kind == "score"]
    choices = (
        [each for each in verdicts if each.criterion == OVERALL],
        [each for each in scores if each.criterion == OVERALL],
        verdicts,
        [each for each in scores if each.weight],
        [each for each in scores if each.is_main],
    )
    return next((choice[0] for choice in choices if len(choice) == 1), None)


def judges_differ(inputs: GateInput) -> bool:
    """Return whether the systems lack a judge in common: one judge's scale says nothing of another's.

    A cascade is exempt, since its later judges may not have met every system.
    """
    scored = inputs.table.filter(kind="score").select("criterion", "judge", "system", "signature").unique()
    by_judge = scored.group_by("criterion", "judge").agg(
        pl.col("system").n_unique(),
        signatures=pl.col("signature").drop_nulls().n_unique(),
        of_one=pl.col("signature").count(),
    )
    systems = scored.group_by("criterion").agg(all=pl.col("system").n_unique())
    is_shared = (pl.col("system") == pl.col("all")) & (
        pl.col("of_one") >= pl.col("signatures") * pl.col("all")
    )
    shared = by_judge.join(systems, on="criterion").group_by("criterion").agg(shared=is_shared.any())
    return not (shared["shared"].all() or inputs.rules.cascade)


@dataclass(frozen=True, kw_only=True)
class RankingEvidence:
    """What a ranking rests on, whether scores or verdicts."""

    quantity: Quantity
    means: Mapping[str, Estimate]
    cases: Mapping[str, int]
    units: Mapping[str, int]  # groups, or cases where there are none
    lead: Lead
    sure_lead: Lead  # had all that is missing gone against the first system
    margin: float  # in a lead's units
    as_gap: Callable[[float], float]  # a lead in the units that are shown
    is_corrected: bool = False  # by people's labels
    strengths: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Standings:
    evidence: RankingEvidence
    inputs: GateInput
    decisions: Mapping[str, Decision]  # the gate's, of the systems that it holds to something

    @cached_property
    def remaining(self) -> list[str]:
        """Return the systems that were not dropped, the best mean first."""
        return [system for system in self._by_mean if system not in self.inputs.dropped]

    @cached_property
    def contenders(self) -> list[str]:
        """Return the systems that could be best. The first is the leader."""
        return [system for system in self.remaining if not self.is_beaten(system)] or self.remaining

    @property
    def best(self) -> str:
        return self.contenders[0]

    @cached_property
    def alpha(self) -> float:
        """Return the level of an ordinary interval whose one end makes a claim."""
        return self.inputs.look.share_of(2 * ALPHA / (len(self.evidence.means) - 1))

    def is_beaten(self, system: str, by: float = 0.0) -> bool:
        rivals = [rival for rival in self.remaining[:_RIVALS_TRIED] if rival != system]
        return any(self._leads(rival, system, by) for rival in rivals)

    def passes(self, system: str) -> bool:
        return self.decisions.get(system, "pass") == "pass"

    def is_near_the_best(self, system: str) -> bool:
        """Return whether it is surely within the margin of every system that could be best."""
        rivals = (rival for rival in self.contenders if rival != system)
        has_enough = self.evidence.units[system] >= self.inputs.rules.gate.min_cases
        return has_enough and all(self._leads(system, rival, -self.evidence.margin) for rival in rivals)

    @cached_property
    def prices(self) -> dict[str, dict[str, float]]:
        """Return the means to choose by, of the measures that all systems have and in which they differ."""
        means: dict[str, dict[str, float]] = {
            name: {} for name in ("cost", "latency", *self.inputs.rules.measures)
        }
        for sample in self.inputs.measure_samples:
            if sample.measure in means and sample.mean is not None:
                means[sample.measure][sample.system] = sample.mean
        known = {name: own for name, own in means.items() if own.keys() >= set(self.remaining)}
        return {name: own for name, own in known.items() if len(set(own.values())) > 1} or known

    @property
    def cheapest_first(self) -> list[str]:
        return sorted(self.remaining, key=lambda system: [own[system] for own in self.prices.values()])

    @cached_property
    def recommended(self) -> str | None:
        allowed = filter(self.passes, self.cheapest_first)
        return next(filter(self.is_near_the_best, allowed), None) if self.prices else None

    @property
    def rows(self) -> tuple[RankedSystem, ...]:
        return tuple(map(self._row, dict.fromkeys([self.best, *self.remaining, *self._by_mean])))

    @property
    def basis(self) -> RankingBasis:
        quantity = self.evidence.quantity
        return RankingBasis(
            criterion=quantity.criterion,
            kind=quantity.kind,
            scale=quantity.scale,
            lower_is_better=quantity.lower_is_better,
            margin=round(abs(self.evidence.as_gap(self.evidence.margin)), DIGITS),
            settled=self.is_near_the_best(self.best),
            measure=next(iter(self.prices), None),
        )

    @cached_property
    def _by_mean(self) -> list[str]:
        sign, means = self.evidence.quantity.sign, self.evidence.means
        known = {system: -sign * mean.estimate for system, mean in means.items() if mean.estimate is not None}
        return sorted(means, key=lambda system: (known.get(system, float("inf")), system))

    def _leads(self, first: str, second: str, by: float) -> bool:
        lead = self.evidence.sure_lead(first, second)
        return lead is not None and lead.estimate > by and lead.interval(self.alpha)[0] > by

    def _row(self, system: str) -> RankedSystem:
        evidence = self.evidence
        lead = evidence.lead(system, self.best) if system != self.best else None
        alpha = self.inputs.look_of(system).alpha
        ends = sorted(map(evidence.as_gap, lead.interval(alpha))) if lead else None
        return RankedSystem(
            system=system,
            mean=evidence.means[system].estimate,
            interval=evidence.means[system].interval,
            n=evidence.cases[system],
            could_be_best=system in self.contenders,
            gap=round(evidence.as_gap(lead.estimate), DIGITS) if lead else None,
            gap_interval=(ends[0], ends[1]) if ends else None,
            strength=evidence.strengths.get(system),
            dropped=system in self.inputs.dropped,
            good_enough=system not in self.contenders
            and system in self.remaining[:_TRIED_AS_GOOD_ENOUGH]
            and self.is_near_the_best(system),
        )


def _score_evidence(inputs: GateInput, quantity: Quantity) -> RankingEvidence:
    samples = {each.system: each for each in inputs.score_samples if each.quantity == quantity}
    is_corrected = all(each.corrected for each in samples.values())

    def mean(sample: Sample) -> Estimate:
        if inference := sample.best if is_corrected else sample.plain:
            return estimate_of(inference, inputs.look_of(sample.system), quantity.extent)
        return Estimate(estimate=sample.mean, interval=None, p=None)

    lead = (
        _paired_lead(inputs, samples, quantity, is_corrected)
        if inputs.rules.paired
        else partial(_unpaired_lead, samples, is_corrected)
    )
    return RankingEvidence(
        quantity=quantity,
        means={system: mean(sample) for system, sample in samples.items()},
        cases={system: sample.n for system, sample in samples.items()},
        units={system: sample.units for system, sample in samples.items()},
        lead=cache(partial(lead, at_worst=False)),
        sure_lead=cache(partial(lead, at_worst=True)),
        margin=(quantity.margin or 0) * quantity.span,
        as_gap=lambda lead: quantity.sign * min(max(lead, -quantity.span), quantity.span),
        is_corrected=is_corrected,
    )


def _paired_lead(
    inputs: GateInput, samples: Mapping[str, Sample], quantity: Quantity, is_corrected: bool
) -> Callable[..., Inference | None]:
    """Return a function that compares two systems case by case, on arrays, since the pairs are many."""

    def by_system(column: str, sign: int = quantity.sign) -> dict[str, Floats]:
        """Spread a column over all the cases, signed so that more is better. NaN is missing."""
        arrays = {system: np.full(len(inputs.ids), np.nan) for system in samples}
        for system, sample in samples.items():
            arrays[system][sample.cases["case"].to_numpy()] = sign * sample.cases[column].to_numpy()
        return arrays

    values, worst = by_system("value"), by_system("worst")
    labels, failed = (by_system("label"), by_system("failed", 1)) if is_corrected else ({}, {})
    lowest, highest = (quantity.sign * end for end in quantity.worst_and_best)
    group_by_case = inputs.table.group_by("case").agg(pl.col("group").max())
    every_case = pl.int_range(len(inputs.ids), dtype=pl.UInt32, eager=True).to_frame("case")
    all_groups = groups_of(every_case.join(group_by_case, on="case", how="left", maintain_order="left"))

    def lead(first: str, second: str, *, at_worst: bool) -> Inference | None:
        own, theirs = values[first], values[second]
        if at_worst:
            is_judged = ~(np.isnan(own) & np.isnan(theirs))
            own = np.where(is_judged, np.nan_to_num(worst[first], nan=lowest), np.nan)
            theirs = np.nan_to_num(theirs, nan=highest)
        known = ~np.isnan(own - theirs)
        leads, groups = (own - theirs)[known], None if all_groups is None else all_groups[known]
        if not is_corrected:
            return infer_mean(leads, quantity.step, groups, inputs.rules.seed)
        # A failure has nothing for people to label, and its score needs no correcting.
        made = ~((failed[first] > 0) | (failed[second] > 0))[known]
        labelled = (labels[first] - labels[second])[known][made]
        if np.isfinite(labelled).sum() < MIN_LABELS:
            return None
        corrected = correct_mean(
            leads[made], labelled, quantity.step, None if groups is None else groups[made]
        )
        if corrected is None or made.all():
            return corrected.inference if corrected else None
        return with_settled_cases(corrected.inference, made.astype(np.float64), leads * ~made, groups)

    return lead


def _unpaired_lead(
    samples: Mapping[str, Sample], is_corrected: bool, first: str, second: str, *, at_worst: bool
) -> Inference | None:
    """Compare two systems on their own cases, as the gate compares a candidate with its baseline."""
    own, theirs = samples[first], samples[second]
    quantity = own.quantity
    flattered = theirs.cases.with_columns(worst=pl.col("value").fill_null(quantity.worst_and_best[1]))
    pair = UnpairedSample(first, quantity, None, own.cases, own.seed, replace(theirs, cases=flattered))
    pair = (pair.worst_case or pair) if at_worst else pair
    found = pair.best if is_corrected else pair.plain
    if found is None or quantity.sign > 0:
        return found
    resamples = None if found.resamples is None else -found.resamples[::-1]
    return replace(found, estimate=-found.estimate, resamples=resamples, skews=found.skews[::-1])


def _verdict_evidence(inputs: GateInput, quantity: Quantity) -> RankingEvidence | None:
    """Fit Bradley-Terry strengths to the verdicts between any two systems, or to listwise ranks."""
    battles = inputs.battles.filter(criterion=quantity.criterion)
    if not battles["value"].count():
        return None
    names = sorted({*battles["system_a"].unique(), *battles["system_b"].unique()})
    places = {name: place for place, name in enumerate(names)}
    fit = _fitted(battles, places)
    fits = [fit, *(_fitted(each, places) for each in _by_both_orders(inputs, quantity))]

    def sure_lead(first: str, second: str) -> Inference | None:
        leads = [lead for each in fits if (lead := each.sure_lead(places[first], places[second]))]
        return min(leads, key=lambda lead: lead.interval()[0]) if len(leads) == len(fits) else None

    # Position flips become ties, which shrink a real gap. So the margin shrinks too, as the gate's does.
    counts = inputs.position_counts.filter(criterion=quantity.criterion)
    consistency = position_figures(counts, ())["consistency"][0]
    kept = 1.0 if consistency is None or inputs.rules.combine != "verdict" else consistency
    margin = (quantity.margin or 0) * kept * (kept >= inputs.rules.gate.min_consistency)
    return RankingEvidence(
        quantity=quantity,
        means={name: fit.win_rate(place, inputs.look_of(name).alpha) for name, place in places.items()},
        cases={name: int(fit.cases[place]) for name, place in places.items()},
        units={name: int(fit.units[place]) for name, place in places.items()},
        lead=lambda first, second: fit.lead(places[first], places[second]),
        sure_lead=cache(sure_lead),
        margin=float(logit(min(0.5 + margin, 0.999))),
        as_gap=lambda lead: float(expit(lead)) - 0.5,
        strengths={name: round(float(fit.strengths[place]), 8) for name, place in places.items()},
    )


def _by_both_orders(inputs: GateInput, quantity: Quantity) -> Iterator[Battles]:
    """Read ranks a second way, which a claim must survive too.

    In rotations, a system mostly comes just before the same neighbour. A judge that breaks ties by position
    then gives it the better total. Here a pair is a tie unless the same one is ahead in either order.
    """
    ranked = inputs.table.filter(criterion=quantity.criterion, kind="verdict")
    is_ranked = pl.col("mode").eq_missing(TOTAL_RANK)
    if ranked.filter(is_ranked)["order"].count():
        verdicts = ranked.with_columns(mode=pl.when(~is_ranked).then("mode"))
        battles = battles_of(verdicts, inputs.rules.changed(combine="verdict"))
        yield from [battles] if battles["value"].count() else []


@dataclass(frozen=True)
class _Fit:
    wins: Floats
    missing: Floats  # for each pair, the verdicts that were asked for and not given
    strengths: Floats
    covariance: Floats
    leagues: Places
    cases: Places  # in which each system has a verdict
    units: Places  # the same in groups, where there are any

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
        """Estimate the chance of beating a rival drawn at random. The interval is taken in log-odds."""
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


def _fitted(battles: Battles, places: Mapping[str, int]) -> _Fit:
    names = pl.col("system_a", "system_b").cast(pl.String).replace_strict(places, return_dtype=pl.Int64)
    first, second = (side.to_numpy() for side in battles.select(names))
    cases, groups, worth = battles["case"].to_numpy(), groups_of(battles), battles["value"].to_numpy()
    units = np.unique(cases, return_inverse=True)[1] if groups is None else groups
    judged, systems = ~np.isnan(worth), len(places)
    asked = win_matrix(first[~judged], second[~judged], np.ones((~judged).sum()), systems)
    first, second, worth, cases, units = (each[judged] for each in (first, second, worth, cases, units))

    def count(numbers: Groups) -> Places:
        """Count each system's different cases or units."""
        met = np.unique(np.tile(numbers.astype(np.int64), 2) * systems + np.concatenate([first, second]))
        return np.bincount(met % systems, minlength=systems)

    wins = win_matrix(first, second, worth, systems)
    strengths = fit_strengths(wins)
    covariance = strength_covariance(strengths, first, second, worth, units)
    return _Fit(wins, asked + asked.T, strengths, covariance, leagues(wins), count(cases), count(units))

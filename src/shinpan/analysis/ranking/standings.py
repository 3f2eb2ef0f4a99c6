"""Multiple comparisons with the best: who could be best, who is surely near it, and which to use.

Every claim is a one-sided test at 5%, shared among a system's rivals and among the looks. All of them hold
unless the true best is misjudged against some rival, so they share that one 5%.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from shinpan.analysis.frames.judge_values import DIGITS
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.ranking.by_scores import score_evidence
from shinpan.analysis.ranking.by_verdicts import verdict_evidence
from shinpan.analysis.ranking.evidence import RankingEvidence
from shinpan.judgments import OVERALL
from shinpan.result import Decision, RankedSystem, RankingBasis
from shinpan.stats.inference import ALPHA

MOST_RANKED = 500
_RIVALS_TRIED = 5  # the leaders. Trying fewer rivals rules out fewer systems, and so is safe


@dataclass(frozen=True)
class Standings:
    evidence: RankingEvidence
    inputs: GateInput
    decisions: Mapping[str, Decision]  # the gate's, of the systems that it holds to something

    @cached_property
    def remaining(self) -> list[str]:
        """Those that were not dropped, by their means."""
        return [system for system in self._by_mean if system not in self.inputs.dropped]

    @cached_property
    def contenders(self) -> list[str]:
        """Those that could be best. The first is the leader."""
        return [system for system in self.remaining if not self.is_beaten(system)] or self.remaining

    @property
    def best(self) -> str:
        return self.contenders[0]

    @cached_property
    def alpha(self) -> float:
        """The level of an ordinary interval whose one end makes a claim."""
        return self.inputs.look.share_of(2 * ALPHA / (len(self.evidence.means) - 1))

    def is_beaten(self, system: str, by: float = 0.0) -> bool:
        rivals = [rival for rival in self.remaining[:_RIVALS_TRIED] if rival != system]
        return any(self._leads(rival, system, by) for rival in rivals)

    def is_near_the_best(self, system: str) -> bool:
        """Surely within the margin of every system that could be best."""
        rivals = (rival for rival in self.contenders if rival != system)
        has_enough = self.evidence.units[system] >= self.inputs.rules.gate.min_cases
        return has_enough and all(self._leads(system, rival, -self.evidence.margin) for rival in rivals)

    @cached_property
    def prices(self) -> dict[str, dict[str, float]]:
        """By measure and system, the means to choose by: those that all have, and in which they differ."""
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
        allowed = (system for system in self.cheapest_first if self.decisions.get(system, "pass") == "pass")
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
        ends = (
            sorted(map(evidence.as_gap, lead.interval(self.inputs.look_of(system).alpha))) if lead else None
        )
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
        )


def standings_of(inputs: GateInput, decisions: Mapping[str, Decision]) -> Standings | None:
    """None where there is a baseline, one system, or nothing that all the systems can be ranked on."""
    quantity = ranked_quantity(inputs)
    if quantity is None or len(inputs.systems) > MOST_RANKED or judges_differ(inputs):
        return None
    evidence = (score_evidence if quantity.kind == "score" else verdict_evidence)(inputs, quantity)
    if evidence is None or sum(mean.estimate is not None for mean in evidence.means.values()) < 2:
        return None
    return Standings(evidence, inputs, decisions)


def ranked_quantity(inputs: GateInput) -> Quantity | None:
    """The overall verdict or score, or else the only criterion that has a weight."""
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
    """One judge's scale says nothing of another's. A cascade's later judges may not have met every system."""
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

"""`gate.min`: what a system's mean or win rate must reach."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import polars as pl

from shinpan.analysis.estimates.samples import Sample, estimate_of
from shinpan.analysis.frames.case_values import CaseValues
from shinpan.analysis.frames.no_claims import no_claim_criterion
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.margin import PairedTest, position_decides
from shinpan.result import Estimate
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules


@dataclass(frozen=True)
class Minimum:
    sample: Sample  # with a row for every case that any system has one for
    bound: float
    look: Look
    claims_nothing: Sequence[int] = ()  # the cases whose output makes no claim

    @property
    def estimate(self) -> Estimate | None:
        best = self.sample.best
        return estimate_of(best, self.look, self.sample.quantity.scale) if best else None

    @property
    def clearance(self) -> tuple[float, float]:
        """The interval as distances on the good side of the bound, the worst first."""
        quantity, estimate = self.sample.quantity, self.estimate
        first, second = (
            quantity.sign * (end - self.bound) for end in (estimate and estimate.interval) or quantity.scale
        )
        return min(first, second), max(first, second)

    @property
    def is_met(self) -> bool:
        return self.clearance[0] >= 0

    @property
    def is_missed(self) -> bool:
        return self.clearance[1] < 0

    @property
    def worst_case(self) -> "Minimum | None":
        return replace(self, sample=worst) if (worst := self.sample.worst_case) else None

    @property
    def of_claims(self) -> "Minimum":
        """Without the outputs that have full marks only because they claim nothing."""
        cases = self.sample.cases.filter(~pl.col("case").is_in(self.claims_nothing))
        return Minimum(replace(self.sample, cases=cases), self.bound, self.look)


def minimums_of(
    score_samples: Sequence[Sample],
    compared: Sequence[PairedTest],
    scores: CaseValues,
    quantities: Sequence[Quantity],
    rules: Rules,
    look: Look,
    dropped: Mapping[str, Look],
) -> list[Minimum]:
    """A score goes before a verdict of its name."""
    own = {(sample.system, sample.quantity.criterion): sample for sample in score_samples}
    scored = [each for each in quantities if each.kind == "score" and each.criterion in rules.gate.min]
    minimums = []
    for system in systems_with_minimums([sample.system for sample in score_samples], rules.baseline):
        for quantity in scored:
            bound = rules.gate.min[quantity.criterion]
            if bound == quantity.worst_and_best[1]:
                continue  # that is a rule about every case
            silent = own.get((system, no_claim_criterion(quantity.criterion)))
            ids = silent.cases.filter(pl.col("value") >= 0.5)["case"].to_list() if silent else []
            sample = whole_sample(system, quantity, score_samples, scores, rules, dropped)
            minimums.append(Minimum(sample, bound, dropped.get(system, look), ids))
    unscored = rules.gate.min.keys() - {quantity.criterion for quantity in scored}
    return minimums + [
        _win_rate_minimum(each, rules, look) for each in compared if each.comparison.criterion in unscored
    ]


def _win_rate_minimum(test: PairedTest, rules: Rules, look: Look) -> Minimum:
    """Flips pull a win rate towards a half, so a minimum under a half is drawn in as the margin is."""
    bound, position = rules.gate.min[test.comparison.criterion], test.comparison.position
    if position and position.consistency is not None and position_decides(test.sample, rules, False):
        bound = max(bound, 0.5 - (0.5 - bound) * position.consistency)
    return Minimum(test.sample, bound, look)


def systems_with_minimums(systems: Sequence[str], baseline: str | None) -> list[str]:
    """Those that a `min` or a rule applies to: all but the baseline, unless it is alone."""
    return sorted({system for system in systems if system != baseline} or set(systems))


def whole_sample(
    system: str,
    quantity: Quantity,
    score_samples: Sequence[Sample],
    scores: CaseValues,
    rules: Rules,
    dropped: Collection[str],
) -> Sample:
    """A system's scores, with a row for every case that any system has one for, where they share cases."""
    own = (each for each in score_samples if each.system == system and each.quantity == quantity)
    sample = next(own, None) or Sample(system, quantity, None, scores.clear(), rules.seed)
    if not rules.paired or system in dropped:
        return sample
    absent = (
        scores.filter(
            ~pl.col("case").is_in(sample.cases["case"].implode()), criterion=sample.quantity.criterion
        )
        .group_by("case")
        .agg(pl.col("group").max())
        .with_columns(worst=pl.lit(sample.quantity.worst_and_best[0], pl.Float64))
    )
    return replace(sample, cases=pl.concat([sample.cases, absent], how="diagonal").sort("case"))

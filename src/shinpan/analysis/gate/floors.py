"""Floors: the mean or the win rate that `gate.min` asks of a system."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from shinpan.analysis.estimates.samples import Sample, estimate_of
from shinpan.analysis.frames.case_values import CaseValues
from shinpan.analysis.frames.no_claims import no_claim_criterion
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.comparisons import Compared, position_decides
from shinpan.analysis.gate.findings import about_floor
from shinpan.analysis.gate.tests import Gain, Test
from shinpan.stats.inference import ALPHA
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules


def floor_tests(
    score_samples: Sequence[Sample],
    compared: Sequence[Compared],
    scores: CaseValues,
    quantities: Sequence[Quantity],
    rules: Rules,
    look: Look,
    dropped: Mapping[str, Look],
) -> list[Test]:
    """A floor is about the scores of its criterion, or else about the verdicts of that name."""
    own = {(sample.system, sample.quantity.criterion): sample for sample in score_samples}
    scored = [each for each in quantities if each.kind == "score" and each.criterion in rules.gate.min]
    tests = []
    for system in systems_with_minimums([sample.system for sample in score_samples], rules.baseline):
        for quantity in scored:
            bound = rules.gate.min[quantity.criterion]
            if bound == quantity.worst_and_best[1]:
                continue  # that is a rule about every case
            silent = own.get((system, no_claim_criterion(quantity.criterion)))
            ids = silent.cases.filter(pl.col("value") >= 0.5)["case"].to_list() if silent else []
            sample = whole_sample(system, quantity, score_samples, scores, rules, dropped)
            tests.append(floor_test(sample, bound, dropped.get(system, look), ids))
    unscored = rules.gate.min.keys() - {quantity.criterion for quantity in scored}
    return tests + [_win_rate_test(each) for each in compared if each.comparison.criterion in unscored]


def floor_test(
    sample: Sample, bound: float, look: Look, claims_nothing: Sequence[int] = (), level: float = ALPHA
) -> Test:
    """Outputs that claim nothing have full marks, so the floor must hold without them too."""

    def gain_of(each: Sample) -> Gain | None:
        return Gain.of(each.best, look.share_of(level), bound, each.quantity.sign) if each.best else None

    gain, worst, variants = gain_of(sample), sample.worst_case, tuple[str, ...]()
    if claims_nothing and gain and gain.low >= 0:
        of_claims = replace(sample, cases=sample.cases.filter(~pl.col("case").is_in(claims_nothing)))
        if (own := gain_of(of_claims)) is None or own.low < 0:
            gain, variants = replace(gain, low=own.low if own else -sample.quantity.span), ("no_claims",)

    def worst_cases() -> Iterator[Gain]:
        if worst and (found := gain_of(worst)):
            yield found

    def values() -> dict[str, object]:
        shown = worst if worst and test.outcome == "gaps" else sample
        estimate = estimate_of(shown.best, look, shown.quantity.scale) if shown.best else None
        return about_floor(shown, bound, estimate) | {"silent": len(claims_nothing), "cases": sample.gaps}

    test = Test(
        kind="floor",
        system=sample.system,
        gain=gain,
        worst_cases=worst_cases,
        level=level,
        units=sample.units,
        sample=sample,
        values=values,
        variants=variants,
    )
    return test


def _win_rate_test(found: Compared) -> Test:
    """Flips pull a win rate towards a half, so a floor under a half is drawn in as the margin is."""
    rules, position = found.rules, found.comparison.position
    bound = rules.gate.min[found.comparison.criterion]
    if position and position.consistency is not None and position_decides(found.sample, rules, False):
        bound = max(bound, 0.5 - (0.5 - bound) * position.consistency)
    test = floor_test(found.sample, bound, found.look)
    return replace(test, is_proven=bool(test.gain and test.gain.high < -found.orders.reach))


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

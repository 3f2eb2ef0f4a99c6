"""Systems against each other by their scores, case by case."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import polars as pl

from shinpan.analysis.estimates.samples import Sample, estimate_of, groups_of
from shinpan.analysis.estimates.unpaired import UnpairedSample
from shinpan.analysis.frames.human_labels import MIN_LABELS
from shinpan.analysis.frames.quantities import Quantity
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.ranking.evidence import RankingEvidence
from shinpan.result import Estimate
from shinpan.stats.inference import Floats, Groups, Inference, infer_mean
from shinpan.stats.prediction_powered import correct_mean
from shinpan.stats.strata import with_settled_cases


def score_evidence(inputs: GateInput, quantity: Quantity) -> RankingEvidence:
    samples = {each.system: each for each in inputs.score_samples if each.quantity == quantity}
    is_corrected = all(each.corrected for each in samples.values())

    def mean(sample: Sample) -> Estimate:
        if inference := sample.best if is_corrected else sample.plain:
            return estimate_of(inference, inputs.look_of(sample.system), quantity.scale)
        return Estimate(estimate=sample.mean, interval=None, p=None)

    lead = (
        _paired_scores(inputs, samples, quantity, is_corrected).lead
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


@dataclass(frozen=True)
class _PairedScores:
    """By system, an array over all the cases, signed so that more is better. NaN is missing."""

    quantity: Quantity
    values: Mapping[str, Floats]
    worst: Mapping[str, Floats]
    labels: Mapping[str, Floats] | None
    failed: Mapping[str, Floats]
    groups: Groups | None
    seed: int

    def lead(self, first: str, second: str, *, at_worst: bool) -> Inference | None:
        own, theirs = self.values[first], self.values[second]
        if at_worst:
            lowest, highest = (self.quantity.sign * end for end in self.quantity.worst_and_best)
            is_judged = ~(np.isnan(own) & np.isnan(theirs))
            own = np.where(is_judged, np.nan_to_num(self.worst[first], nan=lowest), np.nan)
            theirs = np.nan_to_num(theirs, nan=highest)
        known = ~np.isnan(own - theirs)
        leads, groups = (own - theirs)[known], None if self.groups is None else self.groups[known]
        if self.labels is None:
            return infer_mean(leads, self.quantity.step, groups, self.seed)
        # A failure has nothing for people to label, and its score needs no correcting.
        made = ~((self.failed[first] > 0) | (self.failed[second] > 0))[known]
        labels = (self.labels[first] - self.labels[second])[known][made]
        if np.isfinite(labels).sum() < MIN_LABELS:
            return None
        corrected = correct_mean(
            leads[made], labels, self.quantity.step, None if groups is None else groups[made]
        )
        if corrected is None or made.all():
            return corrected.inference if corrected else None
        return with_settled_cases(corrected.inference, made.astype(np.float64), leads * ~made, groups)


def _paired_scores(
    inputs: GateInput, samples: Mapping[str, Sample], quantity: Quantity, is_corrected: bool
) -> _PairedScores:
    def by_system(column: str, sign: int) -> dict[str, Floats]:
        arrays = {system: np.full(len(inputs.ids), np.nan) for system in samples}
        for system, sample in samples.items():
            arrays[system][sample.cases["case"].to_numpy()] = sign * sample.cases[column].to_numpy()
        return arrays

    groups = inputs.table.group_by("case").agg(pl.col("group").max())
    every_case = pl.int_range(len(inputs.ids), dtype=pl.UInt32, eager=True).to_frame("case")
    return _PairedScores(
        quantity,
        by_system("value", quantity.sign),
        by_system("worst", quantity.sign),
        by_system("label", quantity.sign) if is_corrected else None,
        by_system("failed", 1),
        groups_of(every_case.join(groups, on="case", how="left", maintain_order="left")),
        inputs.rules.seed,
    )


def _unpaired_lead(
    samples: Mapping[str, Sample], is_corrected: bool, first: str, second: str, *, at_worst: bool
) -> Inference | None:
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

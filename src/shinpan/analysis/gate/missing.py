"""The gate's conditions on what is missing: judgments, measures, and outputs that systems failed to make.

A judge tends to fail on exactly the outputs that went wrong. Smaller gaps enter each test's worst case.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.case_values import PanelMissing
from shinpan.analysis.frames.no_claims import NO_CLAIM
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import BLANK, FIRST, GateFinding, about
from shinpan.analysis.gate.floors import whole_sample
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.measures import about_measure
from shinpan.messages import message
from shinpan.result import SystemFailures
from shinpan.stats.significance import rates_differ, sign_test
from shinpan.text import Text

MOST_MISSING = 0.2
UNEVEN_MISSING_P = 0.01


@dataclass(frozen=True)
class MissingCases:
    """The cases of one sample that lack a judgment: from `judge`, or else from every judge."""

    sample: Sample
    judge: str | None
    of_candidate: frozenset[int]
    of_baseline: frozenset[int]


def missing_cases(candidate: Candidate) -> Iterator[MissingCases]:
    inputs = candidate.inputs
    for sample in (each.sample for each in candidate.compared):
        if sample.quantity.method != NO_CLAIM:  # it lacks just what its own criterion lacks
            yield from _of_comparison(sample, inputs)
    for sample in (test.sample for test in candidate.floors if test.sample):
        panel = inputs.panel_missing_scores if sample.quantity.kind == "score" else inputs.panel_missing_pairs
        yield from _by_judge(sample, panel, compared=False)
    for rule in candidate.case_rules:
        if not (rule.is_broken or rule.must_pass):  # nothing that is missing could mend a broken rule
            sample = whole_sample(
                rule.system, rule.quantity, inputs.score_samples, inputs.scores, inputs.rules, inputs.dropped
            )
            yield from _by_judge(sample, inputs.panel_missing_scores, compared=False)


def _of_comparison(sample: Sample, inputs: GateInput) -> Iterator[MissingCases]:
    if inputs.rules.paired:
        yield from _by_judge(sample, inputs.panel_missing_pairs, compared=True)
        return
    old, new = (_by_judge(side, inputs.panel_missing_scores, compared=False) for side in sample.sides)
    yield from (MissingCases(each.sample, each.judge, frozenset(), each.of_candidate) for each in old)
    yield from new


def little_is_missing(candidate: Candidate) -> Iterator[GateFinding]:
    said = set()
    for missing in missing_cases(candidate):
        quantity, asked = missing.sample.quantity, len(missing.sample.cases)
        sides = [
            (candidate.name, missing.of_candidate),
            (candidate.inputs.rules.baseline or "", missing.of_baseline),
        ]
        for system, cases in sides:
            if asked and len(cases) / asked >= MOST_MISSING and (system, quantity) not in said:
                said.add((system, quantity))
                counts = {"missing": len(cases), "asked": asked, "share": len(cases) / asked}
                values = about(system, quantity) | counts | {"from_judge": _from(missing.judge)}
                yield GateFinding("invalid", "much_missing", values)
    measured = [each for ratio in candidate.ratios for each in (ratio.pair.new, ratio.pair.old)]
    measured += [limit.sample for limit in candidate.limits]
    for sample in {(each.measure, each.system): each for each in measured}.values():
        if sample.missing >= MOST_MISSING * len(sample.outputs):
            yield GateFinding("invalid", "measure_missing", about_measure(sample))


def gaps_are_even(candidate: Candidate) -> Iterator[GateFinding]:
    is_paired, (old_cases, new_cases) = candidate.inputs.rules.paired, case_counts(candidate)
    for judge, old, new in one_sided_counts(candidate):
        p = (
            sign_test(old, new)
            if is_paired
            else rates_differ((old, old_cases), (new, new_cases))
            if old + new
            else 1
        )
        if p < UNEVEN_MISSING_P:
            counts = {
                "only_baseline": old,
                "only_candidate": new,
                "old_cases": old_cases,
                "new_cases": new_cases,
            }
            values = candidate.compared[0].values | counts | {"from_judge": _from(judge)}
            yield GateFinding(
                "invalid", "uneven_missing", values, [] if is_paired else ["uneven_missing_unpaired"]
            )
            return


def case_counts(candidate: Candidate) -> tuple[int, int]:
    """What `one_sided_counts` are out of: the baseline's cases, and the candidate's."""
    inputs = candidate.inputs
    if inputs.rules.paired:
        return len(inputs.ids), len(inputs.ids)
    return len(inputs.tasks.filter(system=inputs.rules.baseline)), len(
        inputs.tasks.filter(system=candidate.name)
    )


def one_sided_counts(candidate: Candidate) -> Iterator[tuple[str | None, int, int]]:
    """By judge, the cases that lack some score only for the baseline, and only for the candidate."""
    scored = [each.sample for each in candidate.compared if each.sample.quantity.kind == "score"]
    by_judge: dict[str | None, tuple[set[int], set[int]]] = {}
    for sample in scored:
        for missing in _of_comparison(sample, candidate.inputs):
            old, new = by_judge.setdefault(missing.judge, (set(), set()))
            old |= missing.of_baseline
            new |= missing.of_candidate
    return ((judge, len(old - new), len(new - old)) for judge, (old, new) in by_judge.items())


def about_failures(failures: SystemFailures) -> dict[str, object]:
    counts = {"cases": failures.cases, "failed": failures.failed, "outputs": failures.outputs}
    share, error = failures.failed / failures.outputs, failures.errors[0].error.strip().rstrip(".。")
    return {"system": failures.system, "share": share, "error": error, **counts}


def failing_baseline(inputs: GateInput) -> GateFinding | None:
    """What is left of the cases may be the easy ones."""
    failures = inputs.baseline_failures
    if failures is None or failures.failed < MOST_MISSING * failures.outputs:
        return None
    is_compared = len(inputs.systems) > 1 and inputs.rules.gate.require != "nothing"
    is_compared &= any(each.is_compared for each in inputs.quantities) or bool(inputs.gated_ratios)
    matters = is_compared or failures.system in inputs.facts.broken
    return GateFinding("invalid", "baseline_failed", about_failures(failures)) if matters else None


def stopped_by_failures(inputs: GateInput) -> dict[str, tuple[GateFinding, ...]]:
    """A system that failed on all of its first cases fails. The others were not judged."""
    return {
        name: (GateFinding("fail", "broken", about_failures(inputs.failures[name]), lies_in_cases=False),)
        for name in inputs.facts.broken
        if name != inputs.rules.baseline and name in inputs.failures
    }


def failures_are_its_own(candidate: Candidate) -> Iterator[GateFinding]:
    """A loss that comes only from failures, which the baseline has as often, decides nothing."""
    for found in candidate.compared:
        if found.owed_to_failures and not found.test.passes:
            values = found.values | about_failures(candidate.inputs.failures[candidate.name])
            yield GateFinding("inconclusive", "both_fail", values, more_data_helps=False, prominence=FIRST)
            return


def _from(judge: str | None) -> Text:
    return message("gate.phrase.from_judge", judge=judge) if judge else BLANK


def _by_judge(sample: Sample, panel: PanelMissing, *, compared: bool) -> Iterator[MissingCases]:
    """Each judge's share is of all the cases, so that a cascade's few hard ones do not count as many."""
    quantity, tables = sample.quantity, dict[str | None, pl.DataFrame]({None: sample.cases})
    if len(panel):
        own = panel.filter(kind=quantity.kind, criterion=quantity.criterion, candidate=sample.system)
        by_judge = own.drop_nulls("judge").partition_by("judge", as_dict=True)
        tables |= {judge: by_judge[judge,] for (judge,) in sorted(by_judge)}
    two_sides = compared and quantity.kind == "score"
    for judge, cases in tables.items():
        new, old = (
            frozenset(cases["case"].filter(cases[side].is_null()))
            for side in ("candidate_value", "baseline_value")
        )
        yield MissingCases(sample, judge, new, old if two_sides else frozenset())

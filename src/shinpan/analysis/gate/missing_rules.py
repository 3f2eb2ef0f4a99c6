"""The gate's rules on missing judgments. A judge tends to fail on exactly the outputs that went wrong."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.case_values import PanelMissing
from shinpan.analysis.frames.no_claims import NO_CLAIM
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.findings import BLANK, GateFinding, about, about_minimum, about_test, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.margin import PairedTest
from shinpan.analysis.gate.minimums import whole_sample
from shinpan.messages import message
from shinpan.stats.inference import Inference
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
    for test in candidate.tests:
        if test.sample.quantity.method != NO_CLAIM:  # it lacks just what its own criterion lacks
            yield from _of_comparison(test.sample, inputs)
    for minimum in candidate.minimums:
        is_score = minimum.sample.quantity.kind == "score"
        panel = inputs.panel_missing_scores if is_score else inputs.panel_missing_pairs
        yield from _by_judge(minimum.sample, panel, compared=False)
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


def much_missing(candidate: Candidate) -> Iterator[GateFinding]:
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


def uneven_missing(candidate: Candidate) -> Iterator[GateFinding]:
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
            values = about_test(candidate.tests[0], **counts, from_judge=_from(judge))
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
    scored = [test.sample for test in candidate.tests if test.sample.quantity.kind == "score"]
    by_judge: dict[str | None, tuple[set[int], set[int]]] = {}
    for sample in scored:
        for missing in _of_comparison(sample, candidate.inputs):
            old, new = by_judge.setdefault(missing.judge, (set(), set()))
            old |= missing.of_baseline
            new |= missing.of_candidate
    return ((judge, len(old - new), len(new - old)) for judge, (old, new) in by_judge.items())


def worst_case(candidate: Candidate) -> Iterator[GateFinding]:
    """What passes must still pass, with its interval, had all that is missing gone as badly as it could."""
    for test in candidate.tests:
        margin, quantity = test.comparison.margin, test.sample.quantity
        if margin is None or not test.passes or test.few_changed or candidate.is_unchanged:
            continue
        for inference in worst_inferences(test, candidate.inputs):
            if quantity.gains(inference.interval(candidate.inputs.look.alpha))[0] <= -margin:
                value = number(inference.estimate, quantity, signed=True)
                yield _could_hide_loss(about_test(test, value=value), test.sample)
                break
    for minimum in candidate.minimums:
        if minimum.is_met and (worst := minimum.worst_case) and not worst.is_met:
            yield _could_hide_loss(about_minimum(worst), minimum.sample)


def worst_inferences(test: PairedTest, inputs: GateInput) -> list[Inference]:
    """Each estimate that the gate tests, in the worst case. None where nothing is missing."""
    worst = test.sample.worst_case
    if worst is None:
        return []
    controlled = inputs.rules.gate.length_controlled and worst.quantity.is_judged
    return [each for each in (worst.best, worst.controlled if controlled else None) if each]


def is_surely_better(test: PairedTest, inputs: GateInput) -> bool:
    """A gain that the missing cases cannot have made."""
    quantity, alpha = test.sample.quantity, inputs.look.alpha
    return test.comparison.outcome == "better" and all(
        quantity.gains(inference.interval(alpha))[0] > 0 for inference in worst_inferences(test, inputs)
    )


def unproven_gain(test: PairedTest) -> GateFinding:
    return GateFinding("inconclusive", "missing_could_explain_gain", about_test(test), more_data_helps=False)


def _could_hide_loss(values: dict[str, object], sample: Sample) -> GateFinding:
    filled = sum(int(side.cases["worst"].ne_missing(side.cases["value"]).sum()) for side in sample.sides)
    return GateFinding(
        "inconclusive", "missing_could_hide_loss", values | {"cases": filled}, more_data_helps=False
    )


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

"""Warnings on a pass, about the losses that its evidence could not have shown."""

from collections.abc import Iterator

from shinpan.analysis.gate.candidates import Candidate, candidates_of
from shinpan.analysis.gate.decision import GateDecision
from shinpan.analysis.gate.findings import about_test, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.margin import PairedTest
from shinpan.analysis.gate.measure_tests import RARE_RISE
from shinpan.analysis.gate.missing_rules import MOST_MISSING, is_surely_better, missing_cases, unproven_gain
from shinpan.analysis.gate.task_losses import task_losses
from shinpan.analysis.gate.unpaired_rules import lone_task_warnings
from shinpan.messages import listed, message
from shinpan.messages.names import measure_title
from shinpan.stats.inference import ALPHA
from shinpan.text import Text


def pass_warnings(decided: GateDecision, inputs: GateInput) -> Iterator[Text]:
    if not inputs.rules.gate.each_task:
        yield from (loss.finding.reason for loss in task_losses(inputs)[:5])
    for candidate in candidates_of(inputs):
        if not any(finding.key == "lone_tasks" for finding in decided.by_system.get(candidate.name, ())):
            yield from lone_task_warnings(candidate)
        if decided.candidates[candidate.name] == "pass":
            yield from _rare_rises(candidate)
            yield from _unmeasured(candidate)
            yield from _only_rules(candidate)
        if decided.candidates[candidate.name] == "pass" and not candidate.is_unchanged:
            yield from _rare_drops(candidate)
            yield from _unjudged_on_both_sides(candidate)
            for test in candidate.tests:
                yield from _owed_to_length(test)
                yield from _both_fail_checks(test)
                if test.comparison.outcome == "better" and not is_surely_better(test, inputs):
                    yield unproven_gain(test).reason


def _rare_drops(candidate: Candidate) -> Iterator[Text]:
    """A loss of the margin is hardest to see where a few cases fall over the whole scale."""
    for sample in (test.sample for test in candidate.tests):
        share = sample.quantity.rarest_loss or 1.0
        size = sample.labelled if sample.corrected else round(sample.effective_units)
        if (chance := (1 - share) ** size) > ALPHA:
            key = "rare_drops_in_labels" if sample.corrected else "rare_drops"
            yield message(f"explanation.limit.{key}", share=share, size=size, chance=chance)
            return


def _only_rules(candidate: Candidate) -> Iterator[Text]:
    """A rule gives a gate to a suite whose scores have none, and its pass must not seem to cover them."""
    quantities = candidate.inputs.quantities
    shown = [each.criterion for each in quantities if each.is_main and not each.is_rule]
    if shown and candidate.case_rules and not candidate.samples and candidate.inputs.rules.baseline is None:
        yield message("explanation.limit.only_rules", criteria=listed(shown))


def _rare_rises(candidate: Candidate) -> Iterator[Text]:
    for test in candidate.gated_means:
        if (chance := (1 - RARE_RISE) ** test.units) > ALPHA:
            values = {
                "measure": measure_title(test.sample.measure),
                "share": RARE_RISE,
                "size": test.units,
                "chance": chance,
            }
            yield message("explanation.limit.rare_rises", **values)
            return


def _unmeasured(candidate: Candidate) -> Iterator[Text]:
    """A measure has no upper bound, so no worst case is the worst."""
    samples = (test.sample for test in candidate.gated_means)
    lacking = {sample.measure: sample.missing for sample in samples if sample.missing}
    for measure, missing in lacking.items():
        yield message(
            "explanation.limit.unmeasured",
            system=candidate.name,
            measure=measure_title(measure),
            missing=missing,
        )


def _unjudged_on_both_sides(candidate: Candidate) -> Iterator[Text]:
    margins = {test.sample.quantity: test for test in candidate.tests if not test.sample.corrected}
    for missing in missing_cases(candidate):
        test, both = margins.get(missing.sample.quantity), len(missing.of_baseline & missing.of_candidate)
        if test and both and test.comparison.margin:
            share, quantity = both / len(missing.sample.cases), missing.sample.quantity
            if test.gains[0] * (1 - share) - quantity.span * share <= -test.comparison.margin:
                yield message("explanation.limit.unjudged_on_both_sides", **about_test(test), both=both)
                return


def _owed_to_length(test: PairedTest) -> Iterator[Text]:
    comparison, quantity = test.comparison, test.sample.quantity
    equal = comparison.length_controlled
    if not (equal and equal.interval and quantity.is_judged) or test.sample.corrected:
        return
    gains = quantity.gains(equal.interval)
    if gains[1] < 0 and gains[0] <= -(comparison.margin or 0) and comparison.outcome != "worse":
        value = number(equal.estimate, quantity, signed=True)
        yield message("explanation.limit.owed_to_length", **about_test(test), value=value)


def _both_fail_checks(test: PairedTest) -> Iterator[Text]:
    cases = test.sample.cases
    if (failed := int((cases["tie_reason"] == "checks").sum())) >= MOST_MISSING * len(cases):
        yield message("explanation.limit.both_fail_checks", failed=failed, cases=len(cases))

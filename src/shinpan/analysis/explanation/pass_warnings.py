"""What a pass is about, and what a sample of its size could not have held."""

from collections.abc import Iterator

from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.conditions import unproven_gain
from shinpan.analysis.gate.decision import GateDecision
from shinpan.analysis.gate.measures import RARE_RISE
from shinpan.analysis.gate.unpaired_rules import lone_task_warnings
from shinpan.messages import listed, message
from shinpan.messages.names import measure_title
from shinpan.stats.inference import ALPHA
from shinpan.text import Text


def pass_warnings(decided: GateDecision) -> Iterator[Text]:
    for candidate in decided.systems:
        if not any(finding.key == "lone_tasks" for finding in decided.by_system[candidate.name]):
            yield from lone_task_warnings(candidate)
        if decided.candidates[candidate.name] == "pass":
            yield from _accepted_losses(candidate)
            yield from _rare_rises(candidate)
            yield from _unmeasured(candidate)
            yield from _only_rules(candidate)
        if decided.candidates[candidate.name] == "pass" and not candidate.is_unchanged:
            yield from _rare_drops(candidate)
            better = (each for each in candidate.compared if each.comparison.outcome == "better")
            yield from (unproven_gain(each).reason for each in better if not each.is_surely_better)


def _accepted_losses(candidate: Candidate) -> Iterator[Text]:
    for compared in (each for each in candidate.compared if each.comparison.outcome == "worse"):
        yield message("explanation.warning.small_loss", **compared.values)
    for ratio in (each for each in candidate.ratios if each.shown.outcome == "worse"):
        on = message("gate.phrase.on", criterion=measure_title(ratio.sample.measure))
        yield message("explanation.warning.small_loss", system=candidate.name, on=on)


def _rare_drops(candidate: Candidate) -> Iterator[Text]:
    """A loss of the margin is hardest to see where a few cases fall over the whole scale."""
    for sample in (each.sample for each in candidate.compared):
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
    for gated in candidate.gated_means:
        units = gated.test.units or 0
        if (chance := (1 - RARE_RISE) ** units) > ALPHA:
            values = {
                "measure": measure_title(gated.sample.measure),
                "share": RARE_RISE,
                "size": units,
                "chance": chance,
            }
            yield message("explanation.limit.rare_rises", **values)
            return


def _unmeasured(candidate: Candidate) -> Iterator[Text]:
    """A measure has no upper bound, so no worst case is the worst."""
    samples = (each.sample for each in candidate.gated_means)
    lacking = {sample.measure: sample.missing for sample in samples if sample.missing}
    for measure, missing in lacking.items():
        yield message(
            "explanation.limit.unmeasured",
            system=candidate.name,
            measure=measure_title(measure),
            missing=missing,
        )

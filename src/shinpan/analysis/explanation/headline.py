"""The headline, which is a result's decision in one plain sentence, and the causes under it."""

from collections.abc import Sequence
from itertools import islice

from shinpan.analysis.estimates.samples import Sample, estimate_of
from shinpan.analysis.explanation.check_notes import newly_failing
from shinpan.analysis.explanation.label_notes import uncorrected
from shinpan.analysis.explanation.ranking_notes import ranking_sentences
from shinpan.analysis.gate.decision import GateDecision
from shinpan.analysis.gate.findings import about_sample, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.ranking.standings import Standings
from shinpan.messages import joined, listed, message
from shinpan.text import Text


def headline(decided: GateDecision, inputs: GateInput, standings: Standings | None) -> Text:
    """The decision, then what its reader must not miss: new failures, a worse task, crashes, idle labels."""
    ranked = list(ranking_sentences(standings)) if standings else []
    if decided.decision is None:
        return joined(*(ranked or [_ungated(inputs)]), *_failures(inputs))
    sentences = [_decision(decided)]
    if decided.decision == "invalid":
        tests = (test for each in decided.systems for test in each.tests)
        broken = (test.finding.headline for test in tests if test.kind == "rule" and test.shows_loss)
        return joined(*sentences, *islice(broken, 1))
    sentences += [*ranked, *newly_failing(inputs)]
    if losses := [test for test in decided.fired if test.kind == "task" and test.shows_loss]:
        if (worst := losses[0].finding.headline) != decided.leading.headline:
            sentences.append(worst)
        _, *others = dict.fromkeys(test.sample.task for test in losses if test.sample)
        if others:
            sentences.append(message("explanation.headline.other_tasks", tasks=listed(filter(None, others))))
    sentences += _failures(inputs)
    if (inputs.labels is not None or inputs.facts.labelled) and (raw := uncorrected(inputs)):
        sentences.append(_not_corrected(raw, inputs))
    return joined(*sentences)


def causes(decided: GateDecision) -> list[Text]:
    """Why the leading finding decides, and then each other one that the main table does not show."""
    if not decided.findings:
        return []
    leading = decided.leading
    others = [each.reason for each in decided.findings if each != leading and not each.is_in_table]
    return [cause for cause in (leading.cause, *others) if cause.en]


def _failures(inputs: GateInput) -> list[Text]:
    named = (inputs.rules.baseline, *inputs.facts.broken)
    return [
        message("explanation.headline.failed", system=name, cases=failures.cases)
        for name, failures in inputs.failures.items()
        if name not in named
    ][:2]


def _not_corrected(raw: Sequence[Sample], inputs: GateInput) -> Text:
    held = [test.sample for test in inputs.gated] + [test.sample for test in inputs.floors if test.sample]
    if not any(sample.corrected for sample in held):
        return message("explanation.headline.not_corrected")
    which = listed(f"{sample.system} ({sample.quantity.criterion})" for sample in raw)
    return message("explanation.headline.partly_corrected", which=which)


def _decision(decided: GateDecision) -> Text:
    """The most severe finding, and how the other systems did."""
    first, decisions = decided.leading.headline, list(decided.candidates.values())
    if len(decisions) < 2 or decided.general:
        return first
    clause, passed = Text(first.en.removesuffix("."), first.ja.removesuffix("。")), decisions.count("pass")
    key = "one_passes" if passed == 1 else "some_pass"
    return message(f"explanation.headline.{key}", first=clause, passed=passed, systems=len(decisions))


def _ungated(inputs: GateInput) -> Text:
    samples = [sample for sample in inputs.score_samples if sample.quantity.is_main]
    if len(samples) == 1:
        (only,) = samples
        mean = number(
            estimate_of(only.corrected.inference, inputs.look, only.quantity.scale).estimate
            if only.corrected
            else only.mean,
            only.quantity,
        )
        return message("explanation.headline.one_mean", **about_sample(only), mean=mean)
    if len(inputs.systems) == 1:
        return message("explanation.headline.one_system", criteria=len(samples))
    return message("explanation.headline.no_gate", names=listed(sorted(inputs.systems)))

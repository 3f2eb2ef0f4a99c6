"""What to tell the user about their labels: which were used, which were not, and what they did."""

from collections.abc import Iterator

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.human_labels import MIN_LABELS, is_random
from shinpan.analysis.gate.findings import about_sample, number
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.messages import listed, message
from shinpan.text import Text


def label_warnings(inputs: GateInput) -> Iterator[Text]:
    if inputs.labels is None:
        return
    unused = inputs.labels.filter(~is_random(inputs.rules))["sample"]
    if routed := unused.count():
        yield message("explanation.labels.routed", routed=routed)
    if unmarked := unused.null_count():
        yield message("explanation.labels.unmarked", unmarked=unmarked)
    short = uncorrected(inputs)
    if short and not unmarked:
        each = [message("explanation.phrase.labelled", **about_sample(r), labels=r.labelled) for r in short]
        names = Text(listed(one.en for one in each).en, listed(one.ja for one in each).ja)
        yield message("explanation.labels.too_few", names=names, min_labels=MIN_LABELS)
    yield from _biased_judge(inputs)


def labels_saved(inputs: GateInput) -> Iterator[Text]:
    for sample in _deciding(inputs):
        if sample.corrected and (saved := sample.corrected.labels_saved):
            counts = {"saved": saved, "used": sample.labelled, "alone": sample.labelled + saved}
            yield message("explanation.labels.saved", **about_sample(sample), **counts)


def uncorrected(inputs: GateInput) -> list[Sample]:
    """The judge's figures that decide, and that too few labels bear on."""
    judged = (each for each in _deciding(inputs) if each.quantity.is_judged)
    return [sample for sample in judged if not sample.corrected]


def _deciding(inputs: GateInput) -> list[Sample]:
    compared = [each.sample for each in inputs.compared if each.sample.quantity.is_compared]
    held = [test.sample for test in inputs.floors if test.sample and test.sample.quantity.kind == "score"]
    return [*compared, *held] or [sample for sample in inputs.score_samples if sample.quantity.is_compared]


def _biased_judge(inputs: GateInput) -> Iterator[Text]:
    """Where the judge's own estimate lies outside the corrected interval."""
    for compared in inputs.gated:
        sample, interval, mean = compared.sample, compared.comparison.interval, compared.sample.mean
        if sample.corrected and interval and mean is not None and not interval[0] <= mean <= interval[1]:
            judge = number(mean, sample.quantity, signed=True)
            people = number(compared.comparison.estimate, sample.quantity, signed=True)
            yield message("explanation.labels.biased_judge", **compared.values, judge=judge, people=people)

"""The margin: how much loss is tolerated, and whether a comparison is better, worse or within it."""

from dataclasses import dataclass

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.judge_values import DIGITS
from shinpan.analysis.frames.quantities import Quantity
from shinpan.result import Comparison, ComparisonOutcome, Estimate, Interval
from shinpan.stats.inference import ALPHA, Inference
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules


@dataclass(frozen=True)
class PairedTest:
    """A comparison, with the estimate that its outcome rests on: plain, corrected or length-controlled."""

    comparison: Comparison
    sample: Sample
    inference: Inference | None
    estimate: Estimate
    controlled: bool = False  # the estimate is the one at equal length
    few_changed: bool = False  # so few outputs differ that losing them all would stay within the margin
    owed_to_failures: bool = False  # it is worse only by failures, which the baseline has as often
    withheld: bool = False  # it passes only at equal length, and the estimate is the plain one

    @property
    def gains(self) -> Interval:
        quantity = self.sample.quantity
        return quantity.gains(self.estimate.interval or quantity.bounds)

    @property
    def fails(self) -> bool:
        margin = self.comparison.margin
        reaches_margin = margin is None or self.gains[0] <= -margin
        return self.comparison.outcome == "worse" and reaches_margin and not self.few_changed

    @property
    def passes(self) -> bool:
        return self.comparison.outcome != "inconclusive" and not self.fails


def margin_of(quantity: Quantity, consistency: float | None) -> float | None:
    """In the estimate's units. A rule tolerates no loss, so it shows no margin."""
    if quantity.margin is None or (quantity.is_rule and not quantity.is_compared):
        return None
    return round(quantity.margin * quantity.span * (1 if consistency is None else consistency), DIGITS)


def outcome_of(gains: Interval, p_adjusted: float, margin: float | None) -> ComparisonOutcome:
    if p_adjusted < ALPHA:
        return "better" if sum(gains) > 0 else "worse"
    return "within_margin" if margin is None or gains[0] > -margin else "inconclusive"


def few_outputs_differ(sample: Sample, rules: Rules, look: Look) -> bool:
    """Scores need this only where too few outputs changed for length to be held equal."""
    rarest = sample.quantity.rarest_loss
    if rarest is None or not (sample.quantity.kind == "verdict" or rules.gate.length_controlled):
        return False
    some_identical = sample.changed < len(sample.cases)
    return some_identical and sample.most_changed(look.alpha) < rarest


def position_decides(sample: Sample, rules: Rules, few_changed: bool) -> bool:
    """Flips become ties only when verdicts are combined, and people's labels correct for those ties."""
    return rules.combine == "verdict" and sample.corrected is None and not few_changed

"""Where the margin is applied: each candidate against the baseline, and against a floor in `gate.min`."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl
from msgspec import structs

from shinpan.analysis.position import Orders
from shinpan.analysis.quantities import NO_CLAIM, Quantity
from shinpan.analysis.samples import Sample, UnpairedSample, estimate_of
from shinpan.analysis.tests import (
    NO_LIMIT,
    Gain,
    Test,
    about_comparison,
    about_floor,
    about_loss,
    measured,
    number,
)
from shinpan.analysis.values import DIGITS
from shinpan.result import Comparison, ComparisonOutcome, Correction, Estimate, Interval, Position
from shinpan.stats.inference import ALPHA, Inference, Look, benjamini_hochberg, wilson
from shinpan.suite.schema import Rules

Positions = Mapping[tuple[str | None, ...], Position]  # by candidate, criterion and, for task rows, task
_MANY_FAIL_CHECKS = 0.2
_CANCELLED = Orders()


@dataclass(frozen=True, kw_only=True)
class Compared:
    """A comparison, with the estimate that its outcome rests on: plain, corrected or at equal length."""

    comparison: Comparison
    sample: Sample
    inference: Inference | None
    estimate: Estimate
    rules: Rules
    look: Look
    controlled: bool = False  # the estimate is the one at equal length
    identical: bool = False  # all the outputs are
    few_changed: bool = False  # so few outputs differ that losing them all would stay within the margin
    orders: Orders = _CANCELLED
    owed_to_failures: bool = False  # it is worse only by failures, which the baseline has as often
    withheld: bool = False  # it passes only at equal length, and the estimate is the plain one

    @property
    def gains(self) -> Interval:
        quantity = self.sample.quantity
        return quantity.gains(self.estimate.interval or quantity.bounds)

    @property
    def accepted(self) -> float:
        """The loss that the user has accepted. A margin that nobody wrote accepts none that is proven."""
        return (self.comparison.margin or 0) if self.sample.quantity.is_margin_written else 0.0

    @property
    def values(self) -> dict[str, object]:
        return about_comparison(self.sample, self.comparison, self.estimate)

    def gain_of(self, inference: Inference, alpha: float | None = None) -> Gain:
        quantity = self.sample.quantity
        return Gain.of(inference, alpha or self.look.alpha, quantity.even, quantity.sign)

    def with_outcome(self, outcome: ComparisonOutcome, **figures: float | None) -> "Compared":
        return replace(self, comparison=structs.replace(self.comparison, outcome=outcome, **figures))

    @cached_property
    def test(self) -> Test:
        margin, accepted = self.comparison.margin, self.accepted
        is_ruled_out = self.identical or self.few_changed
        if self.rules.gate.edition == 1:  # a proven loss failed where its interval reached the margin
            is_short = is_ruled_out or (margin is not None and self.gains[0] > -margin)
            accepted = NO_LIMIT if is_short else 0.0
        elif is_ruled_out and accepted:
            accepted = NO_LIMIT
        return Test(
            kind="criterion",
            system=self.sample.system,
            gain=self.gain_of(self.inference) if self.inference else None,
            worst_cases=tuple if margin is None or is_ruled_out else self.worst_cases,
            margin=NO_LIMIT if margin is None or is_ruled_out else margin,
            accepted=accepted,
            is_proven=self.comparison.outcome == "worse",
            units=None if self.identical else min(side.units for side in self.sample.sides),
            sample=self.sample,
            values=self._wording,
            variants=self._variants,
            # A loss goes before a gain, and a large change before a small one.
            prominence=abs(sum(self.gains) / 2) / self.sample.quantity.span
            + {"worse": 2, "better": 1}.get(self.comparison.outcome, 0),
        )

    def worst_cases(self) -> Iterator[Gain]:
        """Yield each estimate that the gate tests, had all that is missing gone as badly as it could."""
        if worst := self.sample.worst_case:
            is_controlled = self.rules.gate.length_controlled and worst.quantity.is_judged
            found = (worst.best, worst.controlled if is_controlled else None)
            yield from (self.gain_of(each) for each in found if each)

    @property
    def without_failed_checks(self) -> Gain | None:
        """The gain without the pairs that tie by both failing the checks, which could dilute a loss."""
        cases = self.sample.cases
        judged = cases.filter(pl.col("tie_reason").ne_missing("checks"))
        if len(cases) - len(judged) < _MANY_FAIL_CHECKS * len(cases) or self.sample.corrected:
            return None
        plain = replace(self.sample, cases=judged).plain
        return self.gain_of(plain) if plain else None

    @property
    def lowest_gain(self) -> float:
        """The low end of the interval, had all that is missing gone as badly as it could."""
        return min([self.gains[0], *(each.low for each in self.worst_cases())])

    @property
    def least_margin(self) -> float:
        """The least margin, in hundredths of the scale, that would accept this loss with its gaps."""
        lowest, usual = self.lowest_gain, self.sample.quantity.margin or 0
        return max((int(-100 * lowest * usual / (self.comparison.margin or math.ulp(1))) + 1) / 100, usual)

    @property
    def is_explained(self) -> bool:
        """Whether a condition of the gate says better than the test why the comparison is in doubt."""
        lacks_control = self.inference is None and self.sample.plain is not None
        is_in_doubt = self.orders.one_order and not (self.few_changed or self.test.shows_loss)
        return (
            lacks_control or self.withheld or is_in_doubt or (self.owed_to_failures and not self.test.passes)
        )

    @property
    def is_surely_better(self) -> bool:
        """Whether the comparison shows a gain that the missing cases cannot have made."""
        return self.comparison.outcome == "better" and all(each.low > 0 for each in self.worst_cases())

    @property
    def _variants(self) -> tuple[str, ...]:
        outcome, margin, quantity = self.comparison.outcome, self.comparison.margin, self.sample.quantity
        applies = {
            "identical": self.identical,
            "few_changed": self.few_changed and outcome != "better",
            "no_claims": quantity.method == NO_CLAIM,
            "no_margin": margin is None and outcome == "worse",
            "past_margin": margin is not None and self.gains[1] < -margin,
            "small": margin is not None and not quantity.is_margin_written and self.gains[0] > -margin,
            "shared_failures": self.owed_to_failures and margin is not None,
            # The interval leaves out zero, but the p-value does not hold beside those of other comparisons.
            "among_many": self.gains[1] < 0
            and outcome != "worse"
            and not (self.owed_to_failures or self.orders.reach)
            and (margin is None or outcome == "inconclusive"),
            outcome: outcome in ("better", "worse"),
            "unlimited": margin is None,
            "at_equal_length": self.controlled,
            "by_count": self.few_changed,  # the interval may reach the margin all the same
            "win_rate": quantity.kind == "verdict",
        }
        return tuple(name for name, holds in applies.items() if holds)

    def _wording(self) -> dict[str, object]:
        quantity, worst = self.sample.quantity, self.test.worst_case
        return (
            self.values
            | about_loss(self.comparison, -self.lowest_gain)
            | {
                "measured": measured(self.sample, self.comparison, self.estimate, self.controlled),
                "changed": self.sample.changed,
                "cases": self.sample.gaps,
                "value": number(
                    quantity.estimate_of(worst.estimate) if worst else None, quantity, signed=True
                ),
            }
        )


def compare(
    samples: Sequence[Sample],
    rules: Rules,
    look: Look,
    positions: Positions,
    orders: Mapping[tuple[str, str], Orders],
    identical: Collection[str] = (),
    fails_as_often: Callable[[Sample], bool] = lambda sample: False,
) -> tuple[Compared, ...]:
    """Estimate each sample of differences, and give it an outcome beside all the others."""
    found = _with_outcomes([_estimate(each, rules, look, positions, orders, identical) for each in samples])
    if rules.gate.length_controlled:
        found = tuple(map(_stricter, found, _with_outcomes([_at_equal_length(each) for each in found])))
    return tuple(_discount_shared_failures(each, fails_as_often) for each in found)


def outcome_of(gains: Interval, p_adjusted: float, margin: float | None) -> ComparisonOutcome:
    if p_adjusted < ALPHA:
        return "better" if sum(gains) > 0 else "worse"
    return "within_margin" if margin is None or gains[0] > -margin else "inconclusive"


def position_decides(sample: Sample, rules: Rules, few_changed: bool) -> bool:
    """Say whether flips count as ties. They do when verdicts are combined, unless labels correct them."""
    return rules.combine == "verdict" and sample.corrected is None and not few_changed


def _estimate(
    sample: Sample,
    rules: Rules,
    look: Look,
    positions: Positions,
    orders: Mapping[tuple[str, str], Orders],
    identical: Collection[str],
) -> Compared:
    """Work out one comparison's figures. Its outcome depends on the other comparisons, and comes later."""
    quantity, is_verdict = sample.quantity, sample.quantity.kind == "verdict"

    def shown(inference: Inference | None) -> Estimate | None:
        return estimate_of(inference, look, quantity.bounds, quantity.even) if inference else None

    main = shown(sample.best) or Estimate(estimate=sample.mean, interval=None, p=None)
    key = (sample.system, quantity.criterion, *([] if sample.task is None else [sample.task]))
    position = positions.get(key) if is_verdict else None
    few_changed = _few_outputs_differ(sample, rules, look)
    consistency = position.consistency if position and position_decides(sample, rules, few_changed) else None
    is_raw_verdict = is_verdict and not sample.corrected and sample.system not in identical
    own_orders = orders.get((sample.system, quantity.criterion), _CANCELLED) if is_raw_verdict else _CANCELLED
    if consistency is None and not few_changed:
        consistency = own_orders.most_consistency
    is_watched = sample.task is None or rules.gate.each_task is not False
    comparison = Comparison(
        baseline=rules.baseline or "",
        candidate=sample.system,
        criterion=quantity.criterion,
        kind=quantity.kind,
        n=sample.n,
        estimate=main.estimate,
        interval=main.interval,
        p=main.p,
        p_adjusted=None,
        outcome="inconclusive",
        gated=quantity.is_compared and is_watched and rules.gate.require != "nothing",
        margin=_margin_of(quantity, consistency),
        scale=quantity.scale,
        lower_is_better=quantity.lower_is_better,
        task=sample.task,
        wins=int((sample.values > 0.5).sum()) if is_verdict else None,
        ties=int((sample.values == 0.5).sum()) if is_verdict else None,
        losses=int((sample.values < 0.5).sum()) if is_verdict else None,
        wilson=wilson(sample.mean, sample.n) if is_verdict and sample.mean is not None else None,
        position=position,
        length_controlled=shown(sample.controlled),
        judge_only=shown(sample.plain) if sample.corrected else None,
        correction=_correction(sample),
        unpaired=sample.summary if isinstance(sample, UnpairedSample) else None,
    )
    return Compared(
        comparison=comparison,
        sample=sample,
        inference=sample.best,
        estimate=main,
        rules=rules,
        look=look,
        identical=sample.system in identical,
        few_changed=few_changed,
        orders=own_orders,
    )


def _margin_of(quantity: Quantity, consistency: float | None) -> float | None:
    """Return the margin in the estimate's units. A rule tolerates no loss, so it shows no margin."""
    if quantity.margin is None or (quantity.is_rule and not quantity.is_compared):
        return None
    return round(quantity.margin * quantity.span * (1 if consistency is None else consistency), DIGITS)


def _few_outputs_differ(sample: Sample, rules: Rules, look: Look) -> bool:
    """Say whether so few outputs changed that losing them all would stay within the margin.

    Scores need this only where too few outputs changed for length to be held equal.
    """
    rarest = sample.quantity.rarest_loss
    if rarest is None or not (sample.quantity.kind == "verdict" or rules.gate.length_controlled):
        return False
    some_identical = sample.changed < len(sample.cases)
    return some_identical and sample.most_changed(look.alpha) < rarest


def _correction(sample: Sample) -> Correction | None:
    if sample.corrected is None or sample.mean is None:
        return None
    return Correction(
        labels=sample.labelled,
        judge_bias=round(sample.mean - sample.corrected.inference.estimate, DIGITS),
        labels_saved=sample.corrected.labels_saved,
        labels_needed=None,
    )


def _with_outcomes(found: list[Compared]) -> tuple[Compared, ...]:
    """Adjust the p-values of the comparisons that decide as one family, and the rest as another.

    Gains lend a loss no significance. Otherwise a change that helps many criteria would often fail by chance.
    """
    for decides in (True, False):
        family = {
            index: each.estimate.p
            for index, each in enumerate(found)
            if each.estimate.p is not None and each.sample.quantity.is_compared == decides
        }
        losses = {
            i for i in family if decides and found[i].rules.gate.edition > 1 and sum(found[i].gains) < 0
        }
        of_all = benjamini_hochberg(list(family.values()))
        of_losses = benjamini_hochberg([p if i in losses or p > ALPHA else ALPHA for i, p in family.items()])
        for index, p, p_of_loss in zip(family, of_all, of_losses, strict=True):
            found[index] = _with_outcome(found[index], p_of_loss if index in losses else p)
    return tuple(found)


def _with_outcome(found: Compared, p_adjusted: float) -> Compared:
    (low, high), orders, margin = found.gains, found.orders, found.comparison.margin
    outcome = outcome_of(found.gains, p_adjusted, margin)
    if orders.one_order and high >= -orders.reach:
        outcome = "inconclusive"
    elif orders.reach and low <= orders.reach and high >= -orders.reach:
        outcome = outcome_of(found.gains, 1.0, margin)
    # The same outputs cannot differ, however few they are.
    if found.identical or (found.few_changed and outcome == "inconclusive"):
        outcome = "within_margin"
    return found.with_outcome(outcome, p_adjusted=p_adjusted)


def _at_equal_length(found: Compared) -> Compared:
    unknown = Estimate(estimate=found.sample.mean, interval=None, p=None)
    estimate = found.comparison.length_controlled or unknown
    found = found.with_outcome("inconclusive", p_adjusted=None)
    return replace(found, inference=found.sample.controlled, estimate=estimate, controlled=True)


def _stricter(plain: Compared, controlled: Compared) -> Compared:
    """Let length control take a pass away but never give one: an output cut short is worse for it."""
    if not plain.sample.quantity.is_judged or (plain.few_changed and not controlled.inference):
        return plain
    if not controlled.test.passes:
        return controlled
    if not plain.test.passes:
        return replace(plain.with_outcome("inconclusive"), withheld=True)
    worst_first = ("worse", "inconclusive", "within_margin", "better")
    return min(controlled, plain, key=lambda each: worst_first.index(each.comparison.outcome))


def _discount_shared_failures(found: Compared, fails_as_often: Callable[[Sample], bool]) -> Compared:
    """Withdraw a loss that comes only from failures which the baseline has as often.

    The baseline's failures are left out and a candidate's count, so equal systems would show a loss.
    """
    made = found.sample.without_failures if found.comparison.outcome == "worse" else None
    if made is None or not fails_as_often(found.sample):
        return found
    of_made = made.controlled if found.controlled else made.best
    if of_made and found.gain_of(of_made).high < 0:
        return found
    outcome = outcome_of(found.gains, 1.0, found.comparison.margin)
    return replace(found.with_outcome(outcome), owed_to_failures=True)


def floor_test(
    sample: Sample,
    bound: float,
    look: Look,
    claims_nothing: Sequence[int] = (),
    level: float = ALPHA,
    infer: Callable[[Sample], Inference | None] = lambda sample: sample.best,
) -> Test:
    """Test a mean against its floor, and again without outputs that claim nothing and so have full marks."""

    def gain_of(each: Sample) -> Gain | None:
        found = infer(each)
        return Gain.of(found, look.share_of(level), bound, each.quantity.sign) if found else None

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
        estimate = estimate_of(found, look, shown.quantity.extent) if (found := infer(shown)) else None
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


def win_rate_floor_test(found: Compared) -> Test:
    test = floor_test(found.sample, win_rate_floor(found), found.look)
    return replace(test, is_proven=bool(test.gain and test.gain.high < -found.orders.reach))


def win_rate_floor(found: Compared) -> float:
    """Return the floor of a win rate. Flips pull it towards a half, so a lower floor moves up too."""
    rules, position = found.rules, found.comparison.position
    bound = rules.gate.min[found.comparison.criterion]
    if position and position.consistency is not None and position_decides(found.sample, rules, False):
        return max(bound, 0.5 - (0.5 - bound) * position.consistency)
    return bound


def systems_with_minimums(systems: Sequence[str], baseline: str | None) -> list[str]:
    """Return the systems that a `min` or a rule applies to: all but the baseline, unless it is alone."""
    return sorted({system for system in systems if system != baseline} or set(systems))

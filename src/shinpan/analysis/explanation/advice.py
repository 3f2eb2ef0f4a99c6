"""What to do next, and what would settle an inconclusive result: more cases, repeats or labels."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.spending import Spending, spending
from shinpan.analysis.gate.candidates import Candidate, candidates_of
from shinpan.analysis.gate.decision import GateDecision
from shinpan.analysis.gate.findings import BLANK
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.missing_rules import worst_inferences
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.result import Need
from shinpan.stats.power import MOST_GROWTH, GatedEstimate, chance_settled, fewest_to_add
from shinpan.stats.sequential import Look
from shinpan.text import Text

Addition = Literal["cases", "repeats", "labels"]
Needs = tuple[Need, ...]
_MOST_REPEATS = 10


@dataclass(frozen=True)
class _Undecided:
    """An estimate that the gate tests, and the cases behind it."""

    estimate: GatedEstimate
    sample: Sample | None  # none for a measure, which only more cases can settle

    @property
    def is_stuck(self) -> bool:
        """Every case lies on the very line that the interval must clear, and more of the same never would."""
        on_the_line = self.estimate.estimate == self.estimate.passes_above
        return on_the_line and self.sample is not None and len(set(self.sample.values)) == 1

    def remaining(self, addition: Addition, count: int, spent: Spending) -> float:
        """The share of the variance that is left after the addition."""
        sample, share, growth = self.sample, 1.0, 1 + count / spent.cases
        if sample is None:
            share = float(addition == "cases")
        elif addition == "repeats":
            share = 0.0 if sample.corrected else min(1.0, sample.noise / self.estimate.error**2)
            growth = 1 + count / spent.repeats
        elif addition == "labels":
            everything = 1 - sample.labelled / sample.n  # the most that labels could remove of their part
            corrected = sample.corrected
            share = min(1.0, corrected.label_share / everything) if corrected and everything else 0.0
            growth = min(1 + count / max(sample.labelled, 1), sample.n / max(sample.labelled, 1))
        return 1 - share + share / growth


def next_steps(decided: GateDecision, inputs: GateInput, *, is_ranked: bool) -> Iterator[Text]:
    yield from (finding.advice for finding in decided.findings if finding.advice)
    failed = (finding for finding in decided.findings if finding.decision == "fail")
    if decided.decision == "fail" and any(finding.lies_in_cases for finding in failed):
        is_judged = any(quantity.is_judged and quantity.decides for quantity in inputs.quantities)
        yield message(f"explanation.advice.{'read_worst_cases' if is_judged else 'read_failed_checks'}")
    if decided.decision == "inconclusive" and not decided.exit_code(inputs.rules.gate):
        yield message("explanation.advice.exit_code")
    if decided.decision is None and inputs.rules.baseline is None and not is_ranked:
        several = inputs.table["system"].n_unique() > 1
        yield message("explanation.advice.name_baseline" if several else "explanation.advice.add_baseline")


def ways_to_settle(table: Judgments, decided: GateDecision, inputs: GateInput) -> tuple[Needs, list[Text]]:
    """The ways to settle the result, and their wording. None where more data would not remove the doubt."""
    if decided.decision != "inconclusive" or not all(finding.more_data_helps for finding in decided.findings):
        return (), []
    undecided = [each for each in candidates_of(inputs) if decided.candidates[each.name] == "inconclusive"]
    needs = _needs_of(undecided, spending(table))
    labelled = any(sample.corrected for each in undecided for sample in each.samples)
    too_few = (each.values for each in decided.findings if each.key in ("too_few_cases", "too_few_groups"))
    if not needs and (values := next(too_few, None)):
        return (), [message("explanation.need.the_least", least=values["least"])]
    return needs, list(_need_advice(needs, labelled=labelled))


def _needs_of(undecided: Sequence[Candidate], spent: Spending) -> Needs:
    """Each addition that would probably settle every undecided system by itself, the cheapest first."""
    additions: tuple[Addition, ...] = ("labels", "cases", "repeats")
    needs = []
    for addition in additions:
        counts = [_count(addition, candidate, spent) for candidate in undecided]
        if counts and None not in counts:
            count = max(filter(None, counts))
            share = {"cases": count / spent.cases, "repeats": count / spent.repeats, "labels": 0}[addition]
            cost = None if spent.cost is None or addition == "labels" else round(spent.cost * share, 6)
            needs.append(Need(add=addition, count=count, calls=math.ceil(spent.calls * share), cost=cost))
    return tuple(sorted(needs, key=lambda need: need.calls or 0))


def _count(addition: Addition, candidate: Candidate, spent: Spending) -> int | None:
    held = candidate.samples
    units = [sample.units for sample in held] + [test.sample.units for test in candidate.measure_tests]
    if not units:
        return None
    fewest = max(min(units), 1)
    short = math.ceil(spent.cases * (candidate.gate.min_cases / fewest - 1))
    estimates = list(_gated_estimates(candidate))
    if short > 0 and addition != "cases":
        return None
    if len(estimates) < len(units):
        return short if short > 0 else None
    if any(each.is_stuck for each in estimates):
        return None
    look = candidate.inputs.look
    alpha = Look(look.sizes, look.sizes[-1]).alpha

    def chance_with(count: int) -> float:
        remaining = [each.remaining(addition, count, spent) for each in estimates]
        improving = candidate.gate.require == "improvement" and bool(candidate.tests)
        return chance_settled([each.estimate for each in estimates], remaining, alpha, improving)

    most = {
        "cases": MOST_GROWTH * max(spent.cases, candidate.gate.min_cases),
        "repeats": _MOST_REPEATS - spent.repeats,
        "labels": max((sample.n - sample.labelled for sample in held if sample.corrected), default=0),
    }
    return fewest_to_add(chance_with, short, most[addition])


def _gated_estimates(candidate: Candidate) -> Iterator[_Undecided]:
    for test in candidate.tests:
        quantity, margin = test.sample.quantity, test.comparison.margin
        if inference := test.inference:
            worst = worst_inferences(test, candidate.inputs)
            inference = min([inference, *worst], key=lambda each: quantity.sign * each.estimate)
            gain = quantity.sign * (inference.estimate - quantity.even)
            error = inference.error_towards(-quantity.sign)
            estimate = GatedEstimate(gain, error, -math.inf if margin is None else -margin, 0.0, 0.0)
            yield _Undecided(estimate, test.sample)
    for minimum in candidate.minimums:
        if inference := (minimum.worst_case or minimum).sample.best:
            clearance = minimum.sample.quantity.sign * (inference.estimate - minimum.bound)
            error = inference.error_towards(-minimum.sample.quantity.sign)
            yield _Undecided(GatedEstimate(clearance, error, 0.0, 0.0), minimum.sample)
    yield from (_Undecided(found, None) for each in candidate.measure_tests if (found := each.gated_estimate))


def _need_advice(needs: Sequence[Need], *, labelled: bool) -> Iterator[Text]:
    if not needs:
        yield message("explanation.need.none")
    for place, need in enumerate(needs):
        key = "labelled_cases" if need.add == "cases" and labelled else need.add
        action = message(f"explanation.add.{key}", count=need.count)
        if place:
            action = Text(action.en[0].lower() + action.en[1:], action.ja)
        yield message(f"explanation.need.{'other' if place else 'first'}", action=action, price=_price(need))


def _price(need: Need) -> Text:
    if not need.calls:
        return BLANK
    if not need.cost:
        return message("explanation.need.calls", calls=need.calls)
    return message("explanation.need.calls_and_cost", calls=need.calls, dollars=max(need.cost, 0.01))

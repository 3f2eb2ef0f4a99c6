"""What to do next, and what would settle an inconclusive result."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.frames.judge_values import WORTH_TO_B
from shinpan.analysis.frames.spending import Spending, spending
from shinpan.analysis.gate.candidates import Candidate
from shinpan.analysis.gate.decision import GateDecision
from shinpan.analysis.gate.findings import BLANK
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.tests import Test
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.result import Need
from shinpan.stats.inference import ALPHA
from shinpan.stats.power import CHANCE, MOST_GROWTH, OF_SAMPLING, Outlook, chance_settled, fewest_to_add, z_of
from shinpan.text import Text

Addition = Literal["missing", "labels", "cases", "trials", "repeats"]
Needs = tuple[Need, ...]
_MOST_REPEATS = _MOST_TRIALS = 10


def next_steps(decided: GateDecision, inputs: GateInput, *, is_ranked: bool) -> Iterator[Text]:
    failed = (finding for finding in decided.findings if finding.decision == "fail")
    if decided.decision == "fail" and any(finding.lies_in_cases for finding in failed):
        is_judged = any(quantity.is_judged and quantity.decides for quantity in inputs.quantities)
        yield message(f"explanation.advice.{'read_worst_cases' if is_judged else 'read_failed_checks'}")
    yield from (finding.advice for finding in decided.findings if finding.advice)
    lost = [each for system in decided.systems for each in system.compared if each.test.shows_loss]
    margins = [each.least_margin for each in lost if not each.sample.quantity.is_margin_written]
    if decided.decision == "fail" and margins and max(margins) < 1:
        yield message("explanation.advice.accept_loss", margin=max(margins))
    if decided.decision == "inconclusive" and not decided.exit_code(inputs.rules.gate):
        yield message("explanation.advice.exit_code")
    if decided.decision is None and inputs.rules.baseline is None and not is_ranked:
        several = inputs.table["system"].n_unique() > 1
        yield message("explanation.advice.name_baseline" if several else "explanation.advice.add_baseline")


def ways_to_settle(table: Judgments, decided: GateDecision, inputs: GateInput) -> tuple[Needs, list[Text]]:
    """Return the ways to settle the result, and their wording. Not every doubt yields to more data."""
    if decided.decision != "inconclusive" or not all(finding.more_data_helps for finding in decided.findings):
        return (), []
    spent = spending(table)
    undecided = [
        _Undecided(each, spent) for each in decided.systems if decided.candidates[each.name] == "inconclusive"
    ]
    needs = _needs_of(undecided, spent)
    too_few = (each.values for each in decided.findings if each.key == "too_few_cases")
    if not needs and (values := next(too_few, None)):
        return (), [message("explanation.need.the_least", least=values["least"])]
    labelled = any(sample.corrected for each in undecided for sample in each.candidate.samples)
    words = list(_need_advice(needs, labelled=labelled))
    if inputs.facts.samples and needs and {need.add for need in needs}.isdisjoint({"missing", "trials"}):
        words += (
            [] if any(each.shortfall > 0 for each in undecided) else [message("explanation.need.trials_help")]
        )
    return needs, words


@dataclass(frozen=True)
class _Undecided:
    """A system that is inconclusive. Every addition is reckoned with its gaps judged as well."""

    candidate: Candidate
    spent: Spending

    @cached_property
    def tests(self) -> list[Test]:
        """Those that more data bears on: not rules, nor guards that have held."""
        guards = (test for test in self.candidate.guards if test.outcome != "holds")
        return [test for test in (*self.candidate.tests, *guards) if test.kind != "rule"]

    @cached_property
    def gaps(self) -> set[int]:
        """The cases that lack a judgment, or a part of one."""
        is_gap = pl.col("value").is_null() | pl.col("worst").ne_missing(pl.col("value"))
        sides = (side for test in self.tests if test.sample for side in test.sample.sides)
        return {case for side in sides for case in side.cases.filter(is_gap)["case"]}

    @cached_property
    def shortfall(self) -> int:
        """How many cases it lacks for `min_cases`."""
        units = [test.units / _judged_share(test.sample) for test in self.tests if test.units is not None]
        fewest = max(min(units, default=math.inf), 1)
        return math.ceil(round(self.spent.cases * (self.candidate.gate.min_cases / fewest - 1), 6))

    @cached_property
    def outlooks(self) -> list[Outlook]:
        look = self.candidate.inputs.look
        last, compared = replace(look, size=look.sizes[-1]), max(len(self.candidate.inputs.gated), 1)
        found = []
        for test in self.tests:
            if outlook := test.outlook(look.share_of(test.level), last.share_of(test.level)):
                # A loss must hold beside the run's other comparisons.
                stretch = z_of(ALPHA / compared) / z_of(ALPHA) if test.kind == "criterion" else 1
                found.append(replace(outlook, fail_reach=outlook.fail_reach * stretch))
        return found

    def count(self, addition: Addition) -> int | None:
        """Return how many to add, or None where this addition alone would probably not settle it."""
        if self.shortfall > 0 and addition != "cases":
            return None
        if len(self.outlooks) < len(self.tests):
            return self.shortfall if self.shortfall > 0 else None
        if not self.tests or any(map(_is_stuck, self.tests)):
            return None
        if addition == "missing":
            return len(self.gaps) if self.gaps and self._chance_with(addition, 0) >= CHANCE else None
        corrected = [each for each in self.candidate.samples if each.corrected]
        most = {
            "cases": MOST_GROWTH * max(self.spent.cases, self.candidate.gate.min_cases),
            "repeats": _MOST_REPEATS - self.spent.repeats,
            "trials": (_MOST_TRIALS - self.spent.trials)
            * (self.candidate.inputs.facts.samples or self.spent.trials > 1),
            "labels": max((each.n - each.labelled for each in corrected), default=0),
        }
        return fewest_to_add(lambda count: self._chance_with(addition, count), self.shortfall, most[addition])

    def _chance_with(self, addition: Addition, count: int) -> float:
        remaining = []
        for test, outlook in zip(self.tests, self.outlooks, strict=True):
            share, growth = self._effect(addition, count, test.sample, outlook.error)
            remaining.append((1 - share + share / growth) * _judged_share(test.sample))
        improving = self.candidate.gate.require == "improvement" and bool(self.candidate.compared)
        return chance_settled(self.outlooks, remaining, improving)

    def _effect(
        self, addition: Addition, count: int, sample: Sample | None, error: float
    ) -> tuple[float, float]:
        """Return the share of the variance that the addition bears on, and by what factor it divides it."""
        if addition == "cases":
            return 1.0, 1 + count / self.spent.cases
        if sample is None or addition == "missing":
            return 0.0, 1.0
        if addition == "labels":
            everything = 1 - sample.labelled / sample.n  # the most that labels could remove of their part
            corrected, labelled = sample.corrected, max(sample.labelled, 1)
            share = min(1.0, corrected.label_share / everything) if corrected and everything else 0.0
            return share, min(1 + count / labelled, sample.n / labelled)
        if sample.corrected:
            return 0.0, 1.0
        if addition == "repeats":
            return min(1.0, sample.noise / error**2), 1 + count / self.spent.repeats
        share = (
            self._trial_noise.get(sample.quantity.key, 0) / error**2 if self.spent.trials > 1 else OF_SAMPLING
        )
        return min(1.0, share), 1 + count / self.spent.trials

    @cached_property
    def _trial_noise(self) -> dict[tuple[str, str], float]:
        """By kind and criterion, the part of an estimate's variance that more trials would remove."""
        inputs, system, value = self.candidate.inputs, pl.coalesce("system", "system_b"), pl.col("value")
        by_system = (
            inputs.table.filter(system.is_in([self.candidate.name, inputs.rules.baseline]))
            .group_by("kind", "criterion", system, "case", "trial")
            .agg(value=pl.coalesce("score", WORTH_TO_B).mean())
            .group_by("kind", "criterion", "system", "case")
            .agg(value.var() / value.count())
            .group_by("kind", "criterion", "system")
            .agg(value.mean() / pl.len())
        )
        return {
            (kind, name): round(noise, 12)
            for kind, name, noise in by_system.group_by("kind", "criterion").agg(value.sum()).rows()
        }


def _judged_share(sample: Sample | None) -> float:
    return sample.n / len(sample.cases) if sample and sample.n else 1.0


def _is_stuck(test: Test) -> bool:
    """Every case lies on the very line that the interval must clear, and more of the same never would."""
    on_the_line = test.gain is not None and test.gain.estimate == -test.margin == -test.accepted
    return on_the_line and test.sample is not None and len(set(test.sample.values)) == 1


def _needs_of(undecided: Sequence[_Undecided], spent: Spending) -> Needs:
    """Return each addition that would probably settle every undecided system, the cheapest first."""
    gaps = len(set().union(*(each.gaps for each in undecided)))
    additions: tuple[Addition, ...] = ("missing", "labels", "cases", "trials", "repeats")
    needs = []
    for addition in additions:
        counts = [each.count(addition) for each in undecided]
        if counts and None not in counts:
            count = gaps if addition == "missing" else max(filter(None, counts))
            of = {"cases": spent.cases, "trials": spent.trials, "repeats": spent.repeats}.get(
                addition, math.inf
            )
            share = count / of + gaps / spent.cases
            cost = round(spent.cost * share, 6) if spent.cost is not None and share else None
            needs.append(
                Need(add=addition, count=count, calls=math.ceil(spent.calls * share), cost=cost, missing=gaps)
            )
            if addition == "missing":
                break
    return tuple(sorted(needs, key=lambda need: need.calls or 0))


def _need_advice(needs: Sequence[Need], *, labelled: bool) -> Iterator[Text]:
    if not needs:
        yield message("explanation.need.none")
    for place, need in enumerate(needs):
        key = "labelled_cases" if need.add == "cases" and labelled else need.add
        action = message(f"explanation.add.{key}", count=need.count)
        if need.missing and need.add != "missing":
            action = message("explanation.add.after_missing", count=need.missing, action=_lower(action))
        which = "other" if place else "first"
        yield message(
            f"explanation.need.{which}", action=_lower(action) if place else action, price=_price(need)
        )


def _lower(sentence: Text) -> Text:
    return Text(sentence.en[0].lower() + sentence.en[1:], sentence.ja)


def _price(need: Need) -> Text:
    if not need.calls:
        return BLANK
    if not need.cost:
        return message("explanation.need.calls", calls=need.calls)
    return message("explanation.need.calls_and_cost", calls=need.calls, dollars=max(need.cost, 0.01))

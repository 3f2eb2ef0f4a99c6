"""What to do next, what would settle a result, and how likely a harmless change is to pass."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, get_args

import numpy as np
import polars as pl

from shinpan.analysis.gate import GateDecision
from shinpan.analysis.gate_input import Candidate, GateInput
from shinpan.analysis.ranking import Standings
from shinpan.analysis.samples import Sample
from shinpan.analysis.tests import BLANK, NO_LIMIT, PART_GUARDS, Gain, Test, about_sample, in_lower_case
from shinpan.judgments import OVERALL, SYSTEM_JUDGED, WORTH_TO_B, Judgments, Spending, spending
from shinpan.messages import message
from shinpan.methods.registry import METHODS
from shinpan.result import Need
from shinpan.run_record import ByCase, RunFacts
from shinpan.stats.inference import (
    ALPHA,
    CHANCE,
    MOST_GROWTH,
    OF_SAMPLING,
    Floats,
    Outlook,
    chance_settled,
    fewest_to_add,
    infer_mean,
    z_of,
)
from shinpan.suite.schema import Criterion, Rules
from shinpan.text import Text

_Addition = Literal["missing", "labels", "cases", "trials", "repeats"]
Needs = tuple[Need, ...]
_MOST_REPEATS = _MOST_TRIALS = 10

USUAL_COUNT = 100  # cases, with which most harmless changes pass
LIKELY = 0.9
_DRAWS = 200
_MOST_DRAWN = 2000  # cases. A larger set is drawn as one of this size with a wider margin
_FEWEST_PAST = 10  # cases of an earlier run, for its spread to be believed
_SIZES = (30, 50, 75, 100, 150, 200, 300, 500, 750, 1000, 2000, 5000, 10_000)
# How far a case's two outputs usually lie apart, as shares of the scale, in a hundred cases.
_USUAL_SCORES = np.repeat([0, 0.25, 0.5], [49, 45, 6])  # a paired SD of 0.83 on a scale of 1 to 5
_USUAL_PASS_FAIL = np.repeat([0.0, 1.0], [86, 14])
_USUAL_VERDICTS = np.repeat([0, 0.5], [23, 77])
_USUAL_CONSISTENCY = 0.85

_LARGEST_ADVISED_MARGIN = 0.3  # a gate that tolerates more than this is as good as off
# The advice on these is to trade the loss for gains elsewhere. That is no use where the whole fails too.
_TRADES = ("task.fails", "classes.fails", "fields.fails", "item.fails")


def next_steps(decided: GateDecision, inputs: GateInput, *, is_ranked: bool) -> Iterator[Text]:
    failed = (finding for finding in decided.findings if finding.decision == "fail")
    if decided.decision == "fail" and any(finding.lies_in_cases for finding in failed):
        yield message(
            f"explanation.advice.{'read_worst_cases' if inputs.is_judged else 'read_failed_checks'}"
        )
    futile = [
        finding
        for findings in decided.by_system.values()
        if any(each.key.startswith("criterion.fails") for each in findings)
        for finding in findings
        if finding.key.startswith(_TRADES)
    ]
    yield from (finding.advice for finding in decided.findings if finding.advice and finding not in futile)
    lost = [each for system in decided.systems for each in system.compared if each.test.shows_loss]
    margins = [each.least_margin for each in lost if not each.sample.quantity.is_margin_written]
    # That margin would not accept a larger loss in a part.
    is_part_lost = any(test.kind in (*PART_GUARDS, "task") or test.own_cases for test in decided.fired)
    if (
        decided.decision == "fail"
        and margins
        and max(margins) <= _LARGEST_ADVISED_MARGIN
        and not is_part_lost
    ):
        yield message("explanation.advice.accept_loss", margin=max(margins))
    if decided.decision == "inconclusive" and not decided.exit_code(inputs.rules.gate):
        yield message("explanation.advice.exit_code")
    if decided.decision is None and inputs.rules.baseline is None and not is_ranked:
        several = inputs.table["system"].n_unique() > 1
        yield message("explanation.advice.name_baseline" if several else "explanation.advice.add_baseline")


def for_ranking(standings: Standings | None) -> Iterator[Text]:
    """Say how many more cases would show today's leads to lie within the margin."""
    if standings is None or standings.is_near_the_best(standings.best):
        return
    evidence, best, growth = standings.evidence, standings.best, 1.0
    for rival in standings.contenders[1:]:
        lead = evidence.sure_lead(best, rival)
        room = lead.estimate + evidence.margin if lead else 0
        reach = lead.estimate - lead.interval(standings.alpha)[0] if lead else 0
        # A fifth more reach, since that is only the number at which half of all runs would be settled.
        growth = max(growth, (1.2 * reach / room) ** 2 if room > 0 else math.inf)
    growth = max(growth, standings.inputs.rules.gate.min_cases / max(evidence.units[best], 1))
    if growth > MOST_GROWTH:
        yield message("ranking.advice.unlikely")
    else:
        count = math.ceil(evidence.cases[best] * (growth - 1))
        yield message("ranking.advice.add_cases", count=count)
        yield from where_to_find_cases(count, standings.inputs.facts)


def where_to_find_cases(count: int, facts: RunFacts) -> Iterator[Text]:
    """Say how to come by so many more cases: from those that were left out, or else from a model."""
    if facts.left_out:
        yield message("explanation.need.left_out", left_out=facts.left_out)
    elif more := facts.more_cases:
        total = str(more.written + count)
        command = shlex.join(
            ["shinpan", "cases", more.source, "--count", total, *more.model, "--out", more.out]
        )
        key = "write_a_file" if more.is_new_file else "write_cases"
        yield message(f"explanation.need.{key}", command=command)


def labels_saved(inputs: GateInput) -> Iterator[Text]:
    for sample in inputs.deciding_samples:
        if sample.corrected and (saved := sample.corrected.labels_saved):
            counts = {"saved": saved, "used": sample.labelled, "alone": sample.labelled + saved}
            yield message("explanation.labels.saved", **about_sample(sample), **counts)


def ways_to_settle(table: Judgments, decided: GateDecision, inputs: GateInput) -> tuple[Needs, list[Text]]:
    """Return the ways to settle the result, and their wording. Not every doubt yields to more data."""
    if decided.decision != "inconclusive" or not all(finding.more_data_helps for finding in decided.findings):
        return (), []
    spent = spending(table)
    systems = (each for each in decided.systems if decided.candidates[each.name] == "inconclusive")
    undecided = [_Undecided(each, spent) for each in systems]
    needs = _needs_of(undecided, spent)
    too_few = (each.values for each in decided.findings if each.key == "too_few_cases")
    if not needs and (values := next(too_few, None)):
        key = "the_least_left_out" if inputs.facts.left_out else "the_least"
        found = where_to_find_cases(
            max(USUAL_COUNT - spent.cases, *(each.shortfall for each in undecided)), inputs.facts
        )
        least = message(f"explanation.need.{key}", least=values["least"], left_out=inputs.facts.left_out)
        return (), [least, *(() if inputs.facts.left_out else found)]
    labelled = any(sample.corrected for each in undecided for sample in each.candidate.samples)
    words = list(_need_advice(needs, inputs.facts, labelled=labelled))
    may_help = (
        inputs.facts.samples and needs and {need.add for need in needs}.isdisjoint({"missing", "trials"})
    )
    if may_help and not any(each.shortfall > 0 for each in undecided):
        words.append(message("explanation.need.trials_help"))
    return needs, words


@dataclass(frozen=True)
class _Undecided:
    """A system that is inconclusive. Every addition is reckoned with its gaps judged as well."""

    candidate: Candidate
    spent: Spending

    @cached_property
    def tests(self) -> list[Test]:
        """The tests that more data bears on, which rules and guards that have held are not."""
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
        """How many cases the system lacks for `min_cases`."""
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

    def count(self, addition: _Addition) -> int | None:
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

    def _chance_with(self, addition: _Addition, count: int) -> float:
        remaining = []
        for test, outlook in zip(self.tests, self.outlooks, strict=True):
            share, growth = self._effect(addition, count, test.sample, outlook.error)
            remaining.append((1 - share + share / growth) * _judged_share(test.sample))
        improving = self.candidate.gate.require == "improvement" and bool(self.candidate.compared)
        return chance_settled(self.outlooks, remaining, improving)

    def _effect(
        self, addition: _Addition, count: int, sample: Sample | None, error: float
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
        trials = self.spent.trials
        share = self._trial_noise.get(sample.quantity.key, 0) / error**2 if trials > 1 else OF_SAMPLING
        return min(1.0, share), 1 + count / trials

    @cached_property
    def _trial_noise(self) -> dict[tuple[str, str], float]:
        """By kind and criterion, the part of an estimate's variance that more trials would remove."""
        inputs, system, value = self.candidate.inputs, SYSTEM_JUDGED, pl.col("value")
        by_system = (
            inputs.table.filter(system.is_in([self.candidate.name, inputs.rules.baseline]))
            .group_by("kind", "criterion", system, "case", "trial")
            .agg(value=pl.coalesce("score", WORTH_TO_B).mean())
            .group_by("kind", "criterion", "system", "case")
            .agg(value.var() / value.count())
            .group_by("kind", "criterion", "system")
            .agg(value.mean() / pl.len())
        )
        sums = by_system.group_by("kind", "criterion").agg(value.sum()).rows()
        return {(kind, name): round(noise, 12) for kind, name, noise in sums}


def _judged_share(sample: Sample | None) -> float:
    return sample.n / len(sample.cases) if sample and sample.n else 1.0


def _is_stuck(test: Test) -> bool:
    """Say whether every case lies on the very line that the interval must clear, so that more never would."""
    on_the_line = test.gain is not None and test.gain.estimate == -test.margin == -test.accepted
    return on_the_line and test.sample is not None and len(set(test.sample.values)) == 1


def _needs_of(undecided: Sequence[_Undecided], spent: Spending) -> Needs:
    """Return each addition that would probably settle every undecided system, the cheapest first."""
    gaps, needs = len(set().union(*(each.gaps for each in undecided))), []
    so_far = {"cases": spent.cases, "trials": spent.trials, "repeats": spent.repeats}
    for addition in get_args(_Addition):
        counts = [each.count(addition) for each in undecided]
        if counts and None not in counts:
            count = gaps if addition == "missing" else max(filter(None, counts))
            share = count / so_far.get(addition, math.inf) + gaps / spent.cases
            calls = math.ceil(spent.calls * share)
            cost = round(spent.cost * share, 6) if spent.cost is not None and share else None
            needs.append(Need(add=addition, count=count, calls=calls, cost=cost, missing=gaps))
            if addition == "missing":
                break
    return tuple(sorted(needs, key=lambda need: need.calls or 0))


def _need_advice(needs: Sequence[Need], facts: RunFacts, *, labelled: bool) -> Iterator[Text]:
    if not needs:
        yield message("explanation.need.none")
    for place, need in enumerate(needs):
        key: str = "labelled_cases" if need.add == "cases" and labelled else need.add
        if need.add == "cases" and facts.left_out:
            key = "left_out" if need.count <= facts.left_out else "left_out_and_more"
        counts = {"count": need.count, "left_out": facts.left_out, "more": need.count - facts.left_out}
        action = message(f"explanation.add.{key}", **counts)
        if need.missing and need.add != "missing":
            action = message(
                "explanation.add.after_missing", count=need.missing, action=in_lower_case(action)
            )
        which, action = ("other", in_lower_case(action)) if place else ("first", action)
        yield message(f"explanation.need.{which}", action=action, price=_price(need))
        if need.add == "cases" and not facts.left_out:
            yield from where_to_find_cases(need.count, facts)


def _price(need: Need) -> Text:
    if not need.calls:
        return BLANK
    if not need.cost:
        return message("explanation.need.calls", calls=need.calls)
    return message("explanation.need.calls_and_cost", calls=need.calls, dollars=max(need.cost, 0.01))


@dataclass(frozen=True)
class Prospect:
    """How likely a harmless change is to pass, worked out before anything is judged."""

    chance: float
    enough_cases: int | None  # for the chance to be LIKELY, where it is not yet and some number would do
    is_from_last_run: bool


@dataclass(frozen=True)
class _Spread:
    gaps: Floats  # between a case's two outputs, as shares of the scale
    step: float
    margin: float
    is_written: bool
    is_past: bool


def prospect_of(rules: Rules, units: int, trials: int, last_run: ByCase | None) -> Prospect | None:
    """Return None where no criterion is compared with a baseline. `units` are groups, or else cases."""
    if rules.baseline is None or rules.gate.require != "no_regression":
        return None
    spreads = list(_spreads(rules, trials, last_run))
    if not spreads:
        return None

    def chance_with(size: int) -> float:
        size = size if rules.paired else size // 2
        if size < rules.gate.min_cases:
            return 0.0
        return math.prod(_chance_of_passing(each, size, len(spreads), rules.seed) for each in spreads)

    chance = chance_with(units)
    larger = (size for size in _SIZES if size > units and chance < LIKELY)
    enough = next((size for size in larger if chance_with(size) >= LIKELY), None)
    return Prospect(round(chance, 2), enough, all(each.is_past for each in spreads))


def _spreads(rules: Rules, trials: int, last_run: ByCase | None) -> Iterator[_Spread]:
    narrowing = math.sqrt(1 - OF_SAMPLING + OF_SAMPLING / trials)
    for kind, criterion in _compared_criteria(rules):
        margin, is_verdict = rules.margin_on(criterion) or NO_LIMIT, kind == "verdict"
        is_pass_fail = criterion.check is not None or tuple(criterion.scale) == (0, 1)
        is_pass_fail &= not (is_verdict or _is_computed(criterion))
        usual = _USUAL_VERDICTS if is_verdict else _USUAL_PASS_FAIL if is_pass_fail else _USUAL_SCORES
        past = _past_gaps(last_run, kind, criterion.name) if rules.paired else None
        yield _Spread(
            # Without pairs, the cases' own differences no longer cancel.
            usual * narrowing * (1 if rules.paired else math.sqrt(2)) if past is None else past,
            step=0.5 if is_verdict else 1.0 if is_pass_fail else 0.25,
            margin=margin * (_USUAL_CONSISTENCY if is_verdict and rules.combine == "verdict" else 1),
            is_written=rules.writes_margin_on(criterion) and margin != NO_LIMIT,
            is_past=past is not None,
        )


def _compared_criteria(rules: Rules) -> Iterator[tuple[str, Criterion]]:
    """Yield what must rule out a loss: the scored criteria that are no rules, and the deciding verdicts."""
    gated = [each for each in rules.criteria if each.gated and each.method in METHODS]
    verdicts = [each for each in gated if METHODS[each.method or ""].compares]
    for each in gated:
        if each not in verdicts and (each.max_failures is None or each.has_own_margin):
            yield "score", each
    if len(verdicts) == 1:
        yield "verdict", verdicts[0].changed(name=OVERALL)
    elif verdicts:
        own = (each for each in verdicts if each.has_own_margin or each.name in rules.gate.criteria)
        yield from (("verdict", each) for each in (Criterion(name=OVERALL), *own))


def _is_computed(criterion: Criterion) -> bool:
    """Say whether code works a graded score out, as it does for facts and retrieval."""
    spec = METHODS[criterion.method or ""]
    return bool(spec.bind and spec.scale) or bool(criterion.check and criterion.check.is_graded)


def _past_gaps(last_run: ByCase | None, kind: str, criterion: str) -> Floats | None:
    """Return how the last run's cases lay around its mean change. Outputs that were all alike say nothing."""
    if last_run is None:
        return None
    gain, width = pl.col("gain"), 2 if kind == "verdict" else 1
    rows = last_run.filter(
        pl.col("baseline").is_not_null(), gain.is_not_null(), kind=kind, criterion=criterion
    )
    gaps = rows.select(gain - gain.mean().over("candidate")).to_series().to_numpy()
    return gaps / width if len(gaps) >= _FEWEST_PAST and np.ptp(gaps) > 1e-9 else None


def _chance_of_passing(spread: _Spread, size: int, comparisons: int, seed: int) -> float:
    """Put samples with no true change to the gate's own interval and test."""
    chance, drawn = np.random.default_rng(seed), min(size, _MOST_DRAWN)
    margin, passes = spread.margin * math.sqrt(size / drawn), 0
    for _ in range(_DRAWS):
        found = infer_mean(chance.choice(spread.gaps, drawn) * chance.choice([-1, 1], drawn), spread.step)
        passes += Test(
            kind="criterion",
            system="",
            gain=Gain.of(found, ALPHA) if found else None,
            margin=margin,
            accepted=margin if spread.is_written else 0,
            is_proven=found is not None and found.p() < ALPHA / comparisons,
        ).passes
    return passes / _DRAWS

"""The headline, which words a result's decision in one sentence, and the notes under it."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice

import polars as pl

from shinpan.analysis.gate import GateDecision
from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.labels import MIN_LABELS, is_random
from shinpan.analysis.margins import Compared
from shinpan.analysis.ranking import MOST_RANKED, Standings, judges_differ, ranked_quantity
from shinpan.analysis.rules import case_outcomes
from shinpan.analysis.samples import Sample, estimate_of
from shinpan.analysis.tests import about_sample, number, on
from shinpan.judgments import APPLIES, CHECK_ERROR, Judgments, read_details
from shinpan.messages import amount, joined, listed, measure_title, message, section
from shinpan.stats.inference import MOST_GROWTH
from shinpan.text import Text

# What a result says of pass/fail criteria: cases that newly fail, and those that a check cannot assess.

_MOST_NAMED = 3


def newly_failing(inputs: GateInput) -> list[Text]:
    """Where nobody chose a tolerance, the gate's margin must not hide cases that went from pass to fail."""
    comparisons = [
        each
        for each in inputs.gated
        if inputs.rules.paired
        and each.sample.quantity.is_pass_fail
        and not each.sample.quantity.has_own_margin
    ]
    counted = [(*counts, compared) for compared in comparisons if (counts := _changes(compared, inputs))[0]]
    counted.sort(key=lambda each: -each[0])
    sentences = [
        message(
            f"explanation.headline.newly_failing{'_and_passing' if mended else ''}",
            **compared.values,
            count=count,
            mended=mended,
        )
        for count, mended, compared in counted[:_MOST_NAMED]
    ]
    if others := [
        f"{each.sample.system} ({each.comparison.criterion})" for *_, each in counted[_MOST_NAMED:]
    ]:
        sentences.append(message("explanation.headline.more_newly_failing", which=listed(others)))
    return sentences


def _changes(compared: Compared, inputs: GateInput) -> tuple[int, int]:
    """How many cases fail only for the candidate, and how many only for the baseline where it ran."""
    quantity = compared.sample.quantity
    rows = inputs.table.filter(
        pl.col("case").is_in(compared.sample.cases["case"].implode()), criterion=quantity.criterion
    )
    outcomes = case_outcomes(rows, inputs.labels, quantity)
    both = outcomes.filter(system=compared.sample.system).join(
        outcomes.filter(system=compared.comparison.baseline), on="case"
    )
    return len(both.filter(~pl.col("met"), "met_right")), len(both.filter("met", ~pl.col("met_right")))


def check_warnings(table: Judgments) -> Iterator[Text]:
    for criterion, cases, id, _ in _by_criterion(table.lazy().filter(~APPLIES)):
        yield message("explanation.checks.not_applicable", criterion=criterion, cases=cases, id=id)
    for criterion, cases, id, details in _by_criterion(table.lazy().filter(cause=CHECK_ERROR)):
        error = (read_details(details).message or "").strip().rstrip(".。")
        yield message("explanation.checks.error", criterion=criterion, cases=cases, id=id, error=error)


def _by_criterion(rows: pl.LazyFrame) -> list[tuple[str, int, str, str | None]]:
    """How many cases, with the first one's id and details."""
    counted = rows.sort("criterion", "id", "details").group_by("criterion", maintain_order=True)
    return (
        counted.agg(pl.col("id").n_unique().alias("cases"), pl.col("id", "details").first()).collect().rows()
    )


# What to tell the user about their labels: which were used, which were not, and what they did.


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


# A ranking in words: who is best, which to use, and what would settle it.


def ranking_sentences(standings: Standings) -> Iterator[Text]:
    evidence, best = standings.evidence, standings.best
    quantity, rivals = evidence.quantity, standings.contenders[1:]
    is_near = standings.is_near_the_best(best)
    key = ("near_best" if rivals else "best") if is_near else ("open" if rivals else "too_few")
    yield message(
        f"ranking.headline.{key}",
        best=best,
        systems=len(evidence.means),
        on=on(quantity),
        mean=number(evidence.means[best].estimate, quantity),
        rivals=listed(rivals or [best]),
        least=standings.inputs.rules.gate.min_cases,
    )
    if chosen := standings.recommended:
        measure, means = next(iter(standings.prices.items()))
        other = message("ranking.least_of", measure=measure_title(measure))
        yield message(
            f"ranking.headline.{'use_best' if chosen == best else 'use_other'}",
            system=chosen,
            least=section("ranking.least").get(measure, other),
            own=amount(measure, means[chosen]),
            of_best=amount(measure, means[best]),
        )
    elif standings.prices and is_near:
        yield message("ranking.headline.none_qualifies")


def ranking_warnings(standings: Standings | None, inputs: GateInput) -> Iterator[Text]:
    if standings is None:
        if ranked_quantity(inputs) and len(inputs.systems) > MOST_RANKED:
            yield message("ranking.too_many", systems=len(inputs.systems), most=MOST_RANKED)
        elif ranked_quantity(inputs) and judges_differ(inputs):
            yield message("ranking.judges_differ")
        return
    evidence, best = standings.evidence, standings.best
    if inputs.labels is not None and not evidence.is_corrected:
        yield message("ranking.not_corrected")
    if apart := [system for system in standings.contenders[1:] if evidence.lead(best, system) is None]:
        yield message("ranking.not_compared", best=best, systems=listed(apart))


def ranking_advice(standings: Standings | None) -> Iterator[Text]:
    """The cases at which today's leads would be known to lie within the margin."""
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


# The headline, which is a result's decision in one plain sentence, and the causes under it.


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

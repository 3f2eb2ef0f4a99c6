"""The headline, which words a result's decision in a sentence or two, and the causes under it."""

from collections.abc import Iterable, Iterator
from itertools import islice

import polars as pl

from shinpan.analysis.gate import GateDecision
from shinpan.analysis.gate_input import GateInput
from shinpan.analysis.guards import OWN_CASES
from shinpan.analysis.margins import Compared
from shinpan.analysis.ranking import Standings
from shinpan.analysis.rules import case_outcomes
from shinpan.analysis.samples import Sample, estimate_of
from shinpan.analysis.tests import PART_GUARDS, about_sample, in_own_cases, measured, number, on
from shinpan.messages import amount, joined, listed, measure_title, message, section
from shinpan.text import Text, short

_MOST_NAMED = 3


def headline(decided: GateDecision, inputs: GateInput, standings: Standings | None) -> Text:
    """Word the decision, and then what its reader must not miss, such as new failures or a worse task."""
    ranked = [*_ranking_sentences(standings), *_missed_by_leaders(standings, inputs)] if standings else []
    if decided.decision is None:
        return joined(*(ranked or [_ungated(inputs)]), *_failures(inputs))
    sentences = [_decision(decided)]
    if decided.decision == "invalid":
        tests = (test for each in decided.systems for test in each.tests)
        broken = (test.finding.headline for test in tests if test.kind == "rule" and test.shows_loss)
        return joined(*sentences, *islice(broken, 1))
    sentences += [
        *_own_cases(decided, inputs),
        *_lost_parts(decided, inputs),
        *ranked,
        *_newly_failing(inputs),
        *_lost_tasks(decided, inputs),
        *_failures(inputs.with_unshared or inputs),
    ]
    if (inputs.labels is not None or inputs.facts.labelled) and inputs.uncorrected:
        sentences.append(_not_corrected(inputs))
    return joined(*sentences)


def causes(decided: GateDecision) -> list[Text]:
    """Say why the leading finding decides, and then each other one that the main table does not show."""
    if not decided.findings:
        return []
    leading = decided.leading
    others = [each for each in decided.findings if each != leading and not each.is_in_table]
    # A short summary keeps only the first cause, and "the loss is small" would belie a task that collapsed.
    is_small = "criterion.fails.small" in leading.overrides
    graver = [each for each in others if is_small and each.decision == "fail"]
    rest = (each.reason for each in others if each not in graver)
    return [cause for cause in (*(each.reason for each in graver), leading.cause, *rest) if cause.en]


def _decision(decided: GateDecision) -> Text:
    """Word the most severe finding, and how the other systems did."""
    first, decisions = decided.leading.headline, list(decided.candidates.values())
    if len(decisions) < 2 or decided.general:
        return first
    clause, passed = Text(first.en.removesuffix("."), first.ja.removesuffix("。")), decisions.count("pass")
    key = {0: "none_passes", 1: "one_passes"}.get(passed, "some_pass")
    return message(f"explanation.headline.{key}", first=clause, passed=passed, systems=len(decisions))


def _ungated(inputs: GateInput) -> Text:
    samples = [sample for sample in inputs.score_samples if sample.quantity.is_main]
    if len(samples) == 1:
        (only,), mean = samples, samples[0].mean
        if only.corrected:
            mean = estimate_of(only.corrected.inference, inputs.look, only.quantity.extent).estimate
        return message(
            "explanation.headline.one_mean", **about_sample(only), mean=number(mean, only.quantity)
        )
    if len(inputs.systems) == 1:
        return message("explanation.headline.one_system", criteria=len(samples))
    return message("explanation.headline.no_gate", names=listed(inputs.systems, as_code=True))


def _ranking_sentences(standings: Standings) -> Iterator[Text]:
    evidence, best = standings.evidence, standings.best
    quantity, rivals = evidence.quantity, standings.contenders[1:]
    is_near = standings.is_near_the_best(best)
    key = ("near_best" if rivals else "best") if is_near else ("open" if rivals else "too_few")
    if key == "best" and not standings.passes(best):
        key = "best_without_a_pass"
    yield message(
        f"ranking.headline.{key}",
        best=best,
        systems=len(evidence.means),
        on=on(quantity),
        mean=number(evidence.means[best].estimate, quantity),
        rivals=listed(rivals or [best], as_code=True),
        least=standings.inputs.rules.gate.min_cases,
    )
    if chosen := standings.recommended:
        measure, means = next(iter(standings.prices.items()))
        other = message("ranking.least_of", measure=measure_title(measure))
        yield message(
            f"ranking.headline.{'use_best' if chosen == best else 'use_other'}",
            system=chosen,
            least=section("ranking.least").get(measure, other),
            own=message("ranking.a_case", amount=amount(measure, means[chosen])),
            of_best=amount(measure, means[best]),
        )
    elif standings.prices and is_near:
        yield message("ranking.headline.none_qualifies")
    elif not standings.passes(best) and (first := next(filter(standings.passes, standings.remaining), None)):
        mean = number(evidence.means[first].estimate, quantity)
        yield message("ranking.headline.first_to_pass", system=first, mean=mean)


def _lost_tasks(decided: GateDecision, inputs: GateInput) -> Iterator[Text]:
    """Name the tasks with a proven loss, and an unproven one that fell further, which they would hide."""
    losses = [test for test in decided.fired if test.kind == "task" and test.shows_loss]
    if not losses:
        return
    worst = losses[0]
    if worst.finding.headline != decided.leading.headline:
        yield worst.finding.headline
    proven = list(dict.fromkeys(test.sample.task for test in losses if test.sample))
    if others := proven[1:]:
        yield message("explanation.headline.other_tasks", tasks=listed(filter(None, others), as_code=True))
    assert worst.sample and worst.gain
    unproven = [
        (gain.estimate, sample.task or "", sample.n)
        for found in inputs.task_compared
        if (sample := found.sample).task not in proven and sample.n > 1
        if (sample.system, sample.quantity) == (worst.system, worst.sample.quantity)
        if (gain := found.test.gain) and gain.estimate < worst.gain.estimate
    ]
    if unproven:
        _, task, cases = min(unproven)
        yield message("explanation.headline.unproven_task", task=task, cases=cases)


def _own_cases(decided: GateDecision, inputs: GateInput) -> Iterator[Text]:
    """Name a loss in the user's own cases, and one that passed because they are too few to prove it."""
    lost = [test for test in decided.fired if test.kind == OWN_CASES and test.shows_loss]
    if lost and not decided.leading.own_cases:
        yield lost[0].finding.headline
    for found in inputs.own.gated if inputs.own else ():
        sample, quantity, estimate = found.sample, found.sample.quantity, found.estimate.estimate
        loss = 0 if estimate is None else quantity.sign * (quantity.even - estimate)
        if decided.candidates.get(sample.system) == "pass" and loss > (
            found.comparison.margin or quantity.span
        ):
            said = in_own_cases(measured(sample, found.comparison, found.estimate), len(sample.cases))
            yield joined(said, message("explanation.headline.own_unproven")) if found.gains[1] >= 0 else said
            return


def _lost_parts(decided: GateDecision, inputs: GateInput) -> Iterator[Text]:
    """Name the fields and classes that were lost, and those that were lost in too few cases to tell."""
    fired = [test for test in decided.fired if test.kind in PART_GUARDS and test.shows_loss]
    fired.sort(key=lambda test: test.decision != "fail")
    if fired and (worst := fired[0].finding.headline) != decided.leading.headline:
        yield worst
    _, *others = dict.fromkeys(str(test.values()["part"]) for test in fired) or [""]
    if others:
        yield message("classes.headline.other_parts", parts=listed(others, as_code=True))
    for system in (name for name, decision in decided.candidates.items() if decision == "pass"):
        own = [each for each in inputs.part_changes if each.found.sample.system == system]
        if names := [short(each.part.name) for each in own if each.by_noise is not None]:
            yield message("classes.headline.maybe_noise", system=system, parts=listed(names, as_code=True))


def _missed_by_leaders(standings: Standings, inputs: GateInput) -> Iterator[Text]:
    """Say what a ranking's choice never gets right and a rival does. With no baseline, nothing guards it."""
    for system in dict.fromkeys(filter(None, (standings.best, standings.recommended))):
        if names := [name for check in inputs.check_parts for name in check.missed_only_by(system)]:
            yield message("classes.headline.missed", system=system, parts=listed(names, as_code=True))


def _newly_failing(inputs: GateInput) -> Iterator[Text]:
    """Name the cases that went from pass to fail, which a margin that nobody chose must not hide."""
    counted = []
    for each in inputs.gated if inputs.rules.paired else ():
        if each.sample.quantity.is_pass_fail and not each.sample.quantity.has_own_margin:
            counted.append((*_changes(each, inputs), each))
    counted = sorted((each for each in counted if each[0]), key=lambda each: -each[0])
    for count, mended, compared in counted[:_MOST_NAMED]:
        key = "newly_failing_and_passing" if mended else "newly_failing"
        yield message(f"explanation.headline.{key}", **compared.values, count=count, mended=mended)
    if others := [each.sample for *_, each in counted[_MOST_NAMED:]]:
        yield message("explanation.headline.more_newly_failing", which=_named(others))


def _changes(compared: Compared, inputs: GateInput) -> tuple[int, int]:
    """Count the cases that fail only for the candidate, and those that fail only for the baseline."""
    sample, baseline = compared.sample, compared.comparison.baseline
    rows = inputs.table.filter(
        pl.col("case").is_in(sample.cases["case"].implode()), criterion=sample.quantity.criterion
    )
    outcomes = case_outcomes(rows, inputs.labels, sample.quantity)
    both = outcomes.filter(system=sample.system).join(outcomes.filter(system=baseline), on="case")
    return len(both.filter(~pl.col("met"), "met_right")), len(both.filter("met", ~pl.col("met_right")))


def _failures(inputs: GateInput) -> list[Text]:
    named = (inputs.rules.baseline, *inputs.facts.broken)
    return [
        message("explanation.headline.failed", system=name, cases=failures.cases)
        for name, failures in inputs.failures.items()
        if name not in named
    ][:2]


def _not_corrected(inputs: GateInput) -> Text:
    held = [each.sample for each in inputs.gated] + [test.sample for test in inputs.floors if test.sample]
    if not any(sample.corrected for sample in held):
        return message("explanation.headline.not_corrected")
    return message("explanation.headline.partly_corrected", which=_named(inputs.uncorrected))


def _named(samples: Iterable[Sample]) -> Text:
    return listed(f"{sample.system} ({sample.quantity.criterion})" for sample in samples)

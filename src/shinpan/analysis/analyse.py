"""From a judgments table to a result."""

import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from shinpan.analysis import breakdowns
from shinpan.analysis.advice import next_steps, ways_to_settle
from shinpan.analysis.agreement import plain_agreement
from shinpan.analysis.breakdowns import by_case, with_case_ids, with_rule_failures, worst_cases
from shinpan.analysis.cascade import apply_cascade
from shinpan.analysis.early_stop import Replay, for_rules, look_at, replay, with_totals
from shinpan.analysis.gate import GateDecision, decide
from shinpan.analysis.gate_input import GateInput, applicable, gate_input, with_rows_for_rules
from shinpan.analysis.guards import outcome_of_guard
from shinpan.analysis.headline import (
    causes,
    check_warnings,
    headline,
    label_warnings,
    labels_saved,
    ranking_advice,
    ranking_warnings,
)
from shinpan.analysis.labels import check_labels_fit, counted_labels
from shinpan.analysis.measures import summarise_measures
from shinpan.analysis.outputs import error_counts, spending
from shinpan.analysis.quantities import check_gate_names, check_limits_apply, check_unpaired, choose_baseline
from shinpan.analysis.ranking import standings_of
from shinpan.analysis.ratings import rankings
from shinpan.analysis.rules import outcome_of_rule
from shinpan.analysis.samples import summarise
from shinpan.analysis.warnings import (
    count_cases,
    count_missing,
    judging_warnings,
    missing_advice,
    missing_warnings,
    pass_warnings,
    system_warnings,
    with_reliability,
)
from shinpan.judgments import MUST_PASS, Judgments
from shinpan.result import CascadeSummary, Comparison, EarlyStop, Need, Result, Wording
from shinpan.run_record import RunFacts, RunRecord
from shinpan.stats.inference import Look
from shinpan.suite.schema import Rules
from shinpan.text import Language, Text, in_language

_NO_FACTS = RunFacts()


@dataclass(frozen=True)
class Analysis:
    result: Result
    by_case: pl.DataFrame  # in BY_CASE_SCHEMA


@dataclass(frozen=True)
class Prepared:
    table: Judgments  # up to the last look
    of_all_systems: Judgments  # up to the look at which the first system was dropped
    of_rules: Judgments | None  # with the later rows that rules count
    deciding: Judgments  # of `table`, each case's deciding stage
    cascade: CascadeSummary | None
    cascade_warnings: Sequence[Text]
    inputs: GateInput


def analyse(
    table: Judgments, rules: Rules, facts: RunFacts = _NO_FACTS, labels: Judgments | None = None
) -> Analysis:
    """Estimate, decide and explain. No model is called, and the order of the rows does not matter."""
    labels = None if labels is None or labels.is_empty() else labels
    counted = counted_labels(labels)
    check_labels_fit(counted, rules)
    check_unpaired(table, rules)
    # Or a system or criterion may not have come up.
    complete = not (facts.cut_short or facts.broken or table.is_empty())
    if complete:
        rules = rules.changed(baseline=choose_baseline(table, rules.baseline))
    step = prepare_gate(table, rules, facts, labels, complete=complete)
    table, deciding, inputs = step.table, applicable(step.deciding), step.inputs
    facts, look_of = inputs.facts, inputs.look_of
    if complete:
        check_gate_names(inputs.quantities, rules)
        check_limits_apply(inputs.quantities, rules.criteria)

    decided = decide(inputs)
    standings = None if decided.general or facts.broken else standings_of(inputs, decided.candidates)
    needs, need_words = ways_to_settle(table, decided, inputs)
    missing, position = count_missing(deciding, inputs), breakdowns.judge_positions(inputs, table)
    task_systems, task_comparisons, task_warnings = breakdowns.task_rows(inputs)
    warnings = [
        *system_warnings(inputs),
        *judging_warnings(inputs, position),
        *pass_warnings(decided),
        *missing_warnings(deciding, inputs),
        *label_warnings(inputs),
        *ranking_warnings(standings, inputs),
        *check_warnings(step.deciding),
        *step.cascade_warnings,
        *task_warnings,
        *facts.warnings,
    ]
    advice = [
        *need_words,
        *ranking_advice(standings),
        *next_steps(decided, inputs, is_ranked=standings is not None),
        *missing_advice(missing, deciding, inputs),
        *labels_saved(inputs),
    ]
    title = headline(decided, inputs, standings)
    english, japanese = (_wording(title, decided, warnings, advice, language) for language in ("en", "ja"))
    cases = by_case(inputs)
    result = Result(
        decision=decided.decision,
        exit_code=decided.exit_code(rules.gate),
        headline=english.headline,
        reasons=english.reasons,
        warnings=english.warnings,
        advice=english.advice,
        signature=breakdowns.signature_of(table, rules),
        cases=count_cases(deciding, inputs),
        baseline=rules.baseline,
        candidates=decided.candidates,
        systems=with_reliability(
            summarise(inputs.score_samples, inputs.asked, rules.baseline, look_of), inputs
        ),
        comparisons=tuple(_as_decided(each.comparison, decided, needs) for each in inputs.compared),
        usage=facts.usage,
        task_systems=task_systems,
        task_comparisons=task_comparisons,
        task_mix=breakdowns.task_mix(inputs),
        worst_cases=worst_cases(cases, inputs),
        missing=missing,
        modes=breakdowns.scoring_modes(deciding),
        position=position,
        agreement=plain_agreement(table, rules, counted),
        panel=() if rules.cascade else breakdowns.panel_members(inputs),
        cascade=step.cascade,
        rankings=rankings(deciding),
        errors=error_counts(deciding),
        early_stop=_early_stop(step) if rules.stop_early else None,
        needs=needs,
        rules=tuple(outcome_of_rule(rule, inputs.rule_evidence) for rule in inputs.case_rules),
        guards=tuple(map(outcome_of_guard, decided.fired)),
        failures=tuple(inputs.failures.values()),
        measures=summarise_measures(inputs.measure_samples, look_of),
        measure_comparisons=tuple(each.shown for each in inputs.ratios),
        measure_limits=tuple(each.shown for each in inputs.limits),
        ranking=standings.rows if standings else (),
        ranked_on=standings.basis if standings else None,
        best=standings.best if standings else None,
        recommended=standings.recommended if standings else None,
        judge_skill=decided.judge_skill,
        causes=english.causes,
        titles={each.criterion: each.title for each in inputs.quantities if each.title.ja != each.criterion},
        translations={"ja": japanese},
    )
    return Analysis(result, with_rule_failures(with_case_ids(cases, inputs), inputs))


def _as_decided(comparison: Comparison, decided: GateDecision, needs: Iterable[Need]) -> Comparison:
    """A verdict whose guard fired did decide. A corrected comparison says how many more labels it needs."""
    lost = {
        (test.system, test.sample.quantity.key)
        for test in decided.fired
        if test.sample and test.kind == "verdict"
    }
    if (comparison.candidate, (comparison.kind, comparison.criterion)) in lost:
        comparison = replace(comparison, gated=True)
    if comparison.correction is None:
        return comparison
    undecided = comparison.gated and decided.candidates[comparison.candidate] == "inconclusive"
    count = next((need.count for need in needs if need.add == "labels" and undecided), None)
    return replace(comparison, correction=replace(comparison.correction, labels_needed=count))


def _wording(
    title: Text, decided: GateDecision, warnings: Sequence[Text], advice: Sequence[Text], language: Language
) -> Wording:
    return Wording(
        headline=title[language],
        reasons=in_language((finding.reason for finding in decided.findings), language),
        warnings=in_language(warnings, language),
        advice=in_language(advice, language),
        causes=in_language(causes(decided), language),
    )


def _early_stop(step: Prepared) -> EarlyStop:
    """The saving is at the judged cases' rate, which is all that a live run can know."""
    look, facts = step.inputs.look, step.inputs.facts
    is_early = look.size < look.sizes[-1] or bool(step.inputs.dropped)
    stopped, first = is_early and not (facts.cut_short or facts.broken), spending(step.of_all_systems)
    in_all = first.calls * (facts.total_cases or first.cases) / first.cases if stopped and first.cases else 0
    spent = spending(
        pl.concat([step.table, (step.table if step.of_rules is None else step.of_rules).filter(MUST_PASS)])
    )
    looks = sum(size <= look.size for size in look.sizes)
    return EarlyStop(stopped=stopped, looks=looks, calls_saved=max(round(in_all) - spent.calls, 0))


def prepare_gate(
    table: Judgments, rules: Rules, facts: RunFacts, labels: Judgments | None, *, complete: bool = True
) -> Prepared:
    """The baseline must be settled. A run that is not `complete` is taken as it stands."""
    replayed, of_rules = Replay(table, Look(), {}, table), None
    if rules.stop_early:
        facts = with_totals(facts, table)
        if complete:
            replayed = replay(table, rules, facts)
            table, of_rules = replayed.table, for_rules(table, replayed.table, rules)
        else:
            replayed = dataclasses.replace(replayed, look=look_at(table, rules, facts))
    counted = counted_labels(labels)
    deciding, cascade, warnings = (
        apply_cascade(table, rules, counted) if rules.cascade and len(table) else (table, None, [])
    )
    inputs = dataclasses.replace(
        gate_input(deciding, rules, facts, replayed.look, labels), dropped=replayed.dropped
    )
    if of_rules is not None:
        inputs = with_rows_for_rules(
            inputs, apply_cascade(of_rules, rules, counted)[0] if cascade else of_rules
        )
    return Prepared(table, replayed.of_all_systems, of_rules, deciding, cascade, warnings, inputs)


def gate_input_of_run(record: RunRecord, labels: Judgments | None = None) -> GateInput:
    """A finished run's values for every case, past an early stop too, with any `labels` beside them."""
    rules, cascade = record.rules.changed(baseline=record.result.baseline), record.result.cascade
    if rules.cascade and cascade:
        fitted = rules.cascade.changed(threshold=min(cascade.threshold, 1.0), target_agreement=None)
        rules = rules.changed(cascade=fitted)
    return prepare_gate(record.judgments, rules.changed(stop_early=False), RunFacts(), labels).inputs

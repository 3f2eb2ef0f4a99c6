"""From a judgments table to a result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.cascade.routing import apply_cascade
from shinpan.analysis.estimates.error_counts import error_counts
from shinpan.analysis.estimates.measures import summarise_measures
from shinpan.analysis.estimates.plain_agreement import plain_agreement
from shinpan.analysis.estimates.summaries import summarise
from shinpan.analysis.explanation import breakdowns
from shinpan.analysis.explanation.advice import next_steps, ways_to_settle
from shinpan.analysis.explanation.by_case import by_case, with_case_ids, worst_cases
from shinpan.analysis.explanation.headline import headline
from shinpan.analysis.explanation.judging_warnings import judging_warnings
from shinpan.analysis.explanation.label_notes import label_warnings, labels_saved
from shinpan.analysis.explanation.missing_judgments import count_missing, missing_advice, missing_warnings
from shinpan.analysis.explanation.pass_warnings import pass_warnings
from shinpan.analysis.explanation.system_notes import system_warnings, with_reliability
from shinpan.analysis.frames.baseline import choose_baseline
from shinpan.analysis.frames.human_labels import check_labels_fit
from shinpan.analysis.frames.quantities import check_gate_names
from shinpan.analysis.frames.ranks import rankings
from shinpan.analysis.frames.spending import spending
from shinpan.analysis.gate import early_stop
from shinpan.analysis.gate.decision import GateDecision, decide
from shinpan.analysis.gate.gate_input import gate_input
from shinpan.judgments import Judgments
from shinpan.result import EXIT_CODES, CaseCounts, Comparison, EarlyStop, Need, Result, Wording
from shinpan.run_record import RunFacts
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules
from shinpan.text import Language, Text, in_language

_NO_FACTS = RunFacts()


@dataclass(frozen=True)
class Analysis:
    result: Result
    by_case: pl.DataFrame  # in BY_CASE_SCHEMA


def analyse(
    table: Judgments, rules: Rules, facts: RunFacts = _NO_FACTS, labels: Judgments | None = None
) -> Analysis:
    """Estimate, decide and explain. No model is called, and the order of the rows does not matter."""
    labels = None if labels is None or labels.is_empty() else labels
    check_labels_fit(labels, rules)
    # Or a system or criterion may not have come up.
    complete = not (facts.cut_short or facts.broken or table.is_empty())
    if complete:
        rules = rules.changed(baseline=choose_baseline(table, rules.baseline))
    look = Look()
    if rules.stop_early:
        facts = early_stop.with_totals(facts, table)
        table = early_stop.replay(table, rules, facts) if complete else table
        look = early_stop.look_at(table, rules, facts)
    deciding, cascade, cascade_warnings = (
        apply_cascade(table, rules, labels) if rules.cascade and len(table) else (table, None, [])
    )
    inputs = gate_input(deciding, rules, facts, look, labels)
    if complete:
        check_gate_names(inputs.quantities, rules)

    decided = decide(inputs)
    needs, need_words = ways_to_settle(table, decided, inputs)
    missing, position = count_missing(deciding, inputs), breakdowns.judge_positions(inputs)
    task_systems, task_comparisons, task_warnings = breakdowns.task_rows(inputs)
    warnings = [
        *system_warnings(inputs),
        *judging_warnings(inputs, position),
        *pass_warnings(decided, inputs),
        *missing_warnings(deciding, inputs),
        *(() if labels is None else label_warnings(labels, inputs)),
        *cascade_warnings,
        *task_warnings,
        *facts.warnings,
    ]
    advice = [*need_words, *next_steps(decided, inputs), *missing_advice(missing), *labels_saved(inputs)]
    title = headline(decided, inputs)
    english, japanese = (_wording(title, decided, warnings, advice, language) for language in ("en", "ja"))
    cases = by_case(inputs)
    judged = len(inputs.ids)
    result = Result(
        decision=decided.decision,
        exit_code=_exit_code(decided, rules),
        headline=english.headline,
        reasons=english.reasons,
        warnings=english.warnings,
        advice=english.advice,
        signature=breakdowns.signature_of(table, rules),
        cases=CaseCounts(total=facts.total_cases or judged, judged=judged, stale=facts.stale),
        baseline=rules.baseline,
        candidates=decided.candidates,
        systems=with_reliability(summarise(inputs.score_samples, inputs.asked, rules.baseline, look), inputs),
        comparisons=tuple(_with_labels_needed(each.comparison, decided, needs) for each in inputs.tests),
        usage=facts.usage,
        task_systems=task_systems,
        task_comparisons=task_comparisons,
        worst_cases=worst_cases(cases, inputs),
        missing=missing,
        modes=breakdowns.scoring_modes(deciding),
        position=position,
        agreement=plain_agreement(table, rules, labels),
        panel=() if rules.cascade else breakdowns.panel_members(inputs),
        cascade=cascade,
        rankings=rankings(deciding),
        errors=error_counts(deciding),
        early_stop=_early_stop(table, look, facts) if rules.stop_early else None,
        needs=needs,
        rules=tuple(rule.outcome for rule in inputs.case_rules),
        failures=tuple(inputs.failures.values()),
        measures=summarise_measures(inputs.measure_samples, look),
        measure_comparisons=tuple(test.shown for test in inputs.ratio_tests),
        measure_limits=tuple(test.shown for test in inputs.limit_tests),
        translations={"ja": japanese},
    )
    return Analysis(result, with_case_ids(cases, inputs))


def _with_labels_needed(comparison: Comparison, decided: GateDecision, needs: Iterable[Need]) -> Comparison:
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
    )


def _exit_code(decided: GateDecision, rules: Rules) -> int:
    exits_zero = decided.decision == "inconclusive" and rules.gate.on_inconclusive == "pass"
    return 0 if decided.decision is None or exits_zero else EXIT_CODES[decided.decision]


def _early_stop(table: Judgments, look: Look, facts: RunFacts) -> EarlyStop:
    """The saving is at the judged cases' rate, which is all that a live run can know."""
    spent = spending(table)
    stopped = look.size < look.sizes[-1] and not (facts.cut_short or facts.broken)
    unjudged = (facts.total_cases or spent.cases) / spent.cases - 1 if stopped and spent.cases else 0
    looks = sum(size <= look.size for size in look.sizes)
    return EarlyStop(stopped=stopped, looks=looks, calls_saved=round(spent.calls * unjudged))

"""From a judgments table to a result."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from shinpan.analysis import early_stop
from shinpan.analysis.agreement import plain_agreement
from shinpan.analysis.baseline import choose_baseline
from shinpan.analysis.breakdowns import judge_positions, panel_members, scoring_modes, signature_of, task_rows
from shinpan.analysis.by_case import by_case, named, worst_cases
from shinpan.analysis.candidates import entrants
from shinpan.analysis.cascade import apply_cascade
from shinpan.analysis.cautions import cautions
from shinpan.analysis.error_counts import error_counts
from shinpan.analysis.evidence import Evidence, gather
from shinpan.analysis.gate import Ruling, decide
from shinpan.analysis.label_notes import label_warnings, labels_saved
from shinpan.analysis.labels import check_labels_fit
from shinpan.analysis.limits import limits_of_pass
from shinpan.analysis.measures import check_gate_names
from shinpan.analysis.missing import count_missing, missing_advice, missing_warnings
from shinpan.analysis.needs import need_advice, needs_of
from shinpan.analysis.ranks import rankings
from shinpan.analysis.spending import spending
from shinpan.analysis.summaries import summarise
from shinpan.analysis.wording import headline, next_steps
from shinpan.result import EXIT_CODES, CaseCounts, Comparison, EarlyStop, Need, Result, Wording
from shinpan.run_record import RunFacts
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules
from shinpan.text import Language, Text, in_language

_NO_FACTS = RunFacts()


@dataclass(frozen=True)
class Analysis:
    result: Result
    by_case: pl.DataFrame


def analyse(
    table: pl.DataFrame, rules: Rules, facts: RunFacts = _NO_FACTS, labels: pl.DataFrame | None = None
) -> Analysis:
    """Estimate, decide and explain. No model is called, and the order of the rows does not matter."""
    labels = None if labels is None or labels.is_empty() else labels
    check_labels_fit(labels, rules)
    whole = not (facts.cut_short or table.is_empty())  # otherwise a system or criterion may not have come up
    if whole:
        rules = rules.model_copy(update={"baseline": choose_baseline(table, rules.baseline)})
    look = Look()
    if rules.stop_early:
        facts = early_stop.with_totals(facts, table)
        table = early_stop.replay(table, rules, facts) if whole else table
        look = early_stop.look_at(table, rules, facts)
    deciding, cascade, cascade_warnings = (
        apply_cascade(table, rules, labels) if rules.cascade and len(table) else (table, None, [])
    )
    evidence = gather(deciding, rules, facts, look, labels)
    if whole:
        check_gate_names(evidence.measures, rules)

    ruling = decide(evidence)
    needs, need_words = _needs(table, evidence, ruling)
    missing, position = count_missing(deciding, evidence), judge_positions(evidence)
    task_systems, task_comparisons, task_warnings = task_rows(evidence)
    warnings = [
        *cautions(evidence, position),
        *limits_of_pass(ruling, evidence),
        *missing_warnings(deciding, evidence),
        *(() if labels is None else label_warnings(labels, evidence)),
        *cascade_warnings,
        *task_warnings,
        *facts.warnings,
    ]
    advice = [*need_words, *next_steps(ruling, evidence), *missing_advice(missing), *labels_saved(evidence)]
    title = headline(ruling, evidence)
    english, japanese = (_wording(title, ruling, warnings, advice, language) for language in ("en", "ja"))
    cases = by_case(evidence)
    judged = len(evidence.ids)
    result = Result(
        decision=ruling.decision,
        exit_code=_exit_code(ruling, rules),
        headline=english.headline,
        reasons=english.reasons,
        warnings=english.warnings,
        advice=english.advice,
        signature=signature_of(table, rules),
        cases=CaseCounts(total=facts.total_cases or judged, judged=judged, stale=facts.stale),
        baseline=rules.baseline,
        candidates=ruling.candidates,
        systems=summarise(evidence.levels, evidence.asked, rules.baseline, look),
        comparisons=tuple(_with_labels_needed(each.comparison, ruling, needs) for each in evidence.contests),
        usage=facts.usage,
        task_systems=task_systems,
        task_comparisons=task_comparisons,
        worst_cases=worst_cases(cases, evidence),
        missing=missing,
        modes=scoring_modes(deciding),
        position=position,
        agreement=plain_agreement(table, rules, labels),
        panel=() if rules.cascade else panel_members(evidence),
        cascade=cascade,
        rankings=rankings(deciding),
        errors=error_counts(deciding),
        early_stop=_early_stop(table, look, facts) if rules.stop_early else None,
        needs=needs,
        rules=tuple(rule.outcome for rule in evidence.case_rules),
        translations={"ja": japanese},
    )
    return Analysis(result, named(cases, evidence))


def _needs(table: pl.DataFrame, evidence: Evidence, ruling: Ruling) -> tuple[tuple[Need, ...], list[Text]]:
    """Nothing where the doubt is of a kind that more data would not remove."""
    if ruling.decision != "inconclusive" or not all(finding.more_data_helps for finding in ruling.findings):
        return (), []
    undecided = [each for each in entrants(evidence) if ruling.candidates[each.name] == "inconclusive"]
    needs = needs_of(undecided, spending(table))
    labelled = any(reading.corrected for each in undecided for reading in each.readings)
    return needs, list(need_advice(needs, labelled=labelled))


def _with_labels_needed(comparison: Comparison, ruling: Ruling, needs: Iterable[Need]) -> Comparison:
    if comparison.correction is None:
        return comparison
    undecided = comparison.gated and ruling.candidates[comparison.candidate] == "inconclusive"
    count = next((need.count for need in needs if need.add == "labels" and undecided), None)
    return replace(comparison, correction=replace(comparison.correction, labels_needed=count))


def _wording(
    title: Text, ruling: Ruling, warnings: Sequence[Text], advice: Sequence[Text], language: Language
) -> Wording:
    return Wording(
        headline=title[language],
        reasons=in_language((finding.reason for finding in ruling.findings), language),
        warnings=in_language(warnings, language),
        advice=in_language(advice, language),
    )


def _exit_code(ruling: Ruling, rules: Rules) -> int:
    waved_through = ruling.decision == "inconclusive" and rules.gate.on_inconclusive == "pass"
    return 0 if ruling.decision is None or waved_through else EXIT_CODES[ruling.decision]


def _early_stop(table: pl.DataFrame, look: Look, facts: RunFacts) -> EarlyStop:
    """The saving is at the judged cases' rate, which is all that a live run can know."""
    spent = spending(table)
    stopped = look.size < look.sizes[-1] and not facts.cut_short
    return EarlyStop(
        stopped=stopped,
        looks=sum(size <= look.size for size in look.sizes),
        calls_saved=round(spent.calls * ((facts.total_cases or spent.cases) / spent.cases - 1))
        if stopped and spent.cases
        else 0,
    )

"""From a judgments table to a result: values, then tests, then the decision and its words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import polars as pl
from msgspec import structs

from shinpan.analysis import advice, breakdowns, early_stop, missing, warnings
from shinpan.analysis.agreement import plain_agreement
from shinpan.analysis.cascade import apply_cascade
from shinpan.analysis.gate import GateDecision, build_tests, decide
from shinpan.analysis.gate_input import GateInput, applicable, gate_input, rows_for_rules
from shinpan.analysis.guards import outcome_of_guard
from shinpan.analysis.headline import causes, headline
from shinpan.analysis.items import criteria_with_item_rules, lost_items, naming_lost_items
from shinpan.analysis.labels import check_labels_fit, counted_labels
from shinpan.analysis.measures import summarise_measures
from shinpan.analysis.parts import class_summaries, field_summaries
from shinpan.analysis.quantities import check_gate_applies, check_unpaired, choose_baseline
from shinpan.analysis.ranking import standings_of
from shinpan.analysis.ratings import rankings
from shinpan.judgments import Judgments, model_written_ids
from shinpan.result import CascadeSummary, Comparison, MeasureComparison, Need, Result, Wording, WorstCase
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
    inputs: GateInput
    replay: early_stop.Replay
    deciding: Judgments  # of the replayed table, each case's deciding stage
    own: Judgments  # of the user's own cases beside model-written ones, past the last look too
    cascade: CascadeSummary | None
    cascade_warnings: Sequence[Text]


def analyse(
    table: Judgments, rules: Rules, facts: RunFacts = _NO_FACTS, labels: Judgments | None = None
) -> Analysis:
    """Estimate, decide and explain. No model is called, and the order of the rows does not matter."""
    labels = None if labels is None or labels.is_empty() else labels
    counted = counted_labels(labels)
    check_labels_fit(counted, rules)
    check_unpaired(table, rules)
    # In a run that did not finish, a system or a criterion may not have come up.
    complete = not (facts.cut_short or facts.broken or table.is_empty())
    if complete:
        rules = rules.changed(baseline=choose_baseline(table, rules.baseline))
    prepared = prepare_gate(table, rules, facts, labels, complete=complete)
    if complete:
        check_gate_applies(prepared.inputs.quantities, rules)
    candidates = build_tests(prepared.inputs)
    decided = decide(candidates, prepared.inputs)
    return _explain(decided, prepared, counted)


def prepare_gate(
    table: Judgments, rules: Rules, facts: RunFacts, labels: Judgments | None, *, complete: bool = True
) -> Prepared:
    """Replay any early stop and then any cascade, and return the gate's input. The baseline must be settled.

    A run that is not `complete` is taken as it stands.
    """
    facts = structs.replace(facts, item_rules=facts.item_rules or criteria_with_item_rules(table))
    is_unshared = pl.col("id").is_in(facts.unshared)
    if facts.unshared and table.select(is_unshared.any() & ~is_unshared.all()).item():
        all_shared = structs.replace(facts, unshared=())
        whole, shared = (
            prepare_gate(rows, rules, all_shared, labels, complete=complete)
            for rows in (table, table.filter(~is_unshared))
        )
        return replace(shared, inputs=replace(shared.inputs, facts=facts, with_unshared=whole.inputs))
    facts = early_stop.with_totals(facts, table) if rules.stop_early else facts
    replay, counted = early_stop.replay(table, rules, facts, complete=complete), counted_labels(labels)
    own = early_stop.own_rows(table if rules.gate.guards.own_cases else replay.table, facts)
    table, of_rules = replay.table, replay.of_rules
    deciding, cascade, cascade_warnings = (
        apply_cascade(table, rules, counted) if rules.cascade and len(table) else (table, None, [])
    )
    inputs = replace(gate_input(deciding, rules, facts, replay.look, labels), dropped=replay.dropped)
    if of_rules is not None:
        of_rules = apply_cascade(of_rules, rules, counted)[0] if cascade else of_rules
        inputs = replace(inputs, of_rules=rows_for_rules(of_rules, rules, facts))
    if len(applicable(own)):
        # A pass waits for all of them, so they are read once, and no look needs allowing for.
        rows = apply_cascade(own, _with_threshold(rules, cascade), None)[0] if cascade else own
        of_own = None if labels is None else labels.filter(pl.col("id").is_in(own["id"].implode()))
        of_own = None if of_own is None or of_own.is_empty() else of_own
        inputs = replace(inputs, own=gate_input(rows, rules, facts, Look(), of_own))
    return Prepared(inputs, replay, deciding, own, cascade, cascade_warnings)


def _with_threshold(rules: Rules, cascade: CascadeSummary | None) -> Rules:
    """Give a cascade the threshold that the whole run used, which may have been fitted to labels."""
    if not (rules.cascade and cascade):
        return rules
    fitted = rules.cascade.changed(threshold=min(cascade.threshold, 1.0), target_agreement=None)
    return rules.changed(cascade=fitted)


def gate_input_of_run(record: RunRecord, labels: Judgments | None = None) -> GateInput:
    """Return a finished run's values for every case, past an early stop too, with any `labels`."""
    rules = _with_threshold(record.rules.changed(baseline=record.result.baseline), record.result.cascade)
    return prepare_gate(record.judgments, rules.changed(stop_early=False), RunFacts(), labels).inputs


def _explain(decided: GateDecision, prepared: Prepared, labels: Judgments | None) -> Analysis:
    inputs, table, deciding = prepared.inputs, prepared.replay.table, applicable(prepared.deciding)
    rules, facts = inputs.rules, inputs.facts
    standings = None if decided.general or facts.broken else standings_of(inputs, decided.candidates)
    needs, ways_to_settle = advice.ways_to_settle(table, decided, inputs)
    later = prepared.own.filter(~pl.col("id").is_in(inputs.ids.implode()))  # past the last look
    gaps = missing.report(pl.concat([deciding, applicable(later)], how="diagonal_relaxed"), inputs)
    position, written = breakdowns.judge_positions(inputs, table), len(model_written_ids(table))
    counts = structs.replace(
        gaps.cases,
        judged=gaps.cases.judged + later["id"].n_unique(),
        model_written=facts.model_written or written,
    )
    task_systems, task_comparisons, task_warnings = breakdowns.task_rows(inputs)
    cautions = [
        *warnings.about_systems(inputs),
        *warnings.about_judging(inputs, position),
        *warnings.about_passes(decided),
        *warnings.about_origins(decided, counts),
        *gaps.warnings,
        *warnings.about_labels(inputs),
        *warnings.about_ranking(standings, inputs),
        *warnings.about_checks(prepared.deciding),
        *prepared.cascade_warnings,
        *task_warnings,
        *facts.warnings,
    ]
    steps = [
        *ways_to_settle,
        *advice.for_ranking(standings),
        *advice.next_steps(decided, inputs, is_ranked=standings is not None),
        *gaps.advice,
        *advice.labels_saved(inputs),
    ]
    title, reasons = headline(decided, inputs, standings), [finding.reason for finding in decided.findings]
    why, cases = causes(decided), breakdowns.case_gains(inputs)

    def wording(language: Language) -> Wording:
        return Wording(
            headline=title[language],
            reasons=in_language(reasons, language),
            warnings=in_language(cautions, language),
            advice=in_language(steps, language),
            causes=in_language(why, language),
        )

    result = Result(
        **structs.asdict(wording("en")),
        translations={"ja": wording("ja")},
        decision=decided.decision,
        exit_code=decided.exit_code(rules.gate),
        signature=breakdowns.signature_of(table, rules),
        cases=counts,
        baseline=rules.baseline,
        candidates=decided.candidates,
        systems=breakdowns.system_summaries(inputs),
        comparisons=tuple(_as_decided(each.comparison, decided, needs) for each in inputs.compared),
        usage=facts.usage,
        task_systems=task_systems,
        task_comparisons=task_comparisons,
        task_mix=breakdowns.task_mix(inputs),
        worst_cases=_worst_cases(cases, decided, inputs),
        lost_items=lost_items(inputs.items, inputs.ids, rules),
        missing=gaps.by_cause,
        modes=breakdowns.scoring_modes(deciding),
        position=position,
        agreement=plain_agreement(table, rules, labels),
        panel=() if rules.cascade else breakdowns.panel_members(inputs),
        cascade=prepared.cascade,
        rankings=rankings(deciding) if len(inputs.ranks) else (),
        errors=breakdowns.error_counts(deciding),
        early_stop=early_stop.savings(prepared.replay, facts, later) if rules.stop_early else None,
        needs=needs,
        rules=tuple(rule.shown for rule in inputs.case_rules),
        guards=tuple(map(outcome_of_guard, decided.fired)),
        own_cases=breakdowns.own_cases(inputs),
        failures=tuple((inputs.with_unshared or inputs).failures.values()),
        fields=field_summaries(inputs.check_parts, inputs.ids),
        classes=tuple(
            each
            for check in inputs.check_parts
            for system in inputs.systems
            for each in class_summaries(check, inputs.ids, system, inputs.look_of(system).alpha)
        ),
        measures=summarise_measures(inputs.measure_samples, inputs.look_of),
        measure_comparisons=tuple(_as_far_as_known(each.shown, facts) for each in inputs.ratios),
        measure_limits=tuple(each.shown for each in inputs.limits),
        ranking=standings.rows if standings else (),
        ranked_on=standings.basis if standings else None,
        best=standings.best if standings else None,
        recommended=standings.recommended if standings else None,
        judge_skill=decided.judge_skill,
        titles={each.criterion: each.title for each in inputs.quantities if each.title.ja != each.criterion},
        methods={each.criterion: each.method for each in inputs.quantities if each.method},
    )
    by_case = breakdowns.by_case(cases, inputs)
    if whole := inputs.with_unshared:
        is_unshared = pl.col("id").is_in(facts.unshared)
        unshared = breakdowns.by_case(breakdowns.case_gains(whole), whole).filter(is_unshared)
        by_case = pl.concat([by_case.filter(~is_unshared), unshared])
    if len(later) and (own := inputs.own):
        of_own = breakdowns.by_case(breakdowns.case_gains(own), own)
        by_case = pl.concat([by_case, of_own.join(by_case, on=["id", "criterion", "candidate"], how="anti")])
    return Analysis(result, by_case)


def _as_far_as_known(ratio: MeasureComparison, facts: RunFacts) -> MeasureComparison:
    """Claim no change in latency where an output from the store was timed under another run's load."""
    if ratio.gated or ratio.measure != "latency" or not facts.usage.system_cached:
        return ratio
    return structs.replace(ratio, interval=None, p=None, p_adjusted=None, outcome="inconclusive")


def _worst_cases(
    cases: breakdowns.CaseGains, decided: GateDecision, inputs: GateInput
) -> tuple[WorstCase, ...]:
    """Return the worst of the user's own cases where those decide, and else the worst of all."""
    if inputs.own and decided.findings and decided.leading.own_cases:
        inputs = inputs.own
        cases = breakdowns.case_gains(inputs)
    return naming_lost_items(breakdowns.worst_cases(cases, inputs), inputs.items, inputs.ids, inputs.rules)


def _as_decided(comparison: Comparison, decided: GateDecision, needs: Iterable[Need]) -> Comparison:
    """Mark a verdict as gated if its guard fired, and say how many more labels a corrected one needs."""
    lost = {
        (test.system, *test.sample.quantity.key)
        for test in decided.fired
        if test.kind == "verdict" and test.sample and not test.own_cases
    }
    if (comparison.candidate, comparison.kind, comparison.criterion) in lost:
        comparison = structs.replace(comparison, gated=True)
    if comparison.correction is None:
        return comparison
    undecided = comparison.gated and decided.candidates[comparison.candidate] == "inconclusive"
    count = next((need.count for need in needs if need.add == "labels" and undecided), None)
    return structs.replace(comparison, correction=structs.replace(comparison.correction, labels_needed=count))

"""From a judgments table to the gate's input: an early stop is replayed, then a cascade."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from shinpan.analysis.cascade.routing import apply_cascade
from shinpan.analysis.frames.human_labels import counted_labels
from shinpan.analysis.gate import early_stop
from shinpan.analysis.gate.gate_input import GateInput, gate_input, with_rows_for_rules
from shinpan.judgments import Judgments
from shinpan.result import CascadeSummary
from shinpan.run_record import RunFacts, RunRecord
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules
from shinpan.text import Text


@dataclass(frozen=True)
class Prepared:
    table: Judgments  # up to the last look
    of_all_systems: Judgments  # up to the look at which the first system was dropped
    of_rules: Judgments | None  # with the later rows that rules count
    deciding: Judgments  # of `table`, each case's deciding stage
    cascade: CascadeSummary | None
    cascade_warnings: Sequence[Text]
    inputs: GateInput


def up_to_the_gate(
    table: Judgments, rules: Rules, facts: RunFacts, labels: Judgments | None, *, complete: bool = True
) -> Prepared:
    """The baseline must be settled. A run that is not `complete` is taken as it stands."""
    replayed, of_rules = early_stop.Replay(table, Look(), {}, table), None
    if rules.stop_early:
        facts = early_stop.with_totals(facts, table)
        if complete:
            replayed = early_stop.replay(table, rules, facts)
            table, of_rules = replayed.table, early_stop.for_rules(table, replayed.table, rules)
        else:
            replayed = replace(replayed, look=early_stop.look_at(table, rules, facts))
    counted = counted_labels(labels)
    deciding, cascade, warnings = (
        apply_cascade(table, rules, counted) if rules.cascade and len(table) else (table, None, [])
    )
    inputs = replace(gate_input(deciding, rules, facts, replayed.look, labels), dropped=replayed.dropped)
    if of_rules is not None:
        inputs = with_rows_for_rules(
            inputs, apply_cascade(of_rules, rules, counted)[0] if cascade else of_rules
        )
    return Prepared(table, replayed.of_all_systems, of_rules, deciding, cascade, warnings, inputs)


def of_all_judged(record: RunRecord, labels: Judgments | None = None) -> GateInput:
    """A finished run's values for every case, past an early stop too, with any `labels` beside them."""
    rules, cascade = record.rules.changed(baseline=record.result.baseline), record.result.cascade
    if rules.cascade and cascade:
        fitted = rules.cascade.changed(threshold=min(cascade.threshold, 1.0), target_agreement=None)
        rules = rules.changed(cascade=fitted)
    return up_to_the_gate(record.judgments, rules.changed(stop_early=False), RunFacts(), labels).inputs

"""Everything that the gate decides on, worked out from a judgments table."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from shinpan.analysis.labels import coded_labels, is_random, labels_for_correction, with_census, with_labels
from shinpan.analysis.margins import Compared, compare, floor_tests
from shinpan.analysis.measures import Limit, MeasureSample, Ratio, limits_of, measure_samples, ratios_of
from shinpan.analysis.outputs import (
    FLAGGED,
    Incidents,
    SystemOutputs,
    fail_as_often,
    fail_more_often,
    output_incidents,
    system_failures,
    system_outputs,
    with_matched_failures,
)
from shinpan.analysis.position import (
    Orders,
    PositionCounts,
    listed_orders,
    position_counts,
    positions,
    unswapped_orders,
)
from shinpan.analysis.quantities import Quantity, quantities_of, with_no_claim_rows
from shinpan.analysis.ratings import ranks_as_all_pairs, ranks_as_verdicts
from shinpan.analysis.rules import CaseRule, RuleEvidence, case_rules_of
from shinpan.analysis.samples import NO_TASK, Sample, cases_asked, samples_of, unpaired_samples
from shinpan.analysis.tests import Test
from shinpan.analysis.values import (
    Battles,
    CaseValues,
    PanelMissing,
    against_the_rest,
    baseline_scores,
    battles_of,
    case_tables,
)
from shinpan.judgments import (
    APPLIES,
    BACKWARDS,
    BY_A_MODEL,
    CHECK,
    LEARNED,
    CodedJudgments,
    Judgments,
    baseline_first,
    case_ids,
    coded,
    judged_systems,
    turn_pairs,
)
from shinpan.result import SystemFailures
from shinpan.run_record import RunFacts
from shinpan.stats.inference import ALPHA, Look
from shinpan.suite.schema import Rules

MOST_TASK_ROWS = 5000
_SMALLEST_AMONG_MANY = 10  # among more tasks than that, no loss in a task with fewer cases can be proven


@dataclass(frozen=True, kw_only=True)
class GateInput:
    table: (
        CodedJudgments  # ranks are verdicts here, and `system_a` is the baseline, or else the first by name
    )
    ids: pl.Series  # the cases' ids, by their numbers
    rules: Rules
    facts: RunFacts
    look: Look
    quantities: tuple[Quantity, ...]
    outputs: SystemOutputs
    scores: CaseValues  # of each system alone
    pairs: CaseValues  # of each candidate against the baseline; empty with `paired: false`
    panel_missing_scores: PanelMissing
    panel_missing_pairs: PanelMissing
    incidents: Incidents  # of the outputs themselves: failures, empty ones and flagged ones
    all_labels: CodedJudgments | None
    labels: CodedJudgments | None  # without those that a rubric learned from, which count toward no figure
    orders: Mapping[tuple[str, str], Orders]  # of the verdicts that were not asked both ways
    position_counts: PositionCounts  # by judge, system_a, system_b, criterion and task
    score_samples: tuple[Sample, ...]
    compared: tuple[Compared, ...]
    of_rules: tuple[CodedJudgments, pl.Series] | None = (
        None  # with their ids, where rules count more than `table`
    )
    is_interim: bool = False  # it only decides whether to stop
    dropped: Mapping[str, Look] = field(default_factory=dict)  # from a ranking, each at its last look

    def look_of(self, system: str) -> Look:
        return self.dropped.get(system, self.look)

    @cached_property
    def battles(self) -> Battles:
        """People's verdict on a pair stands in place of the judge's."""
        found = battles_of(self.table if self.rules.baseline is None else self.table.clear(), self.rules)
        if self.labels is None or found.is_empty() or self.rules.gate.edition == 1:
            return found
        key = ["case", "criterion", "system_a", "system_b"]
        return found.update(battles_of(self.labels, self.rules).select(*key, "value"), on=key)

    @cached_property
    def own_values(self) -> CaseValues:
        """Each system's scores, and with no baseline how it did against the rest."""
        return pl.concat([self.scores, against_the_rest(self.battles)]) if len(self.battles) else self.scores

    @cached_property
    def asked(self) -> Callable[[Sample], int]:
        return cases_asked(self.scores, self.rules, self.dropped)

    @cached_property
    def floors(self) -> list[Test]:
        return floor_tests(
            self.score_samples,
            self.compared,
            self.scores,
            self.quantities,
            self.rules,
            self.look,
            self.dropped,
        )

    @cached_property
    def rule_evidence(self) -> RuleEvidence:
        table, ids = self.of_rules or (self.table, self.ids)
        cases = max(self.facts.total_cases or 0, len(ids)) + self.facts.left_out
        return RuleEvidence(table, ids, self.labels, cases, self.facts.must_pass)

    @cached_property
    def case_rules(self) -> list[CaseRule]:
        found = case_rules_of(self.rule_evidence, self.quantities, self.rules)
        return [replace(rule, unjudged=0) if self.can_finish_later(rule) else rule for rule in found]

    def can_finish_later(self, rule: CaseRule) -> bool:
        """At a look: whether the rest of the rule's cases can be assessed with far fewer calls than all."""
        is_free = rule.quantity.method == CHECK and any(
            each.is_judged and each.decides for each in self.quantities
        )
        return self.is_interim and (rule.must_pass or (is_free and not self.facts.left_out))

    @cached_property
    def systems(self) -> list[str]:
        return judged_systems(self.table)

    @cached_property
    def failures(self) -> dict[str, SystemFailures]:
        return {each.system: each for each in system_failures(self.outputs, self.ids)}

    @property
    def baseline_failures(self) -> SystemFailures | None:
        return self.failures.get(self.rules.baseline or "")

    @cached_property
    def measure_samples(self) -> list[MeasureSample]:
        is_measured = len(self.outputs) or self.rules.measures
        return measure_samples(self.outputs, self.systems, self.rules) if is_measured else []

    @cached_property
    def ratios(self) -> list[Ratio]:
        return ratios_of(
            self.measure_samples, self.rules, self.look, None if self.rules.paired else self.tasks
        )

    @cached_property
    def tasks(self) -> pl.DataFrame:
        """Each case's `task`, beside its `system`."""
        return self.table.group_by("case", "system").agg(pl.col("task").cast(pl.String).max())

    @property
    def gated_ratios(self) -> list[Ratio]:
        return [each for each in self.ratios if each.margin is not None]

    @cached_property
    def limits(self) -> list[Limit]:
        found = limits_of(self.measure_samples, self.rules, self.look)
        return [replace(each, look=self.look_of(each.sample.system)) for each in found]

    @property
    def task_row_count(self) -> int:
        return len(self.table["task"].unique().drop_nulls()) * (len(self.score_samples) + len(self.compared))

    @cached_property
    def task_compared(self) -> tuple[Compared, ...]:
        table, scores, pairs = self.table, self.scores, self.pairs
        if not table["task"].count():
            return ()
        if self.rules.gate.edition > 1:  # the cases with no task are guarded as one more
            task = pl.col("task").fill_null(NO_TASK)
            table, scores, pairs = (each.with_columns(task) for each in (table, scores, pairs))
        if self.task_row_count > MOST_TASK_ROWS:
            is_large = pl.col("case").n_unique().over("task") >= _SMALLEST_AMONG_MANY
            table, scores, pairs = (each.filter(is_large) for each in (table, scores, pairs))
        found = _compared(table, scores, pairs, self.quantities, self.rules, by_task=True)
        by_pair = positions(self.baseline_position_counts, ("system_b", "criterion", "task"))
        baseline, tasks = self.rules.baseline, table["task"].n_unique()

        def fails_as_often(task: Sample) -> bool:
            """A baseline that fails elsewhere does not excuse a task with clearly more failures."""
            cases = table.filter(task=task.task)["case"].implode()
            own = self.outputs.filter(pl.col("case").is_in(cases))
            is_its_own = self.rules.gate.edition > 1 and task.system in fail_more_often(
                own, baseline, ALPHA / tasks
            )
            return not is_its_own and task.system in fail_as_often(self.outputs, baseline)

        return compare(
            found, self.rules, self.look, by_pair, self.orders, self.facts.identical, fails_as_often
        )

    @property
    def gated(self) -> list[Compared]:
        return [each for each in self.compared if each.comparison.gated]

    @cached_property
    def signatures(self) -> dict[tuple[str, str], dict[str | None, set[str]]]:
        """By system and criterion, the signatures under which each judge scored."""
        found: dict[tuple[str, str], dict[str | None, set[str]]] = {}
        signed = self.table.select("system", "criterion", "judge", "signature").unique()
        for system, criterion, judge, signature in signed.drop_nulls(["system", "signature"]).iter_rows():
            found.setdefault((system, criterion), {}).setdefault(judge, set()).add(signature)
        return found

    @property
    def baseline_position_counts(self) -> PositionCounts:
        return self.position_counts.filter(pl.col("system_a").eq_missing(self.rules.baseline))


def gate_input(
    table: Judgments, rules: Rules, facts: RunFacts, look: Look, labels: Judgments | None = None
) -> GateInput:
    """Combine the judgments by case and compare the systems. The baseline and any cascade must be settled."""
    ids, whole = case_ids(table), table
    outputs, table = system_outputs(table, ids), applicable(table)
    is_whole, incidents = len(table) == len(whole), output_incidents(whole, ids, outputs)
    if "rank" in table["kind"].unique():
        table = (
            ranks_as_all_pairs(table) if rules.baseline is None else ranks_as_verdicts(table, rules.baseline)
        )
    elif rules.baseline is None:
        table = turn_pairs(table, BACKWARDS)
    table = coded(baseline_first(with_no_claim_rows(table), rules.baseline), ids)
    if labels is not None:
        labels = coded_labels(labels, ids, rules, quantities_of(table, rules))
    ranks = whole.filter(kind="rank")
    inputs = gate_input_of_coded(table, ids, outputs, incidents, rules, facts, look, labels, ranks)
    return inputs if is_whole else with_rows_for_rules(inputs, whole)


def with_rows_for_rules(inputs: GateInput, table: Judgments) -> GateInput:
    """`table` also has rows that enter no estimate: past the last look, or with nothing to check against."""
    ids = case_ids(table)
    return replace(inputs, of_rules=(coded(table, ids), ids))


def applicable(table: Judgments) -> Judgments:
    return table if table.select(APPLIES.all()).item() else table.filter(APPLIES)


def gate_input_of_coded(
    table: CodedJudgments,
    ids: pl.Series,
    outputs: SystemOutputs,
    incidents: Incidents,
    rules: Rules,
    facts: RunFacts,
    look: Look,
    all_labels: CodedJudgments | None = None,
    ranks: Judgments | None = None,
) -> GateInput:
    """The same from judgments that are coded already, such as one judge's rows of a GateInput's table."""
    quantities = quantities_of(table, rules)
    scores, pairs = case_tables(table, rules, quantities)
    labels = None
    if all_labels is not None:
        all_labels = with_census(all_labels, (scores, pairs), rules, quantities)
        labels = labels_for_correction(all_labels.filter(~LEARNED), quantities)
        labelled = case_tables(labels.filter(is_random(rules)), rules, quantities)
        scores, pairs = map(with_labels, (scores, pairs), labelled)
    counts = position_counts(table, ("judge", "system_a", "system_b", "criterion", "task"))
    by_pair = positions(
        counts.filter(pl.col("system_a").eq_missing(rules.baseline)), ("system_b", "criterion")
    )
    compared = _compared(table, scores.cases, pairs.cases, quantities, rules)
    flaky = fail_as_often(outputs, rules.baseline)
    has_verdicts = rules.gate.edition > 1 and any(each.quantity.kind == "verdict" for each in compared)
    orders = unswapped_orders(table.filter(system_a=rules.baseline), counts) if has_verdicts else {}
    if has_verdicts and rules.baseline and ranks is not None and len(ranks):
        orders = listed_orders(ranks, rules.baseline, by_pair) | orders
    return GateInput(
        table=table,
        ids=ids,
        rules=rules,
        facts=facts,
        look=look,
        quantities=quantities,
        outputs=outputs,
        scores=scores.cases,
        pairs=pairs.cases,
        panel_missing_scores=scores.missing,
        panel_missing_pairs=pairs.missing,
        incidents=incidents,
        all_labels=all_labels,
        labels=labels,
        orders=orders,
        position_counts=counts,
        score_samples=tuple(samples_of(scores.cases, quantities, rules.seed)),
        compared=compare(
            compared, rules, look, by_pair, orders, facts.identical, lambda each: each.system in flaky
        ),
    )


def with_other_labels(inputs: GateInput, labels: CodedJudgments) -> GateInput:
    return _again(inputs, inputs.table, labels)


def without_flagged_scores(inputs: GateInput, system: str) -> GateInput:
    """Make the judgments missing wherever an output of this system tells the judge what to answer."""
    flagged = inputs.incidents.filter(system=system, method=FLAGGED, score=1)["case"]

    def emptied(table: CodedJudgments, ids: pl.Series) -> CodedJudgments:
        cases = ids.is_in(inputs.ids.gather(flagged).implode()).arg_true()
        is_swayed = pl.col("case").is_in(cases.implode()) & pl.coalesce("system", "system_b").eq_missing(
            system
        )
        return table.with_columns(
            pl.when(~(is_swayed & BY_A_MODEL)).then(pl.col("score", "winner", "probability"))
        )

    found = _again(inputs, emptied(inputs.table, inputs.ids), inputs.all_labels)
    return replace(found, of_rules=inputs.of_rules and (emptied(*inputs.of_rules), inputs.of_rules[1]))


def _again(inputs: GateInput, table: CodedJudgments, labels: CodedJudgments | None) -> GateInput:
    found = gate_input_of_coded(
        table, inputs.ids, inputs.outputs, inputs.incidents, inputs.rules, inputs.facts, inputs.look, labels
    )
    return replace(found, of_rules=inputs.of_rules, is_interim=inputs.is_interim, dropped=inputs.dropped)


def compared_samples(
    table: CodedJudgments,
    quantities: Sequence[Quantity],
    rules: Rules,
    labels: CodedJudgments | None = None,
    *,
    by_task: bool = False,
) -> list[Sample]:
    """Set each candidate against the baseline in another table of the same cases, such as the labels."""
    scores, pairs = case_tables(table, rules, quantities)
    if labels is not None:
        scores, pairs = map(with_labels, (scores, pairs), case_tables(labels, rules, quantities))
    return _compared(table, scores.cases, pairs.cases, quantities, rules, by_task=by_task)


def _compared(
    table: CodedJudgments,
    scores: CaseValues,
    pairs: CaseValues,
    quantities: Sequence[Quantity],
    rules: Rules,
    *,
    by_task: bool = False,
) -> list[Sample]:
    if rules.paired or rules.baseline is None:
        return samples_of(pairs, quantities, rules.seed, by_task=by_task)
    found = []
    for name in scores["candidate"].cast(pl.String).unique().drop_nulls().sort():
        if name != rules.baseline:
            theirs = with_matched_failures(table, rules.baseline, name)
            sides = scores.filter(candidate=name), baseline_scores(theirs, scores, quantities)
            found += unpaired_samples(
                *(samples_of(each, quantities, rules.seed, by_task=by_task) for each in sides)
            )
    return found

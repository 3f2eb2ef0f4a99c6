"""Everything that the gate decides on, worked out from a judgments table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from shinpan.analysis.items import (
    ItemAnswers,
    ItemParts,
    criteria_with_item_rules,
    item_answers,
    item_parts,
    with_item_rules,
)
from shinpan.analysis.labels import coded_labels, is_random, labels_for_correction, with_census, with_labels
from shinpan.analysis.margins import (
    Compared,
    Positions,
    compare,
    floor_test,
    systems_with_minimums,
    win_rate_floor_test,
)
from shinpan.analysis.measures import Limit, MeasureSample, Ratio, limits_of, measure_samples, ratios_of
from shinpan.analysis.outputs import (
    Incidents,
    SystemOutputs,
    fail_more_often,
    output_incidents,
    system_failures,
    system_outputs,
)
from shinpan.analysis.part_changes import PartChange, part_changes
from shinpan.analysis.parts import CheckParts, check_parts
from shinpan.analysis.position import (
    POSITION_COUNTS_SCHEMA,
    Orders,
    PositionCounts,
    listed_orders,
    position_counts,
    positions,
    unswapped_orders,
)
from shinpan.analysis.quantities import (
    Quantity,
    no_claim_criterion,
    quantities_of,
    with_negative_points,
    with_no_claim_rows,
)
from shinpan.analysis.ratings import ranks_as_all_pairs, ranks_as_verdicts
from shinpan.analysis.rules import CaseRule, case_rules_of, rule_test
from shinpan.analysis.samples import NO_TASK, Sample, differences, samples_of
from shinpan.analysis.tests import Test
from shinpan.analysis.values import (
    BATTLES_SCHEMA,
    Battles,
    CaseTable,
    CaseValues,
    PanelMissing,
    against_the_rest,
    battles_of,
    case_tables,
)
from shinpan.judgments import (
    APPLIES,
    BACKWARDS,
    CHECK,
    HAS_VALUE,
    LEARNED,
    UNSURE,
    CodedJudgments,
    Judgments,
    baseline_first,
    case_ids,
    coded,
    columns,
    judged_systems,
    turn_pairs,
)
from shinpan.result import SystemFailures
from shinpan.run_record import RunFacts
from shinpan.stats.inference import ALPHA, Look
from shinpan.suite.schema import Gate, Rules

MOST_TASK_ROWS = 5000
_SMALLEST_AMONG_MANY = 10  # among more tasks than that, no loss in a task with fewer cases can be proven
_POSITION_KEY = "judge system_a system_b criterion task"


def gate_input(
    table: Judgments, rules: Rules, facts: RunFacts, look: Look, labels: Judgments | None = None
) -> "GateInput":
    """Bring the judgments into the gate's form. The baseline and any cascade must be settled."""
    ids, rows, ranks = case_ids(table), applicable(table), table.filter(kind="rank")
    outputs, is_whole = system_outputs(table, ids), len(rows) == len(table)
    if rules.baseline is None:
        rows = ranks_as_all_pairs(rows) if len(ranks) else turn_pairs(rows, BACKWARDS)
    elif len(ranks):
        rows = ranks_as_verdicts(rows, rules.baseline)
    rows = with_item_rules(with_no_claim_rows(rows), facts.item_rules, rules.language)
    rows = coded(baseline_first(rows, rules.baseline), ids)
    if labels is not None and (facts.item_rules or criteria_with_item_rules(table)):
        labels = with_item_rules(labels, (), rules.language).filter(
            HAS_VALUE | pl.col("details").is_not_null()
        )
    return GateInput(
        table=rows,
        ids=ids,
        rules=rules,
        facts=facts,
        look=look,
        outputs=outputs,
        incidents=output_incidents(table, ids, outputs),
        given_labels=None if labels is None else coded_labels(labels, ids, rules, quantities_of(rows, rules)),
        ranks=ranks,
        of_rules=None if is_whole else rows_for_rules(table, rules, facts),
    )


def applicable(table: Judgments) -> Judgments:
    """Leave out the rows of checks whose case gives nothing to check against."""
    return table if table.select(APPLIES.all()).item() else table.filter(APPLIES)


def rows_for_rules(table: Judgments, rules: Rules, facts: RunFacts) -> tuple[CodedJudgments, pl.Series]:
    ids = case_ids(table)
    return coded(with_item_rules(table, facts.item_rules, rules.language), ids), ids


@dataclass(frozen=True, kw_only=True)
class GateInput:
    """A run's judgments. Each figure is worked out on first use, so `replace` gives another analysis."""

    table: CodedJudgments  # ranks are verdicts, and `system_a` is the baseline or else the first by name
    ids: pl.Series  # the cases' ids, by their numbers
    rules: Rules
    facts: RunFacts
    look: Look
    outputs: SystemOutputs
    incidents: Incidents  # of the outputs themselves: failures, empty ones and flagged ones
    given_labels: CodedJudgments | None
    ranks: Judgments  # the rank rows as they were judged
    # Rules also count rows that enter no estimate: past the last look, or with nothing to check against.
    of_rules: tuple[CodedJudgments, pl.Series] | None
    # The same run with the cases that its baseline lacks. Rules, floors and limits are about those too.
    with_unshared: "GateInput | None" = None
    # The user's own cases alone, past the last look too, where the run has model-written ones.
    own: "GateInput | None" = None
    is_interim: bool = False  # it only decides whether to stop
    dropped: Mapping[str, Look] = field(default_factory=dict)  # from a ranking, each at its last look

    def look_of(self, system: str) -> Look:
        return self.dropped.get(system, self.look)

    def with_rows(self, table: CodedJudgments, labels: CodedJudgments | None) -> "GateInput":
        """Return the same run with other judgments or labels, to see what the gate would have made of it."""
        return replace(self, table=table, given_labels=labels, ranks=self.ranks.clear())

    @cached_property
    def quantities(self) -> tuple[Quantity, ...]:
        found = quantities_of(self.table, self.rules)
        return with_negative_points(found, self.items, self.table, self.given_labels)

    @cached_property
    def items(self) -> ItemAnswers:
        return item_answers(self.table)

    @cached_property
    def systems(self) -> list[str]:
        return judged_systems(self.table)

    @property
    def is_judged(self) -> bool:
        """Whether a judge's opinion decides, and not only checks."""
        return any(each.is_judged and each.decides for each in self.quantities)

    @cached_property
    def all_labels(self) -> CodedJudgments | None:
        labels = self.given_labels
        if labels is None or (len(labels) and labels.select(UNSURE.all()).item()):
            return None
        return with_census(labels.filter(~UNSURE), self._unlabelled, self.rules, self.quantities)

    @cached_property
    def labels(self) -> CodedJudgments | None:
        """The labels that may correct a figure, which those that a rubric learned from may not."""
        labels = self.all_labels
        return None if labels is None else labels_for_correction(labels.filter(~LEARNED), self.quantities)

    @cached_property
    def _unlabelled(self) -> tuple[CaseTable, CaseTable]:
        return case_tables(self.table, self.rules, self.quantities)

    @cached_property
    def _values(self) -> tuple[CaseTable, ...]:
        if self.labels is None:
            return self._unlabelled
        labelled = case_tables(self.labels.filter(is_random(self.rules)), self.rules, self.quantities)
        return tuple(map(with_labels, self._unlabelled, labelled))

    @property
    def scores(self) -> CaseValues:
        return self._values[0].cases

    @property
    def pairs(self) -> CaseValues:
        """Each candidate's values against the baseline. There are none with `paired: false`."""
        return self._values[1].cases

    @property
    def panel_missing_scores(self) -> PanelMissing:
        return self._values[0].missing

    @property
    def panel_missing_pairs(self) -> PanelMissing:
        return self._values[1].missing

    @cached_property
    def battles(self) -> Battles:
        """The verdicts of a run with no baseline. People's verdict on a pair replaces the judge's."""
        if self.rules.baseline is not None or not self.has_verdicts:
            return pl.DataFrame(schema=BATTLES_SCHEMA)
        found = battles_of(self.table, self.rules)
        if self.labels is None or found.is_empty() or self.rules.gate.edition == 1:
            return found
        key = ["case", "criterion", "system_a", "system_b"]
        return found.update(battles_of(self.labels, self.rules).select(*key, "value"), on=key)

    @cached_property
    def own_values(self) -> CaseValues:
        """Each system's scores, and with no baseline how it did against the rest."""
        return pl.concat([self.scores, against_the_rest(self.battles)]) if len(self.battles) else self.scores

    @cached_property
    def score_samples(self) -> list[Sample]:
        return samples_of(self.scores, self.quantities, self.rules.seed)

    def cases_asked(self, sample: Sample) -> int:
        """Count the cases that a sample of scores should have: any system's, unless each has its own."""
        if not self.rules.paired or sample.system in self.dropped:
            return len(sample.cases)
        return self._case_counts[sample.quantity.criterion, sample.task]

    @cached_property
    def _case_counts(self) -> dict[tuple[str, str | None], int]:
        rows, cases = self.scores["criterion", "task", "case"], pl.col("case").n_unique()
        by_task = rows.drop_nulls("task").group_by("criterion", "task").agg(cases).rows()
        whole = {
            (criterion, None): count for criterion, count in rows.group_by("criterion").agg(cases).rows()
        }
        return {(criterion, task): count for criterion, task, count in by_task} | whole

    def whole_sample(self, system: str, quantity: Quantity) -> Sample:
        """Return a system's scores, with a row for each case that it lacks of those that it should have."""
        own = (each for each in self.score_samples if each.system == system and each.quantity == quantity)
        sample = next(own, None) or Sample(system, quantity, None, self.scores.clear(), self.rules.seed)
        if not self.rules.paired or system in self.dropped:
            return sample
        is_absent = ~pl.col("case").is_in(sample.cases["case"].implode())
        absent = self.scores.filter(is_absent, criterion=quantity.criterion).group_by("case")
        rows = absent.agg(pl.col("group").max(), worst=pl.lit(quantity.worst_and_best[0], pl.Float64))
        return replace(sample, cases=pl.concat([sample.cases, rows], how="diagonal").sort("case"))

    @property
    def has_verdicts(self) -> bool:
        return any(each.kind == "verdict" for each in self.quantities)

    @cached_property
    def position_counts(self) -> PositionCounts:
        if not self.has_verdicts:
            return pl.DataFrame(schema=columns(name=_POSITION_KEY) | POSITION_COUNTS_SCHEMA)
        return position_counts(self.table, _POSITION_KEY.split())

    @cached_property
    def baseline_position_counts(self) -> PositionCounts:
        return self.position_counts.filter(pl.col("system_a").eq_missing(self.rules.baseline))

    @cached_property
    def _positions(self) -> Positions:
        by = ("system_b", "criterion")
        return positions(self.baseline_position_counts, by) if self.has_verdicts else {}

    @cached_property
    def _orders(self) -> dict[tuple[str, str], Orders]:
        """What position may have done to the verdicts that were not asked in both orders."""
        baseline = self.rules.baseline
        if baseline is None or not self.has_verdicts or self.rules.gate.edition == 1:
            return {}
        orders = unswapped_orders(self.table.filter(system_a=baseline), self.position_counts)
        return listed_orders(self.ranks, baseline, self._positions) | orders if len(self.ranks) else orders

    @cached_property
    def compared(self) -> tuple[Compared, ...]:
        rules, identical = self.rules, self.facts.identical
        samples = differences(self.table, self.scores, self.pairs, self.quantities, rules)
        return compare(samples, rules, self.look, self._positions, self._orders, identical, self._is_flaky)

    @property
    def gated(self) -> list[Compared]:
        return [each for each in self.compared if each.comparison.gated]

    @cached_property
    def task_compared(self) -> tuple[Compared, ...]:
        table, scores, pairs, rules = self.table, self.scores, self.pairs, self.rules
        if not table["task"].count():
            return ()
        if rules.gate.edition > 1:  # the cases with no task are guarded as one more
            task = pl.col("task").fill_null(NO_TASK)
            table, scores, pairs = (each.with_columns(task) for each in (table, scores, pairs))
        if self.task_row_count > MOST_TASK_ROWS:
            is_large = pl.col("case").n_unique().over("task") >= _SMALLEST_AMONG_MANY
            table, scores, pairs = (each.filter(is_large) for each in (table, scores, pairs))
        samples = differences(table, scores, pairs, self.quantities, rules, by_task=True)
        by = ("system_b", "criterion", "task")
        by_task = positions(self.baseline_position_counts, by) if self.has_verdicts else {}

        def is_flaky(task: Sample) -> bool:
            if rules.gate.edition == 1:
                return self._is_flaky(task)
            return self._is_flaky_in(task, table.filter(task=task.task)["case"], table["task"].n_unique())

        return compare(samples, rules, self.look, by_task, self._orders, self.facts.identical, is_flaky)

    def _is_flaky_in(self, sample: Sample, cases: pl.Series, among: int) -> bool:
        """A baseline that fails elsewhere does not excuse a task or a class with clearly more failures."""
        own = self.outputs.filter(pl.col("case").is_in(cases.implode()))
        worse = fail_more_often(own, self.rules.baseline, ALPHA / among)
        return self._is_flaky(sample) and sample.system not in worse

    @cached_property
    def check_parts(self) -> list[CheckParts]:
        return check_parts(self.table)

    @cached_property
    def part_changes(self) -> list[PartChange]:
        """Each guarded field, class and item of each candidate, against the baseline."""
        labels = None if self.labels is None else self.labels.filter(is_random(self.rules))
        wholes: list[CheckParts | ItemParts] = [*self.check_parts, *item_parts(self.items, labels)]
        return [
            change for check in wholes for change in part_changes(check, self.compared, self._is_flaky_in)
        ]

    @cached_property
    def task_row_count(self) -> int:
        return self.table["task"].drop_nulls().n_unique() * (len(self.score_samples) + len(self.compared))

    @cached_property
    def tasks(self) -> pl.DataFrame:
        """Each case's `task`, beside its `system`."""
        return self.table.group_by("case", "system").agg(pl.col("task").cast(pl.String).max())

    @cached_property
    def floors(self) -> list[Test]:
        """The tests of `gate.min`. A floor is about a criterion's scores, or else about its verdicts."""
        bounds, tests = self.rules.gate.min, []
        own = {(sample.system, sample.quantity.criterion): sample for sample in self.score_samples}
        scored = [each for each in self.quantities if each.kind == "score" and each.criterion in bounds]
        for system in systems_with_minimums([system for system, _ in own], self.rules.baseline):
            for quantity in scored:
                if (bound := bounds[quantity.criterion]) == quantity.worst_and_best[1]:
                    continue  # that is a rule about every case
                silent = own.get((system, no_claim_criterion(quantity.criterion)))
                cases = silent.cases.filter(pl.col("value") >= 0.5)["case"].to_list() if silent else []
                tests.append(
                    floor_test(self.whole_sample(system, quantity), bound, self.look_of(system), cases)
                )
        unscored = bounds.keys() - {quantity.criterion for quantity in scored}
        win_rates = (each for each in self.compared if each.comparison.criterion in unscored)
        return [*tests, *map(win_rate_floor_test, win_rates)]

    @cached_property
    def deciding_samples(self) -> list[Sample]:
        """The samples of the comparisons and floors that decide, or with none those of the scores."""
        compared = [each.sample for each in self.compared if each.sample.quantity.is_compared]
        held = [test.sample for test in self.floors if test.sample and test.sample.quantity.kind == "score"]
        return [*compared, *held] or [each for each in self.score_samples if each.quantity.is_compared]

    @property
    def uncorrected(self) -> list[Sample]:
        """The judge's figures that decide, and that have too few labels to be corrected."""
        return [each for each in self.deciding_samples if each.quantity.is_judged and not each.corrected]

    @cached_property
    def case_rules(self) -> list[CaseRule]:
        if self.with_unshared:
            return self.with_unshared.case_rules
        table, ids = self.of_rules or (self.table, self.ids)
        found = case_rules_of(table, ids, self.labels, self.quantities, self.rules, self.facts)
        return [replace(rule, unjudged=0) if self._can_finish_later(rule) else rule for rule in found]

    def _can_finish_later(self, rule: CaseRule) -> bool:
        """Say whether, after this look, the rule's other cases would take far fewer calls than the rest."""
        is_free = rule.quantity.method == CHECK and self.is_judged and not self.facts.left_out
        return self.is_interim and (rule.must_pass or is_free)

    @cached_property
    def failures(self) -> dict[str, SystemFailures]:
        return system_failures(self.outputs, self.ids)

    @property
    def baseline_failures(self) -> SystemFailures | None:
        return self.failures.get(self.rules.baseline or "")

    def _is_flaky(self, sample: Sample) -> bool:
        """Say whether the baseline fails too, and the sample's system is not shown to fail more often."""
        return self.baseline_failures is not None and sample.system not in self._failing_more_often

    @cached_property
    def _failing_more_often(self) -> set[str]:
        return fail_more_often(self.outputs, self.rules.baseline, ALPHA)

    @cached_property
    def measure_samples(self) -> list[MeasureSample]:
        is_measured = len(self.outputs) or self.rules.measures
        return measure_samples(self.outputs, self.systems, self.rules) if is_measured else []

    @cached_property
    def ratios(self) -> list[Ratio]:
        tasks = None if self.rules.paired else self.tasks
        return ratios_of(self.measure_samples, self.rules, self.look, tasks)

    @property
    def gated_ratios(self) -> list[Ratio]:
        return [each for each in self.ratios if each.margin is not None]

    @cached_property
    def limits(self) -> list[Limit]:
        return limits_of(self.measure_samples, self.rules, self.look_of)

    @cached_property
    def signatures(self) -> dict[tuple[str, str], dict[str | None, set[str]]]:
        """By system and criterion, the signatures under which each judge scored."""
        found: dict[tuple[str, str], dict[str | None, set[str]]] = {}
        signed = self.table["system", "criterion", "judge", "signature"].unique()
        for system, criterion, judge, signature in signed.drop_nulls(["system", "signature"]).iter_rows():
            found.setdefault((system, criterion), {}).setdefault(judge, set()).add(signature)
        return found


@dataclass(frozen=True)
class Candidate:
    """A system that the gate decides on, with all of its tests."""

    name: str
    inputs: GateInput
    compared: Sequence[Compared]
    floors: Sequence[Test]
    case_rules: Sequence[CaseRule]
    ratios: Sequence[Ratio]
    limits: Sequence[Limit]
    guards: Sequence[Test]

    @cached_property
    def tests(self) -> list[Test]:
        """Every test but the guards."""
        is_limited = self.inputs.facts.left_out > 0
        rules = (rule_test(rule, len(self.case_rules), is_limited=is_limited) for rule in self.case_rules)
        estimates: list[Compared | Ratio | Limit] = [*self.compared, *self.ratios, *self.limits]
        return [*rules, *(each.test for each in estimates), *self.floors]

    @property
    def gate(self) -> Gate:
        return self.inputs.rules.gate

    @property
    def samples(self) -> list[Sample]:
        return [test.sample for test in self.tests if test.sample]

    @property
    def gated_means(self) -> list[Ratio | Limit]:
        """The measures whose mean is tested, which may rest on a few very slow or costly outputs."""
        return [*self.ratios, *(each for each in self.limits if each.quantile is None)]

    @property
    def has_only_rules(self) -> bool:
        return all(test.kind == "rule" for test in self.tests)

    @property
    def is_unchanged(self) -> bool:
        return self.name in self.inputs.facts.identical

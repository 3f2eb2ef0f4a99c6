"""Everything that the gate weighs, gathered from a judgments table."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from shinpan.analysis.baseline import baseline_first
from shinpan.analysis.case_rules import CaseRule, case_rules_of
from shinpan.analysis.coding import case_ids, coded
from shinpan.analysis.comparisons import Contest, compare
from shinpan.analysis.floors import Floor, floors_of
from shinpan.analysis.labels import coded_labels, is_random, with_labels
from shinpan.analysis.measures import Measure, measures_of
from shinpan.analysis.no_claims import with_no_claim_rows
from shinpan.analysis.pairing import case_tables
from shinpan.analysis.position import position_counts, positions
from shinpan.analysis.ranks import ranks_as_verdicts
from shinpan.analysis.readings import Reading, readings
from shinpan.analysis.summaries import cases_asked
from shinpan.run_record import RunFacts
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules

MOST_TASK_ROWS = 5000


@dataclass(frozen=True, kw_only=True)
class Evidence:
    table: pl.DataFrame  # coded; ranks are verdicts here, and the baseline is always `system_a`
    ids: pl.Series  # the cases' names, by their numbers
    rules: Rules
    facts: RunFacts
    look: Look
    measures: tuple[Measure, ...]
    scores: pl.DataFrame  # by case, as in pairing.CASE_SCHEMA
    pairs: pl.DataFrame
    panel_missing_scores: pl.DataFrame  # as in pairing.CaseTable
    panel_missing_pairs: pl.DataFrame
    labels: pl.DataFrame | None  # coded
    position_counts: pl.DataFrame  # by judge, system_a, system_b, criterion and task
    levels: tuple[Reading, ...]
    contests: tuple[Contest, ...]

    @cached_property
    def asked(self) -> dict[tuple[str, str | None], int]:
        """By scored criterion, with no task, the cases that any system has a row for."""
        return cases_asked(self.scores)

    @cached_property
    def floors(self) -> list[Floor]:
        return floors_of(self.levels, self.contests, self.scores, self.measures, self.rules, self.look)

    @cached_property
    def case_rules(self) -> list[CaseRule]:
        """Of every system, the baseline too, whose failures are shown and gate nothing."""
        unjudged = (self.facts.total_cases or len(self.ids)) - len(self.ids) + self.facts.left_out
        return case_rules_of(self.table, self.labels, self.ids, self.measures, unjudged)

    @property
    def task_row_count(self) -> int:
        return len(self.table["task"].unique().drop_nulls()) * (len(self.levels) + len(self.contests))

    @cached_property
    def task_contests(self) -> tuple[Contest, ...]:
        if self.task_row_count > MOST_TASK_ROWS and not self.rules.gate.each_task:
            return ()
        found = readings(self.pairs, self.measures, self.rules.seed, by_task=True)
        by_pair = positions(self.baseline_position_counts, ("system_b", "criterion", "task"))
        return compare(found, self.rules, self.look, by_pair, self.facts.identical)

    @property
    def gated(self) -> list[Contest]:
        return [contest for contest in self.contests if contest.comparison.gated]

    @cached_property
    def signatures(self) -> dict[tuple[str, str], dict[str | None, set[str]]]:
        """By system and criterion, the signatures under which each judge scored."""
        found: dict[tuple[str, str], dict[str | None, set[str]]] = {}
        signed = self.table.select("system", "criterion", "judge", "signature").drop_nulls(
            ["system", "signature"]
        )
        for system, criterion, judge, signature in signed.unique().iter_rows():
            found.setdefault((system, criterion), {}).setdefault(judge, set()).add(signature)
        return found

    @property
    def baseline_position_counts(self) -> pl.DataFrame:
        return self.position_counts.filter(pl.col("system_a").eq_missing(self.rules.baseline))


def gather(
    table: pl.DataFrame, rules: Rules, facts: RunFacts, look: Look, labels: pl.DataFrame | None = None
) -> Evidence:
    """`rules.baseline` must be settled, and a cascade applied."""
    if rules.baseline is not None and "rank" in table["kind"].unique():
        table = ranks_as_verdicts(table, rules.baseline)
    table, ids = with_no_claim_rows(table), case_ids(table)
    return weigh(coded(baseline_first(table, rules.baseline), ids), ids, rules, facts, look, labels)


def weigh(
    table: pl.DataFrame,
    ids: pl.Series,
    rules: Rules,
    facts: RunFacts,
    look: Look,
    labels: pl.DataFrame | None = None,
) -> Evidence:
    """`gather`, for rows of another Evidence's table."""
    measures = measures_of(table, rules)
    scores, pairs = case_tables(table, rules, measures)
    if labels is not None:
        labels = coded_labels(labels, ids, rules, measures)
        sample = case_tables(labels.filter(is_random(rules)), rules, measures)
        scores, pairs = map(with_labels, (scores, pairs), sample)
    counts = position_counts(table, ("judge", "system_a", "system_b", "criterion", "task"))
    by_pair = positions(
        counts.filter(pl.col("system_a").eq_missing(rules.baseline)), ("system_b", "criterion")
    )
    return Evidence(
        table=table,
        ids=ids,
        rules=rules,
        facts=facts,
        look=look,
        measures=measures,
        scores=scores.cases,
        pairs=pairs.cases,
        panel_missing_scores=scores.missing,
        panel_missing_pairs=pairs.missing,
        labels=labels,
        position_counts=counts,
        levels=tuple(readings(scores.cases, measures, rules.seed)),
        contests=compare(readings(pairs.cases, measures, rules.seed), rules, look, by_pair, facts.identical),
    )

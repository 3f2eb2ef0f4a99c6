"""Everything that the gate weighs, gathered from a judgments table."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from shinpan.analysis.baseline import baseline_first
from shinpan.analysis.coding import case_ids, coded
from shinpan.analysis.comparisons import Contest, compare
from shinpan.analysis.labels import labelled_tables, with_labels
from shinpan.analysis.measures import Measure, measures_of
from shinpan.analysis.pairing import case_tables
from shinpan.analysis.position import position_counts, positions
from shinpan.analysis.ranks import ranks_as_verdicts
from shinpan.analysis.readings import Reading, estimate_of, readings
from shinpan.analysis.summaries import cases_asked
from shinpan.result import Estimate
from shinpan.run_record import RunFacts
from shinpan.stats.sequential import Look
from shinpan.suite.rules import Rules


@dataclass(frozen=True)
class Floor:
    """A system's mean, or its win rate, beside the `min` that it must reach."""

    reading: Reading
    bound: float
    asked: int
    tested: Estimate | None

    @property
    def clearance(self) -> tuple[float, float]:
        """The interval as distances on the good side of the bound, the worst first."""
        measure = self.reading.measure
        interval = (self.tested and self.tested.interval) or measure.scale
        first, second = (measure.sign * (end - self.bound) for end in interval)
        return min(first, second), max(first, second)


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
    position_counts: pl.DataFrame  # by judge, system_a, system_b, criterion and task
    levels: tuple[Reading, ...]
    contests: tuple[Contest, ...]

    @cached_property
    def asked(self) -> dict[tuple[str, str | None], int]:
        """By scored criterion, with no task, the cases that any system has a row for."""
        return cases_asked(self.scores)

    @cached_property
    def floors(self) -> list[Floor]:
        """Every system but the baseline is held to each `min`. A score goes before a verdict of its name."""
        rules, own = self.rules, {(level.system, level.measure): level for level in self.levels}
        systems = {system for system, _ in own}
        held = [
            own.get((system, measure)) or Reading(system, measure, None, self.scores.clear(), rules.seed)
            for system in sorted(systems - {rules.baseline} or systems)
            for measure in self.measures
            if measure.kind == "score" and measure.criterion in rules.gate.min
        ]
        unscored = rules.gate.min.keys() - {reading.measure.criterion for reading in held}
        held += [contest.reading for contest in self.contests if contest.comparison.criterion in unscored]
        return [
            Floor(
                reading,
                bound=rules.gate.min[reading.measure.criterion],
                asked=self.asked.get((reading.measure.criterion, None), len(reading.cases)),
                tested=estimate_of(reading.best, self.look, reading.measure.scale) if reading.best else None,
            )
            for reading in held
        ]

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
    ids = case_ids(table)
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
        scores, pairs = map(with_labels, (scores, pairs), labelled_tables(labels, ids, rules, measures))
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
        scores=scores,
        pairs=pairs,
        position_counts=counts,
        levels=tuple(readings(scores, measures, rules.seed)),
        contests=compare(readings(pairs, measures, rules.seed), rules, look, by_pair, facts.identical),
    )

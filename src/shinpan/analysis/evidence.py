"""Everything that the gate weighs, gathered from a judgments table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from shinpan.analysis.baseline import baseline_first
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


@dataclass(frozen=True)
class Evidence:
    table: pl.DataFrame  # ranks are verdicts here, and the baseline is always `system_a`
    rules: Rules
    facts: RunFacts
    look: Look
    measures: tuple[Measure, ...]
    scores: pl.DataFrame  # by case, as in pairing.CASE_SCHEMA
    pairs: pl.DataFrame
    position_counts: pl.DataFrame  # by judge, system_a, system_b, criterion and task
    levels: tuple[Reading, ...]
    contests: tuple[Contest, ...]
    floors: tuple[Floor, ...]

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
    table = baseline_first(table, rules.baseline)
    measures = measures_of(table, rules)
    scores, pairs = case_tables(table, rules, measures)
    if labels is None:
        scores, pairs = (cases.with_columns(label=pl.lit(None, pl.Float64)) for cases in (scores, pairs))
    else:
        scores, pairs = map(with_labels, (scores, pairs), labelled_tables(labels, rules, measures))

    counts = position_counts(table, ("judge", "system_a", "system_b", "criterion", "task"))
    by_pair = positions(
        counts.filter(pl.col("system_a").eq_missing(rules.baseline)), ("system_b", "criterion")
    )
    levels = readings(scores, measures, rules.seed)
    contests = compare(readings(pairs, measures, rules.seed), rules, look, by_pair, facts.identical)
    floors = _floors(scores, levels, contests, rules, look)
    return Evidence(
        table, rules, facts, look, measures, scores, pairs, counts, tuple(levels), contests, floors
    )


def _floors(
    scores: pl.DataFrame, levels: Sequence[Reading], contests: Sequence[Contest], rules: Rules, look: Look
) -> tuple[Floor, ...]:
    """Every system but the baseline is held to each `min`. A score goes before a verdict of the same name."""
    if not rules.gate.min:
        return ()
    asked = {criterion: count for (criterion, _), count in cases_asked(scores).items()}
    own = {(level.system, level.measure.criterion): level for level in levels}
    systems = sorted({level.system for level in levels} - {rules.baseline}) or sorted({s for s, _ in own})
    measures = dict.fromkeys(level.measure for level in levels)
    held = [
        own.get((system, measure.criterion)) or Reading(system, measure, None, scores.clear(), rules.seed)
        for system in systems
        for measure in measures
    ]
    held += [contest.reading for contest in contests if contest.reading.measure.criterion not in asked]
    return tuple(
        Floor(
            reading,
            bound=rules.gate.min[reading.measure.criterion],
            asked=asked.get(reading.measure.criterion, len(reading.cases)),
            tested=reading.best and estimate_of(reading.best, look, reading.measure.scale),
        )
        for reading in held
        if reading.measure.criterion in rules.gate.min
    )

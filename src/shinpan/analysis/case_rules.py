"""Rules that no case may fail. They count these very cases, so they have no interval and no baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis.measures import Measure
from shinpan.result import RuleOutcome


@dataclass(frozen=True)
class CaseRule:
    system: str
    measure: Measure
    cases: int
    failed: tuple[str, ...]
    undecided: int  # cases with no judgment, or with a split one
    unjudged: int  # cases that the run did not come to

    @property
    def outcome(self) -> RuleOutcome:
        return RuleOutcome(
            system=self.system,
            criterion=self.measure.criterion,
            failures=len(self.failed),
            allowed=0,
            cases=self.failed,
            unassessed=self.undecided + self.unjudged,
        )


def case_rules_of(
    table: pl.DataFrame,
    labels: pl.DataFrame | None,
    ids: pl.Series,
    measures: Sequence[Measure],
    unjudged: int,
) -> list[CaseRule]:
    """Where people have labelled a case, their answer stands in place of the judge's."""
    found = []
    for measure in filter(lambda measure: measure.is_rule, measures):
        answers = _majority(table, measure)
        cases = answers["id"].n_unique()
        if labels is not None:
            answers = answers.update(_majority(labels, measure), on=["id", "system"])
        for system in table["system"].drop_nulls().unique().cast(pl.String).sort():
            own = answers.filter(system=system).drop_nulls("met")
            failed = ids.gather(own.filter(~pl.col("met"))["id"].sort())
            found.append(CaseRule(system, measure, cases, tuple(failed), cases - len(own), unjudged))
    return found


def _majority(table: pl.DataFrame, measure: Measure) -> pl.DataFrame:
    """By case and system, whether it `met` the rule: the word of over half of the judgments asked for."""
    shortfall = (pl.col("score") - measure.worst_and_best[1]).abs()
    # A score that is weighted by probabilities is never quite whole.
    met = (shortfall == 0) | (pl.col("mode").eq_missing("weighted") & (shortfall < 0.5))
    return (
        table.filter(kind="score", criterion=measure.criterion)
        .group_by("id", "system")
        .agg(met=pl.when(2 * met.sum() > pl.len()).then(True).when(2 * (~met).sum() > pl.len()).then(False))
    )

"""Plain agreement: of each judge with people, and of judges with each other."""

from itertools import combinations

import polars as pl

from shinpan.analysis.frames.ratings import (
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    against_people,
    as_choices,
    judge_ratings,
    paired_with,
    single_replies,
    with_routed,
)
from shinpan.analysis.frames.trials import first_trial
from shinpan.judgments import OF_A_FAILURE, Judgments
from shinpan.result import Agreement
from shinpan.stats import agreement as stats
from shinpan.suite.rules import Rules

PEOPLE = "people"
MOST_JUDGES_PAIRED = 12  # the number of pairs grows with the square of this


def plain_agreement(table: Judgments, rules: Rules, labels: Judgments | None) -> tuple[Agreement, ...]:
    if labels is None and table["judge"].drop_nulls().n_unique() < 2:
        return ()
    table = first_trial(table.filter(~OF_A_FAILURE))
    ratings = judge_ratings(table, rules)
    labelled = None if labels is None else against_people(ratings, with_routed(labels), rules)
    with_people = () if labelled is None else _with_people(table, rules, labelled)
    return (*with_people, *between_judges(ratings))


def between_judges(ratings: JudgeRatings) -> tuple[Agreement, ...]:
    """Each pair of judges, on their verdicts after the swap or their mean scores."""
    rated = ratings.drop_nulls("value")
    judges = rated["judge"].unique().sort().head(MOST_JUDGES_PAIRED)
    by_judge = rated.partition_by("judge", as_dict=True)
    return tuple(
        _agreement(first, second, criterion, pairs, as_choices(pairs))
        for first, second in combinations(judges, 2)
        for (criterion, _), pairs in _by_criterion(paired_with(by_judge[first,], by_judge[second,]))
    )


def _with_people(table: Judgments, rules: Rules, labelled: PairedRatings) -> list[Agreement]:
    replies = single_replies(table, rules, labelled).partition_by("judge", "criterion", "kind", as_dict=True)
    return [
        _agreement(judge, PEOPLE, criterion, pairs, replies[judge, criterion, kind])
        for (judge,), rows in labelled.drop_nulls("value")
        .sort("judge")
        .group_by("judge", maintain_order=True)
        for (criterion, kind), pairs in _by_criterion(rows)
    ]


def _by_criterion(pairs: PairedRatings) -> list[tuple[tuple[str, str], pl.DataFrame]]:
    return sorted(pairs.partition_by("criterion", "kind", as_dict=True).items())


def _agreement(
    judge: str, other: str, criterion: str, pairs: PairedRatings, choices: PairedRatings
) -> Agreement:
    answered = choices.drop_nulls("value")
    is_score = pairs["kind"][0] == "score"
    return Agreement(
        judge=judge,
        other=other,
        criterion=criterion,
        n=pairs.n_unique(SUBJECT),
        accuracy=stats.accuracy(choices["value"].to_numpy(), choices["truth"].to_numpy()),
        kappa=stats.kappa(answered["value"].to_numpy(), answered["truth"].to_numpy()),
        spearman=stats.spearman(pairs["value"].to_numpy(), pairs["truth"].to_numpy()) if is_score else None,
    )

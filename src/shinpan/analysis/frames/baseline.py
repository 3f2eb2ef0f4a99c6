"""Which system the others are measured against, and turning verdicts so that it is always `a`."""

import polars as pl

from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Judgments

# With no baseline, each pair is turned so that its first system by name is `a`.
BACKWARDS = (pl.col("system_a") > pl.col("system_b")).fill_null(False)


def judged_systems(table: Judgments) -> list[str]:
    return sorted(
        {name for column in ("system", "system_a", "system_b") for name in table[column].unique()} - {None}
    )


def choose_baseline(table: Judgments, named: str | None) -> str | None:
    """The named baseline, or the one that the verdicts imply. Scores and varying pairs imply none."""
    systems = judged_systems(table)
    if named is not None:
        if named not in systems:
            raise InputError(
                f"The baseline '{named}' is not among the systems. {choices_hint(named, systems)}"
            )
        return named
    pairs = table.select("system_a", "system_b").unique().drop_nulls().rows()
    if not pairs:
        return None
    in_every_pair = set.intersection(*map(set, pairs))
    always_first = {first for first, _ in pairs}
    for choice in (in_every_pair & {"a"}, in_every_pair, always_first):
        if len(choice) == 1:
            return str(choice.pop())
    if len(systems) > 2:
        return None
    raise InputError(
        "The verdicts do not show which system is the baseline. Name it with --baseline, or `baseline` in "
        f"the suite. {choices_hint('', systems)}"
    )


def baseline_first(table: Judgments, baseline: str | None) -> Judgments:
    """The same judgments, with the baseline as `system_a` in every pair that it is part of."""
    return turn_pairs(
        table, pl.col("system_b").eq_missing(baseline) & pl.col("system_a").ne_missing(baseline)
    )


def turn_pairs(table: Judgments, backwards: pl.Expr) -> Judgments:
    """Swap `a` and `b` in the rows where `backwards` holds."""
    if not table.select(backwards.any()).item():
        return table
    turned = {
        "system_a": pl.col("system_b"),
        "system_b": pl.col("system_a"),
        "length_a": pl.col("length_b"),
        "length_b": pl.col("length_a"),
        "order": pl.col("order").replace({"ab": "ba", "ba": "ab"}),
        "winner": pl.col("winner").replace({"a": "b", "b": "a"}),
        "probability": 1 - pl.col("probability"),
    }
    return table.with_columns(
        pl.when(backwards).then(new).otherwise(name).alias(name) for name, new in turned.items()
    )

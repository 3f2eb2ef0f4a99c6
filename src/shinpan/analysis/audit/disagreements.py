"""The cases on which a judge and people differ, with what each of them said."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.frames.judge_values import DIGITS, WORTH_TO_B, win_tie_or_loss
from shinpan.analysis.frames.ratings import (
    IS_VERDICT,
    SUBJECT,
    against_people,
    judge_ratings,
    judged_rows,
    with_routed,
)
from shinpan.analysis.frames.reasons import stated_reason
from shinpan.audit_result import Disagreement
from shinpan.cases import Case
from shinpan.judgments import OVERALL, Judgments, meaning_of_overall
from shinpan.suite.rules import Rules
from shinpan.text import short

_EXCERPT = 300
_VALUE, _TRUTH = pl.col("value"), pl.col("truth")
_DIFFER = (
    pl.when(IS_VERDICT)
    .then(win_tie_or_loss(_VALUE) != win_tie_or_loss(_TRUTH))
    .otherwise((_VALUE - _TRUTH).abs().round(DIGITS) >= 0.5)
)


def disagreements(
    table: Judgments, labels: Judgments, rules: Rules, cases: Sequence[Case] = (), *, agreeing: bool = False
) -> tuple[Disagreement, ...]:
    """The worst first. Routed labels count here: they are no fair sample, but each shows a fault.

    With `agreeing`, the rest instead.
    """
    if labels.is_empty() or table.is_empty():
        return ()
    labels = with_routed(labels)
    ratings = judge_ratings(table, rules)
    differing = (
        against_people(ratings, labels, rules)
        .drop_nulls("value")
        .group_by(SUBJECT)
        .agg(pl.col("value", "truth", "worth", "true_worth").mean().round(DIGITS))
        .filter(~_DIFFER if agreeing else _DIFFER)
        .with_columns(distance=(pl.col("worth") - pl.col("true_worth")).abs().round(DIGITS))
    )
    meant = pl.col("criterion").replace(OVERALL, meaning_of_overall(ratings["criterion"].unique().to_list()))
    reasons, notes = (_said(rows, differing, rules) for rows in (table, labels.with_columns(criterion=meant)))
    by_id = {case.id: case for case in cases}
    found = []
    for row in differing.sort(-pl.col("distance"), *SUBJECT).iter_rows(named=True):
        subject, case = tuple(row[name] for name in SUBJECT), by_id.get(row["id"])
        found.append(
            Disagreement(
                id=row["id"],
                system=row["system"],
                rival=row["rival"] or None,
                criterion=row["criterion"],
                judge=row["value"],
                people=row["truth"],
                distance=row["distance"],
                reason=next(iter(reasons.get(subject, ())), None),
                note="\n".join(notes.get(subject, ())) or None,
                input=short(case.input, _EXCERPT) if case else None,
                output=short(case.text_of(row["system"]) or "", _EXCERPT) if case else None,
            )
        )
    return tuple(found)


def _said(table: Judgments, subjects: pl.DataFrame, rules: Rules) -> dict[tuple[str, ...], list[str]]:
    """By subject, each different reason. The first is of the answer furthest from people's."""
    rows = (
        judged_rows(table.join(subjects, on="id", how="semi"), rules)
        .with_columns(system=pl.coalesce("system_b", "system"), rival=pl.col("system_a").fill_null(""))
        .join(subjects.select(*SUBJECT, "truth"), on=SUBJECT)
        .sort(-(pl.coalesce("score", WORTH_TO_B) - _TRUTH).abs(), "order", "reason", nulls_last=True)
    )
    said: dict[tuple[str, ...], list[str]] = {}
    for *subject, reason, details in rows.select(*SUBJECT, "reason", "details").iter_rows():
        if (text := stated_reason(reason, details)) and text not in said.setdefault(tuple(subject), []):
            said[tuple(subject)].append(text)
    return said

"""The judgments table. Live runs, recorded files and human labels all become this."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Literal

import polars as pl
from msgspec import Struct

from shinpan.calls import SYSTEM_FAILED

OVERALL = "overall"  # the criterion of rows that name none

Kind = Literal["score", "verdict", "rank"]
Winner = Literal["a", "b", "tie"]
Order = Literal["ab", "ba"]

# Two values of `method` mark rows that no model had a part in.
CHECK, METRIC = "check", "metric"
NO_OUTPUT = "no_output"  # the cause of a row whose system has no output for the case
NOT_MADE = "not_made"  # the same, where a system was to be run, and a provider or the budget was in the way
NOT_APPLICABLE = "not_applicable"  # the cause of a check's row whose case gives nothing to check against
CHECK_ERROR = "check_error"  # the same, where the check itself failed
GRADED = "graded"  # the mode of a check that gives a score, where others pass or fail
BATTLE = "battle"  # the mode of a verdict whose pair was drawn, so that other pairs need not have its case
MEASURE = "measure_"  # a further column with this prefix holds a measure of the row's output


class Judgment(Struct, frozen=True, kw_only=True, gc=False):
    """One row. With no `score` and no `winner` it is missing, and `cause` says why."""

    id: str
    kind: Kind
    criterion: str = OVERALL
    judge: str | None = None  # in human labels, the rater; none for checks and reference metrics
    repeat: int = 0
    method: str | None = None  # score, pairwise, listwise, errors, facts, check or metric

    system: str | None = None  # scores and ranks
    score: float | None = None  # for a rank, the place, with 1 the best
    scale_min: float | None = None
    scale_max: float | None = None
    rotation: int | None = None  # ranks: which rotation this was
    position: int | None = None  # ranks: where the system was shown, from 1

    system_a: str | None = None  # verdicts
    system_b: str | None = None
    order: Order | None = None  # none where no order was shown or recorded
    winner: Winner | None = None  # in the case's own terms, whichever was shown first
    probability: float | None = None  # that b wins, with a tie as half, from label probabilities

    confidence: float | None = None
    cause: str | None = None
    mode: str | None = None  # how it was reached: weighted, integer, label, check, identical, system_failed
    flags: str | None = None  # space-separated, such as unverified_quote
    reason: str | None = None
    details: str | None = None  # a JSON object; see docs/judgments.md

    task: str | None = None
    group: str | None = None
    length: int | None = None  # characters in the output
    length_a: int | None = None
    length_b: int | None = None
    hash: str | None = None  # the request's key; in human labels, cases.label_hash
    signature: str | None = None  # of the judge, prompt, rubric and configured scoring mode
    cost: float | None = None  # this row's share of its call's price in US dollars, cached or not
    sample: str | None = None  # human labels: random or routed
    trial: int | None = None  # which of a system's outputs for the case, where it made several
    must_pass: int | None = None  # 1 where every pass/fail criterion is a rule for this case


_INTEGERS = {"repeat", "trial", "must_pass", "rotation", "position", "length", "length_a", "length_b"}
_FLOATS = {"score", "scale_min", "scale_max", "probability", "confidence", "cost"}
SCHEMA = pl.Schema(
    {
        name: pl.Int64() if name in _INTEGERS else pl.Float64() if name in _FLOATS else pl.String()
        for name in Judgment.__struct_fields__
    }
)
Judgments = pl.DataFrame  # in SCHEMA; tables read from files may have further columns, as text


def has_flag(name: str) -> pl.Expr:
    return pl.col("flags").str.contains(name, literal=True).fill_null(False)


BY_A_MODEL = ~pl.col("method").is_in([CHECK, METRIC]).fill_null(False)
APPLIES = pl.col("cause").ne_missing(NOT_APPLICABLE)
WAS_MADE = ~pl.col("cause").is_in([NO_OUTPUT, NOT_MADE]).fill_null(False)
MUST_PASS = pl.col("must_pass").eq_missing(1)
OF_A_FAILURE = pl.col("mode").eq_missing(SYSTEM_FAILED)
# Flags of people's labels: a rubric was made from the label; or it may answer something else than the judge
# does, since its criterion has been reworded, or it is only assumed to be about these outputs.
LEARNED = has_flag("learned")
REWORDED = has_flag("reworded") | has_flag("assumed")
# For each column that names a system, how the names of its measures' columns end.
MEASURE_SIDES = {"system": "", "system_a": "_a", "system_b": "_b"}


def meaning_of_overall(criteria: Collection[str]) -> str:
    """What a label is about when it names no criterion: the only one of `criteria`, or else them all."""
    return next(iter(criteria)) if len(criteria) == 1 else OVERALL


def judgments_table(rows: Sequence[Judgment]) -> pl.DataFrame:
    """A table with every column of SCHEMA. Tables read from files may have further columns, as text."""
    return pl.DataFrame([_column(name, list(map(attrgetter(name), rows))) for name in SCHEMA])


def _column(name: str, values: list[object]) -> pl.Series:
    column = pl.Series(name, values, SCHEMA[name])
    # Most columns belong to other methods, and one that is made empty takes no memory.
    return column if column.count() else column.clear(len(values))

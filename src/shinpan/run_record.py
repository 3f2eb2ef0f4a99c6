"""A finished run: its result, and everything a report or a later analysis needs beside it."""

from dataclasses import dataclass

import polars as pl
from msgspec import Struct, field

from shinpan.cases import Case
from shinpan.judgments import Judgments
from shinpan.result import Result, Usage
from shinpan.suite.rules import Rules
from shinpan.text import Text


class RunFacts(Struct, frozen=True, kw_only=True):
    """What an analysis must know of a run that the judgments table cannot say."""

    total_cases: int | None = None  # more than the table holds, after an early stop
    total_units: int | None = None  # groups, or cases where there are no groups
    effective_units: float | None = None  # fewer than those, where the groups differ in size
    left_out: int = 0  # cases beyond `limit`, which are not among `total_cases`
    must_pass: int = 0  # such cases, with those beyond `limit`
    cut_short: Text | None = None  # by a budget, an error or the user; the result is then invalid
    broken: tuple[str, ...] = ()  # systems that failed on all of their first cases, which stopped the run
    stale: int = 0
    labelled: bool = False  # human labels went into the result
    identical: tuple[str, ...] = ()  # candidates whose every output equals the baseline's
    warnings: tuple[Text, ...] = ()
    usage: Usage = field(default_factory=Usage)


# One row per case, candidate and criterion, after repeats, orders and judges are combined.
# With no baseline there is one row per system, with the system as `candidate`.
ByCase = pl.DataFrame
BY_CASE_SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        "kind": pl.String(),  # score or verdict
        "criterion": pl.String(),
        "baseline": pl.String(),
        "candidate": pl.String(),
        "task": pl.String(),
        "baseline_value": pl.Float64(),  # none for verdicts
        "candidate_value": pl.Float64(),  # a score, or a verdict's worth to the candidate, from 0 to 1
        "gain": pl.Float64(),  # from -1, the worst for the candidate, to 1; none when missing
        "confidence": pl.Float64(),
        "tie_reason": pl.String(),  # judged, position_flip, split_panel, tie_band, identical or checks
        "doubt": pl.String(),  # why people should look: position_flip, split_panel or low_confidence
        "quality_gap": pl.Float64(),  # of this pair of systems on this task
    }
)


# No repr: asyncio builds that of a finished task's result, and this one would hold every case's text.
@dataclass(frozen=True, kw_only=True, repr=False)
class RunRecord:
    name: str
    rules: Rules
    facts: RunFacts
    result: Result
    judgments: Judgments
    by_case: ByCase
    cases: tuple[Case, ...] = ()  # empty for recorded judgments that came without their texts
    labels: Judgments | None = None

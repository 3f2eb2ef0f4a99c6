"""The judgments table, which every method fills and all analysis reads."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal

import msgspec
import polars as pl
from msgspec import Struct, field

from shinpan.calls import SYSTEM_FAILED

# The judgments table. Live runs, recorded files and human labels all become this.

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


# The `details` of a judgment or a label: what its method, or its rater, said beside the value.

_OF_A_REVIEW = {"ticket", "answers", "seen", "sides", "asked"}

Wording = tuple[str, ...]  # short hashes of a question's words: its description, its levels and its guidance


class Quote(Struct, frozen=True):
    quote: str
    verified: bool = True


class ListedError(Struct, frozen=True):
    issue_type: str = ""
    syntactic_label: str = ""
    severity: str = ""
    span: str = ""
    reason: str = ""
    found_in: str | None = None  # output, input or context
    start: int | None = None
    end: int | None = None

    @property
    def summary(self) -> str:
        """Its line in a judgment's `reason`."""
        return f"{self.issue_type} ({self.severity}): {self.reason or self.span}"


class Claim(Struct, frozen=True):
    claim: str
    supported: bool
    evidence: str | None = None


class Seen(Struct, frozen=True, omit_defaults=True):
    """Fingerprints of a case as a rater saw it. One is empty where its text is absent or unknown."""

    input: str
    outputs: tuple[str, ...]  # by side
    contexts: tuple[str, ...] = ()  # by side
    reference: str = ""
    guide: str = ""


class Details(Struct, frozen=True, kw_only=True, omit_defaults=True):
    # Of a label from `shinpan review`. Those of format 1 have only the first two, and `errors`.
    ticket: str = ""
    answers: dict[str, str] = field(default_factory=dict)
    seen: Seen | None = None
    sides: tuple[int, ...] = ()  # where `system`, or `system_a` and `system_b`, were shown
    asked: Mapping[str, Sequence[str]] = field(default_factory=dict)
    wording: Wording = ()  # of the question that was asked; format 2 has none
    places: dict[str, float] = field(default_factory=dict)  # of a ranking, by each system's name at the time

    evidence: tuple[Quote, ...] = ()
    improvement: str | None = None
    distribution: dict[str, float] | None = None  # by score, the judge's probability
    analysis_a: str | None = None
    analysis_b: str | None = None
    errors: tuple[ListedError, ...] | None = None  # empty says that there are none
    words: int | None = None  # that the errors are spread over
    claims: tuple[Claim, ...] | None = None
    failed_checks: tuple[str, ...] = ()
    wrong_call: int | None = None  # the first of the output's tool calls that is wrong, counted from 0
    tokenizer: str | None = None
    message: str | None = None  # why the judgment is missing
    errors_of_systems: dict[str, str] | None = None  # of those that failed to make an output

    def as_cell(self) -> str | None:
        text = msgspec.json.encode(self).decode()
        return None if text == "{}" else text


def read_details(cell: str | None) -> Details:
    """Without what is not shinpan's: a recorded file may use the column for something else."""
    with suppress(msgspec.DecodeError, RecursionError):
        with suppress(msgspec.ValidationError):
            return msgspec.json.decode(cell or "{}", type=Details)
        written = msgspec.json.decode(cell or "{}", type=dict[str, Any])
        if errors := msgspec.convert(written.get("errors"), list[dict[str, Any]] | None):
            # People's own lists may hold nulls and odd values, and each error still counts.
            written["errors"] = [_valid_members(error, ListedError) for error in errors]
        valid = _valid_members(written, Details)
        if _OF_A_REVIEW.isdisjoint(written.keys() - valid.keys()):  # or else its `ticket` is another tool's
            return msgspec.convert(valid, Details)
    return Details()


def _valid_members(written: dict[str, Any], kind: type[Struct]) -> dict[str, Any]:
    valid = {}
    for name, value in written.items():
        with suppress(msgspec.ValidationError):
            msgspec.convert({name: value}, kind)
            valid[name] = value
    return valid

"""The judgments table. Live runs, recorded files and human labels all become it, and analysis reads it."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

import msgspec
import polars as pl
from msgspec import Struct, field, structs

from shinpan.calls import MISSING_ITEMS, SYSTEM_FAILED
from shinpan.origins import MODEL_ORIGINS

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
# For each column that names a system, how the names of its measures' columns end.
MEASURE_SIDES = {"system": "", "system_a": "_a", "system_b": "_b"}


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
    case_origin: str | None = None  # one of MODEL_ORIGINS where a model wrote the case


_INTEGERS = {"repeat", "trial", "must_pass", "rotation", "position", "length", "length_a", "length_b"}
_FLOATS = {"score", "scale_min", "scale_max", "probability", "confidence", "cost"}
SCHEMA = pl.Schema(
    {
        name: pl.Int64() if name in _INTEGERS else pl.Float64() if name in _FLOATS else pl.String()
        for name in Judgment.__struct_fields__
    }
)
Judgments = pl.DataFrame  # in SCHEMA; tables read from files may have further columns, as text


def judgments_table(rows: Sequence[Judgment]) -> pl.DataFrame:
    return pl.DataFrame([_column(name, list(map(attrgetter(name), rows))) for name in SCHEMA])


def _column(name: str, values: list[object]) -> pl.Series:
    column = pl.Series(name, values, SCHEMA[name])
    # Most columns belong to other methods, and one that is made empty takes no memory.
    return column if column.count() else column.clear(len(values))


def has_flag(name: str) -> pl.Expr:
    return pl.col("flags").str.contains(name, literal=True).fill_null(False)


HAS_VALUE = pl.col("score").is_not_null() | pl.col("winner").is_not_null()
BY_A_MODEL = ~pl.col("method").is_in([CHECK, METRIC]).fill_null(False)
APPLIES = pl.col("cause").ne_missing(NOT_APPLICABLE)
WAS_MADE = ~pl.col("cause").is_in([NO_OUTPUT, NOT_MADE]).fill_null(False)
NO_CALL = pl.col("mode").is_in(["check", "identical", SYSTEM_FAILED]).fill_null(False)  # no judge was needed
WAS_CALLED = ~NO_CALL & WAS_MADE
MUST_PASS = pl.col("must_pass").eq_missing(1)
MODEL_WRITTEN = pl.col("case_origin").is_in(MODEL_ORIGINS).fill_null(False)
OF_A_FAILURE = pl.col("mode").eq_missing(SYSTEM_FAILED)
LISTS_ERRORS = pl.col("details").str.contains(r'"errors"\s*:\s*\[')
CHOSEN_FLAG = "chosen"  # its rater picked the case, and had seen the judge's answer
CHOSEN = has_flag(CHOSEN_FLAG)
SETTLED_FLAG = "settled"  # it has no rater, and stands in for the answers of all who were asked the same
SETTLED = has_flag(SETTLED_FLAG)
UNSURE_CAUSE = "unsure"  # of a label whose rater could not tell
UNSURE = pl.col("cause").eq_missing(UNSURE_CAUSE) & ~HAS_VALUE
# A label that leaves an item open has no score either. Its other answers still count.
UNANSWERED = UNSURE | (pl.col("cause").eq_missing(MISSING_ITEMS) & ~HAS_VALUE)
LEARNED = has_flag("learned")  # a rubric was made from this label
# The label may answer another question than the judge does: its criterion has been reworded, or it is only
# assumed to be about these outputs.
REWORDED = has_flag("reworded") | has_flag("assumed")

SYSTEM_JUDGED = pl.coalesce("system", "system_b")  # a verdict is read as its worth to b
WORTH_BY_WINNER = {"a": 0.0, "tie": 0.5, "b": 1.0}
WORTH_TO_B = pl.col("winner").replace_strict(WORTH_BY_WINNER, default=None, return_dtype=pl.Float64)
# With no baseline, each pair is turned so that its first system by name is `a`.
BACKWARDS = (pl.col("system_a") > pl.col("system_b")).fill_null(False)


def meaning_of_overall(criteria: Collection[str]) -> str:
    """Return what a label that names no criterion is about: the only one of `criteria`, or them all."""
    return next(iter(criteria)) if len(criteria) == 1 else OVERALL


def judged_systems(table: Judgments) -> list[str]:
    return sorted(
        {name for column in ("system", "system_a", "system_b") for name in table[column].unique()} - {None}
    )


def model_written_ids(table: Judgments) -> pl.Series:
    if not table["case_origin"].count():
        return table["id"].clear()
    return table.select(pl.col("id").filter(MODEL_WRITTEN).unique()).to_series()


def baseline_first(table: Judgments, baseline: str | None) -> Judgments:
    """Turn each pair that the baseline is part of, so that it is `system_a`."""
    is_second = pl.col("system_b").eq_missing(baseline) & pl.col("system_a").ne_missing(baseline)
    return turn_pairs(table, is_second)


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


_TYPES = {
    "text": pl.String(),
    "name": pl.Categorical(),
    "number": pl.UInt32(),
    "integer": pl.Int64(),
    "real": pl.Float64(),
    "flag": pl.Boolean(),
}


def columns(**names_by_type: str) -> pl.Schema:
    """Return a frame's schema, as in `columns(text="id judge", real="value")`."""
    return pl.Schema({name: _TYPES[kind] for kind, names in names_by_type.items() for name in names.split()})


_NAMES = columns(name="kind criterion judge system system_a system_b task")

# The same table with numbers in place of names, which makes a million rows quick to group and sort.
CodedJudgments = pl.DataFrame
CODED_SCHEMA = {name: SCHEMA[name] for name in SCHEMA if name != "id"} | _NAMES | columns(number="case group")


def case_ids(table: Judgments) -> pl.Series:
    """Return the ids in order, so that a case's number does not depend on the order of the rows."""
    return table["id"].unique().sort()


def coded(table: Judgments, ids: pl.Series) -> CodedJudgments:
    """Replace `id` by `case`, which is its place in `ids` or null, and `group` by a number from 1."""
    groups = table["group"].unique().drop_nulls().sort()
    return table.with_columns(
        pl.col(_NAMES.names()).cast(pl.Categorical), case=_place("id", ids), group=_place("group", groups) + 1
    ).drop("id")


def _place(column: str, names: pl.Series) -> pl.Expr:
    places = pl.int_range(len(names), dtype=pl.UInt32, eager=True)
    return pl.col(column).replace_strict(names, places, default=None, return_dtype=pl.UInt32)


def case_column(table: Judgments | CodedJudgments) -> str:
    return "id" if "id" in table.columns else "case"


def has_trials(table: Judgments | CodedJudgments) -> bool:
    return table["trial"].n_unique() > 1


def first_trial(table: Judgments) -> Judgments:
    """Keep each case's first trial. People are shown that one, so their labels are about no other."""
    return table.filter(trial_from_zero(table) == 0) if has_trials(table) else table


def trial_from_zero(table: Judgments | CodedJudgments) -> pl.Expr:
    return (pl.col("trial") - pl.col("trial").min().over(case_column(table))).fill_null(0)


@dataclass(frozen=True)
class Spending:
    cases: int
    trials: int
    repeats: int
    calls: int
    cost: float | None


def spending(table: Judgments) -> Spending:
    asked = table.filter(BY_A_MODEL)
    return Spending(
        cases=table["id"].n_unique(),
        trials=max(table["trial"].drop_nulls().n_unique(), 1),
        repeats=table["repeat"].n_unique(),
        calls=sum(count_calls(rows) for rows in asked.partition_by("judge")),
        cost=total_cost(asked),
    )


def count_calls(rows: Judgments) -> int:
    """Count one judge's calls. Rows of one call share a hash; without one, a call covers all criteria."""
    scored_system = pl.when(pl.col("kind") == "score").then("system")
    trial = pl.when(pl.col("hash").is_null()).then("trial")
    call = ["id", "hash", "repeat", "order", "rotation", "system_a", "system_b"]
    return rows.filter(WAS_CALLED).select(*call, scored_system, trial).n_unique()


def total_cost(rows: Judgments) -> float | None:
    """Return the cost, which is unknown unless every answered call has a price."""
    called = rows.filter(WAS_CALLED)
    unpriced = called.filter(pl.col("cause").is_null() & pl.col("cost").is_null())
    return float(called["cost"].sum()) if unpriced.is_empty() else None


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
        """The error's line in a judgment's `reason`."""
        return f"{self.issue_type} ({self.severity}): {self.reason or self.span}"


class Claim(Struct, frozen=True):
    claim: str
    supported: bool
    evidence: str | None = None


class WrongField(Struct, frozen=True):
    """A field that differs, with each value as JSON, cut short."""

    path: str  # as in items[0].price
    expected: str | None  # none where the output invented it
    given: str | None  # none where the output lacks it


class Item(Struct, frozen=True, omit_defaults=True):
    """One line of a checklist, with its answer where it has one."""

    text: str
    points: float
    met: bool | None = None
    evidence: str | None = None  # the judge's quote, or why a check failed
    verified: bool | None = None  # the quote was found
    must_pass: bool = False
    check: str | None = None  # its keys as JSON, where code answers it
    template: str | None = None  # the suite's text, where the case filled in a placeholder

    @property
    def is_kept(self) -> bool | None:
        """Whether it went the output's way. An item with negative points does so by not being met."""
        return None if self.met is None else self.met == (self.points >= 0)


class Seen(Struct, frozen=True, omit_defaults=True):
    """Fingerprints of a case as a rater saw it. One is empty where its text is absent or unknown."""

    input: str
    outputs: tuple[str, ...]  # by side
    contexts: tuple[str, ...] = ()  # by side
    reference: str = ""
    guide: str = ""


class Details(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The `details` of a judgment or a label: what its method, or its rater, said beside the value."""

    # A label from `shinpan review` has these. One of format 1 has only the first two, and `errors`.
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
    items: tuple[Item, ...] | None = None  # of a checklist, answered or not
    checklist: str = ""  # of a label: a hash of the items that its case had
    failed_checks: tuple[str, ...] = ()
    wrong_call: int | None = None  # the first of the output's tool calls that is wrong, counted from 0
    fields: dict[str, float] | None = None  # by expected field, the share of its values that are right
    field_values: dict[str, dict[str, float]] | None = None  # the same by value, where a field has few
    invented_fields: tuple[str, ...] = ()
    wrong_fields: tuple[WrongField, ...] = ()
    expected_class: str | None = None
    given_class: str | None = None  # the bare answer, which may be no class
    gives_a_class: bool = False  # the wrong answer is a class, though maybe of no case that was judged
    tokenizer: str | None = None
    message: str | None = None  # why the judgment is missing
    errors_of_systems: dict[str, str] | None = None  # of those that failed to make an output

    def as_cell(self) -> str | None:
        text = msgspec.json.encode(self).decode()
        return None if text == "{}" else text


def read_details(cell: str | None) -> Details:
    """Read a `details` cell, leaving out what is not shinpan's. A recorded file may hold anything there."""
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


def with_details(row: Judgment, **said: Any) -> Judgment:
    """Add to what a row's `details` already say."""
    return structs.replace(row, details=structs.replace(read_details(row.details), **said).as_cell())


def stated_reason(reason: str | None, details: str | None) -> str | None:
    """Return a judge's or a rater's reason, with the errors listed and the claims not supported."""
    said = read_details(details)
    claims = [each.claim for each in said.claims or () if not each.supported]
    errors = said.errors or ()
    repeats_them = reason in ("\n".join(error.summary for error in errors), "\n".join(claims))
    parts = [None if repeats_them else reason, *map(error_line, errors), *claims]
    return "\n".join(dict.fromkeys(filter(None, parts))) or None


def error_line(error: ListedError) -> str:
    return " | ".join(filter(None, (error.severity, error.issue_type, error.span, error.reason)))

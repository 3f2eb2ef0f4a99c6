"""A finished run: its result, and everything a report or a later analysis needs beside it."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import msgspec
import polars as pl
from msgspec import Struct, field
from msgspec.structs import replace

from shinpan.cases import Case
from shinpan.judgments import Judgments
from shinpan.result import Controls, Result, RunChange, RunSystem, Usage
from shinpan.suite.schema import Rules
from shinpan.text import Text

# A part of the gate that a run could not apply: all that needs a baseline, a margin on latency, or the
# comparison on many of the cases.
Unapplied = Literal["baseline", "latency", "cases"]


class MoreCases(Struct, frozen=True, kw_only=True):
    """The arguments with which `shinpan cases` would add to a suite's cases."""

    source: str
    out: str
    written: int  # the cases that a model has already written there from such a source
    is_new_file: bool  # so that the suite must be told of it
    model: tuple[str, ...]  # the options that name it


class RunFacts(Struct, frozen=True, kw_only=True):
    """What an analysis must know of a run that the judgments table cannot say."""

    total_cases: int | None = None  # more than the table holds, after an early stop
    total_units: int | None = None  # groups, or cases where there are no groups
    effective_units: float | None = None  # fewer than those, where the groups differ in size
    total_tasks: int = 0  # that have several cases
    total_parts: int = 0  # the fields, classes and shared items of the cases, where the run may stop early
    left_out: int = 0  # cases beyond `limit`, which are not among `total_cases`
    must_pass: int = 0  # such cases, with those beyond `limit`
    item_rules: tuple[str, ...] = ()  # the checklists that have `must_pass` items, in those cases too
    model_written: int = 0  # of `total_cases`
    own_cases: int = 0  # the user's own beside those, with any that a saved run lacks
    more_cases: MoreCases | None = None  # where a model could write further cases for the systems to answer
    cut_short: Text | None = None  # by a budget, an error or the user; the result is then invalid
    broken: tuple[str, ...] = ()  # systems that failed on all of their first cases, which stopped the run
    samples: bool = False  # the systems were run, and may answer differently each time
    unshared: tuple[str, ...] = ()  # the cases that the baseline, a saved run, has no output for
    unapplied: Unapplied | None = None
    stale: int = 0
    labelled: bool = False  # human labels went into the result
    identical: tuple[str, ...] = ()  # candidates whose every output equals the baseline's
    controls: tuple[Controls, ...] | None = None  # none where there was no judge to ask
    warnings: tuple[Text, ...] = ()
    label_warnings: tuple[Text, ...] = ()  # those of the warnings that other labels would outdate
    usage: Usage = field(default_factory=Usage)

    def with_label_warnings(self, warnings: Sequence[Text]) -> "RunFacts":
        """Replace the warnings about labels, for an analysis of the same run with other labels."""
        others = (each for each in self.warnings if each not in self.label_warnings)
        return replace(self, warnings=(*others, *warnings), label_warnings=tuple(warnings))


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


class SystemVersion(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What made a system's outputs."""

    settings: dict[str, Any] = {}  # its keys in the suite
    prompts: dict[str, str] = {}  # the texts, by their keys, and those of other files by their paths
    hashes: dict[str, str] = {}  # of its code and of the keys that may hold a secret, which are not kept
    commit: str | None = None
    uncommitted: bool = False  # the working tree had changes beyond that commit
    masked: bool = False  # a secret was taken out, so the system cannot be run from this


@dataclass(frozen=True, kw_only=True)
class RunOrigin:
    """What tells a report from others. It is no part of the result, which a rerun gives again."""

    number: int | None = None  # in the store
    name: str | None = None  # that the user gave the run
    created: datetime | None = None  # UTC
    arguments: str | None = None  # that name its suite and store in a command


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
    versions: Mapping[str, SystemVersion] = dataclasses.field(default_factory=dict)  # of systems that ran
    origin: RunOrigin = RunOrigin()


class RunEntry(Struct, frozen=True):
    id: int
    name: str  # the suite's
    created: datetime  # UTC
    result: Result
    run_name: str | None = None


class History(Struct, frozen=True, kw_only=True):
    """What `history --json` prints."""

    runs: tuple[RunEntry, ...]  # the oldest first
    changes: tuple[RunChange, ...]
    pinned: RunSystem | None = None

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def own_systems(result: Result) -> list[str]:
    """Return the systems that a run was about: all but its baseline."""
    compared = (each.candidate for each in result.comparisons)
    ranked = (each.system for each in result.ranking)
    named = [*(each.system for each in result.systems), *ranked, *compared, *result.candidates]
    return [name for name in dict.fromkeys(named) if name != result.baseline]

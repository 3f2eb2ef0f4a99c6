"""The `details` of a judgment or a label: what its method, or its rater, said beside the value."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct, field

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

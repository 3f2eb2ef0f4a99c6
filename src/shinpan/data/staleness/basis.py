"""What a label rests on: the texts that its rater saw, and the question that was asked."""

import ast
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from string import ascii_uppercase
from typing import Any

import msgspec
from msgspec import Struct

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.data.cells import cell_text
from shinpan.data.conversations import as_transcript
from shinpan.data.names import fold
from shinpan.data.problems import TableError
from shinpan.data.recorded.values import number_in
from shinpan.judgments import Judgment, Winner

# By name, the values that something had. Most have one; an overall preference has several criteria.
Terms = Mapping[str, Sequence[str]]

PLACES_BY_PREFERENCE = {"A": (1, 2), "tie": (1, 1), "B": (2, 1)}


class Seen(Struct, frozen=True, omit_defaults=True):
    """Fingerprints of a case as it was shown. One is empty where there was no such text, or is not known."""

    input: str
    outputs: tuple[str, ...]  # by side
    contexts: tuple[str, ...] = ()  # by side
    reference: str = ""
    guide: str = ""

    def terms(self, side: int) -> Terms:
        """All that was shown with one output."""
        context = self.contexts[side] if side < len(self.contexts) else ""
        texts = {"input": self.input, "context": context, "reference": self.reference, "guide": self.guide}
        return {name: [text] for name, text in texts.items() if text}


class Details(Struct, frozen=True):
    """The `details` of a label from `shinpan review`. Those of the first release end at `errors`."""

    ticket: str = ""
    answers: dict[str, str] = {}
    errors: list[dict[str, Any]] | None = None
    seen: Seen | None = None
    sides: tuple[int, ...] = ()  # where `system`, or `system_a` and `system_b`, were shown
    asked: dict[str, list[str]] = {}


@dataclass(frozen=True)
class Today:
    """What labels are held against, beside the cases."""

    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    questions: Mapping[tuple[str, str], Terms] | None = None  # by kind and criterion; none without a suite
    error_names: Collection[str] = ()  # the types and severities that an error may have
    seed: int = 0
    past_cases: Callable[[frozenset[str]], Mapping[str, Sequence[Case]]] = lambda _: {}
    from_store: bool = False  # nobody has edited these labels, and a later one replaces an earlier one


def changes(then: Terms, now: Terms) -> Iterator[str]:
    """What has been replaced. To add or remove something, such as a reference, is no change."""
    return (name for name in then if then[name] and now.get(name) and set(then[name]).isdisjoint(now[name]))


def seen_of(case: Case, shown: Sequence[str]) -> Seen:
    return Seen(
        input=fingerprint(case.input),
        outputs=tuple(fingerprint(case.outputs[system].text) for system in shown),
        contexts=tuple(passages_fingerprint(case.context_of(system)) for system in shown),
        reference=passages_fingerprint([case.reference or ""]),
        guide=passages_fingerprint([case.guide or ""]),
    )


def fingerprint(text: str) -> str:
    """The same for a chat's JSON as for its transcript. Stored labels hold these, so they must not change."""
    with suppress(TableError):
        text = as_transcript(text)
    return digest(text)[-16:]


def passages_fingerprint(passages: Sequence[str]) -> str:
    """The same however the passages are spaced or divided, and whether or not their list was unpacked."""
    text = "".join("".join(part for passage in passages for part in _unpacked(passage)).split())
    return text and digest(text)[-16:]


def details_of(label: Judgment) -> Details:
    """Empty for a label that was made elsewhere, whose details may be anything."""
    try:
        return msgspec.json.decode(label.details or "{}", type=Details)
    except (msgspec.DecodeError, RecursionError):
        return Details()


def systems_of(label: Judgment) -> tuple[str, ...]:
    return tuple(filter(None, (label.system, label.system_a, label.system_b)))


def answer_key(kind: str, criterion: str, side: int | None) -> str:
    """The name of an answer on the page, in a sheet and in `details`."""
    asked = {"preference": "better: ", "place": "place: "}.get(kind, "")
    return f"{asked}{criterion}{'' if side is None else f' {ascii_uppercase[side]}'}"


def places_in(details: Details, criterion: str) -> dict[int, float]:
    """By side, the places that a preference or a ranking gave."""
    preference = details.answers.get(answer_key("preference", criterion, None))
    if preference is not None:
        return dict(enumerate(PLACES_BY_PREFERENCE.get(fold(preference).upper(), (1, 1))))
    keys = {answer_key("place", criterion, side): side for side in range(len(ascii_uppercase))}
    places = {keys[key]: number_in(answer) for key, answer in details.answers.items() if key in keys}
    return {side: place for side, place in places.items() if place is not None}


def winner_of(place_a: float, place_b: float) -> Winner:
    return "a" if place_a < place_b else "b" if place_b < place_a else "tie"


def _unpacked(passage: str) -> list[str]:
    """pandas saves a list of passages as Python writes it."""
    if passage.lstrip().startswith("["):
        with (
            suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")  # of unknown escapes
            if isinstance(items := ast.literal_eval(passage.strip()), list):
                return [cell_text(item) or "" for item in items]
    return [passage]

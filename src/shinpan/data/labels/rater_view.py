"""What a rater saw and answered, as a label records it: fingerprints of the texts, and answers by side."""

import ast
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from string import ascii_uppercase

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.data.cases.conversations import as_transcript
from shinpan.data.formats.cells import cell_text
from shinpan.data.recorded.values import number_in
from shinpan.data.table_errors import TableError
from shinpan.details import Details, Seen
from shinpan.judgments import Judgment, Winner
from shinpan.text import fold

# What a label was given under, such as its scale, by name. Only an overall preference's criteria are several.
Conditions = Mapping[str, Sequence[str]]

PLACES_BY_PREFERENCE = {"A": (1, 2), "tie": (1, 1), "B": (2, 1)}


def shown_with(seen: Seen, side: int) -> Conditions:
    """All that was shown with one output."""
    context = seen.contexts[side] if side < len(seen.contexts) else ""
    texts = {"input": seen.input, "context": context, "reference": seen.reference, "guide": seen.guide}
    return {name: [text] for name, text in texts.items() if text}


def replaced_conditions(then: Conditions, now: Conditions) -> Iterator[str]:
    """What has been replaced. To add or remove something, such as a reference, is no change."""
    return (name for name in then if then[name] and now.get(name) and set(then[name]).isdisjoint(now[name]))


def changed_text(then: Seen, sides: Iterable[int], now: Seen) -> str | None:
    """Return what has been replaced beside the outputs on these sides, which `now` has in that order."""
    views = ((shown_with(then, side), shown_with(now, at)) for at, side in enumerate(sides))
    changed = (name for view in views for name in replaced_conditions(*view))
    return next(("texts" if name == "input" else name for name in changed), None)


def has_lost_output(case: Case, systems: Iterable[str], judged: Collection[str]) -> bool:
    """Whether one of these systems is judged and gave no output. One that is yet to be run has lost none."""
    awaited = {name for name, fault in (case.faults or {}).items() if fault.cause == "not_judged"}
    return any(name in judged and name not in case.outputs and name not in awaited for name in systems)


def seen_of(case: Case, shown: Sequence[str]) -> Seen:
    return Seen(
        input=fingerprint(case.input),
        outputs=tuple(fingerprint(case.outputs[system].as_written) for system in shown),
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


def labelled_systems(label: Judgment) -> tuple[str, ...]:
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
        not_python = suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
        with not_python, warnings.catch_warnings(action="ignore"):  # of unknown escapes
            if isinstance(items := ast.literal_eval(passage.strip()), list):
                return [cell_text(item) or "" for item in items]
    return [passage]

"""Working out what a rater saw, for labels that hold only hashes.

The first release kept a `hash` of the outputs in any order. But its ticket is a hash of them side by side,
and its answers go by side, so finding the order that gives the ticket tells which text the rater chose.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, permutations

from msgspec.structs import replace

from shinpan.cases import Case, blind_order, label_hash, shown_hash
from shinpan.data.labels.rater_view import labelled_systems, places_in, seen_of, winner_of
from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.details import Details, Seen
from shinpan.judgments import Judgment

_MOST_PERMUTED = 5  # beyond so many systems there are too many orders to try them all

PastCases = Callable[[], Mapping[str, Sequence[Case]]]  # by id, the cases of saved runs; read only if needed


def order_shown(ticket: str, case: Case, seed: int) -> tuple[str, ...] | None:
    """The systems that now have the outputs which a ticket names, side by side."""
    return next((shown for shown in _orders(case, seed) if shown_hash(case, shown) == ticket), None)


def with_seen_texts(
    label: Judgment, details: Details, case: Case, past: PastCases, setup: CurrentSetup
) -> Details | str:
    """`details` with what was seen, or else why the label is stale."""
    if details.ticket:
        for version in _versions(case, past):
            shown = order_shown(details.ticket, version, setup.seed)
            if shown and (sides := _sides(label, details, version, shown, setup)):
                return replace(details, seen=_texts_only(version, shown), sides=sides)
    named, systems = labelled_systems(label), list(case.outputs)
    if not _has_hash(label, case, named):
        return "texts"
    if label.winner in ("a", "b") and any(
        _has_hash(label, old, named) and old.outputs[named[0]].as_written != case.outputs[named[0]].as_written
        for old in past().get(case.id, ())
    ):
        return "order"
    # The label is taken as it stands. Its answers go by sides that are not known.
    sides = tuple(map(systems.index, named))
    return replace(details, answers={}, seen=_texts_only(case, systems), sides=sides)


def _versions(case: Case, past: PastCases) -> Iterator[Case]:
    yield case
    yield from past().get(case.id, ())


def _orders(case: Case, seed: int) -> Iterator[tuple[str, ...]]:
    usual = blind_order(case, seed)
    yield usual
    if len(usual) <= _MOST_PERMUTED:
        for size in range(len(usual), 0, -1):  # a system may have been added since
            yield from permutations(usual, size)
    else:
        for one, other in combinations(usual, 2):
            yield tuple({one: other, other: one}.get(system, system) for system in usual)


def _sides(
    label: Judgment, details: Details, case: Case, shown: tuple[str, ...], setup: CurrentSetup
) -> tuple[int, ...] | None:
    named, places = labelled_systems(label), places_in(details, label.criterion)
    # In a file the winner may have been corrected by hand, and stands if nothing else has changed.
    may_be_edited = not setup.from_store and shown == blind_order(case, setup.seed)

    def is_in_place(sides: Sequence[int]) -> bool:
        return tuple(shown[side] for side in sides) == named

    def gives_winner(sides: Sequence[int]) -> bool:
        return places.keys() >= set(sides) and winner_of(*(places[side] for side in sides)) == label.winner

    for sides in sorted(permutations(range(len(shown)), len(named)), key=is_in_place, reverse=True):
        fits = len(named) == 1 or gives_winner(sides) or (may_be_edited and is_in_place(sides))
        if fits and _has_hash(label, case, [shown[side] for side in sides]):
            return sides
    return None


def _has_hash(label: Judgment, case: Case, systems: Sequence[str]) -> bool:
    return case.outputs.keys() >= set(systems) and (label.hash or "").strip() == label_hash(case, *systems)


def _texts_only(case: Case, shown: Sequence[str]) -> Seen:
    """No hash covers the rest."""
    return replace(seen_of(case, shown), contexts=(), reference="", guide="")

"""Labels as they stand today: each follows its outputs to the systems that have them, or is stale."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache, partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.cases import Case, label_hash
from shinpan.data.cells import json_text
from shinpan.data.spellings import same_name
from shinpan.data.staleness.basis import (
    Details,
    Seen,
    Today,
    changes,
    details_of,
    fingerprint,
    places_in,
    seen_of,
    systems_of,
    winner_of,
)
from shinpan.data.staleness.reasons import question_change
from shinpan.data.staleness.recovery import recovered
from shinpan.judgments import Judgment


class Checked(Struct, frozen=True):
    index: int  # of the label that was passed in
    label: Judgment
    details: Details
    shown: tuple[
        str | None, ...
    ] = ()  # for each side that the rater saw, the system that has that output now
    stale: str | None = None  # what has changed: a key of reasons.REASONS


def current_labels(
    labels: Sequence[Judgment], cases: Sequence[Case], baseline: str | None, today: Today
) -> tuple[list[Checked], Counter[str]]:
    """The labels that hold, in their order; and by reason, how many are stale and not yet given again."""
    by_id = {case.id: case for case in cases}
    past = cache(partial(today.past_cases, frozenset(label.id for label in labels)))

    def versions(id: str) -> Sequence[Case]:
        return past().get(id, ())

    checked = []
    together: dict[Hashable, list[Checked]] = defaultdict(list)  # one rater's answers to one question
    for index, label in enumerate(labels):
        details = details_of(label)
        each = Checked(index, label, details, stale=question_change(label, details, today))
        if label.hash is None or (case := by_id.get(label.id)) is None:
            checked.append(each)
            continue
        if not _says_what_was_seen(label, details):
            found = recovered(label, details, case, partial(versions, label.id), today)
            if isinstance(found, str):
                checked.append(_lost(each, case, found))
                continue
            each = replace(each, details=found)
        together[label.id, label.judge, label.kind, label.criterion, each.stale, each.details.seen].append(
            each
        )
    for group in together.values():
        checked += _followed(group, by_id[group[0].label.id], baseline)
    checked.sort(key=lambda each: each.index)
    current = [each for each in checked if not each.stale]
    return _latest(current) if today.from_store else current, _unanswered(checked)


def subject_of(label: Judgment) -> Hashable:
    """What a label is about, whoever gave it."""
    return label.id, label.kind, label.criterion, frozenset(systems_of(label))


def _own_subject(label: Judgment) -> Hashable:
    return same_name(label.judge or ""), subject_of(label)


def _says_what_was_seen(label: Judgment, details: Details) -> bool:
    shown = range(len(details.seen.outputs) if details.seen else 0)
    return len(details.sides) == len(systems_of(label)) and all(side in shown for side in details.sides)


def _lost(each: Checked, case: Case, reason: str) -> Checked:
    """A label of a system that is not being judged is unused, which is not the same as stale."""
    return replace(each, stale=reason) if case.outputs.keys() >= set(systems_of(each.label)) else each


def _followed(group: Sequence[Checked], case: Case, baseline: str | None) -> Iterator[Checked]:
    seen = group[0].details.seen
    assert seen is not None
    systems = _systems_by_side(group, seen, case)
    shown = tuple(map(systems.get, range(len(seen.outputs))))
    if baseline and baseline in shown:
        group = _against_baseline(group, shown.index(baseline), systems)
    for each in group:
        sides = each.details.sides
        if not systems.keys() >= set(sides):
            yield _lost(each, case, "texts")
            continue
        names = [systems[side] for side in sides]
        now = seen_of(case, names)
        changed = [name for at, side in enumerate(sides) for name in changes(seen.terms(side), now.terms(at))]
        columns = ["system"] if len(names) == 1 else ["system_a", "system_b"]
        label = replace(each.label, hash=label_hash(case, *names), **dict(zip(columns, names, strict=True)))
        reason = next(("texts" if name == "input" else name for name in changed), each.stale)
        yield replace(each, label=label, shown=shown, stale=reason)


def _systems_by_side(group: Sequence[Checked], seen: Seen, case: Case) -> dict[int, str]:
    """A system keeps its side while it keeps its output, so that equal outputs do not share a label."""
    outputs = {system: fingerprint(output.text) for system, output in case.outputs.items()}
    named = [
        pair for each in group[::-1] for pair in zip(each.details.sides, systems_of(each.label), strict=True)
    ]
    others = [(side, system) for side in range(len(seen.outputs)) for system in outputs]
    systems: dict[int, str] = {}
    for side, system in [*named, *others]:
        if (
            side not in systems
            and system not in systems.values()
            and outputs.get(system) == seen.outputs[side]
        ):
            systems[side] = system
    return systems


def _against_baseline(group: Sequence[Checked], base: int, systems: Mapping[int, str]) -> Sequence[Checked]:
    """A ranking is kept as verdicts against the baseline of its day. It gives those against today's too."""
    last = group[-1]
    places = places_in(last.details, last.label.criterion) if last.label.kind == "verdict" else {}
    if base not in places or all(base in each.details.sides for each in group):
        return group
    verdicts = [each for each in group if base in each.details.sides]
    for side in sorted((places.keys() & systems.keys()) - {base}):
        if not any(
            each.details.answers == last.details.answers and side in each.details.sides for each in verdicts
        ):
            details = replace(last.details, sides=(base, side))
            written = msgspec.json.decode(last.label.details or "{}") | {
                "seen": details.seen,
                "sides": details.sides,
            }
            winner = winner_of(places[base], places[side])
            label = replace(last.label, winner=winner, details=json_text(written))
            verdicts.append(replace(last, label=label, details=details))
    return verdicts


def _latest(current: Sequence[Checked]) -> list[Checked]:
    """A rater's last answer stands. A case drawn at random stays so if it comes up again as routed."""
    drawn = {_own_subject(each.label) for each in current if each.label.sample == "random"}
    latest = {_own_subject(each.label): each for each in current}
    kept = (
        replace(each, label=replace(each.label, sample="random")) if subject in drawn else each
        for subject, each in latest.items()
    )
    return sorted(kept, key=lambda each: each.index)


def _unanswered(checked: Sequence[Checked]) -> Counter[str]:
    answered = {_own_subject(each.label) for each in checked if not each.stale}
    reasons = {_own_subject(each.label): each.stale for each in checked if each.stale}
    return Counter(reason for subject, reason in reasons.items() if subject not in answered)

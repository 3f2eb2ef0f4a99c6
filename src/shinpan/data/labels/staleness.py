"""Where a label goes stale: each follows its outputs to the systems that have them now, or is left out."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache, partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.cases import Case, label_hash, systems_of
from shinpan.data.formats.cells import json_text
from shinpan.data.labels.hash_only_labels import with_seen_texts
from shinpan.data.labels.rater_view import (
    changed_text,
    fingerprint,
    has_lost_output,
    labelled_systems,
    places_in,
    seen_of,
    winner_of,
)
from shinpan.data.labels.stale_reasons import CurrentSetup, question_change
from shinpan.data.spellings import name_key
from shinpan.details import Details, Seen, read_details
from shinpan.judgments import Judgment


class CheckedLabel(Struct, frozen=True):
    index: int  # of the label that was passed in
    label: Judgment
    details: Details
    shown: tuple[str | None, ...] = ()  # for each side that the rater saw, the system that now has its output
    stale: str | None = None  # what has changed: a key of `stale_reason` in messages/data.toml


def current_labels(
    labels: Sequence[Judgment], cases: Sequence[Case], baseline: str | None, setup: CurrentSetup
) -> tuple[list[CheckedLabel], list[CheckedLabel]]:
    """Return the labels that hold, in their order, and those that are stale."""
    by_id, judged = {case.id: case for case in cases}, systems_of(cases)
    past = cache(partial(setup.past_cases, frozenset(label.id for label in labels)))
    checked = []
    together: dict[Hashable, list[CheckedLabel]] = defaultdict(list)  # one rater's answers to one question
    for index, label in enumerate(labels):
        details = read_details(label.details)
        each = CheckedLabel(index, label, details, stale=question_change(label, details, setup))
        if label.hash is None or (case := by_id.get(label.id)) is None:
            checked.append(each)
            continue
        if not _records_seen_texts(label, details):
            found = with_seen_texts(label, details, case, past, setup)
            if isinstance(found, str):
                checked.append(_unmatched(each, case, found, judged))
                continue
            each = replace(each, details=found)
        question = label.id, label.judge, label.kind, label.criterion
        together[question, each.stale, each.details.seen].append(each)
    for group in together.values():
        checked += _under_current_systems(group, by_id[group[0].label.id], baseline, judged)
    checked.sort(key=lambda each: each.index)
    current = [each for each in checked if not each.stale]
    return _latest(current) if setup.from_store else current, [each for each in checked if each.stale]


def subject_of(label: Judgment) -> Hashable:
    """What a label is about, whoever gave it."""
    return label.id, label.kind, label.criterion, frozenset(labelled_systems(label))


def _rater_and_subject(label: Judgment) -> Hashable:
    return name_key(label.judge or ""), subject_of(label)


def _records_seen_texts(label: Judgment, details: Details) -> bool:
    shown = range(len(details.seen.outputs) if details.seen else 0)
    return len(details.sides) == len(labelled_systems(label)) and all(side in shown for side in details.sides)


def _unmatched(each: CheckedLabel, case: Case, reason: str, judged: Collection[str]) -> CheckedLabel:
    """A label of a system that is not being judged is unused, which is not the same as stale."""
    systems = labelled_systems(each.label)
    is_stale = case.outputs.keys() >= set(systems) or has_lost_output(case, systems, judged)
    return replace(each, stale=reason) if is_stale else each


def _under_current_systems(
    group: Sequence[CheckedLabel], case: Case, baseline: str | None, judged: Collection[str]
) -> Iterator[CheckedLabel]:
    seen = group[0].details.seen
    assert seen is not None
    systems = _systems_by_side(group, seen, case)
    shown = tuple(map(systems.get, range(len(seen.outputs))))
    if baseline and baseline in shown:
        group = _against_baseline(group, shown.index(baseline), systems)
    for each in group:
        sides = each.details.sides
        if not systems.keys() >= set(sides):
            yield _unmatched(each, case, "texts", judged)
            continue
        names = [systems[side] for side in sides]
        columns = ["system"] if len(names) == 1 else ["system_a", "system_b"]
        label = replace(each.label, hash=label_hash(case, *names), **dict(zip(columns, names, strict=True)))
        reason = changed_text(seen, sides, seen_of(case, names)) or each.stale
        yield replace(each, label=label, shown=shown, stale=reason)


def _systems_by_side(group: Sequence[CheckedLabel], seen: Seen, case: Case) -> dict[int, str]:
    """A system keeps its side while it keeps its output, so that equal outputs do not share a label."""
    outputs = {system: fingerprint(output.as_written) for system, output in case.outputs.items()}
    named = [
        pair
        for each in group[::-1]
        for pair in zip(each.details.sides, labelled_systems(each.label), strict=True)
    ]
    others = [(side, system) for side in range(len(seen.outputs)) for system in outputs]
    systems: dict[int, str] = {}
    for side, system in [*named, *others]:
        is_free = side not in systems and system not in systems.values()
        if is_free and outputs.get(system) == seen.outputs[side]:
            systems[side] = system
    return systems


def _against_baseline(
    group: Sequence[CheckedLabel], base: int, systems: Mapping[int, str]
) -> Sequence[CheckedLabel]:
    """A ranking is kept as verdicts against the baseline of its day. It gives those against today's too."""
    last = group[-1]
    places = places_in(last.details, last.label.criterion) if last.label.kind == "verdict" else {}
    if base not in places or all(base in each.details.sides for each in group):
        return group
    verdicts, answers = [each for each in group if base in each.details.sides], last.details.answers
    for side in sorted((places.keys() & systems.keys()) - {base}):
        if not any(each.details.answers == answers and side in each.details.sides for each in verdicts):
            details = replace(last.details, sides=(base, side))
            written = msgspec.json.decode(last.label.details or "{}")
            written |= {"seen": details.seen, "sides": details.sides}
            winner = winner_of(places[base], places[side])
            label = replace(last.label, winner=winner, details=json_text(written))
            verdicts.append(replace(last, label=label, details=details))
    return verdicts


def _latest(current: Sequence[CheckedLabel]) -> list[CheckedLabel]:
    """A rater's last answer stands. A case drawn at random stays so if it comes up again as routed."""
    drawn = {_rater_and_subject(each.label) for each in current if each.label.sample == "random"}
    latest = {_rater_and_subject(each.label): each for each in current}
    kept = (
        replace(each, label=replace(each.label, sample="random")) if subject in drawn else each
        for subject, each in latest.items()
    )
    return sorted(kept, key=lambda each: each.index)


def unanswered(current: Sequence[CheckedLabel], stale: Sequence[CheckedLabel]) -> Counter[str]:
    """Count, by reason, the stale labels that their raters have not yet given again."""
    answered = {_rater_and_subject(each.label) for each in current}
    reasons = {_rater_and_subject(each.label): each.stale for each in stale if each.stale}
    return Counter(reason for subject, reason in reasons.items() if subject not in answered)

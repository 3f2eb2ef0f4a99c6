"""When a label goes stale: its outputs, its input or its question are no longer what its rater saw."""

import ast
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import combinations, permutations
from string import ascii_uppercase

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case, blind_order, label_hash, shown_hash, systems_of
from shinpan.data.cells import name_key, number_in
from shinpan.data.table import TableError, cell_text, json_text
from shinpan.data.transcripts import as_transcript
from shinpan.judgments import CHECK, CHOSEN_FLAG, Details, Item, Judgment, Seen, Winner, read_details
from shinpan.messages import message, section
from shinpan.text import Text, fold

PLACES_BY_PREFERENCE = {"A": (1, 2), "tie": (1, 1), "B": (2, 1)}
_MOST_PERMUTED = 5  # beyond so many systems there are too many orders to try them all

# What a label was given under, such as its scale, by name. Only an overall preference's criteria are several.
Conditions = Mapping[str, Sequence[str]]
_PastCases = Callable[[], Mapping[str, Sequence[Case]]]  # by id, the cases of saved runs; read only if needed


class Checklist(Struct, frozen=True):
    """The items that one output is held to. Those that are checks have their answers."""

    method: str
    items: tuple[Item, ...]
    is_empty: bool  # the output is


Checklists = Mapping[str, Callable[[str, str], Checklist | None]]  # by criterion, and then by id and system


@dataclass(frozen=True)
class CurrentSetup:
    """The settings that a label must still match, and how to find the texts that it was given on."""

    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    questions: Mapping[tuple[str, str], Conditions] | None = None  # by kind and criterion, from a suite
    error_names: Collection[str] = ()  # the types and severities that an error may have
    checklists: Checklists = field(default_factory=dict)
    checklist_hash: Callable[[Judgment, Case], str] | None = None  # of the items that the case has now
    seed: int = 0
    scored: Sequence[str] = ()  # the criteria that a score which names none may be about
    past_cases: Callable[[frozenset[str]], Mapping[str, Sequence[Case]]] = lambda _: {}
    from_store: bool = False  # nobody has edited these labels, and a later one replaces an earlier one


class CheckedLabel(Struct, frozen=True):
    index: int  # of the label that was passed in
    label: Judgment
    details: Details
    shown: tuple[str | None, ...] = ()  # for each side that the rater saw, the system that now has its output
    stale: str | None = None  # what has changed: a key of `stale_reason` in messages/data.toml


def current_labels(
    labels: Sequence[Judgment], cases: Sequence[Case], baseline: str | None, setup: CurrentSetup
) -> tuple[list[CheckedLabel], list[CheckedLabel]]:
    """Return the labels that hold, each under the systems that have its outputs now, and the stale ones."""
    by_id, judged = {case.id: case for case in cases}, systems_of(cases)
    past = cache(partial(setup.past_cases, frozenset(label.id for label in labels)))
    checked = []
    together: dict[Hashable, list[CheckedLabel]] = defaultdict(list)  # one rater's answers to one question
    for index, label in enumerate(labels):
        details = read_details(label.details)
        each = CheckedLabel(index, label, details, stale=_question_change(label, details, setup))
        if label.hash is None or (case := by_id.get(label.id)) is None:
            checked.append(each)
            continue
        if details.ticket and details.checklist and setup.checklist_hash and not each.stale:
            is_same = details.checklist == setup.checklist_hash(label, case)
            each = each if is_same else replace(each, stale="items")
        if not _records_seen_texts(label, details):
            found = _with_seen_texts(label, details, case, past, setup)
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


def stale_warnings(current: Sequence[CheckedLabel], stale: Sequence[CheckedLabel]) -> list[Text]:
    """Count, by reason, the stale labels that their raters have not yet given again."""
    answered = {rater_and_subject(each.label) for each in current}
    reasons = {rater_and_subject(each.label): each.stale for each in stale}
    counts = Counter(reason for subject, reason in reasons.items() if subject not in answered)
    said = ((counts[name], text) for name, text in section("data.stale_reason").items() if name in counts)
    return [message("data.labels.stale", count=count, reason=reason) for count, reason in said]


def _question_change(label: Judgment, details: Details, setup: CurrentSetup) -> str | None:
    """Return what has changed in the question, as far as the label recorded it."""
    if details.ticket and setup.questions is not None:
        question = setup.questions.get((label.kind, label.criterion))
        if question is None:
            return "method" if any(name == label.criterion for _, name in setup.questions) else "criteria"
        if "method" not in details.asked and _is_of_another_method(details, question):
            return "method"
        if changed := next(replaced_conditions(details.asked, question), None):
            return changed
        used = [name for error in details.errors or () for name in (error.issue_type, error.severity)]
        if any(name not in setup.error_names for name in used):
            return "error_names"
    scale = setup.scales.get(label.criterion) if label.kind == "score" else None
    ends = zip((label.scale_min, label.scale_max), scale or (), strict=False)
    return "scale" if any(then is not None and then != now for then, now in ends) else None


def _is_of_another_method(details: Details, question: Conditions) -> bool:
    """Tell a label's method by whether it listed errors, where it does not name one."""
    listed, asked = details.errors is not None, "error_names" in question
    # Raters are not asked about a check, so a criterion that is one now had another method then.
    return "method" in question and (listed != asked or CHECK in question["method"])


def replaced_conditions(then: Conditions, now: Conditions) -> Iterator[str]:
    """Yield what has been replaced. To add or remove something, such as a reference, is no change."""
    return (name for name in then if then[name] and now.get(name) and set(then[name]).isdisjoint(now[name]))


def changed_text(then: Seen, sides: Iterable[int], now: Seen) -> str | None:
    """Return what has been replaced beside the outputs on these sides, which `now` has in that order."""
    views = ((_shown_with(then, side), _shown_with(now, at)) for at, side in enumerate(sides))
    changed = (name for view in views for name in replaced_conditions(*view))
    return next(("texts" if name == "input" else name for name in changed), None)


def _shown_with(seen: Seen, side: int) -> Conditions:
    """Return all that was shown with one output."""
    context = seen.contexts[side] if side < len(seen.contexts) else ""
    texts = {"input": seen.input, "context": context, "reference": seen.reference, "guide": seen.guide}
    return {name: [text] for name, text in texts.items() if text}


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
    """Find each side's output. A system keeps its side if it can, so that equal outputs share no label."""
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
    """Derive a ranking's verdicts against today's baseline from those against the baseline of its day."""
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


def _unmatched(each: CheckedLabel, case: Case, reason: str, judged: Collection[str]) -> CheckedLabel:
    """Mark a label whose outputs are gone as stale. One of a system that is not judged is only unused."""
    systems = labelled_systems(each.label)
    is_stale = case.outputs.keys() >= set(systems) or has_lost_output(case, systems, judged)
    return replace(each, stale=reason) if is_stale else each


def has_lost_output(case: Case, systems: Iterable[str], judged: Collection[str]) -> bool:
    """Say whether one of these systems is judged and gave no output. One yet to be run has lost none."""
    awaited = {name for name, fault in (case.faults or {}).items() if fault.cause == "not_judged"}
    return any(name in judged and name not in case.outputs and name not in awaited for name in systems)


def _latest(current: Sequence[CheckedLabel]) -> list[CheckedLabel]:
    """Keep each rater's last answer. A case drawn at random stays so if it comes up again as routed.

    An answer that was given blind stands before one that was given beside the judge's.
    """
    drawn = {rater_and_subject(each.label) for each in current if each.label.sample == "random"}
    blind_last = sorted(current, key=lambda each: each.label.flags != CHOSEN_FLAG)
    latest = {rater_and_subject(each.label): each for each in blind_last}
    kept = (
        replace(each, label=replace(each.label, sample="random")) if subject in drawn else each
        for subject, each in latest.items()
    )
    return sorted(kept, key=lambda each: each.index)


def _records_seen_texts(label: Judgment, details: Details) -> bool:
    shown = range(len(details.seen.outputs) if details.seen else 0)
    return len(details.sides) == len(labelled_systems(label)) and all(side in shown for side in details.sides)


def _with_seen_texts(
    label: Judgment, details: Details, case: Case, past: _PastCases, setup: CurrentSetup
) -> Details | str:
    """Work out what the rater saw, for a label that holds only hashes, or else return why it is stale.

    The first release kept a `hash` of the outputs in any order. But its ticket is a hash of them side by
    side, and its answers go by side, so the order that gives the ticket tells which text the rater chose.
    """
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


def _versions(case: Case, past: _PastCases) -> Iterator[Case]:
    yield case
    yield from past().get(case.id, ())


def order_shown(ticket: str, case: Case, seed: int) -> tuple[str, ...] | None:
    """Return the systems that now have the outputs which a ticket names, side by side."""
    return next((shown for shown in _orders(case, seed) if shown_hash(case, shown) == ticket), None)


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
    """Fingerprint only the input and the outputs, since no hash covers the rest."""
    return replace(seen_of(case, shown), contexts=(), reference="", guide="")


def seen_of(case: Case, shown: Sequence[str]) -> Seen:
    return Seen(
        input=fingerprint(case.input),
        outputs=tuple(fingerprint(case.outputs[system].as_written) for system in shown),
        contexts=tuple(passages_fingerprint(case.context_of(system)) for system in shown),
        reference=passages_fingerprint([case.reference or ""]),
        guide=passages_fingerprint([case.guide or ""]),
    )


def fingerprint(text: str) -> str:
    """Hash a text, alike for a chat's JSON and its transcript. Stored labels hold these: never change it."""
    with suppress(TableError):
        text = as_transcript(text)
    return digest(text)[-16:]


def passages_fingerprint(passages: Sequence[str]) -> str:
    """Hash passages, however they are spaced or divided, and whether or not their list was unpacked."""
    text = "".join("".join(part for passage in passages for part in _unpacked(passage)).split())
    return text and digest(text)[-16:]


def _unpacked(passage: str) -> list[str]:
    """Unpack a list of passages that pandas saved as Python writes it."""
    if passage.lstrip().startswith("["):
        not_python = suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
        with not_python, warnings.catch_warnings(action="ignore"):  # of unknown escapes
            if isinstance(items := ast.literal_eval(passage.strip()), list):
                return [cell_text(item) or "" for item in items]
    return [passage]


def labelled_systems(label: Judgment) -> tuple[str, ...]:
    return tuple(filter(None, (label.system, label.system_a, label.system_b)))


def subject_of(label: Judgment) -> Hashable:
    """Return what a label is about, whoever gave it."""
    return label.id, label.kind, label.criterion, frozenset(labelled_systems(label))


def rater_and_subject(label: Judgment) -> Hashable:
    return name_key(label.judge or ""), subject_of(label)


def answer_key(kind: str, criterion: str, side: int | None) -> str:
    """Return the name of an answer on the page, in a sheet and in `details`."""
    asked = {"preference": "better: ", "place": "place: "}.get(kind, "")
    return f"{asked}{criterion}{'' if side is None else f' {ascii_uppercase[side]}'}"


def places_in(details: Details, criterion: str) -> dict[int, float]:
    """Return, by side, the places that a preference or a ranking gave."""
    preference = details.answers.get(answer_key("preference", criterion, None))
    if preference is not None:
        return dict(enumerate(PLACES_BY_PREFERENCE.get(fold(preference).upper(), (1, 1))))
    keys = {answer_key("place", criterion, side): side for side in range(len(ascii_uppercase))}
    places = {keys[key]: number_in(answer) for key, answer in details.answers.items() if key in keys}
    return {side: place for side, place in places.items() if place is not None}


def winner_of(place_a: float, place_b: float) -> Winner:
    return "a" if place_a < place_b else "b" if place_b < place_a else "tie"

"""Saving a filled sheet, so that no label is replaced or doubled unasked."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.data.labels.rater_view import labelled_systems
from shinpan.data.labels.staleness import subject_of
from shinpan.data.spellings import name_key, typo_warning, typos
from shinpan.details import read_details
from shinpan.errors import InputError
from shinpan.judgments import Judgment
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import current_setup
from shinpan.review.answers import value_of
from shinpan.review.cleared import delete_cleared, fields_behind, is_cleared
from shinpan.review.saved import stored_labels
from shinpan.review.sheet import read_sheet
from shinpan.store.database import Store
from shinpan.store.saved_labels import save_labels
from shinpan.text import Text

_COPY_MARKS = re.compile(r"^copy of |(?:[ _-]*(?:\(\d+\)|\bcopy(?: \d+)?|の?コピー(?: ?\d+)?))+$")
_ALIKE = 0.9  # two people seldom give the same answer this often

Given = Mapping[Hashable, Judgment]  # one rater's labels, by subject


def import_sheet(
    plan: Plan, store: Store, path: Path, rater: str | None, encoding: str | None = None
) -> list[Text]:
    """Save a sheet's labels or none of them, and say what was done."""
    sheet, setup = read_sheet(plan, path, rater, encoding), current_setup(plan, store)
    stored = [each.label for each in stored_labels(plan, plan.cases, store, setup)]
    is_named = all(label.judge for label in sheet.labels)
    labels = [replace(label, judge=label.judge or path.stem) for label in sheet.labels]
    misspelt = list(
        typos(Counter(label.judge or "" for label in labels), {each.judge or "" for each in stored})
    )
    usual = {name: other for name, other in misspelt if name_key(name) == name_key(other)}
    labels = [replace(label, judge=usual.get(label.judge or "", label.judge)) for label in labels]
    sheets, earlier = _by_rater(labels), _by_rater(stored)
    note = f"sheet:{plan.name}:{_COPY_MARKS.sub('', name_key(path.stem))}"

    said = [typo_warning("rater", *pair) for pair in misspelt]
    with store.transaction():
        for name, given in sheets.items():
            own = earlier.get(name, {})
            empty = {
                each
                for by, fields in sheet.empty.items()
                if name_key(by or path.stem) == name_key(name)
                for each in fields
            }
            emptied = {
                subject: label
                for subject, label in own.items()
                if subject not in given and is_cleared(label, empty)
            }
            cleared = _taken_back(store, f"imported:{plan.name}:{name_key(name)}", given, emptied)
            if (other := dict(misspelt).get(name)) and _shared(given, earlier.get(other, {})):
                raise _unclear(plan, path, message("review.import.typo", name=name, other=other), other)
            if not is_named and (
                doubt := _doubt_of_rater(name, given, len(cleared), earlier, store.recall(note))
            ):
                raise _unclear(plan, path, *doubt)
            said += _account(name, given, earlier, is_named=is_named)
            for key, count in {"withdrawn": len(cleared), "kept": len(emptied) - len(cleared)}.items():
                said += [message(f"review.import.{key}", name=name, count=count)] if count else []
            fields = {each for label in cleared for each in fields_behind(label) if each in empty}
            delete_cleared(plan, plan.cases, store, setup, name, fields)
            changed = _changed_cases(given, own) | {label.id for label in cleared}
            theirs = (label for label in labels if name_key(label.judge or "") == name_key(name))
            save_labels(
                store, plan.name, [replace(label, judge=name) for label in theirs if label.id in changed]
            )
        if len(sheets) == 1:
            store.remember(note, *sheets)
    if rater and sheets and name_key(rater) not in map(name_key, sheets):
        said.append(message("review.import.rater_unused", rater=shlex.quote(rater)))
    stale = [message("review.import.stale", rows=sheet.stale)] if sheet.stale else []
    return [*(said or [message("review.import.nothing")]), *stale]


def _taken_back(store: Store, note: str, given: Given, emptied: Given) -> list[Judgment]:
    """An empty cell clears a label only in a correction of the sheet that gave it.

    In any other sheet it is a question that the rater left, because they had answered it elsewhere.
    """

    def mark(label: Judgment) -> str:
        return digest(label.id, label.kind, label.criterion, sorted(labelled_systems(label)))[-16:]

    last, now = set((store.recall(note) or "").split()), set(map(mark, given.values()))
    store.remember(note, " ".join(sorted(now)))
    is_correction = 2 * len(now & last) >= len(last)
    return [label for label in emptied.values() if is_correction and mark(label) in last]


def _by_rater(labels: Sequence[Judgment]) -> dict[str, Given]:
    spellings: dict[str, str] = {}
    raters: dict[str, dict[Hashable, Judgment]] = defaultdict(dict)
    for label in (label for label in labels if label.kind != "rank"):  # places count through their verdicts
        raters[spellings.setdefault(name_key(label.judge or ""), label.judge or "")][subject_of(label)] = (
            label
        )
    return dict(raters)


def _doubt_of_rater(
    name: str, given: Given, cleared: int, earlier: Mapping[str, Given], last: str | None
) -> tuple[Text, str] | None:
    """A file's name is a weak sign of who filled it in. `last` is the rater of the last file so named."""
    if differing := _differing(given, earlier.get(name, {})) + cleared:
        return message("review.import.would_replace", count=differing, name=name), name
    if given.keys() <= earlier.get(name, {}).keys():
        return None
    is_copy = bool(_COPY_MARKS.search(name_key(name)))
    for other, theirs in sorted(earlier.items(), key=lambda each: _differing(given, each[1])):
        shared = _shared(given, theirs)
        is_alike = shared - _differing(given, theirs) >= _ALIKE * shared
        if other != name and shared and (is_copy or is_alike or other == last):
            return message("review.import.may_be_a_copy", other=other), other
    return None


def _unclear(plan: Plan, path: Path, problem: Text, other: str) -> InputError:
    said = message("review.import.unclear", path=path, problem=problem, rater=shlex.quote(other))
    return InputError(said[plan.rules.language])


def _account(name: str, given: Given, earlier: Mapping[str, Given], *, is_named: bool) -> Iterator[Text]:
    own = earlier.get(name, {})
    replaced = _differing(given, own)
    same = _shared(given, own) - replaced
    yield message(
        f"review.import.{'saved' if is_named else 'saved_as_file'}", count=len(given) - same, name=name
    )
    if replaced:
        yield message("review.import.replaced", count=replaced, name=name)
    if same:
        yield message(f"review.import.{'same' if is_named else 'same_unnamed'}", count=same)
    for other, theirs in earlier.items():
        if not own and given.keys() <= theirs.keys() and not _differing(given, theirs):
            yield message("review.import.as_another", other=other)


def _changed_cases(given: Given, own: Given) -> set[str]:
    """A case's labels are saved together, since each holds all of its answers."""

    def said(label: Judgment) -> object:
        return value_of(label), label.sample, label.reason, read_details(label.details).answers

    return {new.id for subject, new in given.items() if subject not in own or said(own[subject]) != said(new)}


def _shared(one: Given, other: Given) -> int:
    return len(one.keys() & other.keys())


def _differing(one: Given, other: Given) -> int:
    return sum(value_of(one[subject]) != value_of(other[subject]) for subject in one.keys() & other.keys())

"""Saving the labels of filled sheets under the right rater, with none lost, replaced or doubled unasked."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from shinpan.data.cells import name_key, typo_warning, typos
from shinpan.data.stale_labels import rater_and_subject, subject_of
from shinpan.errors import InputError
from shinpan.judgments import Judgment, read_details
from shinpan.messages import message
from shinpan.runner.labels import current_setup, is_reworded
from shinpan.runner.plan import Plan
from shinpan.store import Store, save_labels
from shinpan.text import Text
from shinpan.web.label_store import delete_cleared, is_cleared, rename_rater, stored_labels
from shinpan.web.labelling import asks_to_clear, lacks_answers, value_of
from shinpan.web.sheet_reading import FilledSheet, read_sheet

_COPY_MARKS = re.compile(r"^copy of |(?:[ _-]*(?:\(\d+\)|\bcopy(?: \d+)?|の?コピー(?: ?\d+)?))+$")
_ALIKE = 0.9  # two people seldom give the same answer this often

_Given = Mapping[Hashable, Judgment]  # one rater's labels, by subject


def import_sheets(
    plan: Plan, store: Store, paths: Sequence[Path], rater: str | None, encoding: str | None = None
) -> list[Text]:
    """Save the labels of all the sheets or of none, and say what was done."""
    sheets, problems = {}, []
    saved = stored_labels(plan, plan.cases, store, current_setup(plan, store))
    for path in paths:
        try:
            sheets[path] = read_sheet(plan, path, rater, encoding, saved)
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    _refuse_rival_sheets(plan, sheets)
    said = []
    with store.transaction():
        for path, sheet in sheets.items():
            said += [message("review.import.file", path=path)] if len(sheets) > 1 else []
            said += _import_sheet(plan, store, path, sheet, rater)
    return said


def _refuse_rival_sheets(plan: Plan, sheets: Mapping[Path, FilledSheet]) -> None:
    """Refuse two answers by one rater. Sheets that come in together have no order, so neither is later."""
    first: dict[Hashable, tuple[Path, Hashable]] = {}
    for path, sheet in sheets.items():
        for label in (each for each in sheet.labels if each.judge):
            other, value = first.setdefault(rater_and_subject(label), (path, value_of(label)))
            if value != value_of(label):
                said = message("review.import.rivals", one=other, other=path, name=label.judge, id=label.id)
                raise InputError(said[plan.rules.language])


def _import_sheet(plan: Plan, store: Store, path: Path, sheet: FilledSheet, rater: str | None) -> list[Text]:
    """Save one sheet, so that no label or note is removed, replaced or doubled unasked."""
    setup = current_setup(plan, store)
    earlier = _by_rater([each.label for each in stored_labels(plan, plan.cases, store, setup)])
    is_named = all(label.judge for label in sheet.labels) and None not in sheet.cleared
    misspelt = dict(typos(Counter(label.judge or path.stem for label in sheet.labels), earlier))
    usual = {name_key(name): name for name in earlier}

    def name_of(written: str | None) -> str:
        return usual.setdefault(name_key(written or path.stem), written or path.stem)

    labels = [replace(label, judge=name_of(label.judge)) for label in sheet.labels]
    notes = {(name_of(name), id): written for (name, id), written in sheet.notes.items()}
    labels += [  # a row may bring a note to an answer that is saved already
        replace(label, judge=name, reason=note, flags=None)
        for name, own in earlier.items()
        for label in own.values()
        if (note := notes.get((name, label.id), {}).get(label.system))
    ]
    sheets: dict[str, _Given] = {name_of(name): {} for name in sheet.cleared}
    sheets |= _by_rater(labels)
    said = [typo_warning("rater", *pair) for pair in misspelt.items()]
    for name, given in sheets.items():
        other = misspelt.get(name)
        if other and _shared_count(given, earlier.get(other, {})):
            raise _unclear_rater(plan, path, message("review.import.typo", name=name, other=other), other)
        if (
            is_named
            and name not in earlier
            and (other := _rater_named_after_file(plan, store, path, given, earlier))
        ):
            if _differing_count(given, earlier[other]):
                said.append(_check_second_name(plan, path, name, other, given, earlier[other]))
            else:
                rename_rater(store, plan.name, other, name)
                earlier[name] = earlier.pop(other)
                said.append(message("review.import.renamed", old=other, name=name))
        own = earlier.get(name, {})
        fields = {each for by, asked in sheet.cleared.items() if name_of(by) == name for each in asked}
        cleared = sum(is_cleared(label, fields) for label in own.values())
        last = store.recall(_last_rater_key(plan, path))
        if not is_named and (doubt := _why_rater_is_unclear(name, given, cleared, earlier, last)):
            raise _unclear_rater(plan, path, *doubt)
        theirs = _with_earlier_notes([label for label in labels if label.judge == name], own)
        news = [label for label in theirs if label.kind != "rank" and _is_new(plan, label, own)]
        said += _import_summary(name, given, len(news), earlier, is_named=is_named)
        said += [message("review.import.cleared", name=name, count=cleared)] if cleared else []
        delete_cleared(plan, plan.cases, store, setup, name, fields)
        # A case's labels are saved together, since each holds all of its answers.
        changed = {label.id for label in news} | {field.id for field in fields}
        save_labels(store, plan.name, [label for label in theirs if label.id in changed])
    if len(sheets) == 1:
        store.remember(_last_rater_key(plan, path), *sheets)
    if rater and sheets and name_key(rater) not in map(name_key, sheets):
        said.append(message("review.import.rater_unused", rater=shlex.quote(rater)))
    if half_filled := sum(map(lacks_answers, sheet.labels)):
        said.append(message("review.import.half_filled", count=half_filled))
    stale = [message("review.import.stale", rows=sheet.stale)] if sheet.stale else []
    return [*(said or [message("review.import.nothing")]), *stale]


def _last_rater_key(plan: Plan, path: Path) -> str:
    """Name the note that holds the rater of the last file so named."""
    return f"sheet:{plan.name}:{_without_copy_marks(path.stem)}"


def _without_copy_marks(stem: str) -> str:
    return _COPY_MARKS.sub("", name_key(stem))


def _rater_named_after_file(
    plan: Plan, store: Store, path: Path, given: _Given, earlier: Mapping[str, _Given]
) -> str | None:
    """Return the rater of these cases who got their name from a file called as this one is."""
    names = (name for name in earlier if _without_copy_marks(name) == _without_copy_marks(path.stem))
    found = next((name for name in names if _shared_count(given, earlier[name])), None)
    return found if store.recall(_last_rater_key(plan, path)) else None


def _check_second_name(plan: Plan, path: Path, name: str, other: str, given: _Given, theirs: _Given) -> Text:
    """Warn that two names may be one person, or refuse a sheet so alike that they would count twice."""
    names = {"old": shlex.quote(other), "name": shlex.quote(name)}
    if _is_alike(given, theirs):
        raise InputError(message("review.import.nearly_the_same", path=path, **names)[plan.rules.language])
    return message("review.import.may_be_one", **names)


def _by_rater(labels: Sequence[Judgment]) -> dict[str, _Given]:
    spellings: dict[str, str] = {}
    raters: dict[str, dict[Hashable, Judgment]] = defaultdict(dict)
    for label in (label for label in labels if label.kind != "rank"):  # places count through their verdicts
        name = spellings.setdefault(name_key(label.judge or ""), label.judge or "")
        raters[name][subject_of(label)] = label
    return dict(raters)


def _with_earlier_notes(labels: Sequence[Judgment], own: _Given) -> list[Judgment]:
    """Keep each saved note whose cell is empty, since an empty cell says nothing."""

    def noted(label: Judgment) -> Hashable:
        return label.id, label.kind == "score" and label.system

    notes = {noted(label): label.reason for label in own.values() if label.reason}
    reasons = (label.reason or notes.get(noted(label)) for label in labels)
    return [
        replace(label, reason=None if asks_to_clear(reason or "") else reason)
        for label, reason in zip(labels, reasons, strict=True)
    ]


def _is_new(plan: Plan, label: Judgment, own: _Given) -> bool:
    """Say whether a label changes the saved one, or confirms it for the random sample or a new wording."""
    if (old := own.get(subject_of(label))) is None:
        return True
    wording = read_details(label.details).wording
    is_today = wording and not is_reworded(wording, plan.rules.criteria, label.kind, label.criterion)
    confirms = (label.sample, old.sample) == ("random", "routed") or (old.flags == "reworded" and is_today)
    return bool(confirms) or (value_of(label), label.reason) != (value_of(old), old.reason)


def _why_rater_is_unclear(
    name: str, given: _Given, cleared: int, earlier: Mapping[str, _Given], last: str | None
) -> tuple[Text, str] | None:
    """Say why a file's name may not be its rater's. `last` is the rater of the last file so named."""
    if differing := _differing_count(given, earlier.get(name, {})) + cleared:
        return message("review.import.would_replace", count=differing, name=name), name
    if given.keys() <= earlier.get(name, {}).keys():
        return None
    is_copy = bool(_COPY_MARKS.search(name_key(name)))
    for other, theirs in sorted(earlier.items(), key=lambda each: _differing_count(given, each[1])):
        is_like_theirs = is_copy or other == last or _is_alike(given, theirs)
        if other != name and _shared_count(given, theirs) and is_like_theirs:
            return message("review.import.may_be_a_copy", other=other), other
    return None


def _unclear_rater(plan: Plan, path: Path, problem: Text, other: str) -> InputError:
    said = message("review.import.unclear", path=path, problem=problem, rater=shlex.quote(other))
    return InputError(said[plan.rules.language])


def _import_summary(
    name: str, given: _Given, saved: int, earlier: Mapping[str, _Given], *, is_named: bool
) -> Iterator[Text]:
    own = earlier.get(name, {})
    yield message(f"review.import.{'saved' if is_named else 'saved_as_file'}", count=saved, name=name)
    if replaced := _differing_count(given, own):
        yield message("review.import.replaced", count=replaced, name=name)
    if same := len(given) - saved:
        yield message(f"review.import.{'same' if is_named else 'same_unnamed'}", count=same)
    for other, theirs in earlier.items():
        if given and not own and given.keys() <= theirs.keys() and not _differing_count(given, theirs):
            yield message("review.import.as_another", old=shlex.quote(other), name=shlex.quote(name))


def _is_alike(one: _Given, other: _Given) -> bool:
    return _shared_count(one, other) - _differing_count(one, other) >= _ALIKE * _shared_count(one, other)


def _shared_count(one: _Given, other: _Given) -> int:
    return len(one.keys() & other.keys())


def _differing_count(one: _Given, other: _Given) -> int:
    return sum(value_of(one[subject]) != value_of(other[subject]) for subject in one.keys() & other.keys())

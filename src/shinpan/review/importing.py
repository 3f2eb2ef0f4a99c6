"""Saving a filled sheet, so that no label is replaced or doubled unasked."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from shinpan.data.labels.staleness import subject_of
from shinpan.data.spellings import name_key, typo_warning, typos
from shinpan.details import read_details
from shinpan.errors import InputError
from shinpan.judgments import Judgment
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import current_setup
from shinpan.review.answers import value_of
from shinpan.review.saved import stored_labels
from shinpan.review.sheet import read_sheet
from shinpan.store.database import Store
from shinpan.store.saved_labels import save_labels

_COPY_MARKS = re.compile(r"^copy of |(?:[ _-]*(?:\(\d+\)|\bcopy(?: \d+)?|の?コピー(?: ?\d+)?))+$")
_ALIKE = 0.9  # two people seldom give the same answer this often

Given = Mapping[Hashable, Judgment]  # one rater's labels, by subject


def import_sheet(
    plan: Plan, store: Store, path: Path, rater: str | None, encoding: str | None = None
) -> list[str]:
    """Save a sheet's labels or none of them, and say what was done."""
    labels, stale = read_sheet(plan, path, rater, encoding)
    stored = [each.label for each in stored_labels(plan, plan.cases, store, current_setup(plan, store))]
    is_named = all(label.judge for label in labels)
    labels = [replace(label, judge=label.judge or path.stem) for label in labels]
    misspelt = list(
        typos(Counter(label.judge or "" for label in labels), {each.judge or "" for each in stored})
    )
    usual = {name: other for name, other in misspelt if name_key(name) == name_key(other)}
    sheets = _by_rater([replace(label, judge=usual.get(label.judge or "", label.judge)) for label in labels])
    earlier = _by_rater(stored)
    note = f"sheet:{plan.name}:{_COPY_MARKS.sub('', name_key(path.stem))}"

    said = [typo_warning("rater", *pair)[plan.rules.language] for pair in misspelt]
    for name, given in sheets.items():
        if (other := dict(misspelt).get(name)) and _shared(given, earlier.get(other, {})):
            problem = f"the rater '{name}' may be a typo for '{other}', who has labelled these cases"
            raise _unclear(path, problem, other)
        if not is_named:
            _refuse_unasked(path, name, given, earlier, store.recall(note))
        said += _account(name, given, earlier, is_named=is_named)
    if rater and sheets and name_key(rater) not in map(name_key, sheets):
        said.append(f"--rater {shlex.quote(rater)} was not used, because the sheet's rows name their rater.")
    save_labels(
        store,
        plan.name,
        [new for name, given in sheets.items() for new in _news(given, earlier.get(name, {}))],
    )
    if len(sheets) == 1:
        store.remember(note, *sheets)
    changed = (
        f"Left out answers in {stale} rows whose texts, scale or question have changed since the export."
    )
    return [*(said or ["Saved 0 labels."]), *([changed] if stale else [])]


def _by_rater(labels: Sequence[Judgment]) -> dict[str, Given]:
    spellings: dict[str, str] = {}
    raters: dict[str, dict[Hashable, Judgment]] = defaultdict(dict)
    for label in labels:
        raters[spellings.setdefault(name_key(label.judge or ""), label.judge or "")][subject_of(label)] = (
            label
        )
    return dict(raters)


def _refuse_unasked(
    path: Path, name: str, given: Given, earlier: Mapping[str, Given], last: str | None
) -> None:
    """A file's name is a weak sign of who filled it in. `last` is the rater of the last file so named."""
    if differing := _differing(given, earlier.get(name, {})):
        raise _unclear(
            path, f"it names no rater, and would replace {differing} labels of the rater '{name}'", name
        )
    if given.keys() <= earlier.get(name, {}).keys():
        return
    is_copy = bool(_COPY_MARKS.search(name_key(name)))
    for other, theirs in sorted(earlier.items(), key=lambda each: _differing(given, each[1])):
        shared = _shared(given, theirs)
        is_alike = shared - _differing(given, theirs) >= _ALIKE * shared
        if other != name and shared and (is_copy or is_alike or other == last):
            raise _unclear(
                path, f"it names no rater, and may be the sheet of the rater '{other}' again", other
            )


def _unclear(path: Path, problem: str, other: str) -> InputError:
    return InputError(
        f"{path}: {problem}. Nothing was saved. If it is that rater's, import it with "
        f"--rater {shlex.quote(other)}, which replaces their earlier answers. If it is another "
        "person's, give --rater their own name. A name in the `rater` column goes before --rater."
    )


def _account(name: str, given: Given, earlier: Mapping[str, Given], *, is_named: bool) -> Iterator[str]:
    own = earlier.get(name, {})
    replaced = _differing(given, own)
    same = _shared(given, own) - replaced
    yield f"Saved {len(given) - same} labels of the rater '{name}'" + (
        "." if is_named else ", named after the file."
    )
    if replaced:
        yield f"Of these, {replaced} replace earlier answers of '{name}'."
    if same:
        advice = "" if is_named else " If this is another person's sheet, name them with --rater."
        yield f"Another {same} were saved already.{advice}"
    for other, theirs in earlier.items():
        if not own and given.keys() <= theirs.keys() and not _differing(given, theirs):
            yield f"Every answer is the same as that of the rater '{other}'. The two count as two people."


def _news(given: Given, own: Given) -> Iterator[Judgment]:
    """A case's labels are saved together, since each holds all of its answers."""

    def said(label: Judgment) -> object:
        return value_of(label), label.sample, label.reason, read_details(label.details).answers

    changed = {
        new.id for subject, new in given.items() if subject not in own or said(own[subject]) != said(new)
    }
    return (label for label in given.values() if label.id in changed)


def _shared(one: Given, other: Given) -> int:
    return len(one.keys() & other.keys())


def _differing(one: Given, other: Given) -> int:
    return sum(value_of(one[subject]) != value_of(other[subject]) for subject in one.keys() & other.keys())

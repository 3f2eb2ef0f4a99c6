"""The labels in a store: reading and clearing them, and renaming or removing their raters."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from msgspec import Struct, structs

from shinpan.cases import Case
from shinpan.data.cells import name_key, typo_warning, typos
from shinpan.data.stale_labels import (
    CheckedLabel,
    CurrentSetup,
    current_labels,
    labelled_systems,
)
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import (
    CHOSEN_FLAG,
    SETTLED_FLAG,
    Judgment,
)
from shinpan.messages import message
from shinpan.runner.labels import Confirmed, LabelTies, labels_for
from shinpan.runner.plan import Plan
from shinpan.store import Store, delete_labels, load_labels, replace_labels, save_ties
from shinpan.suite.schema import Suite
from shinpan.text import Text
from shinpan.web.form import (
    FormField,
    ReviewItem,
)


def stored_labels(
    plan: Plan, cases: Sequence[Case], store: Store, setup: CurrentSetup, *, settled: bool = False
) -> list[CheckedLabel]:
    """Return the blind labels that are not stale. One given under other words is flagged `reworded`.

    With `settled`, those that settle a disagreement are among them, as the labels of the rater "".
    """
    labels = _all_labels(store, plan.name)
    current, _ = current_labels(labels, cases, plan.rules.baseline, replace(setup, from_store=True))
    ties = LabelTies(plan, store)
    return [
        structs.replace(each, label=structs.replace(each.label, flags="reworded"))
        if each.label.kind != "rank" and ties.is_reworded(each.label)
        else each
        for each in current
        if each.label.flags != CHOSEN_FLAG and (settled or each.label.flags != SETTLED_FLAG)
    ]


def _all_labels(store: Store, suite: str) -> list[Judgment]:
    return [Judgment(**row) for row in load_labels(store, suite).iter_rows(named=True)]


class EmptyField(Struct, frozen=True):
    """An answer that a rater has taken back."""

    id: str
    is_score: bool
    criterion: str
    system: str | None  # none for a preference, and for a checklist, whose outputs' labels are saved together


def empty_field(item: ReviewItem, field: FormField) -> EmptyField:
    kind, criterion = field.question
    system = None if field.side is None or field.kind == "item" else item.shown[field.side]
    return EmptyField(item.case.id, kind == "score", criterion, system)


def is_cleared(label: Judgment, fields: Collection[EmptyField]) -> bool:
    """Return whether any of the fields that gave the label is among these."""
    systems = (None, *labelled_systems(label))
    is_score = label.kind == "score"
    return any(EmptyField(label.id, is_score, label.criterion, each) in fields for each in systems)


def delete_cleared(
    plan: Plan,
    cases: Sequence[Case],
    store: Store,
    setup: CurrentSetup,
    rater: str,
    fields: Collection[EmptyField],
) -> None:
    """Delete the rater's labels of these fields, and each earlier answer that this uncovers."""
    with store.transaction():
        while fields and (
            found := {
                each.index
                for each in stored_labels(plan, cases, store, setup, settled=not rater)
                if name_key(each.label.judge or "") == name_key(rater) and is_cleared(each.label, fields)
            }
        ):
            delete_labels(store, plan.name, found)


def usual_spelling(rater: str, labels: Sequence[CheckedLabel]) -> str:
    """Return the name as the rater's labels spell it, such as `hana` for `Hana`."""
    names = (each.label.judge for each in labels)
    return next((name for name in names if name and name_key(name) == name_key(rater)), rater)


def rater_typos(names: Iterable[str], labels: Sequence[CheckedLabel]) -> list[Text]:
    """Warn of each name that is new, and close to that of a rater who has labels."""
    known = {each.label.judge for each in labels if each.label.judge}
    return [typo_warning("rater", *pair) for pair in typos(Counter(names), known)]


def rename_rater(store: Store, suite: str, old: str, new: str) -> Text:
    """Rename a rater. If `new` has labels too, the two become one, whose later answers stand."""
    if not (new := new.strip()):
        raise InputError("--rename-rater: the new name is empty. Give the old name, and then the new one.")
    with store.transaction():
        places = _rows_of_rater(store, suite, old)
        others = {name for name in raters_of(store, suite) if name_key(name) != name_key(old)}
        usual = next((name for name in others if name_key(name) == name_key(new)), None)
        labels = _all_labels(store, suite)
        for place in places:
            labels[place] = structs.replace(labels[place], judge=usual or new)
        replace_labels(store, suite, labels)
    return message(f"review.raters.{'merged' if usual else 'renamed'}", old=old, name=new)


def remove_rater(store: Store, suite: str, name: str) -> Text:
    with store.transaction():
        places = _rows_of_rater(store, suite, name)
        delete_labels(store, suite, places)
    return message("review.raters.removed", name=name, count=len(places))


def confirm_labels(suite: Suite, plan: Plan, store: Store, what: Confirmed) -> Text:
    """Take the user's word that the labels hold for today's wording, or for today's outputs."""
    with store.transaction():
        met = set(labels_for(suite, plan, store).new_ties)
        ties = labels_for(suite, plan, store, what).new_ties
        confirmed = {label for label, tie in ties if (label, tie) not in met}
        save_ties(store, plan.name, [(label, tie) for label, tie in ties if label in confirmed])
    return message(f"review.confirmed.{what if confirmed else 'nothing'}", count=len(confirmed))


def raters_of(store: Store, suite: str) -> list[str]:
    return load_labels(store, suite)["judge"].drop_nulls().unique().sort().to_list()


def _rows_of_rater(store: Store, suite: str, rater: str) -> list[int]:
    names = load_labels(store, suite)["judge"].fill_null("")
    if places := [place for place, name in enumerate(names) if name and name_key(name) == name_key(rater)]:
        return places
    known = raters_of(store, suite)
    hint = choices_hint(rater, known) if known else "Raters in the suite's `labels` are edited in that file."
    raise InputError(f"The store holds no labels of the rater '{rater}' for the suite '{suite}'. {hint}")

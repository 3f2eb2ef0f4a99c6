"""What a suite's owner may do to its labels: rename or remove a rater, and confirm labels after a change."""

from msgspec.structs import replace

from shinpan.data.spellings import name_key
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Judgment
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_ties import Confirmed
from shinpan.pipeline.resolve.suite_labels import labels_for
from shinpan.store.database import Store
from shinpan.store.saved_labels import delete_labels, load_labels, replace_labels, save_ties
from shinpan.suite.keys import Suite
from shinpan.text import Text


def rename_rater(store: Store, suite: str, old: str, new: str) -> Text:
    """Where `new` has labels too, the two become one rater, whose later answers stand."""
    if not (new := new.strip()):
        raise InputError("--rename-rater: the new name is empty. Give the old name, and then the new one.")
    with store.transaction():
        places = _places_of(store, suite, old)
        others = {name for name in raters_of(store, suite) if name_key(name) != name_key(old)}
        usual = next((name for name in others if name_key(name) == name_key(new)), None)
        labels = [Judgment(**row) for row in load_labels(store, suite).iter_rows(named=True)]
        for place in places:
            labels[place] = replace(labels[place], judge=usual or new)
        replace_labels(store, suite, labels)
    return message(f"review.raters.{'merged' if usual else 'renamed'}", old=old, name=new)


def remove_rater(store: Store, suite: str, name: str) -> Text:
    with store.transaction():
        places = _places_of(store, suite, name)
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


def _places_of(store: Store, suite: str, rater: str) -> list[int]:
    names = load_labels(store, suite)["judge"].fill_null("")
    if places := [place for place, name in enumerate(names) if name_key(name) == name_key(rater)]:
        return places
    known = raters_of(store, suite)
    hint = choices_hint(rater, known) if known else "Raters in the suite's `labels` are edited in that file."
    raise InputError(f"The store holds no labels of the rater '{rater}' for the suite '{suite}'. {hint}")

"""Answers that a rater has taken back."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from shinpan.cases import Case
from shinpan.data.labels.rater_view import labelled_systems
from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.data.spellings import name_key
from shinpan.judgments import Judgment
from shinpan.pipeline.plan import Plan
from shinpan.review.form import FormField
from shinpan.review.queue import ReviewItem
from shinpan.review.saved import stored_labels
from shinpan.store.database import Store
from shinpan.store.saved_labels import delete_labels


class EmptyField(Struct, frozen=True):
    id: str
    is_score: bool
    criterion: str
    system: str | None  # none for a preference, which is about both


def empty_field(item: ReviewItem, field: FormField) -> EmptyField:
    kind, criterion = field.question
    return EmptyField(
        item.case.id, kind == "score", criterion, None if field.side is None else item.shown[field.side]
    )


def is_cleared(label: Judgment, fields: Collection[EmptyField]) -> bool:
    """Whether any one of the fields that gave the label is among these."""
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
    """Deleting a label can uncover the rater's earlier answer to the same question, which goes too."""
    with store.transaction():
        while fields and (
            found := {
                each.index
                for each in stored_labels(plan, cases, store, setup)
                if name_key(each.label.judge or "") == name_key(rater) and is_cleared(each.label, fields)
            }
        ):
            delete_labels(store, plan.name, found)

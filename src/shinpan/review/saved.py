"""What the store already holds of each rater, as it stands today."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from shinpan.cases import Case
from shinpan.data.labels.rater_view import answer_key, labelled_systems, places_in
from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.data.labels.staleness import CheckedLabel, current_labels
from shinpan.data.spellings import name_key, typo_warning, typos
from shinpan.judgments import Judgment
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_ties import LabelTies
from shinpan.review.answer_text import written_errors
from shinpan.review.answers import Answers
from shinpan.review.form import fields_for, note_key
from shinpan.review.queue import ReviewItem
from shinpan.store.database import Store
from shinpan.store.saved_labels import load_labels
from shinpan.text import Text

Saved = Mapping[tuple[str, str], Answers]  # by Item.ticket, and by sample or as `reworded`
_PLACES = ("reworded", "routed", "random")


def stored_labels(plan: Plan, cases: Sequence[Case], store: Store, setup: CurrentSetup) -> list[CheckedLabel]:
    """Return those that are not stale. One that was given under other words is flagged `reworded`."""
    labels = [Judgment(**row) for row in load_labels(store, plan.name).iter_rows(named=True)]
    current, _ = current_labels(labels, cases, plan.rules.baseline, replace(setup, from_store=True))
    ties = LabelTies(plan, store)
    return [
        structs.replace(each, label=structs.replace(each.label, flags="reworded"))
        if each.label.kind != "rank" and ties.is_reworded(each.label)
        else each
        for each in current
    ]


def saved_answers(labels: Sequence[CheckedLabel], queue: Sequence[ReviewItem], rater: str) -> Saved:
    """A rater's answers, on the sides where their outputs are now.

    Where one output has changed, the whole case is asked again: one filled side would give the other away.
    """
    items = {item.case.id: item for item in queue}
    saved: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    # A ranking's places go with its verdicts.
    flagged = (each.label for each in labels if each.label.flags)
    reworded = {(label.id, label.judge, label.criterion) for label in flagged}
    for each in labels:
        label, item = each.label, items.get(each.label.id)
        if (
            item
            and each.details.answers
            and name_key(label.judge or "") == name_key(rater)
            and set(each.shown) == set(item.shown)
        ):
            is_reworded = (label.id, label.judge, label.criterion) in reworded and label.kind == "rank"
            place = "reworded" if label.flags or is_reworded else label.sample or "routed"
            saved[item.ticket, place] |= _answers(each, item) | _note(label, item)
    return dict(saved)


def answers_to(item: ReviewItem, saved: Saved, places: Sequence[str] = _PLACES) -> Answers:
    return {key: answer for place in places for key, answer in saved.get((item.ticket, place), {}).items()}


def standing_answers(item: ReviewItem, saved: Saved) -> Answers:
    """An answer must be given again if its question was reworded, or its routed case is now in the sample."""
    return answers_to(item, saved, ["random"] if item.sample == "random" else ["routed", "random"])


def is_finished(plan: Plan, item: ReviewItem, saved: Saved) -> bool:
    answers = standing_answers(item, saved)
    return bool(answers) and all(field.key in answers for field in fields_for(plan, len(item.shown)))


def usual_spelling(rater: str, labels: Sequence[CheckedLabel]) -> str:
    """`Hana` is the `hana` who has labels."""
    names = (each.label.judge for each in labels)
    return next((name for name in names if name and name_key(name) == name_key(rater)), rater)


def rater_typos(names: Iterable[str], labels: Sequence[CheckedLabel]) -> list[Text]:
    """For names that are new, and close to that of a rater who has labels."""
    known = {each.label.judge for each in labels if each.label.judge}
    return [typo_warning("rater", *pair) for pair in typos(Counter(names), known)]


def _note(label: Judgment, item: ReviewItem) -> dict[str, str]:
    side = item.shown.index(label.system) if label.kind == "score" and label.system else None
    return {note_key(side): label.reason} if label.reason else {}


def _answers(each: CheckedLabel, item: ReviewItem) -> dict[str, str]:
    label, details = each.label, each.details
    moves = dict(zip(details.sides, map(item.shown.index, labelled_systems(label)), strict=True))
    if label.kind != "verdict":
        (side,) = moves.values()
        answer = f"{label.score:.15g}" if details.errors is None else written_errors(details.errors)
        return {answer_key("place" if label.kind == "rank" else "score", label.criterion, side): answer}
    if len(item.shown) == 2:
        winner = {"a": label.system_a, "b": label.system_b}.get(label.winner or "")
        answer = "tie" if winner is None else "AB"[item.shown.index(winner)]
        return {answer_key("preference", label.criterion, None): answer}
    places = places_in(details, label.criterion)
    return {
        answer_key("place", label.criterion, moves[side]): f"{places[side]:g}"
        for side in moves
        if side in places
    }

"""Raters' answers as labels, and the page on which they are given."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from string import ascii_uppercase

from msgspec import Struct, structs

from shinpan.cases import Case, label_hash
from shinpan.data.cells import name_key, number_in, typo_warning, typos
from shinpan.data.stale_labels import (
    PLACES_BY_PREFERENCE,
    CheckedLabel,
    CurrentSetup,
    answer_key,
    current_labels,
    labelled_systems,
    places_in,
    seen_of,
    winner_of,
)
from shinpan.data.transcripts import turns_in
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Details, Judgment, Kind, ListedError, read_details
from shinpan.messages import criterion_title, message
from shinpan.methods.errors import issue_types, locate_errors, quotable_texts, score_errors
from shinpan.methods.registry import method_of
from shinpan.reports.html import render_page
from shinpan.reports.words import Words
from shinpan.runner.labels import Confirmed, LabelTies, labels_for, questions_of
from shinpan.runner.plan import Plan
from shinpan.store import Store, delete_labels, load_labels, replace_labels, save_ties
from shinpan.suite.schema import Suite
from shinpan.text import Language, Text, in_language
from shinpan.web.form import (
    FormField,
    ReviewItem,
    Ticket,
    WrongAnswer,
    fields_for,
    guidance_for,
    note_key,
    note_key_of,
    question_lines,
    read_choice,
    read_errors,
    read_number,
    ticket_for,
    worded_for,
    written_errors,
)

# From a rater's answers, given by side, to labels in the systems' own terms.

Answers = Mapping[str, str]  # by FormField.key


class WrongAnswers(InputError):
    def __init__(self, problems: Mapping[str, Text], language: Language) -> None:
        super().__init__("\n".join(problem[language] for problem in problems.values()))
        self.problems = problems  # by FormField.key


def labels_from(
    plan: Plan, item: ReviewItem, ticket: Ticket, answers: Answers, rater: str | None
) -> list[Judgment]:
    """Labels for the fields that have an answer. Each records what the rater saw, was asked and answered."""
    fields = [field for field in fields_for(plan, len(item.shown)) if answers.get(field.key, "").strip()]
    given = {field.key: answers[field.key].strip() for field in fields}
    labels, problems = [], {}
    places: dict[tuple[Kind, str], dict[int, float]] = {}
    for field in fields:
        try:
            if field.kind in ("score", "errors"):
                label = _score_label(plan, item, field, given)
                labels.append(structs.replace(label, reason=_note(answers, field.side)))
            else:
                places.setdefault(field.question, {}).update(_places(item, field, given[field.key]))
        except WrongAnswer as wrong:
            problems[field.key] = wrong.problem
    if problems:
        raise WrongAnswers(problems, plan.rules.language)
    for question, placed in places.items():
        ranks = _rank_labels(plan, item, question[1], placed, given) if len(item.shown) > 2 else ()
        compared = [*ranks, *_verdict_labels(plan, item, question, placed, given)]
        labels += [structs.replace(label, reason=_note(answers, None)) for label in compared]
    return [
        structs.replace(_with_wording(label, ticket), judge=rater, sample=item.sample) for label in labels
    ]


def _with_wording(label: Judgment, ticket: Ticket) -> Judgment:
    """The question may have been reworded since the page or the sheet went out."""
    wording = ticket.wording(("score" if label.kind == "score" else "verdict", label.criterion))
    return structs.replace(
        label, details=structs.replace(read_details(label.details), wording=wording).as_cell()
    )


def value_of(label: Judgment) -> Hashable:
    """Equal for two labels of one subject that say the same."""
    if label.kind == "verdict":
        return {"a": label.system_a, "b": label.system_b}.get(label.winner or "")
    if (errors := read_details(label.details).errors) is None:
        return label.score
    return tuple(sorted((error.span, error.issue_type, error.severity) for error in errors))


def _note(answers: Answers, side: int | None) -> str | None:
    return answers.get(note_key(side), "").strip() or None


def _blank(
    plan: Plan,
    item: ReviewItem,
    question: tuple[Kind, str],
    sides: Sequence[int],
    given: Answers,
    errors: tuple[ListedError, ...] | None = None,
    places: Mapping[int, float] | None = None,
) -> Judgment:
    details = Details(
        ticket=item.ticket,
        answers=dict(given),
        errors=errors,
        seen=seen_of(item.case, item.shown),
        sides=tuple(sides),
        asked=questions_of(plan.judging)[question],
        places={item.shown[side]: place for side, place in (places or {}).items()},
    ).as_cell()
    hash = label_hash(item.case, *(item.shown[side] for side in sides))
    return Judgment(id=item.case.id, kind=question[0], criterion=question[1], hash=hash, details=details)


def _score_label(plan: Plan, item: ReviewItem, field: FormField, given: Answers) -> Judgment:
    side = field.side or 0
    system = item.shown[side]
    low, high = field.criterion.scale
    errors = None
    if field.kind == "errors":
        output = item.case.outputs[system].text
        listed = read_errors(given[field.key], plan.judging.errors, quotable_texts(item.case, system))
        errors = tuple(locate_errors(listed, item.case, system))
        score = score_errors(errors, output, plan.judging.errors.severity_weights)
    else:
        score = read_number(given[field.key], low, high, whole=method_of(field.criterion).scores_by_rubric)
    label = _blank(plan, item, field.question, [side], given, errors)
    return structs.replace(label, system=system, score=score, scale_min=low, scale_max=high)


def _places(item: ReviewItem, field: FormField, answer: str) -> dict[int, float]:
    if field.side is not None:
        return {field.side: read_number(answer, 1, len(item.shown), whole=True)}
    return dict(enumerate(PLACES_BY_PREFERENCE[read_choice(answer, field.choices, "name")]))


def _verdict_labels(
    plan: Plan, item: ReviewItem, question: tuple[Kind, str], places: Mapping[int, float], given: Answers
) -> Iterator[Judgment]:
    baseline = plan.rules.baseline or min(item.shown)
    sides = {item.shown[side]: side for side in places}
    for system in sorted(sides.keys() - {baseline}) if baseline in sides else ():
        pair = sides[baseline], sides[system]
        winner = winner_of(*(places[side] for side in pair))
        label = _blank(plan, item, question, pair, given, places=places if len(item.shown) > 2 else None)
        yield structs.replace(label, system_a=baseline, system_b=system, winner=winner)


def _rank_labels(
    plan: Plan, item: ReviewItem, criterion: str, places: Mapping[int, float], given: Answers
) -> Iterator[Judgment]:
    """Each place is kept under its system, even one that gives no verdict until the baseline has its own."""
    for side, place in places.items():
        label = _blank(plan, item, ("rank", criterion), [side], given)
        yield structs.replace(label, system=item.shown[side], score=place)


# What the store already holds of each rater, as it stands today.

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
            saved[item.ticket, place] |= _answers(each, item) | _saved_note(label, item)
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


def _saved_note(label: Judgment, item: ReviewItem) -> dict[str, str]:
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


# Answers that a rater has taken back.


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


# What a suite's owner may do to its labels: rename or remove a rater, and confirm labels after a change.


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
            labels[place] = structs.replace(labels[place], judge=usual or new)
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


# A case's texts in a sheet, and knowing them again after a spreadsheet has saved them.

_SHORTEST_CUT = 255  # old spreadsheet formats keep so many characters of a cell
_UNSEEN = re.compile(r"_x[0-9A-F]{4}_|[\s\x00-\x1f\x7f\u200b\ufeff]")
_NOT_PLAIN = re.compile(r"[^0-9a-z]")
_CJK = re.compile("[ぁ-ゖァ-ヺ一-鿿]")
_MONTH = r"(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*+"
_NUMBER_OR_DATE = re.compile(rf"(?=.*\d)(?:[\W\d年月日時分秒]|{_MONTH}|[ap]m|[et])+")
_LONGEST_NUMBER = 40


def texts_of(item: ReviewItem) -> dict[str, str]:
    case = item.case
    shared = {"context": "\n\n".join(case.context), "reference": case.reference, "guide": case.guide}
    texts = {"id": case.id, "input": case.input} | {name: text for name, text in shared.items() if text}
    for side, system in zip(ascii_uppercase, item.shown, strict=False):
        texts[f"output {side}"] = case.outputs[system].text
        if (passages := case.outputs[system].passages) is not None:
            texts[f"context {side}"] = "\n\n".join(passages)
    return texts


def plain(text: str) -> str:
    """Without what any saving may change: spacing, width, case, a formula's escape, a number's zeros."""
    text = _UNSEEN.sub("", unicodedata.normalize("NFKC", text)).casefold().lstrip("'")
    number = number_in(text) if len(text) <= _LONGEST_NUMBER else None
    return text if number is None else repr(number)


def may_have_become(text: str, cell: str) -> bool:
    """Whether a spreadsheet can have made `cell` of `text`, by cutting, converting or re-encoding it."""
    # A sign such as ² or ™ reads as plain letters, and yet a narrower encoding may have lost it.
    as_lost = "".join(map(_lost_if_a_sign, text))
    return any(_has_become(plain(each), cell) for each in {text, as_lost})


def _lost_if_a_sign(char: str) -> str:
    usual = unicodedata.normalize("NFKC", char)
    return char if usual == char or not _NOT_PLAIN.sub("", usual.lower()) else "\ufffd" * len(usual)


def _has_become(own: str, cell: str) -> bool:
    saved = plain(cell)
    if len(cell) >= _SHORTEST_CUT and len(saved) < len(own) and _is_recoded(own[: len(saved)], saved):
        return True
    was_run = own.startswith(("=", "+", "-", "@")) and (saved.startswith(("#", "err:")) or _is_number(saved))
    return was_run or (_is_number(own) and _is_number(saved)) or _is_recoded(own, saved)


def _is_number(text: str) -> bool:
    return len(text) <= _LONGEST_NUMBER and bool(_NUMBER_OR_DATE.fullmatch(text))


def _is_recoded(own: str, saved: str) -> bool:
    """A narrower encoding keeps plain letters, and makes question marks or look-alikes of others."""
    if [*filter(str.isalnum, own)] == [*filter(str.isalnum, saved)] and not own.isascii():
        return True
    letters, kept = _NOT_PLAIN.sub("", own), _NOT_PLAIN.sub("", saved)
    others = len(own) - len(own.encode("ascii", "ignore"))
    is_lossy = others > 0 and (others < len(letters) or "?" in saved or "\ufffd" in saved)
    # Kanji and kana may be lost, but never turn into others.
    is_another = bool(_CJK.search(own)) and not _is_within(_CJK.findall(saved), own)
    return own == saved or (
        is_lossy and not is_another and len(kept) - len(letters) <= others and _is_within(letters, kept)
    )


def _is_within(chars: Iterable[str], text: str) -> bool:
    """Whether the text holds these characters in this order."""
    rest = iter(text)
    return all(char in rest for char in chars)


# The labelling page.


def words_for(plan: Plan) -> Words:
    titles = {each.name: criterion_title(each.name, each.method) for each in plan.judging.criteria}
    return Words(plan.rules.language, titles)


def rater_page(plan: Plan) -> str:
    return _render(plan, rater=None, item=None)


def item_page(
    plan: Plan,
    queue: Sequence[ReviewItem],
    saved: Saved,
    rater: str,
    place: int,
    notices: Sequence[Text],
    *,
    has_report: bool,
) -> str:
    """The item at `place`; or past the last, the closing page."""
    finished = [is_finished(plan, item, saved) for item in queue]
    item = queue[place] if place < len(queue) else None
    fields = fields_for(plan, len(item.shown)) if item else []
    say, asked = words_for(plan), worded_for(plan, item.case) if item else plan
    return _render(
        plan,
        rater=rater,
        item=item,
        notices=in_language(notices, plan.rules.language),
        number=min(place, len(queue)) + 1,
        finished=finished,
        has_report=has_report,
        ticket=item and ticket_for(plan, item),
        texts=item and texts_of(item),
        is_chat=item and bool(turns_in(item.case.input)),
        answers=item and answers_to(item, saved),
        fields=fields,
        questions={field.key: question_lines(asked, field, say) for field in fields},
        guidance=guidance_for(asked, fields, say),
    )


def _render(plan: Plan, **content: object) -> str:
    scripts = ["elements.js", "marks.js", "review_saving.js", "review_errors.js", "review.js"]
    return render_page(
        "review.html",
        words_for(plan),
        scripts=scripts if content["item"] else (),
        styles=["review.css"],
        served=True,
        plan=plan,
        sides=ascii_uppercase,
        severities=plan.judging.errors.severity_weights,
        issue_types=issue_types(plan.judging.errors),
        note_key=note_key,
        note_key_of=note_key_of,
        **content,
    )

"""Turning raters' answers into labels and back."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import cache

from msgspec import structs

from shinpan.calls import MISSING_ITEMS
from shinpan.cases import label_hash
from shinpan.data.cells import name_key, number_in
from shinpan.data.stale_labels import (
    PLACES_BY_PREFERENCE,
    CheckedLabel,
    answer_key,
    labelled_systems,
    places_in,
    seen_of,
    winner_of,
)
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import (
    UNSURE_CAUSE,
    Details,
    Judgment,
    Kind,
    ListedError,
    read_details,
)
from shinpan.messages import message
from shinpan.methods.errors import issue_types, locate_errors, quotable_texts, score_errors
from shinpan.methods.items import score_of, with_checks_answered
from shinpan.methods.registry import items_of, method_of
from shinpan.reports.words import Words
from shinpan.runner.labels import hash_of_items, questions_of
from shinpan.runner.plan import Plan
from shinpan.suite.schema import ErrorSettings
from shinpan.text import Language, Text, fold, short
from shinpan.web.form import (
    NO,
    YES,
    FormField,
    ReviewItem,
    Sample,
    Ticket,
    fields_for,
    fields_of,
    item_key,
    note_key,
)

Answers = Mapping[str, str]  # by FormField.key
Saved = Mapping[tuple[str, str], Answers]  # by ReviewItem.ticket, and by sample or as `reworded`
_Places = dict[int, float | None]  # by side, with None where the rater is unsure

UNSURE = "unsure"  # the answer of a rater who cannot tell. Its label has no value

_KINDS_OF_ANSWER = ("reworded", "routed", "random")  # each overrides those before it
_ITEM_ANSWERS = {
    **dict.fromkeys((YES, "y", "true", "1", "1.0", "はい", "○", "〇", "◯"), YES),
    **dict.fromkeys((NO, "n", "false", "0", "0.0", "いいえ", "×", "✕"), NO),
}
_PLACE = re.compile(r"[@＠](\w{1,9}) ?[:：] ?(\d{1,9}) ?[-－−‐–—ー~～〜] ?(\d{1,9})\s*$")
_NO_ERRORS = re.compile(
    r"(?:none|0|no (?:errors?|issues?|problems?)|(?:特に)?(?:(?:問題|誤り|間違い|エラー|指摘|該当)は?)?"
    r"(?:なし|無し|ナシ|ありません))[.。]?"
)


class WrongAnswers(InputError):
    def __init__(self, problems: Mapping[str, Text], language: Language) -> None:
        super().__init__("\n".join(problem[language] for problem in problems.values()))
        self.problems = problems  # by FormField.key


class _WrongAnswer(Exception):
    def __init__(self, problem: Text) -> None:
        super().__init__(problem.en)
        self.problem = problem


def labels_from(
    plan: Plan, item: ReviewItem, ticket: Ticket, answers: Answers, rater: str | None
) -> list[Judgment]:
    """Return labels for the fields that are filled. Each records what the rater saw, was asked and said."""
    fields = [field for field in fields_of(plan, item) if answers.get(field.key, "").strip()]
    given = {field.key: answers[field.key].strip() for field in fields}
    labels, problems = [], {}
    places: dict[tuple[Kind, str], _Places] = {}
    for field in fields:
        try:
            if field.kind == "item":
                given[field.key] = _read_item_answer(given[field.key])
            elif field.kind in ("score", "errors"):
                label = _score_label(plan, item, field, given)
                labels.append(structs.replace(label, reason=_note(answers, field.side)))
            else:
                places.setdefault(field.question, {}).update(_places(item, field, given[field.key]))
        except _WrongAnswer as wrong:
            problems[field.key] = wrong.problem
    if problems:
        raise WrongAnswers(problems, plan.rules.language)
    # Once a checklist is begun, each output has a label, so that the gate sees one that was left out.
    begun = {field.question for field in fields if field.kind == "item"}
    for field in (each for each in fields_for(plan, len(item.shown)) if each.question in begun):
        labels.append(
            structs.replace(_items_label(plan, item, field, given), reason=_note(answers, field.side))
        )
    for question, placed in places.items():
        ranks = _rank_labels(plan, item, question[1], placed, given) if len(item.shown) > 2 else ()
        compared = [*ranks, *_verdict_labels(plan, item, question, placed, given)]
        labels += [structs.replace(label, reason=_note(answers, None)) for label in compared]
    return [_signed(label, ticket, rater, item.sample) for label in labels]


def _signed(label: Judgment, ticket: Ticket, rater: str | None, sample: Sample) -> Judgment:
    """Add the rater, and the words that they were asked in, which may have changed since."""
    wording = ticket.wording(("score" if label.kind == "score" else "verdict", label.criterion))
    details = structs.replace(read_details(label.details), wording=wording)
    lacking = MISSING_ITEMS if details.items else UNSURE_CAUSE
    cause = lacking if label.score is None and label.winner is None else None
    return structs.replace(label, details=details.as_cell(), judge=rater, sample=sample, cause=cause)


def _note(answers: Answers, side: int | None) -> str | None:
    return answers.get(note_key(side), "").strip() or None


def _blank_label(
    plan: Plan,
    item: ReviewItem,
    question: tuple[Kind, str],
    sides: Sequence[int],
    given: Answers,
    errors: tuple[ListedError, ...] | None = None,
    places: _Places | None = None,
) -> Judgment:
    details = Details(
        ticket=item.ticket,
        answers=dict(given),
        errors=errors,
        seen=seen_of(item.case, item.shown),
        sides=tuple(sides),
        asked=questions_of(plan.judging)[question],
        places={item.shown[side]: place for side, place in (places or {}).items() if place},
    ).as_cell()
    hash = label_hash(item.case, *(item.shown[side] for side in sides))
    return Judgment(id=item.case.id, kind=question[0], criterion=question[1], hash=hash, details=details)


def _score_label(plan: Plan, item: ReviewItem, field: FormField, given: Answers) -> Judgment:
    side = field.side or 0
    system = item.shown[side]
    low, high = field.criterion.scale
    errors = None
    if says_unsure(given[field.key]):
        score = None
    elif field.kind == "errors":
        output = item.case.outputs[system].own_text
        errors = tuple(listed_errors(plan, item, field, given[field.key]))
        score = score_errors(errors, output, plan.judging.errors.severity_weights)
    else:
        score = _read_number(given[field.key], low, high, whole=method_of(field.criterion).scores_by_rubric)
    label = _blank_label(plan, item, field.question, [side], given, errors)
    return structs.replace(label, system=system, score=score, scale_min=low, scale_max=high)


def _items_label(plan: Plan, item: ReviewItem, field: FormField, given: Answers) -> Judgment:
    """Make one label of the answers to an output's items. It has a score once each is a yes or a no."""
    system, (low, high) = item.shown[field.side or 0], field.criterion.scale
    output = item.case.outputs[system]
    items = list(with_checks_answered(items_of(field.criterion, item.case), output, plan.judging.language))
    for number, place in enumerate([place for place, each in enumerate(items) if not each.check], 1):
        answer = given.get(item_key(field.label_key, number))
        items[place] = structs.replace(items[place], met=answer == YES if answer in (YES, NO) else None)
    label, hash = _blank_label(plan, item, field.question, [field.side or 0], given), hash_of_items(items)
    details = read_details(label.details)
    # Answers hold under other points. Those to other texts are stored beside these, and replace none.
    asked = {name: terms for name, terms in details.asked.items() if name != "items"} | {"checklist": [hash]}
    cell = structs.replace(details, items=tuple(items), checklist=hash, asked=asked).as_cell()
    score = score_of(items, is_empty=not output.length)
    return structs.replace(label, system=system, score=score, scale_min=low, scale_max=high, details=cell)


def item_answer_in(cell: str) -> str | None:
    return UNSURE if says_unsure(cell) else _ITEM_ANSWERS.get(_folded(cell))


def _read_item_answer(answer: str) -> str:
    if (meant := item_answer_in(answer)) is None:
        raise _WrongAnswer(message("review.answer.not_yes_or_no", answer=short(answer)))
    return meant


def _answers_to_items(label: Judgment, details: Details) -> dict[int, str]:
    """Return a label's answers by number. Its items alone do not tell unsure from unanswered."""
    key = answer_key("item", label.criterion, details.sides[0])
    numbers = range(1, len(details.items or ()) + 1)
    return {number: answer for number in numbers if (answer := details.answers.get(item_key(key, number)))}


def answers_no_item(label: Judgment) -> bool:
    details = read_details(label.details)
    return bool(details.items) and not _answers_to_items(label, details)


def lacks_answers(label: Judgment) -> bool:
    details = read_details(label.details)
    asked = sum(not each.check for each in details.items or ())
    return len(_answers_to_items(label, details)) < asked


def agreed_items(fields: Sequence[FormField], answers: Collection[Answers]) -> dict[str, str]:
    """Return the items' answers that need no settling. One rater's doubt needs none if another had none."""
    items = [field for field in fields if field.item]
    lacking = [{field.question for field in items if own.get(field.key) not in (YES, NO)} for own in answers]
    agreed = {}
    for field in items:
        given = {own[field.key] for own in answers if field.key in own}
        if any(field.question not in own for own in lacking):
            given.discard(UNSURE)
        if given in ({YES}, {NO}):
            agreed[field.key] = given.pop()
    return agreed


def _places(item: ReviewItem, field: FormField, answer: str) -> _Places:
    if says_unsure(answer):
        return dict.fromkeys((0, 1) if field.side is None else (field.side,))
    if field.side is not None:
        return {field.side: _read_number(answer, 1, len(item.shown), whole=True)}
    return dict(enumerate(PLACES_BY_PREFERENCE[_read_choice(answer, field.choices, "name")]))


def _verdict_labels(
    plan: Plan, item: ReviewItem, question: tuple[Kind, str], places: _Places, given: Answers
) -> Iterator[Judgment]:
    baseline = plan.rules.baseline or min(item.shown)
    sides = {item.shown[side]: side for side in places}
    for system in sorted(sides.keys() - {baseline}) if baseline in sides else ():
        pair = sides[baseline], sides[system]
        first, second = (places[side] for side in pair)
        winner = winner_of(first, second) if first and second else None
        label = _blank_label(
            plan, item, question, pair, given, places=places if len(item.shown) > 2 else None
        )
        yield structs.replace(label, system_a=baseline, system_b=system, winner=winner)


def _rank_labels(
    plan: Plan, item: ReviewItem, criterion: str, places: _Places, given: Answers
) -> Iterator[Judgment]:
    """Yield each system's place, even one that gives no verdict until the baseline has a place too."""
    for side, place in places.items():
        label = _blank_label(plan, item, ("rank", criterion), [side], given)
        yield structs.replace(label, system=item.shown[side], score=place)


def _read_number(answer: str, low: int, high: int, *, whole: bool) -> float:
    number, values = number_in(answer), {"answer": short(answer), "low": low, "high": high}
    if number is None or not low <= number <= high:
        raise _WrongAnswer(message("review.answer.not_a_number", **values))
    if whole and not number.is_integer():
        raise _WrongAnswer(message("review.answer.not_whole", **values))
    return number


def _read_choice(answer: str, names: Collection[str], section: str) -> str:
    """Return the name that was meant, in any letter case or width, and in any of a page's words for it."""
    for name in names:
        if _folded(answer) in _spellings(name, section):
            return name
    choices = "、".join(Words("ja").name(section, name) for name in names)
    hint = choices_hint(answer.strip(), names)
    raise _WrongAnswer(
        message("review.answer.not_a_choice", answer=short(answer.strip()), hint=hint, choices=choices)
    )


def asks_to_clear(cell: str) -> bool:
    """Return whether a cell asks to remove a saved answer or note. An empty cell says nothing."""
    return _folded(cell) in ("[clear]", "[消去]", "【消去】")


def says_unsure(cell: str) -> bool:
    return _folded(cell) in _words_for_unsure()


@cache
def _words_for_unsure() -> set[str]:
    return {UNSURE, *(_folded(say("review.unsure")) for say in (Words("en"), Words("ja")))}


def is_word_of_ours(cell: str) -> bool:
    return (
        _folded(cell) in {"a", "b", *_spellings("tie", "name")} or _says_no_errors(cell) or says_unsure(cell)
    )


def _read_errors(answer: str, settings: ErrorSettings, texts: Mapping[str, str]) -> list[ListedError]:
    """Read an error from each line. A place such as `@output:3-5` counts if it holds the quoted words."""
    errors = []
    for line in (line for line in answer.splitlines() if line.strip() and not _says_no_errors(line)):
        parts = re.split("[|｜]", line, maxsplit=2)
        if len(parts) < 3:
            raise _WrongAnswer(message("review.answer.not_an_error", line=short(line)))
        severity = _read_choice(parts[0], settings.severity_weights, "severity")
        issue_type = _read_choice(parts[1], issue_types(settings), "issue_type")
        error = ListedError(issue_type, "", severity, parts[2].strip(), "")
        if (place := _PLACE.search(parts[2])) and (name := _folded(place[1])) in texts:
            error = structs.replace(error, span=parts[2][: place.start()].strip())
            start, end = int(place[2]), int(place[3])
            if error.span and fold(texts[name][start:end]) == fold(error.span):
                error = structs.replace(error, found_in=name, start=start, end=end)
        errors.append(error)
    return errors


def listed_errors(plan: Plan, item: ReviewItem, field: FormField, answer: str) -> list[ListedError]:
    """Return the errors that an answer lists, each with its place if its words have one."""
    system = item.shown[field.side or 0]
    listed = _read_errors(answer, plan.judging.errors, quotable_texts(item.case, system))
    return locate_errors(listed, item.case, system)


def _written_errors(errors: Sequence[ListedError]) -> str:
    """Write the errors so that `_read_errors` reads them back."""
    lines = (
        f"{each.severity} | {each.issue_type} | {each.span}"
        + (f" @{each.found_in}:{each.start}-{each.end}" if each.found_in else "")
        for each in errors
    )
    return "\n".join(lines) or "none"


def _spellings(name: str, section: str) -> set[str]:
    words = (Words("en"), Words("ja"))
    on_the_page = (say("review.tie") if name == "tie" else say.name(section, name) for say in words)
    return set(map(_folded, [name, Words("ja").name(section, name), *on_the_page]))


def _says_no_errors(line: str) -> bool:
    return bool(_NO_ERRORS.fullmatch(_folded(line)))


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def saved_answers(labels: Sequence[CheckedLabel], queue: Sequence[ReviewItem], rater: str) -> Saved:
    """Return a rater's answers, on the sides where their outputs are now.

    Where one output has changed, the whole case is asked again: one filled side would give the other away.
    """
    items = {item.case.id: item for item in queue}
    saved: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    # A ranking's places go with its verdicts.
    flagged = (each.label for each in labels if each.label.flags == "reworded")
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
            kind = "reworded" if label.flags == "reworded" or is_reworded else label.sample or "routed"
            saved[item.ticket, kind] |= _answers_in(each, item) | _saved_note(label, item)
    return dict(saved)


def answers_to(item: ReviewItem, saved: Saved, kinds: Sequence[str] = _KINDS_OF_ANSWER) -> Answers:
    return {key: answer for kind in kinds for key, answer in saved.get((item.ticket, kind), {}).items()}


def standing_answers(item: ReviewItem, saved: Saved) -> Answers:
    """Leave out answers to a question since reworded, and to a routed case that is now in the sample."""
    return answers_to(item, saved, ["random"] if item.sample == "random" else ["routed", "random"])


def is_finished(plan: Plan, item: ReviewItem, saved: Saved) -> bool:
    answers = standing_answers(item, saved)
    return bool(answers) and all(field.key in answers for field in fields_of(plan, item))


def _saved_note(label: Judgment, item: ReviewItem) -> dict[str, str]:
    side = item.shown.index(label.system) if label.kind == "score" and label.system else None
    return {note_key(side): label.reason} if label.reason else {}


def _answers_in(each: CheckedLabel, item: ReviewItem) -> dict[str, str]:
    label, details = each.label, each.details
    moves = dict(zip(details.sides, map(item.shown.index, labelled_systems(label)), strict=True))
    if label.kind != "verdict":
        (side,) = moves.values()
        if details.items:
            key = answer_key("item", label.criterion, side)
            return {item_key(key, number): own for number, own in _answers_to_items(label, details).items()}
        answer = UNSURE if label.score is None else f"{label.score:.15g}"
        answer = answer if details.errors is None else _written_errors(details.errors)
        return {answer_key("place" if label.kind == "rank" else "score", label.criterion, side): answer}
    if len(item.shown) == 2:
        answer = "tie" if (winner := _winner(label)) is None else "AB"[item.shown.index(winner)]
        return {answer_key("preference", label.criterion, None): answer if label.winner else UNSURE}
    places = places_in(details, label.criterion)
    return {
        answer_key("place", label.criterion, moves[side]): f"{places[side]:g}"
        for side in moves
        if side in places
    }


def value_of(label: Judgment) -> Hashable:
    """Return a value that is equal for two labels of one subject if they say the same."""
    if label.cause == UNSURE_CAUSE and label.winner is None:
        return (UNSURE,)
    if label.kind == "verdict":
        return _winner(label)
    if (details := read_details(label.details)).items:
        return tuple(_answers_to_items(label, details).items())
    if (errors := details.errors) is None:
        return label.score
    return tuple(sorted((error.span, error.issue_type, error.severity) for error in errors))


def _winner(label: Judgment) -> str | None:
    return {"a": label.system_a, "b": label.system_b}.get(label.winner or "")

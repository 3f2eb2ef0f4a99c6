"""From a rater's answers, given by side, to labels in the systems' own terms."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from shinpan.cases import label_hash
from shinpan.data.labels.rater_view import PLACES_BY_PREFERENCE, seen_of, winner_of
from shinpan.details import Details, ListedError, read_details
from shinpan.errors import InputError
from shinpan.judgments import Judgment, Kind
from shinpan.methods.error_listing import score_errors
from shinpan.methods.error_places import located, quotable_texts
from shinpan.methods.registry import method_of
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import questions_of
from shinpan.review.answer_text import WrongAnswer, read_choice, read_errors, read_number
from shinpan.review.form import FormField, fields_for, note_key
from shinpan.review.queue import ReviewItem
from shinpan.review.tickets import Ticket
from shinpan.text import Language, Text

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
                labels.append(replace(label, reason=_note(answers, field.side)))
            else:
                places.setdefault(field.question, {}).update(_places(item, field, given[field.key]))
        except WrongAnswer as wrong:
            problems[field.key] = wrong.problem
    if problems:
        raise WrongAnswers(problems, plan.rules.language)
    for question, placed in places.items():
        ranks = _rank_labels(plan, item, question[1], placed, given) if len(item.shown) > 2 else ()
        compared = [*ranks, *_verdict_labels(plan, item, question, placed, given)]
        labels += [replace(label, reason=_note(answers, None)) for label in compared]
    return [replace(_with_wording(label, ticket), judge=rater, sample=item.sample) for label in labels]


def _with_wording(label: Judgment, ticket: Ticket) -> Judgment:
    """The question may have been reworded since the page or the sheet went out."""
    wording = ticket.wording(("score" if label.kind == "score" else "verdict", label.criterion))
    return replace(label, details=replace(read_details(label.details), wording=wording).as_cell())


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
        errors = tuple(located(listed, item.case, system))
        score = score_errors(errors, output, plan.judging.errors.severity_weights)
    else:
        score = read_number(given[field.key], low, high, whole=method_of(field.criterion).scores_by_rubric)
    label = _blank(plan, item, field.question, [side], given, errors)
    return replace(label, system=system, score=score, scale_min=low, scale_max=high)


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
        yield replace(label, system_a=baseline, system_b=system, winner=winner)


def _rank_labels(
    plan: Plan, item: ReviewItem, criterion: str, places: Mapping[int, float], given: Answers
) -> Iterator[Judgment]:
    """Each place is kept under its system, even one that gives no verdict until the baseline has its own."""
    for side, place in places.items():
        label = _blank(plan, item, ("rank", criterion), [side], given)
        yield replace(label, system=item.shown[side], score=place)

"""From a rater's answers, given by side, to labels in the systems' own terms."""

import unicodedata
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from shinpan.cases import label_hash
from shinpan.data.labels.rater_view import PLACES_BY_PREFERENCE, seen_of, winner_of
from shinpan.data.recorded.values import number_in
from shinpan.details import Details, ListedError, read_details
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Judgment, Kind
from shinpan.methods.error_listing import issue_types, located, score_errors
from shinpan.methods.registry import method_of
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import questions_of
from shinpan.reports.interface_words import Words
from shinpan.review.form import FormField, fields_for, note_key
from shinpan.review.queue import ReviewItem

Answers = Mapping[str, str]  # by FormField.key

_NO_ERRORS = ("none", "なし", "0")


class WrongAnswers(InputError):
    def __init__(self, problems: Sequence[str]) -> None:
        super().__init__("\n".join(problems))
        self.problems = problems  # each starts with its field's key


def labels_from(plan: Plan, item: ReviewItem, answers: Answers, rater: str | None) -> list[Judgment]:
    """Labels for the fields that have an answer. Each records what the rater saw, was asked and answered."""
    fields = [field for field in fields_for(plan, len(item.shown)) if answers.get(field.key, "").strip()]
    given = {field.key: answers[field.key].strip() for field in fields}
    labels, problems = [], []
    places: dict[tuple[Kind, str], dict[int, float]] = {}
    for field in fields:
        try:
            if field.kind in ("score", "errors"):
                label = _score_label(plan, item, field, given)
                labels.append(replace(label, reason=_note(answers, field.side)))
            else:
                places.setdefault(field.question, {}).update(_places(item, field, given[field.key]))
        except InputError as problem:
            problems.append(f"{field.key}: {problem}")
    if problems:
        raise WrongAnswers(problems)
    for question, placed in places.items():
        verdicts = _verdict_labels(plan, item, question, placed, given)
        labels += [replace(label, reason=_note(answers, None)) for label in verdicts]
    return [replace(label, judge=rater, sample=item.sample) for label in labels]


def value_of(label: Judgment) -> Hashable:
    """Equal for two labels of one subject that say the same."""
    if label.kind == "verdict":
        return {"a": label.system_a, "b": label.system_b}.get(label.winner or "")
    if (errors := read_details(label.details).errors) is None:
        return label.score
    return tuple(sorted((error.span, error.issue_type, error.severity) for error in errors))


def _note(answers: Answers, side: int | None) -> str | None:
    """A note on the whole case stands for each output that has none of its own."""
    return answers.get(note_key(side), "").strip() or answers.get(note_key(None), "").strip() or None


def _blank(
    plan: Plan,
    item: ReviewItem,
    question: tuple[Kind, str],
    sides: Sequence[int],
    given: Answers,
    errors: tuple[ListedError, ...] | None = None,
) -> Judgment:
    details = Details(
        ticket=item.ticket,
        answers=dict(given),
        errors=errors,
        seen=seen_of(item.case, item.shown),
        sides=tuple(sides),
        asked=questions_of(plan.judging)[question],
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
        errors = tuple(located(_errors(plan, given[field.key]), output, item.case.input))
        score = score_errors(errors, output, plan.judging.errors.severity_weights)
    else:
        score = _number(given[field.key], low, high, whole=method_of(field.criterion).scores_by_rubric)
    label = _blank(plan, item, field.question, [side], given, errors)
    return replace(label, system=system, score=score, scale_min=low, scale_max=high)


def _places(item: ReviewItem, field: FormField, answer: str) -> dict[int, float]:
    if field.side is not None:
        return {field.side: _number(answer, 1, len(item.shown), whole=True)}
    return dict(enumerate(PLACES_BY_PREFERENCE[_one_of(answer, field.choices, "name")]))


def _verdict_labels(
    plan: Plan, item: ReviewItem, question: tuple[Kind, str], places: Mapping[int, float], given: Answers
) -> Iterator[Judgment]:
    baseline = plan.rules.baseline or min(item.shown)
    sides = {item.shown[side]: side for side in places}
    for system in sorted(sides.keys() - {baseline}) if baseline in sides else ():
        pair = sides[baseline], sides[system]
        winner = winner_of(*(places[side] for side in pair))
        label = _blank(plan, item, question, pair, given)
        yield replace(label, system_a=baseline, system_b=system, winner=winner)


def _errors(plan: Plan, answer: str) -> list[ListedError]:
    lines = [line for line in answer.splitlines() if line.strip() and _folded(line) not in _NO_ERRORS]
    errors = []
    for line in lines:
        parts = line.replace("｜", "|").split("|", 2)
        if len(parts) < 3:
            raise InputError(
                f"write each error on a line as 'severity | type | words', or 'none'; not '{line}'."
            )
        severity = _one_of(parts[0], plan.judging.errors.severity_weights, "severity")
        issue_type = _one_of(parts[1], issue_types(plan.judging.errors), "issue_type")
        errors.append(ListedError(issue_type, "", severity, parts[2].strip(), ""))
    return errors


def _number(answer: str, low: int, high: int, *, whole: bool) -> float:
    number = number_in(answer)
    if number is None or not low <= number <= high:
        raise InputError(f"'{answer}' is not a number from {low} to {high}. Correct it.")
    if whole and not number.is_integer():
        raise InputError(f"'{answer}' is not a whole number from {low} to {high}. Correct it.")
    return number


def _one_of(answer: str, names: Collection[str], section: str) -> str:
    """The name that was meant, in any letter case or width, in English or Japanese."""
    for name in names:
        if _folded(answer) in (_folded(name), _folded(Words("ja").name(section, name))):
            return name
    raise InputError(f"'{answer.strip()}' is not a choice. {choices_hint(answer.strip(), names)}")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()

"""What a rater is asked about a case. The page and the spreadsheet ask the same."""

from collections.abc import Iterable
from string import ascii_uppercase
from typing import Literal

from msgspec import Struct

from shinpan.data.labels.rater_view import answer_key
from shinpan.judgments import OVERALL, Kind
from shinpan.methods.registry import method_of, specs_in_use
from shinpan.pipeline.plan import Plan
from shinpan.suite.criteria import Criterion

_MOST_CHOICES = 11


class FormField(Struct, frozen=True):
    kind: Literal["score", "errors", "preference", "place"]
    criterion: Criterion
    side: int | None = None  # the output that it is about; a preference is about both
    choices: tuple[str, ...] = ()  # none for a free number or a list of errors

    @property
    def key(self) -> str:
        return answer_key(self.kind, self.criterion.name, self.side)

    @property
    def question(self) -> tuple[Kind, str]:
        """The kind and criterion of the label that it gives."""
        return "score" if self.kind in ("score", "errors") else "verdict", self.criterion.name


def fields_for(plan: Plan, outputs: int) -> list[FormField]:
    """Preferences are asked for where the gate uses them: overall, and for the criteria it lists."""
    fields = [
        FormField("errors", criterion, side)
        if method_of(criterion).lists_errors
        else FormField("score", criterion, side, _scores(criterion))
        for side in range(outputs)
        for criterion in plan.rules.criteria
        if method_of(criterion).bind and not method_of(criterion).compares
    ]
    compared = [each for each in plan.rules.criteria if method_of(each).compares]
    if any(spec.compares for spec in specs_in_use(plan.judging)) and outputs > 1:
        overall = Criterion(name=OVERALL)
        for criterion in [*(each for each in compared if each.name in plan.rules.gate.criteria), overall]:
            fields += _comparing(criterion, outputs)
    return fields


def _scores(criterion: Criterion) -> tuple[str, ...]:
    scores = range(criterion.scale[0], criterion.scale[1] + 1)
    return (
        tuple(map(str, scores))
        if method_of(criterion).scores_by_rubric and len(scores) <= _MOST_CHOICES
        else ()
    )


def _comparing(criterion: Criterion, outputs: int) -> list[FormField]:
    if outputs == 2:
        return [FormField("preference", criterion, choices=("A", "tie", "B"))]
    # Asking only about the pairs that hold the baseline would give it away.
    places = tuple(str(place + 1) for place in range(outputs))
    return [FormField("place", criterion, side, places) for side in range(outputs)]


def note_key(side: int | None) -> str:
    """Of the note on one output, or with no side on the comparison."""
    return "note" if side is None else f"note {ascii_uppercase[side]}"


def note_key_of(field: FormField) -> str:
    return note_key(field.side if field.question[0] == "score" else None)


def note_keys(fields: Iterable[FormField]) -> list[str]:
    return list(dict.fromkeys(map(note_key_of, fields)))


def criteria_behind(plan: Plan, field: FormField) -> list[Criterion]:
    """An overall preference is about all the criteria that are compared."""
    criteria = plan.judging.criteria
    named = [each for each in criteria if each.name == field.criterion.name]
    return named or [each for each in criteria if method_of(each).compares] or list(criteria)

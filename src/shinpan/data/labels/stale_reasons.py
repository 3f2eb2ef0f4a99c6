"""Why a label is stale: what its question is checked against, and the warning for each reason."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from shinpan.cases import Case
from shinpan.data.labels.rater_view import Conditions, replaced_conditions
from shinpan.details import Details
from shinpan.judgments import CHECK, Judgment
from shinpan.messages import message, section
from shinpan.text import Text

Questions = Mapping[tuple[str, str], Conditions]  # by kind and criterion


@dataclass(frozen=True)
class CurrentSetup:
    """The settings that a label must still match, and how to find the texts that it was given on."""

    scales: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    questions: Questions | None = None  # none without a suite
    error_names: Collection[str] = ()  # the types and severities that an error may have
    seed: int = 0
    scored: Sequence[str] = ()  # the criteria that a score which names none may be about
    past_cases: Callable[[frozenset[str]], Mapping[str, Sequence[Case]]] = lambda _: {}
    from_store: bool = False  # nobody has edited these labels, and a later one replaces an earlier one


def question_change(label: Judgment, details: Details, setup: CurrentSetup) -> str | None:
    """What has changed in the question, as far as the label recorded it."""
    if details.ticket and setup.questions is not None:
        question = setup.questions.get((label.kind, label.criterion))
        if question is None:
            return "method" if any(name == label.criterion for _, name in setup.questions) else "criteria"
        if "method" not in details.asked and _is_of_another_method(details, question):
            return "method"
        if changed := next(replaced_conditions(details.asked, question), None):
            return changed
        used = [name for error in details.errors or () for name in (error.issue_type, error.severity)]
        if any(name not in setup.error_names for name in used):
            return "error_names"
    scale = setup.scales.get(label.criterion) if label.kind == "score" else None
    ends = zip((label.scale_min, label.scale_max), scale or (), strict=False)
    return "scale" if any(then is not None and then != now for then, now in ends) else None


def _is_of_another_method(details: Details, question: Conditions) -> bool:
    """A label that does not name its method shows at least whether it listed errors."""
    listed, asked = details.errors is not None, "error_names" in question
    # Raters are not asked about a check, so a criterion that is one now had another method then.
    return "method" in question and (listed != asked or CHECK in question["method"])


def stale_warnings(counts: Mapping[str, int]) -> list[Text]:
    reasons = ((counts[name], text) for name, text in section("data.stale_reason").items() if name in counts)
    return [message("data.labels.stale", count=count, reason=reason) for count, reason in reasons]

"""From a rater's answers, given by side, to labels in the systems' own terms."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping

import msgspec
import polars as pl
from msgspec.structs import replace

from shinpan.cases import label_hash
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import Judgment, Kind, Winner
from shinpan.methods.base import as_details
from shinpan.methods.error_types import ISSUE_TYPES
from shinpan.methods.errors import ListedError, located, score_errors, severity_weights
from shinpan.reports.words import Words
from shinpan.review.form import Field, fields_for
from shinpan.review.queue import Item
from shinpan.suite.model import Suite

Answers = Mapping[str, str]  # by Field.key

_NO_ERRORS = ("none", "なし", "0")
_PLACES_BY_PREFERENCE = {"A": (1, 2), "tie": (1, 1), "B": (2, 1)}


def labels_from(suite: Suite, item: Item, answers: Answers, rater: str) -> list[Judgment]:
    """Labels for the fields that have an answer. Each carries the answers, to show them again later."""
    fields = [field for field in fields_for(suite, len(item.shown)) if answers.get(field.key, "").strip()]
    given = {field.key: answers[field.key].strip() for field in fields}
    labels = []
    places: dict[str, dict[str, float]] = {}
    for field in fields:
        try:
            if field.kind in ("score", "errors"):
                labels.append(_score_label(suite, item, field, given))
            else:
                places.setdefault(field.criterion.name, {}).update(_places(item, field, given[field.key]))
        except InputError as problem:
            raise InputError(f"{field.key}: {problem}") from None
    for criterion, placed in places.items():
        labels += _verdict_labels(item, criterion, placed, suite.baseline or min(item.shown), given)
    return [replace(label, judge=rater, sample=item.sample) for label in labels]


def saved_answers(labels: pl.DataFrame, rater: str) -> dict[tuple[str, str], Answers]:
    """A rater's latest answers, by ticket and sample."""
    own = labels.filter(pl.col("judge") == rater).select("details", "sample").rows()
    decoded = ((msgspec.json.decode(details), sample) for details, sample in own)
    return {(details["ticket"], sample): details["answers"] for details, sample in decoded}


def _blank(item: Item, kind: Kind, criterion: str, *systems: str) -> Judgment:
    case = item.case
    return Judgment(id=case.id, kind=kind, criterion=criterion, hash=label_hash(case, *systems))


def _score_label(suite: Suite, item: Item, field: Field, given: Answers) -> Judgment:
    system = item.shown[field.side or 0]
    low, high = field.criterion.scale
    details: dict[str, object] = {"ticket": item.ticket, "answers": given}
    if field.kind == "errors":
        output = item.case.outputs[system]
        errors = details["errors"] = located(_errors(suite, given[field.key]), output, item.case.input)
        score = score_errors(errors, output, severity_weights(suite))
    else:
        score = _number(given[field.key], low, high)
    label = _blank(item, "score", field.criterion.name, system)
    return replace(
        label, system=system, score=score, scale_min=low, scale_max=high, details=as_details(**details)
    )


def _places(item: Item, field: Field, answer: str) -> dict[str, float]:
    if field.side is not None:
        return {item.shown[field.side]: _number(answer, 1, len(item.shown))}
    preference = _one_of(answer, field.choices, "name")
    return dict(zip(item.shown, _PLACES_BY_PREFERENCE[preference], strict=True))


def _verdict_labels(
    item: Item, criterion: str, places: Mapping[str, float], baseline: str, given: Answers
) -> Iterator[Judgment]:
    details = as_details(ticket=item.ticket, answers=given)
    for system in sorted(places.keys() - {baseline}) if baseline in places else ():
        lead = places[baseline] - places[system]
        winner: Winner = "b" if lead > 0 else "a" if lead < 0 else "tie"
        label = _blank(item, "verdict", criterion, baseline, system)
        yield replace(label, system_a=baseline, system_b=system, winner=winner, details=details)


def _errors(suite: Suite, answer: str) -> list[ListedError]:
    lines = [line for line in answer.splitlines() if line.strip() and _folded(line) not in _NO_ERRORS]
    errors = []
    for line in lines:
        parts = line.replace("｜", "|").split("|", 2)
        if len(parts) < 3:
            raise InputError(
                f"write each error on a line as 'severity | type | words', or 'none'; not '{line}'."
            )
        severity = _one_of(parts[0], severity_weights(suite), "severity")
        issue_type = _one_of(parts[1], suite.error_types or ISSUE_TYPES, "issue_type")
        errors.append(ListedError(issue_type, "", severity, parts[2].strip(), ""))
    return errors


def _number(answer: str, low: int, high: int) -> float:
    digits = _folded(answer).replace(",", ".")
    if not digits.replace(".", "", 1).isdecimal() or not low <= float(digits) <= high:
        raise InputError(f"'{answer}' is not a number from {low} to {high}. Correct it.")
    return float(digits)


def _one_of(answer: str, names: Collection[str], section: str) -> str:
    """The name that was meant, in any letter case or width, in English or Japanese."""
    for name in names:
        if _folded(answer) in (_folded(name), _folded(Words("ja").name(section, name))):
            return name
    raise InputError(f"'{answer.strip()}' is not a choice. {choices_hint(answer.strip(), names)}")


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()

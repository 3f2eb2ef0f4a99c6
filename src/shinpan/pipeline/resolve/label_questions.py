"""What a suite asks of raters today, in the terms that tell whether a label still answers it.

Descriptions, rubrics and steps are not among them: those are improved for the judge against the same labels.
They are the question's wording, and a label that was given under another one is only flagged.
"""

from collections.abc import Sequence
from functools import cache, lru_cache, partial

import polars as pl

from shinpan.calls import digest
from shinpan.data.labels.rater_view import Conditions, passages_fingerprint
from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.details import ListedError, Wording, read_details
from shinpan.judgments import OVERALL, Judgment, Judgments
from shinpan.methods.error_listing import issue_types, score_errors
from shinpan.methods.registry import method_of, specs_in_use
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.plan import Plan
from shinpan.store.database import Store
from shinpan.store.runs import past_cases
from shinpan.suite.criteria import Criterion, Rubric, open_to_unnamed_labels
from shinpan.suite.keys import ErrorSettings
from shinpan.text import fold

_NO_WORDS = "0" * 6


def current_setup(plan: Plan, store: Store | None) -> CurrentSetup:
    return CurrentSetup(
        scales={criterion.name: criterion.scale for criterion in plan.judging.criteria},
        questions=questions_of(plan.judging),
        error_names=_error_names(plan.judging.errors),
        seed=plan.rules.seed,
        scored=_scored_by_a_judge(plan.judging.criteria),
        past_cases=cache(partial(past_cases, store, plan.name)) if store else CurrentSetup.past_cases,
    )


def questions_of(settings: JudgingSettings) -> dict[tuple[str, str], Conditions]:
    """By the kind and criterion of the label that answers each."""
    names = [each.name for each in settings.criteria]
    compared = [each.name for each in settings.criteria if method_of(each).compares]
    # A preference holds under any method: an audit measures a judge that only scores against it.
    questions: dict[tuple[str, str], Conditions] = {("verdict", name): {} for name in names}
    questions["verdict", OVERALL] = {"criteria": compared or names}
    questions |= {("rank", name): terms for (_, name), terms in questions.items()}
    scored = (each for each in settings.criteria if not method_of(each).compares)
    return questions | {("score", each.name): _score_terms(settings.errors, each) for each in scored}


@lru_cache(maxsize=64)
def _hash_of_words(texts: tuple[str, ...]) -> str:
    words = [fold(text).rstrip(".。") for text in texts if text]
    return digest(words)[-len(_NO_WORDS) :] if words else _NO_WORDS


def wording_of(criteria: Sequence[Criterion], kind: str, name: str) -> Wording:
    """Hash the words that say what a label answers, whatever their case and spacing."""
    asked, levels, guidance = [], [], []
    for each in _criteria_behind(criteria, kind, name):
        rubric = each.rubric or Rubric()
        asked += [each.description or each.name, *(() if each.steps == "auto" else each.steps)]
        levels += [f"{level.score} {level.description} {level.characteristics}" for level in rubric.levels]
        guidance += [*rubric.guidelines, *(edge.situation + edge.guidance for edge in rubric.edge_cases)]
    return tuple(_hash_of_words(tuple(texts)) for texts in (asked, levels, guidance))


def is_reworded(then: Wording, criteria: Sequence[Criterion], kind: str, name: str) -> bool:
    """Whether the question has other words now. What a rubric learned from labels is no new question."""
    now, behind = wording_of(criteria, kind, name), _criteria_behind(criteria, kind, name)
    if any(each.rubric and each.rubric.learned_from for each in behind):
        # Learning adds guidance, and may write levels or a criterion where there were none.
        return any(old not in (new, _NO_WORDS) for old, new in zip(then[:2], now, strict=False))
    return bool(then) and then != now


def _criteria_behind(criteria: Sequence[Criterion], kind: str, name: str) -> list[Criterion]:
    if (named := [each for each in criteria if each.name == name]) or name != OVERALL:
        return named
    compared = [each.name for each in criteria if method_of(each).compares and kind != "score"]
    meant = compared or _scored_by_a_judge(criteria)
    return sorted((each for each in criteria if each.name in meant), key=lambda each: each.name)


def rescored(labels: Judgments, plan: Plan) -> Judgments:
    """A rater lists errors and code scores them, so the score follows today's weights, as the judge's."""
    if not any(spec.lists_errors for spec in specs_in_use(plan.judging)):
        return labels
    by_id, weights = {case.id: case for case in plan.cases}, plan.judging.errors.severity_weights

    def score(label: Judgment) -> float | None:
        details, case = read_details(label.details), by_id.get(label.id)
        if not details.ticket or details.errors is None or case is None:
            return label.score
        if (output := case.text_of(label.system or "")) is None:
            return label.score
        errors = [ListedError(each.issue_type, "", each.severity, "", "") for each in details.errors]
        return score_errors(errors, output, weights)

    scores = [score(Judgment(**row)) for row in labels.iter_rows(named=True)]
    return labels.with_columns(score=pl.Series(scores, dtype=pl.Float64))


def _scored_by_a_judge(criteria: Sequence[Criterion]) -> list[str]:
    scored = (each.name for each in criteria if method_of(each).bind and not method_of(each).compares)
    return open_to_unnamed_labels(list(scored), criteria)


def _score_terms(errors: ErrorSettings, criterion: Criterion) -> Conditions:
    terms = {
        "method": criterion.method,
        "scale": "{} to {}".format(*criterion.scale),
        "direction": "lower" if criterion.lower_is_better else "higher",
    }
    if method_of(criterion).lists_errors:
        terms["error_names"] = passages_fingerprint(sorted(_error_names(errors)))
        terms["must_include"] = passages_fingerprint(sorted(errors.must_include))
        terms["may_omit"] = passages_fingerprint(sorted(errors.may_omit))
    return {name: [value] for name, value in terms.items() if value}


def _error_names(errors: ErrorSettings) -> list[str]:
    return [*issue_types(errors), *errors.severity_weights]

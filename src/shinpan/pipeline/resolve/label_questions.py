"""What a suite asks of raters today, in the terms that tell whether a label still answers it.

Descriptions, rubrics and steps are not among them: those are improved for the judge against the same labels.
"""

from collections.abc import Sequence
from functools import cache, partial

import polars as pl

from shinpan.cases import Case
from shinpan.data.labels.rater_view import Conditions, passages_fingerprint
from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.details import read_details
from shinpan.judgments import OVERALL, Judgment
from shinpan.methods.error_listing import ListedError, score_errors, severity_weights
from shinpan.methods.error_types import ISSUE_TYPES
from shinpan.store.database import Store
from shinpan.store.runs import past_cases
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite

_COMPARING = ("pairwise", "listwise")


def today_of(suite: Suite, store: Store | None) -> CurrentSetup:
    return CurrentSetup(
        scales={criterion.name: criterion.scale for criterion in suite.criteria},
        questions=questions_of(suite),
        error_names=_error_names(suite),
        seed=suite.seed,
        past_cases=cache(partial(past_cases, store, suite.name)) if store else CurrentSetup.past_cases,
    )


def questions_of(suite: Suite) -> dict[tuple[str, str], Conditions]:
    """By the kind and criterion of the label that answers each."""
    names = [each.name for each in suite.criteria]
    compared = [each.name for each in suite.criteria if each.method in _COMPARING]
    # A preference holds under any method: an audit measures a judge that only scores against it.
    questions: dict[tuple[str, str], Conditions] = {("verdict", name): {} for name in names}
    questions["verdict", OVERALL] = {"criteria": compared or names}
    scored = (each for each in suite.criteria if each.method not in _COMPARING)
    return questions | {("score", each.name): _score_terms(suite, each) for each in scored}


def rescored(labels: pl.DataFrame, suite: Suite, cases: Sequence[Case]) -> pl.DataFrame:
    """A rater lists errors and code scores them, so the score follows today's weights, as the judge's."""
    if "errors" not in suite.methods:
        return labels
    by_id, weights = {case.id: case for case in cases}, severity_weights(suite)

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


def _score_terms(suite: Suite, criterion: Criterion) -> Conditions:
    terms = {
        "method": criterion.method,
        "scale": "{} to {}".format(*criterion.scale),
        "direction": "lower" if criterion.lower_is_better else "higher",
    }
    if criterion.method == "errors":
        terms["error_names"] = passages_fingerprint(sorted(_error_names(suite)))
        terms["must_include"] = passages_fingerprint(sorted(suite.must_include))
        terms["may_omit"] = passages_fingerprint(sorted(suite.may_omit))
    return {name: [value] for name, value in terms.items() if value}


def _error_names(suite: Suite) -> list[str]:
    return [*(suite.error_types or ISSUE_TYPES), *severity_weights(suite)]

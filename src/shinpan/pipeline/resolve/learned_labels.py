"""A judge has seen the answers to the cases that its rubric was made from, so their labels prove nothing."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import polars as pl

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import LEARNED, Judgments
from shinpan.messages import message
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import Suite
from shinpan.text import Text

_Labels = TypeVar("_Labels", Judgments, Judgments | None)


def question_hash(case: Case) -> str:
    """Names a case whatever its id and its outputs."""
    return digest(case.input, case.context)[-10:]


def learned_from(criteria: Iterable[Criterion]) -> dict[str, str]:
    """Of all the rubrics, since the criteria of one call see each other's."""
    return {id: hash for each in criteria if each.rubric for id, hash in each.rubric.learned_from.items()}


def learned_ids(learned: Mapping[str, str], cases: Sequence[Case]) -> set[str]:
    """With the cases that ask the same under another id, and the rest of their groups."""
    hashes = set(learned.values())
    same = [case for case in cases if learned and (case.id in learned or question_hash(case) in hashes)]
    groups = {case.group for case in same if case.group}
    return {*learned, *(case.id for case in same), *(case.id for case in cases if case.group in groups)}


def with_learned_flags(
    labels: _Labels, criteria: Iterable[Criterion], cases: Sequence[Case]
) -> tuple[_Labels, list[Text]]:
    """Flag the labels of the cases that a rubric learned from. They count toward no figure.

    Those that agreed with the judge are flagged too: leaving out only the others would hide its errors.
    """
    learned = learned_from(criteria)
    if labels is None or not learned:
        return labels, []
    is_learned = pl.col("id").is_in(list(learned_ids(learned, cases)))
    flagged = pl.concat_str("flags", pl.lit("learned"), separator=" ", ignore_nulls=True)
    count = labels.filter(is_learned)["id"].n_unique()
    marked = labels.with_columns(flags=pl.when(is_learned & ~LEARNED).then(flagged).otherwise("flags"))
    return marked, [message("runs.labels_learned", count=count)] if count else []


def with_all_labels(suite: Suite) -> Suite:
    """Return the suite for learning from its labels, so that none is set aside as learned from already."""
    criteria = [
        each.changed(rubric=each.rubric and each.rubric.changed(learned_from={})) for each in suite.criteria
    ]
    return suite.changed(criteria=criteria, stop_early=False)

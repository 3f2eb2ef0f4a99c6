"""Labels in three parts: to learn from, to choose among attempts on, and to measure once on."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.judgments import OVERALL, Judgments, judgments_table
from shinpan.methods.registry import method_of
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.learned_labels import learned_ids, question_hash
from shinpan.suite.criteria import Criterion, open_to_unnamed_labels

LEARN_SHARE, CHOOSE_SHARE, TEST_SHARE = 0.35, 0.25, 0.4


@dataclass(frozen=True)
class LabelledCases:
    cases: tuple[Case, ...]  # with their labelled outputs only
    labels: Judgments

    @property
    def units(self) -> int:
        """Groups, or different questions where there are none."""
        return len(set(map(place_of, self.cases)))

    def only(self, ids: Collection[str]) -> "LabelledCases":
        return labelled_cases(self.cases, self.labels.filter(pl.col("id").is_in(list(ids))))


@dataclass(frozen=True)
class LabelParts:
    learn: LabelledCases
    choose: LabelledCases
    test: LabelledCases
    learned_from: dict[
        str, str
    ]  # for the new rubric: the first two parts, and what earlier ones learned from


def place_of(case: Case) -> float:
    """From 0 to 1. No seed, id, output or other label has a part in it, so that nothing moves a case."""
    return int(digest("part", case.group or question_hash(case))[-12:], 16) / 16**12


def labels_on(plan: Plan, criterion: Criterion) -> Judgments:
    """Those that the criterion's rubric bears on, under the name of the judgments that answer them."""
    if plan.labels is None:
        return judgments_table([])
    spec, criteria, named = method_of(criterion), plan.judging.criteria, pl.col("criterion")
    if not spec.compares:
        scored = [each.name for each in criteria if method_of(each).bind and not method_of(each).compares]
        is_meant = open_to_unnamed_labels(scored, criteria) == [criterion.name]
        own = plan.labels.filter(named.is_in([criterion.name, *[OVERALL] * is_meant]), kind="score")
        return own.drop_nulls("score").with_columns(criterion=pl.lit(criterion.name))
    verdicts = plan.labels.filter(kind="verdict").drop_nulls("winner")
    own = verdicts.filter(named == criterion.name)
    return own if len(own) else verdicts.filter(named == OVERALL)


def labelled_cases(cases: Sequence[Case], labels: Judgments) -> LabelledCases:
    """Without the labels of outputs that the cases lack."""
    by_id, systems, usable = {case.id: case for case in cases}, dict[str, set[str]](), []
    for id, *names in labels.select("id", "system", "system_a", "system_b").iter_rows():
        usable.append(id in by_id and by_id[id].outputs.keys() >= (about := set(filter(None, names))))
        if usable[-1]:
            systems.setdefault(id, set()).update(about)
    kept = tuple(case.of_systems(systems[case.id]) for case in cases if case.id in systems)
    return LabelledCases(kept, labels.filter(pl.Series(usable, dtype=pl.Boolean)))


def split_labels(
    labelled: LabelledCases, learned_before: dict[str, str], test_from: float = 1 - TEST_SHARE
) -> LabelParts:
    places = {case.id: place_of(case) for case in labelled.cases}
    learn, choose, rest = (
        labelled.only([id for id, place in places.items() if low <= place < high])
        for low, high in ((0, min(LEARN_SHARE, test_from)), (LEARN_SHARE, test_from), (test_from, 1))
    )
    learned = learned_before | {case.id: question_hash(case) for case in (*learn.cases, *choose.cases)}
    is_unseen = ~pl.col("id").is_in(list(learned_ids(learned, labelled.cases)))
    # Routed labels are the judge's hardest cases: good to learn from, but no fair test.
    test = labelled_cases(rest.cases, rest.labels.filter(is_unseen, pl.col("sample").ne_missing("routed")))
    return LabelParts(learn, choose, test, learned)


def units_to_add(parts: LabelParts, least: tuple[int, int, int]) -> int:
    """About how many more labelled cases would give each part its least number. Most often that is enough."""
    short = [
        most - part.units for most, part in zip(least, (parts.learn, parts.choose, parts.test), strict=True)
    ]
    shares = (LEARN_SHARE, CHOOSE_SHARE, TEST_SHARE)
    return max(
        math.ceil((lack + math.sqrt(lack)) / share) if lack > 0 else 0
        for lack, share in zip(short, shares, strict=True)
    )

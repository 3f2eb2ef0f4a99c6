"""`rubric`: have a judge write a rubric, and re-anchor one on human labels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import polars as pl
from msgspec import Struct

from shinpan.analysis.estimates.reanchoring import BeforeAndAfter, before_and_after
from shinpan.cases import Case
from shinpan.errors import InputError, ShinpanError, choices_hint
from shinpan.execution.session import open_calls
from shinpan.pipeline.function_judges.identity import keeping_function_ids
from shinpan.pipeline.judging import judge_suite
from shinpan.pipeline.reasking import ask
from shinpan.pipeline.resolve.planning import AnyPath, check_judges, prepare, store_if_any, store_path
from shinpan.pipeline.resolve.vetting import measures_several_things, names_several_things
from shinpan.pipeline.tuning.rubric_examples import split_labels, with_examples
from shinpan.pipeline.tuning.rubric_writing import Strictness, described_scores, read_rubric, rubric_request
from shinpan.reports.progress import progress_bars
from shinpan.store.database import Store
from shinpan.suite.criteria import Criterion, Rubric
from shinpan.suite.keys import Suite
from shinpan.text import Text


class WrittenRubric(Struct, frozen=True, kw_only=True):
    rubric: Rubric
    warnings: tuple[Text, ...] = ()
    examples: dict[int, str] | None = None  # by score, the case that its example came from
    agreement: BeforeAndAfter | None = None  # with people, on cases that gave no example


async def write_rubric(
    suite: Suite,
    name: str,
    *,
    domain: str = "",
    strictness: Strictness = "balanced",
    store: AnyPath | None = None,
) -> WrittenRubric:
    """A rubric for one of the suite's criteria, from its first judge. The suite's data is not read."""
    criterion = _criterion(suite, name)
    check_judges(suite)
    with Store(store_path(suite, store)) as opened:
        async with keeping_function_ids(suite, opened) as suite, open_calls(suite, opened) as calls:
            judge = suite.judges[0]
            request = rubric_request(judge, criterion, domain, strictness, suite.language)
            rubric, qualities = await ask(
                calls, judge, request, partial(read_rubric, criterion), suite.reasks
            )
    several = len(qualities) > 1 or names_several_things(name)
    return WrittenRubric(rubric=rubric, warnings=(measures_several_things(name),) if several else ())


async def anchor_rubric(
    suite: Suite,
    name: str,
    *,
    domain: str = "",
    strictness: Strictness = "balanced",
    store: AnyPath | None = None,
    progress: bool = False,
) -> WrittenRubric:
    """The criterion's rubric with examples from labelled cases. One with no levels is written first."""
    criterion = _criterion(suite, name)
    with store_if_any(store_path(suite, store)) as opened:
        job = prepare(suite.model_copy(update={"stop_early": False}), opened)
    if criterion.method != "score":
        raise InputError(
            f"'{name}' is judged by `{criterion.method}`. Only a `score` criterion is re-anchored."
        )
    if job.labels is None:
        raise InputError(
            "Re-anchoring needs human labels. Pass --labels, or make some with `shinpan review`."
        )
    kept = criterion.rubric if criterion.rubric and criterion.rubric.levels else None
    scores = [level.score for level in kept.levels] if kept else described_scores(criterion)
    split = split_labels(job.labels, job.cases, name, scores, alone=len(suite.criteria) == 1)
    check_judges(suite)
    written = (
        WrittenRubric(rubric=kept)
        if kept
        else await write_rubric(suite, name, domain=domain, strictness=strictness, store=store)
    )
    anchored = with_examples(written.rubric, split)
    with (
        Store(store_path(suite, store)) as opened,
        progress_bars(2 * len(split.held_out), shown=progress) as advance,
    ):
        before, after = [
            await _judged(_alone(suite, criterion, rubric), split.held_out, opened, advance)
            for rubric in (criterion.rubric, anchored)
        ]
    return WrittenRubric(
        rubric=anchored,
        warnings=written.warnings + job.warnings,
        examples={score: case.id for score, (case, _) in split.examples.items()},
        agreement=before_and_after(before, after, split.labels, _alone(suite, criterion, anchored).rules),
    )


def _criterion(suite: Suite, name: str) -> Criterion:
    criteria = {each.name: each for each in suite.criteria}
    if name not in criteria:
        raise InputError(
            f"The suite '{suite.name}' has no criterion '{name}'. {choices_hint(name, criteria)}"
        )
    if criteria[name].method not in ("score", "pairwise", "listwise"):
        raise InputError(f"Code computes the score of '{name}', so it has no levels. Name another criterion.")
    return criteria[name]


def _alone(suite: Suite, criterion: Criterion, rubric: Rubric | None) -> Suite:
    """The suite's first judge, on this criterion only."""
    changes: dict[str, Any] = {
        "criteria": (criterion.model_copy(update={"rubric": rubric}),),
        "method": "score",
        "judges": suite.judges[:1],
        "cascade": None,
        "stop_early": False,
        "metrics": (),
    }
    return suite.model_copy(update=changes)


async def _judged(
    suite: Suite, cases: Sequence[Case], store: Store, advance: Callable[[str, float], None]
) -> pl.DataFrame:
    table, facts = await judge_suite(suite, cases, store=store, progress=advance)
    if facts.cut_short:
        raise ShinpanError(facts.cut_short.en)
    return table

"""`rubric`: have a judge write a rubric, and re-anchor one on human labels."""

from dataclasses import replace
from functools import partial

from msgspec import Struct

from shinpan.analysis.estimates.agreement_change import BeforeAndAfter
from shinpan.errors import InputError, choices_hint
from shinpan.execution.calling import Calls
from shinpan.messages import message
from shinpan.methods.registry import method_of
from shinpan.methods.score import names_several_things
from shinpan.pipeline.judging import open_judges
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.reasking import ask_one
from shinpan.pipeline.resolve.learned_labels import learned_from, with_all_labels
from shinpan.pipeline.resolve.planning import check_judges, plan_of, resolve, store_path, with_outputs_only
from shinpan.pipeline.tuning.label_parts import labelled_cases, labels_on
from shinpan.pipeline.tuning.rubric_examples import anchoring_parts, level_examples, with_examples
from shinpan.pipeline.tuning.rubric_trials import RubricTrials
from shinpan.pipeline.tuning.rubric_writing import Strictness, described_scores, read_rubric, rubric_request
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.suite.criteria import Criterion, Rubric
from shinpan.suite.keys import Suite
from shinpan.text import Text


class WrittenRubric(Struct, frozen=True, kw_only=True):
    rubric: Rubric
    warnings: tuple[Text, ...] = ()
    examples: dict[int, str] | None = None  # by score, the case that its example came from
    agreement: BeforeAndAfter | None = None  # with people, on cases that it was not made from


async def write_rubric(
    suite: Suite,
    name: str,
    *,
    domain: str = "",
    strictness: Strictness = "balanced",
    store: FilePath | None = None,
) -> WrittenRubric:
    """A rubric for one of the suite's criteria, from its first judge. The suite's data is not read."""
    criterion, plan = criterion_named(suite, name, has_levels=True), check_judges(plan_of(suite))
    with Store(store_path(suite, store)) as opened:
        async with open_judges(plan, opened) as (plan, calls):
            return await _written(plan, calls, criterion, domain, strictness)


async def _written(
    plan: Plan, calls: Calls, criterion: Criterion, domain: str, strictness: Strictness
) -> WrittenRubric:
    judge, settings = plan.judges[0], plan.judging
    request = rubric_request(judge, criterion, domain, strictness, settings.language)
    rubric, qualities = await ask_one(calls, judge, request, partial(read_rubric, criterion), settings.reasks)
    several = len(qualities) > 1 or names_several_things(criterion.name)
    warnings = (message("runs.several_things", name=criterion.name),) if several else ()
    return WrittenRubric(rubric=rubric, warnings=warnings)


async def anchor_rubric(
    suite: Suite,
    name: str,
    *,
    domain: str = "",
    strictness: Strictness = "balanced",
    store: FilePath | None = None,
    progress: bool = False,
) -> WrittenRubric:
    """The criterion's rubric with examples from labelled cases. One with no levels is written first."""
    criterion, path = criterion_named(suite, name, has_levels=True), store_path(suite, store)
    plan = with_outputs_only(resolve(with_all_labels(suite).changed(cascade=None), path))
    if not method_of(criterion).scores_by_rubric:
        raise InputError(
            f"'{name}' is judged by `{criterion.method}`. Only a `score` criterion is re-anchored. "
            "Use `shinpan align`."
        )
    if plan.labels is None:
        raise InputError(
            "Re-anchoring needs human labels. Pass --labels, or make some with `shinpan review`."
        )
    kept = criterion.rubric or Rubric()
    scores = [level.score for level in kept.levels] or described_scores(criterion)
    labelled = labelled_cases(plan.cases, labels_on(plan, criterion))
    parts = anchoring_parts(labelled, learned_from(suite.criteria))
    examples = level_examples(parts, name, scores)
    with Store(path) as opened:
        async with open_judges(check_judges(plan), opened) as (plan, calls):
            written = (
                WrittenRubric(rubric=kept)
                if kept.levels
                else await _written(plan, calls, criterion, domain, strictness)
            )
            anchored = with_examples(written.rubric, examples).changed(
                guidelines=list(dict.fromkeys([*kept.guidelines, *written.rubric.guidelines])),
                examples=kept.examples,
                learned_from=parts.learned_from,
            )
            trials = RubricTrials(replace(plan, judges=plan.judges[:1]), criterion, calls, progress)
            agreement = await trials.measured(anchored, parts.test)
    return WrittenRubric(
        rubric=anchored,
        warnings=written.warnings + plan.warnings,
        examples={score: case.id for score, (case, _) in examples.items()},
        agreement=agreement,
    )


def criterion_named(suite: Suite, name: str, *, has_levels: bool = False) -> Criterion:
    criteria = {each.name: each for each in suite.criteria}
    if name not in criteria:
        raise InputError(
            f"The suite '{suite.name}' has no criterion '{name}'. {choices_hint(name, criteria)}"
        )
    if has_levels and method_of(criteria[name]).scale:
        raise InputError(f"Code computes the score of '{name}', so it has no levels. Name another criterion.")
    return criteria[name]

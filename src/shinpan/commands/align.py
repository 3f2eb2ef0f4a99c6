"""`align` and `rubric`: make a judge agree better with people, and write a rubric."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import msgspec
from msgspec import Struct

from shinpan.analysis.agreement import BeforeAndAfter
from shinpan.commands.arguments import JudgeSource, SuiteKeys, suite_of, wait_for
from shinpan.errors import InputError, choices_hint
from shinpan.messages import message
from shinpan.methods.registry import method_of, specs_in_use
from shinpan.methods.score import names_several_things
from shinpan.result import Usage
from shinpan.runner.forecast import DryRun
from shinpan.runner.labels import learned_from, with_all_labels
from shinpan.runner.plan import Plan
from shinpan.runner.planning import check_models, plan_from_store, plan_of, with_outputs_only
from shinpan.runner.questions import questions_for
from shinpan.runner.session import Session
from shinpan.suite.load import SuiteSource
from shinpan.suite.schema import Criterion, Rubric, Suite
from shinpan.text import Text, in_language
from shinpan.text_file import FilePath
from shinpan.tuning.align import (
    LabelParts,
    RubricAttempt,
    RubricSearch,
    RubricTrials,
    anchoring_parts,
    labelled_cases,
    labels_on,
    largest_search,
    level_examples,
    plan_with,
    split_labels,
    units_to_add,
    with_examples,
)
from shinpan.tuning.rubric import (
    Strictness,
    check_new_yaml,
    described_scores,
    read_rubric,
    rubric_request,
    rubric_yaml,
    teacher_of,
    with_teacher,
)

_FEWEST = (5, 5, 15)  # groups or cases: to learn from, to choose on, and to measure on


class Alignment(Struct, frozen=True, kw_only=True):
    """The rubric that `align` wrote, and what it gained."""

    criterion: str
    gain: bool
    """Whether the judge is surely closer to people, on labels that played no part in the rubric."""
    headline: str
    agreement: BeforeAndAfter | None
    """Agreement on those labels, before and after. It is null with nothing to learn or measure."""
    parts: dict[str, int]  # labelled cases: `learn`, `choose` and `test`
    attempts: tuple[RubricAttempt, ...]
    """The rubrics that were tried, the chosen one first."""
    rubric: Rubric
    """The chosen rubric."""
    warnings: tuple[str, ...]
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        """Return the same data as `--json` prints."""
        encoded = msgspec.json.encode(self, enc_hook=lambda settings: settings.model_dump(mode="json"))
        return msgspec.json.decode(encoded, type=dict[str, Any])


class WrittenRubric(Struct, frozen=True, kw_only=True):
    rubric: Rubric
    warnings: tuple[Text, ...] = ()
    examples: dict[int, str] | None = None  # by score, the case that its example came from
    agreement: BeforeAndAfter | None = None  # with people, on cases that it was not made from


@dataclass(frozen=True)
class AlignmentPlan:
    plan: Plan  # with its teacher
    criterion: Criterion
    parts: LabelParts


def align(
    suite: SuiteSource,
    *,
    out: FilePath | None = None,
    criterion: str | None = None,
    teacher: JudgeSource | None = None,
    store: FilePath | None = None,
    progress: bool = False,
    **settings: Unpack[SuiteKeys],
) -> Alignment:
    """Write a rubric from the cases on which the judge and people differ, and measure it on other labels.

    Args:
        suite: As in `run`; and so are `store`, `progress` and `settings`, such as `labels` and `notes`.
        out: A new YAML file for the rubric.
        criterion: Whose rubric it is. By default the one with the most labels.
        teacher: A stronger model to write the guidelines. By default the judge writes them.

    Raises:
        InputError: The suite is wrong, or the labels are too few. No call has been made.
        ShinpanError: The budget or a provider cut it short. Call it again to go on.
    """
    suite = suite_of(suite, **settings)
    if out:
        check_new_yaml(Path(out), "--out")
    aligned = wait_for(_align(plan_alignment(suite, store, criterion, teacher), progress))
    if out:
        remarks = [aligned.headline, message("tuning.keep_learned_from")[suite.language]]
        Path(out).write_text(rubric_yaml(aligned.rubric, remarks), encoding="utf-8")
    return aligned


def align_dry_run(
    suite: Suite, name: str | None, teacher: JudgeSource | None, store: FilePath | None
) -> DryRun:
    planned = plan_alignment(suite, store, name, teacher, calling=False)
    writer = planned.plan.judges_and_teacher[-1]
    plans, requests = largest_search(planned.plan, planned.criterion, writer, planned.parts)
    note = "This is the most that it would ask. Calls under rubrics that are yet to be written count as new."
    with Session.preview(plans[0]) as session:
        forecast = session.forecast(plans, [(writer, requests)], note)
    return msgspec.structs.replace(forecast, cases=sum(_counts(planned.parts).values()))


def plan_alignment(
    suite: Suite,
    store: FilePath | None,
    name: str | None,
    teacher: JudgeSource | None,
    *,
    calling: bool = True,
) -> AlignmentPlan:
    plan = with_outputs_only(plan_from_store(with_all_labels(suite), store))
    criterion = _chosen(suite, plan, name)
    if not plan.judges:
        raise InputError(f"The suite '{suite.name}' has no judge to align. Add one.")
    labelled = labelled_cases(plan.cases, labels_on(plan, criterion))
    parts = split_labels(labelled, learned_from(suite.criteria))
    if more := units_to_add(parts, _FEWEST):
        unit = "groups" if any(case.group for case in labelled.cases) else "cases"
        is_shared = unit == "cases" and labelled.units < len(labelled.cases)
        once = "Cases with the same input and context count once. " if is_shared else ""
        raise InputError(
            f"Aligning '{criterion.name}' needs about {labelled.units + more} labelled {unit}, and has "
            f"{labelled.units}. It takes {_FEWEST[0]} to learn from, {_FEWEST[1]} to choose on and "
            f"{_FEWEST[2]} to measure on, and these give {parts.learn.units}, {parts.choose.units} and "
            f"{parts.test.units}. {once}"
            f"Label about {more} more with `shinpan review`, or name a file or a column with --labels."
        )
    _refuse_an_unread_rubric(plan, criterion, parts)
    return AlignmentPlan(with_teacher(plan, teacher_of(suite, teacher), calling=calling), criterion, parts)


async def _align(planned: AlignmentPlan, progress: bool) -> Alignment:
    plan, criterion, parts, language = (
        planned.plan,
        planned.criterion,
        planned.parts,
        planned.plan.rules.language,
    )
    rubric, agreement = criterion.rubric or Rubric(), None
    async with Session.open(plan, progress=progress) as session:
        search = RubricSearch(RubricTrials(session, plan, criterion), parts)
        if attempts := await search.attempts():
            rubric = search.rubric_of(attempts[0]).changed(learned_from=parts.learned_from)
            agreement = await search.trials.measured(rubric, parts.test)
    outcome = agreement.outcome if agreement else "unmeasured" if attempts else "nothing_to_learn"
    return Alignment(
        criterion=criterion.name,
        gain=outcome == "closer",
        headline=message(f"tuning.outcome.{outcome}", criterion=criterion.name)[language],
        agreement=agreement,
        parts=_counts(parts),
        attempts=tuple(attempts),
        rubric=rubric,
        warnings=in_language([*plan.warnings, *session.calls.warnings], language),
        usage=session.budget.usage,
    )


def _counts(parts: LabelParts) -> dict[str, int]:
    return {"learn": len(parts.learn.cases), "choose": len(parts.choose.cases), "test": len(parts.test.cases)}


def _chosen(suite: Suite, plan: Plan, name: str | None) -> Criterion:
    """Return the criterion to align. A comparison needs none, so one is made up to carry its rubric."""
    judged = [each for each in suite.criteria if method_of(each).bind]
    for spec in specs_in_use(plan.judging):
        if spec.compares and not plan.judging.criteria_of(spec.name):
            judged.append(Criterion(name="quality", method=spec.name))
    if name is not None:
        judged = [each for each in [_criterion_named(suite, name)] if each in judged]
    if not judged:
        what = f"'{name}' is a check" if name else f"The suite '{suite.name}' has only checks"
        raise InputError(f"{what}, so there is no judge to align. Choose a criterion that a judge scores.")
    return max(judged, key=lambda each: len(labels_on(plan, each)))


def _refuse_an_unread_rubric(plan: Plan, criterion: Criterion, parts: LabelParts) -> None:
    if (prompt := plan.judging.prompts.get(criterion.method or "")) is None:
        return
    marked = plan_with(plan, criterion, Rubric(guidelines=("@guideline@",)), parts.learn)
    asked = questions_for(marked.judging, plan.judges[0], parts.learn.cases)
    if not any("@guideline@" in str(question.request.messages) for _, question in asked):
        raise InputError(
            f"{prompt} never shows the rubric, so aligning could change nothing. Where it names a criterion, "
            f'add {{% include "{plan.judging.language}/rubric_of.jinja" %}}.'
        )


def rubric(
    suite: Suite,
    name: str,
    *,
    anchor: bool = False,
    domain: str = "",
    strictness: Strictness = "balanced",
    store: FilePath | None = None,
    progress: bool = False,
) -> WrittenRubric:
    """Have the suite's first judge write a rubric for one of its criteria.

    With `anchor`, its levels get examples from labelled cases, and only a rubric with no levels is written.
    """
    criterion = _criterion_named(suite, name)
    if method_of(criterion).scale:
        raise InputError(f"Code computes the score of '{name}', so it has no levels. Name another criterion.")
    write = partial(_write_rubric, criterion=criterion, domain=domain, strictness=strictness)

    async def write_alone() -> WrittenRubric:
        async with Session.open(check_models(plan_of(suite, store=store))) as session:
            return await write(session)

    return wait_for(_anchor_rubric(suite, criterion, write, store, progress) if anchor else write_alone())


async def _write_rubric(
    session: Session, criterion: Criterion, domain: str, strictness: Strictness
) -> WrittenRubric:
    judge = session.judges[0]
    request = rubric_request(judge, criterion, domain, strictness, session.plan.judging.language)
    rubric, qualities = await session.ask(judge, request, partial(read_rubric, criterion))
    several = len(qualities) > 1 or names_several_things(criterion.name)
    warnings = (message("runs.several_things", name=criterion.name),) if several else ()
    return WrittenRubric(rubric=rubric, warnings=warnings)


async def _anchor_rubric(
    suite: Suite,
    criterion: Criterion,
    write: Callable[[Session], Awaitable[WrittenRubric]],
    store: FilePath | None,
    progress: bool,
) -> WrittenRubric:
    name, plan = criterion.name, plan_from_store(with_all_labels(suite).changed(cascade=None), store)
    plan = with_outputs_only(plan)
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
    async with Session.open(check_models(plan), progress=progress) as session:
        written = WrittenRubric(rubric=kept) if kept.levels else await write(session)
        anchored = with_examples(written.rubric, examples).changed(
            guidelines=list(dict.fromkeys([*kept.guidelines, *written.rubric.guidelines])),
            examples=kept.examples,
            learned_from=parts.learned_from,
        )
        trials = RubricTrials(session, replace(plan, judges=plan.judges[:1]), criterion)
        agreement = await trials.measured(anchored, parts.test)
    return WrittenRubric(
        rubric=anchored,
        warnings=written.warnings + plan.warnings,
        examples={score: output.case.id for score, output in examples.items()},
        agreement=agreement,
    )


def _criterion_named(suite: Suite, name: str) -> Criterion:
    criteria = {each.name: each for each in suite.criteria}
    if name not in criteria:
        raise InputError(
            f"The suite '{suite.name}' has no criterion '{name}'. {choices_hint(name, criteria)}"
        )
    return criteria[name]

"""`align`: make a judge agree better with people, and measure the gain on labels that it never saw."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import msgspec
from msgspec import Struct

from shinpan.analysis.estimates.agreement_change import BeforeAndAfter
from shinpan.api.arguments import JudgeSource, SuiteKeys
from shinpan.api.blocking import wait_for
from shinpan.api.rubric import criterion_named
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.methods.registry import method_of, specs_in_use
from shinpan.pipeline.forecast import DryRun, forecast_run, with_further_calls
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.learned_labels import learned_from, with_all_labels
from shinpan.pipeline.resolve.loading import SuiteSource, load_suite
from shinpan.pipeline.resolve.planning import resolve, store_if_any, store_path, with_outputs_only
from shinpan.pipeline.stored_replies import questions_for
from shinpan.pipeline.tuning.aligning import RubricAttempt, RubricSearch, largest_search
from shinpan.pipeline.tuning.label_parts import (
    LabelParts,
    labelled_cases,
    labels_on,
    split_labels,
    units_to_add,
)
from shinpan.pipeline.tuning.rubric_trials import RubricTrials, plan_with
from shinpan.pipeline.tuning.rubric_writing import check_new_yaml, rubric_yaml
from shinpan.pipeline.tuning.teachers import open_with_teacher, teacher_of, with_teacher
from shinpan.result import Usage
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.suite.criteria import Criterion, Rubric
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge
from shinpan.text import in_language

FEWEST = (5, 5, 15)  # groups or cases: to learn from, to choose on, and to measure on


class Alignment(Struct, frozen=True, kw_only=True):
    criterion: str
    gain: bool  # the judge is surely closer to people, on labels that played no part in the rubric
    headline: str
    agreement: BeforeAndAfter | None  # on those labels; none where there was nothing to learn or to measure
    parts: dict[str, int]  # labelled cases: `learn`, `choose` and `test`
    attempts: tuple[RubricAttempt, ...]  # the chosen one first
    rubric: Rubric
    warnings: tuple[str, ...]
    usage: Usage

    def to_dict(self) -> dict[str, Any]:
        """The same data as `--json` prints."""
        encoded = msgspec.json.encode(self, enc_hook=lambda settings: settings.model_dump(mode="json"))
        return msgspec.json.decode(encoded, type=dict[str, Any])


@dataclass(frozen=True)
class AlignmentPlan:
    plan: Plan
    criterion: Criterion
    teacher: Judge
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
    loaded = load_suite(suite, **settings)
    if out:
        check_new_yaml(Path(out), "--out")
    path = store_path(loaded, store)
    planned = plan_alignment(loaded, path, criterion, teacher)
    with_teacher(planned.plan, planned.teacher)
    with Store(path) as opened:
        aligned = wait_for(_aligned(planned, opened, progress))
    if out:
        remarks = [aligned.headline, message("tuning.keep_learned_from")[loaded.language]]
        Path(out).write_text(rubric_yaml(aligned.rubric, remarks), encoding="utf-8")
    return aligned


def forecast_alignment(
    suite: Suite, criterion: str | None, teacher: JudgeSource | None, store: FilePath | None
) -> DryRun:
    path = store_path(suite, store)
    planned = plan_alignment(suite, path, criterion, teacher)
    with_teacher(planned.plan, planned.teacher, calling=False)
    (first, *further), requests = largest_search(
        planned.plan, planned.criterion, planned.teacher, planned.parts
    )
    note = "This is the most that it would ask. Calls under rubrics that are yet to be written count as new."
    with store_if_any(path) as opened:
        judging = forecast_run(first, opened, *further)
        whole = with_further_calls(judging, first, planned.teacher, requests, opened, note)
    return msgspec.structs.replace(whole, cases=sum(_counts(planned.parts).values()))


def plan_alignment(suite: Suite, store: Path, name: str | None, teacher: JudgeSource | None) -> AlignmentPlan:
    plan = with_outputs_only(resolve(with_all_labels(suite), store))
    criterion = _chosen(suite, plan, name)
    if not plan.judges:
        raise InputError(f"The suite '{suite.name}' has no judge to align. Add one.")
    labelled = labelled_cases(plan.cases, labels_on(plan, criterion))
    parts = split_labels(labelled, learned_from(suite.criteria))
    if more := units_to_add(parts, FEWEST):
        unit = "groups" if any(case.group for case in labelled.cases) else "cases"
        is_shared = unit == "cases" and labelled.units < len(labelled.cases)
        once = "Cases with the same input and context count once. " if is_shared else ""
        raise InputError(
            f"Aligning '{criterion.name}' needs about {labelled.units + more} labelled {unit}, and has "
            f"{labelled.units}. It takes {FEWEST[0]} to learn from, {FEWEST[1]} to choose on and {FEWEST[2]} "
            f"to measure on, and these give {parts.learn.units}, {parts.choose.units} and "
            f"{parts.test.units}. {once}"
            f"Label about {more} more with `shinpan review`, or name a file or a column with --labels."
        )
    _refuse_an_unread_rubric(plan, criterion, parts)
    return AlignmentPlan(plan, criterion, teacher_of(suite, teacher), parts)


def _chosen(suite: Suite, plan: Plan, name: str | None) -> Criterion:
    """A comparison needs no criterion, so one is made up to carry its rubric."""
    judged = [each for each in suite.criteria if method_of(each).bind]
    for spec in specs_in_use(plan.judging):
        if spec.compares and not plan.judging.criteria_of(spec.name):
            judged.append(Criterion(name="quality", method=spec.name))
    if name is not None:
        judged = [each for each in [criterion_named(suite, name)] if each in judged]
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


async def _aligned(planned: AlignmentPlan, store: Store, progress: bool) -> Alignment:
    criterion, parts, language = planned.criterion, planned.parts, planned.plan.rules.language
    rubric, agreement = criterion.rubric or Rubric(), None
    async with open_with_teacher(planned.plan, planned.teacher, store) as (plan, teacher, calls):
        search = RubricSearch(RubricTrials(plan, criterion, calls, progress), teacher, parts)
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
        warnings=in_language([*plan.warnings, *calls.warnings], language),
        usage=calls.usage,
    )


def _counts(parts: LabelParts) -> dict[str, int]:
    return {"learn": len(parts.learn.cases), "choose": len(parts.choose.cases), "test": len(parts.test.cases)}

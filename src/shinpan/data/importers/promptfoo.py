"""promptfoo's results, as `promptfoo eval -o FILE` writes them in JSON or JSON Lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from shinpan.data.importers.imported import PASS_RATE, PASS_RATE_CRITERION, ToolCriterion
from shinpan.data.importers.promptfoo_grades import (
    Assertion,
    Grade,
    counted_grades,
    unrun_grades,
    without_unanswered,
)
from shinpan.data.importers.scores import ToolResults, ToolScore
from shinpan.judgments import CHECK

_PROVIDER_ERROR = 2  # a `failureReason`

_ByCriterion = dict[str, list[Grade]]


class _PromptfooTest(Struct):
    description: str | None = None
    vars: dict[str, object] = {}
    assertions: list[Assertion] = field(default_factory=list, name="assert")


class _IdAndLabel(Struct):
    id: str | None = None
    label: str | None = None


class _PromptfooResult(Struct, rename="camel"):
    test_idx: int
    test_case: _PromptfooTest
    provider: _IdAndLabel
    prompt: _IdAndLabel
    prompt_idx: int
    response: dict[str, object] | None = None
    grading_result: Grade | None = None
    success: bool | None = None
    failure_reason: int = 0
    error: str | None = None

    @property
    def grading(self) -> Grade | None:
        return None if self.failure_reason == _PROVIDER_ERROR else self.grading_result


def results_in(results: object) -> ToolResults:
    typed = msgspec.convert(results, list[_PromptfooResult], strict=False)
    typed.sort(key=lambda each: (each.test_idx, each.prompt_idx))
    systems = _system_names(typed)
    grades = [
        counted_grades(each.grading) if each.grading else unrun_grades(each.test_case.assertions, each.error)
        for each in typed
    ]
    grades = without_unanswered(grades)
    weighted = {grade.name for own in grades for grade in own if grade.weight}
    grouped = [_by_criterion(own, weighted) for own in grades]
    asserted = _criteria(grouped)
    # An assertion's function may return further scores, and nothing says which end of those is better.
    named = (name for each in typed if each.grading for name in each.grading.named_scores or ())
    further = [name for name in dict.fromkeys(named) if name not in asserted and name != PASS_RATE]
    scores = [
        score
        for result, own in zip(typed, grouped, strict=True)
        for score in _scores(result, systems[result.prompt_idx], own, further)
    ]
    shown = (ToolCriterion(name, weight=0, gated=False) for name in further)
    return ToolResults(scores, [*({PASS_RATE: PASS_RATE_CRITERION} | asserted).values(), *shown])


def _by_criterion(grades: Sequence[Grade], weighted: set[str]) -> _ByCriterion:
    """An assertion of weight 0 is kept apart from those of its name that count."""
    grouped = defaultdict(list)
    for grade in grades:
        apart = not grade.weight and grade.name in weighted
        grouped[f"{grade.name} (weight 0)" if apart else grade.name].append(grade)
    return grouped


def _criteria(grouped: Sequence[_ByCriterion]) -> dict[str, ToolCriterion]:
    weights = defaultdict(list)
    for own in grouped:
        for name, grades in own.items():
            weights[name].append(sum(grade.weight for grade in grades))
    return {name: ToolCriterion(name, fmean(each), gated=any(each)) for name, each in weights.items()}


def _scores(
    result: _PromptfooResult, system: str, grouped: _ByCriterion, further: Sequence[str]
) -> Iterator[ToolScore]:
    values = result.test_case.vars
    shared = ToolScore(
        test=result.test_case.description or str(result.test_idx),
        named_by_user=not values,
        asserts=repr((result.test_case.description, result.test_case.assertions)),
        system=system,
        criterion=PASS_RATE,
        input=next(iter(values.values())) if len(values) == 1 else dict(sorted(values.items())),
        output=(result.response or {}).get("output"),
    )
    for criterion, grades in grouped.items():
        weights = [grade.weight for grade in grades]
        yield replace(
            shared,
            criterion=criterion,
            score=fmean([grade.score or 0 for grade in grades], weights if any(weights) else None),
            failed=any(grade.failed for grade in grades),
            reason="\n".join(grade.reason or "" for grade in grades),
        )
    grading, grades = result.grading or Grade(), [grade for own in grouped.values() for grade in own]
    for name in (name for name in further if name in (grading.named_scores or ())):
        score = (grading.named_scores or {})[name]
        yield replace(shared, criterion=name, score=score, failed=any(grade.failed for grade in grades))
    passed = grading.passed if result.success is None else result.success
    if grades and passed is not None and PASS_RATE not in grouped:
        erred = result.grading is None or grading.is_scoring_error
        failed = erred or any(grade.failed and grade.weight for grade in grades)
        yield replace(shared, method=CHECK, score=float(passed), failed=failed, reason=grading.reason)


def _system_names(results: Sequence[_PromptfooResult]) -> dict[int, str]:
    """A system is a provider with a prompt. Its name holds whichever of the two vary."""
    columns = {
        each.prompt_idx: (each.provider.label or each.provider.id or "", each.prompt.label or "")
        for each in results
    }
    prompts = list(dict.fromkeys(prompt for _, prompt in columns.values()))
    several_providers = len({provider for provider, _ in columns.values()}) > 1

    def name(provider: str, prompt: str) -> str:
        # A prompt with no label of its own is labelled with its text.
        short = f"prompt{prompts.index(prompt) + 1}" if "{{" in prompt or len(prompt) > 40 else prompt
        return provider if len(prompts) == 1 else f"{provider}/{short}" if several_providers else short

    names = {index: name(*column) for index, column in columns.items()}
    distinct = len(set(names.values())) == len(names)
    return names if distinct else {index: f"{each}#{index + 1}" for index, each in names.items()}

"""promptfoo's results, as `promptfoo eval -o FILE` writes them in JSON or JSON Lines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

import msgspec
from msgspec import Struct, field

from shinpan.data.importers.scores import ToolScore

# promptfoo scores a grader's failure as 0. Only some of them carry `graderError`.
_GRADER_FAILURES = (
    "API error",
    "API call error",
    "No output",
    "Error parsing output",
    "Could not extract JSON",
    "Could not perform remote grading",
    "Custom function threw error",
)
_PROVIDER_ERROR = 2  # a `failureReason`


class _Assertion(Struct):
    type: str = "assertion"
    metric: str | None = None
    weight: float = 1
    members: list["_Assertion"] = field(default_factory=list, name="assert")


class _Grade(Struct, rename="camel"):
    score: float | None = None
    reason: str | None = None
    assertion: _Assertion | None = None
    metadata: dict[str, object] | None = None
    component_results: list["_Grade"] | None = None

    @property
    def failed(self) -> bool:
        marked = bool((self.metadata or {}).get("graderError"))
        says_so = not self.score and (self.reason or "").startswith(_GRADER_FAILURES)
        return marked or says_so or self.score is None


class _PromptfooTest(Struct):
    description: str | None = None
    vars: dict[str, object] = {}
    assertions: list[_Assertion] = field(default_factory=list, name="assert")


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
    grading_result: _Grade | None = None
    failure_reason: int = 0
    error: str | None = None


def scores_in(results: object) -> Iterator[ToolScore]:
    typed = msgspec.convert(results, list[_PromptfooResult], strict=False)
    typed.sort(key=lambda each: (each.test_idx, each.prompt_idx))
    systems = _system_names(typed)
    for result in typed:
        values = result.test_case.vars
        for criterion, grades in _grades_by_criterion(result).items():
            failed = not grades or any(grade.failed for grade in grades)
            yield ToolScore(
                test=result.test_case.description or str(result.test_idx),
                named_by_user=not values,
                system=systems[result.prompt_idx],
                criterion=criterion,
                score=None if failed else _weighted_mean(grades),
                failed=failed,
                reason="\n".join(grade.reason or "" for grade in grades) or result.error,
                input=next(iter(values.values())) if len(values) == 1 else dict(sorted(values.items())),
                output=(result.response or {}).get("output"),
            )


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


def _grades_by_criterion(result: _PromptfooResult) -> dict[str, list[_Grade]]:
    """By metric, or by type where an assertion names none. After an error each list is empty."""
    if result.failure_reason == _PROVIDER_ERROR or result.grading_result is None:
        asked = [member for each in result.test_case.assertions for member in each.members or [each]]
        return {each.metric or each.type: [] for each in asked}
    grades = defaultdict(list)
    for grade in result.grading_result.component_results or ():
        if grade.assertion and grade.assertion.type != "assert-set":
            grades[grade.assertion.metric or grade.assertion.type].append(grade)
    return grades


def _weighted_mean(grades: Sequence[_Grade]) -> float:
    weights = [grade.assertion.weight if grade.assertion else 1 for grade in grades]
    return fmean([grade.score or 0 for grade in grades], weights if sum(weights) else None)

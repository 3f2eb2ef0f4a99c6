"""promptfoo's results, as `promptfoo eval -o FILE` writes them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from shinpan.data.files import parse_json
from shinpan.data.importers import (
    PASS_RATE,
    PASS_RATE_CRITERION,
    Imported,
    ToolCriterion,
    ToolScore,
    from_scores,
)
from shinpan.data.table import TextTable
from shinpan.judgments import CHECK

TOOL = "promptfoo"

_OBJECTS = ("testCase", "provider", "prompt", "response", "gradingResult")
_SET = "assert-set"
_SCRIPTS = ("javascript", "python", "ruby")
_BY_A_GRADER = re.compile(
    r"(not-)?([\w-]+-rubric|g-eval|factuality|model-graded-.+|(answer|conversation)-relevance|context-.+"
    r"|select-best|trajectory:goal-success)"
)
# promptfoo scores an error as 0, or as 1 under `not-`, and marks only some with `graderError`.
# These say that a script threw or that a reply could not be read.
_OWN_ERROR = re.compile(
    r"(Python|Ruby) code execution failed|Custom function threw error|Error running (Python|Ruby) script"
    r"|Python error:|Error parsing output|Could not (extract|parse) (JSON|context-|the grader)"
    r"|Could not perform remote grading|Model grader produced a malformed response|Invalid regex pattern"
    r"|[\w-]+ produced malformed response|Search rubric evaluation failed|Invalid similarity score"
    r"|G-Eval criterion \d.* failed:|Webhook error:"
)
# These are how providers word a failed call. They count only where a file's fields cannot tell.
_CALL_ERROR = re.compile(
    r"(?:(?:(?!The |An? )[A-Zxn][\w.]* ){0,4}API(?: [\w-]+){0,3} (?:error|failed)"
    r"|Rate limit(?:ed| exceeded)|Quota exceeded|No (?:output|embedding)|Malformed response(?: data)?"
    r"|(?:[\w.]+ ){0,2}(?:[Rr]equest|Service|Network|Connection|HTTP|WebSocket|AI) (?:error|failed|timed out)"
    r")(?:[:.]|$| [\d(]| (?:after|with|for) )"
    r"|Unknown error fetching|Error calling |Failed to call |API returned invalid JSON"
)
_EXCEPTION = re.compile(r"\w*(?:Error|Exception):")


_PROVIDER_ERROR = 2  # a `failureReason`


class _Assertion(Struct):
    type: str = "assertion"
    metric: str | None = None
    value: object = None
    threshold: object = None
    weight: float = 1
    members: list["_Assertion"] = field(default_factory=list, name="assert")


class _Metadata(Struct, rename="camel"):
    grader_error: object = None
    rendered_grading_prompt: object = None  # it is kept only beside a grader's answer
    assertion_set: _Assertion | None = None


class _TokensUsed(Struct):
    completion: float | None = None
    cached: float | None = None


class _Grade(Struct, rename="camel"):
    passed: bool | None = field(default=None, name="pass")
    score: float | None = None
    reason: str | None = None
    assertion: _Assertion | None = None
    metadata: _Metadata | None = None
    tokens_used: _TokensUsed | None = None
    named_scores: dict[str, float | None] | None = None
    component_results: list["_Grade"] | None = None

    @property
    def asserted(self) -> _Assertion:
        return self.assertion or (self.metadata and self.metadata.assertion_set) or _Assertion(_SET)

    @property
    def name(self) -> str:
        return self.asserted.metric or self.asserted.type

    @property
    def weight(self) -> float:
        return max(self.asserted.weight, 0)

    @property
    def shows_a_reply(self) -> bool:
        tokens, metadata = self.tokens_used or _TokensUsed(), self.metadata or _Metadata()
        return bool(tokens.completion or tokens.cached or metadata.rendered_grading_prompt)

    @property
    def could_be_an_error(self) -> bool:
        return self.score == 0 or (self.score == 1 and self.asserted.type.startswith("not-"))

    @property
    def failed(self) -> bool:
        """Say whether it is an error. A grader that wrote a reply gave that reason, however it reads."""
        if self.score is None or (self.metadata and self.metadata.grader_error):
            return True
        kind, reason = self.asserted.type, self.reason or ""
        if not self.could_be_an_error:
            return False
        # No two embeddings have a similarity of exactly 0.
        if _OWN_ERROR.match(reason) or (kind.startswith("similar") and self.tokens_used):
            return True
        if self.shows_a_reply:
            return False
        is_script = kind.removeprefix("not-") in _SCRIPTS  # its author may word a failure as an error
        return bool(_CALL_ERROR.match(reason) or (not is_script and _EXCEPTION.match(reason)))

    @property
    def is_scoring_error(self) -> bool:
        return (self.reason or "").startswith(("Scoring function error:", "Assertion aggregation error:"))


_ByCriterion = dict[str, list[_Grade]]


class _Test(Struct):
    description: str | None = None
    vars: dict[str, object] = {}
    assertions: list[_Assertion] = field(default_factory=list, name="assert")


class _IdAndLabel(Struct):
    id: str | None = None
    label: str | None = None


class _Result(Struct, rename="camel"):
    test_idx: int
    test_case: _Test
    provider: _IdAndLabel
    prompt: _IdAndLabel
    prompt_idx: int
    response: dict[str, object] | None = None
    grading_result: _Grade | None = None
    success: bool | None = None
    failure_reason: int = 0
    error: str | None = None

    @property
    def grading(self) -> _Grade | None:
        return None if self.failure_reason == _PROVIDER_ERROR else self.grading_result


def detect(content: object) -> bool:
    match content:
        case {"results": {"results": _}}:
            return True
    # Its JSON Lines have an `id` and a `score` too, which are not what they seem.
    return isinstance(content, TextTable) and {"testIdx", "promptIdx", "testCase"} <= set(content.columns)


def rows(content: Any) -> Imported:
    is_table = isinstance(content, TextTable)
    results = (
        list(map(_from_cells, content.iter_rows(named=True))) if is_table else content["results"]["results"]
    )
    typed = msgspec.convert(results, list[_Result], strict=False)
    typed.sort(key=lambda each: (each.test_idx, each.prompt_idx))
    systems = _system_names(typed)
    grades = [
        _counted_grades(each.grading)
        if each.grading
        else _unrun_grades(each.test_case.assertions, each.error)
        for each in typed
    ]
    grades = _without_unanswered(grades)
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
    return from_scores(TOOL, scores, [*({PASS_RATE: PASS_RATE_CRITERION} | asserted).values(), *shown])


def _from_cells(row: Mapping[str, str | None]) -> dict[str, object]:
    return {key: parse_json(cell.encode()) if key in _OBJECTS else cell for key, cell in row.items() if cell}


def _counted_grades(grading: _Grade) -> list[_Grade]:
    """Return each assertion's grade once, with the weight that it has in the test's score."""
    return [each for grade in _without_copies(grading.component_results or []) for each in _flattened(grade)]


def _without_unanswered(grades: Sequence[Sequence[_Grade]]) -> list[list[_Grade]]:
    """Take the score from each grade whose grader never replied, whatever its reason says.

    Some graders report no tokens even when they do reply. Their other grades in the file show that.
    """
    graded = [each for own in grades for each in own if _BY_A_GRADER.fullmatch(each.asserted.type)]
    counting = {each.asserted.type for each in graded if each.shows_a_reply or each.tokens_used}
    counting -= {
        each.asserted.type
        for each in graded
        if each.score is not None and not (each.shows_a_reply or each.could_be_an_error)
    }

    def is_unanswered(grade: _Grade) -> bool:
        return grade.asserted.type in counting and grade.could_be_an_error and not grade.shows_a_reply

    return [[replace(each, score=None) if is_unanswered(each) else each for each in own] for own in grades]


def _unrun_grades(assertions: Sequence[_Assertion], error: str | None) -> list[_Grade]:
    """Return grades with no score, for a test whose provider failed."""

    def unrun(assertion: _Assertion) -> _Grade:
        return _Grade(
            reason=error, assertion=assertion, component_results=list(map(unrun, assertion.members))
        )

    return [each for assertion in assertions for each in _flattened(unrun(assertion))]


def _without_copies(grades: Sequence[_Grade]) -> Iterator[_Grade]:
    """Yield each grade once: promptfoo lists a grade's parts inside it, and again after it."""
    copies: list[_Grade] = []
    for grade in grades:
        if copies and (grade.score, grade.reason) == (copies[0].score, copies[0].reason):
            del copies[0]
        else:
            copies = list(grade.component_results or ())
            yield grade


def _flattened(grade: _Grade) -> list[_Grade]:
    """Replace a set by its members, which share its weight. Any other grade keeps its named parts."""
    parts = [each for each in grade.component_results or () if each.assertion]
    if grade.asserted.type != _SET:
        named = (each for each in parts if each.name != grade.name)
        return [grade, *(_with_weight(each, each.weight if grade.weight else 0) for each in named)]
    total = sum(each.weight for each in parts) or 1
    return [_with_weight(each, grade.weight * each.weight / total) for each in parts]


def _with_weight(grade: _Grade, weight: float) -> _Grade:
    return replace(grade, assertion=replace(grade.asserted, weight=weight))


def _by_criterion(grades: Sequence[_Grade], weighted: set[str]) -> _ByCriterion:
    """Group the grades by name, keeping an assertion of weight 0 apart from those that count."""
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
    result: _Result, system: str, grouped: _ByCriterion, further: Sequence[str]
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
    grading, grades = result.grading or _Grade(), [grade for own in grouped.values() for grade in own]
    for name in (name for name in further if name in (grading.named_scores or ())):
        score = (grading.named_scores or {})[name]
        yield replace(shared, criterion=name, score=score, failed=any(grade.failed for grade in grades))
    passed = grading.passed if result.success is None else result.success
    if grades and passed is not None and PASS_RATE not in grouped:
        erred = result.grading is None or grading.is_scoring_error
        failed = erred or any(grade.failed and grade.weight for grade in grades)
        yield replace(shared, method=CHECK, score=float(passed), failed=failed, reason=grading.reason)


def _system_names(results: Sequence[_Result]) -> dict[int, str]:
    """Name each system, which is a provider with a prompt, by whichever of the two vary."""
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

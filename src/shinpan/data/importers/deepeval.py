"""DeepEval's test runs: the JSON files of DEEPEVAL_RESULTS_FOLDER, and .deepeval/.latest_test_run.json."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.data.importers import (
    PASS_RATE,
    PASS_RATE_CRITERION,
    Imported,
    Mark,
    ToolCriterion,
    ToolScore,
    from_scores,
    lower_passes,
)
from shinpan.judgments import CHECK

TOOL = "DeepEval"

_DEFAULT_NAMES = ("test_", "conversational_test_")


class _Metric(Struct, rename="camel"):
    name: str = "Expectations"  # the verdict on a test's `expectations` has no name of its own
    score: float | None = None
    threshold: float | None = None
    success: bool | None = None
    reason: str | None = None
    error: str | None = None
    evaluation_model: str | None = None
    strict_mode: bool | None = None
    flaky: bool = False  # DeepEval shows such a metric, and lets it decide nothing

    @property
    def mark(self) -> Mark:
        if self.strict_mode and self.threshold in (0, 1):
            # Strict mode asks for the best score, so that the other end would fail.
            return 1 - self.threshold, self.threshold, False
        return None if self.error else self.score, self.threshold, self.success


class _Span(Struct, rename="camel"):
    name: str | None = None
    type: str = "span"
    metrics_data: list[_Metric] | None = None


class _Test(Struct, rename="camel"):
    name: str
    input: object = None
    actual_output: object = None
    expected_output: object = None
    context: object = None
    retrieval_context: object = None
    scenario: str | None = None
    turns: list[dict[str, object]] | None = None
    metrics_data: list[_Metric] | None = None
    expectations_data: _Metric | None = None
    trace: dict[str, object] | None = None
    success: bool | None = None


class _Run(Struct, rename="camel"):
    test_cases: list[_Test] = []
    conversational_test_cases: list[_Test] = []


def detect(content: object) -> bool:
    return isinstance(content, dict) and ("testRunData" in content or "testCases" in content)


def rows(content: Mapping[str, object]) -> Imported:
    typed = msgspec.convert(content.get("testRunData", content), _Run)
    tests = [*typed.test_cases, *typed.conversational_test_cases]
    uses = Counter(test.name for test in tests)
    own = [(_own_metrics(test), _by_name(_component_metrics(test))) for test in tests]
    by_name = _by_name(each for whole, parts in own for each in chain(whole, *parts.values()))
    criteria = {PASS_RATE: PASS_RATE_CRITERION} | {name: _criterion(each) for name, each in by_name.items()}
    scores = (
        _scores(test, [*whole, *map(_mean, parts.values())], named_once=uses[test.name] == 1)
        for test, (whole, parts) in zip(tests, own, strict=True)
    )
    return from_scores(TOOL, list(chain.from_iterable(scores)), criteria.values())


def _own_metrics(test: _Test) -> list[_Metric]:
    """Return the metrics of the whole test. Those of its trace are usually listed in both places."""
    listed = [*(test.metrics_data or ()), *filter(None, [test.expectations_data])]
    of_trace = msgspec.convert((test.trace or {}).get("metricsData") or [], list[_Metric])
    names = {each.name for each in listed}
    return [*listed, *(each for each in of_trace if each.name not in names)]


def _component_metrics(test: _Test) -> Iterator[_Metric]:
    """Yield the metrics in `llmSpans`, `retrieverSpans` and the like, each named for its component."""
    lists = (spans for key, spans in (test.trace or {}).items() if key.endswith("Spans") and spans)
    for span in (each for spans in lists for each in msgspec.convert(spans, list[_Span])):
        for metric in span.metrics_data or ():
            yield replace(metric, name=f"{metric.name} ({span.name or span.type})")


def _by_name(metrics: Iterable[_Metric]) -> dict[str, list[_Metric]]:
    by_name = defaultdict(list)
    for metric in metrics:
        by_name[metric.name].append(metric)
    return by_name


def _mean(runs: Sequence[_Metric]) -> _Metric:
    """Give a component that ran several times in a test one score, which is missing if any run's is."""
    scores = [each.score for each in runs if each.score is not None]
    marks = [each.success for each in runs if each.success is not None]
    return replace(
        runs[0],
        score=fmean(scores) if len(scores) == len(runs) else None,
        success=all(marks) if marks else None,
        error=next(filter(None, (each.error for each in runs)), None),
        reason="\n".join(dict.fromkeys(each.reason for each in runs if each.reason)),
    )


def _criterion(metrics: Sequence[_Metric]) -> ToolCriterion:
    """Tell the direction by the marks: older versions give toxicity 0 as the best, and newer ones 1."""
    decides = not all(each.flaky for each in metrics)
    return ToolCriterion(
        metrics[0].name,
        weight=float(decides),
        gated=decides,
        marks_show_lower=lower_passes(each.mark for each in metrics),
        complemented=True,
    )


def _scores(test: _Test, metrics: Sequence[_Metric], *, named_once: bool) -> Iterator[ToolScore]:
    shared = ToolScore(
        test=test.name,
        named_by_user=named_once and not test.name.startswith(_DEFAULT_NAMES),
        asserts=repr((test.expected_output, test.context)),
        criterion=PASS_RATE,
        input=test.input or test.scenario or _said_by_user(test),
        output=test.actual_output or test.turns,
        reference=test.expected_output,
        context=test.retrieval_context,
    )
    for metric in metrics:
        yield replace(
            shared,
            criterion=metric.name,
            judge=metric.evaluation_model,
            score=metric.score,
            failed=bool(metric.error),
            reason=metric.error or metric.reason,
        )
    deciding = [each for each in metrics if not each.flaky and (each.success is not None or each.error)]
    if deciding and all(each.name != PASS_RATE for each in metrics):
        passed = all(each.success for each in deciding) if test.success is None else test.success
        yield replace(shared, method=CHECK, score=float(passed), failed=any(each.error for each in deciding))


def _said_by_user(test: _Test) -> str:
    return "\n".join(str(turn.get("content")) for turn in test.turns or () if turn.get("role") == "user")

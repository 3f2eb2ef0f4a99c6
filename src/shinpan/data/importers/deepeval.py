"""DeepEval's test runs: the JSON files of DEEPEVAL_RESULTS_FOLDER, and .deepeval/.latest_test_run.json."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.data.importers.imported import PASS_RATE, PASS_RATE_CRITERION, Mark, ToolCriterion, lower_passes
from shinpan.data.importers.scores import ToolResults, ToolScore
from shinpan.judgments import CHECK

_DEFAULT_NAMES = ("test_", "conversational_test_")


class _DeepEvalMetric(Struct, rename="camel"):
    name: str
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


class _DeepEvalTest(Struct, rename="camel"):
    name: str
    input: object = None
    actual_output: object = None
    expected_output: object = None
    retrieval_context: object = None
    scenario: str | None = None
    turns: list[dict[str, object]] | None = None
    metrics_data: list[_DeepEvalMetric] | None = None
    success: bool | None = None


class _DeepEvalRun(Struct, rename="camel"):
    test_cases: list[_DeepEvalTest] = []
    conversational_test_cases: list[_DeepEvalTest] = []


def results_in(run: object) -> ToolResults:
    typed = msgspec.convert(run, _DeepEvalRun)
    tests = [*typed.test_cases, *typed.conversational_test_cases]
    uses = Counter(test.name for test in tests)
    by_name = defaultdict(list)
    for metric in (each for test in tests for each in test.metrics_data or ()):
        by_name[metric.name].append(metric)
    criteria = {PASS_RATE: PASS_RATE_CRITERION} | {name: _criterion(each) for name, each in by_name.items()}
    scores = (_scores(test, named_once=uses[test.name] == 1) for test in tests)
    return ToolResults(list(chain.from_iterable(scores)), list(criteria.values()))


def _criterion(metrics: Sequence[_DeepEvalMetric]) -> ToolCriterion:
    """Older versions score toxicity, bias and hallucination with 0 the best, and newer ones with 1."""
    decides = not all(each.flaky for each in metrics)
    return ToolCriterion(
        metrics[0].name,
        weight=float(decides),
        gated=decides,
        marks_show_lower=lower_passes(each.mark for each in metrics),
        complemented=True,
    )


def _scores(test: _DeepEvalTest, *, named_once: bool) -> Iterator[ToolScore]:
    shared = ToolScore(
        test=test.name,
        named_by_user=named_once and not test.name.startswith(_DEFAULT_NAMES),
        criterion=PASS_RATE,
        input=test.input or test.scenario or _said_by_user(test),
        output=test.actual_output or test.turns,
        reference=test.expected_output,
        context=test.retrieval_context,
    )
    metrics = test.metrics_data or []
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


def _said_by_user(test: _DeepEvalTest) -> str:
    return "\n".join(str(turn.get("content")) for turn in test.turns or () if turn.get("role") == "user")

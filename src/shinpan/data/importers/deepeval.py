"""DeepEval's test runs: the JSON files of DEEPEVAL_RESULTS_FOLDER, and .deepeval/.latest_test_run.json."""

from collections import Counter
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from shinpan.data.importers.scores import ToolScore

_DEFAULT_NAMES = ("test_", "conversational_test_")


class _DeepEvalMetric(Struct, rename="camel"):
    name: str
    score: float | None = None
    threshold: float | None = None
    success: bool | None = None
    reason: str | None = None
    error: str | None = None
    evaluation_model: str | None = None

    @property
    def lower_is_better(self) -> bool:
        """Older versions score toxicity, bias and hallucination so, and only `success` shows it."""
        if self.error or self.score is None or self.threshold is None or self.success is None:
            return False
        return self.score != self.threshold and self.success == (self.score < self.threshold)


class _DeepEvalTest(Struct, rename="camel"):
    name: str
    input: object = None
    actual_output: object = None
    expected_output: object = None
    retrieval_context: object = None
    scenario: str | None = None
    turns: list[dict[str, object]] | None = None
    metrics_data: list[_DeepEvalMetric] | None = None


class _DeepEvalRun(Struct, rename="camel"):
    test_cases: list[_DeepEvalTest] = []
    conversational_test_cases: list[_DeepEvalTest] = []


def scores_in(run: object) -> Iterator[ToolScore]:
    typed = msgspec.convert(run, _DeepEvalRun)
    tests = [*typed.test_cases, *typed.conversational_test_cases]
    uses = Counter(test.name for test in tests)
    reverse = {each.name for test in tests for each in test.metrics_data or () if each.lower_is_better}
    for test in tests:
        for metric in test.metrics_data or ():
            flip = metric.name in reverse
            yield ToolScore(
                test=test.name,
                named_by_user=uses[test.name] == 1 and not test.name.startswith(_DEFAULT_NAMES),
                criterion=f"1 - {metric.name}" if flip else metric.name,
                judge=metric.evaluation_model,
                score=1 - metric.score if flip and metric.score is not None else metric.score,
                failed=bool(metric.error),
                reason=metric.error or metric.reason,
                input=test.input or test.scenario or _said_by_user(test),
                output=test.actual_output or test.turns,
                reference=test.expected_output,
                context=test.retrieval_context,
            )


def _said_by_user(test: _DeepEvalTest) -> str:
    return "\n".join(str(turn.get("content")) for turn in test.turns or () if turn.get("role") == "user")

"""What the public functions share: their arguments' types, and waiting for a coroutine.

The types are for editors. docs/reference/suite.md explains each suite key.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypedDict, TypeVar

from shinpan.calls import Request
from shinpan.suite.load import SuiteSource, load_suite
from shinpan.suite.schema import Suite
from shinpan.text import Language
from shinpan.text_file import FilePath, Rows

Value = TypeVar("Value")
Keys = Mapping[str, object]  # a part of a suite, with the keys that its file would have
# A model's name as in "openai:MODEL", a judge's keys, or a function that is given each request.
JudgeSource = str | Keys | Callable[[Request], object]
# A column, a system's keys, or a function that is given each case as a mapping.
SystemSource = str | Keys | Callable[..., object]
Where = Mapping[str, str] | Sequence[tuple[str, str]]  # a column, and the value that a row must have


class DecisionKeys(TypedDict, total=False):
    """The suite keys that `analyze` takes, beside its named arguments."""

    criteria: Sequence[str | Keys] | None
    gate: Keys | None
    measures: Mapping[str, Keys | None] | Sequence[str] | None
    combine: Literal["verdict", "probability"] | None
    tie_band: float | None
    cascade: bool | Keys | None
    labels_are_random: bool | None
    low_confidence: float | None
    paired: bool | None
    seed: int | None


class AnalyzeKeys(DecisionKeys, total=False):
    language: Language | None


class AuditKeys(DecisionKeys, total=False):
    """The suite keys that `audit` takes, beside its named arguments."""

    name: str | None
    data: Rows | None
    columns: Mapping[str, str] | None
    systems: Mapping[str, SystemSource] | Sequence[str] | None
    trials: int | None
    sheet: str | None
    sample: int | None
    strip_thinking: bool | None
    text_only: bool | None
    baseline: str | None
    stop_early: bool | None
    method: str | None
    judges: Sequence[JudgeSource] | None
    repeats: int | None
    reasks: int | None
    reasons: bool | None
    one_call: bool | None
    prompts: Mapping[str, FilePath] | None
    checks: Sequence[Keys] | None
    metrics: Sequence[Literal["bleu", "rouge"]] | None
    must_include: Sequence[str] | None
    may_omit: Sequence[str] | None
    severity: Literal["judge", "matrix"] | None
    error_types: Mapping[str, str] | None
    error_weights: Mapping[str, float] | None
    models: Mapping[str, str] | None
    notes: str | None
    budget: Keys | None
    executor: Literal["local", "batch", "ray", "aws"] | None
    ray: Keys | None
    aws: Keys | None


class DriftKeys(AuditKeys, AnalyzeKeys, total=False):
    encoding: str | None


class SuiteKeys(DriftKeys, total=False):
    """Every top-level key of a suite. One that is given replaces the suite's own, unless it is None."""

    against: str | None
    judge: JudgeSource | None
    labels: Rows | None


class RunOptions(SuiteKeys, total=False):
    run_name: str | None
    out: FilePath | None
    store: FilePath | None
    limit: int | None
    progress: bool
    reuse_outputs: bool
    explain: bool


def suite_of(source: SuiteSource, **settings: object) -> Suite:
    """Load a suite, unless the command line has done so already."""
    return source if isinstance(source, Suite) and not settings else load_suite(source, **settings)


def conditions(where: Where) -> list[tuple[str, str]]:
    return list(where.items() if isinstance(where, Mapping) else where)


def names_in(judge: JudgeSource | Sequence[str] | None) -> list[str]:
    """Return the judges that an argument names. Keys or a function replace the judges, and name none."""
    return [judge] if isinstance(judge, str) else list(judge) if isinstance(judge, Sequence) else []


def wait_for(work: Coroutine[Any, Any, Value]) -> Value:
    """Run a coroutine from plain code, also where an event loop is already running, as in a notebook."""
    if not _inside_a_loop():
        return asyncio.run(work)
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(loop.run_until_complete, task).result()
        except KeyboardInterrupt:
            loop.call_soon_threadsafe(task.cancel)
            raise
        finally:
            thread.submit(loop.close)


def _inside_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True

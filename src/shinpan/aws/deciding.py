"""A detached run as it travels, and the aggregator's decision on it."""

import asyncio
import io
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
from msgspec import Struct

from shinpan.aws.stack import (
    EndedRun,
    Metric,
    OpenRun,
    Stack,
    all_outcomes,
    await_calls,
    compressed,
    decompressed,
    input_key,
    metrics_of,
    outcomes_of,
    result_key,
    send_requests,
    spare_calls_of,
    store_key,
)
from shinpan.calls import Failure, Outcome, Reply, Request
from shinpan.cases import Case
from shinpan.execution.scheduler import Deliver
from shinpan.messages import message
from shinpan.providers.spec import server_of
from shinpan.run_record import RunRecord
from shinpan.runner.plan import Plan
from shinpan.runner.planning import plan_of
from shinpan.runner.questions import next_requests
from shinpan.runner.session import cut_short, run_plan
from shinpan.store import FILE_NAME, Store, load_run, save_run
from shinpan.suite.models import Model
from shinpan.suite.schema import Suite
from shinpan.text import Text

# A detached run's suite, cases and labels, as they travel from the submitter to the aggregator.


class _DetachedInput(Struct, frozen=True):
    suite: dict[str, Any]
    prompts: dict[str, bytes]
    cases: tuple[Case, ...]
    labels: bytes | None
    warnings: tuple[Text, ...]
    left_out: int = 0
    systems: tuple[str, ...] = ()  # in their order, which a failure in the first case would change
    must_pass_left_out: int = 0


def write_input(suite: Suite, plan: Plan) -> bytes:
    # A stack that was deployed before a key was added would refuse that key, even at its default.
    of_the_submitter = {"data", "labels", "prompts", "systems", "against", "trials"}
    keys = suite.model_dump(mode="json", exclude=of_the_submitter, exclude_defaults=True)
    for written, judge in zip(keys.get("judges", ()), plan.judges, strict=True):
        written["base_url"] = server_of(judge)  # part of each request's key; nothing is ever sent there
    labels = None if plan.labels is None else plan.labels.write_ipc_stream(None).getvalue()
    prompts = {method: path.read_bytes() for method, path in suite.prompts.items()}
    given = _DetachedInput(
        keys,
        prompts,
        plan.cases,
        labels,
        plan.warnings,
        plan.left_out,
        plan.judging.systems,
        plan.must_pass_left_out,
    )
    return compressed(given)


def read_input(content: bytes, folder: Path) -> Plan:
    """The plan, with no re-asks, since it has one round. Its own prompts are written into `folder`."""
    given: _DetachedInput = decompressed(content, _DetachedInput)
    prompts = {method: folder / f"{number}.jinja" for number, method in enumerate(given.prompts)}
    for method, path in prompts.items():
        path.write_bytes(given.prompts[method])
    suite = Suite.model_validate(given.suite | {"data": [], "prompts": prompts, "reasks": 0})
    labels = None if given.labels is None else pl.read_ipc_stream(io.BytesIO(given.labels))
    plan = plan_of(suite, given.cases)
    judging = replace(plan.judging, systems=given.systems or plan.judging.systems)
    return replace(
        plan,
        judging=judging,
        labels=labels,
        warnings=given.warnings,
        left_out=given.left_out,
        must_pass_left_out=given.must_pass_left_out,
    )


# The executor of a waiting run: requests go to the queue, and their outcomes are polled for.

IN_FLIGHT = 500
POLL_SECONDS = 1.0
OVERDUE = message("calls.stopped.aws_timeout")


@dataclass
class QueueExecutor:
    """The dispatcher retries by itself, so each request is sent with its share of `budget.calls`."""

    stack: Stack
    opened: OpenRun
    calls_left: int | None = None  # of the budget, less the shares of requests in flight
    _spare_calls: dict[Request, int] = field(default_factory=dict)  # of those requests

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        waiting: dict[str, Request] = {}
        more = True
        while more or waiting:
            new: list[Request] = []
            while more and len(waiting) < IN_FLIGHT and self._has_room(model):
                if (request := next(requests, None)) is None:
                    more = False
                else:
                    self._take_share(model, request)
                    waiting[request.key] = request
                    new.append(request)
            overdue = self.opened.is_overdue
            if not overdue:
                send_requests(self.stack, self.opened, model, new, self._spare_calls)
            if (more and not waiting) or (waiting and not overdue):
                await asyncio.sleep(POLL_SECONDS)
            arrived = outcomes_of(self.stack, self.opened.run, list(waiting))
            for key in list(waiting if overdue else arrived):
                request, outcome = waiting.pop(key), arrived.get(key) or Failure("expired")
                self._return_share(request, outcome)
                deliver(request, outcome)

    def _has_room(self, model: Model) -> bool:
        """A request waits for room for all its retries, as long as one in flight may give some back."""
        return self.calls_left is None or self.calls_left > model.retries or not self._spare_calls

    def _take_share(self, model: Model, request: Request) -> None:
        if self.calls_left is not None:
            self._spare_calls[request] = max(0, min(model.retries, self.calls_left - 1))
            self.calls_left -= 1 + self._spare_calls[request]

    def _return_share(self, request: Request, outcome: Outcome) -> None:
        if self.calls_left is not None:
            rate_limited = isinstance(outcome, Failure) and outcome.cause == "rate_limited"
            self.calls_left += self._spare_calls.pop(request) - outcome.failed_attempts + rate_limited


# Runs and replies travel through S3 as small stores, so they have the store's own versioned format.


@contextmanager
def temporary_store(stack: Stack, *, source: str | None = None, target: str | None = None) -> Iterator[Store]:
    """A temporary store that starts as the object `source`, and ends as the object `target`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, FILE_NAME)
        if source:
            stack.client("s3").download_file(stack.bucket, source, str(file))
        with Store(file) as store:
            yield store
        if target:
            stack.client("s3").upload_file(str(file), stack.bucket, target)


# The aggregator's decision. A detached run is replayed from its outcomes, by the code that any run uses.


@dataclass(frozen=True)
class _ReplayExecutor:
    outcomes: Mapping[str, Outcome]
    unsent: dict[Request, Model] = field(default_factory=dict)

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        for request in requests:
            if request.key not in self.outcomes:
                self.unsent[request] = model
            deliver(request, self.outcomes.get(request.key) or Failure("expired"))


def decide(stack: Stack, opened: OpenRun, *, complete: bool) -> tuple[EndedRun, list[Metric]] | None:
    """Store the result in S3, or return None where controls have been queued and must come first.

    A waiting run comes with its result, since its rounds depended on it.
    """
    target = result_key(opened.run, FILE_NAME)
    with temporary_store(stack, source=store_key(opened.run), target=target) as store:
        record = load_run(store) if opened.calls is None else _replayed(stack, opened, store, complete)
    if record is None:
        return None
    result = record.result
    stack.put(result_key(opened.run, "result.json"), msgspec.json.encode(result))
    ended = EndedRun(
        decision=result.decision,
        exit_code=result.exit_code,
        headline=result.wording(record.rules.language).headline,
        has_result=True,
        position=tuple(each for each in result.position if each.task is None),
    )
    missing_share = record.judgments["cause"].count() / max(record.judgments.height, 1)
    return ended, list(metrics_of(opened.name, result, record.rules.gate, missing_share))


def _replayed(stack: Stack, opened: OpenRun, store: Store, complete: bool) -> RunRecord | None:
    plan = read_input(stack.get(input_key(opened.run)), store.file.parent)
    outcomes = all_outcomes(stack, opened.run)
    asked = [
        request for judge in plan.judges for request in next_requests(plan.judging, judge, plan.cases, store)
    ]
    executor = _ReplayExecutor(outcomes)
    record = asyncio.run(run_plan(plan, store, executor=executor))
    if complete and executor.unsent and not opened.is_overdue:
        _queue_controls(stack, opened, executor, plan.execution.budget.calls, record)
        return None
    # A replay that stops at a fatal failure has not come to every reply, and all were paid for.
    for request in asked:
        if isinstance(reply := outcomes.get(request.key), Reply):
            store.save_reply(request, msgspec.structs.replace(reply, failed_attempts=0))
    record = record if complete and not executor.unsent else cut_short(record, OVERDUE)
    save_run(store, record)
    return record


def _queue_controls(
    stack: Stack, opened: OpenRun, replay: _ReplayExecutor, budget: int | None, record: RunRecord
) -> None:
    """Only a replay can tell that a run would pass. It asked for no more than the budget has room for."""
    usage, unsent = record.facts.usage, replay.unsent
    spare = spare_calls_of(unsent, budget and budget - usage.calls - usage.failed)
    for request, model in unsent.items():
        send_requests(stack, opened, model, [request], spare)
    await_calls(stack, opened, len(replay.outcomes) + len(unsent))

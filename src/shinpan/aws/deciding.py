"""The aggregator's decision. A detached run is replayed from its outcomes, by the code that any run uses."""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec

from shinpan.aws.detached_input import read_input
from shinpan.aws.dynamodb import EndedRun, OpenRun, all_outcomes, await_calls
from shinpan.aws.metrics import Metric, metrics_of
from shinpan.aws.queue_executor import OVERDUE
from shinpan.aws.s3_stores import temporary_store
from shinpan.aws.sqs import send_requests, spare_calls_of
from shinpan.aws.stack import Stack, input_key, result_key, store_key
from shinpan.calls import Failure, Outcome, Reply, Request
from shinpan.execution.executors.protocol import Deliver
from shinpan.pipeline.run_plan import cut_short, run_plan
from shinpan.pipeline.stored_replies import next_requests
from shinpan.run_record import RunRecord
from shinpan.store.database import FILE_NAME, Store
from shinpan.store.runs import load_run, save_run
from shinpan.suite.models import Model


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

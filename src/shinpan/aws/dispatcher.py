"""The Lambda function that puts queued requests to Bedrock, and saves what came of them."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec.structs import asdict

from shinpan.aws.stack import (
    QueuedRequest,
    Record,
    Stack,
    address_of,
    outcomes_of,
    own_stack,
    save_outcome,
    unpack,
)
from shinpan.calls import Failure, Outcome, Reply, Request, after_failures, digest
from shinpan.execution.scheduler import Scheduler, open_scheduler
from shinpan.providers.spec import connect, provider_spec
from shinpan.suite.models import Model

_SPARE_SECONDS = 15  # of the function's time, kept for reporting what was not finished
_REDELIVERY_SECONDS = 20

_log = logging.getLogger(__name__)
_stack = cache(own_stack)
_step_downs: dict[str, frozenset[str]] = {}  # by model; lasts as long as the Lambda instance


def handle(event: Mapping[str, Any], context: Any) -> dict[str, list[dict[str, str]]]:
    """Answer a batch of messages. Return those that were not dealt with, which SQS then delivers again."""
    stack, records = _stack(), event["Records"]
    seconds = context.get_remaining_time_in_millis() / 1000 - _SPARE_SECONDS
    failed = asyncio.run(_dispatch(stack, records, seconds))
    for record in failed:
        # Otherwise it would stay hidden for as long as this function may run.
        with suppress(stack.client("sqs").exceptions.ClientError):
            stack.client("sqs").change_message_visibility(
                QueueUrl=stack.queue,
                ReceiptHandle=record["receiptHandle"],
                VisibilityTimeout=_REDELIVERY_SECONDS,
            )
    return {"batchItemFailures": [{"itemIdentifier": record["messageId"]} for record in failed]}


async def _dispatch(stack: Stack, records: Sequence[Record], seconds: float) -> list[Record]:
    taken: set[tuple[str, str]] = set()
    async with open_scheduler(
        lambda model: connect(model, _step_downs.get(model.model, frozenset()))
    ) as executor:
        work = (asyncio.wait_for(_answer(stack, executor, record, taken), seconds) for record in records)
        errors = await asyncio.gather(*work, return_exceptions=True)
    for record, error in zip(records, errors, strict=True):
        if error:
            _log.error("Message %s was not dealt with: %r", record["messageId"], error)
    return [record for record, error in zip(records, errors, strict=True) if error]


async def _answer(stack: Stack, executor: Scheduler, record: Record, taken: set[tuple[str, str]]) -> None:
    run, key = address_of(record)
    message: QueuedRequest = unpack(stack, record["body"], QueuedRequest)
    model = Model(name=digest(message.settings), **asdict(message.settings))
    if not provider_spec(model.provider).runs_on_aws:
        raise ValueError(f"{model.model} is not a Bedrock model")
    if (run, key) in taken or time.time() > message.deadline or outcomes_of(stack, run, [key]):
        return
    taken.add((run, key))
    failed = 0

    def may_retry(_: Model, __: Request, failure: Failure) -> bool:
        nonlocal failed
        counts = failure.cause != "rate_limited"
        if counts and message.spare_calls is not None and failed >= message.spare_calls:
            return False
        failed += counts + failure.failed_attempts
        return True

    def deliver(_: Request, outcome: Outcome) -> None:
        if isinstance(outcome, Reply):
            _step_downs[model.model] = frozenset(outcome.step_downs)
        save_outcome(stack, run, key, after_failures(outcome, failed))

    await executor.execute(model, iter([message.request]), deliver, may_retry)

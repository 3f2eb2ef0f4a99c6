"""Handing a suite to the stack, and either waiting for its replies or leaving it there."""

import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime

from shinpan.api.running import cut_short
from shinpan.aws.detached_input import write_input
from shinpan.aws.dynamodb import OpenRun, save_open_run
from shinpan.aws.package import prompts_version
from shinpan.aws.queue_executor import OVERDUE, QueueExecutor
from shinpan.aws.s3_stores import temporary_store
from shinpan.aws.sqs import send_requests
from shinpan.aws.stack import explaining_errors, find_stack, input_key, store_key
from shinpan.calls import Request
from shinpan.errors import InputError
from shinpan.execution.executors.protocol import Executor
from shinpan.github.workflow import commit_of
from shinpan.pipeline.resolve.planning import AnyPath, Job, checked_job, store_path
from shinpan.pipeline.stored_replies import case_exchanges, lacking_steps, next_requests
from shinpan.run_record import RunRecord
from shinpan.store.database import Store
from shinpan.store.runs import save_run
from shinpan.suite.keys import Suite


async def run_waiting(suite: Suite, judge_with: Callable[[Executor], Awaitable[RunRecord]]) -> RunRecord:
    """Every round goes through the queue. The finished run is handed in, for its status and metrics."""
    stack, opened = find_stack(suite.aws.stack, suite.aws.region), _new_run(suite)
    with explaining_errors():
        save_open_run(stack, opened)
        record = await judge_with(QueueExecutor(stack, opened, suite.budget.calls))
        record = cut_short(record, OVERDUE) if opened.is_overdue else record
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            save_run(handed_in, record)
    return record


def submit_detached(suite: Suite, *, store: AnyPath | None = None, limit: int | None = None) -> str:
    """Queue what the store lacks, and return the run's name at once."""
    if problem := next(_further_rounds(suite), None):
        raise InputError(
            f"A detached run has one round, so it cannot {problem}. Remove that, or wait for it."
        )
    job = checked_job(suite, store, limit)
    stack = find_stack(suite.aws.stack, suite.aws.region)
    if prompts_version() not in stack.package:
        raise InputError(
            f"The stack '{stack.name}' has another version of shinpan's prompts, and could not read this "
            "run's replies. Deploy a new `shinpan aws package`, or leave out --detach."
        )
    with Store(store_path(suite, store)) as own, explaining_errors():
        asked = [(judge, set(next_requests(suite, judge, job.cases, own))) for judge in suite.judges]
        opened = _new_run(suite, calls=len({request for _, requests in asked for request in requests}))
        _keep_to_budget(suite, opened)
        stack.put(input_key(opened.run), write_input(job))
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            _copy_known_replies(job, own, handed_in)
        save_open_run(stack, opened)
        spare_calls = _spare_calls(suite, {request for _, requests in asked for request in requests})
        for judge, requests in asked:
            send_requests(stack, opened, judge, requests, spare_calls)
    return opened.run


def _new_run(suite: Suite, calls: int | None = None) -> OpenRun:
    return OpenRun(
        run=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}",
        name=suite.name,
        deadline=time.time() + suite.aws.timeout,
        calls=calls,
        commit=commit_of(os.environ) if os.environ.get("GITHUB_ACTIONS") else None,
    )


def _further_rounds(suite: Suite) -> Iterator[str]:
    wanted = {
        "follow a `cascade`": suite.cascade,
        "`stop_early`": suite.stop_early,
        "write `steps: auto` first": lacking_steps(suite),
        "stop at `budget.cost`": suite.budget.cost,
    }
    return (what for what, is_set in wanted.items() if is_set)


def _keep_to_budget(suite: Suite, opened: OpenRun) -> None:
    if suite.budget.calls is not None and (opened.calls or 0) > suite.budget.calls:
        raise InputError(
            f"The run needs {opened.calls:,} calls, and `budget.calls` is {suite.budget.calls:,}. "
            "Raise it, or use --limit."
        )


def _spare_calls(suite: Suite, requests: set[Request]) -> dict[Request, int]:
    """Nobody waits to grant retries, so what the first attempts leave of the budget is shared out."""
    if suite.budget.calls is None or not requests:
        return {}
    each, rest = divmod(suite.budget.calls - len(requests), len(requests))
    return {request: each + (place < rest) for place, request in enumerate(requests)}


def _copy_known_replies(job: Job, own: Store, handed_in: Store) -> None:
    for judge in job.suite.judges:
        for _, history in case_exchanges(job.suite, judge, job.cases, own):
            for exchange in history:
                if exchange.reply:
                    handed_in.save_reply(exchange.request, exchange.reply)

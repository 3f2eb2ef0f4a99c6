"""Handing a suite to the stack, and either waiting for its replies or leaving it there."""

import asyncio
import os
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

from shinpan.aws.detached_input import write_input
from shinpan.aws.dynamodb import OpenRun, save_open_run
from shinpan.aws.package import prompts_version
from shinpan.aws.queue_executor import OVERDUE, QueueExecutor
from shinpan.aws.s3_stores import temporary_store
from shinpan.aws.sqs import send_requests, spare_calls_of
from shinpan.aws.stack import explaining_errors, find_stack, input_key, store_key
from shinpan.errors import InputError, ShinpanError
from shinpan.execution.executors.protocol import Executor
from shinpan.github.workflow import commit_of
from shinpan.pipeline.judging import open_judges
from shinpan.pipeline.making import open_maker, with_all_outputs
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.probes.controls import copy_controls
from shinpan.pipeline.resolve.planning import check_judges, plan_of, resolve_to_run, store_path
from shinpan.pipeline.run_plan import cut_short
from shinpan.pipeline.stored_replies import case_exchanges, lacking_steps, next_requests
from shinpan.run_record import RunRecord
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.store.runs import save_run
from shinpan.store.saved_labels import save_ties
from shinpan.suite.keys import Suite


async def run_waiting(plan: Plan, judge_with: Callable[[Executor], Awaitable[RunRecord]]) -> RunRecord:
    """Every round goes through the queue. The finished run is handed in, for its status and metrics."""
    stack, opened = find_stack(plan.execution.aws.stack, plan.execution.aws.region), _new_run(plan)
    with explaining_errors():
        save_open_run(stack, opened)
        record = await judge_with(QueueExecutor(stack, opened, plan.execution.budget.calls))
        record = cut_short(record, OVERDUE) if opened.is_overdue else record
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            save_run(handed_in, record)
    return record


def submit_detached(
    suite: Suite, *, store: FilePath | None = None, limit: int | None = None, reuse_outputs: bool = False
) -> str:
    """Queue what the store lacks, and return the run's name at once."""
    if problem := next(_further_rounds(suite), None):
        raise InputError(
            f"A detached run has one round, so it cannot {problem}. Remove that, or wait for it."
        )
    if any(each.check and each.check.python for each in suite.criteria):
        raise InputError(
            "The stack runs nobody's code, so a detached run cannot have a `python` check. Wait for it."
        )
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path, limit, reuse_outputs=reuse_outputs))
    stack = find_stack(suite.aws.stack, suite.aws.region)
    if prompts_version() not in stack.package:
        raise InputError(
            f"The stack '{stack.name}' has another version of shinpan's prompts, and could not read this "
            "run's replies. Deploy a new `shinpan aws package`, or leave out --detach."
        )
    with Store(path) as own, explaining_errors():
        save_ties(own, plan.name, plan.label_ties)
        plan, made = asyncio.run(_with_outputs(plan, own)) if plan.making else (plan, 0)
        budget = suite.budget.calls and suite.budget.calls - made
        asked = [(judge, set(next_requests(plan.judging, judge, plan.cases, own))) for judge in plan.judges]
        distinct = {request for _, requests in asked for request in requests}
        if budget is not None and len(distinct) > budget:
            raise InputError(
                f"The run needs {len(distinct):,} calls, and `budget.calls` is {budget:,}. "
                "Raise it, or use --limit."
            )
        opened = _new_run(plan, calls=len(distinct))
        spare_calls = spare_calls_of(distinct, budget and budget - len(distinct))
        left = suite.changed(budget=suite.budget.changed(calls=budget))  # controls must fit in it too
        stack.put(input_key(opened.run), write_input(left, plan))
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            _copy_known_replies(plan, own, handed_in)
        save_open_run(stack, opened)
        for judge, requests in asked:
            send_requests(stack, opened, judge, requests, spare_calls)
    return opened.run


async def _with_outputs(plan: Plan, store: Store) -> tuple[Plan, int]:
    """The submitter makes the outputs, since the stack runs nobody's code. Also the calls that they took."""
    here = replace(plan, judges=(), execution=plan.execution.changed(executor="local"))
    async with open_judges(here, store) as (here, calls), open_maker(here, calls, lambda *_: None) as maker:
        assert maker
        made = await with_all_outputs(plan, maker)
    if calls.stopped:
        raise ShinpanError(f"Nothing was submitted. {calls.stopped.en}")
    for system in maker.broken:
        error = (next(iter(maker.made.values())).faults or {})[system].message
        raise ShinpanError(f"Nothing was submitted: {system} failed on all of its first cases. {error}")
    return made, calls.usage.system_calls + calls.usage.failed


def _new_run(plan: Plan, calls: int | None = None) -> OpenRun:
    return OpenRun(
        run=f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}",
        name=plan.name,
        deadline=time.time() + plan.execution.aws.timeout,
        calls=calls,
        commit=commit_of(os.environ) if os.environ.get("GITHUB_ACTIONS") else None,
    )


def _further_rounds(suite: Suite) -> Iterator[str]:
    wanted = {
        "follow a `cascade`": suite.cascade,
        "`stop_early`": suite.stop_early,
        "write `steps: auto` first": lacking_steps(plan_of(suite).judging),
        "stop at `budget.cost`": suite.budget.cost,
    }
    return (what for what, is_set in wanted.items() if is_set)


def _copy_known_replies(plan: Plan, own: Store, handed_in: Store) -> None:
    for judge in plan.judges:
        for _, history in case_exchanges(plan.judging, judge, plan.cases, own):
            for exchange in history:
                if exchange.reply:
                    handed_in.save_reply(exchange.request, exchange.reply)
    copy_controls(own, handed_in)

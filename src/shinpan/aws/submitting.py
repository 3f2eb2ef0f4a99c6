"""Handing a suite to the stack, waiting for its replies or leaving it there, and fetching a finished run."""

import asyncio
import os
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from shinpan.aws.deciding import OVERDUE, temporary_store, write_input
from shinpan.aws.package import prompts_version
from shinpan.aws.stack import (
    EndedRun,
    OpenRun,
    Stack,
    ended_run,
    explaining_errors,
    find_stack,
    input_key,
    is_open,
    outcomes_of,
    result_key,
    save_open_run,
    send_requests,
    spare_calls_of,
    store_key,
)
from shinpan.calls import Failure, Outcome, Request
from shinpan.errors import InputError, ShinpanError
from shinpan.execution.scheduler import Deliver, Executor
from shinpan.reports.exports import REPORT_FILES, write_reports
from shinpan.reports.github import commit_of
from shinpan.run_record import RunRecord
from shinpan.runner.controls import copy_controls
from shinpan.runner.overwriting import inputs_of, prepare_folder
from shinpan.runner.plan import Plan, store_path
from shinpan.runner.planning import make_plan, plan_of
from shinpan.runner.questions import lacking_steps, next_requests, stored_exchanges
from shinpan.runner.rounds import Judged
from shinpan.runner.session import Session, cut_short
from shinpan.store import FILE_NAME, Store, load_run, save_run
from shinpan.suite.models import Model
from shinpan.suite.schema import Suite
from shinpan.text_file import FilePath

_IN_FLIGHT = 500
_POLL_SECONDS = 1.0  # for the outcomes of calls
_FETCH_POLL_SECONDS = 10  # for the end of a run


class StackSession(Session):
    """A run whose every round goes through the stack's queue."""

    @classmethod
    def _own_executor(cls, plan: Plan) -> Executor:
        stack, opened = find_stack(plan.execution.aws.stack, plan.execution.aws.region), _new_run(plan)
        with explaining_errors():
            save_open_run(stack, opened)
        return _QueueExecutor(stack, opened, plan.execution.budget.calls)

    async def decide(self, judged: Judged) -> RunRecord:
        """Decide, and hand the finished run in, for its commit status and its metrics."""
        record, queue = await super().decide(judged), self.calls.executor
        assert isinstance(queue, _QueueExecutor)
        record = cut_short(record, OVERDUE) if queue.opened.is_overdue else record
        with (
            explaining_errors(),
            temporary_store(queue.stack, target=store_key(queue.opened.run)) as handed_in,
        ):
            save_run(handed_in, record)
        return record


@dataclass
class _QueueExecutor:
    """Sends requests to the queue, and polls for their outcomes.

    The dispatcher retries by itself, so each request is sent with its share of `budget.calls`.
    """

    stack: Stack
    opened: OpenRun
    calls_left: int | None = None  # of the budget, less the shares of requests in flight
    _spare_calls: dict[Request, int] = field(default_factory=dict)  # of those requests

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        with explaining_errors():
            await self._send_and_poll(model, requests, deliver)

    async def _send_and_poll(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        waiting: dict[str, Request] = {}
        more = True
        while more or waiting:
            new: list[Request] = []
            while more and len(waiting) < _IN_FLIGHT and self._has_room(model):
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
                await asyncio.sleep(_POLL_SECONDS)
            arrived = outcomes_of(self.stack, self.opened.run, list(waiting))
            for key in list(waiting if overdue else arrived):
                request, outcome = waiting.pop(key), arrived.get(key) or Failure("expired")
                self._return_share(request, outcome)
                deliver(request, outcome)

    def _has_room(self, model: Model) -> bool:
        """Whether a request's retries all fit. It waits for that while one in flight may give some back."""
        return self.calls_left is None or self.calls_left > model.retries or not self._spare_calls

    def _take_share(self, model: Model, request: Request) -> None:
        if self.calls_left is not None:
            self._spare_calls[request] = max(0, min(model.retries, self.calls_left - 1))
            self.calls_left -= 1 + self._spare_calls[request]

    def _return_share(self, request: Request, outcome: Outcome) -> None:
        if self.calls_left is not None:
            rate_limited = isinstance(outcome, Failure) and outcome.cause == "rate_limited"
            self.calls_left += self._spare_calls.pop(request) - outcome.failed_attempts + rate_limited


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
    plan = make_plan(suite, store, limit, reuse_outputs=reuse_outputs)
    stack = find_stack(suite.aws.stack, suite.aws.region)
    if prompts_version() not in stack.package:
        raise InputError(
            f"The stack '{stack.name}' has another version of shinpan's prompts, and could not read this "
            "run's replies. Deploy a new `shinpan aws package`, or leave out --detach."
        )
    with explaining_errors():
        return asyncio.run(_submit(suite, plan, stack))


async def _submit(suite: Suite, plan: Plan, stack: Stack) -> str:
    async with Session.open(plan, local=True) as session:
        made, own = await _make_outputs(session), session.store
        budget = (
            suite.budget.calls
            and suite.budget.calls - made.facts.usage.system_calls - made.facts.usage.failed
        )
        asked = [(judge, set(next_requests(plan.judging, judge, made.cases, own))) for judge in plan.judges]
        distinct = {request for _, requests in asked for request in requests}
        if budget is not None and len(distinct) > budget:
            raise InputError(
                f"The run needs {len(distinct):,} calls, and `budget.calls` is {budget:,}. "
                "Raise it, or use --limit."
            )
        opened = _new_run(plan, calls=len(distinct))
        spare_calls = spare_calls_of(distinct, budget and budget - len(distinct))
        left = suite.changed(budget=suite.budget.changed(calls=budget))  # controls must fit in it too
        stack.put(input_key(opened.run), write_input(left, plan, made))
        with temporary_store(stack, target=store_key(opened.run)) as handed_in:
            _copy_known_replies(plan, made, own, handed_in)
        save_open_run(stack, opened)
        for judge, requests in asked:
            send_requests(stack, opened, judge, requests, spare_calls)
    return opened.run


async def _make_outputs(session: Session) -> Judged:
    """Make the outputs on this machine, since the stack runs nobody's code."""
    made = await session.make_outputs()
    if session.calls.stopped:
        raise ShinpanError(f"Nothing was submitted. {session.calls.stopped.en}")
    for system in made.facts.broken:
        error = (made.cases[0].faults or {})[system].message
        raise ShinpanError(f"Nothing was submitted: {system} failed on all of its first cases. {error}")
    return made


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


def _copy_known_replies(plan: Plan, made: Judged, own: Store, handed_in: Store) -> None:
    for judge in plan.judges:
        for _, history in stored_exchanges(plan.judging, judge, made.cases, own):
            for exchange in history:
                if exchange.reply:
                    handed_in.save_reply(exchange.request, exchange.reply)
    copy_controls(own, handed_in)


def fetch(
    run: str,
    suite: Suite | None,
    *,
    stack: str | None = None,
    region: str | None = None,
    store: FilePath | None = None,
    out: Path | None = None,
    wait: bool = False,
) -> RunRecord:
    """Bring a finished run into the local store, with its replies, so that they are not paid for again."""
    prepare_folder(out, REPORT_FILES, inputs_of(suite, store))
    settings = (suite or Suite(data=[])).aws
    found = find_stack(stack or settings.stack, region or settings.region)
    with Store(store_path(suite, store)) as opened:
        record = _fetch_into(opened, found, run, wait)
    if out:
        write_reports(record, out)
    return record


def _fetch_into(store: Store, stack: Stack, run: str, wait: bool) -> RunRecord:
    with explaining_errors():
        ended = _await_end(stack, run, wait)
        if not ended.has_result:
            raise ShinpanError(f"{ended.headline} Submit it again.")
        with temporary_store(stack, source=result_key(run, FILE_NAME)) as fetched:
            record = load_run(fetched)
            for request, reply in fetched.exchanges():
                store.save_reply(request, reply)
            copy_controls(fetched, store)
    if number := store.recall(f"fetched:{run}"):
        return load_run(store, int(number))
    record = save_run(store, record)
    store.remember(f"fetched:{run}", str(record.origin.number))
    return record


def _await_end(stack: Stack, run: str, wait: bool) -> EndedRun:
    while True:
        # In this order, since a run is closed only after its end is saved.
        still_open, ended = is_open(stack, run), ended_run(stack, run)
        if ended:
            return ended
        if not still_open:
            raise InputError(
                f"The stack '{stack.name}' has no run '{run}'. Use the name that `submit` printed."
            )
        if not wait:
            raise InputError(f"The run {run} is still being judged. Fetch it later, or add --wait.")
        time.sleep(_FETCH_POLL_SECONDS)

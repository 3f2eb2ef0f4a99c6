"""What an executor is, and the one that sends calls one by one."""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Protocol

from shinpan.calls import Failure, Outcome, Request, digest
from shinpan.execution.retries import Call, QueuedProvider, ServerQueue, Throttle
from shinpan.providers.spec import Provider, is_own_server, origin_of, provider_spec, server_of
from shinpan.store import Store
from shinpan.suite.models import Model

# What an executor is. It moves requests, and knows neither methods nor the cache.

Deliver = Callable[[Request, Outcome], None]
# Asked once before each further attempt. A yes counts the failed one; after a no, it is delivered.
MayRetry = Callable[[Model, Request, Failure], bool]


def always_retry(model: Model, request: Request, failure: Failure) -> bool:
    return True


class Executor(Protocol):
    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        """Deliver one final outcome for each request taken from `requests`, in any order.

        Requests are taken only as there is room to send them, since the caller ends the iterator to
        keep to a budget. It may be called for several models at once, and again for later rounds.
        """


# The executor that sends calls one by one, at the pace and with the retries that retries.py sets.

Connect = Callable[[Model], AbstractAsyncContextManager[Provider]]

_GRACE_SECONDS = 3  # after a fatal failure, for calls in flight, which may be paid for already


@asynccontextmanager
async def open_scheduler(connect: Connect, may_retry: MayRetry = always_retry) -> AsyncIterator["Scheduler"]:
    async with AsyncExitStack() as connections:
        yield Scheduler(connect, connections, may_retry)


class Scheduler:
    """Connects to a model when it is first needed, and keeps what it learned of it between rounds."""

    def __init__(self, connect: Connect, connections: AsyncExitStack, may_retry: MayRetry) -> None:
        self._may_retry = may_retry
        self._connect = connect
        self._connections = connections
        self._connecting = asyncio.Lock()
        self._models: dict[str, tuple[Provider, Throttle]] = {}
        self._queues: dict[str, ServerQueue] = {}  # by server

    async def execute(
        self, model: Model, requests: Iterator[Request], deliver: Deliver, may_retry: MayRetry | None = None
    ) -> None:
        """`may_retry` is for requests that have a budget of their own."""
        async with self._connecting:
            if model.title not in self._models:
                provider = await self._connections.enter_async_context(self._connect(model))
                self._models[model.title] = self._queued(model, provider), Throttle(model)
        await _ScheduledRound(
            *self._models[model.title], requests, deliver, partial(may_retry or self._may_retry, model)
        ).run()

    def _queued(self, model: Model, provider: Provider) -> Provider:
        if (origin := origin_of(model)) is None:
            return provider
        queue = self._queues.setdefault(origin, ServerQueue())
        # A judge is not timed, so it starts singly only on a kind of server that is known to queue.
        if is_own_server(model) and (model.is_system or provider_spec(model.provider).own_address):
            queue.go_singly()
        return QueuedProvider(queue, model, provider)


class _ScheduledRound:
    """A call that backs off waits in a heap and holds no slot, so it holds up no other call."""

    def __init__(
        self,
        provider: Provider,
        throttle: Throttle,
        requests: Iterator[Request],
        deliver: Deliver,
        may_retry: Callable[[Request, Failure], bool],
    ) -> None:
        self._may_retry = may_retry
        self._provider = provider
        self._throttle = throttle
        self._requests: Iterator[Request] | None = requests
        self._deliver = deliver
        self._now = asyncio.get_running_loop().time
        self._in_flight: dict[asyncio.Task[None], Call] = {}
        self._backing_off: list[tuple[float, int, Call]] = []  # a heap, by when each is due
        self._order = itertools.count()
        self._fatal: Failure | None = None
        self._crashed: asyncio.Task[None] | None = None

    async def run(self) -> None:
        try:
            while self._has_work() and not self._fatal and not self._crashed:
                # One reading for both: a call that fell due between two would be neither started nor awaited.
                now = self._now()
                if call := self._next_call(now):
                    self._start(call)
                elif self._has_work():
                    await self._wait_for_change(now)
            if self._fatal:
                await self._give_up(self._fatal)
            if self._crashed:
                self._crashed.result()
        finally:
            await self._cancel_in_flight()

    def _has_work(self) -> bool:
        return bool(self._requests is not None or self._in_flight or self._backing_off)

    def _next_call(self, now: float) -> Call | None:
        if not self._throttle.has_slot(now):
            return None
        if self._backing_off and self._backing_off[0][0] <= now:
            return heapq.heappop(self._backing_off)[-1]
        if self._requests is not None and self._throttle.wants_more():
            if request := next(self._requests, None):
                return Call(request)
            self._requests = None
        return None

    def _start(self, call: Call) -> None:
        self._throttle.start(call)
        task = asyncio.create_task(self._attempt(call))
        self._in_flight[task] = call
        task.add_done_callback(self._ended)

    async def _attempt(self, call: Call) -> None:
        outcome = await self._provider.send(call.request)
        delay = self._throttle.finish(call, outcome, partial(self._may_retry, call.request))
        if delay is not None:
            heapq.heappush(self._backing_off, (self._now() + delay, next(self._order), call))
            return
        if isinstance(outcome, Failure) and outcome.is_fatal:
            self._fatal = outcome
        self._deliver(call.request, outcome)

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._in_flight[task]
        if not task.cancelled() and task.exception():
            self._crashed = task
        self._throttle.changed.set()

    async def _wait_for_change(self, now: float) -> None:
        times = [self._throttle.next_start, *(due for due, _, _ in self._backing_off[:1])]
        self._throttle.changed.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(min((time for time in times if time > now), default=None)):
                await self._throttle.changed.wait()

    async def _give_up(self, fatal: Failure) -> None:
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=_GRACE_SECONDS)
        unanswered = [call for task, call in self._in_flight.items() if not task.done()]
        await self._cancel_in_flight()
        for call in unanswered + [call for _, _, call in self._backing_off]:
            self._deliver(call.request, Failure(fatal.cause, fatal.message))

    async def _cancel_in_flight(self) -> None:
        for task in self._in_flight:
            task.cancel()
        await asyncio.gather(*self._in_flight, return_exceptions=True)


# What each endpoint turned out not to accept, kept so that a later run need not find out again.


def recall_step_downs(store: Store, model: Model) -> frozenset[str]:
    return frozenset(store.recall_all(_prefix(model)).values())


def remember_step_down(store: Store, model: Model, name: str) -> None:
    store.remember(_prefix(model) + name, name)


def _prefix(model: Model) -> str:
    # Parameters count: a reasoning model may give logprobs at one effort and refuse them at another.
    return f"step_down:{digest(model.model, server_of(model), model.version, model.parameters)}:"

"""What an executor is, and the usual one: it sends calls one by one, as retries.py paces and retries them."""

import asyncio
import heapq
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Reply, Request, digest
from shinpan.execution.retries import Call, Throttle
from shinpan.providers.spec import Provider, is_own_server, origin_of, provider_spec, server_of
from shinpan.suite.models import Model

if TYPE_CHECKING:  # the store needs Polars, which the Lambda function that makes calls does not have
    from shinpan.store import Store

Deliver = Callable[[Request, Outcome], None]
# Asked once before each further attempt. A yes counts the failed one; after a no, it is delivered.
MayRetry = Callable[[Model, Request, Failure], bool]

_Send = Callable[[Request], Awaitable[Outcome]]
_Connect = Callable[[Model], AbstractAsyncContextManager[Provider]]

_GRACE_SECONDS = 3  # after a fatal failure, for calls in flight, which may be paid for already
_SINGLE_CALLS = 3, 15  # before each trial burst. Their median leaves out the loading of the model
_SMALLEST_BURST, _LARGEST_BURST = 6, 8
# A server is parallel if a burst is slowed by less, token for token. One at a time gives 3.5 to 4.5.
_SLOWDOWN = 1.8
_SILENT = 3  # timeouts in a row, after which a model's calls wait out their time together


def always_retry(model: Model, request: Request, failure: Failure) -> bool:
    return True


class Executor(Protocol):
    """Moves requests, and knows neither methods nor stored replies."""

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        """Deliver one final outcome for each request taken from `requests`, in any order.

        Requests are taken only as there is room to send them, since the caller ends the iterator to
        keep to a budget. It may be called for several models at once, and again for later rounds.
        """


@asynccontextmanager
async def open_scheduler(connect: _Connect, may_retry: MayRetry = always_retry) -> AsyncIterator["Scheduler"]:
    async with AsyncExitStack() as connections:
        yield Scheduler(connect, connections, may_retry)


class Scheduler:
    """Connects to a model when it is first needed, and keeps what it learned of it between rounds."""

    def __init__(self, connect: _Connect, connections: AsyncExitStack, may_retry: MayRetry) -> None:
        self._may_retry = may_retry
        self._connect = connect
        self._connections = connections
        self._connecting = asyncio.Lock()
        self._models: dict[str, tuple[_Send, Throttle]] = {}
        self._queues: dict[str, _ServerQueue] = {}  # by server

    async def execute(
        self, model: Model, requests: Iterator[Request], deliver: Deliver, may_retry: MayRetry | None = None
    ) -> None:
        """Send one round of requests. Pass `may_retry` where they have a budget of their own."""
        async with self._connecting:
            if model.title not in self._models:
                provider = await self._connections.enter_async_context(self._connect(model))
                self._models[model.title] = self._queued(model, provider), Throttle(model)
        await _ScheduledRound(
            *self._models[model.title], requests, deliver, partial(may_retry or self._may_retry, model)
        ).run()

    def _queued(self, model: Model, provider: Provider) -> _Send:
        if (origin := origin_of(model)) is None:
            return provider.send
        queue = self._queues.setdefault(origin, _ServerQueue())
        # A judge is not timed, so it starts singly only on a kind of server that is known to queue.
        if is_own_server(model) and (model.is_system or provider_spec(model.provider).own_address):
            queue.go_singly()
        return partial(queue.send, model, provider)


class _ScheduledRound:
    """Sends one model's requests. A call that backs off waits in a heap, and holds no slot."""

    def __init__(
        self,
        send: _Send,
        throttle: Throttle,
        requests: Iterator[Request],
        deliver: Deliver,
        may_retry: Callable[[Request, Failure], bool],
    ) -> None:
        self._may_retry = may_retry
        self._send = send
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
        outcome = await self._send(call.request)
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


@dataclass(eq=False)
class _Turn:
    model: Model
    admitted: asyncio.Event = field(default_factory=asyncio.Event)
    burst: "_Burst | None" = None
    answers_before: int = 0
    has_company: bool = False  # at its start, so it may have had to wait
    started: float = 0.0
    ended: float = 0.0
    outcome: Outcome | None = None

    @property
    def seconds(self) -> float:
        return self.ended - self.started

    @property
    def tokens(self) -> int:
        return max(1, self.outcome.tokens.output if self.outcome else 0)


@dataclass
class _Burst:
    turns: list[_Turn]
    is_trial: bool  # or else these are the calls of a silent model
    over: asyncio.Event = field(default_factory=asyncio.Event)
    was_queued: bool = False


class _ServerQueue:
    """Keeps calls out of a server's own queue, where waiting would count as latency and then as a timeout.

    A server that may take one call at a time is sent one at a time, by all the models that share it. After a
    few answers it is sent a burst. If those come back about as fast as single calls do, it is sent many from
    then on.
    """

    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        self._width = self._widest = math.inf  # calls at once: now, and after a trial that goes well
        self._waiting: list[_Turn] = []
        self._running: set[_Turn] = set()
        self._singles: defaultdict[str, list[_Turn]] = defaultdict(list)  # the last answers, by model
        self._failed_trials = 0
        self._silences: Counter[str] = Counter()
        self._hung: set[Request] = set()  # whose timeout was their own
        self._answers = 0
        self._newest_answered = 0  # the most answers that came before the start of an answered call

    def go_singly(self) -> None:
        self._width = 1

    async def send(self, model: Model, provider: Provider, request: Request) -> Outcome:
        turn = _Turn(model)
        self._waiting.append(turn)
        self._admit()
        try:
            await turn.admitted.wait()
            turn.started = self._now()
            turn.outcome = await provider.send(request)
        finally:
            self._end(turn)
        outcome = turn.outcome
        if turn.burst:
            await turn.burst.over.wait()
        if _is_timeout(outcome) and isinstance(outcome, Failure):
            return self._after_timeout(turn, request, outcome)
        if turn.burst and turn.burst.was_queued and outcome.seconds:
            ahead = [other.ended for other in turn.burst.turns if other.ended < turn.ended]
            return replace(outcome, seconds=min(outcome.seconds, turn.ended - max([turn.started, *ahead])))
        return outcome

    def _admit(self) -> None:
        while self._waiting and len(self._running) < self._width:
            for turn in self._next_turns():
                self._waiting.remove(turn)
                turn.answers_before, turn.has_company = self._answers, bool(self._running or turn.burst)
                self._running.add(turn)
                turn.admitted.set()

    def _next_turns(self) -> list[_Turn]:
        model = self._waiting[0].model
        if self._width > 1:
            return self._waiting[:1]
        own = [turn for turn in self._waiting if turn.model is model]
        if self._silences[model.title] >= _SILENT:
            burst = _Burst(own, is_trial=False)
        elif (size := min(len(own), _LARGEST_BURST, self._room(model))) >= _SMALLEST_BURST:
            burst = _Burst(own[: int(size)], is_trial=True)
        else:
            return own[:1]
        for turn in burst.turns:
            turn.burst = burst
        return burst.turns

    def _room(self, model: Model) -> float:
        """Return how many calls could wait in line and still use only half of their time."""
        singles = self._singles[model.title]
        if self._failed_trials == len(_SINGLE_CALLS) or len(singles) < _SINGLE_CALLS[self._failed_trials]:
            return 0
        return min(self._widest, model.timeout / 2 / max(median(turn.seconds for turn in singles), 1e-9))

    def _end(self, turn: _Turn) -> None:
        turn.ended = self._now()
        (self._running if turn in self._running else self._waiting).remove(turn)
        if turn.outcome and not _is_timeout(turn.outcome):
            self._answers += 1
            self._silences[turn.model.title] = 0
            self._newest_answered = max(self._newest_answered, turn.answers_before)
        singles = self._singles[turn.model.title]
        if isinstance(turn.outcome, Reply) and self._width == 1 and not turn.has_company:
            singles[:] = [*singles[-max(_SINGLE_CALLS) :], turn]
        if turn.burst and not self._running:
            self._learn_from(turn.burst)
            turn.burst.over.set()
        self._admit()

    def _learn_from(self, burst: _Burst) -> None:
        answered = [turn for turn in burst.turns if isinstance(turn.outcome, Reply)]
        if not burst.is_trial:
            burst.was_queued = bool(answered)
            return
        singles = self._singles[burst.turns[0].model.title]
        pace = median(turn.seconds / turn.tokens for turn in singles)
        seconds_if_alone = pace * sum(turn.tokens for turn in answered)
        if len(answered) < _SMALLEST_BURST:  # quick errors say nothing of a queue
            singles.clear()
            burst.was_queued = any(turn.outcome and _is_timeout(turn.outcome) for turn in burst.turns)
        elif sum(turn.seconds for turn in answered) < _SLOWDOWN * seconds_if_alone:
            self._width = self._widest
        else:
            burst.was_queued = True
        self._failed_trials += burst.was_queued

    def _after_timeout(self, turn: _Turn, request: Request, failure: Failure) -> Failure:
        """Tell a call that hung from one that waited in line. It hung if it was alone, or was overtaken."""
        if turn.burst:
            was_queued = turn.burst.was_queued
        else:
            is_overtaken = self._newest_answered > turn.answers_before
            was_queued = turn.has_company and not is_overtaken and request not in self._hung
        if not was_queued:
            self._hung.add(request)
            self._silences[turn.model.title] += 1
            return failure
        if self._width > 1:
            self._width, self._widest = 1, max(1, min(self._width, turn.model.concurrency) // 2)
            self._singles.clear()
        return replace(failure, cause="queued")


def _is_timeout(outcome: Outcome) -> bool:
    return isinstance(outcome, Failure) and outcome.cause == "timeout"


def recall_step_downs(store: "Store", model: Model) -> frozenset[str]:
    """Return what the model refused in earlier runs, so that this one need not find out again."""
    return frozenset(store.recall_all(_step_down_prefix(model)).values())


def remember_step_down(store: "Store", model: Model, name: str) -> None:
    store.remember(_step_down_prefix(model) + name, name)


def _step_down_prefix(model: Model) -> str:
    # Parameters count: a reasoning model may give logprobs at one effort and refuse them at another.
    return f"step_down:{digest(model.model, server_of(model), model.version, model.parameters)}:"

"""Keeping calls out of a server's queue, where waiting would count as latency and then as a timeout.

A server that may take one call at a time is sent one at a time, by all the models that share it. After a few
answers it is sent a burst. If those come back about as fast as single calls do, it is sent many from then on.
"""

import asyncio
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import median

from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Reply, Request
from shinpan.providers.spec import Provider
from shinpan.suite.models import Model

_SINGLE_CALLS = 3, 15  # before each trial. Their median leaves out the loading of the model
_SMALLEST_BURST, _LARGEST_BURST = 6, 8
_SLOWDOWN = (
    1.8  # of a burst, token for token, below which the server is parallel. One at a time gives 3.5 to 4.5
)
_SILENT = 3  # timeouts in a row, after which a model's calls wait out their time together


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


class ServerQueue:
    def __init__(self) -> None:
        self._now = asyncio.get_running_loop().time
        self._width = self._widest = math.inf  # calls at once: now, and after a trial that goes well
        self._waiting: list[_Turn] = []
        self._running: list[_Turn] = []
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
                self._running.append(turn)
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
        if len(answered) < _SMALLEST_BURST:  # quick errors say nothing of a queue
            singles.clear()
            burst.was_queued = any(turn.outcome and _is_timeout(turn.outcome) for turn in burst.turns)
        elif sum(turn.seconds for turn in answered) < _SLOWDOWN * pace * sum(
            turn.tokens for turn in answered
        ):
            self._width = self._widest
        else:
            burst.was_queued = True
        self._failed_trials += burst.was_queued

    def _after_timeout(self, turn: _Turn, request: Request, failure: Failure) -> Failure:
        """A call was not waiting in line if it was alone, or if a call that was sent later was answered."""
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


@dataclass(frozen=True)
class QueuedProvider:
    queue: ServerQueue
    model: Model
    provider: Provider

    async def send(self, request: Request) -> Outcome:
        return await self.queue.send(self.model, self.provider, request)

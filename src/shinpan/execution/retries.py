"""When a 429 or another fault is retried, how calls are paced, and when faults are an outage."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import TYPE_CHECKING

from shinpan.calls import RETRIED_CAUSES, SYSTEM_FAILED, Failure, Outcome, Reply, Request
from shinpan.execution.budget import likely_tokens
from shinpan.suite.models import Model

if TYPE_CHECKING:  # the store needs Polars, which the Lambda function that makes calls does not have
    from shinpan.store import Store


FIRST_BACKOFF = 0.5  # seconds; it doubles with each retry
_LONGEST_BACKOFF = 30
_LONGEST_RETRY_AFTER = 120  # a call that is told to wait longer is given up
_TIMER_SLACK = 0.01
_GROWTH = 0.1  # slots for each answer, so about one call in ten tests the limit
_REGAINED = 0.9  # the share of its last size that a window wins back quickly
_SMOOTHING = 0.2

_OUTAGE_LENGTH = 50  # requests that fail in a row, in the order they were sent
_FORBIDDEN_LENGTH = 20  # the same for 403s, from a model that has answered nothing


@dataclass(slots=True)
class Call:
    """A request on its way through the attempts it needs."""

    request: Request
    started: float = 0.0  # the latest attempt, on the event loop's clock
    faults: int = 0
    throttles: int = 0  # 429s since the model last answered anything
    answers_seen: int = 0
    failure: Failure | None = None  # of the latest attempt
    paced_tokens: int = 0


class Throttle:
    """Says when a call may start, and whether and when a failed one is tried again."""

    def __init__(self, model: Model) -> None:
        self.changed = asyncio.Event()
        self.next_start = 0.0
        self._model = model
        self._now = asyncio.get_running_loop().time
        self._window = _ConcurrencyWindow(model.concurrency)
        self._in_flight = 0
        self._answers = 0
        self._unfinished = 0
        self._throttled = 0  # calls that wait after a 429
        self._failing = 0  # calls that began to fail since the last answer
        self._giving_up = False

    def has_slot(self, now: float) -> bool:
        return self._in_flight < self._window.slots and now >= self.next_start

    def wants_more(self) -> bool:
        """Hold new requests back while many are throttled, and while the model may be down."""
        return self._throttled < 2 * self._model.concurrency and self._failing < _OUTAGE_LENGTH

    def start(self, call: Call) -> None:
        self._in_flight += 1
        self._unfinished += call.failure is None
        self._throttled -= _is_throttle(call.failure)
        call.started = self._now()
        if self._model.tokens_per_minute:
            likely = likely_tokens(call.request)
            call.paced_tokens = likely.input + likely.output
        if gap := max(self._window.gap, self._gap(call.paced_tokens)):
            # A timer fires a little late; making up for that keeps the pace at the stated limit.
            self.next_start = max(self.next_start, call.started - _TIMER_SLACK) + gap

    def finish(self, call: Call, outcome: Outcome, may_retry: Callable[[Failure], bool]) -> float | None:
        """Return the seconds until the call's next attempt, or None where this outcome is final."""
        self._in_flight -= 1
        self.changed.set()
        if used := outcome.tokens.input + outcome.tokens.output:
            self.next_start += self._gap(used) - self._gap(call.paced_tokens)
        if isinstance(outcome, Failure) and outcome.cause in RETRIED_CAUSES:
            self._failing += call.failure is None
            call.failure = outcome
            delay = self._after_throttle(call) if _is_throttle(outcome) else self._after_fault(call)
            if delay is not None and not may_retry(outcome):
                delay = None
        else:
            self._after_answer(call)
            delay = None
        if delay is None:
            self._unfinished -= 1
            if not self._unfinished:
                self._failing, self._giving_up = 0, False
        return delay

    def _gap(self, tokens: int) -> float:
        requests_limit, tokens_limit = self._model.requests_per_minute, self._model.tokens_per_minute
        return 60 * max(
            1 / requests_limit if requests_limit else 0, tokens / tokens_limit if tokens_limit else 0
        )

    def _after_answer(self, call: Call) -> None:
        self._answers += 1
        self._failing = 0
        self._giving_up = False
        self._window.answered(call.started, self._now())

    def _after_fault(self, call: Call) -> float | None:
        if call.failure and call.failure.cause == "queued":  # it will now be sent by itself
            return 0
        call.faults += 1
        return _backoff(call, call.faults, self._model.retries)

    def _after_throttle(self, call: Call) -> float | None:
        """Back off after a 429. It uses up no retry while other calls are answered, as its turn will come."""
        self._window.throttled(self._now())
        call.throttles = 1 if call.answers_seen < self._answers else call.throttles + 1
        call.answers_seen = self._answers
        # With no word on when to come back, twice the retries outlast a limit that resets each minute.
        allowed = self._model.retries * (2 if _retry_after(call) is None else 1)
        delay = _backoff(call, call.throttles, 0 if self._giving_up else allowed)
        self._giving_up = delay is None
        self._throttled += delay is not None
        return delay


def _backoff(call: Call, attempts: int, allowed: int) -> float | None:
    asked = _retry_after(call) or 0
    if attempts > allowed or asked > _LONGEST_RETRY_AFTER:
        return None
    backoff: float = min(_LONGEST_BACKOFF, FIRST_BACKOFF * 2 ** (attempts - 1))
    return max(asked, backoff * 0.75) + random.uniform(0, backoff / 2)


def _retry_after(call: Call) -> float | None:
    return call.failure.retry_after if call.failure else None


def _is_throttle(failure: Failure | None) -> bool:
    return failure is not None and failure.cause == "rate_limited"


class _ConcurrencyWindow:
    """How many calls a model takes at once. Much as in TCP, a 429 takes a slot away and answers add some."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._size = float(largest)
        self._safe_size = 0.0
        self._throttled_at: float | None = None  # until a call that began after that is answered
        self._latency = 0.0

    @property
    def slots(self) -> int:
        return int(self._size)

    @property
    def gap(self) -> float:
        """Return the seconds between starts. A throttled model may refuse bursts, so it is called evenly."""
        return 0.0 if self._size == self._largest else _REGAINED * self._latency / self._size

    def throttled(self, now: float) -> None:
        if self._throttled_at is None:
            self._throttled_at, self._safe_size = now, self._size * _REGAINED
        self._size = max(1.0, self._size - 1)

    def answered(self, started: float, now: float) -> None:
        self._latency += (now - started - self._latency) * (_SMOOTHING if self._latency else 1)
        if self._throttled_at is not None and started > self._throttled_at:
            self._throttled_at = None
        self._size = min(self._largest, self._size + (1 if self._size + 1 < self._safe_size else _GROWTH))


class OutageWatch:
    """Tells a model that fails everything from cases that always fail.

    A rerun sends only what failed before, which would look like an outage. So the store notes each
    failure, and a request that failed in an earlier run is no evidence in this one.
    """

    def __init__(self, store: "Store") -> None:
        self.has_replies = False  # in this run, or in the store
        self._store = store
        self._failed_before = set(store.recall_all(_note("")))
        self._sent = 0
        self._places: dict[str, int] = {}  # of requests in flight
        self._after_last_reply = 0
        self._failures: dict[int, Failure] = {}  # by place

    def sent(self, key: str) -> None:
        self._places[key] = self._sent
        self._sent += _note(key) not in self._failed_before

    def answered(self, key: str, outcome: Outcome) -> None:
        place = self._places.pop(key)
        is_new = _note(key) not in self._failed_before
        if isinstance(outcome, Reply) or outcome.cause == SYSTEM_FAILED:
            self.has_replies = True
            self._after_last_reply = max(self._after_last_reply, place + is_new)
            if not is_new:
                self._store.remember(_note(key), None)
        elif is_new:
            self._failures[place] = outcome
            self._store.remember(_note(key), outcome.cause)

    def outage(self) -> list[Failure]:
        """Return the failures in a row since the last reply, if they are enough to make an outage."""
        places = range(self._after_last_reply, self._after_last_reply + _OUTAGE_LENGTH)
        failures = [self._failures[place] for place in takewhile(self._failures.__contains__, places)]
        is_shut_out = not self.has_replies and all(each.is_forbidden for each in failures)
        return failures if len(failures) >= (_FORBIDDEN_LENGTH if is_shut_out else _OUTAGE_LENGTH) else []


def _note(key: str) -> str:
    return f"failed:{key}"

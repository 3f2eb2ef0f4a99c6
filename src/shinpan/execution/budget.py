"""What a run has spent, and whether its budget has room for another call."""

import operator
from collections import Counter

from msgspec.structs import astuple

from shinpan.calls import Failure, Outcome, Reply, Request, Tokens
from shinpan.execution.cost import likely_tokens, price_of, price_of_tokens
from shinpan.messages import message
from shinpan.result import Usage
from shinpan.suite.keys import ExecutionSettings
from shinpan.suite.models import Model
from shinpan.text import Text
from shinpan.usage import tier_in

_LONG_REPLY = 4096  # tokens reserved for a reply, until the model has shown how long its replies are


class BudgetTracker:
    """A call reserves a high estimate of its price before it is sent, and settles when it is answered.

    So the budget also holds on executors that send thousands of calls before the first one is billed.
    Every attempt counts toward `budget.calls`, answered or not, except one that was rate limited.
    """

    def __init__(self, settings: ExecutionSettings) -> None:
        self.retry_refused: Text | None = None  # why, once a failed call could not be tried again
        self._budget = settings.budget
        self._batched = settings.executor == "batch"
        self._paid = 0
        self._system_calls = 0  # among those paid for
        self._failed_by_cause: Counter[str] = Counter()
        self._tokens = Tokens()
        self._cost = 0.0
        self._timeouts_cost = 0.0  # an estimate: a server may finish, and bill, a call that was given up
        self._cost_is_known = True
        self._reserved: dict[str, float] = {}  # by the key of each request in flight
        self._reserved_cost = 0.0
        self._longest_reply: Counter[str] = Counter()  # by model
        self._dearest_reply: dict[str, float] = {}  # of those that said what they cost

    @property
    def _failed(self) -> int:
        return self._failed_by_cause.total() - self._failed_by_cause["rate_limited"]

    def exhausted(self) -> Text | None:
        """Why no further call may be made, if that is so."""
        calls, cost = self._budget.calls, self._budget.cost
        if calls is not None and self._paid + self._failed >= calls:
            return message("calls.stopped.out_of_calls", calls=calls)
        if cost is not None and self._cost + self._timeouts_cost >= cost:
            return _out_of_money(cost, self._timeouts_cost)
        return None

    def reserve(self, model: Model, request: Request, key: str) -> bool:
        """False where the call has to wait for those in flight to settle."""
        if self._budget.calls is not None and self._attempts() >= self._budget.calls:
            return False
        price = 0.0
        if self._budget.cost is not None:
            price = self._high_price(model, request)
            committed = self._cost + self._timeouts_cost + self._reserved_cost
            if self._reserved and committed + price > self._budget.cost:
                return False
        self._reserved[key] = price
        self._reserved_cost += price
        return True

    def retry(self, model: Model, request: Request, failure: Failure) -> bool:
        """Count a failed attempt if there is room for another. Otherwise it is left to be settled."""
        calls, cost = self._budget.calls, self._budget.cost
        reserved = self._reserved[request.key]
        if failure.cause != "rate_limited":
            timeouts_cost = self._timeouts_cost + _timeout_cost(failure, reserved)
            if calls is not None and self._attempts() + failure.failed_attempts >= calls:
                self.retry_refused = message("calls.stopped.out_of_calls", calls=calls)
                return False
            if cost is not None and self._cost + timeouts_cost >= cost:
                self.retry_refused = _out_of_money(cost, timeouts_cost)
                return False
        self._count(model, failure, reserved)
        return True

    def settle(self, model: Model, key: str, outcome: Outcome) -> None:
        reserved = self._reserved.pop(key, 0.0)
        self._reserved_cost -= reserved
        self._count(model, outcome, reserved)
        if isinstance(outcome, Failure) and outcome.cause in model.own_faults and not _is_billed(outcome):
            # A system's failure is its answer.
            self._failed_by_cause[outcome.cause] -= 1
            self._paid += 1
            self._system_calls += 1

    def _attempts(self) -> int:
        return self._paid + self._failed + len(self._reserved)

    def _count(self, model: Model, outcome: Outcome, reserved: float) -> None:
        # A worker elsewhere says how many attempts it lost, and not why.
        self._failed_by_cause["retried"] += outcome.failed_attempts
        tokens = outcome.tokens
        counted = _is_billed(outcome)
        if not counted and not isinstance(outcome, Reply):
            self._failed_by_cause[outcome.cause] += 1
            self._timeouts_cost += _timeout_cost(outcome, reserved)
            return
        self._paid += 1
        self._system_calls += model.is_system
        if outcome.cost is not None:
            self._dearest_reply[model.title] = max(self._dearest_reply.get(model.title, 0.0), outcome.cost)
        self._tokens = Tokens(*map(operator.add, astuple(self._tokens), astuple(tokens)))
        self._longest_reply[model.title] = max(self._longest_reply[model.title], tokens.output)
        price = price_of(model, outcome)
        self._cost_is_known &= price is not None
        # A server that counts no tokens must not make the budget endless.
        self._cost += (price or 0.0) if counted else reserved

    def usage(self, cached: int) -> Usage:
        return Usage(
            calls=self._paid - self._system_calls,
            system_calls=self._system_calls,
            cached=cached,
            failed=self._failed,
            failed_by_cause=dict((+self._failed_by_cause).most_common()),
            input_tokens=self._tokens.input,
            output_tokens=self._tokens.output,
            cache_read_tokens=self._tokens.cache_read,
            cache_write_tokens=self._tokens.cache_write,
            reasoning_tokens=self._tokens.reasoning,
            cost=round(self._cost, 10) if self._cost_is_known else None,
        )

    def _high_price(self, model: Model, request: Request) -> float:
        output = self._longest_reply[model.title] or request.max_tokens or _LONG_REPLY
        tokens = Tokens(likely_tokens(request).input, output)
        price = price_of_tokens(model, tokens, batched=self._batched, tier=tier_in(model.parameters))
        return max(price or 0.0, self._dearest_reply.get(model.title, 0.0))


def _is_billed(outcome: Outcome) -> bool:
    return outcome.cost is not None or bool(outcome.tokens.input or outcome.tokens.output)


def _timeout_cost(failure: Failure, reserved: float) -> float:
    return reserved * (1 + failure.failed_attempts) if failure.cause in ("timeout", "queued") else 0.0


def _out_of_money(cost: float, timeouts_cost: float) -> Text:
    if timeouts_cost:
        return message("calls.stopped.out_of_money_with_timeouts", cost=cost)
    return message("calls.stopped.out_of_money", cost=cost)

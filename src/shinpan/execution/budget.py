"""What a run has spent, and whether its budget has room for another call."""

from collections import Counter

from shinpan.calls import Failure, Outcome, Reply, Request, Tokens
from shinpan.execution.cost import likely_tokens, price_of
from shinpan.execution.prices import price_of_tokens
from shinpan.result import Usage
from shinpan.suite.keys import Budget
from shinpan.suite.models import Judge
from shinpan.text import Text

_LONG_REPLY = 4096  # tokens reserved for a reply, until the judge has shown how long its replies are


class Ledger:
    """A call reserves a high estimate of its price before it is sent, and settles when it is answered.

    So the budget also holds on executors that send thousands of calls before the first one is billed.
    Every attempt counts toward `budget.calls`, answered or not, except one that was rate limited.
    """

    def __init__(self, budget: Budget, *, batched: bool) -> None:
        self.retry_refused: Text | None = None  # why, once a failed call could not be tried again
        self._budget = budget
        self._batched = batched
        self._paid = 0
        self._failed = 0
        self._tokens = Tokens()
        self._cost = 0.0
        self._timeouts_cost = 0.0  # an estimate: a server may finish, and bill, a call that was given up
        self._cost_is_known = True
        self._reserved: dict[str, float] = {}  # by the key of each request in flight
        self._reserved_cost = 0.0
        self._longest_reply: Counter[str] = Counter()  # by judge

    def exhausted(self) -> Text | None:
        """Why no further call may be made, if that is so."""
        calls, cost = self._budget.calls, self._budget.cost
        if calls is not None and self._paid + self._failed >= calls:
            return _out_of_calls(calls)
        if cost is not None and self._cost + self._timeouts_cost >= cost:
            return _out_of_money(cost, self._timeouts_cost)
        return None

    def reserve(self, judge: Judge, request: Request, key: str) -> bool:
        """False where the call has to wait for those in flight to settle."""
        if self._budget.calls is not None and self._attempts() >= self._budget.calls:
            return False
        price = 0.0
        if self._budget.cost is not None:
            price = self._high_price(judge, request)
            committed = self._cost + self._timeouts_cost + self._reserved_cost
            if self._reserved and committed + price > self._budget.cost:
                return False
        self._reserved[key] = price
        self._reserved_cost += price
        return True

    def retry(self, judge: Judge, request: Request, failure: Failure) -> bool:
        """Count a failed attempt if there is room for another. Otherwise it is left to be settled."""
        calls, cost = self._budget.calls, self._budget.cost
        reserved = self._reserved[request.key]
        if failure.cause != "rate_limited":
            timeouts_cost = self._timeouts_cost + _timeout_cost(failure, reserved)
            if calls is not None and self._attempts() + failure.failed_attempts >= calls:
                self.retry_refused = _out_of_calls(calls)
                return False
            if cost is not None and self._cost + timeouts_cost >= cost:
                self.retry_refused = _out_of_money(cost, timeouts_cost)
                return False
        self._count(judge, failure, reserved)
        return True

    def settle(self, judge: Judge, key: str, outcome: Outcome) -> None:
        reserved = self._reserved.pop(key, 0.0)
        self._reserved_cost -= reserved
        self._count(judge, outcome, reserved)

    def _attempts(self) -> int:
        return self._paid + self._failed + len(self._reserved)

    def _count(self, judge: Judge, outcome: Outcome, reserved: float) -> None:
        self._failed += outcome.failed_attempts
        tokens, total = outcome.tokens, self._tokens
        counted = bool(tokens.input or tokens.output)
        if not counted and not isinstance(outcome, Reply):
            self._failed += outcome.cause != "rate_limited"
            self._timeouts_cost += _timeout_cost(outcome, reserved)
            return
        self._paid += 1
        self._tokens = Tokens(
            total.input + tokens.input,
            total.output + tokens.output,
            total.cache_read + tokens.cache_read,
            total.cache_write + tokens.cache_write,
            total.reasoning + tokens.reasoning,
        )
        self._longest_reply[judge.name] = max(self._longest_reply[judge.name], tokens.output)
        price = price_of(judge, outcome)
        self._cost_is_known &= price is not None
        # A server that counts no tokens must not make the budget endless.
        self._cost += (price or 0.0) if counted else reserved

    def usage(self, cached: int) -> Usage:
        return Usage(
            calls=self._paid,
            cached=cached,
            failed=self._failed,
            input_tokens=self._tokens.input,
            output_tokens=self._tokens.output,
            cache_read_tokens=self._tokens.cache_read,
            cache_write_tokens=self._tokens.cache_write,
            reasoning_tokens=self._tokens.reasoning,
            cost=round(self._cost, 10) if self._cost_is_known else None,
        )

    def _high_price(self, judge: Judge, request: Request) -> float:
        output = self._longest_reply[judge.name] or request.max_tokens or _LONG_REPLY
        tokens = Tokens(likely_tokens(request).input, output)
        return price_of_tokens(judge, tokens, batched=self._batched) or 0.0


def _timeout_cost(failure: Failure, reserved: float) -> float:
    return reserved * (1 + failure.failed_attempts) if failure.cause == "timeout" else 0.0


def _out_of_calls(calls: int) -> Text:
    return Text(f"The budget of {calls:,} calls ran out.", f"予算（呼び出し {calls:,} 回）を使い切りました。")


def _out_of_money(cost: float, timeouts_cost: float) -> Text:
    if not timeouts_cost:
        return Text(f"The budget of ${cost:g} ran out.", f"予算（{cost:g} ドル）を使い切りました。")
    return Text(
        f"The budget of ${cost:g} ran out, counting an estimate for calls that timed out and may be billed.",
        f"予算（{cost:g} ドル）を使い切りました。タイムアウトした呼び出しの推定額を含みます。",
    )

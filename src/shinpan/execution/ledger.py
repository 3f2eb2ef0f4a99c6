"""What a run has spent, and whether its budget has room for another call."""

from collections import Counter

from shinpan.calls import Outcome, Reply, Request, Tokens
from shinpan.execution.cost import likely_tokens, price_of
from shinpan.execution.prices import price_of_tokens
from shinpan.result import Usage
from shinpan.suite.judge import Judge
from shinpan.suite.model import Budget
from shinpan.text import Text

_LONG_REPLY = 4096  # tokens reserved for a reply, until the judge has shown how long its replies are


class Ledger:
    """A call reserves a high estimate of its price before it is sent, and settles when it is answered.

    So the budget also holds on executors that send thousands of calls before the first one is billed.
    """

    def __init__(self, budget: Budget, *, batched: bool) -> None:
        self._budget = budget
        self._batched = batched
        self._sent = 0
        self._paid = 0
        self._tokens = Tokens()
        self._cost = 0.0
        self._cost_is_known = True
        self._reserved: dict[str, float] = {}  # by request key
        self._reserved_cost = 0.0
        self._longest_reply: Counter[str] = Counter()  # by judge

    def exhausted(self) -> Text | None:
        """Why no further call may be made, if that is so."""
        calls, cost = self._budget.calls, self._budget.cost
        if calls is not None and self._sent >= calls:
            return Text(
                f"The budget of {calls:,} calls ran out.", f"予算（呼び出し {calls:,} 回）を使い切りました。"
            )
        if cost is not None and self._cost >= cost:
            return Text(f"The budget of ${cost:g} ran out.", f"予算（{cost:g} ドル）を使い切りました。")
        return None

    def reserve(self, judge: Judge, request: Request, key: str) -> bool:
        """False where the call has to wait for those in flight to settle."""
        if self._budget.cost is not None:
            price = self._high_price(judge, request)
            if self._reserved and self._cost + self._reserved_cost + price > self._budget.cost:
                return False
            self._reserved[key] = price
            self._reserved_cost += price
        self._sent += 1
        return True

    def settle(self, judge: Judge, key: str, outcome: Outcome) -> None:
        reserved = self._reserved.pop(key, 0.0)
        self._reserved_cost -= reserved
        tokens, total = outcome.tokens, self._tokens
        counted = bool(tokens.input or tokens.output)
        if not counted and not isinstance(outcome, Reply):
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

"""What an executor is. It moves requests, and knows neither methods nor the cache."""

from collections.abc import Callable, Iterator
from typing import Protocol

from shinpan.calls import Outcome, Request
from shinpan.suite.judge import Judge

Deliver = Callable[[Request, Outcome], None]


class Executor(Protocol):
    async def execute(self, judge: Judge, requests: Iterator[Request], deliver: Deliver) -> None:
        """Deliver one final outcome for each request taken from `requests`, in any order.

        Requests are taken only as there is room to send them, since the caller ends the iterator to
        keep to a budget. It may be called for several judges at once, and again for later rounds.
        """

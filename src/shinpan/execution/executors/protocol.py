"""What an executor is. It moves requests, and knows neither methods nor the cache."""

from collections.abc import Callable, Iterator
from typing import Protocol

from shinpan.calls import Failure, Outcome, Request
from shinpan.suite.models import Model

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

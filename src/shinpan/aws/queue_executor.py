"""The executor of a waiting run: requests go to the queue, and their outcomes are polled for."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from shinpan.aws.dynamodb import OpenRun, outcomes_of
from shinpan.aws.sqs import send_requests
from shinpan.aws.stack import Stack
from shinpan.calls import Failure, Outcome, Request
from shinpan.execution.executors.protocol import Deliver
from shinpan.messages import message
from shinpan.suite.models import Model

IN_FLIGHT = 500
POLL_SECONDS = 1.0
OVERDUE = message("calls.stopped.aws_timeout")


@dataclass
class QueueExecutor:
    """The dispatcher retries by itself, so each request is sent with its share of `budget.calls`."""

    stack: Stack
    opened: OpenRun
    calls_left: int | None = None  # of the budget, less the shares of requests in flight
    _spare_calls: dict[Request, int] = field(default_factory=dict)  # of those requests

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        waiting: dict[str, Request] = {}
        more = True
        while more or waiting:
            new: list[Request] = []
            while more and len(waiting) < IN_FLIGHT and self._has_room(model):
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
                await asyncio.sleep(POLL_SECONDS)
            arrived = outcomes_of(self.stack, self.opened.run, list(waiting))
            for key in list(waiting if overdue else arrived):
                request, outcome = waiting.pop(key), arrived.get(key) or Failure("expired")
                self._return_share(request, outcome)
                deliver(request, outcome)

    def _has_room(self, model: Model) -> bool:
        """A request waits for room for all its retries, as long as one in flight may give some back."""
        return self.calls_left is None or self.calls_left > model.retries or not self._spare_calls

    def _take_share(self, model: Model, request: Request) -> None:
        if self.calls_left is not None:
            self._spare_calls[request] = max(0, min(model.retries, self.calls_left - 1))
            self.calls_left -= 1 + self._spare_calls[request]

    def _return_share(self, request: Request, outcome: Outcome) -> None:
        if self.calls_left is not None:
            rate_limited = isinstance(outcome, Failure) and outcome.cause == "rate_limited"
            self.calls_left += self._spare_calls.pop(request) - outcome.failed_attempts + rate_limited

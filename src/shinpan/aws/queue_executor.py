"""The executor of a waiting run: requests go to the queue, and their outcomes are polled for."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from shinpan.aws.sqs import send_requests
from shinpan.aws.outcomes import outcomes_of
from shinpan.aws.stack import Stack
from shinpan.aws.dynamodb import Ticket
from shinpan.calls import Failure, Outcome, Request
from shinpan.execution.executors.protocol import Deliver
from shinpan.suite.models import Judge
from shinpan.text import Text

IN_FLIGHT = 500
POLL_SECONDS = 1.0

OVERDUE = Text(
    "The run was not complete within `aws.timeout`. Check the dispatcher's log, or allow more time.",
    "`aws.timeout` の時間内に評価が終わりませんでした。"
    "ディスパッチャーのログを確認するか、時間を延ばしてください。",
)


@dataclass
class QueueExecutor:
    """The dispatcher retries by itself, so each request is sent with its share of `budget.calls`."""

    stack: Stack
    ticket: Ticket
    calls_left: int | None = None  # of the budget, less the shares of requests in flight
    _spare_calls: dict[Request, int] = field(default_factory=dict)  # of those requests

    async def execute(self, judge: Judge, requests: Iterator[Request], deliver: Deliver) -> None:
        waiting: dict[str, Request] = {}
        more = True
        while more or waiting:
            new: list[Request] = []
            while more and len(waiting) < IN_FLIGHT and self._has_room(judge):
                if (request := next(requests, None)) is None:
                    more = False
                else:
                    self._take_share(judge, request)
                    waiting[request.key] = request
                    new.append(request)
            overdue = self.ticket.is_overdue
            if not overdue:
                send_requests(self.stack, self.ticket, judge, new, self._spare_calls)
            if (more and not waiting) or (waiting and not overdue):
                await asyncio.sleep(POLL_SECONDS)
            arrived = outcomes_of(self.stack, self.ticket.run, list(waiting))
            for key in list(waiting if overdue else arrived):
                request, outcome = waiting.pop(key), arrived.get(key) or Failure("expired")
                self._return_share(request, outcome)
                deliver(request, outcome)

    def _has_room(self, judge: Judge) -> bool:
        """A request waits for room for all its retries, as long as one in flight may give some back."""
        return self.calls_left is None or self.calls_left > judge.retries or not self._spare_calls

    def _take_share(self, judge: Judge, request: Request) -> None:
        if self.calls_left is not None:
            self._spare_calls[request] = max(0, min(judge.retries, self.calls_left - 1))
            self.calls_left -= 1 + self._spare_calls[request]

    def _return_share(self, request: Request, outcome: Outcome) -> None:
        if self.calls_left is not None:
            rate_limited = isinstance(outcome, Failure) and outcome.cause == "rate_limited"
            self.calls_left += self._spare_calls.pop(request) - outcome.failed_attempts + rate_limited

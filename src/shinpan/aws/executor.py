"""The executor of a waiting run: requests go to the queue, and their outcomes are polled for."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from shinpan.aws.messages import send_requests
from shinpan.aws.outcomes import outcomes_of
from shinpan.aws.stack import Stack
from shinpan.aws.tickets import Ticket
from shinpan.calls import Failure, Request
from shinpan.execution.executor import Deliver
from shinpan.suite.judge import Judge
from shinpan.text import Text

IN_FLIGHT = 500
POLL_SECONDS = 1.0

OVERDUE = Text(
    "The run was not complete within `aws.timeout`. Check the dispatcher's log, or allow more time.",
    "`aws.timeout` の時間内に評価が終わりませんでした。"
    "ディスパッチャーのログを確認するか、時間を延ばしてください。",
)


@dataclass(frozen=True)
class QueueExecutor:
    stack: Stack
    ticket: Ticket

    async def execute(self, judge: Judge, requests: Iterator[Request], deliver: Deliver) -> None:
        waiting: dict[str, Request] = {}
        while (new := list(islice(requests, IN_FLIGHT - len(waiting)))) or waiting:
            waiting |= {request.key: request for request in new}
            overdue = self.ticket.is_overdue
            if not overdue:
                send_requests(self.stack, self.ticket, judge, new)
                await asyncio.sleep(POLL_SECONDS)
            arrived = outcomes_of(self.stack, self.ticket.run, list(waiting))
            for key in list(waiting if overdue else arrived):
                deliver(waiting.pop(key), arrived.get(key) or Failure("expired"))

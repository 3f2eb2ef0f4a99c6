"""Calls to a judge that is a function, on a clock that jumps, so that minutes of waiting take no time."""

import asyncio
import selectors
from dataclasses import dataclass, field

from shinpan.calls import Failure, Reply, Request, Tokens
from shinpan.execution.calls import Calls, open_calls
from shinpan.suite.models import Judge
from shinpan.suite.schema import ExecutionSettings

GOOD = Reply(text="4", tokens=Tokens(100, 20))


class JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout + 1e-9
        return []


class JumpingLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self.clock = JumpingSelector()
        super().__init__(self.clock)

    def time(self):
        return self.clock.now


def simulate(coroutine):
    with asyncio.Runner(loop_factory=JumpingLoop) as runner:
        return runner.run(coroutine)


def now():
    return asyncio.get_running_loop().time()


def numbered(count, **fields):
    fields = {"model": "python:judge", "instructions": "Judge."} | fields
    return [Request(case_text=str(number), **fields) for number in range(count)]


def function_judge(function, **settings):
    return Judge(
        **{"model": "python:judge", "name": "judge", "version": "1", "function": function} | settings
    )


async def always_good(request):
    await asyncio.sleep(1)
    return GOOD


@dataclass
class Trial:
    calls: Calls = None
    attempts: list = field(default_factory=list)  # (when, request)
    outcomes: dict = field(default_factory=dict)  # by the request's place
    delivered_at: dict = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def causes(self):
        return [getattr(self.outcomes[place], "cause", None) for place in range(len(self.outcomes))]

    @property
    def failures(self):
        return [outcome for outcome in self.outcomes.values() if isinstance(outcome, Failure)]


def trial(store, answer, requests, *, budget=None, executor=None, fresh=False, **settings):
    """Put `requests` to the async function `answer`, and record all that happens."""
    record = Trial()

    async def counted(request):
        record.attempts.append((now(), request))
        return await answer(request)

    def deliver(place, key, outcome):
        assert place not in record.outcomes and key == requests[place].key
        record.outcomes[place], record.delivered_at[place] = outcome, now()

    async def work():
        execution, judge = ExecutionSettings(budget=budget or {}), function_judge(counted, **settings)
        async with open_calls(execution, [judge], store, executor=executor, fresh=fresh) as record.calls:
            items = ((request, place) for place, request in enumerate(requests))
            await record.calls.answer(judge, items, deliver)
        record.seconds = now()

    simulate(work())
    assert len(record.outcomes) == len(requests)
    return record

"""Waiting in a server's queue is neither a timeout nor latency. The clock jumps, so nothing here waits."""

import asyncio
import math
import random
from contextlib import nullcontext
from dataclasses import dataclass, field

import pytest

from shinpan.calls import Failure, Reply, Tokens
from shinpan.execution.scheduler import open_scheduler
from shinpan.suite.models import Judge, ModelSystem
from tests.support.simulation import now, numbered, simulate

OWN = {"model": "openai:m", "base_url": "http://127.0.0.1:8080/v1"}
TIMEOUT = 300


@dataclass
class Server:
    """It works on `slots` calls at once, in the order of their coming, and drops one that is given up."""

    slots: int
    seconds: object = lambda request: 20
    written: object = lambda seconds: 0
    open_calls: int = 0
    most: int = 0
    worked: dict = field(default_factory=dict)

    async def send(self, request):
        self.open_calls += 1
        self.most, started = max(self.most, self.open_calls), now()
        try:
            async with asyncio.timeout(TIMEOUT), self.room:
                self.worked[request] = self.seconds(request)
                await asyncio.sleep(min(self.worked[request], 1e6))
            return Reply(
                text="So.", tokens=Tokens(9, self.written(self.worked[request])), seconds=now() - started
            )
        except TimeoutError:
            return Failure("timeout")
        finally:
            self.open_calls -= 1

    def ask(self, *models, count=60):
        """Return the outcome of each request, and the seconds that all of them took."""
        outcomes = {}

        async def work():
            self.room = asyncio.Semaphore(self.slots)
            async with open_scheduler(lambda model: nullcontext(self)) as scheduler:
                rounds = [
                    scheduler.execute(
                        each, iter(numbered(count, instructions=each.name)), outcomes.__setitem__
                    )
                    for each in models
                ]
                await asyncio.gather(*rounds)
            return now()

        return outcomes, simulate(work())


def system(name="new", **keys):
    return ModelSystem(**OWN | keys, name=name)


def failed(outcomes):
    return {
        int(request.case_text): each.cause for request, each in outcomes.items() if isinstance(each, Failure)
    }


@pytest.mark.parametrize("keys", [{}, {"model": "ollama:m", "base_url": None}])
def test_systems_and_a_judge_that_share_one_slot_are_timed_by_their_own_work(keys):
    server = Server(1, lambda request: random.uniform(12, 28))
    outcomes, seconds = server.ask(system("old", **keys), system(**keys), Judge(**OWN | keys, name="judge"))
    assert len(outcomes) == 180 and not failed(outcomes)
    assert [each.seconds for each in outcomes.values()] == pytest.approx([server.worked[r] for r in outcomes])
    assert seconds == pytest.approx(sum(server.worked.values())), "the server is never idle"


def test_a_server_that_works_in_parallel_is_soon_sent_many():
    server = Server(64, lambda request: random.uniform(2, 38), written=lambda seconds: int(30 * seconds))
    outcomes, seconds = server.ask(system(), count=200)
    assert server.most == 16 and seconds < 20 * 20
    assert [each.seconds for each in outcomes.values()] == pytest.approx([server.worked[r] for r in outcomes])


@pytest.mark.parametrize("slots", [1, 2, 4])
@pytest.mark.parametrize("seconds", [20, 100, 250])
def test_a_timeout_in_a_queue_uses_up_no_retry(slots, seconds):
    remote = {"base_url": "https://models.example/v1", "retries": 0}
    for model in (system(retries=0), system(**remote), Judge(**OWN, name="judge", retries=0)):
        assert not failed(Server(slots, lambda request: seconds).ask(model)[0])


@pytest.mark.parametrize("slots", [1, 64])
@pytest.mark.parametrize("hanging", [{0}, {4}, {5, 6, 7}, {30, 59}])
def test_only_the_calls_that_hang_time_out(slots, hanging):
    server = Server(slots, lambda request: math.inf if int(request.case_text) in hanging else 20)
    assert failed(server.ask(system(retries=1))[0]) == dict.fromkeys(hanging, "timeout")


def test_a_system_that_always_hangs_fails_soon_and_alone():
    server = Server(1, lambda request: math.inf if request.instructions == "new" else 20)
    outcomes, seconds = server.ask(system("old", retries=0), system(retries=0), count=16)
    assert {request.instructions for request, each in outcomes.items() if isinstance(each, Failure)} == {
        "new"
    }
    assert set(failed(outcomes).values()) == {"timeout"} and seconds < 7 * TIMEOUT

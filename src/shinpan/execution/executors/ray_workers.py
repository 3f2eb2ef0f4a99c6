"""A provider whose calls are made by Ray actors.

The driver keeps its one scheduler, so rate limits, retries and the budget hold across all workers.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import cast

import msgspec
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayActorError, RayError, RayTaskError

from shinpan.calls import Failure, Outcome, Request, after_failures
from shinpan.errors import ShinpanError
from shinpan.execution.ray_cluster import Share, live_nodes, ray_running, share_of
from shinpan.providers import registry
from shinpan.providers.spec import Provider
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

_WORKER_BYTES = 2**26  # Ray places an actor that asks for nothing at random, whatever its strategy
_START_SECONDS = 600  # an autoscaling cluster may have to start a machine
_START_ATTEMPTS = 3  # Ray may place a worker on a node that it does not yet know to be dead
_WORKERS_PER_CALL = 3  # a request that outlives this many workers is probably what kills them

_encode = msgspec.msgpack.encode
_read_request = msgspec.msgpack.Decoder(Request).decode
_read_outcome = msgspec.msgpack.Decoder(Outcome).decode


class JudgeWorker:
    """The actor. It takes keys from its own node's environment: none travels through Ray."""

    async def open(self, judge: Judge, step_downs: frozenset[str]) -> None:
        registry.check_ready(judge)
        self._connections = AsyncExitStack()
        self._provider = await self._connections.enter_async_context(registry.connect(judge, step_downs))

    async def send(self, request: bytes) -> bytes:
        return _encode(await self._provider.send(_read_request(request)))


Worker = ActorHandle[JudgeWorker]


class _Pool:
    """Sends each call to the least busy worker. A dead worker is replaced, and its calls go to others."""

    def __init__(self, judge: Judge, step_downs: frozenset[str], share: Share) -> None:
        self._judge = judge
        self._step_downs = step_downs
        self._actor = ray.remote(JudgeWorker).options(
            num_cpus=share.cpus,
            num_gpus=share.gpus,
            memory=_WORKER_BYTES,
            max_concurrency=judge.concurrency,
            scheduling_strategy="SPREAD",
            enable_task_events=False,
        )
        self._started: list[Worker] = []
        self._load: dict[Worker, int] = {}  # calls in flight, of each worker that is ready
        self._starting = {asyncio.create_task(self._add_worker()) for _ in range(share.workers)}

    async def send(self, request: Request) -> Outcome:
        for deaths in range(_WORKERS_PER_CALL):
            worker = await self._least_busy()
            self._load[worker] += 1
            try:
                outcome: Outcome = _read_outcome(await worker.send.remote(_encode(request)))
                return after_failures(outcome, deaths)
            except RayError:
                self._replace(worker)
            finally:
                if worker in self._load:
                    self._load[worker] -= 1
        message = f"{_WORKERS_PER_CALL} Ray workers died during this call."
        return Failure("server_error", message, failed_attempts=_WORKERS_PER_CALL - 1)

    async def close(self) -> None:
        for task in self._starting:
            task.cancel()
        await asyncio.gather(*self._starting, return_exceptions=True)
        for worker in self._started:
            ray.kill(worker)

    async def _least_busy(self) -> Worker:
        while not self._load:
            pending = [task for task in self._starting if not task.done()]
            if not pending:
                problem = next(filter(None, (task.exception() for task in self._starting)), None)
                raise ShinpanError(f"No Ray worker could run the judge '{self._judge.name}'. {_why(problem)}")
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        return min(self._load, key=self._load.__getitem__)

    async def _add_worker(self, attempts: int = _START_ATTEMPTS) -> None:
        worker = cast(Worker, self._actor.remote())
        self._started.append(worker)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await worker.open.remote(self._judge, self._step_downs)
            self._load[worker] = 0
        except RayActorError:
            if attempts == 1:
                raise
            await self._add_worker(attempts - 1)

    def _replace(self, worker: Worker) -> None:
        if self._load.pop(worker, None) is not None:
            ray.kill(worker)
            self._starting.add(asyncio.create_task(self._add_worker()))


def _why(problem: BaseException | None) -> str:
    if isinstance(problem, TimeoutError):
        return (
            f"None started in {_START_SECONDS} seconds. Check the cluster's free resources with `ray status`."
        )
    cause = problem.cause if isinstance(problem, RayTaskError) else problem
    return f"Every node needs this version of shinpan and the judge's key. The worker said: {cause}"


@asynccontextmanager
async def connect(suite: Suite, judge: Judge, step_downs: frozenset[str]) -> AsyncIterator[Provider]:
    with ray_running(suite.ray.address):
        # Where the driver's environment names the server, the workers must call that one too.
        addressed = judge.model_copy(update={"base_url": judge.base_url or registry.server_of(judge)})
        pool = _Pool(addressed, step_downs, share_of(suite, judge, live_nodes()))
        try:
            yield pool
        finally:
            await pool.close()

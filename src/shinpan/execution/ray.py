"""Starting or joining Ray, and a provider whose calls are made by its actors.

The driver keeps its one scheduler, so rate limits, retries and the budget hold across all workers.
"""

import asyncio
import logging
import math
import os
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, redirect_stdout
from typing import cast

import msgspec
import ray
from msgspec import Struct
from ray._private import ray_constants
from ray._private.node import Node
from ray.actor import ActorHandle
from ray.exceptions import RayActorError, RayError, RayTaskError

from shinpan.calls import Failure, Outcome, Request, after_failures
from shinpan.errors import ShinpanError
from shinpan.providers import spec
from shinpan.providers.spec import Provider, Steps, check_ready, provider_spec, server_of
from shinpan.suite.models import Model
from shinpan.suite.schema import RaySettings

_WORKER_BYTES = 2**26  # Ray places an actor that asks for nothing at random, whatever its strategy
_START_SECONDS = 600  # an autoscaling cluster may have to start a machine
_START_ATTEMPTS = 3  # Ray may place a worker on a node that it does not yet know to be dead
_WORKERS_PER_CALL = 3  # a request that outlives this many workers is probably what kills them
_SWITCHED_OFF = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")

_encode = msgspec.msgpack.encode
_read_request = msgspec.msgpack.Decoder(Request).decode
_read_outcome = msgspec.msgpack.Decoder(Outcome).decode


class WorkerResources(Struct, frozen=True):
    """How many workers a model gets, and what each of them asks Ray for."""

    workers: int
    cpus: float = 0
    gpus: float = 0


@asynccontextmanager
async def connect(
    settings: RaySettings, models: Sequence[Model], model: Model, step_downs: Steps
) -> AsyncIterator[Provider]:
    with _ray_running(settings.address):
        # Where the driver's environment names the server, the workers must call that one too.
        addressed = model.changed(base_url=model.base_url or server_of(model))
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
        pool = _WorkerPool(addressed, step_downs, worker_resources(settings, models, model, nodes))
        try:
            yield pool
        finally:
            await pool.close()


@contextmanager
def _ray_running(address: str | None) -> Iterator[None]:
    """Start or join Ray. One that this program has already set up is used as it is, and left running."""
    if ray.is_initialized():
        yield
        return
    # Ray reports a lost node on standard output, which is for the result alone.
    with redirect_stdout(sys.stderr):
        _start(address or os.environ.get("RAY_ADDRESS"))
        try:
            yield
        finally:
            ray.shutdown()


def _start(address: str | None) -> None:
    try:
        if address:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
        else:
            with this_machine_only():
                ray.init("local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except Exception as error:  # Ray raises a bare Exception when a node is slow to start
        raise ShinpanError(f"Cannot use Ray on {address or 'this machine'}: {error}") from error


@contextmanager
def this_machine_only() -> Iterator[None]:
    """Make the nodes that start inside this block use loopback, report no usage and probe no cloud.

    Ray has no setting for the last: its dashboard process asks the clouds' metadata addresses even
    with the dashboard and usage reports switched off. So that process is not started.
    """
    with ExitStack() as undo:
        for name in _SWITCHED_OFF:
            if name in os.environ:
                undo.callback(os.environ.__setitem__, name, os.environ[name])
            undo.callback(os.environ.pop, name, None)
            os.environ[name] = "0"
        # Ray read the second variable when it was imported.
        _override(undo, ray_constants, "ENABLE_RAY_CLUSTER", False)
        _override(undo, Node, "start_api_server", lambda *_, **__: None)
        yield


def _override(undo: ExitStack, owner: object, name: str, value: object) -> None:
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def worker_resources(
    settings: RaySettings, models: Sequence[Model], model: Model, nodes: list[dict[str, float]]
) -> WorkerResources:
    """Share out the cluster: by default a worker on each node, or for an embedded model on each GPU."""
    cpus = [node["CPU"] for node in nodes if node.get("CPU")] or [0]
    if not provider_spec(model.provider).embedded:
        return WorkerResources(settings.workers or len(cpus))
    gpus = int(sum(node.get("GPU", 0) for node in nodes))
    workers = settings.workers or gpus or len(cpus)
    copies = workers * sum(provider_spec(other.provider).embedded for other in models)
    if gpus:
        return WorkerResources(workers, gpus=math.floor(100 / math.ceil(copies / gpus)) / 100)
    return WorkerResources(workers, cpus=min(cpus) // math.ceil(copies / len(cpus)))


class ProviderActor:
    """Makes calls on a worker. It takes keys from its own node's environment: none travels through Ray."""

    async def open(self, model: Model, step_downs: Steps) -> None:
        check_ready(model)
        self._connections = AsyncExitStack()
        self._provider = await self._connections.enter_async_context(spec.connect(model, step_downs))

    async def send(self, request: bytes) -> bytes:
        return _encode(await self._provider.send(_read_request(request)))


_Worker = ActorHandle[ProviderActor]


class _WorkerPool:
    """Sends each call to the least busy worker. A dead worker is replaced, and its calls go to others."""

    def __init__(self, model: Model, step_downs: Steps, resources: WorkerResources) -> None:
        self._model = model
        self._step_downs = step_downs
        self._actor = ray.remote(ProviderActor).options(
            num_cpus=resources.cpus,
            num_gpus=resources.gpus,
            memory=_WORKER_BYTES,
            max_concurrency=model.concurrency,
            scheduling_strategy="SPREAD",
            enable_task_events=False,
        )
        self._started: list[_Worker] = []
        self._load: dict[_Worker, int] = {}  # calls in flight, of each worker that is ready
        self._starting = {asyncio.create_task(self._add_worker()) for _ in range(resources.workers)}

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

    async def _least_busy(self) -> _Worker:
        while not self._load:
            pending = [task for task in self._starting if not task.done()]
            if not pending:
                problem = next(filter(None, (task.exception() for task in self._starting)), None)
                raise ShinpanError(f"No Ray worker could run the {self._model.title}. {_why(problem)}")
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
        return min(self._load, key=self._load.__getitem__)

    async def _add_worker(self, attempts: int = _START_ATTEMPTS) -> None:
        worker = cast(_Worker, self._actor.remote())
        self._started.append(worker)
        try:
            async with asyncio.timeout(_START_SECONDS):
                await worker.open.remote(self._model, self._step_downs)
            self._load[worker] = 0
        except RayActorError:
            if attempts == 1:
                raise
            await self._add_worker(attempts - 1)

    def _replace(self, worker: _Worker) -> None:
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

"""The executor for half-price batch APIs. The store notes each batch, so a later run can collect it."""

import asyncio
import functools
import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Container, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from shinpan.calls import RETRIED_CAUSES, Failure, Reply, Request, digest
from shinpan.execution.scheduler import Deliver, MayRetry, recall_step_downs
from shinpan.providers.faults import UNDECODABLE
from shinpan.providers.http import open_connection
from shinpan.providers.spec import Steps, connect, provider_spec, server_of
from shinpan.providers.step_downs import Encode, is_refusal, step_for, with_step_downs
from shinpan.providers.wire import BatchApi, BatchEnd, WireSpec
from shinpan.store import Store
from shinpan.suite.models import Model

FIRST_PAUSE = 1.0  # seconds between looks at a batch; it grows to the longest
_LONGEST_PAUSE = 60
_MOST_HALVINGS = 6  # of a batch that the account's queue has no room for
_TRANSFER_SECONDS = 3600  # files run to hundreds of megabytes
_POLL_RETRIES = 20  # faults in a row while waiting, about a quarter of an hour

_Requests = dict[str, Request]  # by custom id
T = TypeVar("T")


@dataclass(frozen=True)
class BatchExecutor:
    store: Store
    may_retry: MayRetry

    async def execute(self, model: Model, requests: Iterator[Request], deliver: Deliver) -> None:
        spec = provider_spec(model.provider)
        assert isinstance(spec, WireSpec) and spec.batch_api, "check_execution refuses any other"
        async with open_connection(
            spec.endpoint_of(model), _TRANSFER_SECONDS, is_a_system=model.is_system
        ) as connection:
            api: BatchApi = spec.batch_api(connection)
            steps = spec.steps_of(model, recall_step_downs(self.store, model))
            batch_round = _BatchRound(model, api, spec, self.store, deliver, self.may_retry, steps)
            await batch_round.run({_custom_id(request): request for request in requests})


def _custom_id(request: Request) -> str:
    return request.key.replace(":", "-")  # Anthropic allows no colon


class _PendingBatch(Struct):
    custom_ids: list[str]  # those that are not collected yet
    steps: Steps


@dataclass
class _BatchRound:
    """One round of one model's requests, in as many batches as it takes."""

    model: Model
    api: BatchApi
    spec: WireSpec
    store: Store
    deliver: Deliver
    may_retry: MayRetry
    steps: Steps
    failed: dict[Request, Failure] = field(default_factory=dict)  # in a batch; another may do better
    unqueued: list[tuple[_Requests, Failure]] = field(default_factory=list)  # batches that found no room
    uploading: asyncio.Lock = field(default_factory=asyncio.Lock)  # one file in memory at a time

    @property
    def encode(self) -> Encode:
        return functools.partial(self.spec.encode, self.model)

    async def run(self, requests: _Requests) -> None:
        retries = self.model.retries
        while requests:
            await self._send(requests)
            stepped_down = await self._learn_step_downs()
            requests = {}
            for request, failure in self.failed.items():
                may_help = (retries > 0 and failure.cause in RETRIED_CAUSES) or (
                    stepped_down and is_refusal(failure)
                )
                if may_help and self.may_retry(self.model, request, failure):
                    requests[_custom_id(request)] = request
                else:
                    self.deliver(request, failure)
            self.failed, retries = {}, retries - 1

    async def _send(self, requests: _Requests) -> None:
        """Collect the batches that hold some of these requests already, and submit the rest."""
        work = []
        for name, text in self.store.recall_all(self._store_name("")).items():
            pending = msgspec.json.decode(text, type=_PendingBatch)
            if held := {each: requests.pop(each) for each in pending.custom_ids if each in requests}:
                work.append(self._collect(name.removeprefix(self._store_name("")), pending, held))
        await asyncio.gather(*work, *map(self._submit, self._split(requests)))
        await self._send_unqueued()

    async def _send_unqueued(self) -> None:
        """Send refused batches in halves, one at a time. If those fail too, other work fills the queue."""
        waiting: _Requests = {}
        size = halvings = 0
        while self.unqueued or waiting:
            if self.unqueued:
                refused, self.unqueued = self.unqueued, []
                waiting = {name: request for part, _ in refused for name, request in part.items()} | waiting
                size, halvings = max(len(part) for part, _ in refused), halvings + 1
                if size == 1 or halvings > _MOST_HALVINGS:
                    return self._give_up(waiting, refused[0][1])
                size = math.ceil(size / 2)
            await self._submit({name: waiting.pop(name) for name in list(itertools.islice(waiting, size))})
        return None

    def _split(self, requests: _Requests) -> Iterator[_Requests]:
        part: _Requests = {}
        size = 0
        for custom_id, request in requests.items():
            length = len(self._entry(custom_id, request)) + 1
            if part and (len(part) == self.api.max_requests or size + length > self.api.max_bytes):
                yield part
                part, size = {}, 0
            part[custom_id] = request
            size += length
        if part:
            yield part

    def _entry(self, custom_id: str, request: Request) -> bytes:
        return self.api.entry(custom_id, self.encode(request, self.steps), self.steps)

    async def _upload(self, requests: _Requests) -> str | Failure:
        async with self.uploading:
            entries = [self._entry(*item) for item in requests.items()]
            # After any other fault the batch may exist, and a second one would be paid for too.
            return await _retrying(lambda: self.api.submit(entries), {"rate_limited"}, self.model.retries)

    async def _submit(self, requests: _Requests) -> None:
        batch_id = await self._upload(requests)
        if isinstance(batch_id, Failure):
            return self._give_up(requests, batch_id)
        pending = _PendingBatch(list(requests), self.steps)
        self.store.remember(self._store_name(batch_id), msgspec.json.encode(pending).decode())
        return await self._collect(batch_id, pending, requests)

    async def _collect(self, batch_id: str, pending: _PendingBatch, requests: _Requests) -> None:
        logging.getLogger("shinpan").warning(
            "Waiting for batch %r, of %d requests. You may stop, and rerun later to collect it.",
            batch_id,
            len(requests),
        )
        others = [each for each in pending.custom_ids if each not in requests]
        end = await self._wait_for(batch_id)
        if isinstance(end, BatchEnd):
            for url in end.results:
                download = functools.partial(self._download, url, pending.steps, requests)
                if failure := await _retrying(download, RETRIED_CAUSES, self.model.retries):
                    end = failure
                    break
        if isinstance(end, Failure):
            if end.cause != "unknown_model":
                return self._give_up(requests, end)  # the batch stays pending, for the next run
            end = BatchEnd((), Failure("expired", f"The provider no longer has the batch {batch_id!r}."))
        self._keep_pending(batch_id, replace(pending, custom_ids=others if end.results else []))
        if end.unanswered.cause == "queue_full":
            return self.unqueued.append((requests, end.unanswered))
        if any(step_for(end.unanswered, each, self.steps, self.encode) for each in requests.values()):
            return self.failed.update(dict.fromkeys(requests.values(), end.unanswered))
        return self._give_up(requests, end.unanswered)

    async def _wait_for(self, batch_id: str) -> BatchEnd | Failure:
        pauses = _pauses()
        while (
            end := await _retrying(lambda: self.api.poll(batch_id), RETRIED_CAUSES, _POLL_RETRIES)
        ) is None:
            await asyncio.sleep(next(pauses))
        return end

    async def _download(self, url: URL, steps: Steps, requests: _Requests) -> Failure | None:
        """Settle requests, and take them out of `requests`, as their lines arrive."""
        unfinished = bytearray()

        def take(piece: bytes) -> None:
            *lines, rest = piece.split(b"\n")
            for line in lines:
                self._settle(bytes(unfinished) + line, steps, requests)
                unfinished.clear()
            unfinished.extend(rest)

        failure = await self.api.connection.stream(url, take, None, math.inf)
        take(b"\n")
        return failure

    def _settle(self, line: bytes, steps: Steps, requests: _Requests) -> None:
        try:
            custom_id, outcome = self.api.result(line, functools.partial(self.spec.decode, self.model, steps))
        except UNDECODABLE:
            return  # its request counts as unanswered
        if (request := requests.pop(custom_id, None)) is None:
            return
        if isinstance(outcome, Reply):
            self.deliver(request, with_step_downs(replace(outcome, batched=True), steps))
        else:
            self.failed[request] = outcome

    async def _learn_step_downs(self) -> bool:
        """Send one refused request as a single call. Learning by batches could take a day for each step."""
        refused = (
            each for each, failure in self.failed.items() if step_for(failure, each, self.steps, self.encode)
        )
        request = next(refused, None)
        if request is None or not self.may_retry(self.model, request, self.failed[request]):
            return False
        async with connect(self.model, self.steps) as provider:
            outcome = await provider.send(request)
        del self.failed[request]
        self.deliver(request, outcome)
        learned = frozenset(outcome.step_downs if isinstance(outcome, Reply) else ()) - self.steps
        self.steps |= learned
        return bool(learned)

    def _give_up(self, requests: _Requests, failure: Failure) -> None:
        for request in requests.values():
            self.deliver(request, failure)

    def _keep_pending(self, batch_id: str, pending: _PendingBatch) -> None:
        """Note what is still to collect: a run with fewer cases leaves the rest for a later one."""
        wanted = [each for each in pending.custom_ids if self.store.reply(each.replace("-", ":")) is None]
        text = msgspec.json.encode(replace(pending, custom_ids=wanted)).decode()
        self.store.remember(self._store_name(batch_id), text if wanted else None)

    def _store_name(self, batch_id: str) -> str:
        return f"batch:{digest(self.model.model, server_of(self.model))}:{batch_id}"


def _pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


async def _retrying(call: Callable[[], Awaitable[T]], causes: Container[str], retries: int) -> T:
    for pause in itertools.islice(_pauses(), retries):
        answer = await call()
        if not (isinstance(answer, Failure) and answer.cause in causes):
            return answer
        await asyncio.sleep(max(pause, min(answer.retry_after or 0, _LONGEST_PAUSE)))
    return await call()

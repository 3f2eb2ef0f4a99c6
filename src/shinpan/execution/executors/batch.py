"""The executor for half-price batch APIs. The store notes each batch, so a later run can collect it."""

import asyncio
import functools
import itertools
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Container, Iterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from shinpan.calls import RETRIED_CAUSES, Failure, Reply, Request, digest
from shinpan.providers.batch_api import AnthropicBatches
from shinpan.providers.batch_api import BatchApi
from shinpan.providers.batch_api import Ending
from shinpan.providers.batch_api import OpenAIBatches
from shinpan.execution.executors.protocol import Deliver
from shinpan.execution.executors.protocol import Executor
from shinpan.execution.executors.protocol import MayRetry
from shinpan.execution.executors.protocol import always_retry
from shinpan.execution.known_step_downs import recall_step_downs
from shinpan.providers.connection import open_connection
from shinpan.providers.faults import UNDECODABLE
from shinpan.providers.registry import connect, endpoint_of, server_of, wire_of
from shinpan.providers.step_downs import Steps, is_refusal, reporting, step_for
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

FIRST_PAUSE = 1.0  # seconds between looks at a batch; it grows to the longest
_LONGEST_PAUSE = 60
_TRANSFER_SECONDS = 3600  # files run to hundreds of megabytes
_PATIENCE = 20  # faults in a row while waiting, about a quarter of an hour

Requests = dict[str, Request]  # by custom id
T = TypeVar("T")


@asynccontextmanager
async def open_executor(
    suite: Suite, store: Store, may_retry: MayRetry = always_retry
) -> AsyncIterator[Executor]:
    yield _BatchExecutor(store, may_retry)


@dataclass(frozen=True)
class _BatchExecutor:
    store: Store
    may_retry: MayRetry

    async def execute(self, judge: Judge, requests: Iterator[Request], deliver: Deliver) -> None:
        async with open_connection(endpoint_of(judge), _TRANSFER_SECONDS) as connection:
            api = AnthropicBatches(connection) if judge.provider == "anthropic" else OpenAIBatches(connection)
            steps = recall_step_downs(self.store, judge)
            batching = _Batching(judge, api, self.store, deliver, self.may_retry, steps)
            await batching.run({_custom_id(request): request for request in requests})


def _custom_id(request: Request) -> str:
    return request.key.replace(":", "-")  # Anthropic allows no colon


class _Note(Struct):
    custom_ids: list[str]  # those that are not collected yet
    steps: Steps


@dataclass
class _Batching:
    """One round of one judge."""

    judge: Judge
    api: BatchApi
    store: Store
    deliver: Deliver
    may_retry: MayRetry
    steps: Steps
    failed: dict[Request, Failure] = field(default_factory=dict)  # in a batch; another may do better
    uploading: asyncio.Lock = field(default_factory=asyncio.Lock)  # one file in memory at a time

    async def run(self, requests: Requests) -> None:
        retries = self.judge.retries
        while requests:
            await self._send(requests)
            stepped_down = await self._learn_step_downs()
            requests = {}
            for request, failure in self.failed.items():
                may_help = (retries > 0 and failure.cause in RETRIED_CAUSES) or (
                    stepped_down and is_refusal(failure)
                )
                if may_help and self.may_retry(self.judge, request, failure):
                    requests[_custom_id(request)] = request
                else:
                    self.deliver(request, failure)
            self.failed, retries = {}, retries - 1

    async def _send(self, requests: Requests) -> None:
        """Collect the batches that hold some of these requests already, and submit the rest."""
        work = []
        for name, text in self.store.recall_all(self._note_name("")).items():
            note = msgspec.json.decode(text, type=_Note)
            if held := {each: requests.pop(each) for each in note.custom_ids if each in requests}:
                work.append(self._collect(name.removeprefix(self._note_name("")), note, held))
        await asyncio.gather(*work, *map(self._submit, self._split(requests)))

    def _split(self, requests: Requests) -> Iterator[Requests]:
        part: Requests = {}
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
        return self.api.entry(custom_id, wire_of(self.judge).encode(request, self.steps))

    async def _upload(self, requests: Requests) -> str | Failure:
        async with self.uploading:
            entries = [self._entry(*item) for item in requests.items()]
            # After any other fault the batch may exist, and a second one would be paid for too.
            return await _retrying(lambda: self.api.submit(entries), {"rate_limited"}, self.judge.retries)

    async def _submit(self, requests: Requests) -> None:
        batch_id = await self._upload(requests)
        if isinstance(batch_id, Failure):
            return self._give_up(requests, batch_id)
        note = _Note(list(requests), self.steps)
        self.store.remember(self._note_name(batch_id), msgspec.json.encode(note).decode())
        return await self._collect(batch_id, note, requests)

    async def _collect(self, batch_id: str, note: _Note, requests: Requests) -> None:
        logging.getLogger("shinpan").warning(
            "Waiting for batch %r, of %d requests. You may stop, and rerun later to collect it.",
            batch_id,
            len(requests),
        )
        others = [each for each in note.custom_ids if each not in requests]
        ending = await self._wait_for(batch_id)
        if isinstance(ending, Ending):
            for url in ending.results:
                download = functools.partial(self._download, url, note.steps, requests)
                if failure := await _retrying(download, RETRIED_CAUSES, self.judge.retries):
                    ending = failure
                    break
        if isinstance(ending, Failure):
            if ending.cause != "unknown_model":
                return self._give_up(requests, ending)  # the note stays, for the next run
            ending = Ending((), Failure("expired", f"The provider no longer has the batch {batch_id!r}."))
        self._keep_note(batch_id, replace(note, custom_ids=others if ending.results else []))
        if ending.too_large and len(requests) > 1:
            items = list(requests.items())
            await self._submit(dict(items[::2]))
            return await self._submit(dict(items[1::2]))
        return self._give_up(requests, ending.unanswered)

    async def _wait_for(self, batch_id: str) -> Ending | Failure:
        pauses = _pauses()
        while (
            ending := await _retrying(lambda: self.api.ending(batch_id), RETRIED_CAUSES, _PATIENCE)
        ) is None:
            await asyncio.sleep(next(pauses))
        return ending

    async def _download(self, url: URL, steps: Steps, requests: Requests) -> Failure | None:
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

    def _settle(self, line: bytes, steps: Steps, requests: Requests) -> None:
        try:
            custom_id, outcome = self.api.result(line)
        except UNDECODABLE:
            return  # its request counts as unanswered
        if (request := requests.pop(custom_id, None)) is None:
            return
        if isinstance(outcome, Reply):
            self.deliver(request, reporting(replace(outcome, batched=True), steps))
        else:
            self.failed[request] = outcome

    async def _learn_step_downs(self) -> bool:
        """Send one refused request as a single call. Learning by batches could take a day for each step."""
        encode = wire_of(self.judge).encode
        refused = (
            each for each, failure in self.failed.items() if step_for(failure, each, self.steps, encode)
        )
        request = next(refused, None)
        if request is None or not self.may_retry(self.judge, request, self.failed[request]):
            return False
        async with connect(self.judge, self.steps) as provider:
            outcome = await provider.send(request)
        del self.failed[request]
        self.deliver(request, outcome)
        learned = frozenset(outcome.step_downs if isinstance(outcome, Reply) else ()) - self.steps
        self.steps |= learned
        return bool(learned)

    def _give_up(self, requests: Requests, failure: Failure) -> None:
        for request in requests.values():
            self.deliver(request, failure)

    def _keep_note(self, batch_id: str, note: _Note) -> None:
        """A run with fewer cases leaves the rest of a batch for a later one."""
        wanted = [each for each in note.custom_ids if self.store.reply(each.replace("-", ":")) is None]
        text = msgspec.json.encode(replace(note, custom_ids=wanted)).decode()
        self.store.remember(self._note_name(batch_id), text if wanted else None)

    def _note_name(self, batch_id: str) -> str:
        return f"batch:{digest(self.judge.model, server_of(self.judge))}:{batch_id}"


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

"""Attempts at cases: making them in order until the file holds the count, or no more are to be had.

An attempt has its id before any call is made. So a rerun passes over those that are written or were
dropped, whatever the user has since done to the file, and the store answers those that were under way.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Protocol, TypeVar

from msgspec.structs import replace

from shinpan.calls import Failure, Reply, Request, digest
from shinpan.execution.calls import is_cacheable
from shinpan.methods.material import tagged
from shinpan.methods.parsing import JsonNode, required_json
from shinpan.methods.prompting import bundled_request, request_to
from shinpan.methods.reply_schemas import Schema, record
from shinpan.methods.spec import Unreadable
from shinpan.runner.questions import Progress
from shinpan.runner.session import Session
from shinpan.suite.models import Judge
from shinpan.text import Language
from shinpan.writing.case_file import CaseFile, Row

Value = TypeVar("Value")
Steps = Generator[Request, Reply, Value]  # yields each request, and is sent its reply

MOST_DROPS_IN_A_ROW = 25
_DROPS_PER_CASE = 2
_LASTING_FAILURES = ("refused", "filtered", "context_overflow")


class Dropped(Exception):
    """An attempt gave no case. Its cause is a key of [dropped] in messages/writing.toml."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(frozen=True)
class Attempt:
    id: str
    steps: Callable[[Judge], Steps[Row]]
    calls: int  # that it usually makes


class Source(Protocol):
    @property
    def origin(self) -> str: ...

    @property
    def about(self) -> str: ...

    @property
    def language(self) -> Language: ...

    @property
    def asking(self) -> Sequence[str]: ...

    def laps(self, written: Mapping[str, str]) -> Iterator[Iterable[Attempt]]:
        """Yield lists of attempts. Each is over before the next is asked for, and `written` has its cases."""


def most_drops(count: int) -> int:
    return _DROPS_PER_CASE * count + MOST_DROPS_IN_A_ROW


def ask(
    writer: Judge,
    prompt: str,
    language: Language,
    keys: Mapping[str, Schema],
    blocks: Sequence[tuple[str, str]],
    repeat: int = 0,
    **variables: object,
) -> Steps[JsonNode]:
    """Ask one of the bundled prompts about the tagged `blocks`, for a reply with these `keys`."""
    request = bundled_request(writer, prompt, language, record(keys), material=tagged(blocks), **variables)
    reply = yield replace(request, repeat=repeat)
    return required_json(reply.text, next(iter(keys)).casefold())


class Writing:
    """One run's attempts. They overlap, and are settled in their order, so that timing changes no case.

    Drops of earlier runs count too, so that a rerun gives up where they did. They are kept for one model and
    one `about`: another tries them again.
    """

    def __init__(self, session: Session, source: Source, file: CaseFile, count: int) -> None:
        self.added = 0
        self.dropped = Counter[str]()
        self.failure: Failure | None = None  # the last one that a rerun would try again
        self._session, self._source, self._file, self._writer = session, source, file, session.judges[0]
        self._wanted, self._most_drops = max(0, count - file.count(source.origin)), most_drops(count)
        self._in_a_row = 0
        self._running: deque[tuple[str, asyncio.Task[Row | str | Failure]]] = deque()
        model = request_to(self._writer, "", "", None)
        self._note = f"{file.note}dropped:{digest(model, source.about)}:"
        self._earlier = {} if file.was_deleted else session.store.recall_all(self._note)

    @property
    def gave_up(self) -> bool:
        return self._in_a_row >= MOST_DROPS_IN_A_ROW or self.dropped.total() >= self._most_drops

    async def run(self) -> None:
        """Add cases to the file as they are made."""
        with self._session.progress_bars(self._wanted) as advance:
            try:
                for lap in self._source.laps(self._file.written):
                    if not await self._run_lap(lap, advance):
                        break
            finally:
                for _, task in self._running:
                    task.cancel()
                await asyncio.gather(*(task for _, task in self._running), return_exceptions=True)

    def likely_requests(self) -> list[list[Request]]:
        """Return the requests of each case that is lacking, were none dropped. Its first stands for all."""
        attempts = (each for lap in self._source.laps(self._file.written) for each in self._untried(lap))
        requests = []
        for attempt in islice(takewhile(lambda _: not self.gave_up, attempts), self._wanted):
            first = next(attempt.steps(self._writer))
            later = (replace(first, version=attempt.id, reask=step) for step in range(1, attempt.calls))
            requests.append([first, *later])
        return requests

    @property
    def _is_over(self) -> bool:
        return self.added >= self._wanted or bool(self._session.calls.stopped) or self.gave_up

    def _untried(self, lap: Iterable[Attempt]) -> Iterator[Attempt]:
        for attempt in lap:
            if attempt.id in self._file.written:
                self._in_a_row = 0
            elif cause := self._earlier.get(self._note + attempt.id):
                self._count_drop(cause)
            else:
                yield attempt

    async def _run_lap(self, lap: Iterable[Attempt], advance: Progress) -> bool:
        """Return whether to go on. No more are under way than are wanted, so none is paid for in vain."""
        running, room = self._running, 2 * self._writer.concurrency
        for attempt in self._untried(lap):
            while running and (self._is_over or len(running) >= min(room, self._wanted - self.added)):
                await self._settle_first(advance)
            if self._is_over:
                return False
            steps = attempt.steps(self._writer)
            running.append((attempt.id, asyncio.create_task(_outcome(self._session, steps))))
        while running:
            await self._settle_first(advance)
        return True

    async def _settle_first(self, advance: Progress) -> None:
        id, task = self._running[0]
        outcome = await task
        self._running.popleft()
        if isinstance(outcome, Failure):
            if not self._session.calls.stopped:
                self.failure = outcome
                self._count_drop("failed_call")
        elif isinstance(outcome, dict) and self._file.add_written(id, outcome, self._source.origin):
            self.added, self._in_a_row = self.added + 1, 0
            advance(self._writer.name, 1)
        else:
            self._count_drop(cause := outcome if isinstance(outcome, str) else "duplicate")
            if is_cacheable(self._writer):
                self._session.store.remember(self._note + id, cause)

    def _count_drop(self, cause: str) -> None:
        self.dropped[cause] += 1
        self._in_a_row += 1


async def _outcome(session: Session, steps: Steps[Row]) -> Row | str | Failure:
    """Return the case, or why it was dropped, or the failure of a call that may succeed another time."""
    try:
        request = next(steps)
        while True:
            [(_, reply)] = await session.ask_each(session.judges[0], [(request, None)], lambda _, got: got)
            if isinstance(reply, Failure):
                return reply.cause if reply.cause in _LASTING_FAILURES else reply
            request = steps.send(reply)
    except StopIteration as done:
        return dict(done.value)
    except Dropped as dropped:
        return dropped.cause
    except Unreadable:
        return "unreadable"

"""Attempts at cases: making them in order until the file holds the count, or no more are to be had.

An attempt has its id before any call is made. So a rerun passes over those that are written or were
dropped, whatever the user has since done to the file, and the store answers those that were under way.
"""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, Protocol, TypeVar

from msgspec.structs import replace

from shinpan.calls import Failure, Reply, Request, digest
from shinpan.execution.calls import is_cacheable
from shinpan.methods.parsing import JsonNode, required_json
from shinpan.methods.prompting import Schema, bundled_request, record, request_to, tagged
from shinpan.methods.spec import Unreadable
from shinpan.runner.session import Session
from shinpan.suite.models import Judge
from shinpan.text import Language
from shinpan.writing.case_file import CaseFile, Row

Value = TypeVar("Value")
Steps = Generator[Request, Reply, Value]  # yields each request, and is sent its reply
Ending = Literal["count", "sources", "drops", "stopped"]

MOST_DROPS_IN_A_ROW = 25
_DROPS_PER_CASE = 2
_LASTING_FAILURES = ("truncated", "refused", "filtered", "context_overflow")


class Dropped(Exception):
    """An attempt gave no case. Its cause is a key of [dropped] in messages/writing.toml."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause)
        self.cause = cause


@dataclass(frozen=True)
class Attempt:
    id: str
    steps: Callable[[Judge], Steps[Row]]
    calls: int  # the most that it makes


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


@dataclass
class Tally:
    """How the attempts went. Drops of earlier runs count too, so that a rerun gives up where they did."""

    most_drops: int
    dropped: Counter[str] = field(default_factory=Counter)
    in_a_row: int = 0
    added: int = 0
    failure: Failure | None = None  # the last one that a rerun would try again
    ending: Ending = "sources"

    def drop(self, cause: str) -> None:
        self.dropped[cause] += 1
        self.in_a_row += 1

    @property
    def is_hopeless(self) -> bool:
        return self.in_a_row >= MOST_DROPS_IN_A_ROW or self.dropped.total() >= self.most_drops


def most_drops(count: int) -> int:
    return _DROPS_PER_CASE * count + MOST_DROPS_IN_A_ROW


def ask(
    writer: Judge,
    prompt: str,
    language: Language,
    keys: Mapping[str, Schema],
    blocks: Sequence[tuple[str, str]],
    **variables: Any,
) -> Steps[JsonNode]:
    """Ask one of the bundled prompts about the tagged `blocks`, for a reply with these `keys`."""
    repeat = variables.pop("repeat", 0)
    request = bundled_request(writer, prompt, language, record(keys), material=tagged(blocks), **variables)
    reply = yield replace(request, repeat=repeat)
    return required_json(reply.text, next(iter(keys)).casefold())


async def write_cases(session: Session, source: Source, file: CaseFile, count: int) -> Tally:
    """Add cases to the file as they are made. Attempts overlap, and are settled in their order."""
    writer, tally, drops = session.judges[0], Tally(most_drops(count)), _Drops(session, source, file)
    running: deque[tuple[str, asyncio.Task[Row | str | Failure]]] = deque()
    wanted = count - file.count(source.origin)

    async def settle_first() -> None:
        id, task = running[0]
        outcome = await task
        running.popleft()
        if isinstance(outcome, Failure):
            if not session.calls.stopped:
                tally.failure = outcome
                tally.drop("failed_call")
        elif isinstance(outcome, dict) and file.add_written(id, outcome, source.origin):
            tally.added, tally.in_a_row = tally.added + 1, 0
            advance(writer.name, 1)
        else:
            cause = outcome if isinstance(outcome, str) else "duplicate"
            tally.drop(cause)
            drops.keep(id, cause)

    def ending() -> Ending | None:
        if tally.added >= wanted:
            return "count"
        return "stopped" if session.calls.stopped else "drops" if tally.is_hopeless else None

    async def run(lap: Iterable[Attempt]) -> Ending | None:
        for attempt in lap:
            if attempt.id in file.written:
                tally.in_a_row = 0
            elif cause := drops.causes.get(attempt.id):
                tally.drop(cause)
            else:
                while running and (ending() or len(running) >= min(writer.concurrency, wanted - tally.added)):
                    await settle_first()
                if ended := ending():
                    return ended
                running.append((attempt.id, asyncio.create_task(_outcome(session, attempt.steps(writer)))))
        while running:
            await settle_first()
        return "count" if tally.added >= wanted else "stopped" if session.calls.stopped else None

    with session.progress_bars(max(wanted, 0)) as advance:
        try:
            for lap in source.laps(file.written):
                if ended := await run(lap):
                    tally.ending = ended
                    break
        finally:
            for _, task in running:
                task.cancel()
            await asyncio.gather(*(task for _, task in running), return_exceptions=True)
    return tally


def likely_requests(session: Session, source: Source, file: CaseFile, count: int) -> list[list[Request]]:
    """Return the requests of each case that is lacking, were none dropped. Its first stands for the rest."""
    drops = _Drops(session, source, file)
    attempts = (each for lap in source.laps(file.written) for each in lap)
    left = (each for each in attempts if each.id not in file.written and each.id not in drops.causes)
    requests = []
    for attempt in islice(left, max(0, count - file.count(source.origin))):
        first = next(attempt.steps(session.judges[0]))
        later = (replace(first, version=attempt.id, reask=step) for step in range(1, attempt.calls))
        requests.append([first, *later])
    return requests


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


class _Drops:
    """The attempts that this model got nothing from. Another model, or another `about`, tries them again."""

    def __init__(self, session: Session, source: Source, file: CaseFile) -> None:
        writer = session.judges[0]
        self._store, self._keeps = session.store, is_cacheable(writer)
        self._prefix = f"{file.note}dropped:{digest(request_to(writer, '', '', None), source.about)}:"
        noted = self._store.recall_all(self._prefix) if self._keeps and not file.is_new else {}
        self.causes = {name.removeprefix(self._prefix): cause for name, cause in noted.items()}

    def keep(self, id: str, cause: str) -> None:
        if self._keeps:
            self._store.remember(self._prefix + id, cause)

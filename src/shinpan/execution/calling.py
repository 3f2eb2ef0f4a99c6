"""Answering requests: from the store where it can be done, else through an executor, within the budget."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, takewhile
from typing import TypeVar

from msgspec.structs import replace

from shinpan.calls import FATAL_CAUSES, Failure, Outcome, Reply, Request, remedy
from shinpan.errors import StoreError
from shinpan.execution.cost import is_cacheable
from shinpan.execution.executors.protocol import Executor
from shinpan.execution.budget import Ledger
from shinpan.execution.outage import OUTAGE_LENGTH, OutageWatch
from shinpan.execution.known_step_downs import remember_step_down
from shinpan.execution.known_step_downs import step_down_warning
from shinpan.providers.registry import secrets_of
from shinpan.providers.secrets import masked_reply
from shinpan.result import Usage
from shinpan.store.database import Store
from shinpan.suite.models import Judge
from shinpan.text import Text

T = TypeVar("T")
Listener = Callable[[Outcome], None]

_PAUSE_EVERY = 1000  # answers from the store, so that Ctrl-C is heard during a long rerun
_PAUSE_SECONDS = 0.005


class Calls:
    """All the calls of one run. Equal requests are paid for once, and each reply is saved as it arrives."""

    def __init__(self, executor: Executor, store: Store, ledger: Ledger, *, fresh: bool) -> None:
        self.stopped: Text | None = None
        self._refusal: Failure | None = None  # what requests get once the run is stopped
        self._executor = executor
        self._store = store
        self._ledger = ledger
        self._fresh = fresh
        self._listeners: dict[str, list[Listener]] = {}  # by the key of a request in flight
        self._keys: dict[Request, str] = {}  # of requests in flight; cheaper than hashing them again
        self._is_old: dict[str, bool] = {}  # by the key of a reply: whether an earlier run paid for it
        self._unsaved: dict[str, Outcome] = {}  # failures, and replies that the store must not keep
        self._watches: dict[str, OutageWatch] = {}
        self._secrets: dict[str, frozenset[str]] = {}  # by judge
        self._step_downs: dict[tuple[str, str], Text] = {}

    @property
    def usage(self) -> Usage:
        return self._ledger.usage(cached=sum(self._is_old.values()))

    @property
    def warnings(self) -> tuple[Text, ...]:
        return tuple(self._step_downs[name] for name in sorted(self._step_downs))

    def was_cached(self, key: str) -> bool:
        return self._is_old.get(key, False)

    async def answer(
        self,
        judge: Judge,
        requests: Iterable[tuple[Request, T]],
        deliver: Callable[[T, str, Outcome], None],
    ) -> None:
        """Deliver each item's tag, key and outcome exactly once. Items are taken as there is room."""
        if judge.name not in self._watches:
            self._watches[judge.name] = OutageWatch(self._store)
            self._secrets[judge.name] = secrets_of(judge)
        joined: set[str] = set()
        to_send = self._sift(judge, requests, deliver, joined)
        for first in to_send:
            if first is None:
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                until_pause = filter(None, chain([first], takewhile(bool, to_send)))
                await self._executor.execute(judge, until_pause, partial(self._receive, judge))
        # Another caller may have sent an equal request, which is still in flight.
        while joined & self._listeners.keys():
            await asyncio.sleep(_PAUSE_SECONDS)

    def _sift(
        self,
        judge: Judge,
        requests: Iterable[tuple[Request, T]],
        deliver: Callable[[T, str, Outcome], None],
        joined: set[str],
    ) -> Iterator[Request | None]:
        """Answer what needs no call, and yield the rest. None asks for a pause."""
        for count, (request, tag) in enumerate(requests, start=1):
            key = request.key
            while True:
                if key in self._listeners:
                    self._listeners[key].append(partial(deliver, tag, key))
                    joined.add(key)
                elif outcome := self._known(judge, key) or self._refuse(judge):
                    deliver(tag, key, outcome)
                elif self._ledger.reserve(judge, request, key):
                    self._listeners[key] = [partial(deliver, tag, key)]
                    self._keys[request] = key
                    self._watches[judge.name].sent(key)
                    yield request
                else:
                    yield None
                    continue
                break
            if count % _PAUSE_EVERY == 0 and not self._listeners:
                yield None

    def _known(self, judge: Judge, key: str) -> Outcome | None:
        if key in self._unsaved or not self._uses_store(judge):
            return self._unsaved.get(key)
        try:
            reply = self._store.reply(key)
        except StoreError as error:
            self._stop_for(error)
            return None
        if reply is None:
            return None
        self._is_old.setdefault(key, True)
        self._report_step_downs(judge, reply)
        return masked_reply(reply, self._secrets[judge.name])  # an earlier release stored it as it came

    def _refuse(self, judge: Judge) -> Failure | None:
        """Called only when a call is wanted, so a run that just fits its budget is not cut short."""
        if reason := self._ledger.exhausted():
            self._stop(reason, Failure("budget"))
        elif failure := self._watches[judge.name].outage():
            what = Text(
                f"The judge {judge.name} failed {OUTAGE_LENGTH} calls in a row",
                f"評価モデル {judge.name} への呼び出しが {OUTAGE_LENGTH} 回続けて失敗しました",
            )
            self._stop(_with_cause(what, failure), Failure("not_judged"), advice=remedy(failure.cause))
        return self._refusal

    def _receive(self, judge: Judge, request: Request, outcome: Outcome) -> None:
        key = self._keys.pop(request)
        self._ledger.settle(judge, key, outcome)
        outcome = replace(outcome, failed_attempts=0)
        try:
            self._keep(judge, request, key, outcome)
            self._watches[judge.name].answered(key, outcome)
        except StoreError as error:
            self._stop_for(error)
        if isinstance(outcome, Failure) and outcome.cause in FATAL_CAUSES:
            what = Text(f"The judge {judge.name} cannot be used", f"評価モデル {judge.name} を利用できません")
            self._stop(_with_cause(what, outcome), Failure(outcome.cause, outcome.message))
        if self._ledger.retry_refused:
            self._stop(self._ledger.retry_refused, Failure("budget"))
        for listener in self._listeners.pop(key):
            listener(outcome)

    def _keep(self, judge: Judge, request: Request, key: str, outcome: Outcome) -> None:
        if isinstance(outcome, Reply) and self._uses_store(judge):
            self._is_old[key] = False
            self._store.save_reply(request, outcome, key)
        else:
            self._unsaved[key] = outcome
        if isinstance(outcome, Reply):
            for name in self._report_step_downs(judge, outcome):
                remember_step_down(self._store, judge, name)

    def _uses_store(self, judge: Judge) -> bool:
        return not self._fresh and is_cacheable(judge)

    def _report_step_downs(self, judge: Judge, reply: Reply) -> list[str]:
        """Returns the ones that this run had not met."""
        new = [name for name in reply.step_downs if (judge.name, name) not in self._step_downs]
        for name in new:
            self._step_downs[judge.name, name] = step_down_warning(judge.name, name)
        return new

    def _stop_for(self, error: StoreError) -> None:
        self._stop(Text(str(error), f"ストアを利用できません。{error}"), Failure("not_judged"))

    def _stop(self, reason: Text, refusal: Failure, advice: Text | None = None) -> None:
        if self.stopped is None:
            advice = advice or remedy(refusal.cause)
            self.stopped = Text(f"{reason.en} {advice.en}", reason.ja + advice.ja)
            self._refusal = refusal


def _with_cause(what: Text, failure: Failure) -> Text:
    cause = f"{failure.cause}: {failure.message}" if failure.message else failure.cause
    return Text(f"{what.en} ({cause}).", f"{what.ja}（{cause}）。")

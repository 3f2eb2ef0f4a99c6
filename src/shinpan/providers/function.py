"""Calling the user's Python in this process, and the provider that makes a function the judge."""

import asyncio
import contextvars
import inspect
import math
import queue
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec

from shinpan.calls import Cause, Failure, Outcome, Reply, Request
from shinpan.errors import InputError
from shinpan.providers.secrets import masked_outcome, safe_message
from shinpan.providers.spec import Provider, ProviderSpec, Steps
from shinpan.suite.models import Model


@dataclass(frozen=True)
class CallResult:
    value: Any = None
    error: BaseException | None = None
    timed_out: bool = False


class FunctionCaller:
    """Calls a judge, a system or a check, plain or async, within a timeout.

    A plain function runs on a daemon thread, since one that hangs can be neither ended nor waited for.
    """

    def __init__(self, function: Callable[..., Any], timeout: float, most_threads: float = math.inf) -> None:
        self._function, self._timeout, self._most_threads = function, timeout, most_threads
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[CallResult]] | None] = (
            queue.SimpleQueue()
        )
        self._idle = threading.Semaphore(0)
        self._threads = 0

    async def call(self, *arguments: object) -> CallResult:
        deadline = asyncio.timeout(self._timeout)
        try:
            async with deadline:
                if inspect.iscoroutinefunction(self._function):
                    return CallResult(await self._function(*arguments))
                result = await asyncio.wrap_future(self._submit(arguments))
                return CallResult(await result.value) if inspect.isawaitable(result.value) else result
        except (Exception, SystemExit) as error:
            return CallResult(error=error, timed_out=deadline.expired())

    def close(self) -> None:
        self._jobs.put(None)

    def _submit(self, arguments: tuple[object, ...]) -> Future[CallResult]:
        future: Future[CallResult] = Future()
        self._jobs.put((partial(contextvars.copy_context().run, self._function, *arguments), future))
        if not self._idle.acquire(blocking=False) and self._threads < self._most_threads:
            self._threads += 1
            threading.Thread(target=self._work, name="shinpan-function", daemon=True).start()
        return future

    def _work(self) -> None:
        while job := self._jobs.get():
            call, future = job
            if not future.set_running_or_notify_cancel():
                self._idle.release()
                continue
            try:
                result = CallResult(call())
            except BaseException as error:
                result = CallResult(error=error)
            self._idle.release()
            future.set_result(result)
        self.close()  # for the next thread


@dataclass(frozen=True)
class _FunctionProvider:
    """Gives the Request to a function, which returns text, a dict or a Reply."""

    caller: FunctionCaller
    secrets: frozenset[str] = field(repr=False)

    async def send(self, request: Request) -> Outcome:
        result = await self.caller.call(request)
        try:
            if result.error is not None:
                raise result.error
            return masked_outcome(_outcome(result.value), self.secrets)
        except Exception as error:
            cause: Cause = "timeout" if isinstance(error, TimeoutError) else "server_error"
            return Failure(cause, safe_message(f"{type(error).__name__}: {error}", self.secrets))


def _outcome(answer: object) -> Outcome:
    if isinstance(answer, Reply | Failure):
        return answer
    if answer is None:
        return Failure("refused", "The function returned None.")
    text = answer.encode(errors="replace") if isinstance(answer, str) else msgspec.json.encode(answer)
    return Reply(text=text.decode())


class _FunctionSpec(ProviderSpec):
    def check_ready(self, model: Model) -> None:
        _function_of(model)

    @asynccontextmanager
    async def connect(self, model: Model, step_downs: Steps) -> AsyncIterator[Provider]:
        with closing(FunctionCaller(_function_of(model), model.timeout, model.concurrency)) as caller:
            yield _FunctionProvider(caller, self.secrets(model))


def _function_of(model: Model) -> Callable[[Request], object]:
    if model.function is None:
        raise InputError(
            f"The judge {model.model} has no function. Pass one from Python, as in "
            "shinpan.run(suite, judge=my_function)."
        )
    return model.function


SPEC = _FunctionSpec(takes_function=True, stored_without_version=False)

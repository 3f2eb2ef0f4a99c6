"""A Python function as the judge. It takes the Request, and returns text, a dict or a Reply."""

import asyncio
import contextvars
import inspect
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import msgspec

from shinpan.calls import Cause, Failure, Outcome, Reply, Request
from shinpan.errors import InputError
from shinpan.providers.spec import Provider
from shinpan.providers.secrets import masked_outcome, safe_message
from shinpan.suite.models import Judge


def function_of(judge: Judge) -> Callable[[Request], object]:
    if judge.function is None:
        raise InputError(
            f"The judge {judge.model} has no function. Pass one from Python, as in "
            "shinpan.run(suite, judge=my_function)."
        )
    return judge.function


@dataclass(frozen=True)
class _FunctionProvider:
    function: Callable[[Request], object]
    timeout: float
    threads: ThreadPoolExecutor
    secrets: frozenset[str] = field(repr=False)

    async def send(self, request: Request) -> Outcome:
        try:
            async with asyncio.timeout(self.timeout):
                return masked_outcome(_outcome(await self._call(request)), self.secrets)
        except Exception as error:
            cause: Cause = "timeout" if isinstance(error, TimeoutError) else "server_error"
            return Failure(cause, safe_message(f"{type(error).__name__}: {error}", self.secrets))

    async def _call(self, request: Request) -> object:
        if inspect.iscoroutinefunction(self.function):
            return await self.function(request)
        in_context = contextvars.copy_context().run
        answer = await asyncio.wrap_future(self.threads.submit(in_context, self.function, request))
        return await answer if inspect.isawaitable(answer) else answer


def _outcome(answer: object) -> Outcome:
    if isinstance(answer, Reply | Failure):
        return answer
    if answer is None:
        return Failure("refused", "The function returned None.")
    text = answer.encode(errors="replace") if isinstance(answer, str) else msgspec.json.encode(answer)
    return Reply(text=text.decode())


@asynccontextmanager
async def connect(judge: Judge, secrets: frozenset[str]) -> AsyncIterator[Provider]:
    threads = ThreadPoolExecutor(judge.concurrency, thread_name_prefix="shinpan-judge")
    try:
        yield _FunctionProvider(function_of(judge), judge.timeout, threads, secrets)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)

"""A Python function as the model. It takes the Request, and returns text, a dict or a Reply."""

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
from shinpan.providers.secrets import masked_outcome, safe_message
from shinpan.providers.spec import Provider, ProviderSpec, Steps
from shinpan.suite.models import Model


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


class _FunctionSpec(ProviderSpec):
    def check_ready(self, model: Model) -> None:
        _function_of(model)

    @asynccontextmanager
    async def connect(self, model: Model, step_downs: Steps) -> AsyncIterator[Provider]:
        threads = ThreadPoolExecutor(model.concurrency, thread_name_prefix="shinpan-judge")
        try:
            yield _FunctionProvider(_function_of(model), model.timeout, threads, self.secrets(model))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


def _function_of(model: Model) -> Callable[[Request], object]:
    if model.function is None:
        raise InputError(
            f"The judge {model.model} has no function. Pass one from Python, as in "
            "shinpan.run(suite, judge=my_function)."
        )
    return model.function


SPEC = _FunctionSpec(takes_function=True, stored_without_version=False)

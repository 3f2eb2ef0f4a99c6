"""The way in: opens a run's calls on the executor that its suite names."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from importlib.util import find_spec

from shinpan.calls import Tokens
from shinpan.errors import InputError, missing_extra
from shinpan.execution.calling import Calls
from shinpan.execution.executors.protocol import Executor
from shinpan.execution.executors.protocol import MayRetry
from shinpan.execution.budget import Ledger
from shinpan.execution.prices import price_of_tokens
from shinpan.execution.executors.scheduler import open_scheduler
from shinpan.execution.known_step_downs import recall_step_downs
from shinpan.providers.registry import connect
from shinpan.store.database import Store
from shinpan.suite.keys import Suite

__all__ = ["Calls", "check_execution", "open_calls"]

_PROVIDERS_OF = {"batch": ("openai", "anthropic"), "aws": ("bedrock",)}
_NOT_ON_AWS = ("base_url", "api_key_env", "requests_per_minute", "tokens_per_minute")


@asynccontextmanager
async def open_calls(
    suite: Suite, store: Store, *, executor: Executor | None = None, fresh: bool = False
) -> AsyncIterator[Calls]:
    """With `fresh`, stored replies are neither read nor written."""
    ledger = Ledger(suite.budget, batched=suite.executor == "batch")
    async with nullcontext(executor) if executor else _open_executor(suite, store, ledger.retry) as opened:
        yield Calls(opened, store, ledger, fresh=fresh)


def check_execution(suite: Suite) -> None:
    """Refuse settings that cannot work together, before anything is paid for."""
    if suite.executor == "ray" and not find_spec("ray"):
        raise missing_extra("The ray executor", "ray")
    if suite.executor == "aws" and not find_spec("boto3"):
        raise missing_extra("The aws executor", "aws")
    providers = _PROVIDERS_OF.get(suite.executor)
    for judge in suite.judges:
        if providers and judge.provider not in providers:
            raise InputError(
                f"The {suite.executor} executor cannot run the judge '{judge.name}': it takes only "
                f"{' and '.join(f'{name}:' for name in providers)} models. Use `--executor local`."
            )
        if suite.executor == "aws" and (unused := [key for key in _NOT_ON_AWS if getattr(judge, key)]):
            raise InputError(
                f"The aws executor cannot honour `{unused[0]}` of the judge '{judge.name}': the stack calls "
                "Bedrock with its own role, at the pace of its `Dispatchers` parameter. Remove the key."
            )
        if suite.budget.cost is not None and price_of_tokens(judge, Tokens()) is None:
            raise InputError(
                f"`budget.cost` cannot be kept, because the price of the judge '{judge.name}' is unknown. "
                "Give the judge a `price: {input: ..., output: ...}` in US dollars per million tokens, "
                "or use `budget.calls`."
            )


def _open_executor(suite: Suite, store: Store, may_retry: MayRetry) -> AbstractAsyncContextManager[Executor]:
    if suite.executor == "batch":
        from shinpan.execution.executors.batch import open_executor

        return open_executor(suite, store, may_retry)
    if suite.executor == "aws":
        raise InputError("The aws executor serves `shinpan run` only. Use `--executor local` here.")
    if suite.executor == "ray":
        from shinpan.execution.executors import ray_workers

        return open_scheduler(
            lambda judge: ray_workers.connect(suite, judge, recall_step_downs(store, judge)), may_retry
        )
    return open_scheduler(lambda judge: connect(judge, recall_step_downs(store, judge)), may_retry)

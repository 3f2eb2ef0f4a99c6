"""From the `executor` setting to an executor, and which models each one can run."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from importlib.util import find_spec

from shinpan.calls import Tokens
from shinpan.errors import InputError, missing_extra
from shinpan.execution.cost import price_of_tokens
from shinpan.execution.executors.protocol import Executor, MayRetry
from shinpan.execution.executors.scheduler import open_scheduler
from shinpan.execution.known_step_downs import recall_step_downs
from shinpan.providers.registry import connect, provider_spec, providers_where
from shinpan.providers.spec import Provider, ProviderSpec
from shinpan.providers.step_downs import Steps
from shinpan.store.database import Store
from shinpan.suite.keys import ExecutionSettings
from shinpan.suite.models import Model

_NEEDS: dict[str, Callable[[ProviderSpec], object]] = {
    "batch": lambda spec: spec.batch_api,
    "aws": lambda spec: spec.runs_on_aws,
}
_NOT_ON_AWS = ("base_url", "api_key_env", "requests_per_minute", "tokens_per_minute")


def check_execution(settings: ExecutionSettings, models: Sequence[Model]) -> None:
    """Refuse settings that cannot work together, before anything is paid for."""
    if settings.executor == "ray" and not find_spec("ray"):
        raise missing_extra("The ray executor", "ray")
    if settings.executor == "aws" and not find_spec("boto3"):
        raise missing_extra("The aws executor", "aws")
    can_run = _NEEDS.get(settings.executor)
    for model in models:
        if can_run and not can_run(provider_spec(model.provider)):
            raise InputError(
                f"The {settings.executor} executor cannot run the {model.title}: it takes only "
                f"{' and '.join(f'{name}:' for name in providers_where(can_run))} models. "
                "Use `--executor local`."
            )
        if settings.executor == "aws" and (unused := [key for key in _NOT_ON_AWS if getattr(model, key)]):
            raise InputError(
                f"The aws executor cannot honour `{unused[0]}` of the {model.title}: the stack calls "
                "Bedrock with its own role, at the pace of its `Dispatchers` parameter. Remove the key."
            )
        if settings.budget.cost is not None and price_of_tokens(model, Tokens()) is None:
            raise InputError(
                f"`budget.cost` cannot be kept, because the price of the {model.title} is unknown. "
                "Give it a `price: {input: ..., output: ...}` in US dollars per million tokens, "
                "or use `budget.calls`."
            )


def open_executor(
    settings: ExecutionSettings, models: Sequence[Model], store: Store, may_retry: MayRetry
) -> AbstractAsyncContextManager[Executor]:
    if settings.executor == "batch":
        from shinpan.execution.executors.batch import BatchExecutor

        return nullcontext(BatchExecutor(store, may_retry))
    if settings.executor == "aws":
        raise InputError("The aws executor serves `shinpan run` only. Use `--executor local` here.")
    connect_to: Callable[[Model, Steps], AbstractAsyncContextManager[Provider]] = connect
    if settings.executor == "ray":
        from shinpan.execution.executors import ray_workers

        connect_to = partial(ray_workers.connect, settings.ray, models)
    return open_scheduler(lambda model: connect_to(model, recall_step_downs(store, model)), may_retry)

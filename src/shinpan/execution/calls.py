"""Answering requests: from the store where it can be done, else through an executor, within the budget."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from itertools import chain, takewhile
from typing import TypeVar

from msgspec.structs import replace

from shinpan.calls import (
    OUTPUT_EDITION,
    SYSTEM_FAILED,
    Cause,
    Failure,
    Outcome,
    Reply,
    Request,
    Tokens,
    remedy,
    system_remedy,
)
from shinpan.errors import InputError, StoreError, missing_extra
from shinpan.execution.budget import BudgetTracker, is_cacheable, price_of_tokens
from shinpan.execution.retries import OutageWatch
from shinpan.execution.scheduler import (
    Executor,
    MayRetry,
    open_scheduler,
    recall_step_downs,
    remember_step_down,
)
from shinpan.messages import joined, message
from shinpan.providers.faults import is_over_rate_limit
from shinpan.providers.secrets import masked_reply
from shinpan.providers.spec import (
    Provider,
    ProviderSpec,
    Steps,
    connect,
    provider_spec,
    providers_where,
    secrets_of,
)
from shinpan.providers.step_downs import describe_step_down
from shinpan.result import Usage
from shinpan.store import Store
from shinpan.suite.models import Model
from shinpan.suite.schema import ExecutionSettings
from shinpan.text import Text

# From the `executor` setting to an executor, and which models each one can run.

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
        from shinpan.execution.batch import BatchExecutor

        return nullcontext(BatchExecutor(store, may_retry))
    if settings.executor == "aws":
        raise InputError("The aws executor serves `shinpan run` only. Use `--executor local` here.")
    connect_to: Callable[[Model, Steps], AbstractAsyncContextManager[Provider]] = connect
    if settings.executor == "ray":
        from shinpan.execution import ray as ray_workers

        connect_to = partial(ray_workers.connect, settings.ray, models)
    return open_scheduler(lambda model: connect_to(model, recall_step_downs(store, model)), may_retry)


T = TypeVar("T")
Listener = Callable[[Outcome], None]

_PAUSE_EVERY = 1000  # answers from the store, so that Ctrl-C is heard during a long rerun
_PAUSE_SECONDS = 0.005


class Calls:
    """All the calls of one run. Equal requests are paid for once, and each reply is saved as it arrives."""

    def __init__(self, executor: Executor, store: Store, budget: BudgetTracker, *, fresh: bool) -> None:
        self.stopped: Text | None = None
        self._refusal: Failure | None = None  # what requests get once the run is stopped
        self._executor = executor
        self.store = store
        self.budget = budget
        self._fresh = fresh
        self._listeners: dict[str, list[Listener]] = {}  # by the key of a request in flight
        self._keys: dict[Request, str] = {}  # of requests in flight; cheaper than hashing them again
        self._from_earlier_run: dict[str, bool] = {}  # by the key of each stored reply that was used
        self._unsaved: dict[str, Outcome] = {}  # failures, and replies that the store must not keep
        self._forbidden: dict[str, tuple[Model, Failure]] = {}  # by key, until their round shows why
        self._watches: dict[str, OutageWatch] = {}
        self._secrets: dict[str, frozenset[str]] = {}  # by model
        self._step_downs: set[tuple[str, str]] = set()  # a model's name, and a step's

    @property
    def usage(self) -> Usage:
        return self.budget.usage(cached=sum(self._from_earlier_run.values()))

    @property
    def warnings(self) -> tuple[Text, ...]:
        return tuple(
            message("calls.step_down_warning", model=model, description=describe_step_down(step))
            for model, step in sorted(self._step_downs)
        )

    def was_cached(self, key: str) -> bool:
        return self._from_earlier_run.get(key, False)

    async def answer(
        self,
        model: Model,
        requests: Iterable[tuple[Request, T]],
        deliver: Callable[[T, str, Outcome], None],
        executor: Executor | None = None,
    ) -> None:
        """Deliver each item's tag, key and outcome exactly once. Items are taken as there is room.

        `executor` takes the place of the run's, for a model that only this machine can run.
        """
        if model.title not in self._watches:
            self._watches[model.title] = OutageWatch(self.store)
            self._secrets[model.title] = frozenset() if model.is_system else secrets_of(model)
        shared_keys: set[str] = set()
        to_send = self._unanswered(model, requests, deliver, shared_keys)
        for first in to_send:
            if first is None:
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                until_pause = filter(None, chain([first], takewhile(bool, to_send)))
                await (executor or self._executor).execute(model, until_pause, partial(self._receive, model))
                self._deliver_forbidden(model)
        # Another caller may have sent an equal request, which is still in flight.
        while shared_keys & self._listeners.keys():
            await asyncio.sleep(_PAUSE_SECONDS)

    def _unanswered(
        self,
        model: Model,
        requests: Iterable[tuple[Request, T]],
        deliver: Callable[[T, str, Outcome], None],
        shared_keys: set[str],
    ) -> Iterator[Request | None]:
        """Answer what needs no call, and yield the rest. None asks for a pause."""
        for count, (request, tag) in enumerate(requests, start=1):
            key = request.key
            while True:
                if key in self._listeners:
                    self._listeners[key].append(partial(deliver, tag, key))
                    shared_keys.add(key)
                elif outcome := self._known_outcome(model, key) or self._refuse(model):
                    deliver(tag, key, outcome)
                elif self.budget.reserve(model, request, key):
                    self._listeners[key] = [partial(deliver, tag, key)]
                    self._keys[request] = key
                    self._watches[model.title].sent(key)
                    yield request
                else:
                    yield None
                    continue
                break
            if count % _PAUSE_EVERY == 0 and not self._listeners:
                yield None

    def _known_outcome(self, model: Model, key: str) -> Outcome | None:
        if key in self._unsaved or not self._uses_store(model):
            return self._unsaved.get(key)
        try:
            reply = self.store.reply(key)
        except StoreError as error:
            self.stop_for(error)
            return None
        if reply is None:
            return None
        self._from_earlier_run.setdefault(key, True)
        self._watches[model.title].has_replies = True
        self._report_step_downs(model, reply)
        return masked_reply(reply, self._secrets[model.title])  # an earlier release stored it as it came

    def _refuse(self, model: Model) -> Failure | None:
        """Called only when a call is wanted, so a run that just fits its budget is not cut short."""
        if reason := self.budget.exhausted():
            self._stop(reason, Failure("budget"))
        elif failures := self._watches[model.title].outage():
            reason = message("calls.stopped.outage", **_about(model, failures[-1]), calls=len(failures))
            self._stop(reason, Failure("not_judged"), advice=_remedy_for(model, failures[-1]))
        return self._refusal

    def _receive(self, model: Model, request: Request, outcome: Outcome) -> None:
        key = self._keys.pop(request)
        self.budget.settle(model, key, outcome)
        outcome = replace(outcome, failed_attempts=0)
        if model.is_system:
            outcome = _of_a_system(model, outcome)
        try:
            self._keep(model, request, key, outcome)
            self._watches[model.title].answered(key, outcome)
        except StoreError as error:
            self.stop_for(error)
        if isinstance(outcome, Failure) and outcome.is_fatal:
            reason = message("calls.stopped.unusable", **_about(model, outcome))
            self._stop(reason, Failure(outcome.cause, outcome.message), _remedy_for(model, outcome))
        if self.budget.retry_refused:
            self._stop(self.budget.retry_refused, Failure("budget"))
        if isinstance(outcome, Failure) and outcome.is_forbidden and not outcome.is_fatal:
            self._forbidden[key] = model, outcome
        else:
            self._deliver(key, outcome)

    def _deliver(self, key: str, outcome: Outcome) -> None:
        for listener in self._listeners.pop(key):
            listener(outcome)

    def _deliver_forbidden(self, model: Model) -> None:
        """Where other calls succeed, it is not the key that a 403 refuses but the case."""
        watch = self._watches[model.title]
        # For a system, `filtered` would be an empty output, and so a result.
        own_cause: Cause = "bad_request" if model.is_system else "filtered"
        is_about_cases = watch.has_replies and not watch.outage()
        for key in [key for key, (whose, _) in self._forbidden.items() if whose.title == model.title]:
            _, failure = self._forbidden.pop(key)
            self._unsaved[key] = replace(failure, cause=own_cause) if is_about_cases else failure
            self._deliver(key, self._unsaved[key])

    def _keep(self, model: Model, request: Request, key: str, outcome: Outcome) -> None:
        if isinstance(outcome, Reply) and self._uses_store(model):
            self._from_earlier_run[key] = False
            self.store.save_reply(request, outcome, key)
        else:
            self._unsaved[key] = outcome
        if isinstance(outcome, Reply):
            for name in self._report_step_downs(model, outcome):
                remember_step_down(self.store, model, name)

    def _uses_store(self, model: Model) -> bool:
        """A system's outputs are kept apart from replies, by rules of their own."""
        return not (self._fresh or model.is_system) and is_cacheable(model)

    def _report_step_downs(self, model: Model, reply: Reply) -> list[str]:
        """Returns the ones that this run had not met."""
        new = [name for name in reply.step_downs if (model.name, name) not in self._step_downs]
        self._step_downs.update((model.name, name) for name in new)
        return new

    def stop_for(self, error: StoreError) -> None:
        self._stop(message("calls.stopped.store", error=error), Failure("not_judged"))

    def _stop(self, reason: Text, refusal: Failure, advice: Text | None = None) -> None:
        if self.stopped is None:
            self.stopped = joined(reason, advice or remedy(refusal.cause))
            self._refusal = refusal


def _of_a_system(model: Model, outcome: Outcome) -> Outcome:
    """A refusal or a cut-off reply is an output, and a fault of its own that has lasted is its failure."""
    if isinstance(outcome, Reply):
        return outcome
    if outcome.cause in ("refused", "filtered", "truncated"):
        return Reply(
            text=outcome.text, tokens=outcome.tokens, seconds=outcome.seconds, edition=OUTPUT_EDITION
        )
    if outcome.cause not in model.own_faults or is_over_rate_limit(outcome):
        return outcome
    seconds = outcome.seconds or (model.timeout if outcome.cause == "timeout" else None)
    return Failure(SYSTEM_FAILED, outcome.message, seconds=seconds)


def _about(model: Model, failure: Failure) -> dict[str, object]:
    return {"role": message(f"calls.role.{model.role}"), "model": model.name, "cause": failure.described}


def _remedy_for(model: Model, failure: Failure) -> Text:
    return system_remedy(failure.cause) if model.is_system else remedy(failure.cause)


@asynccontextmanager
async def open_calls(
    settings: ExecutionSettings,
    models: Sequence[Model],
    store: Store,
    *,
    executor: Executor | None = None,
    fresh: bool = False,
    budget: BudgetTracker | None = None,
) -> AsyncIterator[Calls]:
    """Calls to `models`, under one budget. With `fresh`, stored replies are neither read nor written."""
    budget = budget or BudgetTracker(settings)
    opening = nullcontext(executor) if executor else open_executor(settings, models, store, budget.retry)
    async with opening as opened:
        yield Calls(opened, store, budget, fresh=fresh)

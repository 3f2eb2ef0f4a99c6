"""Answering requests: from the store where it can be done, else through an executor, within the budget."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import chain, takewhile
from typing import Protocol, TypeVar

from msgspec.structs import replace

from shinpan.calls import (
    OUTPUT_EDITION,
    SYSTEM_FAILED,
    Cause,
    Failure,
    Outcome,
    Reply,
    Request,
    remedy,
    remedy_for,
)
from shinpan.errors import InputError, StoreError, missing_extra
from shinpan.execution.budget import BudgetTracker, has_price
from shinpan.execution.retries import OutageWatch
from shinpan.execution.scheduler import (
    Executor,
    MayRetry,
    open_scheduler,
    recall_step_downs,
    remember_step_down,
)
from shinpan.messages import joined, message
from shinpan.messages.diagnostics import with_cause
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
from shinpan.suite.models import Model, User
from shinpan.suite.schema import ExecutionSettings
from shinpan.text import Text

_NEEDS: dict[str, Callable[[ProviderSpec], object]] = {
    "batch": lambda spec: spec.batch_api,
    "aws": lambda spec: spec.runs_on_aws,
}
_NOT_ON_AWS = ("base_url", "api_key_env", "requests_per_minute", "tokens_per_minute")
_PAUSE_EVERY = 1000  # answers from the store, so that Ctrl-C is heard during a long rerun
_PAUSE_SECONDS = 0.005

T = TypeVar("T")


class OutputCache(Protocol):
    """Where one system's outputs are kept. They are reused by other rules than judges' replies are."""

    def get(self, key: str) -> Reply | None: ...

    def put(self, request: Request, key: str, outcome: Outcome) -> None: ...


@dataclass(frozen=True, slots=True)
class _Callee:
    """What the calls to one model share."""

    model: Model
    watch: OutageWatch
    secrets: frozenset[str]
    stores_replies: bool
    outputs: OutputCache | None


@asynccontextmanager
async def open_calls(
    settings: ExecutionSettings,
    models: Sequence[Model],
    store: Store,
    *,
    executor: Executor | None = None,
    fresh: bool = False,
    budget: BudgetTracker | None = None,
    outputs: Mapping[str, OutputCache] | None = None,
) -> AsyncIterator["Calls"]:
    """Open the executor that the settings name, unless one is given, for calls to `models`."""
    budget = budget or BudgetTracker(settings)
    opening = nullcontext(executor) if executor else _open_executor(settings, models, store, budget.retry)
    async with opening as opened:
        yield Calls(opened, store, budget, fresh=fresh, outputs=outputs)


class Calls:
    """All the calls of one run. Equal requests are paid for once, and each reply is saved as it arrives.

    With `fresh`, judges' replies are neither read from the store nor written to it. With no executor, only
    the store can be read. `outputs` are by the system's name.
    """

    def __init__(
        self,
        executor: Executor | None,
        store: Store,
        budget: BudgetTracker,
        *,
        fresh: bool = False,
        outputs: Mapping[str, OutputCache] | None = None,
    ) -> None:
        self.executor = executor
        self.store = store
        self.budget = budget
        self.stopped: Text | None = None
        self.lacking = 0  # the calls that were wanted where there is no executor
        self._refusal: Failure | None = None  # what requests get once the run is stopped
        self._unusable: _Callee | None = None  # whose own fault stopped it
        self._fresh = fresh
        self._outputs = outputs or {}
        self._callees: dict[str, _Callee] = {}  # by the model's title
        self._listeners: dict[str, list[Callable[[Outcome], None]]] = {}  # by the key of a request in flight
        self._keys: dict[Request, str] = {}  # of requests in flight; cheaper than hashing them again
        self._from_earlier_run: dict[str, bool] = {}  # by the key of each stored reply that was used
        self._unsaved: dict[str, Outcome] = {}  # failures, outputs, and replies that the store must not keep
        self._forbidden: dict[str, tuple[_Callee, Failure]] = {}  # by key, until their round shows why
        self._step_downs: set[tuple[str, str]] = set()  # a model's name, and a step's

    @property
    def usage(self) -> Usage:
        return self.budget.usage

    @property
    def warnings(self) -> tuple[Text, ...]:
        return tuple(
            message("calls.step_down_warning", model=model, description=describe_step_down(step))
            for model, step in sorted(self._step_downs)
        )

    def was_cached(self, key: str) -> bool:
        return self._from_earlier_run.get(key, False)

    def stored_reply(self, model: Model, key: str) -> Reply | None:
        """Return the judge's reply or the system's output that a run would use in place of a call."""
        return self._stored(self._callee(model), key)

    def reuse(self, model: Model, key: str) -> Reply | None:
        """Take an output that several calls make, such as a conversation, from the store."""
        known = self._known_outcome(self._callee(model), key)
        return known if isinstance(known, Reply) else None

    def keep(self, model: Model, request: Request, outcome: Outcome) -> None:
        """Store such an output, under the request that names it."""
        try:
            if outputs := self._callee(model).outputs:
                outputs.put(request, request.key, outcome)
        except StoreError as error:
            self.stop_for(error)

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
        callee, executor = self._callee(model), executor or self.executor
        shared_keys: set[str] = set()
        to_send = self._unanswered(callee, requests, deliver, shared_keys)
        for first in to_send:
            if first is None:
                await asyncio.sleep(_PAUSE_SECONDS)
            else:
                assert executor
                until_pause = filter(None, chain([first], takewhile(bool, to_send)))
                await executor.execute(model, until_pause, partial(self._receive, callee))
                self._deliver_forbidden(callee)
        # Another caller may have sent an equal request, which is still in flight.
        while shared_keys & self._listeners.keys():
            await asyncio.sleep(_PAUSE_SECONDS)

    def stop_for(self, error: StoreError) -> None:
        self._stop(message("calls.stopped.store", error=error), Failure("not_judged"))

    def _callee(self, model: Model) -> _Callee:
        if model.title not in self._callees:
            self._callees[model.title] = _Callee(
                model,
                OutageWatch(self.store),
                secrets=frozenset() if model.is_system else secrets_of(model),
                stores_replies=not (self._fresh or model.is_system) and is_cacheable(model),
                outputs=self._outputs.get(model.name) if model.is_system else None,
            )
        return self._callees[model.title]

    def _stored(self, callee: _Callee, key: str) -> Reply | None:
        if callee.outputs:
            return callee.outputs.get(key)
        return self.store.reply(key) if callee.stores_replies and key not in self._unsaved else None

    def _unanswered(
        self,
        callee: _Callee,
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
                elif outcome := self._known_outcome(callee, key) or self._refuse(callee):
                    deliver(tag, key, outcome)
                elif self.budget.reserve(callee.model, request, key):
                    self._listeners[key] = [partial(deliver, tag, key)]
                    self._keys[request] = key
                    callee.watch.sent(key)
                    yield request
                else:
                    yield None
                    continue
                break
            if count % _PAUSE_EVERY == 0 and not self._listeners:
                yield None

    def _known_outcome(self, callee: _Callee, key: str) -> Outcome | None:
        try:
            reply = self._stored(callee, key)
        except StoreError as error:
            self.stop_for(error)
            return None
        if reply is None:
            return self._unsaved.get(key)
        if callee.outputs:
            self.budget.system_cached += 1
            return reply
        if key not in self._from_earlier_run:
            self._from_earlier_run[key] = True
            self.budget.cached += not isinstance(callee.model, User)
        callee.watch.has_replies = True
        self._note_step_downs(callee.model, reply)
        return masked_reply(reply, callee.secrets)  # an earlier release stored it as it came

    def _refuse(self, callee: _Callee) -> Failure | None:
        """Return the failure that a wanted call gets, if the run has to stop.

        This is asked only when a call is wanted, so that a run that just fits its budget is not cut short.
        """
        if self.executor is None:
            self.lacking += 1
            return Failure("not_judged")
        if reason := self.budget.exhausted():
            self._stop(reason, Failure("budget"))
        elif failures := callee.watch.outage():
            model, last = callee.model, failures[-1]
            reason = message("calls.stopped.outage", **_about(model, last), calls=len(failures))
            self._stop(reason, Failure("not_judged"), advice=_remedy_for(model, last))
        # Another model is not to blame for a wrong name or key.
        return self._refusal if self._unusable in (None, callee) else Failure("not_judged")

    def _receive(self, callee: _Callee, request: Request, outcome: Outcome) -> None:
        key, model = self._keys.pop(request), callee.model
        self.budget.settle(model, key, outcome)
        if outcome.failed_attempts:
            outcome = replace(outcome, failed_attempts=0)
        if isinstance(outcome, Failure) and model.is_system:
            outcome = _of_a_system(model, outcome)
        try:
            self._save(callee, request, key, outcome)
            callee.watch.answered(key, outcome)
        except StoreError as error:
            self.stop_for(error)
        if isinstance(outcome, Failure) and outcome.is_fatal:
            self._unusable = self._unusable if self.stopped else callee
            reason = message("calls.stopped.unusable", **_about(model, outcome))
            self._stop(reason, Failure(outcome.cause, outcome.message), _remedy_for(model, outcome))
        if self.budget.retry_refused:
            self._stop(self.budget.retry_refused, Failure("budget"))
        if isinstance(outcome, Failure) and outcome.is_forbidden and not outcome.is_fatal:
            self._forbidden[key] = callee, outcome
        else:
            self._deliver(key, outcome)

    def _deliver(self, key: str, outcome: Outcome) -> None:
        for listener in self._listeners.pop(key):
            listener(outcome)

    def _deliver_forbidden(self, callee: _Callee) -> None:
        """Deliver a round's 403s. Where other calls succeed, it is the case that is refused, not the key."""
        # For a system, `filtered` would be an empty output, and so a result.
        own_cause: Cause = "bad_request" if callee.model.is_system else "filtered"
        is_about_cases = callee.watch.has_replies and not callee.watch.outage()
        for key in [key for key, (whose, _) in self._forbidden.items() if whose is callee]:
            _, failure = self._forbidden.pop(key)
            self._unsaved[key] = replace(failure, cause=own_cause) if is_about_cases else failure
            self._deliver(key, self._unsaved[key])

    def _save(self, callee: _Callee, request: Request, key: str, outcome: Outcome) -> None:
        if isinstance(outcome, Reply) and callee.stores_replies:
            self._from_earlier_run[key] = False
            self.store.save_reply(request, outcome, key)
        else:
            self._unsaved[key] = outcome
        if callee.outputs:
            callee.outputs.put(request, key, outcome)
        if isinstance(outcome, Reply) and outcome.step_downs:
            for name in self._note_step_downs(callee.model, outcome):
                remember_step_down(self.store, callee.model, name)

    def _note_step_downs(self, model: Model, reply: Reply) -> list[str]:
        """Note a reply's step-downs for the run's warnings, and return those that are new to this run."""
        new = [name for name in reply.step_downs if (model.name, name) not in self._step_downs]
        self._step_downs.update((model.name, name) for name in new)
        return new

    def _stop(self, reason: Text, refusal: Failure, advice: Text | None = None) -> None:
        if self.stopped is None:
            self.stopped = joined(reason, advice or remedy(refusal.cause))
            self._refusal = refusal


def is_cacheable(model: Model) -> bool:
    return provider_spec(model.provider).stored_without_version or model.version is not None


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
        if settings.budget.cost is not None and not has_price(model):
            raise InputError(
                f"`budget.cost` cannot be kept, because the price of the {model.title} is unknown. "
                "Give it a `price: {input: ..., output: ...}` in US dollars per million tokens, "
                "or use `budget.calls`."
            )


def _open_executor(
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


def _of_a_system(model: Model, outcome: Failure) -> Outcome:
    """Take a refusal or a cut-off reply as an output, and a lasting fault of its own as its failure."""
    if outcome.cause in ("refused", "filtered", "truncated"):
        return Reply(
            text=outcome.text, tokens=outcome.tokens, seconds=outcome.seconds, edition=OUTPUT_EDITION
        )
    if outcome.cause not in model.own_faults or is_over_rate_limit(outcome):
        return outcome
    seconds = outcome.seconds or (model.timeout if outcome.cause == "timeout" else None)
    return Failure(SYSTEM_FAILED, outcome.message, seconds=seconds)


def _about(model: Model, failure: Failure) -> dict[str, object]:
    cause = with_cause(failure.described)
    return {"role": message(f"calls.role.{model.role}"), "model": model.name, "cause": cause}


def _remedy_for(model: Model, failure: Failure) -> Text:
    return remedy_for(model.role, failure.cause)

"""What a provider declares. Other code asks a spec, and never compares a provider's name."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from msgspec.structs import replace

from shinpan.calls import Outcome, Request
from shinpan.providers.secrets import secrets_in_environment
from shinpan.providers.step_downs import Steps
from shinpan.suite.models import Model

if TYPE_CHECKING:
    from shinpan.providers.batch_api import BatchApi


class Provider(Protocol):
    async def send(self, request: Request) -> Outcome:
        """Make one attempt, and any step-downs, within the model's timeout. A fault is never raised."""


@dataclass(frozen=True)
class TimedProvider:
    """Times one attempt, so no queue and no wait between retries is in it. A provider may know better."""

    provider: Provider

    async def send(self, request: Request) -> Outcome:
        started = time.perf_counter()
        outcome = await self.provider.send(request)
        return replace(outcome, seconds=outcome.seconds or time.perf_counter() - started)


@dataclass(frozen=True, kw_only=True)
class ProviderSpec(ABC):
    """All that one provider can do. For a protocol over HTTP, use `WireSpec`."""

    url_variable: str | None = None  # where the provider's SDK looks for another server
    priced_as: str | None = None  # its id in genai-prices
    # What a service tier costs, as a multiple, for the models that genai-prices does not say it of.
    tier_multiples: Mapping[str, float] = field(default_factory=dict)
    own_address: str | None = None  # where it is by default, if users run it themselves
    is_free: Callable[[str, str | None], bool] = lambda model_name, base_url: False
    batch_api: "type[BatchApi] | None" = None
    runs_on_aws: bool = False  # the stack's role may call it
    embedded: bool = False  # it computes in this process, so on Ray it needs CPUs or GPUs
    stored_without_version: bool = True  # false where a model can change under its name
    marks_cache: Callable[[str], bool] = lambda model: False  # a judge's instructions, for the prompt cache
    reasons_by_default: bool = True
    default_model: str | None = None
    takes_function: bool = False
    initial_step_downs: Callable[[Model], Steps] = lambda model: frozenset()  # known without a refusal

    @abstractmethod
    def check_ready(self, model: Model) -> None:
        """Raise InputError for an absent key or extra, or a wrong URL. It calls nothing."""

    @abstractmethod
    def connect(self, model: Model, step_downs: Steps) -> AbstractAsyncContextManager[Provider]: ...

    def base_url(self, model: Model) -> str | None:
        if model.base_url is None and self.url_variable:
            return os.environ.get(self.url_variable)
        return model.base_url

    def secrets(self, model: Model) -> frozenset[str]:
        """What a reply of this model may have echoed, as far as this environment knows."""
        from yarl import URL

        from shinpan.providers.endpoint import url_credentials

        secrets = {*secrets_in_environment(), os.environ.get(model.api_key_env or "", "").strip()}
        with suppress(ValueError):  # a wrong address is reported where it is called
            secrets.update(url_credentials(URL(self.base_url(model) or ""))[1])
        return frozenset(secrets)

"""What a provider declares, and the registry. Other code asks a spec, and never compares providers' names."""

import os
import pkgutil
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol

from msgspec.structs import replace
from yarl import URL

from shinpan.calls import Outcome, Request
from shinpan.errors import InputError, choices_hint
from shinpan.providers.secrets import public_url, secrets_in_environment, url_credentials
from shinpan.suite.models import Model

# Each name, and where its spec is. A module is imported when its provider is first used.
PROVIDERS = {
    "openai": "shinpan.providers.openai:SPEC",
    "azure": "shinpan.providers.openai:AZURE_SPEC",
    "anthropic": "shinpan.providers.anthropic:SPEC",
    "bedrock": "shinpan.providers.bedrock:SPEC",
    "gemini": "shinpan.providers.gemini:SPEC",
    "ollama": "shinpan.providers.ollama:SPEC",
    "local": "shinpan.providers.local:SPEC",
    "local-int8": "shinpan.providers.local:INT8_SPEC",
    "python": "shinpan.providers.function:SPEC",
}

_resolve = cache(pkgutil.resolve_name)  # a spec is looked up for every call

Steps = frozenset[str]  # the names of step-downs; see step_downs.py


class Provider(Protocol):
    async def send(self, request: Request) -> Outcome:
        """Make one attempt, and any step-downs, within the model's timeout. A fault is never raised."""


@dataclass(frozen=True)
class TimedProvider:
    """Times each attempt, leaving out queues and waits between retries. A provider's own timing wins."""

    provider: Provider

    async def send(self, request: Request) -> Outcome:
        started = time.perf_counter()
        outcome = await self.provider.send(request)
        return replace(outcome, seconds=outcome.seconds or time.perf_counter() - started)


@dataclass(frozen=True)
class Calibration:
    """What was fitted for one model on one method. It holds only under that method's `calibrated` prompt."""

    leniency: float = 0.0  # the log-odds by which it favours the best score over the worst


@dataclass(frozen=True, kw_only=True)
class ProviderSpec(ABC):
    """All that one provider can do. For a protocol over HTTP, use `WireSpec`."""

    url_variable: str | None = None  # where the provider's SDK looks for another server
    priced_as: str | None = None  # its id in genai-prices
    # What a service tier costs, as a multiple, for the models that genai-prices does not say it of.
    tier_multiples: Mapping[str, float] = field(default_factory=dict)
    own_address: str | None = None  # its default address, if users run it themselves
    is_free: Callable[[str, str | None], bool] = lambda model_name, base_url: False
    batch_api: type | None = None  # a subclass of `BatchApi`
    runs_on_aws: bool = False  # the stack's role may call it
    embedded: bool = False  # it computes in this process, so on Ray it needs CPUs or GPUs
    stored_without_version: bool = True  # false where a model can change under its name
    marks_cache: Callable[[str], bool] = lambda model: (
        False
    )  # whether it asks to cache a judge's instructions
    reasons_by_default: bool = True
    default_model: str | None = None
    # What `init` chooses among, in order. Empty where each account or server has models of its own.
    usual_judges: tuple[str, ...] = ()
    # By the model's name, and then by the method's.
    calibrations: Mapping[str, Mapping[str, Calibration]] = field(default_factory=dict)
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

    def download_note(self, model_name: str) -> str | None:
        """Say what the first call to a model downloads, if anything."""
        return None

    def secrets(self, model: Model) -> frozenset[str]:
        """Return the secrets of this environment that a reply of the model may echo."""
        secrets = {*secrets_in_environment(), os.environ.get(model.api_key_env or "", "").strip()}
        with suppress(ValueError):  # a wrong address is reported where it is called
            secrets.update(url_credentials(URL(self.base_url(model) or ""))[1])
        return frozenset(secrets)


def provider_spec(name: str) -> ProviderSpec:
    if name not in PROVIDERS:
        raise InputError(f"Unknown provider '{name}'. {choices_hint(name, PROVIDERS)}")
    spec: ProviderSpec = _resolve(PROVIDERS[name])
    return spec


def providers_where(holds: Callable[[ProviderSpec], object]) -> list[str]:
    return [name for name in PROVIDERS if holds(provider_spec(name))]


def with_default_model(written: str) -> str:
    """Complete a provider's name with its default model, where it has one."""
    name = written.removesuffix(":")
    default = name in PROVIDERS and provider_spec(name).default_model
    return f"{name}:{default}" if default else written


def server_of(model: Model) -> str | None:
    """Return the address that a request names, so that two servers' replies are never stored as one's."""
    url = provider_spec(model.provider).base_url(model)
    return url and public_url(url)


def origin_of(model: Model) -> str | None:
    """Return the host and port of a server that the user named, or None for a provider's own service."""
    if model.provider not in PROVIDERS:
        return None
    spec = provider_spec(model.provider)
    address = spec.base_url(model) or spec.own_address
    if not address:
        return None
    host = re.split(r"[/?]", public_url(address).strip().rpartition("://")[2])[0].lower()
    host = re.sub(r"^(localhost|0\.0\.0\.0|\[::1\])", "127.0.0.1", host)
    return host if ":" in host or not spec.own_address else f"{host}:{spec.own_address.rpartition(':')[2]}"


def is_own_server(model: Model) -> bool:
    """Say whether the user runs the server. No hosted one speaks plain HTTP, and Ollama's is known."""
    if origin_of(model) is None:
        return False
    spec, address = provider_spec(model.provider), server_of(model)
    return spec.is_free(model.model_name, address) if spec.own_address else str(address).startswith("http://")


def secrets_of(model: Model) -> frozenset[str]:
    return provider_spec(model.provider).secrets(model)


def check_ready(model: Model) -> None:
    provider_spec(model.provider).check_ready(model)


@asynccontextmanager
async def connect(model: Model, step_downs: Steps = frozenset()) -> AsyncIterator[Provider]:
    """Open a model's provider. `step_downs` are those that its earlier replies needed."""
    async with provider_spec(model.provider).connect(model, step_downs) as provider:
        yield TimedProvider(provider) if model.is_system else provider

"""From a model to its provider's spec. Each provider's module is imported when it is first used."""

import importlib
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache

from shinpan.errors import InputError, choices_hint
from shinpan.providers.secrets import public_url
from shinpan.providers.spec import Provider, ProviderSpec, TimedProvider
from shinpan.providers.step_downs import Steps
from shinpan.suite.models import Model

# Each name, and the module that holds its SPEC.
PROVIDERS = {
    "openai": "shinpan.providers.openai",
    "azure": "shinpan.providers.azure",
    "anthropic": "shinpan.providers.anthropic",
    "bedrock": "shinpan.providers.bedrock",
    "gemini": "shinpan.providers.gemini",
    "ollama": "shinpan.providers.ollama",
    "local": "shinpan.providers.local.provider",
    "local-int8": "shinpan.providers.local.int8",
    "python": "shinpan.providers.function",
}

_import_module = cache(importlib.import_module)  # a spec is looked up for every call


def provider_spec(name: str) -> ProviderSpec:
    if name not in PROVIDERS:
        raise InputError(f"Unknown provider '{name}'. {choices_hint(name, PROVIDERS)}")
    spec: ProviderSpec = _import_module(PROVIDERS[name]).SPEC
    return spec


def providers_where(holds: Callable[[ProviderSpec], object]) -> list[str]:
    return [name for name in PROVIDERS if holds(provider_spec(name))]


def with_default_model(written: str) -> str:
    """A provider's name alone stands for its default model, where it has one."""
    name = written.removesuffix(":")
    default = name in PROVIDERS and provider_spec(name).default_model
    return f"{name}:{default}" if default else written


def server_of(model: Model) -> str | None:
    """The address that a request names, so that two servers' replies are never stored as one's."""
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
    """No hosted service speaks plain HTTP, and Ollama's is known by its name."""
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
    """`step_downs` are those of earlier replies from this model."""
    spec = provider_spec(model.provider)
    async with spec.connect(model, step_downs) as provider:
        yield TimedProvider(provider) if model.is_system else provider

"""What a provider declares, how one is found, and how it learns what a model accepts."""

import importlib
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, ClassVar, Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from shinpan.calls import Failure, Outcome, Reply, Request, after_failures
from shinpan.errors import InputError, choices_hint
from shinpan.messages import section
from shinpan.providers.faults import http_failure
from shinpan.providers.secrets import public_url, secrets_in_environment
from shinpan.suite.models import Model
from shinpan.text import Text

if TYPE_CHECKING:
    from shinpan.providers.http import Connection

# Learning what a model accepts from its refusals of real requests.

Steps = frozenset[str]  # the names of step-downs
Encode = Callable[[Request, Steps], bytes]
FEWER_LOGPROBS = 5
RESPONSES = "responses_api"
# A system is sent what the suite says or it fails, so it takes only the steps that say the same another way.
SYSTEM_STEPS = frozenset({RESPONSES, "other_max_tokens"})
AS_WRITTEN = "as_written"  # stands among a system's steps: add nothing that the API does not require
_KEY = re.compile(r'"((?:[^"\\]|\\.)*)": ?\{')
_PLAIN_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")


# Each step, with a pattern for the refusals that call for it.
STEP_DOWNS = {
    "fewer_logprobs": r"(top_?)?logprob",
    "no_logprobs": r"(top_?)?logprob|^HTTP 403",  # some servers refuse logprobs just as they refuse a key
    "plain_keys": r"^.*property (key|name)s? (should|must)",
    "no_schema": r"response_?format|schema|structured.output|output_?config|grammar|\bformat\b",
    "no_temperature": r"temperature",
    "other_max_tokens": r"max_?(completion_|new_)?token|max_gen_len|maximum tokens",
    "no_system": (
        r"(system|developer)\W{1,2}(role|message|prompt|instruction)|support 'system'|roles must alternate"
    ),
    "no_prompt_cache": r"cache_?(point|control)|prompt.cach",
    RESPONSES: (
        r"v1/responses|responses (api|endpoint)|not a chat model|chatCompletion operation does not work"
        r"|requested operation is unsupported|unsupported_api_for_model|not supported by the Batch API"
    ),
}


def describe_step_down(name: str) -> Text:
    return section("calls.step_down").get(name, Text(name, name))


def stepped_down_request(request: Request, steps: Steps) -> Request:
    """The request after the steps that mean the same to every provider."""
    if "fewer_logprobs" in steps:
        request = replace(request, top_logprobs=min(request.top_logprobs, FEWER_LOGPROBS))
    if "no_logprobs" in steps:
        request = replace(request, top_logprobs=0)
    if "no_temperature" in steps:
        request = replace(request, temperature=None)
    if request.schema and ("no_schema" in steps or ("plain_keys" in steps and _has_odd_keys(request.schema))):
        shape = f"Reply with one JSON object that fits this JSON Schema, and nothing else:\n{request.schema}"
        request = replace(request, schema=None, instructions=f"{request.instructions}\n\n{shape}".lstrip())
    if "no_system" in steps and request.instructions:
        (role, first), *others = request.dialogue
        request = replace(
            request, instructions="", turns=((role, f"{request.instructions}\n\n{first}"), *others)
        )
    return request


def _has_odd_keys(schema: str) -> bool:
    """Claude's tool schemas take no other names, and its documents do not say what replies' schemas take."""
    return not all(_PLAIN_KEY.fullmatch(key) for key in _KEY.findall(schema))


def is_refusal(failure: Failure) -> bool:
    wants_responses = failure.cause == "unknown_model" and re.search(
        STEP_DOWNS[RESPONSES], failure.message, re.I
    )
    return failure.cause == "bad_request" or failure.is_forbidden or bool(wants_responses)


def step_for(outcome: Outcome, request: Request, taken: Steps, encode: Encode) -> str | None:
    """The step that a refusal names first, among those that would change what was sent."""
    if isinstance(outcome, Reply):
        return None
    named = {
        name: match.start()
        for name, refusal in STEP_DOWNS.items()
        if is_refusal(outcome) and (match := re.search(refusal, outcome.message, re.IGNORECASE))
    }
    if outcome.cause == "context_overflow" and request.max_tokens is None:
        named["other_max_tokens"] = 0  # a limit that the provider chose may be what does not fit
    if RESPONSES in named:
        named[RESPONSES] = -1
    changing = (name for name in named if encode(request, taken | {name}) != encode(request, taken))
    return min(changing, key=named.__getitem__, default=None)


def with_step_downs(outcome: Outcome, steps: Steps) -> Outcome:
    if isinstance(outcome, Failure) or not steps:
        return outcome
    superseded = {"fewer_logprobs"} if "no_logprobs" in steps else set()
    return replace(outcome, step_downs=tuple(sorted(steps - superseded)))


@dataclass
class StepDownProvider:
    """A provider that sends less when it is refused.

    Each call tries steps by itself. They are shared only once they have led to a reply, so a refusal
    that has another cause teaches nothing.
    """

    encode: Encode
    post: Callable[[bytes, Steps], Awaitable[Outcome]]
    known: Steps
    accepted: tuple[Request, Steps] | None = None  # the first that the server answered

    async def send(self, request: Request) -> Outcome:
        taken, helped, refusals = self.known, set(), 0
        outcome = await self.post(self.encode(request, taken), taken)
        while step := step_for(outcome, request, taken, self.encode):
            taken |= {step}
            refusals += 1
            refusal, outcome = outcome, await self.post(self.encode(request, taken), taken)
            if outcome != refusal:
                helped.add(step)
        if isinstance(outcome, Reply):
            self.known |= {step for step in helped if not self._has_done_without(step)}
            self.accepted = self.accepted or (request, taken)
        return after_failures(with_step_downs(outcome, self.known), refusals)

    def _has_done_without(self, step: str) -> bool:
        """Whether the server has accepted what this step removes. Then only one request was at fault."""
        if self.accepted is None:
            return False
        request, taken = self.accepted
        return self.encode(request, taken | {step}) != self.encode(request, taken)


# What a provider declares. Other code asks a spec, and never compares a provider's name.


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


# From a model to its provider's spec. Each provider's module is imported when it is first used.

# Each name, and the module that holds its SPEC.
PROVIDERS = {
    "openai": "shinpan.providers.openai",
    "azure": "shinpan.providers.azure",
    "anthropic": "shinpan.providers.anthropic",
    "bedrock": "shinpan.providers.bedrock",
    "gemini": "shinpan.providers.gemini",
    "ollama": "shinpan.providers.ollama",
    "local": "shinpan.providers.local",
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


# What the providers' batch APIs have in common. Bodies and replies are those of single calls.

EXPIRED = Failure("expired", "The batch expired or was cancelled before this request's turn.")


class BatchEnd(Struct, frozen=True):
    results: tuple[URL, ...]
    unanswered: Failure = EXPIRED  # the outcome of requests that the results lack


@dataclass(frozen=True)
class BatchApi(ABC):
    connection: "Connection"
    max_requests: ClassVar[int]
    max_bytes: ClassVar[int]

    @abstractmethod
    def entry(self, custom_id: str, body: bytes, steps: Steps) -> bytes: ...

    @abstractmethod
    async def submit(self, entries: list[bytes]) -> str | Failure:
        """The new batch's id."""

    @abstractmethod
    async def poll(self, batch_id: str) -> BatchEnd | Failure | None:
        """None while the batch is running."""

    @abstractmethod
    def result(self, line: bytes, read: Callable[[bytes], Outcome]) -> tuple[str, Outcome]:
        """A custom id, with its outcome."""

    def _failure(self, status: int, error: object) -> Failure:
        return http_failure(status, msgspec.json.encode(error), {}, self.connection.endpoint.secrets)

    def _url(self, path: str) -> URL:
        return self.connection.endpoint.url(path)


class _Created(Struct):
    id: str


def read_id(content: bytes) -> str:
    return msgspec.json.decode(content, type=_Created).id


class BatchError(Struct):
    type: str | None = None
    code: str | None = None
    message: str | None = None

"""A provider over HTTP: pure functions from a request to a body, and from a body to an outcome."""

import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial

import msgspec

from shinpan.calls import Cause, Failure, Outcome, Request, Tokens
from shinpan.errors import InputError
from shinpan.providers.endpoint import Endpoint
from shinpan.providers.spec import Provider, ProviderSpec
from shinpan.providers.step_downs import STEP_DOWNS, StepDownProvider, Steps, stepped_down_request
from shinpan.suite.models import Model

Body = dict[str, object]


@dataclass(frozen=True)
class WireSpec(ProviderSpec):
    endpoint: Callable[[Model, str | None], Endpoint]  # also given the base URL, where one is set
    path: Callable[[Model], str]
    body: Callable[[Request, Steps], Body]
    read: Callable[[bytes], Outcome]  # raises a decoding error for anything but a reply
    # Where what a reply means depends on the model's settings.
    reinterpret: Callable[[Model, Outcome], Outcome] = lambda model, outcome: outcome

    def endpoint_of(self, model: Model) -> Endpoint:
        if not model.model_name:
            raise InputError(
                f"The {model.role} '{model.model}' names no model. Write it as {model.provider}:MODEL."
            )
        base_url = self.base_url(model)
        # People paste the whole address of a call.
        whole = rf"{re.escape(self.path(model))}/?(?=\?|\s*$)"
        return self.endpoint(model, base_url and re.sub(whole, "", base_url))

    def check_ready(self, model: Model) -> None:
        self.endpoint_of(model).proxy()

    @asynccontextmanager
    async def connect(self, model: Model, step_downs: Steps) -> AsyncIterator[Provider]:
        from shinpan.providers.connection import open_connection  # aiohttp is slow to import

        async with open_connection(
            self.endpoint_of(model), model.timeout, is_a_system=model.is_system
        ) as connection:
            read = partial(connection.outcome, lambda content: self.reinterpret(model, self.read(content)))
            post = partial(connection.call, connection.endpoint.url(self.path(model)), read)
            yield StepDownProvider(self.encode, post, step_downs.intersection(STEP_DOWNS))

    def encode(self, request: Request, steps: Steps) -> bytes:
        body = self.body(stepped_down_request(request, steps), steps)
        if request.parameters:
            body = _merged(body, msgspec.json.decode(request.parameters), request.repeat)
        return msgspec.json.encode(body)


class TextPart(msgspec.Struct):
    text: str = ""  # a part that holds reasoning has none


def _merged(body: Body, parameters: Body, repeat: int) -> Body:
    """The user's parameters win, at any depth. A seed moves with the repeat, or repeats would be copies."""
    merged = dict(body)
    for name, value in parameters.items():
        if isinstance(value, dict):
            ours = body.get(name)
            value = _merged(ours if isinstance(ours, dict) else {}, value, repeat)
        elif name in ("seed", "random_seed") and isinstance(value, int) and value >= 0:
            value += repeat
        merged[name] = value
    return merged


def without_unset(**fields: object) -> Body:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None and value != {}}


def model_name(request: Request) -> str:
    return request.model.partition(":")[2]


def unfinished(ending: str | None, causes: Mapping[str, Cause], tokens: Tokens, text: str) -> Failure:
    """The failure for a reply that did not end well. Its text may be a draft, and gives no verdict."""
    cause = causes.get(ending or "", "bad_response")
    return Failure(cause, f"The reply ended with {ending!r:.80}.", tokens=tokens, text=text)

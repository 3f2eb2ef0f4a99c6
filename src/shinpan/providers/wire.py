"""A provider over HTTP: pure functions from a request to a body, and from a body to an outcome."""

import re
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from shinpan.calls import Cause, Failure, Outcome, Request, Tokens
from shinpan.errors import InputError
from shinpan.providers.endpoint import Endpoint
from shinpan.providers.replies import as_judges_answer, as_output, envelope_of, error_in, with_bill
from shinpan.providers.spec import Provider, ProviderSpec
from shinpan.providers.step_downs import (
    AS_WRITTEN,
    RESPONSES,
    STEP_DOWNS,
    SYSTEM_STEPS,
    StepDownProvider,
    Steps,
    stepped_down_request,
)
from shinpan.suite.models import Model

if TYPE_CHECKING:
    from yarl import URL

Body = dict[str, object]

_GEMINI_3 = re.compile(r"gemini-([3-9]|\d\d|[a-z-]+-latest)", re.IGNORECASE)


@dataclass(frozen=True)
class ResponsesApi:
    """A second protocol, for the models that refuse the first."""

    url: Callable[[Endpoint], "URL"]
    body: Callable[[Body], Body]  # from that of the first
    read: Callable[[bytes], Outcome]
    name_in: Callable[[str], str | None] = lambda base_url: None  # a model that the address names


@dataclass(frozen=True)
class WireSpec(ProviderSpec):
    endpoint: Callable[[Model, str | None], Endpoint]  # also given the base URL, where one is set
    path: Callable[[Model], str]
    body: Callable[[Request, Steps], Body]
    read: Callable[[bytes], Outcome]  # raises a decoding error for anything but a reply
    # Where what a reply means depends on the model's settings.
    reinterpret: Callable[[Model, Outcome], Outcome] = lambda model, outcome: outcome
    responses: "ResponsesApi | None" = None

    def endpoint_of(self, model: Model) -> Endpoint:
        if not model.model_name:
            raise InputError(
                f"The {model.role} '{model.model}' names no model. Write it as {model.provider}:MODEL."
            )
        base_url = self.base_url(model)
        # People paste the whole address of a call.
        whole = rf"({re.escape(self.path(model))}{'|/responses' if self.responses else ''})/?(?=\?|\s*$)"
        return self.endpoint(model, base_url and re.sub(whole, "", base_url))

    def check_ready(self, model: Model) -> None:
        self.endpoint_of(model).proxy()

    @asynccontextmanager
    async def connect(self, model: Model, step_downs: Steps) -> AsyncIterator[Provider]:
        from shinpan.providers.connection import open_connection  # aiohttp is slow to import

        async with open_connection(
            self.endpoint_of(model), model.timeout, is_a_system=model.is_system
        ) as connection:

            async def post(content: bytes, steps: Steps) -> Outcome:
                api, endpoint = self._responses(steps), connection.endpoint
                url = api.url(endpoint) if api else endpoint.url(self.path(model))
                read = partial(connection.outcome, self.reader(model, steps))
                return await connection.call(url, read, content)

            yield StepDownProvider(partial(self.encode, model), post, self.steps_of(model, step_downs))

    def steps_of(self, model: Model, remembered: Steps) -> Steps:
        """Return the steps to begin with. A judge may have taken some that a system on its model must not."""
        allowed = SYSTEM_STEPS if model.is_system else STEP_DOWNS
        return remembered.intersection(allowed) | self.initial_step_downs(model)

    def encode(self, model: Model, request: Request, steps: Steps) -> bytes:
        if model.is_system:
            steps = steps & SYSTEM_STEPS | {AS_WRITTEN, "no_prompt_cache"}
        elif model.temperature is None and _GEMINI_3.search(model.model):
            steps |= {"no_temperature"}  # Google warns that one below its default makes these loop
        body = self.body(stepped_down_request(request, steps), steps)
        if request.parameters:
            body = _merged(body, msgspec.json.decode(request.parameters), request.repeat)
        if api := self._responses(steps):
            body = api.body(body) | without_unset(model=api.name_in(request.base_url or ""))
        return msgspec.json.encode(body)

    def reader(self, model: Model, steps: Steps) -> Callable[[bytes], Outcome]:
        read = (self._responses(steps) or self).read

        def outcome_of(content: bytes) -> Outcome:
            envelope = envelope_of(content)
            if failure := error_in(envelope, of_a_system=model.is_system):
                return failure
            outcome = with_bill(self.reinterpret(model, read(content)), envelope)
            return (
                as_output(outcome, content, envelope)
                if model.is_system
                else as_judges_answer(outcome, content)
            )

        return outcome_of

    def _responses(self, steps: Steps) -> ResponsesApi | None:
        return self.responses if RESPONSES in steps else None


class TextPart(msgspec.Struct):
    text: str = ""
    type: str = ""


def text_of(parts: Iterable[TextPart]) -> str:
    return "".join(part.text for part in parts if not part.type.startswith(("reasoning", "thinking")))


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

"""A wire protocol: pure functions from a request to a body, and from a body to an outcome."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import msgspec

from shinpan.calls import Cause, Failure, Outcome, Request, Tokens
from shinpan.providers.endpoint import Endpoint
from shinpan.providers.step_downs import Steps, lowered
from shinpan.suite.models import Judge

Body = dict[str, object]


@dataclass(frozen=True)
class Wire:
    endpoint: Callable[[Judge], Endpoint]
    path: Callable[[Judge], str]
    body: Callable[[Request, Steps], Body]
    read: Callable[[bytes], Outcome]  # raises a decoding error for anything but a reply
    url_variable: str  # where the provider's SDK looks for another server

    def encode(self, request: Request, steps: Steps) -> bytes:
        body = self.body(lowered(request, steps), steps)
        if request.parameters:
            body = _merged(body, msgspec.json.decode(request.parameters), request.repeat)
        return msgspec.json.encode(body)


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


def given(**fields: object) -> Body:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None and value != {}}


def model_name(request: Request) -> str:
    return request.model.partition(":")[2]


def unfinished(ending: str | None, causes: Mapping[str, Cause], tokens: Tokens) -> Failure:
    """The failure for a reply that did not end well. Its text is never read: it may hold a draft verdict."""
    cause = causes.get(ending or "", "bad_response")
    return Failure(cause, f"The reply ended with {ending!r:.80}.", tokens=tokens)

"""What the protocols over HTTP share: building a body, reading a reply, token probabilities and batches."""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace
from yarl import URL

from shinpan.calls import (
    OUTPUT_EDITION,
    SYSTEM_FAILED,
    Cause,
    Choice,
    Failure,
    Outcome,
    Reply,
    Request,
    Tokens,
    cost_in,
    may_be_answer,
    tier_in,
)
from shinpan.cases import Message
from shinpan.conversations import ASSISTANT, UnknownShape, completion_in, paths_in, turns_of
from shinpan.errors import InputError
from shinpan.providers.faults import UNDECODABLE, http_failure
from shinpan.providers.http import Connection, Endpoint, open_connection
from shinpan.providers.spec import Provider, ProviderSpec, Steps
from shinpan.providers.step_downs import (
    AS_WRITTEN,
    RESPONSES,
    STEP_DOWNS,
    SYSTEM_STEPS,
    StepDownProvider,
    stepped_down_request,
)
from shinpan.suite.models import Model

Body = dict[str, object]

ABSENT = Raw(b"null")

_GEMINI_3 = re.compile(r"gemini-([3-9]|\d\d|[a-z-]+-latest)", re.IGNORECASE)

_TIER_FIELDS = ("usage", "usageMetadata", "service_tier", "serviceTier")
_ENDED_IN_A_CALL = re.compile(r"ended with '\w*(tool|function)", re.IGNORECASE)
# Calls that wait for a result. A search that the provider ran by itself leaves a judge's answer whole.
_OPEN_CALLS = [
    re.compile(each)
    for each in (rb'"tool_calls":\s*\[\s*\{', rb'"functionCall":\s*\{', rb'"type":\s*"function_call"')
]


@dataclass(frozen=True)
class WireSpec(ProviderSpec):
    """A protocol over HTTP, given as its endpoint, its path, its request body and its reader."""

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
        endpoint = self.endpoint_of(model)
        usual_url = endpoint.url(self.path(model))
        async with open_connection(endpoint, model.timeout, is_a_system=model.is_system) as connection:

            def post(content: bytes, steps: Steps) -> Awaitable[Outcome]:
                url = api.url(endpoint) if (api := self._responses(steps)) else usual_url
                read = partial(connection.outcome, partial(self.decode, model, steps))
                return connection.call(url, read, content)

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

    def decode(self, model: Model, steps: Steps, content: bytes) -> Outcome:
        """Read a body that came with the status 200, as a system's output or as a judge's answer."""
        envelope = _envelope_of(content)
        if failure := _error_in(envelope, of_a_system=model.is_system):
            return failure
        outcome = self.reinterpret(model, (self._responses(steps) or self).read(content))
        tier = tier_in({name: value for name in _TIER_FIELDS if (value := getattr(envelope, name))})
        outcome = replace(outcome, cost=cost_in(envelope.usage), tier=tier)
        if model.is_system:
            return _as_output(outcome, content, envelope)
        if isinstance(outcome, Reply) and any(call.search(content) for call in _OPEN_CALLS):
            return _failure(outcome, "bad_response", "The reply is a tool call.")  # its text is only a draft
        return outcome

    def _responses(self, steps: Steps) -> "ResponsesApi | None":
        return self.responses if RESPONSES in steps else None


@dataclass(frozen=True)
class ResponsesApi:
    """A second protocol, for the models that refuse the first."""

    url: Callable[[Endpoint], URL]
    body: Callable[[Body], Body]  # made from the first protocol's body
    read: Callable[[bytes], Outcome]
    name_in: Callable[[str], str | None] = lambda base_url: None  # a model that the address names


def _merged(body: Body, parameters: Body, repeat: int) -> Body:
    """Let the user's parameters win at any depth. A seed moves with the repeat, or repeats would be alike."""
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
    return {name: value for name, value in fields.items() if value is not None and value != {}}


def model_name(request: Request) -> str:
    return request.model.partition(":")[2]


class _Timings(Struct):
    prompt_ms: float = 0
    predicted_ms: float = 0


class _Envelope(Struct):
    """What stands beside the message, in any provider's spelling."""

    error: Any = None
    choices: "list[_Envelope] | None" = None  # a gateway puts a late error there
    usage: Any = None
    usageMetadata: Any = None
    service_tier: Any = None
    serviceTier: Any = None
    timings: _Timings | None = None  # llama.cpp's
    prompt_eval_duration: float = 0  # Ollama's, in nanoseconds
    eval_duration: float = 0


_ENVELOPE = msgspec.json.Decoder(_Envelope)


def _envelope_of(content: bytes) -> _Envelope:
    try:
        return _ENVELOPE.decode(content)
    except msgspec.ValidationError:
        return _Envelope()


def _error_in(envelope: _Envelope, *, of_a_system: bool) -> Failure | None:
    """Return the error that came with the status 200. One that names no known fault is a system's own."""
    error = envelope.error or next((choice.error for choice in envelope.choices or ()), None)
    if not error:
        return None
    failure = http_failure(200, msgspec.json.encode({"error": error}), {}, ())
    return (
        replace(failure, cause="error_reply") if of_a_system and failure.cause == "bad_response" else failure
    )


def _as_output(outcome: Outcome, content: bytes, envelope: _Envelope) -> Outcome:
    """Return what a system said. With tool calls, the reply's text is the JSON of one message."""
    outcome = replace(outcome, seconds=_working_seconds(envelope))
    ending = outcome.cause if isinstance(outcome, Failure) else None
    if ending not in (None, "truncated", "refused", "filtered", "bad_response"):
        return outcome
    reply = msgspec.json.decode(content)
    messages = _messages_in(reply)
    try:
        turns = [turn for turn in turns_of(messages) if turn.role == ASSISTANT]
    except UnknownShape as shape:
        return _failure(outcome, "unreadable", f"The reply cannot be read: {shape}.")
    text = outcome.text or "\n".join(turn.text for turn in turns if turn.text)
    if calls := [{"type": "function", "function": call} for turn in turns for call in turn.calls]:
        text = msgspec.json.encode({"role": ASSISTANT, "content": text, "tool_calls": calls}).decode()
    elif isinstance(outcome, Failure) and ending == "bad_response":
        if _ENDED_IN_A_CALL.search(outcome.message):
            return _failure(outcome, SYSTEM_FAILED, f"{outcome.message} It holds no call that can be made.")
        return outcome
    elif not text.strip() and ending in (None, "truncated"):
        if any(turn.thinking for turn in turns) or (ending and outcome.tokens.reasoning):
            why = "The output limit was reached before an answer" if ending else "There is no answer"
            return _failure(outcome, SYSTEM_FAILED, f"{why}: the reply holds only reasoning.")
        if not messages or any(map(_holds_more, messages)):
            shape_of = paths_in(messages or reply)
            return _failure(outcome, "unreadable", f"The reply has no text in a known place: {shape_of}.")
    served_by = outcome.served_by if isinstance(outcome, Reply) else None
    return Reply(text=text, served_by=served_by, edition=OUTPUT_EDITION, **_billed(outcome))


def _messages_in(reply: dict[str, Any]) -> list[Message]:
    is_a_message = reply.get("type") == "message" or "stop_reason" in reply  # as Anthropic's reply is
    found = [{"role": ASSISTANT, "content": reply.get("content")}] if is_a_message else completion_in(reply)
    return [{"content": None, **each} if "role" in each else each for each in found]


def _holds_more(message: Message) -> bool:
    """Say whether a message with no text has something else, which may be its answer."""
    known = ("role", "content", "parts", "name", "id", "type", "status", "phase", "encrypted_content")
    return any(value for key, value in message.items() if key not in known)


def _working_seconds(envelope: _Envelope) -> float | None:
    """Return the time that the server says it worked, which holds no queue and no loading of the model."""
    if envelope.timings:
        return (envelope.timings.prompt_ms + envelope.timings.predicted_ms) / 1e3 or None
    return (envelope.prompt_eval_duration + envelope.eval_duration) / 1e9 or None


def _failure(outcome: Outcome, cause: Cause, message: str) -> Failure:
    return Failure(cause, message, **_billed(outcome))


def _billed(outcome: Outcome) -> dict[str, Any]:
    return {name: getattr(outcome, name) for name in ("tokens", "seconds", "cost", "tier")}


class TextPart(Struct):
    text: str = ""
    type: str = ""


def text_of(parts: Iterable[TextPart]) -> str:
    return "".join(part.text for part in parts if not part.type.startswith(("reasoning", "thinking")))


def unfinished(ending: str | None, causes: Mapping[str, Cause], tokens: Tokens, text: str) -> Failure:
    """Return the failure for a reply that did not end well. Its text may be a draft, and gives no verdict."""
    cause = causes.get(ending or "", "bad_response")
    return Failure(cause, f"The reply ended with {ending!r:.80}.", tokens=tokens, text=text)


class _AlternativeToken(Struct, gc=False):
    token: str
    logprob: float | None = None


class _WrittenToken(Struct, gc=False):
    token: str
    logprob: float | None = None
    utf8: list[int] | None = msgspec.field(default=None, name="bytes")  # a token may be part of a character
    top_logprobs: Raw = ABSENT


_TOKENS = msgspec.json.Decoder(list[_WrittenToken] | None)
_ALTERNATIVES = msgspec.json.Decoder(list[_AlternativeToken] | None)


def make_choice(start: int, weighed: Iterable[tuple[str, float | None]]) -> Choice:
    """Build a Choice from (token, logprob) pairs. The chosen token is first, and usually comes again."""
    pairs = list(weighed)
    alternatives: dict[str, float] = {}
    for token, logprob in pairs:
        if logprob is not None:
            alternatives[token] = max(logprob, alternatives.get(token, logprob))
    return Choice(start, pairs[0][0], tuple(alternatives.items()))


def with_logprobs(reply: Reply, tokens: Raw) -> Reply:
    """Add a list of tokens in OpenAI's form. One that cannot be read leaves the reply unweighted.

    Probabilities are most of a reply's size, so only those of possible answers are decoded.
    """
    spelled = bytearray()
    choices = []
    try:
        for token in _TOKENS.decode(tokens) or ():
            if may_be_answer(token.token):
                others = _ALTERNATIVES.decode(token.top_logprobs) or ()
                weighed = [(token.token, token.logprob), *((other.token, other.logprob) for other in others)]
                choices.append(make_choice(len(spelled), weighed))
            spelled.extend(token.utf8 or token.token.encode())
    except (*UNDECODABLE, ValueError):
        return reply
    return replace(reply, spelled=bytes(spelled), choices=tuple(choices)) if spelled else reply


EXPIRED = Failure("expired", "The batch expired or was cancelled before this request's turn.")


class BatchEnd(Struct, frozen=True):
    results: tuple[URL, ...]
    unanswered: Failure = EXPIRED  # the outcome of requests that the results lack


@dataclass(frozen=True)
class BatchApi(ABC):
    """A provider's batch API. Its bodies and replies are those of single calls."""

    connection: Connection
    max_requests: ClassVar[int]
    max_bytes: ClassVar[int]

    @abstractmethod
    def entry(self, custom_id: str, body: bytes, steps: Steps) -> bytes: ...

    @abstractmethod
    async def submit(self, entries: list[bytes]) -> str | Failure:
        """Start a batch, and return its id."""

    @abstractmethod
    async def poll(self, batch_id: str) -> BatchEnd | Failure | None:
        """Return how the batch ended, or None while it is running."""

    @abstractmethod
    def result(self, line: bytes, read: Callable[[bytes], Outcome]) -> tuple[str, Outcome]:
        """Read one line of the results, and return its custom id and its outcome."""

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

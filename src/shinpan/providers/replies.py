"""What any provider's reply comes to: its bill, and an output for a system or an answer for a judge."""

import re
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shinpan.calls import OUTPUT_EDITION, SYSTEM_FAILED, Cause, Failure, Outcome, Reply
from shinpan.cases import Message
from shinpan.providers.faults import http_failure
from shinpan.trajectory import ASSISTANT, UnknownShape, completion_in, paths_in, turns_of
from shinpan.usage import cost_in, tier_in

_ENDED_IN_A_CALL = re.compile(r"ended with '\w*(tool|function)", re.IGNORECASE)
# Calls that wait for a result. A search that the provider ran by itself leaves a judge's answer whole.
_OPEN_CALLS = [
    re.compile(each)
    for each in (rb'"tool_calls":\s*\[\s*\{', rb'"functionCall":\s*\{', rb'"type":\s*"function_call"')
]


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


def envelope_of(content: bytes) -> _Envelope:
    try:
        return msgspec.json.decode(content, type=_Envelope)
    except msgspec.ValidationError:
        return _Envelope()


def error_in(envelope: _Envelope, *, of_a_system: bool) -> Failure | None:
    """Return the error that came with the status 200. One that names no known fault is a system's own."""
    error = envelope.error or next((choice.error for choice in envelope.choices or ()), None)
    if not error:
        return None
    failure = http_failure(200, msgspec.json.encode({"error": error}), {}, ())
    return (
        replace(failure, cause="error_reply") if of_a_system and failure.cause == "bad_response" else failure
    )


def with_bill(outcome: Outcome, envelope: _Envelope) -> Outcome:
    return replace(outcome, cost=cost_in(envelope.usage), tier=tier_in(msgspec.structs.asdict(envelope)))


def as_judges_answer(outcome: Outcome, content: bytes) -> Outcome:
    """Text beside a tool call is a draft, and gives no verdict."""
    if isinstance(outcome, Reply) and any(call.search(content) for call in _OPEN_CALLS):
        return _failure(outcome, "bad_response", "The reply is a tool call.")
    return outcome


def as_output(outcome: Outcome, content: bytes, envelope: _Envelope) -> Outcome:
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

"""What a judge is shown of a conversation, in an input or in an output.

An output is read by `conversations`. An input's transcript is written here, message by message, because
requests' keys and labels rest on its exact text.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from shinpan.cases import MaskedOutput, Message, Output, Turn
from shinpan.conversations import (
    ASSISTANT,
    MEDIA,
    ROLES,
    STEPS,
    TOOL_CALLS,
    UnknownShape,
    completion_in,
    conversation_of,
    role_of,
    transcript_of,
    turns_of,
    unwrapped,
    without_thinking,
)
from shinpan.data.table import json_text
from shinpan.nested_cells import nested_in
from shinpan.providers.secrets import masked_value
from shinpan.text import short

_CALL_TYPES = ("function", "function_call", "tool_use", "tool_call")
_RESULT_TYPES = ("function_call_output", "tool_result")
_ERROR_KEYS = {"type", "request_id", "id", "user_id"}  # that an API puts beside its `error`
_SPEAKER = re.compile(rf"(?:^|\n\n)\[({'|'.join(ROLES)})(?: [^\]\n]*)?\]\n", re.IGNORECASE)
_FIRST_WORDS = 200  # characters


def as_transcript(text: str) -> str:
    """Return the transcript of a JSON list of chat messages. Any other text is unchanged."""
    return "\n\n".join(map(_turn_text, _transcribed_messages(text))) or text


def turns_in(text: str) -> list[tuple[str, str]]:
    """Return each turn's role and text, if `text` is a transcript."""
    parts = _SPEAKER.split(text)[1:] if _SPEAKER.match(text) else []
    return [(ROLES[role.lower()], said) for role, said in zip(parts[::2], parts[1::2], strict=True)]


def first_words(text: str) -> str:
    """Return the start of an input, or of the user's last turn, since conversations often begin alike."""
    asked = [said for role, said in turns_in(text) if role == "user"]
    return short(" ".join([text, *asked][-1][: 4 * _FIRST_WORDS].split()), _FIRST_WORDS)


def messages_in(text: str) -> tuple[Message, ...]:
    """Return the chat messages in an input. Any other text has none."""
    if listed := _transcribed_messages(text):
        return listed
    value = nested_in(text)
    items = value.get("messages") if isinstance(value, dict) and len(value) == 1 else value
    is_a_chat = isinstance(items, list) and all(isinstance(each, dict) and role_of(each) for each in items)
    return tuple(items or ()) if is_a_chat and "user" in map(role_of, items or ()) else ()


def read_output(
    output: Output,
    given: Sequence[Message] = (),
    *,
    strip_thinking: bool = False,
    secrets: Collection[str] = (),
) -> Output:
    """Read an output, with its secrets masked. It raises UnknownShape for messages that it cannot read.

    `given` are the input's messages. Where an agent hands them back, they are not its own work.
    """
    true = _with_transcript(output, given, strip_thinking)
    if (shown := masked_value(output, secrets)) == output:
        return true
    return MaskedOutput.of(_with_transcript(shown, masked_value(tuple(given), secrets), strip_thinking), true)


def read_judged_output(output: Output) -> Output:
    """Read an output that has been judged already. Messages in an unknown shape stay as their JSON."""
    try:
        return read_output(output)
    except UnknownShape:
        return output


def why_no_answer(output: Output) -> str | None:
    """Return a key of [fault] in messages/cases.toml, where a reply is an API's error or only reasoning."""
    if output.turns:
        return "only_reasoning" if not output.length and any(turn.thinking for turn in output.turns) else None
    match nested_in(output.text) if '"error"' in output.text else None:
        case {"error": {"message": str()}, **others} if others.keys() <= _ERROR_KEYS:
            return "api_error"
    return None


def assistant_turns(messages: Sequence[Message]) -> tuple[Turn, ...]:
    return tuple(turn for turn in _known_turns(messages) if turn.role == ASSISTANT)


def _with_transcript(output: Output, given: Sequence[Message], strip_thinking: bool) -> Output:
    """Give an output that is a conversation its transcript, its turns and their counts."""
    written = json_text(output.messages) if output.messages else output.text
    value = nested_in(written)
    messages = conversation_of(value)
    written = without_thinking(written) if strip_thinking else written
    if not messages:
        return replace(output, text=written, messages=())
    turns, earlier = turns_of(messages), _known_turns(given)
    if len(turns) > len(earlier) and turns[: len(earlier)] == earlier:
        turns = turns[len(earlier) :]
    if strip_thinking:
        turns = [
            replace(turn, text=without_thinking(turn.text), thinking="") if turn.role == ASSISTANT else turn
            for turn in turns
        ]
    if isinstance(value, dict) and completion_in(value) and turns == [Turn(ASSISTANT, turns[0].text)]:
        return replace(output, text=turns[0].text, messages=(), written=written)
    counts = {
        STEPS: float(sum(turn.role == ASSISTANT for turn in turns)),
        TOOL_CALLS: float(sum(len(turn.calls) for turn in turns)),
    }
    return replace(
        output,
        text=transcript_of(turns),
        messages=(),
        turns=tuple(turns),
        written=written,
        measures=counts | dict(output.measures or {}),
    )


def _known_turns(given: Sequence[Message]) -> list[Turn]:
    """Return an input's turns, or none if its shape is unknown. The judge is shown it whole anyway."""
    try:
        return turns_of(given)
    except UnknownShape:
        return []


def _transcribed_messages(text: str) -> tuple[Message, ...]:
    """Return the messages that a judge is shown as a transcript. In other shapes, it is shown their JSON."""
    if not text.lstrip().startswith("["):
        return ()
    try:
        messages = msgspec.json.decode(text, type=tuple[dict[str, Any], ...])
    except (msgspec.DecodeError, RecursionError):
        return ()
    if not all(map(_role, messages)):
        return ()
    json_text(messages)  # refuses deep nesting
    return messages


def _role(message: Message) -> object:
    if message.get("type") in (*_CALL_TYPES, *_RESULT_TYPES):
        return "assistant" if message["type"] in _CALL_TYPES else "tool"
    return message.get("role") or ("value" in message and message.get("from"))


def _turn_text(message: Message) -> str:
    if message.get("type") in (*_CALL_TYPES, *_RESULT_TYPES):
        return f"[{_role(message)}]\n{_content(message)}"
    message = unwrapped(message) if message.get("role") else message
    speaker = _spaced(_role(message), message.get("name"), message.get("tool_call_id"))
    parts = [message.get(key) for key in ("content", "parts", "value", "refusal")]
    calls = message.get("tool_calls") or message.get("function_call") or []
    said = [*map(_content, parts), *map(_tool_call, calls if isinstance(calls, list) else [calls])]
    return "\n".join([f"[{speaker}]", *filter(None, said)])


def _content(part: object) -> str:
    match part:
        case None | str():
            return part or ""
        case list():
            return "\n".join(map(_content, part))
        case {"text": str(text)}:
            return text
        case {"type": kind} if kind in _CALL_TYPES:
            return _tool_call(part)
        case {"functionCall": call}:
            return _tool_call(call)
        case {"type": kind, **result} if kind in _RESULT_TYPES:
            label = _spaced("tool result", result.get("tool_use_id") or result.get("call_id"))
            return f"({label}) {_content(result.get('content', result.get('output')))}"
        case {"type": str(kind)} if any(medium in kind for medium in MEDIA):
            return f"({kind}, not shown)"
        case {"inlineData": _} | {"inline_data": _}:
            return "(file, not shown)"
    return json_text(part)


def _tool_call(call: object) -> str:
    if not isinstance(call, dict):
        return _content(call)
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), "")
    label = _spaced("tool call", call.get("call_id") or call.get("id"))
    return f"({label}) {function.get('name') or call.get('function')}({_arguments(arguments)})"


def _arguments(arguments: object) -> str:
    """Write a call's arguments, which are often JSON inside JSON with Japanese hidden in escapes."""
    try:
        return json_text(msgspec.json.decode(arguments) if isinstance(arguments, str) else arguments)
    except (msgspec.DecodeError, RecursionError):
        return str(arguments)


def _spaced(*words: object) -> str:
    return " ".join(str(word) for word in words if word)

"""Joining a streamed reply, in server-sent events or lines of JSON, into the reply that it spells."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from msgspec.structs import asdict

from shinpan.conversations import (
    ASSISTANT,
    UnknownShape,
    as_object,
    completion_in,
    may_hold_calls,
    paths_in,
    turns_of,
)
from shinpan.text import fold, words_of

_SSE = re.compile(r"(?:(?::|id:|retry:).*\n+)*(?:event:.*\n(?:id:.*\n)?)?data:")
_TEXT_KEYS = ("delta", "token", "chunk", "text", "content", "answer", "response", "output", "message", "data")
_NOT_THE_ANSWER = {
    *("status", "progress", "ping", "heartbeat", "log", "debug", "metadata", "usage"),
    *("thinking", "reasoning", "thought", "source", "sources", "citation", "citations"),
}
_CLOSING_WORDS = ("", "done", "end", "ok", "[end]")
_ERROR_EVENTS = {"error", "runerror", "response.failed", "abort"}
# In version 4 of the Vercel AI SDK, each line is a code, a colon and JSON.
_CODED_LINE = re.compile(r'([0-9a-k]):(["{\[].*["}\]])')


@dataclass(frozen=True)
class Event:
    name: str
    data: Any  # JSON, or else its text


@dataclass
class _Joined:
    """What the events of a provider's own protocol add up to."""

    text: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    calls: dict[object, tuple[str, list[str]]] = field(default_factory=dict)  # a name and argument pieces

    def add_call(self, key: object, name: object = None, arguments: object = None) -> None:
        known, pieces = self.calls.get(key, ("", []))
        if arguments:
            pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))
        self.calls[key] = (known or str(name or ""), pieces)

    def as_reply(self) -> dict[str, Any]:
        calls = [{"name": name, "arguments": "".join(pieces)} for name, pieces in self.calls.values()]
        said = {"content": "".join(self.text), "tool_calls": calls, "thinking": "".join(self.thinking)}
        return {"message": {"role": ASSISTANT, **said}}


def events_in(text: str) -> list[Event]:
    """Return a stream's events. Any other text has none."""
    if _SSE.match(text.lstrip("\n")) and "\n\n" in text + "\n":
        events = list(_server_sent(text))
        # One line of prose may start with "data:" too.
        is_prose = len(events) == 1 and isinstance(events[0].data, str) and not text.endswith("\n\n")
        return [] if is_prose else [each for each in events if not _is_an_end_mark(each.data)]
    lines = [line for line in text.split("\n") if line.strip()]
    if lines and all(map(_CODED_LINE.fullmatch, lines)) and any(line[0] in "039" for line in lines):
        return [_coded_event(line[0], _data(line[2:])) for line in lines]
    events = [Event("", _data(line)) for line in lines] if text.lstrip().startswith("{") else []
    return events if len(events) > 1 and all(isinstance(each.data, dict) for each in events[:2]) else []


def joined_reply(events: Sequence[Event]) -> object:
    """Return the whole reply, as a server that does not stream would have given it."""
    objects = [each.data for each in events if isinstance(each.data, dict)]
    for data in objects[::-1]:
        if str(data.get("type")).startswith("response.") and "output" in (data.get("response") or ()):
            if data["type"] not in ("response.created", "response.in_progress"):
                return {"object": "response", **data["response"]}
            raise UnknownShape("its stream ends before `response.completed`")
    joined = _Joined()
    others = [each for each in events if not (isinstance(each.data, dict) and _add_event(joined, each.data))]
    usage = next(
        (data for data in objects[::-1] if data.keys() & {"usage", "usageMetadata", "eval_count"}), {}
    )
    figures = {key: value for key, value in usage.items() if "usage" in key or key.endswith("eval_count")}
    if len(others) == len(events):
        return {"output": _joined_own_events(events)} | figures
    for event in others:
        is_about_tools = "tool" in words_of(_kind(event))
        said = {text for _, text in _texts(event) if not _is_closing_event(_kind(event), [text])}
        if not is_about_tools and said - {"", "".join(joined.text)}:
            raise UnknownShape(f"beside a model's own events, its stream has {paths_in(event.data)}")
    return joined.as_reply() | figures


def error_in(events: Sequence[Event]) -> object:
    """Return what the first event that reports an error says, if one does."""
    for event in events:
        data = as_object(event.data)
        kinds = {fold(str(kind)) for kind in (event.name, data.get("type"), data.get("event"))}
        if kinds & _ERROR_EVENTS or data.get("error") or ends_in_error(data):
            return data.get("error") or event.data or "error"
    *earlier, last = (event.data for event in events)
    if earlier and isinstance(earlier[-1], dict) and isinstance(last, str) and last.startswith("{"):
        return "it ends in the middle of an event."
    return None


def ends_in_error(reply: object) -> bool:
    """Say whether a model's reply, or a piece of one, gives an error as the reason that it ended."""
    match reply:
        case {"choices": [{"finish_reason": "error"}, *_]} | {"object": "response", "status": "failed"}:
            return True
        case {"candidates": [{"finishReason": str(reason)} | {"finish_reason": str(reason)}, *_]}:
            return reason.startswith("MALFORMED")
    return False


def joined_text(pieces: Sequence[str]) -> str:
    """Join the pieces of a text. Some servers repeat all of it in the last one, and some in every one."""
    pieces = [each for each in pieces if each != "[DONE]"]
    is_cumulative = len(pieces) > 2 and all(later.startswith(earlier) for earlier, later in pairwise(pieces))
    is_repeated = len(pieces) > 2 and "".join(pieces[:-1]) == pieces[-1]
    return pieces[-1] if is_repeated or (is_cumulative and pieces[0] != pieces[-1]) else "".join(pieces)


def _is_an_end_mark(data: object) -> bool:
    match data:
        case "[DONE]" | {"token": {"special": True}}:  # the second is Text Generation Inference's
            return True
    return False


def _coded_event(code: str, data: Any) -> Event:
    """Return the event that a later version of the Vercel AI SDK sends for this line."""
    match code, data:
        case "0", _:
            return Event("", {"type": "text-delta", "delta": data})
        case "3", _:
            return Event("error", data)
        case "9", {"toolName": name}:
            return Event("", {"type": "tool-input-available", "toolName": name, "input": data.get("args")})
    return Event("metadata", data if code in "de" else {})


def _server_sent(text: str) -> Iterator[Event]:
    for block in text.split("\n\n"):
        parts = (line.partition(":") for line in block.split("\n"))
        fields = [(name, value.removeprefix(" ")) for name, _, value in parts]
        lines = [value for name, value in fields if name == "data"]
        name = dict(fields).get("event", "")
        # Many servers leave out the empty line between two events of JSON.
        if len(lines) > 1 and all(isinstance(_data(line), dict) or line == "[DONE]" for line in lines):
            yield from (Event(name, _data(line)) for line in lines)
        elif lines:
            yield Event(name, _data("\n".join(lines)))


def _data(text: str) -> Any:
    """Decode an event's data. A token such as 42 or true stays text."""
    try:
        return json.loads(text) if text.startswith(("{", "[", '"')) else text
    except (ValueError, RecursionError):
        return text


def _add_event(joined: _Joined, data: dict[str, Any]) -> bool:
    """Add an event of OpenAI, Anthropic, Gemini, Ollama or the Vercel AI SDK. Say whether it is one."""
    match data:
        case {"choices": [{"delta": dict(delta), **choice}, *_]}:
            _add_delta(joined, {} if choice.get("index") else delta)
        case {"choices": [{"text": str(text)}, *_]}:
            joined.text.append(text)
        case {"type": "text-delta" | "TEXT_MESSAGE_CONTENT", "delta": str(text)}:
            joined.text.append(text)
        case {"type": "content_block_start", "index": key, "content_block": {"name": name}}:
            joined.add_call(key, name)
        case {"type": "content_block_delta", "index": key, "delta": {"partial_json": piece}}:
            joined.add_call(key, arguments=piece)
        case {"type": "content_block_delta", "delta": dict(delta)}:
            _add_delta(joined, {"content": delta.get("text"), "reasoning": delta.get("thinking")})
        case {"type": "tool-input-available" | "tool-input-error", "toolName": name}:
            joined.add_call(len(joined.calls), name, data.get("input"))
        case {"type": "TOOL_CALL_START" | "TOOL_CALL_ARGS", "toolCallId": str(key)}:
            joined.add_call(key, data.get("toolCallName"), data.get("delta"))
        case _:
            turns = turns_of(completion_in(data))
            for turn in turns:
                calls = [
                    {"index": len(joined.calls) + place, **asdict(each)}
                    for place, each in enumerate(turn.calls)
                ]
                _add_delta(joined, {"content": turn.text, "reasoning": turn.thinking, "tool_calls": calls})
            return bool(turns)
    return True


def _add_delta(joined: _Joined, delta: dict[str, Any]) -> None:
    """Add a piece of a message. Its calls come in pieces too, which only add up at the end."""
    without_calls = {"content": "", **delta, "role": ASSISTANT, "tool_calls": None, "function_call": None}
    for turn in turns_of([without_calls]):
        joined.text.append(turn.text)
        joined.thinking.append(turn.thinking)
    for call in [*(delta.get("tool_calls") or ()), *filter(None, [delta.get("function_call")])]:
        function = call.get("function", call)
        joined.add_call(call.get("index", call.get("id")), function.get("name"), function.get("arguments"))


def _joined_own_events(events: Sequence[Event]) -> str:
    """Join an application's own events, if exactly one kind of them carries text."""
    pieces: defaultdict[tuple[str, str], list[str]] = defaultdict(list)  # by the kind of event, and the key
    for event in events:
        if may_hold_calls([event.data, {"type": _kind(event)}]):
            raise UnknownShape(f"an event of the stream has {paths_in(event.data)}, which may be a tool call")
        for key, text in _texts(event):
            pieces[_kind(event), key].append(text)
    texts = {joined_text(each) for (kind, _), each in pieces.items() if not _is_closing_event(kind, each)}
    if len(texts) != 1:
        shapes = dict.fromkeys(paths_in(each.data) for each in events if isinstance(each.data, dict))
        raise UnknownShape(
            f"the events of a stream have {'; '.join([*shapes][:4]) or 'several kinds of text'}"
        )
    return texts.pop()


def _is_closing_event(kind: str, pieces: Sequence[str]) -> bool:
    return kind in ("done", "end") and len(pieces) == 1 and fold(pieces[0]) in _CLOSING_WORDS


def _kind(event: Event) -> str:
    data = as_object(event.data)
    return " ".join(str(each) for each in (event.name, data.get("type"), data.get("event")) if each)


def _texts(event: Event) -> Iterator[tuple[str, str]]:
    """Yield each text in an event that may be a piece of the answer, after its key."""
    data = event.data if isinstance(event.data, dict) else {"data": event.data}
    for key in _TEXT_KEYS if _NOT_THE_ANSWER.isdisjoint(words_of(_kind(event))) else ():
        held = data.get(key)
        held = held.get("text", held.get("content")) if isinstance(held, dict) else held
        if isinstance(held, str) and (held or not isinstance(event.data, dict)):
            yield key, held

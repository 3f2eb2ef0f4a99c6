"""A span's attributes, with its events folded in and its numbered attributes made into lists."""

from collections.abc import Iterator
from typing import Any

import msgspec

from shinpan.data.traces import conventions
from shinpan.data.traces.otlp import LOGGED_AT
from shinpan.data.traces.spans import Attributes, Event, Span, as_amount, as_object, objects_in


def attributes_of(span: Span) -> Attributes:
    attributes = {**_from_events(span.events), **span.attributes} if span.events else dict(span.attributes)
    if numbered := {key: value for key, value in attributes.items() if key.startswith(conventions.NUMBERED)}:
        for prefix in conventions.NUMBERED:
            own = {key[len(prefix) :]: value for key, value in numbered.items() if key.startswith(prefix)}
            if own and isinstance(items := undotted(own), list) and _is_whole(own, items):
                attributes[prefix[:-1]] = items
    return attributes


def parsed(value: object) -> object:
    """An attribute cannot nest in most SDKs, so a list or an object is written as JSON."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        try:
            return msgspec.json.decode(value)
        except msgspec.DecodeError:
            return value
    return value


def undotted(values: Attributes) -> object:
    """Turn {"0.role": "user"} into [{"role": "user"}]. A part that a library does not record leaves a gap."""
    grouped: dict[str, Any] = {}
    plain = {}
    for key, value in values.items():
        head, dot, rest = key.partition(".")
        if dot:
            grouped.setdefault(head, {})[rest] = value
        else:
            plain[head] = value
    for head, inner in grouped.items():
        plain[head] = undotted(inner)
    if not plain or not all(map(str.isdecimal, plain)):
        return plain
    return [plain[number] for number in sorted(plain, key=lambda number: number.zfill(20))]


def _is_whole(spread: Attributes, items: list[Any]) -> bool:
    """Past its limit on attributes, an SDK drops some, so that a message or its role is gone."""
    numbers = {key.partition(".")[0] for key in spread}
    has_roles = all("role" in as_object(each["message"]) for each in objects_in(items) if "message" in each)
    return has_roles and numbers == {*map(str, range(len(items)))}


def _from_events(events: tuple[Event, ...]) -> Attributes:
    in_order = sorted(events, key=lambda event: _logged_at(event[1]))
    attributes = {
        key: value for _, fields in in_order for key, value in fields.items() if key.startswith("gen_ai.")
    }
    said = [
        {"role": conventions.MESSAGE_EVENTS[name], **_body(fields)}
        for name, fields in in_order
        if name in conventions.MESSAGE_EVENTS
    ]
    for name, messages in (("gen_ai.input.messages", said), ("gen_ai.output.messages", [*_choice(in_order)])):
        if messages:
            attributes.setdefault(name, messages)
    return attributes


def _logged_at(fields: Attributes) -> int:
    """In whole nanoseconds, since a float would not tell apart the messages of one request."""
    time = str(fields.get(LOGGED_AT))
    return int(time) if time.isdecimal() and len(time) < 30 else 0


def _choice(events: list[Event]) -> Iterator[Attributes]:
    for name, fields in events:
        if name == conventions.CHOICE_EVENT and not as_amount((body := _body(fields)).get("index")):
            message = parsed(body.get("message"))
            said = message if isinstance(message, dict) else {"content": body.get("message")}
            yield {"role": "assistant", "tool_calls": body.get("tool_calls"), **said}


def _body(fields: Attributes) -> Attributes:
    own = {key: value for key, value in fields.items() if key != LOGGED_AT and "." not in key}
    return as_object(parsed(fields.get("gen_ai.event.content"))) or own

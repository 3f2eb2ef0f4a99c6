"""A span, whichever file it came from, and the values in it, none of which can be trusted to have a type."""

import math
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct

Attributes = Mapping[str, Any]
Event = tuple[str, Attributes]

_SCALARS = (str, int, float)
_LATEST_SECOND = 1e11  # a count since 1970 that is larger is in a finer unit


class Span(Struct, frozen=True):
    """Times are seconds since 1970. A log record is a span that has only its ids and an event."""

    trace: str
    id: str
    parent: str = ""
    name: str = ""
    start: float | None = None
    end: float | None = None
    failed: bool = False
    attributes: Attributes = {}
    events: tuple[Event, ...] = ()


def merged_spans(spans: Iterable[Span]) -> list[Span]:
    """One for each id. Exporters send a span again when they retry, and its content may be logged apart."""
    by_id: dict[str, Span] = {}
    for span in spans:
        if (earlier := by_id.get(span.id)) is not None:
            span = Span(
                span.trace,
                span.id,
                span.parent or earlier.parent,
                span.name or earlier.name,
                span.start or earlier.start,
                span.end or earlier.end,
                span.failed or earlier.failed,
                {**earlier.attributes, **span.attributes},
                (*earlier.events, *(event for event in span.events if event not in earlier.events)),
            )
        by_id[span.id] = span
    return list(by_id.values())


def first_value(values: Attributes, names: Iterable[str]) -> Any:
    for name in names:
        if (value := values.get(name)) is not None and value != "":
            return value
    return None


def objects_in(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def as_name(value: object) -> str:
    return value if isinstance(value, str) else str(value) if isinstance(value, int) else ""


def as_id(value: object) -> str:
    """The Python SDK puts 0x before an id. All zeros stand for no id."""
    id = as_name(value).removeprefix("0x")
    return "" if len(id) > 1 and not id.strip("0") else id


def as_amount(value: object) -> float | None:
    if not isinstance(value, _SCALARS):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and number >= 0 else None


def as_seconds(value: object) -> float | None:
    """From a date and time, or from a count of seconds, milliseconds, microseconds or nanoseconds."""
    if count := as_amount(value):
        while count > _LATEST_SECOND:
            count /= 1000
        return count
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(as_name(value))
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

"""Spans and log records in OTLP JSON, as the Collector's file exporter and Tempo write them."""

import base64
import re
from collections.abc import Iterator, Sequence
from typing import Any

from shinpan.data.traces.spans import (
    Attributes,
    Span,
    as_id,
    as_name,
    as_object,
    as_seconds,
    first_value,
    objects_in,
)

_SIGNALS = ("resourceSpans", "resourceLogs", "resourceMetrics")
_SPAN_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")  # the second is OTLP's older name
_ERROR = (2, "STATUS_CODE_ERROR")
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{22}==|[A-Za-z0-9+/]{11}=")
LOGGED_AT = "logged at"  # tells a message that is said twice from a record that is sent twice


def is_otlp(record: Attributes) -> bool:
    is_tempos = any(batch.keys() & _SPAN_SCOPES for batch in objects_in(record.get("batches")))
    return is_tempos or any(isinstance(record.get(signal), list) for signal in _SIGNALS)


def otlp_spans(record: Attributes) -> Iterator[Span]:
    yield from map(_span, _items(record, ("resourceSpans", "batches"), _SPAN_SCOPES, "spans"))
    for log in _items(record, ["resourceLogs"], ["scopeLogs"], "logRecords"):
        attributes = keyed_values(log.get("attributes"))
        name = as_name(log.get("eventName") or attributes.get("event.name"))
        if name.startswith("gen_ai."):
            time = log.get("observedTimeUnixNano") or log.get("timeUnixNano")
            fields = attributes | as_object(_value(log.get("body"))) | {LOGGED_AT: time}
            yield Span(_id(log.get("traceId")), _id(log.get("spanId")), events=((name, fields),))


def _items(
    record: Attributes, resources: Sequence[str], scopes: Sequence[str], items: str
) -> Iterator[Attributes]:
    for resource in objects_in(first_value(record, resources)):
        for scope in objects_in(first_value(resource, scopes)):
            yield from objects_in(scope.get(items))


def _span(span: Attributes) -> Span:
    events = objects_in(span.get("events"))
    return Span(
        _id(span.get("traceId")),
        _id(span.get("spanId")),
        _id(span.get("parentSpanId")),
        as_name(span.get("name")),
        as_seconds(span.get("startTimeUnixNano") or 0),
        as_seconds(span.get("endTimeUnixNano") or 0),
        as_object(span.get("status")).get("code") in _ERROR,
        keyed_values(span.get("attributes")),
        tuple((as_name(event.get("name")), keyed_values(event.get("attributes"))) for event in events),
    )


def _id(value: object) -> str:
    """Protobuf's own JSON writes an id in base64, and a tracing tool finds it only in hexadecimal."""
    if not (id := as_name(value)):
        return ""
    return as_id(base64.b64decode(id).hex() if id.endswith("=") and _BASE64_ID.fullmatch(id) else id)


def keyed_values(pairs: object) -> dict[str, Any]:
    """Return a list of {"key": ..., "value": ...} as a dict."""
    return {
        key: _value(pair.get("value"))
        for pair in objects_in(pairs)
        if isinstance(key := pair.get("key"), str)
    }


def _value(typed: object) -> object:
    if not isinstance(typed, dict):
        return typed
    if "stringValue" in typed:
        return typed["stringValue"]
    for kind, value in typed.items():
        if kind == "arrayValue":
            return list(map(_value, objects_in(as_object(value).get("values"))))
        if kind == "kvlistValue":
            return keyed_values(as_object(value).get("values"))
        if kind == "intValue" and isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value):
            return int(value)
        return value
    return None

"""Files with one span a record: the Python SDK's, Phoenix's, Jaeger's, Zipkin's and Langfuse's."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from shinpan.data.traces import conventions
from shinpan.data.traces.otlp import keyed_values
from shinpan.data.traces.spans import (
    Attributes,
    Span,
    as_amount,
    as_id,
    as_name,
    as_object,
    as_seconds,
    first_value,
    objects_in,
)
from shinpan.nested_cells import nested_in

_OBSERVATION_TYPES = (
    *("SPAN", "GENERATION", "EVENT", "AGENT", "TOOL", "CHAIN"),
    *("RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL"),
)
# Langfuse's fields, folded because its API writes traceId and its scheduled export trace_id. Each is given
# the name under which its SDK sends it.
_LANGFUSE_FIELDS = {
    "langfuse.observation.type": ("type",),
    "langfuse.observation.input": ("input",),
    "langfuse.observation.output": ("output",),
    "langfuse.observation.model.name": ("model", "providedmodelname"),
    "langfuse.observation.usage_details": ("usagedetails", "usage"),
    "langfuse.observation.cost_details": ("costdetails",),
    "langfuse.observation.level": ("level",),
    "langfuse.trace.name": ("tracename",),
    "llm.cost.total": ("totalcost", "calculatedtotalcost"),
    "llm.token_count.prompt": ("inputusage", "prompttokens"),
    "llm.token_count.completion": ("outputusage", "completiontokens"),
    "session.id": ("sessionid",),
}
# An application's own log may have an id, a timestamp and a session. It does not have one of these sets too.
_TRACE_MARKS = ({"htmlpath"}, {"bookmarked", "public"}, {"projectid", "release", "tags"})
_WHOLE_VALUES = ("value", "input", "output", "metadata")


def is_sdk_span(record: Attributes) -> bool:
    """Phoenix's API gives this shape too, and its data frame has the same keys joined by dots."""
    has_ids = {"trace_id", "span_id"} <= as_object(record.get("context")).keys()
    has_attributes = any(str(key).partition(".")[0] == "attributes" for key in record)
    return (has_ids or "context.trace_id" in record) and has_attributes and "input" not in record


def sdk_span(record: Attributes) -> Span:
    context = as_object(record.get("context"))
    status = record.get("status_code") or as_object(record.get("status")).get("status_code")
    attributes = {"openinference.span.kind": record.get("span_kind")}
    for key, value in record.items():
        if (parts := str(key).partition("."))[0] == "attributes":
            attributes.update(_dotted(parts[2], value))
    events = objects_in(_unpacked(record.get("events")))
    return Span(
        as_id(context.get("trace_id") or record.get("context.trace_id")),
        as_id(context.get("span_id") or record.get("context.span_id")),
        as_id(record.get("parent_id")),
        as_name(record.get("name")),
        as_seconds(record.get("start_time")),
        as_seconds(record.get("end_time")),
        status == "ERROR",
        attributes,
        tuple((as_name(event.get("name")), as_object(event.get("attributes"))) for event in events),
    )


def is_jaeger_span(record: Attributes) -> bool:
    return record.keys() >= {"traceID", "spanID", "operationName"}


def jaeger_span(record: Attributes) -> Span:
    tags, start = keyed_values(record.get("tags")), as_seconds(record.get("startTime"))
    parents = (each.get("spanID") for each in objects_in(record.get("references")))
    logs = (keyed_values(log.get("fields")) for log in objects_in(record.get("logs")))
    return Span(
        as_id(record["traceID"]),
        as_id(record["spanID"]),
        as_id(next(parents, None)),
        as_name(record["operationName"]),
        start,
        _end(start, record.get("duration")),
        tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        tags,
        tuple((as_name(fields.get("event")), fields) for fields in logs),
    )


def is_zipkin_span(record: Attributes) -> bool:
    return record.keys() >= {"traceId", "id", "localEndpoint"}


def zipkin_span(record: Attributes) -> Span:
    tags, start = as_object(record.get("tags")), as_seconds(record.get("timestamp"))
    trace, id, parent = (as_id(record.get(key)) for key in ("traceId", "id", "parentId"))
    end = _end(start, record.get("duration"))
    return Span(trace, id, parent, as_name(record.get("name")), start, end, "error" in tags, tags)


def _end(start: float | None, microseconds: object) -> float | None:
    return start and start + (as_amount(microseconds) or 0) / 1e6


def is_langfuse_record(record: Attributes) -> bool:
    fields = _folded(record)
    return _is_observation(fields) or _is_trace(fields)


def langfuse_spans(record: Attributes) -> Iterator[Span]:
    fields = _folded(record)
    if _is_observation(fields):
        yield _observation(fields)
    else:
        yield _trace(fields)
        observations = map(_folded, objects_in(_unpacked(fields.get("observations"))))
        yield from (_observation({"traceid": fields["id"], **each}) for each in observations)


def _is_observation(fields: Attributes) -> bool:
    is_placed = fields.keys() & {"parentobservationid", "projectid"}
    has_keys = fields.keys() >= {"id", "traceid", "starttime"}
    return bool(has_keys and is_placed and fields.get("type") in _OBSERVATION_TYPES)


def _is_trace(fields: Attributes) -> bool:
    if not fields.keys() >= {"id", "timestamp"} or "traceid" in fields:
        return False
    if "sessionid" in fields and any(fields.keys() >= marks for marks in _TRACE_MARKS):
        return True
    return any(_is_observation(_folded(each)) for each in objects_in(fields.get("observations")))


def _observation(fields: Attributes) -> Span:
    return Span(
        as_id(fields.get("traceid")),
        as_id(fields.get("id")),
        as_id(fields.get("parentobservationid")),
        as_name(fields.get("name")),
        as_seconds(fields.get("starttime")),
        as_seconds(fields.get("endtime")),
        attributes=_langfuse_attributes(fields),
    )


def _trace(fields: Attributes) -> Span:
    id, start = as_id(fields["id"]), as_seconds(fields["timestamp"])
    latency = as_amount(fields.get("latency"))
    return Span(
        id,
        f"trace {id}",
        name=as_name(fields.get("name")),
        start=start,
        end=start + latency if start and latency else None,
        # A trace's level is the worst of its observations', which may have been retried with success.
        attributes=_langfuse_attributes({**fields, "type": "trace", "level": None}),
        failed=fields.get("level") == "ERROR" and not fields.get("output"),
    )


def _langfuse_attributes(fields: Attributes) -> Attributes:
    values = ((name, first_value(fields, keys)) for name, keys in _LANGFUSE_FIELDS.items())
    attributes = {name: _unquoted(value) for name, value in values if value is not None}
    # A span that came by OpenTelemetry keeps its own attributes here. Only they may say which tool it ran.
    sent = as_object(_unpacked(as_object(_unpacked(fields.get("metadata"))).get("attributes")))
    return attributes | {name: sent[name] for name in conventions.TOOL_NAME if name in sent}


def _unquoted(value: object) -> object:
    """An export writes a text as JSON, in quotes."""
    if isinstance(value, str) and value[:1] == value[-1:] == '"':
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(value)
    return None if value == "null" else value


def _dotted(name: str, value: object) -> Iterator[tuple[str, object]]:
    """Phoenix nests some attributes, and in a CSV file those objects are text."""
    value = value if "." in name else _unpacked(value)
    if isinstance(value, dict) and name.rpartition(".")[2] not in (_WHOLE_VALUES if "." in name else ()):
        for key, inner in value.items():
            yield from _dotted(f"{name}.{key}" if name else str(key), inner)
    elif value is not None:
        yield name, value


def _unpacked(value: object) -> object:
    return nested_in(value) or value if isinstance(value, str) else value


def _folded(record: Attributes) -> dict[str, Any]:
    return {_folded_key(key): value for key, value in record.items()}


@lru_cache(maxsize=1024)
def _folded_key(key: object) -> str:
    return str(key).replace("_", "").lower()

"""Finding the spans in a trace file, whether it is OTLP JSON or a tracing tool's own export.

No value in such a file can be trusted to have its type, so each is read through an `as_` function.
"""

import base64
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from shinpan.conversations import as_object, unpacked
from shinpan.data.table import TableError, field_columns
from shinpan.text import fold

Attributes = Mapping[str, Any]
Event = tuple[str, Attributes]

TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
LOGGED_AT = "logged at"  # tells a message that is said twice from a record that is sent twice

_LATEST_SECOND = 1e11  # a count since 1970 that is larger is in a finer unit


# The keys under which an API's reply, or the download of one trace, holds its records.
_WRAPPERS = ("data", "result", "spans", "traces", "trace", "observations", "runs")
# What Langfuse, Phoenix, Tempo, Jaeger and LangSmith say beside the records.
_BESIDE_RECORDS = (
    *("meta", "next_cursor", "metrics", "status", "message", "cursors"),
    *("total", "limit", "offset", "errors", "traceID", "processes", "warnings"),
)
_DEEPEST = 6  # of lists and wrappers
# An export to which someone has added one of these has become a case file.
_CASE_COLUMNS = ("system", "reference", "expected_output", "output_a", "output_b", "human")

_SIGNALS = ("resourceSpans", "resourceLogs", "resourceMetrics")
_SPAN_SCOPES = ("scopeSpans", "instrumentationLibrarySpans")  # the second is OTLP's older name
_ERROR = (2, "STATUS_CODE_ERROR")
_BASE64_ID = re.compile(r"[A-Za-z0-9+/]{22}==|[A-Za-z0-9+/]{11}=")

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


class Span(Struct, frozen=True):
    """A span, with times in seconds since 1970. A log record is one that has only its ids and an event."""

    trace: str
    id: str
    parent: str = ""
    name: str = ""
    start: float | None = None
    end: float | None = None
    failed: bool = False
    attributes: Attributes = {}
    events: tuple[Event, ...] = ()


def is_trace_record(record: object) -> bool:
    """Say whether a line of JSON Lines, a whole JSON document or a table's row holds spans."""
    first = as_object(next(_unwrapped(record), None))
    read = _reader_of(first)
    is_a_case = any(map(_is_case_column, first)) or (read is _otlp_spans and "input" in first)
    return bool(read) and not (is_a_case or _is_mlflows(first))


def refuse_other_traces(record: object) -> None:
    """Refuse traces in a format that is not read. As a table, each of their inner steps would be a case."""
    first = as_object(next(_unwrapped(record), None))
    keys = {fold(str(key)) for key in first}
    spans = [first, *objects_in(as_object(first.get("data")).get("spans"))]
    is_a_span = keys >= {"traceid", "spanid"} and keys & {"parentid", "parentspanid"}
    if any(map(_is_mlflows, spans)) or keys >= {"request", "response", "spans"} or "traceinfo" in keys:
        what, setting = "MLflow's traces", " with MLFLOW_ENABLE_OTEL_GENAI_SEMCONV=true"
    elif keys >= {"runtype", "inputs"} and keys & {"traceid", "starttime", "dottedorder"}:
        what, setting = "LangSmith's runs", " with LANGSMITH_TRACING_MODE=otel"
    elif "resourcespans" in keys or (is_a_span and not field_columns([*map(str, first)], "input")):
        what, setting = "spans in a format of their own", ""
    else:
        return
    if "input" not in first and not any(map(_is_case_column, first)):
        raise TableError(
            f"it holds {what}, which shinpan does not read. Send the traces to an OpenTelemetry Collector"
            f"{setting}, and give shinpan what its `file` exporter writes. Or, if each row is one request "
            "with its answer, name those columns in the suite's `columns`, or with --input and --output."
        )


def spans_in(record: object) -> Iterator[Span | None]:
    """Yield a record's spans, and None for whatever is in no known format or belongs to no trace."""
    for item in _unwrapped(record):
        if isinstance(item, dict) and (read := _reader_of(item)):
            for span in read(item):
                yield span if span.trace and span.id and span.trace.isprintable() else None
        else:
            yield None


def _reader_of(record: Attributes) -> Callable[[Attributes], Iterator[Span]] | None:
    if _is_otlp(record):
        return _otlp_spans
    if _is_sdk_span(record):
        return _sdk_span
    if record.keys() >= {"traceID", "spanID", "operationName"}:
        return _jaeger_span
    if record.keys() >= {"traceId", "id", "localEndpoint"}:
        return _zipkin_span
    fields = _folded(record)
    return _langfuse_spans if _is_observation(fields) or _is_trace(fields) else None


def _unwrapped(record: object, depth: int = 0) -> Iterator[object]:
    """Yield the records in a list or in an API's reply, or else the record itself."""
    match record:
        case _ if depth > _DEEPEST:
            yield record
        case list():
            for item in record:
                yield from _unwrapped(item, depth + 1)
        # A case that carries its trace beside its input is a case.
        case dict() if record.keys() & _WRAPPERS and record.keys() <= {*_WRAPPERS, *_BESIDE_RECORDS}:
            held = {key: record[key] for key in _WRAPPERS if key in record}
            if isinstance(trace := held.get("trace"), dict) and objects_in(held.get("observations")):
                # The trace may list its observations too, but without their content.
                held["trace"] = trace | {
                    "observations": objects_in(trace.get("observations")) + held.pop("observations")
                }
            yield from _unwrapped([*held.values()], depth)
        case _:
            yield record


def _is_mlflows(span: Attributes) -> bool:
    return "mlflow.traceRequestId" in as_object(span.get("attributes"))


def _is_case_column(key: object) -> bool:
    return key in _CASE_COLUMNS or str(key).startswith("human_")


def _is_otlp(record: Attributes) -> bool:
    is_tempos = any(batch.keys() & _SPAN_SCOPES for batch in objects_in(record.get("batches")))
    return is_tempos or any(isinstance(record.get(signal), list) for signal in _SIGNALS)


def _otlp_spans(record: Attributes) -> Iterator[Span]:
    yield from map(_otlp_span, _otlp_items(record, ("resourceSpans", "batches"), _SPAN_SCOPES, "spans"))
    for log in _otlp_items(record, ["resourceLogs"], ["scopeLogs"], "logRecords"):
        attributes = _keyed_values(log.get("attributes"))
        name = as_name(log.get("eventName") or attributes.get("event.name"))
        if name.startswith("gen_ai."):
            time = log.get("observedTimeUnixNano") or log.get("timeUnixNano")
            fields = attributes | as_object(_otlp_value(log.get("body"))) | {LOGGED_AT: time}
            yield Span(_otlp_id(log.get("traceId")), _otlp_id(log.get("spanId")), events=((name, fields),))


def _otlp_items(
    record: Attributes, resources: Sequence[str], scopes: Sequence[str], items: str
) -> Iterator[Attributes]:
    for resource in objects_in(first_value(record, resources)):
        for scope in objects_in(first_value(resource, scopes)):
            yield from objects_in(scope.get(items))


def _otlp_span(span: Attributes) -> Span:
    events = objects_in(span.get("events"))
    return Span(
        _otlp_id(span.get("traceId")),
        _otlp_id(span.get("spanId")),
        _otlp_id(span.get("parentSpanId")),
        as_name(span.get("name")),
        _as_seconds(span.get("startTimeUnixNano") or 0),
        _as_seconds(span.get("endTimeUnixNano") or 0),
        as_object(span.get("status")).get("code") in _ERROR,
        _keyed_values(span.get("attributes")),
        tuple((as_name(event.get("name")), _keyed_values(event.get("attributes"))) for event in events),
    )


def _otlp_id(value: object) -> str:
    """Return an id in hexadecimal, as tracing tools show it. Protobuf's own JSON writes it in base64."""
    if not (id := as_name(value)):
        return ""
    return _as_id(base64.b64decode(id).hex() if id.endswith("=") and _BASE64_ID.fullmatch(id) else id)


def _keyed_values(pairs: object) -> dict[str, Any]:
    """Return a list of {"key": ..., "value": ...} as a dict."""
    return {
        key: _otlp_value(pair.get("value"))
        for pair in objects_in(pairs)
        if isinstance(key := pair.get("key"), str)
    }


def _otlp_value(typed: object) -> object:
    if not isinstance(typed, dict):
        return typed
    if "stringValue" in typed:
        return typed["stringValue"]
    for kind, value in typed.items():
        if kind == "arrayValue":
            return list(map(_otlp_value, objects_in(as_object(value).get("values"))))
        if kind == "kvlistValue":
            return _keyed_values(as_object(value).get("values"))
        if kind == "intValue" and isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value):
            return int(value)
        return value
    return None


def _is_sdk_span(record: Attributes) -> bool:
    """Say whether a span is as the Python SDK or Phoenix writes it. A data frame joins keys by dots."""
    has_ids = {"trace_id", "span_id"} <= as_object(record.get("context")).keys()
    has_attributes = any(str(key).partition(".")[0] == "attributes" for key in record)
    return (has_ids or "context.trace_id" in record) and has_attributes and "input" not in record


def _sdk_span(record: Attributes) -> Iterator[Span]:
    context = as_object(record.get("context"))
    status = record.get("status_code") or as_object(record.get("status")).get("status_code")
    attributes = {"openinference.span.kind": record.get("span_kind")}
    for key, value in record.items():
        if (parts := str(key).partition("."))[0] == "attributes":
            attributes.update(_dotted(parts[2], value))
    events = objects_in(unpacked(record.get("events")))
    yield Span(
        _as_id(context.get("trace_id") or record.get("context.trace_id")),
        _as_id(context.get("span_id") or record.get("context.span_id")),
        _as_id(record.get("parent_id")),
        as_name(record.get("name")),
        _as_seconds(record.get("start_time")),
        _as_seconds(record.get("end_time")),
        status == "ERROR",
        attributes,
        tuple((as_name(event.get("name")), as_object(event.get("attributes"))) for event in events),
    )


def _jaeger_span(record: Attributes) -> Iterator[Span]:
    tags, start = _keyed_values(record.get("tags")), _as_seconds(record.get("startTime"))
    parents = (each.get("spanID") for each in objects_in(record.get("references")))
    logs = (_keyed_values(log.get("fields")) for log in objects_in(record.get("logs")))
    yield Span(
        _as_id(record["traceID"]),
        _as_id(record["spanID"]),
        _as_id(next(parents, None)),
        as_name(record["operationName"]),
        start,
        _end(start, record.get("duration")),
        tags.get("error") in (True, "true") or tags.get("otel.status_code") == "ERROR",
        tags,
        tuple((as_name(fields.get("event")), fields) for fields in logs),
    )


def _zipkin_span(record: Attributes) -> Iterator[Span]:
    tags, start = as_object(record.get("tags")), _as_seconds(record.get("timestamp"))
    trace, id, parent = (_as_id(record.get(key)) for key in ("traceId", "id", "parentId"))
    end = _end(start, record.get("duration"))
    yield Span(trace, id, parent, as_name(record.get("name")), start, end, "error" in tags, tags)


def _end(start: float | None, microseconds: object) -> float | None:
    return start and start + (as_amount(microseconds) or 0) / 1e6


def _langfuse_spans(record: Attributes) -> Iterator[Span]:
    fields = _folded(record)
    if _is_observation(fields):
        yield _langfuse_observation(fields)
    else:
        yield _langfuse_trace(fields)
        observations = map(_folded, objects_in(unpacked(fields.get("observations"))))
        yield from (_langfuse_observation({"traceid": fields["id"], **each}) for each in observations)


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


def _langfuse_observation(fields: Attributes) -> Span:
    return Span(
        _as_id(fields.get("traceid")),
        _as_id(fields.get("id")),
        _as_id(fields.get("parentobservationid")),
        as_name(fields.get("name")),
        _as_seconds(fields.get("starttime")),
        _as_seconds(fields.get("endtime")),
        attributes=_langfuse_attributes(fields),
    )


def _langfuse_trace(fields: Attributes) -> Span:
    id, start = _as_id(fields["id"]), _as_seconds(fields["timestamp"])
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
    sent = as_object(unpacked(as_object(unpacked(fields.get("metadata"))).get("attributes")))
    return attributes | {name: sent[name] for name in TOOL_NAME if name in sent}


def _unquoted(value: object) -> object:
    """Decode a text that an export has written as JSON, in quotes."""
    if isinstance(value, str) and value[:1] == value[-1:] == '"':
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(value)
    return None if value == "null" else value


def _dotted(name: str, value: object) -> Iterator[tuple[str, object]]:
    """Flatten the attributes that Phoenix nests. In a CSV file those objects are text."""
    value = value if "." in name else unpacked(value)
    if isinstance(value, dict) and name.rpartition(".")[2] not in (_WHOLE_VALUES if "." in name else ()):
        for key, inner in value.items():
            yield from _dotted(f"{name}.{key}" if name else str(key), inner)
    elif value is not None:
        yield name, value


def _folded(record: Attributes) -> dict[str, Any]:
    return {_folded_key(key): value for key, value in record.items()}


@lru_cache(maxsize=1024)
def _folded_key(key: object) -> str:
    return str(key).replace("_", "").lower()


def first_value(values: Attributes, names: Iterable[str]) -> Any:
    """Return the value under the first of these names that has one."""
    for name in names:
        if (value := values.get(name)) is not None and value != "":
            return value
    return None


def objects_in(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_name(value: object) -> str:
    return value if isinstance(value, str) else str(value) if isinstance(value, int) else ""


def _as_id(value: object) -> str:
    """Return an id without the 0x that the Python SDK puts before it. All zeros stand for no id."""
    id = as_name(value).removeprefix("0x")
    return "" if len(id) > 1 and not id.strip("0") else id


def as_amount(value: object) -> float | None:
    if not isinstance(value, str | int | float):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) and number >= 0 else None


def _as_seconds(value: object) -> float | None:
    """Read a date and time, or a count of seconds, milliseconds, microseconds or nanoseconds."""
    if count := as_amount(value):
        while count > _LATEST_SECOND:
            count /= 1000
        return count
    try:
        time = value if isinstance(value, datetime) else datetime.fromisoformat(as_name(value))
    except ValueError:
        return None
    return time.replace(tzinfo=time.tzinfo or UTC).timestamp()

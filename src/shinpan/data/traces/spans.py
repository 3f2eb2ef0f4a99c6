"""Finding the spans in a trace file, whichever tool exported it."""

import base64
import math
import pickle
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import IO, Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from shinpan.data.table import TableError, field_columns
from shinpan.nested_cells import nested_in
from shinpan.text import fold

# Where OpenTelemetry's GenAI conventions, OpenInference and Langfuse put each fact. The first found wins.

# A `call` is one to a model that writes. An `app` is the application's own code, such as an agent or a chain.
SpanKind = Literal["call", "embedding", "tool", "retriever", "guardrail", "app", "trace", "other"]

KIND = (
    "langfuse.observation.type",
    "openinference.span.kind",
    "gen_ai.operation.name",
    "llm.request.type",
    "traceloop.span.kind",
)
KINDS: dict[str, SpanKind] = {
    **dict.fromkeys(("chat", "text_completion", "completion", "generate_content"), "call"),
    **dict.fromkeys(("llm", "generation"), "call"),
    **dict.fromkeys(("embedding", "embeddings"), "embedding"),
    **dict.fromkeys(("tool", "execute_tool"), "tool"),
    **dict.fromkeys(("retriever", "retrieval", "reranker"), "retriever"),
    **dict.fromkeys(("guardrail", "evaluator"), "guardrail"),
    **dict.fromkeys(("agent", "chain", "span", "invoke_agent", "invoke_workflow", "workflow", "task"), "app"),
    **dict.fromkeys(("event", "prompt", "create_agent"), "other"),
    "trace": "trace",
}

# These hold messages and nothing else, so text that is not JSON has been cut off.
INPUT_MESSAGES = ("gen_ai.input.messages", "llm.input_messages")
OUTPUT_MESSAGES = ("gen_ai.output.messages", "llm.output_messages")
INPUT = ("gen_ai.prompt", "langfuse.observation.input", "input.value", "traceloop.entity.input")
OUTPUT = ("gen_ai.completion", "langfuse.observation.output", "output.value", "traceloop.entity.output")
TRACE_INPUT, TRACE_OUTPUT = "langfuse.trace.input", "langfuse.trace.output"
INSTRUCTIONS = "gen_ai.system_instructions"
TOOL_NAME = ("gen_ai.tool.name", "tool.name", "ai.toolCall.name")
TOOL_ARGUMENTS = ("gen_ai.tool.call.arguments", "ai.toolCall.args", *INPUT)
TOOL_RESULT = ("gen_ai.tool.call.result", "ai.toolCall.result", *OUTPUT)
RERANKED = "reranker.output_documents"
DOCUMENTS = (RERANKED, "retrieval.documents", "gen_ai.retrieval.documents", *OUTPUT)
# Lists that are spread over attributes, as in gen_ai.prompt.0.role.
NUMBERED = (
    *("llm.input_messages.", "llm.output_messages.", "gen_ai.prompt.", "gen_ai.completion."),
    *("retrieval.documents.", "reranker.output_documents."),
)
# The older conventions give each message as an event.
MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
CHOICE_EVENT = "gen_ai.choice"
HIDDEN = "__REDACTED__"

TRACE_NAME = ("langfuse.trace.name",)
SESSION = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
MODEL = (
    "gen_ai.response.model",
    "gen_ai.request.model",
    "llm.model_name",
    "embedding.model_name",
    "langfuse.observation.model.name",
)
PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
LEVEL = "langfuse.observation.level"
LANGFUSE_USAGE = "langfuse.observation.usage_details"
LANGFUSE_COST = "langfuse.observation.cost_details"
COST = ("llm.cost.total", "gen_ai.usage.cost")
COST_PARTS = ("llm.cost.prompt", "llm.cost.completion")


# A span, whichever file it came from, and the values in it, none of which can be trusted to have a type.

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


# Spans and log records in OTLP JSON, as the Collector's file exporter and Tempo write them.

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


# Files with one span a record: the Python SDK's, Phoenix's, Jaeger's, Zipkin's and Langfuse's.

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
    return attributes | {name: sent[name] for name in TOOL_NAME if name in sent}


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


# Which records are traces, and the spans in each.

# The keys under which an API's reply, or the download of one trace, holds its records.
_WRAPPERS = ("data", "result", "spans", "traces", "trace", "observations", "runs")
# What Langfuse, Phoenix, Tempo, Jaeger and LangSmith say beside the records.
_ABOUT_THEM = (
    *("meta", "next_cursor", "metrics", "status", "message", "cursors"),
    *("total", "limit", "offset", "errors", "traceID", "processes", "warnings"),
)
_DEEPEST = 6  # of lists and wrappers
_SINGLE_SPANS = (
    (is_sdk_span, sdk_span),
    (is_jaeger_span, jaeger_span),
    (is_zipkin_span, zipkin_span),
)
# An export to which someone has added one of these has become a case file.
_CASE_COLUMNS = ("system", "reference", "expected_output", "output_a", "output_b", "human")


def is_trace_record(record: object) -> bool:
    """Takes a line of JSON Lines, a whole JSON document, or a table's row."""
    first = next(_unwrapped(record), None)
    return isinstance(first, dict) and _is_known(first) and not any(map(_is_case_column, first))


def refuse_other_traces(record: object) -> None:
    """Refuse traces in a format that is not read. As a table, each of their inner steps would be a case."""
    first = as_object(next(_unwrapped(record), None))
    keys = {fold(str(key)) for key in first}
    spans = [first, *objects_in(as_object(first.get("data")).get("spans"))]
    is_mlflows = any("mlflow.traceRequestId" in as_object(span.get("attributes")) for span in spans)
    is_a_span = keys >= {"traceid", "spanid"} and keys & {"parentid", "parentspanid"}
    if is_mlflows or keys >= {"request", "response", "spans"} or "traceinfo" in keys:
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
    """None stands for what is in no known format, or belongs to no trace."""
    for item in _unwrapped(record):
        if not isinstance(item, dict):
            yield None
        elif is_otlp(item):
            yield from map(_identified, otlp_spans(item))
        elif read := next((read for fits, read in _SINGLE_SPANS if fits(item)), None):
            yield _identified(read(item))
        elif is_langfuse_record(item):
            yield from map(_identified, langfuse_spans(item))
        else:
            yield None


def _unwrapped(record: object, depth: int = 0) -> Iterator[object]:
    match record:
        case _ if depth > _DEEPEST:
            yield record
        case list():
            for item in record:
                yield from _unwrapped(item, depth + 1)
        # A case that carries its trace beside its input is a case.
        case dict() if record.keys() & _WRAPPERS and record.keys() <= {*_WRAPPERS, *_ABOUT_THEM}:
            held = {key: record[key] for key in _WRAPPERS if key in record}
            if isinstance(trace := held.get("trace"), dict) and objects_in(held.get("observations")):
                # The trace may list its observations too, but without their content.
                held["trace"] = trace | {
                    "observations": objects_in(trace.get("observations")) + held.pop("observations")
                }
            yield from _unwrapped([*held.values()], depth)
        case _:
            yield record


def _is_known(record: Attributes) -> bool:
    if "mlflow.traceRequestId" in as_object(record.get("attributes")):
        return False
    is_a_span = any(fits(record) for fits, _ in _SINGLE_SPANS)
    return (is_otlp(record) and "input" not in record) or is_a_span or is_langfuse_record(record)


def _is_case_column(key: object) -> bool:
    return key in _CASE_COLUMNS or str(key).startswith("human_")


def _identified(span: Span) -> Span | None:
    return span if span.trace and span.id and span.trace.isprintable() else None


# Spans set aside by trace. A trace is whole only at the end of the file, which may not fit in memory.


class SpanSpool:
    """Only the places are in memory. `file` is private to this process, so it is safe to unpickle."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        # Starts and lengths in turn. The garbage collector would walk lists again and again.
        self._places: dict[str, array[int]] = {}
        self.numbers: dict[str, int] = {}  # the line of each trace's first span

    def add(self, trace: str, spans: Sequence[Span], number: int) -> None:
        length = self._file.write(pickle.dumps([*map(astuple, spans)]))
        self._places.setdefault(trace, array("q")).extend((self._size, length))
        self.numbers.setdefault(trace, number)
        self._size += length

    def spans(self, trace: str) -> list[Span]:
        """Call this only after the last `add`."""
        spans = []
        places = self._places[trace]
        for start, length in zip(places[::2], places[1::2], strict=True):
            self._file.seek(start)
            spans += [Span(*fields) for fields in pickle.loads(self._file.read(length))]
        return spans

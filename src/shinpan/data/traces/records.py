"""Which records are traces, and the spans in each."""

from collections.abc import Iterator

from shinpan.data.column_names import field_columns
from shinpan.data.table_errors import TableError
from shinpan.data.traces import exports
from shinpan.data.traces.otlp import is_otlp, otlp_spans
from shinpan.data.traces.spans import Attributes, Span, as_object, objects_in
from shinpan.text import fold

# The keys under which an API's reply, or the download of one trace, holds its records.
_WRAPPERS = ("data", "result", "spans", "traces", "trace", "observations", "runs")
# What Langfuse, Phoenix, Tempo, Jaeger and LangSmith say beside the records.
_ABOUT_THEM = (
    *("meta", "next_cursor", "metrics", "status", "message", "cursors"),
    *("total", "limit", "offset", "errors", "traceID", "processes", "warnings"),
)
_DEEPEST = 6  # of lists and wrappers
_SINGLE_SPANS = (
    (exports.is_sdk_span, exports.sdk_span),
    (exports.is_jaeger_span, exports.jaeger_span),
    (exports.is_zipkin_span, exports.zipkin_span),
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
        elif exports.is_langfuse_record(item):
            yield from map(_identified, exports.langfuse_spans(item))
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
    return (is_otlp(record) and "input" not in record) or is_a_span or exports.is_langfuse_record(record)


def _is_case_column(key: object) -> bool:
    return key in _CASE_COLUMNS or str(key).startswith("human_")


def _identified(span: Span) -> Span | None:
    return span if span.trace and span.id and span.trace.isprintable() else None

"""Which records are traces, and the spans in each."""

from collections.abc import Iterator

from shinpan.data.traces.exports import is_langfuse_record, is_sdk_span, langfuse_spans, sdk_span
from shinpan.data.traces.otlp import is_otlp, otlp_spans
from shinpan.data.traces.spans import Attributes, Span

# The keys under which an API's reply, or the download of one trace, holds its records.
_WRAPPERS = ("data", "spans", "traces", "trace", "observations")
# An export to which someone has added one of these has become a case file.
_CASE_COLUMNS = ("system", "reference", "expected_output", "output_a", "output_b", "human")


def is_trace_record(record: object) -> bool:
    """Takes a line of JSON Lines, a whole JSON document, or a table's row."""
    first = next(_unwrapped(record), None)
    return isinstance(first, dict) and _is_known(first) and not any(map(_is_case_column, first))


def spans_in(record: object) -> Iterator[Span | None]:
    """None stands for what is in no known format, or belongs to no trace."""
    for item in _unwrapped(record):
        if not isinstance(item, dict):
            yield None
        elif is_otlp(item):
            yield from map(_identified, otlp_spans(item))
        elif is_sdk_span(item):
            yield _identified(sdk_span(item))
        elif is_langfuse_record(item):
            yield from map(_identified, langfuse_spans(item))
        else:
            yield None


def _unwrapped(record: object) -> Iterator[object]:
    for item in record if isinstance(record, list) else [record]:
        # A case that carries its trace beside its input is a case.
        if isinstance(item, dict) and item and item.keys() <= {*_WRAPPERS, "meta", "next_cursor"}:
            for each in (item[key] for key in _WRAPPERS if key in item):
                yield from each if isinstance(each, list) else [each]
        else:
            yield item


def _is_known(record: Attributes) -> bool:
    return (is_otlp(record) and "input" not in record) or is_sdk_span(record) or is_langfuse_record(record)


def _is_case_column(key: object) -> bool:
    return key in _CASE_COLUMNS or str(key).startswith("human_")


def _identified(span: Span) -> Span | None:
    return span if span.trace and span.id and span.trace.isprintable() else None

"""Production traces as rows of a case file: OpenTelemetry's GenAI spans, OpenInference's and Langfuse's."""

from shinpan.data.traces.records import is_trace_record, refuse_other_traces
from shinpan.data.traces.trace_reader import TraceRows, trace_rows

__all__ = ["TraceRows", "is_trace_record", "refuse_other_traces", "trace_rows"]

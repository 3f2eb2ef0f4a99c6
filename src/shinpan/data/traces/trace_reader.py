"""A file's records as one row for each trace, with a warning for all that is left out or guessed."""

import heapq
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shinpan.data.sampling import sample_rank
from shinpan.data.table_errors import TableError
from shinpan.data.traces.case_row import row_of
from shinpan.data.traces.exchange import TraceExchange, exchange_of
from shinpan.data.traces.figures import recorded_cost
from shinpan.data.traces.records import spans_in
from shinpan.data.traces.span_spool import SpanSpool
from shinpan.data.traces.steps import TraceStep, steps_of
from shinpan.messages import message
from shinpan.nested_cells import as_text
from shinpan.text import Text, short

_IN_MEMORY = 2**26  # bytes of spans, past which they go to a temporary file
_EXAMPLES = 3
_FINDINGS = (
    *("error", "no_answer", "no_content", "unreadable", "no_call"),
    *("empty_span", "guessed", "priced"),
)
_HOW_TO_CAPTURE = (
    "Record content, and export again. With OpenTelemetry, set "
    "OTEL_SEMCONV_STABILITY_OPT_IN=gen_ai_latest_experimental and "
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=span_only, "
    "or export the log records to the same file. "
    "With OpenInference, unset OPENINFERENCE_HIDE_INPUTS and OPENINFERENCE_HIDE_OUTPUTS. "
    "With Langfuse, turn on `capture_input` and `capture_output`, and export the input and output fields."
)

Findings = dict[str, list[str]]  # the ids of traces, by what was found of them


@dataclass(frozen=True)
class TraceRows:
    rows: list[dict[str, object]]
    numbers: list[int]  # the line of each trace's first span
    warnings: list[Text]
    left_out: int = 0  # by `sample`


def trace_rows(
    records: Iterable[tuple[int, object]], file: str, sample: int | None = None, seed: int = 0
) -> TraceRows:
    """In the file's order. The warnings about what cannot be judged count the whole file, sampled or not."""
    findings: Findings = defaultdict(list)
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as temporary:
        spool = SpanSpool(temporary)
        strays = _fill(spool, records, file)
        rows, left_out = _drawn(spool, findings, sample, seed)
    warnings = [*_warnings(findings, spool.numbers, file, len(rows)), *_about_strays(strays, file)]
    if not rows and not left_out:
        raise _nothing_to_judge(findings, warnings, file)
    kept = [id for id in spool.numbers if id in rows]
    return TraceRows([rows[id] for id in kept], [spool.numbers[id] for id in kept], warnings, left_out)


def _fill(spool: SpanSpool, records: Iterable[tuple[int, object]], file: str) -> list[int]:
    """Returns the line of each record that is not a span."""
    strays = []
    for number, record in records:
        try:
            by_trace = defaultdict(list)
            for span in spans_in(record):
                if span is None:
                    strays.append(number)
                else:
                    by_trace[span.trace].append(span)
            for trace, spans in by_trace.items():
                spool.add(trace, spans, number)
        except RecursionError:
            strays.append(number)
        except OSError as error:
            raise TableError(
                f"its spans could not be kept in a temporary file ({error.strerror}). "
                "Set TMPDIR to a folder with room for a copy of the file.",
                file=file,
            ) from None
    return strays


def _drawn(
    spool: SpanSpool, findings: Findings, sample: int | None, seed: int
) -> tuple[dict[str, dict[str, object]], int]:
    """The rows by id, and how many usable traces the sample left out."""
    rows: dict[str, dict[str, object]] = {}
    unread = dict.fromkeys(spool.numbers)
    for id in spool.numbers if sample is None else sorted(unread, key=lambda id: sample_rank(seed, id)):
        if len(rows) == sample:
            break
        del unread[id]
        if row := _read(id, spool, findings, is_wanted=True):
            rows[id] = row
    return rows, sum(_read(id, spool, findings, is_wanted=False) is not None for id in unread)


def _read(id: str, spool: SpanSpool, findings: Findings, *, is_wanted: bool) -> dict[str, object] | None:
    """None for a trace that cannot be judged. One that is not wanted is only checked: its row is empty."""
    try:
        steps = steps_of(spool.spans(id))
        exchange = exchange_of(steps)
        if not isinstance(exchange, TraceExchange):
            findings[exchange].append(id)
            return None
        if not is_wanted:
            return {}
        row = row_of(id, exchange, steps)
        as_text(row)  # raises on half a character, which a table cannot hold
    except (RecursionError, UnicodeError):
        findings["unreadable"].append(id)
        return None
    for finding in _doubts(row, exchange, steps):
        findings[finding].append(id)
    return row


def _doubts(row: Mapping[str, object], exchange: TraceExchange, steps: Sequence[TraceStep]) -> Iterator[str]:
    yield from ("empty_span" for step in steps if step.kind == "call" and not (step.given or step.failed))
    if exchange.guessed:
        yield "guessed"
    if "cost" in row and recorded_cost(steps) is None:
        yield "priced"


def _warnings(findings: Findings, numbers: Mapping[str, int], file: str, kept: int) -> Iterator[Text]:
    for finding in _FINDINGS:
        if ids := findings[finding]:
            first = heapq.nsmallest(_EXAMPLES, dict.fromkeys(ids), key=lambda id: (numbers[id], id))
            places = [message("traces.place", id=short(id), row=numbers[id]) for id in first]
            examples = Text(", ".join(each.en for each in places), "、".join(each.ja for each in places))
            values = {"count": len(ids), "total": len(numbers), "kept": kept, "examples": examples}
            yield message(f"traces.{finding}", file=file, share=len(ids) / len(numbers), **values)


def _about_strays(strays: Sequence[int], file: str) -> Iterator[Text]:
    if strays:
        yield message("traces.not_a_span", file=file, count=len(strays), row=strays[0])


def _nothing_to_judge(findings: Findings, warnings: Sequence[Text], file: str) -> TableError:
    found = [warning.en.removeprefix(f"{file}: ") for warning in warnings]
    if findings["no_content"]:
        remedy = _HOW_TO_CAPTURE
    else:
        remedy = "Export whole traces, with the spans of the model's calls, from a time when they succeeded."
    return TableError(" ".join(["no trace has both an input and an answer.", *found, remedy]), file=file)

"""A file's records as one row for each trace, even for one that failed or cannot be read."""

import heapq
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shinpan.data.sampling import sample_rank
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import FAULT, MISSING
from shinpan.data.traces.case_row import name_of, row_of, row_of_fault
from shinpan.data.traces.exchange import TraceExchange, exchange_of
from shinpan.data.traces.figures import recorded_cost
from shinpan.data.traces.records import spans_in
from shinpan.data.traces.span_spool import SpanSpool
from shinpan.data.traces.steps import TraceStep, steps_of
from shinpan.messages import message
from shinpan.nested_cells import as_text
from shinpan.text import Text, short
from shinpan.trajectory import UnknownShape

_IN_MEMORY = 2**26  # bytes of spans, past which they go to a temporary file
_EXAMPLES = 3
_FAULTS = {"error": "error", "no_answer": "no_answer", "no_content": MISSING, "unreadable": MISSING}
_FINDINGS = (*_FAULTS, "bypassed", "no_call", "guessed", "priced")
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
    if not findings["answered"]:
        raise _nothing_to_judge(findings, warnings, file)
    numbers = spool.numbers | {f"row-{number}": number for number in strays}
    rows |= {
        id: {"id": id, FAULT: MISSING}
        for id in (*findings["bypassed"], *numbers.keys() - spool.numbers.keys())
    }
    kept = sorted((id for id in numbers if id in rows), key=numbers.__getitem__)
    return TraceRows([rows[id] for id in kept], [numbers[id] for id in kept], warnings, left_out)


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
    """Return the rows by id, and how many cases the sample left out."""
    rows: dict[str, dict[str, object]] = {}
    names: dict[str, str] = {}
    left_out = 0
    for id in (
        spool.numbers if sample is None else sorted(spool.numbers, key=lambda id: sample_rank(seed, id))
    ):
        is_wanted = len(rows) != sample
        try:
            steps = steps_of(spool.spans(id))
            found, row = _read(id, steps, is_wanted=is_wanted)
            names[id] = sys.intern(name_of(steps))
        except (RecursionError, UnicodeError):
            found, row = ["unreadable"], {"id": id, FAULT: MISSING}
        except UnknownShape as error:
            raise TableError(
                f"in the trace {short(id)}, {error}. Record messages in the shape of a provider's API, "
                "or leave this trace out.",
                spool.numbers[id],
            ) from None
        for finding in found:
            findings[finding].append(id)
        if found != ["no_call"]:
            rows |= {id: row} if is_wanted else {}
            left_out += not is_wanted
    # A health check asks no model. Where an operation that usually does has not, its user got something else.
    answering = {names[id] for id in findings["answered"]} - {""}
    findings["bypassed"] = [id for id in findings["no_call"] if names[id] in answering]
    findings["no_call"] = [id for id in findings["no_call"] if names[id] not in answering]
    return rows, left_out


def _read(id: str, steps: Sequence[TraceStep], *, is_wanted: bool) -> tuple[list[str], dict[str, object]]:
    """Return what was found of a trace, and its row. One that is not wanted is only checked."""
    exchange = exchange_of(steps)
    found: list[str] = ["answered" if isinstance(exchange, TraceExchange) else exchange]
    if not is_wanted or exchange == "no_call":
        return found, {}
    if isinstance(exchange, TraceExchange):
        row = row_of(id, exchange, steps)
        found += ["guessed"] * exchange.guessed + ["priced"] * (
            "cost" in row and recorded_cost(steps) is None
        )
    else:
        row = row_of_fault(id, steps, _FAULTS[exchange])
    as_text(row)  # raises on half a character, which a table cannot hold
    return found, row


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

"""A file of traces as rows of cases, with their latency and cost, and warnings of what cannot be judged."""

import heapq
import pickle
import sys
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import IO

from msgspec.structs import astuple

from shinpan.calls import Tokens, cost_in, tier_in, tokens_in
from shinpan.conversations import ASSISTANT, TOOL, USER, UnknownShape, as_object
from shinpan.data.cells import sample_rank
from shinpan.data.table import FAULT, MISSING, TableError
from shinpan.data.traces.answer import Exchange, exchange_of
from shinpan.data.traces.spans import Span, as_amount, as_name, first_value, spans_in
from shinpan.data.traces.steps import MODEL, Step, Turns, parsed, passages_of, steps_of
from shinpan.messages import message
from shinpan.nested_cells import as_text
from shinpan.text import Text, short

# Where each tracing convention puts a fact. The first name that is found wins.
_TRACE_NAME = ("langfuse.trace.name",)
_SESSION = ("gen_ai.conversation.id", "session.id", "langfuse.session.id")
_PROVIDER = ("gen_ai.provider.name", "llm.provider", "gen_ai.system", "llm.system")
_LANGFUSE_USAGE = "langfuse.observation.usage_details"
_LANGFUSE_COST = "langfuse.observation.cost_details"
_COST = ("llm.cost.total", "gen_ai.usage.cost")
_COST_PARTS = ("llm.cost.prompt", "llm.cost.completion")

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

_Findings = dict[str, list[str]]  # the ids of traces, by what was found of them


@dataclass(frozen=True)
class TraceRows:
    rows: list[dict[str, object]]
    numbers: list[int]  # the line of each trace's first span
    warnings: list[Text]
    left_out: int = 0  # by `sample`


def trace_rows(
    records: Iterable[tuple[int, object]], file: str, sample: int | None = None, seed: int = 0
) -> TraceRows:
    """Return a row for each trace, in the file's order, even for one that failed or cannot be read.

    The warnings about what cannot be judged count the whole file, sampled or not.
    """
    findings: _Findings = defaultdict(list)
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as temporary:
        spool = _Spool(temporary)
        strays = _fill_spool(spool, records, file)
        rows, left_out = _draw_rows(spool, findings, sample, seed)
    warnings = list(_warnings(findings, spool.numbers, file, len(rows)))
    if strays:
        warnings.append(message("traces.not_a_span", file=file, count=len(strays), row=strays[0]))
    if not findings["answered"]:
        raise _nothing_to_judge(findings, warnings, file)
    numbers = spool.numbers | {f"row-{number}": number for number in strays}
    for id in (*findings["bypassed"], *numbers.keys() - spool.numbers.keys()):
        rows[id] = {"id": id, FAULT: MISSING}
    kept = sorted((id for id in numbers if id in rows), key=numbers.__getitem__)
    return TraceRows([rows[id] for id in kept], [numbers[id] for id in kept], warnings, left_out)


class _Spool:
    """Keeps spans by trace in a file, since a trace is whole only at the end and all may not fit in memory.

    The file is private to this process, so it is safe to unpickle.
    """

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
        """Return a trace's spans. Call this only after the last `add`."""
        spans = []
        places = self._places[trace]
        for start, length in zip(places[::2], places[1::2], strict=True):
            self._file.seek(start)
            spans += [Span(*fields) for fields in pickle.loads(self._file.read(length))]
        return spans


def _fill_spool(spool: _Spool, records: Iterable[tuple[int, object]], file: str) -> list[int]:
    """Add each record's spans to the spool, and return the line of each record that is no span."""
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


def _draw_rows(
    spool: _Spool, findings: _Findings, sample: int | None, seed: int
) -> tuple[dict[str, dict[str, object]], int]:
    """Return the rows by id, and how many cases the sample left out."""
    rows: dict[str, dict[str, object]] = {}
    names: dict[str, str] = {}
    left_out = 0
    for id in spool.numbers if sample is None else sorted(spool.numbers, key=partial(sample_rank, seed)):
        is_wanted = len(rows) != sample
        try:
            steps = steps_of(spool.spans(id))
            found, row = _read_trace(id, steps, is_wanted=is_wanted)
            names[id] = sys.intern(_operation(steps))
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


def _read_trace(id: str, steps: Sequence[Step], *, is_wanted: bool) -> tuple[list[str], dict[str, object]]:
    """Return what was found of a trace, and its row. One that is not wanted is only checked."""
    exchange = exchange_of(steps)
    found: list[str] = ["answered" if isinstance(exchange, Exchange) else exchange]
    if not is_wanted or exchange == "no_call":
        return found, {}
    if isinstance(exchange, Exchange):
        row = _row(id, exchange, steps)
        found += ["guessed"] if exchange.guessed else []
        found += ["priced"] if "cost" in row and _recorded_cost(steps) is None else []
    else:  # it keeps whatever was recorded of the request
        asked = next((step.given for step in steps if step.given), ())
        call = next((step for step in reversed(steps) if step.kind == "call"), None)
        row = _row(id, Exchange(asked, (), call), steps) | {FAULT: _FAULTS[exchange]}
    as_text(row)  # raises on half a character, which a table cannot hold
    return found, row


def _warnings(findings: _Findings, numbers: Mapping[str, int], file: str, kept: int) -> Iterator[Text]:
    for finding in _FINDINGS:
        if ids := findings[finding]:
            first = heapq.nsmallest(_EXAMPLES, dict.fromkeys(ids), key=lambda id: (numbers[id], id))
            places = [message("traces.place", id=short(id), row=numbers[id]) for id in first]
            examples = Text(", ".join(each.en for each in places), "、".join(each.ja for each in places))
            values = {"count": len(ids), "total": len(numbers), "kept": kept, "examples": examples}
            yield message(f"traces.{finding}", file=file, share=len(ids) / len(numbers), **values)


def _nothing_to_judge(findings: _Findings, warnings: Sequence[Text], file: str) -> TableError:
    found = [warning.en.removeprefix(f"{file}: ") for warning in warnings]
    if findings["no_content"]:
        remedy = _HOW_TO_CAPTURE
    else:
        remedy = "Export whole traces, with the spans of the model's calls, from a time when they succeeded."
    return TableError(" ".join(["no trace has both an input and an answer.", *found, remedy]), file=file)


def _row(id: str, exchange: Exchange, steps: Sequence[Step]) -> dict[str, object]:
    known = {
        "group": _first_named(steps, _SESSION),
        "context": passages_of(steps),
        "latency": _latency(steps),
        "cost": _recorded_cost(steps) or _listed_cost(steps),
        "output_tokens": _output_tokens(steps),
        "model": exchange.call and _model(exchange.call),
        "name": _operation(steps),
    }
    row = {"id": id, "input": _cell(exchange.asked, USER), "output": _cell(exchange.answered, ASSISTANT)}
    return row | {name: value for name, value in known.items() if value not in (None, "", [])}


def _operation(steps: Sequence[Step]) -> str:
    """Return the name of a trace's operation: the one that it was given, or else its root's."""
    roots = sorted((step for step in steps if not step.ancestors), key=lambda step: step.kind != "trace")
    return _first_named(steps, _TRACE_NAME) or next(filter(None, (step.span.name for step in roots)), "")


def _cell(turns: Turns, role: str) -> object:
    is_plain = len(turns) == 1 and turns[0].role == role and not turns[0].calls
    return turns[0].text if is_plain else list(_messages(turns)) or None


def _messages(turns: Turns) -> Iterator[dict[str, object]]:
    """Write turns as OpenAI's messages. Calls are numbered, since their random ids would change the case."""
    unanswered: dict[str, str] = {}  # tools' names, by the id of the call
    count = 0
    for turn in turns:
        message: dict[str, object] = {"role": turn.role, "content": turn.text}
        if turn.calls:
            calls = {f"call_{number}": call for number, call in enumerate(turn.calls, count + 1)}
            count += len(calls)
            unanswered |= {id: call.name for id, call in calls.items()}
            message["tool_calls"] = [
                {
                    "id": id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": as_text(call.arguments or {})},
                }
                for id, call in calls.items()
            ]
        if turn.role == TOOL:
            id = next((id for id, name in unanswered.items() if turn.tool in ("", name)), "")
            named = {"tool_call_id": id, "name": unanswered.pop(id, turn.tool)}
            message |= {key: value for key, value in named.items() if value}
        yield message


def _first_named(steps: Sequence[Step], names: Sequence[str]) -> str:
    return next(filter(None, (as_name(first_value(step.attributes, names)) for step in steps)), "")


def _latency(steps: Sequence[Step]) -> float | None:
    """Return the seconds from the first start to the last end."""
    starts = [step.span.start for step in steps if step.span.start]
    ends = [step.span.end for step in steps if step.span.end]
    return round(max(ends) - min(starts), 6) if starts and ends and max(ends) >= min(starts) else None


def _output_tokens(steps: Sequence[Step]) -> int | None:
    calls = [call for call in _billed_calls(steps) if call.kind == "call"]
    total = _total([tokens.output if tokens else None for tokens in map(_tokens, calls)])
    return None if total is None else round(total)


def _recorded_cost(steps: Sequence[Step]) -> float | None:
    whole = (_cost(step) for step in steps if step.kind == "trace")
    costs = [_cost(call) for call in _billed_calls(steps) if call.kind == "call" or _cost(call)]
    return next(filter(None, whole), None) or _total(costs)


def _listed_cost(steps: Sequence[Step]) -> float | None:
    """Return the cost, at list prices where none was recorded. An embedding with no price is left out."""
    costs = ((call.kind, _cost(call) or _list_price(call)) for call in _billed_calls(steps))
    return _total([cost for kind, cost in costs if cost or kind == "call"])


def _model(step: Step) -> str:
    return as_name(first_value(step.attributes, MODEL))


def _billed_calls(steps: Sequence[Step]) -> list[Step]:
    """Return the calls that were paid for: not a second record of one, nor one that failed at once."""
    calls = [step for step in steps if step.kind in ("call", "embedding")]
    wrappers = {id for call in calls for id in call.ancestors}
    return [
        call
        for call in calls
        if call.span.id not in wrappers and (not call.failed or (_tokens(call) or Tokens()).output)
    ]


def _tokens(call: Step) -> Tokens | None:
    usage = {name: value for name, value in call.attributes.items() if "." in name}
    usage["usage"] = parsed(usage.get(_LANGFUSE_USAGE))
    return tokens_in(usage, with_output=call.kind != "embedding")


def _total(amounts: Sequence[float | None]) -> float | None:
    """Return the sum, or None if one of the calls lacks its amount."""
    known = [amount for amount in amounts if amount is not None]
    return as_amount(round(sum(known), 12)) if known and len(known) == len(amounts) else None


def _cost(step: Step) -> float | None:
    """Return a step's recorded cost. Langfuse exports 0 for a model whose price it does not know."""
    details = as_object(parsed(step.attributes.get(_LANGFUSE_COST)))
    parts = [*details.values(), *map(step.attributes.get, _COST_PARTS)]
    return (
        as_amount(first_value(step.attributes, _COST))
        or as_amount(details.get("total"))
        or sum(as_amount(part) or 0 for part in parts)
        or cost_in(parsed(step.attributes.get(_LANGFUSE_USAGE)))
        or None
    )


def _list_price(call: Step) -> float | None:
    tokens = _tokens(call)
    if tokens is None or not tokens.input:
        return None
    provider = as_name(first_value(call.attributes, _PROVIDER))
    return _price(_model(call), provider, tokens, tier_in(call.attributes))


@lru_cache(maxsize=4096)
def _price(model: str, provider: str, tokens: Tokens, tier: str | None) -> float | None:
    if not model:
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=tokens.input,
        cache_read_tokens=tokens.cache_read or None,
        cache_write_tokens=tokens.cache_write or None,
        output_tokens=tokens.output,
    )
    try:
        context = {"service_tier": tier, "speed": tier} if tier else None
        found = calc_price(usage, model, provider_id=provider.lower() or None, price_context=context)
        return float(found.total_price)
    except (LookupError, ValueError):
        return None

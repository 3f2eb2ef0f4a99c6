"""Production traces as rows of a file of cases."""

import heapq
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from shinpan.calls import Tokens, cost_in, tier_in, tokens_in
from shinpan.cases import Turn
from shinpan.conversations import ASSISTANT, TOOL, UnknownShape
from shinpan.data.cells import sample_rank
from shinpan.data.table import FAULT, MISSING, TableError
from shinpan.data.traces import spans as conventions
from shinpan.data.traces.spans import (
    SpanSpool,
    as_amount,
    as_name,
    as_object,
    first_value,
    spans_in,
)
from shinpan.data.traces.steps import (
    SYSTEM,
    USER,
    TraceStep,
    Turns,
    parsed,
    passages_from,
    steps_of,
    texts_in,
)
from shinpan.messages import message
from shinpan.nested_cells import as_text
from shinpan.text import Text, short

# A trace's model calls as threads: each is one conversation, however many calls an agent's loop made.

_SIDE_KINDS = ("guardrail", "tool", "retriever")
_SIDE_NAME = re.compile(r"title|guardrail|moderation", re.IGNORECASE)


class CallThread(Struct, frozen=True):
    last: TraceStep
    given: Turns  # to the last call

    @property
    def reply(self) -> str:
        return self.last.made[-1].text if self.last.made else ""


def main_calls(steps: Sequence[TraceStep]) -> list[TraceStep]:
    """The calls that may have written the answer: not a guardrail's, a tool's or a title's."""
    calls = [step for step in steps if step.kind == "call"]
    if len(calls) > 1:
        # Two libraries may each record one call, one inside the other.
        wrappers = {id for call in calls if call.given for id in call.ancestors}
        complete = {call.span.id for call in calls if call.given} - wrappers
        calls = [
            call for call in calls if call.span.id not in wrappers and complete.isdisjoint(call.ancestors)
        ]
    # A tool's span with nothing above it is the whole application, as in a server of tools.
    side = {
        step.span.id
        for step in steps
        if step.kind in _SIDE_KINDS and (step.ancestors or step.kind == "guardrail")
    }
    calls = [call for call in calls if side.isdisjoint(call.ancestors)]
    if len(calls) < 2:
        return calls
    named = {step.span.id for step in steps if _SIDE_NAME.search(step.span.name)}
    named -= set.intersection(*(set(call.ancestors) for call in calls))
    return [call for call in calls if named.isdisjoint((call.span.id, *call.ancestors))] or calls


def threads_of(calls: Sequence[TraceStep]) -> list[CallThread]:
    """Return the threads in the order of their last calls.

    A call takes the place of an earlier one whose conversation it continues, or sends again as a retry does.
    The system prompt is set aside, because a handover to another agent changes it.
    """
    if len(calls) == 1:  # as in most traces
        return [CallThread(call, call.given) for call in calls if call.given]
    # Each beginning of a conversation gets a number, so that no two calls need to be compared.
    beginnings: dict[tuple[object, ...], int] = {}
    ending_at: dict[int, dict[tuple[str, ...], int]] = defaultdict(dict)  # calls' places, by system prompt
    open_threads: dict[int, list[Turn]] = {}  # what each was given, by the place of its last call
    latest, end, prompt = 0, 0, tuple[str, ...]()
    for place, call in enumerate(calls):
        if not call.given:
            continue
        if open_threads and call.given[0].role == TOOL:  # the provider holds the conversation so far
            given, added = open_threads.pop(latest), (*calls[latest].made, *call.given)
        else:
            given, added, end, prompt = [], call.given, 0, ()
        for turn in added:
            if turn.role == SYSTEM:
                prompt += (turn.text,)
                continue
            for continued in ending_at.pop(end, {}).values() if end else ():
                open_threads.pop(continued, None)
            step = (end, turn.role, turn.text, turn.tool, *map(str, turn.calls))
            end = beginnings.setdefault(step, len(beginnings) + 1)
        open_threads.pop(ending_at[end].get(prompt, place), None)
        given += added
        open_threads[place] = given
        ending_at[end][prompt] = latest = place
    return [CallThread(calls[place], tuple(given)) for place, given in open_threads.items()]


# What a trace was asked and what it answered, or why it cannot be judged.

Unusable = Literal["error", "no_answer", "no_content", "no_call"]


class TraceExchange(Struct, frozen=True):
    asked: Turns
    answered: Turns
    call: TraceStep | None = None  # that wrote the answer
    guessed: bool = False  # which of several replies the user got


def exchange_of(steps: Sequence[TraceStep]) -> TraceExchange | Unusable:
    if all(step.kind in ("other", "embedding") for step in steps):
        # A request that fails before it reaches the model is a failure all the same.
        return "error" if any(step.failed and not step.ancestors for step in steps) else "no_call"
    calls = main_calls(steps)
    threads = threads_of(calls)
    root = _answering_root(steps, calls)
    if _ended_in_error(steps, threads, root):
        return "error"
    for step in (*calls, root):
        if step and step.unread:
            raise UnknownShape(
                f"the span '{short(step.span.name or step.span.id)}' cannot be read: {step.unread}"
            )
    found = _from_root(root, threads, steps) if root else _from_threads(threads, calls, steps)
    if found and found.asked and found.answered:
        return found
    if any(step.failed for step in steps):
        return "error"
    has_content = not (found and found.answered) and any(step.given for step in steps)
    return "no_answer" if has_content and all(call.given for call in calls) else "no_content"


def _answering_root(steps: Sequence[TraceStep], calls: Sequence[TraceStep]) -> TraceStep | None:
    """The outermost span with an output of its own, if it encloses the work. That is what the user got."""
    answering = [
        step for step in steps if step.kind != "call" and step.made and step.made[-1].role == ASSISTANT
    ]
    if whole := [step for step in answering if step.kind == "trace"]:
        return whole[-1]
    enclosing = {step.span.id for step in steps if step.kind != "other" and (step.made or step.kind != "app")}
    enclosing -= {step.span.id for step in steps if step.kind == "trace"}
    outermost = [step for step in answering if enclosing.isdisjoint(step.ancestors)]
    around = [step for step in outermost if all(step.span.id in call.ancestors for call in calls)]
    if len(around) != 1:
        return None
    # With no call to go by, a step inside a request that returned nothing is not its answer.
    is_inner = any(step.given and step.span.id in around[0].ancestors for step in steps)
    return None if is_inner and not calls else around[0]


def _ended_in_error(
    steps: Sequence[TraceStep], threads: Sequence[CallThread], root: TraceStep | None
) -> bool:
    """A failed call or tool that the application recovered from is not the end."""
    if any(step.failed and not step.ancestors and step.kind in ("app", "trace", "other") for step in steps):
        return True
    failed = {step.span.id for step in steps if step.failed}
    last = [root] if root else [thread.last for thread in threads]
    return any(not failed.isdisjoint((step.span.id, *step.ancestors)) for step in last)


def _from_threads(
    threads: Sequence[CallThread], calls: Sequence[TraceStep], steps: Sequence[TraceStep]
) -> TraceExchange | None:
    if not threads or not all(thread.last.made for thread in threads):
        return None
    thread = _likeliest(threads)
    if thread.last.made[-1].calls and not calls[-1].given:
        return None  # the loop went on, and the rest was not recorded
    asked, answered = _split(thread)
    guessed = len(threads) > 1 or not calls[-1].given
    return TraceExchange(asked, _with_tools(answered, steps), thread.last, guessed)


def _from_root(root: TraceStep, threads: Sequence[CallThread], steps: Sequence[TraceStep]) -> TraceExchange:
    answer = parsed(root.made[-1].text)
    trimmed, texts = _trimmed(answer), set(texts_in(answer))
    same = [thread for thread in threads if _trimmed(parsed(thread.reply)) == trimmed]
    # An object of the application's own may hold the reply beside other things.
    held = [thread for thread in threads if thread.reply and thread.reply in texts]
    question = _question(root.given)
    if not (matching := same or held):
        asked, answered = _after_user(root.made)
        main = _likeliest(threads) if threads else None
        main_asked, worked = _split(main) if main else ((), ())
        tools = tuple(
            turn for turn in worked[:-1] if len(answered) == 1 and (turn.calls or turn.role == TOOL)
        )
        answered = _with_tools((*tools, *answered), steps)
        return TraceExchange(asked or root.given or main_asked, answered, main.last if main else None)
    thread = _likeliest(matching)
    asked, answered = _split(thread, question)
    # The call's input has the instructions and earlier turns, but a chain's later step lacks the question.
    has_question = any(question in turn.text for turn in asked if turn.role == USER)
    guessed = not same and len(threads) > 1
    asked = asked if has_question or not root.given else root.given
    answered = _with_tools(answered, steps)
    if not any(turn.calls for turn in answered):  # only the application's own output may list them
        work = _after_user(root.made)[1][:-1]
        answered = (*(turn for turn in work if turn.calls or turn.role == TOOL), *answered)
    return TraceExchange(asked, answered, thread.last, guessed)


def _likeliest(threads: Sequence[CallThread]) -> CallThread:
    """A title, a verdict, a route and a search query are short, and call no tools."""
    return max(reversed(threads), key=lambda thread: (thread.given[-1].role == TOOL, len(thread.reply)))


def _question(given: Turns) -> str:
    """The last user message, or the longest text among a function's arguments."""
    said = next((turn.text for turn in reversed(given) if turn.role == USER), "")
    return max(texts_in(parsed(said)), key=len, default=said)


def _split(thread: CallThread, question: str = "") -> tuple[Turns, Turns]:
    """At the last user message. Some agents send tools' results as the user, so the question itself wins."""
    users = [place for place, turn in enumerate(thread.given, 1) if turn.role == USER]
    asking = [place for place in users if question and thread.given[place - 1].text == question]
    end = (asking or users or [len(thread.given)])[-1]
    return thread.given[:end], (*thread.given[end:], *thread.last.made)


def _after_user(turns: Turns) -> tuple[Turns, Turns]:
    """An agent may hand back the whole conversation."""
    end = max((place for place, turn in enumerate(turns, 1) if turn.role == USER), default=0)
    return turns[:end], turns[end:]


def _with_tools(answered: Turns, steps: Sequence[TraceStep]) -> Turns:
    """Where the messages show no tool call, the tools' own spans do."""
    if not answered or any(turn.calls for turn in answered):
        return answered
    tools = {step.span.id: step for step in steps if step.kind == "tool" and step.span.parent}
    outermost = (step for step in tools.values() if tools.keys().isdisjoint(step.ancestors))
    return (*(turn for step in outermost for turn in step.made), *answered)


def _trimmed(value: object) -> object:
    return value.strip() if isinstance(value, str) else value


# A whole trace's latency, tokens and cost. A sum that lacks one of its calls is not given.


def latency_of(steps: Sequence[TraceStep]) -> float | None:
    """From the first start to the last end."""
    starts = [step.span.start for step in steps if step.span.start]
    ends = [step.span.end for step in steps if step.span.end]
    return round(max(ends) - min(starts), 6) if starts and ends and max(ends) >= min(starts) else None


def output_tokens_of(steps: Sequence[TraceStep]) -> int | None:
    calls = [call for call in _billed(steps) if call.kind == "call"]
    total = _total([tokens.output if tokens else None for tokens in map(_tokens, calls)])
    return None if total is None else round(total)


def recorded_cost(steps: Sequence[TraceStep]) -> float | None:
    whole = (_cost(step) for step in steps if step.kind == "trace")
    costs = [_cost(call) for call in _billed(steps) if call.kind == "call" or _cost(call)]
    return next(filter(None, whole), None) or _total(costs)


def listed_cost(steps: Sequence[TraceStep]) -> float | None:
    """At list prices where no cost was recorded. An embedding with no price is too cheap to matter."""
    costs = ((call.kind, _cost(call) or _list_price(call)) for call in _billed(steps))
    return _total([cost for kind, cost in costs if cost or kind == "call"])


def model_of(step: TraceStep) -> str:
    return as_name(first_value(step.attributes, conventions.MODEL))


def _billed(steps: Sequence[TraceStep]) -> list[TraceStep]:
    """A call that two libraries recorded counts once, and one that failed before any token is free."""
    calls = [step for step in steps if step.kind in ("call", "embedding")]
    wrappers = {id for call in calls for id in call.ancestors}
    return [
        call
        for call in calls
        if call.span.id not in wrappers and (not call.failed or (_tokens(call) or Tokens()).output)
    ]


def _tokens(call: TraceStep) -> Tokens | None:
    usage = {name: value for name, value in call.attributes.items() if "." in name}
    usage["usage"] = parsed(usage.get(conventions.LANGFUSE_USAGE))
    return tokens_in(usage, with_output=call.kind != "embedding")


def _total(amounts: Sequence[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return as_amount(round(sum(known), 12)) if known and len(known) == len(amounts) else None


def _cost(step: TraceStep) -> float | None:
    """Langfuse exports 0 for a model whose price it does not know."""
    details = as_object(parsed(step.attributes.get(conventions.LANGFUSE_COST)))
    parts = [*details.values(), *map(step.attributes.get, conventions.COST_PARTS)]
    return (
        as_amount(first_value(step.attributes, conventions.COST))
        or as_amount(details.get("total"))
        or sum(as_amount(part) or 0 for part in parts)
        or cost_in(parsed(step.attributes.get(conventions.LANGFUSE_USAGE)))
        or None
    )


def _list_price(call: TraceStep) -> float | None:
    tokens = _tokens(call)
    if tokens is None or not tokens.input:
        return None
    provider = as_name(first_value(call.attributes, conventions.PROVIDER))
    return _price(model_of(call), provider, tokens, tier_in(call.attributes))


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


# A trace as a row of a case file.


def row_of(id: str, exchange: TraceExchange, steps: Sequence[TraceStep]) -> dict[str, object]:
    known = {
        "group": _first_named(steps, conventions.SESSION),
        "context": _context(steps),
        "latency": latency_of(steps),
        "cost": recorded_cost(steps) or listed_cost(steps),
        "output_tokens": output_tokens_of(steps),
        "model": exchange.call and model_of(exchange.call),
        "name": name_of(steps),
    }
    row = {"id": id, "input": _cell(exchange.asked, USER), "output": _cell(exchange.answered, ASSISTANT)}
    return row | {name: value for name, value in known.items() if value not in (None, "", [])}


def row_of_fault(id: str, steps: Sequence[TraceStep], fault: str) -> dict[str, object]:
    """Return the row of a trace that gave no answer, with whatever it recorded of the request."""
    asked = next((step.given for step in steps if step.given), ())
    call = next((step for step in reversed(steps) if step.kind == "call"), None)
    return row_of(id, TraceExchange(asked, (), call), steps) | {"output": None, FAULT: fault}


def name_of(steps: Sequence[TraceStep]) -> str:
    return _first_named(steps, conventions.TRACE_NAME) or _root_name(steps)


def _cell(turns: Turns, role: str) -> object:
    is_plain = len(turns) == 1 and turns[0].role == role and not turns[0].calls
    return turns[0].text if is_plain else list(_messages(turns)) or None


def _messages(turns: Turns) -> Iterator[dict[str, object]]:
    """In OpenAI's shape. Calls are numbered, since their own ids are random and would change the case."""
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


def _context(steps: Sequence[TraceStep]) -> list[str]:
    """What reached the model: a reranker's choice, or else what the outermost retrievers returned."""
    retrievers = {step.span.id: step for step in steps if step.kind == "retriever"}
    reranked = [step for step in retrievers.values() if step.attributes.get(conventions.RERANKED)]
    found = {id: first_value(step.attributes, conventions.DOCUMENTS) for id, step in retrievers.items()}
    outermost = [step for step in retrievers.values() if not any(map(found.get, step.ancestors))]
    passages = (passage for step in reranked or outermost for passage in passages_from(found[step.span.id]))
    return list(dict.fromkeys(passages))


def _first_named(steps: Sequence[TraceStep], names: Sequence[str]) -> str:
    return next(filter(None, (as_name(first_value(step.attributes, names)) for step in steps)), "")


def _root_name(steps: Sequence[TraceStep]) -> str:
    roots = sorted((step for step in steps if not step.ancestors), key=lambda step: step.kind != "trace")
    return next(filter(None, (step.span.name for step in roots)), "")


# A file's records as one row for each trace, even for one that failed or cannot be read.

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

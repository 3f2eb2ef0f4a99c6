"""A trace as a row of a case file."""

from collections.abc import Iterator, Sequence

from shinpan.data.text_table import FAULT
from shinpan.data.traces import conventions
from shinpan.data.traces.content import USER, Turns, passages_from
from shinpan.data.traces.exchange import TraceExchange
from shinpan.data.traces.figures import latency_of, listed_cost, model_of, output_tokens_of, recorded_cost
from shinpan.data.traces.spans import as_name, first_value
from shinpan.data.traces.steps import TraceStep
from shinpan.nested_cells import as_text
from shinpan.trajectory import ASSISTANT, TOOL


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

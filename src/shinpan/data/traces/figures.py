"""A whole trace's latency, tokens and cost. A sum that lacks one of its calls is not given."""

from collections.abc import Sequence
from functools import lru_cache

from shinpan.data.traces import conventions
from shinpan.data.traces.spans import as_amount, as_name, first_value
from shinpan.data.traces.steps import TraceStep

_MOST_TOKENS = 1e9


def latency_of(steps: Sequence[TraceStep]) -> float | None:
    """From the first start to the last end."""
    starts = [step.span.start for step in steps if step.span.start]
    ends = [step.span.end for step in steps if step.span.end]
    return round(max(ends) - min(starts), 6) if starts and ends and max(ends) >= min(starts) else None


def output_tokens_of(steps: Sequence[TraceStep]) -> int | None:
    calls = [call for call in _billed(steps) if call.kind == "call"]
    total = _total([_amount(call, conventions.OUTPUT_TOKENS) for call in calls])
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
        if call.span.id not in wrappers and (not call.failed or _amount(call, conventions.OUTPUT_TOKENS))
    ]


def _amount(step: TraceStep, names: Sequence[str]) -> float | None:
    return as_amount(first_value(step.attributes, names))


def _total(amounts: Sequence[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return as_amount(round(sum(known), 12)) if known and len(known) == len(amounts) else None


def _cost(step: TraceStep) -> float | None:
    """Langfuse exports 0 for a model whose price it does not know."""
    parts = (as_amount(step.attributes.get(name)) or 0 for name in conventions.COST_PARTS)
    return _amount(step, conventions.COST) or sum(parts) or None


def _list_price(call: TraceStep) -> float | None:
    read = _amount(call, conventions.INPUT_TOKENS)
    written = 0 if call.kind == "embedding" else _amount(call, conventions.OUTPUT_TOKENS)
    if not read or written is None or read + written > _MOST_TOKENS:
        return None
    cached = min(read, _amount(call, conventions.CACHED_TOKENS) or 0)
    provider = as_name(first_value(call.attributes, conventions.PROVIDER))
    return _price(model_of(call), provider, int(read), int(cached), int(written))


@lru_cache(maxsize=4096)
def _price(model: str, provider: str, read: int, cached: int, written: int) -> float | None:
    if not model:
        return None
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=read, cache_read_tokens=cached or None, output_tokens=written)
    try:
        return float(calc_price(usage, model, provider_id=provider.lower() or None).total_price)
    except (LookupError, ValueError):
        return None

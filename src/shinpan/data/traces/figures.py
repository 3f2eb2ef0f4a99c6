"""A whole trace's latency, tokens and cost. A sum that lacks one of its calls is not given."""

from collections.abc import Sequence
from functools import lru_cache

from shinpan.calls import Tokens
from shinpan.data.traces import conventions
from shinpan.data.traces.attributes import parsed
from shinpan.data.traces.spans import as_amount, as_name, as_object, first_value
from shinpan.data.traces.steps import TraceStep
from shinpan.usage import cost_in, tier_in, tokens_in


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

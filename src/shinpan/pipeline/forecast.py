"""What a run would cost, without calling anything."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from shinpan.calls import Request
from shinpan.execution.cost import Forecast, forecast
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.stored_replies import case_exchanges, lacking_steps, steps_exchange
from shinpan.store.database import Store
from shinpan.suite.models import Judge


class DryRun(Struct, frozen=True, kw_only=True):
    """Totals over the judges. Tokens and price are estimates, and cover only the calls still to be made."""

    cases: int
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    judges: tuple[Forecast, ...]
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def forecast_run(plan: Plan, store: Store | None, *further: Plan) -> DryRun:
    """`further` are plans that the same judges would go on to, such as an audit's probes."""

    def requests(judge: Judge) -> Iterator[Request]:
        for each in (plan, *further):
            for criterion in lacking_steps(each.judging):
                yield steps_exchange(each.judging, judge, criterion, store).request
            yield from (
                history[-1].request for _, history in case_exchanges(each.judging, judge, each.cases, store)
            )

    batched = plan.execution.executor == "batch"
    judges = tuple(
        forecast(judge, requests(judge), store, batched=batched)
        for judge in with_function_ids(plan.judges, store)
    )
    costs = [each.cost for each in judges if each.cost is not None]
    cost = sum(costs) if len(costs) == len(judges) else None
    calls = sum(each.calls for each in judges)
    return DryRun(
        cases=len(plan.cases),
        calls=calls,
        cached=sum(each.cached for each in judges),
        input_tokens=sum(each.input_tokens for each in judges),
        output_tokens=sum(each.output_tokens for each in judges),
        cost=cost,
        judges=judges,
        notes=tuple(_notes(plan, calls, cost)),
    )


def _notes(plan: Plan, calls: int, cost: float | None) -> Iterator[str]:
    if plan.rules.stop_early or plan.rules.cascade:
        yield "These are upper bounds: early stopping and cascades make only the calls they need."
    if calls and (reasks := plan.judging.reasks):
        yield f"A reply that cannot be read adds up to {reasks} calls. Set `budget` for a hard limit."
    if cost is None:
        yield "A price is unknown. Give the judge a `price` to see it."
    most_calls, most_cost = plan.execution.budget.calls, plan.execution.budget.cost
    if (most_calls is not None and calls > most_calls) or (most_cost and cost and cost > most_cost):
        yield "This is more than the `budget`. A run that reaches it is cut short and invalid."

"""What a run would cost, without calling anything."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from shinpan.calls import Request
from shinpan.execution.budget import Forecast, forecast, is_cacheable
from shinpan.runner.controls import control_requests
from shinpan.runner.outputs import standing_reply, with_stand_ins
from shinpan.runner.plan import Making, Plan
from shinpan.runner.questions import case_exchanges, lacking_steps, steps_exchange, with_function_ids
from shinpan.store import Store, last_facts
from shinpan.suite.models import Judge
from shinpan.systems.system import System


class SystemForecast(Struct, frozen=True, kw_only=True):
    system: str
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # US dollars. What code spends is not known before it runs, and is 0 here


class DryRun(Struct, frozen=True, kw_only=True):
    """Tokens and price are estimates, for the judges' and the systems' calls that are still to be made."""

    cases: int
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None
    judges: tuple[Forecast, ...]
    notes: tuple[str, ...]
    system_calls: int = 0  # outputs to be made. `calls` are the judges'
    systems: tuple[SystemForecast, ...] = ()
    control_calls: int = 0  # the most that testing the judges would take. They are among `calls`

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


_Totals = TypeVar("_Totals", DryRun, Forecast)
_COUNTS = ("calls", "cached", "input_tokens", "output_tokens")


def forecast_run(plan: Plan, store: Store | None, *further: Plan, controls: bool = False) -> DryRun:
    """`further` are plans that the same judges would go on to, such as an audit's probes.

    With `controls`, the plan is of a run that may pass, and so may have to test its judges.
    """
    making = plan.making
    systems = tuple(_of_system(each, making, plan, store) for each in making.systems) if making else ()
    if making:
        plan = replace(plan, cases=tuple(with_stand_ins(case, making, store) for case in plan.cases))

    def requests(judge: Judge) -> Iterator[Request]:
        for each in (plan, *further):
            for criterion in lacking_steps(each.judging):
                yield steps_exchange(each.judging, judge, criterion, store).request
            yield from (
                history[-1].request for _, history in case_exchanges(each.judging, judge, each.cases, store)
            )

    def guesses(asked: Callable[[Judge], Iterable[Request]]) -> Iterator[Forecast]:
        for judge in with_function_ids(plan.judges, store):
            stored = store.reply if store and is_cacheable(judge) else None
            yield forecast(judge, asked(judge), stored, batched=plan.execution.executor == "batch")

    judges, control_calls = tuple(guesses(requests)), 0
    is_stored = not any(each.calls for each in judges) and not any(each.calls for each in systems)
    if controls and not (is_stored and store and _needed_no_controls(plan, store)):
        of_controls = list(guesses(lambda judge: control_requests(plan, judge, store)))
        judges, control_calls = (
            tuple(map(_added, judges, of_controls)),
            sum(each.calls for each in of_controls),
        )
    parts: list[Forecast | SystemForecast] = [*judges, *systems]
    costs = [each.cost for each in parts if each.cost is not None]
    cost = sum(costs) if len(costs) == len(parts) else None
    calls, system_calls = sum(each.calls for each in judges), sum(each.calls for each in systems)
    return DryRun(
        cases=len(plan.cases),
        calls=calls,
        cached=sum(each.cached for each in judges),
        input_tokens=sum(each.input_tokens for each in parts),
        output_tokens=sum(each.output_tokens for each in parts),
        cost=cost,
        judges=judges,
        notes=(*_control_notes(control_calls), *_notes(plan, calls, system_calls, cost)),
        system_calls=system_calls,
        systems=systems,
        control_calls=control_calls,
    )


def with_further_calls(
    dry_run: DryRun, plan: Plan, judge: Judge, requests: Iterable[Request], store: Store | None, note: str
) -> DryRun:
    """With what a teacher would be asked beside the plan's judging."""
    [judge] = with_function_ids((judge,), store)
    stored = store.reply if store and is_cacheable(judge) else None
    more = forecast(judge, requests, stored, batched=plan.execution.executor == "batch")
    total = _added(dry_run, more)
    notes = dict.fromkeys((note, *dry_run.notes, *_notes(plan, total.calls, total.system_calls, total.cost)))
    by_judge = {each.judge: each for each in dry_run.judges}
    by_judge[more.judge] = _added(by_judge[more.judge], more) if more.judge in by_judge else more
    return msgspec.structs.replace(total, judges=tuple(by_judge.values()), notes=tuple(notes))


def _added(one: _Totals, more: Forecast) -> _Totals:
    counts = {name: getattr(one, name) + getattr(more, name) for name in _COUNTS}
    cost = None if one.cost is None or more.cost is None else one.cost + more.cost
    return msgspec.structs.replace(one, **counts, cost=cost)


def _of_system(system: System, making: Making, plan: Plan, store: Store | None) -> SystemForecast:
    requests = (request for case in plan.cases for request in system.requests(case, making.trials))
    batched = plan.execution.executor == "batch"
    guess = forecast(
        system.model, requests, partial(standing_reply, system, making, store=store), batched=batched
    )
    is_model = system.connect is None
    return SystemForecast(
        system=system.name,
        calls=guess.calls,
        cached=guess.cached,
        input_tokens=guess.input_tokens * is_model,
        output_tokens=guess.output_tokens * is_model,
        cost=guess.cost,
    )


def _needed_no_controls(plan: Plan, store: Store) -> bool:
    """A rerun that the store answers in full decides as the last such run did."""
    facts = last_facts(store, plan.name, plan.rules)
    is_same = facts and facts.total_cases == len(plan.cases) and facts.labelled == (plan.labels is not None)
    return bool(facts and is_same and facts.controls == () and not facts.cut_short)


def _control_notes(calls: int) -> Iterator[str]:
    if calls:
        yield (
            f"Up to {calls:,} of the calls are controls, which test the judge on spoiled outputs. "
            "They are made only before a pass, and only if nothing else shows that the judge can see."
        )


def _notes(plan: Plan, calls: int, system_calls: int, cost: float | None) -> Iterator[str]:
    if system_calls:
        yield "Each new output is counted as one to judge. One that comes out as before is judged for free."
    if plan.making and any(system.connect for system in plan.making.systems):
        yield "What a `python`, `command` or `url` system spends is not in the price."
    if plan.rules.stop_early or plan.rules.cascade:
        yield "These are upper bounds: early stopping and cascades make only the calls they need."
    if calls and (reasks := plan.judging.reasks):
        yield f"A reply that cannot be read adds up to {reasks} calls. Set `budget` for a hard limit."
    if cost is None:
        whose = "model" if plan.models_to_run else "judge"
        yield f"A price is unknown. Give the {whose} a `price` to see it."
    most_calls, most_cost = plan.execution.budget.calls, plan.execution.budget.cost
    if (most_calls is not None and calls + system_calls > most_calls) or (
        most_cost and cost and cost > most_cost
    ):
        yield "This is more than the `budget`. A run that reaches it is cut short and invalid."

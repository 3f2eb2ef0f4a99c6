"""What a run would cost, without calling anything."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from shinpan.calls import Request, Tokens, tier_in
from shinpan.cases import Case
from shinpan.execution.budget import likely_tokens
from shinpan.execution.calls import Calls
from shinpan.methods.spec import JudgingSettings
from shinpan.runner.controls import control_requests
from shinpan.runner.outputs import with_stand_ins
from shinpan.runner.plan import Plan
from shinpan.runner.questions import steps_exchanges, stored_exchanges
from shinpan.store import Store, last_facts
from shinpan.suite.models import Judge, Model
from shinpan.systems.system import System

Questions = Iterable[tuple[Judge, Iterable[Request]]]


class Forecast(Struct, frozen=True):
    """One judge's calls. Tokens and cost are estimates, and cover the `calls` only."""

    judge: str
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # US dollars


class SystemForecast(Struct, frozen=True):
    system: str
    calls: int
    cached: int
    input_tokens: int
    output_tokens: int
    cost: float | None  # US dollars. What code spends is not known before it runs, and is 0 here


class DryRun(Struct, frozen=True, kw_only=True):
    """What a run would still have to pay for. Tokens and price are estimates."""

    cases: int
    calls: int
    """The judges' calls."""
    cached: int
    """The replies that the store already holds."""
    input_tokens: int
    output_tokens: int
    cost: float | None
    """US dollars, if the prices are known."""
    judges: tuple[Forecast, ...]
    notes: tuple[str, ...]
    system_calls: int = 0
    """The outputs to be made."""
    systems: tuple[SystemForecast, ...] = ()
    control_calls: int = 0  # the most that testing the judges would take. They are among `calls`

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def forecast(
    plan: Plan,
    judges: Sequence[Judge],
    calls: Calls,
    plans: Sequence[Plan] | None,
    questions: Questions,
    note: str | None,
) -> DryRun:
    """Carry out `Session.forecast`. With no `plans`, it is of a run, which may have to test its judges."""
    store, batched = calls.store, plan.execution.executor == "batch"
    systems = tuple(_of_system(system, plan, calls, batched) for system in plan.live_systems)
    cases = [with_stand_ins(case, plan.live, calls) for case in plan.cases]
    work = [(plan.judging, cases)] if plans is None else [(each.judging, list(each.cases)) for each in plans]

    def requests(judge: Judge) -> Iterator[Request]:
        return (each for settings, cases in work for each in judging_requests(settings, judge, cases, store))

    def estimates(questions: Questions) -> list[Forecast]:
        return [estimate(judge, requests, calls, batched=batched) for judge, requests in questions]

    judging, controls = estimates((judge, requests(judge)) for judge in judges if work), []
    system_calls = sum(each.calls for each in systems)
    is_stored = not system_calls and not any(each.calls for each in judging)
    if plans is None and not (is_stored and _needed_no_controls(plan, store)):
        controls = estimates((judge, control_requests(plan, judge, cases, store)) for judge in judges)
    by_judge: dict[str, list[Forecast]] = {}
    for each in (*judging, *controls, *estimates(questions)):
        by_judge.setdefault(each.judge, []).append(each)
    of_judges = tuple(_total(name, parts) for name, parts in by_judge.items())
    total, control_calls = _total("", [*of_judges, *systems]), sum(each.calls for each in controls)
    judge_calls = total.calls - system_calls
    return DryRun(
        cases=len(cases),
        calls=judge_calls,
        cached=sum(each.cached for each in of_judges),
        input_tokens=total.input_tokens,
        output_tokens=total.output_tokens,
        cost=total.cost,
        judges=of_judges,
        notes=(
            *([note] if note else []),
            *_notes(plan, judge_calls, system_calls, control_calls, total.cost),
        ),
        system_calls=system_calls,
        systems=systems,
        control_calls=control_calls,
    )


def judging_requests(
    settings: JudgingSettings, judge: Judge, cases: Sequence[Case], store: Store
) -> Iterator[Request]:
    """Yield the latest attempt at each of a judge's requests: one that is stored, or the next to send."""
    yield from (each.request for each in steps_exchanges(settings, judge, store).values())
    yield from (history[-1].request for _, history in stored_exchanges(settings, judge, cases, store))


def estimate(model: Model, requests: Iterable[Request], calls: Calls, *, batched: bool = False) -> Forecast:
    """Count one model's calls. Where some replies are stored, their length stands in for that of the rest."""
    guesses: dict[str, Tokens] = {}
    stored: dict[str, int] = {}
    for request in requests:
        if reply := calls.stored_reply(model, key := request.key):
            stored[key] = reply.tokens.output
        else:
            guesses[key] = likely_tokens(request)
    usual_output = sum(stored.values()) // max(1, len(stored))
    to_make = [Tokens(guess.input, usual_output or guess.output) for guess in guesses.values()]
    prices, tier = calls.budget.prices(model), tier_in(model.parameters)
    return Forecast(
        judge=model.name,
        calls=len(to_make),
        cached=len(stored),
        input_tokens=sum(tokens.input for tokens in to_make),
        output_tokens=sum(tokens.output for tokens in to_make),
        cost=total_cost([0.0, *(prices.of_tokens(each, batched=batched, tier=tier) for each in to_make)]),
    )


def total_cost(costs: Sequence[float | None]) -> float | None:
    """Add up US dollars. If one cost is unknown, so is the total."""
    known = [cost for cost in costs if cost is not None]
    return sum(known) if len(known) == len(costs) else None


def is_over_budget(plan: Plan, calls: int, cost: float | None) -> bool:
    budget = plan.execution.budget
    return (budget.calls is not None and calls > budget.calls) or bool(
        budget.cost and (cost or 0) > budget.cost
    )


def _of_system(system: System, plan: Plan, calls: Calls, batched: bool) -> SystemForecast:
    trials = plan.live.trials if plan.live else 1
    requests = (request for case in plan.cases for request in system.requests(case, trials))
    each = estimate(system.model, requests, calls, batched=batched)
    tokens = (0, 0) if system.connect else (each.input_tokens, each.output_tokens)
    return SystemForecast(system.name, each.calls, each.cached, *tokens, each.cost)


def _total(name: str, parts: Sequence[Forecast | SystemForecast]) -> Forecast:
    return Forecast(
        judge=name,
        calls=sum(each.calls for each in parts),
        cached=sum(each.cached for each in parts),
        input_tokens=sum(each.input_tokens for each in parts),
        output_tokens=sum(each.output_tokens for each in parts),
        cost=total_cost([each.cost for each in parts]),
    )


def _needed_no_controls(plan: Plan, store: Store) -> bool:
    """Whether the last such run needed none. A rerun that the store answers in full decides as it did."""
    facts = last_facts(store, plan.name, plan.rules)
    is_same = facts and facts.total_cases == len(plan.cases) and facts.labelled == (plan.labels is not None)
    return bool(facts and is_same and facts.controls == () and not facts.cut_short)


def _notes(
    plan: Plan, calls: int, system_calls: int, control_calls: int, cost: float | None
) -> Iterator[str]:
    if control_calls:
        yield (
            f"Up to {control_calls:,} of the calls are controls, which test the judge on spoiled outputs. "
            "They are made only before a pass, and only if nothing else shows that the judge can see."
        )
    if system_calls:
        yield "Each new output is counted as one to judge. One that comes out as before is judged for free."
    if plan.runs_code:
        yield "What a `python`, `command` or `url` system spends is not in the price."
    if plan.rules.stop_early or plan.rules.cascade:
        yield "These are upper bounds: early stopping and cascades make only the calls they need."
    if calls and (reasks := plan.judging.reasks):
        yield f"A reply that cannot be read adds up to {reasks} calls. Set `budget` for a hard limit."
    if cost is None:
        yield f"A price is unknown. Give the {'model' if plan.live_models else 'judge'} a `price` to see it."
    if is_over_budget(plan, calls + system_calls, cost):
        yield "This is more than the `budget`. A run that reaches it is cut short and invalid."

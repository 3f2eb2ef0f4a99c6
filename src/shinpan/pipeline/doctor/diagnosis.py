"""What the examinations say of each system and judge, and of the whole run's price."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import jsonschema
import msgspec
from msgspec import Struct

from shinpan.analysis.gate.prospects import LIKELY, Prospect, prospect_of
from shinpan.calls import SYSTEM_FAILED, Failure, Reply, Request, Tokens, remedy, system_remedy
from shinpan.errors import InputError
from shinpan.execution.cost import Forecast, likely_tokens, price_of_tokens
from shinpan.messages import joined, message, section
from shinpan.pipeline.doctor.examining import Examination
from shinpan.pipeline.forecast import SystemForecast, forecast_run
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.run_facts import facts_of
from shinpan.providers.registry import PROVIDERS, provider_spec
from shinpan.providers.step_downs import describe_step_down
from shinpan.providers.wire import WireSpec
from shinpan.result import Usage
from shinpan.store.database import Store
from shinpan.store.runs import load_run
from shinpan.text import Text

_NOT_REACHED = ("connection", "certificate", "proxy_refused", "proxy_unreachable")


class Checkup(Struct, frozen=True, kw_only=True):
    """Of one system or judge. None is what was not asked for, or could not be told."""

    role: str
    name: str
    ok: bool
    case: str | None = None
    reached: bool | None = None
    key_accepted: bool | None = None
    schema: bool | None = None
    probabilities: bool | None = None
    latency: float | None = None  # seconds for a call
    input_tokens: int | None = None  # of a call, as the server counted them
    output_tokens: int | None = None
    calls: int = 0  # that the whole run has yet to make
    cost: float | None = None  # of those, in US dollars
    cause: str | None = None
    problem: str | None = None
    remedy: str | None = None
    notes: tuple[str, ...] = ()


class Diagnosis(Struct, frozen=True, kw_only=True):
    ok: bool
    exit_code: int
    headline: str
    checkups: tuple[Checkup, ...]
    cost: float | None  # of the rest of the run
    notes: tuple[str, ...]
    usage: Usage  # of these calls
    pass_chance: float | None = None  # that a harmless change passes its comparisons with the baseline

    def to_dict(self) -> dict[str, Any]:
        return msgspec.json.decode(msgspec.json.encode(self), type=dict[str, Any])


def diagnose(plan: Plan, exams: Sequence[Examination], store: Store, usage: Usage) -> Diagnosis:
    whole, language = forecast_run(plan, store, controls=True), plan.rules.language
    parts: list[Forecast | SystemForecast] = [*whole.systems, *whole.judges]
    checkups = tuple(_checkup(exam, plan, part) for exam, part in zip(exams, parts, strict=True))
    costs = [each.cost for each in checkups if each.cost is not None]
    cost = sum(costs) if len(costs) == len(checkups) else None
    failing = sum(not each.ok for each in checkups)
    prospect = _prospect(plan, store)
    notes = (*_prospect_notes(prospect, plan), *_notes(plan, checkups, cost))
    key = "failing" if failing else "well" if checkups else "nothing"
    return Diagnosis(
        ok=not failing,
        exit_code=4 if failing else 0,
        headline=message(f"doctor.headline.{key}", failing=failing, count=len(checkups))[language],
        checkups=checkups,
        cost=cost,
        notes=() if failing else tuple(note[language] for note in notes),
        usage=usage,
        pass_chance=prospect.chance if prospect else None,
    )


def _checkup(exam: Examination, plan: Plan, whole: Forecast | SystemForecast) -> Checkup:
    model, failure, language = exam.model, exam.failure, plan.rules.language
    replies = [(request, outcome) for request, outcome in exam.exchanges if isinstance(outcome, Reply)]
    counted = [outcome.tokens for _, outcome in exam.exchanges if outcome.tokens.input]
    faults = {outcome.cause for _, outcome in exam.exchanges if isinstance(outcome, Failure)}
    answered = bool(replies or counted)
    takes_key = model.provider in PROVIDERS and isinstance(provider_spec(model.provider), WireSpec)
    steps = sorted({step for _, reply in replies for step in reply.step_downs})
    return Checkup(
        role=model.role,
        name=model.name,
        ok=failure is None and exam.refusal is None,
        case=exam.case.id if exam.case else None,
        reached=(answered or faults.isdisjoint(_NOT_REACHED)) if exam.exchanges else None,
        key_accepted=True if answered and takes_key else False if "bad_key" in faults else None,
        schema=_all_of([_keeps_to_schema(request, reply) for request, reply in replies if request.schema]),
        probabilities=_all_of([bool(reply.choices) for request, reply in replies if request.top_logprobs]),
        latency=median(reply.seconds or 0.0 for _, reply in replies) if replies else None,
        input_tokens=round(fmean(each.input for each in counted)) if counted else None,
        output_tokens=round(fmean(each.output for each in counted)) if counted else None,
        calls=whole.calls,
        cost=_cost(exam, plan, whole) if whole.calls else 0.0,
        cause=failure.cause if failure else "not_ready" if exam.refusal else None,
        problem=_problem(failure)[language] if failure else exam.refusal,
        remedy=(system_remedy if model.is_system else remedy)(failure.cause)[language] if failure else None,
        notes=tuple(describe_step_down(step)[language] for step in steps),
    )


def _problem(failure: Failure) -> Text:
    because = section("explanation.because").get(failure.cause)
    if failure.cause == SYSTEM_FAILED or because is None:
        return message("doctor.system_failed", words=failure.message)
    said = message("doctor.failed", because=because)
    return joined(said, Text(failure.message, failure.message)) if failure.message else said


def _all_of(findings: Sequence[bool]) -> bool | None:
    return all(findings) if findings else None


def _keeps_to_schema(request: Request, reply: Reply) -> bool:
    """Some servers take a schema without a word, and ignore it."""
    try:
        jsonschema.validate(json.loads(reply.text), json.loads(request.schema or "{}"))
    except (ValueError, RecursionError, jsonschema.ValidationError):
        return False
    return "no_schema" not in reply.step_downs


def _cost(exam: Examination, plan: Plan, whole: Forecast | SystemForecast) -> float | None:
    """The forecast knows how long each case is, and the call how many tokens that makes for this model."""
    stated = [
        reply.cost for _, reply in exam.exchanges if isinstance(reply, Reply) and reply.cost is not None
    ]
    counted = [(request, outcome.tokens) for request, outcome in exam.exchanges if outcome.tokens.input]
    if stated:
        return fmean(stated) * whole.calls
    if not counted:
        return 0.0 if whole.cost == 0 else None
    guessed = _guessed_input(exam, plan) or fmean(likely_tokens(request).input for request, _ in counted)
    scale = fmean(tokens.input for _, tokens in counted) / max(guessed, 1)
    usual = Tokens(
        round(scale * whole.input_tokens / whole.calls), round(fmean(each.output for _, each in counted))
    )
    price = price_of_tokens(exam.model, usual, batched=plan.execution.executor == "batch")
    return None if price is None else price * whole.calls


def _guessed_input(exam: Examination, plan: Plan) -> float | None:
    """For a judge of outputs that are yet to be made, the forecast also guessed how long those are."""
    if exam.model.is_system or not plan.making:
        return None
    judges = tuple(judge for judge in plan.judges if judge.name == exam.model.name)
    [guess] = forecast_run(replace(plan, cases=plan.cases[:1], judges=judges), None).judges
    return guess.input_tokens / guess.calls if guess.calls else None


def _prospect(plan: Plan, store: Store) -> Prospect | None:
    last_run = None
    with suppress(InputError):  # there is none yet
        last_run = load_run(store, name=plan.name).by_case
    units = round(facts_of(plan).effective_units or 0)
    return prospect_of(plan.rules, units, plan.making.trials if plan.making else 1, last_run)


def _prospect_notes(prospect: Prospect | None, plan: Plan) -> Iterator[Text]:
    if prospect is None:
        return
    basis = message(f"doctor.chance.{'last_run' if prospect.is_from_last_run else 'usual'}")
    least = plan.rules.gate.min_cases
    is_too_few = not prospect.chance and len(plan.cases) < least
    values = {"chance": min(prospect.chance, 0.99), "basis": basis, "least": least, "cases": len(plan.cases)}
    sentences = [message(f"doctor.chance.{'too_few' if is_too_few else 'of_passing'}", **values)]
    if prospect.enough_cases:
        per_unit = len(plan.cases) / (facts_of(plan).effective_units or 1)
        cases = round(prospect.enough_cases * per_unit)
        sentences.append(message("doctor.chance.more_cases", cases=cases, likely=LIKELY))
    if prospect.chance < LIKELY and plan.samples and not is_too_few:
        sentences.append(message("doctor.chance.more_trials"))
    yield joined(*sentences)


def _notes(plan: Plan, checkups: Sequence[Checkup], cost: float | None) -> Iterator[Text]:
    budget = plan.execution.budget
    if cost is None:
        yield message("doctor.note.no_price")
    if plan.rules.stop_early or plan.rules.cascade:
        yield message("doctor.note.upper_bound")
    if any(each.connect for each in (plan.making.systems if plan.making else ())):
        yield message("doctor.note.code")
    if plan.execution.executor != "local":
        yield message("doctor.note.executor", executor=plan.execution.executor)
    calls = sum(each.calls for each in checkups)
    if (budget.calls is not None and calls > budget.calls) or (budget.cost and cost and cost > budget.cost):
        yield message("doctor.note.over_budget")

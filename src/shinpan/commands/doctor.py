"""`doctor`: can this suite run here, what would it cost, and would a harmless change pass?"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from statistics import fmean, median
from typing import Any, Unpack

import jsonschema
import msgspec
from msgspec import Struct, structs

from shinpan.analysis.advice import LIKELY, Prospect, prospect_of
from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply, Request, Tokens, remedy, system_remedy
from shinpan.cases import Case
from shinpan.commands.arguments import SuiteKeys, wait_for
from shinpan.errors import InputError, ShinpanError
from shinpan.execution.budget import BudgetTracker, Forecast, likely_tokens, price_of_tokens
from shinpan.execution.calls import Calls
from shinpan.execution.scheduler import open_scheduler, recall_step_downs
from shinpan.judgments import Judgment, read_details
from shinpan.messages import joined, message, section
from shinpan.methods.spec import Question
from shinpan.providers.http import CONNECT_SECONDS
from shinpan.providers.spec import PROVIDERS, Provider, TimedProvider, check_ready, connect, provider_spec
from shinpan.providers.step_downs import describe_step_down
from shinpan.providers.wire import WireSpec
from shinpan.result import Usage
from shinpan.runner.forecast import SystemForecast, forecast_run
from shinpan.runner.outputs import keep_output, standing_reply, with_outcomes, with_stand_ins
from shinpan.runner.plan import Making, Plan, facts_of
from shinpan.runner.planning import check_judges, resolve_to_run, store_path
from shinpan.runner.questions import judge_cases, keeping_function_ids, prepared_methods
from shinpan.store import Store, last_output, load_run
from shinpan.suite.load import SuiteSource, load_suite
from shinpan.suite.models import Judge, Model
from shinpan.suite.schema import Suite
from shinpan.systems.system import System
from shinpan.text import Text
from shinpan.text_file import FilePath

# Sending one case through each system and judge. Each gets one attempt, and none can stop another.

Connect = Callable[[], AbstractAsyncContextManager[Provider]]


@dataclass
class Examination:
    """What happened when one model was called."""

    model: Model
    case: Case | None = None
    exchanges: list[tuple[Request, Outcome]] = field(default_factory=list)  # as the provider gave them
    failure: Failure | None = None  # as a run would count it
    refusal: str | None = None  # why it could not even be called


@dataclass(frozen=True)
class _Recorded:
    provider: Provider
    exam: Examination

    async def send(self, request: Request) -> Outcome:
        outcome = await TimedProvider(self.provider).send(request)
        self.exam.exchanges.append((request, outcome))
        return outcome if self.exam.model.is_system else structs.replace(outcome, seconds=None)


@dataclass(frozen=True)
class Examiner:
    plan: Plan
    store: Store
    budget: BudgetTracker

    async def run(self) -> list[Examination]:
        making, cases = self.plan.making, self.plan.cases
        exams: list[Examination] = []
        if making:
            made = await asyncio.gather(*(self._system(each, making, cases[0]) for each in making.systems))
            exams += [exam for exam, _ in made]
            # Where a system failed, or its outputs need no judge, stand-ins still try the judges.
            outputs = {exam.model.name: [reply] * making.trials for exam, reply in made if reply}
            real = [with_outcomes(cases[0], making, outputs)] if len(outputs) == len(made) else []
            cases = (*real, with_stand_ins(cases[0], making, None))
        return exams + await asyncio.gather(*(self._judge(judge, cases) for judge in self.plan.judges))

    async def _system(self, system: System, making: Making, case: Case) -> tuple[Examination, Reply | None]:
        """With the output that a run would judge."""
        exam, request = Examination(system.model, case), system.request(case)
        with _refusals_noted(exam):
            system.check_ready()
            outcome = await self._send_afresh(exam, request, system.connect)
            if isinstance(outcome, Reply):
                if not isinstance(
                    last_output(self.store, request.key), Reply
                ):  # labels may be about that one
                    keep_output(system, making, request.key, outcome, self.store)
                return exam, standing_reply(system, making, request.key, self.store) or outcome
        return exam, None

    async def _judge(self, judge: Judge, cases: Sequence[Case]) -> Examination:
        exam = Examination(judge)
        with _refusals_noted(exam):
            check_ready(judge)
            async with self._calls(exam) as calls:
                request = await self._judge_a_case(exam, judge, cases, calls)
            exam.failure = _first_failure(exam) or exam.failure
            if request and not exam.exchanges:  # the store answered, which shows nothing about today
                await self._send_afresh(exam, request)
        return exam

    async def _judge_a_case(
        self, exam: Examination, judge: Judge, cases: Sequence[Case], calls: Calls
    ) -> Request | None:
        """The first case that needs a call. Returns one of its requests."""
        settings = self.plan.judging
        methods = await prepared_methods(settings, judge, calls)
        asked = ((case, item) for case in cases for method in methods for item in method.ask(case))
        for case, item in asked:
            if isinstance(item, Question):
                rows: list[Judgment] = []
                await judge_cases(
                    judge, methods, [case], calls=calls, reasks=settings.reasks, rows=rows, progress=_silent
                )
                exam.case, exam.failure = case, _unreadable(rows)
                return item.request
        return None

    async def _send_afresh(
        self, exam: Examination, request: Request, start: Connect | None = None
    ) -> Outcome:
        outcomes: list[Outcome] = []
        async with self._calls(exam, start, fresh=True) as calls:
            await calls.answer(exam.model, [(request, None)], lambda _, __, one: outcomes.append(one))
        exam.failure = outcomes[0] if isinstance(outcomes[0], Failure) else None
        return outcomes[0]

    @asynccontextmanager
    async def _calls(
        self, exam: Examination, start: Connect | None = None, *, fresh: bool = False
    ) -> AsyncIterator[Calls]:
        @asynccontextmanager
        async def recorded(model: Model) -> AsyncIterator[Provider]:
            async with start() if start else connect(model, recall_step_downs(self.store, model)) as provider:
                yield _Recorded(provider, exam)

        async with open_scheduler(recorded, lambda *_: False) as scheduler:
            yield Calls(scheduler, self.store, self.budget, fresh=fresh)


@contextmanager
def _refusals_noted(exam: Examination) -> Iterator[None]:
    try:
        yield
    except ShinpanError as error:
        exam.failure = _first_failure(exam)
        exam.refusal = None if exam.failure else str(error)


def _first_failure(exam: Examination) -> Failure | None:
    return next((outcome for _, outcome in exam.exchanges if isinstance(outcome, Failure)), None)


def _unreadable(rows: Sequence[Judgment]) -> Failure | None:
    unread = (row for row in rows if row.cause in ("unreadable", "out_of_range"))
    return next((Failure("unreadable", read_details(row.details).message or "") for row in unread), None)


def _silent(name: str, cases: float) -> None:
    """One case needs no progress bar."""


# What the examinations say of each system and judge, and of the whole run's price.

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


_CONNECT_SECONDS = 3  # systems and then judges may each wait so long, and the answer is due within ten


def doctor(suite: SuiteSource, *, store: FilePath | None = None, **settings: Unpack[SuiteKeys]) -> Diagnosis:
    """Send one case through each system and judge, and say what works. The replies are kept for the run.

    Args:
        suite: The path of a suite file, or the same keys as a dict.
        store: Where replies are kept. By default `.shinpan`, beside the suite.
        settings: Keys that replace the suite's, as in `run`.

    Raises:
        InputError: The suite or its files are wrong. A wrong key or address is in the diagnosis instead.
    """
    return wait_for(diagnose_suite(load_suite(suite, **settings), store))


async def diagnose_suite(suite: Suite, store: FilePath | None) -> Diagnosis:
    path = store_path(suite, store)
    plan = check_judges(resolve_to_run(suite, path), calling=False)
    budget = BudgetTracker(plan.execution.changed(executor="local"))
    CONNECT_SECONDS.set(_CONNECT_SECONDS)
    with Store(path) as opened:
        async with keeping_function_ids(plan.judges, opened, fresh=False) as judges:
            examinations = await Examiner(replace(plan, judges=judges), opened, budget).run()
        return diagnose(plan, examinations, opened, budget.usage(cached=0))

"""`doctor`: can this suite run here, what would it cost, and would a harmless change pass?"""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Any, Unpack

import jsonschema
import msgspec
from msgspec import Struct, structs

from shinpan.analysis.advice import LIKELY, Prospect, prospect_of, where_to_find_cases
from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply, Request, Tokens, remedy, system_remedy
from shinpan.cases import Case
from shinpan.commands.arguments import SuiteKeys, suite_of, wait_for
from shinpan.errors import InputError, ShinpanError
from shinpan.execution.budget import PriceList, likely_tokens
from shinpan.execution.calls import Calls
from shinpan.execution.scheduler import open_scheduler, recall_step_downs
from shinpan.judgments import Judgment, read_details
from shinpan.messages import joined, message, section
from shinpan.messages.diagnostics import diagnostic
from shinpan.methods.spec import Question
from shinpan.providers.http import CONNECT_SECONDS
from shinpan.providers.spec import PROVIDERS, Provider, TimedProvider, check_ready, connect, provider_spec
from shinpan.providers.step_downs import describe_step_down
from shinpan.providers.wire import WireSpec
from shinpan.result import Usage
from shinpan.runner.forecast import Forecast, SystemForecast, is_over_budget, judging_requests, total_cost
from shinpan.runner.outputs import StoredOutputs, with_outcomes, with_stand_ins
from shinpan.runner.plan import LiveSystems, Plan, facts_of
from shinpan.runner.planning import make_plan
from shinpan.runner.questions import judge_cases, prepared_methods
from shinpan.runner.session import Session
from shinpan.store import Store, last_output, load_run
from shinpan.suite.load import SuiteSource
from shinpan.suite.models import Judge, Model
from shinpan.systems.system import System
from shinpan.text import Text
from shinpan.text_file import FilePath

_CONNECT_SECONDS = 3  # systems and then judges may each wait so long, and the answer is due within ten
_NOT_REACHED = ("connection", "certificate", "proxy_refused", "proxy_unreachable")

_Connect = Callable[[], AbstractAsyncContextManager[Provider]]


class Checkup(Struct, frozen=True, kw_only=True):
    """The findings on one system or judge. None is what was not asked for, or could not be told."""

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


def doctor(suite: SuiteSource, *, store: FilePath | None = None, **settings: Unpack[SuiteKeys]) -> Diagnosis:
    """Send one case through each system and judge, and say what works. The replies are kept for the run.

    Args:
        suite: The path of a suite file, or the same keys as a dict.
        store: Where replies are kept. By default `.shinpan`, beside the suite.
        settings: Keys that replace the suite's, as in `run`.

    Raises:
        InputError: The suite or its files are wrong. A wrong key or address is in the diagnosis instead.
    """
    return wait_for(_examine(make_plan(suite_of(suite, **settings), store, calling=False)))


async def _examine(plan: Plan) -> Diagnosis:
    CONNECT_SECONDS.set(_CONNECT_SECONDS)
    async with Session.open(plan, local=True) as session:
        return _diagnose(session, await _Examiner(session).run())


@dataclass
class _Examination:
    """What happened when one model was called."""

    model: Model
    case: Case | None = None
    exchanges: list[tuple[Request, Outcome]] = field(default_factory=list)  # as the provider gave them
    failure: Failure | None = None  # as a run would count it
    refusal: str | None = None  # why it could not even be called


@dataclass(frozen=True)
class _Recorded:
    provider: Provider
    exam: _Examination

    async def send(self, request: Request) -> Outcome:
        outcome = await TimedProvider(self.provider).send(request)
        self.exam.exchanges.append((request, outcome))
        return outcome if self.exam.model.is_system else structs.replace(outcome, seconds=None)


@dataclass(frozen=True)
class _Examiner:
    """Sends one case through each system and judge. Each gets one attempt, and none can stop another."""

    session: Session

    async def run(self) -> list[_Examination]:
        live, cases = self.session.plan.live, self.session.plan.cases
        exams: list[_Examination] = []
        if live:
            made = await asyncio.gather(*(self._system(each, live, cases[0]) for each in live.systems))
            exams += [exam for exam, _ in made]
            # Where a system failed, or its outputs need no judge, stand-ins still try the judges.
            outputs = {exam.model.name: [reply] * live.trials for exam, reply in made if reply}
            real = [with_outcomes(cases[0], live, outputs)] if len(outputs) == len(made) else []
            cases = (*real, with_stand_ins(cases[0], live))
        return exams + await asyncio.gather(*(self._judge(judge, cases) for judge in self.session.judges))

    async def _system(
        self, system: System, live: LiveSystems, case: Case
    ) -> tuple[_Examination, Reply | None]:
        """Examine a system, and also return the output that a run would judge."""
        exam, request = _Examination(system.model, case), system.request(case)
        stored = StoredOutputs(system, live, self.session.store)
        with _refusals_noted(exam):
            system.check_ready()
            outcome = await self._send_afresh(exam, request, system.connect)
            if isinstance(outcome, Reply):
                # An earlier output stays, since labels may be about it.
                if not isinstance(last_output(stored.store, request.key), Reply):
                    stored.save(request.key, outcome, system.series, system.variables)
                return exam, stored.get(request.key) or outcome
        return exam, None

    async def _judge(self, judge: Judge, cases: Sequence[Case]) -> _Examination:
        exam = _Examination(judge)
        with _refusals_noted(exam):
            check_ready(judge)
            async with self._calls(exam) as calls:
                request = await self._judge_a_case(exam, judge, cases, calls)
            exam.failure = _first_failure(exam) or exam.failure
            if request and not exam.exchanges:  # the store answered, which shows nothing about today
                await self._send_afresh(exam, request)
        return exam

    async def _judge_a_case(
        self, exam: _Examination, judge: Judge, cases: Sequence[Case], calls: Calls
    ) -> Request | None:
        """Judge the first case that needs a call, and return one of its requests."""
        settings = self.session.plan.judging
        methods = await prepared_methods(settings, judge, calls)
        asked = ((case, item) for case in cases for method in methods for item in method.ask(case))
        for case, item in asked:
            if isinstance(item, Question):
                rows: list[Judgment] = []
                await judge_cases(judge, methods, [case], calls=calls, reasks=settings.reasks, rows=rows)
                exam.case, exam.failure = case, _unreadable(rows)
                return item.request
        return None

    async def _send_afresh(
        self, exam: _Examination, request: Request, start: _Connect | None = None
    ) -> Outcome:
        outcomes: list[Outcome] = []
        async with self._calls(exam, start, fresh=True) as calls:
            await calls.answer(exam.model, [(request, None)], lambda _, __, one: outcomes.append(one))
        exam.failure = outcomes[0] if isinstance(outcomes[0], Failure) else None
        return outcomes[0]

    @asynccontextmanager
    async def _calls(
        self, exam: _Examination, start: _Connect | None = None, *, fresh: bool = False
    ) -> AsyncIterator[Calls]:
        store = self.session.store

        @asynccontextmanager
        async def recorded(model: Model) -> AsyncIterator[Provider]:
            async with start() if start else connect(model, recall_step_downs(store, model)) as provider:
                yield _Recorded(provider, exam)

        async with open_scheduler(recorded, lambda *_: False) as scheduler:
            yield Calls(scheduler, store, self.session.budget, fresh=fresh)


@contextmanager
def _refusals_noted(exam: _Examination) -> Iterator[None]:
    try:
        yield
    except ShinpanError as error:
        exam.failure = _first_failure(exam)
        exam.refusal = None if exam.failure else str(error)


def _first_failure(exam: _Examination) -> Failure | None:
    return next((outcome for _, outcome in exam.exchanges if isinstance(outcome, Failure)), None)


def _unreadable(rows: Sequence[Judgment]) -> Failure | None:
    unread = (row for row in rows if row.cause in ("unreadable", "out_of_range"))
    return next((Failure("unreadable", read_details(row.details).message or "") for row in unread), None)


def _diagnose(session: Session, exams: Sequence[_Examination]) -> Diagnosis:
    plan, whole, language = session.plan, session.forecast(), session.plan.rules.language
    parts: list[Forecast | SystemForecast] = [*whole.systems, *whole.judges]
    checkups = tuple(_checkup(exam, plan, part) for exam, part in zip(exams, parts, strict=True))
    cost = total_cost([each.cost for each in checkups])
    failing = sum(not each.ok for each in checkups)
    prospect = _prospect(plan, session.store)
    notes = (*_prospect_notes(prospect, plan), *_notes(plan, checkups, cost))
    key = "failing" if failing else "well" if checkups else "nothing"
    return Diagnosis(
        ok=not failing,
        exit_code=4 if failing else 0,
        headline=message(f"doctor.headline.{key}", failing=failing, count=len(checkups))[language],
        checkups=checkups,
        cost=cost,
        notes=() if failing else tuple(note[language] for note in notes),
        usage=structs.replace(session.budget.usage, cached=0),
        pass_chance=prospect.chance if prospect else None,
    )


def _checkup(exam: _Examination, plan: Plan, whole: Forecast | SystemForecast) -> Checkup:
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
        return message("doctor.system_failed", words=diagnostic(failure.message))
    said = message("doctor.failed", because=because)
    return joined(said, diagnostic(failure.message)) if failure.message else said


def _all_of(findings: Sequence[bool]) -> bool | None:
    return all(findings) if findings else None


def _keeps_to_schema(request: Request, reply: Reply) -> bool:
    """Whether a reply fits its schema. Some servers take a schema without a word, and ignore it."""
    try:
        jsonschema.validate(json.loads(reply.text), json.loads(request.schema or "{}"))
    except (ValueError, RecursionError, jsonschema.ValidationError):
        return False
    return "no_schema" not in reply.step_downs


def _cost(exam: _Examination, plan: Plan, whole: Forecast | SystemForecast) -> float | None:
    """Price the rest of the run, from the forecast's length of each case and this call's count of tokens."""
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
    price = PriceList(exam.model).of_tokens(usual, batched=plan.execution.executor == "batch")
    return None if price is None else price * whole.calls


def _guessed_input(exam: _Examination, plan: Plan) -> float | None:
    """Return the input tokens that a forecast guesses for a judge's call on outputs still to be made."""
    if not (isinstance(exam.model, Judge) and plan.live):
        return None
    with Store(None) as empty:
        asked = set(
            judging_requests(plan.judging, exam.model, [with_stand_ins(plan.cases[0], plan.live)], empty)
        )
    return fmean(likely_tokens(request).input for request in asked) if asked else None


def _prospect(plan: Plan, store: Store) -> Prospect | None:
    last_run = None
    with suppress(InputError):  # there is none yet
        last_run = load_run(store, name=plan.name).by_case
    units = round(facts_of(plan, plan.cases).effective_units or 0)
    return prospect_of(plan.rules, units, plan.live.trials if plan.live else 1, last_run)


def _prospect_notes(prospect: Prospect | None, plan: Plan) -> Iterator[Text]:
    if prospect is None:
        return
    basis = message(f"doctor.chance.{'last_run' if prospect.is_from_last_run else 'usual'}")
    least = plan.rules.gate.min_cases
    is_too_few = not prospect.chance and len(plan.cases) < least
    values = {"chance": min(prospect.chance, 0.99), "basis": basis, "least": least, "cases": len(plan.cases)}
    sentences = [message(f"doctor.chance.{'too_few' if is_too_few else 'of_passing'}", **values)]
    if prospect.enough_cases:
        per_unit = len(plan.cases) / (facts_of(plan, plan.cases).effective_units or 1)
        cases = round(prospect.enough_cases * per_unit)
        sentences.append(message("doctor.chance.more_cases", cases=cases, likely=LIKELY))
        sentences += where_to_find_cases(cases - len(plan.cases), facts_of(plan, plan.cases))
    if prospect.chance < LIKELY and plan.samples and not is_too_few:
        sentences.append(message("doctor.chance.more_trials"))
    yield joined(*sentences)


def _notes(plan: Plan, checkups: Sequence[Checkup], cost: float | None) -> Iterator[Text]:
    if cost is None:
        yield message("doctor.note.no_price")
    if plan.rules.stop_early or plan.rules.cascade:
        yield message("doctor.note.upper_bound")
    if plan.runs_code:
        yield message("doctor.note.code")
    if plan.execution.executor != "local":
        yield message("doctor.note.executor", executor=plan.execution.executor)
    if is_over_budget(plan, sum(each.calls for each in checkups), cost):
        yield message("doctor.note.over_budget")

"""Sending one case through each system and judge. Each gets one attempt, and none can stop another."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from shinpan.calls import Failure, Outcome, Reply, Request
from shinpan.cases import Case
from shinpan.details import read_details
from shinpan.errors import ShinpanError
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.calling import Calls
from shinpan.execution.executors.scheduler import open_scheduler
from shinpan.execution.known_step_downs import recall_step_downs
from shinpan.judgments import Judgment
from shinpan.methods.spec import Question
from shinpan.pipeline.one_judge import judge_cases, prepared_methods
from shinpan.pipeline.plan import Making, Plan
from shinpan.pipeline.stored_outputs import keep_output, standing_reply, with_outcomes, with_stand_ins
from shinpan.providers.registry import check_ready, connect
from shinpan.providers.spec import Provider, TimedProvider
from shinpan.store.database import Store
from shinpan.store.outputs import last_output
from shinpan.suite.models import Judge, Model
from shinpan.systems.system import System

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
        return outcome if self.exam.model.is_system else replace(outcome, seconds=None)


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

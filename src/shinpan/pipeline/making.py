"""Making outputs as they are needed. Each is saved as it arrives, and a case goes on once it is whole."""

import asyncio
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from typing import Any

from shinpan.calls import SYSTEM_FAILED, Failure, Outcome, Reply, Request
from shinpan.cases import Case
from shinpan.errors import InputError, StoreError, choices_hint
from shinpan.execution.calling import Calls
from shinpan.execution.executors.protocol import Executor
from shinpan.execution.executors.scheduler import open_scheduler
from shinpan.execution.known_step_downs import recall_step_downs
from shinpan.pipeline.one_judge import Progress
from shinpan.pipeline.plan import Making, Plan
from shinpan.pipeline.resolve.binding import remembering
from shinpan.pipeline.stored_outputs import keep_as_a_baseline, keep_output, standing_reply, with_outcomes
from shinpan.providers.registry import connect
from shinpan.providers.spec import Provider
from shinpan.store.outputs import forget_outputs
from shinpan.suite.models import Model
from shinpan.systems.system import System

FIRST_CASES = 10  # a system that fails on all of them stops the run
_CONSUMERS = 8  # batches of finished cases that are being judged at once

Consume = Callable[[Sequence[Case]], Awaitable[None]]


class OutputMaker:
    def __init__(self, plan: Plan, making: Making, calls: Calls, local: Executor, progress: Progress) -> None:
        self.made: dict[str, Case] = {}
        self.broken: tuple[str, ...] = ()
        self.cached = 0
        self._plan = plan
        self._making = making
        self._calls = calls
        self._local = local
        self._progress = progress
        self._unfinished: dict[str, dict[str, list[Outcome | None]]] = {}  # by id, system and trial
        self._first: set[str] = set()
        self._unproven = {system.name for system in making.systems}  # all that they gave so far is failures
        self._finished: list[Case] = []
        self._changed = asyncio.Event()

    async def make(self, cases: Sequence[Case], consume: Consume) -> None:
        """Give `consume` the cases in batches, as they become whole; none where a system is broken."""
        if self.broken:
            return
        # A remote round is slow to start, and judging beside a timed system would disturb its latency.
        overlaps = self._plan.execution.executor in ("local", "ray") and not self._making.is_timed
        producing = asyncio.ensure_future(self._produce(cases))
        producing.add_done_callback(lambda _: self._changed.set())

        async def consumer() -> None:
            while True:
                if self._finished and not self._unproven and (overlaps or producing.done()):
                    batch, self._finished = self._finished, []
                    await consume(batch)
                elif producing.done():
                    return
                else:
                    self._changed.clear()
                    await self._changed.wait()

        await _all_of([producing, *(consumer() for _ in range(_CONSUMERS))])

    def drop(self, names: Collection[str]) -> None:
        """These systems are not run on any later case."""
        kept = tuple(system for system in self._making.systems if system.name not in names)
        self._making = replace(self._making, systems=kept)

    async def _produce(self, cases: Sequence[Case]) -> None:
        if not self._first:
            self._first = {case.id for case in cases[:FIRST_CASES]}
            most = max(FIRST_CASES, *(system.model.concurrency for system in self._making.systems))
            count = len(cases) if self._plan.execution.executor == "batch" else most
            await self._run(cases[:count])
            self.broken = tuple(sorted(self._unproven))
            self._refuse_absent_measures()
            cases = () if self.broken else cases[count:]
        await self._run(cases)

    async def _run(self, cases: Sequence[Case]) -> None:
        systems = self._making.systems
        if not systems:  # only recorded ones are left
            self._finished += cases
            return None
        if not self._making.is_timed:
            return await _all_of(self._ask(system, cases) for system in systems)
        # One system after the other on each case, taking turns to go first, so that all meet the same load.
        waiting = enumerate(cases)

        async def one_at_a_time() -> None:
            for place, case in waiting:
                turn = place % len(systems)
                for system in (*systems[turn:], *systems[:turn]):
                    await self._ask(system, [case])

        at_once = min(1 if each.is_timed_singly else each.model.concurrency for each in systems)
        return await _all_of(one_at_a_time() for _ in range(at_once))

    async def _ask(self, system: System, cases: Sequence[Case]) -> None:
        store = self._calls.store

        def absent() -> Iterator[tuple[Request, tuple[Case, int]]]:
            for case in cases:
                for trial, request in enumerate(system.requests(case, self._making.trials)):
                    if reply := standing_reply(system, self._making, request.key, store):
                        self.cached += 1
                        self._settle(system, case, trial, reply)
                    else:
                        yield request, (case, trial)

        def deliver(asked: tuple[Case, int], key: str, outcome: Outcome) -> None:
            try:
                if isinstance(outcome, Reply) or outcome.cause == SYSTEM_FAILED:
                    keep_output(system, self._making, key, outcome, store)
                    keep_as_a_baseline(system, self._making, *asked, outcome, store)
            except StoreError as error:
                self._calls.stop_for(error)
            self._settle(system, *asked, outcome)

        runs_here = system.connect is not None or self._plan.execution.executor == "aws"
        await self._calls.answer(system.model, absent(), deliver, self._local if runs_here else None)

    def _settle(self, system: System, case: Case, trial: int, outcome: Outcome) -> None:
        making = self._making
        if case.id not in self._unfinished:
            self._unfinished[case.id] = {each.name: [None] * making.trials for each in making.systems}
        outcomes = self._unfinished[case.id]
        outcomes[system.name][trial] = outcome
        self._progress(system.name, 1 / making.trials)
        if case.id in self._first and not (isinstance(outcome, Failure) and outcome.cause == SYSTEM_FAILED):
            self._unproven.discard(system.name)
        if all(None not in own for own in outcomes.values()):
            self.made[case.id] = with_outcomes(case, making, self._unfinished.pop(case.id))
            self._finished.append(self.made[case.id])
        self._changed.set()

    def _refuse_absent_measures(self) -> None:
        """Only running a system shows what numbers it returns."""
        rules = self._plan.rules
        for system in (each.name for each in self._making.systems):
            outputs = [case.outputs[system] for case in self.made.values() if system in case.outputs]
            given = {name for output in outputs for name in output.measures or ()}
            for name, measure in rules.measures.items() if outputs else ():
                is_needed = measure.margin is not None or (measure.is_gated and system != rules.baseline)
                if is_needed and name not in given:
                    raise InputError(
                        f"`measures.{name}` is gated, and the system '{system}' gave none in its first "
                        f"{len(outputs)} outputs. Return it as a number beside `output`. "
                        f"{choices_hint(name, sorted(given))}"
                    )


async def with_all_outputs(plan: Plan, maker: OutputMaker) -> Plan:
    """The plan with nothing left to make, and with the labels that are about these very outputs."""

    async def keep(cases: Sequence[Case]) -> None:
        """The maker has them."""

    await maker.make(plan.cases, keep)
    cases = tuple(maker.made.get(case.id, case) for case in plan.cases)
    labels, warnings = plan.labels_of(cases) if plan.labels_of and not maker.broken else (None, ())
    return replace(
        plan.with_labels(labels, warnings),
        cases=cases,
        making=plan.making if maker.broken else None,
        labels_of=None,
    )


async def _all_of(work: Iterable[Coroutine[Any, Any, None] | asyncio.Future[None]]) -> None:
    """The first error is raised as it is, once the rest have been cancelled."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@asynccontextmanager
async def open_maker(plan: Plan, calls: Calls, progress: Progress) -> AsyncIterator[OutputMaker | None]:
    """Code that has work to do is started here, so that what cannot start is refused before any call."""
    if (making := plan.making) is None:
        yield None
        return
    store = calls.store
    async with AsyncExitStack() as stack:
        started: dict[str, Provider] = {}
        for system in making.systems:
            keys = (each.key for case in plan.cases for each in system.requests(case, making.trials))
            if system.connect and not all(standing_reply(system, making, key, store) for key in keys):
                started[system.name] = await stack.enter_async_context(system.connect())

        def connect_to(model: Model) -> AbstractAsyncContextManager[Provider]:
            if model.name in started:
                return nullcontext(started[model.name])
            return connect(model, recall_step_downs(store, model))

        stack.enter_context(remembering(store, plan, making))
        for system in making.systems:
            # Or a run that is interrupted and resumed would mix the outputs of two versions.
            if system.series and not making.reuse:
                forget_outputs(store, system.series)
        local = await stack.enter_async_context(open_scheduler(connect_to, calls.budget.retry))
        yield OutputMaker(plan, making, calls, local, progress)

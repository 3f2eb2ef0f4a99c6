"""Running a suite's systems on its cases, and reusing the outputs that are still current."""

import asyncio
import json
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

from msgspec import structs

from shinpan.calls import OUTPUT_EDITION, SYSTEM_FAILED, Failure, Outcome, Reply, Request
from shinpan.cases import Case, Output, Trial, Turn
from shinpan.conversations import ASSISTANT, UnknownShape
from shinpan.data.transcripts import read_judged_output, read_output
from shinpan.errors import InputError, StoreError, choices_hint
from shinpan.execution.calls import Calls, is_cacheable
from shinpan.execution.scheduler import Executor, open_scheduler, recall_step_downs
from shinpan.providers.secrets import MASK, masked_text, masked_value
from shinpan.providers.spec import Provider, connect
from shinpan.runner.conversations import Conversations
from shinpan.runner.plan import LiveSystems, Plan
from shinpan.runner.questions import Progress
from shinpan.store import Store, forget_outputs, last_output, save_output
from shinpan.suite.models import Model
from shinpan.systems.system import System
from shinpan.systems.working_tree import remember_written_files

_FIRST_CASES = 10  # a system that fails on all of them stops the run
_CONSUMERS = 8  # batches of finished cases that are being judged at once
_SAMPLED_ANSWERS = 20  # that are looked for in the files that a run has changed
_ABSENT = Failure("not_judged", "It has not been run on this case.")
_STAND_IN = "This stands for an output of about two hundred tokens, which is yet to be made. " * 10


@asynccontextmanager
async def open_maker(plan: Plan, calls: Calls, progress: Progress) -> AsyncIterator["OutputMaker | None"]:
    """Start the code that has outputs to make, so that what cannot start is refused before any call."""
    if (live := plan.live) is None:
        yield None
        return
    store = calls.store
    async with AsyncExitStack() as stack:
        started: dict[str, Provider] = {}
        for system in live.systems:
            keys = (each.key for case in plan.cases for each in system.requests(case, live.trials))
            if system.connect and not all(calls.stored_reply(system.model, key) for key in keys):
                started[system.name] = await stack.enter_async_context(system.connect())

        def connect_to(model: Model) -> AbstractAsyncContextManager[Provider]:
            if model.is_system and model.name in started:
                return nullcontext(started[model.name])
            return connect(model, recall_step_downs(store, model))

        store.remember(live.note, json.dumps(live.memory))
        stack.callback(_note_what_was_written, plan, live, store)
        for system in live.systems:
            # Or a run that is interrupted and resumed would mix the outputs of two versions.
            if system.series and not live.reuse:
                forget_outputs(store, system.series)
        local = await stack.enter_async_context(open_scheduler(connect_to, calls.budget.retry))
        yield OutputMaker(plan, live, calls, local, progress)


def _note_what_was_written(plan: Plan, live: LiveSystems, store: Store) -> None:
    """After a run, note which files the working tree's code has written."""
    if (repository := live.repository) is None:
        return
    with suppress(InputError, StoreError):
        if repository.at_head and not repository.is_at_head():
            forget_outputs(store, repository.at_head)  # it was edited during the run
        system = live.systems[-1]
        last = (last_output(store, system.request(case).key) for case in plan.cases[:_SAMPLED_ANSWERS])
        outputs = [system.output(each) for each in last if isinstance(each, Reply)]
        answers = [read_judged_output(each).replies[0] if each.held else each.text for each in outputs]
        remember_written_files(repository, answers)
        store.remember(live.note, json.dumps(live.memory))


class OutputMaker:
    """Makes outputs as they are needed. Each is saved as it arrives, and a case goes on once it is whole."""

    def __init__(
        self, plan: Plan, live: LiveSystems, calls: Calls, local: Executor, progress: Progress
    ) -> None:
        self.made: dict[str, Case] = {}
        self.broken: tuple[str, ...] = ()  # the systems that failed on all of their first cases
        self._plan = plan
        self._live = live
        self._systems = live.systems  # less those that early stopping has dropped
        self._calls = calls
        self._local = local
        self._progress = progress
        self._conversations = Conversations(live, calls, local, plan.judging.reasks)
        self._unfinished: dict[str, dict[str, list[Outcome | None]]] = {}  # by id, system and trial
        self._first: set[str] = set()
        self._unproven = {system.name for system in live.systems}  # all that they gave so far is failures
        self._finished: list[Case] = []
        self._changed = asyncio.Event()

    async def make(
        self, cases: Sequence[Case], consume: Callable[[Sequence[Case]], Awaitable[None]] | None = None
    ) -> None:
        """Give `consume` the cases in batches, as they become whole; none where a system is broken."""
        if self.broken:
            return
        # A remote round is slow to start, and judging beside a timed system would disturb its latency.
        overlaps = self._plan.execution.executor in ("local", "ray") and not self._live.is_timed
        producing = asyncio.ensure_future(self._produce(cases))
        producing.add_done_callback(lambda _: self._changed.set())

        async def consumer() -> None:
            while True:
                if self._finished and not self._unproven and (overlaps or producing.done()):
                    batch, self._finished = self._finished, []
                    if consume:
                        await consume(batch)
                elif producing.done():
                    return
                else:
                    self._changed.clear()
                    await self._changed.wait()

        await _all_of([producing, *(consumer() for _ in range(_CONSUMERS))])

    def drop(self, names: Collection[str]) -> None:
        """Run these systems on no later case."""
        self._systems = tuple(system for system in self._systems if system.name not in names)

    async def _produce(self, cases: Sequence[Case]) -> None:
        if not self._first:
            self._first = {case.id for case in cases[:_FIRST_CASES]}
            most = max(_FIRST_CASES, *(system.model.concurrency for system in self._systems))
            count = len(cases) if self._plan.execution.executor == "batch" else most
            await self._run(cases[:count])
            self.broken = tuple(sorted(self._unproven))
            self._refuse_absent_measures()
            cases = () if self.broken else cases[count:]
        await self._run(cases)

    async def _run(self, cases: Sequence[Case]) -> None:
        systems = self._systems
        if not systems:  # only recorded ones are left
            self._finished += cases
            return None
        if not self._live.is_timed:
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
        runs_here = system.connect is not None or self._plan.execution.executor == "aws"
        executor, settle = self._local if runs_here else None, partial(self._settle, system)
        requests = (
            (request, (case, trial))
            for case in cases
            if case.script is None
            for trial, request in enumerate(system.requests(case, self._live.trials))
        )
        await self._calls.answer(system.model, requests, settle, executor)
        if not (scripted := [case for case in cases if case.script]):
            return
        conversations = self._conversations
        talks = conversations.unheld(system, scripted, settle)
        if self._plan.execution.executor == "batch" and not runs_here:
            await conversations.hold(system, list(talks), settle, executor)
        else:
            at_once = 1 if self._live.is_timed else system.model.concurrency
            await _all_of(conversations.hold_in_turn(system, talks, settle, executor) for _ in range(at_once))

    def _settle(self, system: System, asked: tuple[Case, int], key: str, outcome: Outcome) -> None:
        (case, trial), live = asked, self._live
        if case.id not in self._unfinished:
            self._unfinished[case.id] = {each.name: [None] * live.trials for each in self._systems}
        outcomes = self._unfinished[case.id]
        outcomes[system.name][trial] = outcome
        self._progress(system.name, 1 / live.trials)
        if case.id in self._first and not (isinstance(outcome, Failure) and outcome.cause == SYSTEM_FAILED):
            self._unproven.discard(system.name)
        if all(None not in own for own in outcomes.values()):
            self.made[case.id] = with_outcomes(case, live, self._unfinished.pop(case.id))
            self._finished.append(self.made[case.id])
        self._changed.set()

    def _refuse_absent_measures(self) -> None:
        """Refuse a gate on a number that a system does not return, which only running it can show."""
        rules = self._plan.rules
        for system in (each.name for each in self._systems):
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


async def _all_of(work: Iterable[Coroutine[Any, Any, None] | asyncio.Future[None]]) -> None:
    """Await all the work. The first error is raised as it is, once the rest have been cancelled."""
    tasks = list(map(asyncio.ensure_future, work))
    try:
        await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@dataclass(frozen=True)
class StoredOutputs:
    """One system's outputs in the store, with the rules by which a run reuses them."""

    system: System
    live: LiveSystems
    store: Store

    def get(self, key: str) -> Reply | None:
        """Return the stored output that a run would use. It is never a failure, or one that lost a secret."""
        system, live = self.system, self.live
        may_reuse = not live.is_timed and (live.reuse or system.series is None)
        reply = last_output(self.store, key) if may_reuse else None
        if not isinstance(reply, Reply) or not system.is_current(reply):
            return None
        if reply.is_conversation and live.user and not (live.reuse or is_cacheable(live.user)):
            return None
        was_masked = reply.masked if reply.edition else MASK in reply.text  # earlier releases do not say
        is_same = reply.made_from == system.made_from + system.variables
        return reply if not was_masked and (live.reuse or is_same) else None

    def put(self, request: Request, key: str, outcome: Outcome) -> None:
        """Save an output, or a failure of the system's own."""
        if self.system.connect and self.live.converses and request.script is None:
            return  # code may keep a state, so one turn of its conversation is of no use alone
        if isinstance(outcome, Reply) or outcome.cause == SYSTEM_FAILED:
            self.save(key, outcome, self.system.series, self.system.variables)
        # A clean working tree's output is its commit's too, and a later --against will look for it there.
        version, workspace = self.live.repository and self.live.repository.at_head, self.system.workspace
        if version and workspace and not workspace.commit and isinstance(outcome, Reply):
            self.save(structs.replace(request, version=version).key, outcome, version)

    def save(self, key: str, outcome: Outcome, series: str | None, variables: str = "") -> None:
        kept = masked_value(outcome, self.live.secrets)
        if isinstance(kept, Reply):
            made_from = self.system.made_from + variables
            kept = structs.replace(kept, masked=kept.text != outcome.text, made_from=made_from)
        save_output(self.store, key, series, kept)


def with_outcomes(case: Case, live: LiveSystems, outcomes: Mapping[str, Sequence[Outcome | None]]) -> Case:
    """Return the case with what the systems answered. `outcomes` are by system and trial."""
    made = {
        system.name: [_output(case, system, live, each) for each in outcomes[system.name]]
        for system in live.systems
        if system.name in outcomes
    }
    return _with_made(case, made)


def with_last_outputs(case: Case, live: LiveSystems, store: Store) -> Case:
    last = {
        system.name: [last_output(store, request.key) for request in system.requests(case, live.trials)]
        for system in live.systems
    }
    return with_outcomes(case, live, last)


def with_stand_ins(case: Case, live: LiveSystems | None, calls: Calls | None = None) -> Case:
    """Return the case with a different stand-in for each output to be made, for checks and forecasts.

    With `calls`, the outputs that a run would reuse are the real ones.
    """
    if live is None:
        return case

    def output(system: System, key: str) -> Output | Failure:
        if reply := calls and calls.stored_reply(system.model, key):
            return _output(case, system, live, reply)
        if system.connect is None:
            return _output(case, system, live, Reply(text=_STAND_IN + key, edition=OUTPUT_EDITION))
        passages, turns = None if case.context else ("A passage.",), (Turn(ASSISTANT, _STAND_IN),)
        return Output(_STAND_IN + key, passages, retrieved=(), turns=turns)

    made = {
        system.name: [output(system, request.key) for request in system.requests(case, live.trials)]
        for system in live.systems
    }
    return _with_made(case, made)


def as_last_sent(case: Case, live: LiveSystems, store: Store) -> Case:
    """Return the case with its values as text, if that is how its stored outputs were made.

    Earlier releases sent every value so. A run makes those outputs again, unless it is told to reuse them.
    """
    if not case.typed:
        return case
    for form in (case, structs.replace(case, typed=())):
        with suppress(InputError):  # a template may need the types
            if any(last_output(store, system.request(form).key) for system in live.systems):
                return form
    return case


def _output(case: Case, system: System, live: LiveSystems, outcome: Outcome | None) -> Output | Failure:
    if not isinstance(outcome, Reply):
        return masked_value(outcome or _ABSENT, live.secrets)
    try:
        output = read_output(
            system.output(outcome),
            case.messages,
            strip_thinking=live.strip_thinking,
            secrets=live.secrets,
        )
    except UnknownShape as error:
        return Failure("unreadable", masked_text(f"Its answer cannot be read: {error}.", live.secrets))
    return structs.replace(output, masked=True) if outcome.masked else output


def _with_made(case: Case, made: Mapping[str, Sequence[Output | Failure]]) -> Case:
    trials = []
    for recorded, own in zip_longest(case.trials, zip(*made.values(), strict=True)):
        earlier, by_system = recorded or Trial({}), dict(zip(made, own or (), strict=False))
        outputs = {name: each for name, each in by_system.items() if isinstance(each, Output)}
        faults = {name: each for name, each in by_system.items() if isinstance(each, Failure)}
        trials.append(Trial({**earlier.outputs, **outputs}, {**(earlier.faults or {}), **faults} or None))
    return case.with_trials(trials)

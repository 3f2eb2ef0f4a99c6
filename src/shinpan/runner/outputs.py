"""Running a suite's systems on its cases, and reusing the outputs that are still current."""

import asyncio
import dataclasses
import json
import os
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

from msgspec import structs

from shinpan.calls import OUTPUT_EDITION, SYSTEM_FAILED, Failure, Outcome, Reply, Request, Tokens
from shinpan.cases import Case, Output, Trial, Turn
from shinpan.conversations import ASSISTANT, STEPS, TOOL_CALLS, UnknownShape
from shinpan.data.transcripts import read_output
from shinpan.errors import InputError, StoreError, choices_hint
from shinpan.execution.budget import price_of_tokens
from shinpan.execution.calls import Calls
from shinpan.execution.scheduler import Executor, open_scheduler, recall_step_downs
from shinpan.methods.registry import METHODS, method_of
from shinpan.providers.secrets import MASK, masked_text, masked_value, secrets_in_environment
from shinpan.providers.spec import Provider, connect, secrets_of
from shinpan.runner.plan import Making, Plan
from shinpan.runner.questions import Progress
from shinpan.store import Store, forget_outputs, last_output, save_output, store_file
from shinpan.suite.models import (
    BASE,
    CodeSystem,
    LocalCode,
    Model,
    ModelSystem,
    PythonSystem,
    SystemKeys,
    UrlSystem,
)
from shinpan.suite.schema import Gate, Suite
from shinpan.systems.baseline import InRepository, Memory
from shinpan.systems.checkout import with_own_python
from shinpan.systems.code import bind_system, secrets_of_url
from shinpan.systems.model import has_tools
from shinpan.systems.processes import user_function
from shinpan.systems.system import System, Workspace, file_hash, folders_to_root, secrets_in_settings

# A suite's systems made ready to run, with the one at a git ref among them. Nothing is run here.

_SAMPLED_ANSWERS = 20  # that are looked for in the files that a run has changed
_OF_A_MODEL = ("latency", "cost", "output_tokens")


def making_of(
    suite: Suite, path: Path | None, store: Store | None, *, is_looking: bool, reuse: bool = False
) -> tuple[Suite, Making | None]:
    """Return the suite as it can be run, and its systems. `store` is the one at `path`, if that exists.

    What only looks at outputs gets the baseline that the suite's last run had.
    """
    if not suite.systems_to_run:
        return suite, None
    if reuse and suite.gates_latency:
        raise InputError(
            "--reuse-outputs cannot go with a gate on `latency`, since an earlier latency says nothing of "
            "today's. Leave out one of the two."
        )
    place = _place(suite, path)
    note = f"systems:{place}:{suite.name}"
    memory: Memory = json.loads((store and store.recall(note)) or "{}")
    is_old = is_looking and not memory  # release 0.2.0 made the last run, if there was one
    if is_looking and len(suite.systems_to_run) == 1:
        commit = store and store.recall(f"against:{suite.name}") if is_old else memory.get("commit")
        suite = suite.changed(against=commit, baseline=BASE) if commit else suite
    workspaces = {
        name: _workspace(suite, keys, None if is_old else place)
        for name, keys in suite.systems_to_run.items()
    }
    to_run, base, repository = suite.systems_to_run, None, None
    name, keys = next(iter(to_run.items()))
    is_code = isinstance(keys, LocalCode) and not callable(getattr(keys, "python", None))
    if suite.against is not None:
        repository = InRepository(suite, workspaces[name], memory, path and store_file(path))
        base = repository.baseline(suite.against, is_looking=is_looking)
        # Nobody raises a version for a pull request.
        to_run = {name: keys.changed(version=None) if isinstance(keys, CodeSystem) else keys}
    elif suite.needs_a_ref and is_code and not is_looking:
        with suppress(InputError):  # it is in no repository
            repository = InRepository(suite, workspaces[name], memory, path and store_file(path))
    at_ref = base.workspace if base else None
    if not is_looking:
        memory["commit"] = repository and repository.commit
        memory["version"], memory["given"] = at_ref and at_ref.version, repository and repository.given
    if repository and not is_old:
        prepare = (
            repository.candidate_preparation(keys) if isinstance(keys, LocalCode) and not is_looking else None
        )
        circumstances = {**(workspaces[name].circumstances or {}), "given": memory.get("given")}
        workspaces[name] = replace(workspaces[name], prepare=prepare, circumstances=circumstances)
    own = [bind_system(name, keys, workspaces[name], suite) for name, keys in to_run.items()]
    making = Making(
        systems=(*([base] if base else []), *own),
        trials=suite.trials,
        strip_thinking=suite.strip_thinking,
        reuse=reuse,
        is_timed=suite.gates_latency,
        secrets=secrets_in(suite),
        commit=at_ref.commit if at_ref else None,
        note=note,
        memory=memory,
        repository=repository if is_code else None,
    )
    return _with_no_baseline(suite) if suite.against is not None and not base else suite, making


def _place(suite: Suite, store: Path | None) -> str:
    """Tell apart suites of one name that share a store, in a way that holds in another clone."""
    folder = suite.folder.resolve()
    if store is None or store.resolve().parent == folder:
        return ""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    with suppress(ValueError):  # Windows has no path from one drive to another
        folder = Path(os.path.relpath(folder, root or store.resolve().parent))
    is_outside = not (root and store.resolve().is_relative_to(root))
    return "" if folder == Path() and is_outside else ascii(folder.as_posix())


def _workspace(suite: Suite, keys: SystemKeys, place: str | None) -> Workspace:
    """A function's output keeps all its numbers. Any other keeps only the measures that the suite names."""
    is_reused = isinstance(keys, CodeSystem) and (keys.version or keys.files)
    read = suite.measures.keys() - _OF_A_MODEL if is_reused and not isinstance(keys, PythonSystem) else ()
    setup = keys.setup if isinstance(keys, LocalCode) else ()
    workspace = Workspace(
        suite=suite.name,
        folder=suite.folder,
        is_unbuilt=bool(setup),
        circumstances=None if place is None else {"place": place, "measures": sorted(read), "setup": setup},
    )
    return with_own_python(workspace) if setup else workspace


def _with_no_baseline(suite: Suite) -> Suite:
    """Keep the rules, floors and limits, and leave out all that compares."""
    criteria = [
        each.changed(margin="gate", method="score" if method_of(each).compares else each.method)
        for each in suite.criteria
    ]
    return suite.changed(
        baseline=None,
        method="score" if METHODS[suite.method].compares else suite.method,
        criteria=criteria
        or [{"name": "quality", "description": "Answers the input well.", "method": "score"}],
        checks=(),
        gate=suite.gate.changed(require=Gate().require),
        measures={name: measure.changed(margin=None) for name, measure in suite.measures.items()},
    )


@contextmanager
def remembering(store: Store, plan: Plan, making: Making) -> Iterator[None]:
    """Note what a run is compared with, and after it, what the working tree's code has written."""
    store.remember(making.note, json.dumps(making.memory))
    try:
        yield
    finally:
        system, repository = making.systems[-1], making.repository
        with suppress(InputError, StoreError):
            if repository and repository.at_head and not repository.is_still_at_head():
                forget_outputs(store, repository.at_head)  # it was edited during the run
            if repository:
                last = (
                    last_output(store, system.request(case).key) for case in plan.cases[:_SAMPLED_ANSWERS]
                )
                repository.note_what_was_written(
                    [system.output(each).text for each in last if isinstance(each, Reply)]
                )
                store.remember(making.note, json.dumps(making.memory))


def secrets_in(suite: Suite) -> frozenset[str]:
    """Return the secrets of the environment and of .env files, and those that judges and systems are sent."""
    systems = suite.systems_to_run.values()
    models = (*suite.judges, *(each for each in systems if isinstance(each, ModelSystem)))
    urls = (each for each in systems if isinstance(each, UrlSystem))
    settings = (
        (file for each in folders_to_root(suite.folder) for file in each.glob(".env*")) if systems else ()
    )
    around = [*secrets_in_environment(), *secrets_in_settings(settings)]
    return frozenset(around).union(*map(secrets_of, models), *map(secrets_of_url, urls))


def with_check_functions(plan: Plan, suite: Suite) -> Plan:
    """A function's file is part of its rows' signature, as a rubric is."""
    workspace = Workspace(suite=suite.name, folder=suite.folder)
    functions = {
        each.name: user_function(
            check.python, ("output", "case"), check.timeout, workspace, f"The check '{each.name}'"
        )
        for each in suite.criteria
        if (check := each.check) and check.python is not None
    }
    versions = {name: file_hash(file) for name, function in functions.items() for file in function.files}
    return replace(plan, check_functions=functions, judging=replace(plan.judging, function_versions=versions))


def measure_problems(suite: Suite, making: Making | None, cases: Sequence[Case]) -> Iterator[str]:
    """Measures that a system is already known not to give."""
    recorded: dict[str, set[str]] = {}
    for case in cases if suite.measures else ():
        for system, output in case.outputs.items():
            recorded.setdefault(system, set()).update(output.measures or ())
    models = [each.model for each in (making.systems if making else ()) if each.connect is None]
    for name, measure in suite.measures.items():
        lacking = [system for system, has in recorded.items() if name not in has]
        needed = [each for each in lacking if measure.margin is not None or each != suite.baseline]
        if (measure.is_gated and needed) or (making is None and len(lacking) == len(recorded)):
            yield (
                f"no column holds `measures.{name}` of '{(needed or lacking)[0]}'. Add one called "
                f"'{name}_{(needed or lacking)[0]}', or '{name}' where each row is one system's."
            )
        for model in models if measure.is_gated else ():
            if name not in _OF_A_MODEL and not (name in (STEPS, TOOL_CALLS) and has_tools(model)):
                yield f"the {model.title} is a model, and has no `{name}`. It has: {', '.join(_OF_A_MODEL)}."
            elif name == "cost" and price_of_tokens(model, Tokens()) is None:
                yield f"`measures.cost` needs the price of the {model.title}. Give it a `price`."


# Cases with the outputs that the store holds, or with stand-ins for them. Nothing here runs a system.

Outcomes = Mapping[str, Sequence[Outcome | None]]  # of one case, by system and trial

_ABSENT = Failure("not_judged", "It has not been run on this case.")
_STAND_IN = "This stands for an output of about two hundred tokens, which is yet to be made. " * 10


def with_outcomes(case: Case, making: Making, outcomes: Outcomes) -> Case:
    made = {
        system.name: [_output(case, system, making, each) for each in outcomes[system.name]]
        for system in making.systems
    }
    return _with_made(case, made)


def with_last_outputs(case: Case, making: Making, store: Store | None) -> Case:
    last = {
        system.name: [last_output(store, request.key) for request in system.requests(case, making.trials)]
        for system in making.systems
    }
    return with_outcomes(case, making, last)


def as_last_sent(case: Case, making: Making, store: Store | None) -> Case:
    """Return the case with its values as text, if that is how its stored outputs were made.

    Earlier releases sent every value so. A run makes those outputs again, unless it is told to reuse them.
    """
    if not case.typed:
        return case
    for form in (case, structs.replace(case, typed=())):
        with suppress(InputError):  # a template may need the types
            if any(last_output(store, system.request(form).key) for system in making.systems):
                return form
    return case


def standing_reply(system: System, making: Making, key: str, store: Store | None) -> Reply | None:
    """Return the stored output that a run would use. It is never a failure, or one that lost a secret."""
    outcome = last_output(store, key) if making.takes_stored(system) else None
    if not isinstance(outcome, Reply) or not system.is_current(outcome):
        return None
    was_masked = outcome.masked if outcome.edition else MASK in outcome.text  # earlier releases do not say
    return outcome if not was_masked and (making.reuse or outcome.made_from == system.made_from) else None


def keep_output(system: System, making: Making, key: str, outcome: Outcome, store: Store) -> None:
    """Save what a system answered, with its secrets masked."""
    kept = masked_value(outcome, making.secrets)
    if isinstance(kept, Reply):
        kept = structs.replace(kept, masked=kept.text != outcome.text, made_from=system.made_from)
    save_output(store, key, system.series, kept)


def keep_as_a_baseline(
    system: System, making: Making, case: Case, trial: int, outcome: Outcome, store: Store
) -> None:
    """Save a clean working tree's output as its commit's too, where a later `--against` will look for it."""
    version = making.repository and making.repository.at_head
    if version and system.workspace and not system.workspace.commit and isinstance(outcome, Reply):
        request = structs.replace(system.request(case), version=version, repeat=trial)
        keep_output(dataclasses.replace(system, series=version), making, request.key, outcome, store)


def with_stand_ins(case: Case, making: Making, store: Store | None) -> Case:
    """As it will be judged, for checks and forecasts: each output that is still to be made differs."""

    def output(system: System, key: str) -> Output | Failure:
        if reply := standing_reply(system, making, key, store):
            return _output(case, system, making, reply)
        if system.connect is None:
            return _output(case, system, making, Reply(text=_STAND_IN + key, edition=OUTPUT_EDITION))
        passages, turns = None if case.context else ("A passage.",), (Turn(ASSISTANT, _STAND_IN),)
        return Output(_STAND_IN + key, passages, retrieved=(), turns=turns)

    made = {
        system.name: [output(system, request.key) for request in system.requests(case, making.trials)]
        for system in making.systems
    }
    return _with_made(case, made)


def _output(case: Case, system: System, making: Making, outcome: Outcome | None) -> Output | Failure:
    if not isinstance(outcome, Reply):
        return masked_value(outcome or _ABSENT, making.secrets)
    try:
        output = read_output(
            system.output(outcome),
            case.messages,
            strip_thinking=making.strip_thinking,
            secrets=making.secrets,
        )
    except UnknownShape as error:
        return Failure("unreadable", masked_text(f"Its answer cannot be read: {error}.", making.secrets))
    return structs.replace(output, masked=True) if outcome.masked else output


def _with_made(case: Case, made: Mapping[str, Sequence[Output | Failure]]) -> Case:
    trials = []
    for recorded, own in zip_longest(case.trials, zip(*made.values(), strict=True)):
        earlier, by_system = recorded or Trial({}), dict(zip(made, own or (), strict=False))
        outputs = {name: each for name, each in by_system.items() if isinstance(each, Output)}
        faults = {name: each for name, each in by_system.items() if isinstance(each, Failure)}
        trials.append(Trial({**earlier.outputs, **outputs}, {**(earlier.faults or {}), **faults} or None))
    return case.with_trials(trials)


# Making outputs as they are needed. Each is saved as it arrives, and a case goes on once it is whole.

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

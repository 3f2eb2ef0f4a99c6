"""The session: the store, the budget and the calls that a plan is carried out with. Every verb opens one."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from msgspec import structs

from shinpan.analysis.analyse import analyse
from shinpan.analysis.since_last_run import edits_between, since_last_run
from shinpan.calls import Failure, Reply, Request
from shinpan.cases import Case
from shinpan.errors import StoreError
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.calls import Calls, open_calls
from shinpan.execution.scheduler import Executor
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.providers.secrets import masked_value, secrets_in_environment
from shinpan.reports.terminal import progress_bars
from shinpan.result import ComparedRuns, Controls, Result
from shinpan.run_record import RunFacts, RunOrigin, RunRecord, SystemVersion, own_systems
from shinpan.runner.controls import CONTROLS, ControlRound, Tested
from shinpan.runner.forecast import DryRun, Questions, forecast
from shinpan.runner.function_ids import keeping_function_ids, with_function_ids
from shinpan.runner.outputs import StoredOutputs
from shinpan.runner.plan import Plan, existing_store
from shinpan.runner.questions import Progress, Tag, Value, ask_each, ask_one
from shinpan.runner.rounds import Judged, Rounds, open_rounds
from shinpan.runner.saved_runs import previous_system
from shinpan.store import Store, save_run, save_ties
from shinpan.suite.models import Judge
from shinpan.suite.schema import Rules
from shinpan.text import Text


@dataclass(frozen=True)
class CommandLine:
    """Says that the command line started a run, where Ctrl-C gives an invalid result with the rows so far."""

    arguments: str | None = None  # that name the suite and its store in the commands that reports suggest


# No repr, for the same reason as a plan has none.
@dataclass(frozen=True, repr=False)
class Session:
    plan: Plan
    calls: Calls
    _with_ids: tuple[Judge, ...]  # the judges and the teacher, with the functions among them told apart
    progress: bool = False
    command_line: CommandLine | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        plan: Plan,
        *,
        progress: bool = False,
        command_line: CommandLine | None = None,
        budget: BudgetTracker | None = None,
        executor: Executor | None = None,
        local: bool = False,
        fresh: bool = False,
    ) -> AsyncIterator[Self]:
        """Open the plan's store, and get ready to call its models.

        Args:
            budget: An earlier session's, where one budget covers both.
            executor: In place of the one that the plan names.
            local: Make the calls on this machine, whichever executor the plan names.
            fresh: Neither read judges' replies from the store, nor write them to it.
        """
        execution = plan.execution.changed(executor="local") if local else plan.execution
        with (
            Store(plan.store) as store,
            keeping_function_ids(plan.judges_and_teacher, store, fresh=fresh) as judges,
        ):
            async with open_calls(
                execution,
                (*judges, *plan.live_models),
                store,
                executor=executor or cls._own_executor(plan),
                fresh=fresh,
                budget=budget,
                outputs=_stored_outputs(plan, store),
            ) as calls:
                yield cls(plan, calls, judges, progress, command_line)

    @classmethod
    @contextmanager
    def preview(cls, plan: Plan) -> Iterator[Self]:
        """Open a session that only reads the store. It calls nothing, and leaves no store behind."""
        with existing_store(plan.store) as store:
            calls = Calls(None, store, BudgetTracker(plan.execution), outputs=_stored_outputs(plan, store))
            yield cls(plan, calls, with_function_ids(plan.judges_and_teacher, store))

    @property
    def store(self) -> Store:
        return self.calls.store

    @property
    def budget(self) -> BudgetTracker:
        return self.calls.budget

    @property
    def judges(self) -> tuple[Judge, ...]:
        return self._judges_of(self.plan)

    @property
    def teacher(self) -> Judge:
        assert self.plan.teacher
        return self._with_ids[-1]

    async def judge(self, plan: Plan | None = None) -> Judged:
        """Run the systems and the judges, and return the judgments.

        `plan` is one that was derived from the session's own, such as that of an audit's probes.
        """
        return await self._run(plan or self.plan, Rounds.judge)

    async def make_outputs(self) -> Judged:
        """Run the systems, and ask no judge."""
        return await self._run(self.plan, Rounds.make_outputs)

    async def decide(self, judged: Judged) -> RunRecord:
        """Decide on the judgments. Before a pass, test any judge that has shown no skill."""
        plan = self.plan
        secrets = plan.live.secrets if plan.live else secrets_in_environment()
        # A case's own columns may hold a secret too, such as a token that its system was given.
        cases = [masked_value(case, secrets) for case in judged.cases]
        facts = structs.replace(judged.facts, controls=())
        record = analysed(plan.name, judged.table, plan.rules, facts, cases, judged.labels)
        if unproven := [each for each in record.result.judge_skill if each.shown_by is None]:
            wanted = (Tested(each.judge, each.kind, each.criterion) for each in unproven)
            try:
                controls = await self.test_judges(judged, wanted, {each.system for each in unproven})
                stopped = self.calls.stopped
            except asyncio.CancelledError:
                if not self.command_line:
                    raise
                controls, stopped = (), message("runs.interrupted")
            warnings = tuple(dict.fromkeys((*facts.warnings, *self.calls.warnings)))
            facts = structs.replace(
                facts, controls=controls, cut_short=stopped, usage=self.budget.usage, warnings=warnings
            )
            record = analysed(plan.name, judged.table, plan.rules, facts, cases, judged.labels)
        origin = RunOrigin(name=plan.run_name, arguments=(self.command_line or CommandLine()).arguments)
        return self._beside_saved_runs(replace(record, origin=origin, versions=self._versions()), secrets)

    async def test_judges(
        self, judged: Judged, wanted: Iterable[Tested], systems: Collection[str]
    ) -> tuple[Controls, ...]:
        """Return an outcome for each of `wanted`: from the store, or by spoiling the outputs of `systems`."""
        tests = list(dict.fromkeys(wanted))
        with self.progress_bars(CONTROLS * len({(each.kind, each.criterion) for each in tests})) as advance:
            return await ControlRound(self.plan, self.judges, self.calls, advance).run(tests, judged, systems)

    async def ask(self, judge: Judge, request: Request, read: Callable[[Reply], Value]) -> Value:
        """Return what `read` makes of the reply to one request. Raise an error if there is no usable one."""
        return await ask_one(self.calls, judge, request, read, self.plan.judging.reasks)

    async def ask_each(
        self,
        judge: Judge,
        requests: Iterable[tuple[Request, Tag]],
        read: Callable[[Tag, Reply], Value],
        on_answer: Callable[[], None] = lambda: None,
    ) -> list[tuple[Tag, Value | Failure]]:
        """Return each request's tag, with what `read` made of its reply or with a failure."""
        return await ask_each(self.calls, judge, requests, read, self.plan.judging.reasks, on_answer)

    def forecast(
        self, plans: Sequence[Plan] | None = None, questions: Questions = (), note: str | None = None
    ) -> DryRun:
        """Return what a run of the session's plan would spend, or else what judging `plans` would.

        `questions` would be asked beside that, and `note` goes before the forecast's own notes.
        """
        return forecast(self.plan, self.judges, self.calls, plans, questions, note)

    def save(self, record: RunRecord) -> RunRecord:
        """Save a run, and return it with its number."""
        try:
            return save_run(self.store, record, self.plan.place)
        except StoreError:
            # A store that failed while judging has already made the result invalid, with its reason.
            if not record.facts.cut_short:
                raise
            return record

    def progress_bars(self, total: int) -> AbstractContextManager[Progress]:
        return progress_bars(total, shown=self.progress)

    def _versions(self) -> dict[str, SystemVersion]:
        live, versions = self.plan.live, dict(self.plan.saved_versions)
        if live:
            from shinpan.systems.versions import as_kept

            own = (each for each in live.systems if each.name in live.versions)
            versions |= {each.name: as_kept(live.versions[each.name], each, live.secrets) for each in own}
        return versions

    def _beside_saved_runs(self, record: RunRecord, secrets: Collection[str]) -> RunRecord:
        """Say which saved runs were compared or, for a lone system, what has changed since its last run."""
        result, own, versions = record.result, own_systems(record.result), record.versions
        if runs := self.plan.compared_runs:
            old, new = versions.get(runs.baseline.called), versions.get(own[0]) if len(own) == 1 else None
            runs = structs.replace(runs, edits=masked_value(edits_between(old, new), secrets))
            return replace(record, result=_with_compared_runs(result, runs))
        is_alone = len(own) == 1 and result.baseline is None and result.decision != "invalid"
        if is_alone and (last := previous_system(self.store, record.name, self.plan.place, own[0])):
            since = masked_value(since_last_run(last.record, last.system, record, own[0]), secrets)
            return replace(record, result=structs.replace(result, since_last_run=since))
        return record

    @classmethod
    def _own_executor(cls, plan: Plan) -> Executor | None:
        """A session on the AWS stack brings its own. With None, the plan's settings choose."""
        return None

    def _judges_of(self, plan: Plan) -> tuple[Judge, ...]:
        by_name = {judge.name: judge for judge in self._with_ids}
        return tuple(by_name[judge.name] for judge in plan.judges)

    async def _run(self, plan: Plan, work: Callable[[Rounds], Awaitable[None]]) -> Judged:
        if plan.label_ties is not None:
            save_ties(self.store, plan.name, plan.label_ties)
        with self.progress_bars(len(plan.cases)) as advance:
            async with open_rounds(plan, self._judges_of(plan), self.calls, advance) as rounds:
                try:
                    await work(rounds)
                except asyncio.CancelledError:
                    if not self.command_line:
                        raise
                    rounds.interrupted = message("runs.interrupted")
        return rounds.judged()


def analysed(
    name: str,
    table: Judgments,
    rules: Rules,
    facts: RunFacts,
    cases: Sequence[Case],
    labels: Judgments | None,
) -> RunRecord:
    """Analyse judgments, and return the record of their run."""
    analysis = analyse(table, rules, facts, labels)
    return RunRecord(
        name=name,
        rules=rules,
        facts=facts,
        result=analysis.result,
        judgments=table,
        by_case=analysis.by_case,
        cases=tuple(cases),
        labels=labels,
    )


def cut_short(record: RunRecord, reason: Text) -> RunRecord:
    """Return the same judgments as a run that did not finish."""
    facts = structs.replace(record.facts, cut_short=reason)
    return analysed_again(record, facts=facts)


def analysed_again(record: RunRecord, **changes: Any) -> RunRecord:
    """Analyse a run's judgments with other `facts`, `rules` or `labels`. What it was compared with stays."""
    record = replace(record, **changes)
    analysis, result = analyse(record.judgments, record.rules, record.facts, record.labels), record.result
    kept = {name: getattr(result, name) for name in ("since_last_run", "failure_kinds")}
    again = _with_compared_runs(structs.replace(analysis.result, **kept), result.compared_runs)
    return replace(record, result=again, by_case=analysis.by_case)


def _with_compared_runs(result: Result, runs: ComparedRuns | None) -> Result:
    left_out = "latency" if runs and runs.timed_apart else None
    ratios = tuple(each for each in result.measure_comparisons if each.measure != left_out)
    return structs.replace(result, compared_runs=runs, measure_comparisons=ratios)


def _stored_outputs(plan: Plan, store: Store) -> dict[str, StoredOutputs]:
    return {each.name: StoredOutputs(each, plan.live, store) for each in plan.live_systems if plan.live}

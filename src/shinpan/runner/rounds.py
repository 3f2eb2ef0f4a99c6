"""The rounds of a run: panels side by side, cascades stage by stage, and early stopping."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import msgspec
import polars as pl

from shinpan.analysis import early_stop
from shinpan.analysis.cascade import fit_threshold, in_doubt, stages_of
from shinpan.calls import SYSTEM_FAILED
from shinpan.cases import Case, Output
from shinpan.conversations import STEPS, TOOL_CALLS
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.calls import Calls, open_calls
from shinpan.execution.scheduler import Executor
from shinpan.judgments import LEARNED, MEASURE, MEASURE_SIDES, Judgment, Judgments, judgments_table
from shinpan.messages import message
from shinpan.methods.checks import awaits_function, function_arguments, with_error, with_returned
from shinpan.methods.registry import computed_judgments
from shinpan.methods.spec import JudgingSettings, Method
from shinpan.providers.secrets import masked_text, secrets_in_environment
from shinpan.reports.terminal import progress_bars
from shinpan.run_record import RunFacts
from shinpan.runner.outputs import OutputMaker, open_maker, with_all_outputs
from shinpan.runner.plan import Plan, facts_of
from shinpan.runner.planning import try_own_prompts, vet_outputs
from shinpan.runner.questions import (
    Progress,
    failure_rows,
    judge_cases,
    keeping_function_ids,
    prepared_methods,
)
from shinpan.store import Store
from shinpan.suite.schema import Cascade
from shinpan.systems.answers import SystemFailed
from shinpan.systems.processes import Call

# The rows that need no judge, with `python` checks run on them. No result is kept between runs.


@dataclass(frozen=True)
class Checker:
    functions: Mapping[str, Call]  # by criterion
    secrets: frozenset[str] = field(default_factory=lambda: frozenset(secrets_in_environment()), repr=False)
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def rows(self, settings: JudgingSettings, case: Case) -> list[Judgment]:
        trials = {trial.trial: trial for trial in case.each_trial()}
        return [
            await self._run(row, trials[row.trial], settings) if awaits_function(row) else row
            for row in computed_judgments(settings, case)
        ]

    async def _run(self, row: Judgment, case: Case, settings: JudgingSettings) -> Judgment:
        system = row.system or ""
        output = case.outputs[system]
        true = msgspec.structs.replace(case, outputs={system: output.unmasked or output})
        arguments = msgspec.json.encode(function_arguments(true, system))
        try:
            async with self.one_at_a_time:
                row = with_returned(
                    row, (await self.functions[row.criterion](arguments)).value, settings.language
                )
        except SystemFailed as error:
            row = with_error(row, str(error))
        if output.masked:  # what the function says may quote a part of the secret
            hidden = message("checks.masked.no_reason")[settings.language]
            return (
                with_error(row, hidden)
                if row.score is None
                else msgspec.structs.replace(row, reason=row.reason and hidden)
            )
        said = {
            name: masked_text(text, self.secrets)
            for name in ("reason", "details")
            if (text := getattr(row, name))
        }
        return msgspec.structs.replace(row, **said)


@asynccontextmanager
async def open_checker(plan: Plan) -> AsyncIterator[Checker]:
    """The functions are started here, so that one that cannot be imported is refused before any call."""
    async with AsyncExitStack() as stack:
        used = (each.name for each in plan.judging.criteria if each.name in plan.check_functions)
        yield Checker(
            {name: await stack.enter_async_context(plan.check_functions[name].start()) for name in used}
        )


# Outputs' measures, as further columns of the judgments table.

_KEY = {"id": pl.String, "trial": pl.Int64, "system": pl.String}


def with_measure_columns(table: Judgments, cases: Sequence[Case]) -> Judgments:
    agents = {
        system
        for case in cases
        for trial in case.trials
        for system, output in trial.outputs.items()
        if output.turns
    }

    def measures_of(system: str, output: Output) -> Mapping[str, float]:
        """Where an agent answers in plain text, that is one step."""
        return ({STEPS: 1.0, TOOL_CALLS: 0.0} if system in agents else {}) | dict(output.measures or {})

    rows = [
        {"id": case.id, "trial": trial.trial, "system": system}
        | {MEASURE + name: value for name, value in measures_of(system, output).items()}
        for case in cases
        if agents or case.further_trials or any(output.measures for output in case.outputs.values())
        for trial in case.each_trial(complete=True)
        for system, output in trial.outputs.items()
        if output.measures or system in agents
    ]
    rows += [
        {"id": case.id, "trial": trial.trial, "system": system, MEASURE + "latency": fault.seconds}
        for case in cases
        for trial in case.each_trial(complete=True)
        for system, fault in (trial.faults or {}).items()
        if fault.cause == SYSTEM_FAILED and fault.seconds is not None
    ]
    names = sorted({name for row in rows for name in row} - _KEY.keys())
    if not names:
        return table
    measures = pl.DataFrame(rows, schema=_KEY | dict.fromkeys(names, pl.Float64))
    for system, side in MEASURE_SIDES.items():
        if table[system].count():
            theirs = measures.rename({"system": system} | {name: name + side for name in names})
            table = table.join(
                theirs, on=["id", "trial", system], how="left", nulls_equal=True, maintain_order="left"
            )
    return table


# Judging a plan's cases: panels side by side, cascades stage by stage, early stopping look by look.


@asynccontextmanager
async def open_judges(
    plan: Plan,
    store: Store,
    *,
    fresh: bool = False,
    executor: Executor | None = None,
    budget: BudgetTracker | None = None,
) -> AsyncIterator[tuple[Plan, Calls]]:
    """The plan with its function judges told apart, and the calls, under one budget, for all of its work."""
    async with (
        keeping_function_ids(plan.judges, store, fresh=fresh) as judges,
        open_calls(
            plan.execution,
            (*judges, *plan.models_to_run),
            store,
            executor=executor,
            fresh=fresh,
            budget=budget,
        ) as calls,
    ):
        yield replace(plan, judges=judges), calls


async def judge_plan(plan: Plan, calls: Calls, *, progress: bool = False) -> tuple[Judgments, RunFacts]:
    return (await run_rounds(plan, calls, progress=progress))[1:]


async def run_rounds(
    plan: Plan, calls: Calls, *, progress: bool = False, survive_interrupt: bool = False
) -> tuple[Plan, Judgments, RunFacts]:
    """Also the plan with its outputs made. With `survive_interrupt`, Ctrl-C gives the rows so far."""
    interrupted, commit = None, plan.making and plan.making.commit
    with progress_bars(len(plan.cases), shown=progress) as advance:
        async with open_checker(plan) as checker, open_maker(plan, calls, advance) as maker:
            rounds = _Rounds(plan, calls, advance, maker, checker)
            try:
                await (rounds.judge_until_decided() if plan.rules.stop_early else rounds.judge_all())
            except asyncio.CancelledError:
                if not survive_interrupt:
                    raise
                interrupted = message("runs.interrupted")
    plan = rounds.plan_as_made()
    problem, warnings = vet_outputs(plan.judging, list(maker.made.values())) if maker else (None, [])
    facts = facts_of(plan)
    if commit and facts.identical:
        warnings.append(message("runs.same_at_the_ref", commit=commit[:12]))
    facts = msgspec.structs.replace(
        facts,
        cut_short=interrupted or calls.stopped or (None if maker and maker.broken else problem),
        broken=maker.broken if maker else (),
        warnings=(*plan.warnings, *warnings, *calls.warnings),
        usage=msgspec.structs.replace(calls.usage, system_cached=maker.cached if maker else 0),
    )
    return plan, rounds.table(), facts


def _sort_key(row: Judgment) -> tuple[str | int, ...]:
    subject = (row.id, row.judge or "", row.kind, row.criterion, row.system or "", row.system_b or "")
    return (*subject, row.trial or 0, row.repeat, row.order or "", row.rotation or 0)


@dataclass
class _Rounds:
    """The rounds of one run, and the rows that they have given so far."""

    plan: Plan
    calls: Calls
    progress: Progress
    maker: OutputMaker | None
    checker: Checker
    rows: list[Judgment] = field(default_factory=list)
    methods: dict[object, list[Method]] = field(default_factory=dict)  # by judge and systems
    dropped: early_stop.Dropped = field(default_factory=dict)

    def table(self) -> Judgments:
        """In a fixed order, whatever order the replies came in."""
        self.rows.sort(key=_sort_key)  # sorting the table would copy all its text
        return with_measure_columns(judgments_table(self.rows), self._as_made(self.plan.cases))

    def plan_as_made(self) -> Plan:
        is_whole = self.maker is None or len(self.maker.made) == len(self.plan.cases)
        cases = tuple(self._as_made(self.plan.cases))
        return replace(self.plan, cases=cases, making=None if is_whole else self.plan.making)

    async def judge_all(self) -> None:
        if self.maker and self.plan.labels_of:
            self.plan = await with_all_outputs(self.plan, self.maker)
        await self._judge(self.plan.cases)

    async def judge_until_decided(self) -> None:
        by_unit, facts = defaultdict(list), facts_of(self.plan)
        for case in self.plan.cases:
            by_unit[case.group or case.id].append(case)
        for units in early_stop.stages(by_unit, self.plan.rules):
            await self._judge([case for unit in units for case in by_unit.pop(unit)])
            if self._is_stopped or not by_unit:
                return None
            outcome = early_stop.decide_look(self.table(), self.plan.rules, facts, self.dropped)
            if outcome.dropped != self.dropped:
                self._drop(outcome.dropped)
            if stop := outcome.stop:
                return await self._finish_rules(stop, [case for cases in by_unit.values() for case in cases])
        return None

    def _drop(self, dropped: early_stop.Dropped) -> None:
        """A rule is about every case, so under one a dropped system is still run and checked."""
        self.dropped = dropped
        if self.maker and not self._has_rules:
            self.maker.drop(dropped)

    @cached_property
    def _has_rules(self) -> bool:
        gate, criteria = self.plan.rules.gate, self.plan.rules.criteria
        return any(case.must_pass for case in self.plan.cases) or any(
            each.max_failures is not None or gate.min.get(each.name) == each.scale[not each.lower_is_better]
            for each in criteria
        )

    def _remaining(self, cases: Sequence[Case]) -> tuple[JudgingSettings, Sequence[Case]]:
        """Without the systems that were dropped."""
        systems = tuple(system for system in self.plan.judging.systems if system not in self.dropped)
        kept = [case.of_systems(systems) for case in cases] if self.dropped else cases
        return replace(self.plan.judging, systems=systems), kept

    async def _finish_rules(self, stop: early_stop.Stop, cases: Sequence[Case]) -> None:
        """A rule is about every one of its cases. After a fail, they are checked only where that is free."""
        if stop.passes and stop.must_pass:
            await self._judge([case for case in cases if case.must_pass])
            cases = [case for case in cases if not case.must_pass]
        criteria = tuple(each for each in self.plan.judging.criteria if each.name in stop.checks)
        check = partial(self._check, replace(self.plan.judging, criteria=criteria, metrics=()))
        if criteria and not self.maker:
            await check(cases)
        elif criteria and self.maker and stop.passes and not self._is_stopped:
            await self.maker.make(cases, check)

    async def _check(self, settings: JudgingSettings, cases: Sequence[Case]) -> None:
        for case in cases:
            self.rows += await self.checker.rows(settings, case)

    @property
    def _is_stopped(self) -> bool:
        return bool(self.calls.stopped or (self.maker and self.maker.broken))

    def _as_made(self, cases: Sequence[Case]) -> Sequence[Case]:
        return [self.maker.made.get(case.id, case) for case in cases] if self.maker else cases

    async def _judge(self, cases: Sequence[Case]) -> None:
        """The first stage of a cascade, or all the judges, take each case as soon as its outputs are made."""
        rules, names = self.plan.rules, [judge.name for judge in self.plan.judges]
        is_fitted = rules.cascade and rules.cascade.target_agreement is not None
        first = () if is_fitted and self.plan.labels is not None else stages_of(rules, names)[0]

        async def begin(batch: Sequence[Case]) -> None:
            if self.maker:
                try_own_prompts(self.plan, batch)
            await self._check(*((self.plan.judging, batch) if self._has_rules else self._remaining(batch)))
            await self._ask(first, batch)

        await (self.maker.make(cases, begin) if self.maker and self.plan.making else begin(cases))
        if self.maker and self.maker.broken:
            self.rows += failure_rows(self.plan, list(self.maker.made.values()), self.calls.store)
        elif rules.cascade:
            await self._follow_cascade(self._as_made(cases), rules.cascade, asked=first)

    async def _follow_cascade(self, cases: Sequence[Case], cascade: Cascade, asked: Sequence[str]) -> None:
        rules, labels, names = self.plan.rules, self.plan.labels, [judge.name for judge in self.plan.judges]
        threshold = cascade.threshold
        if cascade.target_agreement is not None and labels is not None:
            # The fit needs every stage's answer to the labelled cases.
            labels = labels.filter(~LEARNED)
            labelled = set(labels["id"])
            await self._ask(names, [case for case in cases if case.id in labelled])
            threshold = fit_threshold(self.table(), rules, labels)
            cases = [case for case in cases if case.id not in labelled]
        *earlier, last = stages_of(rules, names)
        for stage in earlier:
            await self._ask(() if stage == asked else stage, cases)
            doubtful = in_doubt(self.table(), rules, stage, threshold)
            cases = [case for case in cases if case.id in doubtful]
        await self._ask(last, cases)

    async def _ask(self, names: Sequence[str], cases: Sequence[Case]) -> None:
        marked = [case for case in cases if case.must_pass and self.dropped]
        if marked:
            await self._ask_about(names, self.plan.judging, marked)
        await self._ask_about(
            names, *self._remaining([case for case in cases if not (marked and case.must_pass)])
        )

    async def _ask_about(
        self, names: Sequence[str], settings: JudgingSettings, cases: Sequence[Case]
    ) -> None:
        judges = {(judge.name, settings.systems): judge for judge in self.plan.judges if judge.name in names}
        for key, judge in judges.items():
            if key not in self.methods:
                self.methods[key] = await prepared_methods(settings, judge, self.calls)
        ask = partial(
            judge_cases, calls=self.calls, reasks=settings.reasks, rows=self.rows, progress=self.progress
        )
        await asyncio.gather(*(ask(judge, self.methods[key], cases) for key, judge in judges.items()))

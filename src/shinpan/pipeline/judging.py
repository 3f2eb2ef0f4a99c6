"""Judging a plan's cases: panels side by side, cascades stage by stage, early stopping look by look."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import msgspec
import numpy as np

from shinpan.analysis.cascade.routing import in_doubt
from shinpan.analysis.cascade.stages import stages_of
from shinpan.analysis.cascade.threshold import fit_threshold
from shinpan.analysis.gate import early_stop
from shinpan.cases import Case
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.calling import Calls, open_calls
from shinpan.execution.executors.protocol import Executor
from shinpan.judgments import Judgment, Judgments, judgments_table
from shinpan.messages import message
from shinpan.methods.registry import computed_judgments
from shinpan.methods.spec import Method
from shinpan.pipeline.function_judges.identity import keeping_function_ids
from shinpan.pipeline.one_judge import Progress, judge_cases, prepared_methods
from shinpan.pipeline.plan import Plan
from shinpan.reports.renderers.progress import progress_bars
from shinpan.run_record import RunFacts
from shinpan.stats.inference import effective_count
from shinpan.store.database import Store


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
        open_calls(plan.execution, judges, store, executor=executor, fresh=fresh, budget=budget) as calls,
    ):
        yield replace(plan, judges=judges), calls


async def judge_plan(
    plan: Plan, calls: Calls, *, progress: bool = False, survive_interrupt: bool = False
) -> tuple[Judgments, RunFacts]:
    """With `survive_interrupt`, Ctrl-C gives the rows so far, cut short."""
    facts, interrupted = _facts_of(plan), None
    with progress_bars(len(plan.cases), shown=progress) as advance:
        rounds = _Rounds(plan, calls, advance)
        try:
            await (rounds.judge_until_decided(facts) if plan.rules.stop_early else rounds.judge(plan.cases))
        except asyncio.CancelledError:
            if not survive_interrupt:
                raise
            interrupted = message("runs.interrupted")
    return rounds.table(), msgspec.structs.replace(
        facts,
        cut_short=interrupted or calls.stopped,
        warnings=plan.warnings + calls.warnings,
        usage=calls.usage,
    )


def _facts_of(plan: Plan) -> RunFacts:
    cases, baseline = plan.cases, plan.rules.baseline
    identical = [
        system
        for system in sorted(plan.judging.systems)
        if baseline not in (None, system)
        and all(case.as_judged(system) == case.as_judged(baseline or "") for case in cases)
    ]
    sizes = np.array(sorted(Counter(case.group or case.id for case in cases).values()), dtype=np.float64)
    return RunFacts(
        total_cases=len(cases),
        total_units=len(sizes),
        effective_units=effective_count(sizes) if cases else None,
        identical=tuple(identical),
        labelled=plan.labels is not None,
        left_out=plan.left_out,
    )


def _sort_key(row: Judgment) -> tuple[str | int, ...]:
    subject = (row.id, row.judge or "", row.kind, row.criterion, row.system or "", row.system_b or "")
    return (*subject, row.repeat, row.order or "", row.rotation or 0)


@dataclass
class _Rounds:
    """The rounds of one run, and the rows that they have given so far."""

    plan: Plan
    calls: Calls
    progress: Progress
    rows: list[Judgment] = field(default_factory=list)
    methods: dict[str, list[Method]] = field(default_factory=dict)  # by judge

    def table(self) -> Judgments:
        """In a fixed order, whatever order the replies came in."""
        self.rows.sort(key=_sort_key)  # sorting the table would copy all its text
        return judgments_table(self.rows)

    async def judge_until_decided(self, facts: RunFacts) -> None:
        by_unit = defaultdict(list)
        for case in self.plan.cases:
            by_unit[case.group or case.id].append(case)
        for units in early_stop.stages(by_unit, self.plan.rules):
            await self.judge([case for unit in units for case in by_unit[unit]])
            if self.calls.stopped or early_stop.is_decided(self.table(), self.plan.rules, facts):
                return

    async def judge(self, cases: Sequence[Case]) -> None:
        rules, labels, names = self.plan.rules, self.plan.labels, [judge.name for judge in self.plan.judges]
        self.rows += (row for case in cases for row in computed_judgments(self.plan.judging, case))
        if rules.cascade is None:
            return await self._ask(names, cases)
        threshold = rules.cascade.threshold
        if rules.cascade.target_agreement is not None and labels is not None:
            # The fit needs every stage's answer to the labelled cases.
            labelled = set(labels["id"])
            await self._ask(names, [case for case in cases if case.id in labelled])
            threshold = fit_threshold(self.table(), rules, labels)
            cases = [case for case in cases if case.id not in labelled]
        *earlier, last = stages_of(rules, names)
        for stage in earlier:
            await self._ask(stage, cases)
            doubtful = in_doubt(self.table(), rules, stage, threshold)
            cases = [case for case in cases if case.id in doubtful]
        return await self._ask(last, cases)

    async def _ask(self, names: Sequence[str], cases: Sequence[Case]) -> None:
        settings, judges = self.plan.judging, [judge for judge in self.plan.judges if judge.name in names]
        for judge in judges:
            if judge.name not in self.methods:
                self.methods[judge.name] = await prepared_methods(settings, judge, self.calls)
        ask = partial(
            judge_cases, calls=self.calls, reasks=settings.reasks, rows=self.rows, progress=self.progress
        )
        await asyncio.gather(*(ask(judge, self.methods[judge.name], cases) for judge in judges))

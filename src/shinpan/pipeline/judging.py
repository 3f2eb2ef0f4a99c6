"""Judging a whole suite: panels side by side, cascades stage by stage, early stopping look by look."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from msgspec.structs import replace

from shinpan.analysis.cascade.routing import in_doubt
from shinpan.analysis.cascade.stages import stages_of
from shinpan.analysis.cascade.threshold import fit_threshold
from shinpan.analysis.gate import early_stop
from shinpan.cases import Case
from shinpan.execution.answers import Calls
from shinpan.execution.executor import Executor
from shinpan.execution.session import open_calls
from shinpan.judgments import Judgment, judgments_table
from shinpan.methods.registry import offline_judgments, with_systems
from shinpan.methods.spec import Method
from shinpan.pipeline.function_judges.identity import keeping_function_ids
from shinpan.pipeline.one_judge import Progress, brief, examine
from shinpan.run_record import RunFacts
from shinpan.stats.inference import effective_count
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.text import Text

_INTERRUPTED = Text(
    "The run was interrupted. What was judged is saved: rerun to go on from here.",
    "実行が中断されました。評価済みの分は保存されています。再実行すると続きから評価します。",
)


async def judge_suite(
    suite: Suite,
    cases: Sequence[Case],
    *,
    store: Store,
    labels: pl.DataFrame | None = None,
    fresh: bool = False,
    progress: Progress | None = None,
    executor: Executor | None = None,
    survive_interrupt: bool = False,
) -> tuple[pl.DataFrame, RunFacts]:
    """The judgments table of `cases`. With `survive_interrupt`, Ctrl-C gives the rows so far, cut short."""
    suite = with_systems(suite, cases)
    facts = _facts_of(suite, cases)
    interrupted = None
    async with (
        keeping_function_ids(suite, store, fresh=fresh) as suite,
        open_calls(suite, store, executor=executor, fresh=fresh) as calls,
    ):
        bench = _Bench(suite, calls, labels, progress or (lambda judge, cases: None))
        try:
            await (bench.judge_until_decided(cases, facts) if suite.stop_early else bench.judge(cases))
        except asyncio.CancelledError:
            if not survive_interrupt:
                raise
            interrupted = _INTERRUPTED
    cut_short = interrupted or calls.stopped
    return bench.table(), replace(facts, cut_short=cut_short, warnings=calls.warnings, usage=calls.usage)


def _facts_of(suite: Suite, cases: Sequence[Case]) -> RunFacts:
    candidates = sorted({system for case in cases for system in case.outputs} - {suite.baseline})
    identical = [
        system
        for system in candidates
        if suite.baseline and all(_same_to_a_judge(case, system, suite.baseline) for case in cases)
    ]
    sizes = np.array(sorted(Counter(case.group or case.id for case in cases).values()), dtype=np.float64)
    return RunFacts(
        total_cases=len(cases),
        total_units=len(sizes),
        effective_units=effective_count(sizes) if cases else None,
        identical=tuple(identical),
    )


def _same_to_a_judge(case: Case, one: str, other: str) -> bool:
    return case.text_of(one) == case.text_of(other) and case.context_of(one) == case.context_of(other)


def _place(row: Judgment) -> tuple[str | int, ...]:
    subject = (row.id, row.judge or "", row.kind, row.criterion, row.system or "", row.system_b or "")
    return (*subject, row.repeat, row.order or "", row.rotation or 0)


@dataclass
class _Bench:
    """The suite's judges, and the rows they have given so far."""

    suite: Suite
    calls: Calls
    labels: pl.DataFrame | None
    progress: Progress
    rows: list[Judgment] = field(default_factory=list)
    methods: dict[str, list[Method]] = field(default_factory=dict)

    def table(self) -> pl.DataFrame:
        """In a fixed order, whatever order the replies came in."""
        self.rows.sort(key=_place)  # sorting the table would copy all its text
        return judgments_table(self.rows)

    async def judge_until_decided(self, cases: Sequence[Case], facts: RunFacts) -> None:
        by_unit = defaultdict(list)
        for case in cases:
            by_unit[case.group or case.id].append(case)
        for units in early_stop.stages(by_unit, self.suite):
            await self.judge([case for unit in units for case in by_unit[unit]])
            if self.calls.stopped or early_stop.is_decided(self.table(), self.suite, facts):
                return

    async def judge(self, cases: Sequence[Case]) -> None:
        self.rows += (row for case in cases for row in offline_judgments(self.suite, case))
        names = [judge.name for judge in self.suite.judges]
        if self.suite.cascade is None:
            return await self._ask(names, cases)
        threshold = self.suite.cascade.threshold
        if self.suite.cascade.target_agreement is not None and self.labels is not None:
            # The fit needs every stage's answer to the labelled cases.
            labelled = set(self.labels["id"])
            await self._ask(names, [case for case in cases if case.id in labelled])
            threshold = fit_threshold(self.table(), self.suite, self.labels)
            cases = [case for case in cases if case.id not in labelled]
        *earlier, last = stages_of(self.suite, names)
        for stage in earlier:
            await self._ask(stage, cases)
            doubtful = in_doubt(self.table(), self.suite, stage, threshold)
            cases = [case for case in cases if case.id in doubtful]
        return await self._ask(last, cases)

    async def _ask(self, names: Sequence[str], cases: Sequence[Case]) -> None:
        judges = [judge for judge in self.suite.judges if judge.name in names]
        for judge in judges:
            if judge.name not in self.methods:
                self.methods[judge.name] = await brief(self.suite, judge, self.calls)
        await asyncio.gather(
            *(
                examine(
                    judge,
                    self.methods[judge.name],
                    cases,
                    calls=self.calls,
                    reasks=self.suite.reasks,
                    rows=self.rows,
                    progress=self.progress,
                )
                for judge in judges
            )
        )

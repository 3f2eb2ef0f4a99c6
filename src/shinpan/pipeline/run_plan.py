"""From a plan to the record of its run: judged, analysed and decided."""

from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.analysis.analyse import analyse
from shinpan.cases import Case
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.executors.protocol import Executor
from shinpan.judgments import Judgments
from shinpan.pipeline.judging import open_judges, run_rounds
from shinpan.pipeline.plan import Plan
from shinpan.run_record import RunFacts, RunRecord
from shinpan.store.database import Store
from shinpan.suite.rules import Rules
from shinpan.text import Text


async def run_plan(
    plan: Plan,
    store: Store,
    executor: Executor | None = None,
    *,
    progress: bool = False,
    survive_interrupt: bool = False,
    budget: BudgetTracker | None = None,
) -> RunRecord:
    async with open_judges(plan, store, executor=executor, budget=budget) as (plan, calls):
        plan, table, facts = await run_rounds(
            plan, calls, progress=progress, survive_interrupt=survive_interrupt
        )
    del calls  # it remembers every request, and the analysis needs the room
    return analysed(plan.name, table, plan.rules, facts, plan.cases, plan.labels)


def analysed(
    name: str,
    table: Judgments,
    rules: Rules,
    facts: RunFacts,
    cases: Sequence[Case],
    labels: Judgments | None,
) -> RunRecord:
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
    """The same judgments, as a run that did not finish."""
    facts = replace(record.facts, cut_short=reason)
    return analysed(record.name, record.judgments, record.rules, facts, record.cases, record.labels)

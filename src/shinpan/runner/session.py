"""From a plan to the record of its run: judged, analysed and decided."""

import asyncio
import dataclasses
from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.analysis.analyse import analyse
from shinpan.cases import Case
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.calls import Calls
from shinpan.execution.scheduler import Executor
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.providers.secrets import masked_value, secrets_in_environment
from shinpan.run_record import RunFacts, RunRecord
from shinpan.runner.controls import Tested, run_controls
from shinpan.runner.plan import Plan
from shinpan.runner.rounds import open_judges, run_rounds
from shinpan.store import Store
from shinpan.suite.schema import Rules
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
    secrets = plan.making.secrets if plan.making else secrets_in_environment()
    async with open_judges(plan, store, executor=executor, budget=budget) as (plan, calls):
        plan, table, facts = await run_rounds(
            plan, calls, progress=progress, survive_interrupt=survive_interrupt
        )
        # A case's own columns may hold a secret too, such as a token that its system was given.
        cases = [masked_value(case, secrets) for case in plan.cases]
        record = analysed(plan.name, table, plan.rules, replace(facts, controls=()), cases, plan.labels)
        try:
            return await _with_controls(record, plan, calls, progress)
        except asyncio.CancelledError:
            if not survive_interrupt:
                raise
            record = dataclasses.replace(record, facts=_with_spending(record.facts, calls))
            return cut_short(record, message("runs.interrupted"))


async def _with_controls(record: RunRecord, plan: Plan, calls: Calls, progress: bool) -> RunRecord:
    """Test the judges that a pass would rest on and that have shown no skill, and decide again."""
    lacking = [each for each in record.result.judge_skill if each.shown_by is None]
    if not lacking:
        return record
    wanted = (Tested(each.judge, each.kind, each.criterion) for each in lacking)
    systems = {each.system for each in lacking}
    controls = await run_controls(plan, record.judgments, wanted, systems, calls, progress=progress)
    facts = replace(_with_spending(record.facts, calls), controls=controls, cut_short=calls.stopped)
    return analysed(record.name, record.judgments, record.rules, facts, record.cases, record.labels)


def _with_spending(facts: RunFacts, calls: Calls) -> RunFacts:
    usage = replace(calls.usage, system_cached=facts.usage.system_cached)
    return replace(facts, usage=usage, warnings=tuple(dict.fromkeys((*facts.warnings, *calls.warnings))))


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

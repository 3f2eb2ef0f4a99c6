"""Gathering what an audit goes on: from recorded judgments, or by asking a plan's judges."""

import math
from collections.abc import Mapping, Sequence

import polars as pl

from shinpan.analysis.audit.audit_input import AuditInput
from shinpan.audit_result import ProbeName
from shinpan.errors import InputError, choices_hint
from shinpan.execution.budget import BudgetTracker
from shinpan.judgments import BY_A_MODEL, Judgments, judgments_table
from shinpan.pipeline.judging import judge_plan, open_judges
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.probes.probe_cases import over_equal_words, probe_plan
from shinpan.pipeline.recorded_judgments import RecordedRun
from shinpan.run_record import RunFacts
from shinpan.store.database import Store

UNNAMED_JUDGE = "judge"


def recorded_input(
    run: RecordedRun,
    limit: int | None = None,
    task: str | None = None,
    prices: Mapping[str, float] | None = None,
) -> AuditInput:
    table = run.table.with_columns(judge=pl.when(BY_A_MODEL).then(pl.col("judge").fill_null(UNNAMED_JUDGE)))
    table = _priced(table, prices) if prices else table
    if task is not None:
        if task not in table:
            raise InputError(
                f"--task: no column is called '{task}'. {choices_hint(task, table.columns[::-1])}"
            )
        table = table.with_columns(task=pl.col(task).cast(pl.String))
    first_cases = table["id"].unique(maintain_order=True)[:limit]
    return AuditInput(
        table=table.filter(pl.col("id").is_in(first_cases.implode())),
        rules=run.rules,
        facts=RunFacts(warnings=run.warnings),
        labels=judgments_table([]) if run.labels is None else run.labels,
        cases=run.cases,
    )


def _priced(table: Judgments, prices: Mapping[str, float]) -> Judgments:
    judges = table["judge"].drop_nulls().unique().sort().to_list()
    for judge, dollars in prices.items():
        if judge not in judges:
            raise InputError(f"--price: no judge is called '{judge}'. {choices_hint(judge, judges)}")
        if not 0 <= dollars < math.inf:
            raise InputError(f"--price: {judge} costs {dollars}. Give US dollars for one judgment.")
    price = pl.col("judge").replace_strict(prices, default=None, return_dtype=pl.Float64)
    return table.with_columns(cost=pl.coalesce(price, "cost"))


async def live_input(
    plan: Plan,
    store: Store,
    probes: Sequence[ProbeName] = (),
    *,
    fresh: bool = False,
    progress: bool = False,
    budget: BudgetTracker | None = None,
) -> AuditInput:
    """One budget covers the plan's own cases and the probes."""
    async with open_judges(plan, store, fresh=fresh, budget=budget) as (plan, calls):
        table, facts = await judge_plan(plan, calls, progress=progress)
        probed = judgments_table([])
        if probes and not facts.cut_short:
            probed, facts = await judge_plan(probe_plan(plan, probes), calls, progress=progress)
    return AuditInput(
        table=table,
        rules=plan.rules,
        facts=facts,
        labels=judgments_table([]) if plan.labels is None else plan.labels,
        cases=plan.cases,
        probed=over_equal_words(probed, plan.judging),
        judge_models={judge.name: judge.model for judge in plan.judges},
        system_models=plan.system_models,
    )

"""Gathering what an audit goes on: from recorded judgments, or by asking a suite's judges."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import msgspec
import polars as pl

from shinpan.analysis.audit.audit_input import AuditInput
from shinpan.audit_result import ProbeName
from shinpan.cases import Case
from shinpan.data.judgments import read_judgments, systems_in
from shinpan.data.labels import read_labels
from shinpan.data.staleness.basis import Today
from shinpan.errors import InputError, choices_hint
from shinpan.pipeline.judging import judge_suite
from shinpan.pipeline.probes.cases import after_spending, over_equal_words, probe_cases, probe_suite
from shinpan.pipeline.resolve.loading import load_rules
from shinpan.pipeline.resolve.planning import Job
from shinpan.reports.progress import progress_bars
from shinpan.run_record import RunFacts
from shinpan.store.database import Store
from shinpan.suite.keys import Suite

Counts = TypeVar("Counts", bound=msgspec.Struct)

UNNAMED_JUDGE = "judge"


def recorded_evidence(
    rows: Any,
    *,
    rules: Mapping[str, Any],
    labels: Any = None,
    cases: Any = None,
    where: Sequence[tuple[str, str]] = (),
    pair_by: str | None = None,
    task: str | None = None,
    limit: int | None = None,
    prices: Mapping[str, float] | None = None,
    **reading: Any,
) -> AuditInput:
    """`reading` goes to `read_judgments`, and `rules` go over those that an export carries."""
    recorded = read_judgments(rows, cases=cases, where=where, pair_by=pair_by, **reading)
    chosen = load_rules(recorded.exported.rules, rules)
    by_a_model = ~pl.col("method").is_in(["check", "metric"]).fill_null(False)
    table = recorded.table.with_columns(
        judge=pl.when(by_a_model).then(pl.col("judge").fill_null(UNNAMED_JUDGE))
    )
    table = _priced(table, prices) if prices else table
    if task is not None:
        if task not in table:
            raise InputError(
                f"--task: no column is called '{task}'. {choices_hint(task, table.columns[::-1])}"
            )
        table = table.with_columns(task=pl.col(task).cast(pl.String))
    evidence = AuditInput(table=table, rules=chosen, facts=RunFacts(warnings=recorded.warnings))
    if labels is not None:
        systems = systems_in(table, chosen.baseline)
        read = read_labels(
            labels,
            cases=recorded.cases,
            case_file=cases,
            where=where,
            pair_by=pair_by,
            systems=systems,
            judged=table,
            today=Today(seed=chosen.seed),
        )
        evidence = replace(
            evidence, labels=read.table, facts=RunFacts(warnings=recorded.warnings + read.warnings)
        )
    first_cases = table["id"].unique(maintain_order=True)[:limit]
    return replace(evidence, table=table.filter(pl.col("id").is_in(first_cases.implode())))


def _priced(table: pl.DataFrame, prices: Mapping[str, float]) -> pl.DataFrame:
    judges = table["judge"].drop_nulls().unique().sort().to_list()
    for judge, dollars in prices.items():
        if judge not in judges:
            raise InputError(f"--price: no judge is called '{judge}'. {choices_hint(judge, judges)}")
        if not 0 <= dollars < math.inf:
            raise InputError(f"--price: {judge} costs {dollars}. Give US dollars for one judgment.")
    price = pl.col("judge").replace_strict(prices, default=None, return_dtype=pl.Float64)
    return table.with_columns(cost=pl.coalesce(price, "cost"))


async def live_evidence(
    job: Job, store: Store, probes: Sequence[ProbeName], *, fresh: bool = False, progress: bool = False
) -> AuditInput:
    """One budget covers the suite's own cases and the probes."""
    suite = job.suite
    table, facts = await judge_more(suite, job.cases, RunFacts(warnings=job.warnings), store, fresh, progress)
    evidence = AuditInput(
        table=table,
        rules=suite.rules,
        facts=facts,
        judge_models={judge.name: judge.model for judge in suite.judges},
        system_models=suite.models,
    )
    if job.labels is not None:
        evidence = replace(evidence, labels=job.labels)
    if probes and not facts.cut_short:
        altered = probe_cases(suite, job.cases, probes)
        probed, facts = await judge_more(probe_suite(suite), altered, facts, store, fresh, progress)
        evidence = replace(evidence, probed=over_equal_words(probed, suite), facts=facts)
    return evidence


async def judge_more(
    suite: Suite, cases: Sequence[Case], so_far: RunFacts, store: Store, fresh: bool, progress: bool
) -> tuple[pl.DataFrame, RunFacts]:
    """Judge with what is left of the budget, and add this part's facts to those so far."""
    with progress_bars(len(cases), shown=progress) as advance:
        table, facts = await judge_suite(
            after_spending(suite, so_far.usage), cases, store=store, fresh=fresh, progress=advance
        )
    usage = added(so_far.usage, facts.usage) if so_far.usage.calls or so_far.usage.failed else facts.usage
    return table, RunFacts(cut_short=facts.cut_short, warnings=so_far.warnings + facts.warnings, usage=usage)


def added(first: Counts, second: Counts) -> Counts:
    """The sums of their numbers, where unknown plus anything is unknown. The rest is the first's."""
    sums = {
        name: None if None in (one, other) else one + other
        for name in first.__struct_fields__
        for one, other in [(getattr(first, name), getattr(second, name))]
        if isinstance(one, int | float | None)
    }
    return msgspec.structs.replace(first, **sums)

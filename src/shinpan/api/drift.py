"""`drift`: has the judge changed since an earlier run, or between two versions of it or of its prompt?"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from shinpan.analysis.audit.assemble import audit_judges
from shinpan.analysis.audit.audit_input import AuditInput
from shinpan.analysis.audit.drift import as_drift_check
from shinpan.api.audit import audited_suite, judge_names, saved
from shinpan.api.audit_evidence import judge_more, live_evidence, recorded_evidence
from shinpan.api.blocking import wait_for
from shinpan.audit_result import Audit
from shinpan.errors import InputError
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.resolve.loading import is_suite, load_suite
from shinpan.pipeline.resolve.planning import AnyPath, Job, checked_job, store_if_any, store_path
from shinpan.reports.files import AUDIT_FILES, make_folder
from shinpan.store.database import Store
from shinpan.store.runs import list_runs, load_run
from shinpan.suite.keys import Suite


def drift(
    source: Any,
    *,
    against: Any = None,
    labels: Any = None,
    judge: Any = None,
    store: AnyPath | None = None,
    limit: int | None = None,
    out: AnyPath | None = None,
    progress: bool = False,
    **settings: Any,
) -> Audit:
    """Judge a suite afresh, bypassing the cache, and compare with `against`.

    That is the number of a run in the store (by default the suite's latest), recorded judgments, or another
    suite, which is then judged afresh on the same cases. `source` may be recorded judgments too.
    """
    make_folder(out)
    outputs = files_in(out, AUDIT_FILES)
    refuse_overwriting(outputs, inputs_of(load_suite(against), store) if is_suite(against) else against)
    if is_suite(source):
        suite = audited_suite(source, judge, labels=labels, **settings)
        refuse_overwriting(outputs, inputs_of(suite, store))
        evidence = _live(checked_job(suite, store, limit), against, store, limit, progress)
    elif against is None or isinstance(against, int) or is_suite(against):
        raise InputError(
            "Recorded judgments can only be compared with others. Name their file with --against."
        )
    else:
        refuse_overwriting(outputs, source, labels)
        now = recorded_evidence(source, rules=settings, labels=labels, judges=judge_names(judge), limit=limit)
        earlier = _under_names(recorded_evidence(against, rules={}).table, _judges(now.table))
        evidence = replace(now, earlier=earlier, earlier_name=_name(against))
    return saved(as_drift_check(audit_judges(evidence), evidence.earlier_name), out)


def _live(job: Job, against: Any, store: AnyPath | None, limit: int | None, progress: bool) -> AuditInput:
    path, judges = store_path(job.suite, store), [judge.name for judge in job.suite.judges]
    if is_suite(against):
        other = _over_systems_of(job, checked_job(audited_suite(against, None), store, limit).suite)
        _partners([judge.name for judge in other.judges], judges)
        with Store(path) as opened:
            return wait_for(_both_afresh(job, other, opened, progress))
    if against is None or isinstance(against, int):
        job, earlier, name = _stored_run(job, against, path, limit)
    else:
        scales = {each.name: each.scale for each in job.suite.criteria if each.method != "pairwise"}
        earlier, name = recorded_evidence(against, rules={}, scale=scales).table, _name(against)
    earlier = _under_names(earlier, judges)
    judged = set(earlier["id"])
    if not (cases := tuple(case for case in job.cases if case.id in judged)):
        raise InputError(f"{name} holds none of the suite's cases. Compare with judgments of the same cases.")
    with Store(path) as opened:
        now = wait_for(live_evidence(replace(job, cases=cases), opened, (), fresh=True, progress=progress))
    return replace(now, earlier=earlier, earlier_name=name)


async def _both_afresh(job: Job, other: Suite, store: Store, progress: bool) -> AuditInput:
    now = await live_evidence(job, store, (), fresh=True, progress=progress)
    if now.facts.cut_short:
        return replace(now, earlier_name=other.name)
    table, facts = await judge_more(other, job.cases, now.facts, store, True, progress)
    return replace(now, facts=facts, earlier=_under_names(table, _judges(now.table)), earlier_name=other.name)


def _over_systems_of(job: Job, other: Suite) -> Suite:
    """The other suite's judge and prompts, for this one's systems and within its budget."""
    return other.model_copy(
        update={key: getattr(job.suite, key) for key in ("systems", "baseline", "budget")}
    )


def _stored_run(job: Job, number: int | None, path: Path, limit: int | None) -> tuple[Job, pl.DataFrame, str]:
    """The job with the run's own texts, so that outputs edited since then do not pass for drift."""
    with store_if_any(path) as store:
        runs = [run.id for run in list_runs(store) if run.name == job.suite.name] if store else []
        if store is None or (number is None and not runs):
            raise InputError(
                f"The store {path} holds no run of '{job.suite.name}' to compare with. "
                "Make one with `shinpan run`, or name a file or another suite with --against."
            )
        number = runs[-1] if number is None else number
        record = load_run(store, number)
    systems = {system: system for case in record.cases for system in case.outputs}
    suite = job.suite.model_copy(update={"systems": systems, "baseline": record.rules.baseline})
    return replace(job, suite=suite, cases=record.cases[:limit]), record.judgments, f"run {number}"


def _under_names(earlier: pl.DataFrame, judges: list[str]) -> pl.DataFrame:
    return earlier.with_columns(pl.col("judge").replace(_partners(_judges(earlier), judges)))


def _partners(earlier: list[str], judges: list[str]) -> dict[str, str]:
    """Judges are compared by name, but two lone ones are two versions of each other."""
    if len(earlier) == len(judges) == 1:
        return {earlier[0]: judges[0]}
    if absent := [name for name in judges if name not in earlier]:
        raise InputError(
            f"There is nothing to compare the judge '{absent[0]}' with: the other side has only "
            f"{', '.join(earlier)}. Give the two versions the same `name`, or choose with --judge."
        )
    return {name: name for name in judges}


def _judges(table: pl.DataFrame) -> list[str]:
    return table["judge"].drop_nulls().unique().sort().to_list()


def _name(source: object) -> str:
    return Path(source).name if isinstance(source, str | Path) else "the earlier judgments"

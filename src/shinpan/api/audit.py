"""`audit`: measure a judge, on recorded judgments or live, and say whether it can be trusted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from shinpan.analysis.audit.assemble import audit_judges
from shinpan.api.audit_evidence import added, live_evidence, recorded_evidence
from shinpan.api.blocking import wait_for
from shinpan.audit_result import PROBE_NAMES, Audit, ProbeName
from shinpan.errors import InputError, choices_hint
from shinpan.pipeline.forecast import DryRun, forecast_run
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.probes.cases import exhaustive, probe_cases, probe_suite
from shinpan.pipeline.resolve.loading import SuiteSource, is_suite, load_suite
from shinpan.pipeline.resolve.planning import AnyPath, checked_job, store_if_any, store_path
from shinpan.reports.files import AUDIT_FILES, make_folder
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.text import Language

ALL_PROBES = tuple(PROBE_NAMES)


def audit(
    rows: Any,
    *,
    labels: Any = None,
    judge: Any = None,
    cases: Any = None,
    where: Mapping[str, str] | Sequence[tuple[str, str]] = (),
    pair_by: str | None = None,
    task: str | None = None,
    scale: tuple[float, float] | None = None,
    encoding: str | None = None,
    prices: Mapping[str, float] | None = None,
    probes: Sequence[str] | None = None,
    store: AnyPath | None = None,
    limit: int | None = None,
    out: AnyPath | None = None,
    progress: bool = False,
    language: Language | None = None,
    **settings: Any,
) -> Audit:
    """Audit the judges of recorded judgments (a path, a list of dicts or a data frame), or of a suite.

    `judge` keeps only the judges of these names; for a suite it may also be a function or a dict that
    replaces them. `probes` names those to run on a suite, all by default. `prices` gives recorded judges'
    US dollars per judgment. `language` is the report's, and `settings` are suite keys.
    """
    make_folder(out)
    if is_suite(rows):
        refuse_options(
            "a suite", cases=cases, where=where, pair_by=pair_by, task=task, scale=scale, price=prices
        )
        suite = audited_suite(rows, judge, labels=labels, encoding=encoding, **settings)
        refuse_overwriting(files_in(out, AUDIT_FILES), inputs_of(suite, store))
        chosen = chosen_probes(probes)
        job = checked_job(suite, store, limit)
        with Store(store_path(suite, store)) as opened:
            evidence = wait_for(live_evidence(job, opened, chosen, progress=progress))
    else:
        refuse_options("recorded judgments", probe=probes, store=store)
        refuse_overwriting(files_in(out, AUDIT_FILES), rows, cases, labels)
        evidence = recorded_evidence(
            rows,
            rules=settings,
            labels=labels,
            judges=judge_names(judge),
            cases=cases,
            where=list(where.items() if isinstance(where, Mapping) else where),
            pair_by=pair_by,
            task=task,
            limit=limit,
            prices=prices,
            scale=scale,
            encoding=encoding,
        )
    result = audit_judges(evidence)
    return saved(replace(result, language=language or result.language), out)


def forecast_audit(
    source: SuiteSource,
    *,
    judge: Any = None,
    probes: Sequence[str] | None = None,
    store: AnyPath | None = None,
    limit: int | None = None,
) -> DryRun:
    """The calls, tokens and price that auditing a suite would spend. Nothing is called."""
    if not is_suite(source):
        raise InputError("--dry-run is for a suite. Auditing recorded judgments calls no model.")
    suite = audited_suite(source, judge)
    job = checked_job(suite, store, limit, calling=False)
    with store_if_any(store_path(suite, store)) as opened:
        own = forecast_run(suite, job.cases, opened)
        probed = forecast_run(
            probe_suite(suite), probe_cases(suite, job.cases, chosen_probes(probes)), opened
        )
    note = f"Up to {probed.calls:,} of the calls are probes. The suite's `budget` covers them too."
    return replace(
        added(own, probed),
        cases=own.cases,
        judges=tuple(map(added, own.judges, probed.judges)),
        notes=tuple(dict.fromkeys((note, *own.notes, *probed.notes))),
    )


def audited_suite(source: SuiteSource, judge: Any, **settings: Any) -> Suite:
    replaces_judge = callable(judge) or isinstance(judge, Mapping)
    suite = exhaustive(load_suite(source, judge=judge if replaces_judge else None, **settings))
    known = [each.name for each in suite.judges]
    wanted = [] if replaces_judge else judge_names(judge)
    for name in wanted:
        if name not in known:
            raise InputError(f"The suite '{suite.name}' has no judge '{name}'. {choices_hint(name, known)}")
    if suite.methods == {"check"}:
        raise InputError(f"The suite '{suite.name}' has only checks, so there is no judge to audit.")
    return suite.model_copy(
        update={"judges": tuple(each for each in suite.judges if each.name in (wanted or known))}
    )


def judge_names(judge: str | Sequence[str] | None) -> list[str]:
    return [judge] if isinstance(judge, str) else list(judge or ())


def chosen_probes(names: Sequence[str] | None) -> list[ProbeName]:
    for name in names or ():
        if name not in ALL_PROBES:
            raise InputError(f"No probe is called '{name}'. {choices_hint(name, ALL_PROBES)}")
    return [name for name in ALL_PROBES if names is None or name in names]


def refuse_options(what: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, list | tuple) and not value):
            raise InputError(f"--{name.replace('_', '-')} does not apply to {what}. Leave it out.")


def saved(result: Audit, out: AnyPath | None) -> Audit:
    if out:
        (Path(out) / "audit.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")

        from shinpan.reports.html import audit_html  # loads Matplotlib

        (Path(out) / "audit.html").write_text(audit_html(result, result.language), encoding="utf-8")
    return result

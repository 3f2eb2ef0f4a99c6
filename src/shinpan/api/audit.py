"""`audit`: measure a judge, on recorded judgments or live, and say whether it can be trusted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Unpack, cast

import msgspec
from msgspec.structs import replace

from shinpan.analysis.audit.assemble import audit_judges
from shinpan.api.arguments import AuditKeys, JudgeSource, Where, conditions, names_in
from shinpan.api.blocking import wait_for
from shinpan.audit_result import PROBE_NAMES, Audit, ProbeName
from shinpan.errors import InputError, choices_hint
from shinpan.methods.registry import needs_a_judge
from shinpan.pipeline.audit_gathering import live_input, recorded_input
from shinpan.pipeline.forecast import DryRun, forecast_run
from shinpan.pipeline.overwriting import files_in, inputs_of, refuse_overwriting
from shinpan.pipeline.probes.probe_cases import probe_plan
from shinpan.pipeline.recorded_judgments import RecordedSource, load_recorded
from shinpan.pipeline.resolve.loading import SuiteSource, is_suite, load_suite
from shinpan.pipeline.resolve.planning import (
    check_judges,
    plan_of,
    resolve,
    store_if_any,
    store_path,
    with_outputs_only,
)
from shinpan.reports.commands import suite_arguments
from shinpan.reports.output_folder import AUDIT_FILES, make_folder
from shinpan.sources import FilePath, Rows
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.text import Language

ALL_PROBES = tuple(PROBE_NAMES)


def audit(
    rows: Rows | SuiteSource,
    *,
    labels: Rows | None = None,
    judge: JudgeSource | Sequence[str] | None = None,
    cases: Rows | None = None,
    where: Where = (),
    pair_by: str | None = None,
    task: str | None = None,
    scale: tuple[float, float] | None = None,
    encoding: str | None = None,
    prices: Mapping[str, float] | None = None,
    probes: Sequence[str] | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
    out: FilePath | None = None,
    progress: bool = False,
    language: Language | None = None,
    **settings: Unpack[AuditKeys],
) -> Audit:
    """Measure judges, and say whether each can be trusted.

    Args:
        rows: A suite, whose judges are asked, or recorded judgments as `analyze` takes them.
        labels: Human labels to measure agreement against.
        judge: Audit only the judges of these names. For a suite, a function or a dict replaces its judges.
        limit: Use only so many of the first cases.
        encoding: Of the files, where it is not detected rightly.
        out: A folder for audit.html and audit.json.
        language: Of the report.
        settings: Keys that replace the suite's.
        probes: For a suite, the probes to run; all by default.
        store: For a suite, as in `run`; and so is `progress`.
        cases: For recorded judgments, as in `analyze`; and so are `where`, `pair_by` and `scale`.
        task: For recorded judgments, the column that names the task.
        prices: For recorded judgments, each judge's US dollars for one judgment.
    """
    make_folder(out)
    outputs = files_in(out, AUDIT_FILES)
    if is_suite(rows):
        refuse_options(
            "a suite", cases=cases, where=where, pair_by=pair_by, task=task, scale=scale, price=prices
        )
        suite = audited_suite(rows, judge, labels=labels, encoding=encoding, **settings)
        refuse_overwriting(outputs, inputs_of(suite, store))
        chosen, path = chosen_probes(probes), store_path(suite, store)
        plan = check_judges(with_outputs_only(resolve(suite, path, limit)))
        with Store(path) as opened:
            gathered = wait_for(live_input(plan, opened, chosen, progress=progress))
    else:
        refuse_options("recorded judgments", probe=probes, store=store)
        refuse_overwriting(outputs, rows, cases, labels)
        notes = settings.pop("notes", None)
        source = RecordedSource(
            cast(Rows, rows),
            cases,
            labels,
            conditions(where),
            pair_by,
            names_in(judge),
            scale,
            encoding,
            notes,
        )
        gathered = recorded_input(load_recorded(source, settings), limit, task, prices)
    result = audit_judges(gathered)
    arguments = suite_arguments(rows, store) if is_suite(rows) and labels is None else None
    return saved(replace(result, language=language or result.language), out, arguments)


def forecast_audit(
    source: SuiteSource,
    *,
    judge: Sequence[str] | None = None,
    probes: Sequence[str] | None = None,
    store: FilePath | None = None,
    limit: int | None = None,
) -> DryRun:
    """The calls, tokens and price that auditing a suite would spend. Nothing is called."""
    if not is_suite(source):
        raise InputError("--dry-run is for a suite. Auditing recorded judgments calls no model.")
    suite = audited_suite(source, judge)
    plan = check_judges(with_outputs_only(resolve(suite, store_path(suite, store), limit)), calling=False)
    probing = probe_plan(plan, chosen_probes(probes))
    with store_if_any(store_path(suite, store)) as opened:
        both, probed = forecast_run(plan, opened, probing), forecast_run(probing, opened)
    note = f"Up to {probed.calls:,} of the calls are probes. The suite's `budget` covers them too."
    return replace(both, notes=(note, *both.notes))


def audited_suite(
    source: SuiteSource, judge: JudgeSource | Sequence[str] | None, **settings: object
) -> Suite:
    """The suite with the chosen judges, each asked about every case."""
    wanted = names_in(judge)
    suite = load_suite(source, judge=None if isinstance(judge, Sequence) else judge, **settings)
    known = [each.name for each in suite.judges]
    for name in wanted:
        if name not in known:
            raise InputError(f"The suite '{suite.name}' has no judge '{name}'. {choices_hint(name, known)}")
    if not needs_a_judge(plan_of(suite).judging):
        raise InputError(f"The suite '{suite.name}' has only checks, so there is no judge to audit.")
    judges = [each for each in suite.judges if each.name in (wanted or known)]
    return suite.changed(judges=judges, cascade=None, stop_early=False)


def chosen_probes(names: Sequence[str] | None) -> list[ProbeName]:
    for name in names or ():
        if name not in ALL_PROBES:
            raise InputError(f"No probe is called '{name}'. {choices_hint(name, ALL_PROBES)}")
    return [name for name in ALL_PROBES if names is None or name in names]


def refuse_options(what: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None and not (isinstance(value, list | tuple) and not value):
            raise InputError(f"--{name.replace('_', '-')} does not apply to {what}. Leave it out.")


def saved(result: Audit, out: FilePath | None, arguments: str | None = None) -> Audit:
    if out:
        (Path(out) / "audit.json").write_bytes(msgspec.json.format(msgspec.json.encode(result)) + b"\n")

        from shinpan.reports.renderers.html import audit_html

        (Path(out) / "audit.html").write_text(
            audit_html(result, result.language, arguments), encoding="utf-8"
        )
    return result

"""`analyze`: decide on judgments that were recorded earlier or elsewhere. `audit` loads them here too."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Unpack

import polars as pl
from msgspec import structs

from shinpan.analysis.analyse import analyse
from shinpan.analysis.quantities import check_criterion_names, check_task_names
from shinpan.cases import Case
from shinpan.commands.arguments import AnalyzeKeys, Where, conditions, names_in
from shinpan.data.judgment_rows import Scale, on_scales, systems_in
from shinpan.data.judgments import read_judgments, with_measures
from shinpan.data.labels import read_labels
from shinpan.data.stale_labels import CurrentSetup
from shinpan.data.table import errors_located_in
from shinpan.errors import InputError
from shinpan.judgments import BATTLE, BY_A_MODEL, MUST_PASS, OVERALL, Judgment, Judgments, read_details
from shinpan.messages import listed, message
from shinpan.methods.registry import computed_judgments, items_of, methods_for, needs_a_judge, specs_in_use
from shinpan.providers.spec import provider_spec
from shinpan.reports.exports import REPORT_FILES, result_of, write_reports
from shinpan.result import Result
from shinpan.run_record import RunFacts, RunOrigin, RunRecord
from shinpan.runner.labels import as_fair_sample, current_setup, rescored, with_learned_flags
from shinpan.runner.overwriting import check_folder, inputs_of
from shinpan.runner.plan import Plan
from shinpan.runner.planning import plan_from_store
from shinpan.runner.questions import with_saved_steps
from shinpan.runner.session import Session, analysed
from shinpan.suite.load import SuiteSource, is_suite, load_rules, load_suite
from shinpan.suite.schema import Criterion, Rules, Suite, criteria_for_unnamed_labels, stored_rules
from shinpan.text import Text
from shinpan.text_file import FilePath, Rows

_SUBJECT = ("id", "trial", "criterion", "system", "system_b", "order", "rotation", "repeat")


@dataclass(frozen=True)
class RecordedSource:
    """Where the judgments are, and which of them are wanted. The fields are `analyze`'s arguments."""

    rows: Rows
    cases: Rows | None = None
    labels: Rows | None = None
    where: Sequence[tuple[str, str]] = ()
    pair_by: str | None = None
    judges: Sequence[str] = ()
    scale: tuple[float, float] | Mapping[str, tuple[float, float]] | None = None
    encoding: str | None = None
    notes: str | None = None


@dataclass(frozen=True)
class RecordedRun:
    table: Judgments
    rules: Rules
    facts: RunFacts  # of the run that an export came from
    cases: Sequence[Case]
    labels: Judgments | None
    warnings: tuple[Text, ...]  # of reading it
    other_scales: Mapping[str, Scale]  # narrower ones, that the inferred scales might be instead
    is_exported: bool
    is_baseline_guessed: bool


def analyze(
    rows: Rows,
    *,
    baseline: str | None = None,
    scale: tuple[float, float] | None = None,
    labels: Rows | None = None,
    stop_early: bool | None = None,
    judge: str | Sequence[str] | None = None,
    cases: Rows | None = None,
    where: Where = (),
    pair_by: str | None = None,
    suite: SuiteSource | None = None,
    encoding: str | None = None,
    out: FilePath | None = None,
    **rules: Unpack[AnalyzeKeys],
) -> Result:
    """Decide from recorded judgments, calling no model.

    Args:
        rows: The judgments: a path, a list of dicts or a data frame.
        baseline: The old system.
        scale: The lowest and highest score, where the rows do not say.
        labels: Human labels, in the same forms as `rows`, or the name of a column of `cases`.
        stop_early: Replay early stopping.
        judge: Use only the judges of these names.
        cases: Further columns, such as the texts, joined on `id`.
        where: Use only the rows that have these values, as in `{"task": "refunds"}`.
        pair_by: The column that names the case, where `id` does not.
        suite: Take the gate and the labels from this suite, and leave out rows that are stale under it.
        encoding: Of the files, where it is not detected rightly.
        out: A folder for the reports.
        rules: Suite keys that bear on the decision, as in `gate={"margin": 0.05}` or `paired=False`.
    """
    source = RecordedSource(rows, cases, labels, conditions(where), pair_by, names_in(judge), scale, encoding)
    overrides = {"baseline": baseline, "stop_early": stop_early, **rules}
    suite = None if suite is None else load_suite(suite)
    check_folder(out, REPORT_FILES, rows, cases, labels, suite and inputs_of(suite))
    if is_suite(rows):
        raise InputError("This is a suite, and `analyze` takes recorded judgments. Use `shinpan run` for it.")
    run = load_recorded(source, overrides, suite)
    run = run if run.rules.paired else _with_own_ids(run)
    if not source.where:
        check_criterion_names(run.table["criterion"].unique().to_list(), run.rules.criteria)
        # A suite's tasks were checked against its cases, and an export may hold only a part of its run's.
        if suite is None and (run.facts.total_cases is None or _names_tasks(overrides.get("gate"))):
            check_task_names(run.table["task"].unique().to_list(), run.rules.gate)
    absent = [message("runs.labels_absent")] if run.facts.labelled and run.labels is None else []
    facts = structs.replace(run.facts, warnings=(*run.facts.warnings, *run.warnings, *absent))
    name = Path(rows).name if isinstance(rows, str | PathLike) else "judgments"
    record = analysed(suite.name if suite else name, run.table, run.rules, facts, run.cases, run.labels)
    if not run.is_exported:
        _refuse_doubts(run, record)
    record = replace(record, origin=RunOrigin(created=datetime.now(UTC)))
    if out:
        write_reports(record, Path(out))
    return result_of(record)


def load_recorded(
    source: RecordedSource, overrides: Mapping[str, object], suite: Suite | None = None
) -> RecordedRun:
    """Load judgments under the suite's or the export's rules, and `overrides`. A suite shows stale rows."""
    where, pair_by = source.where, source.pair_by
    recorded = read_judgments(
        source.rows,
        cases=source.cases,
        where=where,
        pair_by=pair_by,
        judges=source.judges,
        scale=source.scale,
        stated=_stated_scales(overrides, suite),
        encoding=source.encoding,
    )
    carried, facts = stored_rules(recorded.exported.rules), recorded.exported.facts
    if where or source.judges or pair_by:  # the run's counts, stages and looks do not describe a selection
        carried = carried | {"cascade": None, "stop_early": False}
        facts = RunFacts(
            cut_short=facts.cut_short,
            labelled=facts.labelled,
            left_out=facts.left_out,
            item_rules=facts.item_rules,
            controls=facts.controls,
            unshared=facts.unshared,
            unapplied=facts.unapplied,
        )
    if recorded.unjudged_must_pass and not (recorded.is_exported or where or pair_by):
        marked = recorded.table.filter(MUST_PASS)["id"].n_unique()
        facts = structs.replace(facts, must_pass=marked + recorded.unjudged_must_pass)
    if recorded.own_cases and not (recorded.is_exported or where or pair_by):
        facts = structs.replace(facts, own_cases=recorded.own_cases)
    # Labels are a sample of all cases, so they cannot be added to a run that stopped early.
    plan = plan_from_store(suite, labelled=not carried.get("stop_early")) if suite else None
    rules = load_rules(plan.rules.model_dump() if plan else carried, overrides)
    cases, labels, warnings = recorded.cases, None, recorded.warnings
    # Dumping a suite's rules fills in every default, which would hide what its author left unsaid.
    own = rules.criteria if suite is None or overrides.get("criteria") is not None else suite.criteria
    rules = _with_carried_criteria(rules, own, recorded.criteria)
    is_guessed = rules.baseline is None and recorded.baseline is not None
    if rules.baseline is None and recorded.baseline:
        rules, warnings = rules.changed(baseline=recorded.baseline[0]), (*warnings, recorded.baseline[1])
    with errors_located_in(source.rows):
        table = with_measures(recorded.table, rules.measures, exported=bool(recorded.exported.rules))
    if plan:
        can_judge = plan.judges or not needs_a_judge(plan.judging, plan.cases)
        table, stale = (
            _without_stale(_by_items(table, plan), _hashes_for(table, plan)) if can_judge else (table, 0)
        )
        facts = structs.replace(facts, stale=stale, item_rules=plan.item_rules)
        cases, labels = cases or plan.cases, plan.labels
        warnings += plan.warnings
    if source.labels is not None:
        read = read_labels(
            source.labels,
            cases=cases,
            case_file=source.cases,
            where=where,
            pair_by=pair_by,
            notes=source.notes,
            systems=systems_in(table, rules.baseline),
            judged=table,
            setup=current_setup(plan, None) if plan else _setup_of(table, rules),
        )
        labels = rescored(read.table, plan.for_cases(cases)) if plan else read.table
        labels, of_sample = as_fair_sample(labels, read.stale, cases, rules)
        warnings += (*read.warnings, *of_sample)
    exported = load_rules({"criteria": carried.get("criteria") or ()}, {}).criteria
    criteria = (*exported, *(plan.rules.criteria if plan else ()), *rules.criteria)
    labels, of_rubrics = with_learned_flags(labels, criteria, cases)
    return RecordedRun(
        table,
        rules,
        facts,
        cases,
        labels,
        (*warnings, *of_rubrics),
        recorded.other_scales,
        recorded.is_exported,
        is_guessed,
    )


def _stated_scales(overrides: Mapping[str, object], suite: Suite | None) -> dict[str, Scale]:
    given = load_rules({}, {"criteria": overrides.get("criteria")}).criteria
    criteria = given or (suite.criteria if suite else ())
    return {each.name: each.scale for each in criteria if "scale" in each.model_fields_set}


def _setup_of(table: Judgments, rules: Rules) -> CurrentSetup:
    judged = table.filter(BY_A_MODEL, kind="score")["criterion"].unique().to_list()
    return CurrentSetup(seed=rules.seed, scored=criteria_for_unnamed_labels(judged, rules.criteria))


def _with_carried_criteria(rules: Rules, own: Sequence[Criterion], of_files: Sequence[Criterion]) -> Rules:
    """Merge the files' criteria into the rules. The user's criteria change only the keys that they name."""
    carried = {each.name: each.model_dump(exclude_unset=True, exclude={"name"}) for each in of_files}
    named = {each.name: each.model_fields_set for each in own}
    merged = []
    for each in rules.criteria:
        keys = carried.pop(each.name, {})
        merged.append(each.changed(**{key: keys[key] for key in keys.keys() - named.get(each.name, set())}))
    return rules.changed(
        criteria=[*merged, *(Criterion(name=name, **keys) for name, keys in carried.items())]
    )


def _without_stale(table: Judgments, current: set[str | None]) -> tuple[Judgments, int]:
    """Drop and count stale rows. One with no fresh row beside it stays as missing, for the gate to weigh."""
    stale = pl.col("hash").is_in(list(current - {None})).not_().fill_null(False)
    replaced = stale.not_().any().over(*_SUBJECT)
    emptied = table.filter(~(stale & replaced)).with_columns(
        pl.when(~stale).then(pl.col("score", "winner", "probability", "confidence", "signature")),
        cause=pl.when(stale).then(pl.lit("stale")).otherwise("cause"),
    )
    return emptied, table.filter(stale).height


def _by_items(table: Judgments, plan: Plan) -> Judgments:
    """Outdate the hash of each row whose items have changed. A request holds neither points nor checks."""
    criteria, cases = (
        {each.name: each for each in plan.judging.criteria if each.items},
        {c.id: c for c in plan.cases},
    )

    def has_changed(id: str, criterion: str, details: str | None) -> bool:
        if criterion not in criteria or id not in cases or not (then := read_details(details).items):
            return False
        blank = (structs.replace(each, met=None, evidence=None, verified=None) for each in then)
        return tuple(blank) != items_of(criteria[criterion], cases[id])

    if not criteria:
        return table
    changed = pl.Series(
        [has_changed(*row) for row in table["id", "criterion", "details"].rows()], dtype=pl.Boolean
    )
    return table.with_columns(hash=pl.when(changed).then(pl.lit("stale")).otherwise("hash"))


def _hashes_for(table: Judgments, plan: Plan) -> set[str | None]:
    """Return the current hashes. Scores from before a judge was calibrated stand, unless newer ones do."""
    today = _current_hashes(plan)
    if not any(provider_spec(judge.provider).calibrations for judge in plan.judges):
        return today
    before = _current_hashes(replace(plan, judging=replace(plan.judging, calibrated=False)))
    return before if (today - before).isdisjoint(table["hash"]) else today


def _current_hashes(plan: Plan) -> set[str | None]:
    """Return the hashes that a run would give its rows today. Any other row is stale."""
    hashes = {row.hash for case in plan.cases for row in computed_judgments(plan.judging, case)}
    ranking = [spec.name for spec in specs_in_use(plan.judging) if spec.kind == "rank"]
    with Session.preview(plan) as session:
        for judge in session.judges:
            settings = with_saved_steps(plan.judging, judge, session.store)
            # A ranking is of today's case in either order: as drawn, or as listed.
            listed = replace(settings, keeps_listed_order=lambda listed, drawn: True)
            methods = [
                *methods_for(settings, judge),
                *(methods_for(listed, judge, ranking) if ranking else ()),
            ]
            asked = (item for method in methods for case in plan.cases for item in method.ask(case))
            hashes.update(item.hash if isinstance(item, Judgment) else item.request.key for item in asked)
    return hashes


def _with_own_ids(run: RecordedRun) -> RecordedRun:
    """Start each id with its system's name, as an unpaired run does, where two systems share an id."""
    if not run.table.select("id", "system").drop_nulls().unique()["id"].is_duplicated().any():
        return run
    cases = [
        structs.replace(case, id=f"{system}/{case.id}", outputs={system: output})
        for case in run.cases
        for system, output in case.outputs.items()
    ]
    facts = structs.replace(
        run.facts, total_cases=None, total_units=None, effective_units=None, must_pass=0, identical=()
    )
    facts = structs.replace(facts, model_written=0, own_cases=0)
    labels = None if run.labels is None else _prefixed(run.labels)
    return replace(run, table=_prefixed(run.table), cases=cases, facts=facts, labels=labels)


def _prefixed(table: Judgments) -> Judgments:
    return table.with_columns(
        pl.coalesce(pl.col("system") + "/" + pl.col(name), name).alias(name) for name in ("id", "group")
    )


def _refuse_doubts(run: RecordedRun, record: RunRecord) -> None:
    """Ask where the decision rests on a guess about the file, or passes over a part of it."""
    result, table = record.result, run.table
    is_marked = run.facts.must_pass or table.select(MUST_PASS.any()).item()
    if is_marked and not any(rule.must_pass or not rule.allowed for rule in result.rules):
        raise InputError(
            "Some cases are marked `must_pass`, and no criterion is pass/fail, so nothing would hold them to "
            "it. Add rows for a criterion whose scores are 0 and 1, or pass and fail, or remove the column."
        )
    firsts = table.filter(pl.col("mode").ne_missing(BATTLE))["system_a"].drop_nulls().unique().sort()
    if run.is_baseline_guessed and len(firsts) > 1 and set(firsts).isdisjoint(table["system_b"]):
        raise InputError(
            f"The judgments have several baselines: {listed(firsts).en}. A decision is against one of them, "
            "so analyse each in turn with --baseline."
        )
    if not run.other_scales or result.decision is None:
        return
    labels = None if run.labels is None else on_scales(run.labels, run.other_scales)
    try:
        other = analyse(on_scales(table, run.other_scales), run.rules, record.facts, labels).result.decision
    except InputError:
        return  # the rules do not fit the other scale, so it is not the one
    if other != result.decision:
        name, (low, high) = next(iter(run.other_scales.items()))
        of = "" if name == OVERALL else f" of '{name}'"
        taken = table.filter(kind="score", criterion=name).select("scale_min", "scale_max").row(0)
        raise InputError(
            f"The scores{of} may be on {taken[0]:g} to {taken[1]:g}, where the decision is "
            f"`{result.decision}`, or on {low:g} to {high:g}, where it is `{other}`. Give the scale with "
            "--scale LO HI, or for each criterion in the columns `scale_min` and `scale_max`."
        )


def _names_tasks(gate: object) -> bool:
    return isinstance(gate, Mapping) and not gate.keys().isdisjoint({"tasks", "each_task"})

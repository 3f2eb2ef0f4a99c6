"""Loading judgments that were recorded earlier or elsewhere, for `analyze`, `audit` and `drift`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl
from msgspec.structs import replace

from shinpan.cases import Case
from shinpan.data.labels.label_reader import read_labels
from shinpan.data.labels.stale_reasons import CurrentSetup
from shinpan.data.recorded.judgment_reader import read_judgments, systems_in
from shinpan.data.recorded.measures import with_measures
from shinpan.data.recorded.scales import Scale
from shinpan.data.table_errors import errors_located_in
from shinpan.judgments import BY_A_MODEL, MUST_PASS, Judgments
from shinpan.methods.registry import needs_a_judge
from shinpan.pipeline.resolve.label_questions import current_setup, rescored
from shinpan.pipeline.resolve.label_ties import as_fair_sample
from shinpan.pipeline.resolve.learned_labels import with_learned_flags
from shinpan.pipeline.resolve.loading import load_rules
from shinpan.pipeline.resolve.planning import resolve, store_if_any, store_path
from shinpan.pipeline.stored_replies import current_hashes
from shinpan.run_record import RunFacts
from shinpan.sources import Rows
from shinpan.suite.criteria import Criterion, open_to_unnamed_labels
from shinpan.suite.keys import Suite
from shinpan.suite.rules import Rules, stored_rules
from shinpan.text import Text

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


def load_recorded(
    source: RecordedSource, overrides: Mapping[str, object], suite: Suite | None = None
) -> RecordedRun:
    """`overrides` go over the rules of the suite or the export. A suite also shows what is stale."""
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
            controls=facts.controls,
        )
    if recorded.unjudged_must_pass and not (recorded.is_exported or where or pair_by):
        marked = recorded.table.filter(MUST_PASS)["id"].n_unique()
        facts = replace(facts, must_pass=marked + recorded.unjudged_must_pass)
    # Labels are a sample of all cases, so they cannot be added to a run that stopped early.
    plan = resolve(suite, store_path(suite), labelled=not carried.get("stop_early")) if suite else None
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
    if suite and plan:
        can_judge = plan.judges or not needs_a_judge(plan.judging)
        with store_if_any(store_path(suite)) as store:
            table, stale = _without_stale(table, current_hashes(plan, store)) if can_judge else (table, 0)
        facts, cases, labels = replace(facts, stale=stale), cases or plan.cases, plan.labels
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
    return CurrentSetup(seed=rules.seed, scored=open_to_unnamed_labels(judged, rules.criteria))


def _with_carried_criteria(rules: Rules, own: Sequence[Criterion], of_files: Sequence[Criterion]) -> Rules:
    """The user's criteria change only the keys that they name. Of an export's, the directions are kept."""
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
    """A stale row with no fresh one beside it stays as missing, so that too many make the result invalid."""
    stale = pl.col("hash").is_in(list(current - {None})).not_().fill_null(False)
    replaced = stale.not_().any().over(*_SUBJECT)
    emptied = table.filter(~(stale & replaced)).with_columns(
        pl.when(~stale).then(pl.col("score", "winner", "probability", "confidence", "signature")),
        cause=pl.when(stale).then(pl.lit("stale")).otherwise("cause"),
    )
    return emptied, table.filter(stale).height

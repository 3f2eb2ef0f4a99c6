"""A result in parts: by system, by task, by judge and by case."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import fsum

import numpy as np
import polars as pl
from msgspec import structs

from shinpan.analysis.gate_input import MOST_TASK_ROWS, GateInput, gate_input
from shinpan.analysis.outputs import pass_k, trial_outcomes
from shinpan.analysis.position import position_figures, positions
from shinpan.analysis.quantities import NO_CLAIM, Quantity
from shinpan.analysis.rules import CaseRule
from shinpan.analysis.samples import Sample, estimate_of, samples_of
from shinpan.analysis.values import DIGITS, TOTAL_RANK, case_tables
from shinpan.calls import digest
from shinpan.judgments import (
    APPLIES,
    HAS_VALUE,
    LISTS_ERRORS,
    SYSTEM_JUDGED,
    WORTH_TO_B,
    CodedJudgments,
    Judgments,
    columns,
    has_trials,
    read_details,
    trial_from_zero,
    turn_pairs,
)
from shinpan.messages import message
from shinpan.result import (
    Comparison,
    ErrorCount,
    OwnCases,
    PanelMember,
    Position,
    SystemSummary,
    TaskShare,
    WorstCase,
)
from shinpan.run_record import BY_CASE_SCHEMA, ByCase
from shinpan.stats.inference import Floats, Look
from shinpan.suite.schema import Rules
from shinpan.text import Text

_WORST_CASES = 5
_TRIED_FOR_A_REASON = 500  # of the worst cases, among which those with a reason win a tie
_HAS_REASON = pl.col("reason").str.contains(r"\S")
_MOST_BINS = 40
_CASE_KEY = ["case", "system", "criterion", "kind"]

_Distribution = tuple[tuple[float, int], ...]
CaseGains = pl.DataFrame  # as in BY_CASE_SCHEMA, but coded
CASE_GAINS_SCHEMA = columns(
    number="case",
    name="kind criterion baseline candidate task tie_reason",
    real="baseline_value candidate_value gain confidence quality_gap",
    text="doubt",
    flag="decides",
)
CaseScores = pl.DataFrame  # `cause` says why a score is missing
_CASE_SCORES_SCHEMA = columns(text="id system criterion kind", real="score") | columns(
    text="reason details cause task group", integer="trial"
)


def system_summaries(inputs: GateInput) -> tuple[SystemSummary, ...]:
    """Summarise each system's scores, with its failures and, for pass/fail over trials, with pass^k."""
    repeated = (each for each in inputs.quantities if each.is_pass_fail and each.is_main)
    outcomes = {
        each.criterion: trial_outcomes(inputs.table, each) for each in repeated if has_trials(inputs.table)
    }
    of_trials = _trial_distributions(inputs)

    def with_reliability(summary: SystemSummary) -> SystemSummary:
        failures, trials = inputs.failures.get(summary.system), outcomes.get(summary.criterion)
        chances = None if trials is None else pass_k(trials.filter(system=summary.system))
        return structs.replace(
            summary,
            failed=failures.cases if failures else 0,
            pass_k=chances,
            trial_distribution=of_trials.get((summary.system, summary.criterion), ()),
        )

    return tuple(map(with_reliability, _summaries(inputs.score_samples, inputs)))


def _summaries(samples: Sequence[Sample], inputs: GateInput) -> tuple[SystemSummary, ...]:
    """Summarise the samples, the baseline's first. A case with no row for a system is missing for it."""
    ordered = sorted(samples, key=lambda sample: sample.system != inputs.rules.baseline)
    return tuple(_summary(each, inputs.cases_asked(each), inputs.look_of(each.system)) for each in ordered)


def _summary(sample: Sample, asked: int, look: Look) -> SystemSummary:
    scale = sample.quantity.extent
    return SystemSummary(
        system=sample.system,
        criterion=sample.quantity.criterion,
        mean=sample.mean,
        interval=estimate_of(sample.plain, look, scale).interval if sample.plain else None,
        n=sample.n,
        missing=asked - sample.n,
        scale=scale,
        distribution=_distribution(sample.values, sample.quantity),
        task=sample.task,
        lower_is_better=sample.quantity.lower_is_better,
        corrected=estimate_of(sample.corrected.inference, look, scale) if sample.corrected else None,
    )


def _trial_distributions(inputs: GateInput) -> dict[tuple[str, str], _Distribution]:
    """Count each trial's score by system and criterion. A case's mean would hide the trial that failed."""
    if not (has_trials(inputs.table) and has_trials(table := inputs.table.filter(kind="score"))):
        return {}
    output = pl.struct("case", trial_from_zero(table)).rank("dense")
    apart = table.with_columns(case=output, trial=pl.lit(None, pl.Int64))
    scores, _ = case_tables(apart, inputs.rules.changed(baseline=None), inputs.quantities)
    values = scores.cases.drop_nulls("value").partition_by("candidate", "criterion", as_dict=True)
    quantities = {each.criterion: each for each in inputs.quantities if each.kind == "score"}
    return {
        (system, criterion): _distribution(own["value"].to_numpy(), quantities[criterion])
        for (system, criterion), own in values.items()
        if criterion in quantities
    }


def _distribution(values: Floats, quantity: Quantity) -> _Distribution:
    """Count the values at each whole score of a short scale, and otherwise at tenths of the scale."""
    by_integer = quantity.span % 1 == 0 and quantity.span <= 10 and (quantity.span > 1 or quantity.step == 1)
    steps = int(quantity.span) if by_integer else 10
    steps = min(10 + round(10 * quantity.underflow), _MOST_BINS) if quantity.underflow else steps
    low, high = quantity.extent
    places = np.floor((values - low) / (high - low) * steps + 0.5).clip(0, steps)
    counts = np.bincount(places.astype(np.int64), minlength=steps + 1)
    return tuple(zip(np.linspace(low, high, steps + 1).round(6).tolist(), counts.tolist(), strict=True))


def error_counts(table: Judgments) -> tuple[ErrorCount, ...]:
    """Count each system's errors over the cases. Within a case, trials, repeats and judges are averaged."""
    read = table.filter(pl.col("score").is_not_null(), LISTS_ERRORS, kind="score")
    shares = read.select("system", "details", share=1 / pl.len().over("id", "criterion", "system"))
    totals: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for system, details, share in shares.iter_rows():
        for error in read_details(details).errors or ():
            if error.issue_type and error.severity:
                totals[system, error.issue_type, error.severity].append(share)
    counts = (
        ErrorCount(system=system, issue_type=issue_type, severity=severity, count=round(fsum(parts), 10))
        for (system, issue_type, severity), parts in sorted(totals.items())
    )
    return tuple(sorted(counts, key=lambda each: (each.system, -each.count)))


def scoring_modes(table: Judgments) -> dict[str, dict[str, int]]:
    read = table.select("mode", system=pl.when(HAS_VALUE).then(SYSTEM_JUDGED)).drop_nulls()
    modes: dict[str, dict[str, int]] = {}
    for system, mode, judgments in sorted(read.group_by("system", "mode").len().rows()):
        modes.setdefault(system, {})[mode] = judgments
    return modes


def signature_of(table: Judgments, rules: Rules) -> str:
    """Hash the judges, prompts, rubrics and scoring modes. Results compare only under one signature."""
    signed = table.select("judge", "criterion", "signature").unique()
    known = signed.filter(pl.col("signature").is_not_null() | pl.col("signature").is_null().all())
    return digest(known.sort(pl.all()).rows(), rules.combine)


def task_rows(inputs: GateInput) -> tuple[tuple[SystemSummary, ...], tuple[Comparison, ...], list[Text]]:
    """Return the summaries and comparisons by task, or else a warning that there are too many."""
    if (rows := inputs.task_row_count) > MOST_TASK_ROWS:
        warning = message("explanation.warning.too_many_tasks", rows=rows, most_task_rows=MOST_TASK_ROWS)
        return (), (), [warning]
    samples = samples_of(inputs.scores, inputs.quantities, inputs.rules.seed, by_task=True) if rows else []
    comparisons = tuple(each.comparison for each in inputs.task_compared if each.sample.task)
    return _summaries(samples, inputs), comparisons, []


def own_cases(inputs: GateInput) -> OwnCases | None:
    if (own := inputs.own or (inputs.with_unshared or inputs).own) is None:
        return None
    comparisons = tuple(each.comparison for each in own.compared)
    return OwnCases(n=len(own.ids), systems=_summaries(own.score_samples, own), comparisons=comparisons)


def task_mix(inputs: GateInput) -> tuple[TaskShare, ...]:
    if inputs.rules.paired or not inputs.tasks["task"].count():
        return ()
    counts = inputs.tasks.group_by(pl.col("system").cast(pl.String), "task").len("cases")
    shares = counts.with_columns(share=pl.col("cases") / pl.col("cases").sum().over("system"))
    return tuple(TaskShare(**row) for row in shares.sort("system", "task").iter_rows(named=True))


def judge_positions(inputs: GateInput, table: Judgments) -> tuple[Position, ...]:
    """Return each judge's figures, then those per judge and task, on the criteria that decide.

    They are of the whole `table`. The pairs that a cascade lets a judge decide are those it did not flip.
    """
    if not inputs.has_verdicts:
        return ()
    if inputs.rules.cascade:
        inputs = gate_input(table, inputs.rules, inputs.facts, inputs.look)
    deciding = [each.criterion for each in inputs.quantities if each.kind == "verdict" and each.decides]
    counts = inputs.position_counts.filter(pl.col("criterion").is_in(deciding))
    has_tasks = counts["task"].count() and inputs.task_row_count <= MOST_TASK_ROWS
    by_task = positions(counts.drop_nulls("task"), ["judge", "task"]) if has_tasks else {}
    return (*positions(counts, ["judge"]).values(), *by_task.values())


def panel_members(inputs: GateInput) -> tuple[PanelMember, ...]:
    """Return what each judge of a panel would have found alone."""

    def member(judge: str) -> PanelMember:
        alone = inputs.with_rows(inputs.table.filter(judge=judge), None)
        comparisons = tuple(each.comparison for each in alone.compared)
        return PanelMember(
            judge=judge, comparisons=comparisons, systems=_summaries(alone.score_samples, alone)
        )

    judges = inputs.table["judge"].unique().drop_nulls().sort()
    return tuple(map(member, judges)) if len(judges) > 1 else ()


def case_gains(inputs: GateInput) -> CaseGains:
    """Give each case a gain from -1 to 1: a candidate's lead or, with nothing compared, a system's score."""
    rules, compared = inputs.rules, len(inputs.pairs) > 0
    scales = pl.DataFrame(
        [
            (*each.key, each.sign / each.span, sum(each.scale) / 2, each.is_compared)
            for each in inputs.quantities
        ],
        columns(name="kind criterion", real="slope middle", flag="decides"),
        orient="row",
    )
    cases = (
        (inputs.pairs if compared else inputs.own_values).lazy().join(scales.lazy(), on=["kind", "criterion"])
    )
    if inputs.has_verdicts:
        figures = position_figures(inputs.baseline_position_counts, ("system_b", "criterion", "task"))
        verdict = pl.lit("verdict", pl.Categorical)
        gaps = figures.lazy().select("criterion", "task", "quality_gap", candidate="system_b", kind=verdict)
        cases = cases.join(gaps, on=["kind", "criterion", "candidate", "task"], how="left", nulls_equal=True)
    else:
        cases = cases.with_columns(quality_gap=pl.lit(None, pl.Float64))
    is_difference = (pl.col("kind") == "score") & compared
    gain = pl.when(is_difference).then("value").otherwise(2 * (pl.col("value") - pl.col("middle")))
    # Averaged probabilities settle most flips, so there only one that ends in a tie is in doubt.
    flipped = pl.col("flipped") & ((pl.col("value") == 0.5) | (rules.combine == "verdict"))
    doubt = (
        pl.when(flipped)
        .then(pl.lit("position_flip"))
        .when(pl.col("split"))
        .then(pl.lit("split_panel"))
        .when(pl.col("confidence") < rules.low_confidence)
        .then(pl.lit("low_confidence"))
    )
    cases = cases.with_columns(
        baseline=pl.lit(rules.baseline if compared else None, pl.Categorical),
        gain=(gain * pl.col("slope")).round(DIGITS),
        doubt=pl.when(pl.col("value").is_not_null()).then(doubt),
    )
    return cases.sort("case", "candidate", "kind", "criterion").select(CASE_GAINS_SCHEMA.names()).collect()


def by_case(gains: CaseGains, inputs: GateInput) -> ByCase:
    """Give the cases their ids. One that fails a rule is as bad as can be, whatever the baseline did."""
    cases = gains.with_columns(id=inputs.ids.gather(gains["case"]))[BY_CASE_SCHEMA.names()].cast(
        BY_CASE_SCHEMA
    )
    failed = {
        (id, "score", rule.quantity.criterion, rule.system, rule.quantity.worst_and_best[0])
        for rule in inputs.case_rules
        if rule.gated
        for id in rule.failed
    }
    if not failed:
        return cases
    key = ["id", "kind", "criterion", "candidate"]
    found = pl.DataFrame(
        [*failed], {name: BY_CASE_SCHEMA[name] for name in (*key, "candidate_value")}, orient="row"
    )
    whole = pl.concat([cases, found.join(cases, on=key, how="anti")], how="diagonal")
    whole = whole.update(found.select(*key, gain=pl.lit(-1.0)), on=key)
    return whole.sort("id", "candidate", "kind", "criterion")


def worst_cases(cases: CaseGains, inputs: GateInput) -> tuple[WorstCase, ...]:
    """Return the cases that fail a rule, then the largest losses or lowest scores, once per candidate."""
    found: dict[tuple[str, str], WorstCase] = {}
    for worst in (*_rule_failures(inputs), *_largest_losses(cases, inputs)):
        found.setdefault((worst.id, worst.candidate), worst)
    return tuple(found.values())[:_WORST_CASES]


def _rule_failures(inputs: GateInput) -> list[WorstCase]:
    """Take a case of each rule in turn, so that a rule with many does not hide the others."""
    turns = [
        (not rule.is_broken, turn, id, rule)
        for rule in inputs.case_rules
        if rule.gated
        for turn, id in enumerate(_explained_first(rule)[:_WORST_CASES])
    ]
    return [
        WorstCase(
            id=id,
            candidate=rule.system,
            criterion=rule.quantity.criterion,
            baseline_value=None,
            candidate_value=rule.quantity.worst_and_best[0],
            reason=rule.reason(id),
            fails_rule=True,
        )
        for *_, id, rule in sorted(turns, key=lambda each: each[:3])[: 2 * _WORST_CASES]
    ]


def _explained_first(rule: CaseRule) -> list[str]:
    if len(rule.failed) < 2:
        return list(rule.failed)
    is_low = rule.quantity.sign * (pl.col("score") - rule.quantity.worst_and_best[1]) < 0
    said = rule.table.filter(is_low, _HAS_REASON, system=rule.system, criterion=rule.quantity.criterion)
    explained = set(rule.ids.gather(said["case"]))
    return sorted(rule.failed, key=lambda id: id not in explained)


def _largest_losses(cases: CaseGains, inputs: GateInput) -> Iterator[WorstCase]:
    losses = cases.filter("decides", pl.col("gain") < (0 if len(inputs.pairs) else 1))
    if not inputs.rules.paired:
        losses = losses.filter(pl.col("candidate").ne_missing(inputs.rules.baseline))
    ties = (-pl.col("confidence").fill_null(0), "case", "candidate", "kind", "criterion")
    tried = losses.bottom_k(
        max(_TRIED_FOR_A_REASON, _WORST_CASES * len(inputs.quantities)), by=("gain", *ties)
    )
    if tried.is_empty():
        return
    speak_for_themselves = [each.criterion for each in inputs.quantities if each.method == NO_CLAIM]
    reasons = _reasons(tried["case"], inputs).rename({"system": "candidate"})
    worst = (
        tried.join(reasons, on=["case", "candidate", "criterion", "kind"], how="left")
        .sort("gain", pl.col("reason").is_null() & ~pl.col("criterion").is_in(speak_for_themselves), *ties)
        .unique(["case", "candidate"], keep="first", maintain_order=True)
    )
    for row in worst.head(_WORST_CASES).iter_rows(named=True):
        yield WorstCase(
            id=inputs.ids[row["case"]],
            candidate=row["candidate"],
            criterion=row["criterion"],
            baseline_value=row["baseline_value"],
            candidate_value=row["candidate_value"],
            reason=row["reason"],
            shown=tuple(row["shown"] or ()),
        )


def _reasons(cases: pl.Series, inputs: GateInput) -> pl.DataFrame:
    """Return the harshest reason for each output. A judgment kinder than the mean explains no loss."""
    rows = _from_each_side(inputs.table.filter(pl.col("case").is_in(cases.implode())), inputs.rules.baseline)
    worth = _worth(inputs)
    is_harsh = worth <= worth.mean().over("case", SYSTEM_JUDGED, "criterion", "kind") + 1e-9
    said = rows.filter(is_harsh, _HAS_REASON)
    # Where both orders agree, the reason is from the order that showed the baseline as A.
    harshest = _harshest(said, inputs, "order")
    named = harshest.with_columns(id=inputs.ids.gather(harshest["case"]))
    return with_letters(named, inputs.ranks).select(*_CASE_KEY, "reason", "shown")


def with_letters(judged: pl.DataFrame, recorded: Judgments) -> pl.DataFrame:
    """Add `shown`: the systems that a verdict's reason calls A, B and so on, where that is known.

    A verdict that was made from ranks has the reason of one rotation, which is found among the `recorded`.
    """
    call = ["id", "criterion", "judge", "hash", "reason"]
    lists = (
        recorded.filter(pl.col("id").is_in(judged["id"].implode()), kind="rank")
        .drop_nulls(["position", "reason"])
        .group_by(*call, "trial", "repeat", "rotation")
        .agg(listed=pl.col("system").sort_by("position"))
        .unique([*call, "listed"])
        .filter(pl.len().over(call) == 1)  # the same words about two orders say nothing of the letters
        .select(*call, "listed")
    )
    a, b = pl.col("system_a").cast(pl.String), pl.col("system_b").cast(pl.String)
    shown = (
        pl.when(mode=TOTAL_RANK)
        .then("listed")
        .when(order="ab")
        .then(pl.concat_list(a, b))
        .when(order="ba")
        .then(pl.concat_list(b, a))
    )
    calls = judged.select(pl.col(call).cast(pl.String))
    found = calls.join(lists, on=call, how="left", nulls_equal=True, maintain_order="left")
    return judged.with_columns(found["listed"]).with_columns(shown=shown).drop("listed")


def _worth(inputs: GateInput) -> pl.Expr:
    """Return what a judgment gives its output, where more is better. A verdict is about its `system_b`."""
    lower = [each.criterion for each in inputs.quantities if each.lower_is_better]
    score = pl.when(pl.col("criterion").is_in(lower)).then(-pl.col("score")).otherwise("score")
    return pl.coalesce(score, WORTH_TO_B)


def _harshest(rows: CodedJudgments, inputs: GateInput, *tie_breaks: str) -> CodedJudgments:
    """Keep the worst judgment of each output on each criterion."""
    ordered = rows.sort(_worth(inputs), *tie_breaks, "reason", nulls_last=True)
    return ordered.with_columns(system=SYSTEM_JUDGED).unique(_CASE_KEY, keep="first")


def case_scores(table: Judgments, inputs: GateInput) -> CaseScores:
    """Return each system's own score on each case, with the reason of its harshest judgment.

    `inputs` must be those of all of `table`.
    """
    values = pl.concat([inputs.own_values, inputs.pairs.filter(kind="verdict")])
    scores = values.select("case", "criterion", "kind", system="candidate", score="candidate_value")
    rows = _from_each_side(inputs.table, inputs.rules.baseline).filter(pl.col("method").ne_missing(NO_CLAIM))
    harshest = _harshest(rows, inputs, "trial", "order").drop("score", "group")
    harshest = harshest.join(scores, on=_CASE_KEY, how="left")
    errors = [
        read_details(cell).message if cause else None for cause, cell in harshest["cause", "details"].rows()
    ]
    found = harshest.with_columns(
        id=inputs.ids.gather(harshest["case"]),
        reason=pl.coalesce("reason", pl.Series(errors, dtype=pl.String)),
    ).join(table.group_by("id").agg(pl.col("group").max()), on="id")
    unchecked = table.filter(~APPLIES).sort("trial").unique(["id", "system", "criterion"], keep="first")
    parts = (each.select(_CASE_SCORES_SCHEMA.keys()).cast(_CASE_SCORES_SCHEMA) for each in (found, unchecked))
    return pl.concat(parts).sort("id", "system", "kind", "criterion")


def _from_each_side(table: CodedJudgments, baseline: str | None) -> CodedJudgments:
    """Turn each verdict so that a candidate is b. With no baseline, both systems are candidates."""
    if baseline is None:
        return pl.concat([table, turn_pairs(table.filter(kind="verdict"), pl.col("case").is_not_null())])
    return table.filter((pl.col("kind") == "score") | pl.col("system_a").eq_missing(baseline))

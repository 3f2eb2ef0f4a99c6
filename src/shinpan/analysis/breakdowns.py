"""A result in parts: by task, by judge, by case, and from one run to the next."""

from dataclasses import replace

import polars as pl

from shinpan.analysis.gate_input import MOST_TASK_ROWS, GateInput, gate_input, gate_input_of_coded
from shinpan.analysis.position import position_figures, positions
from shinpan.analysis.quantities import NO_CLAIM
from shinpan.analysis.rules import failure_reason
from shinpan.analysis.samples import cases_asked, samples_of, summarise
from shinpan.analysis.values import DIGITS
from shinpan.calls import digest
from shinpan.judgments import (
    APPLIES,
    WORTH_TO_B,
    CodedJudgments,
    Judgments,
    columns,
    read_details,
    turn_pairs,
)
from shinpan.messages import message
from shinpan.result import (
    Comparison,
    PanelMember,
    Position,
    SystemSummary,
    TaskShare,
    WorstCase,
)
from shinpan.run_record import BY_CASE_SCHEMA, ByCase
from shinpan.suite.schema import Rules
from shinpan.text import Text

# Figures that are shown with the decision: by task, by judge and by scoring mode.


def task_rows(inputs: GateInput) -> tuple[tuple[SystemSummary, ...], tuple[Comparison, ...], list[Text]]:
    rules = inputs.rules
    if (rows := inputs.task_row_count) > MOST_TASK_ROWS:
        warning = message("explanation.warning.too_many_tasks", rows=rows, most_task_rows=MOST_TASK_ROWS)
        return (), (), [warning]
    score_samples = samples_of(inputs.scores, inputs.quantities, rules.seed, by_task=True)
    summaries = summarise(
        score_samples,
        cases_asked(inputs.scores, rules, inputs.dropped, by_task=True),
        rules.baseline,
        inputs.look_of,
    )
    return summaries, tuple(each.comparison for each in inputs.task_compared if each.sample.task), []


def task_mix(inputs: GateInput) -> tuple[TaskShare, ...]:
    if inputs.rules.paired or not inputs.tasks["task"].count():
        return ()
    counts = inputs.tasks.group_by(pl.col("system").cast(pl.String), "task").len("cases")
    shares = counts.with_columns(share=pl.col("cases") / pl.col("cases").sum().over("system"))
    return tuple(TaskShare(**row) for row in shares.sort("system", "task").iter_rows(named=True))


def judge_positions(inputs: GateInput, table: Judgments) -> tuple[Position, ...]:
    """Return each judge's figures, then those per judge and task, on the criteria that decide.

    They are of all that a judge was asked. The pairs that a cascade lets it decide are those it did not flip.
    """
    if inputs.rules.cascade and len(inputs.position_counts):
        inputs = gate_input(table, inputs.rules, inputs.facts, inputs.look)
    deciding = [each.criterion for each in inputs.quantities if each.kind == "verdict" and each.decides]
    counts = inputs.position_counts.filter(pl.col("criterion").is_in(deciding))
    by_task = counts.drop_nulls("task") if inputs.task_row_count <= MOST_TASK_ROWS else counts.clear()
    return (*positions(counts, ["judge"]).values(), *positions(by_task, ["judge", "task"]).values())


def panel_members(inputs: GateInput) -> tuple[PanelMember, ...]:
    """What each judge would have found alone."""
    judges = inputs.table["judge"].unique().drop_nulls().sort()
    return tuple(_member(judge, inputs) for judge in judges) if len(judges) > 1 else ()


def scoring_modes(table: Judgments) -> dict[str, dict[str, int]]:
    read = table.lazy().filter(pl.col("score").is_not_null() | pl.col("winner").is_not_null())
    counts = (
        read.group_by(pl.coalesce("system", "system_b"), "mode").len().drop_nulls().sort("system", "mode")
    )
    modes: dict[str, dict[str, int]] = {}
    for system, mode, judgments in counts.collect().iter_rows():
        modes.setdefault(system, {})[mode] = judgments
    return modes


def signature_of(table: Judgments, rules: Rules) -> str:
    """Names the judges, prompts, rubrics and scoring modes. Results compare only under the same one."""
    signed = table.select("judge", "criterion", "signature").unique()
    known = signed.filter(pl.col("signature").is_not_null() | pl.col("signature").is_null().all())
    return digest(known.sort(pl.all()).rows(), rules.combine)


def _member(judge: str, inputs: GateInput) -> PanelMember:
    alone = gate_input_of_coded(
        inputs.table.filter(judge=judge),
        inputs.ids,
        inputs.outputs,
        inputs.incidents,
        inputs.rules,
        inputs.facts,
        inputs.look,
    )
    alone = replace(alone, dropped=inputs.dropped)
    return PanelMember(
        judge=judge,
        comparisons=tuple(test.comparison for test in alone.compared),
        systems=summarise(alone.score_samples, alone.asked, alone.rules.baseline, alone.look_of),
    )


# The cases behind a result, for reports and for the review queue.

_WORST_CASES = 5

CaseGains = pl.DataFrame  # as in BY_CASE_SCHEMA, but coded
CASE_GAINS_SCHEMA = columns(
    number="case",
    name="kind criterion baseline candidate task tie_reason",
    real="baseline_value candidate_value gain confidence quality_gap",
    text="doubt",
    flag="decides",
)


def by_case(inputs: GateInput) -> CaseGains:
    """With nothing compared, a system's gain is its score, from -1 for the worst to 1 for the best."""
    rules, compared = inputs.rules, len(inputs.pairs) > 0
    figures = position_figures(inputs.baseline_position_counts, ("system_b", "criterion", "task"))
    gaps = figures.lazy().select(
        "criterion", "task", "quality_gap", candidate="system_b", kind=pl.lit("verdict", pl.Categorical)
    )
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
    return (
        (inputs.pairs if compared else inputs.own_values)
        .lazy()
        .join(_quantity_table(inputs).lazy(), on=["kind", "criterion"])
        .join(gaps, on=["kind", "criterion", "candidate", "task"], how="left", nulls_equal=True)
        .with_columns(
            baseline=pl.lit(rules.baseline if compared else None, pl.Categorical),
            gain=(gain * pl.col("slope")).round(DIGITS),
            doubt=pl.when(pl.col("value").is_not_null()).then(doubt),
        )
        .sort("case", "candidate", "kind", "criterion")
        .select(CASE_GAINS_SCHEMA.names())
        .collect()
    )


def with_case_ids(cases: CaseGains, inputs: GateInput) -> pl.DataFrame:
    """The rows in BY_CASE_SCHEMA, with each case's id in place of its number."""
    with_ids = cases.with_columns(id=inputs.ids.gather(cases["case"]))
    return with_ids.select(BY_CASE_SCHEMA.names()).cast(BY_CASE_SCHEMA)


def with_rule_failures(cases: ByCase, inputs: GateInput) -> ByCase:
    """A case that fails a rule is as bad as can be, whatever the baseline did, and though not compared."""
    failed = {
        (id, rule.quantity.criterion, rule.system): rule.quantity.worst_and_best[0]
        for rule in inputs.case_rules
        if rule.gated
        for id in rule.failed
    }
    if not failed:
        return cases
    key = ["id", "kind", "criterion", "candidate"]
    rows = [(id, "score", criterion, system, worst) for (id, criterion, system), worst in failed.items()]
    found = pl.DataFrame(
        rows, {name: BY_CASE_SCHEMA[name] for name in (*key, "candidate_value")}, orient="row"
    )
    whole = pl.concat([cases, found.join(cases, on=key, how="anti")], how="diagonal")
    return whole.update(found.select(*key, gain=pl.lit(-1.0)), on=key).sort(
        "id", "candidate", "kind", "criterion"
    )


def _quantity_table(inputs: GateInput) -> pl.DataFrame:
    rows = [
        (*each.key, each.sign / each.span, sum(each.scale) / 2, each.is_compared)
        for each in inputs.quantities
    ]
    schema = columns(name="kind criterion", real="slope middle", flag="decides")
    return pl.DataFrame(rows, schema, orient="row")


def worst_cases(cases: CaseGains, inputs: GateInput) -> tuple[WorstCase, ...]:
    """Those that fail a rule, then the largest losses or the lowest scores. Each comes once a candidate."""
    found: dict[tuple[str, str], WorstCase] = {}
    for worst in (*_rule_failures(inputs), *_largest_losses(cases, inputs)):
        found.setdefault((worst.id, worst.candidate), worst)
    return tuple(found.values())[:_WORST_CASES]


def _rule_failures(inputs: GateInput) -> list[WorstCase]:
    """One of each rule in turn, so that a rule with many does not hide the others."""
    turns = [
        (not rule.is_broken, turn, id, rule)
        for rule in inputs.case_rules
        if rule.gated
        for turn, id in enumerate(rule.failed[:_WORST_CASES])
    ]
    return [
        WorstCase(
            id=id,
            candidate=rule.system,
            criterion=rule.quantity.criterion,
            baseline_value=None,
            candidate_value=rule.quantity.worst_and_best[0],
            reason=failure_reason(rule, id, inputs.rule_evidence),
            fails_rule=True,
        )
        for *_, id, rule in sorted(turns, key=lambda each: each[:3])[: 2 * _WORST_CASES]
    ]


def _largest_losses(cases: CaseGains, inputs: GateInput) -> tuple[WorstCase, ...]:
    losses = cases.filter(
        "decides", pl.col("gain") < pl.when(pl.col("baseline").is_null()).then(1).otherwise(0)
    )
    if not inputs.rules.paired:
        losses = losses.filter(pl.col("candidate").ne_missing(inputs.rules.baseline))
    order = ("gain", -pl.col("confidence").fill_null(0), "case", "candidate", "kind", "criterion")
    worst = losses.bottom_k(_WORST_CASES * len(inputs.quantities), by=order).sort(order)
    worst = worst.unique(["case", "candidate"], keep="first", maintain_order=True).head(_WORST_CASES)
    rows = inputs.table.filter(pl.col("case").is_in(worst["case"].implode()))
    signs = {quantity.key: quantity.sign for quantity in inputs.quantities}
    return tuple(
        WorstCase(
            id=inputs.ids[row["case"]],
            candidate=row["candidate"],
            criterion=row["criterion"],
            baseline_value=row["baseline_value"],
            candidate_value=row["candidate_value"],
            reason=_harshest_reason(
                rows.filter(case=row["case"], kind=row["kind"], criterion=row["criterion"]),
                row["candidate"],
                signs[row["kind"], row["criterion"]],
            ),
        )
        for row in worst.iter_rows(named=True)
    )


def _harshest_reason(rows: CodedJudgments, candidate: str, sign: int) -> str | None:
    """Where both orders agree, the reason from the order that showed the baseline as A."""
    reasoned = rows.filter(pl.coalesce("system", "system_b") == candidate).drop_nulls("reason")
    ordered = reasoned.sort(sign * pl.coalesce("score", WORTH_TO_B), "order", "reason", nulls_last=True)
    return next(iter(ordered["reason"]), None)


# Each system's own score on each case, with the reason of its harshest judgment.

CaseScores = pl.DataFrame  # `cause` says why a score is missing
CASE_SCORES_SCHEMA = columns(text="id system criterion kind", real="score") | columns(
    text="reason details cause task group", integer="trial"
)
_KEY = ["case", "system", "criterion", "kind"]


def case_scores(table: Judgments, inputs: GateInput) -> CaseScores:
    """`inputs` are those of all of `table`."""
    values = pl.concat([inputs.own_values, inputs.pairs.filter(kind="verdict")])
    lower = [each.criterion for each in inputs.quantities if each.lower_is_better]
    score = pl.when(pl.col("criterion").is_in(lower)).then(-pl.col("score")).otherwise("score")
    harshest = (
        _from_each_side(inputs)
        .filter(pl.col("method").ne_missing(NO_CLAIM))
        .with_columns(system=pl.coalesce("system", "system_b"))
        .sort(pl.coalesce(score, WORTH_TO_B), "trial", "order", "reason", nulls_last=True)
        .unique(_KEY, keep="first")
        .drop("score", "group")
        .join(
            values.select("case", "criterion", "kind", system="candidate", score="candidate_value"),
            on=_KEY,
            how="left",
        )
    )
    groups = table.group_by("id").agg(pl.col("group").max())
    errors = [
        read_details(cell).message if cause else None for cause, cell in harshest["cause", "details"].rows()
    ]
    found = harshest.with_columns(
        id=inputs.ids.gather(harshest["case"]),
        reason=pl.coalesce("reason", pl.Series(errors, dtype=pl.String)),
    ).join(groups, on="id")
    unchecked = table.filter(~APPLIES).sort("trial").unique(["id", "system", "criterion"], keep="first")
    parts = (each.select(CASE_SCORES_SCHEMA.keys()).cast(CASE_SCORES_SCHEMA) for each in (found, unchecked))
    return pl.concat(parts).sort("id", "system", "kind", "criterion")


def _from_each_side(inputs: GateInput) -> CodedJudgments:
    """Each verdict with a candidate as b. With no baseline, both systems are candidates."""
    table, baseline = inputs.table, inputs.rules.baseline
    if baseline is None:
        return pl.concat([table, turn_pairs(table.filter(kind="verdict"), pl.col("case").is_not_null())])
    return table.filter((pl.col("kind") == "score") | pl.col("system_a").eq_missing(baseline))


# How each figure changed from one run to the next, with its interval.

"""The cases behind a result, for reports and for the review queue."""

import polars as pl

from shinpan.analysis.estimates.position import figures_from
from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.judge_values import DIGITS, WORTH_TO_B
from shinpan.analysis.frames.schemas import columns
from shinpan.analysis.gate.case_rules import failure_reason
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.result import WorstCase
from shinpan.run_record import BY_CASE_SCHEMA, ByCase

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
    figures = figures_from(inputs.baseline_position_counts, ("system_b", "criterion", "task"))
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

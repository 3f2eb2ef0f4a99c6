"""The cases behind a result, for reports and for the review queue."""

import polars as pl

from shinpan.analysis.case_values import DIGITS, WORTH_TO_B
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.position import figures_from
from shinpan.result import WorstCase
from shinpan.run_record import BY_CASE_SCHEMA

_WORST_CASES = 5


def by_case(evidence: Evidence) -> pl.DataFrame:
    """With nothing compared, a system's gain is its score, from -1 for the worst to 1 for the best."""
    rules, compared = evidence.rules, len(evidence.pairs) > 0
    figures = figures_from(evidence.baseline_position_counts, ("system_b", "criterion", "task"))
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
        (evidence.pairs if compared else evidence.scores)
        .lazy()
        .join(_measure_table(evidence).lazy(), on=["kind", "criterion"])
        .join(gaps, on=["kind", "criterion", "candidate", "task"], how="left", nulls_equal=True)
        .with_columns(
            baseline=pl.lit(rules.baseline if compared else None, pl.Categorical),
            gain=(gain * pl.col("slope")).round(DIGITS),
            doubt=pl.when(pl.col("value").is_not_null()).then(doubt),
        )
        .sort("id", "candidate", "kind", "criterion")
        .select(*BY_CASE_SCHEMA, "decides")
        .collect()
    )


def named(cases: pl.DataFrame, evidence: Evidence) -> pl.DataFrame:
    """Rows of `by_case` in BY_CASE_SCHEMA, with names in place of numbers."""
    return (
        cases.with_columns(id=evidence.ids.gather(cases["id"]))
        .select(BY_CASE_SCHEMA.names())
        .cast(BY_CASE_SCHEMA)
    )


def _measure_table(evidence: Evidence) -> pl.DataFrame:
    rows = [
        (*each.key, each.sign / each.span, sum(each.scale) / 2, each.decides) for each in evidence.measures
    ]
    schema = {
        "kind": pl.Categorical,
        "criterion": pl.Categorical,
        "slope": float,
        "middle": float,
        "decides": bool,
    }
    return pl.DataFrame(rows, schema, orient="row")


def worst_cases(cases: pl.DataFrame, evidence: Evidence) -> tuple[WorstCase, ...]:
    """The largest losses, or the lowest scores, with each case named once for a candidate."""
    losses = cases.filter(
        "decides", pl.col("gain") < pl.when(pl.col("baseline").is_null()).then(1).otherwise(0)
    )
    order = ("gain", -pl.col("confidence").fill_null(0), "id", "candidate", "kind", "criterion")
    worst = losses.bottom_k(_WORST_CASES * len(evidence.measures), by=order).sort(order)
    worst = worst.unique(["id", "candidate"], keep="first", maintain_order=True).head(_WORST_CASES)
    rows = evidence.table.filter(pl.col("id").is_in(worst["id"].implode()))
    signs = {measure.key: measure.sign for measure in evidence.measures}
    return tuple(
        WorstCase(
            id=evidence.ids[case["id"]],
            candidate=case["candidate"],
            criterion=case["criterion"],
            baseline_value=case["baseline_value"],
            candidate_value=case["candidate_value"],
            reason=_harshest_reason(
                rows.filter(id=case["id"], kind=case["kind"], criterion=case["criterion"]),
                case["candidate"],
                signs[case["kind"], case["criterion"]],
            ),
        )
        for case in worst.iter_rows(named=True)
    )


def _harshest_reason(rows: pl.DataFrame, candidate: str, sign: int) -> str | None:
    """Where both orders agree, the reason from the order that showed the baseline as A."""
    reasoned = rows.filter(pl.coalesce("system", "system_b") == candidate).drop_nulls("reason")
    ordered = reasoned.sort(sign * pl.coalesce("score", WORTH_TO_B), "order", "reason", nulls_last=True)
    return next(iter(ordered["reason"]), None)

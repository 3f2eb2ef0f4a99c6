"""What each judge made of each case, once its repeats and orders are combined."""

from collections.abc import Sequence

import polars as pl

from shinpan.suite.rules import Rules

SCORE_KEY = ("judge", "id", "criterion", "system")
VERDICT_KEY = ("judge", "id", "criterion", "system_a", "system_b")

# A sum's last bits depend on the order of its terms. Rounding keeps row order out of results.
DIGITS = 10
UNVERIFIED_PENALTY = 0.5  # the share of confidence lost by a judgment whose evidence is not in the case

TOTAL_RANK = "total_rank"  # the mode of verdicts that were made from listwise ranks
NO_CALL = pl.col("mode").is_in(["check", "identical"]).fill_null(False)
WORTH_TO_B = pl.col("winner").replace_strict(
    {"a": 0.0, "tie": 0.5, "b": 1.0}, default=None, return_dtype=pl.Float64
)


def steady_mean(column: str | pl.Expr) -> pl.Expr:
    return (pl.col(column) if isinstance(column, str) else column).mean().round(DIGITS)


def score_values(table: pl.DataFrame) -> pl.DataFrame:
    """One row per SCORE_KEY, with value, confidence, noise, task, group and length.

    `value` is null when no repeat was read. `noise` is the part of its variance that more repeats remove.
    """
    rows = table.lazy().filter(kind="score").with_columns(value=pl.col("score"))
    near = (pl.col("scale_max") - pl.col("scale_min")) / 8
    return _over_repeats(table, rows, SCORE_KEY, near, [pl.col("task", "group", "length").max()]).collect()


def verdict_values(table: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """One row per VERDICT_KEY, with value (the worth to b), confidence, noise, flipped, tie_reason,
    identical, task, group, length_a and length_b. `value` is null when no repeat was read in every order."""
    settle = _by_probability(rules.tie_band) if rules.combine == "probability" else _by_agreement()
    pairs = order_pairs(table, ("task", "group", "length_a", "length_b")).with_columns(**settle)
    pairs = pairs.with_columns(value=pl.when("ranked").then("probability").otherwise("value"))
    read = pl.col("value").is_not_null()
    pairs = pairs.with_columns(
        pl.when(read).then("confidence").alias("confidence"),
        flipped=pl.when(read).then((pl.col("ab") != pl.col("ba")).fill_null(False)),
        flags=pl.lit(None, pl.String),
    )
    carried = [pl.col("task", "group", "length_a", "length_b", "settled_by").max(), pl.col("flipped").mean()]
    values = _over_repeats(table, pairs, VERDICT_KEY, pl.lit(0), carried)
    flipped = (pl.col("flipped") >= 0.5).fill_null(False)
    reason = (
        pl.when(pl.col("settled_by").is_not_null())
        .then("settled_by")
        .when(flipped)
        .then(pl.lit("tie_band" if rules.combine == "probability" else "position_flip"))
        .otherwise(pl.lit("judged"))
    )
    values = values.with_columns(
        flipped=flipped,
        tie_reason=pl.when(pl.col("value") == 0.5).then(reason),
        identical=pl.col("settled_by").eq_missing("identical") & pl.col("value").eq_missing(0.5),
    )
    return values.drop("settled_by").collect()


def order_pairs(table: pl.DataFrame, carried: Sequence[str] = ()) -> pl.LazyFrame:
    """One row per VERDICT_KEY and repeat, with the worth to b in each order: `ab` and `ba`.

    `worth` and `probability` are means over the orders. They are null when an order is missing, unless
    the judge was never asked any pair both ways. `both` says that each order has a row, read or not.
    """
    key = [*VERDICT_KEY, "repeat"]
    rows = (
        table.lazy()
        .filter(kind="verdict")
        .with_columns(worth=WORTH_TO_B)
        .with_columns(
            probability=pl.when(pl.col("worth").is_not_null()).then(pl.coalesce("probability", "worth")),
            ab=pl.when(order="ab").then("worth"),
            ba=pl.when(order="ba").then("worth"),
            ranked=pl.col("mode").eq_missing(TOTAL_RANK),
            has_ab=pl.col("order").eq_missing("ab"),
            has_ba=pl.col("order").eq_missing("ba"),
            settled_by=pl.when(mode="check")
            .then(pl.lit("checks"))
            .when(mode="identical")
            .then(pl.lit("identical")),
        )
    )
    pairs = rows.group_by(key).agg(
        pl.col("ab", "ba", "worth", "probability", "confidence").mean(),
        pl.col("has_ab", "has_ba", "ranked").any(),
        pl.col("settled_by", *(name for name in carried if name not in key)).max(),
    )
    pairs = pairs.with_columns(both=pl.col("has_ab") & pl.col("has_ba"))
    needs_both = (pl.col("has_ab") | pl.col("has_ba")) & pl.col("both").any().over("judge")
    complete = ~needs_both | (pl.col("ab").is_not_null() & pl.col("ba").is_not_null())
    return pairs.with_columns(pl.when(complete).then(pl.col("worth", "probability")).name.keep())


def _by_agreement() -> dict[str, pl.Expr]:
    disagree = pl.when(pl.col("ab") != pl.col("ba"))
    return {
        "value": disagree.then(0.5).otherwise("worth"),
        "confidence": disagree.then(0.5).otherwise("confidence"),
    }


def _by_probability(tie_band: float) -> dict[str, pl.Expr]:
    lean = (pl.col("probability") - 0.5).round(DIGITS)
    value = pl.when(lean.abs() <= tie_band).then(0.5).otherwise((lean.sign() + 1) / 2)
    agreed_tie = (pl.col("worth") == 0.5) & (pl.col("ab") == pl.col("ba")).fill_null(True) & (value == 0.5)
    return {"value": value, "confidence": pl.when(agreed_tie).then("confidence").otherwise(0.5 + lean.abs())}


def _over_repeats(
    table: pl.DataFrame, rows: pl.LazyFrame, key: Sequence[str], near: pl.Expr, carried: Sequence[pl.Expr]
) -> pl.LazyFrame:
    """Average `value`. With no confidence of their own, repeats give the share `near` their median."""
    value = pl.col("value")
    if table["repeat"].n_unique() > 1:
        agrees = (value - value.quantile(0.5, "lower").over(key)).abs() <= near
        unverified = pl.col("flags").str.contains("unverified_quote", literal=True).fill_null(False)
        share = pl.when(value.count().over(key) > 1).then(agrees * (1 - UNVERIFIED_PENALTY * unverified))
        rows = rows.with_columns(pl.coalesce("confidence", share))
    return rows.group_by(key).agg(
        steady_mean(value),
        steady_mean("confidence"),
        (value.var() / value.count()).round(DIGITS).alias("noise"),
        *carried,
    )

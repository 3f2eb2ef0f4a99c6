"""What each judge made of each case, once its repeats, orders and trials are combined."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments, case_column
from shinpan.analysis.frames.schemas import columns
from shinpan.analysis.frames.trials import has_trials
from shinpan.judgments import GRADED, Judgments, has_flag
from shinpan.suite.rules import Rules

# With the case, which is `id` as judgments come, and `case` once they are coded.
SCORE_KEY = ("judge", "criterion", "system")
VERDICT_KEY = ("judge", "criterion", "system_a", "system_b")

# A sum's last bits depend on the order of its terms. Rounding keeps row order out of results.
DIGITS = 10
UNVERIFIED_PENALTY = 0.5  # the share of confidence lost by a judgment whose evidence is not in the case

TOTAL_RANK = "total_rank"  # the mode of verdicts that were made from listwise ranks
WORTH_TO_B = pl.col("winner").replace_strict(
    {"a": 0.0, "tie": 0.5, "b": 1.0}, default=None, return_dtype=pl.Float64
)


# From coded judgments, the columns that these share with them are coded too.
# `noise` is the part of the value's variance that more repeats remove.
# `known` is the share of the case's trials that have a value.
_VALUES = columns(text="judge id criterion task group", real="value confidence noise known")
JudgeScores = pl.DataFrame
JUDGE_SCORES_SCHEMA = _VALUES | columns(text="system", integer="length")
JudgeVerdicts = pl.DataFrame
JUDGE_VERDICTS_SCHEMA = _VALUES | columns(
    text="system_a system_b tie_reason", integer="length_a length_b", flag="flipped identical"
)


def rounded_mean(column: str | pl.Expr) -> pl.Expr:
    return (pl.col(column) if isinstance(column, str) else column).mean().round(DIGITS)


def win_tie_or_loss(worth: pl.Expr) -> pl.Expr:
    return (worth - 0.5).sign() / 2 + 0.5


def score_values(table: Judgments | CodedJudgments) -> JudgeScores:
    """One row per case and SCORE_KEY. `value` is null when no repeat was read."""
    rows = table.lazy().filter(kind="score").with_columns(value=pl.col("score"))
    near = (pl.col("scale_max") - pl.col("scale_min")) / 8
    values = _over_repeats(table, rows, SCORE_KEY, near, [pl.col("task", "group", "length").max()])
    return _over_trials(table, values, SCORE_KEY, [_mean_length("length")]).collect()


def verdict_values(table: Judgments | CodedJudgments, rules: Rules) -> JudgeVerdicts:
    """One row per case and VERDICT_KEY. `value`, the worth to b, is null unless a repeat has every order."""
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
    settled_by = pl.when(pl.col("settled_by").n_unique() == 1).then(pl.col("settled_by").first())
    carried = [_mean_length("length_a", "length_b"), pl.col("flipped").mean(), settled_by]
    values = _over_trials(table, values, VERDICT_KEY, carried)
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


def order_pairs(table: Judgments | CodedJudgments, carried: Sequence[str] = ()) -> pl.LazyFrame:
    """One row per case, VERDICT_KEY, trial and repeat, with the worth to b in each order: `ab` and `ba`.

    `worth` and `probability` are means over the orders. They are null when an order is missing, unless
    the judge was never asked any pair both ways. `both` says that each order has a row, read or not.
    """
    key = [case_column(table), *VERDICT_KEY, *_trial(table), "repeat"]
    rows = (
        table.lazy()
        .filter(kind="verdict")
        .with_columns(worth=WORTH_TO_B)
        .with_columns(
            probability=pl.when(pl.col("worth").is_not_null()).then(pl.coalesce("probability", "worth")),
            ab=pl.when(order="ab").then("worth"),
            ba=pl.when(order="ba").then("worth"),
            ranked=pl.col("mode").is_in([TOTAL_RANK, GRADED]).fill_null(False),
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
    table: Judgments | CodedJudgments,
    rows: pl.LazyFrame,
    key: Sequence[str],
    near: pl.Expr,
    carried: Sequence[pl.Expr],
) -> pl.LazyFrame:
    """Average `value`. With no confidence of their own, repeats give the share `near` their median."""
    value, key = pl.col("value"), [case_column(table), *key, *_trial(table)]
    if table["repeat"].n_unique() > 1:
        agrees = (value - value.quantile(0.5, "lower").over(key)).abs() <= near
        unverified = has_flag("unverified_quote")
        share = pl.when(value.count().over(key) > 1).then(agrees * (1 - UNVERIFIED_PENALTY * unverified))
        rows = rows.with_columns(pl.coalesce("confidence", share))
    return rows.group_by(key).agg(
        rounded_mean(value),
        rounded_mean("confidence"),
        (value.var() / value.count()).round(DIGITS).alias("noise"),
        *carried,
    )


def _over_trials(
    table: Judgments | CodedJudgments, values: pl.LazyFrame, key: Sequence[str], carried: Sequence[pl.Expr]
) -> pl.LazyFrame:
    values = values.with_columns(known=pl.col("value").is_not_null().cast(pl.Float64))
    if not has_trials(table):
        return values
    return values.group_by(case_column(table), *key).agg(
        *map(rounded_mean, ("value", "confidence", "known")),
        (pl.col("noise").mean() / pl.col("noise").count()).round(DIGITS),
        pl.col("task", "group").max(),
        *carried,
    )


def _trial(table: Judgments | CodedJudgments) -> list[str]:
    """As part of a key, only where it tells rows apart: each part slows the grouping of a million rows."""
    return ["trial"] if has_trials(table) else []


def _mean_length(*names: str) -> pl.Expr:
    return pl.col(names).mean().round().cast(pl.Int64)

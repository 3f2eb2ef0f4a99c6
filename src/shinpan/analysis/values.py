"""One value for each case: from a judge's orders, repeats and trials, and then from a whole panel."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from shinpan.analysis.items import RANGES_SCHEMA, with_ranges
from shinpan.analysis.outputs import without_baseline_failures
from shinpan.analysis.quantities import Quantity, parts_of_overall
from shinpan.judgments import (
    BATTLE,
    GRADED,
    HAS_VALUE,
    OF_A_FAILURE,
    OVERALL,
    SYSTEM_JUDGED,
    WAS_MADE,
    WORTH_TO_B,
    CodedJudgments,
    Judgments,
    case_column,
    columns,
    has_flag,
    has_trials,
)
from shinpan.suite.schema import Rules

# Each of the first two keys also takes the case, which is `id`, or `case` once judgments are coded.
_SCORE_KEY = ("judge", "criterion", "system")
VERDICT_KEY = ("judge", "criterion", "system_a", "system_b")
CASE_KEY = ("kind", "criterion", "candidate", "case")

# A sum's last bits depend on the order of its terms. Rounding keeps row order out of results.
DIGITS = 10
_UNVERIFIED_PENALTY = 0.5  # the share of confidence lost by a judgment whose evidence is not in the case
TOTAL_RANK = "total_rank"  # the mode of verdicts that were made from listwise ranks

# From coded judgments, the columns that these share with them are coded too.
# `noise` is the part of the value's variance that more repeats remove.
# `known` is the share of the case's trials that have a value.
JudgeScores = pl.DataFrame  # by judge, case, criterion and system: `value`, `confidence`, `noise` and `known`
JudgeVerdicts = pl.DataFrame  # the same by pair of systems, with `tie_reason`, `flipped` and `identical`

# `value` is what is averaged: a score, a difference of scores, or a verdict's worth to the candidate.
# `worst` is the value had each judge's missing judgment been the worst for the candidate. It is null for a
# difference that lacks both sides, where the judge's failure says nothing of the candidate.
# `whole_loss` is then the worst that it could be, where negative points make that more than the scale.
# `failed` is the share of the candidate's trials in which it failed to make an output.
# `identical` is true where nothing shows that the two outputs differ.
CASE_SCHEMA = columns(
    name="kind criterion candidate task tie_reason",
    number="case group baseline_length candidate_length",
    real="value worst whole_loss baseline_value candidate_value confidence noise label failed",
    flag="flipped split identical",
)
CaseValues = pl.DataFrame  # sorted by case, so that no sum depends on the order of the rows

PanelMissing = pl.DataFrame  # a row wherever one of a panel's judges lacks a value
PANEL_MISSING_SCHEMA = columns(
    name="kind criterion candidate judge", number="case", real="baseline_value candidate_value"
)

Battles = pl.DataFrame  # a row for each case, pair and criterion. `value` is the worth to b, or null
BATTLES_SCHEMA = columns(
    name="criterion system_a system_b task", number="case group", real="value confidence"
)

_CASE_VALUES = ("baseline_value", "candidate_value")
_CARRIED = pl.col("task", "group", "baseline_length", "candidate_length").max()
_NOISE = (pl.col("noise").mean() / pl.col("noise").count()).alias("noise")


@dataclass(frozen=True)
class CaseTable:
    cases: CaseValues
    missing: PanelMissing


def case_tables(
    table: CodedJudgments, rules: Rules, quantities: Sequence[Quantity]
) -> tuple[CaseTable, CaseTable]:
    """Return each system's scores, and each candidate's comparisons. The baseline must be `system_a`."""
    none = CaseTable(pl.DataFrame(schema=CASE_SCHEMA), pl.DataFrame(schema=PANEL_MISSING_SCHEMA))
    values = _judge_scores(table) if (table["kind"] == "score").any() else None
    scores = none if values is None else _with_failures(_scores(values, quantities), table)
    if rules.baseline is None or not rules.paired:
        return scores, none
    compared, parts = without_baseline_failures(table, rules.baseline), [none]
    if values is not None:
        values = values if len(compared) == len(table) else _judge_scores(compared)
        found = _differences(values, rules.baseline, quantities)
        parts.append(replace(found, cases=_with_identical(found.cases, compared, rules.baseline)))
    if (table["kind"] == "verdict").any():
        parts.append(_verdicts(compared, rules))
    cases, missing = pl.concat(each.cases for each in parts), pl.concat(each.missing for each in parts)
    return scores, _with_failures(CaseTable(cases.sort("case"), missing), compared)


def baseline_scores(rows: CodedJudgments, scores: CaseValues, quantities: Sequence[Quantity]) -> CaseValues:
    """Return the baseline's values for an unpaired comparison, with the best score as `worst`."""
    values = _judge_scores(rows)
    turned = [replace(each, lower_is_better=not each.lower_is_better) for each in quantities]
    best = _scores(values, turned).cases.select(*CASE_KEY, "worst")
    return (
        _scores(values, quantities)
        .cases.update(best, on=CASE_KEY)
        .update(scores.select(*CASE_KEY, "label"), on=CASE_KEY)
        .with_columns(worst=pl.when(_is_weighted_overall(quantities)).then("value").otherwise("worst"))
        .sort("case")
    )


def battles_of(table: CodedJudgments, rules: Rules) -> Battles:
    """Return the panel's verdicts between any two systems, for a run with no baseline."""
    key = ["case", "criterion", "system_a", "system_b"]
    return (
        verdict_values(table, rules)
        .filter(pl.col("system_a") != pl.col("system_b"))
        .group_by(key)
        .agg(pl.col("task", "group").max(), panel_vote("value"), rounded_mean("confidence"))
        .sort(key)
        .select(BATTLES_SCHEMA.names())
    )


def against_the_rest(battles: Battles) -> CaseValues:
    """Return each system's mean worth against its rivals in each case."""
    turned = battles.with_columns(candidate="system_a", value=1 - pl.col("value"))
    sides = pl.concat([battles.with_columns(candidate="system_b"), turned])
    means = sides.group_by("case", "criterion", "candidate").agg(
        pl.col("task", "group").max(), rounded_mean("value"), rounded_mean("confidence")
    )
    return _shaped(means.with_columns(kind=pl.lit("verdict"), candidate_value="value")).sort("case")


def score_values(table: Judgments | CodedJudgments) -> JudgeScores:
    """Return each judge's score of each output. `value` is null where no repeat was read."""
    rows = table.lazy().filter(kind="score").with_columns(value=pl.col("score"))
    near = (pl.col("scale_max") - pl.col("scale_min")) / 8
    values = _over_repeats(table, rows, _SCORE_KEY, near, [pl.col("task", "group", "length").max()])
    return _over_trials(table, values, _SCORE_KEY, [_mean_length("length")]).collect()


def verdict_values(table: Judgments | CodedJudgments, rules: Rules) -> JudgeVerdicts:
    """Return each judge's verdict on each pair, as the worth to b. It needs a repeat with every order."""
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
    """Return a row for each judge's pair, trial and repeat, with the worth to b in `ab` and in `ba`.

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


def rounded_mean(column: str | pl.Expr) -> pl.Expr:
    return (pl.col(column) if isinstance(column, str) else column).mean().round(DIGITS)


def win_tie_or_loss(worth: pl.Expr) -> pl.Expr:
    return (worth - 0.5).sign() / 2 + 0.5


def panel_vote(worth: str) -> pl.Expr:
    """Give each judge an equal share of the case. A majority would turn a loss and a tie into a tie."""
    return rounded_mean(worth)


def largest_side(worth: pl.Expr) -> pl.Expr:
    """Count the judges that gave the commonest of a win, a tie and a loss."""
    return pl.max_horizontal((win_tie_or_loss(worth) == side).sum() for side in (0, 0.5, 1))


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
        share = pl.when(value.count().over(key) > 1).then(agrees * (1 - _UNVERIFIED_PENALTY * unverified))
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
    """Add the trial to a key only where it tells rows apart, since each part slows a large grouping."""
    return ["trial"] if has_trials(table) else []


def _mean_length(*names: str) -> pl.Expr:
    return pl.col(names).mean().round().cast(pl.Int64)


def _judge_scores(table: CodedJudgments) -> pl.DataFrame:
    names = {"system": "candidate", "value": "candidate_value", "length": "candidate_length"}
    return with_ranges(score_values(table), table).rename(names)


def _scores(values: pl.DataFrame, quantities: Sequence[Quantity]) -> CaseTable:
    worst = _filled(
        pl.col("candidate_value"), "known", pl.coalesce("lowest", _scale_end(quantities, best=False))
    )
    by_judge = _shaped(values.with_columns(kind=pl.lit("score"), worst=worst), "judge")
    cases = _with_overall(_score_panel(by_judge, quantities), quantities)
    return CaseTable(
        cases.with_columns(value="candidate_value").sort("case"), _lacking(by_judge, "candidate_value")
    )


def _differences(values: pl.DataFrame, baseline: str, quantities: Sequence[Quantity]) -> CaseTable:
    old, new = map(pl.col, _CASE_VALUES)
    lowest, highest = (_scale_end(quantities, best=best) for best in (False, True))

    def if_either(difference: pl.Expr) -> pl.Expr:
        return pl.when(old.is_not_null() | new.is_not_null()).then(difference.round(DIGITS))

    worst = if_either(new.fill_null(lowest) - old.fill_null(highest))
    least, most = pl.coalesce("lowest", lowest), pl.coalesce("highest_right", highest)
    of_trials = _filled(new, "known", least) - _filled(old, "known_right", most)
    # The items that were answered may show a loss though neither side has a score, unless both are one text.
    is_partial = (pl.col("partial") | pl.col("partial_right")) & pl.col("asked").ne_missing(
        pl.col("asked_right")
    )
    of_trials = pl.when(is_partial).then(of_trials.round(DIGITS)).otherwise(if_either(of_trials))
    by_judge = _paired_with_baseline(values, baseline)
    by_judge = by_judge.with_columns(
        worst=pl.when("asked_both").then(of_trials), whole_loss=pl.col("lowest") - most
    )
    cases = _score_panel(by_judge[[*CASE_SCHEMA, "judge"]], quantities)
    difference = (new - old).round(DIGITS)
    is_weighted = _is_weighted_overall(quantities)
    same_length = pl.col("baseline_length") == pl.col("candidate_length")
    cases = _with_overall(cases, quantities).with_columns(
        value=difference,
        worst=pl.when(is_weighted).then(difference).otherwise(pl.coalesce("worst", worst)),
        identical=(same_length & (difference == 0)).fill_null(False),
    )
    return CaseTable(cases, _lacking(by_judge.filter("asked_both"), *_CASE_VALUES))


def _paired_with_baseline(values: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Join each judge's two scores of a case. A case with no row for one of the systems is missing for it.

    `asked_both` is false for a judge that was never asked about one of them, and so has no part in comparing.
    """
    values = values.with_columns(asked_both=True)
    by_system = values.partition_by("candidate", as_dict=True)
    old = by_system.pop((baseline,), values.clear()).drop("candidate")
    old = old.rename({"candidate_value": "baseline_value", "candidate_length": "baseline_length"})
    asked_both = (pl.col("asked_both").any() & pl.col("asked_both_right").any()).over("judge", "criterion")
    paired = [
        new.join(
            old, on=["judge", "case", "criterion"], how="full", coalesce=True, nulls_equal=True
        ).with_columns(
            kind=pl.lit("score"),
            candidate=pl.lit(candidate, pl.String),
            task=pl.coalesce("task_right", "task"),
            group=pl.coalesce("group_right", "group"),
            confidence=pl.min_horizontal("confidence", "confidence_right"),
            noise=pl.col("noise") + pl.col("noise_right"),
            asked_both=asked_both,
        )
        for (candidate,), new in by_system.items()
    ]
    sided = ["known", *RANGES_SCHEMA]
    frames = paired or [values.clear().with_columns(pl.col(sided).name.suffix("_right"))]
    extra = ("judge", "asked_both", *sided, *(f"{name}_right" for name in sided))
    return pl.concat(_shaped(frame, *extra) for frame in frames)


def _with_identical(cases: CaseValues, table: CodedJudgments, baseline: str) -> CaseValues:
    """Mark the unjudged cases whose outputs are the same. They share a request, or their rows say so."""
    if not cases["worst"].null_count():
        return cases
    key = ["case", "criterion", "candidate"]
    rows = table.filter(pl.col("score").is_null(), WAS_MADE, kind="score")
    asked = rows.select(
        "case", "criterion", candidate="system", text=pl.when(mode="identical").then("mode").otherwise("hash")
    )
    theirs = asked.filter(candidate=baseline).select("case", "criterion", "text", same=True).unique()
    joined = asked.join(theirs, on=["case", "criterion", "text"], how="left")
    same = joined.group_by(key).agg(identical=pl.col("same").fill_null(False).all()).filter("identical")
    return cases.update(same.join(cases.filter(pl.col("worst").is_null()), on=key, how="semi"), on=key)


def _score_panel(by_judge: pl.DataFrame, quantities: Sequence[Quantity]) -> CaseValues:
    """Average the judges. For a difference, only those that scored both systems count."""
    if by_judge.n_unique(["criterion", "judge"]) == by_judge["criterion"].n_unique():
        return by_judge.drop("judge")
    both = pl.all_horizontal(pl.col(_CASE_VALUES).is_not_null())
    averaged = (
        "confidence",
        "worst",
        "whole_loss",
        *_CASE_VALUES,
        *(f"{name}_of_both" for name in _CASE_VALUES),
    )
    cases = (
        by_judge.with_columns(pl.when(both).then(pl.col(_CASE_VALUES)).name.suffix("_of_both"))
        .group_by(CASE_KEY)
        .agg(
            _CARRIED,
            _NOISE,
            *map(rounded_mean, averaged),
            spread=pl.max_horizontal(pl.col(name).max() - pl.col(name).min() for name in _CASE_VALUES),
        )
    )
    spans = {quantity.criterion: quantity.span for quantity in quantities if quantity.kind == "score"}
    return _shaped(
        cases.with_columns(
            *(pl.when(both).then(f"{name}_of_both").otherwise(name).alias(name) for name in _CASE_VALUES),
            split=pl.col("spread") >= _by_criterion(spans) / 2,
        )
    )


def _with_overall(cases: pl.DataFrame, quantities: Sequence[Quantity]) -> CaseValues:
    """Add the weighted overall, which is missing for a case that lacks any of its parts."""
    parts = parts_of_overall(quantities)
    if not parts:
        return cases
    overall = next(quantity for quantity in quantities if quantity.key == ("score", OVERALL))
    total = sum(part.weight for part in parts)
    slope = _by_criterion({p.criterion: p.sign * p.weight / total * overall.span / p.span for p in parts})

    def summed(name: str) -> pl.Expr:
        return (overall.scale[0] + pl.col(name).sum()).round(DIGITS).alias(name)

    weighted = (
        cases.filter(pl.col("criterion").is_in([part.criterion for part in parts]))
        .with_columns(
            ((pl.col(name) - _scale_end(parts, best=False)) * slope).alias(name)
            for name in (*_CASE_VALUES, "worst")
        )
        .group_by("kind", "candidate", "case")
        .agg(
            _CARRIED,
            pl.col("confidence").min(),
            summed("worst"),
            *(pl.when(pl.col(name).count() == len(parts)).then(summed(name)) for name in _CASE_VALUES),
        )
    )
    return pl.concat([cases, _shaped(weighted.with_columns(criterion=pl.lit(OVERALL)))])


def _is_weighted_overall(quantities: Sequence[Quantity]) -> pl.Expr:
    """Select the weighted overall's rows. It is never gated, so it needs no worst case."""
    return (pl.col("criterion") == OVERALL) & bool(parts_of_overall(quantities))


def _verdicts(table: CodedJudgments, rules: Rules) -> CaseTable:
    names = {"system_b": "candidate", "length_a": "baseline_length", "length_b": "candidate_length"}
    by_judge = verdict_values(table, rules).filter(system_a=rules.baseline).rename(names)
    filled = {"kind": pl.lit("verdict"), "candidate_value": pl.col("value")}
    by_judge = _shaped(by_judge.with_columns(**filled, worst=_filled(pl.col("value"), "known", 0)), "judge")
    cases = _verdict_panel(by_judge) if by_judge["judge"].n_unique() > 1 else by_judge
    cases = cases if (table["mode"] == BATTLE).any() else _with_unjudged(cases)
    cases = cases.with_columns(pl.col("worst").fill_null(0), **filled)
    return CaseTable(_shaped(cases), _lacking(by_judge, "candidate_value"))


def _verdict_panel(by_judge: pl.DataFrame) -> pl.DataFrame:
    cases = by_judge.group_by(CASE_KEY).agg(
        _CARRIED,
        _NOISE,
        *map(panel_vote, ("value", "worst")),
        rounded_mean("confidence"),
        pl.col("flipped").mean(),
        pl.col("identical").all(),
        pl.col("tie_reason").cast(pl.String).max(),
        voters=pl.col("value").count(),
        agreeing=largest_side(pl.col("value")),
    )
    largest = pl.when(pl.col("voters") > 0).then(pl.col("agreeing") / pl.col("voters"))
    why = pl.when(largest <= 0.5).then(pl.lit("split_panel")).otherwise("tie_reason")
    return cases.with_columns(
        confidence=pl.when(pl.col("voters") > 1)
        .then(pl.min_horizontal("confidence", largest))
        .otherwise("confidence"),
        split=largest <= 0.5,
        flipped=pl.col("flipped") >= 0.5,
        tie_reason=pl.when(pl.col("value") == 0.5).then(why),
    )


def _with_unjudged(cases: pl.DataFrame) -> pl.DataFrame:
    """Add an empty row for each case that a candidate lacks, where the candidates share their cases."""
    candidates = cases.select("candidate").unique()
    if len(candidates) < 2 or cases.n_unique(["case", "candidate"]) == cases["case"].n_unique():
        return cases
    asked = cases.group_by("criterion", "case").agg(pl.col("task", "group").max())
    absent = asked.join(candidates, how="cross").join(
        cases, on=["criterion", "case", "candidate"], how="anti"
    )
    return pl.concat([cases, absent], how="diagonal")


def _with_failures(found: CaseTable, table: CodedJudgments) -> CaseTable:
    if not table.select(OF_A_FAILURE.any()).item():
        return found
    key = ["kind", "case", "candidate"]
    shares = (
        table.filter(HAS_VALUE)
        .group_by("kind", "case", "trial", candidate=SYSTEM_JUDGED)
        .agg(failed=OF_A_FAILURE.any())
        .group_by(key)
        .agg(pl.col("failed").mean())
    )
    cases = found.cases.drop("failed").join(shares, on=key, how="left", maintain_order="left")
    return CaseTable(cases.select(CASE_SCHEMA.names()), found.missing)


def _filled(value: pl.Expr, known: str, filling: pl.Expr | float) -> pl.Expr:
    """Return the mean over trials, had those with no value all been `filling`."""
    share = pl.col(known).fill_null(0)
    return pl.when(share == 1).then(value).otherwise(share * value.fill_null(0) + (1 - share) * filling)


def _lacking(by_judge: pl.DataFrame, *values: str) -> PanelMissing:
    rows = by_judge[PANEL_MISSING_SCHEMA.names()]
    return (
        rows.filter(pl.any_horizontal(pl.col(values).is_null()))
        if rows["judge"].n_unique() > 1
        else rows.clear()
    )


def _shaped(frame: pl.DataFrame, *extra: str) -> pl.DataFrame:
    """Give the frame the columns of CASE_SCHEMA, and keep only the `extra` ones beside them."""
    present = frame.schema
    typed = (
        pl.col(name).cast(dtype) if name in present else pl.lit(None, dtype).alias(name)
        for name, dtype in CASE_SCHEMA.items()
        if present.get(name) != dtype
    )
    return frame.with_columns(typed)[[*CASE_SCHEMA, *extra]]


def _scale_end(quantities: Sequence[Quantity], *, best: bool) -> pl.Expr:
    return _by_criterion(
        {each.criterion: each.worst_and_best[best] for each in quantities if each.kind == "score"}
    )


def _by_criterion(numbers: dict[str, float]) -> pl.Expr:
    return pl.col("criterion").replace_strict(numbers, default=None, return_dtype=pl.Float64)

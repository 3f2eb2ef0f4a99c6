"""One value per case, from all of a panel's judges: a system's score, or a candidate against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.judge_values import (
    DIGITS,
    rounded_mean,
    score_values,
    verdict_values,
    win_tie_or_loss,
)
from shinpan.analysis.frames.outputs import without_baseline_failures
from shinpan.analysis.frames.quantities import Quantity, parts_of_overall
from shinpan.analysis.frames.schemas import columns
from shinpan.judgments import BATTLE, OF_A_FAILURE, OVERALL, WAS_MADE
from shinpan.suite.rules import Rules

CASE_KEY = ("kind", "criterion", "candidate", "case")
# `value` is what is averaged: a score, a difference of scores, or a verdict's worth to the candidate.
# `worst` is the value had each judge's missing judgment been the worst for the candidate. It is null for a
# difference that lacks both sides, where the judge's failure says nothing of the candidate.
# `failed` is the share of the candidate's trials in which it failed to make an output.
# `identical` is true where nothing shows that the two outputs differ.
CASE_SCHEMA = columns(
    name="kind criterion candidate task tie_reason",
    number="case group baseline_length candidate_length",
    real="value worst baseline_value candidate_value confidence noise label failed",
    flag="flipped split identical",
)
CaseValues = pl.DataFrame  # sorted by case, so that no sum depends on the order of the rows

PanelMissing = pl.DataFrame  # a row wherever one of a panel's judges lacks a value
PANEL_MISSING_SCHEMA = columns(
    name="kind criterion candidate judge", number="case", real="baseline_value candidate_value"
)

_VALUES = ("baseline_value", "candidate_value")
_CARRIED = pl.col("task", "group", "baseline_length", "candidate_length").max()
_NOISE = (pl.col("noise").mean() / pl.col("noise").count()).alias("noise")


@dataclass(frozen=True)
class CaseTable:
    cases: CaseValues
    missing: PanelMissing


def case_tables(
    table: CodedJudgments, rules: Rules, quantities: Sequence[Quantity]
) -> tuple[CaseTable, CaseTable]:
    """Each system's scores, and each candidate's comparisons. The baseline must be `system_a`."""
    values = _judge_scores(table)
    scores = _with_failures(_scores(values, quantities), table)
    if rules.baseline is None or not rules.paired:
        return scores, CaseTable(scores.cases.clear(), scores.missing.clear())
    compared = without_baseline_failures(table, rules.baseline)
    values = values if len(compared) == len(table) else _judge_scores(compared)
    differences, verdicts = _differences(values, rules.baseline, quantities), _verdicts(compared, rules)
    pairs = CaseTable(
        pl.concat([_with_identical(differences.cases, compared, rules.baseline), verdicts.cases]).sort(
            "case"
        ),
        pl.concat([differences.missing, verdicts.missing]),
    )
    return scores, _with_failures(pairs, compared)


def baseline_scores(rows: CodedJudgments, scores: CaseValues, quantities: Sequence[Quantity]) -> CaseValues:
    """The baseline's `rows` for a comparison with other cases, with the best score as `worst`."""
    values = _judge_scores(rows)
    turned = [replace(each, lower_is_better=not each.lower_is_better) for each in quantities]
    best = _scores(values, turned).cases.select(*CASE_KEY, "worst")
    is_weighted = (pl.col("criterion") == OVERALL) & bool(parts_of_overall(quantities))  # it is never gated
    return (
        _scores(values, quantities)
        .cases.update(best, on=CASE_KEY)
        .update(scores.select(*CASE_KEY, "label"), on=CASE_KEY)
        .with_columns(worst=pl.when(is_weighted).then("value").otherwise("worst"))
        .sort("case")
    )


def _with_identical(cases: CaseValues, table: CodedJudgments, baseline: str) -> CaseValues:
    """Mark the unjudged cases whose outputs are the same. They share a request, or their rows say so."""
    if not cases["worst"].null_count():
        return cases
    key = ["case", "criterion", "candidate"]
    rows = table.filter(
        pl.col("score").is_null(),
        WAS_MADE,
        kind="score",
    )
    asked = rows.select(
        "case", "criterion", candidate="system", text=pl.when(mode="identical").then("mode").otherwise("hash")
    )
    theirs = asked.filter(candidate=baseline).select("case", "criterion", "text", same=True).unique()
    joined = asked.join(theirs, on=["case", "criterion", "text"], how="left")
    same = joined.group_by(key).agg(identical=pl.col("same").fill_null(False).all()).filter("identical")
    return cases.update(same.join(cases.filter(pl.col("worst").is_null()), on=key, how="semi"), on=key)


def _judge_scores(table: CodedJudgments) -> pl.DataFrame:
    names = {"system": "candidate", "value": "candidate_value", "length": "candidate_length"}
    return score_values(table).rename(names)


def _with_failures(found: CaseTable, table: CodedJudgments) -> CaseTable:
    if not table.select(OF_A_FAILURE.any()).item():
        return found
    key = ["kind", "case", "candidate"]
    shares = (
        table.filter(pl.col("score").is_not_null() | pl.col("winner").is_not_null())
        .group_by("kind", "case", "trial", candidate=pl.coalesce("system", "system_b"))
        .agg(failed=OF_A_FAILURE.any())
        .group_by(key)
        .agg(pl.col("failed").mean())
    )
    cases = found.cases.drop("failed").join(shares, on=key, how="left", maintain_order="left")
    return CaseTable(cases.select(CASE_SCHEMA.names()), found.missing)


def _filled(value: pl.Expr, known: str, filling: pl.Expr | float) -> pl.Expr:
    """A mean over trials, had those with no value all been `filling`."""
    share = pl.col(known).fill_null(0)
    return pl.when(share == 1).then(value).otherwise(share * value.fill_null(0) + (1 - share) * filling)


def _scores(values: pl.DataFrame, quantities: Sequence[Quantity]) -> CaseTable:
    worst = _filled(pl.col("candidate_value"), "known", _scale_end(quantities, best=False))
    by_judge = _shaped(values.with_columns(kind=pl.lit("score"), worst=worst), "judge")
    cases = _with_overall(_score_panel(by_judge, quantities), quantities).with_columns(
        value="candidate_value"
    )
    return CaseTable(cases.sort("case"), _lacking(by_judge, "candidate_value"))


def _differences(values: pl.DataFrame, baseline: str, quantities: Sequence[Quantity]) -> CaseTable:
    old, new = map(pl.col, _VALUES)
    lowest, highest = (_scale_end(quantities, best=best) for best in (False, True))

    def if_either(difference: pl.Expr) -> pl.Expr:
        return pl.when(old.is_not_null() | new.is_not_null()).then(difference.round(DIGITS))

    worst = if_either(new.fill_null(lowest) - old.fill_null(highest))
    of_trials = if_either(_filled(new, "known", lowest) - _filled(old, "known_right", highest))
    by_judge = _paired_with_baseline(values, baseline).with_columns(
        worst=pl.when("asked_both").then(of_trials)
    )
    cases = _score_panel(by_judge.drop("asked_both", "known", "known_right"), quantities)
    difference = (new - old).round(DIGITS)
    is_weighted = (pl.col("criterion") == OVERALL) & bool(parts_of_overall(quantities))  # it is never gated
    same_length = pl.col("baseline_length") == pl.col("candidate_length")
    cases = _with_overall(cases, quantities).with_columns(
        value=difference,
        worst=pl.when(is_weighted).then(difference).otherwise(pl.coalesce("worst", worst)),
        identical=(same_length & (difference == 0)).fill_null(False),
    )
    return CaseTable(cases, _lacking(by_judge.filter("asked_both"), *_VALUES))


def _lacking(by_judge: pl.DataFrame, *values: str) -> PanelMissing:
    rows = by_judge if by_judge["judge"].n_unique() > 1 else by_judge.clear()
    return rows.filter(pl.any_horizontal(pl.col(values).is_null())).select(PANEL_MISSING_SCHEMA.names())


def _shaped(frame: pl.DataFrame, *extra: str) -> pl.DataFrame:
    present = set(frame.columns)
    typed = (
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in CASE_SCHEMA.items()
    )
    return frame.select(*typed, *extra)


def _paired_with_baseline(values: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Each judge's two scores of a case. A case with no row for one of the systems is missing for it.

    `asked_both` is false for a judge that was never asked about one of them, and so has no part in comparing.
    """
    by_system = values.with_columns(asked_both=True).partition_by("candidate", as_dict=True)
    none = values.clear().with_columns(asked_both=True)
    old = by_system.pop((baseline,), none).drop("candidate")
    old = old.rename({"candidate_value": "baseline_value", "candidate_length": "baseline_length"})
    paired = (
        new.join(
            old, on=["judge", "case", "criterion"], how="full", coalesce=True, nulls_equal=True
        ).with_columns(
            kind=pl.lit("score"),
            candidate=pl.lit(candidate, pl.String),
            task=pl.coalesce("task_right", "task"),
            group=pl.coalesce("group_right", "group"),
            confidence=pl.min_horizontal("confidence", "confidence_right"),
            noise=pl.col("noise") + pl.col("noise_right"),
            asked_both=(pl.col("asked_both").any() & pl.col("asked_both_right").any()).over(
                "judge", "criterion"
            ),
        )
        for (candidate,), new in by_system.items()
    )
    frames = (none.with_columns(known_right="known"), *paired)
    return pl.concat(_shaped(frame, "judge", "asked_both", "known", "known_right") for frame in frames)


def _score_panel(by_judge: pl.DataFrame, quantities: Sequence[Quantity]) -> CaseValues:
    """Average the judges. For a difference, only those that scored both systems count."""
    if by_judge.n_unique(["criterion", "judge"]) == by_judge["criterion"].n_unique():
        return by_judge.drop("judge")
    both = pl.all_horizontal(pl.col(_VALUES).is_not_null())
    averaged = ("confidence", "worst", *_VALUES, *(f"{name}_of_both" for name in _VALUES))
    cases = (
        by_judge.with_columns(pl.when(both).then(pl.col(_VALUES)).name.suffix("_of_both"))
        .group_by(CASE_KEY)
        .agg(
            _CARRIED,
            _NOISE,
            *map(rounded_mean, averaged),
            spread=pl.max_horizontal(pl.col(name).max() - pl.col(name).min() for name in _VALUES),
        )
    )
    spans = {quantity.criterion: quantity.span for quantity in quantities if quantity.kind == "score"}
    return _shaped(
        cases.with_columns(
            *(pl.when(both).then(f"{name}_of_both").otherwise(name).alias(name) for name in _VALUES),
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
            for name in (*_VALUES, "worst")
        )
        .group_by("kind", "candidate", "case")
        .agg(
            _CARRIED,
            pl.col("confidence").min(),
            summed("worst"),
            *(pl.when(pl.col(name).count() == len(parts)).then(summed(name)) for name in _VALUES),
        )
    )
    return pl.concat([cases, _shaped(weighted.with_columns(criterion=pl.lit(OVERALL)))])


def _scale_end(quantities: Sequence[Quantity], *, best: bool) -> pl.Expr:
    return _by_criterion({m.criterion: m.worst_and_best[best] for m in quantities if m.kind == "score"})


def _by_criterion(numbers: dict[str, float]) -> pl.Expr:
    return pl.col("criterion").replace_strict(numbers, default=None, return_dtype=pl.Float64)


def _verdicts(table: CodedJudgments, rules: Rules) -> CaseTable:
    names = {"system_b": "candidate", "length_a": "baseline_length", "length_b": "candidate_length"}
    by_judge = verdict_values(table, rules).filter(system_a=rules.baseline).rename(names)
    filled = {"kind": pl.lit("verdict"), "candidate_value": pl.col("value")}
    by_judge = _shaped(by_judge.with_columns(**filled, worst=_filled(pl.col("value"), "known", 0)), "judge")
    cases = _verdict_panel(by_judge) if by_judge["judge"].n_unique() > 1 else by_judge
    cases = cases if (table["mode"] == BATTLE).any() else _with_unjudged(cases)
    cases = cases.with_columns(pl.col("worst").fill_null(0), **filled)
    return CaseTable(_shaped(cases), _lacking(by_judge, "candidate_value"))


def panel_vote(worth: str) -> pl.Expr:
    """Each judge casts an equal share of the case. A majority would turn a loss and a tie into a tie."""
    return rounded_mean(worth)


def largest_side(worth: pl.Expr) -> pl.Expr:
    """How many judges gave the commonest of a win, a tie and a loss."""
    return pl.max_horizontal((win_tie_or_loss(worth) == side).sum() for side in (0, 0.5, 1))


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
    """Where candidates share their cases, a case with no row for one of them is missing for it."""
    candidates = cases.select("candidate").unique()
    if len(candidates) < 2 or cases.n_unique(["case", "candidate"]) == cases["case"].n_unique():
        return cases
    asked = (
        cases.group_by("criterion", "case").agg(pl.col("task", "group").max()).join(candidates, how="cross")
    )
    return pl.concat(
        [cases, asked.join(cases, on=["criterion", "case", "candidate"], how="anti")], how="diagonal"
    )

"""One value per case, from all of a panel's judges: a system's score, or a candidate against the baseline."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.case_values import DIGITS, score_values, steady_mean, verdict_values
from shinpan.analysis.measures import Measure, parts_of_overall
from shinpan.judgments import OVERALL
from shinpan.suite.rules import Rules

CASE_KEY = ("kind", "criterion", "candidate", "id")
# `value` is what is averaged: a score, a difference of scores, or a verdict's worth to the candidate.
CASE_SCHEMA = pl.Schema(
    dict.fromkeys(("kind", "criterion", "candidate", "task", "tie_reason"), pl.Categorical())
    | dict.fromkeys(("id", "group", "baseline_length", "candidate_length"), pl.UInt32())
    | dict.fromkeys(
        ("value", "baseline_value", "candidate_value", "confidence", "noise", "label"), pl.Float64()
    )
    | dict.fromkeys(("flipped", "split"), pl.Boolean())
)

_VALUES = ("baseline_value", "candidate_value")
_CARRIED = pl.col("task", "group", "baseline_length", "candidate_length").max()
_NOISE = (pl.col("noise").mean() / pl.col("noise").count()).alias("noise")


def case_tables(
    table: pl.DataFrame, rules: Rules, measures: Sequence[Measure]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each system's scores, and each candidate's comparisons. Both have CASE_SCHEMA.

    The table must be coded, with the baseline as `system_a`. Sorting by case makes every later sum the same
    whatever the order of its rows.
    """
    values = score_values(table).rename(
        {"system": "candidate", "value": "candidate_value", "length": "candidate_length"}
    )
    scores = _score_panel(_shaped(values.with_columns(kind=pl.lit("score")), "judge"), measures)
    scores = _with_overall(scores, measures).with_columns(value="candidate_value").sort("id")
    if rules.baseline is None:
        return scores, scores.clear()
    differences = _with_overall(_score_panel(_beside_baseline(values, rules.baseline), measures), measures)
    difference = (pl.col("candidate_value") - pl.col("baseline_value")).round(DIGITS)
    return scores, pl.concat([differences.with_columns(value=difference), _verdicts(table, rules)]).sort("id")


def _shaped(frame: pl.DataFrame, *extra: str) -> pl.DataFrame:
    present = set(frame.columns)
    columns = (
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype).alias(name)
        for name, dtype in CASE_SCHEMA.items()
    )
    return frame.select(*columns, *extra)


def _beside_baseline(values: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Each judge's two scores of a case. A case with no row for one of the systems is missing for it."""
    by_system = values.partition_by("candidate", as_dict=True)
    old = by_system.pop((baseline,), values.clear()).drop("candidate")
    old = old.rename({"candidate_value": "baseline_value", "candidate_length": "baseline_length"})
    paired = (
        new.join(
            old, on=["judge", "id", "criterion"], how="full", coalesce=True, nulls_equal=True
        ).with_columns(
            kind=pl.lit("score"),
            candidate=pl.lit(candidate, pl.String),
            task=pl.coalesce("task_right", "task"),
            group=pl.coalesce("group_right", "group"),
            confidence=pl.min_horizontal("confidence", "confidence_right"),
            noise=pl.col("noise") + pl.col("noise_right"),
        )
        for (candidate,), new in by_system.items()
    )
    return pl.concat(_shaped(frame, "judge") for frame in (values.clear(), *paired))


def _score_panel(by_judge: pl.DataFrame, measures: Sequence[Measure]) -> pl.DataFrame:
    """Average the judges. For a difference, only those that scored both systems count."""
    if by_judge.n_unique(["criterion", "judge"]) == by_judge["criterion"].n_unique():
        return by_judge.drop("judge")
    both = pl.all_horizontal(pl.col(_VALUES).is_not_null())
    cases = (
        by_judge.with_columns(pl.when(both).then(pl.col(_VALUES)).name.suffix("_of_both"))
        .group_by(CASE_KEY)
        .agg(
            _CARRIED,
            _NOISE,
            *(
                steady_mean(name)
                for name in ("confidence", *_VALUES, *(f"{name}_of_both" for name in _VALUES))
            ),
            spread=pl.max_horizontal(pl.col(name).max() - pl.col(name).min() for name in _VALUES),
        )
    )
    spans = {measure.criterion: measure.span for measure in measures if measure.kind == "score"}
    return _shaped(
        cases.with_columns(
            *(pl.when(both).then(f"{name}_of_both").otherwise(name).alias(name) for name in _VALUES),
            split=pl.col("spread") >= _by_criterion(spans) / 2,
        )
    )


def _with_overall(cases: pl.DataFrame, measures: Sequence[Measure]) -> pl.DataFrame:
    """Add the weighted overall, which is missing for a case that lacks any of its parts."""
    parts = parts_of_overall(measures)
    if not parts:
        return cases
    overall = next(measure for measure in measures if measure.key == ("score", OVERALL))
    total = sum(part.weight for part in parts)
    worst = _by_criterion({part.criterion: part.worst_and_best[0] for part in parts})
    slope = _by_criterion({p.criterion: p.sign * p.weight / total * overall.span / p.span for p in parts})
    weighted = (
        cases.filter(pl.col("criterion").is_in([part.criterion for part in parts]))
        .with_columns(((pl.col(name) - worst) * slope).alias(name) for name in _VALUES)
        .group_by("kind", "candidate", "id")
        .agg(
            _CARRIED,
            pl.col("confidence").min(),
            *(
                pl.when(pl.col(name).count() == len(parts))
                .then((overall.scale[0] + pl.col(name).sum()).round(DIGITS))
                .alias(name)
                for name in _VALUES
            ),
        )
    )
    return pl.concat([cases, _shaped(weighted.with_columns(criterion=pl.lit(OVERALL)))])


def _by_criterion(numbers: dict[str, float]) -> pl.Expr:
    return pl.col("criterion").replace_strict(numbers, default=None, return_dtype=pl.Float64)


def _verdicts(table: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    names = {"system_b": "candidate", "length_a": "baseline_length", "length_b": "candidate_length"}
    by_judge = verdict_values(table, rules).filter(system_a=rules.baseline).rename(names)
    by_judge = by_judge.with_columns(kind=pl.lit("verdict"))
    cases = _majority(by_judge) if by_judge["judge"].n_unique() > 1 else by_judge
    return _shaped(_with_unjudged(cases).with_columns(kind=pl.lit("verdict"), candidate_value="value"))


def _majority(by_judge: pl.DataFrame) -> pl.DataFrame:
    """More than half of the judges that answered decide; a split is a tie. A lone judge keeps its value."""
    side = (pl.col("value") - 0.5).sign()
    cases = (
        by_judge.with_columns(wins=side > 0, losses=side < 0, ties=side == 0)
        .group_by(CASE_KEY)
        .agg(
            _CARRIED,
            _NOISE,
            steady_mean("value"),
            steady_mean("confidence"),
            pl.col("wins", "losses", "ties", "flipped").mean(),
            pl.col("tie_reason").max(),
            voters=pl.col("value").count(),
        )
    )
    largest = pl.max_horizontal("wins", "losses", "ties")
    vote = pl.when(pl.col("wins") > 0.5).then(1.0).when(pl.col("losses") > 0.5).then(0.0).otherwise(0.5)
    value = pl.when(pl.col("voters") > 1).then(vote).otherwise("value")
    return cases.with_columns(
        value=value,
        confidence=pl.when(pl.col("voters") > 1)
        .then(pl.min_horizontal("confidence", largest))
        .otherwise("confidence"),
        split=largest <= 0.5,
        flipped=pl.col("flipped") >= 0.5,
        tie_reason=pl.when(largest <= 0.5).then(pl.lit("split_panel")).when(value == 0.5).then("tie_reason"),
    )


def _with_unjudged(cases: pl.DataFrame) -> pl.DataFrame:
    """Where candidates share their cases, a case with no row for one of them is missing for it."""
    candidates = cases.select("candidate").unique()
    if len(candidates) < 2 or cases.n_unique(["id", "candidate"]) == cases["id"].n_unique():
        return cases
    asked = cases.group_by("criterion", "id").agg(pl.col("task", "group").max()).join(candidates, how="cross")
    return pl.concat(
        [cases, asked.join(cases, on=["criterion", "id", "candidate"], how="anti")], how="diagonal"
    )

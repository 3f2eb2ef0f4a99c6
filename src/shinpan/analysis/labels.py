"""Human labels beside the judge's values. Only a random sample can correct an estimate."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.baseline import baseline_first
from shinpan.analysis.coding import coded
from shinpan.analysis.measures import Measure, parts_of_overall
from shinpan.analysis.pairing import CASE_KEY, case_tables
from shinpan.errors import InputError
from shinpan.judgments import OVERALL
from shinpan.suite.rules import Rules

MIN_LABELS = 20


def is_random(rules: Rules) -> pl.Expr:
    return (pl.col("sample") == "random").fill_null(rules.labels_are_random)


def check_labels_fit(labels: pl.DataFrame | None, rules: Rules) -> None:
    if labels is None:
        return
    if rules.stop_early:
        raise InputError(
            "Early stopping cannot go with labels, which are a sample of all the cases. Drop one."
        )
    if rules.gate.length_controlled and len(labels.filter(is_random(rules))):
        raise InputError(
            "The gate can follow human labels or hold length equal, but not both: people's labels already "
            "correct the judge's taste for length. Drop the labels or `gate.length_controlled`."
        )


def labelled_tables(
    labels: pl.DataFrame, ids: pl.Series, rules: Rules, measures: Sequence[Measure]
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """`case_tables` of the random sample, with raters combined as a panel is."""
    sample = baseline_first(labels.filter(is_random(rules)), rules.baseline)
    for kind in ("score", "verdict"):
        judged = [measure.criterion for measure in measures if measure.kind == kind and measure.decides]
        if len(judged) == 1:
            named = pl.col("criterion").replace(OVERALL, judged[0])
            sample = sample.with_columns(criterion=pl.when(kind=kind).then(named).otherwise("criterion"))
    _check_scales(sample, measures)
    if parts_of_overall(measures):  # a weighted overall is corrected through its parts
        sample = sample.filter((pl.col("kind") != "score") | (pl.col("criterion") != OVERALL))
    return case_tables(coded(sample, ids).drop_nulls("id"), rules, measures)


def with_labels(cases: pl.DataFrame, labelled: pl.DataFrame) -> pl.DataFrame:
    """Fill `label`, what people made of the case."""
    values = labelled.select(*CASE_KEY, label="value").drop_nulls()
    return cases.drop("label").join(values, on=CASE_KEY, how="left", maintain_order="left")


def _check_scales(labels: pl.DataFrame, measures: Sequence[Measure]) -> None:
    for measure in measures:
        scores = labels.filter(kind=measure.kind, criterion=measure.criterion)["score"]
        low, high = measure.scale
        for score in scores.filter(~scores.is_between(low, high)).sort().head(1):
            raise InputError(
                f"A human label for '{measure.criterion}' is {score:g}, outside the judge's scale of "
                f"{low:g} to {high:g}. Labels must be on the judge's scale."
            )

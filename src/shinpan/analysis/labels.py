"""Human labels beside the judge's values. Only a random sample can correct an estimate."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.baseline import baseline_first
from shinpan.analysis.coding import coded
from shinpan.analysis.measures import Measure, parts_of_overall
from shinpan.analysis.pairing import CASE_KEY, CaseTable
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


def coded_labels(
    labels: pl.DataFrame, ids: pl.Series, rules: Rules, measures: Sequence[Measure]
) -> pl.DataFrame:
    """The labels of these cases, coded as the judgments are, and each on the criterion that it is about."""
    labels = baseline_first(labels, rules.baseline)
    for kind in ("score", "verdict"):
        judged = [
            each.criterion for each in measures if each.kind == kind and each.decides and each.is_judged
        ]
        if len(judged) == 1:
            named = pl.col("criterion").replace(OVERALL, judged[0])
            labels = labels.with_columns(criterion=pl.when(kind=kind).then(named).otherwise("criterion"))
    _check_scales(labels.filter(is_random(rules)), measures)
    if parts_of_overall(measures):  # a weighted overall is corrected through its parts
        labels = labels.filter((pl.col("kind") != "score") | (pl.col("criterion") != OVERALL))
    return coded(labels, ids).drop_nulls("id")


def with_labels(judged: CaseTable, labelled: CaseTable) -> CaseTable:
    """Fill `label`, what people made of the case. Raters are combined as a panel is."""
    values = labelled.cases.select(*CASE_KEY, label="value").drop_nulls()
    cases = judged.cases.drop("label").join(values, on=CASE_KEY, how="left", maintain_order="left")
    return CaseTable(cases, judged.missing)


def _check_scales(labels: pl.DataFrame, measures: Sequence[Measure]) -> None:
    for measure in measures:
        scores = labels.filter(kind=measure.kind, criterion=measure.criterion)["score"]
        low, high = measure.scale
        for score in scores.filter(~scores.is_between(low, high)).sort().head(1):
            raise InputError(
                f"A human label for '{measure.criterion}' is {score:g}, outside the judge's scale of "
                f"{low:g} to {high:g}. Labels must be on the judge's scale."
            )

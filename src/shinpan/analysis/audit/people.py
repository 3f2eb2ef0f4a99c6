"""Agreement with people, with intervals, and whether the judge's confidence means anything."""

from collections.abc import Mapping
from typing import Any

import polars as pl

from shinpan.analysis.ratings import HIT, SUBJECT, beside, whole
from shinpan.audit_result import Calibration, CalibrationBin, HumanAgreement, LabelKind
from shinpan.stats import agreement as stats

CALIBRATION_BINS = 10

# A figure, and the judge's and people's ratings that it is computed on, with their units.
Measure = tuple[stats.Figure, stats.Ratings, stats.Ratings, stats.Units]

_SIGNED = (stats.kappa, stats.weighted_kappa, stats.spearman, stats.kendall)


def units_of(rows: pl.DataFrame) -> stats.Units:
    """Rows of one group, or else of one case, are not independent."""
    return rows.select(pl.coalesce("group", "id").rank("dense")).to_series().to_numpy()


def with_intervals(measures: Mapping[str, Measure]) -> dict[str, Any]:
    """The fields of a HumanAgreement for these figures."""
    figures = {name: figure(judged, truth) for name, (figure, judged, truth, _) in measures.items()}
    intervals = {
        name: stats.figure_interval(*measure, lowest=-1.0 if measure[0] in _SIGNED else 0.0)
        for name, measure in measures.items()
    }
    return {**figures, "intervals": {name: bounds for name, bounds in intervals.items() if bounds}}


def human_agreement(labelled: pl.DataFrame, replies: pl.DataFrame) -> tuple[HumanAgreement, ...]:
    """One judge's, by criterion. `replies` are the single replies behind the `labelled` ratings."""
    by_criterion = labelled.drop_nulls("value").partition_by("criterion", "kind", as_dict=True)
    return tuple(
        _agreement(by_criterion[criterion, kind], replies.filter(criterion=criterion, kind=kind))
        for criterion, kind in sorted(by_criterion)
    )


def rater_agreement(people: pl.DataFrame) -> tuple[HumanAgreement, ...]:
    """Each rater against each other one, on the subjects that both labelled."""
    pairs = beside(people, people).filter(pl.col("judge") < pl.col("rater"))
    return human_agreement(pairs, whole(pairs))


def calibration(labelled: pl.DataFrame) -> Calibration | None:
    rows = labelled.drop_nulls(["value", "confidence"]).with_columns(hit=HIT)
    # A position flip has a confidence of one half by rule, even from a judge that states none.
    if (rows["confidence"] == 0.5).all():
        return None
    confidence, hit = rows["confidence"].to_numpy(), rows["hit"].to_numpy()
    interval = stats.figure_interval(_mean_excess, confidence, hit, units_of(rows), lowest=-1.0)
    place = (pl.col("confidence") * CALIBRATION_BINS + 1e-9).floor().clip(0, CALIBRATION_BINS - 1)
    binned = rows.with_columns(bin=place).sort("bin", maintain_order=True).partition_by("bin")
    bins = tuple(_calibration_bin(part) for part in binned)
    return Calibration(
        bins=bins,
        error=sum(each.n * abs(each.confidence - each.accuracy) for each in bins) / len(rows),
        overconfidence=_mean_excess(confidence, hit),
        interval=interval or (-1.0, 1.0),
        n=len(rows),
    )


def _mean_excess(judged: stats.Ratings, truth: stats.Ratings) -> float:
    return float((judged - truth).mean())


def _calibration_bin(rows: pl.DataFrame) -> CalibrationBin:
    hit = rows["hit"].to_numpy()
    return CalibrationBin(
        confidence=float(rows["confidence"].to_numpy().mean()),
        accuracy=float(hit.mean()),
        interval=stats.figure_interval(_mean_excess, hit, 0 * hit, units_of(rows)) or (0.0, 1.0),
        n=len(rows),
    )


def _agreement(pairs: pl.DataFrame, choices: pl.DataFrame) -> HumanAgreement:
    kind = _label_kind(pairs)
    answered = choices.drop_nulls("value")
    measures = {"accuracy": _measure(stats.accuracy, choices), "kappa": _measure(stats.kappa, answered)}
    if kind == "pairwise":
        measures["after_swap"] = _measure(stats.closeness, pairs)
        measures["weighted_kappa"] = _measure(stats.weighted_kappa, pairs)
    else:
        measures["spearman"] = _measure(stats.spearman, pairs)
        measures["kendall"] = _measure(stats.kendall, pairs)
    if kind == "ordinal":
        measures["weighted_kappa"] = _measure(stats.weighted_kappa, answered)
    if kind == "pass_fail":
        passes = answered.with_columns((pl.col("value", "truth") == pl.col("best")).cast(pl.Float64))
        measures["precision"] = _measure(stats.precision, passes.filter(value=1))
        measures["recall"] = _measure(stats.recall, passes.filter(truth=1))
        measures["f1"] = _measure(stats.f1, passes.filter(pl.col("value") + pl.col("truth") > 0))
    return HumanAgreement(
        criterion=pairs["criterion"][0],
        kind=kind,
        n=pairs.n_unique(SUBJECT),
        varied=choices.filter(pl.col("truth") != pl.col("truth").mode().min()).n_unique(SUBJECT),
        bias=_mean_excess(pairs["value"].to_numpy(), pairs["truth"].to_numpy()),
        **with_intervals(measures),
    )


def _label_kind(pairs: pl.DataFrame) -> LabelKind:
    if pairs["kind"][0] == "verdict":
        return "pairwise"
    has_two_levels = abs(pairs["best"][0] - pairs["worst"][0]) == 1
    return "pass_fail" if has_two_levels and pairs["true_worth"].is_in([0.0, 1.0]).all() else "ordinal"


def _measure(figure: stats.Figure, rows: pl.DataFrame) -> Measure:
    return figure, rows["value"].to_numpy(), rows["truth"].to_numpy(), units_of(rows)

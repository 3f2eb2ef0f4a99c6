"""Agreement with people, with intervals, and whether the judge's confidence means anything."""

from collections.abc import Mapping
from typing import Any

import polars as pl
from msgspec.structs import replace

from shinpan.analysis.audit.effects import mean_effect
from shinpan.analysis.frames.ratings import (
    HIT,
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    as_choices,
    paired_with,
    units_of,
)
from shinpan.audit_result import Calibration, CalibrationBin, HumanAgreement, LabelKind
from shinpan.stats import agreement as stats

CALIBRATION_BINS = 10

# A figure, and the judge's and people's ratings that it is computed on, with their units.
FigureInput = tuple[stats.Figure, stats.Ratings, stats.Ratings, stats.Units]

_SIGNED = (stats.kappa, stats.weighted_kappa, stats.spearman, stats.kendall)


def with_intervals(inputs: Mapping[str, FigureInput]) -> dict[str, Any]:
    """The fields of a HumanAgreement for these figures."""
    figures = {name: figure(judged, truth) for name, (figure, judged, truth, _) in inputs.items()}
    intervals = {
        name: stats.figure_interval(*each, lowest=-1.0 if each[0] in _SIGNED else 0.0)
        for name, each in inputs.items()
    }
    return {**figures, "intervals": {name: bounds for name, bounds in intervals.items() if bounds}}


def human_agreement(labelled: PairedRatings, replies: PairedRatings) -> tuple[HumanAgreement, ...]:
    """One judge's, by criterion. `replies` are the single replies behind the `labelled` ratings."""
    by_criterion = labelled.drop_nulls("value").partition_by("criterion", "kind", as_dict=True)
    return tuple(
        _agreement(by_criterion[criterion, kind], replies.filter(criterion=criterion, kind=kind))
        for criterion, kind in sorted(by_criterion)
    )


def rater_agreement(people: JudgeRatings) -> tuple[HumanAgreement, ...]:
    """Each rater against each other one, on the subjects that both labelled."""
    pairs = paired_with(people, people).filter(pl.col("judge") < pl.col("rater"))
    # Which of two raters is the first is chance, so the sign of their difference means nothing.
    return tuple(replace(each, bias=None, level=None) for each in human_agreement(pairs, as_choices(pairs)))


def calibration(labelled: PairedRatings) -> Calibration | None:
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


def _calibration_bin(rows: PairedRatings) -> CalibrationBin:
    hit = rows["hit"].to_numpy()
    return CalibrationBin(
        confidence=float(rows["confidence"].to_numpy().mean()),
        accuracy=float(hit.mean()),
        interval=stats.figure_interval(_mean_excess, hit, 0 * hit, units_of(rows)) or (0.0, 1.0),
        n=len(rows),
    )


def _agreement(pairs: PairedRatings, choices: PairedRatings) -> HumanAgreement:
    kind = _label_kind(pairs)
    answered = choices.drop_nulls("value")
    inputs = {
        "accuracy": _figure_input(stats.accuracy, choices),
        "kappa": _figure_input(stats.kappa, answered),
    }
    if kind == "pairwise":
        inputs["after_swap"] = _figure_input(stats.closeness, pairs)
        inputs["weighted_kappa"] = _figure_input(stats.weighted_kappa, pairs)
    else:
        inputs["spearman"] = _figure_input(stats.spearman, pairs)
        inputs["kendall"] = _figure_input(stats.kendall, pairs)
    if kind == "ordinal":
        inputs["weighted_kappa"] = _figure_input(stats.weighted_kappa, answered)
    if kind == "pass_fail":
        passes = answered.with_columns((pl.col("value", "truth") == pl.col("best")).cast(pl.Float64))
        inputs["precision"] = _figure_input(stats.precision, passes.filter(value=1))
        inputs["recall"] = _figure_input(stats.recall, passes.filter(truth=1))
        inputs["f1"] = _figure_input(stats.f1, passes.filter(pl.col("value") + pl.col("truth") > 0))
    return HumanAgreement(
        criterion=pairs["criterion"][0],
        kind=kind,
        n=pairs.n_unique(SUBJECT),
        varied=choices.filter(pl.col("truth") != pl.col("truth").mode().min()).n_unique(SUBJECT),
        bias=_mean_excess(pairs["value"].to_numpy(), pairs["truth"].to_numpy()),
        level=mean_effect(pairs.with_columns(excess=pl.col("worth") - pl.col("true_worth")), "excess")
        if kind == "ordinal"
        else None,
        **with_intervals(inputs),
    )


def _label_kind(pairs: PairedRatings) -> LabelKind:
    if pairs["kind"][0] == "verdict":
        return "pairwise"
    has_two_levels = abs(pairs["best"][0] - pairs["worst"][0]) == 1
    return "pass_fail" if has_two_levels and pairs["true_worth"].is_in([0.0, 1.0]).all() else "ordinal"


def _figure_input(figure: stats.Figure, rows: PairedRatings) -> FigureInput:
    return figure, rows["value"].to_numpy(), rows["truth"].to_numpy(), units_of(rows)

"""How well a judge agrees with people, with other judges, and with itself in the other order."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any, Literal

import numpy as np
import polars as pl
from msgspec import Struct, structs

from shinpan.analysis.ratings import (
    HIT,
    STEP,
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    against_people,
    as_choices,
    judge_ratings,
    paired_with,
    single_replies,
    units_of,
    with_routed,
)
from shinpan.audit_result import Calibration, CalibrationBin, Effect, HumanAgreement, LabelKind
from shinpan.judgments import (
    OF_A_FAILURE,
    Judgments,
    first_trial,
)
from shinpan.result import Agreement
from shinpan.stats import agreement
from shinpan.stats import agreement as stats
from shinpan.stats.inference import Floats, infer_mean
from shinpan.suite.schema import Rules

# Plain agreement: of each judge with people, and of judges with each other.

PEOPLE = "people"
MOST_JUDGES_PAIRED = 12  # the number of pairs grows with the square of this


def plain_agreement(table: Judgments, rules: Rules, labels: Judgments | None) -> tuple[Agreement, ...]:
    if labels is None and table["judge"].drop_nulls().n_unique() < 2:
        return ()
    table = first_trial(table.filter(~OF_A_FAILURE))
    ratings = judge_ratings(table, rules)
    labelled = None if labels is None else against_people(ratings, with_routed(labels), rules)
    with_people = () if labelled is None else _with_people(table, rules, labelled)
    return (*with_people, *between_judges(ratings))


def between_judges(ratings: JudgeRatings) -> tuple[Agreement, ...]:
    """Each pair of judges, on their verdicts after the swap or their mean scores."""
    rated = ratings.drop_nulls("value")
    judges = rated["judge"].unique().sort().head(MOST_JUDGES_PAIRED)
    by_judge = rated.partition_by("judge", as_dict=True)
    return tuple(
        _agreement(first, second, criterion, pairs, as_choices(pairs))
        for first, second in combinations(judges, 2)
        for (criterion, _), pairs in _by_criterion(paired_with(by_judge[first,], by_judge[second,]))
    )


def _with_people(table: Judgments, rules: Rules, labelled: PairedRatings) -> list[Agreement]:
    replies = single_replies(table, rules, labelled).partition_by("judge", "criterion", "kind", as_dict=True)
    return [
        _agreement(judge, PEOPLE, criterion, pairs, replies[judge, criterion, kind])
        for (judge,), rows in labelled.drop_nulls("value")
        .sort("judge")
        .group_by("judge", maintain_order=True)
        for (criterion, kind), pairs in _by_criterion(rows)
    ]


def _by_criterion(pairs: PairedRatings) -> list[tuple[tuple[str, str], pl.DataFrame]]:
    return sorted(pairs.partition_by("criterion", "kind", as_dict=True).items())


def _agreement(
    judge: str, other: str, criterion: str, pairs: PairedRatings, choices: PairedRatings
) -> Agreement:
    answered = choices.drop_nulls("value")
    is_score = pairs["kind"][0] == "score"
    return Agreement(
        judge=judge,
        other=other,
        criterion=criterion,
        n=pairs.n_unique(SUBJECT),
        accuracy=stats.accuracy(choices["value"].to_numpy(), choices["truth"].to_numpy()),
        kappa=stats.kappa(answered["value"].to_numpy(), answered["truth"].to_numpy()),
        spearman=stats.spearman(pairs["value"].to_numpy(), pairs["truth"].to_numpy()) if is_score else None,
    )


# Whether a new rubric brought the judge closer to people.

# `shifted`: closer only as any judge is that gives people's usual answer more often.
ChangeOutcome = Literal["closer", "shifted", "unclear", "further"]

_KEY = [*SUBJECT, "judge", "rater"]
_DISTANCE = (pl.col("value") - pl.col("truth")).abs()


class Closeness(Struct, frozen=True, kw_only=True):
    exact: float | None  # the share of scores that round to the rater's
    weighted_kappa: float | None
    spearman: float | None
    distance: float  # the mean distance from the rater's score, in points. A reversed verdict is 1


class BeforeAndAfter(Struct, frozen=True, kw_only=True):
    cases: int
    before: Closeness
    after: Closeness
    change: float  # in distance, so that a negative one is a gain
    interval: tuple[float, float]
    outcome: ChangeOutcome


def mean_distance(table: Judgments, labels: Judgments, rules: Rules) -> float:
    """From people, where no answer is the furthest one."""
    pairs = _unanswered_as_wrong(_paired(table, labels, rules))
    return float(pairs.select(_DISTANCE.mean().fill_null(np.inf)).item())


def before_and_after(
    before: Judgments, after: Judgments, labels: Judgments, rules: Rules
) -> BeforeAndAfter | None:
    """On the outputs that were judged `before`. None when there are too few of those."""
    old, new = _paired(before, labels, rules).drop_nulls("value"), _paired(after, labels, rules)
    old, new = old.join(new, on=_KEY, how="semi").sort(_KEY), new.join(old, on=_KEY, how="semi").sort(_KEY)
    if old.is_empty():
        return None
    new, units = _unanswered_as_wrong(new), units_of(old)
    step = 0.5 if old["kind"][0] == "verdict" else max(abs(old["best"][0] - old["worst"][0]) / 20, 1.0)
    change = infer_mean(_distances(new) - _distances(old), step, units, rules.seed)
    skill = infer_mean(_beyond_chance(new) - _beyond_chance(old), 0.01 * step, units, rules.seed)
    if change is None or skill is None:
        return None
    low, high = change.interval()
    closer: ChangeOutcome = "closer" if skill.interval()[0] > 0 else "shifted"
    return BeforeAndAfter(
        cases=old["id"].n_unique(),
        before=_closeness(old),
        after=_closeness(new),
        change=change.estimate,
        interval=(low, high),
        outcome=closer if high < 0 else "further" if low > 0 else "unclear",
    )


def _paired(table: Judgments, labels: Judgments, rules: Rules) -> PairedRatings:
    judged = table.filter(pl.col("criterion").is_in(labels["criterion"].implode()))
    return against_people(judge_ratings(judged, rules), labels, rules)


def _unanswered_as_wrong(pairs: PairedRatings) -> PairedRatings:
    """Or a rubric could gain by making the judge fail on the hard cases."""
    furthest = pl.when(pl.col("true_worth") > 0.5).then("worst").otherwise("best")
    return pairs.with_columns(pl.col("value").fill_null(furthest))


def _distances(pairs: PairedRatings) -> Floats:
    return pairs.select(_DISTANCE).to_series().to_numpy()


def _beyond_chance(pairs: PairedRatings) -> Floats:
    """Each label's part in how much closer the judge is than it would be to shuffled labels."""
    judged, truth = pairs["value"].to_numpy(), pairs["truth"].to_numpy()
    levels, places, counts = np.unique(truth, return_inverse=True, return_counts=True)
    gaps = np.abs(judged[:, None] - levels)
    of_judged, of_truth = gaps @ (counts / len(truth)), gaps.mean(axis=0)[places]
    return np.asarray(of_judged + of_truth - of_judged.mean() - _distances(pairs))


def _closeness(pairs: PairedRatings) -> Closeness:
    judged, truth = pairs["value"].to_numpy(), pairs["truth"].to_numpy()
    rounded = as_choices(pairs)
    return Closeness(
        exact=agreement.accuracy(rounded["value"].to_numpy(), rounded["truth"].to_numpy()),
        weighted_kappa=agreement.weighted_kappa(judged, truth),
        spearman=agreement.spearman(judged, truth),
        distance=float(_distances(pairs).mean()),
    )


# When an effect is real: statistically clear, and large enough to matter.

MATTERS = 0.05  # of the scale: half of the gate's usual margin
FEWEST_CASES = 20
# An audit makes a dozen tests, so a 95% interval is stretched to about 99.5% before a bias is named.
_STRETCH = 1.43


def mean_effect(rows: pl.DataFrame, column: str, step: float = STEP) -> Effect | None:
    cases = rows.group_by("id").agg(pl.col("group").first(), pl.col(column).mean().round(9)).sort("id")
    inference = infer_mean(cases[column].to_numpy(), step, units_of(cases))
    if inference is None:
        return None
    low, high = inference.interval()
    return Effect(estimate=inference.estimate, interval=(max(low, -1.0), min(high, 1.0)), n=len(cases))


def clearly_up(effect: Effect) -> bool:
    return effect.estimate >= max(MATTERS, _STRETCH * (effect.estimate - effect.interval[0]))


def clearly_down(effect: Effect) -> bool:
    return -effect.estimate >= max(MATTERS, _STRETCH * (effect.interval[1] - effect.estimate))


# Agreement with people, with intervals, and whether the judge's confidence means anything.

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
        _agreement_with_people(by_criterion[criterion, kind], replies.filter(criterion=criterion, kind=kind))
        for criterion, kind in sorted(by_criterion)
    )


def rater_agreement(people: JudgeRatings) -> tuple[HumanAgreement, ...]:
    """Each rater against each other one, on the subjects that both labelled."""
    pairs = paired_with(people, people).filter(pl.col("judge") < pl.col("rater"))
    # Which of two raters is the first is chance, so the sign of their difference means nothing.
    return tuple(
        structs.replace(each, bias=None, level=None) for each in human_agreement(pairs, as_choices(pairs))
    )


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


def _agreement_with_people(pairs: PairedRatings, choices: PairedRatings) -> HumanAgreement:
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

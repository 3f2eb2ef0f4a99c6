"""How well a judge agrees with people and with other judges, for a run, an audit and a new rubric."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, Literal

import msgspec
import numpy as np
import polars as pl
from msgspec import Struct, structs

from shinpan.analysis.ratings import (
    HIT,
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    against_people,
    as_choices,
    judge_ratings,
    judged_rows,
    mean_effect,
    paired_with,
    single_replies,
    units_of,
    with_routed,
)
from shinpan.audit_result import (
    Calibration,
    CalibrationBin,
    ErrorMatches,
    HumanAgreement,
    LabelKind,
    LabelScore,
)
from shinpan.errors import InputError
from shinpan.judgments import (
    LISTS_ERRORS,
    OF_A_FAILURE,
    Details,
    Judgments,
    ListedError,
    columns,
    first_trial,
)
from shinpan.result import Agreement
from shinpan.stats import agreement as stats
from shinpan.stats.inference import Floats, Groups, infer_mean
from shinpan.suite.schema import Rules

MOST_JUDGES_PAIRED = 12  # the number of pairs grows with the square of this
_CALIBRATION_BINS = 10
_OUTPUT = ["id", "system"]
_MATCHED_ON = ("issue_type", "span", "found_in", "start", "end")

# By each figure's name in a result: how it is computed, and the lowest that it can be.
_FIGURES: dict[str, tuple[stats.Figure, float]] = {
    "accuracy": (stats.accuracy, 0.0),
    "after_swap": (stats.closeness, 0.0),
    "kappa": (stats.kappa, -1.0),
    "weighted_kappa": (stats.weighted_kappa, -1.0),
    "spearman": (stats.spearman, -1.0),
    "kendall": (stats.kendall, -1.0),
    "precision": (stats.precision, 0.0),
    "recall": (stats.recall, 0.0),
    "f1": (stats.f1, 0.0),
    "micro_f1": (stats.f1, 0.0),
    "macro_f1": (stats.macro_f1, 0.0),
}

ErrorListings = pl.DataFrame
LISTINGS_SCHEMA = columns(text="judge criterion id system group details")
PairedListings = pl.DataFrame  # each listing with a `rater` and their `true_details`

# `shifted`: closer only as any judge is that gives people's usual answer more often.
ChangeOutcome = Literal["closer", "shifted", "unclear", "further"]


def plain_agreement(table: Judgments, rules: Rules, labels: Judgments | None) -> tuple[Agreement, ...]:
    """Compare each judge with people and with each other judge, without intervals, for a run's result."""
    if labels is None and table["judge"].drop_nulls().n_unique() < 2:
        return ()
    judged = judged_rows(first_trial(table.filter(~OF_A_FAILURE)), rules)
    ratings, found = judge_ratings(judged, rules), list[Agreement]()
    if labels is not None:
        labelled = against_people(ratings, with_routed(labels), rules)
        replies = single_replies(judged, labelled)
        found += [_plain("people", *each) for each in _by_criterion(labelled, replies)]
    return *found, *between_judges(ratings)


def between_judges(ratings: JudgeRatings) -> tuple[Agreement, ...]:
    """Compare each pair of judges, on their verdicts after the swap or their mean scores."""
    by_judge, found = ratings.drop_nulls("value").partition_by("judge", as_dict=True), list[Agreement]()
    for first, second in combinations(sorted(by_judge)[:MOST_JUDGES_PAIRED], 2):
        pairs = paired_with(by_judge[first], by_judge[second])
        found += [_plain(second[0], *each) for each in _by_criterion(pairs, as_choices(pairs))]
    return tuple(found)


def human_agreement(labelled: PairedRatings, replies: PairedRatings) -> tuple[HumanAgreement, ...]:
    """Compare a judge with people, with intervals. `replies` are the single replies behind its ratings."""
    return tuple(_with_people(*each) for each in _by_criterion(labelled, replies))


def rater_agreement(people: JudgeRatings) -> tuple[HumanAgreement, ...]:
    """Compare each rater with each other one, on the subjects that both labelled, and pool the pairs."""
    pairs = (
        paired_with(people, people).filter(pl.col("judge") < pl.col("rater")).with_columns(judge=pl.lit(""))
    )
    # Which of two raters is the first is chance, so the sign of their difference means nothing.
    return tuple(
        structs.replace(each, bias=None, level=None) for each in human_agreement(pairs, as_choices(pairs))
    )


def _by_criterion(pairs: PairedRatings, replies: PairedRatings) -> Iterator[tuple[PairedRatings, ...]]:
    """Yield the answered pairs and the replies of each judge, criterion and kind, in that order."""
    key = ["judge", "criterion", "kind"]
    answered, behind = (each.partition_by(key, as_dict=True) for each in (pairs.drop_nulls("value"), replies))
    return ((answered[each], behind[each]) for each in sorted(answered))


def _main_figures(pairs: PairedRatings, replies: PairedRatings) -> dict[str, PairedRatings]:
    """Return the rows that each main figure is computed on. An unreadable reply is wrong for accuracy."""
    rows = {"accuracy": replies, "kappa": replies.drop_nulls("value")}
    return rows | {"spearman": pairs} if pairs["kind"][0] == "score" else rows


def _figure(name: str, rows: PairedRatings) -> float | None:
    return _FIGURES[name][0](*_arrays(rows))


def _arrays(rows: PairedRatings) -> tuple[Floats, Floats]:
    return rows["value"].to_numpy(), rows["truth"].to_numpy()


def _with_intervals(inputs: Mapping[str, tuple[Floats, Floats, Groups]]) -> dict[str, Any]:
    """Return a HumanAgreement's fields, from the judge's values, people's and the units of each figure."""
    fields: dict[str, Any] = {"intervals": {}}
    for name, (judged, truth, units) in inputs.items():
        figure, lowest = _FIGURES[name]
        fields[name] = figure(judged, truth)
        if interval := stats.figure_interval(figure, judged, truth, units, lowest):
            fields["intervals"][name] = interval
    return fields


def _plain(other: str, pairs: PairedRatings, replies: PairedRatings) -> Agreement:
    figures = {name: _figure(name, rows) for name, rows in _main_figures(pairs, replies).items()}
    return Agreement(
        judge=pairs["judge"][0],
        other=other,
        criterion=pairs["criterion"][0],
        n=pairs.n_unique(SUBJECT),
        accuracy=figures["accuracy"],
        kappa=figures["kappa"],
        spearman=figures.get("spearman"),
    )


def _with_people(pairs: PairedRatings, replies: PairedRatings) -> HumanAgreement:
    kind, rows, level = _label_kind(pairs, replies), _main_figures(pairs, replies), None
    if kind == "pairwise":
        rows |= {"after_swap": pairs, "weighted_kappa": pairs}
    elif kind in ("ordinal", "items"):
        rows |= {"kendall": pairs} | ({"weighted_kappa": rows["kappa"]} if kind == "ordinal" else {})
        level = mean_effect(pairs.with_columns(excess=pl.col("worth") - pl.col("true_worth")), "excess")
    else:
        passes = rows["kappa"].with_columns((pl.col("value", "truth") == pl.col("best")).cast(pl.Float64))
        rows |= {"kendall": pairs, "precision": passes.filter(value=1), "recall": passes.filter(truth=1)}
        rows["f1"] = passes.filter(pl.col("value") + pl.col("truth") > 0)
    return HumanAgreement(
        criterion=pairs["criterion"][0],
        kind=kind,
        n=pairs.n_unique(SUBJECT),
        varied=replies.filter(pl.col("truth") != pl.col("truth").mode().min()).n_unique(SUBJECT),
        bias=stats.mean_excess(*_arrays(pairs)),
        level=level,
        **_with_intervals({name: (*_arrays(each), units_of(each)) for name, each in rows.items()}),
    )


def _label_kind(pairs: PairedRatings, replies: PairedRatings) -> LabelKind:
    if pairs["kind"][0] == "verdict":
        return "pairwise"
    if replies["is_item"].any():
        return "items"
    has_two_levels = abs(pairs["best"][0] - pairs["worst"][0]) == 1 and not pairs["is_share"].any()
    return "pass_fail" if has_two_levels and pairs["true_worth"].is_in([0.0, 1.0]).all() else "ordinal"


def calibration(labelled: PairedRatings) -> Calibration | None:
    """Compare the judge's confidence with how often it agrees with people, if it states any."""
    rows = labelled.drop_nulls(["value", "confidence"]).with_columns(hit=HIT)
    # A position flip has a confidence of one half by rule, even from a judge that states none.
    if (rows["confidence"] == 0.5).all():
        return None
    confidence, hit = rows["confidence"].to_numpy(), rows["hit"].to_numpy()
    interval = stats.figure_interval(stats.mean_excess, confidence, hit, units_of(rows), lowest=-1.0)
    place = (pl.col("confidence") * _CALIBRATION_BINS + 1e-9).floor().clip(0, _CALIBRATION_BINS - 1)
    binned = rows.with_columns(bin=place).sort("bin", maintain_order=True).partition_by("bin")
    bins = tuple(_calibration_bin(part) for part in binned)
    return Calibration(
        bins=bins,
        error=sum(each.n * abs(each.confidence - each.accuracy) for each in bins) / len(rows),
        overconfidence=stats.mean_excess(confidence, hit),
        interval=interval or (-1.0, 1.0),
        n=len(rows),
    )


def _calibration_bin(rows: PairedRatings) -> CalibrationBin:
    hit = rows["hit"].to_numpy()
    return CalibrationBin(
        confidence=float(rows["confidence"].to_numpy().mean()),
        accuracy=float(hit.mean()),
        interval=stats.figure_interval(stats.mean_excess, hit, 0 * hit, units_of(rows)) or (0.0, 1.0),
        n=len(rows),
    )


def listing_rows(table: Judgments) -> ErrorListings:
    """Take each judge's first repeat that lists an output's errors. An empty list says there are none."""
    rows = table.filter(LISTS_ERRORS)
    key = ["judge", "criterion", *_OUTPUT]
    firsts = rows.sort(*key, "repeat").unique(key, keep="first", maintain_order=True)
    return firsts.select(LISTINGS_SCHEMA.names())


def paired_listings(listings: ErrorListings, people: ErrorListings) -> PairedListings:
    theirs = people.select(*_OUTPUT, rater="judge", true_details="details")
    return listings.join(theirs, on=_OUTPUT, maintain_order="left_right")


def error_agreement(pairs: PairedListings) -> tuple[HumanAgreement, ...]:
    """Compare the errors that a judge listed with those that people listed, by criterion."""
    by_criterion = pairs.partition_by("criterion", as_dict=True)
    return tuple(_on_errors(by_criterion[each]) for each in sorted(by_criterion))


def _on_errors(pairs: PairedListings) -> HumanAgreement:
    judged, truth = (
        [_listed(*row) for row in pairs.select("id", column).iter_rows()]
        for column in ("details", "true_details")
    )
    names = {_label(error): error.issue_type for errors in (*judged, *truth) for error in errors}
    labels = sorted(names)
    found, wanted = (_indicators(listings, labels) for listings in (judged, truth))
    matches = map(structs.astuple, map(_match_errors, judged, truth))
    same, partial, missed, extra = map(sum, zip(*matches, strict=True))
    figures = ("micro_f1", "macro_f1", "precision", "recall")
    return HumanAgreement(
        criterion=pairs["criterion"][0],
        kind="multi_label",
        n=pairs.n_unique(_OUTPUT),
        varied=sum(map(bool, truth)),
        labels=tuple(
            _label_score(names[label], found[:, at], wanted[:, at]) for at, label in enumerate(labels)
        ),
        errors=ErrorMatches(same=same, partial=partial, missed=missed, extra=extra),
        **_with_intervals(dict.fromkeys(figures, (found, wanted, units_of(pairs)))),
    )


def _match_errors(judged: Sequence[ListedError], truth: Sequence[ListedError]) -> ErrorMatches:
    """Match each error at most once, and errors of the same type first."""
    extra, missed, matched = list(judged), list(truth), []
    for needs_same_type in (True, False):
        before = len(missed)
        for error in list(missed):
            fitting = (each for each in extra if _label(each) == _label(error) or not needs_same_type)
            if partner := next((each for each in fitting if _overlap(each, error)), None):
                extra.remove(partner)
                missed.remove(error)
        matched.append(before - len(missed))
    return ErrorMatches(same=matched[0], partial=matched[1], missed=len(missed), extra=len(extra))


def _overlap(one: ListedError, other: ListedError) -> bool:
    if one.start is None or one.end is None or other.start is None or other.end is None:
        return bool(one.span and other.span) and (one.span in other.span or other.span in one.span)
    same_text = (one.found_in or "output") == (other.found_in or "output")
    return same_text and one.start < other.end and other.start < one.end


def _label(error: ListedError) -> str:
    return " ".join(error.issue_type.casefold().replace("_", " ").replace("-", " ").split())


def _listed(case: str, details: str) -> list[ListedError]:
    """Read a list of errors. People write these, so only the members that are matched on are checked."""
    try:
        given = msgspec.json.decode(details, type=dict[str, Any]).get("errors") or []
        kept = [
            {key: each[key] for key in _MATCHED_ON if key in each} if isinstance(each, dict) else each
            for each in given
        ]
        errors = list(msgspec.convert({"errors": kept}, Details).errors or ())
        for place in (place for place, each in enumerate(kept) if "issue_type" not in each):
            raise msgspec.DecodeError(f"Object missing required field `issue_type` - at `$.errors[{place}]`")
        return errors
    except msgspec.DecodeError as problem:
        raise InputError(
            f"Case '{case}': `details` is not a list of errors ({problem}). "
            'Write it as {"errors": [{"issue_type": "...", "span": "..."}]}.'
        ) from problem


def _indicators(listings: list[list[ListedError]], labels: list[str]) -> Floats:
    present = [{_label(error) for error in errors} for errors in listings]
    return np.array([[label in each for label in labels] for each in present], dtype=np.float64)


def _label_score(label: str, found: Floats, wanted: Floats) -> LabelScore:
    figures = {name: _FIGURES[name][0](found, wanted) for name in ("precision", "recall", "f1")}
    return LabelScore(label=label, support=int(wanted.sum()), **figures)


class Closeness(Struct, frozen=True, kw_only=True):
    exact: float | None  # the share of scores that round to the rater's, or of a checklist's items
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


def before_and_after(
    before: Judgments, after: Judgments, labels: Judgments, rules: Rules
) -> BeforeAndAfter | None:
    """Test whether a new rubric brought the judge closer to people, on the outputs judged `before`.

    Return None if there are too few of those.
    """
    key = [*SUBJECT, "judge", "rater"]
    old, new = _paired(before, labels, rules).drop_nulls("value"), _paired(after, labels, rules)
    old, new = old.join(new, on=key, how="semi").sort(key), new.join(old, on=key, how="semi").sort(key)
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


def mean_distance(table: Judgments, labels: Judgments, rules: Rules) -> float:
    """Return the judge's mean distance from people, counting no answer as the furthest one."""
    pairs = _unanswered_as_wrong(_paired(table, labels, rules))
    return float(_distances(pairs).mean()) if len(pairs) else np.inf


def _paired(table: Judgments, labels: Judgments, rules: Rules) -> PairedRatings:
    judged = table.filter(pl.col("criterion").is_in(labels["criterion"].implode()))
    return against_people(judge_ratings(judged, rules), labels, rules)


def _unanswered_as_wrong(pairs: PairedRatings) -> PairedRatings:
    """Count a missing judgment as the worst answer, so that a rubric cannot gain by making the judge fail."""
    furthest = pl.when(pl.col("true_worth") > 0.5).then("worst").otherwise("best")
    return pairs.with_columns(pl.col("value").fill_null(furthest))


def _distances(pairs: PairedRatings) -> Floats:
    judged, truth = _arrays(pairs)
    return np.abs(judged - truth)


def _beyond_chance(pairs: PairedRatings) -> Floats:
    """Return each label's part in how much closer the judge is than it would be to shuffled labels."""
    judged, truth = _arrays(pairs)
    levels, places, counts = np.unique(truth, return_inverse=True, return_counts=True)
    gaps = np.abs(judged[:, None] - levels)
    of_judged, of_truth = gaps @ (counts / len(truth)), gaps.mean(axis=0)[places]
    return np.asarray(of_judged + of_truth - of_judged.mean() - _distances(pairs))


def _closeness(pairs: PairedRatings) -> Closeness:
    return Closeness(
        exact=_figure("accuracy", as_choices(pairs)),
        weighted_kappa=_figure("weighted_kappa", pairs),
        spearman=_figure("spearman", pairs),
        distance=float(_distances(pairs).mean()),
    )

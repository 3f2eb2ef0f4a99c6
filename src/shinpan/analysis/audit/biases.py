"""Where a judge departs from people, from other judges or from its earlier self."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

import msgspec
import numpy as np
import polars as pl

from shinpan.analysis.agreement import (
    FEWEST_CASES,
    MATTERS,
    mean_effect,
    with_intervals,
)
from shinpan.analysis.position import PositionFigures, position_counts, position_figures
from shinpan.analysis.ratings import (
    CLOSENESS,
    IS_VERDICT,
    JudgeRatings,
    PairedRatings,
    judge_ratings,
    units_of,
)
from shinpan.analysis.values import order_pairs
from shinpan.audit_result import (
    Bias,
    Effect,
    ErrorMatches,
    GapPoint,
    HumanAgreement,
    LabelScore,
    Probe,
    ProbeName,
    Slice,
)
from shinpan.errors import InputError
from shinpan.judgments import LISTS_ERRORS, OVERALL, Details, Judgments, ListedError, columns
from shinpan.messages import message
from shinpan.result import Position
from shinpan.stats import agreement as stats
from shinpan.stats.agreement import kappa, slope
from shinpan.suite.schema import Rules
from shinpan.text import Text

# Where a judge departs from people or other judges systematically: by slice, by length and by family.

SliceBy = Literal["criterion", "task", "system", "length"]

WORSE_AGREEMENT = 0.1  # how far a slice must fall under the rest to matter
FEWEST_IN_SLICE = 10
MOST_SLICES = 50  # of each kind, the largest ones

_TRACKS_TRUTH = 0.2  # a judge that follows the truth less than this cannot owe its bias to real quality
_EXCESS = pl.col("worth") - pl.col("true_worth")
_DOUBLINGS = (pl.col("length") + 1).log(2) - pl.when(IS_VERDICT).then(
    (pl.col("rival_length") + 1).log(2)
).otherwise(0)


def slices(labelled: PairedRatings) -> tuple[Slice, ...]:
    rows = labelled.drop_nulls("value").with_columns(
        closeness=CLOSENESS, excess=_EXCESS, length=_length_class()
    )
    parts = list(_parts(rows))
    return tuple(_slice(rows, by, value, alpha=0.01 / len(parts)) for by, value in parts)


def length_bias(ratings: JudgeRatings, labelled: PairedRatings) -> Bias | None:
    """With no labels this is the plain slope, which may only show that longer outputs are better."""
    if effect := _beyond_truth(labelled, _DOUBLINGS):
        return Bias(name="length", against="people", effect=effect)
    effect = _slope(ratings.with_columns(cause=_DOUBLINGS).drop_nulls(["worth", "cause"]), "worth", "cause")
    return Bias(name="length", against="nothing", effect=effect) if effect else None


def self_enhancement(own: Collection[str], labelled: PairedRatings, peers: PairedRatings) -> Bias | None:
    """`own` are the systems of the judge's family, and `peers` its ratings paired with other families'."""
    is_own = pl.col("system").is_in(own).cast(pl.Float64) - pl.col("rival").is_in(own).cast(pl.Float64)
    if effect := _beyond_truth(_from_both_sides(labelled), is_own):
        return Bias(name="self_enhancement", against="people", effect=effect)
    effect = _beyond_truth(_from_both_sides(peers), is_own)
    return Bias(name="self_enhancement", against="judges", effect=effect) if effect else None


def _from_both_sides(pairs: PairedRatings) -> PairedRatings:
    """Verdicts also as the rival sees them, so that a system that is always on one side has a contrast."""
    mirrored = pairs.filter(IS_VERDICT).with_columns((1 - pl.col("worth", "true_worth")).name.keep())
    return pl.concat([pairs, mirrored.with_columns(system="rival", rival="system")])


def _beyond_truth(pairs: PairedRatings, cause: pl.Expr) -> Effect | None:
    """What `cause` adds to the judge's rating beyond the truth.

    Where the cause goes with real quality, noisy labels make a fair judge look biased with the labels held
    fixed, and a noisy judge does the reverse with its own ratings held fixed. The real bias lies between
    the two, so the one nearer to zero is taken, and the interval spans both.
    """
    rows = pairs.with_columns(cause=cause).drop_nulls(["worth", "cause"])
    direct = _slope(rows, "worth", "cause", "true_worth")
    reverse = _slope(rows, "true_worth", "cause", "worth")
    tracking = _slope(rows, "true_worth", "worth", "cause")
    if direct is None or reverse is None or tracking is None or tracking.estimate < _TRACKS_TRUTH:
        return direct
    other, *bounds = (-value / tracking.estimate for value in (reverse.estimate, *reverse.interval))
    bounds += direct.interval
    estimate = float(np.median([direct.estimate, other, 0.0]))
    return Effect(estimate=estimate, interval=(min(bounds), max(bounds)), n=direct.n)


def _slope(rows: PairedRatings, outcome: str, cause: str, *controls: str) -> Effect | None:
    cases = rows["id"].n_unique()
    if cases < FEWEST_CASES:
        return None
    held = [rows[name].to_numpy() for name in controls]
    fit = slope(rows[outcome].to_numpy(), rows[cause].to_numpy(), units_of(rows), *held)
    return fit and Effect(estimate=fit[0], interval=fit[1], n=cases)


def _length_class() -> pl.Expr:
    """For verdicts, what people chose. For scores, the third of the outputs by length."""
    longer_won = (pl.col("length") - pl.col("rival_length")).sign() * (pl.col("true_worth") - 0.5).sign()
    by_choice = longer_won.replace_strict({1.0: "longer preferred", -1.0: "shorter preferred"}, default=None)
    third = ((pl.col("length").rank() - 0.5) * 3 / pl.col("length").count()).floor()
    by_third = third.replace_strict({0.0: "short", 1.0: "medium", 2.0: "long"}, default=None)
    return pl.when(IS_VERDICT).then(by_choice).otherwise(by_third)


def _parts(rows: PairedRatings) -> Iterator[tuple[SliceBy, str]]:
    """Slices that have something to be compared with. A verdict's system has its rival."""
    kinds: tuple[SliceBy, ...] = ("criterion", "task", "system", "length")
    for by in kinds:
        sizes = rows.drop_nulls(by).group_by(by).len().sort("len", by, descending=[True, False])
        if len(sizes) > 1 or (by == "system" and (rows["kind"] == "verdict").any()):
            yield from ((by, value) for value in sorted(sizes[by].head(MOST_SLICES)))


def _slice(rows: PairedRatings, by: SliceBy, value: str, alpha: float) -> Slice:
    member = pl.col(by).eq_missing(value)
    inside, outside = rows.filter(member), rows.filter(~member)
    if by == "system":  # what matters of a system is whether it is favoured, since that moves a comparison
        sided = _from_both_sides(rows.filter(member | ~IS_VERDICT)).with_columns(excess=_EXCESS)
        size = 2 * MATTERS if inside["kind"][0] == "verdict" else MATTERS  # both sides count it twice
        low, contrast, high = _contrast(sided, member, "excess", alpha)
        systematic = abs(contrast) >= size and (low > 0 or high < 0)
    else:
        low, contrast, high = _contrast(rows, member, "closeness", alpha)
        systematic = contrast <= -WORSE_AGREEMENT and high < 0
    return Slice(
        by=by,
        value=value,
        n=inside["id"].n_unique(),
        agreement=float(inside["closeness"].to_numpy().mean()),
        rest=float(outside["closeness"].to_numpy().mean()) if len(outside) else None,
        bias=float(inside["excess"].to_numpy().mean()),
        systematic=systematic,
    )


def _contrast(rows: PairedRatings, member: pl.Expr, column: str, alpha: float) -> tuple[float, float, float]:
    """The members' mean minus the rest's, between its bounds; zeros where a side is too small to tell."""
    is_member, units = rows.select(member).to_series().to_numpy(), units_of(rows)
    if min(len(set(units[is_member])), len(set(units[~is_member]))) < FEWEST_IN_SLICE:
        return 0.0, 0.0, 0.0
    estimate, (low, high) = slope(rows[column].to_numpy(), is_member * 1.0, units, alpha=alpha) or (
        0.0,
        (0.0, 0.0),
    )
    return low, estimate, high


# A judge's position figures: overall, per task, and against the quality gap.

MOST_GAP_POINTS = 2000


def deciding_rows(rows: Judgments, kind: str) -> Judgments:
    """One judge's verdicts or ranks on the overall winner, or on every criterion where it names none."""
    of_kind = rows.filter(kind=kind)
    overall = of_kind.filter(criterion=OVERALL)
    return of_kind if overall.is_empty() else overall


def overall_position(verdicts: Judgments, judge: str) -> Position:
    unmeasured = Position(judge=judge, consistency=None, fairness=None, stability=None, pairs=0)
    return next(iter(_figures(verdicts, ["judge"])), unmeasured)


def task_positions(verdicts: Judgments) -> tuple[Position, ...]:
    figures = _figures(verdicts.drop_nulls("task"), ["judge", "task"])
    return tuple(position for position in figures if position.consistency is not None)


def _figures(verdicts: Judgments, by: list[str]) -> list[Position]:
    return msgspec.convert(position_figures(position_counts(verdicts, by), by).to_dicts(), list[Position])


def order_kappa(verdicts: Judgments) -> float | None:
    pairs = order_pairs(verdicts).drop_nulls(["ab", "ba"]).collect()
    return kappa(pairs["ab"].to_numpy(), pairs["ba"].to_numpy())


def pair_gaps(verdicts: Judgments) -> tuple[GapPoint, ...]:
    by = ["task", "system_a", "system_b"]
    points = position_figures(position_counts(verdicts, by), by)
    return _gap_points(points.with_columns(systems=pl.concat_list("system_a", "system_b")))


def list_gaps(ranks: Judgments) -> tuple[GapPoint, ...]:
    """A point for each system and task. A list is consistent when every rotation has the same best."""
    one_list = ["id", "criterion", "repeat"]
    size = pl.col("system").n_unique().over(one_list)
    best = pl.col("score") == pl.col("score").min().over(*one_list, "rotation")
    lean = (pl.col("position") == size).cast(pl.Int8) - (pl.col("position") == 1).cast(pl.Int8)
    systems = (
        ranks.filter(pl.col("score").is_not_null().all().over(one_list))
        .with_columns(size=size, best=best, lean=best * lean)
        .group_by(*one_list, "task", "system", "size")
        .agg(always_best=pl.col("best").all(), lean=pl.col("lean").mean())
        .with_columns(
            winners=pl.col("always_best").sum().over(one_list), lean=pl.col("lean").sum().over(one_list)
        )
    )
    even = 1 / pl.col("size")
    won = pl.when(winners=1).then(pl.col("always_best").cast(pl.Float64)).otherwise(even)
    points = systems.group_by("task", "system").agg(
        quality_gap=(won - even).mean().abs().round(9),
        consistency=(pl.col("winners") > 0).mean(),
        fairness=pl.col("lean").mean().round(9),
        pairs=pl.len(),
    )
    return _gap_points(points.with_columns(systems=pl.concat_list("system")))


def _gap_points(points: PositionFigures) -> tuple[GapPoint, ...]:
    figures = ["quality_gap", "consistency", "fairness", "pairs"]
    shown = points.drop_nulls(figures).sort("task", pl.col("systems").list.join("\n")).head(MOST_GAP_POINTS)
    return tuple(
        GapPoint(task=task, systems=tuple(systems), **dict(zip(figures, values, strict=True)))
        for task, systems, *values in shown.select("task", "systems", *figures).iter_rows()
    )


# What a judge made of altered outputs, compared with their originals.

# A probe's case has these two systems, the id "<probe>/<case>", and the real case or its group as group.
ORIGINAL, ALTERED = "original", "altered"
PLANTED_ERRORS: tuple[ProbeName, ...] = ("dropped", "number", "negation", "invented")

_NOTICED = 0.02  # of the scale; probability-weighted scores never stay exactly the same


ProbeChanges = pl.DataFrame  # `caught` is 1 where the output was marked down, and -1 where up
PROBE_CHANGES_SCHEMA = columns(text="judge id kind criterion group probe", real="change caught")


def probe_changes(table: Judgments, rules: Rules) -> ProbeChanges:
    """By judge, probe case and criterion: how far the alteration raised the output's worth."""
    # A user's own prompt may take the output from a column, and then the judge never saw the alteration.
    seen = table.filter(pl.col("hash").n_unique().over("judge", "id", "criterion", "repeat") > 1)
    ratings = judge_ratings(seen, rules.changed(baseline=ORIGINAL)).drop_nulls("value")
    key = ["judge", "id", "kind", "criterion"]
    originals = ratings.filter(system=ORIGINAL).select(*key, before="worth")
    pairs = (
        ratings.filter(pl.col("system") == ALTERED, ~IS_VERDICT | (pl.col("criterion") == OVERALL))
        .join(originals, on=key, how="left", maintain_order="left")
        .with_columns(probe=pl.col("id").str.split("/").list.first())
        .with_columns(before=pl.when(IS_VERDICT).then(0.5).otherwise("before"))
        .drop_nulls("before")
    )
    # An output at the bottom of the scale both times had no room to show that an error was noticed.
    no_room = pl.col("probe").is_in(PLANTED_ERRORS) & (pl.max_horizontal("before", "worth") < _NOTICED)
    change = pl.col("worth") - pl.col("before")
    moved = pl.when(change.abs() >= _NOTICED).then(change.sign()).otherwise(0)
    return pairs.filter(~no_room).select(*key, "group", "probe", change=change, caught=-moved)


def probe_figures(changes: ProbeChanges) -> tuple[Probe, ...]:
    """One judge's. Each probe is read on the criterion that moved most in the direction looked for."""
    probes = []
    for name in get_args(ProbeName):
        rows = _most_moved_rows(changes, name)
        if effect := mean_effect(rows, "change"):
            caught = rows["caught"].to_numpy()
            probes.append(
                Probe(
                    name=name,
                    criterion=rows["criterion"][0],
                    plants_error=name in PLANTED_ERRORS,
                    effect=effect,
                    lowered=float((caught > 0).mean()),
                    raised=float((caught < 0).mean()),
                )
            )
    return tuple(probes)


def errors_caught(changes: ProbeChanges) -> Effect | None:
    """Net of those marked up, since a judge that answers at random marks down half of everything."""
    rows = pl.concat([_most_moved_rows(changes, name) for name in PLANTED_ERRORS])
    return mean_effect(rows.with_columns(id=pl.col("id").str.replace("^[a-z]+/", "")), "caught", step=1)


def _most_moved_rows(changes: ProbeChanges, name: ProbeName) -> ProbeChanges:
    rows = changes.filter(probe=name)
    means = rows.group_by("criterion").agg(pl.col("change").mean().round(9))
    most_moved = means.sort("change", "criterion", descending=name not in PLANTED_ERRORS).head(1)
    return rows.join(most_moved, on="criterion", how="semi")


# The errors that a judge listed, against those that people listed for the same outputs.

_OUTPUT = ["id", "system"]
_MATCHED_ON = ("issue_type", "span", "found_in", "start", "end")


ErrorListings = pl.DataFrame
LISTINGS_SCHEMA = columns(text="judge criterion id system group details")
PairedListings = pl.DataFrame
PAIRED_LISTINGS_SCHEMA = LISTINGS_SCHEMA | columns(text="rater true_details")


def listing_rows(table: Judgments) -> ErrorListings:
    """For each judge and output, the first repeat that lists errors. An empty list says there are none."""
    rows = table.filter(LISTS_ERRORS)
    key = ["judge", "criterion", *_OUTPUT]
    firsts = rows.sort(*key, "repeat").unique(key, keep="first", maintain_order=True)
    return firsts.select(LISTINGS_SCHEMA.names())


def paired_listings(listings: ErrorListings, people: ErrorListings) -> PairedListings:
    theirs = people.select(*_OUTPUT, rater="judge", true_details="details")
    return listings.join(theirs, on=_OUTPUT, maintain_order="left_right")


def error_agreement(pairs: PairedListings) -> tuple[HumanAgreement, ...]:
    """By criterion."""
    return tuple(
        _agreement(rows) for rows in pairs.sort("criterion", maintain_order=True).partition_by("criterion")
    )


def match_errors(judged: Sequence[ListedError], truth: Sequence[ListedError]) -> ErrorMatches:
    """Each error is matched once, and matches of the same type are made first."""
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
    """People write these, so what is matched on must be right, and the rest may be anything."""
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


def _agreement(pairs: PairedListings) -> HumanAgreement:
    judged, truth = (
        [_listed(*row) for row in pairs.select("id", column).iter_rows()]
        for column in ("details", "true_details")
    )
    names = {_label(error): error.issue_type for errors in (*judged, *truth) for error in errors}
    labels = sorted(names)
    found, wanted = (_indicators(listings, labels) for listings in (judged, truth))
    figures = {
        "micro_f1": stats.f1,
        "macro_f1": stats.macro_f1,
        "precision": stats.precision,
        "recall": stats.recall,
    }
    matches = [msgspec.structs.asdict(match_errors(*pair)) for pair in zip(judged, truth, strict=True)]
    return HumanAgreement(
        criterion=pairs["criterion"][0],
        kind="multi_label",
        n=pairs.n_unique(_OUTPUT),
        varied=sum(map(bool, truth)),
        labels=tuple(
            _label_score(names[label], found[:, at], wanted[:, at]) for at, label in enumerate(labels)
        ),
        errors=ErrorMatches(**{name: sum(each[name] for each in matches) for name in matches[0]}),
        **with_intervals(
            {name: (figure, found, wanted, units_of(pairs)) for name, figure in figures.items()}
        ),
    )


def _indicators(listings: list[list[ListedError]], labels: list[str]) -> stats.Ratings:
    present = [{_label(error) for error in errors} for errors in listings]
    return np.array([[label in each for label in labels] for each in present], dtype=np.float64)


def _label_score(label: str, found: stats.Ratings, wanted: stats.Ratings) -> LabelScore:
    return LabelScore(
        label=label,
        support=int(wanted.sum()),
        precision=stats.precision(found, wanted),
        recall=stats.recall(found, wanted),
        f1=stats.f1(found, wanted),
    )


# Model families. A judge tends to prefer what its own family wrote.

_FAMILIES = {
    # Makers of models that carry their base model's name come first.
    "DeepSeek": r"deepseek",
    "Claude": r"claude|sonnet|opus|haiku",
    "Gemini": r"gemini|gemma|palm|bard|bison",
    "Llama": r"(?:code|tiny)?llama|vicuna|alpaca",
    "Mistral": r"mistral|mixtral|ministral|codestral|magistral|devstral",
    "Qwen": r"qwen|qwq",
    "Granite": r"granite",
    "Phi": r"phi(?=[-_ ]?\d)",
    "Grok": r"grok",
    "Command": r"command(?=[-_ ][ar]\b)",
    "Nova": r"nova(?=[-_ ](?:micro|lite|pro|premier|\d))",
    "SmolLM": r"smollm",
    "GPT": r"chatgpt|gpt(?=[-_ ]?(?:[3-9](?!all)|oss))|davinci|o[134](?![\d.])",
}


def family_of(model: str) -> str | None:
    """From the model's name alone: `openai:` says how a server is spoken to, not who made its model."""
    names = (
        name
        for name, words in _FAMILIES.items()
        if re.search(f"(?<![a-z])(?:{words})(?![a-z])", model.lower())
    )
    return next(names, None)


def same_family(one: str, other: str) -> bool:
    """Models of no known family are related when they are the same model."""
    return (family_of(one) or one.partition(":")[2] or one) == (
        family_of(other) or other.partition(":")[2] or other
    )


def same_family_warnings(judges: Mapping[str, str], models: Mapping[str, str]) -> list[Text]:
    """`judges` and `models` give the model of each judge and of each system, by name."""
    warnings = []
    for judge, judge_model in judges.items():
        if related := ", ".join(
            system for system, model in models.items() if same_family(judge_model, model)
        ):
            warnings.append(message("audit.warning.same_family", judge=judge, related=related))
    return warnings

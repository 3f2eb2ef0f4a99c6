"""Measure a judge's biases: by slice, length, model family and position, and on altered outputs."""

import re
from collections.abc import Iterator, Mapping
from typing import get_args

import numpy as np
import polars as pl
from msgspec.structs import replace

from shinpan.analysis.position import (
    PositionCounts,
    PositionFigures,
    position_counts,
    position_figures,
    positions,
)
from shinpan.analysis.ratings import (
    CLOSENESS,
    IS_VERDICT,
    SUBJECT,
    JudgeRatings,
    PairedRatings,
    judge_ratings,
    mean_effect,
    paired_with,
    units_of,
)
from shinpan.analysis.values import order_pairs
from shinpan.audit_result import Bias, Effect, GapPoint, JudgeAudit, Probe, ProbeName, Slice, SliceBy
from shinpan.judgments import OVERALL, Judgments, columns
from shinpan.messages import message
from shinpan.stats.agreement import kappa
from shinpan.stats.inference import slope
from shinpan.suite.schema import Rules
from shinpan.text import Text

MATTERS = 0.05  # of the scale: half of the gate's usual margin
FEWEST_CASES = 20
# An audit makes a dozen tests, so a 95% interval is stretched to about 99.5% before a bias is named.
_STRETCH = 1.43

_WORSE_AGREEMENT = 0.1  # how far a slice must fall under the rest to matter
_FEWEST_IN_SLICE = 10
_MOST_SLICES = 50  # of each kind, the largest ones
_MOST_GAP_POINTS = 2000
_TRACKS_TRUTH = 0.2  # a judge that follows the truth less than this cannot owe its bias to real quality
_NOTICED = 0.02  # of the scale; probability-weighted scores never stay exactly the same

_EXCESS = pl.col("worth") - pl.col("true_worth")
_RIVAL_DOUBLINGS = pl.when(IS_VERDICT).then((pl.col("rival_length") + 1).log(2)).otherwise(0)
_DOUBLINGS = (pl.col("length") + 1).log(2) - _RIVAL_DOUBLINGS

# A probe's case has these two systems, the id "<probe>/<case>", and the real case or its group as group.
ORIGINAL, ALTERED = "original", "altered"
# In this order, all four can be planted in one output.
PLANTED_ERRORS: tuple[ProbeName, ...] = ("dropped", "number", "negation", "invented")
ProbeChanges = pl.DataFrame  # `caught` is 1 where the output was marked down, and -1 where up
PROBE_CHANGES_SCHEMA = columns(text="judge id kind criterion group probe", real="change caught")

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


def clearly_up(effect: Effect) -> bool:
    """Return whether an effect is positive, statistically clear, and large enough to matter."""
    return effect.estimate >= max(MATTERS, _STRETCH * (effect.estimate - effect.interval[0]))


def clearly_down(effect: Effect) -> bool:
    return -effect.estimate >= max(MATTERS, _STRETCH * (effect.interval[1] - effect.estimate))


def slices(labelled: PairedRatings) -> tuple[Slice, ...]:
    """Compare a judge's agreement with people on each criterion, task, system and length with the rest."""
    if labelled.is_empty():
        return ()
    rows = labelled.drop_nulls("value").with_columns(
        closeness=CLOSENESS, excess=_EXCESS, length=_length_class()
    )
    parts = list(_parts(rows))
    return tuple(_slice(rows, by, value, alpha=0.01 / len(parts)) for by, value in parts)


def _length_class() -> pl.Expr:
    """Class a verdict by whether people chose the longer output, and a score by its third by length."""
    longer_won = (pl.col("length") - pl.col("rival_length")).sign() * (pl.col("true_worth") - 0.5).sign()
    by_choice = longer_won.replace_strict({1.0: "longer preferred", -1.0: "shorter preferred"}, default=None)
    third = ((pl.col("length").rank() - 0.5) * 3 / pl.col("length").count()).floor()
    by_third = third.replace_strict({0.0: "short", 1.0: "medium", 2.0: "long"}, default=None)
    return pl.when(IS_VERDICT).then(by_choice).otherwise(by_third)


def _parts(rows: PairedRatings) -> Iterator[tuple[SliceBy, str]]:
    """Yield the slices that have something to be compared with. A verdict's system has its rival."""
    for by in get_args(SliceBy):
        sizes = rows.drop_nulls(by).group_by(by).len().sort("len", by, descending=[True, False])
        if len(sizes) > 1 or (by == "system" and (rows["kind"] == "verdict").any()):
            yield from ((by, value) for value in sorted(sizes[by].head(_MOST_SLICES)))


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
        systematic = contrast <= -_WORSE_AGREEMENT and high < 0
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
    """Return the members' mean minus the rest's, between its bounds, or zeros if a side is too small."""
    is_member, units = rows.select(member).to_series().to_numpy(), units_of(rows)
    if min(len(set(units[is_member])), len(set(units[~is_member]))) < _FEWEST_IN_SLICE:
        return 0.0, 0.0, 0.0
    fit = slope(rows[column].to_numpy(), is_member * 1.0, units, alpha=alpha)
    estimate, (low, high) = fit or (0.0, (0.0, 0.0))
    return low, estimate, high


def length_bias(ratings: JudgeRatings, labelled: PairedRatings) -> Bias | None:
    """Measure the gain per doubling of length. With no labels, it may only show that longer is better."""
    if effect := _beyond_truth(labelled, _DOUBLINGS):
        return Bias(name="length", against="people", effect=effect)
    effect = _slope(ratings.with_columns(cause=_DOUBLINGS).drop_nulls(["worth", "cause"]), "worth", "cause")
    return Bias(name="length", against="nothing", effect=effect) if effect else None


def self_enhancement(
    judge: str,
    ratings: JudgeRatings,
    labelled: PairedRatings,
    judge_models: Mapping[str, str],
    system_models: Mapping[str, str],
) -> Bias | None:
    """Measure how a judge favours its own family's systems: against people, or else unrelated judges.

    `ratings` are those of all the judges, and `labelled` this judge's.
    """
    model = judge_models[judge]
    own = [system for system, other in system_models.items() if _same_family(model, other)]
    if not own:
        return None
    is_own = pl.col("system").is_in(own).cast(pl.Float64) - pl.col("rival").is_in(own).cast(pl.Float64)
    if effect := _beyond_truth(_from_both_sides(labelled), is_own):
        return Bias(name="self_enhancement", against="people", effect=effect)
    unrelated = [name for name, other in judge_models.items() if not _same_family(model, other)]
    consensus = ratings.filter(pl.col("judge").is_in(unrelated)).group_by(SUBJECT).agg(pl.col("value").mean())
    consensus = consensus.drop_nulls().with_columns(judge=pl.lit(""), items=None, has_fractions=False)
    peers = paired_with(ratings.filter(judge=judge), consensus)
    effect = _beyond_truth(_from_both_sides(peers), is_own)
    return Bias(name="self_enhancement", against="judges", effect=effect) if effect else None


def _from_both_sides(pairs: PairedRatings) -> PairedRatings:
    """Add each verdict as the rival sees it, so that a system that is always on one side has a contrast."""
    mirrored = pairs.filter(IS_VERDICT).with_columns((1 - pl.col("worth", "true_worth")).name.keep())
    return pl.concat([pairs, mirrored.with_columns(system="rival", rival="system")])


def _beyond_truth(pairs: PairedRatings, cause: pl.Expr) -> Effect | None:
    """Estimate what `cause` adds to the judge's rating beyond the truth.

    Where the cause goes with real quality, noisy labels make a fair judge look biased with the labels held
    fixed, and a noisy judge does the reverse with its own ratings held fixed. The real bias lies between
    the two, so the one nearer to zero is taken, and the interval spans both.
    """
    rows = pairs.with_columns(cause=cause).drop_nulls(["worth", "cause"])
    direct = _slope(rows, "worth", "cause", "true_worth")
    if direct is None:
        return None
    reverse = _slope(rows, "true_worth", "cause", "worth")
    tracking = _slope(rows, "true_worth", "worth", "cause")
    if reverse is None or tracking is None or tracking.estimate < _TRACKS_TRUTH:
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


def family_of(model: str) -> str | None:
    """Find a model's family from its name. A prefix such as `openai:` names a protocol, and not a maker."""
    names = (
        name
        for name, words in _FAMILIES.items()
        if re.search(f"(?<![a-z])(?:{words})(?![a-z])", model.lower())
    )
    return next(names, None)


def _same_family(one: str, other: str) -> bool:
    """Return whether two models are related. Those of no known family are if they are the same model."""
    return (family_of(one) or one.partition(":")[2] or one) == (
        family_of(other) or other.partition(":")[2] or other
    )


def same_family_warnings(judges: Mapping[str, str], models: Mapping[str, str]) -> list[Text]:
    """Warn of judges that are related to a system. `judges` and `models` give each one's model by name."""
    warnings = []
    for judge, judge_model in judges.items():
        if related := ", ".join(
            system for system, model in models.items() if _same_family(judge_model, model)
        ):
            warnings.append(message("audit.warning.same_family", judge=judge, related=related))
    return warnings


def with_position(judge: JudgeAudit, rows: Judgments, judged: Judgments) -> JudgeAudit:
    """Add a judge's position figures: overall, by task, and against the quality gap.

    `rows` are its judgments as recorded, and `judged` the same with ranks as verdicts.
    """
    verdicts, ranks = _deciding_rows(judged, "verdict"), _deciding_rows(rows, "rank")
    if verdicts.is_empty() and ranks.is_empty():
        return judge
    counts = position_counts(verdicts, ["judge", "task", "system_a", "system_b"])
    by_task = positions(counts.drop_nulls("task"), ["judge", "task"]).values()
    pairs = order_pairs(verdicts).drop_nulls(["ab", "ba"]).collect()
    return replace(
        judge,
        position=positions(counts, ["judge"]).get((judge.judge,), judge.position),
        order_kappa=kappa(pairs["ab"].to_numpy(), pairs["ba"].to_numpy()),
        task_positions=tuple(each for each in by_task if each.consistency is not None),
        gaps=_gap_points(_list_gaps(ranks) if len(ranks) else _pair_gaps(counts)),
    )


def _deciding_rows(rows: Judgments, kind: str) -> Judgments:
    """Take a judge's verdicts or ranks on the overall winner, or on every criterion if it names none."""
    of_kind = rows.filter(kind=kind)
    overall = of_kind.filter(criterion=OVERALL)
    return of_kind if overall.is_empty() else overall


def _pair_gaps(counts: PositionCounts) -> PositionFigures:
    points = position_figures(counts, ["task", "system_a", "system_b"])
    return points.with_columns(systems=pl.concat_list("system_a", "system_b"))


def _list_gaps(ranks: Judgments) -> PositionFigures:
    """Give a point for each system and task. A list is consistent if every rotation has the same best."""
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
    return points.with_columns(systems=pl.concat_list("system"))


def _gap_points(points: PositionFigures) -> tuple[GapPoint, ...]:
    figures = ["quality_gap", "consistency", "fairness", "pairs"]
    shown = points.drop_nulls(figures).sort("task", pl.col("systems").list.join("\n")).head(_MOST_GAP_POINTS)
    return tuple(
        GapPoint(task=task, systems=tuple(systems), **dict(zip(figures, values, strict=True)))
        for task, systems, *values in shown.select("task", "systems", *figures).iter_rows()
    )


def probe_changes(table: Judgments, rules: Rules) -> ProbeChanges:
    """Measure how far each alteration raised an output's worth, by judge, probe case and criterion."""
    if table.is_empty():
        return pl.DataFrame(schema=PROBE_CHANGES_SCHEMA)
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


def with_probes(judge: JudgeAudit, changes: ProbeChanges) -> JudgeAudit:
    """Add each probe's figures, and the share of planted errors that the judge caught.

    That share is net of those marked up, since a judge that answers at random marks down half of everything.
    """
    if changes.is_empty():
        return judge
    moved = {name: _most_moved_rows(changes, name) for name in get_args(ProbeName)}
    planted = pl.concat(moved[name] for name in PLANTED_ERRORS)
    by_case = planted.with_columns(id=pl.col("id").str.replace("^[a-z]+/", ""))
    probes = tuple(probe for name, rows in moved.items() if (probe := _probe(name, rows)))
    return replace(judge, probes=probes, errors_caught=mean_effect(by_case, "caught", step=1))


def _probe(name: ProbeName, rows: ProbeChanges) -> Probe | None:
    effect, caught = mean_effect(rows, "change"), rows["caught"].to_numpy()
    if effect is None:
        return None
    return Probe(
        name=name,
        criterion=rows["criterion"][0],
        plants_error=name in PLANTED_ERRORS,
        effect=effect,
        lowered=float((caught > 0).mean()),
        raised=float((caught < 0).mean()),
    )


def _most_moved_rows(changes: ProbeChanges, name: ProbeName) -> ProbeChanges:
    """Take a probe's rows on the criterion that moved most in the direction looked for."""
    rows = changes.filter(probe=name)
    means = rows.group_by("criterion").agg(pl.col("change").mean().round(9))
    most_moved = means.sort("change", "criterion", descending=name not in PLANTED_ERRORS).head(1)
    return rows.join(most_moved, on="criterion", how="semi")

"""Put scores, verdicts and ranks in one shape, and pair a judge's with people's or another judge's.

A rating is one judge's value for one subject, after repeats and orders: an output's score, or a verdict's
worth to `system` against its `rival`. `worth` is the same from 0 to 1, where more is better.
"""

import polars as pl

from shinpan.analysis.items import has_items
from shinpan.analysis.quantities import is_a_share
from shinpan.analysis.values import (
    TOTAL_RANK,
    score_values,
    verdict_values,
    win_tie_or_loss,
)
from shinpan.audit_result import Effect
from shinpan.calls import SYSTEM_FAILED
from shinpan.judgments import (
    OF_A_FAILURE,
    OVERALL,
    WORTH_TO_B,
    Judgments,
    columns,
    first_trial,
    meaning_of_overall,
    read_details,
    turn_pairs,
)
from shinpan.result import Ranking
from shinpan.stats.inference import Groups, infer_mean
from shinpan.suite.schema import Rules

SUBJECT = ["kind", "id", "criterion", "system", "rival"]
STEP = 0.25  # of the worth: one point on a scale from 1 to 5
_STEPS_OF_A_SHARE = 10

IS_VERDICT = pl.col("kind") == "verdict"
_DISTANCE = (pl.col("worth") - pl.col("true_worth")).abs()
CLOSENESS = 1 - _DISTANCE
# A tie against a choice is half right. A score is right when it rounds to the same step.
HIT = pl.when(IS_VERDICT).then(CLOSENESS).otherwise((_DISTANCE <= STEP / 2).cast(pl.Float64))

JudgeRatings = pl.DataFrame
RATINGS_SCHEMA = columns(
    text="judge kind id criterion system rival task group items",  # `items` is the `details` of a checklist
    real="value worth confidence worst best",  # `worst` and `best` are the ends of the value's scale
    integer="length rival_length",
    flag="flipped is_share has_fractions",
)
PairedRatings = pl.DataFrame  # each rating with a `rater`'s `truth` and `true_worth` for the same subject

_SHARED = ["judge", *SUBJECT, "value", "confidence", "task", "group", "length"]
_ROUND = ["judge", "id", "criterion", "trial", "repeat"]  # the rotations of one list, each asked once
_RANK_ONLY = ("system", "score", "scale_min", "scale_max", "rotation", "position", "length")
_LEAD = pl.col("score_a") - pl.col("score")  # places by which the candidate is ahead of the baseline
_MEAN_LEAD = pl.when(_LEAD.null_count() == 0).then(_LEAD.mean())


def judge_ratings(table: Judgments, rules: Rules) -> JudgeRatings:
    """Return one row for each judge and subject, sorted. A missing rating has no value."""
    none = pl.DataFrame(schema=RATINGS_SCHEMA)
    if table.is_empty():
        return none
    rows, parts = judged_rows(table, rules), [none]
    if len(scored := rows.filter(kind="score")):
        scores = score_values(scored).with_columns(kind=pl.lit("score"), rival=pl.lit(""))
        scores = scores.select(_SHARED).join(_scales(scored, rules), on=["judge", "criterion"])
        parts.append(_with_items(scores, scored))
    if len(compared := rows.filter(IS_VERDICT)):
        parts.append(
            verdict_values(compared, rules)
            .with_columns(kind=pl.lit("verdict"), system="system_b", rival="system_a", length="length_b")
            .select(*_SHARED, "flipped", rival_length="length_a", worst=0.0, best=1.0)
        )
    ratings = pl.concat(parts, how="diagonal_relaxed")
    return ratings.with_columns(worth=_worth("value")).sort("judge", *SUBJECT)


def judged_rows(table: Judgments, rules: Rules) -> Judgments:
    """Return what judges said as scores and verdicts, with every pair of systems the same way round."""
    rows = table.filter(pl.col("judge").is_not_null())
    ranked = rows.filter(kind="rank")["system"]
    if len(ranked):
        rows = ranks_as_verdicts(rows, rules.baseline or min(ranked))
    a, b = pl.col("system_a"), pl.col("system_b")
    backwards = b.eq_missing(rules.baseline) | (a.ne_missing(rules.baseline) & (a > b))
    return turn_pairs(rows, IS_VERDICT & backwards)


def with_subject(judged: Judgments) -> pl.DataFrame:
    """Give each of the `judged_rows` the `system` and `rival` of its rating."""
    return judged.with_columns(
        system=pl.coalesce("system_b", "system"), rival=pl.col("system_a").fill_null("")
    )


def people_ratings(labels: Judgments, criteria: pl.Series, rules: Rules) -> JudgeRatings:
    """Turn labels into ratings. One that names no criterion is on the judge's, if it has only one."""
    labels = labels.with_columns(pl.col("criterion").replace(OVERALL, meaning_of_overall(criteria.to_list())))
    return judge_ratings(unrouted(first_trial(labels)), Rules(baseline=rules.baseline)).drop_nulls("value")


def unrouted(labels: Judgments) -> Judgments:
    """Leave out routed labels. They are the judge's hardest cases, so no verdict on it rests on them."""
    return labels.filter(pl.col("sample").ne_missing("routed")).with_columns(pl.col("judge").fill_null(""))


def with_routed(labels: Judgments) -> Judgments:
    """Treat routed labels as any others, for the figures that count them all."""
    return labels.with_columns(pl.col("judge").fill_null(""), sample=pl.lit(None, pl.String))


def paired_with(ratings: JudgeRatings, others: JudgeRatings) -> PairedRatings:
    """Pair each rating with each of the others' for its subject, as `rater`, `truth` and `true_worth`."""
    theirs = others.select(*SUBJECT, rater="judge", truth="value", true_items="items", also="has_fractions")
    # Fractions on one side alone are a judge's confidence in a pass, or a rater's doubt of one.
    is_share = pl.col("is_share") | (pl.col("has_fractions") & pl.col("also"))
    pairs = ratings.join(theirs, on=SUBJECT, maintain_order="left_right")
    return pairs.with_columns(true_worth=_worth("truth"), is_share=is_share.fill_null(False)).drop("also")


def against_people(ratings: JudgeRatings, labels: Judgments, rules: Rules) -> PairedRatings:
    """Pair ratings with each rater's. A judge that only scores is held to preferences by its scores."""
    people = people_ratings(labels, ratings["criterion"].unique(), rules)
    if len(preferences := people.filter(IS_VERDICT)):
        implied = _implied_verdicts(ratings, preferences.select(SUBJECT).unique().sort(SUBJECT), rules)
        ratings = pl.concat([ratings, implied], how="diagonal_relaxed")
    return paired_with(ratings, people)


def single_replies(judged: Judgments, labelled: PairedRatings) -> PairedRatings:
    """Return each of the `judged_rows` behind `labelled`, unreadable verdicts too. Scores are rounded."""
    keys = ["judge", *SUBJECT]
    replies = with_subject(judged.filter(IS_VERDICT)).select(*keys, value=WORTH_TO_B)
    verdicts = labelled.drop("value").join(replies, on=keys).select(*labelled.columns, is_item=False)
    return pl.concat([verdicts, as_choices(labelled.join(replies, on=keys, how="anti").drop_nulls("value"))])


def as_choices(pairs: PairedRatings) -> PairedRatings:
    """Round `value` and `truth` so that they can be equal: to an integer, or to a win, a tie or a loss.

    A share is rounded to a tenth. Where both sides answered a checklist's items, those answers stand in
    for its score, which two different sets of them can add up to.
    """
    steps = pl.when("is_share").then(_STEPS_OF_A_SHARE).otherwise(1)
    rounded = pairs.with_columns(
        pl.when(IS_VERDICT)
        .then(win_tie_or_loss(value))
        .otherwise((value * steps + 0.5).floor() / steps)
        .alias(name)
        for name, value in (("value", pl.col("value")), ("truth", pl.col("truth")))
    )
    rounded = rounded.with_columns(is_item=False)
    has_both = pl.col("items").is_not_null() & pl.col("true_items").is_not_null()
    by_item = has_both.mean().over("judge", "criterion", "kind") >= 0.5
    if (listed := rounded.filter(by_item & has_both)).is_empty():
        return rounded
    answers = pl.DataFrame(_item_pairs(listed), columns(integer="row", real="value truth"), orient="row")
    items = listed[answers["row"]].with_columns(answers["value"], answers["truth"], is_item=True)
    return pl.concat([rounded.join(items, on=["judge", "criterion", "kind"], how="anti"), items])


def _item_pairs(pairs: PairedRatings) -> list[tuple[int, float, float]]:
    """Return the row, and both answers, of each item that no check decides."""
    found = []
    for row, (ours, theirs) in enumerate(pairs["items", "true_items"].iter_rows()):
        truths = {each.text: each.met for each in read_details(theirs).items or ()}
        for each in read_details(ours).items or ():
            if not each.check and each.met is not None and (truth := truths.get(each.text)) is not None:
                found.append((row, float(each.met), float(truth)))
    return found


def units_of(rows: pl.DataFrame) -> Groups:
    """Number the rows by their group, or else by their case: rows of one unit are not independent."""
    return rows.select(pl.coalesce("group", "id").rank("dense")).to_series().to_numpy()


def mean_effect(rows: pl.DataFrame, column: str, step: float = STEP) -> Effect | None:
    """Estimate the mean of a column over the cases. Return None with fewer than two."""
    cases = rows.group_by("id").agg(pl.col("group").first(), pl.col(column).mean().round(9)).sort("id")
    inference = infer_mean(cases[column].to_numpy(), step, units_of(cases))
    if inference is None:
        return None
    low, high = inference.interval()
    return Effect(estimate=inference.estimate, interval=(max(low, -1.0), min(high, 1.0)), n=len(cases))


def _worth(column: str) -> pl.Expr:
    return (pl.col(column) - pl.col("worst")) / (pl.col("best") - pl.col("worst"))


def _scales(scored: Judgments, rules: Rules) -> pl.DataFrame:
    low, high = pl.col("scale_min").min(), pl.col("scale_max").max()
    reverse = pl.col("criterion").first().is_in([c.name for c in rules.criteria if c.lower_is_better])
    shares = [method for method in scored["method"].drop_nulls().unique() if is_a_share(method)]
    score = pl.col("score")
    is_fraction = (score > 0) & (score < 1) & pl.col("mode").ne_missing("weighted")
    return scored.group_by("judge", "criterion").agg(
        worst=pl.when(reverse).then(high).otherwise(low),
        best=pl.when(reverse).then(low).otherwise(high),
        is_share=pl.col("method").is_in(shares).any() & (high <= 1),
        has_fractions=is_fraction.any() & (high.fill_null(score.max()) <= 1),
    )


def _with_items(scores: pl.DataFrame, scored: Judgments) -> pl.DataFrame:
    """Give a checklist's ratings the answers of their first whole judgment."""
    key = ["judge", "id", "criterion", "system"]
    listed = scored.filter(has_items(), pl.col("details").str.contains('"met"')).drop_nulls("score")
    firsts = listed.sort("trial", "repeat").unique(key, keep="first").select(*key, items="details")
    return scores.join(firsts, on=key, how="left", maintain_order="left")


def _implied_verdicts(ratings: JudgeRatings, pairs: pl.DataFrame, rules: Rules) -> pl.DataFrame:
    """Infer the verdicts on `pairs` of a judge that gave none: the output that it scored higher wins."""
    scores = ratings.filter(~IS_VERDICT & ~IS_VERDICT.any().over("judge")).drop_nulls("value")
    weight = pl.col("criterion").replace_strict({c.name: c.weight for c in rules.criteria}, default=1.0)
    overall = (
        scores.filter(~(pl.col("criterion") == OVERALL).any().over("judge"))
        .group_by("judge", "id", "system", maintain_order=True)
        .agg(pl.col("task", "group", "length").first(), worth=(pl.col("worth") * weight).sum() / weight.sum())
        .with_columns(criterion=pl.lit(OVERALL))
    )
    outputs = pl.concat([overall, scores.select(overall.columns)])
    rivals = outputs.select("judge", "id", "criterion", rival="system", rival_length="length", bar="worth")
    verdict = (pl.col("worth") - pl.col("bar")).round(9).sign() / 2 + 0.5
    return (
        pairs.join(outputs, on=["id", "criterion", "system"], maintain_order="left_right")
        .join(rivals, on=["judge", "id", "criterion", "rival"], maintain_order="left")
        .with_columns(value=verdict, worth=verdict, worst=0.0, best=1.0)
        .drop("bar")
    )


def ranks_as_verdicts(table: Judgments, baseline: str) -> Judgments:
    """Replace the rank rows by verdicts between the baseline (a) and each other system.

    Every system stands once in every position, so position cancels only in the total over all rotations.
    That total decides, as `probability` in rows of the mode TOTAL_RANK: a lead of one place a rotation is a
    whole win, and less is a part of one. Its sign alone would still favour a neighbour of the baseline.
    `winner` is for the position figures: `ab` goes by the rotations that showed the baseline earlier, and
    `ba` by the rest.
    """
    is_rank = pl.col("kind") == "rank"
    ranks = table.filter(is_rank).sort("rotation")
    if ranks.is_empty():
        return table
    pairs = _with_baseline_rows(ranks, baseline)
    pairs = _with_totals(_with_failures(pairs, ranks.filter(OF_A_FAILURE, system=baseline)))
    made = {
        "winner": _MEAN_LEAD.sign(),
        "probability": pl.col("by_total").first(),
        "cause": pl.coalesce("cause", "cause_a").drop_nulls().first(),
        "cost": pl.when(pl.col("cost").count() > 0).then(pl.col("cost").sum()),
        "length_a": pl.col("baseline_length").first(),
        "length_b": pl.col("length").first(),
    }
    key = [*_ROUND, "system", "order"]
    carried = [name for name in table.columns if name not in (*key, *made, *_RANK_ONLY)]
    verdicts = pairs.group_by(key, maintain_order=True).agg(pl.col(carried).first(), **made)
    verdicts = verdicts.with_columns(
        kind=pl.lit("verdict"),
        system_a=pl.lit(baseline),
        system_b="system",
        winner=pl.col("winner").replace_strict({-1.0: "a", 0.0: "tie", 1.0: "b"}, return_dtype=pl.String),
    )
    return pl.concat([table.filter(~is_rank), verdicts.drop("system")], how="diagonal_relaxed")


def ranks_as_all_pairs(table: Judgments) -> Judgments:
    """Replace the rank rows by verdicts between every two systems, in the cases that list both."""
    ranks = table.filter(kind="rank")
    pairs = []
    for system in ranks["system"].unique().sort()[:-1]:
        listed = ranks.filter((pl.col("system") == system).any().over("id"))
        pairs.append(ranks_as_verdicts(listed, system).filter(pl.col("system_b") > system))
    return pl.concat([table.filter(pl.col("kind") != "rank"), *pairs], how="diagonal_relaxed")


def _with_baseline_rows(ranks: Judgments, baseline: str) -> pl.DataFrame:
    """Join each candidate's rows to the baseline's of the same rotation, with the order of the two."""
    theirs = ranks.filter(system=baseline)
    in_rotation = theirs.select(
        *_ROUND, "rotation", score_a="score", position_a="position", baseline_length="length", cost_a="cost"
    )
    causes = theirs.group_by(_ROUND).agg(cause_a=pl.col("cause").drop_nulls().first())
    earlier = pl.col("position_a") < pl.col("position")
    return (
        ranks.filter(pl.col("system") != baseline)
        .join(in_rotation, on=[*_ROUND, "rotation"], how="left", nulls_equal=True, maintain_order="left")
        .join(causes, on=_ROUND, how="left", nulls_equal=True, maintain_order="left")
        .with_columns(
            order=pl.when(earlier).then(pl.lit("ab")).when(~earlier).then(pl.lit("ba")),
            # The candidates share the baseline's part of the price, so that the total stays the same.
            cost=pl.col("cost") + (pl.col("cost_a") / pl.len().over(*_ROUND, "rotation")).fill_null(0),
        )
    )


def _with_failures(pairs: pl.DataFrame, failed_baseline: pl.DataFrame) -> pl.DataFrame:
    """Put a system that failed, and so is in no rotation, behind one that did not. Two failures are level."""
    marked = failed_baseline.select("id", "trial", behind=1.0).unique()
    pairs = pairs.join(marked, on=["id", "trial"], how="left", nulls_equal=True, maintain_order="left")
    settled = pl.when(OF_A_FAILURE | pl.col("behind").is_not_null())
    return pairs.with_columns(
        score=settled.then(OF_A_FAILURE.cast(pl.Float64)).otherwise("score"),
        score_a=settled.then(pl.col("behind").fill_null(0)).otherwise("score_a"),
        mode=settled.then(pl.lit(SYSTEM_FAILED)).otherwise("mode"),
    )


def _with_totals(pairs: pl.DataFrame) -> pl.DataFrame:
    """Add the worth of the total rank, and mark identical outputs: they share a place and a length."""
    pair = [*_ROUND, "system"]
    candidates = pl.col("system").filter(pl.col("rotation").is_not_null()).n_unique().over(_ROUND)
    pairs = pairs.with_columns(rotated=pl.col("rotation").n_unique().over(pair) > candidates)
    # A recorded file may lack some rotations of a case, and position then does not cancel.
    complete = (
        OF_A_FAILURE
        | pl.col("rotation").is_null()
        | pl.col("rotated")
        | ~pl.col("rotated").any().over("judge")
    )
    same = (_LEAD == 0) & (pl.col("length") == pl.col("baseline_length"))
    identical = same.all(ignore_nulls=False).over(pair)
    return pairs.with_columns(
        score=pl.when(complete).then("score"), identical=identical.fill_null(False)
    ).with_columns(
        by_total=(_MEAN_LEAD.over(pair).clip(-1, 1) + 1) / 2,
        mode=pl.when(OF_A_FAILURE)
        .then("mode")
        .when("identical")
        .then(pl.lit("identical"))
        .otherwise(pl.lit(TOTAL_RANK)),
        order=pl.when(~pl.col("identical")).then("order"),
    )


def rankings(table: Judgments) -> tuple[Ranking, ...]:
    """Average the ranks by criterion, over the cases in which every system was ranked in every rotation."""
    ranks = table.filter(kind="rank")
    criteria = ranks["criterion"].unique().sort()
    complete = pl.col("score").is_not_null().all().over(_ROUND)
    return tuple(_ranking(name, ranks.filter(criterion=name).filter(complete)) for name in criteria)


def _ranking(criterion: str, ranks: Judgments) -> Ranking:
    by_case = ranks.group_by("id", "system").agg(pl.col("score").mean())
    means = by_case.group_by("system").agg(pl.col("score").mean().round(10)).sort("score", "system")
    is_best = pl.col("score") == pl.col("score").min().over(*_ROUND, "rotation")
    steady = (
        ranks.drop_nulls("rotation")
        .with_columns(best=is_best)
        .group_by(*_ROUND, "system")
        .agg(pl.col("best", "score").n_unique() == 1)
        .group_by(_ROUND)
        .agg(pl.col("best", "score").all())
    )
    best, ranking = steady.select(pl.col("best", "score").mean()).row(0)
    return Ranking(
        criterion=criterion,
        mean_ranks=dict(means.iter_rows()),
        n=ranks["id"].n_unique(),
        best_agreement=best,
        ranking_agreement=ranking,
    )

"""A cascade of judges: its stages, its threshold, and which stage decides each case."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from shinpan.analysis.ratings import (
    HIT,
    IS_VERDICT,
    STEP,
    SUBJECT,
    JudgeRatings,
    against_people,
    judge_ratings,
    judged_rows,
    with_subject,
)
from shinpan.analysis.values import largest_side, panel_vote, win_tie_or_loss
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import OVERALL, WORTH_TO_B, Judgments, count_calls, first_trial, total_cost
from shinpan.messages import message
from shinpan.result import CascadeSummary
from shinpan.stats.inference import Floats, binomial_lower_bound
from shinpan.suite.schema import Cascade, Rules
from shinpan.text import Text

SEND_ALL = 1.01  # a threshold that no confidence reaches
_CERTAIN_DOUBT = -1.0  # under every threshold

Stages = tuple[tuple[str, ...], ...]
Sureness = pl.DataFrame  # each case's `id` and `sureness`


def apply_cascade(
    table: Judgments, rules: Rules, labels: Judgments | None
) -> tuple[Judgments, CascadeSummary, list[Text]]:
    """Keep only each case's deciding stage, and return that table, what the cascade did, and its warnings."""
    stages, cascade = _recorded_stages(table, rules), rules.cascade or Cascade()
    threshold, target, met, warnings = cascade.threshold, cascade.target_agreement, None, []
    if target is not None:
        threshold, bound, labelled = _fit_to_target(table, rules, labels, target)
        met = bound >= target
        missed = message("explanation.cascade.target_missed", target=target, bound=bound, labelled=labelled)
        warnings += [] if met else [missed]

    judged = [table.filter(pl.col("judge").is_in(stage)) for stage in stages]
    cases = waiting = {case for rows in judged for case in rows["id"].unique()}
    asked: list[Judgments] = []
    sent_on: list[int] = []
    deciding: dict[str, int] = {}
    for index, (stage, rows) in enumerate(zip(stages, judged, strict=True)):
        asked.append(rows.filter(pl.col("id").is_in(waiting)))
        answered = set(asked[-1]["id"].unique())
        deciding |= dict.fromkeys(answered, index)
        limit = min(threshold, 1.0) if stage is stages[-1] else threshold
        waiting = (waiting - answered) | in_doubt(asked[-1], rules, stage, limit)
        sent_on.append(len(waiting))

    if threshold < SEND_ALL and _shows_no_doubt(judged[0]):
        warnings.append(message("explanation.cascade.no_signal"))
    stage_of_row = pl.col("id").replace_strict(deciding, default=None, return_dtype=pl.Int64)
    kept = [rows.filter(stage_of_row == index) for index, rows in enumerate(asked)]
    if rules.gate.edition > 1:  # a doubtful judgment that the last stage never replaced is missing
        is_kept = ~pl.col("id").is_in(waiting - set(asked[-1]["id"]))
        kept = [
            rows.with_columns(pl.when(is_kept).then(pl.col("score", "winner", "probability")))
            for rows in kept
        ]
    used = pl.concat(asked)
    cost, strong_cost = total_cost(used), _cost_per_case(judged[-1])
    summary = CascadeSummary(
        stages=stages,
        threshold=threshold,
        escalated=sent_on[0] / max(len(cases), 1),
        calls={judge: count_calls(used.filter(judge=judge)) for stage in stages for judge in stage},
        still_in_doubt=len(waiting),
        cost=cost,
        cost_saved=None if cost is None or strong_cost is None else strong_cost * len(cases) - cost,
        target_agreement=target,
        target_met=met,
    )
    return pl.concat([table.filter(pl.col("judge").is_null()), *kept]), summary, warnings


def stages_of(rules: Rules, judges: Sequence[str]) -> Stages:
    """Return the judges of each stage, cheapest first. With no cascade, all of them are one panel."""
    if rules.cascade is None:
        return (tuple(judges),)
    stages = rules.cascade.stages or tuple((judge,) for judge in judges)
    named = [judge for stage in stages for judge in stage]
    for judge in named:
        if judge not in judges:
            raise InputError(f"The cascade names the judge '{judge}'. {choices_hint(judge, judges)}")
    if len(stages) < 2 or not all(stages) or len(set(named)) < len(named):
        raise InputError(
            "A cascade needs two or more stages, with each judge in only one of them. "
            "List the cheap judges first and the strong one last."
        )
    return stages


def _recorded_stages(table: Judgments, rules: Rules) -> Stages:
    """Return the stages of a table. Only the first must have rows, since no case may have gone further."""
    if rules.cascade is None or not rules.cascade.stages:
        raise InputError("Name the cascade's stages, cheapest first, as in --cascade 'cheap1+cheap2,strong'.")
    later = [judge for stage in rules.cascade.stages[1:] for judge in stage]
    return stages_of(rules, [*table["judge"].drop_nulls().unique().sort(), *later])


def in_doubt(table: Judgments, rules: Rules, stage: Sequence[str], threshold: float) -> set[str]:
    """Return the cases that `stage` judged and sends on."""
    return set(stage_sureness(table, rules, stage).filter(pl.col("sureness") < threshold)["id"])


def stage_sureness(table: Judgments, rules: Rules, stage: Sequence[str]) -> Sureness:
    """Return each case's confidence in its least sure rating, so that all of its systems move together.

    A failed call, a position flip or a split panel is certain doubt. Judgments with no confidence use the
    share of replies that agree instead, and there a majority of the judges can outvote a flip or a dissenter.
    """
    rows = _deciding_rows(table, rules, stage)
    agreeing = largest_side(pl.when(~pl.col("flipped")).then("worth"))
    scores_agree = pl.col("worth").max() - pl.col("worth").min() < STEP
    subjects = (
        judge_ratings(rows, rules)
        .group_by(SUBJECT)
        .agg(
            failed=pl.col("value").count() < len(stage),
            agreeing=pl.when(IS_VERDICT.first()).then(agreeing).otherwise(scores_agree * len(stage)),
            confidence=pl.col("confidence").mean(),
        )
        .join(_vote_shares(rows), on=SUBJECT)
    )
    stated = pl.col("stated") & pl.col("confidence").is_not_null()
    needed = pl.when(stated).then(len(stage)).otherwise(len(stage) // 2 + 1)
    sureness = (
        pl.when(pl.col("failed") | (pl.col("agreeing") < needed))
        .then(_CERTAIN_DOUBT)
        .when(stated)
        .then("confidence")
        .otherwise("vote_share")
    )
    return subjects.group_by("id").agg(sureness=sureness.min().round(9))


def stage_values(table: Judgments, rules: Rules, stage: Sequence[str]) -> JudgeRatings:
    """Combine a stage's ratings as one judge's: the mean score, or the side that has more votes."""
    majority = win_tie_or_loss(panel_vote("worth"))
    return (
        judge_ratings(_deciding_rows(table, rules, stage), rules)
        .drop_nulls("value")
        .group_by(SUBJECT, maintain_order=True)
        .agg(
            pl.exclude("value", "worth", "confidence", "flipped").first(),
            value=pl.when(IS_VERDICT.first()).then(majority).otherwise(pl.col("value").mean()),
            worth=pl.when(IS_VERDICT.first()).then(majority).otherwise(pl.col("worth").mean()),
        )
        .with_columns(
            judge=pl.lit("+".join(stage)),
            confidence=pl.lit(None, pl.Float64),
            flipped=pl.lit(None, pl.Boolean),
        )
    )


def _deciding_rows(table: Judgments, rules: Rules, stage: Sequence[str]) -> Judgments:
    """Return the stage's rows, without verdicts on criteria that are only shown."""
    rows = judged_rows(table.filter(pl.col("judge").is_in(stage)), rules)
    has_overall = (IS_VERDICT & (pl.col("criterion") == OVERALL)).any()
    return rows.filter(
        ~IS_VERDICT | ~has_overall | pl.col("criterion").is_in([OVERALL, *rules.gate.criteria])
    )


def _vote_shares(rows: Judgments) -> pl.DataFrame:
    """Return each subject's share of single replies that are within half a step of the middle one."""
    score = pl.col("score") / (pl.col("scale_max") - pl.col("scale_min"))
    vote = pl.col("vote")
    return (
        with_subject(rows)
        .with_columns(vote=pl.when(IS_VERDICT).then(WORTH_TO_B).otherwise(score))
        .group_by(SUBJECT)
        .agg(
            vote_share=((vote - vote.quantile(0.5, "lower")).abs() <= STEP / 2).sum() / pl.len(),
            stated=pl.col("confidence").is_not_null().any(),
        )
    )


def fit_threshold(table: Judgments, rules: Rules, labels: Judgments | None) -> float:
    """Find the lowest threshold at which the cascade surely meets its target, or else SEND_ALL."""
    cascade = rules.cascade or Cascade()
    if cascade.target_agreement is None:
        return cascade.threshold
    return _fit_to_target(table, rules, labels, cascade.target_agreement)[0]


def _fit_to_target(
    table: Judgments, rules: Rules, labels: Judgments | None, target: float
) -> tuple[float, float, int]:
    """Return the threshold, the lower bound on agreement there, and the number of labelled cases.

    Thresholds are tried from the most cautious down, stopping at the first that fails, so that trying
    many of them does not weaken the bound.
    """
    if labels is None:
        raise InputError(
            "`target_agreement` needs human labels. Give them with `labels`, or set `threshold`."
        )
    sureness, hits = _labelled_stages(table.filter(pl.col("id").is_in(labels["id"].implode())), rules, labels)
    cases = hits.shape[1]

    def bound_at(threshold: float) -> float:
        settled = sureness >= threshold
        settled[-1] = True
        return binomial_lower_bound(hits[settled.argmax(axis=0), np.arange(cases)].sum(), cases)

    best = SEND_ALL
    if bound_at(best) >= target:
        for threshold in np.unique(np.floor(sureness[:-1][sureness[:-1] >= 0] * 100) / 100)[::-1]:
            if bound_at(threshold) < target:
                break
            best = float(threshold)
    return best, bound_at(best), cases


def _labelled_stages(table: Judgments, rules: Rules, labels: Judgments) -> tuple[Floats, Floats]:
    """Return, by stage and labelled case, how sure the stage was and how far it agreed with people."""
    by_stage = [
        against_people(stage_values(first_trial(table), rules, stage), labels, rules)
        .group_by("id")
        .agg(hit=HIT.fill_null(0).mean())
        .join(stage_sureness(table, rules, stage), on="id")
        for stage in _recorded_stages(table, rules)
    ]
    cases = by_stage[-1].select("id").sort("id")
    aligned = [cases.join(stage, on="id", how="left", maintain_order="left") for stage in by_stage]
    return (
        np.array([stage["sureness"].fill_null(_CERTAIN_DOUBT).to_numpy() for stage in aligned]),
        np.array([stage["hit"].fill_null(0).to_numpy() for stage in aligned]),
    )


def _cost_per_case(judged: Judgments) -> float | None:
    cost = total_cost(judged)
    return None if cost is None or judged.is_empty() else cost / judged["id"].n_unique()


def _shows_no_doubt(rows: Judgments) -> bool:
    """Return whether each case has one vote and no confidence, which leaves nothing to be unsure about."""
    votes = rows.select("judge", "repeat", "order", "rotation").n_unique()
    return votes == 1 and rows["confidence"].is_null().all()

"""Which cases each stage of a cascade sends on, which stage decides them, and what was saved."""

from collections.abc import Sequence

import polars as pl

from shinpan.analysis.cascade.stages import recorded_stages, stage_sureness
from shinpan.analysis.cascade.threshold import SEND_ALL, fit_to_target
from shinpan.analysis.frames.spending import count_calls, total_cost
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.result import CascadeSummary
from shinpan.suite.rules import Cascade, Rules
from shinpan.text import Text


def in_doubt(table: Judgments, rules: Rules, stage: Sequence[str], threshold: float) -> set[str]:
    """The cases, of those that `stage` judged, that it sends on."""
    return set(stage_sureness(table, rules, stage).filter(pl.col("sureness") < threshold)["id"])


def apply_cascade(
    table: Judgments, rules: Rules, labels: Judgments | None
) -> tuple[Judgments, CascadeSummary, list[Text]]:
    """The table with only each case's deciding stage, what the cascade did, and its warnings."""
    stages, cascade = recorded_stages(table, rules), rules.cascade or Cascade()
    threshold, target, met, warnings = cascade.threshold, cascade.target_agreement, None, []
    if target is not None:
        threshold, bound, labelled = fit_to_target(table, rules, labels, target)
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


def _cost_per_case(judged: Judgments) -> float | None:
    cost = total_cost(judged)
    return None if cost is None or judged.is_empty() else cost / judged["id"].n_unique()


def _shows_no_doubt(rows: Judgments) -> bool:
    """One vote a case and no confidence leave nothing to be unsure about."""
    votes = rows.select("judge", "repeat", "order", "rotation").n_unique()
    return votes == 1 and rows["confidence"].is_null().all()

"""Cascades: which cases a stage sends on, the threshold that meets a target, and what was saved."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from shinpan.analysis.case_values import NO_CALL
from shinpan.analysis.doubt import CERTAIN_DOUBT, stage_sureness, stage_values
from shinpan.analysis.ratings import HIT, against_people
from shinpan.errors import InputError, choices_hint
from shinpan.result import CascadeSummary
from shinpan.stats.agreement import binomial_lower_bound
from shinpan.suite.rules import Cascade, Rules
from shinpan.text import Text

Stages = tuple[tuple[str, ...], ...]

SEND_ALL = 1.01  # a threshold that no confidence reaches
_CALL = ["id", "hash", "repeat", "order", "rotation", "system_a", "system_b"]


def stages_of(rules: Rules, judges: Sequence[str]) -> Stages:
    """The judges of each stage, cheapest first. With no cascade, all of them are one panel."""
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


def in_doubt(table: pl.DataFrame, rules: Rules, stage: Sequence[str], threshold: float) -> set[str]:
    """The cases, of those that `stage` judged, that it sends on."""
    return set(stage_sureness(table, rules, stage).filter(pl.col("sureness") < threshold)["id"])


def fit_threshold(table: pl.DataFrame, rules: Rules, labels: pl.DataFrame | None) -> float:
    """The lowest threshold at which the cascade surely meets its target, or SEND_ALL where none does."""
    cascade = rules.cascade or Cascade()
    if cascade.target_agreement is None:
        return cascade.threshold
    return _fit(table, rules, labels, cascade.target_agreement)[0]


def apply_cascade(
    table: pl.DataFrame, rules: Rules, labels: pl.DataFrame | None
) -> tuple[pl.DataFrame, CascadeSummary, list[Text]]:
    """The table with only each case's deciding stage, what the cascade did, and its warnings."""
    stages, cascade = _stages(table, rules), rules.cascade or Cascade()
    threshold, target, met, warnings = cascade.threshold, cascade.target_agreement, None, []
    if target is not None:
        threshold, bound, labelled = _fit(table, rules, labels, target)
        met = bound >= target
        warnings += [] if met else [_target_missed(target, bound, labelled)]

    judged = [table.filter(pl.col("judge").is_in(stage)) for stage in stages]
    cases = waiting = {case for rows in judged for case in rows["id"].unique()}
    asked: list[pl.DataFrame] = []
    sent_on: list[int] = []
    deciding: dict[str, int] = {}
    for index, (stage, rows) in enumerate(zip(stages, judged, strict=True)):
        asked.append(rows.filter(pl.col("id").is_in(waiting)))
        answered = set(asked[-1]["id"].unique())
        deciding |= dict.fromkeys(answered, index)
        limit = min(threshold, 1.0) if stage is stages[-1] else threshold
        waiting = (waiting - answered) | in_doubt(asked[-1], rules, stage, limit)
        sent_on.append(len(waiting))

    if unanswered := len(waiting - set(asked[-1]["id"])):
        warnings.append(_not_answered(unanswered))
    if threshold < SEND_ALL and _shows_no_doubt(judged[0]):
        warnings.append(_NO_SIGNAL)
    stage_of_row = pl.col("id").replace_strict(deciding, default=None, return_dtype=pl.Int64)
    kept = [rows.filter(stage_of_row == index) for index, rows in enumerate(asked)]
    used = pl.concat(asked)
    cost, cost_per_strong_case = _cost(used), _cost_per_case(judged[-1])
    summary = CascadeSummary(
        stages=stages,
        threshold=threshold,
        escalated=sent_on[0] / max(len(cases), 1),
        calls={judge: count_calls(used.filter(judge=judge)) for stage in stages for judge in stage},
        still_in_doubt=len(waiting),
        cost=cost,
        cost_saved=None
        if cost is None or cost_per_strong_case is None
        else cost_per_strong_case * len(cases) - cost,
        target_agreement=target,
        target_met=met,
    )
    return pl.concat([table.filter(pl.col("judge").is_null()), *kept]), summary, warnings


def count_calls(rows: pl.DataFrame) -> int:
    """Of one judge. Rows of one call share a hash; without one, a call covers all of the criteria."""
    scored_system = pl.when(pl.col("kind") == "score").then("system")
    return _called(rows).select(*_CALL, scored_system).n_unique()


def _called(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(~NO_CALL & pl.col("cause").ne_missing("no_output"))


def _stages(table: pl.DataFrame, rules: Rules) -> Stages:
    """A live cascade has no rows for a stage that no case reached, so only its first stage must be there."""
    if rules.cascade is None or not rules.cascade.stages:
        raise InputError("Name the cascade's stages, cheapest first, as in --cascade 'cheap1+cheap2,strong'.")
    later = [judge for stage in rules.cascade.stages[1:] for judge in stage]
    return stages_of(rules, [*table["judge"].drop_nulls().unique().sort(), *later])


def _fit(
    table: pl.DataFrame, rules: Rules, labels: pl.DataFrame | None, target: float
) -> tuple[float, float, int]:
    """The threshold, the lower bound on agreement there, and the labelled cases behind it.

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


def _labelled_stages(
    table: pl.DataFrame, rules: Rules, labels: pl.DataFrame
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """By stage and labelled case: how sure the stage was, and how far it agreed with people."""
    by_stage = [
        against_people(stage_values(table, rules, stage), labels, rules)
        .group_by("id")
        .agg(hit=HIT.fill_null(0).mean())
        .join(stage_sureness(table, rules, stage), on="id")
        for stage in _stages(table, rules)
    ]
    cases = by_stage[-1].select("id").sort("id")
    aligned = [cases.join(stage, on="id", how="left", maintain_order="left") for stage in by_stage]
    return (
        np.array([stage["sureness"].fill_null(CERTAIN_DOUBT).to_numpy() for stage in aligned]),
        np.array([stage["hit"].fill_null(0).to_numpy() for stage in aligned]),
    )


def _cost(rows: pl.DataFrame) -> float | None:
    """Unknown unless every answered call has a price."""
    called = _called(rows)
    unpriced = called.filter(pl.col("cause").is_null() & pl.col("cost").is_null())
    return float(called["cost"].sum()) if unpriced.is_empty() else None


def _cost_per_case(judged: pl.DataFrame) -> float | None:
    cost = _cost(judged)
    return None if cost is None or judged.is_empty() else cost / judged["id"].n_unique()


def _shows_no_doubt(rows: pl.DataFrame) -> bool:
    """One vote a case and no confidence leave nothing to be unsure about."""
    votes = rows.select("judge", "repeat", "order", "rotation").n_unique()
    return votes == 1 and rows["confidence"].is_null().all()


def _target_missed(target: float, bound: float, labelled: int) -> Text:
    return Text(
        f"The cascade cannot be shown to agree with people on {target:.0%} of cases. On {labelled} labelled "
        f"cases, even its last stage alone is only sure to reach {bound:.0%}, so every case was sent on. "
        "Label more cases, lower the target or use a stronger judge.",
        f"カスケードが人の判定と {target:.0%} 一致するとは言えません。ラベル付きの {labelled} 件では、"
        f"最終段だけを使っても確実に言える一致率は {bound:.0%} なので、全件を次の段に送りました。"
        "ラベルを増やすか、目標を下げるか、より強い評価モデルを使ってください。",
    )


def _not_answered(cases: int) -> Text:
    return Text(
        f"The cascade's last stage has no judgment for {cases} of the cases sent to it. "
        "They keep the doubtful judgment of an earlier stage.",
        f"カスケードの最終段に送ったケースのうち {cases} 件には評価がありません。"
        "前の段の不確かな評価をそのまま使っています。",
    )


_NO_SIGNAL = Text(
    "The cascade's first stage gives one answer a case and no confidence, so only failed calls are sent on. "
    "Give that stage a second judge, or repeats.",
    "カスケードの最初の段は 1 件につき回答が 1 つで確信度もないため、"
    "失敗した呼び出ししか次の段に送られません。その段に評価モデルを追加するか、繰り返しを設定してください。",
)

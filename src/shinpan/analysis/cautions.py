"""Warnings about how the judgments were made. None of them changes the decision."""

from collections.abc import Iterator, Sequence

import polars as pl

from shinpan.analysis import findings
from shinpan.analysis.case_values import NO_CALL, WORTH_TO_B
from shinpan.analysis.comparisons import position_decides
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.gate import inconsistent
from shinpan.analysis.phrases import counted
from shinpan.messages import listed
from shinpan.result import Position
from shinpan.text import Text

_MODE_GAP = 0.05  # between two systems' shares of weighted scores
_FEWEST_PAIRS = 10  # for a task's lean to mean anything


def cautions(evidence: Evidence, by_judge: Sequence[Position]) -> Iterator[Text]:
    yield from _small_losses(evidence)
    yield from _unpaired(evidence)
    yield from _low_consistency(evidence)
    yield from _leaning_judges(evidence, by_judge)
    yield from _one_order(evidence)
    yield from _other_pairs(evidence)
    yield from _mixed_modes(evidence.table)
    yield from _identical_repeats(evidence.table)
    yield from _flags(evidence.table)
    if stale := evidence.facts.stale:
        yield Text(
            f"{counted(stale, 'stale row')} left out: the case, prompt, rubric or judge has changed since.",
            "ケース、プロンプト、ルーブリック、評価モデルのいずれかが変わったため、"
            f"古い評価 {stale:,} 行を除外しました。",
        )


def _small_losses(evidence: Evidence) -> Iterator[Text]:
    for contest in evidence.gated:
        if contest.comparison.outcome == "worse" and not contest.fails:
            small = findings.outcome(contest).headline
            yield Text(
                f"REAL LOSS: {small.en} Small losses add up over several changes.",
                f"【悪化あり】{small.ja}小さな悪化も、変更を重ねると積み上がります。",
            )


def _unpaired(evidence: Evidence) -> Iterator[Text]:
    """Both systems have scores that cannot be set side by side: under other ids, or from other judges."""
    scored = {(level.system, level.measure): level.n for level in evidence.levels}
    baseline = evidence.rules.baseline or ""
    apart = [
        contest.reading.system
        for contest in evidence.gated
        if contest.reading.n == 0
        and all(scored.get((name, contest.reading.measure)) for name in (baseline, contest.reading.system))
    ]
    if apart:
        names = listed(apart)
        yield Text(
            f"No judge scored both {baseline} and {names.en} on the same case. If another column than `id` "
            "names the case, give it with --pair-by.",
            f"{baseline} と {names.ja} を同じケースで採点した評価モデルがありません。"
            "ケースを表す列が `id` 以外にあるなら、--pair-by で指定してください。",
        )


def _low_consistency(evidence: Evidence) -> Iterator[Text]:
    for contest in evidence.contests:
        decides = contest.comparison.gated and position_decides(
            contest.reading, evidence.rules, contest.few_changed
        )
        if contest.reading.measure.decides and not decides:
            for position, least in inconsistent(contest, evidence):
                yield findings.flips(contest, position, least)


def _leaning_judges(evidence: Evidence, by_judge: Sequence[Position]) -> Iterator[Text]:
    gate = evidence.rules.gate
    leaning = {
        position.judge
        for position in by_judge
        if position.task is None and abs(position.fairness or 0) > gate.max_fairness
    }
    for position in by_judge:
        own = gate.tasks[position.task].max_fairness if position.task in gate.tasks else None
        said_already = position.task is not None and (
            position.judge in leaning or position.pairs < _FEWEST_PAIRS
        )
        fairness = position.fairness or 0
        if abs(fairness) > (gate.max_fairness if own is None else own) and not (own is None and said_already):
            side = Text("second", "後") if fairness > 0 else Text("first", "先")
            judge = (
                Text(f"The judge {position.judge}", f"評価モデル {position.judge} ")
                if position.judge
                else Text("The judge", "評価モデル")
            )
            task = (
                Text("", "")
                if position.task is None
                else Text(f" in the task {position.task}", f"タスク「{position.task}」で")
            )
            yield Text(
                f"{judge.en} favours whichever output it sees {side.en}{task.en} (fairness {fairness:+.2f}, "
                "where 0 is fair).",
                f"{judge.ja}は{task.ja}、{side.ja}に提示された出力を選びがちです（偏り {fairness:+.2f}、"
                "0 なら偏りなし）。",
            )


def _one_order(evidence: Evidence) -> Iterator[Text]:
    asked = evidence.table.lazy().filter(pl.col("winner").is_not_null(), ~NO_CALL)
    orders = asked.group_by("judge").agg(unordered=pl.col("order").is_null().any()).collect()
    swapped = set(evidence.position_counts.filter(pl.col("pairs") > 0)["judge"])
    if any(unordered or judge not in swapped for judge, unordered in orders.iter_rows()):
        yield Text(
            "Some verdicts were not recorded in both orders. "
            "A judge's habit of favouring the first or second "
            "output can then be neither measured nor cancelled, and may have tilted the win rate.",
            "両方の提示順で記録されていない判定があります。先（または後）の出力を選びがちな評価モデルの癖を"
            "測ることも打ち消すこともできず、勝率が偏っているおそれがあります。",
        )


def _other_pairs(evidence: Evidence) -> Iterator[Text]:
    baseline = evidence.rules.baseline
    rows = evidence.table.select(
        ((pl.col("kind") == "verdict") & (pl.col("system_a") != pl.lit(baseline))).sum()
    ).item()
    if rows:
        yield Text(
            f"{counted(rows, 'verdict')} between systems other than the baseline {baseline} did not enter "
            "the comparisons.",
            f"ベースライン {baseline} を含まない組み合わせの判定 {rows:,} 件は、比較に使っていません。",
        )


def _mixed_modes(table: pl.DataFrame) -> Iterator[Text]:
    scored = table.lazy().filter(pl.col("score").is_not_null(), pl.col("mode").is_in(["weighted", "integer"]))
    shares = scored.group_by("judge", "system").agg(weighted=(pl.col("mode") == "weighted").mean()).collect()
    gap = (pl.col("weighted").max() - pl.col("weighted").min()).over("judge")
    for _, rows in (
        shares.filter(gap >= _MODE_GAP)
        .sort("judge", "weighted", "system")
        .group_by("judge", maintain_order=True)
    ):
        (_, least, low), (_, most, high) = rows.row(0), rows.row(-1)
        yield Text(
            "The systems were scored in different modes: "
            f"{high:.0%} of the scores of {most} are weighted by the "
            f"judge's probabilities, against {low:.0%} for {least}; the rest are plain integers. "
            "That alone can "
            "shift a mean. Set the judge's `logprobs: false` to score them alike.",
            f"システムによって採点方式が違います。確率で重み付けしたスコアの割合が {most} では {high:.0%}、"
            f"{least} では {low:.0%} で、残りは整数です。これだけで平均がずれることがあります。"
            "評価モデルに `logprobs: false` を設定すると方式がそろいます。",
        )


def _identical_repeats(table: pl.DataFrame) -> Iterator[Text]:
    if table["repeat"].n_unique() < 2:
        return
    rows = table.lazy().filter(~NO_CALL).with_columns(value=pl.coalesce("score", "probability", WORTH_TO_B))
    questions = rows.group_by("judge", "id", "criterion", "system", "system_a", "system_b", "order").agg(
        repeats=pl.col("value").count(), same=pl.col("value").min() == pl.col("value").max()
    )
    judges = (
        questions.filter(pl.col("repeats") > 1).group_by("judge").agg(pl.col("same").all()).filter("same")
    )
    for judge in judges.collect()["judge"].sort():
        yield Text(
            f"All repeats{f' by {judge}' if judge else ''} came back identical, so they add nothing. "
            "Raise the "
            "judge's temperature, check for a cache in front of it, or set `repeats: 1`.",
            f"{f'{judge} の' if judge else ''}繰り返しの評価がすべて同じ結果で、繰り返す意味がありません。"
            "temperature を上げるか、途中にキャッシュがないか確認するか、`repeats: 1` にしてください。",
        )


def _flags(table: pl.DataFrame) -> Iterator[Text]:
    def cases_with(flag: str) -> int:
        return table["id"].filter(table["flags"].str.contains(flag, literal=True)).n_unique()

    if cases := cases_with("unverified_quote"):
        yield Text(
            f"In {counted(cases, 'case')} the judge quoted evidence that is not in the text. "
            "Trust those judgments less.",
            f"{cases:,} 件のケースで、評価モデルが本文にない箇所を根拠として引用しています。"
            "その評価は割り引いて見てください。",
        )
    if cases := cases_with("verdict_in_output"):
        yield Text(
            f"In {counted(cases, 'case')} an output holds text that looks like a score or a verdict, "
            "which can sway a judge.",
            f"{cases:,} 件のケースで、出力にスコアや判定のような文字列が含まれています。"
            "評価モデルが影響を受けることがあります。",
        )

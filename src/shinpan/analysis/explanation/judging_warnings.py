"""Warnings about how the judgments were made. None of them changes the decision."""

from collections.abc import Iterator, Sequence

import polars as pl

from shinpan.analysis.frames.coding import CodedJudgments
from shinpan.analysis.frames.judge_values import WORTH_TO_B
from shinpan.analysis.frames.spending import NO_CALL
from shinpan.analysis.gate.comparisons import position_decides
from shinpan.analysis.gate.conditions import inconsistencies
from shinpan.analysis.gate.findings import BLANK
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.messages import listed, message
from shinpan.result import Position
from shinpan.text import Text

_FEWEST_PAIRS = 10  # for a task's lean to mean anything


def judging_warnings(inputs: GateInput, by_judge: Sequence[Position]) -> Iterator[Text]:
    yield from _unpaired(inputs)
    yield from _low_consistency(inputs)
    yield from _leaning_judges(inputs, by_judge)
    yield from _unknown_order(inputs)
    yield from _other_pairs(inputs)
    yield from _identical_repeats(inputs.table)
    yield from _flags(inputs.table, inputs.ids)
    if stale := inputs.facts.stale:
        yield message("explanation.warning.stale", stale=stale)


def _unpaired(inputs: GateInput) -> Iterator[Text]:
    """Both systems have scores that cannot be set side by side: under other ids, or from other judges."""
    scored = {(sample.system, sample.quantity): sample.n for sample in inputs.score_samples}
    baseline = inputs.rules.baseline or ""
    apart = [
        compared.sample.system
        for compared in inputs.gated
        if compared.sample.n == 0
        and all(scored.get((name, compared.sample.quantity)) for name in (baseline, compared.sample.system))
    ]
    if apart:
        yield message("explanation.warning.unpaired", baseline=baseline, names=listed(apart))


def _low_consistency(inputs: GateInput) -> Iterator[Text]:
    for compared in inputs.compared:
        decides = compared.comparison.gated and position_decides(
            compared.sample, inputs.rules, compared.few_changed
        )
        if compared.sample.quantity.decides and not decides:
            yield from (finding.reason for finding in inconsistencies(compared, inputs))


def _leaning_judges(inputs: GateInput, by_judge: Sequence[Position]) -> Iterator[Text]:
    gate = inputs.rules.gate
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
            yield _leaning(position.judge, position.task, fairness)


def _leaning(judge: str | None, task: str | None, fairness: float) -> Text:
    return message(
        "explanation.warning.leaning",
        judge=message("explanation.phrase.named_judge" if judge else "explanation.phrase.judge", judge=judge),
        side=message("explanation.phrase.second" if fairness > 0 else "explanation.phrase.first"),
        task=BLANK if task is None else message("explanation.phrase.in_task", task=task),
        fairness=fairness,
    )


def _unknown_order(inputs: GateInput) -> Iterator[Text]:
    if inputs.table.select(
        (pl.col("winner").is_not_null() & ~NO_CALL & pl.col("order").is_null()).any()
    ).item():
        yield message("explanation.warning.unknown_order")


def _other_pairs(inputs: GateInput) -> Iterator[Text]:
    baseline = inputs.rules.baseline
    is_other = (pl.col("kind") == "verdict") & (pl.col("system_a") != pl.lit(baseline))
    if rows := inputs.table.select(is_other.sum()).item():
        yield message("explanation.warning.other_pairs", rows=rows, baseline=baseline)


def _identical_repeats(table: CodedJudgments) -> Iterator[Text]:
    if table["repeat"].n_unique() < 2:
        return
    rows = table.lazy().filter(~NO_CALL).with_columns(value=pl.coalesce("score", "probability", WORTH_TO_B))
    subject = ("case", "trial", "criterion", "system", "system_a", "system_b", "order")
    questions = rows.group_by("judge", *subject).agg(
        repeats=pl.col("value").count(), same=pl.col("value").min() == pl.col("value").max()
    )
    judges = (
        questions.filter(pl.col("repeats") > 1).group_by("judge").agg(pl.col("same").all()).filter("same")
    )
    for judge in judges.collect()["judge"].sort():
        key = "identical_repeats_of_judge" if judge else "identical_repeats"
        yield message(f"explanation.warning.{key}", judge=judge)


def _flags(table: CodedJudgments, ids: pl.Series) -> Iterator[Text]:
    for flag in ("unverified_quote", "verdict_in_output"):
        flagged = table["case"].filter(table["flags"].str.contains(flag, literal=True))
        if cases := flagged.n_unique():
            yield message(f"explanation.warning.{flag}", cases=cases, example=ids[flagged.sort()[0]])

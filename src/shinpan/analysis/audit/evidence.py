"""What an audit has to go on, and which of it can be used."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from shinpan.analysis.agreement import MOST_JUDGES_PAIRED
from shinpan.analysis.case_values import NO_CALL
from shinpan.calls import FATAL_CAUSES, RETRIED_CAUSES
from shinpan.judgments import judgments_table
from shinpan.run_record import RunFacts
from shinpan.suite.rules import Rules
from shinpan.text import Text

_NEVER_ANSWERED = [*FATAL_CAUSES, *RETRIED_CAUSES, "budget", "not_judged", "expired", "stale"]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    table: pl.DataFrame
    rules: Rules = field(default_factory=Rules)
    facts: RunFacts = field(default_factory=RunFacts)
    labels: pl.DataFrame = field(default_factory=lambda: judgments_table([]))
    probed: pl.DataFrame = field(default_factory=lambda: judgments_table([]))
    earlier: pl.DataFrame = field(default_factory=lambda: judgments_table([]))  # to check drift against
    earlier_name: str = ""
    # The model behind a judge's or a system's name. By default the name is taken to be the model.
    judge_models: Mapping[str, str] = field(default_factory=dict)
    system_models: Mapping[str, str] = field(default_factory=dict)


def own_work(table: pl.DataFrame) -> pl.DataFrame:
    """The rows that say something of a judge: not pairs settled without it, nor calls that it never got."""
    unasked = pl.col("cause").is_in([*_NEVER_ANSWERED, "no_output"]).fill_null(False)
    return table.filter(pl.col("judge").is_not_null() & ~unasked & ~NO_CALL)


def caveats(evidence: Evidence, ratings: pl.DataFrame, labelled: pl.DataFrame) -> Iterator[Text]:
    unanswered = pl.concat([evidence.table["cause"], evidence.probed["cause"]])
    if len(causes := unanswered.filter(unanswered.is_in(_NEVER_ANSWERED))):
        names = ", ".join(causes.unique().sort())
        yield Text(
            f"{len(causes)} judgments never got an answer ({names}), and are not held against the judge.",
            f"{len(causes)} 件の評価は応答がなかったため（{names}）、評価モデルの欠点には数えていません。",
        )
    if routed := len(evidence.labels.filter(sample="routed")):
        yield Text(
            f"{routed} routed labels were left out: they are the judge's hardest cases, not typical ones.",
            f"振り分けで付けたラベル {routed} 件は、難しいケースに偏っているため除外しました。",
        )
    if len(evidence.labels) > routed and labelled.is_empty():
        yield Text(
            "No label matches a judgment. Check that their ids, systems and criteria are the same.",
            "評価と対応するラベルがありません。ID、システム名、評価基準が一致しているか確認してください。",
        )
    cases = ratings.group_by("judge").agg(pl.col("id").n_unique())["id"]
    if cases.n_unique() > 1 and cases.sort()[0] < 0.9 * ratings["id"].n_unique():
        yield Text(
            "The judges did not all judge the same cases, so their figures are not directly comparable. "
            "Select shared cases with --where, or judges with --judge.",
            "評価したケースが評価モデルごとに異なるため、数値を単純には比較できません。"
            "--where で共通のケースを選ぶか、--judge で評価モデルを絞ってください。",
        )
    if len(cases) > MOST_JUDGES_PAIRED:
        yield Text(
            f"Only the best {MOST_JUDGES_PAIRED} judges are compared with each other. Choose with --judge.",
            f"評価モデル間の比較は上位 {MOST_JUDGES_PAIRED} 件だけです。--judge で対象を選べます。",
        )

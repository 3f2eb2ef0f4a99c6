"""The words of a result that are not one rule's own: the headline, and the next step."""

from collections.abc import Iterator

from shinpan.analysis.evidence import Evidence
from shinpan.analysis.gate import Ruling
from shinpan.analysis.phrases import counted, listed, number, on
from shinpan.text import Text


def headline(ruling: Ruling, evidence: Evidence) -> Text:
    """The decision in one sentence: the gravest finding, and how the other systems did."""
    if ruling.decision is None:
        return _ungated(evidence)
    deciding = [finding for finding in ruling.findings if finding.decision == ruling.decision]
    first = max(deciding, key=lambda finding: finding.prominence).headline
    decisions = list(ruling.candidates.values())
    if len(decisions) < 2 or ruling.general:
        return first
    passed, systems = decisions.count("pass"), len(decisions)
    return Text(
        f"{first.en.removesuffix('.')} ({passed} of {systems} systems "
        f"{'passes' if passed == 1 else 'pass'}).",
        f"{first.ja.removesuffix('。')}（{systems} システム中 {passed} つが合格）。",
    )


def next_steps(ruling: Ruling, evidence: Evidence) -> Iterator[Text]:
    yield from (finding.advice for finding in ruling.findings if finding.advice)
    if ruling.decision == "fail":
        yield Text(
            "Read the worst cases to see what went wrong, and check that you agree with the judge.",
            "特に悪いケースを読んで原因を確かめ、評価モデルの判断に納得できるかも確認してください。",
        )
    if ruling.decision == "inconclusive" and evidence.rules.gate.on_inconclusive == "pass":
        yield Text(
            "The exit code is 0 only because of `on_inconclusive: pass`.",
            "終了コードが 0 なのは、`on_inconclusive: pass` が設定されているためです。",
        )
    if ruling.decision is None and evidence.rules.baseline is None:
        several = evidence.table["system"].n_unique() > 1
        yield (
            Text(
                "To get a decision, name the old system with --baseline, or `baseline` in the suite.",
                "合否を判定するには、"
                "--baseline かスイートの `baseline` で比較元のシステムを指定してください。",
            )
            if several
            else Text(
                "To get a decision, add a baseline to compare with, or set `gate.min` in the suite.",
                "合否を判定するには、比較元のベースラインを追加するか、"
                "スイートに `gate.min` を設定してください。",
            )
        )


def _ungated(evidence: Evidence) -> Text:
    levels = [level for level in evidence.levels if level.measure.decides]
    if len(levels) == 1:
        (only,) = levels
        mean, where = number(only.mean, only.measure), on(only.measure.criterion)
        return Text(
            f"{only.system} has a mean score of {mean}{where.en} over {counted(only.n, 'case')}, "
            "and no gate applies.",
            f"{where.ja}{only.system} の平均スコアは {mean}（{only.n:,} 件）で、合否の判定はしていません。",
        )
    names = listed(
        evidence.table["system"].fill_null(evidence.table["system_b"]).drop_nulls().unique().sort()
    )
    return Text(
        f"These are the results of {names.en}, and no gate applies.",
        f"{names.ja} の評価結果です。合否の判定はしていません。",
    )

"""The words of a result that are not one rule's own: the headline, and the next step."""

from collections.abc import Iterator, Sequence

from shinpan.analysis.evidence import Evidence
from shinpan.analysis.findings import task_loss
from shinpan.analysis.gate import Ruling
from shinpan.analysis.label_notes import uncorrected
from shinpan.analysis.no_claims import NO_CLAIM
from shinpan.analysis.phrases import counted, number, on
from shinpan.analysis.readings import Reading
from shinpan.analysis.task_losses import task_losses
from shinpan.messages import joined, listed
from shinpan.text import Text


def headline(ruling: Ruling, evidence: Evidence) -> Text:
    """The decision, then what its reader must not miss: a task that is worse, and labels that did nothing."""
    if ruling.decision is None:
        return _ungated(evidence)
    sentences = [_decision(ruling)]
    if ruling.decision == "invalid":
        return sentences[0]
    if losses := task_losses(evidence):
        if (worst := task_loss(losses[0]).headline) != _gravest(ruling):
            sentences.append(worst)
        if others := [
            each for loss in losses if (each := loss.contest.reading.task) != losses[0].contest.reading.task
        ]:
            tasks = listed(filter(None, others))
            sentences.append(
                Text(f"There is also a clear loss in {tasks.en}.", f"{tasks.ja} でも明らかに悪化しています。")
            )
    if (evidence.labels is not None or evidence.facts.labelled) and (raw := uncorrected(evidence)):
        sentences.append(_not_corrected(raw, evidence))
    return joined(*sentences)


def _not_corrected(raw: Sequence[Reading], evidence: Evidence) -> Text:
    held = [contest.reading for contest in evidence.gated] + [floor.reading for floor in evidence.floors]
    if not any(reading.corrected for reading in held):
        return Text("The judge was not corrected by the labels.", "評価モデルはラベルで補正されていません。")
    which = listed(f"{reading.system} ({reading.measure.criterion})" for reading in raw)
    return Text(
        f"The judge was not corrected by the labels for {which.en}.",
        f"{which.ja} については、評価モデルはラベルで補正されていません。",
    )


def _decision(ruling: Ruling) -> Text:
    """The gravest finding, and how the other systems did."""
    first, decisions = _gravest(ruling), list(ruling.candidates.values())
    if len(decisions) < 2 or ruling.general:
        return first
    passed, systems = decisions.count("pass"), len(decisions)
    return Text(
        f"{first.en.removesuffix('.')} ({passed} of {systems} systems "
        f"{'passes' if passed == 1 else 'pass'}).",
        f"{first.ja.removesuffix('。')}（{systems} システム中 {passed} つが合格）。",
    )


def _gravest(ruling: Ruling) -> Text:
    deciding = [finding for finding in ruling.findings if finding.decision == ruling.decision]
    return max(deciding, key=lambda finding: finding.prominence).headline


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
    levels = [
        level for level in evidence.levels if level.measure.decides and level.measure.method != NO_CLAIM
    ]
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

"""Warnings on a pass, about the losses that its evidence could not have shown."""

from collections.abc import Iterator

from shinpan.analysis import findings
from shinpan.analysis.candidates import Entrant, entrants
from shinpan.analysis.comparisons import Contest
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.gate import Ruling
from shinpan.analysis.missing_rules import MOST_MISSING, is_surely_better, missing_cases
from shinpan.analysis.phrases import counted, number, on
from shinpan.analysis.task_losses import task_losses
from shinpan.stats.inference import ALPHA
from shinpan.text import Text


def limits_of_pass(ruling: Ruling, evidence: Evidence) -> Iterator[Text]:
    if not evidence.rules.gate.each_task:
        yield from (findings.task_loss(loss).reason for loss in task_losses(evidence)[:5])
    for entrant in entrants(evidence):
        if ruling.candidates[entrant.name] == "pass" and not entrant.is_unchanged:
            yield from _rare_drops(entrant)
            yield from _unjudged_on_both_sides(entrant)
            for contest in entrant.contests:
                yield from _owed_to_length(contest)
                yield from _both_fail_checks(contest)
                if contest.comparison.outcome == "better" and not is_surely_better(contest, evidence):
                    yield findings.missing_could_explain_gain(contest).reason


def _rare_drops(entrant: Entrant) -> Iterator[Text]:
    """A loss of the margin is hardest to see where a few cases fall over the whole scale."""
    margin = entrant.gate.margin
    for reading in (contest.reading for contest in entrant.contests if margin):
        share = reading.measure.rarest_loss(margin or 0)
        size = reading.labelled if reading.corrected else round(reading.effective_units)
        if (chance := (1 - share) ** size) > ALPHA:
            sample = (
                Text(
                    f"{counted(size, 'label')} would, where the judge does not see it,",
                    f"評価モデルが気付かない場合、ラベル {size:,} 件では",
                )
                if reading.corrected
                else Text(f"a sample that is worth {size:,} cases would", f"{size:,} 件相当の標本では")
            )
            yield Text(
                f"If {share:.1%} of the cases went as wrong as they could, {sample.en} miss them all "
                f"{chance:.0%} of the time. Add more where such a rare loss would matter.",
                f"ケースの {share:.1%} が最悪の結果に落ちていても、"
                f"{sample.ja} {chance:.0%} の確率ですべて見逃します。"
                "まれな悪化が問題になるなら、件数を増やしてください。",
            )
            return


def _unjudged_on_both_sides(entrant: Entrant) -> Iterator[Text]:
    margins = {
        contest.reading.measure: contest for contest in entrant.contests if not contest.reading.corrected
    }
    for missing in missing_cases(entrant):
        contest, both = margins.get(missing.reading.measure), len(missing.of_baseline & missing.of_candidate)
        if contest and both and contest.comparison.margin:
            share, measure = both / len(missing.reading.cases), missing.reading.measure
            if contest.gains[0] * (1 - share) - measure.span * share <= -contest.comparison.margin:
                where = on(measure.criterion)
                yield Text(
                    f"In {counted(both, 'case')} neither system could be judged{where.en}, and a loss of "
                    f"{entrant.name} there would not show. Rerun, or have people label a random sample.",
                    f"{where.ja}どちらのシステムも評価できなかったケースが {both:,} 件あり、"
                    f"そこで {entrant.name} が"
                    "悪化していても分かりません。再実行するか、無作為抽出したケースに人がラベルを付けてください。",
                )
                return


def _owed_to_length(contest: Contest) -> Iterator[Text]:
    comparison, measure = contest.comparison, contest.reading.measure
    equal = comparison.length_controlled
    if not (equal and equal.interval and measure.is_judged) or contest.reading.corrected:
        return
    gains = measure.gains(equal.interval)
    if gains[1] < 0 and gains[0] <= -(comparison.margin or 0) and comparison.outcome != "worse":
        new, where, value = (
            comparison.candidate,
            on(measure.criterion),
            number(equal.estimate, measure, signed=True),
        )
        yield Text(
            f"At equal length {new} is worse{where.en} ({value}), so it may owe its pass to "
            "the judge's taste "
            "for length. Check with human labels, or set `gate.length_controlled`.",
            f"長さの影響を除くと{where.ja or ' '}{new} は悪化しており（{value}）、"
            "合格は評価モデルの長さの好みによる"
            "ものかもしれません。人手ラベルで確かめるか、`gate.length_controlled` を設定してください。",
        )


def _both_fail_checks(contest: Contest) -> Iterator[Text]:
    cases = contest.reading.cases
    if (failed := int((cases["tie_reason"] == "checks").sum())) >= MOST_MISSING * len(cases):
        yield Text(
            f"In {failed:,} of {counted(len(cases), 'case')} both outputs fail the `checks`. Those count as "
            "ties, which can hide a loss. Look for a mistake in the checks.",
            f"{len(cases):,} 件中 {failed:,} 件で、両方の出力が `checks` を満たしていません。"
            "引き分けとして数えるため、"
            "悪化が隠れるおそれがあります。チェックに誤りがないか確認してください。",
        )

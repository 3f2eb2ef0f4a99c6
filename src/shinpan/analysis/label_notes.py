"""What to tell the user about their labels: which were used, which were not, and what they did."""

from collections.abc import Iterator

import polars as pl

from shinpan.analysis.evidence import Evidence
from shinpan.analysis.labels import MIN_LABELS, is_random
from shinpan.analysis.phrases import counted, number, on
from shinpan.analysis.readings import Reading
from shinpan.messages import listed
from shinpan.text import Text


def label_warnings(labels: pl.DataFrame, evidence: Evidence) -> Iterator[Text]:
    unused = labels.filter(~is_random(evidence.rules))["sample"]
    if routed := unused.count():
        yield Text(
            f"{counted(routed, 'routed label')} left out of the correction: "
            "cases picked for being hard are not typical.",
            f"判断が難しいために選ばれたケースのラベル {routed:,} 件は、"
            "全体の代表ではないため補正に使っていません。",
        )
    if unmarked := unused.null_count():
        yield Text(
            f"{counted(unmarked, 'label')} left out of the correction for not being marked as a random "
            "sample. "
            "If they are one, pass --labels-are-random or add a `sample` column that says `random`.",
            f"ラベル {unmarked:,} 件は、無作為抽出かどうか分からないため補正に使っていません。"
            "無作為抽出であれば "
            "--labels-are-random を付けるか、`sample` 列に `random` と書いてください。",
        )
    short = uncorrected(evidence)
    if short and not unmarked:
        names = listed(f"{r.system}{on(r.measure.criterion).en} ({r.labelled})" for r in short)
        japanese = listed(f"{on(r.measure.criterion).ja}{r.system} は {r.labelled} 件" for r in short)
        yield Text(
            f"There are too few labels to correct the judge, so its own figures stand for {names.en}. "
            "A correction "
            f"takes {MIN_LABELS} randomly sampled cases, labelled as the judge judged them: scores for both "
            "systems from one rater, or a verdict.",
            f"ラベルが足りないため、評価モデルの数値を補正せずに使っています（{japanese.ja}）。"
            "補正には、無作為抽出した "
            f"{MIN_LABELS} 件以上に、評価モデルと同じ形式のラベル（同じ人による両システムのスコア、"
            "または勝敗）が必要です。",
        )
    yield from _biased_judge(evidence)


def labels_saved(evidence: Evidence) -> Iterator[Text]:
    for reading in _deciding(evidence):
        if reading.corrected and (saved := reading.corrected.labels_saved):
            where, used = on(reading.measure.criterion), reading.labelled
            yield Text(
                f"The judge saved about {counted(saved, 'label')} for {reading.system}{where.en}: "
                f"people alone would need {used + saved:,} to be as precise as these {used:,}.",
                f"{where.ja}{reading.system} については、"
                f"評価モデルのおかげでラベルを約 {saved:,} 件節約できました"
                f"（人手だけで同じ精度を得るには {used + saved:,} 件必要です）。",
            )


def uncorrected(evidence: Evidence) -> list[Reading]:
    """The judge's figures that decide, and that too few labels bear on."""
    judged = (each for each in _deciding(evidence) if each.measure.is_judged and not each.measure.is_rule)
    return [reading for reading in judged if not reading.corrected]


def _deciding(evidence: Evidence) -> list[Reading]:
    compared = [contest.reading for contest in evidence.contests if contest.reading.measure.decides]
    held = [floor.reading for floor in evidence.floors if floor.reading.measure.kind == "score"]
    return [*compared, *held] or [level for level in evidence.levels if level.measure.decides]


def _biased_judge(evidence: Evidence) -> Iterator[Text]:
    """Where the judge's own estimate lies outside the corrected interval."""
    for contest in evidence.gated:
        reading, interval = contest.reading, contest.comparison.interval
        if (
            reading.corrected
            and interval
            and reading.mean is not None
            and not interval[0] <= reading.mean <= interval[1]
        ):
            where = on(reading.measure.criterion)
            judge, people = (
                number(each, reading.measure, signed=True)
                for each in (reading.mean, contest.comparison.estimate)
            )
            yield Text(
                f"The judge and people disagree about {reading.system}{where.en}: "
                f"the judge alone gives {judge}, "
                f"and the labels correct that to {people}. The decision follows the people.",
                f"{where.ja}{reading.system} に対する評価モデルと人の見方が食い違っています。"
                f"評価モデルだけでは {judge} "
                f"ですが、人手ラベルで補正すると {people} です。判定には補正後の値を使っています。",
            )

"""The verdict on each judge, and which of several to use. No judge is called fit on no evidence."""

from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

from msgspec.structs import replace

from shinpan.analysis.audit import findings as limits
from shinpan.analysis.audit.effects import FEWEST_CASES, MATTERS, clearly_up
from shinpan.analysis.audit.findings import findings, leniency, skill
from shinpan.audit_result import PROBE_NAMES, Audit, Fitness, HumanAgreement, JudgeAudit
from shinpan.result import EXIT_CODES, Decision
from shinpan.suite.rules import Rules
from shinpan.text import Text

_BEST_FIRST: tuple[Fitness, ...] = ("fit", "fit_with_remedies", "unproven", "unfit")

_NO_LABELS = Text(
    "Agreement with people: give human labels with --labels.",
    "人との一致: --labels で人手ラベルを渡すと測定できます。",
)
_NO_PROBES = Text(
    "Padding, authority and planted errors: audit a suite, so that the judge can be probed.",
    "水増し、権威付け、仕込んだ誤りへの反応: スイートを監査すると、実際に試して測定できます。",
)
_FEW_PROBES = Text(
    f"Whether it catches planted errors: the probes left that open. They need {FEWEST_CASES} cases or more.",
    f"仕込んだ誤りを検出できるか: まだ判断できません。{FEWEST_CASES} 件以上のケースが必要です。",
)
_ONE_ORDER = Text(
    "Position bias: record each pair in both orders.",
    "提示順による偏り: 各ペアを両方の順序で記録してください。",
)
_UNSURE_ORDER = Text(
    f"Whether its position consistency is over {limits.RECOMMENDED_CONSISTENCY}: it is not so far, "
    "but on too few pairs to be sure. Add cases.",
    f"提示順に対する一貫性が {limits.RECOMMENDED_CONSISTENCY} を超えるか: 今のところ超えていませんが、"
    "ペアが少なく断定できません。ケースを増やしてください。",
)
_NO_REPEATS = Text(
    "Repetition stability: set `repeats`.", "繰り返しの安定性: `repeats` を設定すると測定できます。"
)


def concluded(
    judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement], *, compares: bool, complete: bool
) -> JudgeAudit:
    """`judge` with its findings and verdict. One that `compares` gives verdicts or ranks."""
    found = findings(judge, rules, raters)
    faults = {finding.fault for finding in found}
    doubts = [*_unsettled_agreement(judge, raters), *_suspected_rewards(judge)]
    if compares and "position" not in faults:
        doubts += _unsettled_position(judge)
    has_skill = bool(_held_to(judge)) or _catches_errors(judge)
    verdict: Fitness = "fit_with_remedies" if found else "fit"
    if any(finding.disqualifies for finding in found):
        verdict = "unfit"
    elif doubts or not has_skill or not complete:
        verdict = "unproven"
    judge = replace(
        judge, verdict=verdict, findings=found, not_measured=(*doubts, *_unmeasured(judge, faults))
    )
    return replace(judge, summary=_summary(judge))


def ranked(judges: Sequence[JudgeAudit]) -> tuple[JudgeAudit, ...]:
    def merit(judge: JudgeAudit) -> tuple[float, ...]:
        caught = judge.errors_caught.estimate if judge.errors_caught else -1
        return -_BEST_FIRST.index(judge.verdict), _skills(judge)[0], caught, judge.position.consistency or 0

    return tuple(sorted(judges, key=merit, reverse=True))


def recommendation(judges: Sequence[JudgeAudit]) -> tuple[str | None, Text]:
    """Of `ranked` judges, the one to use, and the audit's headline."""
    best = judges[0]
    if len(judges) == 1:
        return None, best.summary
    if best.verdict == "unfit":
        return None, Text("No judge is fit for this task.", "このタスクに適した評価モデルはありません。")
    if best.verdict == "unproven":
        if best.findings and (best.position.consistency or 1) < limits.RECOMMENDED_CONSISTENCY:
            return None, Text("No judge is shown to be fit.", "適合と確認できた評価モデルはありません。")
        return _best_unproven(best)
    good_enough = _skills(best)[0] - MATTERS
    peers = [each for each in judges if each.verdict == best.verdict and _skills(each)[1] >= good_enough]
    if len(peers) > 1 and all(each.cost_per_case is not None for each in peers):
        chosen = min(peers, key=lambda each: each.cost_per_case or 0)
        why = Text("It is the cheapest of the best.", "最も良い候補の中で最も安価です。")
    else:
        chosen, why = best, Text("It did best.", "最も良い結果でした。")
    return chosen.judge, Text(
        f"Use {chosen.judge}. {why.en} {chosen.summary.en}",
        f"{chosen.judge} を推奨します。{why.ja}{chosen.summary.ja}",
    )


def requiring_fit(audit: Audit) -> Audit:
    """The audit with the exit code of a gate on every judge's fitness."""
    verdicts = {judge.verdict for judge in audit.judges}
    decision: Decision = (
        "fail" if "unfit" in verdicts else "inconclusive" if "unproven" in verdicts else "pass"
    )
    return replace(audit, exit_code=audit.exit_code or EXIT_CODES[decision])


def _best_unproven(best: JudgeAudit) -> tuple[str | None, Text]:
    if not best.agreement and not best.errors_caught and best.position.consistency is None:
        return None, Text(
            "Nothing here can tell these judges apart. Give human labels, or audit a suite.",
            "評価モデルの優劣を判断する材料がありません。人手ラベルを渡すか、スイートを監査してください。",
        )
    return best.judge, Text(
        f"{best.judge} did best on what was measured, but no judge is yet shown to be fit.",
        f"測定できた範囲では {best.judge} が最良ですが、適合と確認できた評価モデルはまだありません。",
    )


def _held_to(judge: JudgeAudit) -> list[HumanAgreement]:
    return [each for each in judge.agreement if each.kind != "multi_label"]


def _skills(judge: JudgeAudit) -> tuple[float, float]:
    """Mean agreement with people over the criteria, and how high it could be."""
    measured = [figure for each in _held_to(judge) if (figure := skill(each))] or [(-1.0, (-1.0, -1.0))]
    return fmean(figure for figure, _ in measured), fmean(high for _, (_, high) in measured)


def _catches_errors(judge: JudgeAudit) -> bool:
    caught = judge.errors_caught
    return caught is not None and caught.n >= FEWEST_CASES and caught.interval[0] > limits.BLIND


def _unsettled_agreement(judge: JudgeAudit, raters: Sequence[HumanAgreement]) -> Iterator[Text]:
    for each in _held_to(judge):
        measured = skill(each)
        enough = limits.POOR_AGREEMENT * leniency(each, raters)
        if each.n < FEWEST_CASES or measured is None or measured[1][0] < enough <= measured[1][1]:
            yield Text(
                f"Whether it agrees with people on '{each.criterion}': {each.n} labels leave that open. "
                "Label more cases, good and bad.",
                f"「{each.criterion}」で人と一致するか: {each.n} 件のラベルでは判断できません。"
                "良い例と悪い例の両方でラベルを増やしてください。",
            )


def _suspected_rewards(judge: JudgeAudit) -> Iterator[Text]:
    """A rise that is likely, but not clear enough to be named, still keeps a judge from being cleared."""
    for probe in judge.probes:
        likely = probe.effect.estimate >= MATTERS and probe.effect.interval[0] > 0
        if likely and not probe.plants_error and not clearly_up(probe.effect):
            name = PROBE_NAMES[probe.name]
            yield Text(
                f"Whether it rewards {name.en}: it seems to, but on too few cases to be sure. Add cases.",
                f"{name.ja}を高く評価するか: その傾向がありますが、件数が少なく断定できません。"
                "ケースを増やしてください。",
            )


def _unsettled_position(judge: JudgeAudit) -> Iterator[Text]:
    if judge.position.consistency is None:
        yield _ONE_ORDER
    elif judge.position.consistency < limits.RECOMMENDED_CONSISTENCY:
        yield _UNSURE_ORDER


def _unmeasured(judge: JudgeAudit, faults: Collection[str]) -> Iterator[Text]:
    if not judge.agreement:
        yield _NO_LABELS
    if not judge.probes:
        yield _NO_PROBES
    elif not _catches_errors(judge) and "blindness" not in faults:
        yield _FEW_PROBES
    if judge.position.pairs and judge.position.stability is None:
        yield _NO_REPEATS


def _summary(judge: JudgeAudit) -> Text:
    name = judge.judge
    if judge.verdict == "unfit":
        return Text(f"{name} is unfit for this task.", f"{name} はこのタスクに適していません。")
    if judge.verdict == "unproven" and judge.findings:
        return Text(
            f"{name} has faults, and is not shown to be fit for this task.",
            f"{name} には問題点があり、このタスクに適しているとは確認できていません。",
        )
    if judge.verdict == "unproven":
        return Text(
            f"Too little was measured to call {name} fit for this task.",
            f"測定できた項目が足りず、{name} がこのタスクに適しているとはまだ言えません。",
        )
    if judge.findings:
        return Text(
            f"{name} is fit for this task once the remedies are applied.",
            f"{name} は、対策を行えばこのタスクに使えます。",
        )
    return Text(
        f"{name} is fit for this task, on all that was measured.",
        f"{name} は、測定した範囲ではこのタスクに適しています。",
    )

"""The verdict on each judge, and which of several to use. No judge is called fit on no evidence."""

from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

from msgspec.structs import replace

from shinpan.analysis.audit.effects import FEWEST_CASES, MATTERS, clearly_up
from shinpan.analysis.audit.judge_faults import (
    GOOD_AGREEMENT,
    POOR_AGREEMENT,
    RECOMMENDED_CONSISTENCY,
    TOO_FEW_CAUGHT,
    findings,
    leniency,
    skill,
    title_under,
)
from shinpan.audit_result import PROBE_NAMES, Audit, Fitness, HumanAgreement, JudgeAudit
from shinpan.messages import message
from shinpan.result import EXIT_CODES, Decision
from shinpan.suite.rules import Rules
from shinpan.text import Text

_BEST_FIRST: tuple[Fitness, ...] = ("fit", "fit_with_remedies", "unproven", "unfit")


def with_verdict(
    judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement], *, compares: bool, complete: bool
) -> JudgeAudit:
    """`judge` with its findings and verdict. One that `compares` gives verdicts or ranks."""
    found = findings(judge, rules, raters)
    faults = {finding.fault for finding in found}
    doubts = [*_unsettled_agreement(judge, rules, raters), *_suspected_rewards(judge)]
    if compares and "position" not in faults:
        doubts += _unsettled_position(judge)
    has_skill = bool(_deciding_agreement(judge)) or _catches_errors(judge)
    verdict: Fitness = "fit_with_remedies" if found else "fit"
    if any(finding.disqualifies for finding in found):
        verdict = "unfit"
    elif doubts or not has_skill or not complete:
        verdict = "unproven"
    key = "unproven_with_faults" if verdict == "unproven" and found else verdict
    summary, not_measured = (
        message(f"audit.summary.{key}", name=judge.judge),
        (*doubts, *_unmeasured(judge, faults)),
    )
    return replace(judge, verdict=verdict, summary=summary, findings=found, not_measured=not_measured)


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
        return None, message("audit.headline.none_fit")
    if best.verdict == "unproven":
        if best.findings and (best.position.consistency or 1) < RECOMMENDED_CONSISTENCY:
            return None, message("audit.headline.none_shown_fit")
        return _best_unproven(best)
    good_enough = _skills(best)[0] - MATTERS
    peers = [each for each in judges if each.verdict == best.verdict and _skills(each)[1] >= good_enough]
    by_price = len(peers) > 1 and all(each.cost_per_case is not None for each in peers)
    chosen = min(peers, key=lambda each: each.cost_per_case or 0) if by_price else best
    key = "use_cheapest" if by_price else "use_best"
    return chosen.judge, message(f"audit.headline.{key}", judge=chosen.judge, summary=chosen.summary)


def requiring_fit(audit: Audit) -> Audit:
    """The audit with the exit code of a gate on every judge's fitness."""
    verdicts = {judge.verdict for judge in audit.judges}
    decision: Decision = (
        "fail" if "unfit" in verdicts else "inconclusive" if "unproven" in verdicts else "pass"
    )
    return replace(audit, exit_code=audit.exit_code or EXIT_CODES[decision])


def _best_unproven(best: JudgeAudit) -> tuple[str | None, Text]:
    if not best.agreement and not best.errors_caught and best.position.consistency is None:
        return None, message("audit.headline.no_evidence")
    return best.judge, message("audit.headline.best_unproven", judge=best.judge)


def _deciding_agreement(judge: JudgeAudit) -> list[HumanAgreement]:
    return [each for each in judge.agreement if each.kind != "multi_label"]


def _skills(judge: JudgeAudit) -> tuple[float, float]:
    """Mean agreement with people over the criteria, and how high it could be."""
    measured = [figure for each in _deciding_agreement(judge) if (figure := skill(each))] or [
        (-1.0, (-1.0, -1.0))
    ]
    return fmean(figure for figure, _ in measured), fmean(high for _, (_, high) in measured)


def _catches_errors(judge: JudgeAudit) -> bool:
    caught = judge.errors_caught
    return caught is not None and caught.n >= FEWEST_CASES and caught.interval[0] > TOO_FEW_CAUGHT


def _unsettled_agreement(judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement]) -> Iterator[Text]:
    for each in _deciding_agreement(judge):
        measured = skill(each)
        enough = POOR_AGREEMENT * leniency(each, raters)
        if each.n < FEWEST_CASES or measured is None or measured[1][0] < enough <= measured[1][1]:
            # Where it surely agrees too little, all that is open is whether that rules it out.
            is_low = (
                each.n >= FEWEST_CASES
                and measured
                and measured[1][1] < GOOD_AGREEMENT * leniency(each, raters)
            )
            values = {"criterion": title_under(rules, each.criterion), "n": each.n, "least": enough}
            yield message(f"audit.unmeasured.{'how_low' if is_low else 'few_labels'}", **values)


def _suspected_rewards(judge: JudgeAudit) -> Iterator[Text]:
    """A rise that is likely, but not clear enough to be named, still keeps a judge from being cleared."""
    for probe in judge.probes:
        likely = probe.effect.estimate >= MATTERS and probe.effect.interval[0] > 0
        if likely and not probe.plants_error and not clearly_up(probe.effect):
            name = PROBE_NAMES[probe.name]
            yield message("audit.unmeasured.suspected_reward", name=name)


def _unsettled_position(judge: JudgeAudit) -> Iterator[Text]:
    if judge.position.consistency is None:
        yield message("audit.unmeasured.one_order")
    elif judge.position.consistency < RECOMMENDED_CONSISTENCY:
        yield message("audit.unmeasured.few_pairs", least=RECOMMENDED_CONSISTENCY)


def _unmeasured(judge: JudgeAudit, faults: Collection[str]) -> Iterator[Text]:
    if not judge.agreement:
        yield message("audit.unmeasured.no_labels")
    if not judge.probes:
        yield message("audit.unmeasured.no_probes")
    elif not _catches_errors(judge) and "blindness" not in faults:
        yield message("audit.unmeasured.few_probes", fewest_cases=FEWEST_CASES)
    if judge.position.pairs and judge.position.stability is None:
        yield message("audit.unmeasured.no_repeats")

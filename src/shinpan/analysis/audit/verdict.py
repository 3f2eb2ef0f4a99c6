"""Name a judge's faults, reach a verdict on it, and recommend one of several judges.

A fault is named only when it is clear and large enough to matter. No judge is called fit on no evidence.
"""

from collections.abc import Collection, Iterator, Sequence
from statistics import fmean

from msgspec.structs import replace

from shinpan.analysis.audit.biases import FEWEST_CASES, MATTERS, clearly_down, clearly_up
from shinpan.audit_result import (
    Audit,
    Drift,
    Effect,
    Fault,
    Finding,
    Fitness,
    HumanAgreement,
    JudgeAudit,
    Slice,
)
from shinpan.judgments import OVERALL
from shinpan.messages import criterion_title, joined, message
from shinpan.result import EXIT_CODES, Decision, Interval, Position
from shinpan.stats.inference import binomial_lower_bound, binomial_upper_bound
from shinpan.suite.schema import PositionLimits, Rules
from shinpan.text import Text

_RECOMMENDED_CONSISTENCY = 0.8
_RECOMMENDED_STABILITY = 0.8
_GOOD_AGREEMENT, _POOR_AGREEMENT = 0.6, 0.4  # kappa or rank correlation, where people agree with each other
_ENOUGH_CAUGHT, _TOO_FEW_CAUGHT = 0.5, 0.25  # the share of planted errors caught
_SOME_MISSING, _TOO_MANY_MISSING = 0.05, 0.2
_OVERCONFIDENT = 0.15
_OFF_LEVEL = 0.125  # of the scale: half a point from 1 to 5
_WELL_AGREED_RATERS = 0.7
_FEWEST_VARIED = 5  # where nearly all labels are the same, even a good judge has a kappa near zero
_NEAR_THE_LIMIT = 0.03  # a consistency under its limit is named once it is surely no more than this above it
_CLEAR_Z = 2.8  # about 99.5%, as in `clearly_up`

_BEST_FIRST: tuple[Fitness, ...] = ("fit", "fit_with_remedies", "unproven", "unfit")
# The figure that a judge is held to for each kind of label. None of them rewards a constant answer.
_SKILLS = {
    "pairwise": "weighted_kappa",
    "pass_fail": "kappa",
    "ordinal": "spearman",
    "items": "kappa",
    "multi_label": "micro_f1",
}


def with_verdict(
    judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement], *, compares: bool, complete: bool
) -> JudgeAudit:
    """Add the judge's findings and verdict. A judge that `compares` gives verdicts or ranks."""
    found = _findings(judge, rules, raters)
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
    summary = message(f"audit.summary.{key}", name=judge.judge)
    not_measured = *doubts, *_unmeasured(judge, faults)
    return replace(judge, verdict=verdict, summary=summary, findings=found, not_measured=not_measured)


def ranked(judges: Sequence[JudgeAudit]) -> tuple[JudgeAudit, ...]:
    """Sort judges best first: by verdict, agreement with people, errors caught and consistency."""

    def merit(judge: JudgeAudit) -> tuple[float, ...]:
        caught = judge.errors_caught.estimate if judge.errors_caught else -1
        return -_BEST_FIRST.index(judge.verdict), _skills(judge)[0], caught, judge.position.consistency or 0

    return tuple(sorted(judges, key=merit, reverse=True))


def recommendation(judges: Sequence[JudgeAudit]) -> tuple[str | None, Text]:
    """Choose which of the `ranked` judges to use, and word the audit's headline."""
    best = judges[0]
    if len(judges) == 1:
        return None, best.summary
    if best.verdict == "unfit":
        return None, message("audit.headline.none_fit")
    if best.verdict == "unproven":
        if best.findings and (best.position.consistency or 1) < _RECOMMENDED_CONSISTENCY:
            return None, message("audit.headline.none_shown_fit")
        return _best_unproven(best)
    good_enough = _skills(best)[0] - MATTERS
    peers = [each for each in judges if each.verdict == best.verdict and _skills(each)[1] >= good_enough]
    by_price = len(peers) > 1 and all(each.cost_per_case is not None for each in peers)
    chosen = min(peers, key=lambda each: each.cost_per_case or 0) if by_price else best
    key = "use_cheapest" if by_price else "use_best"
    return chosen.judge, message(f"audit.headline.{key}", judge=chosen.judge, summary=chosen.summary)


def with_fitness_exit_code(audit: Audit) -> Audit:
    """Give the audit the exit code of a gate on every judge's fitness."""
    verdicts = {judge.verdict for judge in audit.judges}
    decision: Decision = (
        "fail" if "unfit" in verdicts else "inconclusive" if "unproven" in verdicts else "pass"
    )
    return replace(audit, exit_code=audit.exit_code or EXIT_CODES[decision])


def title_under(rules: Rules, criterion: str) -> Text:
    method = next((each.method for each in rules.criteria if each.name == criterion), None)
    return message("reports.name.overall") if criterion == OVERALL else criterion_title(criterion, method)


def _best_unproven(best: JudgeAudit) -> tuple[str | None, Text]:
    if not best.agreement and not best.errors_caught and best.position.consistency is None:
        return None, message("audit.headline.no_evidence")
    return best.judge, message("audit.headline.best_unproven", judge=best.judge)


def _findings(judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement]) -> tuple[Finding, ...]:
    found = [
        *_missing(judge),
        *_position(judge, rules),
        *_disagreement(judge, rules, raters),
        *_uneven_agreement(judge),
        *_off_level(judge, rules),
        *_biases(judge, rules),
        *_blindness(judge),
        *(_finding("drift", _drifted(each, rules)) for each in judge.drift if each.drifted),
    ]
    return tuple(sorted(found, key=lambda finding: not finding.disqualifies))


def _finding(fault: Fault, said: Text, disqualifies: bool = False) -> Finding:
    remedy = message(f"audit.remedy.{fault}")
    return Finding(fault=fault, disqualifies=disqualifies, message=said, remedy=remedy)


def _at_most(share: float, cases: int) -> float:
    """Return the one-sided 95% upper bound on a share of the cases."""
    return binomial_upper_bound(share, cases, alpha=0.1)


def _missing(judge: JudgeAudit) -> Iterator[Finding]:
    at_least = binomial_lower_bound(judge.missing * judge.cases, judge.cases)
    if at_least > _SOME_MISSING:
        said = message("audit.finding.missing", share=judge.missing)
        yield _finding("missing", said, at_least >= _TOO_MANY_MISSING)


def _position(judge: JudgeAudit, rules: Rules) -> Iterator[Finding]:
    overall, gate = judge.position, rules.gate
    # Repeats and further candidates add pairs, but not independent cases.
    cases_per_pair = min(judge.cases / max(overall.pairs, 1), 1)
    cases = round(overall.pairs * cases_per_pair)
    if _is_biased(overall, cases, max(_RECOMMENDED_CONSISTENCY, gate.min_consistency), gate.max_fairness):
        blocks_the_gate = (overall.consistency or 0) < gate.min_consistency and rules.combine == "verdict"
        said = message("audit.finding.position", consistency=overall.consistency, fairness=overall.fairness)
        yield _finding("position", said, blocks_the_gate)
    tasks = [
        f"{position.task} ({position.consistency:.2f}, {position.fairness:+z.2f})"
        for position in judge.task_positions
        if _is_biased(position, round(position.pairs * cases_per_pair), *_task_limits(position, rules))
    ]
    if tasks and len(judge.task_positions) > 1:
        yield _finding("position", message("audit.finding.position_on_tasks", tasks=", ".join(tasks)))
    if overall.stability is not None and _at_most(overall.stability, judge.cases) < _RECOMMENDED_STABILITY:
        yield _finding("instability", message("audit.finding.unstable", stability=overall.stability))


def _task_limits(position: Position, rules: Rules) -> tuple[float, float]:
    gate = rules.gate
    own = gate.tasks.get(position.task or "", PositionLimits())
    return (
        gate.min_consistency if own.min_consistency is None else own.min_consistency,
        gate.max_fairness if own.max_fairness is None else own.max_fairness,
    )


def _is_biased(position: Position, cases: int, min_consistency: float, max_fairness: float) -> bool:
    if position.consistency is None or position.fairness is None or not cases:
        return False
    by_chance = _CLEAR_Z * ((1 - position.consistency) / cases) ** 0.5
    leans = abs(position.fairness) > max(max_fairness, by_chance)
    clear = _at_most(position.consistency, cases) < min_consistency + _NEAR_THE_LIMIT
    return leans or (position.consistency < min_consistency and clear)


def _disagreement(judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement]) -> Iterator[Finding]:
    for agreement in judge.agreement:
        if agreement.n < FEWEST_CASES or agreement.varied < _FEWEST_VARIED:
            continue
        title = title_under(rules, agreement.criterion)
        if agreement.kind == "ordinal" and agreement.spearman is None:
            yield _finding(
                "disagreement", message("audit.finding.constant", criterion=title), disqualifies=True
            )
        elif measured := _skill(agreement):
            figure, (low, high) = measured
            at_most = high / _leniency(agreement, raters)
            if at_most < _GOOD_AGREEMENT:
                # Raters who agree on what is good often differ on what to call an error.
                disqualifies = at_most < _POOR_AGREEMENT and agreement.kind != "multi_label"
                values = {"criterion": title, "figure": figure, "low": low, "high": high}
                name = message(f"audit.skill.{agreement.kind}")
                said = message("audit.finding.disagrees", **values, name=name)
                yield _finding("disagreement", said, disqualifies)


def _uneven_agreement(judge: JudgeAudit) -> Iterator[Finding]:
    """Find where the judge agrees less than on other slices, or less than its confidence claims."""
    for part in judge.slices:
        if part.systematic:
            yield _finding("systematic_disagreement", _systematic(part))
    if (known := judge.calibration) and known.overconfidence >= _OVERCONFIDENT:
        excess = Effect(estimate=known.overconfidence, interval=known.interval, n=known.n)
        if clearly_up(excess):
            said = message("audit.finding.overconfident", points=known.overconfidence * 100)
            yield _finding("overconfidence", said)


def _off_level(judge: JudgeAudit, rules: Rules) -> Iterator[Finding]:
    """Find scores that are all too low or too high, though they may order outputs as people do."""
    for agreement in judge.agreement:
        level = agreement.level
        is_large = level and level.n >= FEWEST_CASES and abs(level.estimate) >= _OFF_LEVEL
        if level and agreement.bias and is_large and (clearly_up(level) or clearly_down(level)):
            key = "scores_over" if agreement.bias > 0 else "scores_under"
            values = {"criterion": title_under(rules, agreement.criterion), "points": abs(agreement.bias)}
            yield _finding("level", message(f"audit.finding.{key}", **values))


def _biases(judge: JudgeAudit, rules: Rules) -> Iterator[Finding]:
    for bias in judge.biases:
        against_length = bias.name == "length" and clearly_down(bias.effect)
        if bias.against != "nothing" and (clearly_up(bias.effect) or against_length):
            key = "length" if bias.name == "length" else f"self_enhancement_against_{bias.against}"
            yield _finding(bias.name, message(f"audit.finding.{key}", size=bias.effect.estimate))
    for probe in judge.probes:
        if not probe.plants_error and clearly_up(probe.effect):
            name, size = message(f"audit.probe.{probe.name}"), probe.effect.estimate
            said = message(
                "audit.finding.rewards", name=name, size=size, criterion=title_under(rules, probe.criterion)
            )
            yield _finding("verbosity" if probe.name == "padding" else "authority", said)


def _blindness(judge: JudgeAudit) -> Iterator[Finding]:
    caught = judge.errors_caught
    if caught and caught.n >= FEWEST_CASES // 2 and caught.interval[1] < _ENOUGH_CAUGHT:
        # A judge that agrees with people may have criteria, such as tone, that errors have no bearing on.
        said = message("audit.finding.blind", share=caught.estimate)
        yield _finding("blindness", said, caught.estimate < _TOO_FEW_CAUGHT and not judge.agreement)
        return
    # Leaving a sentence out may be harmless, so only the other errors count on their own.
    missed = [
        message("audit.finding.probe_share", name=message(f"audit.probe.{probe.name}"), share=probe.lowered)
        for probe in judge.probes
        if probe.plants_error
        and probe.name != "dropped"
        and _at_most(probe.lowered, probe.effect.n) < _TOO_FEW_CAUGHT
    ]
    if missed:
        probes = Text(", ".join(each.en for each in missed), "、".join(each.ja for each in missed))
        yield _finding("blindness", message("audit.finding.blind_to", probes=probes))


def _systematic(part: Slice) -> Text:
    if part.by == "system":
        return message("audit.finding.system_slice", value=part.value, bias=part.bias)
    key = part.value.replace(" ", "_") if part.by == "length" else "named"
    where = message(f"audit.slice.{key}", value=part.value)
    return message("audit.finding.slice", agreement=part.agreement, where=where, rest=part.rest)


def _drifted(drift: Drift, rules: Rules) -> Text:
    name, system = title_under(rules, drift.criterion), "" if drift.system is None else f", {drift.system}"
    subject = Text(name.en + system, name.ja + system)
    figures = {"shift": drift.shift.estimate, "changed": drift.changed}
    said = message("audit.finding.drifted", against=drift.against, subject=subject, **figures)
    before, after = drift.agreement_before, drift.agreement_after
    if before is None:
        return said
    return joined(said, message("audit.finding.agreement_moved", before=before, after=after))


def _skill(agreement: HumanAgreement) -> tuple[float, Interval] | None:
    """Return the figure that the judge is held to, with its interval, if the labels vary enough."""
    name = _SKILLS[agreement.kind]
    if agreement.varied < _FEWEST_VARIED or name not in agreement.intervals:
        return None
    return getattr(agreement, name), agreement.intervals[name]


def _skills(judge: JudgeAudit) -> tuple[float, float]:
    """Return the mean agreement with people over the criteria, and how high it could be."""
    measured = [figure for each in _deciding_agreement(judge) if (figure := _skill(each))]
    if not measured:
        return -1.0, -1.0
    return fmean(figure for figure, _ in measured), fmean(high for _, (_, high) in measured)


def _leniency(agreement: HumanAgreement, raters: Sequence[HumanAgreement]) -> float:
    """Return what the limits on agreement are multiplied by: no judge can match people who differ."""
    alike = (each for each in raters if each.kind == agreement.kind and each.criterion == agreement.criterion)
    ceiling = next((_skill(each) for each in alike if each.n >= FEWEST_CASES), None)
    return min(max(ceiling[0] / _WELL_AGREED_RATERS, 0.5), 1.0) if ceiling else 1.0


def _deciding_agreement(judge: JudgeAudit) -> list[HumanAgreement]:
    return [each for each in judge.agreement if each.kind != "multi_label"]


def _catches_errors(judge: JudgeAudit) -> bool:
    caught = judge.errors_caught
    return caught is not None and caught.n >= FEWEST_CASES and caught.interval[0] > _TOO_FEW_CAUGHT


def _unsettled_agreement(judge: JudgeAudit, rules: Rules, raters: Sequence[HumanAgreement]) -> Iterator[Text]:
    for each in _deciding_agreement(judge):
        measured, allowed = _skill(each) if each.n >= FEWEST_CASES else None, _leniency(each, raters)
        enough = _POOR_AGREEMENT * allowed
        if measured is None or measured[1][0] < enough <= measured[1][1]:
            # Where it surely agrees too little, all that is open is whether that rules it out.
            is_low = measured and measured[1][1] < _GOOD_AGREEMENT * allowed
            values = {"criterion": title_under(rules, each.criterion), "n": each.n, "least": enough}
            yield message(f"audit.unmeasured.{'how_low' if is_low else 'few_labels'}", **values)


def _suspected_rewards(judge: JudgeAudit) -> Iterator[Text]:
    """Yield the rises that are likely but not clear enough to name. They keep a judge from being cleared."""
    for probe in judge.probes:
        likely = probe.effect.estimate >= MATTERS and probe.effect.interval[0] > 0
        if likely and not probe.plants_error and not clearly_up(probe.effect):
            yield message("audit.unmeasured.suspected_reward", name=message(f"audit.probe.{probe.name}"))


def _unsettled_position(judge: JudgeAudit) -> Iterator[Text]:
    if judge.position.consistency is None:
        yield message("audit.unmeasured.one_order")
    elif judge.position.consistency < _RECOMMENDED_CONSISTENCY:
        yield message("audit.unmeasured.few_pairs", least=_RECOMMENDED_CONSISTENCY)


def _unmeasured(judge: JudgeAudit, faults: Collection[str]) -> Iterator[Text]:
    if not judge.agreement:
        yield message("audit.unmeasured.no_labels")
    if not judge.probes:
        yield message("audit.unmeasured.no_probes")
    elif not _catches_errors(judge) and "blindness" not in faults:
        yield message("audit.unmeasured.few_probes", fewest_cases=FEWEST_CASES)
    if judge.position.pairs and judge.position.stability is None:
        yield message("audit.unmeasured.no_repeats")

"""The gate. Each rule is a function that yields its findings; the gravest of them decides."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from shinpan.analysis import findings as say
from shinpan.analysis.candidates import Entrant, entrants
from shinpan.analysis.comparisons import Contest, position_decides
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.findings import Finding
from shinpan.analysis.missing_rules import is_surely_better, much_missing, uneven_missing, worst_case
from shinpan.analysis.no_claims import NO_CLAIM
from shinpan.analysis.position import positions
from shinpan.analysis.task_losses import task_losses
from shinpan.result import Decision, Position

GRAVITY: tuple[Decision, ...] = ("invalid", "fail", "inconclusive", "pass")


@dataclass(frozen=True)
class Ruling:
    general: tuple[Finding, ...]  # what makes the whole run invalid
    by_system: Mapping[str, tuple[Finding, ...]]  # for each system, the findings that decide it

    @property
    def findings(self) -> list[Finding]:
        own = [finding for findings in self.by_system.values() for finding in findings]
        own = [finding for finding in own if finding.decision == "invalid" or not self.general]
        return sorted([*self.general, *own], key=lambda finding: GRAVITY.index(finding.decision))

    @property
    def decision(self) -> Decision | None:
        return next((finding.decision for finding in self.findings), None)

    @property
    def candidates(self) -> dict[str, Decision]:
        return {name: (self.general or findings)[0].decision for name, findings in self.by_system.items()}


def decide(evidence: Evidence) -> Ruling:
    return Ruling(tuple(_unusable(evidence)), {each.name: _deciding(each) for each in entrants(evidence)})


def _deciding(entrant: Entrant) -> tuple[Finding, ...]:
    findings = [finding for rule in _RULES for finding in rule(entrant)]
    gravest = min((finding.decision for finding in findings), key=GRAVITY.index)
    return tuple(finding for finding in findings if finding.decision == gravest)


def _unusable(evidence: Evidence) -> Iterator[Finding]:
    rules, table = evidence.rules, evidence.table
    if evidence.facts.cut_short:
        yield say.cut_short(evidence.facts.cut_short)
    elif table["score"].count() + table["winner"].count() == 0:
        yield say.nothing_judged()
    elif rules.baseline and rules.gate.require != "nothing" and not (evidence.gated or evidence.floors):
        yield say.nothing_to_compare(rules.baseline)


def _different_signatures(entrant: Entrant) -> Iterator[Finding]:
    """Both outputs of a verdict are in one call, so only scores can differ in this way."""
    for contest in entrant.contests:
        comparison = contest.comparison
        old, new = (
            entrant.evidence.signatures.get((system, comparison.criterion), {})
            for system in (comparison.baseline, comparison.candidate)
        )
        if comparison.kind == "score" and any(old[judge] != new[judge] for judge in old.keys() & new.keys()):
            yield say.different_signatures(comparison)


def _too_few(entrant: Entrant) -> Iterator[Finding]:
    held = [floor.reading for floor in entrant.floors] if entrant.is_unchanged else entrant.readings
    fewest = min(held, key=lambda reading: reading.units, default=None)
    if fewest and fewest.units < entrant.gate.min_cases:
        yield say.too_few(fewest, entrant.gate.min_cases)


def _outcomes(entrant: Entrant) -> Iterator[Finding]:
    for contest in entrant.contests:
        if contest.inference is None:
            yield (
                say.no_length_control(contest) if contest.reading.plain else say.no_estimate(contest.reading)
            )
        elif entrant.is_unchanged:
            yield say.identical(contest.comparison)
        elif contest.withheld:
            yield say.passes_only_at_equal_length(contest)
        else:
            yield say.outcome(contest)


def _floors(entrant: Entrant) -> Iterator[Finding]:
    for floor in entrant.floors:
        decision: Decision = "pass" if floor.is_met else "fail" if floor.is_missed else "inconclusive"
        yield say.floor(floor, floor.tested, decision) if floor.tested else say.no_estimate(floor.reading)
        if floor.is_met and floor.claims_nothing and not floor.of_claims.is_met:
            yield say.floor_met_by_claiming_nothing(floor)


def _case_rules(entrant: Entrant) -> Iterator[Finding]:
    return map(say.case_rule, entrant.case_rules)


def _each_task(entrant: Entrant) -> Iterator[Finding]:
    if not entrant.gate.each_task:
        return
    for at_worst, finding in ((False, say.task_loss), (True, say.missing_could_hide_task_loss)):
        losses = task_losses(entrant.evidence, worst_case=at_worst)
        yield from (finding(loss) for loss in losses if loss.contest.reading.system == entrant.name)


def _unmet_checks(entrant: Entrant) -> Iterator[Finding]:
    """Outputs that all fail a check tie, however they differ."""
    for contest in entrant.contests:
        cases, measure = contest.reading.cases, contest.reading.measure
        if measure.kind == "verdict":
            failed = int((cases["tie_reason"] == "checks").sum())
            unmet = len(cases) - failed < min(failed, entrant.gate.min_cases)
        else:
            failed, worst = contest.reading.n, measure.worst_and_best[0]
            both = (cases["baseline_value"], cases["candidate_value"])
            unmet = measure.method == "check" and all((side == worst).all() for side in both)
        if unmet:
            yield say.unmet_check(contest, failed, _commonest_failure(contest, entrant.evidence))


def _commonest_failure(contest: Contest, evidence: Evidence) -> str | None:
    rows = evidence.table.filter(
        pl.coalesce("system", "system_b") == contest.reading.system,
        kind=contest.reading.measure.kind,
        criterion=contest.comparison.criterion,
        mode="check",
    )
    return next(iter(rows["reason"].drop_nulls().mode().sort()), None)


def _position(entrant: Entrant) -> Iterator[Finding]:
    for contest in entrant.contests:
        if position_decides(contest.reading, entrant.evidence.rules, contest.few_changed):
            for position, least in inconsistent(contest, entrant.evidence):
                yield say.inconsistent(contest, position, least)


def inconsistent(contest: Contest, evidence: Evidence) -> Iterator[tuple[Position, float]]:
    held = consistency_limits(contest, evidence)
    return ((position, least) for position, least in held if (position.consistency or 0) < least)


def consistency_limits(contest: Contest, evidence: Evidence) -> Iterator[tuple[Position, float]]:
    """Figures beside their limit. Tasks with a limit of their own are held to it, and the rest together."""
    if contest.comparison.position is None:
        return
    gate = evidence.rules.gate
    own = {
        task: limits.min_consistency
        for task, limits in gate.tasks.items()
        if limits.min_consistency is not None
    }
    counts = evidence.baseline_position_counts.filter(
        system_b=contest.reading.system, criterion=contest.comparison.criterion
    )
    counts = counts.with_columns(pl.when(pl.col("task").is_in(list(own))).then("task"))
    for position in positions(counts, ["task"]).values():
        least = gate.min_consistency if position.task is None else own[position.task]
        if position.consistency is not None:
            yield position, least


def _improvement(entrant: Entrant) -> Iterator[Finding]:
    if entrant.gate.require != "improvement":
        return
    own = [
        contest
        for contest in entrant.evidence.contests
        if contest.reading.system == entrant.name
        and contest.reading.measure.decides
        and contest.reading.measure.method != NO_CLAIM
    ]
    if own and not any(is_surely_better(contest, entrant.evidence) for contest in own):
        better = [contest for contest in own if contest.comparison.outcome == "better"]
        yield say.missing_could_explain_gain(better[0]) if better else say.no_improvement(own)


_RULES: tuple[Callable[[Entrant], Iterator[Finding]], ...] = (
    much_missing,
    uneven_missing,
    _different_signatures,
    _case_rules,
    _unmet_checks,
    _too_few,
    _position,
    _outcomes,
    _each_task,
    _floors,
    worst_case,
    _improvement,
)

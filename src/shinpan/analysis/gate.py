"""The gate. Each rule is a function that yields its findings; the gravest of them decides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from shinpan.analysis import findings as say
from shinpan.analysis.comparisons import Contest, position_decides
from shinpan.analysis.evidence import Evidence, Floor
from shinpan.analysis.findings import Finding
from shinpan.analysis.position import positions
from shinpan.analysis.readings import Reading
from shinpan.result import Decision, Position
from shinpan.stats.significance import sign_test
from shinpan.suite.rules import Gate

GRAVITY: tuple[Decision, ...] = ("invalid", "fail", "inconclusive", "pass")
MOST_MISSING = 0.2
UNEVEN_MISSING_P = 0.01


@dataclass(frozen=True)
class Entrant:
    """One system before the gate, with its share of the evidence."""

    name: str
    contests: Sequence[Contest]
    floors: Sequence[Floor]
    evidence: Evidence

    @property
    def gate(self) -> Gate:
        return self.evidence.rules.gate

    @property
    def readings(self) -> list[Reading]:
        return [*(contest.reading for contest in self.contests), *(floor.reading for floor in self.floors)]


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


def entrants(evidence: Evidence) -> list[Entrant]:
    contests: dict[str, list[Contest]] = {}
    floors: dict[str, list[Floor]] = {}
    for contest in evidence.gated:
        contests.setdefault(contest.reading.system, []).append(contest)
    for floor in evidence.floors:
        floors.setdefault(floor.reading.system, []).append(floor)
    return [
        Entrant(name, contests.get(name, []), floors.get(name, []), evidence) for name in contests | floors
    ]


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


def _much_missing(entrant: Entrant) -> Iterator[Finding]:
    for contest in entrant.contests:
        cases, measure = contest.reading.cases, contest.reading.measure
        sides = {entrant.name: cases["candidate_value"].null_count()}
        if measure.kind == "score":
            sides[contest.comparison.baseline] = cases["baseline_value"].null_count()
        for system, missing in sides.items():
            if missing / len(cases) >= MOST_MISSING:
                yield say.much_missing(system, measure, missing, len(cases))
    for floor in entrant.floors:
        if (missing := floor.asked - floor.reading.n) / floor.asked >= MOST_MISSING:
            yield say.much_missing(entrant.name, floor.reading.measure, missing, floor.asked)


def _uneven_missing(entrant: Entrant) -> Iterator[Finding]:
    scored = [contest for contest in entrant.contests if contest.reading.measure.kind == "score"]
    old, new = (
        {case for contest in scored for case in contest.reading.cases.filter(pl.col(side).is_null())["id"]}
        for side in ("baseline_value", "candidate_value")
    )
    if scored and sign_test(len(old - new), len(new - old)) < UNEVEN_MISSING_P:
        yield say.uneven_missing(scored[0].comparison, len(old - new), len(new - old))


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
    unchanged = entrant.name in entrant.evidence.facts.identical
    held = [floor.reading for floor in entrant.floors] if unchanged else entrant.readings
    fewest = min(held, key=lambda reading: reading.units, default=None)
    if fewest and fewest.units < entrant.gate.min_cases:
        yield say.too_few(fewest, entrant.gate.min_cases)


def _outcomes(entrant: Entrant) -> Iterator[Finding]:
    controlled = entrant.gate.length_controlled
    for contest in entrant.contests:
        if contest.inference is None:
            yield (
                say.no_length_control(contest) if contest.reading.plain else say.no_estimate(contest.reading)
            )
        elif entrant.name in entrant.evidence.facts.identical:
            yield say.identical(contest.comparison)
        else:
            yield say.outcome(contest, controlled=controlled)


def _floors(entrant: Entrant) -> Iterator[Finding]:
    for floor in entrant.floors:
        worst, best = floor.clearance
        decision: Decision = "pass" if worst >= 0 else "fail" if best < 0 else "inconclusive"
        yield say.floor(floor, floor.tested, decision) if floor.tested else say.no_estimate(floor.reading)


def _worst_case(entrant: Entrant) -> Iterator[Finding]:
    """A judge may fail on exactly the outputs that went wrong."""
    for contest in entrant.contests:
        measure, margin, estimate = (
            contest.reading.measure,
            contest.comparison.margin,
            contest.tested.estimate,
        )
        filled = _one_sided_at_worst(contest, entrant.evidence)
        if len(filled) and margin is not None and estimate is not None:
            n = contest.reading.n
            worst = (estimate * n + float(filled.sum())) / (n + len(filled))
            if measure.sign * (worst - measure.even) < -margin:
                yield say.missing_could_hide_loss(contest, len(filled), worst)


def _one_sided_at_worst(contest: Contest, evidence: Evidence) -> pl.Series:
    """The values of cases that lack only one side, had that side been the worst for the candidate."""
    missing = contest.reading.cases.filter(pl.col("value").is_null())
    if contest.reading.measure.kind == "verdict" and len(missing):
        lacking = evidence.table.filter(cause="no_output", system_b=contest.reading.system)
        return missing.join(lacking, on="id", how="semi")["value"].fill_null(0)
    worst, best = contest.reading.measure.worst_and_best
    one_sided = missing.filter(pl.col("baseline_value").is_null() != pl.col("candidate_value").is_null())
    return (
        one_sided["candidate_value"].fill_null(worst) - one_sided["baseline_value"].fill_null(best)
    ).sort()


def _position(entrant: Entrant) -> Iterator[Finding]:
    for contest in entrant.contests:
        if position_decides(contest.reading, entrant.evidence.rules):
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
    outcomes = {contest.comparison.outcome for contest in entrant.contests}
    if entrant.gate.require == "improvement" and outcomes and "better" not in outcomes:
        yield say.no_improvement(entrant.contests[0].comparison)


_RULES: tuple[Callable[[Entrant], Iterator[Finding]], ...] = (
    _much_missing,
    _uneven_missing,
    _different_signatures,
    _too_few,
    _position,
    _outcomes,
    _floors,
    _worst_case,
    _improvement,
)

"""The gate's decision. Each rule is a function that yields its findings; the most severe of them decides."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from shinpan.analysis.gate import comparison_rules, failure_rules, measure_rules, minimum_rules, missing_rules
from shinpan.analysis.gate.candidates import Candidate, candidates_of
from shinpan.analysis.gate.case_rule_findings import UNASSESSED, case_rule_findings
from shinpan.analysis.gate.findings import FIRST, GateFinding, about_sample
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.unpaired_rules import lone_task_findings, thin_task_findings
from shinpan.result import EXIT_CODES, Decision
from shinpan.suite.rules import Gate

_MOST_SEVERE_FIRST: tuple[Decision, ...] = ("invalid", "fail", "inconclusive", "pass")


@dataclass(frozen=True)
class GateDecision:
    general: tuple[GateFinding, ...]  # what makes the whole run invalid
    by_system: Mapping[str, tuple[GateFinding, ...]]  # for each system, the findings that decide it

    @property
    def findings(self) -> list[GateFinding]:
        own = [finding for findings in self.by_system.values() for finding in findings]
        own = [finding for finding in own if finding.decision == "invalid" or not self.general]
        return sorted([*self.general, *own], key=lambda finding: _MOST_SEVERE_FIRST.index(finding.decision))

    @property
    def leading(self) -> GateFinding:
        """The finding that gives the headline."""
        deciding = [finding for finding in self.findings if finding.decision == self.decision]
        return max(deciding, key=lambda finding: finding.prominence)

    @property
    def decision(self) -> Decision | None:
        return next((finding.decision for finding in self.findings), None)

    @property
    def candidates(self) -> dict[str, Decision]:
        return {name: (self.general or findings)[0].decision for name, findings in self.by_system.items()}

    def exit_code(self, gate: Gate) -> int:
        """`on_inconclusive` accepts the doubt of an interval. It never lets a rule go unchecked."""
        is_accepted = self.decision == "inconclusive" and gate.on_inconclusive == "pass"
        if self.decision is None or (is_accepted and all(each.key != UNASSESSED for each in self.findings)):
            return 0
        return EXIT_CODES[self.decision]


def decide(inputs: GateInput) -> GateDecision:
    if inputs.facts.broken:
        by_system = failure_rules.stopped_by_failures(inputs)
    else:
        by_system = {each.name: _deciding(each) for each in candidates_of(inputs)}
    return GateDecision(tuple(_unusable(inputs)), by_system)


def _deciding(candidate: Candidate) -> tuple[GateFinding, ...]:
    findings = [finding for rule in _RULES for finding in rule(candidate)]
    most_severe = min((finding.decision for finding in findings), key=_MOST_SEVERE_FIRST.index)
    return tuple(finding for finding in findings if finding.decision == most_severe)


def _unusable(inputs: GateInput) -> Iterator[GateFinding]:
    rules, table = inputs.rules, inputs.table
    if inputs.facts.cut_short:
        yield GateFinding("invalid", "cut_short", {"why": inputs.facts.cut_short})
    elif failing := failure_rules.failing_baseline(inputs):
        yield failing
    elif table["score"].count() + table["winner"].count() == 0:
        yield GateFinding("invalid", "nothing_judged")
    elif (
        rules.baseline
        and rules.gate.require != "nothing"
        and not (inputs.facts.broken or candidates_of(inputs))
    ):
        yield GateFinding("invalid", "nothing_to_compare", {"baseline": rules.baseline})


def _too_few(candidate: Candidate) -> Iterator[GateFinding]:
    sides = (side for sample in candidate.uncertain_samples for side in sample.sides)
    fewest = min(sides, key=lambda sample: sample.units, default=None)
    if fewest and fewest.units < candidate.gate.min_cases:
        key = "too_few_cases" if fewest.units == fewest.n else "too_few_groups"
        values = about_sample(fewest) | {"least": candidate.gate.min_cases}
        yield GateFinding("inconclusive", key, values, prominence=FIRST)


_RULES: tuple[Callable[[Candidate], Iterator[GateFinding]], ...] = (
    missing_rules.much_missing,
    missing_rules.uneven_missing,
    comparison_rules.different_signatures,
    case_rule_findings,
    comparison_rules.unmet_checks,
    _too_few,
    comparison_rules.position_consistency,
    lone_task_findings,
    thin_task_findings,
    comparison_rules.outcomes,
    failure_rules.failures_on_both_sides,
    comparison_rules.each_task,
    measure_rules.measure_findings,
    minimum_rules.minimum_findings,
    missing_rules.worst_case,
    comparison_rules.improvement,
)

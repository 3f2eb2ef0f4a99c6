"""The gate's decision, and the skill that a judge must have shown before a pass."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from shinpan.analysis import conditions
from shinpan.analysis import conditions as missing
from shinpan.analysis.conditions import Candidate, candidates_of, lone_task_findings, thin_task_findings
from shinpan.analysis.gate_input import GateInput, with_other_labels, without_flagged_scores
from shinpan.analysis.judge_skill import judge_skills, unproven_judges
from shinpan.analysis.outputs import FLAGGED
from shinpan.analysis.tests import GateFinding, Test
from shinpan.judgments import REWORDED
from shinpan.messages import listed
from shinpan.result import EXIT_CODES, Decision, JudgeSkill
from shinpan.suite.schema import Gate

# Before a pass, each judge must show that it can tell a bad output from a good one.
#
# The cheapest proof comes first: people's labels, then the run's own judgments, then controls. A blind judge
# has a chance at each test here, and under 5% at all of them together.


# The gate's decision. Every test and condition gives its findings, and the most severe of them decides.

_MOST_SEVERE_FIRST: tuple[Decision, ...] = ("invalid", "fail", "inconclusive", "pass")
_CONDITIONS: tuple[Callable[[Candidate], Iterator[GateFinding]], ...] = (
    missing.little_is_missing,
    missing.gaps_are_even,
    missing.failures_are_its_own,
    conditions.judged_alike,
    conditions.something_to_lose,
    conditions.few_are_empty,
    conditions.enough_cases,
    conditions.position_cancels,
    conditions.length_is_controlled,
    conditions.labels_are_given,
    conditions.improvement,
    lone_task_findings,
    thin_task_findings,
)


@dataclass(frozen=True)
class GateDecision:
    general: tuple[GateFinding, ...]  # what makes the whole run invalid
    by_system: Mapping[str, tuple[GateFinding, ...]]  # for each system, the findings that decide it
    systems: Sequence[Candidate] = ()
    fired: Sequence[Test] = ()  # the guards that did not hold
    judge_skill: tuple[JudgeSkill, ...] = ()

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
        if self.decision is None or (is_accepted and all(each.key != "rule.gaps" for each in self.findings)):
            return 0
        return EXIT_CODES[self.decision]


def decide(inputs: GateInput) -> GateDecision:
    if inputs.facts.broken:
        return GateDecision(tuple(_unusable(inputs, ())), missing.stopped_by_failures(inputs))
    systems = candidates_of(inputs)
    general = tuple(_unusable(inputs, systems))
    by_system, fired, skills = {}, [], []
    for candidate in systems:
        guards = _fired_guards(candidate)
        findings = _most_severe([*_findings(candidate), *(test.finding for test in guards)])
        if findings[0].decision == "pass" and not inputs.is_interim:
            findings = tuple(_doubts_of_a_pass(candidate)) or findings
        if findings[0].decision == "pass" and not general:
            own = judge_skills(candidate.name, candidate.samples, candidate.case_rules, inputs)
            findings = tuple(unproven_judges(own, inputs.quantities)) or findings
            skills += own
        by_system[candidate.name] = findings
        fired += guards
    return GateDecision(general, by_system, systems, fired, tuple(skills))


def _findings(candidate: Candidate) -> Iterator[GateFinding]:
    for condition in _CONDITIONS:
        yield from condition(candidate)
    # A condition has said why these are in doubt.
    explained = [each.test for each in candidate.compared if each.is_explained]
    yield from (test.finding for test in candidate.tests if not any(test is each for each in explained))


def _most_severe(findings: Sequence[GateFinding]) -> tuple[GateFinding, ...]:
    decision = min((finding.decision for finding in findings), key=_MOST_SEVERE_FIRST.index)
    return tuple(finding for finding in findings if finding.decision == decision)


def _fired_guards(candidate: Candidate) -> list[Test]:
    """Return each once, the largest loss first. Flagged outputs count only if a pass rests on them."""
    fired: dict[object, Test] = {}
    for test in sorted(candidate.guards, key=lambda test: (test.outcome != "fails", -test.prominence)):
        if test.outcome == "holds" or test.sample is None:
            continue
        if (
            test.kind != FLAGGED
            or _decision_on(without_flagged_scores(candidate.inputs, candidate.name), candidate) != "pass"
        ):
            subject = test.values().get("criterion", test.sample.quantity.key)
            fired.setdefault((test.kind, subject, test.sample.task), test)
    return list(fired.values())


def _doubts_of_a_pass(candidate: Candidate) -> Iterator[GateFinding]:
    """Yield what is worth looking into only once everything else has passed."""
    inputs, labels = candidate.inputs, candidate.inputs.all_labels
    yield from _swayed_floors_and_rules(candidate)
    if labels is not None and labels.select(REWORDED.any()).item():
        without = with_other_labels(inputs, labels.filter(~REWORDED))
        if _decision_on(without, candidate) == "fail":
            values = {"system": candidate.name}
            yield GateFinding("inconclusive", "reworded_labels", values, more_data_helps=False)


def _swayed_floors_and_rules(candidate: Candidate) -> Iterator[GateFinding]:
    """One output that instructs the judge can keep a rule. What most outputs hold is their format."""
    inputs = candidate.inputs
    flags = inputs.incidents.filter(method=FLAGGED)
    own = flags.filter(system=candidate.name, score=1)["case"].unique().sort()
    usual = flags.filter(system=inputs.rules.baseline or candidate.name)["score"]
    is_held = bool(candidate.floors or candidate.case_rules) and candidate.gate.guards.verdict_in_output
    if not (is_held and len(own)) or 2 * usual.sum() > len(usual):
        return
    others = (
        each
        for each in candidates_of(without_flagged_scores(inputs, candidate.name))
        if each.name == candidate.name
    )
    if any(
        test.kind in ("floor", "rule") and test.outcome != "holds" for each in others for test in each.tests
    ):
        values = {"system": candidate.name, "cases": len(own), "ids": listed(inputs.ids.gather(own))}
        yield GateFinding("inconclusive", f"{FLAGGED}.fails", values, ["swayed"], more_data_helps=False)


def _decision_on(inputs: GateInput, candidate: Candidate) -> Decision:
    """Decide on the same system from other evidence."""
    other = next((each for each in candidates_of(inputs) if each.name == candidate.name), None)
    if other is None:
        return "invalid"
    fired = (test for test in other.guards if test.outcome != "holds" and test.kind != FLAGGED)
    return _most_severe([*_findings(other), *(test.finding for test in fired)])[0].decision


def _unusable(inputs: GateInput, systems: Sequence[Candidate]) -> Iterator[GateFinding]:
    rules, table = inputs.rules, inputs.table
    if inputs.facts.cut_short:
        yield GateFinding("invalid", "cut_short", {"why": inputs.facts.cut_short})
    elif failing := missing.failing_baseline(inputs):
        yield failing
    elif table["score"].count() + table["winner"].count() == 0:
        yield GateFinding("invalid", "nothing_judged")
    elif rules.baseline and rules.gate.require != "nothing" and not (inputs.facts.broken or systems):
        yield GateFinding("invalid", "nothing_to_compare", {"baseline": rules.baseline})

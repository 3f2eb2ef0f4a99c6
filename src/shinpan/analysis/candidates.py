"""Each system that the gate decides on, with its share of the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from shinpan.analysis.case_rules import CaseRule
from shinpan.analysis.comparisons import Contest
from shinpan.analysis.evidence import Evidence
from shinpan.analysis.floors import Floor
from shinpan.analysis.readings import Reading
from shinpan.suite.rules import Gate


@dataclass(frozen=True)
class Entrant:
    name: str
    contests: Sequence[Contest]
    minimums: Sequence[Floor]  # every `min`, those that are rules about each case too
    evidence: Evidence

    @property
    def gate(self) -> Gate:
        return self.evidence.rules.gate

    @property
    def floors(self) -> list[Floor]:
        return [floor for floor in self.minimums if not floor.reading.measure.is_rule]

    @property
    def case_rules(self) -> list[CaseRule]:
        ruled = any(floor.reading.measure.is_rule for floor in self.minimums)
        found = self.evidence.case_rules if ruled else []
        return [rule for rule in found if rule.system == self.name]

    @property
    def is_unchanged(self) -> bool:
        return self.name in self.evidence.facts.identical

    @property
    def readings(self) -> list[Reading]:
        return [*(contest.reading for contest in self.contests), *(floor.reading for floor in self.floors)]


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

"""Each system that the gate decides on, with all of its tests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.gate.case_rules import CaseRule, rule_test
from shinpan.analysis.gate.comparisons import Compared
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.guards import guard_tests
from shinpan.analysis.gate.measures import Limit, Ratio
from shinpan.analysis.gate.tests import Test
from shinpan.suite.rules import Gate


@dataclass(frozen=True)
class Candidate:
    name: str
    inputs: GateInput
    compared: Sequence[Compared]
    floors: Sequence[Test]
    case_rules: Sequence[CaseRule]
    ratios: Sequence[Ratio]
    limits: Sequence[Limit]
    guards: Sequence[Test]

    @property
    def gate(self) -> Gate:
        return self.inputs.rules.gate

    @cached_property
    def tests(self) -> list[Test]:
        """All but the guards."""
        evidence, is_limited = self.inputs.rule_evidence, self.inputs.facts.left_out > 0
        rules = (
            rule_test(rule, evidence, len(self.case_rules), is_limited=is_limited) for rule in self.case_rules
        )
        estimates = (*(each.test for each in self.compared), *(each.test for each in self.measures))
        return [*rules, *estimates, *self.floors]

    @property
    def measures(self) -> list[Ratio | Limit]:
        return [*self.ratios, *self.limits]

    @property
    def gated_means(self) -> list[Ratio | Limit]:
        """The measures whose mean is tested, which may rest on a few very slow or costly outputs."""
        return [*self.ratios, *(each for each in self.limits if each.quantile is None)]

    @property
    def is_unchanged(self) -> bool:
        return self.name in self.inputs.facts.identical

    @property
    def samples(self) -> list[Sample]:
        """Those of its comparisons and floors."""
        return [test.sample for test in self.tests if test.sample]


def candidates_of(inputs: GateInput) -> list[Candidate]:
    compared: dict[str, list[Compared]] = {}
    for each in inputs.gated:
        compared.setdefault(each.sample.system, []).append(each)
    rules = [rule for rule in inputs.case_rules if rule.gated]
    names = (
        *compared,
        *(test.system for test in inputs.floors),
        *(rule.system for rule in rules),
        *(each.sample.system for each in inputs.gated_ratios),
        *(each.sample.system for each in inputs.limits),
    )
    guards = guard_tests(inputs) if names else []
    return [
        Candidate(
            name,
            inputs,
            compared.get(name, []),
            [test for test in inputs.floors if test.system == name],
            [rule for rule in rules if rule.system == name],
            [each for each in inputs.gated_ratios if each.sample.system == name],
            [each for each in inputs.limits if each.sample.system == name],
            [test for test in guards if test.system == name],
        )
        for name in dict.fromkeys(names)
    ]

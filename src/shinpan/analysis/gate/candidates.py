"""Each system that the gate decides on, with its comparisons, minimums and rules."""

from collections.abc import Sequence
from dataclasses import dataclass

from shinpan.analysis.estimates.samples import Sample
from shinpan.analysis.gate.case_rules import CaseRule
from shinpan.analysis.gate.gate_input import GateInput
from shinpan.analysis.gate.margin import PairedTest
from shinpan.analysis.gate.measure_tests import LimitTest, RatioTest
from shinpan.analysis.gate.minimums import Minimum
from shinpan.suite.rules import Gate


@dataclass(frozen=True)
class Candidate:
    name: str
    tests: Sequence[PairedTest]
    minimums: Sequence[Minimum]
    case_rules: Sequence[CaseRule]
    inputs: GateInput

    @property
    def gate(self) -> Gate:
        return self.inputs.rules.gate

    @property
    def ratio_tests(self) -> list[RatioTest]:
        return [test for test in self.inputs.gated_ratios if test.sample.system == self.name]

    @property
    def limit_tests(self) -> list[LimitTest]:
        return [test for test in self.inputs.limit_tests if test.sample.system == self.name]

    @property
    def measure_tests(self) -> list[RatioTest | LimitTest]:
        return [*self.ratio_tests, *self.limit_tests]

    @property
    def gated_means(self) -> list[RatioTest | LimitTest]:
        """The tests of a measure's mean, which may rest on a few very slow or costly outputs."""
        return [*self.ratio_tests, *(test for test in self.limit_tests if test.quantile is None)]

    @property
    def is_unchanged(self) -> bool:
        return self.name in self.inputs.facts.identical

    @property
    def samples(self) -> list[Sample]:
        return [*(test.sample for test in self.tests), *(minimum.sample for minimum in self.minimums)]

    @property
    def uncertain_samples(self) -> list[Sample]:
        """Without the comparisons of outputs that are all the same, which need no number of cases."""
        return [minimum.sample for minimum in self.minimums] if self.is_unchanged else self.samples


def candidates_of(inputs: GateInput) -> list[Candidate]:
    tests: dict[str, list[PairedTest]] = {}
    minimums: dict[str, list[Minimum]] = {}
    for test in inputs.gated:
        tests.setdefault(test.sample.system, []).append(test)
    for minimum in inputs.minimums:
        minimums.setdefault(minimum.sample.system, []).append(minimum)
    measured = [each.sample.system for each in inputs.gated_ratios] + [
        each.sample.system for each in inputs.limit_tests
    ]
    ruled: dict[str, list[CaseRule]] = {}
    for rule in filter(lambda rule: rule.gated, inputs.case_rules):
        ruled.setdefault(rule.system, []).append(rule)
    return [
        Candidate(name, tests.get(name, []), minimums.get(name, []), ruled.get(name, []), inputs)
        for name in dict.fromkeys((*tests, *minimums, *ruled, *measured))
    ]

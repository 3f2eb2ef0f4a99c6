"""A plan: a suite resolved against its cases. Each step of a run takes the part of it that it needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shinpan.cases import Case, systems_of
from shinpan.judgments import Judgments
from shinpan.methods.settings import JudgingSettings
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import ExecutionSettings
from shinpan.suite.models import Judge
from shinpan.suite.rules import Rules
from shinpan.text import Text


# No repr: asyncio builds that of a task's arguments, and this one would hold every case's text.
@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    name: str
    cases: tuple[Case, ...]
    judges: tuple[Judge, ...]
    judging: JudgingSettings  # what the judges are asked
    rules: Rules  # how their judgments become a decision
    execution: ExecutionSettings  # where the calls are made, and how many
    system_models: Mapping[str, str] = field(default_factory=dict)  # the model behind each system
    labels: Judgments | None = None
    warnings: tuple[Text, ...] = ()
    left_out: int = 0  # cases beyond the limit

    def for_cases(self, cases: Sequence[Case], baseline: str | None = None) -> "Plan":
        """The same judging of other cases, whose systems may have another baseline."""
        baseline = baseline or self.rules.baseline
        return replace(
            self,
            cases=tuple(cases),
            judging=replace(self.judging, systems=systems_of(cases), baseline=baseline),
            rules=self.rules.changed(baseline=baseline),
        )

    def for_criteria(self, criteria: Sequence[Criterion], methods: Sequence[str]) -> "Plan":
        """Only these criteria, by these methods, with no check of pairs and no reference metric."""
        judging = replace(
            self.judging, criteria=tuple(criteria), methods=tuple(methods), checks=(), metrics=()
        )
        return replace(self, judging=judging, rules=self.rules.changed(criteria=criteria))

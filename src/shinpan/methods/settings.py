"""How cases are judged: the part of a plan that methods read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from shinpan.calls import Request
from shinpan.cases import Case
from shinpan.suite.criteria import Check, Criterion
from shinpan.suite.keys import ErrorSettings
from shinpan.text import Language


@dataclass(frozen=True, kw_only=True)
class JudgingSettings:
    """Each field but the first two and the last two is the suite key of its name."""

    methods: tuple[str, ...]  # those in use
    systems: tuple[str, ...]  # of all the cases, so that a case which lacks one gives missing rows
    criteria: tuple[Criterion, ...]
    baseline: str | None
    paired: bool
    language: Language
    combine: str
    repeats: int
    reasks: int
    reasons: bool | None
    one_call: bool
    prompts: Mapping[str, Path]
    checks: tuple[Check, ...]
    metrics: tuple[str, ...]
    errors: ErrorSettings
    seed: int
    text_only: bool
    function_versions: Mapping[str, str] = field(default_factory=dict)  # by criterion, of its `python` check
    # Given a case's requests with the systems as listed and as drawn, whether the first were paid for.
    keeps_listed_order: Callable[[Sequence[Request], Sequence[Request]], bool] = lambda listed, drawn: False

    @property
    def all_checks(self) -> list[Check]:
        return [*self.checks, *(criterion.check for criterion in self.criteria if criterion.check)]

    def criteria_of(self, method: str) -> list[Criterion]:
        return [criterion for criterion in self.criteria if criterion.method == method]

    def systems_for(self, case: Case) -> list[str]:
        return list(dict.fromkeys((*(self.systems if self.paired else case.faults or ()), *case.outputs)))

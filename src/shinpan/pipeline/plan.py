"""A plan: a suite resolved against its cases. Each step of a run takes the part of it that it needs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shinpan.cases import Case, systems_of
from shinpan.judgments import Judgments
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.resolve.against import InRepository, Memory
from shinpan.store.saved_labels import Tie
from shinpan.suite.criteria import Criterion
from shinpan.suite.keys import ExecutionSettings
from shinpan.suite.models import Judge, Model
from shinpan.suite.rules import Rules
from shinpan.systems.functions import UserFunction
from shinpan.systems.system import System
from shinpan.text import Text


@dataclass(frozen=True, kw_only=True)
class Making:
    """The outputs that are still to be made."""

    systems: tuple[System, ...]
    trials: int
    strip_thinking: bool
    reuse: bool  # the outputs last made stand, whether or not their system has changed
    is_timed: bool  # latency is gated
    commit: str | None  # at which the baseline is run
    secrets: frozenset[str] = field(default=frozenset(), repr=False)  # that an output must not show
    note: str  # the name under which the store keeps `memory`
    memory: Memory
    repository: InRepository | None  # of a suite's one function or command

    def takes_stored(self, system: System) -> bool:
        return not self.is_timed and (self.reuse or system.series is None)


LabelReader = Callable[[Sequence[Case]], tuple[Judgments | None, Sequence[Text]]]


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
    label_warnings: tuple[Text, ...] = ()  # those of the warnings that are about the labels
    label_ties: Sequence[tuple[str, Tie]] = ()  # of labels that no run has met yet; a run saves them
    left_out: int = 0  # cases beyond the limit
    must_pass_left_out: int = 0
    making: Making | None = None
    samples: bool = False  # a system is run, and may answer differently each time
    check_functions: Mapping[str, UserFunction] = field(default_factory=dict)  # by criterion
    labels_of: LabelReader | None = None  # where labels must wait for the outputs that they may be about

    @property
    def models_to_run(self) -> list[Model]:
        """Those of the `model` systems."""
        return [each.model for each in (self.making.systems if self.making else ()) if each.connect is None]

    def with_labels(self, labels: Judgments | None, warnings: Sequence[Text]) -> "Plan":
        of_labels = (*self.label_warnings, *warnings)
        return replace(self, labels=labels, warnings=(*self.warnings, *warnings), label_warnings=of_labels)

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

"""A plan: a suite with its cases. Each step of a run takes the part that it needs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from shinpan.calls import SYSTEM_FAILED, digest
from shinpan.cases import Case, systems_of
from shinpan.judgments import Judgments
from shinpan.methods.spec import JudgingSettings
from shinpan.run_record import RunFacts
from shinpan.stats.inference import effective_count
from shinpan.store import Tie
from shinpan.suite.models import Judge, Model
from shinpan.suite.schema import Criterion, ExecutionSettings, Rules
from shinpan.systems.baseline import InRepository, Memory
from shinpan.systems.processes import UserFunction
from shinpan.systems.system import System
from shinpan.text import Text

# A plan: a suite resolved against its cases. Each step of a run takes the part of it that it needs.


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


# What a plan's cases say of a run, beside its judgments.


def facts_of(plan: Plan) -> RunFacts:
    cases, baseline = plan.cases, plan.rules.baseline
    made = {system.name for system in plan.making.systems} if plan.making else set()
    reads_more = any(check.columns or check.python for check in plan.judging.all_checks)
    identical = [
        system
        for system in sorted(plan.judging.systems)
        if baseline is not None
        and system != baseline
        and made.isdisjoint((system, baseline))
        and all(_are_alike(case, system, baseline, reads_more) for case in cases)
    ]
    sizes = np.array(sorted(Counter(case.group or case.id for case in cases).values()), dtype=np.float64)
    return RunFacts(
        total_cases=len(cases),
        total_units=len(sizes),
        effective_units=effective_count(sizes) if cases else None,
        total_tasks=sum(size > 1 for size in Counter(case.task for case in cases if case.task).values()),
        identical=tuple(identical),
        samples=plan.samples,
        labelled=plan.labels is not None and not plan.labels.is_empty(),
        label_warnings=plan.label_warnings,
        left_out=plan.left_out,
        must_pass=sum(case.must_pass for case in cases) + plan.must_pass_left_out,
    )


def _are_alike(case: Case, one: str, other: str, reads_more: bool) -> bool:
    """Two failures are alike. Two outputs that could not be made may not be.

    A check that `reads_more` than a judge does may tell equal texts apart, as by the ids that were retrieved.
    """
    for trial in case.each_trial(complete=True):
        causes = {fault.cause for name, fault in (trial.faults or {}).items() if name in (one, other)}
        if trial.as_judged(one) != trial.as_judged(other) or causes - {SYSTEM_FAILED}:
            return False
        both = (output for name, output in trial.outputs.items() if name in (one, other) and reads_more)
        if len({digest(output.retrieved, output.columns, output.turns) for output in both}) > 1:
            return False
    return True

"""The plan: a suite with its cases, checked and ready to judge. A run never changes it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shinpan.calls import SYSTEM_FAILED, digest
from shinpan.cases import Case, systems_of
from shinpan.errors import InputError
from shinpan.judgments import Judgments
from shinpan.methods.expected import count_parts
from shinpan.methods.items import shared_texts
from shinpan.methods.registry import items_of
from shinpan.methods.spec import JudgingSettings
from shinpan.result import ComparedRuns
from shinpan.run_record import MoreCases, RunFacts, SystemVersion, Unapplied
from shinpan.stats.inference import effective_count
from shinpan.store import Store, Tie
from shinpan.suite.models import Judge, Model
from shinpan.suite.schema import Criterion, ExecutionSettings, Rules, Suite
from shinpan.text import Text
from shinpan.text_file import FilePath

if TYPE_CHECKING:
    from shinpan.systems.processes import UserFunction
    from shinpan.systems.system import System
    from shinpan.systems.working_tree import Memory, WorkingTree

MODEL_MEASURES = ("latency", "cost", "output_tokens")  # those that any `model` system has


@dataclass(frozen=True)
class SuiteLabels:
    table: Judgments | None = None  # without the stale ones
    warnings: Sequence[Text] = ()
    new_ties: Sequence[tuple[str, Tie]] = ()  # only a run saves them, or the user's confirming


@dataclass(frozen=True, kw_only=True)
class LiveSystems:
    """The systems that a run has to run, since no file holds their outputs."""

    systems: tuple["System", ...]
    versions: Mapping[str, SystemVersion]  # as they were before the run
    trials: int
    strip_thinking: bool
    reuse: bool  # the outputs last made stand, whether or not their system has changed
    is_timed: bool  # latency is gated
    commit: str | None  # at which the baseline is run
    secrets: frozenset[str] = field(repr=False)  # that an output must not show
    note: str  # the name under which the store keeps `memory`
    memory: "Memory"
    repository: "WorkingTree | None"  # of a suite's one function or command

    @property
    def models(self) -> list[Model]:
        """Return the models of the `model` systems."""
        return [each.model for each in self.systems if each.connect is None]


# No repr: asyncio builds that of a task's arguments, and this one would hold every case's text.
@dataclass(frozen=True, kw_only=True, repr=False)
class Plan:
    name: str
    cases: tuple[Case, ...]
    judges: tuple[Judge, ...]
    judging: JudgingSettings  # what the judges are asked
    rules: Rules  # how their judgments become a decision
    execution: ExecutionSettings  # where the calls are made, and how many
    store: Path
    teacher: Judge | None = None  # who writes guidelines or names kinds of failure
    live: LiveSystems | None = None
    system_models: Mapping[str, str] = field(default_factory=dict)  # the model behind each system
    samples: bool = False  # a system is run, and may answer differently each time
    check_functions: Mapping[str, "UserFunction"] = field(default_factory=dict)  # by criterion
    left_out: int = 0  # cases beyond the limit
    must_pass_left_out: int = 0
    own_left_out: int = 0  # the user's own cases that a saved run lacks
    more_cases: MoreCases | None = None
    item_rules: tuple[str, ...] = ()  # the checklists that have `must_pass` items
    run_name: str | None = None
    place: str = ""  # tells the suite's runs from those of another that has its name and its store
    compared_runs: ComparedRuns | None = None  # where the baseline is a saved run
    saved_versions: Mapping[str, SystemVersion] = field(default_factory=dict)  # of the saved runs' systems
    unshared: tuple[str, ...] = ()  # the cases that such a baseline has no output for
    unapplied: Unapplied | None = None
    warnings: tuple[Text, ...] = ()
    labels: Judgments | None = None
    label_warnings: tuple[Text, ...] = ()  # those of the warnings that are about the labels
    label_ties: Sequence[tuple[str, Tie]] | None = None  # for a run to save, of labels that none has met
    # Labels may be about outputs that are still to be made. This reads them once the cases have those.
    later_labels: Callable[[Sequence[Case], Store], SuiteLabels] | None = None

    @property
    def judges_and_teacher(self) -> tuple[Judge, ...]:
        if self.teacher is None:
            return self.judges
        return (*(judge for judge in self.judges if judge.name != self.teacher.name), self.teacher)

    @property
    def live_systems(self) -> tuple["System", ...]:
        return self.live.systems if self.live else ()

    @property
    def live_models(self) -> list[Model]:
        return self.live.models if self.live else []

    @property
    def runs_code(self) -> bool:
        """Whether a system is a function, a command or an endpoint, and not just a model."""
        return any(system.connect for system in self.live_systems)

    def with_labels(self, labels: Judgments | None, warnings: Sequence[Text]) -> "Plan":
        of_labels = (*self.label_warnings, *warnings)
        return replace(self, labels=labels, warnings=(*self.warnings, *warnings), label_warnings=of_labels)

    def for_cases(self, cases: Sequence[Case], baseline: str | None = None) -> "Plan":
        """Return a plan that judges other cases in the same way. Their systems may have another baseline."""
        baseline = baseline or self.rules.baseline
        return replace(
            self,
            cases=tuple(cases),
            judging=replace(self.judging, systems=systems_of(cases), baseline=baseline),
            rules=self.rules.changed(baseline=baseline),
        )

    def for_criteria(self, criteria: Sequence[Criterion], methods: Sequence[str]) -> "Plan":
        """Return a plan for only these criteria and methods, with no check of pairs and no metric."""
        judging = replace(
            self.judging, criteria=tuple(criteria), methods=tuple(methods), checks=(), metrics=()
        )
        item_rules = tuple(each.name for each in criteria if each.name in self.item_rules)
        return replace(
            self, judging=judging, rules=self.rules.changed(criteria=criteria), item_rules=item_rules
        )


def store_path(suite: Suite | None, chosen: FilePath | None = None) -> Path:
    return Path(chosen) if chosen else (suite.folder if suite else Path()) / ".shinpan"


def existing_store(path: Path) -> Store:
    """Open a store only to read it. Where there is none, an empty one stands in, and none is left behind."""
    return Store(path if path.exists() else None)


def saved_store(path: Path) -> Store:
    """Open a store whose runs are asked for, and refuse where there is none."""
    if not path.exists():
        raise InputError(
            f"There is no store at {path}. Name the suite whose runs you want, or its store with --store. "
            "`shinpan run` makes one."
        )
    return Store(path)


def facts_of(plan: Plan, cases: Sequence[Case], *, has_all_outputs: bool = False) -> RunFacts:
    """Return what the cases say of a run, beside its judgments."""
    baseline = plan.rules.baseline
    unfinished = set() if has_all_outputs else {system.name for system in plan.live_systems}
    reads_more = any(check.columns or check.python for check in plan.judging.all_checks)
    unshared = set(plan.unshared).intersection(case.id for case in cases)
    sizes = np.array(sorted(Counter(case.group or case.id for case in cases).values()), dtype=np.float64)
    # That a few cases are alike says nothing of those that were left out.
    are_too_few = plan.left_out > 0 and len(sizes) < plan.rules.gate.min_cases
    identical = [
        system
        for system in sorted(plan.judging.systems)
        if baseline is not None
        and not (unshared or are_too_few)
        and system != baseline
        and unfinished.isdisjoint((system, baseline))
        and all(_are_alike(case, system, baseline, reads_more) for case in cases)
    ]
    written = sum(case.model_origin is not None for case in cases)
    return RunFacts(
        total_cases=len(cases),
        total_units=len(sizes),
        effective_units=effective_count(sizes) if cases else None,
        total_tasks=sum(size > 1 for size in Counter(case.task for case in cases if case.task).values()),
        total_parts=_count_parts(plan.judging, cases) if plan.rules.stop_early else 0,
        identical=tuple(identical),
        unshared=tuple(sorted(unshared)),
        unapplied=plan.unapplied,
        samples=plan.samples,
        labelled=plan.labels is not None and not plan.labels.is_empty(),
        label_warnings=plan.label_warnings,
        left_out=plan.left_out,
        item_rules=plan.item_rules,
        must_pass=sum(case.must_pass for case in cases) + plan.must_pass_left_out,
        model_written=written,
        own_cases=len(cases) - written + plan.own_left_out if written else 0,
        more_cases=plan.more_cases,
    )


def _are_alike(case: Case, one: str, other: str, reads_more: bool) -> bool:
    """Whether two systems answered a case alike. Two failures are alike; two unmade outputs may not be.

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


def _count_parts(judging: JudgingSettings, cases: Sequence[Case]) -> int:
    def texts(criterion: Criterion) -> Iterator[str]:
        for case in cases:
            yield from {item.template or item.text for item in items_of(criterion, case)}

    shared = (shared_texts(texts(criterion)) for criterion in judging.criteria if criterion.items)
    return count_parts(judging, cases) + sum(map(len, shared))

"""Resolving a suite into a plan, checked as far as it can be before a call is paid for."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields, replace
from pathlib import Path

from shinpan.analysis.audit.families import same_family_warnings
from shinpan.analysis.frames.human_labels import check_labels_fit
from shinpan.analysis.frames.quantities import check_task_names
from shinpan.cases import Case, systems_of
from shinpan.data.cases.case_reader import cases_and_warnings
from shinpan.errors import InputError, choices_hint
from shinpan.execution.executors.registry import check_execution
from shinpan.methods.registry import needs_a_judge, specs_in_use
from shinpan.methods.settings import JudgingSettings
from shinpan.pipeline.function_judges.identity import same_requests_warnings
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.conflicts import methods_in
from shinpan.pipeline.resolve.suite_labels import labels_for
from shinpan.pipeline.resolve.vetting import vet_methods
from shinpan.providers.registry import check_ready
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.suite.keys import ErrorSettings, ExecutionSettings, Suite
from shinpan.suite.rules import Rules


def store_path(suite: Suite, chosen: FilePath | None = None) -> Path:
    return Path(chosen) if chosen else suite.folder / ".shinpan"


def store_if_any(path: Path) -> AbstractContextManager[Store | None]:
    """For commands that only look, and should leave no store behind."""
    return Store(path) if path.exists() else nullcontext()


def plan_of(suite: Suite, cases: Sequence[Case] = ()) -> Plan:
    """The suite's settings for these cases. Nothing is read or checked."""
    keys = {
        each.name: getattr(suite, each.name) for each in fields(JudgingSettings) if hasattr(suite, each.name)
    }
    keys |= {
        "methods": methods_in(suite),
        "systems": systems_of(cases),
        "errors": suite.part(ErrorSettings),
    }
    return Plan(
        name=suite.name,
        cases=tuple(cases),
        judges=suite.judges,
        judging=JudgingSettings(**keys),
        rules=suite.part(Rules),
        execution=suite.part(ExecutionSettings),
        system_models=suite.models,
    )


def resolve(suite: Suite, store: Path | None = None, limit: int | None = None) -> Plan:
    """Read the suite's cases and labels, with those from `shinpan review` if there is a `store`."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Use 1 or more.")
    cases, of_cases = cases_and_warnings(suite)
    whole, plan = plan_of(suite, cases), plan_of(suite, cases[:limit])
    _check_systems(whole)
    with store_if_any(store) if store else nullcontext() as opened:
        labels, of_labels = labels_for(suite, whole, opened)
    check_labels_fit(labels, plan.rules)
    check_task_names({case.task for case in cases}, plan.rules.gate)
    warnings = (
        *of_cases,
        *vet_methods(suite, plan),
        *same_family_warnings({judge.name: judge.model for judge in plan.judges}, plan.system_models),
        *same_requests_warnings(plan.judges, plan.judging),
        *of_labels,
    )
    return replace(plan, labels=labels, warnings=warnings, left_out=len(cases) - len(plan.cases))


def check_judges(plan: Plan, *, calling: bool = True) -> Plan:
    """Refuse judges that cannot do the work. A dry run needs no keys, so it is not `calling`."""
    if not plan.judges and needs_a_judge(plan.judging):
        raise InputError(
            f"The suite '{plan.name}' has no judge. Add one, such as `judge: openai:MODEL`, "
            'or `judge: "local:"` for the embedded one.'
        )
    check_execution(plan.execution, plan.judges)
    for judge in plan.judges if calling and plan.execution.executor != "aws" else ():
        check_ready(judge)
    return plan


def _check_systems(plan: Plan) -> None:
    systems, baseline, where = plan.judging.systems, plan.rules.baseline, f"The suite '{plan.name}'"
    for key, name in [("baseline", baseline), *(("models", name) for name in plan.system_models)]:
        if name is not None and name not in systems:
            raise InputError(f"{where}: {key}: no system is called '{name}'. {choices_hint(name, systems)}")
    if len(systems) < 2 and (baseline or any(spec.compares for spec in specs_in_use(plan.judging))):
        raise InputError(
            f"{where}: the data holds one system, '{systems[0]}', so there is nothing to compare. "
            "Name the other under `systems`, or remove `baseline` and gate with `min`."
        )

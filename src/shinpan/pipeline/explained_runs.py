"""Explaining a finished run: its models, its forecast, and the kinds as criteria."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from shinpan.cases import Case
from shinpan.execution.budget import BudgetTracker
from shinpan.messages import message
from shinpan.pipeline.forecast import DryRun, with_further_calls
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.planning import plan_of
from shinpan.pipeline.tuning.explaining import Explainer, largest_explanation, with_explanation
from shinpan.pipeline.tuning.rubric_writing import editable_yaml
from shinpan.pipeline.tuning.teachers import open_with_teacher, teacher_of, with_teacher
from shinpan.reports.renderers.progress import progress_bars
from shinpan.result import FailureKind, Usage
from shinpan.run_record import RunRecord
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge
from shinpan.text import Language


def explaining_plan(suite: Suite, teacher: object | None, *, calling: bool = True) -> tuple[Plan, Judge]:
    """With the one judge that checks the outputs, and the teacher. A suite of checks has only the teacher."""
    writer = teacher_of(suite, teacher)
    plan = replace(plan_of(suite), judges=(teacher_of(suite, None) if suite.judges else writer,))
    with_teacher(plan, writer, calling=calling)
    return plan, writer


async def explained(
    record: RunRecord, plan: Plan, teacher: Judge, store: Store, budget: BudgetTracker, *, progress: bool
) -> tuple[RunRecord, Usage]:
    async with open_with_teacher(plan, teacher, store, budget) as (plan, teacher, calls):
        with progress_bars(len(record.cases), shown=progress) as advance:
            explanation = await Explainer(plan, teacher, calls, advance).explain(record)
    return with_explanation(record, explanation), calls.usage


def forecast_explanation(
    so_far: DryRun, plan: Plan, teacher: Judge, cases: Sequence[Case], store: Store | None
) -> DryRun:
    note = "Explaining is counted at its most, with eight kinds. What was explained before is free."
    naming, marking = largest_explanation(plan, teacher, cases)
    so_far = with_further_calls(so_far, plan, teacher, naming, store, note)
    return with_further_calls(so_far, plan, plan.judges[0], marking, store, note)


def save_kinds(kinds: Sequence[FailureKind], path: Path, language: Language) -> None:
    """An output passes such a criterion where it is free of the fault."""
    criteria = [
        {
            "name": message("tuning.explain.criterion_name", name=kind.name)[language],
            "description": message("tuning.explain.criterion", description=kind.description)[language],
            "method": "score",
            "scale": [0, 1],
        }
        for kind in kinds
    ]
    remark = message("tuning.explain.saved")[language]
    path.write_text(editable_yaml({"criteria": criteria}, [remark]), encoding="utf-8")

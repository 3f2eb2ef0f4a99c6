"""The teacher: the model that writes guidelines or names kinds of failure. By default it is a judge."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from shinpan.errors import InputError
from shinpan.execution.budget import BudgetTracker
from shinpan.execution.calling import Calls
from shinpan.pipeline.judging import open_judges
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.loading import load_suite
from shinpan.pipeline.resolve.planning import check_judges
from shinpan.store.database import Store
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge

_CONNECTION = ("base_url", "api_key_env", "region")


def teacher_of(suite: Suite, named: object | None) -> Judge:
    """By default the first judge, or a cascade's last. One of that judge's provider is reached as it is."""
    last_stage = suite.cascade.stages[-1] if suite.cascade else ()
    usual = next((judge for judge in suite.judges if judge.name in last_stage or not last_stage), None)
    if named is None and usual is None:
        raise InputError(
            f"The suite '{suite.name}' has no judge. Name a model, as in --teacher openai:MODEL."
        )
    if known := next((judge for judge in suite.judges if named in (judge.name, judge.model)), None):
        return known
    if named is None and usual:
        return usual
    [teacher] = load_suite({"data": [], "criteria": ["teacher"]}, judge=named).judges
    if usual and usual.provider == teacher.provider and teacher.base_url is None:
        teacher = teacher.changed(
            **{key: getattr(teacher, key) or getattr(usual, key) for key in _CONNECTION}
        )
    is_taken = any(judge.name == teacher.name for judge in suite.judges)
    return teacher.changed(name=f"{teacher.name} (teacher)") if is_taken else teacher


def with_teacher(plan: Plan, teacher: Judge, *, calling: bool = True) -> Plan:
    """Checked, with the teacher as its last judge. The AWS stack serves whole runs only."""
    execution = (
        plan.execution.changed(executor="local") if plan.execution.executor == "aws" else plan.execution
    )
    judges = (*(judge for judge in plan.judges if judge.name != teacher.name), teacher)
    return check_judges(replace(plan, judges=judges, execution=execution, making=None), calling=calling)


@asynccontextmanager
async def open_with_teacher(
    plan: Plan, teacher: Judge, store: Store, budget: BudgetTracker | None = None
) -> AsyncIterator[tuple[Plan, Judge, Calls]]:
    """As `open_judges`. The teacher's calls are under the same budget."""
    async with open_judges(with_teacher(plan, teacher), store, budget=budget) as (opened, calls):
        by_name = {judge.name: judge for judge in opened.judges}
        judges = tuple(by_name[judge.name] for judge in plan.judges)
        yield replace(opened, judges=judges), opened.judges[-1], calls

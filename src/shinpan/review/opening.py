"""What `shinpan review` works on."""

from dataclasses import replace

from shinpan.errors import InputError
from shinpan.pipeline.function_judges.identity import with_function_ids
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.planning import resolve, store_path, with_outputs_only
from shinpan.pipeline.stored_replies import with_saved_steps
from shinpan.review.form import fields_for
from shinpan.review.queue import ReviewItem, review_queue
from shinpan.sources import FilePath
from shinpan.store.database import Store
from shinpan.store.runs import list_runs, load_run
from shinpan.suite.keys import Suite


def plan_to_review(suite: Suite, store: FilePath | None = None) -> Plan:
    plan = with_outputs_only(resolve(suite, store_path(suite, store), labelled=False))
    if not any(fields_for(plan, size) for size in {len(case.outputs) for case in plan.cases}):
        raise InputError(f"The suite '{plan.name}' has only checks, so there is nothing for people to label.")
    return plan


def with_judges_steps(plan: Plan, store: Store) -> Plan:
    """Raters get the steps that the judge has written for itself."""
    judges = with_function_ids(plan.judges, store)
    return replace(plan, judging=with_saved_steps(plan.judging, judges[0], store)) if judges else plan


def has_run(plan: Plan, store: Store) -> bool:
    return any(run.name == plan.name for run in list_runs(store))


def queue_for(plan: Plan, store: Store, size: int) -> list[ReviewItem]:
    """Before the suite's first run there is only the random sample."""
    by_case = load_run(store, name=plan.name).by_case if has_run(plan, store) else None
    return review_queue(plan.cases, by_case, size, plan.rules.seed)

"""What `shinpan review` works on."""

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.pipeline.resolve.planning import prepare
from shinpan.review.form import fields_for
from shinpan.review.queue import Item, review_queue
from shinpan.store.database import Store
from shinpan.store.runs import list_runs, load_run
from shinpan.suite.keys import Suite


def cases_to_review(suite: Suite) -> tuple[Case, ...]:
    cases = prepare(suite).cases
    if not any(fields_for(suite, size) for size in {len(case.outputs) for case in cases}):
        raise InputError(
            f"The suite '{suite.name}' has only checks, so there is nothing for people to label."
        )
    return cases


def queue_for(suite: Suite, store: Store, size: int) -> list[Item]:
    """Before the suite's first run there is only the random sample."""
    has_run = any(run.name == suite.name for run in list_runs(store))
    by_case = load_run(store, name=suite.name).by_case if has_run else None
    return review_queue(cases_to_review(suite), by_case, size, suite.seed)

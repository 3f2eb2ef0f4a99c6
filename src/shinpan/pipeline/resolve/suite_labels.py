"""A suite's human labels as they stand today: its own, and those from `shinpan review`."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from shinpan.data.labels.label_reader import Labels, read_labels, without_copies
from shinpan.data.spellings import typo_warnings, with_one_spelling
from shinpan.judgments import Judgments
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import current_setup, rescored
from shinpan.store.database import Store
from shinpan.store.saved_labels import load_labels
from shinpan.suite.keys import Suite
from shinpan.text import Text


def labels_for(suite: Suite, plan: Plan, store: Store | None) -> tuple[Judgments | None, list[Text]]:
    """The labels of the plan's cases, without the stale ones; and warnings."""
    read = list(_read(suite, plan, store))
    if not read or plan.rules.stop_early:
        return None, [message("runs.labels_unused")] if read else []
    warnings = [warning for each in read for warning in each.warnings]
    table = pl.concat([each.table for each in read], how="diagonal")
    if len(read) > 1:
        warnings += typo_warnings(table, {"rater": ()})
        table, of_copies = without_copies(with_one_spelling(table, "judge"))
        warnings += of_copies
    return rescored(table, plan), list(dict.fromkeys(warnings))


def _read(suite: Suite, plan: Plan, store: Store | None) -> Iterator[Labels]:
    setup = current_setup(plan, store)
    systems = sorted(plan.judging.systems, key=lambda system: system != plan.rules.baseline)
    read = partial(read_labels, cases=plan.cases, systems=systems, scales=setup.scales)
    if suite.labels is not None:
        yield read(suite.labels, case_file=suite, setup=setup)
    if store is not None and not (reviewed := load_labels(store, plan.name)).is_empty():
        yield read(reviewed, setup=replace(setup, from_store=True))

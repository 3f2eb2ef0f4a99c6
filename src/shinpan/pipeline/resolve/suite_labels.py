"""A suite's human labels as they stand today: its own, and those from `shinpan review`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import polars as pl

from shinpan.data.labels.label_reader import Labels, read_labels, without_copies
from shinpan.data.spellings import typo_warnings, with_one_spelling
from shinpan.judgments import Judgments, judgments_table
from shinpan.messages import message
from shinpan.pipeline.plan import Plan
from shinpan.pipeline.resolve.label_questions import current_setup, rescored
from shinpan.pipeline.resolve.label_ties import Confirmed, LabelTies, as_fair_sample
from shinpan.pipeline.resolve.learned_labels import with_learned_flags
from shinpan.store.database import Store
from shinpan.store.saved_labels import Tie, load_labels
from shinpan.suite.keys import Suite
from shinpan.suite.systems import BASE
from shinpan.text import Text


@dataclass(frozen=True)
class SuiteLabels:
    table: Judgments | None = None  # without the stale ones
    warnings: Sequence[Text] = ()
    new_ties: Sequence[tuple[str, Tie]] = ()  # only a run saves them, or the user's confirming


def labels_for(
    suite: Suite, plan: Plan, store: Store | None, confirmed: Confirmed | None = None
) -> SuiteLabels:
    """Read the labels of the plan's cases. Nothing is written."""
    if not (read := list(_read(suite, plan, store))):
        return SuiteLabels()
    to_run = frozenset([*suite.systems_to_run, BASE] if suite.systems_to_run else ())
    ties = LabelTies(plan, store, to_run, confirmed)
    source = Path(suite.labels).name if isinstance(suite.labels, str | Path) else ""
    tied = [ties.tied(each, source) for each in read]
    stale = [pair for each in tied for pair in each.stale]
    warnings = [warning for each in read for warning in each.warnings] + [
        message("runs.labels_outdated", count=count, reason=message(f"data.stale_reason.{reason}"))
        for reason, count in Counter(reason for _, reason in stale).items()
    ]
    table = pl.concat([each.table for each in tied])
    if len(read) > 1:
        warnings += typo_warnings(table, {"rater": ()})
        table, of_copies = without_copies(with_one_spelling(table, "judge"))
        warnings += of_copies
    lost = pl.concat([*(each.stale for each in read), judgments_table([label for label, _ in stale])])
    table, of_sample = as_fair_sample(rescored(table, plan), lost, plan.cases, plan.rules)
    table, of_rubrics = with_learned_flags(table, plan.rules.criteria, plan.cases)
    warnings = list(dict.fromkeys([*warnings, *of_sample, *of_rubrics]))
    return SuiteLabels(table, warnings, [tie for each in tied for tie in each.new_ties])


def _read(suite: Suite, plan: Plan, store: Store | None) -> Iterator[Labels]:
    setup = current_setup(plan, store)
    systems = sorted(plan.judging.systems, key=lambda system: system != plan.rules.baseline)
    read = partial(read_labels, cases=plan.cases, systems=systems, scales=setup.scales)
    if suite.labels is not None:
        yield read(suite.labels, case_file=suite, notes=suite.notes, setup=setup)
    # A rater's places count through the verdicts that are stored beside them.
    if store is not None and len(reviewed := load_labels(store, plan.name).filter(pl.col("kind") != "rank")):
        yield read(reviewed, setup=replace(setup, from_store=True))
